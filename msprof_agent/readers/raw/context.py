"""What a stream's records need around them to become rows: whose they are, their clocks and their names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array, distinct, mix
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.raw.task_ids import IdFormat
from msprof_agent.records.sidecars import mixed_text, name_hash

_HASH_BYTES = 8
_TYPE_BITS = 32
_TYPE_MASK = 2**_TYPE_BITS - 1
_hash_of = lru_cache(maxsize=65_536)(name_hash)


@dataclass
class RunContext:
    """A run has one context. Each of its streams has a copy, with its own device and clocks."""

    node: str = ""
    run: str = ""
    run_id: int = 0
    started_ns: int = NONE
    platform: int | None = None
    id_format: IdFormat = IdFormat.FLAGGED
    has_counters: bool = False
    device: int | None = None
    host_clock: Clock = field(default_factory=Clock)
    device_clock: Clock = field(default_factory=Clock)
    guesses: dict[int, str] = field(default_factory=dict)
    """The names that the records themselves gave. A dictionary overrules them."""
    complain: Callable[[Array, str], None] = lambda offsets, cause: None
    """Takes the offsets of records that decode, but not cleanly, and the reason."""

    def type_hashes(self, levels: Array | int, types: Array) -> Array:
        """Return a hash for each type of call or task. Its name holds for one run, so the run is in it."""
        keys = (np.asarray(levels, np.int64) << _TYPE_BITS) | (types.astype(np.int64) & _TYPE_MASK)
        if not len(keys):
            # The schemas are made from no records, and need not load Arrow's functions, which is slow.
            return np.zeros(0, np.int64)
        encoded = pa.array(keys).dictionary_encode()
        different = encoded.dictionary.to_numpy()
        hashes = mix(self.run_id, different)
        # Until the dictionary names a type, it is shown as its level and number.
        for key, hashed in zip(different.tolist(), hashes.tolist(), strict=True):
            self.guesses[hashed] = f"{key >> _TYPE_BITS}_{key & _TYPE_MASK}"
        return np.asarray(hashes[encoded.indices.to_numpy()])

    def text_hashes(self, texts: Sequence[str]) -> Array:
        """Return the profiler's hash of each text, and remember what it stands for."""
        hashes = [_hash_of(text) for text in texts]
        self.guesses.update(zip(hashes, texts, strict=True))
        return np.array(hashes, np.int64)

    def mixed_hashes(self, column: Array) -> Array:
        """Return a hash for each `MsprofMixData`, which holds either a string or the hash of one."""
        different, index = distinct(column)
        return np.array([self._mixed_hash(raw) for raw in different.tolist()], np.int64)[index]

    def _mixed_hash(self, raw: bytes) -> int:
        """A short string could also be a hash that the dictionary knows, so its bytes serve as its hash."""
        key = int.from_bytes(raw[:_HASH_BYTES].ljust(_HASH_BYTES, b"\0"), "little", signed=True)
        if text := mixed_text(raw):
            string, _, _ = raw.partition(b"\0")
            if len(string) > _HASH_BYTES:
                key = _hash_of(text)
            self.guesses[key] = text
        return key
