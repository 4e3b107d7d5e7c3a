"""Each rank's steps, and where their time goes."""

import numpy as np
import pytest

from msprof_agent.job.steps import in_agreement
from msprof_agent.rank.steps import FoundBy, Steps, measure, steps_from_marks
from msprof_agent.rank.traces import Handovers, Marks
from msprof_agent.simulate.job import Job
from tests.support.handmade import MS, trace
from tests.support.stores import simulated


def test_the_parts_of_a_step_add_up():
    rank = trace(0, kernels=[(0, 4), (7, 9)], collectives=[(2, 6)])
    rows = measure(rank, Steps(np.array([0]), np.array([0, 10 * MS]), FoundBy.WHOLE)).rows
    assert (rows.compute / MS, rows.overlapped / MS, rows.idle / MS) == (6, 2, 2)


def test_a_kernel_belongs_to_the_step_that_asked_for_it_however_late_it_runs():
    rank = trace(0, kernels=[(5, 9), (12, 16), (20, 24)], launches=[1, 11, 13])
    marks = Marks(np.array([0, 10]) * MS, np.array([10, 20]) * MS, np.array([7, 8]), np.zeros(2, bool))
    queue = Handovers(np.array([11 * MS]), np.array([12 * MS]), requested=np.array([2 * MS]))
    steps = steps_from_marks(rank, marks, queue)
    assert steps.numbers.tolist() == [7, 8]
    assert (steps.edges / MS).tolist() == [5, 16, 24]


def test_ranks_agree_on_the_numbers_and_the_length_of_steps():
    def steps(*edges):
        return Steps(np.arange(len(edges) - 1), np.array(edges), FoundBy.PERIOD)

    agreed = in_agreement({0: steps(0, 10, 20, 30), 1: steps(11, 21, 31), 2: steps(*range(0, 31, 2))})
    assert agreed[1].numbers.tolist() == [1, 2]
    assert agreed[2].edges.tolist() == [0, 10, 20, 30]


def test_the_period_gives_the_same_steps_as_the_marks(tmp_path):
    sql = "SELECT * EXCLUDE (job, step, found_by) FROM step_times ORDER BY rank, step"
    fields = {"shape": "fsdp", "nodes": 1, "devices": 2, "steps": 4, "start_ns": 1_760_000_000 * 10**9}
    bare = simulated(tmp_path, Job(**fields), "bare")
    marked = simulated(tmp_path, Job(**fields, framework=True), "marked")
    assert bare.column("SELECT DISTINCT found_by FROM step_times") == ["period"]
    assert marked.column("SELECT DISTINCT found_by FROM step_times") == ["marks"]
    assert len(bare.rows(sql)) == 8
    assert bare.rows(sql) == [pytest.approx(row, rel=0, abs=100) for row in marked.rows(sql)]
