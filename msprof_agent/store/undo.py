"""An import is stored whole or not at all.

What the capture held before is written down first. If the import fails it is put back at once, and if the
process is killed, by the next import. Until then the capture's status says that an import was interrupted.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from msprof_agent.disk.files import Damaged
from msprof_agent.disk.folders import locked
from msprof_agent.disk.listing import MAX_DEPTH, files_below
from msprof_agent.protocol.ledger import Ledger
from msprof_agent.protocol.plan import Plan
from msprof_agent.store.layout import PLAN_FILE, UNDO_FILE, NodeFolder, Store

_RAW_DEPTH = 4 * MAX_DEPTH
"""A stored file lies no deeper than this: below its shelf, its run, and the folders inside the run."""


class _Before(msgspec.Struct):
    """What a capture held before an import."""

    plan: Plan | None
    ledgers: dict[str, Ledger | None]
    """Each node's ledger. One that was already damaged is None, and its node is left as it is."""


@contextmanager
def all_or_nothing(store: Store, capture: str) -> Iterator[None]:
    """Hold the capture's lock, and put the capture back as it was if the block fails."""
    home = store.folder(capture)
    home.mkdir(parents=True, exist_ok=True)
    with locked(home):
        # Release 1.0 wrote nothing down, but its interrupted imports show by files that no ledger lists.
        before = store.disk.load(home / UNDO_FILE, _Before, disposable=True) or _as_saved(store, capture)
        _put_back(store, capture, before)
        store.disk.save(home / UNDO_FILE, before)
        try:
            yield
        except BaseException:
            if before.plan or before.ledgers:
                _put_back(store, capture, before)
                store.disk.remove(home / UNDO_FILE)
            else:
                store.delete(capture)
            raise
        store.disk.remove(home / UNDO_FILE)
        # If the file came back after a power cut, the next import would take this one back.
        store.disk.sync([home / PLAN_FILE])


def _as_saved(store: Store, capture: str) -> _Before:
    before = _Before(store.own_plan(capture), {})
    for node in store.own_nodes(capture):
        try:
            if ledger := store.node(capture, node).ledger():
                before.ledgers[node] = ledger
        except Damaged:
            before.ledgers[node] = None
    return before


def _put_back(store: Store, capture: str, before: _Before) -> None:
    for node in store.own_nodes(capture):
        folder = store.node(capture, node)
        if node not in before.ledgers:
            shutil.rmtree(folder.path)
        elif ledger := before.ledgers[node]:
            _put_back_node(folder, ledger)
    if before.plan:
        store.save_plan(capture, before.plan)
    else:
        store.disk.remove(store.folder(capture) / PLAN_FILE)


def _put_back_node(folder: NodeFolder, ledger: Ledger) -> None:
    """Remove the files and bytes that this ledger does not list, and save it again."""
    has_changed = False
    for name in list(files_below(folder.raw, depth=_RAW_DEPTH)):
        path = folder.raw / name
        source = ledger.sources.get(name)
        if source is None:
            path.unlink()
            with suppress(OSError):  # The folder holds other files.
                os.removedirs(path.parent)
            has_changed = True
        elif path.stat().st_size > source.extent:
            os.truncate(path, source.extent)
            has_changed = True
    if has_changed or folder.summary() != ledger.summary():
        # Tables may have been made from what was just removed, and a repair outdates them.
        ledger.repairs += 1
        folder.disk.save(folder.ledger_file, ledger)
        folder.disk.save(folder.summary_file, ledger.summary())
