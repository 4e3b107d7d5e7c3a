"""Now this rank and now that one stands idle. A usual step has 90 ms of kernels and a transfer of 10 ms."""

from dataclasses import replace

import numpy as np
import pytest

from msprof_agent.analysis.pauses import find_pauses, measure_pauses
from tests.support.handmade import MS, milliseconds
from tests.support.lockstep import case_of, even, job_of, lockstep


def pausing(pauses, steps=4, usual=0, **options):
    """`pauses` has milliseconds by rank and step."""
    host = np.full((4, steps), float(usual))
    for place, length in pauses.items():
        host[place] += length
    return lockstep(even(steps=steps), host=host, **options)


def examined(work, job=None):
    case = case_of(work, job)
    return find_pauses(case), case.notes


def test_ranks_that_pause_in_turn_are_one_finding_that_names_nobody():
    [finding], notes = examined(pausing({(0, 1): 40, (2, 3): 60, (3, 3): 10}))
    assert finding.summary == (
        "3 ranks in turn pause while the others wait, in 2 of 4 steps, and at worst rank 2 stood idle for "
        "60.0 ms in step 13; garbage collection or the data loader is the usual cause, "
        "so collect on all ranks "
        "in the same step and load further ahead: mending it would save 20% of the job's time, 25.0 ms a step"
    )
    assert (finding.kind, finding.ranks, finding.occurrences, finding.out_of) == ("pauses", [], 2, 4)
    assert [(shown.step, shown.ranks[0]) for shown in finding.evidence] == [(13, 2)]
    assert notes == []


@pytest.mark.parametrize(("collecting_ms", "certain"), [(50, True), (49, False)])
def test_garbage_collection_is_the_cause_if_it_was_seen_for_half_the_time(collecting_ms, certain):
    work = pausing({(0, 1): 40, (2, 3): 60})
    job = job_of(work)
    job.add("stored_host_ops", run_id=0, kind="gc", start=0, end=collecting_ms)
    job.add("stored_host_ops", run_id=0, kind="operator", start=0, end=99)
    [finding], _ = examined(work, job)
    assert ("; the hosts were collecting garbage, so" in finding.summary) is certain


@pytest.mark.parametrize(("transfer", "found"), [(717, 1), (720, 0)])
def test_pauses_must_cost_3_percent(transfer, found):
    findings, notes = examined(pausing({(0, 1): 40, (2, 3): 60}, transfer=transfer))
    assert (len(findings), notes) == (found, [])


def test_a_job_with_no_pause_has_no_finding():
    assert examined(pausing({})) == ([], [])


def test_one_rank_that_paused_gets_a_note():
    note = (
        "rank 2 stood idle for 60.0 ms in step 11; whether that recurs, and on whom, takes 16 steps to tell"
    )
    assert examined(pausing({(2, 1): 60})) == ([], [note])


def with_idle_times(work, **by_field):
    """Each field has milliseconds by rank and step."""
    for field, by_rank in by_field.items():
        for row, values in enumerate(by_rank):
            work.ranks[row] = replace(work.ranks[row], **{field: np.array(values) * MS})
    return replace(work, replay=None)


def test_pauses_in_a_single_step_get_a_note():
    idle = [[60], [40], [0], [0]]
    _, [note] = examined(with_idle_times(pausing({}, steps=1), host=idle, longest_gap=idle))
    assert note.endswith("in step 10; whether that recurs, and on whom, takes 8 steps to tell")


def test_the_waits_of_a_slow_host_are_no_pauses_but_those_of_a_slow_device_are():
    assert examined(pausing({(1, step): 60 for step in range(1, 4)})) == ([], [])
    times = even()
    times[1] *= 2
    assert len(examined(lockstep(times, host=np.diag([0, 60, 0, 0])))[1]) == 1


def paused_ms(work):
    return milliseconds(measure_pauses(work)[0])


def test_a_pause_is_what_exceeds_the_usual_wait_by_4_percent_of_the_step():
    assert paused_ms(pausing({(0, 1): 4, (0, 2): 3.9}, usual=10)) == [0, 4, 0, 0]


def test_the_usual_wait_is_the_lower_quartile_of_the_steps_after_the_first():
    idle = [[0, 10, 50], [0, 20, 20], [0, 30, 30], [0, 30, 10.5]]
    work = with_idle_times(pausing({}, steps=3), host=idle, longest_gap=idle)
    assert paused_ms(work) == [0, 0, 39.5]


def test_a_pause_that_all_ranks_take_together_is_none():
    assert paused_ms(pausing({(rank, 1): 50 for rank in range(4)} | {(0, 1): 70})) == [0, 20, 0, 0]


def test_each_stage_has_its_own_usual_wait():
    waits = {(rank, step): 30 for rank in (0, 1) for step in range(4)}
    assert paused_ms(pausing(waits, stages=[0, 0, 1, 1])) == [0, 0, 0, 0]


def test_a_pause_is_longer_than_the_hosts_pace_explains():
    work = with_idle_times(pausing({(0, 1): 20, (0, 2): 21}), shortest_stop_ns=[20])
    assert paused_ms(work) == [0, 0, 21, 0]


def test_a_quarter_of_a_pause_must_come_in_one_piece():
    work = with_idle_times(pausing({(0, 1): 40, (0, 2): 40}), longest_gap=[[0, 10, 9.9, 0]])
    assert paused_ms(work) == [0, 40, 0, 0]


def test_a_pause_can_hide_behind_a_longer_wait_for_data():
    work = with_idle_times(pausing({(0, 1): 40, (0, 2): 41}, usual=40), longest_gap=[[0, 40, 40, 40]])
    assert paused_ms(work) == [0, 40, 0, 0]


def test_a_pause_is_mended_on_its_own_rank_only():
    work = pausing({(0, 1): 40, (2, 3): 60, (1, 1): 3})
    [finding], _ = examined(work)
    assert finding.cost_ns == (37 + 60) * MS
