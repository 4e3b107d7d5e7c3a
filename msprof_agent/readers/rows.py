"""Writing rows whose names are still text.

The model's tables hold the profiler's hash of each name. Sources other than raw records hold the names
themselves, so their readers hand text to `RowWriter`, which hashes it and fills the table `names`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import Array
from msprof_agent.model.schema import HASH_SUFFIX, Table
from msprof_agent.model.tables import NAMES
from msprof_agent.readers.interface import Reading
from msprof_agent.records.sidecars import HIGH_HASH_FACTOR, LOW_HASH_FACTOR


def name_hashes(names: pa.Array) -> Array:
    """Return what `name_hash` gives for each of these names, none of which may be null.

    Each byte is multiplied by the factor once for each byte that follows it in its name. One running sum
    over all the names then gives each name's sum as a difference.
    """
    if not len(names):
        return np.zeros(0, np.int64)
    # A copy begins at the start of its buffers, which a slice of an array does not.
    _, offset_buffer, byte_buffer = pa.concat_arrays([names.cast(pa.large_string())]).buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(names) + 1)
    octets = np.frombuffer(byte_buffer, np.uint8, offsets[-1])
    lengths = np.diff(offsets)
    bytes_that_follow = np.repeat(offsets[1:] - 1, lengths) - np.arange(len(octets))

    def polynomial(factor: int) -> Array:
        powers = np.full(lengths.max() + 1, factor, np.uint32)
        powers[0] = 1
        terms = np.cumprod(powers, dtype=np.uint32)[bytes_that_follow] * octets
        running = np.append(np.uint32(0), np.cumsum(terms, dtype=np.uint32))
        return np.diff(running[offsets]).astype(np.int64)

    hashes: Array = polynomial(HIGH_HASH_FACTOR) << 32 | polynomial(LOW_HASH_FACTOR)
    return hashes


class RowWriter:
    """Completes rows for one run, and passes them to the store."""

    def __init__(self, reading: Reading, *, settled: bool) -> None:
        self._sink = reading.sink
        self._settled = settled
        self._origin = {"node": reading.node, "run": reading.info.name, "run_id": reading.info.id}

    def write(self, table: Table, rows: pa.Table | Mapping[str, Any]) -> None:
        """Write rows to a table of the model.

        A column `name` stands for the table's `name_hash`, and so on. `node`, `run` and `run_id` are
        filled in where they are left out.
        """
        given = pa.table(rows)
        if not len(given):
            return
        declared = table.schema.names
        columns = {}
        for name, value in self._origin.items():
            if name in declared:
                columns[name] = _repeated(value, len(given))
        for name in given.column_names:
            values = given[name].combine_chunks()
            if name + HASH_SUFFIX in declared:
                columns[name + HASH_SUFFIX] = self._hashed(values)
            else:
                columns[name] = values
        self._sink(table.name, table.rows(columns), self._settled)

    def _hashed(self, names: pa.Array) -> pa.Array:
        encoded = names.cast(pa.string()).dictionary_encode()
        distinct = encoded.dictionary
        hashes = pa.array(name_hashes(distinct))
        stated = np.ones(len(distinct), bool)
        entries = NAMES.rows({"hash": hashes, "name": distinct, "from_dictionary": stated})
        self._sink(NAMES.name, entries, self._settled)
        return hashes.take(encoded.indices)


def _repeated(value: object, rows: int) -> pa.Array:
    if isinstance(value, str):
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [value])
    return pa.repeat(value, rows)
