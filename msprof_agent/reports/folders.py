"""The exports that are the data itself: raw files, and Parquet."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from msprof_agent.disk.listing import files_below
from msprof_agent.errors import Error
from msprof_agent.job.catalog import select_job
from msprof_agent.job.tables import COMMON, TABLES, CaptureTables
from msprof_agent.records.streams import latest_first
from msprof_agent.store.layout import Store
from msprof_agent.store.shared import SharedStore

Source = TypeVar("Source")

_DEEPEST_FOLDER = 64


def export_raw(
    store: Store, capture: str, shared_store: str | None, out: Path, progress: Callable[[str], None]
) -> None:
    """Copy each node's files as the profiler wrote them, from this store or from the shared one."""
    for node, (folder, _) in store.nodes(capture).items():
        progress(f"copying {node}")
        if not folder.peer:
            paths = {path: folder.raw / path for path in files_below(folder.raw, depth=_DEEPEST_FOLDER)}
            _copy_files(paths, shutil.copyfile, out / node)
        elif shared_store:
            shared = SharedStore(store, shared_store, "")
            _copy_files(shared.raw_files(capture, node, folder.peer), shared.bucket.download, out / node)
        else:
            raise Error(f"{node}'s files are with the aggregator {folder.peer}; export with --server")


def _copy_files(sources: Mapping[str, Source], copy: Callable[[Source, Path], object], out: Path) -> None:
    """Copy files, given by their stored names. A replaced file's latest contents get its plain name."""
    for exported_name, stored_name in latest_first(sources).items():
        target = out / exported_name
        target.parent.mkdir(parents=True, exist_ok=True)
        copy(sources[stored_name], target)


def export_parquet(
    tables: CaptureTables, job_name: str | None, out: Path, progress: Callable[[str], None]
) -> None:
    """Write each public table that has rows, and the common ones even if they have none."""
    job = None if job_name is None else select_job(tables, job_name).name
    out.mkdir(parents=True, exist_ok=True)
    for table in TABLES:
        progress(f"writing {table}")
        rows = f"SELECT * FROM {table} WHERE {_belongs_to(job, tables, table)}"
        if table in COMMON or tables.rows(f"{rows} LIMIT 1"):
            tables.prepare_for(rows)
            tables.connection.sql(rows).write_parquet(str(out / f"{table}.parquet"), compression="zstd")


def _belongs_to(job: str | None, tables: CaptureTables, table: str) -> str:
    """Return the SQL condition for a job's rows. A table of single runs names no job, only its run."""
    if job is None:
        return "true"
    tables.connection.execute("SET VARIABLE exported_job = ?", [job])
    is_the_job = "job = getvariable('exported_job')"
    columns = [column[0] for column in tables.execute(f"SELECT * FROM {table} LIMIT 0").description]
    if "job" in columns:
        return is_the_job
    return f"(node, run) IN (SELECT node, run FROM ranks WHERE {is_the_job})"
