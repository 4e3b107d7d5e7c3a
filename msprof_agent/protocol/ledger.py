"""What one node has sent for one capture, and what of it is missing."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from msprof_agent.protocol.entries import Close, Gap, Open, Range, Seal, digest_of
from msprof_agent.protocol.status import Counts
from msprof_agent.records.streams import HOST_DEVICE, device_of

MAX_LISTED = 100
"""Problems and notes that a summary lists; all are counted."""

LOST = "it cannot be recovered; capture again"
RESEND = "run `msprof-agent resend {capture}` while the node still has the file"


class Problem(msgspec.Struct):
    node: str
    cause: str
    fix: str
    source: str | None = None
    start: int | None = None
    end: int | None = None


class Source(msgspec.Struct, omit_defaults=True):
    device: int
    ranges: list[Range] = []
    records: int = 0
    bad_bytes: int = 0
    length: int | None = None
    """From the seal, as are `crc` and `finished`."""
    crc: int = 0
    finished: bool = False
    intact: bool | None = None
    """Whether the stored bytes match the seal; None until all have arrived and been read back."""

    @property
    def size(self) -> int:
        return sum([end - start for start, end in self.ranges])

    @property
    def extent(self) -> int:
        return self.ranges[-1][1] if self.ranges else 0

    def lacking(self, start: int, end: int) -> list[Range]:
        holes = []
        for first, last in self.ranges:
            if start < min(first, end):
                holes.append((start, min(first, end)))
            start = max(start, last)
        return [*holes, (start, end)] if start < end else holes

    def cover(self, start: int, end: int) -> None:
        touching = [(a, b) for a, b in self.ranges if a <= end and b >= start]
        merged = min([start, *(a for a, _ in touching)]), max([end, *(b for _, b in touching)])
        self.ranges = sorted({*self.ranges, merged} - {*touching} | {merged})

    def seal(self, seal: Seal) -> None:
        """The longest seal counts: a file can grow after its first."""
        if seal.length >= (self.length or 0):
            if (seal.length, seal.crc) != (self.length, self.crc):
                self.intact = None
            self.length, self.crc, self.finished = seal.length, seal.crc, seal.finished

    def wanted(self) -> list[Range]:
        return [(0, self.length or 0)] if self.intact is False else self.lacking(0, self.length or 0)


class Summary(msgspec.Struct):
    """All that a verdict needs to know of a node."""

    node: str
    opening: Open | None
    opened_at: float
    progress_at: float
    closed: bool
    round: int
    repairs: int
    sources: int
    total: Counts
    devices: dict[int, Counts]
    gaps: int
    problems: list[Problem]
    unfinished: list[str]
    notes: list[str]


class Ledger(msgspec.Struct):
    capture: str
    node: str
    opened_at: float
    progress_at: float = 0.0
    opening: Open | None = None
    close: Close | None = None
    sources: dict[str, Source] = {}
    gaps: set[Gap] = set()
    notes: list[str] = []
    repairs: int = 0
    """How often bytes were written behind ones already stored, which outdates the tables."""

    @property
    def closed(self) -> bool:
        return self.close is not None and not self.close.asking

    def source(self, name: str) -> Source:
        if name not in self.sources:
            device = device_of(name)
            self.sources[name] = Source(HOST_DEVICE if device is None else device)
        return self.sources[name]

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < MAX_LISTED:
            self.notes.append(text)

    def accept(self, close: Close) -> bool:
        """Keep the latest `Close`, and say whether this one is news."""
        if self.close and (close.round, not close.asking) < (self.close.round, not self.close.asking):
            return False
        self.close = close
        return True

    def summary(self) -> Summary:
        total, devices = Counts(), defaultdict[int, Counts](Counts)
        for source in self.sources.values():
            devices[source.device].add(source.size, source.records, source.bad_bytes)
        for counts in devices.values():
            total.add(counts.bytes, counts.records, counts.bad_bytes)
        problems = list(self._problems())
        unfinished = []
        if self.close:
            cut = {name for name, source in self.sources.items() if not source.finished}
            cut -= {gap.source for gap in self.gaps}
            unfinished = [*self.close.unfinished, *sorted(cut)]
        return Summary(
            node=self.node,
            opening=self.opening,
            opened_at=self.opened_at,
            progress_at=self.progress_at,
            closed=self.closed,
            round=self.close.round if self.close else 0,
            repairs=self.repairs,
            sources=len(self.sources),
            total=total,
            devices=dict(devices),
            gaps=len(problems),
            problems=problems[:MAX_LISTED],
            unfinished=unfinished[:MAX_LISTED],
            notes=list(self.notes),
        )

    def _problems(self) -> Iterator[Problem]:
        for gap in sorted(self.gaps, key=lambda gap: (gap.source, gap.start, gap.reason)):
            yield Problem(self.node, gap.reason, LOST, gap.source, gap.start, gap.end)
        if not self.close or self.close.asking:
            return
        resend = RESEND.format(capture=self.capture)
        explained = {gap.source for gap in self.gaps}
        for name, source in self.sources.items():
            if source.length is None or source.extent > source.length:
                if name not in explained:
                    yield Problem(self.node, "no seal covers its end", resend, name, source.length or 0)
            elif holes := source.lacking(0, source.length):
                yield from (Problem(self.node, "these bytes never arrived", resend, name, *h) for h in holes)
            elif not source.intact:
                yield Problem(
                    self.node, "the stored bytes fail their checksum", resend, name, 0, source.length
                )
        sealed = [name for name, source in self.sources.items() if source.length is not None]
        if (len(sealed), digest_of(sealed)) != (self.close.sources, self.close.digest):
            cause = f"the node sealed {self.close.sources} files, and the store has seals of {len(sealed)}"
            yield Problem(self.node, cause, resend)
        if len(self.gaps) < self.close.gaps or self.opening is None:
            yield Problem(self.node, "some of the node's entries never arrived", resend)
