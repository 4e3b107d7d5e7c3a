"""`TRACE_START` and `TRACE_STOP` spans in the operator simulator's instruction logs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from msprof_agent.records.enums import TRACE_ID

_LINE = re.compile(
    rb"\[(?P<tick>\d{1,18})\].*?"
    rb"(?:(?P<barrier>NOP_PIPE)|MOV_SPR_XN\s+SPR:(?:LPCNT|COND),\s*XN:X\d+=0x(?P<value>[0-9a-fA-F]{8})\b)"
)
_ID_BITS = 30
_START = 0b10
_STOP = 0b11
"""A mark is a write to a register. The two bits above the id say which mark it is."""


@dataclass
class Mark:
    """One span. Its end is None if the log stops first."""

    trace_id: int
    depth: int
    start_tick: int
    end_tick: int | None = None

    @property
    def name(self) -> str:
        return TRACE_ID.get(self.trace_id, str(self.trace_id))


def kernel_marks(lines: Iterable[bytes]) -> list[Mark]:
    """Return the spans, each from the first `NOP_PIPE` after its start to the last after its stop."""
    marks: list[Mark] = []
    running: list[Mark] = []
    just_started: Mark | None = None
    just_stopped: Mark | None = None
    for line in lines:
        if not (match := _LINE.search(line)):
            continue
        tick = int(match["tick"])
        if match["barrier"]:
            if just_started:
                just_started.start_tick = tick
                just_started = None
            elif just_stopped:
                just_stopped.end_tick = tick
            continue
        event, trace_id = divmod(int(match["value"], 16), 1 << _ID_BITS)
        if event == _START:
            just_started = Mark(trace_id, len(running), tick)
            just_stopped = None
            marks.append(just_started)
            running.append(just_started)
        elif event == _STOP:
            just_started = None
            just_stopped = None
            if depths := [depth for depth, mark in enumerate(running) if mark.trace_id == trace_id]:
                just_stopped = running.pop(depths[-1])
                just_stopped.end_tick = tick
    return marks
