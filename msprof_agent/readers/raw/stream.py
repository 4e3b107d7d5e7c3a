"""One stream of a run: new records into their kind's table, and facts for the join."""

from dataclasses import replace

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows
from msprof_agent.disk.slices import why_bad
from msprof_agent.model.runs import Undecoded
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.interface import Sink, StartOver
from msprof_agent.readers.raw.columns import Context, table_of
from msprof_agent.readers.raw.facts import FACTS_2021, facts_of
from msprof_agent.readers.raw.progress import RawProgress, StreamProgress, Stretch
from msprof_agent.readers.raw.reader import Chunk, Reader
from msprof_agent.records.layout import Meaning
from msprof_agent.records.streams import LINES, base_name

CHUNK_BYTES = 4 * 1024 * 1024
_SMALL_STRETCH_BYTES = 64 * 1024

Found = list[tuple[str, Rows]]


class Stream:
    def __init__(
        self, name: str, reader: Reader, folder: Folder, run: Context, progress: RawProgress
    ) -> None:
        self.reader, self._run = reader, progress
        meanings = {field.meaning for field in reader.kind.fields} if reader.kind else set()
        on_device = Meaning.DEVICE_TIME in meanings or base_name(name).startswith("DATA_PREPROCESS")
        on_host = not on_device and reader.grammar is not LINES
        clocks = (
            folder.host_clock(reader.path) if on_host else Clock(),
            folder.device_clock(reader.path) if on_device else Clock(mhz=(100, 1), anchored=False),
        )
        self.clock = clocks[on_device]
        device = folder.device_of(reader.path)
        self._context = replace(
            run, device=device, host_clock=clocks[0], device_clock=clocks[1], complain=self._doubt
        )
        self.progress = progress.streams.setdefault(name, StreamProgress(clocks))
        if self.progress.position and (self.progress.clocks, self.progress.place) != (clocks, self._place()):
            raise StartOver(f"the clock or an earlier slice of {name!r} changed")
        self.progress.clocks = clocks
        self.exhausted = self.progress.position >= reader.size
        self.in_hand = [(stretch, self._read_again(stretch)) for stretch in self.progress.in_hand]

    @property
    def rows(self) -> int:
        """Facts in hand that a cut could let go."""
        return sum(rows.size for _, found in self.in_hand for fact, rows in found if fact not in FACTS_2021)

    def read_text(self, *, final: bool) -> bytes:
        """A dictionary's next whole lines."""
        start = self.progress.position
        data = self.reader.content(start, start + CHUNK_BYTES)
        at_end = start + len(data) >= self.reader.size
        end = LINES.scan(data, final=final and at_end).end
        self._move_to(start + end, False, at_end)
        return data[:end]

    def read_records(self, sink: Sink, *, final: bool) -> int:
        """Decode the next chunk. The answer is the time of its earliest fact that a cut applies to."""
        start, lost = self.progress.position, self.progress.lost
        at_end = start + CHUNK_BYTES >= self.reader.size
        chunk = self.reader.read(start, start + CHUNK_BYTES, lost=lost, final=final and at_end)
        for records in chunk.records:
            sink(records.kind.table, table_of(records, self._context), True)
        for span in chunk.bad:
            self._report(*span, why_bad(self.reader, span[0]))
        for span in chunk.foreign:
            self._report(*span, "records of a kind that has no known layout")
        self._move_to(chunk.end, chunk.lost, at_end)
        if not (found := self._facts(chunk)):
            return NEVER
        latest = max(int(rows.get("end", rows["time"]).max()) for _, rows in found)
        timeless = any(fact in FACTS_2021 for fact, _ in found)
        self._hold(Stretch(start, chunk.end, lost, NEVER if timeless else latest), found)
        self._run.last_ns = max(self._run.last_ns, latest if latest < NEVER else NONE)
        if self.clock is self._context.device_clock and not timeless:
            self._run.device_last_ns = max(self._run.device_last_ns, latest)
        if timeless:
            return NEVER
        # One wild stamp must not drag the cut along.
        self.progress.time = max(
            int(np.sort(rows["time"][-15:])[rows["time"][-15:].size // 2]) for _, rows in found
        )
        return min(int(rows["time"].min(initial=NEVER, where=rows["time"] != NONE)) for _, rows in found)

    def let_go(self, before: int) -> None:
        self.in_hand = [(stretch, found) for stretch, found in self.in_hand if stretch.latest >= before]
        self.progress.in_hand = [stretch for stretch, _ in self.in_hand]

    def _hold(self, stretch: Stretch, found: Found) -> None:
        last = self.in_hand[-1][0] if self.in_hand else None
        if last and last.end == stretch.start and last.end - last.start < _SMALL_STRETCH_BYTES:
            last.end, last.latest = stretch.end, max(last.latest, stretch.latest)
            self.in_hand[-1][1].extend(found)
        else:
            self.in_hand.append((stretch, found))
            self.progress.in_hand.append(stretch)

    def _read_again(self, stretch: Stretch) -> Found:
        return self._facts(self.reader.read(stretch.start, stretch.end, lost=stretch.lost, final=True))

    def _facts(self, chunk: Chunk) -> Found:
        found = (
            fact for records in chunk.records for fact in facts_of(records, self._context, self.reader.path)
        )
        return [(fact, rows) for fact, rows in found if rows.size]

    def _move_to(self, position: int, lost: bool, at_end: bool) -> None:
        self.progress.position, self.progress.lost, self.exhausted = position, lost, at_end
        self.progress.place = self._place()

    def _place(self) -> tuple[str, int]:
        return self.reader.locate(max(self.progress.position - 1, 0))

    def _report(self, start: int, end: int, cause: str) -> None:
        file, offset = self.reader.locate(start)
        self._run.report(Undecoded(file, cause, offset, end - start))

    def _doubt(self, offsets: Array, cause: str) -> None:
        self._report(int(offsets[0]), int(offsets[0]), cause)
