"""Records as numpy arrays, and the few array operations that the joins are made of."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from msprof_agent.records.layout import Field, Meaning

Array = npt.NDArray[Any]

NONE = -1
"""An absent index, number or time."""
NEVER = 2**62
"""Later than any time."""
_MIXER = np.int64(0x2545F4914F6CDD1D)
"""The multiplier of the generator xorshift*, which spreads bits well."""


class Rows(dict[str, Array]):
    """Columns of equal length."""

    @property
    def size(self) -> int:
        return len(next(iter(self.values()), ()))

    def take(self, index: Array) -> "Rows":
        places = np.flatnonzero(index) if index.dtype == bool else index
        return Rows({name: column.take(places, axis=0) for name, column in self.items()})

    def where(self, chosen: Array) -> "Rows":
        """Return the chosen rows. If all are, the columns are shared rather than copied."""
        return Rows(self) if chosen.all() else self.take(chosen)

    def select(self, names: Sequence[str]) -> "Rows":
        return Rows({name: self[name] for name in names})

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return Rows(parts[0])
        return Rows({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


@cache
def dtype_of(fields: tuple[Field, ...], size: int) -> np.dtype[np.void]:
    """A later field replaces an earlier one of the same name."""
    named = {field.name: field for field in fields}.values()
    return np.dtype(
        {
            "names": [field.name for field in named],
            "formats": [_format(field) for field in named],
            "offsets": [field.offset for field in named],
            "itemsize": size,
        }
    )


def _format(field: Field) -> Any:
    if field.meaning is Meaning.TENSORS:
        return "<i4", (field.length, field.size // 4)
    if field.meaning in (Meaning.TEXT, Meaning.MIXED):
        return f"S{field.size}"
    return ("<" + field.code, (field.length,)) if field.length > 1 else "<" + field.code


def at(values: Array, index: Array, default: int = NONE) -> Array:
    """Return `values[index]`, with `default` where the index is NONE."""
    dtype = np.int64 if values.dtype.kind == "u" else values.dtype
    return np.append(values, np.array(default, dtype)).take(index)


def widened(records: Array, *names: str) -> dict[str, Array]:
    """Return these fields of some records as 64-bit columns."""
    return {name: records[name].astype(np.int64) for name in names}


def unset_as_none(values: Array) -> Array:
    """Return an unsigned field as signed numbers, with NONE where it is all ones."""
    if values.itemsize == 1:
        return np.where(values == np.iinfo(np.uint8).max, NONE, values.astype(np.int32))
    return values.view(f"i{values.itemsize}").copy()


def mix(*columns: Array | int) -> Array:
    """Return one 64-bit key from several columns."""
    key = np.zeros(1, np.int64)
    for column in columns:
        key = (key ^ np.asarray(column).astype(np.int64)) * _MIXER
        key ^= key >> 29
    return key


def distinct(values: Array) -> tuple[Array, Array]:
    """Return the distinct values of a column of fixed-size text, and each row's place among them."""
    words = np.ascontiguousarray(values).view(f"V{values.itemsize}").view(np.uint32)
    _, first, index = np.unique(
        row_hashes(words.reshape(len(values), values.itemsize // 4)), return_index=True, return_inverse=True
    )
    return values[first], index


def row_hashes(words: Array) -> Array:
    hashes: Array = words.astype(np.int64) @ (mix(np.arange(1, words.shape[1] + 1), 1) | 1)
    return hashes


def starts_of(*sorted_keys: Array) -> Array:
    """Say where a row's keys differ from those of the row before."""
    starts = np.zeros(len(sorted_keys[0]), bool)
    starts[:1] = True
    for keys in sorted_keys:
        starts[1:] |= keys[1:] != keys[:-1]
    return starts


def ordinals(keys: Array) -> Array:
    """Return for each row how many earlier rows have its key."""
    order = np.argsort(keys, kind="stable")
    position = np.arange(len(keys))
    result = np.empty(len(keys), np.int64)
    result[order] = position - np.maximum.accumulate(np.where(starts_of(keys[order]), position, 0))
    return result


def first_rows(groups: Array, size: int) -> Array:
    """Return the first row of each of `size` groups, or NONE. A row whose group is NONE is in none."""
    first = np.full(size + 1, NEVER)
    np.minimum.at(first, groups, np.arange(len(groups)))
    return np.where(first == NEVER, NONE, first)[:size]


def groups_of(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yield each key, and its rows."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(starts_of(keys[order]))
    return zip(keys[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


class Index:
    """Rows grouped by key, in their given order within each group."""

    def __init__(self, keys: Array) -> None:
        self.order = np.argsort(keys, kind="stable")
        self.keys = keys[self.order]

    def bounds(self, wanted: Array) -> tuple[Array, Array]:
        """Return where each wanted key's rows begin in `order`, and how many they are."""
        first = np.searchsorted(self.keys, wanted)
        return first, np.searchsorted(self.keys, wanted, "right") - first

    def nth(self, wanted: Array, n: Array | int = 0) -> Array:
        """Return each key's n-th row, or its last if it has fewer, or NONE."""
        if isinstance(n, int) and n == 0:
            first = np.searchsorted(self.keys, wanted)
            return np.where(at(self.keys, first) == wanted, at(self.order, first), NONE)
        first, rows = self.bounds(wanted)
        return at(self.order, np.where(rows > 0, first + np.minimum(n, rows - 1), NONE))

    def matches(self, wanted: Array) -> tuple[Array, Array]:
        """Return every pair of a place in `wanted` and a row that has its key, in the order of `wanted`."""
        first, rows = self.bounds(wanted)
        place = np.repeat(np.arange(len(wanted)), rows)
        skipped = first - (np.cumsum(rows) - rows)
        return place, self.order[np.arange(len(place)) + skipped[place]]


class Timeline:
    """Rows grouped by key and ordered by time."""

    def __init__(self, keys: Array, times: Array) -> None:
        by_time = np.argsort(times, kind="stable")
        index = Index(keys[by_time])
        self.order = by_time[index.order]
        self._keys = index.keys
        self._row_times = times
        self._times = times[by_time]
        self._stride = len(keys) + 1
        self._places = np.searchsorted(self._keys, self._keys) * self._stride + index.order

    def places(self, keys: Array, times: Array) -> tuple[Array, Array]:
        """Return the places in `order` of each key's first row, and of its last that is not after the time.

        The second is less than the first if there is no such row.
        """
        first = np.searchsorted(self._keys, keys)
        last = np.searchsorted(
            self._places, first * self._stride + np.searchsorted(self._times, times, "right")
        )
        return first, np.where(at(self._keys, first) == keys, last, first) - 1

    def last_until(self, keys: Array, times: Array) -> Array:
        """Return each key's last row that is not after the time, or NONE."""
        first, last = self.places(keys, times)
        return at(self.order, np.where(last >= first, last, NONE))

    def first_from(self, keys: Array, times: Array) -> Array:
        """Return each key's first row that is not before the time, or NONE."""
        following = self.places(keys, times - 1)[1] + 1
        return np.where(at(self._keys, following) == keys, at(self.order, following), NONE)

    def nearest(self, keys: Array, times: Array) -> Array:
        """Return each key's row that is nearest to the time, or NONE."""
        before = self.last_until(keys, times)
        after = self.first_from(keys, times)
        since = np.where(before == NONE, NEVER, times - at(self._row_times, before))
        until = np.where(after == NONE, NEVER, at(self._row_times, after) - times)
        return np.where(since <= until, before, after)


def reduce_by(operation: np.ufunc, groups: Array, values: Array, size: int, initial: int) -> Array:
    """Fold the values of each of `size` groups with an operation such as `np.add`."""
    result = np.full(size, initial, np.int64)
    operation.at(result, groups, values)
    return result
