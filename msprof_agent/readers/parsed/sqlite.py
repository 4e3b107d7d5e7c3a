"""Copying the tables of a SQLite file into the workspace.

Huawei's schemas differ between releases in the spelling and presence of columns, and SQLite lets any
column hold any type. So a caller declares what it wants, and gets exactly that.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
from adbc_driver_sqlite import StatementOptions, dbapi

from msprof_agent.readers.parsed.workspace import BATCH_ROWS, Unreadable, Workspace

# These are from SQLite's "Database File Format", section 1.3.
_HEADER_BYTES = 100
_MAGIC = b"SQLite format 3\0"
_PAGE_SIZE = slice(16, 18)
_PAGE_COUNT = slice(28, 32)


@dataclass(frozen=True)
class WantedColumn:
    """A column that is wanted. `spellings` lists its names in Huawei's releases, parted by spaces."""

    spellings: str
    type: str = "BIGINT"
    required: bool = False


@dataclass(frozen=True)
class _Transfer:
    """How one type leaves SQLite and enters DuckDB.

    The driver takes a column's type from its first rows, and takes nulls for integers. So the other
    types travel with a stand-in for null.
    """

    leaving: str
    entering: str


_TRANSFERS = {
    "BIGINT": _Transfer("CAST({} AS INTEGER)", "{}"),
    "DOUBLE": _Transfer("coalesce(CAST({} AS REAL), 9e999)", "nullif({}, 'inf'::DOUBLE)"),
    "VARCHAR": _Transfer("CAST(coalesce({}, '') AS BLOB)", "nullif(decode({}, 'replace'), '')"),
}


def plain_name(name: str) -> str:
    """Return a column's name without the case, spaces and punctuation in which its spellings differ."""
    return re.sub(r"[\W_]", "", name).lower()


class SqliteFile:
    """An open database, from which tables are copied."""

    def __init__(self, connection: dbapi.Connection, workspace: Workspace) -> None:
        self._connection = connection
        self._workspace = workspace
        listed = self._fetch("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables = {str(name) for batch in listed for name in batch["name"].to_pylist()}

    def copy(self, spellings: str, target: str, **fields: WantedColumn) -> None:
        """Make the table `target` from the first of the named tables that exists, or else empty."""
        declared = ", ".join(f'"{name}" {field.type}' for name, field in fields.items())
        self._workspace.execute(f"CREATE OR REPLACE TABLE {target} ({declared})")
        source = next((name for name in spellings.split() if name in self.tables), None)
        if source is None:
            return
        leaving = []
        entering = []
        for name, column in self._find_columns(source, fields).items():
            transfer = _TRANSFERS[fields[name].type]
            leaving.append(transfer.leaving.format(f'"{column}"') + f' AS "{name}"')
            entering.append(transfer.entering.format(f'"{name}"') + f' AS "{name}"')
        if leaving:
            for batch in self._fetch(f"SELECT {', '.join(leaving)} FROM {source}"):
                self._workspace.insert(target, batch, ", ".join(entering))

    def _find_columns(self, table: str, fields: dict[str, WantedColumn]) -> dict[str, str]:
        """Return this file's spelling of each wanted column that it has."""
        listed = self._fetch(f"SELECT name FROM pragma_table_info('{table}')")
        names = [name for batch in listed for name in batch["name"].to_pylist() if name.isidentifier()]
        present = {plain_name(name): name for name in names}
        found = {}
        for name, field in fields.items():
            spellings = field.spellings.split()
            matches = [present[key] for key in map(plain_name, spellings) if key in present]
            if matches:
                found[name] = matches[0]
            elif field.required:
                raise Unreadable(
                    f"its schema is unknown: the table {table} has no column {spellings[0]}; "
                    "import the raw run or the text export instead"
                )
        return found

    def _fetch(self, sql: str) -> Iterator[pa.Table]:
        with self._connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{StatementOptions.BATCH_ROWS.value: str(BATCH_ROWS)})
            cursor.execute(sql)
            for batch in cursor.fetch_record_batch():
                if len(batch):
                    yield pa.Table.from_batches([batch])


@contextmanager
def open_sqlite(path: Path, workspace: Workspace) -> Iterator[SqliteFile]:
    """Open a database as immutable, so that no lock is taken and nothing is written beside it."""
    _check_header(path)
    try:
        with dbapi.connect(f"file:{quote(workspace.plain_path(path))}?mode=ro&immutable=1") as connection:
            yield SqliteFile(connection, workspace)
    except (dbapi.Error, OSError, pa.ArrowException) as error:
        detail = str(error).splitlines()[0].rpartition(": ")[2]
        raise Unreadable(f"the database is damaged ({detail}); copy or export it again") from None


def _check_header(path: Path) -> None:
    """SQLite notices a cut only when it reads a lost page, and then does not say that it was a cut."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header:
        raise Unreadable("the file is empty; copy or export it again")
    if not header.startswith(_MAGIC):
        raise Unreadable("it is not a SQLite database; copy or export it again")
    page_size = int.from_bytes(header[_PAGE_SIZE], "big")
    pages = int.from_bytes(header[_PAGE_COUNT], "big")
    size = path.stat().st_size
    if size < page_size * pages:
        raise Unreadable(f"the database is cut at {size} of {page_size * pages} bytes; copy it again")
