"""What the store holds of one node in one capture."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msprof_agent.disk.files import Damaged, Disk
from msprof_agent.protocol.ledger import Ledger, Summary
from msprof_agent.readers.interface import DECODER_VERSION
from msprof_agent.store.manifest import Manifest, is_current


@dataclass(frozen=True)
class NodeFolder:
    """The raw files and the ledger are the truth. The summary and the tables can be made again from them."""

    disk: Disk
    path: Path
    peer: str | None = None
    """The aggregator that holds the raw files, if it is another."""

    @property
    def raw(self) -> Path:
        return self.path / "raw"

    @property
    def tables(self) -> Path:
        return self.path / "tables"

    @property
    def ledger_file(self) -> Path:
        return self.path / "ledger.json"

    @property
    def summary_file(self) -> Path:
        return self.path / "summary.json"

    @property
    def manifest_file(self) -> Path:
        return self.tables / "manifest.json"

    def ledger(self) -> Ledger | None:
        """The saved ledger, if there is one. One that is not this node's is `Damaged`."""
        ledger = self.disk.load(self.ledger_file, Ledger)
        if ledger and ledger.node != self.path.name:
            raise Damaged(self.ledger_file, "it names another node")
        return ledger

    def summary(self) -> Summary | None:
        """The saved summary, or the ledger's where that is lost. With neither, there is None."""
        summary = self.disk.load(self.summary_file, Summary, disposable=True)
        if summary and summary.node == self.path.name:
            return summary
        with suppress(Damaged):
            if ledger := self.ledger():
                return ledger.summary()
        return None

    def manifest(self) -> Manifest | None:
        """The list of the tables' files. It is None if they are absent, or were made by another decoder."""
        manifest = self.disk.load(self.manifest_file, Manifest, disposable=True)
        if manifest and manifest.decoder == DECODER_VERSION:
            return manifest
        return None

    def is_stale(self) -> bool:
        """Whether the tables are behind the raw files."""
        summary = self.summary()
        return summary is not None and not is_current(self.manifest(), summary)
