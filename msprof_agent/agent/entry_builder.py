"""Makes one capture's entries, and keeps count of what went into them."""

from itertools import chain, islice

import structlog

from msprof_agent.agent.state import Cursor, Saved
from msprof_agent.protocol.entries import Data, Entry, Gap, Note, Seal, compress
from msprof_agent.protocol.ledger import MAX_LISTED
from msprof_agent.protocol.status import Counters
from msprof_agent.records.framing import Framer, Scan
from msprof_agent.text import printable

log = structlog.get_logger()

Batch = list[Entry]
"""Entries that must be spooled together: the saved state already counts them."""

_MAX_TEXT = 1000


class EntryBuilder:
    def __init__(self, saved: Saved, node: str, counters: Counters) -> None:
        self.saved, self.node, self._counters = saved, node, counters
        self.capture = str(saved.command.capture)

    @property
    def exhausted(self) -> bool:
        limit = self.saved.command.max_records
        return limit is not None and self.saved.records >= limit

    def within_limit(self, framer: Framer, data: bytes) -> bytes:
        """As much of a stream's next bytes as `maxRecords` allows."""
        if (limit := self.saved.command.max_records) is None:
            return data
        joined = framer.rest + data
        scan = framer.grammar.scan(joined, lost=framer.lost)
        if scan.records <= (allowed := max(limit - self.saved.records, 0)):
            return data
        records = chain.from_iterable(framer.grammar.walk(joined, span) for span in scan.good)
        first_over, _ = next(islice(records, allowed, None))
        return data[: max(first_over - len(framer.rest), 0)]

    def count(self, cursor: Cursor, scan: Scan) -> None:
        for totals in (cursor, self._counters):
            totals.records += scan.records
            totals.bad_bytes += scan.bad_bytes
        self.saved.records += scan.records

    def written(self, device: int, size: int) -> None:
        self.saved.written[device] = self.saved.written.get(device, 0) + size

    def data(self, source: str, offset: int, data: bytes, cursor: Cursor) -> Data:
        self._counters.read_bytes += len(data)
        return Data(self.capture, self.node, source, offset, compress(data), cursor.records, cursor.bad_bytes)

    def seal(self, source: str, cursor: Cursor) -> Seal:
        return Seal(self.capture, self.node, source, cursor.offset, cursor.crc, cursor.finished)

    def gap(self, source: str, reason: str, start: int = 0, end: int | None = None) -> Batch:
        gap = Gap(self.capture, self.node, printable(source), reason, start, end)
        if gap in self.saved.gaps:
            return []
        log.warning("data was lost", capture=self.capture, source=gap.source, start=start, reason=reason)
        self._counters.gaps += 1
        self.saved.gaps.append(gap)
        return [gap]

    def note(self, text: str) -> Batch:
        text = printable(text)[:_MAX_TEXT]
        if text in self.saved.notes or len(self.saved.notes) >= MAX_LISTED:
            return []
        self.saved.notes.append(text)
        return [Note(self.capture, self.node, text)]
