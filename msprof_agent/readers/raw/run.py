"""One pass over one run: everything that is new since the last pass."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from msprof_agent.arrays import NONE
from msprof_agent.model.runs import Capability, Limitation, Undecoded
from msprof_agent.readers.interface import Reading, StartOver
from msprof_agent.readers.raw.columns import Context
from msprof_agent.readers.raw.derived import name_table
from msprof_agent.readers.raw.facts import FACTS_2021, FactSet
from msprof_agent.readers.raw.hccl import KNOWN_MEANINGS, meaning_of
from msprof_agent.readers.raw.join_cann8 import CLOCK_SLACK_NS, ELSEWHERE, REPLAYED
from msprof_agent.readers.raw.progress import RawProgress
from msprof_agent.readers.raw.reader import Reader
from msprof_agent.readers.raw.stream import Stream
from msprof_agent.readers.raw.window import Traits, Window
from msprof_agent.records.sidecars import done_size, hash_entries, type_entries
from msprof_agent.records.streams import (
    DONE,
    PRODUCER_FILE,
    base_name,
    dictionary_of,
    slice_of,
    split_generation,
)

WINDOW_ROWS = 600_000
SMALL_ROWS = 20_000
"""A run with fewer facts in hand is simply joined whole each time."""
PATIENCE_NS = 30_000_000_000
"""A steady stream that falls further behind than this is taken to have ended."""
_BUSY_SHARE = 0.05
_STEADY_SHARE = 0.001
_WIDER = 8
_WIDE_RECORD_PLATFORM = 15
_UNSUPPORTED_STREAMS = {
    "capture_stream_info": "graph replay",
    "capture_op_info": "graph replay",
    "mc2_comm_info": "MC2",
}
_HASHING_STREAMS = ("node_basic_info", "hccl_info", "tensor_info")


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
    def __init__(self, reading: Reading, progress: RawProgress) -> None:
        folder = self._folder = reading.folder
        self._progress = progress
        self._sink = reading.sink
        self._final = reading.final
        self._info = reading.info
        self._context = Context(reading.node, folder.name, reading.info.id)
        self._skipped: list[Undecoded] = []
        self._unsupported = {
            f"it uses {feature}, which is not decoded"
            for name in folder.streams
            if (feature := _UNSUPPORTED_STREAMS.get(name.rpartition(".")[2]))
        }

    def decode(self) -> None:
        readers = {name: Reader(self._folder.root, pieces) for name, pieces in self._folder.streams.items()}
        unreadable_log = self._why_no_device_log(readers)
        streams = []
        for name, reader in readers.items():
            if dictionary_of(name):
                self._read_dictionary(self._open(name, reader), str(dictionary_of(name)))
            elif unreadable_log and base_name(name).startswith(("stars_soc", "ts_track")):
                self._skip(name, reader, unreadable_log)
            elif reader.is_decodable:
                streams.append(self._open(name, reader))
            else:
                self._skip(name, reader, "this stream has no known layout")
        oddities = self._join(streams)
        self._sink("names", name_table(self._context.guesses, from_dictionary=False), True)
        self._describe(oddities)

    def _open(self, name: str, reader: Reader) -> Stream:
        return Stream(name, reader, self._folder, self._context, self._progress)

    def _skip(self, name: str, reader: Reader, cause: str) -> None:
        if name in self._progress.streams:
            raise StartOver(cause)
        self._skipped.append(Undecoded(reader.path, cause, 0, reader.size))

    def _why_no_device_log(self, readers: dict[str, Reader]) -> str | None:
        platform = str(self._folder.info("platform_version"))
        if platform.isdecimal() and len(platform) < 9 and int(platform) >= _WIDE_RECORD_PLATFORM:
            cause = f"platform {platform} writes 32-byte device records, which are not decoded"
        elif any(
            name.endswith("expand_stream_spec") and r.content(24, 25) == b"\1" for name, r in readers.items()
        ):
            cause = "its stream ids are expanded, and such device records are not decoded"
        else:
            return None
        self._unsupported.add(cause)
        return cause

    def _read_dictionary(self, stream: Stream, kind: str) -> None:
        while not stream.exhausted:
            text = stream.read_text(final=self._final)
            names = dict(hash_entries(text)) if kind == "hash" else {}
            if kind == "type_info" and (entries := list(type_entries(text))):
                levels, types, spelt = zip(*entries, strict=True)
                hashes = Context(run_id=self._context.run_id).type_hashes(np.array(levels), np.array(types))
                names = dict(zip(hashes.tolist(), spelt, strict=True))
            self._sink("names", name_table(names, from_dictionary=True), True)
            for key, name in names.items() if kind == "hash" else ():
                if key not in KNOWN_MEANINGS and (meaning := meaning_of(name)):
                    if self._progress.cut.time != NONE and key not in self._progress.meanings:
                        raise StartOver(f"the name {name!r} came after its records")
                    self._progress.meanings[key] = meaning

    def _join(self, streams: list[Stream]) -> Counter[str]:
        progress, traits = self._progress, self._traits(streams)
        if progress.cut.time != NONE and traits != progress.traits:
            raise StartOver("a run's clocks or kinds of stream changed")
        progress.traits = traits
        window = Window(self._context, traits, KNOWN_MEANINGS | progress.meanings, self._sink)

        def facts() -> FactSet:
            return FactSet(fact for stream in streams for _, found in stream.in_hand for fact in found)

        def advance(leading: list[Stream], *, provisional: bool) -> None:
            time = min((stream.progress.time for stream in leading), default=NONE) - progress.margin_ns
            time = time if traits.aligned and time > 0 else NONE
            progress.cut = window.advance(facts(), progress.cut, time, provisional=provisional)
            for stream in streams:
                stream.let_go(progress.cut.keep_from)

        threshold = WINDOW_ROWS
        while unread := [stream for stream in streams if not stream.exhausted]:
            if traits.aligned and sum(stream.rows for stream in streams) >= threshold:
                advance(unread, provisional=False)
                threshold = max(WINDOW_ROWS, 2 * sum(stream.rows for stream in streams))
            last = min(unread, key=lambda stream: stream.progress.time)
            earliest = last.read_records(self._sink, final=self._final)
            if progress.cut.time != NONE and earliest < progress.cut.time + CLOCK_SLACK_NS:
                progress.margin_ns *= _WIDER
                raise StartOver(f"records of {last.reader.path!r} came late")
        if rows := sum(stream.rows for stream in streams):
            advance([] if self._final or rows <= SMALL_ROWS else _leading(streams), provisional=True)
        if any(fact in facts() for fact in FACTS_2021):
            window.write_2021(facts())
        return Counter(progress.cut.oddities) + window.oddities

    def _traits(self, streams: list[Stream]) -> Traits:
        logs = [s for s in streams if s.reader.kind and s.reader.kind.table == "device_log"]
        timed = all(stream.clock.known for stream in logs)
        aligned = all(stream.clock.anchored for stream in streams if stream.reader.kind)
        return Traits(bool(logs), aligned, timed, timed and not self._unsupported)

    def _describe(self, oddities: Counter[str]) -> None:
        folder, progress = self._folder, self._progress
        listed = progress.undecoded + self._skipped
        if self._final:
            listed += [Undecoded(folder.run, f"{number} {cause}") for cause, number in oddities.items()]
            listed += [Undecoded(folder.run, doubt) for doubt in sorted(folder.doubts)]
            listed += self._missing_files()
            self._unsupported |= oddities.keys() & {REPLAYED, ELSEWHERE}
        info = self._info
        info.last_ns = progress.last_ns if progress.last_ns != NONE else None
        info.device_last_ns = progress.device_last_ns if progress.device_last_ns != NONE else None
        info.limitations += (Limitation("collectives", cause) for cause in sorted(self._unsupported))
        info.undecoded += listed
        info.undecoded_bytes += progress.undecoded_bytes + sum(skipped.size for skipped in self._skipped)
        names = " ".join(progress.streams)
        if "stars_soc" in names or "hwts" in names:
            info.provides.add(Capability.KERNELS)
            if "api_event" in names:
                info.provides.add(Capability.LAUNCHES)
            if ("hccl_info" in names or "HCCL." in names) and not self._unsupported:
                info.provides |= {Capability.COLLECTIVES, Capability.LINKS}

    def _missing_files(self) -> Iterator[Undecoded]:
        folder = self._folder
        if any(base_name(path) == PRODUCER_FILE for path in folder.sizes):
            return
        dictionaries = set(map(dictionary_of, folder.streams))
        for kind, users in (("hash", _HASHING_STREAMS), ("type_info", ("api_event.data", "task_track"))):
            if kind not in dictionaries and any(name.endswith(users) for name in folder.streams):
                yield Undecoded(folder.run, f"no {kind}_dic, so names are shown as numbers")
        for pieces in folder.streams.values():
            if (last := pieces[-1][0] + DONE) not in folder.current or done_size(folder.read(last)) is None:
                yield Undecoded(pieces[-1][0], "its .done is missing or empty, so more may have been written")


def _leading(streams: list[Stream]) -> list[Stream]:
    """Those that say how far the run has come; streams that write seldom do not.

    After a stall they arrive one by one, so one that has written steadily counts while it is merely behind.
    """
    newest = max(stream.progress.time for stream in streams)
    recent = [stream for stream in streams if stream.progress.time > max(newest - PATIENCE_NS, NONE)]
    rows, size = sum(stream.rows for stream in streams), sum(stream.progress.position for stream in recent)
    busy = [stream for stream in streams if stream.rows >= _BUSY_SHARE * rows]
    return busy + [stream for stream in recent if stream.progress.position >= _STEADY_SHARE * size]
