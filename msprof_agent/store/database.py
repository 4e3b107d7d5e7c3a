"""DuckDB in memory over one state of some nodes' Parquet files.

A table is defined when a statement first names it, so a query pays only for what it reads.
"""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from typing import Any

import duckdb
import pyarrow as pa

from msprof_agent.errors import Error
from msprof_agent.model import reduced
from msprof_agent.model.runs import RunInfo
from msprof_agent.readers.catalog import record_schemas, stored_schemas
from msprof_agent.store.fetching import fetch_tables
from msprof_agent.store.framework_views import HELPER_VIEWS
from msprof_agent.store.manifest import is_current
from msprof_agent.store.node_tables import NodeTables
from msprof_agent.store.views import PUBLIC, VIEWS, name_sql, record_view

__all__ = ["PUBLIC", "Database", "Definition", "name_sql"]

Definition = str | Callable[[], pa.Table | str]
"""A table is the SQL of a view, or a function that gives such SQL or the table's rows."""

_ROWS_AT_ONCE = 10_000
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "enable_external_file_cache": False,
}
_TABLES_IN_STATEMENT = """
    SELECT tree ->> '$..table_name', (tree ->> '$.error') = 'false' AND NOT contains(tree, '"TABLE_FUNCTION"')
    FROM (SELECT json_serialize_sql(?::VARCHAR) AS tree)"""


class Database:
    """One connection. Every table that the nodes hold is there as `stored_<name>`, beside the views."""

    def __init__(self, nodes: Sequence[NodeTables], **config: Any) -> None:
        self.nodes = nodes
        self._config = config
        self.connection = duckdb.connect(config=_CONFIG | config)
        # Many statements read the same files, and a file's content never changes.
        self.connection.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")

        self.runs: list[tuple[str, RunInfo]] = []
        """Each run's node and description."""
        self.files: dict[str, list[str]] = {table: [] for table in _schemas()}
        """The paths of each stored table's files. A peer's file may have yet to be fetched."""
        self.open_nodes = {node.name for node in nodes if not node.manifest.stamp.closed}
        self.lagging_nodes = {node.name for node in nodes if not is_current(node.manifest, node.summary)}
        """The nodes that have sent bytes which are not in their tables yet."""
        for node in nodes:
            self.runs += ((run.node or node.name, run) for _, run in sorted(node.manifest.runs.items()))
            for part, path in node.paths():
                self.files[part.table].append(path)

        self._undefined: dict[str, Definition] = {
            **{f"stored_{table}": partial(self._stored, table) for table in self.files},
            **{table: partial(record_view, table) for table in record_schemas()},
            **VIEWS,
            **HELPER_VIEWS,
        }

    def close(self) -> None:
        """End the connection's threads now. The definitions refer back to it, so it is freed late."""
        self.connection.close()

    def of_nodes(self, nodes: Sequence[NodeTables]) -> "closing[Database]":
        """Give a `with` block a connection to these nodes alone, which fetches no other's files."""
        return closing(Database(nodes, **self._config))

    def of_runs(self, run_ids: Collection[int]) -> "closing[Database]":
        """Give a `with` block a connection to the nodes that hold these runs."""
        wanted = set(run_ids)
        nodes = [node for node in self.nodes if any(run.id in wanted for run in node.manifest.runs.values())]
        return self.of_nodes(nodes)

    def tables_in(self, sql: str) -> list[str]:
        """Return the names of the tables that a statement may read.

        DuckDB's parser lists those of a plain SELECT. Any word of another statement may be a table's name,
        and so may any argument of a table function.
        """
        [(names, is_plain)] = self.connection.execute(_TABLES_IN_STATEMENT, [sql]).fetchall()
        if not is_plain:
            names = re.findall(r"\w+", sql)
        return [name.lower() for name in names]

    def declare(self, name: str, definition: Definition) -> None:
        """Add a table, or replace one that is not yet defined. It is defined when a statement names it."""
        self._undefined[name] = definition

    def define(self, names: Iterable[str]) -> None:
        """Define these tables, and those that they build on. A name that is no table's is passed over."""
        for name in names:
            if name not in self._undefined:
                continue
            definition = self._undefined.pop(name)
            made = definition if isinstance(definition, str) else definition()
            if not isinstance(made, str):
                self.connection.from_arrow(made).create(name)
                continue
            # A stored table reads only files, whose long list would be slow to parse a second time.
            if not name.startswith("stored_"):
                self.prepare_for(made)
            self.connection.execute(f"CREATE VIEW {name} AS {made}")

    def prepare_for(self, sql: str) -> None:
        """Define the tables that a statement reads."""
        self.define(self.tables_in(sql))

    def execute(self, sql: str, *parameters: object) -> duckdb.DuckDBPyConnection:
        """Run a SELECT statement."""
        self.prepare_for(sql)
        return self.connection.execute(sql, parameters)

    def save_as(self, name: str, sql: str, parameters: object = ()) -> int:
        """Keep the result of a SELECT statement as a table of this connection, and return its length."""
        self.prepare_for(sql)
        creation = f"CREATE OR REPLACE TEMPORARY TABLE {name} AS {sql}"
        [(length,)] = self.connection.execute(creation, parameters).fetchall()
        return int(length)

    def arrow(self, sql: str, *parameters: object) -> pa.Table:
        """Return a query's result as an Arrow table."""
        self.prepare_for(sql)
        return self.connection.sql(sql, params=parameters).to_arrow_table()

    def batches(self, sql: str, *parameters: object, rows: int) -> pa.RecordBatchReader:
        """Return a query's result as Arrow batches of this many rows."""
        self.prepare_for(sql)
        return self.connection.sql(sql, params=parameters).to_arrow_reader(rows)

    def rows(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        return list(self.stream(sql, *parameters))

    def stream(self, sql: str, *parameters: object) -> Iterator[dict[str, Any]]:
        result = self.execute(sql, *parameters)
        names = [column[0] for column in result.description]
        while rows := result.fetchmany(_ROWS_AT_ONCE):
            yield from (dict(zip(names, row, strict=True)) for row in rows)

    def confine(self) -> None:
        """From here on, let the connection open the files of the tables defined so far, and no others."""
        defined = [table for table in self.files if f"stored_{table}" not in self._undefined]
        files = [file for table in defined for file in self.files[table]]
        self.connection.execute("SET allowed_paths = ?", [[*files, *map(glob.escape, files)]])
        self.connection.execute("SET enable_external_access = false; SET lock_configuration = true")

    def _stored(self, table: str) -> pa.Table | str:
        schema = _schemas()[table]
        if not self.files[table]:
            return schema.empty_table()
        fetch_tables(self.nodes, {table})
        if gone := next((file for file in self.files[table] if not os.path.exists(file)), None):
            raise Error(f"{gone} is gone; run `msprof-agent rebuild {self.nodes[0].capture}`")

        # DuckDB takes a path for a pattern.
        patterns = (glob.escape(file).replace("'", "''") for file in self.files[table])
        listed = ", ".join(f"'{pattern}'" for pattern in patterns)
        rows = f"SELECT * FROM read_parquet([{listed}], hive_partitioning = false)"
        model_ids = [node.model_id for node in self.nodes if node.model_id is not None]
        if not model_ids or "model_id" not in schema.names:
            return rows
        # A subscription shows one model. An eager run has no models to choose from, and is shown whole.
        return (
            f"{rows} QUALIFY model_id = {model_ids[0]} OR count(model_id) OVER (PARTITION BY node, run) = 0"
        )


@cache
def _schemas() -> dict[str, pa.Schema]:
    return {**stored_schemas(), **{name: table.schema for name, table in reduced.TABLES.items()}}
