"""The folders that msprof-analyze and MindStudio Insight read."""

from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from msprof_agent.errors import Error
from msprof_agent.job.tables import CaptureTables
from msprof_agent.store.database import name_sql

_OPS = f"""
    SELECT rank, group_id, p2p, member, own_seq + shift AS seq,
           coalesce({name_sql("op_name_hash", "n")}, '') AS name,
           start_ns - clock_offset_ns AS start, end_ns - start_ns AS elapsed, transit_ns, wait_ns, sync_ns,
           coalesce(moved, []) AS moved
    FROM stored_rank_ops JOIN members USING (member) LEFT JOIN names n ON hash = op_name_hash
    LEFT JOIN (SELECT member, own_seq, list((link, peer, pulled, transfers, bytes, transit_ns)) AS moved
               FROM stored_rank_links WHERE transit_ns IS NOT NULL GROUP BY ALL) USING (member, own_seq)
    WHERE end_ns IS NOT NULL AND start_ns IS NOT NULL ORDER BY rank, start"""
_TRANSPORTS = {"HCCS": "HCCS", "HCCS_SW": "HCCS", "PCIE": "PCIE", "SIO": "SIO"}
_LARGE_MB = {"RDMA": 1, "HCCS": 32, "PCIE": 32, "SIO": 32}
_STEP = "step1"

Moved = tuple[int, int, int]
"""Transfers, bytes and nanoseconds."""


def export_ascend(merged: CaptureTables, out: Path) -> None:
    places = {
        member.id: next((p for p, rank in member.group.ranks.items() if rank == member.worker.rank), 0)
        if member.place is None
        else member.place
        for member in merged.topology.members
    }
    written = 0
    for rank, ops in groupby(merged.stream(_OPS), lambda op: op["rank"]):
        times: dict[str, dict[str, Any]] = {"p2p": {}, "collective": {}}
        links: dict[tuple[str, str], dict[tuple[int, int, str], list[Moved]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for op in ops:
            part, place, group = "p2p" if op["p2p"] else "collective", places[op["member"]], op["group_id"]
            by_transport: dict[str, list[Moved]] = defaultdict(list)
            matrix = links[part, f"{op['name'].removeprefix('hcom_').strip('_').lower()}-total@{group}"]
            matrix.setdefault((place, place, "LOCAL"), [])  # The tools learn a rank's place from this entry.
            for link, peer, pulled, transfers, size, time in op["moved"]:
                transport = _TRANSPORTS.get(link, "RDMA")
                by_transport[transport].append(moved := (transfers, size, time))
                if peer is not None:
                    matrix[(peer, place, transport) if pulled else (place, peer, transport)].append(moved)
            times[part][f"{op['name']}_{group[-3:]}_{op['seq']}_1@{group}"] = {
                "Communication Time Info": _time_info(op),
                "Communication Bandwidth Info": _bandwidth_info(by_transport),
            }
        matrices: dict[str, dict[str, Any]] = {"p2p": {}, "collective": {}}
        for (part, name), matrix in links.items():
            matrices[part][name] = {
                f"{source}-{target}": {"Transport Type": transport, **_totals(moved)}
                for (source, target, transport), moved in matrix.items()
            }
        folder = out / f"{merged.topology.by_rank[rank].node}_{rank}_19700101000000000_ascend_pt"
        _write(folder / f"profiler_info_{rank}.json", {"rank_id": rank})
        _write(folder / "ASCEND_PROFILER_OUTPUT/communication.json", {_STEP: times})
        _write(folder / "ASCEND_PROFILER_OUTPUT/communication_matrix.json", {_STEP: matrices})
        written += 1
    if not written:
        raise Error(f"{merged.capture} has no measured collectives; capture with the switch hccl")


def _write(path: Path, document: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(document))


def _time_info(op: dict[str, Any]) -> dict[str, float]:
    transit, wait, sync = op["transit_ns"], op["wait_ns"], op["sync_ns"]
    return {
        "Start Timestamp(us)": op["start"] / 1e3,
        "Elapse Time(ms)": op["elapsed"] / 1e6,
        "Transit Time(ms)": transit / 1e6,
        "Wait Time(ms)": wait / 1e6,
        "Synchronization Time(ms)": sync / 1e6,
        "Idle Time(ms)": (op["elapsed"] - transit - wait) / 1e6,
        "Wait Time Ratio": wait / max(wait + transit, 1),
        "Synchronization Time Ratio": sync / max(sync + transit, 1),
    }


def _bandwidth_info(by_transport: dict[str, list[Moved]]) -> dict[str, Any]:
    info = {}
    for transport, large_mb in _LARGE_MB.items():
        sizes: dict[float, list[float]] = defaultdict(lambda: [0, 0.0])
        for transfers, size, time in by_transport[transport]:
            sizes[size / transfers / 1e6][0] += transfers
            sizes[size / transfers / 1e6][1] += time / 1e6
        large = sum(n for megabytes, (n, _) in sizes.items() if megabytes >= large_mb)
        ratio = large / max(sum(n for n, _ in sizes.values()), 1)
        distribution = {str(megabytes): sums for megabytes, sums in sizes.items()}
        info[transport] = {
            **_totals(by_transport[transport]),
            "Large Packet Ratio": ratio,
            "Size Distribution": distribution,
        }
    on_node = [moved for transport in ("HCCS", "PCIE", "SIO") for moved in by_transport[transport]]
    return info | {"SDMA": {**_totals(on_node), "Large Packet Ratio": 0, "Size Distribution": {}}}


def _totals(moved: list[Moved]) -> dict[str, Any]:
    size, time = sum(m[1] for m in moved), sum(m[2] for m in moved)
    return {
        "Transit Size(MB)": size / 1e6,
        "Transit Time(ms)": time / 1e6,
        "Bandwidth(GB/s)": size / time if time else 0,
    }
