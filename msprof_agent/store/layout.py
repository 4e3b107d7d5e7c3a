"""The store's folders. Whatever else lies among them is ignored.

format.json  lock  journal/  scratch/
captures/<capture>/capture.json
captures/<capture>/nodes/<node>/{ledger.json, summary.json, raw/, tables/}
captures/<capture>/peers/<aggregator>/...     what other aggregators hold, as far as it has been fetched
"""

import difflib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msprof_agent.disk.files import Disk
from msprof_agent.disk.folders import check_format, claim_formats
from msprof_agent.errors import Error, NotFound
from msprof_agent.protocol.ledger import Summary
from msprof_agent.protocol.names import check_name, is_name
from msprof_agent.protocol.plan import Plan
from msprof_agent.store.node_folder import NodeFolder as NodeFolder

PLAN_FILE = "capture.json"
ADDRESSED_FILE = "addressed.json"
"""It lists the nodes that a capture's start named. Each agent passes them on, and they are kept once."""
UNDO_FILE = "before-import.json"
"""It exists while an import is under way, and after one that was killed."""
_SCRATCH_SECONDS = 86_400
"""No import or export takes this long, so an older scratch folder is that of a process that was killed."""


class Store:
    """One store's captures, with their plans and nodes."""

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.root = disk.root
        self.journal = self.root / "journal"

    @classmethod
    def open(cls, root: Path, *, create: bool = False) -> "Store":
        """Return the store in a folder, or refuse one that is no store or that a later release wrote."""
        store = cls(Disk(root))
        if create:
            claim_formats(store.disk, {"store": root, "journal": store.journal})
        elif not check_format(store.disk, root, "store"):
            raise Error(f"{root} is not a store; give an aggregator's folder, or one that `import` made")
        return store

    def captures(self) -> list[str]:
        return self._named_folders(self.root / "captures")

    def folder(self, capture: str, peer: str | None = None) -> Path:
        """Return the folder of a capture, or that of what a peer holds of it."""
        own = self.root / "captures" / check_name(capture)
        return own / "peers" / peer if peer else own

    def has(self, capture: str) -> bool:
        """Say whether a capture's folder holds anything of ours. A stray folder is no capture."""
        names = self.disk.names(self.folder(capture))
        return not {PLAN_FILE, UNDO_FILE, "nodes", "peers"}.isdisjoint(names)

    def require(self, capture: str) -> None:
        if not self.has(capture):
            guess = difflib.get_close_matches(capture, set(self.captures()) - {capture}, n=1)
            advice = f"did you mean {guess[0]}?" if guess else "`msprof-agent captures` lists those stored"
            raise NotFound(f"there is no capture named {capture}; {advice}")

    def holders(self, capture: str) -> list[str | None]:
        """Return the aggregators that hold a part of a capture. None stands for this one."""
        return [None, *self._named_folders(self.folder(capture) / "peers")]

    def own_plan(self, capture: str, peer: str | None = None) -> Plan | None:
        """Return one aggregator's plan. A damaged one reads as None, and the capture's status says so."""
        return self.disk.load(self.folder(capture, peer) / PLAN_FILE, Plan, disposable=True)

    def plan(self, capture: str) -> Plan | None:
        """Return the plan of the aggregator that sent the start, with the earliest stop that any has seen."""
        plans = [plan for peer in self.holders(capture) if (plan := self.own_plan(capture, peer))]
        best = max(plans, key=lambda plan: plan.request is not None, default=None)
        if best:
            best.stopped_at = min((plan.stopped_at for plan in plans if plan.stopped_at), default=None)
        return best

    def save_plan(self, capture: str, plan: Plan, peer: str | None = None) -> None:
        self.disk.save(self.folder(capture, peer) / PLAN_FILE, plan)

    def addressed(self, capture: str, peer: str | None = None) -> list[str]:
        path = self.folder(capture, peer) / ADDRESSED_FILE
        return self.disk.load(path, list[str], disposable=True) or []

    def save_addressed(self, capture: str, nodes: list[str], peer: str | None = None) -> None:
        self.disk.save(self.folder(capture, peer) / ADDRESSED_FILE, nodes)

    def node(self, capture: str, node: str, peer: str | None = None) -> NodeFolder:
        return NodeFolder(self.disk, self.folder(capture, peer) / "nodes" / node, peer)

    def own_nodes(self, capture: str) -> list[str]:
        return self._named_folders(self.folder(capture) / "nodes")

    def node_folders(self, capture: str, peer: str | None = None) -> list[NodeFolder]:
        parent = self.folder(capture, peer) / "nodes"
        return [NodeFolder(self.disk, parent / name, peer) for name in self._named_folders(parent)]

    def nodes(self, capture: str) -> dict[str, tuple[NodeFolder, Summary]]:
        """Return each node's folder and summary. One that has moved between aggregators has its latest."""
        folders = (folder for peer in self.holders(capture) for folder in self.node_folders(capture, peer))
        found = [(folder, summary) for folder in folders if (summary := folder.summary())]
        found.sort(key=lambda pair: (pair[1].node, pair[1].round, pair[1].closed, pair[1].progress_at))
        return {summary.node: (folder, summary) for folder, summary in found}

    def size(self, capture: str) -> int:
        """Return the bytes that a capture's raw files and tables take on this disk."""
        total = 0
        for folder, summary in self.nodes(capture).values():
            if not folder.peer:
                total += summary.total.bytes
            if manifest := folder.manifest():
                total += sum(part.size for part in manifest.parts)
        return total

    def delete(self, capture: str) -> None:
        """Delete a capture. It is moved first, so that a crash leaves all of it or none."""
        trash = self.root / "deleted"
        shutil.rmtree(trash, ignore_errors=True)
        self.disk.remove(trash)
        self.folder(capture).rename(trash)
        shutil.rmtree(trash, ignore_errors=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Give an empty folder on the store's disk, which is deleted afterwards."""
        (self.root / "scratch").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self.root / "scratch"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def clear_scratch(self) -> None:
        """Delete the scratch folders that killed processes have left."""
        for folder in self.root.glob("scratch/*"):
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > _SCRATCH_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)

    def _named_folders(self, parent: Path) -> list[str]:
        return list(filter(is_name, self.disk.folders(parent)))
