"""One timeline for Perfetto, on aligned clocks: a process for each rank, a track for each plane."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from msprof_agent.errors import Error
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.requests import Export
from msprof_agent.store.database import name_sql
from msprof_agent.text import parse_numbers, show_size

_SPANS = f"""
    CREATE TEMP VIEW spans AS
    SELECT rank, 0 AS kind, 0 AS number, op_name AS name, start_ns - clock_offset_ns AS start,
           end_ns - start_ns AS length, group_id, seq, NULL AS peer, bytes, NULL AS link
    FROM collectives JOIN (SELECT DISTINCT rank, clock_offset_ns FROM ranks) USING (rank)
    UNION ALL
    SELECT rank, 1, plane_id, name, start_ns - clock_offset_ns, end_ns - start_ns,
           NULL, seq, peer_rank, bytes, link
    FROM hccl_tasks JOIN (SELECT DISTINCT rank, clock_offset_ns FROM ranks) USING (rank)
    UNION ALL
    SELECT rank, 2, stream_id, {name_sql("name_hash", "n")}, start_ns - clock_offset_ns, end_ns - start_ns,
           NULL, NULL, NULL, NULL, NULL
    FROM stored_tasks JOIN ranks USING (run_id, device_id) LEFT JOIN names n ON hash = name_hash
    WHERE NOT is_hccl"""
_TRACKS = ("collectives", "plane {}", "stream {}")
_OPEN_NS = 1000
_END = b"\n]}\n"


def export_trace(merged: CaptureTables, request: Export, out: Path) -> str:
    """Events are written in order of time, so the size cap cuts the end. The answer says where."""
    merged.execute(_SPANS)
    [(origin, last)] = merged.execute(
        "SELECT min(start), max(start + coalesce(length, 0)) FROM spans"
    ).fetchall()
    if origin is None:
        raise Error(f"{merged.capture} has no measured tasks to draw; capture with the switch task-time")
    spans = merged.stream(
        """SELECT * FROM spans WHERE coalesce(start + length, $4) >= $1 AND start <= $2
           AND ($3::BIGINT[] IS NULL OR list_contains($3, rank)) ORDER BY start, length DESC NULLS FIRST""",
        origin + int(request.since * 1e9),
        last if request.until is None else origin + int(request.until * 1e9),
        parse_numbers(request.ranks) if request.ranks else None,
        last,
    )
    tracks, separator = _Tracks(merged), b"\n"
    with out.open("wb") as file:
        size = file.write(b'{"displayTimeUnit": "ns", "traceEvents": [')
        for span in spans:
            span["start"] -= origin
            text = separator + b",\n".join(map(msgspec.json.encode, tracks.events(span, last - origin)))
            if (size := size + len(text)) + len(_END) > request.max_bytes:
                file.write(_END)
                return (
                    f"it ends at {span['start'] / 1e9:.3f} s of {(last - origin) / 1e9:.3f} s to stay under "
                    f"{show_size(request.max_bytes)}; choose --ranks or --since, or raise --max-size"
                )
            file.write(text)
            separator = b",\n"
        file.write(_END)
    return "" if tracks.lanes else "no task lies in that window on those ranks"


class _Tracks:
    """Perfetto drops events that overlap partly on one track, so those get lanes of their own."""

    def __init__(self, merged: CaptureTables) -> None:
        self._workers = merged.topology.by_rank
        self.lanes: dict[tuple[int, int, int], list[list[int]]] = defaultdict(list)
        """The thread id of each lane, and when it is free again."""
        self._threads: dict[int, int] = defaultdict(int)

    def events(self, span: dict[str, Any], last: int) -> list[dict[str, Any]]:
        rank, kind, number, start = span["rank"], span["kind"], span["number"], span["start"]
        length = max(last - start, _OPEN_NS) if span["length"] is None else max(span["length"], 0)
        lanes, events = self.lanes[rank, kind, number], []
        lane = next((lane for lane in lanes if lane[1] <= start), None)
        if lane is None:
            if not self._threads[rank]:
                events += _named("process", rank, 0, self._label(rank), rank)
            self._threads[rank] += 1
            lanes.append(lane := [self._threads[rank], 0])
            name = _TRACKS[kind].format(number) + (f", lane {len(lanes)}" if len(lanes) > 1 else "")
            events += _named("thread", rank, lane[0], name, kind * 100_000 + number % 100_000)
        lane[1] = start + length
        details = {
            key: span[key] for key in ("group_id", "seq", "peer", "bytes", "link") if span[key] is not None
        }
        details |= {"ended": False} if span["length"] is None else {}
        timing = {"ph": "X", "pid": rank + 1, "tid": lane[0], "ts": start / 1000, "dur": length / 1000}
        return [*events, {"name": span["name"] or "unnamed", **timing, "args": details}]

    def _label(self, rank: int) -> str:
        """Perfetto orders processes by name, so all ranks get as many digits."""
        worker, digits = self._workers[rank], len(str(max(self._workers)))
        return f"rank {rank:0{digits}} ({worker.node}, device {worker.device})"


def _named(what: str, rank: int, thread: int, name: str, order: int) -> list[dict[str, Any]]:
    """Process 0 is the kernel's idle task to Perfetto, so ids count from 1."""
    who = {"ph": "M", "pid": rank + 1, "tid": thread}
    return [
        {**who, "name": f"{what}_name", "args": {"name": name}},
        {**who, "name": f"{what}_sort_index", "args": {"sort_index": order}},
    ]
