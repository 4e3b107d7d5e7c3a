"""Applies entries to the raw mirror and to each node's ledger. Applying one twice changes nothing.

- A saved ledger never claims bytes that are not synced: `checkpoint` syncs the files first.
- Stored bytes are overwritten only in a file that has failed its checksum.
- A file that arrived in pieces counts as intact only after it has been read back.
"""

import zlib
from collections.abc import Callable
from pathlib import Path

from msprof_agent.disk.files import NO_SPACE
from msprof_agent.protocol.entries import (
    MAX_DATA_BYTES,
    Close,
    Data,
    Entry,
    Gap,
    Note,
    Open,
    Seal,
    decompress,
)
from msprof_agent.protocol.frames import BadFrame
from msprof_agent.protocol.ledger import Ledger
from msprof_agent.store.layout import NodeFolder, Store

Key = tuple[str, str]
"""A capture and a node."""


class Mirror:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store, self._disk, self._clock = store, store.disk, clock
        self._ledgers: dict[Key, Ledger] = {}
        self._unsynced: set[Path] = set()
        self._unsaved: set[Key] = set()
        self._unpublished: set[Key] = set()

    def ledger(self, capture: str, node: str) -> Ledger:
        if (capture, node) not in self._ledgers:
            saved = self._disk.load(self._store.node(capture, node).ledger_file, Ledger)
            self._ledgers[capture, node] = saved or Ledger(capture, node, self._clock())
        return self._ledgers[capture, node]

    def apply(self, entry: Entry) -> None:
        """On a full disk this raises, and the entry can be applied again."""
        ledger = self._touch(entry.capture, entry.node)
        match entry:
            case Open():
                ledger.opening = entry
            case Data():
                self._apply_data(ledger, entry)
            case Gap():
                ledger.gaps.add(entry)
            case Note():
                ledger.note(entry.text)
            case Seal():
                ledger.source(entry.source).seal(entry)
                if ledger.sources[entry.source].intact is None:
                    self._verify(ledger, entry.source)
            case Close() if ledger.accept(entry):
                for name, source in ledger.sources.items():
                    if entry.asking or not source.intact:
                        self._verify(ledger, name)

    def write(self, ledger: Ledger, name: str, offset: int, data: bytes) -> None:
        source, path = ledger.source(name), self._folder(ledger).raw / name
        whole = offset, offset + len(data)
        for start, end in [whole] if source.intact is False else source.lacking(*whole):
            self._disk.write(path, start, data[start - offset : end - offset])
            self._unsynced.add(path)
            ledger.repairs += start < source.extent
            source.cover(start, end)

    def publish(self) -> set[Key]:
        """Show progress. That a node has closed is shown only by `checkpoint`, once it is durable."""
        shown = {key for key in self._unpublished if not self._ledgers[key].closed}
        for key in shown:
            self._disk.save(self._store.node(*key).summary_file, self._ledgers[key].summary(), durable=False)
        self._unpublished -= shown
        return shown

    @property
    def has_closed(self) -> bool:
        return any(self._ledgers[key].closed for key in self._unsaved)

    def checkpoint(self) -> set[Key]:
        """Make all that was applied durable, so that the journal can let it go."""
        self._disk.sync(self._unsynced)
        self._unsynced.clear()
        saved = set(self._unsaved)
        for key in sorted(saved):
            folder, ledger = self._store.node(*key), self._ledgers[key]
            self._disk.save(folder.ledger_file, ledger)
            self._disk.save(folder.summary_file, ledger.summary())
        self._unsaved.clear()
        self._unpublished.clear()
        self._ledgers = {key: self._ledgers[key] for key in saved if not self._ledgers[key].closed}
        return saved

    def delete(self, capture: str) -> None:
        gone = {key for key in self._ledgers if key[0] == capture}
        self._ledgers = {key: ledger for key, ledger in self._ledgers.items() if key not in gone}
        self._unsaved -= gone
        self._unpublished -= gone
        self._unsynced = {p for p in self._unsynced if not p.is_relative_to(self._store.folder(capture))}
        self._store.delete(capture)

    def _touch(self, capture: str, node: str) -> Ledger:
        ledger = self.ledger(capture, node)
        ledger.progress_at = self._clock()
        self._unsaved.add((capture, node))
        self._unpublished.add((capture, node))
        return ledger

    def _folder(self, ledger: Ledger) -> NodeFolder:
        return self._store.node(ledger.capture, ledger.node)

    def _apply_data(self, ledger: Ledger, entry: Data) -> None:
        try:
            self.write(ledger, entry.source, entry.offset, decompress(entry.payload))
        except (OSError, BadFrame) as error:
            if getattr(error, "errno", None) in NO_SPACE:
                raise
            # The seal will show these bytes as lacking, so `resend` can bring them again.
            ledger.note(f"{entry.source} could not be stored at byte {entry.offset}: {error}")
        source = ledger.source(entry.source)
        source.records = max(source.records, entry.records)
        source.bad_bytes = max(source.bad_bytes, entry.bad_bytes)

    def _verify(self, ledger: Ledger, name: str) -> None:
        source, path = ledger.sources[name], self._folder(ledger).raw / name
        if source.length is None or source.lacking(0, source.length):
            return
        crc = size = 0
        try:
            if not source.length:
                self._disk.write(path, 0, b"")
                self._unsynced.add(path)
            for offset in range(0, source.length, MAX_DATA_BYTES):
                data = self._disk.read(path, offset, min(MAX_DATA_BYTES, source.length - offset))
                crc, size = zlib.crc32(data, crc), size + len(data)
        except OSError as error:
            if error.errno in NO_SPACE:
                raise
            size = -1
        source.intact = (size, crc) == (source.length, source.crc)
