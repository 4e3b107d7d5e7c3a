"""Users' SQL: one statement that reads one capture's tables and nothing else, within limits."""

import csv
import io
import re
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from msprof_agent.errors import Error, UsageError
from msprof_agent.job.tables import COMMON, TABLES, CaptureTables
from msprof_agent.protocol.requests import Query
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from msprof_agent.store.workers import out_of_memory

_THREADS = 4
_CATALOGUE = re.compile(r"\b(show|pragma|information_schema|duckdb_\w+|query_table|query)\b", re.IGNORECASE)


def run_query(settings: AggregatorSettings, capture: str, query: Query) -> bytes:
    """Call it through `isolated`, which holds it to its time and memory."""
    memory = settings.query_memory
    merged = CaptureTables(Store.open(settings.store), capture, memory_limit=f"{memory}B", threads=_THREADS)
    try:
        statements = merged.connection.extract_statements(query.sql)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise UsageError("give one SELECT statement; tables cannot be changed")
        merged.need(" ".join(TABLES if _CATALOGUE.search(query.sql) else _named_in(query.sql)))
        merged.confine()
        result = _fetch(merged.connection.sql(query.sql).to_arrow_reader(10_000), settings.query_rows)
    except duckdb.OutOfMemoryException:
        raise out_of_memory(memory) from None
    except duckdb.PermissionException:
        raise UsageError("a query reads its capture's tables, and no files") from None
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        if "Out of Memory" in str(error):
            raise out_of_memory(memory) from None
        cause = str(error).partition("\n\nLINE")[0].replace("\n", " ")
        if re.search(r"Table with name .* does not exist", cause):
            cause = (
                f"{cause.partition('!')[0]}; the tables are {', '.join(COMMON)} and those in docs/tables.md"
            )
        raise UsageError(cause) from None
    return _RENDERERS[query.format](result)


def _named_in(sql: str) -> list[str]:
    return [word for word in re.findall(r"\w+", sql.lower()) if word in TABLES]


def _fetch(reader: pa.RecordBatchReader, most_rows: int) -> pa.Table:
    batches, rows = [], 0
    for batch in reader:
        batches.append(batch)
        if (rows := rows + len(batch)) > most_rows:
            raise Error(f"the result is past the limit of {most_rows:,} rows; add a LIMIT, or export Parquet")
    return pa.Table.from_batches(batches, reader.schema)


def _rows(result: pa.Table) -> list[tuple[Any, ...]]:
    """DuckDB sums integers into decimals, which are whole numbers again here."""
    columns = [
        [None if value is None else int(value) for value in column.to_pylist()]
        if pa.types.is_decimal(column.type) and not column.type.scale
        else column.to_pylist()
        for column in result.columns
    ]
    return list(zip(*columns, strict=True))


def _json(value: object) -> bytes:
    return msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(value)


def _text(value: object) -> str | None:
    if isinstance(value, list | dict | bool):
        return _json(value).decode()
    return None if value is None else str(value)


def _as_table(result: pa.Table) -> bytes:
    """Every cell as text, which JavaScript cannot round."""
    numeric = [pa.types.is_primitive(t) or pa.types.is_decimal(t) for t in result.schema.types]
    rows = [[_text(value) for value in row] for row in _rows(result)]
    return _json({"columns": result.column_names, "numeric": numeric, "rows": rows})


def _as_json(result: pa.Table) -> bytes:
    return _json([dict(zip(result.column_names, row, strict=True)) for row in _rows(result)])


def _as_csv(result: pa.Table) -> bytes:
    def cell(value: object) -> str | None:
        runs = isinstance(value, str) and (
            value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))
        )
        return f"'{value}" if runs else _text(value)

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in [result.column_names, *_rows(result)])
    return text.getvalue().encode()


def _as_arrow(result: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, result.schema) as writer:
        writer.write_table(result)
    return sink.getvalue()


_RENDERERS = {"table": _as_table, "json": _as_json, "csv": _as_csv, "arrow": _as_arrow}
