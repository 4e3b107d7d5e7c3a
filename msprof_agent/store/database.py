"""DuckDB in memory over one state of a capture's Parquet files.

A table is defined when a statement first names it, so a query pays only for what it reads.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from msprof_agent.errors import Error
from msprof_agent.model.runs import RunInfo
from msprof_agent.readers.catalog import record_schemas, stored_schemas
from msprof_agent.store.framework_views import HELPER_VIEWS
from msprof_agent.store.layout import Store
from msprof_agent.store.views import PUBLIC, VIEWS, name_sql, record_view

__all__ = ["PUBLIC", "Database", "Definition", "name_sql"]

Definition = str | Callable[[], pa.Table | str]

_ROWS_AT_ONCE = 10_000
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


class Database:
    """One connection. Every table that a reader writes is there as `stored_<name>`, beside the views."""

    def __init__(self, store: Store, capture: str, **config: Any) -> None:
        store.require(capture)
        self.store = store
        self.capture = capture
        self.connection = duckdb.connect(config=_CONFIG | config)
        self.connection.execute("SET enable_progress_bar = false")
        self.runs: list[tuple[str, RunInfo]] = []
        """Each run's node and description."""
        self.open_nodes: set[str] = set()
        self.files: dict[str, list[str]] = {table: [] for table in stored_schemas()}
        self._model_id: int | None = None
        for node, (folder, summary) in store.nodes(capture).items():
            if summary.opening and summary.opening.command.model_id is not None:
                self._model_id = summary.opening.command.model_id
            if manifest := folder.manifest():
                self.runs += ((run.node or node, run) for _, run in sorted(manifest.runs.items()))
                if not manifest.stamp.closed:
                    self.open_nodes.add(node)
                for part in manifest.parts:
                    self.files[part.table].append(str(folder.tables / part.file))
        self.undefined: dict[str, Definition] = {
            **{f"stored_{table}": partial(self._stored, table) for table in self.files},
            **{table: partial(record_view, table) for table in record_schemas()},
            **VIEWS,
            **HELPER_VIEWS,
        }

    def need(self, text: str) -> None:
        """Define every table whose name is a word of `text`."""
        for name in re.findall(r"\w+", text.lower()):
            if (definition := self.undefined.pop(name, None)) is None:
                continue
            made = definition if isinstance(definition, str) else definition()
            if isinstance(made, str):
                self.need(_sources_in(made))
                self.connection.execute(f"CREATE VIEW {name} AS {made}")
            else:
                self.connection.from_arrow(made).create(name)

    def execute(self, sql: str, *parameters: object) -> duckdb.DuckDBPyConnection:
        self.need(_sources_in(sql))
        return self.connection.execute(sql, parameters)

    def batches(self, sql: str, *parameters: object, rows: int) -> pa.RecordBatchReader:
        """Return a query's result as Arrow batches of this many rows."""
        self.need(_sources_in(sql))
        return self.connection.sql(sql, params=parameters).to_arrow_reader(rows)

    def rows(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        return list(self.stream(sql, *parameters))

    def stream(self, sql: str, *parameters: object) -> Iterator[dict[str, Any]]:
        result = self.execute(sql, *parameters)
        names = [column[0] for column in result.description]
        while rows := result.fetchmany(_ROWS_AT_ONCE):
            yield from (dict(zip(names, row, strict=True)) for row in rows)

    def confine(self) -> None:
        """From here on, let the connection open these tables' files and no others."""
        files = [file for files in self.files.values() for file in files]
        self.connection.execute("SET allowed_paths = ?", [[*files, *map(_pattern, files)]])
        self.connection.execute("SET enable_external_access = false; SET lock_configuration = true")

    def _stored(self, table: str) -> pa.Table | str:
        if not self.files[table]:
            return stored_schemas()[table].empty_table()
        if gone := next((file for file in self.files[table] if not os.path.exists(file)), None):
            raise Error(f"{gone} is gone; run `msprof-agent rebuild {self.capture}`")
        patterns = (_pattern(file).replace("'", "''") for file in self.files[table])
        listed = ", ".join(f"'{pattern}'" for pattern in patterns)
        rows = f"read_parquet([{listed}], hive_partitioning = false)"
        if self._model_id is None or "model_id" not in stored_schemas()[table].names:
            return f"SELECT * FROM {rows}"
        # A subscription shows one model. An eager run has no models to choose from, and is shown whole.
        return f"""
            SELECT * FROM {rows}
            QUALIFY model_id = {self._model_id} OR count(model_id) OVER (PARTITION BY node, run) = 0"""


def _sources_in(sql: str) -> str:
    return " ".join(re.findall(r"(?:FROM|JOIN) (\w+)", sql))


def _pattern(path: str) -> str:
    """DuckDB takes a path for a pattern, so each wildcard is put in a class of its own."""
    return re.sub(r"[*?[]", r"[\g<0>]", path)
