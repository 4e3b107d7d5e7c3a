"""Numpy columns as Arrow arrays, with nulls in place of the numbers that stand for "absent"."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array
from msprof_agent.records.layout import Names

_SMALL_ENUM = 64
"""Numbers below this serve as their own places in a column's dictionary."""


def numbers(values: Array, absent: Array | None = None) -> pa.Array:
    values = np.ascontiguousarray(values)
    if absent is None or not absent.any():
        return pa.array(values)
    # Arrow's own conversion of a mask takes ten times as long as packing its bits here.
    validity = pa.py_buffer(np.packbits(~absent, bitorder="little"))
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)]
    )


def optional(values: Array) -> pa.Array:
    return numbers(values, values == NONE)


def hashes(values: Array) -> pa.Array:
    return numbers(values, values == 0)


def texts(index: Array, values: Iterable[str], absent: Array | None = None) -> pa.Array:
    indices = numbers(index.astype(np.int32, copy=False), absent)
    return pa.DictionaryArray.from_arrays(indices, pa.array(values, pa.string()), safe=False)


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
