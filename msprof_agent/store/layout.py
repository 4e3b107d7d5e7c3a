"""The store's folders, and what can be read from them without opening a table.

format.json  lock  journal/  scratch/
captures/<capture>/capture.json
captures/<capture>/nodes/<node>/{ledger.json, summary.json, raw/, tables/}
captures/<capture>/peers/<aggregator>/...     copies of what other aggregators hold, less `raw/`
"""

import difflib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msprof_agent.disk.files import Disk
from msprof_agent.disk.folders import check_format, claim_formats
from msprof_agent.errors import Error, NotFound
from msprof_agent.protocol.ledger import MAX_LISTED, Problem, Summary
from msprof_agent.protocol.names import check_name
from msprof_agent.protocol.verdict import CaptureStatus, Plan, SilencePolicy, judge
from msprof_agent.readers.interface import DECODER_VERSION
from msprof_agent.store.manifest import Manifest, is_current

PLAN_FILE = "capture.json"


@dataclass(frozen=True)
class NodeFolder:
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

    def summary(self) -> Summary | None:
        return self.disk.load(self.summary_file, Summary, disposable=True)

    def manifest(self) -> Manifest | None:
        """None if the tables are absent, or were made by another decoder."""
        manifest = self.disk.load(self.manifest_file, Manifest, disposable=True)
        return manifest if manifest and manifest.decoder == DECODER_VERSION else None

    def is_stale(self) -> bool:
        summary, manifest = self.summary(), self.manifest()
        return summary is not None and not is_current(manifest, summary)


class Store:
    def __init__(self, disk: Disk) -> None:
        self.disk, self.root = disk, disk.root
        self.journal = self.root / "journal"

    @classmethod
    def open(cls, root: Path, *, create: bool = False) -> "Store":
        store = cls(Disk(root))
        if create:
            claim_formats(store.disk, {"store": root, "journal": store.journal})
        elif not check_format(store.disk, root, "store"):
            raise Error(f"{root} is not a store; give an aggregator's folder, or one that `import` made")
        return store

    def captures(self) -> list[str]:
        return self.disk.names(self.root / "captures")

    def folder(self, capture: str) -> Path:
        return self.root / "captures" / check_name(capture)

    def require(self, capture: str) -> None:
        if not self.disk.names(self.folder(capture)):
            guess = difflib.get_close_matches(capture, self.captures(), n=1)
            advice = f"did you mean {guess[0]}?" if guess else "`msprof-agent captures` lists those stored"
            raise NotFound(f"there is no capture named {capture}; {advice}")

    def own_plan(self, capture: str) -> Plan | None:
        return self.disk.load(self.folder(capture) / PLAN_FILE, Plan)

    def plan(self, capture: str) -> Plan | None:
        """The aggregator that sent the start knows best."""
        found = (
            self.disk.load(self._home(capture, peer) / PLAN_FILE, Plan) for peer in self._holders(capture)
        )
        plans = [plan for plan in found if plan]
        best = max(plans, key=lambda plan: plan.request is not None, default=None)
        if best:
            best.stopped_at = min((plan.stopped_at for plan in plans if plan.stopped_at), default=None)
        return best

    def save_plan(self, capture: str, plan: Plan, peer: str | None = None) -> None:
        self.disk.save(self._home(capture, peer) / PLAN_FILE, plan)

    def node(self, capture: str, node: str, peer: str | None = None) -> NodeFolder:
        return NodeFolder(self.disk, self._home(capture, peer) / "nodes" / node, peer)

    def own_nodes(self, capture: str) -> list[str]:
        return self.disk.names(self.folder(capture) / "nodes")

    def nodes(self, capture: str) -> dict[str, tuple[NodeFolder, Summary]]:
        """A node that moved between aggregators has several folders. Its latest counts."""
        found = [
            (folder, summary)
            for peer in self._holders(capture)
            for name in self.disk.names(self._home(capture, peer) / "nodes")
            if (summary := (folder := self.node(capture, name, peer)).summary())
        ]
        found.sort(key=lambda pair: (pair[1].node, pair[1].round, pair[1].closed, pair[1].progress_at))
        return {summary.node: (folder, summary) for folder, summary in found}

    def status(self, capture: str, silence_policy: SilencePolicy | None = None) -> CaptureStatus:
        self.require(capture)
        nodes = self.nodes(capture)
        summaries = {node: summary for node, (_, summary) in nodes.items()}
        status = judge(capture, self.plan(capture), summaries, silence_policy or SilencePolicy(time.time()))
        status.queryable = True
        for node, (folder, summary) in nodes.items():
            manifest = folder.manifest()
            status.queryable &= is_current(manifest, summary)
            for run in manifest.runs.values() if manifest else ():
                status.undecoded_bytes += run.undecoded_bytes
                status.undecoded += (
                    Problem(node, u.cause, "", u.file, u.offset, u.end) for u in run.undecoded
                )
        del status.undecoded[10 * MAX_LISTED :]
        return status

    def size(self, capture: str) -> int:
        total = 0
        for folder, summary in self.nodes(capture).values():
            manifest = folder.manifest()
            total += 0 if folder.peer else summary.total.bytes
            total += sum(part.size for part in manifest.parts) if manifest else 0
        return total

    def delete(self, capture: str) -> None:
        """It is moved first, so that a crash leaves all of it or none."""
        bin = self.root / "deleted"
        shutil.rmtree(bin, ignore_errors=True)
        self.folder(capture).rename(bin)
        shutil.rmtree(bin, ignore_errors=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        (self.root / "scratch").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self.root / "scratch"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _home(self, capture: str, peer: str | None) -> Path:
        return self.folder(capture) / "peers" / peer if peer else self.folder(capture)

    def _holders(self, capture: str) -> list[str | None]:
        return [None, *self.disk.names(self.folder(capture) / "peers")]
