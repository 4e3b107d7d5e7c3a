"""Decodes a node, and reduces it once it has closed. It needs only folders, so any process can run it."""

import secrets
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import structlog

from msprof_agent.disk.files import checksum_of
from msprof_agent.model.reduced import REDUCTIONS
from msprof_agent.rank.packing import pack
from msprof_agent.rank.period import PeriodFinder
from msprof_agent.rank.reading import RankSource, operator_roles, read_traces
from msprof_agent.rank.steps import find_steps, measure
from msprof_agent.rank.sums import SUMS
from msprof_agent.rank.work import reduce_trace
from msprof_agent.store.database import Database
from msprof_agent.store.manifest import Part
from msprof_agent.store.node_tables import NodeTables
from msprof_agent.store.tables import decode_node

log = structlog.get_logger()


def decode_and_reduce(root: Path, capture: str, node: str, rebuild: bool = False, cores: int = 1) -> None:
    """Decode what is new in a node's mirror, or with `rebuild` all of it. It may use this many cores."""
    decode_node(root, capture, node, partial(reduce_node, cores=cores), rebuild=rebuild, cores=cores)


def reduce_node(node: NodeTables, cores: int = 1) -> list[Part]:
    """Write a node's reduced tables, and return them. A failure here must not withhold its other tables."""
    try:
        with closing(Database([node], threads=cores)) as database:
            return write_reduced(database, node.folder.tables)
    except Exception:
        log.exception("node not reduced", node=node.name)
        return []


def write_reduced(database: Database, folder: Path) -> list[Part]:
    """Write each sum that has rows, and the table `reductions`, which marks the node as reduced."""
    sums = {one.table.name: one.of(database) for one in SUMS}
    reductions = pa.Table.from_pylist(list(_reductions(database)), REDUCTIONS.schema)
    parts = [_write(folder, name, rows) for name, rows in sums.items() if len(rows)]
    return [*parts, _write(folder, REDUCTIONS.name, reductions)]


def _reductions(database: Database) -> Iterator[dict[str, object]]:
    """Yield a row for each device. One that has no trace has a row of nulls, which spares a later search."""
    devices = [(run, device) for _, run in database.runs for device in run.devices]
    sources = [
        RankSource(number, run.id, device, is_only_device=len(run.devices) == 1)
        for number, (run, device) in enumerate(devices)
    ]
    traces = read_traces(database, sources)
    finder = PeriodFinder(operator_roles(database).optimizer)
    for source in sources:
        row: dict[str, object] = {"run_id": source.run_id, "device_id": source.device_id}
        if trace := traces.pop(source.rank, None):
            steps = measure(trace, find_steps(trace, finder))
            row["steps"] = pack(steps)
            if trace.kernels:
                row["work"] = pack(reduce_trace(trace, steps.rows))
        yield row


def _write(folder: Path, table: str, rows: pa.Table) -> Part:
    path = folder / f"{table}.{secrets.token_hex(8)}.parquet"
    pq.write_table(rows, path, use_dictionary=False, write_statistics=False, store_schema=False)
    return Part(table, path.name, len(rows), path.stat().st_size, crc=checksum_of(path))
