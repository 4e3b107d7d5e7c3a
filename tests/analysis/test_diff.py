"""What `diff` calls a change."""

import pytest
from pytest import approx

from msprof_agent.analysis.diff import Amount, Change, Diff, Measure, changes_between, diff
from msprof_agent.errors import Error, UsageError
from tests.support.handmade_tables import MS, MergedJob, op

OPERATORS = Measure("operator", "call", "")
RANKS = Measure("rank", "step", "", side_by_side=True)


def changes(old, new, measure=OPERATORS):
    amounts = ({name: Amount(*amount) for name, amount in side.items()} for side in (old, new))
    return [(c.name, c.change, c.regression) for c in changes_between(*amounts, measure, 0.1)]


def test_means_are_compared_and_not_totals():
    assert changes({"a": (100, 10), "b": (100, 10)}, {"a": (300, 30), "b": (25, 2)}) == [("b", 0.25, True)]


def test_a_gain_is_a_change_but_no_regression():
    assert changes({"a": (100, 1)}, {"a": (50, 1)}) == [("a", -0.5, False)]


def test_a_large_change_in_a_tiny_operator_does_not_count():
    assert changes({"big": (1000, 1), "tiny": (1, 1)}, {"big": (1000, 1), "tiny": (5, 1)}) == []


def test_one_rank_of_many_is_weighed_against_one_rank():
    old = {str(rank): (100, 1) for rank in range(1000)}
    assert changes(old, old | {"7": (150, 1)}, RANKS) == [("7", 0.5, True)]


def test_a_name_that_came_or_went_is_listed_unless_the_whole_kind_was_not_recorded():
    assert changes({"a": (1, 1)}, {"b": (1, 1)}) == [("a", None, False), ("b", None, False)]
    assert changes({"a": (1, 1)}, {}) == []


def test_a_change_is_past_the_threshold_and_worth_a_hundredth_of_its_kind():
    assert changes({"a": (200, 2)}, {"a": (110, 1)}) == []
    assert changes({"a": (200, 2)}, {"a": (111, 1)}) == [("a", approx(0.11), True)]
    rest = {"rest": (980, 1)}
    assert changes({"a": (20, 2)} | rest, {"a": (15, 1)} | rest) == [("a", 0.5, True)]
    assert changes({"a": (20, 2)} | rest, {"a": (14.9, 1)} | rest) == []


def test_ranks_are_weighed_against_their_mean():
    old = {"small": (10, 1), "large": (990, 1)}
    assert changes(old, old | {"small": (15, 1)}, RANKS) == [("small", 0.5, True)]
    assert changes(old, old | {"small": (14.9, 1)}, RANKS) == []


def test_growth_from_nothing_has_no_share():
    assert changes({"a": (0, 1)}, {"a": (0.5, 1)}) == [("a", None, True)]
    assert changes({"a": (5, 1)}, {"a": (0, 1)}) == [("a", -1, False)]


def capture(name, kernels, *, compute=50, collective=10, transit=1, memory=100):
    job = MergedJob(range(2))
    job.step(0, 0, start=0, compute=compute, exposed_comm=10, idle=40)
    for operator, length in kernels.items():
        job.kernel(0, operator, 0, length)
    if collective:
        job.member(0, op(0, collective))
        job.add(
            "stored_rank_links", member=0, own_seq=0, peer=1, link="HCCS", bytes=2 * 10**6, transit=transit
        )
    job.add("stored_memory", run_id=0, device_id=0, time=0, allocated_bytes=memory)
    job.tables.capture = name
    return job.tables


def in_time(kind, name, per, before, after, change=None, regression=False):
    times = {"before_ns": before and before * MS, "after_ns": after and after * MS}
    return Change(
        kind=kind, name=name, per=per, **times, change=change and approx(change), regression=regression
    )


def test_regressions_come_first_by_size_and_the_summary_has_what_did_not_change_too():
    before = capture("a", {"MatMul": 10, "Gone": 5})
    after = capture("b", {"MatMul": 1, "New": 5}, compute=57, collective=15, transit=1.2, memory=200)
    compute = in_time("step", "compute", "step", 50, 57, 0.14)
    memory = {"kind": "memory", "name": "allocated", "per": "peak", "before_bytes": 100, "after_bytes": 200}
    assert diff(before, after, 0.1) == Diff(
        before="a",
        after="b",
        threshold=0.1,
        regressed=True,
        compared=9,
        changes=[
            Change(**memory, change=1, regression=True),
            in_time("collective", "allReduce among 2", "call", 10, 15, 0.5, True),
            in_time("link", "0 to 1 HCCS", "MB", 0.5, 0.6, 0.2, True),
            in_time("step", "compute", "step", 50, 57, 0.14, True),
            in_time("operator", "MatMul", "call", 10, 1, -0.9),
            in_time("operator", "Gone", "call", 5, None),
            in_time("operator", "New", "call", None, 5),
        ],
        summary=[
            compute,
            in_time("step", "exposed communication", "step", 10, 10, 0),
            in_time("step", "idle", "step", 40, 40, 0),
            in_time("step", "whole step", "step", 100, 107, 0.07),
            Change(**memory, change=1),
        ],
        before_job="job",
        after_job="job",
    )


def test_a_capture_has_not_regressed_against_itself_and_its_jobs_are_chosen_by_name():
    tables = capture("a", {"MatMul": 10})
    assert diff(tables, tables, 0.1, "job").regressed is False
    for names in ({"job": "other", "after_job": "job"}, {"after_job": "other"}):
        with pytest.raises(UsageError, match="no job named 'other'"):
            diff(tables, tables, 0.1, **names)


def test_captures_that_share_no_operator_or_collective_are_refused():
    with pytest.raises(Error) as error:
        diff(capture("a", {"MatMul": 10}), capture("b", {"Conv": 10}, collective=None), 0.1)
    assert str(error.value) == (
        "a and b share no timed operator or collective, so nothing was compared; "
        "give two captures of one program"
    )


def test_a_kernel_with_no_name_is_not_compared():
    tables = capture("a", {"MatMul": 10, None: 5})
    assert diff(tables, tables, 0.1).compared == 9
