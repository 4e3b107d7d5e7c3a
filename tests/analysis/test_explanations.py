"""What lies behind a slow rank: its kernels, its host's operators, or its frequency."""

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.explanations import (
    frequency_falls,
    longer_host_operator,
    longer_kernels,
    operator_names,
)
from msprof_agent.analysis.findings import Operator
from tests.support.handmade import MS
from tests.support.handmade_tables import MergedJob
from tests.support.lockstep import even, job_of, lockstep


def test_a_frequency_is_the_mean_over_the_jobs_time_and_falls_from_3_percent():
    job = MergedJob(range(8), start_ns=100 * MS, end_ns=200 * MS)
    changes = [(0, 50, 10), (0, 90, 1000), (0, 175, 600), (1, 0, 969), (2, 0, 971)]
    for rank, time, mhz in [*changes, *((rank, 0, 1000) for rank in range(3, 8))]:
        job.add("stored_frequencies", run_id=rank, device_id=rank, time=time, mhz=mhz)
    assert frequency_falls(job.tables, job.info) == approx({0: 0.1, 1: 0.031})


def test_an_operator_with_no_name_is_shown_by_its_hash():
    job = MergedJob([0])
    known = job.name("MatMul")
    assert operator_names(job.tables, [known, 5, 0]) == {known: "MatMul", 5: "5", 0: "unnamed"}


def test_the_three_operators_with_the_most_excess_are_listed_with_all_their_calls_in_the_slow_steps():
    operators = ["A", "B", "A", "C", "D", "E"]
    times = even(ranks=3, steps=3, slots=[10] * 6)
    times[0, :, 0] = 8
    times[2] += [1, 5, 1, 1, 2, -1]
    work = lockstep(times, operators=operators)
    found = longer_kernels(job_of(work, operators).tables, work, 2, [0, 1], np.array([False, True, True]))
    expected = [("B", 30, 20), ("A", 44, 38), ("D", 24, 20)]
    assert found == [Operator(name, own * MS, usual * MS) for name, own, usual in expected]


def test_time_between_collectives_is_no_operator():
    times = even(ranks=2)
    times[1] *= 2
    work = lockstep(times, gaps_only=[0, 1])
    assert longer_kernels(job_of(work).tables, work, 1, [0], np.ones(4, bool)) == []


def host_operator(*ranks, excess_ms=30):
    """Each rank has the milliseconds of its operators, and the first is the slow one."""
    job = MergedJob(range(len(ranks)))
    for rank, operators in enumerate(ranks):
        for name, length in operators.items():
            job.add("stored_host_ops", run_id=rank, name=name, start=100, end=100 + length)
    job.add("stored_host_ops", run_id=0, name="before the slow steps", start=0, end=90)
    return longer_host_operator(
        job.tables, job.info, list(job.info.workers), (95 * MS, 500 * MS), excess_ms * MS
    )


def test_the_host_operator_is_held_against_the_peers_that_recorded_any():
    found = host_operator({"load": 40, "ProfilerStep#1": 99}, {"load": 4}, {"other": 1}, {})
    assert found == Operator("load", 40 * MS, 2 * MS)
    assert isinstance(found.peers_ns, int)


@pytest.mark.parametrize(("inner_ms", "name"), [(22, "inner"), (21.9, "outer")])
def test_an_inner_operator_is_the_answer_if_it_has_70_percent_of_the_outer_ones_excess(inner_ms, name):
    assert host_operator({"outer": 35, "inner": inner_ms}, {"outer": 5, "inner": 1}).name == name


def test_a_host_operator_must_explain_a_third_of_the_idle_time():
    assert host_operator({"load": 11}, {"load": 1}).name == "load"
    assert host_operator({"load": 10.9}, {"load": 1}) is None


def test_there_is_no_answer_if_nothing_took_longer_or_no_peer_recorded_anything():
    assert host_operator({"load": 1}, {"load": 2}) is None
    assert host_operator({"load": 40}, {}) is None


def test_the_inner_operator_is_the_shorter_one_whatever_its_name():
    assert host_operator({"a": 35, "b": 31}, {"a": 5, "b": 1}).name == "b"
