"""Each rank's steps are brought into line with its job's."""

from types import SimpleNamespace

import numpy as np
import pytest

from msprof_agent.job.steps import in_agreement, step_times
from msprof_agent.rank.steps import FoundBy, Steps, measure
from msprof_agent.simulate.job import Job
from tests.support.handmade import MS, GivenRanks, nanoseconds, trace
from tests.support.handmade_tables import MergedJob
from tests.support.stores import simulated

MARKS, PERIOD, WHOLE = FoundBy


def steps(found_by, *edges, first=0):
    return Steps(first + np.arange(len(edges) - 1), nanoseconds(edges), found_by)


def agreed(*ranks):
    found = in_agreement(dict(enumerate(ranks))).values()
    return [(own.found_by, own.numbers.tolist(), (own.edges / MS).tolist()) for own in found]


def test_no_ranks_agree():
    assert agreed() == []


def test_ranks_take_the_numbers_of_the_one_with_the_most_steps():
    late, early, leader = steps(PERIOD, 11, 21, 31), steps(PERIOD, -9, 1, 11), steps(PERIOD, 0, 10, 20, 30)
    assert agreed(late, early, leader) == [
        (PERIOD, [1, 2], [11, 21, 31]),
        (PERIOD, [-1, 0], [-9, 1, 11]),
        (PERIOD, [0, 1, 2], [0, 10, 20, 30]),
    ]


def test_a_step_takes_the_number_of_the_one_whose_middle_it_holds():
    leader = steps(MARKS, 0, 10, 20, 30, first=7)
    assert [agreed(leader, steps(PERIOD, start, start + 10))[1][1] for start in (5, 5.1)] == [[7], [8]]


def test_one_rank_with_marks_leads_and_ranks_with_marks_keep_theirs():
    ranks = (
        steps(PERIOD, 0, 10, 20, 30),
        steps(MARKS, 10, 20, first=7),
        steps(WHOLE, 10, 20),
        steps(WHOLE, 50, 60),
    )
    assert [numbers for _, numbers, _ in agreed(*ranks)] == [[6, 7, 8], [7], [7], [0]]
    assert agreed(steps(MARKS, 0, 10, 20), steps(MARKS, 0, 10, first=7))[1] == (MARKS, [7], [0, 10])


@pytest.mark.parametrize(("length", "keeps_its_own"), [(20, True), (19.9, False), (45, True), (45.1, False)])
def test_a_rank_whose_steps_differ_by_more_than_half_gets_the_leaders(length, keeps_its_own):
    own = steps(PERIOD, 30, 30 + length, 30 + 2 * length)
    _, _, edges = agreed(steps(MARKS, *range(0, 151, 30)), own)[1]
    assert (edges[1] == 30 + length) is keeps_its_own


def test_it_gets_those_of_them_that_it_covers():
    assert agreed(steps(MARKS, 0, 10, 20, 30, 40, first=7), steps(WHOLE, 9, 31))[1] == (
        PERIOD,
        [8, 9],
        [10, 20, 30],
    )


def test_a_rank_that_took_a_layer_for_the_step_does_not_lead():
    layers = steps(PERIOD, *range(0, 21, 2))
    assert agreed(layers, steps(PERIOD, 0, 10, 20)) == [(PERIOD, [0, 1], [0, 10, 20])] * 2


def test_a_period_that_under_half_of_the_ranks_show_is_dropped():
    periodic = steps(PERIOD, 1, 10, 19, 28)
    whole = steps(WHOLE, 0, 28)
    assert agreed(periodic, whole, whole) == [(WHOLE, [0], [1, 28]), *[(WHOLE, [0], [0, 28])] * 2]
    assert [found_by for found_by, _, _ in agreed(periodic, whole)] == [PERIOD, PERIOD]


def table(*ranks, sums=()):
    """Each rank is its trace and its own steps. A row is given with its times in milliseconds."""
    job = MergedJob(range(4))
    for rank, step, compute, exposed, overlapped, idle in sums:
        parts = {"compute": compute, "exposed_comm": exposed, "overlapped": overlapped, "idle": idle}
        job.add("stored_step_sums", run_id=rank, step=step, **parts)
    given = GivenRanks([own for own, _ in ranks])
    own_steps = {own.rank: measure(own, its_steps) for own, its_steps in ranks}
    rows = step_times(
        job.tables, "job", SimpleNamespace(own_steps=own_steps.copy, traces=given.traces)
    ).to_pylist()
    in_ms = [
        [value and value / MS if "_ns" in name else value for name, value in row.items()] for row in rows
    ]
    return in_ms, given.read


def test_the_table_has_each_ranks_agreed_steps_and_only_a_rank_whose_edges_moved_is_read_again():
    leader = trace(3, [(0, 4), (10, 15)], [(3, 7)]), steps(MARKS, 0, 10, 20, first=7)
    renumbered = trace(1, [], [(10, 20)]), steps(PERIOD, 10, 20)
    moved = trace(2, [(0, 12)]), steps(WHOLE, 0, 20)
    assert table(leader, renumbered, moved) == (
        [
            ["job", 1, 8, 10, 20, None, None, None, None, "period"],
            ["job", 2, 7, 0, 10, 10, 0, 0, 0, "period"],
            ["job", 2, 8, 10, 20, 2, 0, 0, 8, "period"],
            ["job", 3, 7, 0, 10, 4, 3, 1, 3, "marks"],
            ["job", 3, 8, 10, 20, 5, 0, 0, 5, "marks"],
        ],
        {2},
    )


def test_a_job_with_no_steps_has_no_rows():
    assert table() == ([], set())


def test_huaweis_sums_serve_a_rank_with_no_kernels_and_end_with_its_collectives():
    sums = [(rank, step, 5, 3, 1, 2) for rank in range(4) for step in (7, 8)]
    with_kernels = trace(0, [(100, 130)]), steps(MARKS, 100, 130)
    same_steps = trace(1, [], [(100, 130)]), steps(MARKS, 100, 115, 130)
    other_steps = trace(2, [], [(100, 130)]), steps(MARKS, 100, 110, 120, 130)
    rows, _ = table(with_kernels, same_steps, other_steps, sums=sums)
    assert [row[1:5] for row in rows] == [
        [0, 0, 100, 130],
        [1, 7, 105, 115],
        [1, 8, 120, 130],
        [2, 7, 110, 120],
        [2, 8, 120, 130],
        [3, 7, 0, 10],
        [3, 8, 10, 20],
    ]
    assert rows[-1][5:] == [5, 3, 1, 2, "marks"]


@pytest.mark.whole_job
def test_the_period_gives_the_same_steps_as_the_marks(tmp_path):
    sql = "SELECT * EXCLUDE (job, step, found_by) FROM step_times ORDER BY rank, step"
    fields = {"shape": "fsdp", "nodes": 1, "devices": 2, "steps": 4, "start_ns": 1_760_000_000 * 10**9}
    bare = simulated(tmp_path, Job(**fields), "bare")
    marked = simulated(tmp_path, Job(**fields, framework=True), "marked")
    assert bare.column("SELECT DISTINCT found_by FROM step_times") == ["period"]
    assert marked.column("SELECT DISTINCT found_by FROM step_times") == ["marks"]
    assert len(bare.rows(sql)) == 8
    assert bare.rows(sql) == [pytest.approx(row, rel=0, abs=100) for row in marked.rows(sql)]


def test_the_last_of_three_stated_steps_ends_with_the_collectives():
    rows, _ = table(
        (trace(0, [], [(100, 130)]), steps(MARKS, 0, 130)), sums=[(0, step, 5, 3, 1, 2) for step in range(3)]
    )
    assert [row[4] for row in rows] == [110, 120, 130]
