"""Each reduced table, from a few rows. Times are given in milliseconds."""

from msprof_agent.rank.sums import SUMS
from tests.support.handmade_tables import MS, MergedJob, Rows, hashed, op


def summed(rows, table, *columns):
    [one] = [one for one in SUMS if one.table.name == table]
    return {tuple(map(_hashable, map(row.get, columns))) for row in one.of(rows.tables).to_pylist()}


def _hashable(value):
    return frozenset(value) if isinstance(value, list) else value


def test_a_table_whose_source_is_absent_is_empty_and_has_its_columns():
    for one in SUMS:
        assert one.of(Rows().tables) == one.table.schema.empty_table()


def test_kernels_are_summed_by_run_and_by_type_or_else_by_name():
    job = MergedJob([0, 1])
    job.kernel(0, "MatMul", 0, 2, name="first", core="AI_CORE")
    job.kernel(0, "MatMul", 2, 5, name="second", core="AI_CPU")
    job.kernel(0, "MatMul", 5, 9, kind="copy")
    job.kernel(1, None, 0, 1, name="first", core="AI_CORE")
    assert summed(
        job, "operator_sums", "run_id", "operator", "calls", "total_ns", "longest_ns", "on_ai_cpu"
    ) == {
        (0, hashed("MatMul"), 2, 5 * MS, 3 * MS, True),
        (1, hashed("first"), 1, 1 * MS, 1 * MS, False),
    }


def test_own_time_is_that_in_which_the_device_was_in_no_operation_of_any_group():
    job = MergedJob([0])
    first = job.member(0, op(0, 10, bytes=1), op(20, 21, bytes=2, name="broadcast"), op(launch=22))
    second = job.member(0, op(4, 6), op(13, 15), group="h")
    kinds = frozenset(map(hashed, ("allReduce", "broadcast")))
    assert summed(
        job, "member_sums", "member", "calls", "timed", "total_ns", "own_ns", "bytes", "op_name_hashes"
    ) == {
        (first, 3, 2, 11 * MS, 5 * MS, 3, kinds),
        (second, 2, 2, 4 * MS, 3 * MS, None, frozenset([hashed("allReduce")])),
    }


def test_bytes_with_no_time_are_counted_apart():
    rows = Rows()
    link = {"member": 1, "peer": 2, "link": "HCCS", "pulled": False}
    rows.add("stored_rank_links", bytes=10, transit=1, **link)
    rows.add("stored_rank_links", bytes=5, **link)
    assert summed(rows, "link_sums", "bytes", "timed_bytes", "transit_ns") == {(15, 10, MS)}


def test_the_peers_of_sends_come_from_their_waits_their_transfers_and_their_tasks():
    job = MergedJob([0, 1, 2])
    sends = job.member(0, op(0, 1, waited_for=1), op(1, 2), op(2, 3), p2p=True)
    job.member(0, op(3, 4, waited_for=1))
    job.add("stored_rank_links", member=sends, own_seq=1, peer=1)
    job.add("stored_rank_tasks", member=sends, own_seq=2, peer=2)
    assert summed(job, "p2p_peers", "member", "peer", "own_seqs") == {
        (sends, 1, frozenset([0, 1])),
        (sends, 2, frozenset([2])),
    }
