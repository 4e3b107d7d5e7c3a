"""One stage has more work than the others. Stages have two ranks, and a healthy one computes for 90 ms."""

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.findings import Operator
from msprof_agent.analysis.stage_imbalance import find_stage_imbalance
from tests.support.handmade import MS
from tests.support.lockstep import case_of, even, lockstep


def pipeline(extra_ms, stages=3, **options):
    """The last stage's matrix products take so much longer in each step."""
    times = even(ranks=2 * stages, steps=len(extra_ms))
    times[-2:, :, 0] += extra_ms
    return lockstep(times, stages=[rank // 2 for rank in range(2 * stages)], **options)


def examined(work, **options):
    case = case_of(work, **options)
    return find_stage_imbalance(case), case.notes


def test_the_heavy_stage_is_named_explained_priced_and_shown():
    [finding], notes = examined(pipeline([45] * 4, transfer=15))
    assert finding.summary == (
        "stage 2 (ranks 4-5) computes 135.0 ms in a step, 50% more than the other stages; "
        "give it fewer layers: mending it would save 20% of the job's time, 30.0 ms a step"
    )
    assert (finding.kind, finding.ranks, finding.slowdown, notes) == ("stage_imbalance", [4, 5], 0.5, [])
    assert (finding.occurrences, finding.out_of) == (4, 4)
    assert finding.operators == [Operator("MatMul", 380 * MS, 200 * MS)]
    assert [shown.ranks for shown in finding.evidence] == [[4, 0, 1, 2]] * 3


def test_it_occurs_in_the_steps_in_which_the_stage_is_above_the_mean():
    [finding], _ = examined(pipeline([0, *[45] * 7], stages=2))
    assert (finding.occurrences, finding.out_of) == (7, 8)


def test_a_stage_that_lies_on_one_node_of_several_may_be_a_slow_node():
    [finding], _ = examined(pipeline([45] * 4, stages=2), per_node=2)
    assert finding.summary.endswith("a step; if the layers are even, check its node, n1")
    [finding], _ = examined(pipeline([45] * 4, stages=2), per_node=1)
    assert finding.summary.endswith("a step")


@pytest.mark.parametrize(("extra_ms", "found"), [(4.51, 1), (4.49, 0)])
def test_a_stage_must_have_5_percent_more(extra_ms, found):
    assert len(examined(pipeline([extra_ms] * 2, transfer=1))[0]) == found


@pytest.mark.parametrize(("mean_ms", "found"), [(35.1, 1), (34.9, 0)])
def test_its_excess_must_be_three_and_a_half_standard_errors(mean_ms, found):
    # Five steps that deviate by 20 as a standard deviation give an error of 10.
    assert len(examined(pipeline(mean_ms + np.array([-30, -10, 0, 10, 30])))[0]) == found
    assert len(examined(pipeline(mean_ms + np.array([-10, 10])))[0]) == found


def test_one_step_is_enough():
    assert len(examined(pipeline([45]))[0]) == 1


@pytest.mark.parametrize(("transfer", "found"), [(864, 1), (866, 0)])
def test_balancing_must_save_3_percent_or_else_there_is_a_note(transfer, found):
    findings, notes = examined(pipeline([45] * 2, transfer=transfer))
    note = (
        "stage 2 computes 50% more than the other stages, "
        "but balancing them would save little while the job is otherwise as it is"
    )
    assert (len(findings), notes) == (found, [note] * (1 - found))


@pytest.mark.parametrize(("extra_ms", "notes"), [(9.01, 1), (8.99, 0)])
def test_that_note_takes_a_tenth_more(extra_ms, notes):
    assert len(examined(pipeline([extra_ms] * 2, transfer=1000))[1]) == notes


def test_a_slow_device_does_not_make_its_stage_heavy_or_its_work_seem_to_vary():
    times = even(ranks=6, steps=4)
    times[5, 2:] *= 4
    assert examined(lockstep(times, stages=[0, 0, 0, 1, 1, 1])) == ([], [])
    times[3:, :, 0] *= 1.9
    [finding], _ = examined(lockstep(times, stages=[0, 0, 0, 1, 1, 1]))
    assert finding.slowdown == approx(0.5)


def test_a_job_with_one_stage_or_with_a_stage_that_is_half_timed_has_none():
    assert examined(pipeline([45] * 4, stages=1)) == ([], [])
    assert examined(pipeline([45] * 4, gaps_only=[0])) == ([], [])


def test_stages_whose_compute_may_hide_in_collectives_are_not_compared():
    work = pipeline([45] * 4, gaps_only=[0, 1])
    [finding], _ = examined(work)
    assert finding.operators == []
    work.replay = None
    assert examined(work) == ([], [])


def test_steps_that_are_long_on_all_stages_do_not_make_the_excess_uncertain():
    times = even(ranks=2)
    times[:, ::2] *= 5
    times[1, :, 0] *= 1.9
    [finding], _ = examined(lockstep(times, stages=[0, 1]))
    assert (finding.ranks, finding.occurrences) == ([1], 4)
