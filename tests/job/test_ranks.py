"""A job's ranks on its clock, from what was stored or else from their traces. Times are in milliseconds."""

import pyarrow as pa

from msprof_agent.job.ranks import JobRanks
from msprof_agent.model.reduced import REDUCTIONS
from msprof_agent.rank.packing import pack
from msprof_agent.rank.period import PeriodFinder
from msprof_agent.rank.steps import find_steps, measure
from msprof_agent.rank.traces import concatenate
from msprof_agent.rank.work import reduce_trace
from tests.support.handmade import milliseconds, nanoseconds, trace
from tests.support.handmade_tables import OPS_PER_MEMBER, MergedJob, op


def ranks_of(job, *stored):
    job.tables.declare("stored_reductions", lambda: pa.Table.from_pylist(list(stored), REDUCTIONS.schema))
    return JobRanks(job.tables, "job")


def stored_row(rank, kernel):
    own = trace(0, [kernel])
    steps = measure(own, find_steps(own, PeriodFinder(nanoseconds([]))))
    return {
        "run_id": rank,
        "device_id": rank,
        "steps": pack(steps),
        "work": pack(reduce_trace(own, steps.rows)),
    }


def test_stored_steps_serve_and_only_a_rank_that_has_no_row_is_read():
    job = MergedJob([0, 1, 2], clocks={0: 10, 1: 100})
    for rank in range(3):
        job.kernel(rank, "Add", 101, 103)
    strangers = stored_row(0, (0, 1)) | {"device_id": 7}
    steps = ranks_of(job, strangers, stored_row(0, (12, 15)), {"run_id": 2, "device_id": 2}).own_steps()
    assert {rank: milliseconds(own.rows.edges) for rank, own in steps.items()} == {0: [2, 5], 1: [1, 3]}


def test_a_stored_reduction_takes_its_ranks_number_and_clock():
    job = MergedJob([3, 4], clocks={3: 10})
    [reduction] = ranks_of(job, stored_row(3, (12, 15)), {"run_id": 4, "device_id": 4}).stored_reductions()
    assert (reduction.work.rank, milliseconds(reduction.graph.start)) == (3, [2])


def test_a_trace_is_read_once_until_it_is_forgotten():
    job = MergedJob([0, 1])
    job.kernel(0, "Add", 1, 2)
    ranks = ranks_of(job)
    first = ranks.traces([1, 0])
    assert list(first) == [0]
    assert ranks.traces([0])[0] is first[0]
    ranks.forget_traces()
    assert ranks.traces([0])[0] is not first[0]


def test_operations_get_the_ids_and_the_pairs_that_the_public_view_gives_them():
    job = MergedJob([0, 1])
    job.member(0, op(0, 1), op(2, 3))
    job.member(1, op(2, 3), shift=1)
    job.member(1, op(4, 5), group="h", judged=False)
    send = job.member(0, op(6, 7, name="send"), op(8, 9, name="send"), p2p=True)
    receive = job.member(1, op(8, 9, name="receive"), p2p=True)
    job.pair((send, 1), (receive, 0))
    ranks = ranks_of(job)

    comm = ranks.paired(concatenate([own.comm for own in ranks.traces([0, 1]).values()]))

    expected = job.tables.execute("SELECT op_id, pair_id, judged FROM aligned_ops ORDER BY rank, start_ns")
    assert list(zip(comm.op_id, comm.pair_id, comm.judged, strict=True)) == expected.fetchall()
    send_id, receive_id = send * OPS_PER_MEMBER + 1, receive * OPS_PER_MEMBER
    assert sorted(ranks.p2p_pairs().tolist()) == [[send_id, receive_id], [receive_id, send_id]]
