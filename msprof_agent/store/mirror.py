"""Applies entries to the raw mirror and to each node's ledger. Applying one twice changes nothing.

- A saved ledger never claims bytes that are not synced: `checkpoint` syncs the files first.
- Stored bytes are overwritten only in a file that has failed its checksum.
- A file that arrived in pieces counts as intact only after it has been read back.
- A run counts under the first node that sends it. Under any other it is marked as a repeat.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import structlog
from msgspec.structs import replace

from msprof_agent.disk.files import NO_SPACE, Damaged
from msprof_agent.protocol.entries import (
    MAX_DATA_BYTES,
    Close,
    Data,
    Entry,
    Gap,
    HeldRun,
    Note,
    Open,
    Seal,
    decompress,
)
from msprof_agent.protocol.frames import BadFrame
from msprof_agent.protocol.ledger import Ledger
from msprof_agent.store.layout import Store

log = structlog.get_logger()

Key = tuple[str, str]
"""A capture and a node."""


@dataclass
class _Common:
    """What the nodes of one capture have in common."""

    addressed: set[str]
    """The nodes that the start listed."""
    holders: dict[str, str]
    """The node under which each mark's run counts."""


class Mirror:
    """The only writer of raw files, ledgers and summaries."""

    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._disk = store.disk
        self._clock = clock
        self._ledgers: dict[Key, Ledger] = {}
        self._raw_folders: dict[Key, Path] = {}
        self._common: dict[str, _Common] = {}
        self._unsynced: set[Path] = set()
        """The raw files that were written since the last checkpoint."""
        self._unsaved: set[Key] = set()
        """The ledgers that have changed since the last checkpoint."""
        self._unpublished: set[Key] = set()
        """The ledgers that have changed since their summaries were written."""

    def ledger(self, capture: str, node: str) -> Ledger:
        if (capture, node) not in self._ledgers:
            self._ledgers[capture, node] = self._load(capture, node)
        return self._ledgers[capture, node]

    def apply(self, entry: Entry) -> None:
        """Apply one entry. On a full disk this raises, and the entry can be applied again."""
        ledger = self._touch(entry.capture, entry.node)
        match entry:
            case Open():
                self._apply_opening(ledger, entry)
            case Data():
                self._apply_data(ledger, entry)
            case Gap():
                ledger.gaps.add(entry)
            case Note():
                ledger.note(entry.text)
                if entry.run:
                    self._hold(ledger, entry.run)
            case Seal():
                ledger.seal(entry)
                if ledger.sources[entry.source].intact is None:
                    self._verify(ledger, entry.source)
            case Close() if ledger.accept(entry):
                for name, source in ledger.sources.items():
                    if entry.asking or not source.intact:
                        self._verify(ledger, name)

    def write(self, ledger: Ledger, name: str, offset: int, data: bytes) -> None:
        """Store those of these bytes that the source lacks."""
        source = ledger.source(name)
        path = self._path(ledger, name)
        ranges = source.lacking(offset, offset + len(data))
        if source.intact is False:
            ranges = [(offset, offset + len(data))]
        for start, end in ranges:
            self._disk.write(path, start, data[start - offset : end - offset])
            self._unsynced.add(path)
            if start < source.extent:
                ledger.repairs += 1
            source.cover(start, end)

    def read(self, ledger: Ledger, name: str, offset: int, size: int) -> bytes:
        return self._disk.read(self._path(ledger, name), offset, size)

    def publish(self) -> set[Key]:
        """Show progress. That a node has closed is shown only by `checkpoint`, once it is durable."""
        shown = {key for key in self._unpublished if not self._ledgers[key].closed}
        for key in shown:
            self._disk.save(self._store.node(*key).summary_file, self._ledgers[key].summary(), durable=False)
        self._unpublished -= shown
        return shown

    @property
    def has_closed(self) -> bool:
        """Whether a node has closed a capture since the last checkpoint."""
        return any(self._ledgers[key].closed for key in self._unsaved)

    def checkpoint(self) -> set[Key]:
        """Make all that was applied durable, so that the journal can let it go."""
        self._disk.sync(self._unsynced)
        self._unsynced.clear()
        saved = set(self._unsaved)
        contents = {}
        for key in sorted(saved):
            folder = self._store.node(*key)
            contents[folder.ledger_file] = msgspec.json.encode(self._ledgers[key])
            contents[folder.summary_file] = msgspec.json.encode(self._ledgers[key].summary())
        self._disk.replace_all(contents)
        self._unsaved.clear()
        self._unpublished.clear()
        # Only the nodes that are still sending stay in memory.
        self._raw_folders.clear()
        self._ledgers = {key: self._ledgers[key] for key in saved if not self._ledgers[key].closed}
        for capture in self._common.keys() - {capture for capture, _ in saved}:
            del self._common[capture]
        return saved

    def delete(self, capture: str) -> None:
        gone = {key for key in self._ledgers if key[0] == capture}
        self._ledgers = {key: ledger for key, ledger in self._ledgers.items() if key not in gone}
        self._common.pop(capture, None)
        self._unsaved -= gone
        self._unpublished -= gone
        home = self._store.folder(capture)
        self._unsynced = {path for path in self._unsynced if not path.is_relative_to(home)}
        self._store.delete(capture)

    def _load(self, capture: str, node: str) -> Ledger:
        """Read a ledger. A damaged one is begun again, and the `Close` shows what `resend` must bring."""
        folder = self._store.node(capture, node)
        try:
            return folder.ledger() or Ledger(capture, node, self._clock())
        except Damaged as damaged:
            log.warning("a ledger is damaged", file=str(damaged.path), fix=f"msprof-agent resend {capture}")
            ledger = Ledger(capture, node, self._clock(), repairs=1)
            if summary := folder.summary():
                ledger.repairs += summary.repairs
            return ledger

    def _touch(self, capture: str, node: str) -> Ledger:
        ledger = self.ledger(capture, node)
        ledger.progress_at = self._clock()
        self._unsaved.add((capture, node))
        self._unpublished.add((capture, node))
        return ledger

    def _path(self, ledger: Ledger, name: str) -> Path:
        key = (ledger.capture, ledger.node)
        if key not in self._raw_folders:
            self._raw_folders[key] = self._store.node(*key).raw
        return self._raw_folders[key] / name

    def _common_to(self, capture: str) -> _Common:
        if capture not in self._common:
            holders = holders_in(self._store, capture)
            self._common[capture] = _Common(set(self._store.addressed(capture)), holders)
        return self._common[capture]

    def _apply_opening(self, ledger: Ledger, opening: Open) -> None:
        """Keep an opening. Its list of nodes is kept once for all, or a status would grow with its square."""
        common = self._common_to(ledger.capture)
        nodes = opening.command.nodes or ()
        if not common.addressed.issuperset(nodes):
            self._store.save_addressed(ledger.capture, sorted(common.addressed.union(nodes)))
            common.addressed.update(nodes)
        ledger.opening = replace(opening, command=replace(opening.command, nodes=None))

    def _hold(self, ledger: Ledger, run: HeldRun) -> None:
        holders = self._common_to(ledger.capture).holders
        if any(holders.get(mark, ledger.node) != ledger.node for mark in run.marks):
            run = replace(run, is_repeat=True)
        elif not run.is_repeat:
            holders.update(dict.fromkeys(run.marks, ledger.node))
        ledger.hold(run)

    def _apply_data(self, ledger: Ledger, entry: Data) -> None:
        try:
            self.write(ledger, entry.source, entry.offset, decompress(entry.payload))
        except (OSError, BadFrame) as error:
            if isinstance(error, OSError) and error.errno in NO_SPACE:
                raise
            # The seal will show these bytes as lacking, so `resend` can bring them again.
            ledger.note(f"{entry.source} could not be stored at byte {entry.offset}: {error}")
        source = ledger.source(entry.source)
        source.records = max(source.records, entry.records)
        source.bad_bytes = max(source.bad_bytes, entry.bad_bytes)

    def _verify(self, ledger: Ledger, name: str) -> None:
        """Read a source back against its seal, if all of it has arrived."""
        source = ledger.sources[name]
        if source.length is None or source.lacking(0, source.length):
            return
        path = self._path(ledger, name)
        crc = 0
        size = 0
        try:
            if not source.length:
                self._disk.write(path, 0, b"")
                self._unsynced.add(path)
            for offset in range(0, source.length, MAX_DATA_BYTES):
                data = self._disk.read(path, offset, min(MAX_DATA_BYTES, source.length - offset))
                crc = zlib.crc32(data, crc)
                size += len(data)
        except OSError as error:
            if error.errno in NO_SPACE:
                raise
            source.intact = False
        else:
            source.intact = (size, crc) == (source.length, source.crc)


def holders_in(store: Store, capture: str) -> dict[str, str]:
    """Return the node under which the run of each mark is stored."""
    return {
        mark: node
        for node, (_, summary) in store.nodes(capture).items()
        for run in summary.runs
        if not run.is_repeat
        for mark in run.marks
    }
