"""Users' SQL: one statement that reads one capture's tables and nothing else, within limits."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from msprof_agent.errors import Error, UsageError
from msprof_agent.job.tables import COMMON, TABLES, CaptureTables
from msprof_agent.protocol.requests import Query
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from msprof_agent.store.processes import Limits

_THREADS = 4
"""One query leaves the other cores to the decoders and to other queries."""
_BATCH_ROWS = 10_000
"""A result is fetched in batches, so that one past the limit of rows is refused early."""
_CATALOGUE = re.compile(
    r"\b(show|pragma\w*|information_schema|duckdb_\w+|query_table|query)\b", re.IGNORECASE
)
"""A statement with one of these words can reach a table without naming it."""
_FORMULA_STARTS = ("=", "+", "-", "@")
"""A spreadsheet runs a cell that begins so."""


def run_query(settings: AggregatorSettings, capture: str, query: Query) -> bytes:
    """Return the result in the query's format. Call it through `isolated`, which enforces the limits."""
    memory = settings.query_memory
    tables = CaptureTables(Store.open(settings.store), capture, memory_limit=f"{memory}B", threads=_THREADS)
    try:
        prepare_select(query.sql, tables)
        tables.confine()
        result = _fetch(tables.connection.sql(query.sql).to_arrow_reader(_BATCH_ROWS), settings.query_rows)
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        raise _explain(error, Limits.of_query(settings)) from None
    return _RENDERERS[query.format](result)


def prepare_select(sql: str, tables: CaptureTables) -> None:
    """Define the public tables that a user's statement may read. Anything but one SELECT is refused."""
    statements = tables.connection.extract_statements(sql)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise UsageError("give one SELECT statement; tables cannot be changed")
    tables.define(reachable_from(sql, tables))


def reachable_from(sql: str, tables: CaptureTables) -> Sequence[str]:
    """Return the public tables that a statement may read. Only those are worked out."""
    if _CATALOGUE.search(sql):
        return TABLES
    return [name for name in tables.tables_in(sql) if name in TABLES]


def _explain(error: Exception, limits: Limits) -> Error:
    """Turn DuckDB's error, which may have passed through Arrow's reader, into one line with the fix."""
    if isinstance(error, duckdb.OutOfMemoryException) or "Out of Memory" in str(error):
        return limits.out_of_memory()
    if isinstance(error, duckdb.PermissionException):
        return UsageError("a query reads its capture's tables, and no files")
    cause = str(error).partition("\n\nLINE")[0].replace("\n", " ")
    if re.search(r"Table with name .* does not exist", cause):
        cause = f"{cause.partition('!')[0]}; the tables are {', '.join(COMMON)} and those in docs/tables.md"
    return UsageError(cause)


def _fetch(reader: pa.RecordBatchReader, most_rows: int) -> pa.Table:
    """Return the whole result, or raise an error as soon as it has too many rows."""
    batches = []
    rows = 0
    for batch in reader:
        batches.append(batch)
        rows += len(batch)
        if rows > most_rows:
            raise Error(f"the result is past the limit of {most_rows:,} rows; add a LIMIT, or export Parquet")
    return pa.Table.from_batches(batches, reader.schema)


def _rows(result: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*map(_values, result.columns), strict=True))


def _values(column: pa.ChunkedArray) -> list[Any]:
    """Return a column's values. DuckDB sums integers into decimals, which become whole numbers again."""
    values: list[Any] = column.to_pylist()
    if pa.types.is_decimal(column.type) and not column.type.scale:
        return [None if value is None else int(value) for value in values]
    return values


def _json(value: object) -> bytes:
    return msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(value)


def _text(value: object) -> str | None:
    """Return a cell as text. A nested value or a truth value is written as JSON."""
    if value is None:
        return None
    if isinstance(value, list | dict | bool):
        return _json(value).decode()
    return str(value)


def _as_table(result: pa.Table) -> bytes:
    """Give every cell as text, which JavaScript cannot round."""
    numeric = [pa.types.is_primitive(kind) or pa.types.is_decimal(kind) for kind in result.schema.types]
    rows = [[_text(value) for value in row] for row in _rows(result)]
    return _json({"columns": result.column_names, "numeric": numeric, "rows": rows})


def _as_json(result: pa.Table) -> bytes:
    return _json([dict(zip(result.column_names, row, strict=True)) for row in _rows(result)])


def _as_csv(result: pa.Table) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, row) for row in [result.column_names, *_rows(result)])
    return text.getvalue().encode()


def _csv_cell(value: object) -> str | None:
    """Put a quote before text that a spreadsheet would take for a formula."""
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_STARTS) or value[:1] in ("\t", "\r")):
        return f"'{value}"
    return _text(value)


def _as_arrow(result: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, result.schema) as writer:
        writer.write_table(result)
    return sink.getvalue()


_RENDERERS = {"table": _as_table, "json": _as_json, "csv": _as_csv, "arrow": _as_arrow}
