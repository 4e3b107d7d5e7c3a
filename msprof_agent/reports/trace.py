"""One timeline for Perfetto, on aligned clocks.

Each rank is a process. Its tracks hold its steps, the host's operators and launches, its collectives and
their planes, and the device's streams. Arrows lead from an operator to its launch, and on to the device.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import msgspec

from msprof_agent.errors import Error
from msprof_agent.job.catalog import JobInfo, select_jobs
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.requests import Export
from msprof_agent.store.database import name_sql
from msprof_agent.text import parse_numbers, show_size

Event = dict[str, Any]


class Track(IntEnum):
    """The kinds of track, in the order in which they are shown."""

    STEPS = 0
    HOST = 1
    LAUNCHES = 2
    COLLECTIVES = 3
    PLANE = 4
    STREAM = 5
    MEMORY = 6


_TRACK_NAMES = {
    Track.STEPS: "steps",
    Track.HOST: "host thread {}",
    Track.LAUNCHES: "launches of thread {}",
    Track.COLLECTIVES: "collectives",
    Track.PLANE: "plane {}",
    Track.STREAM: "stream {}",
}
_TRACKS_OF_A_KIND = 10_000_000
"""This is more than any thread id, so tracks sort by kind first."""
_DETAILS = (
    *("group_id", "seq", "peer", "bytes", "link", "operator", "step", "op_type"),
    *("input_shapes", "input_data_types", "output_shapes"),
    *("compute_ns", "exposed_comm_ns", "overlapped_ns", "idle_ns"),
)
_OPEN_NS = 1000
"""What never ended is drawn to the end of the trace, and at least this long."""
_LEAST_EVENT_BYTES = 50
_END = b"\n]}\n"

_SPANS = f"""
    WITH own_clock AS (
        SELECT job, rank, {Track.HOST:d} AS track, thread_id AS number, n.name, start_ns, end_ns, input_shapes
        FROM stored_host_ops JOIN ranks USING (run_id) LEFT JOIN names n ON hash = name_hash
        UNION ALL BY NAME
        SELECT job, rank, {Track.LAUNCHES:d} AS track, thread_id AS number, name, start_ns, end_ns, launch_id,
               operator, step, requested_ns - start_ns AS requested, requester_id
        FROM launches JOIN ranks USING (run_id)
        UNION ALL BY NAME
        SELECT job, rank, {Track.PLANE:d} AS track, plane_id AS number, name, start_ns, end_ns, seq,
               peer_rank AS peer, bytes, link
        FROM hccl_tasks
        UNION ALL BY NAME
        SELECT job, rank, {Track.STREAM:d} AS track, stream_id AS number,
               {name_sql("name_hash", "n")} AS name, start_ns, end_ns, launch_id, o.name AS op_type,
               input_shapes, input_data_types, output_shapes
        FROM stored_tasks JOIN ranks USING (run_id, device_id)
        LEFT JOIN names n ON n.hash = name_hash LEFT JOIN names o ON o.hash = op_type_hash
        LEFT JOIN (SELECT DISTINCT * FROM stored_shapes) USING (shape_id)
        WHERE NOT is_hccl
        UNION ALL BY NAME
        SELECT job, rank, {Track.MEMORY:d} AS track, time_ns AS start_ns, time_ns AS end_ns, allocated_bytes,
               reserved_bytes
        FROM stored_memory JOIN ranks USING (run_id, device_id)
    )
    SELECT s.* REPLACE (start_ns - clock_offset_ns AS start_ns, end_ns - clock_offset_ns AS end_ns)
    FROM own_clock s JOIN ranks USING (job, rank)
    UNION ALL BY NAME
    SELECT job, rank, {Track.COLLECTIVES:d} AS track, op_name AS name, start_ns, end_ns, launch_id, group_id,
           seq, peer_rank AS peer, bytes
    FROM aligned_ops
    UNION ALL BY NAME
    SELECT job, rank, {Track.STEPS:d} AS track, 'step ' || step AS name, start_ns, end_ns, compute_ns,
           exposed_comm_ns, overlapped_ns, idle_ns
    FROM step_times"""

_EXTENT = f"""
    SELECT min(start_ns), max(coalesce(end_ns, start_ns)),
           count(start_ns) FILTER (track NOT IN ({Track.LAUNCHES:d}, {Track.MEMORY:d}))
    FROM trace_spans WHERE list_contains(?, job)"""

_CHOSEN = """
    SELECT * FROM trace_spans
    WHERE list_contains($1, job) AND ($2::BIGINT[] IS NULL OR list_contains($2, rank))
      AND (end_ns IS NULL OR end_ns >= $3) AND start_ns <= $4
    ORDER BY start_ns, end_ns DESC NULLS FIRST, track LIMIT $5"""


def export_trace(tables: CaptureTables, request: Export, out: Path) -> str:
    """Write the trace and return a note for the user, which is empty if nothing needs saying.

    Events are written in order of time, so the size limit cuts off the end.
    """
    jobs = select_jobs(tables, request.job)
    names = [job.name for job in jobs]
    tables.undefined["trace_spans"] = _SPANS
    [(origin, last, measured)] = tables.execute(_EXTENT, names).fetchall()
    if not measured:
        raise Error(f"{tables.capture} has no measured tasks to draw; capture with the switch task-time")
    ranks = parse_numbers(request.ranks) if request.ranks else None
    since = origin + int(request.since * 1e9)
    until = last if request.until is None else origin + int(request.until * 1e9)
    spans = tables.stream(_CHOSEN, names, ranks, since, until, request.max_bytes // _LEAST_EVENT_BYTES + 1)

    processes = _processes(jobs, origin, last)
    note = "no task lies in that window on those ranks"
    separator = b"\n"
    with out.open("wb") as file:
        size = file.write(b'{"displayTimeUnit": "ns", "traceEvents": [') + len(_END)
        for span in spans:
            events = processes[span["job"], span["rank"]].events(span)
            text = separator + b",\n".join(map(msgspec.json.encode, events))
            size += len(text)
            if size > request.max_bytes:
                note = (
                    f"it ends at {(span['start_ns'] - origin) / 1e9:.3f} s of {(last - origin) / 1e9:.3f} s "
                    f"to stay under {show_size(request.max_bytes)}; "
                    "choose --ranks or --since, or raise --max-size"
                )
                break
            file.write(text)
            note = ""
            separator = b",\n"
        file.write(_END)
    return note


def _processes(jobs: list[JobInfo], origin: int, last: int) -> dict[tuple[str, int], "_Process"]:
    """Perfetto takes process 0 for the kernel's idle task, so ids count from 1. It sorts by name."""
    processes = {}
    first_id = 1
    for job in jobs:
        highest = max(job.workers)
        for rank, worker in job.workers.items():
            label = f"rank {rank:0{len(str(highest))}} ({worker.node}, device {worker.device})"
            if len(jobs) > 1:
                label = f"{job.name}: {label}"
            processes[job.name, rank] = _Process(first_id + rank, label, origin, last)
        first_id += highest + 1
    return processes


@dataclass
class _Lane:
    """One thread of the trace. Perfetto drops events that overlap partly, so those go to further lanes."""

    thread: int
    open_until: list[int] = field(default_factory=list)
    """The end of each event that is still open here, the outermost first."""

    def take(self, start: int, end: int, *, may_nest: bool) -> bool:
        """Put an event here if it fits, and say whether it did. Events come in order of their starts."""
        while self.open_until and self.open_until[-1] <= start:
            self.open_until.pop()
        if self.open_until and not (may_nest and end <= self.open_until[-1]):
            return False
        self.open_until.append(end)
        return True


class _Process:
    """Turns one rank's spans into events."""

    def __init__(self, pid: int, label: str, origin: int, last: int) -> None:
        self._pid = pid
        self._label = label
        self._origin = origin
        self._last = last
        self._is_named = False
        self._lanes: dict[tuple[Track, int], list[_Lane]] = defaultdict(list)
        self._threads = 0
        self._arrows = 0
        self._launches: dict[int, tuple[int, int]] = {}
        """The thread and the time of each launch whose work has not been drawn yet."""

    def events(self, span: dict[str, Any]) -> list[Event]:
        events = []
        if not self._is_named:
            self._is_named = True
            events += self._naming("process", 0, self._label, self._pid)
        if span["track"] == Track.MEMORY:
            totals = {"allocated": span["allocated_bytes"], "reserved": span["reserved_bytes"] or 0}
            return [*events, {"name": "memory", "ph": "C", **self._at(0, span["start_ns"]), "args": totals}]

        start = span["start_ns"]
        details = {key: span[key] for key in _DETAILS if span[key] is not None}
        if span["end_ns"] is None:
            end = max(self._last, start + _OPEN_NS)
            details["ended"] = False
        else:
            end = max(span["end_ns"], start)
        thread = self._place(Track(span["track"]), span["number"] or 0, start, end, events)
        timing = {**self._at(thread, start), "dur": (end - start) / 1000}
        events.append({"name": span["name"] or "unnamed", "ph": "X", **timing, "args": details})
        return events + self._arrows_to(span, thread)

    def _place(self, track: Track, number: int, start: int, end: int, events: list[Event]) -> int:
        """Return the thread on which a span is drawn. The events that name a new one are added."""
        lanes = self._lanes[track, number]
        for lane in lanes:
            if lane.take(start, end, may_nest=track is Track.HOST):
                return lane.thread
        self._threads += 1
        lanes.append(_Lane(self._threads, [end]))
        name = _TRACK_NAMES[track].format(number)
        if len(lanes) > 1:
            name += f", lane {len(lanes)}"
        order = track * _TRACKS_OF_A_KIND + number % _TRACKS_OF_A_KIND
        events += self._naming("thread", self._threads, name, order)
        return self._threads

    def _arrows_to(self, span: dict[str, Any], thread: int) -> list[Event]:
        """Return the arrow from this span's cause, if that was drawn. A launch points at its first task."""
        here = (thread, span["start_ns"])
        if span["track"] != Track.LAUNCHES:
            launch = self._launches.pop(span["launch_id"], None)
            return self._arrow("launch", launch, here) if launch else []
        self._launches[span["launch_id"]] = here
        host_lanes = self._lanes.get((Track.HOST, span["requester_id"]))
        if span["operator"] is None or not host_lanes:
            return []
        return self._arrow("request", (host_lanes[0].thread, span["start_ns"] + span["requested"]), here)

    def _arrow(self, name: str, source: tuple[int, int], target: tuple[int, int]) -> list[Event]:
        self._arrows += 1
        arrow = {"name": name, "cat": name, "id": self._pid << 32 | self._arrows}
        return [
            {**arrow, "ph": "s", **self._at(*source)},
            {**arrow, "ph": "f", "bp": "e", **self._at(*target)},
        ]

    def _at(self, thread: int, time_ns: int) -> Event:
        return {"pid": self._pid, "tid": thread, "ts": (time_ns - self._origin) / 1000}

    def _naming(self, what: str, thread: int, name: str, order: int) -> list[Event]:
        who = {"ph": "M", "pid": self._pid, "tid": thread}
        return [
            {**who, "name": f"{what}_name", "args": {"name": name}},
            {**who, "name": f"{what}_sort_index", "args": {"sort_index": order}},
        ]
