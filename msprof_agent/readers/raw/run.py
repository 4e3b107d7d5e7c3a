"""The raw reader, and its pass over one run: everything that is new since the last pass."""

from collections import Counter

from msprof_agent.arrays import NONE
from msprof_agent.disk.slices import Slices
from msprof_agent.model.runs import Undecoded
from msprof_agent.model.tables import NAMES
from msprof_agent.readers.interface import Reading, StartOver
from msprof_agent.readers.raw import dictionaries
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.description import closing_remarks, describe
from msprof_agent.readers.raw.facts import Facts, FactSet
from msprof_agent.readers.raw.facts_2021 import FACTS_2021
from msprof_agent.readers.raw.joined import Tally, Traits
from msprof_agent.readers.raw.model_rows import name_table
from msprof_agent.readers.raw.pace import StreamPace, awaited_batches, cut_time, leading_streams
from msprof_agent.readers.raw.progress import RawProgress
from msprof_agent.readers.raw.stream import News, Stream
from msprof_agent.readers.raw.task_ids import IdFormat, id_range_of
from msprof_agent.readers.raw.timetable import CLOCK_SLACK_NS
from msprof_agent.readers.raw.window import Windows
from msprof_agent.records.catalog import TAGGED
from msprof_agent.records.fields import read_record
from msprof_agent.records.kinds_device import COUNTER_KINDS
from msprof_agent.records.kinds_host import EXPAND_STREAM_SPEC
from msprof_agent.records.layout import PLATFORM_950
from msprof_agent.records.streams import dictionary_of, slice_of

WINDOW_ROWS = 600_000
"""Facts are joined whenever this many are held, which bounds the memory of a pass."""
SMALL_ROWS = 20_000
"""A run that holds fewer facts is simply joined whole in each pass."""
_WINDOWS_AWAITED = 2
"""A device's next batch is waited for until this many windows of other facts have gathered."""
_BATCHED_TABLES = {"device_log", "aicpu_markers", "kernel_counts"}
_MARGIN_GROWTH = 8
"""The factor by which the margin grows when a record comes too late for it."""


class RawReader:
    """Reads the profiler's own slices, in the formats of 2021 and of today."""

    name = "raw"
    stands_in = False

    def claims(self, path: str) -> bool:
        return slice_of(path) is not None

    def read(self, reading: Reading) -> None:
        progress = reading.resume(RawProgress)
        try:
            RunPass(reading, progress).decode()
        except StartOver as restart:
            restart.state = RawProgress(margin_ns=progress.margin_ns)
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
        self._context = RunContext(
            reading.node,
            self._folder.name,
            reading.info.id,
            started_ns=self._folder.clocks.work_starts_ns or NONE,
            platform=self._folder.sidecars.platform,
            id_format=self._id_format(),
            has_counters=any(slices.type.kinds == COUNTER_KINDS for slices in self._slices.values()),
        )
        self._streams: list[Stream] = []
        """The streams of records."""

    def decode(self) -> None:
        for name, slices in self._slices.items():
            if dictionary := dictionary_of(name):
                self._read_dictionary(self._open(name), dictionary)
            elif slices.type.kinds:
                self._streams.append(self._open(name))
            else:
                self._list_unknown(slices)
        self._adopt_traits()
        seen = self._join()
        self._reading.sink(NAMES.name, name_table(self._context.guesses, from_dictionary=False), True)
        self._describe(seen)

    def _open(self, name: str) -> Stream:
        return Stream(name, self._slices[name], self._folder, self._context, self._progress)

    def _list_unknown(self, slices: Slices) -> None:
        info = self._reading.info
        info.undecoded.append(Undecoded(slices.path, "this stream has no known layout", 0, slices.size))
        info.undecoded_bytes += slices.size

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
        while not stream.exhausted:
            lines = stream.read_text(final=self._reading.final)
            learnt = dictionaries.learn(dictionary, lines, self._progress.meanings, self._context.run_id)
            if learnt.meaningful and self._progress.has_settled_rows:
                raise StartOver(f"the name {learnt.meaningful[0]!r} came after its records")
            self._reading.sink(NAMES.name, name_table(learnt.names, from_dictionary=True), True)

    def _adopt_traits(self) -> None:
        """Settle what the join assumes of the run. If rows were settled on other assumptions, start over."""
        streams = self._streams
        device_logs = [stream for stream in streams if "device_log" in stream.tables]
        is_aligned = all(stream.clock.anchored for stream in streams if stream.slices.grammar is not TAGGED)
        traits = Traits(
            has_device_log=bool(device_logs),
            has_graphs=any("capture_stream_info" in stream.tables for stream in streams),
            has_counters=self._context.has_counters,
            aligned=is_aligned,
            timed=all(stream.clock.known for stream in device_logs),
            id_format=self._context.id_format,
            started_ns=self._context.started_ns if is_aligned else NONE,
        )
        if self._progress.has_settled_rows and traits != self._progress.traits:
            raise StartOver("a run's clocks or kinds of stream changed")
        self._progress.traits = traits

    def _join(self) -> Counter[Tally]:
        """Read all that is new and join it. Return what was seen in the whole run."""
        progress = self._progress
        windows = Windows(self._reading, self._context, progress.traits, progress.meanings)
        self._read_abreast(windows)
        facts = self._facts()
        if any(name in FACTS_2021 for name in facts):
            windows.write_2021(facts)
        if any(name not in FACTS_2021 for name in facts):
            self._advance(windows, self._awaited_at_end(), is_last=True)
        return Counter(progress.cut.sightings) + windows.sightings

    def _read_abreast(self, windows: Windows) -> None:
        """Read the stream that is furthest behind, and join a window whenever enough facts are held."""
        enough_rows = WINDOW_ROWS
        while unread := [stream for stream in self._streams if not stream.exhausted]:
            if self._progress.traits.aligned and self._rows_held() >= enough_rows:
                self._advance(windows, [*map(_pace_of, unread), *self._awaited_batches()], is_last=False)
                # If the window let little go, joining again soon would take quadratic time.
                enough_rows = max(WINDOW_ROWS, 2 * self._rows_held())
            stream = min(unread, key=lambda stream: stream.progress.time)
            news = stream.read_records(self._reading.sink, final=self._reading.final)
            self._start_over_if_late(news, stream)

    def _awaited_at_end(self) -> list[StreamPace]:
        """Return the streams that the last cut of a pass stays behind. With none, it does not move."""
        if self._reading.final or not self._progress.traits.aligned or self._rows_held() <= SMALL_ROWS:
            return []
        return leading_streams(self._paces()) + self._awaited_batches()

    def _awaited_batches(self) -> list[StreamPace]:
        if self._reading.final:
            return []
        reached = self._progress.cut.time + self._progress.margin_ns
        return awaited_batches(self._paces(), reached, _WINDOWS_AWAITED * WINDOW_ROWS)

    def _advance(self, windows: Windows, awaited: list[StreamPace], *, is_last: bool) -> None:
        """Move the cut to a margin behind the awaited streams, and write the rows that it passes."""
        progress = self._progress
        time = cut_time(awaited, progress.margin_ns)
        losses = [period for stream in self._streams for period in stream.progress.losses]
        progress.cut = windows.advance(self._facts(), progress.cut, time, losses, is_last=is_last)
        for stream in self._streams:
            stream.let_go(progress.cut)

    def _start_over_if_late(self, news: News, stream: Stream) -> None:
        """Start over if what was just read should have been part of settled rows."""
        progress = self._progress
        if not progress.has_settled_rows:
            return
        if news.earliest < progress.cut.time + CLOCK_SLACK_NS:
            progress.margin_ns *= _MARGIN_GROWTH
            raise StartOver(f"records of {stream.slices.path!r} came late")
        if _could_describe(news.descriptions, progress.cut.id_ranges):
            # If this pass made the cut itself, the next attempt would make it again.
            if not self._is_resumed:
                progress.margin_ns *= _MARGIN_GROWTH
            raise StartOver(f"{stream.slices.path!r} describes work that was already decoded")

    def _describe(self, seen: Counter[Tally]) -> None:
        info = self._reading.info
        progress = self._progress
        tables = {table for stream in self._streams for table in stream.tables}
        describe(info, progress.traits, seen, tables)
        if progress.last_ns != NONE:
            info.last_ns = progress.last_ns
        if progress.device_last_ns != NONE:
            info.device_last_ns = progress.device_last_ns
        info.doubtful_groups |= progress.cut.doubtful_groups
        info.undecoded = progress.undecoded + info.undecoded
        info.undecoded_bytes += progress.undecoded_bytes
        if self._reading.final:
            info.undecoded += closing_remarks(self._folder, seen)

    def _facts(self) -> FactSet:
        return FactSet(fact for stream in self._streams for fact in stream.buffer.facts)

    def _rows_held(self) -> int:
        return sum(stream.rows for stream in self._streams)

    def _paces(self) -> list[StreamPace]:
        return [_pace_of(stream) for stream in self._streams]


def _pace_of(stream: Stream) -> StreamPace:
    is_batched = not _BATCHED_TABLES.isdisjoint(stream.tables)
    return StreamPace(stream.progress.time, stream.progress.position, stream.rows, is_batched)


def _could_describe(descriptions: Facts, settled_id_ranges: set[int]) -> bool:
    """Say whether these facts from before the profile's start could bear on settled rows.

    A graph's tasks are described at its first replay, which is in time unless tasks with such ids have run.
    """
    for name, rows in descriptions:
        if "key" in rows:
            if not settled_id_ranges.isdisjoint(id_range_of(rows["key"]).tolist()):
                return True
        elif name != "graph_stream":
            return True
    return False
