"""Turns one rank's spans into the events of Chrome's trace format, which Perfetto reads."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

Span = dict[str, Any]
"""One row of the SQL in `trace.py`: something with a start and an end, on one track."""
Event = dict[str, Any]


class TrackKind(IntEnum):
    """The kinds of track, in the order in which they are shown."""

    STEPS = 0
    HOST = 1
    LAUNCHES = 2
    COLLECTIVES = 3
    PLANE = 4
    STREAM = 5
    MEMORY = 6


_TRACK_NAMES = {
    TrackKind.STEPS: "steps",
    TrackKind.HOST: "host thread {}",
    TrackKind.LAUNCHES: "launches of thread {}",
    TrackKind.COLLECTIVES: "collectives",
    TrackKind.PLANE: "plane {}",
    TrackKind.STREAM: "stream {}",
}
_TRACKS_OF_A_KIND = 10_000_000
"""This is more than any thread id, so tracks sort by kind first."""
_DETAILS = (
    *("group_id", "seq", "peer", "bytes", "link", "operator", "step", "op_type"),
    *("input_shapes", "input_data_types", "output_shapes"),
    *("compute_ns", "exposed_comm_ns", "overlapped_ns", "idle_ns"),
)
"""A click on a span shows these of its columns."""
_OPEN_NS = 1000
"""What never ended is drawn to the end of the trace, and at least this long."""
_ARROW_BITS = 32
"""An arrow's id is its process's id, and then this many bits that count the process's arrows."""

# The format's letters for the kinds of event, and for what an arrow's end attaches to.
_SLICE = "X"
_COUNTER = "C"
_METADATA = "M"
_ARROW_START = "s"
_ARROW_END = "f"
_ENCLOSING_SLICE = "e"


class _Point(NamedTuple):
    """A place in the picture of one process."""

    thread: int
    time_ns: int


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


class RankProcess:
    """One rank, drawn as a process. It takes the rank's spans in the order of their starts."""

    def __init__(self, pid: int, label: str, origin_ns: int, last_ns: int) -> None:
        """The trace begins at `origin_ns` and ends at `last_ns`."""
        self._pid = pid
        self._label = label
        self._origin_ns = origin_ns
        self._last_ns = last_ns
        self._is_named = False
        self._lanes: dict[tuple[TrackKind, int], list[_Lane]] = defaultdict(list)
        self._threads = 0
        self._arrows = 0
        self._launches: dict[int, _Point] = {}
        """Where each launch stands whose work has not been drawn yet."""

    def events(self, span: Span) -> list[Event]:
        """Return the events that draw a span, after any that name its process and thread."""
        events = []
        if not self._is_named:
            self._is_named = True
            events += self._naming("process", 0, self._label, self._pid)
        if span["track"] == TrackKind.MEMORY:
            totals = {"allocated": span["allocated_bytes"], "reserved": span["reserved_bytes"] or 0}
            return [
                *events,
                {"name": "memory", "ph": _COUNTER, **self._at(0, span["start_ns"]), "args": totals},
            ]

        start = span["start_ns"]
        details = {key: span[key] for key in _DETAILS if span[key] is not None}
        if span["end_ns"] is None:
            end = max(self._last_ns, start + _OPEN_NS)
            details["ended"] = False
        else:
            end = max(span["end_ns"], start)
        thread = self._place(TrackKind(span["track"]), span["number"] or 0, start, end, events)
        timing = {**self._at(thread, start), "dur": (end - start) / 1000}
        events.append({"name": span["name"] or "unnamed", "ph": _SLICE, **timing, "args": details})
        return events + self._arrows_to(span, thread)

    def _place(self, track: TrackKind, number: int, start: int, end: int, events: list[Event]) -> int:
        """Return the thread on which a span is drawn. The events that name a new one are added."""
        lanes = self._lanes[track, number]
        for lane in lanes:
            if lane.take(start, end, may_nest=track is TrackKind.HOST):
                return lane.thread
        self._threads += 1
        lanes.append(_Lane(self._threads, [end]))
        name = _TRACK_NAMES[track].format(number)
        if len(lanes) > 1:
            name += f", lane {len(lanes)}"
        order = track * _TRACKS_OF_A_KIND + number % _TRACKS_OF_A_KIND
        events += self._naming("thread", self._threads, name, order)
        return self._threads

    def _arrows_to(self, span: Span, thread: int) -> list[Event]:
        """Return the arrow from this span's cause, if that was drawn. A launch points at its first task."""
        here = _Point(thread, span["start_ns"])
        if span["track"] != TrackKind.LAUNCHES:
            launch = self._launches.pop(span["launch_id"], None)
            if launch is None:
                return []
            return self._arrow("launch", launch, here)
        self._launches[span["launch_id"]] = here
        host_lanes = self._lanes.get((TrackKind.HOST, span["requester_id"]))
        if span["operator"] is None or not host_lanes:
            return []
        request = _Point(host_lanes[0].thread, span["start_ns"] + span["requested"])
        return self._arrow("request", request, here)

    def _arrow(self, name: str, source: _Point, target: _Point) -> list[Event]:
        self._arrows += 1
        arrow = {"name": name, "cat": name, "id": self._pid << _ARROW_BITS | self._arrows}
        return [
            {**arrow, "ph": _ARROW_START, **self._at(*source)},
            {**arrow, "ph": _ARROW_END, "bp": _ENCLOSING_SLICE, **self._at(*target)},
        ]

    def _at(self, thread: int, time_ns: int) -> Event:
        return {"pid": self._pid, "tid": thread, "ts": (time_ns - self._origin_ns) / 1000}

    def _naming(self, what: str, thread: int, name: str, order: int) -> list[Event]:
        """Return the events that give a `process` or a `thread` its name and its position."""
        who = {"ph": _METADATA, "pid": self._pid, "tid": thread}
        return [
            {**who, "name": f"{what}_name", "args": {"name": name}},
            {**who, "name": f"{what}_sort_index", "args": {"sort_index": order}},
        ]
