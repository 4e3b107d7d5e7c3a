"""Makes one capture's entries, and keeps count of what went into them.

Each method changes the saved state and spools its entry in one step. So whenever the state is written,
it describes exactly what is in the spool.
"""

from collections.abc import Callable
from itertools import chain, islice

import structlog

from msprof_agent.agent.state import THIS_NODE, Claim, Cursor, Saved
from msprof_agent.protocol.entries import MAX_MARKS, Data, Entry, Gap, HeldRun, Note, Seal, compress
from msprof_agent.protocol.problems import MAX_LISTED, Problem
from msprof_agent.protocol.status import Counters
from msprof_agent.records.framing import Framer, Scan
from msprof_agent.text import printable

log = structlog.get_logger()

_MAX_NOTE_CHARACTERS = 1000


class EntryBuilder:
    """It holds its entries back until `release`, since a start that is not yet saved can still fail."""

    def __init__(
        self,
        saved: Saved,
        node: str,
        counters: Counters,
        put: Callable[[Entry], None],
        is_full: Callable[[], bool],
    ) -> None:
        self.saved = saved
        self.node = node
        self.capture = str(saved.command.capture)
        self.must_wait = is_full
        """It says whether the spool is full, so that files must wait."""
        self._counters = counters
        self._put = put
        self._held: list[Entry] | None = []

    def release(self) -> None:
        """Spool the entries that were held back, and from now on each as it is made."""
        for entry in self._held or ():
            self._put(entry)
        self._held = None

    def send(self, entry: Entry) -> None:
        if self._held is None:
            self._put(entry)
        else:
            self._held.append(entry)

    @property
    def exhausted(self) -> bool:
        """Whether the capture has its `maxRecords`."""
        limit = self.saved.command.max_records
        return limit is not None and self.saved.records >= limit

    def within_limit(self, framer: Framer, data: bytes) -> bytes:
        """Return as much of a stream's next bytes as `maxRecords` allows."""
        limit = self.saved.command.max_records
        if limit is None:
            return data
        joined = framer.rest + data
        scan = framer.grammar.scan(joined, lost=framer.lost)
        allowed = max(limit - self.saved.records, 0)
        if scan.records <= allowed:
            return data
        records = chain.from_iterable(framer.grammar.walk(joined, span) for span in scan.good)
        first_over, _ = next(islice(records, allowed, None))
        return data[: max(first_over - len(framer.rest), 0)]

    def count(self, cursor: Cursor, scan: Scan) -> None:
        """Add a scan's counts to those of its source, its capture and the agent."""
        for totals in (cursor, self._counters):
            totals.records += scan.records
            totals.bad_bytes += scan.bad_bytes
        self.saved.records += scan.records

    def written(self, device: int, size: int) -> None:
        """Count bytes that a producer has written, from which the status works out the lag."""
        self.saved.written[device] = self.saved.written.get(device, 0) + size

    def data(self, source: str, offset: int, data: bytes, cursor: Cursor) -> None:
        self._counters.read_bytes += len(data)
        self.send(
            Data(self.capture, self.node, source, offset, compress(data), cursor.records, cursor.bad_bytes)
        )

    def seal(self, source: str, cursor: Cursor) -> None:
        self.send(Seal(self.capture, self.node, source, cursor.offset, cursor.crc, cursor.finished))

    def last_seal(self, source: str, cursor: Cursor, *, superseded: bool = False) -> None:
        """Seal a source whose cursor is not kept, and keep the seal for the capture's close."""
        seal = Seal(self.capture, self.node, source, cursor.offset, cursor.crc, cursor.finished, superseded)
        self.saved.seals.append(seal)
        self.send(seal)

    def gap(self, problem: Problem) -> None:
        gap = Gap.of(self.capture, self.node, problem)
        if gap not in self.saved.gaps:
            log.warning(
                "data was lost", capture=self.capture, source=gap.source, start=gap.start, reason=gap.reason
            )
            self._counters.gaps += 1
            self.saved.gaps.append(gap)
            self.send(gap)

    def note(self, text: str) -> None:
        text = printable(text)[:_MAX_NOTE_CHARACTERS]
        if text not in self.saved.notes and len(self.saved.notes) < MAX_LISTED:
            self.saved.notes.append(text)
            self.send(Note(self.capture, self.node, text))

    def describe(self, claim: Claim) -> None:
        """Tell the store what is now known of a run that this node collects."""
        if claim.collector == THIS_NODE and claim.marks and claim.files:
            claim.revision += 1
            path = f"{claim.root}/{claim.run}".rstrip("/")
            run = HeldRun(path, claim.marks[:MAX_MARKS], claim.host, claim.is_repeat, claim.revision)
            self.send(Note(self.capture, self.node, "", run))
