"""One stream of a run: its new records go into their kind's table, and their facts are held for the join."""

from dataclasses import dataclass, field, replace

import numpy as np

from msprof_agent.arrays import NEVER, Array, Rows
from msprof_agent.disk.slices import Slices, why_bad
from msprof_agent.model.runs import Undecoded
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.interface import Sink, StartOver
from msprof_agent.readers.raw.buffer import FactBuffer
from msprof_agent.readers.raw.chunks import Chunk, read_chunk
from msprof_agent.readers.raw.columns import table_of
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.facts import Facts, facts_of
from msprof_agent.readers.raw.facts_2021 import FACTS_2021
from msprof_agent.readers.raw.losses import note_losses
from msprof_agent.readers.raw.model_rows import unjoined_tables
from msprof_agent.readers.raw.progress import Cut, RawProgress, StreamProgress, Stretch
from msprof_agent.records.catalog import LINES
from msprof_agent.records.framing import Span
from msprof_agent.records.layout import Meaning
from msprof_agent.records.streams import base_name

CHUNK_BYTES = 4 * 1024 * 1024
"""This much of a stream is decoded at a time."""

_RECENT_FACTS = 15
"""A stream's time is the median of this many of its last facts, so that one wild stamp does not set it."""
_DESCRIBING_FACTS = ("group_streams", "graph_stream", "graph_operator", "frequency")
"""These facts hold for the rest of the run, not for their moment alone."""
_DEVICE_LOG_FACTS = ("event", "hwts_event")
_UNSYNCHRONISED = Clock(mhz=(100, 1), anchored=False)
"""The clock for a device's ticks that turn up in a host's stream: a 910's rate, from its boot."""


@dataclass
class News:
    """What a chunk brought that could make settled rows wrong."""

    earliest: int = NEVER
    """The time of its earliest fact since the profile's start."""
    descriptions: Facts = field(default_factory=list)
    """Its facts from before that start, where they can describe a graph or a group."""


class Stream:
    """A stream during one pass. It resumes where the last pass left off, with the facts that were held."""

    def __init__(
        self, name: str, slices: Slices, folder: Folder, run: RunContext, run_progress: RawProgress
    ) -> None:
        self.slices = slices
        self.tables = {kind.table for kind in slices.type.kinds}
        self._run_progress = run_progress
        self._holds_descriptions = base_name(name).startswith("unaging.")
        """The profiler keeps what a graph or a group needs in streams that it never ages out."""

        host_clock = Clock()
        device_clock = _UNSYNCHRONISED
        self.clock = host_clock
        """The clock that orders the stream's records."""
        if _is_stamped_by_device(name, slices):
            self.clock = device_clock = folder.clocks.of_device(slices.path)
        elif _has_fields_of(Meaning.HOST_TIME, slices):
            self.clock = host_clock = folder.clocks.of_host(slices.path)
        self._context = replace(
            run,
            device=folder.device_of(slices.path),
            host_clock=host_clock,
            device_clock=device_clock,
            complain=self._complain,
        )

        self.progress = self._resume(name, (host_clock, device_clock))
        self.exhausted = self.progress.position >= slices.size
        self.buffer = FactBuffer()
        for stretch in self.progress.buffered:
            self.buffer.add(stretch, self._read_again(stretch))

    @property
    def rows(self) -> int:
        """How many facts it holds that a later cut could let go."""
        return self.buffer.passing_rows(self._run_progress.cut)

    def read_text(self, *, final: bool) -> bytes:
        """Return a dictionary's next whole lines."""
        start = self.progress.position
        data = self.slices.content(start, start + CHUNK_BYTES)
        at_end = start + len(data) >= self.slices.size
        end = LINES.scan(data, final=final and at_end).end
        self._move_to(start + end, lost=False, at_end=at_end)
        return data[:end]

    def read_records(self, sink: Sink, *, final: bool) -> News:
        """Decode the next chunk."""
        start = self.progress.position
        lost = self.progress.lost
        end = start + CHUNK_BYTES
        at_end = end >= self.slices.size
        chunk = read_chunk(
            self.slices, (start, end), self._context.platform, lost=lost, final=final and at_end
        )
        self._write(chunk, sink)
        note_losses(self.slices, chunk, self.clock, self.progress)
        self._move_to(chunk.end, lost=chunk.lost, at_end=at_end)
        return self._hold(self._facts(chunk), Stretch(start, chunk.end, lost))

    def let_go(self, cut: Cut) -> None:
        """Drop the facts that no row after the cut can need."""
        self.buffer.let_go(cut)
        self.progress.buffered = self.buffer.stretches

    def _resume(self, name: str, clocks: tuple[Clock, Clock]) -> StreamProgress:
        progress = self._run_progress.streams.setdefault(name, StreamProgress(clocks))
        if progress.position:
            has_shifted = progress.place != self._place_before(progress.position)
            if has_shifted or progress.clocks != clocks:
                raise StartOver(f"the clock or an earlier slice of {name!r} changed")
        progress.clocks = clocks
        return progress

    def _write(self, chunk: Chunk, sink: Sink) -> None:
        """Write the rows that need no join, which are settled at once, and list the bytes that gave none."""
        for records in chunk.records:
            sink(records.kind.table, table_of(records, self._context), True)
            for table, rows in unjoined_tables(records, self._context):
                sink(table.name, rows, True)
        for span in chunk.bad:
            self._report(span, why_bad(self.slices, span[0]))
        for span in chunk.foreign:
            self._report(span, "records of a kind that has no known layout")

    def _hold(self, facts: Facts, stretch: Stretch) -> News:
        """Keep a stretch's facts for the join, and note their times."""
        news = News()
        if not facts:
            return news
        recent_times = []
        for name, rows in facts:
            times = self._take_in(name, rows, stretch, news)
            if len(times):
                news.earliest = min(news.earliest, int(times.min()))
                recent_times.append(_median(times[-_RECENT_FACTS:]))
        self.progress.time = max(recent_times, default=self.progress.time)
        self.buffer.add(stretch, facts)
        self.progress.buffered = self.buffer.stretches
        return news

    def _take_in(self, name: str, rows: Rows, stretch: Stretch, news: News) -> Array:
        """Note facts of one sort in their stretch and in the news. Return the times that show progress."""
        times = rows["time"]
        no_times = times[:0]
        latest = int(rows.get("end", times).max())
        stretch.latest = max(stretch.latest, latest)
        stretch.earliest = min(stretch.earliest, int(times.min()))
        stretch.describes |= name in _DESCRIBING_FACTS or name in FACTS_2021
        if name == "frequency" and not self._context.has_counters:
            # Only counters depend on the frequency, so without them a late change of it harms no row.
            return no_times
        if latest < NEVER:
            self._note_latest(name, latest)
        if name in FACTS_2021:
            return no_times
        is_before_start = times < max(self._context.started_ns, 0)
        if not is_before_start.any():
            return times
        if self._holds_descriptions or name in _DESCRIBING_FACTS:
            stretch.describes = True
            news.descriptions.append((name, rows.take(is_before_start)))
        return np.asarray(times[~is_before_start])

    def _note_latest(self, name: str, time: int) -> None:
        run = self._run_progress
        run.last_ns = max(run.last_ns, time)
        if name in _DEVICE_LOG_FACTS:
            run.device_last_ns = max(run.device_last_ns, time)

    def _read_again(self, stretch: Stretch) -> Facts:
        span = (stretch.start, stretch.end)
        chunk = read_chunk(self.slices, span, self._context.platform, lost=stretch.lost, final=True)
        return self._facts(chunk)

    def _facts(self, chunk: Chunk) -> Facts:
        found: Facts = []
        for records in chunk.records:
            if len(records.values):
                found += facts_of(records, self._context, self.slices.path)
        return [(name, rows) for name, rows in found if rows.size]

    def _move_to(self, position: int, *, lost: bool, at_end: bool) -> None:
        self.progress.position = position
        self.progress.lost = lost
        self.progress.place = self._place_before(position)
        self.exhausted = at_end

    def _place_before(self, position: int) -> tuple[str, int]:
        return self.slices.locate(max(position - 1, 0))

    def _report(self, span: Span, cause: str) -> None:
        start, end = span
        file, offset = self.slices.locate(start)
        self._run_progress.report(Undecoded(file, cause, offset, end - start))

    def _complain(self, offsets: Array, cause: str) -> None:
        """List the first of some records that decode, but not cleanly. No bytes count as lost."""
        first = int(offsets[0])
        self._report((first, first), cause)


def _is_stamped_by_device(name: str, slices: Slices) -> bool:
    written_by_device = slices.type.parts == "device" or base_name(name).startswith("DATA_PREPROCESS")
    return written_by_device and _has_fields_of(Meaning.DEVICE_TIME, slices)


def _has_fields_of(meaning: Meaning, slices: Slices) -> bool:
    return any(field.meaning is meaning for kind in slices.type.kinds for field in kind.fields)


def _median(times: Array) -> int:
    return int(np.sort(times)[len(times) // 2])
