"""A rank's `communication.json` and `communication_matrix.json`."""

from collections import defaultdict
from typing import Any, NamedTuple

from msprof_agent.job.tables import CaptureTables

Document = dict[str, dict[str, dict[str, Any]]]
"""Both files are divided by step, and then into sends and receives (`p2p`) and `collective`."""

_TRANSPORTS = {"HCCS": "HCCS", "HCCS_SW": "HCCS", "PCIE": "PCIE", "SIO": "SIO"}
"""Every other link counts as RDMA."""
_WITHIN_A_NODE = ("HCCS", "PCIE", "SIO")
_LARGE_MEGABYTES = {"RDMA": 1, "HCCS": 32, "PCIE": 32, "SIO": 32}
"""From this size on, msprof counts a packet as large."""

# A row that totals a step's transfers belongs to no one collective. It starts with the first that it covers.
_OPS = """
    WITH own_links AS (
        SELECT l.*, start_ns - getvariable('clock_offset_ns') AS aligned_ns FROM stored_rank_links l
        WHERE member IN (SELECT member FROM own_ops) AND transit_ns IS NOT NULL
    ), moved AS (
        SELECT l.member, coalesce(l.own_seq, o.own_seq) AS own_seq,
               list((link, peer, pulled, l.own_seq IS NULL, coalesce(transfers, 1), l.bytes, l.transit_ns))
                   AS moved
        FROM own_links l ASOF LEFT JOIN own_ops o ON l.member = o.member AND aligned_ns >= o.start_ns
        GROUP BY ALL
    )
    SELECT nearest_step, p2p, place, group_id, label, coalesce(op_name, '') AS name, start_ns,
           end_ns - start_ns AS elapsed_ns, transit_ns, wait_ns, sync_ns, coalesce(moved, []) AS moved
    FROM own_ops LEFT JOIN moved USING (member, own_seq) ORDER BY start_ns"""


class _Moved(NamedTuple):
    """What went over one link."""

    transfers: int
    bytes: int
    transit_ns: int


def communication_documents(tables: CaptureTables) -> tuple[Document, Document]:
    """Return the selected rank's list of collectives, and its matrix of links."""
    times: Document = defaultdict(_empty_step)
    links: dict[tuple[str, str, str], dict[tuple[str, str], list[_Moved]]] = {}
    for op in tables.stream(_OPS):
        step = f"step{op['nearest_step']}"
        part = "p2p" if op["p2p"] else "collective"
        place = op["place"]
        kind = op["name"].removeprefix("hcom_").strip("_").lower()
        # The tools learn a rank's place in the group from its link to itself.
        own_link: dict[tuple[str, str], list[_Moved]] = {(f"{place}-{place}", "LOCAL"): []}
        matrix = links.setdefault((step, part, f"{kind}-total@{op['group_id']}"), own_link)
        by_transport = defaultdict(list)
        for link, peer, pulled, is_total, *amounts in op["moved"]:
            transport = _TRANSPORTS.get(link, "RDMA")
            if not is_total:
                by_transport[transport].append(_Moved(*amounts))
            if peer is not None:
                ends = f"{peer}-{place}" if pulled else f"{place}-{peer}"
                matrix.setdefault((ends, transport), []).append(_Moved(*amounts))
        times[step][part][f"{op['label']}@{op['group_id']}"] = {
            "Communication Time Info": _time_info(op),
            "Communication Bandwidth Info": _bandwidth_info(by_transport),
        }
    matrices: Document = defaultdict(_empty_step)
    for (step, part, name), matrix in links.items():
        matrices[step][part][name] = {
            ends: {"Transport Type": transport, **_totals(moved)}
            for (ends, transport), moved in matrix.items()
        }
    return times, matrices


def _empty_step() -> dict[str, dict[str, Any]]:
    return {"p2p": {}, "collective": {}}


def _time_info(op: dict[str, Any]) -> dict[str, float]:
    """The format has no way to say that a time is unknown. Huawei writes 0 then, and calls the rest idle."""
    transit = op["transit_ns"] or 0
    wait = op["wait_ns"] or 0
    sync = op["sync_ns"] or 0
    return {
        "Start Timestamp(us)": op["start_ns"] / 1000,
        "Elapse Time(ms)": op["elapsed_ns"] / 1e6,
        "Transit Time(ms)": transit / 1e6,
        "Wait Time(ms)": wait / 1e6,
        "Synchronization Time(ms)": sync / 1e6,
        "Idle Time(ms)": (op["elapsed_ns"] - transit - wait) / 1e6,
        "Wait Time Ratio": wait / max(wait + transit, 1),
        "Synchronization Time Ratio": sync / max(sync + transit, 1),
    }


def _bandwidth_info(by_transport: dict[str, list[_Moved]]) -> dict[str, Any]:
    info = {}
    for transport, large_megabytes in _LARGE_MEGABYTES.items():
        counts: dict[float, int] = defaultdict(int)
        milliseconds: dict[float, float] = defaultdict(float)
        for moved in by_transport[transport]:
            megabytes = moved.bytes / moved.transfers / 1e6
            counts[megabytes] += moved.transfers
            milliseconds[megabytes] += moved.transit_ns / 1e6
        large = sum(count for megabytes, count in counts.items() if megabytes >= large_megabytes)
        info[transport] = {
            **_totals(by_transport[transport]),
            "Large Packet Ratio": large / max(sum(counts.values()), 1),
            "Size Distribution": {str(size): [count, milliseconds[size]] for size, count in counts.items()},
        }
    within_a_node = [moved for transport in _WITHIN_A_NODE for moved in by_transport[transport]]
    info["SDMA"] = {**_totals(within_a_node), "Large Packet Ratio": 0, "Size Distribution": {}}
    return info


def _totals(moved: list[_Moved]) -> dict[str, Any]:
    size = sum(part.bytes for part in moved)
    time = sum(part.transit_ns for part in moved)
    return {
        "Transit Size(MB)": size / 1e6,
        "Transit Time(ms)": time / 1e6,
        "Bandwidth(GB/s)": size / time if time else 0,
    }
