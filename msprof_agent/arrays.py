"""Records as numpy arrays, and the few array operations that the joins are made of.

A *row* is a place in a column. Where an operation finds no row, it gives NONE.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from msprof_agent.records.layout import Field, Meaning

Array = npt.NDArray[Any]

NONE = -1
"""This stands for an absent row, number or time."""
NEVER = 2**62
"""This is later than any time."""

_MIX_FACTOR = np.int64(0x2545F4914F6CDD1D)
"""The multiplier of the generator xorshift*, which spreads bits well."""
_MIX_SHIFT = 29
"""A product's low bits depend only on low bits, so the high ones are shifted down onto them."""
_WORD_BYTES = 4


class Rows(dict[str, Array]):
    """A table, as columns of equal length by their names."""

    @property
    def size(self) -> int:
        """The number of rows. `len` gives the number of columns."""
        return len(next(iter(self.values()), ()))

    def take(self, index: Array) -> "Rows":
        """Return a copy of the rows that the index lists, or that it marks as true."""
        if index.dtype == bool:
            index = np.flatnonzero(index)
        return Rows({name: column.take(index, axis=0) for name, column in self.items()})

    def where(self, chosen: Array) -> "Rows":
        """Return the chosen rows. If all are chosen, the columns are shared rather than copied."""
        if chosen.all():
            return Rows(self)
        return self.take(chosen)

    def select(self, names: Sequence[str]) -> "Rows":
        """Return only these columns."""
        return Rows({name: self[name] for name in names})

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        """Return the rows of one part after another, in the columns of the first."""
        if len(parts) == 1:
            return Rows(parts[0])
        return Rows({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


@cache
def dtype_of(fields: tuple[Field, ...], size: int) -> np.dtype[np.void]:
    """Return the dtype of records with these fields. A later field replaces an earlier one of its name."""
    named = {field.name: field for field in fields}.values()
    return np.dtype(
        {
            "names": [field.name for field in named],
            "formats": [_format_of(field) for field in named],
            "offsets": [field.offset for field in named],
            "itemsize": size,
        }
    )


def _format_of(field: Field) -> Any:
    if field.meaning is Meaning.TENSORS:
        return "<i4", (field.length, field.size // _WORD_BYTES)
    if field.meaning in (Meaning.TEXT, Meaning.MIXED):
        return f"S{field.size}"
    if field.length > 1:
        return "<" + field.code, (field.length,)
    return "<" + field.code


def at(values: Array, index: Array, default: int = NONE) -> Array:
    """Return `values[index]`, with `default` where the index is NONE or just past the end."""
    dtype = np.int64 if values.dtype.kind == "u" else values.dtype
    # NONE is -1, so both it and the place past the end pick the value that is appended.
    return np.concatenate([values, np.array([default], dtype)]).take(index)


def widened(records: Array, *names: str) -> dict[str, Array]:
    """Return these fields of some records as 64-bit columns."""
    return {name: records[name].astype(np.int64) for name in names}


def unset_as_none(values: Array) -> Array:
    """Return an unsigned field as signed numbers, with NONE where it is all ones."""
    if values.itemsize == 1:
        # A byte's upper half holds real values too, so it cannot just be read as signed.
        return np.where(values == np.iinfo(np.uint8).max, NONE, values.astype(np.int32))
    return values.view(f"i{values.itemsize}").copy()


def mix(*columns: Array | int) -> Array:
    """Return for each row one 64-bit hash of these columns, in their order."""
    key = np.zeros(1, np.int64)
    for column in columns:
        key = (key ^ np.asarray(column).astype(np.int64, copy=False)) * _MIX_FACTOR
        key ^= key >> _MIX_SHIFT
    return key


def row_hashes(words: Array) -> Array:
    """Return a hash of each row of a matrix of integers."""
    odd_factors = mix(np.arange(1, words.shape[1] + 1), 1) | 1
    hashes: Array = words.astype(np.int64) @ odd_factors
    return hashes


def distinct(values: Array) -> tuple[Array, Array]:
    """Return the distinct values of a column of fixed-size text, and each row's place among them.

    Hashes of the text are compared, which is many times faster than sorting it.
    """
    words = np.ascontiguousarray(values).view(f"V{values.itemsize}").view(np.uint32)
    hashes = row_hashes(words.reshape(len(values), values.itemsize // _WORD_BYTES))
    _, first, index = np.unique(hashes, return_index=True, return_inverse=True)
    return values[first], index


def starts_of(*sorted_keys: Array) -> Array:
    """Say for each row whether it starts a group: whether a key differs from that of the row before."""
    starts = np.zeros(len(sorted_keys[0]), bool)
    starts[:1] = True
    for keys in sorted_keys:
        starts[1:] |= keys[1:] != keys[:-1]
    return starts


def _first_with_same_key(sorted_keys: Array) -> Array:
    """Return for each row the first row of its group."""
    rows = np.arange(len(sorted_keys))
    return np.maximum.accumulate(rows * starts_of(sorted_keys))


def ordinals(keys: Array) -> Array:
    """Return for each row how many earlier rows have its key."""
    order = np.argsort(keys, kind="stable")
    result = np.empty(len(keys), np.int64)
    result[order] = np.arange(len(keys)) - _first_with_same_key(keys[order])
    return result


def first_rows(groups: Array, size: int) -> Array:
    """Return the first row of each of `size` groups, or NONE. A row whose group is NONE is in none."""
    # The rows of no group fall into one more place at the end.
    first = reduce_by(np.minimum, groups, np.arange(len(groups)), size + 1, NEVER)[:size]
    return np.where(first == NEVER, NONE, first)


def groups_of(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yield each key in ascending order, with its rows."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(starts_of(keys[order]))
    return zip(keys[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def reduce_by(operation: np.ufunc, groups: Array, values: Array, size: int, initial: int) -> Array:
    """Fold the values of each of `size` groups with an operation such as `np.add`."""
    result = np.full(size, initial, np.int64)
    operation.at(result, groups, values)
    return result


class Index:
    """Finds rows by their keys, for many wanted keys at once."""

    def __init__(self, keys: Array) -> None:
        self.order = np.argsort(keys, kind="stable")
        """The rows, sorted by key. Those of one key keep their given order."""
        self.keys = keys[self.order]

    def bounds(self, wanted: Array) -> tuple[Array, Array]:
        """Return where each wanted key's rows begin in `order`, and how many they are."""
        first = self.keys.searchsorted(wanted)
        return first, self.keys.searchsorted(wanted, "right") - first

    def nth(self, wanted: Array, n: Array | int = 0) -> Array:
        """Return each key's n-th row, or its last if it has fewer, or NONE."""
        if isinstance(n, int) and n == 0:
            # The first row is found with one search rather than two.
            first = self.keys.searchsorted(wanted)
            return np.where(at(self.keys, first) == wanted, at(self.order, first), NONE)
        first, counts = self.bounds(wanted)
        place = first + np.minimum(n, counts - 1)
        return at(self.order, np.where(counts > 0, place, NONE))

    def matches(self, wanted: Array) -> tuple[Array, Array]:
        """Return every pair of a place in `wanted` and a row that has its key, in the order of `wanted`."""
        first, counts = self.bounds(wanted)
        place = np.repeat(np.arange(len(wanted)), counts)
        first_pair = np.cumsum(counts) - counts
        nth_of_key = np.arange(len(place)) - first_pair[place]
        return place, self.order[first[place] + nth_of_key]


class Timeline:
    """Finds rows by their keys and times, as an ASOF join does.

    numpy searches one sorted column, so each row is given one number that sorts as its key and time do: the
    place of its key's first row, times a stride, plus its rank among all the times.
    """

    def __init__(self, keys: Array, times: Array) -> None:
        by_time = np.argsort(times, kind="stable")
        by_key = Index(keys[by_time])
        self.order = by_time[by_key.order]
        """The rows, sorted by key and then by time."""
        self._keys = by_key.keys
        self._times = times
        self._sorted_times = times[by_time]
        self._stride = len(keys) + 1
        time_ranks = by_key.order
        self._numbers = _first_with_same_key(self._keys) * self._stride + time_ranks

    def places(self, keys: Array, times: Array) -> tuple[Array, Array]:
        """Return the places in `order` of each key's first row, and of its last that is not after the time.

        The second is less than the first if there is no such row.
        """
        first = self._keys.searchsorted(keys)
        time_ranks = self._sorted_times.searchsorted(times, "right")
        past_last = self._numbers.searchsorted(first * self._stride + time_ranks)
        is_known = at(self._keys, first) == keys
        return first, np.where(is_known, past_last, first) - 1

    def last_until(self, keys: Array, times: Array) -> Array:
        """Return each key's last row that is not after the time, or NONE."""
        first, last = self.places(keys, times)
        return at(self.order, np.where(last >= first, last, NONE))

    def first_from(self, keys: Array, times: Array) -> Array:
        """Return each key's first row that is not before the time, or NONE."""
        _, last_before = self.places(keys, times - 1)
        following = last_before + 1
        return np.where(at(self._keys, following) == keys, at(self.order, following), NONE)

    def nearest(self, keys: Array, times: Array) -> Array:
        """Return each key's row that is nearest to the time, or NONE. Of two as near, it is the earlier."""
        before = self.last_until(keys, times)
        after = self.first_from(keys, times)
        since = np.where(before == NONE, NEVER, times - at(self._times, before))
        until = np.where(after == NONE, NEVER, at(self._times, after) - times)
        return np.where(since <= until, before, after)
