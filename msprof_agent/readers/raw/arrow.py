"""Numpy columns as Arrow arrays, with nulls in place of the numbers that stand for "absent".

`absent` is always a mask of the rows that are to be null.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array
from msprof_agent.model.schema import LABEL
from msprof_agent.records.layout import Names

_SMALL_ENUM = 64
"""Numbers below this serve as their own places in a column's dictionary."""


def numbers(values: Array, absent: Array | None = None) -> pa.Array:
    """Wrap the values as they lie in memory. `pa.array` takes several times as long, most with a mask."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [_validity(absent), data])


def optional(values: Array) -> pa.Array:
    """Return numbers that are null where they are NONE."""
    return numbers(values, values == NONE)


def hashes(values: Array) -> pa.Array:
    """Return hashes that are null where they are 0."""
    return numbers(values, values == 0)


def texts(index: Array, values: Iterable[str], absent: Array | None = None) -> pa.Array:
    """Return labels, each of which is the value at its row's index."""
    places = pa.py_buffer(np.ascontiguousarray(index, np.int32))
    dictionary = _dictionary(tuple(values))
    return pa.DictionaryArray.from_buffers(LABEL, len(index), [_validity(absent), places], dictionary)


def constant(text: str, rows: int) -> pa.Array:
    """Return the same label for each of this many rows."""
    return texts(np.zeros(rows, np.int32), [text])


def named(values: Array, names: Names, absent: Array | None = None) -> pa.Array:
    """Return an enum's names. A number that has none is shown as a number."""
    if absent is not None:
        values = values * ~absent
    largest = int(values.max(initial=0))
    if largest < _SMALL_ENUM and values.min(initial=0) >= 0:
        return texts(values, _names_of(range(largest + 1), names), absent)
    encoded = numbers(values).dictionary_encode()
    return texts(encoded.indices.to_numpy(), _names_of(encoded.dictionary.to_pylist(), names), absent)


def _names_of(values: Iterable[int], names: Names) -> list[str]:
    return [names.get(number) or str(number) for number in values]


@lru_cache(maxsize=256)
def _dictionary(values: tuple[str, ...]) -> pa.Array:
    return pa.array(values, pa.string())


def _validity(absent: Array | None) -> pa.Buffer | None:
    if absent is None or not np.count_nonzero(absent):
        return None
    return _bits(~absent)


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
