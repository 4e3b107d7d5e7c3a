"""The exports that are the data itself: raw files, and Parquet."""

import shutil
from collections.abc import Callable
from pathlib import Path

from msprof_agent.disk.runs import files_below
from msprof_agent.errors import Error
from msprof_agent.job.tables import COMMON, TABLES, CaptureTables
from msprof_agent.records.streams import latest_first
from msprof_agent.store.layout import Store
from msprof_agent.store.shared import SharedStore


def export_raw(
    store: Store, capture: str, shared_store: str | None, out: Path, progress: Callable[[str], None]
) -> None:
    for node, (folder, _) in store.nodes(capture).items():
        progress(f"copying {node}")
        if not folder.peer:
            for shown, kept in latest_first(files_below(folder.raw, depth=64)).items():
                (out / node / shown).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder.raw / kept, out / node / shown)
        elif shared_store:
            shared = SharedStore(store, shared_store, "")
            places = dict(shared.fetch_raw(capture, folder))
            for shown, kept in latest_first(places).items():
                shared.download(places[kept], out / node / shown)
        else:
            raise Error(f"{node}'s files are with the aggregator {folder.peer}; export with --server")


def export_parquet(merged: CaptureTables, out: Path, progress: Callable[[str], None]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for table in TABLES:
        progress(f"writing {table}")
        if table in COMMON or merged.rows(f"SELECT 1 FROM {table} LIMIT 1"):
            merged.execute(f"COPY (FROM {table}) TO ? (COMPRESSION zstd)", str(out / f"{table}.parquet"))
