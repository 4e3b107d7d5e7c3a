"""The words in which the model's tables are declared."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

INTEGER = pa.int64()
REAL = pa.float64()
FLAG = pa.bool_()
TEXT = pa.string()
LABEL = pa.dictionary(pa.int32(), pa.string())
"""A label is text with few distinct values, which is stored once for each value."""
HASH_SUFFIX = "_hash"
"""A column whose name ends so holds the hash of a name."""


@dataclass(frozen=True)
class Column:
    """One column, with the meaning that the manual gives for it."""

    name: str
    type: pa.DataType
    meaning: str


@dataclass(frozen=True)
class Table:
    """One table that readers fill."""

    name: str
    meaning: str
    columns: tuple[Column, ...]

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema((column.name, column.type) for column in self.columns)

    def rows(self, columns: Mapping[str, Any]) -> pa.Table:
        """Return these columns in the table's order and types. A column that is left out is null.

        Each column may be an Arrow array, a numpy array or a list.
        """
        undeclared = columns.keys() - {column.name for column in self.columns}
        if undeclared:
            raise KeyError(f"the table {self.name} has no column {', '.join(sorted(undeclared))}")
        length = len(next(iter(columns.values()), ()))
        arrays = []
        for column in self.columns:
            if column.name in columns:
                arrays.append(_as_type(columns[column.name], column.type))
            else:
                arrays.append(pa.nulls(length, column.type))
        return pa.Table.from_arrays(arrays, schema=self.schema)


def _as_type(values: Any, wanted: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, list):
        # If Arrow had to guess a list's type, it would try to import optional libraries each time.
        return pa.array(values, wanted)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values)
    if values.type == wanted:
        return values
    return values.cast(wanted)
