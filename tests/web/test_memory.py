"""One rank's memory over time."""

import duckdb

from msprof_agent.web.memory import SLICES, RankChoice, memory_curve


class Tables:
    """Rank 0 holds 10 bytes, has a peak of 99 for one nanosecond, then holds 20, and 5 at the very end."""

    def execute(self, sql, *parameters):
        connection = duckdb.connect()
        connection.execute(
            "CREATE TABLE ranks AS SELECT 'job' AS job, 0 AS rank, 7 AS run_id, 0 AS device_id"
        )
        connection.execute(
            """CREATE TABLE stored_memory AS
               SELECT 7 AS run_id, 0 AS device_id, 5000 + offset_ns AS time_ns, allocated_bytes,
                      100 AS reserved_bytes
               FROM (VALUES (0, 10), (1003, 99), (1004, 20), (2999, 5)) samples(offset_ns, allocated_bytes)"""
        )
        return connection.execute(sql, parameters)


def test_a_level_holds_until_the_next_sample_and_a_short_peak_is_kept():
    curve = memory_curve(Tables(), RankChoice("job", 0))
    assert curve.slice_ns == 10
    assert curve.allocated_bytes == [10] * 100 + [99] + [20] * 199
    assert curve.reserved_bytes == [100] * SLICES


def test_a_rank_without_samples_has_an_empty_curve():
    assert memory_curve(Tables(), RankChoice("job", 1)).allocated_bytes == []
