"""What one node has sent for one capture, and what of it is missing."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from msprof_agent.protocol.entries import Close, Gap, HeldRun, Open, Range, Seal, digest_of
from msprof_agent.protocol.problems import MAX_LISTED, Problem
from msprof_agent.protocol.status import Counts
from msprof_agent.records.streams import HOST_DEVICE, device_of

RESEND = "run `msprof-agent resend {capture}` while the node still has the file"


class Source(msgspec.Struct, omit_defaults=True):
    """One file or socket connection: the ranges that are stored, and what its seal says."""

    device: int
    ranges: list[Range] = []
    records: int = 0
    bad_bytes: int = 0
    length: int | None = None
    """This, `crc`, `finished` and `superseded` come from the seal."""
    crc: int = 0
    finished: bool = False
    superseded: bool = False
    intact: bool | None = None
    """Whether the stored bytes match the seal. It is None until all have arrived and been read back."""

    @property
    def size(self) -> int:
        return sum([end - start for start, end in self.ranges])

    @property
    def extent(self) -> int:
        """The offset that follows the last stored byte."""
        if not self.ranges:
            return 0
        _, end = self.ranges[-1]
        return end

    def lacking(self, start: int, end: int) -> list[Range]:
        """Return the parts of a range that are not stored."""
        holes = []
        for first, last in self.ranges:
            if start < min(first, end):
                holes.append((start, min(first, end)))
            start = max(start, last)
        if start < end:
            holes.append((start, end))
        return holes

    def cover(self, start: int, end: int) -> None:
        """Record that a range is stored, and merge it with those that it touches."""
        apart = []
        for first, last in self.ranges:
            if last < start or first > end:
                apart.append((first, last))
            else:
                start = min(start, first)
                end = max(end, last)
        self.ranges = sorted([*apart, (start, end)])

    def seal(self, seal: Seal) -> None:
        """Keep a seal. The longest counts, since a file can grow after its first."""
        self.superseded |= seal.superseded
        if seal.length < (self.length or 0):
            return
        if (seal.length, seal.crc) != (self.length, self.crc):
            self.intact = None
        self.length = seal.length
        self.crc = seal.crc
        self.finished = seal.finished

    def wanted(self) -> list[Range]:
        """Return the ranges that a resend should bring."""
        if self.intact is False:
            return [(0, self.length or 0)]
        return self.lacking(0, self.length or 0)


class Summary(msgspec.Struct):
    """All that a verdict and the decoder need to know of a node. It does not grow with the cluster."""

    node: str
    opening: Open | None
    opened_at: float
    progress_at: float
    """When the node's last entry was applied."""
    closed: bool
    round: int
    """The round of the last `Close`, which rises with each resend."""
    repairs: int
    sources: int
    total: Counts
    devices: dict[int, Counts]
    gaps: int
    """The number of all problems, of which `problems` lists the first."""
    problems: list[Problem]
    unfinished: list[str]
    """The runs and files whose producer was not seen to finish."""
    notes: list[str]
    runs: list[HeldRun] = []
    superseded: list[str] = []
    """The sources that are kept but must not be decoded, since a later one holds the same records."""


class Ledger(msgspec.Struct):
    """All entries of one node and capture, less the bytes themselves."""

    capture: str
    node: str
    opened_at: float
    progress_at: float = 0.0
    opening: Open | None = None
    close: Close | None = None
    sources: dict[str, Source] = {}
    gaps: set[Gap] = set()
    notes: list[str] = []
    runs: dict[str, HeldRun] = {}
    hosts: dict[str, str | None] = {}
    """The aggregator's corrections of the runs' hosts. They outrank what the node says."""
    repairs: int = 0
    """How often something that may already be decoded has changed, which outdates the tables."""

    @property
    def closed(self) -> bool:
        return self.close is not None and not self.close.asking

    def source(self, name: str) -> Source:
        if name not in self.sources:
            device = device_of(name)
            self.sources[name] = Source(HOST_DEVICE if device is None else device)
        return self.sources[name]

    def note(self, text: str) -> None:
        if text and text not in self.notes and len(self.notes) < MAX_LISTED:
            self.notes.append(text)

    def seal(self, seal: Seal) -> None:
        source = self.source(seal.source)
        if seal.superseded and not source.superseded:
            self.repairs += 1
        source.seal(seal)

    def hold(self, run: HeldRun) -> None:
        """Keep the latest description of a run."""
        known = self.runs.get(run.path, HeldRun(run.path))
        if not run.marks:  # This comes from the aggregator, and corrects only the host.
            self.hosts[run.path] = run.host
            if not known.marks:
                return
            run = known
        run = replace(run, host=self.hosts.get(run.path, run.host))
        if known.revision > run.revision:
            return
        counts_otherwise = known.host != run.host or known.is_repeat != run.is_repeat
        if counts_otherwise and self._has_sources_of(run):
            self.repairs += 1
        self.runs[run.path] = run
        self._keep_one_of(set(run.marks))

    def _keep_one_of(self, marks: set[str]) -> None:
        """Let only the latest run with any of these marks count.

        An agent that was restored from an image may send a renamed run again, under its new name.
        """
        same = [run for run in self.runs.values() if not run.is_repeat and marks.intersection(run.marks)]
        for older in sorted(same, key=lambda held: held.revision)[:-1]:
            self.runs[older.path] = replace(older, is_repeat=True)
            self.repairs += 1

    def accept(self, close: Close) -> bool:
        """Keep the latest `Close`, and say whether this one is news."""
        if self.close and _order_of(close) < _order_of(self.close):
            return False
        self.close = close
        return True

    def summary(self) -> Summary:
        """Sum the ledger up. A run that is a repeat counts for nothing, and neither do its problems."""
        repeats = tuple(f"{run.path}/" for run in self.runs.values() if run.is_repeat)
        devices = self._counts_by_device(repeats)
        total = Counts()
        for counts in devices.values():
            total.add(counts.bytes, counts.records, counts.bad_bytes)
        problems = [found for found in self._problems() if not f"{found.source}/".startswith(repeats)]
        unfinished = [name for name in self._unfinished() if not f"{name}/".startswith(repeats)]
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
            devices=devices,
            gaps=len(problems),
            problems=problems[:MAX_LISTED],
            unfinished=unfinished[:MAX_LISTED],
            notes=list(filter(None, self.notes)),
            runs=list(self.runs.values()),
            superseded=[name for name, source in self.sources.items() if source.superseded],
        )

    def _counts_by_device(self, repeats: tuple[str, ...]) -> dict[int, Counts]:
        """Add up the sources that count. A live capture does this for all its sources many times a second."""
        devices = defaultdict[int, Counts](Counts)
        for name, source in self.sources.items():
            if source.superseded or (repeats and f"{name}/".startswith(repeats)):
                continue
            counts = devices[source.device]
            counts.records += source.records
            counts.bad_bytes += source.bad_bytes
            for start, end in source.ranges:
                counts.bytes += end - start
        return dict(devices)

    def _has_sources_of(self, run: HeldRun) -> bool:
        return any(name.startswith(run.path) for name in self.sources)

    def _unfinished(self) -> list[str]:
        """Return the runs and files whose producer was not seen to finish. A run speaks for its files."""
        if self.close is None:
            return []
        runs = tuple(f"{run}/" for run in self.close.unfinished)
        explained = {gap.source for gap in self.gaps}
        files = [
            name
            for name, source in self.sources.items()
            if not (source.finished or name in explained or name.startswith(runs))
        ]
        return [*self.close.unfinished, *sorted(files)]

    def _problems(self) -> Iterator[Problem]:
        for gap in sorted(self.gaps, key=lambda gap: (gap.source, gap.start, gap.reason)):
            yield gap.as_problem()
        if self.close and not self.close.asking:
            yield from self._unmatched_seals()
            yield from self._lost_entries(self.close)

    def _unmatched_seals(self) -> Iterator[Problem]:
        resend = RESEND.format(capture=self.capture)
        explained = {gap.source for gap in self.gaps}
        for name, source in self.sources.items():
            if source.length is None or source.extent > source.length:
                if name not in explained:
                    yield Problem(self.node, "no seal covers its end", resend, name, source.length or 0)
            elif holes := source.lacking(0, source.length):
                for start, end in holes:
                    yield Problem(self.node, "these bytes never arrived", resend, name, start, end)
            elif not source.intact:
                cause = "the stored bytes fail their checksum"
                yield Problem(self.node, cause, resend, name, 0, source.length)

    def _lost_entries(self, close: Close) -> Iterator[Problem]:
        resend = RESEND.format(capture=self.capture)
        sealed = [name for name, source in self.sources.items() if source.length is not None]
        if (len(sealed), digest_of(sealed)) != (close.sources, close.digest):
            cause = f"the node sealed {close.sources} files, and the store has seals of {len(sealed)}"
            yield Problem(self.node, cause, resend)
        for run in self.runs.values():
            if not self._has_sources_of(run):
                yield Problem(self.node, "the node took this run, and none of it arrived", resend, run.path)
        if len(self.gaps) < close.gaps or self.opening is None:
            yield Problem(self.node, "some of the node's entries never arrived", resend)


def _order_of(close: Close) -> tuple[int, bool]:
    """Rounds follow each other, and within one the asking `Close` comes first."""
    return close.round, not close.asking
