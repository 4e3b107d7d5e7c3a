"""Brings one node's tables up to date with its mirror. It needs only folders, so any process can run it."""

import time
from collections.abc import Callable
from pathlib import Path

from msprof_agent.disk.folders import locked
from msprof_agent.protocol.ledger import Summary
from msprof_agent.readers.interface import DECODER_VERSION
from msprof_agent.store.checking import damaged_raw_files, has_damaged_tables
from msprof_agent.store.layout import NodeFolder, Store
from msprof_agent.store.manifest import DecoderState, Part, Stamp
from msprof_agent.store.node_pass import NodePass
from msprof_agent.store.node_tables import NodeTables
from msprof_agent.store.parts import merge_some

RETIRED_SECONDS = 120
"""How long a query may go on reading a file that the manifest no longer lists."""

Reducer = Callable[[NodeTables], list[Part]]
"""It writes further tables from those of a node that has closed, and returns them."""


def decode_node(root: Path, capture: str, node: str, reduce: Reducer, *, rebuild: bool, cores: int) -> None:
    """Decode what is new in a node's mirror, or with `rebuild` all of it. It may use this many cores."""
    folder = Store.open(root).node(capture, node)
    if not folder.path.is_dir():
        return
    with locked(folder.path):
        summary = folder.summary()
        rebuild = rebuild or has_damaged_tables(folder)
        if summary is None or not (rebuild or folder.is_stale()):
            return
        old = _saved_state(folder) or DecoderState()
        synced_files = old.files
        state = _decode(folder, summary, old, cores, rebuild=rebuild)
        if summary.closed:
            state.parts += reduce(NodeTables(capture, folder, summary, state))
        state.retired = sweep(folder, state.files, state.retired)
        # A crash before the manifest is saved leaves only unlisted files, which a later sweep deletes.
        folder.disk.sync(folder.tables / name for name in state.files - synced_files)
        folder.disk.save(folder.manifest_file, state)


def sweep(folder: NodeFolder, listed: set[str], retired: dict[str, float]) -> dict[str, float]:
    """Delete the files that have been unlisted for long, and return since when the others have been."""
    now = time.time()
    waiting = {}
    for name in folder.disk.names(folder.tables):
        if name in listed or not name.endswith(".parquet"):
            continue
        since = retired.get(name, now)
        if now - since > RETIRED_SECONDS:
            folder.disk.remove(folder.tables / name)
        else:
            waiting[name] = since
    return waiting


def sweep_later(folder: NodeFolder) -> None:
    """Delete what a node's last pass retired, since no pass follows that one."""
    with locked(folder.path):
        if state := _saved_state(folder):
            sweep(folder, state.files, state.retired)


def _decode(
    folder: NodeFolder, summary: Summary, state: DecoderState, cores: int, *, rebuild: bool
) -> DecoderState:
    """Write the new rows, and return the state that lists them. It is the given one if that can resume."""
    folder.tables.mkdir(exist_ok=True)
    stamp = Stamp.of(summary)
    if rebuild or state.decoder != DECODER_VERSION or not state.stamp.leads_to(stamp):
        state = DecoderState(retired=state.retired)
    state.stamp = stamp
    if summary.closed:
        state.damage = damaged_raw_files(folder, thorough=rebuild)

    NodePass(folder, summary, state).decode(cores)

    state.parts = merge_some(folder.tables, state.parts)
    return state


def _saved_state(folder: NodeFolder) -> DecoderState | None:
    return folder.disk.load(folder.manifest_file, DecoderState, disposable=True)
