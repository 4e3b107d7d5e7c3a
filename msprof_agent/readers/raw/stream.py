"""One stream of a run: its new records go into their kind's table, and their facts are held for the join."""

from dataclasses import dataclass, replace

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array
from msprof_agent.disk.slices import Slices, why_bad
from msprof_agent.model.runs import Undecoded
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.interface import Sink, StartOver
from msprof_agent.readers.raw.chunks import Chunk, read_chunk
from msprof_agent.readers.raw.columns import table_of
from msprof_agent.readers.raw.context import Context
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
_SMALL_STRETCH_BYTES = 64 * 1024
"""A stretch smaller than this takes in the next, so that a slow stream does not leave thousands."""
_RECENT_FACTS = 15
"""A stream's time is the median of this many of its last facts, so that one wild stamp does not set it."""
_DESCRIBING_FACTS = ("group_streams", "graph_stream", "graph_operator", "frequency")
_UNSYNCHRONISED = Clock(mhz=(100, 1), anchored=False)
"""The clock for a device's ticks that turn up in a host's stream: a 910's rate, from its boot."""


@dataclass
class News:
    """What a chunk brought that could make settled rows wrong."""

    earliest: int
    """The time of its earliest fact since the profile's start."""
    descriptions: Facts
    """Its facts from before that start, where they can describe a graph or a group."""


class Stream:
    """A stream during one pass. It resumes where the last pass left off, with the facts that were held."""

    def __init__(
        self, name: str, slices: Slices, folder: Folder, run: Context, progress: RawProgress
    ) -> None:
        self.slices = slices
        self.tables = {kind.table for kind in slices.type.kinds}
        meanings = {field.meaning for kind in slices.type.kinds for field in kind.fields}
        in_device_folder = slices.type.parts == "device" or base_name(name).startswith("DATA_PREPROCESS")
        on_device = in_device_folder and Meaning.DEVICE_TIME in meanings
        self._run = progress
        self._keeps_descriptions = base_name(name).startswith("unaging.")
        host_clock = Clock()
        device_clock = _UNSYNCHRONISED
        if on_device:
            device_clock = folder.clocks.of_device(slices.path)
        elif Meaning.HOST_TIME in meanings:
            host_clock = folder.clocks.of_host(slices.path)
        self.clock = device_clock if on_device else host_clock
        self._context = replace(
            run,
            device=folder.device_of(slices.path),
            host_clock=host_clock,
            device_clock=device_clock,
            complain=self._complain,
        )
        clocks = host_clock, device_clock
        self.progress = progress.streams.setdefault(name, StreamProgress(clocks))
        if self.progress.position and (self.progress.clocks, self.progress.place) != (clocks, self._place()):
            raise StartOver(f"the clock or an earlier slice of {name!r} changed")
        self.progress.clocks = clocks
        self.exhausted = self.progress.position >= slices.size
        self.buffered = [(stretch, self._read_again(stretch)) for stretch in self.progress.buffered]

    @property
    def rows(self) -> int:
        """How many facts it holds that a later cut could let go."""
        passing = (facts for stretch, facts in self.buffered if not _lasts(stretch, self._run.cut))
        return sum(len(rows["time"]) for facts in passing for _, rows in facts)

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
        at_end = start + CHUNK_BYTES >= self.slices.size
        span = start, start + CHUNK_BYTES
        chunk = read_chunk(self.slices, span, self._context.platform, lost=lost, final=final and at_end)
        for records in chunk.records:
            sink(records.kind.table, table_of(records, self._context), True)
            for table, rows in unjoined_tables(records, self._context):
                sink(table.name, rows, True)
        for span in chunk.bad:
            self._report(span, why_bad(self.slices, span[0]))
        for span in chunk.foreign:
            self._report(span, "records of a kind that has no known layout")
        note_losses(self.slices, chunk, self.clock, self.progress)
        self._move_to(chunk.end, lost=chunk.lost, at_end=at_end)
        return self._hold(self._facts(chunk), Stretch(start, chunk.end, lost, NEVER, NONE, describes=False))

    def let_go(self, cut: Cut) -> None:
        """Drop the facts that no row after the cut can need."""
        self.buffered = [
            (stretch, facts)
            for stretch, facts in self.buffered
            if stretch.latest >= cut.keep_from or _lasts(stretch, cut)
        ]
        self.progress.buffered = [stretch for stretch, _ in self.buffered]

    def _hold(self, facts: Facts, stretch: Stretch) -> News:
        """Keep a stretch's facts for the join, and note their times."""
        news = News(NEVER, [])
        if not facts:
            return news
        started = max(self._context.started_ns, 0)
        recent = []
        for name, rows in facts:
            latest = int(rows.get("end", rows["time"]).max())
            stretch.latest = max(stretch.latest, latest)
            stretch.earliest = min(stretch.earliest, int(rows["time"].min()))
            stretch.describes |= name in _DESCRIBING_FACTS or name in FACTS_2021
            if name == "frequency" and not self._context.has_counters:
                continue
            if latest < NEVER:
                self._note_time(name, latest)
            if name in FACTS_2021:
                continue
            is_early = rows["time"] < started
            if (self._keeps_descriptions or name in _DESCRIBING_FACTS) and is_early.any():
                stretch.describes = True
                news.descriptions.append((name, rows.take(is_early)))
            times = rows["time"][~is_early] if is_early.any() else rows["time"]
            if len(times):
                news.earliest = min(news.earliest, int(times.min()))
                recent.append(_median(times[-_RECENT_FACTS:]))
        self.progress.time = max(recent, default=self.progress.time)
        self._buffer(stretch, facts)
        return news

    def _note_time(self, fact: str, time: int) -> None:
        self._run.last_ns = max(self._run.last_ns, time)
        if fact in ("event", "hwts_event"):
            self._run.device_last_ns = max(self._run.device_last_ns, time)

    def _buffer(self, stretch: Stretch, facts: Facts) -> None:
        if self.buffered:
            last, its_facts = self.buffered[-1]
            if last.end == stretch.start and last.end - last.start < _SMALL_STRETCH_BYTES:
                last.end = stretch.end
                last.earliest = min(last.earliest, stretch.earliest)
                last.latest = max(last.latest, stretch.latest)
                last.describes |= stretch.describes
                its_facts.extend(facts)
                return
        self.buffered.append((stretch, facts))
        self.progress.buffered.append(stretch)

    def _read_again(self, stretch: Stretch) -> Facts:
        span = stretch.start, stretch.end
        return self._facts(
            read_chunk(self.slices, span, self._context.platform, lost=stretch.lost, final=True)
        )

    def _facts(self, chunk: Chunk) -> Facts:
        filled = (records for records in chunk.records if len(records.values))
        found = (fact for records in filled for fact in facts_of(records, self._context, self.slices.path))
        return [(name, rows) for name, rows in found if rows.size]

    def _move_to(self, position: int, *, lost: bool, at_end: bool) -> None:
        self.progress.position = position
        self.progress.lost = lost
        self.progress.place = self._place()
        self.exhausted = at_end

    def _place(self) -> tuple[str, int]:
        return self.slices.locate(max(self.progress.position - 1, 0))

    def _report(self, span: Span, cause: str) -> None:
        file, offset = self.slices.locate(span[0])
        self._run.report(Undecoded(file, cause, offset, span[1] - span[0]))

    def _complain(self, offsets: Array, cause: str) -> None:
        first = int(offsets[0])
        self._report((first, first), cause)


def _lasts(stretch: Stretch, cut: Cut) -> bool:
    """Say whether a stretch is needed for as long as the run goes on."""
    if stretch.describes or not cut.captures:
        return stretch.describes
    return any(stretch.earliest <= until and since <= stretch.latest for since, until in cut.captures)


def _median(times: Array) -> int:
    return int(np.sort(times)[len(times) // 2])
