"""Opening Huawei's CSV files, also after a spreadsheet has saved them again."""

import csv
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from msprof_agent.readers.parsed.sqlite import plain_name
from msprof_agent.readers.parsed.workspace import Unreadable, Workspace

_DELIMITERS = ",;\t"
_HEADER_SEARCH_BYTES = 64 * 1024
_HEADER_SEARCH_LINES = 20
_PRECISION_SAMPLE_ROWS = 1000
_EPOCH_MICROSECONDS = 1e14
"""A time above this has at least 15 digits before the point, and a spreadsheet keeps no more."""


@dataclass(frozen=True)
class CsvFile:
    """A CSV file as a source for SQL. Every column is text, and the n-th is called `c<n>`."""

    header: list[str]
    source: str

    def column(self, *spellings: str) -> str:
        """Return the SQL for the first of these columns that the file has, or else for null."""
        place = _place_of(self.header, spellings)
        if place is None:
            return "NULL::VARCHAR"
        return f"c{place}"

    def integer(self, *spellings: str) -> str:
        return f"stated_id(number({self.column(*spellings)})::DOUBLE::BIGINT)"

    def nanoseconds(self, *spellings: str) -> str:
        return f"microseconds_to_ns({self.column(*spellings)})"

    def check_precision(self, workspace: Workspace, *spellings: str) -> None:
        """Refuse a column of times that a spreadsheet took for numbers, and so rounded."""
        time_sql = f"number({self.column(*spellings)})"
        [(any_has_fraction, example)] = workspace.rows(
            rf"""SELECT bool_or(regexp_full_match({time_sql}, '\d+\.\d+')), first({time_sql})
                 FROM (FROM {self.source} LIMIT {_PRECISION_SAMPLE_ROWS})
                 WHERE {time_sql}::DOUBLE > {_EPOCH_MICROSECONDS}"""
        )
        if example is not None and not any_has_fraction:
            raise Unreadable(
                f"its times have lost their precision ({spellings[0]} reads {example}), as when a "
                "spreadsheet saves the file; use the file as the profiler wrote it"
            )


def open_csv(path: Path, workspace: Workspace, *required: tuple[str, ...]) -> CsvFile:
    """Open a file that must have these columns, each under any of its spellings."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(_HEADER_SEARCH_BYTES).split("\n")
    for number, line in enumerate(islice(lines, _HEADER_SEARCH_LINES)):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line.replace("\0", "?")], delimiter=delimiter), [])
            header = [cell.strip() for cell in cells]
            if all(_place_of(header, spellings) is not None for spellings in required):
                return CsvFile(header, _source(workspace.plain_path(path), header, delimiter, number + 1))
    wanted = " and ".join(spellings[0] for spellings in required)
    raise Unreadable(f"it has no header with {wanted} in UTF-8; use the file as the profiler wrote it")


def _place_of(header: list[str], spellings: tuple[str, ...]) -> int | None:
    names = [plain_name(name) for name in header]
    return next((names.index(key) for key in map(plain_name, spellings) if key in names), None)


def _source(path: str, header: list[str], delimiter: str, skipped: int) -> str:
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(header)))
    literal = path.replace("'", "''")
    return f"""read_csv('{literal}', auto_detect = false, header = false, skip = {skipped},
                        delim = '{delimiter}', quote = '"', escape = '"', columns = {{{columns}}})"""
