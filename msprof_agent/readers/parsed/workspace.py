"""The scratch database in which one run's parsed files are loaded and joined."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from msprof_agent.model.schema import Table

MEMORY_LIMIT = "400MB"
"""Beyond this, DuckDB moves tables and joins to the temporary folder."""
BATCH_ROWS = 32 * 1024
_MAX_CAUSE_LENGTH = 200

# Huawei writes "N/A" for absent text, and all ones in 32 bits for an absent id. A spreadsheet may write a
# decimal comma.
_MACROS = r"""
    CREATE MACRO stated(text) AS nullif(nullif(trim(text, E' \t'), ''), 'N/A');
    CREATE MACRO stated_id(id) AS CASE WHEN id BETWEEN 0 AND 4294967294 THEN id END;
    CREATE MACRO number(text) AS
        CASE WHEN contains(text, '.') THEN stated(text) ELSE replace(stated(text), ',', '.') END;
    CREATE MACRO microseconds_to_ns(text) AS (number(text)::DECIMAL(30, 3) * 1000)::BIGINT;
    CREATE MACRO digits_in(text) AS TRY_CAST(regexp_extract(text, '\d+') AS BIGINT);
    CREATE MACRO signed(unsigned) AS unsigned::UBIGINT::BIT::BIGINT;
    CREATE MACRO dimensions(text) AS nullif(regexp_replace(stated(text), '["\r\n]', '', 'g'), '');
    CREATE MACRO this_run() AS getvariable('run_id')::BIGINT;
    CREATE MACRO this_device() AS getvariable('device_id')::BIGINT;

    -- `hcom_allReduce__865_0_1` is a collective of the kind `hcom_allReduce_`, in a group that ends in 865.
    CREATE MACRO collective_kind(label) AS regexp_replace(label, '^(.*?)_\d+_\d+(_\d+)?$', '\1');
    CREATE MACRO group_digits(label) AS digits_in(substr(label, length(collective_kind(label)) + 1));

    -- HCCL's own kernel on the AI CPU is listed among the kernels, but computes nothing.
    CREATE MACRO serves_hccl(name, core) AS
        coalesce(core IN ('HCCL', 'COMMUNICATION') OR suffix(name, 'AicpuKernel'), false);
    CREATE MACRO task_kind(is_hccl, is_kernel, task_type) AS CASE
        WHEN is_hccl THEN 'communication'
        WHEN is_kernel THEN 'kernel'
        WHEN regexp_matches(task_type, '(EVENT|NOTIFY).WAIT', 'i') THEN 'wait'
        WHEN regexp_matches(task_type, '(EVENT|NOTIFY).RECORD', 'i') THEN 'record'
        WHEN regexp_matches(task_type, 'MEMCPY|DMA', 'i') THEN 'copy'
        ELSE 'other' END;
"""

# These tables say the same whichever file filled them. `collectives` turns them into the model's.
_COMMON_TABLES = """
    CREATE TABLE ops (
        run_id BIGINT DEFAULT this_run(), device_id BIGINT, op BIGINT, label VARCHAR, group_hash BIGINT,
        start_ns BIGINT, end_ns BIGINT, launch_id BIGINT, launch_ns BIGINT, stream_id BIGINT, count BIGINT,
        data_type VARCHAR, algorithm VARCHAR, bytes BIGINT, rank_size BIGINT);
    CREATE TABLE op_tasks (
        op BIGINT, name VARCHAR, plane_id BIGINT, place BIGINT, peer BIGINT, bytes BIGINT, start_ns BIGINT,
        end_ns BIGINT, link VARCHAR, transport VARCHAR, is_payload BOOLEAN, stream_id BIGINT,
        task_id BIGINT, notify_id BIGINT);
    CREATE TABLE matrix (
        run_id BIGINT DEFAULT this_run(), step BIGINT, group_hash BIGINT, entry VARCHAR, label VARCHAR,
        place BIGINT, peer BIGINT, link VARCHAR, bytes BIGINT, transit_ns BIGINT);
    CREATE TABLE listed_ops (
        run_id BIGINT DEFAULT this_run(), step BIGINT, label VARCHAR, group_hash BIGINT, start_ns BIGINT,
        end_ns BIGINT, bytes BIGINT);
    CREATE TABLE known_groups (group_hash BIGINT);
    -- This has rows only if there are kernels. Together they reach over the work of the device.
    CREATE TABLE kernel_spans (start_ns BIGINT, end_ns BIGINT);
"""


class Unreadable(Exception):
    """A file cannot be used. The message says why, and what to do about it."""


@dataclass(frozen=True)
class Offer:
    """The query that gives the rows of one of the model's tables."""

    table: Table
    sql: str


class Workspace:
    """A DuckDB connection, and the queries that its loaded files offer for the model's tables."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._connection = connection
        self._folder = folder
        self._links = 0
        self.offers: dict[str, Offer] = {}

    def execute(self, sql: str, *parameters: object) -> None:
        self._connection.execute(sql, parameters)

    def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        """Return the first value of a query's first row, or None if it has no row."""
        return next((row[0] for row in self.rows(sql, *parameters)), None)

    def has_rows(self, source: str) -> bool:
        return bool(self.rows(f"SELECT 1 FROM {source} LIMIT 1"))

    def table(self, sql: str, *parameters: object) -> pa.Table:
        return self._connection.sql(sql, params=parameters).to_arrow_table()

    def batches(self, sql: str) -> Iterator[pa.Table]:
        for batch in self._connection.sql(sql).to_arrow_reader(BATCH_ROWS):
            yield pa.Table.from_batches([batch])

    def insert(self, table: str, rows: pa.Table, columns: str = "*") -> None:
        """Add Arrow rows to a table, as these expressions over them give it.

        DuckDB finds `rows` among this function's variables. A registered table would be kept in memory
        until the transaction ends.
        """
        self._connection.execute(f"INSERT INTO {table} BY NAME SELECT {columns} FROM rows")

    def offer(self, table: Table, sql: str, source: str | None = None) -> None:
        """Say how a table of the model is made. The first offer that has rows is the one that is used.

        A costly query names the `source` without whose rows it has none, and is then not tried.
        """
        if table.name not in self.offers and self.has_rows(source or f"({sql})"):
            self.offers[table.name] = Offer(table, sql)

    def plain_path(self, path: Path) -> str:
        """Return a second name for a file, in which DuckDB and SQLite will find no wildcard or query."""
        self._links += 1
        link = self._folder / f"input{self._links}"
        link.symlink_to(path.absolute())
        return str(link)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Load one file. If that fails, nothing of it is left behind and `Unreadable` is raised."""
        offers = dict(self.offers)
        self._connection.begin()
        try:
            yield
        except (Unreadable, duckdb.Error) as error:
            self._connection.rollback()
            self.offers = offers
            raise Unreadable(self._cause(error)) from None
        self._connection.commit()

    def _cause(self, error: Exception) -> str:
        """DuckDB's messages go on to quote the query and to advise on its own options."""
        if isinstance(error, Unreadable):
            return str(error)
        if isinstance(error, duckdb.OutOfMemoryException):
            return (
                f"it cannot be read within {MEMORY_LIMIT} of memory and the space in {self._folder.parent}; "
                "set TMPDIR to a larger folder and run `msprof-agent rebuild`, or profile fewer steps"
            )
        text = re.split(r"\n\n|Possible |Try | when casting", str(error))[0]
        text = re.sub(r"^[\w ]+ Error: |Original Line: .*\n", "", text, flags=re.MULTILINE)
        text = re.sub(rf'( in file)? "?{re.escape(str(self._folder))}/\w+"?', "", text)
        text = re.sub(r"to (DECIMAL\(.*\)|DOUBLE)", "to a number", text)
        text = re.sub(r"(?s)The CSV Parser state machine.*", "its line ends or quotes are mixed", text)
        summary = " ".join(text.split())[:_MAX_CAUSE_LENGTH].rstrip(". ")
        return f"it is cut or damaged ({summary}); copy or export it again"


@contextmanager
def open_workspace(run_id: int) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="msprof-agent-") as folder:
        config: dict[str, Any] = {
            "threads": 1,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": folder,
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute(f"SET enable_progress_bar = false; SET VARIABLE run_id = {run_id}")
            # DuckDB takes filtered trace events for few, and would join them in quadratic time.
            connection.execute("SET asof_loop_join_threshold = 0")
            connection.execute(_MACROS + _COMMON_TABLES)
            yield Workspace(connection, Path(folder))
