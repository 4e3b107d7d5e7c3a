"""Titled tables of a report's plain data.

A key's name says how its column looks: `wait_ns` is headed `wait`, and its values are shown as times.
"""

from collections.abc import Callable, Iterator
from typing import Any

from msprof_agent.text import show_size, show_time, table

Data = dict[str, Any]
"""A struct of the aggregator's, as it was read from JSON."""
Lines = Iterator[str]

MAX_ROWS = 32

_TEXT_KEYS = {"job", "node", "name", "link", "role", "operations", "members", "bound_by", "bound_pipe"}
_SUFFIXES_LEFT_OFF_HEADINGS = ("_ns", "_id", "_share", "_bytes")
_STYLE_BY_LAST_WORD: dict[str, Callable[[Any], str]] = {
    "bytes": show_size,
    "gbps": "{:.1f}".format,
    "ns": show_time,
    "share": "{:.0%}".format,
}


def section(title: str, rows: list[Data], keys: str, *, which: str = "first", limit: int = MAX_ROWS) -> Lines:
    """Yield a blank line, a title and a table, or nothing if there are no rows.

    `keys` names the columns, with spaces between them. A column with no value in any row is left out.
    If there are more rows than `limit`, the title says `which` ones are shown.
    """
    if not rows:
        return
    if len(rows) > limit:
        title += f" ({limit} of {len(rows)}, {which})"
        rows = rows[:limit]
    filled_keys = [key for key in keys.split() if any(row.get(key) is not None for row in rows)]
    header = [_heading(key) for key in filled_keys]
    cells = [[_cell(key, row.get(key)) for key in filled_keys] for row in rows]
    text_columns = [column for column, key in enumerate(filled_keys) if key in _TEXT_KEYS]
    yield ""
    yield title
    yield from table(header, cells, left=text_columns)


def _heading(key: str) -> str:
    for suffix in _SUFFIXES_LEFT_OFF_HEADINGS:
        key = key.removesuffix(suffix)
    return key.replace("gbps", "GB/s")


def _cell(key: str, value: Any) -> str | None:
    if value is None:
        return None
    last_word = key.rpartition("_")[2]
    return _STYLE_BY_LAST_WORD.get(last_word, str)(value)
