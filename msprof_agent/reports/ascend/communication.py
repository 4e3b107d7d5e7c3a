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


class _LinkUse(NamedTuple):
    """One element of a collective's `moved`, in the order of the SQL above."""

    link: str
    peer: int | None
    pulled: bool
    is_step_total: bool
    transfers: int
    bytes: int
    transit_ns: int

    @property
    def transport(self) -> str:
        return _TRANSPORTS.get(self.link, "RDMA")

    def ends(self, place: int) -> str:
        """Return the places that the data went from and to, such as `0-1`."""
        if self.pulled:
            return f"{self.peer}-{place}"
        return f"{place}-{self.peer}"


_Matrix = dict[tuple[str, str], list[_LinkUse]]
"""The uses of each link, by its ends and its transport."""


def communication_documents(tables: CaptureTables) -> tuple[Document, Document]:
    """Return the selected rank's list of collectives, and its matrix of links."""
    times: Document = defaultdict(_empty_step)
    matrices: dict[tuple[str, str, str], _Matrix] = defaultdict(dict)
    for op in tables.stream(_OPS):
        step = f"step{op['nearest_step']}"
        part = "p2p" if op["p2p"] else "collective"
        kind = op["name"].removeprefix("hcom_").strip("_").lower()
        uses = [_LinkUse(*use) for use in op["moved"]]
        times[step][part][f"{op['label']}@{op['group_id']}"] = {
            "Communication Time Info": _time_info(op),
            "Communication Bandwidth Info": _bandwidth_info(uses),
        }
        _add_to_matrix(matrices[step, part, f"{kind}-total@{op['group_id']}"], op["place"], uses)
    return times, _matrix_document(matrices)


def _add_to_matrix(matrix: _Matrix, place: int, uses: list[_LinkUse]) -> None:
    if not matrix:
        # The tools learn a rank's place in the group from its link to itself.
        matrix[f"{place}-{place}", "LOCAL"] = []
    for use in uses:
        if use.peer is not None:
            matrix.setdefault((use.ends(place), use.transport), []).append(use)


def _matrix_document(matrices: dict[tuple[str, str, str], _Matrix]) -> Document:
    document: Document = defaultdict(_empty_step)
    for (step, part, name), matrix in matrices.items():
        document[step][part][name] = {
            ends: {"Transport Type": transport, **_totals(uses)} for (ends, transport), uses in matrix.items()
        }
    return document


def _empty_step() -> dict[str, dict[str, Any]]:
    return {"p2p": {}, "collective": {}}


def _time_info(op: dict[str, Any]) -> dict[str, float]:
    """Return a collective's times. For one that is unknown Huawei writes 0, and calls the rest idle."""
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


def _bandwidth_info(uses: list[_LinkUse]) -> dict[str, Any]:
    """Return what one collective moved over each transport."""
    by_transport = defaultdict(list)
    for use in uses:
        if not use.is_step_total:
            by_transport[use.transport].append(use)
    info = {}
    for transport, large_megabytes in _LARGE_MEGABYTES.items():
        counts: dict[float, int] = defaultdict(int)
        milliseconds: dict[float, float] = defaultdict(float)
        for use in by_transport[transport]:
            megabytes = use.bytes / use.transfers / 1e6
            counts[megabytes] += use.transfers
            milliseconds[megabytes] += use.transit_ns / 1e6
        large = sum(count for megabytes, count in counts.items() if megabytes >= large_megabytes)
        info[transport] = {
            **_totals(by_transport[transport]),
            "Large Packet Ratio": large / max(sum(counts.values()), 1),
            "Size Distribution": {str(size): [count, milliseconds[size]] for size, count in counts.items()},
        }
    within_a_node = [use for transport in _WITHIN_A_NODE for use in by_transport[transport]]
    info["SDMA"] = {**_totals(within_a_node), "Large Packet Ratio": 0, "Size Distribution": {}}
    return info


def _totals(uses: list[_LinkUse]) -> dict[str, Any]:
    size = sum(use.bytes for use in uses)
    time = sum(use.transit_ns for use in uses)
    return {
        "Transit Size(MB)": size / 1e6,
        "Transit Time(ms)": time / 1e6,
        "Bandwidth(GB/s)": size / time if time else 0,
    }
