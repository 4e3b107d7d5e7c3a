"""Which rows are a rank's, and how they become its trace. Times are given in milliseconds."""

from msprof_agent.rank.reading import RankSource, operator_roles, read_traces
from tests.support.handmade import milliseconds
from tests.support.handmade_tables import MS, MergedJob, Rows, hashed, op


def trace_of(rows, run_id=0, device=0, is_only_device=True, clock_ms=0):
    [trace] = read_traces(
        rows.tables, [RankSource(5, run_id, device, is_only_device, clock_ms * MS)]
    ).values()
    assert trace.rank == 5
    return trace


def test_kernels_come_in_the_order_of_their_starts_on_the_clock_that_was_asked_for():
    job = MergedJob([0, 1])
    job.kernel(0, "Mul", 14, 15)
    job.kernel(0, "Add", 11, 13, launch=10)
    job.kernel(0, "Unfinished", 16, None)
    job.kernel(1, "Other", 11, 12)
    trace = trace_of(job, clock_ms=10)
    assert trace.kernels.operator.tolist() == [hashed("Add"), hashed("Mul")]
    assert milliseconds(trace.kernels.start) == [1, 4]
    assert milliseconds(trace.kernels.end) == [3, 5]
    assert milliseconds(trace.kernels.launch) == [0, 4]
    assert (len(trace.comm), trace.marks, trace.handovers) == (0, None, None)


def test_a_rank_with_nothing_measured_has_no_trace():
    job = MergedJob([0])
    job.member(0, op(launch=1))
    assert read_traces(job.tables, [RankSource(0, 0, 0, True)]) == {}
    assert read_traces(job.tables, []) == {}


def test_only_an_operation_that_needs_every_member_says_so():
    job = MergedJob([0])
    job.member(0, op(0, 1, name="hcom_allReduce_", bytes=8), op(1, 2, name="hcom_broadcast_"))
    job.member(0, op(2, 3, name="hcom_allReduce_"), group="h", fused=True)
    comm = trace_of(job).comm
    assert comm.needs_all.tolist() == [True, False, False]
    assert comm.bytes.tolist() == [8, 0, 0]
    assert list(zip(comm.member, comm.own_seq, strict=True)) == [(0, 0), (0, 1), (1, 0)]
    assert len(set(comm.label)) == 3
    assert len(trace_of(job).kernels) == 0


def test_with_no_stream_a_group_is_one_lane_and_its_sends_and_its_receives_are_one_each():
    job = MergedJob([0])
    job.member(0, op(0, 1, name="allReduce"), op(1, 2, name="broadcast"), op(2, 3, stream_id=9))
    job.member(0, op(3, 4, name="send"), op(4, 5, name="receive"), op(5, 6, name="send"), p2p=True)
    reduce, broadcast, on_stream, send, receive, second_send = trace_of(job).comm.lane
    assert (reduce, on_stream, send) == (broadcast, 9, second_send)
    assert len({reduce, send, receive}) == 3


def test_a_member_that_names_no_device_belongs_to_a_device_only_if_that_is_its_runs_only_one():
    rows = Rows()
    rows.add("stored_rank_members", member=1, run_id=0, p2p=False, group="g")
    rows.add("stored_rank_ops", member=1, own_seq=0, start=0, end=1)
    assert len(trace_of(rows, device=3).comm) == 1
    assert len(trace_of(rows, device=None, is_only_device=False).comm) == 1
    assert read_traces(rows.tables, [RankSource(0, 0, 3, is_only_device=False)]) == {}


def test_marks_on_the_device_overrule_those_on_the_host():
    job = MergedJob([0])
    job.kernel(0, "Add", 0, 1)
    job.add("stored_step_marks", run_id=0, step=7, start=0, end=9, on_device=False)
    job.add("stored_step_marks", run_id=0, step=8, start=2, end=4, on_device=True)
    job.add("stored_handovers", run_id=0, start=3, end=4, requested=1)
    trace = trace_of(job, clock_ms=1)
    assert (trace.marks.step.tolist(), milliseconds(trace.marks.start)) == ([8], [1])
    assert milliseconds(trace.handovers.requested) == [0]


def test_roles_show_in_names():
    rows = Rows()
    adam, _, attention = map(rows.name, ("ApplyAdamW", "Lambda", "FlashAttentionScore"))
    roles = operator_roles(rows.tables)
    assert (roles.optimizer.tolist(), roles.attention.tolist()) == ([adam], [attention])
    assert roles.optimizer.dtype == roles.attention.dtype == "int64"
