"""A capture's status, read from the store without opening a table. Its cost is linear in the nodes."""

from collections.abc import Container, Iterator

from msprof_agent import clock
from msprof_agent.disk.files import Damaged
from msprof_agent.disk.folders import is_locked
from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.problems import MAX_LISTED, Problem
from msprof_agent.protocol.progress import SilencePolicy
from msprof_agent.protocol.verdict import CaptureStatus, judge
from msprof_agent.store.layout import ADDRESSED_FILE, PLAN_FILE, UNDO_FILE, Store
from msprof_agent.store.manifest import is_current

MAX_UNDECODED = 10 * MAX_LISTED


def read_status(store: Store, capture: str, silence: SilencePolicy | None = None) -> CaptureStatus:
    """Return a capture's verdict, its nodes' progress, and how far its tables are."""
    store.require(capture)
    nodes = store.nodes(capture)
    manifests = {node: folder.manifest() for node, (folder, _) in nodes.items()}
    damage = list(_damage(store, capture, nodes))
    damage += (problem for manifest in manifests.values() if manifest for problem in manifest.damage)
    status = judge(
        capture,
        store.plan(capture),
        {node: summary for node, (_, summary) in nodes.items()},
        silence or SilencePolicy(clock.now()),
        addressed=[node for peer in store.holders(capture) for node in store.addressed(capture, peer)],
        damage=damage,
    )
    status.queryable = True
    for node, (_, summary) in nodes.items():
        manifest = manifests[node]
        status.queryable &= is_current(manifest, summary)
        for run in manifest.runs.values() if manifest else ():
            status.undecoded_bytes += run.undecoded_bytes
            for part in run.undecoded:
                status.undecoded.append(Problem(node, part.cause, "", part.file, part.offset, part.end))
    del status.undecoded[MAX_UNDECODED:]
    return status


def _damage(store: Store, capture: str, summarised: Container[str]) -> Iterator[Problem]:
    """Yield the capture's own files that cannot be read and that nothing else stands in for."""
    home = store.folder(capture)
    for name, model in ((PLAN_FILE, Plan), (ADDRESSED_FILE, list[str])):
        try:
            store.disk.load(home / name, model)
        except Damaged as damaged:
            fix = "restore it from a backup, or delete it to have the capture judged by its data alone"
            yield Problem("", f"a file of the store is damaged ({damaged.cause})", fix, str(damaged.path))
    for node in store.own_nodes(capture):
        if node in summarised:
            continue
        try:
            store.node(capture, node).ledger()
        except Damaged as damaged:
            fix = f"run `msprof-agent resend {capture}`, or import it again"
            yield Problem(node, f"its ledger is damaged ({damaged.cause})", fix, str(damaged.path))
    if store.disk.size(home / UNDO_FILE) is not None:
        if is_locked(home):
            yield Problem("", "an import is under way", "wait for it")
        else:
            yield Problem("", "an import was interrupted", "import again, which first takes back its part")
