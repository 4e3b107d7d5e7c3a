"""Rows are brought to the declared schema."""

import pytest

from msprof_agent.model.tables import MEMORY


def test_given_columns_take_the_declared_types_and_the_others_are_null():
    rows = MEMORY.rows({"time_ns": [5], "node": ["n0"]})
    assert rows.schema == MEMORY.schema
    assert rows.select(["node", "time_ns", "reserved_bytes"]).to_pylist() == [
        {"node": "n0", "time_ns": 5, "reserved_bytes": None}
    ]


def test_a_misspelt_column_is_refused():
    with pytest.raises(KeyError, match="memory has no column time"):
        MEMORY.rows({"time": [5]})
