"""Names that are hashed many at a time."""

import pyarrow as pa

from msprof_agent.readers.rows import name_hashes
from msprof_agent.records.sidecars import name_hash


def test_many_names_at_once_hash_as_the_profiler_hashes_each():
    names = ["", "Notify_Wait", "", "算子", "x" * 5000, "a"]
    assert name_hashes(pa.array(names)).tolist() == [name_hash(name) for name in names]
    assert name_hashes(pa.array(names).slice(1, 1)).tolist() == [12341183500839242503 - 2**64]
    assert name_hashes(pa.array([""])).tolist() == [0]
