"""The raw reader, and its pass over one run: everything that is new since the last pass."""

from collections import Counter

import msgspec
import numpy as np

from msprof_agent.arrays import NONE
from msprof_agent.disk.slices import Slices
from msprof_agent.model.runs import Undecoded
from msprof_agent.model.tables import NAMES
from msprof_agent.readers.interface import Reading, StartOver
from msprof_agent.readers.raw.context import Context
from msprof_agent.readers.raw.description import closing_remarks, describe
from msprof_agent.readers.raw.facts import Facts, FactSet
from msprof_agent.readers.raw.facts_2021 import FACTS_2021
from msprof_agent.readers.raw.joined import Sighting, Traits
from msprof_agent.readers.raw.model_rows import name_table
from msprof_agent.readers.raw.progress import RawProgress
from msprof_agent.readers.raw.stream import News, Stream
from msprof_agent.readers.raw.task_ids import IdFormat, id_range_of
from msprof_agent.readers.raw.timetable import CLOCK_SLACK_NS
from msprof_agent.readers.raw.window import Windows
from msprof_agent.records import enums
from msprof_agent.records.catalog import TAGGED
from msprof_agent.records.fields import read_record
from msprof_agent.records.kinds_device import COUNTER_KINDS
from msprof_agent.records.kinds_host import EXPAND_STREAM_SPEC
from msprof_agent.records.layout import PLATFORM_950
from msprof_agent.records.sidecars import hash_entries, type_entries
from msprof_agent.records.streams import dictionary_of, slice_of, split_generation

WINDOW_ROWS = 600_000
"""Facts are joined whenever this many are held, which bounds the memory of a pass."""
SMALL_ROWS = 20_000
"""A run that holds fewer facts is simply joined whole in each pass."""
PATIENCE_NS = 30_000_000_000
"""A steady stream that falls further behind than this is taken to have ended."""
_BUSY_SHARE = 0.05
"""A stream with this share of the facts held is waited for, however far behind it is."""
_STEADY_SHARE = 0.001
"""A stream with this share of the run's bytes writes steadily."""
_BUFFERED_TABLES = {"device_log", "aicpu_markers", "kernel_counts"}
_WIDER = 8
"""The factor by which the margin grows when a record comes too late for it."""


class RawReader:
    """Reads the profiler's own slices, in the formats of 2021 and of today."""

    name = "raw"
    stands_in = False

    def claims(self, path: str) -> bool:
        return slice_of(split_generation(path)[0]) is not None

    def read(self, reading: Reading) -> None:
        progress = reading.resume(RawProgress)
        try:
            RunPass(reading, progress).decode()
        except StartOver as restart:
            restart.state = RawProgress(progress.margin_ns)
            raise


class RunPass:
    """One pass over one run."""

    def __init__(self, reading: Reading, progress: RawProgress) -> None:
        self._reading = reading
        self._folder = reading.folder
        self._progress = progress
        self._is_resumed = progress.has_settled_rows
        self._slices = {
            name: Slices(self._folder.root, pieces) for name, pieces in self._folder.streams.items()
        }
        self._context = Context(
            reading.node,
            self._folder.name,
            reading.info.id,
            started_ns=self._folder.clocks.work_starts_ns or NONE,
            platform=self._folder.sidecars.platform,
            id_format=self._id_format(),
            has_counters=any(slices.type.kinds == COUNTER_KINDS for slices in self._slices.values()),
        )

    def decode(self) -> None:
        streams = []
        for name, slices in self._slices.items():
            if dictionary := dictionary_of(name):
                self._read_dictionary(self._open(name), dictionary)
            elif slices.type.kinds:
                streams.append(self._open(name))
            else:
                self._reading.info.undecoded.append(
                    Undecoded(slices.path, "this stream has no known layout", 0, slices.size)
                )
                self._reading.info.undecoded_bytes += slices.size
        self._adopt_traits(streams)
        seen = self._join(streams)
        self._reading.sink(NAMES.name, name_table(self._context.guesses, from_dictionary=False), True)
        self._describe(streams, seen)

    def _open(self, name: str) -> Stream:
        return Stream(name, self._slices[name], self._folder, self._context, self._progress)

    def _id_format(self) -> IdFormat:
        if (self._folder.sidecars.platform or 0) >= PLATFORM_950:
            return IdFormat.UNIQUE
        for slices in self._slices.values():
            if EXPAND_STREAM_SPEC in slices.type.kinds:
                record = slices.content(0, EXPAND_STREAM_SPEC.size)
                if read_record(EXPAND_STREAM_SPEC, record, {})["expanded"] == 1:
                    return IdFormat.EXPANDED
        return IdFormat.FLAGGED

    def _read_dictionary(self, stream: Stream, dictionary: str) -> None:
        meanings = self._progress.meanings
        while not stream.exhausted:
            text = stream.read_text(final=self._reading.final)
            names = {}
            learnt = []
            if dictionary == "hash":
                names = dict(hash_entries(text))
                learnt = [name for key, name in names.items() if meanings.learn_name(key, name)]
            elif dictionary == "type_info" and (entries := list(type_entries(text))):
                levels, types, type_names = zip(*entries, strict=True)
                hashes = Context(run_id=self._context.run_id).type_hashes(np.array(levels), np.array(types))
                names = dict(zip(hashes.tolist(), type_names, strict=True))
                of_tasks = ((number, name) for level, number, name in entries if level == enums.RUNTIME_LEVEL)
                learnt = [name for number, name in of_tasks if meanings.learn_task_type(number, name)]
            if learnt and self._progress.has_settled_rows:
                raise StartOver(f"the name {learnt[0]!r} came after its records")
            self._reading.sink(NAMES.name, name_table(names, from_dictionary=True), True)

    def _adopt_traits(self, streams: list[Stream]) -> None:
        logs = [stream for stream in streams if "device_log" in stream.tables]
        traits = Traits(
            has_device_log=bool(logs),
            has_graphs=any("capture_stream_info" in stream.tables for stream in streams),
            aligned=all(stream.clock.anchored for stream in streams if stream.slices.grammar is not TAGGED),
            has_counters=self._context.has_counters,
            timed=all(stream.clock.known for stream in logs),
            id_format=self._context.id_format,
            started_ns=self._context.started_ns,
        )
        if not traits.aligned:
            traits = msgspec.structs.replace(traits, started_ns=NONE)
        if self._progress.has_settled_rows and traits != self._progress.traits:
            raise StartOver("a run's clocks or kinds of stream changed")
        self._progress.traits = traits

    def _join(self, streams: list[Stream]) -> Counter[Sighting]:
        """Read the streams abreast, and join a window whenever enough facts are held."""
        progress = self._progress
        windows = Windows(self._reading, self._context, progress.traits, progress.meanings)
        threshold = WINDOW_ROWS
        while unread := [stream for stream in streams if not stream.exhausted]:
            if progress.traits.aligned and _rows(streams) >= threshold:
                behind = [] if self._reading.final else _buffering(streams, progress)
                self._advance(windows, streams, unread + behind, is_last=False)
                threshold = max(WINDOW_ROWS, 2 * _rows(streams))
            stream = min(unread, key=lambda stream: stream.progress.time)
            self._check(stream.read_records(self._reading.sink, final=self._reading.final), stream)
        facts = _facts(streams)
        if any(name in facts for name in FACTS_2021):
            windows.write_2021(facts)
        if any(name not in FACTS_2021 for name in facts):
            is_whole = self._reading.final or _rows(streams) <= SMALL_ROWS
            self._advance(windows, streams, [] if is_whole else _leading(streams, progress), is_last=True)
        return Counter(progress.cut.sightings) + windows.sightings

    def _advance(
        self, windows: Windows, streams: list[Stream], leading: list[Stream], *, is_last: bool
    ) -> None:
        """Move the cut to a margin behind the last of the leading streams. With none, it stays."""
        progress = self._progress
        time = min((stream.progress.time for stream in leading), default=NONE) - progress.margin_ns
        if time <= 0 or not progress.traits.aligned:
            time = NONE
        losses = [period for stream in streams for period in stream.progress.losses]
        progress.cut = windows.advance(_facts(streams), progress.cut, time, losses, is_last=is_last)
        for stream in streams:
            stream.let_go(progress.cut)

    def _check(self, news: News, stream: Stream) -> None:
        """Start over if what was just read should have been part of settled rows."""
        progress = self._progress
        if not progress.has_settled_rows:
            return
        if news.earliest < progress.cut.time + CLOCK_SLACK_NS:
            progress.margin_ns *= _WIDER
            raise StartOver(f"records of {stream.slices.path!r} came late")
        if _could_describe(news.descriptions, progress.cut.id_ranges):
            # If this pass made the cut itself, the next attempt would make it again.
            if not self._is_resumed:
                progress.margin_ns *= _WIDER
            raise StartOver(f"{stream.slices.path!r} describes work that was already decoded")

    def _describe(self, streams: list[Stream], seen: Counter[Sighting]) -> None:
        info = self._reading.info
        progress = self._progress
        describe(info, progress.traits, seen, {table for stream in streams for table in stream.tables})
        if progress.last_ns != NONE:
            info.last_ns = progress.last_ns
        if progress.device_last_ns != NONE:
            info.device_last_ns = progress.device_last_ns
        info.doubtful_groups |= progress.cut.doubtful_groups
        info.undecoded[:0] = progress.undecoded
        info.undecoded_bytes += progress.undecoded_bytes
        if self._reading.final:
            info.undecoded += closing_remarks(self._folder, seen)


def _facts(streams: list[Stream]) -> FactSet:
    return FactSet(fact for stream in streams for _, facts in stream.buffered for fact in facts)


def _rows(streams: list[Stream]) -> int:
    return sum(stream.rows for stream in streams)


def _could_describe(descriptions: Facts, settled_id_ranges: set[int]) -> bool:
    """A graph's tasks are described at its first replay, which is in time unless such ids have run."""
    for name, rows in descriptions:
        if "key" in rows:
            if not settled_id_ranges.isdisjoint(id_range_of(rows["key"]).tolist()):
                return True
        elif name != "graph_stream":
            return True
    return False


def _leading(streams: list[Stream], progress: RawProgress) -> list[Stream]:
    """Return the streams that say how far the run has come. Those that write seldom do not.

    After a stall they arrive one by one, so one that has written steadily counts while it is merely behind.
    """
    newest = max(stream.progress.time for stream in streams)
    recent = [stream for stream in streams if stream.progress.time > max(newest - PATIENCE_NS, NONE)]
    size = sum(stream.progress.position for stream in recent)
    rows = _rows(streams)
    busy = [stream for stream in streams if stream.rows >= _BUSY_SHARE * rows]
    steady = [stream for stream in recent if stream.progress.position >= _STEADY_SHARE * size]
    return busy + steady + _buffering(streams, progress)


def _buffering(streams: list[Stream], progress: RawProgress) -> list[Stream]:
    """Return the devices' streams, which reach the disk 2 MiB at a time and so can be minutes behind.

    One that holds up two windows of facts, or that the cut has passed, is taken to be idle.
    """
    if _rows(streams) >= 2 * WINDOW_ROWS:
        return []
    earliest = max(progress.cut.time + progress.margin_ns, 0)
    return [
        stream for stream in streams if stream.tables & _BUFFERED_TABLES and stream.progress.time >= earliest
    ]
