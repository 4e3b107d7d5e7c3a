"""Numpy columns as Arrow arrays, with nulls in place of the numbers that stand for "absent"."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array
from msprof_agent.records.layout import Names

_SMALL_ENUM = 64
"""Numbers below this serve as their own places in a column's dictionary."""


def numbers(values: Array, absent: Array | None = None) -> pa.Array:
    """Wrap the values as they lie in memory. `pa.array` takes several times as long, most with a mask."""
    validity = None
    if absent is not None and absent.any():
        validity = _bits(~absent)
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def optional(values: Array) -> pa.Array:
    return numbers(values, values == NONE)


def hashes(values: Array) -> pa.Array:
    return numbers(values, values == 0)


def texts(index: Array, values: Iterable[str], absent: Array | None = None) -> pa.Array:
    indices = numbers(index.astype(np.int32, copy=False), absent)
    return pa.DictionaryArray.from_arrays(indices, _labels(tuple(values)), safe=False)


@lru_cache(maxsize=256)
def _labels(values: tuple[str, ...]) -> pa.Array:
    return pa.array(values, pa.string())


def constant(text: str, rows: int) -> pa.Array:
    return texts(np.zeros(rows, np.int32), [text])


def named(values: Array, names: Names, absent: Array | None = None) -> pa.Array:
    """Return an enum's names. A number that has none is shown as a number."""
    index = values if absent is None else values * ~absent
    if index.min(initial=0) >= 0 and (top := int(index.max(initial=0))) < _SMALL_ENUM:
        return texts(index, [names.get(number, str(number)) for number in range(top + 1)], absent)
    encoded = numbers(values, absent).dictionary_encode()
    labels = [names.get(number, str(number)) for number in encoded.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(labels, pa.string()), safe=False)
