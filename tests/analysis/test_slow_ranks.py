"""A suspect that holds the job back becomes a finding, with its cause and its price.

A healthy step has 90 ms of kernels and a transfer of 10 ms.
"""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.findings import Operator
from msprof_agent.analysis.slow_ranks import find_slow_ranks
from tests.support.handmade import MS
from tests.support.lockstep import case_of, even, job_of, lockstep


def slowed(factors, since=0, **shape):
    times = even(**shape)
    for rank, factor in factors.items():
        times[rank, since:] *= factor
    return times


def waiting(waits, usual=0, ranks=4):
    """Rank 1 has these waits for its host, and the others the usual one."""
    host = np.full((ranks, len(waits)), usual, float)
    host[1] = waits
    return lockstep(even(ranks, len(waits)), host=host)


def examined(work, **options):
    case = case_of(work, **options)
    return find_slow_ranks(case), case.notes


def named(work, **options):
    return [finding.ranks for finding in examined(work, **options)[0]]


def test_a_healthy_job_has_no_finding_and_no_note():
    assert examined(lockstep(even())) == ([], [])


def test_a_slow_device_is_named_explained_priced_and_shown():
    [finding], notes = examined(lockstep(slowed({1: 2})))
    assert finding.summary == (
        "rank 1 (n0, device 1) computes 100% longer than its peers in 4 of 4 steps; "
        "these operators took longer: MatMul +200.0 ms, Attention +120.0 ms, Adam +40.0 ms; "
        "mending it would save 47% of the job's time, 90.0 ms a step"
    )
    assert (finding.kind, finding.ranks, finding.cause, finding.since_step) == (
        "slow_rank",
        [1],
        "kernels",
        None,
    )
    assert (finding.slowdown, finding.cost_share) == approx((1, 90 / 190))
    assert (finding.occurrences, finding.out_of, notes) == (4, 4, [])
    assert finding.operators[0] == Operator("MatMul", 400 * MS, 200 * MS)
    assert [shown.ranks for shown in finding.evidence] == [[1, 0, 2, 3]] * 3


def test_a_fault_that_began_in_the_capture_has_its_step_and_its_evidence_from_there():
    [finding], _ = examined(lockstep(slowed({1: 2}, since=1)))
    assert "longer than its peers from step 11 on; " in finding.summary
    assert (finding.since_step, finding.occurrences) == (11, 3)
    assert [shown.step for shown in finding.evidence] == [11, 12, 13]


def test_a_rank_that_stalls_now_and_then_has_no_onset():
    times = even(steps=9)
    times[1, 1::2] *= 2
    [finding], _ = examined(lockstep(times))
    assert "longer than its peers in 4 of 9 steps; " in finding.summary
    assert finding.since_step is None


def test_a_single_step_is_called_so():
    [finding], _ = examined(lockstep(slowed({1: 2}, steps=1)))
    assert "longer than its peers in the one step that was captured; " in finding.summary


def test_a_fall_in_frequency_is_stated():
    case = case_of(lockstep(slowed({1: 2})))
    case.frequency_falls = {1: 0.5}
    [finding] = find_slow_ranks(case)
    assert "4 steps; its frequency is 50% below theirs; these operators" in finding.summary


def test_with_no_kernels_the_cause_is_left_open():
    [finding], _ = examined(lockstep(slowed({1: 2}), gaps_only=range(4)))
    assert finding.summary.startswith(
        "rank 1 (n0, device 1) takes 100% longer than its peers in 4 of 4 steps; "
        "no operator times were captured to tell a slow device from more work; mending"
    )
    assert finding.cause is None


def test_all_ranks_of_a_node_are_one_finding_with_their_mean_slowdown():
    [finding], _ = examined(lockstep(slowed({3: 1.4, 4: 2.1, 5: 1.3}, ranks=6)), per_node=3)
    assert (finding.kind, finding.ranks, finding.slowdown) == ("slow_node", [3, 4, 5], approx(0.6, rel=1e-4))
    assert finding.summary.startswith("node n1 (ranks 3-5) computes 60% longer than its peers")
    assert finding.operators[0] == Operator("MatMul", 280 * MS, 200 * MS)


def test_two_slow_ranks_hide_each_other_so_their_joint_cost_is_given_too():
    findings, _ = examined(lockstep(slowed({0: 1.6, 2: 2})))
    assert [(finding.ranks, finding.cost_share) for finding in findings] == [
        ([2], approx(36 / 190)),
        ([0], 0),
    ]
    assert findings[1].summary.endswith("0 ns a step, and 47% together with the other slow ranks")
    assert [finding.evidence[0].ranks[0] for finding in findings] == [2, 0]


@pytest.mark.parametrize(("lesser", "given"), [(1.064, True), (1.062, False)])
def test_the_joint_cost_is_given_if_it_is_three_points_more(lesser, given):
    findings, _ = examined(lockstep(slowed({0: lesser, 2: 2})))
    assert ("together" in findings[0].summary) is given


def test_with_no_replay_slow_ranks_are_named_with_no_price():
    findings, _ = examined(replace(lockstep(slowed({0: 1.5, 2: 2})), replay=None))
    assert [finding.summary.rpartition("; ")[2] for finding in findings] == ["its cost is unknown"] * 2


@pytest.mark.parametrize(("transfer", "expected"), [(17_700, [[1]]), (17_900, [])])
def test_a_rank_must_cost_half_a_percent(transfer, expected):
    findings, notes = examined(lockstep(slowed({1: 2}), transfer=transfer))
    assert [finding.ranks for finding in findings] == expected
    assert notes == ["rank 1 took longer than usual, but held nobody up"] * (not expected)


def test_a_slow_rank_of_a_light_stage_gets_a_note_beside_one_that_matters():
    times = even(ranks=6)
    times[3:, :, 0] = 500
    times[0] *= 3
    times[4] *= 1.2
    findings, notes = examined(lockstep(times, stages=[0, 0, 0, 1, 1, 1]))
    assert [finding.ranks for finding in findings] == [[4]]
    assert notes == ["rank 0 took longer than usual, but held nobody up"]


def test_past_the_eighth_a_slow_rank_is_only_named():
    factors = {rank: 3 - rank / 10 for rank in range(9)}
    findings, _ = examined(lockstep(slowed(factors, ranks=16, steps=3)), per_node=16)
    assert [finding.cost_share is not None for finding in findings] == [True] * 8 + [False]
    assert findings[8].summary == "rank 8 (n0, device 8) computes 120% longer than its peers in 3 of 3 steps"


def test_one_blatantly_slow_step_gets_a_note():
    times = even(ranks=8, steps=8)
    times[3, 5] *= 2
    assert examined(lockstep(times)) == (
        [],
        [
            "all kernels of rank 3 (n0, device 3) took 100% longer in step 15; "
            "capture 16 steps or more to tell whether that recurs"
        ],
    )


def test_a_slow_host_is_named_with_its_idle_time_and_the_first_step_does_not_count_as_healthy():
    [finding], _ = examined(waiting([0, 45, 45, 45]))
    assert finding.summary == (
        "rank 1 (n0, device 1) is held up by its host and takes 50% longer than its peers in 3 of 4 steps; "
        "the device sat idle 45.0 ms longer in a step; mending it would save 25% of the job's time, "
        "33.8 ms a step"
    )
    assert (finding.cause, finding.since_step, finding.operators) == ("host", None, [])


def test_a_host_that_is_slow_in_a_single_step_has_no_onset():
    work = lockstep(even(steps=1))
    work.ranks[1] = replace(work.ranks[1], host=np.array([45 * MS]))
    [finding], _ = examined(replace(work, replay=None))
    assert (finding.cause, finding.since_step) == ("host", None)


def test_a_slow_host_is_explained_by_its_launches_and_by_what_it_did_in_the_slow_steps():
    work = waiting([0, 0, 50, 50, 50], usual=0)
    work.ranks[1] = replace(work.ranks[1], late_launch_share=0.5)
    job = job_of(work)
    spans = [(1, "load", 200, 240), (1, "load", 500, 540), (0, "load", 200, 210), (1, "early", 0, 200)]
    for rank, name, start, end in spans:
        job.add("stored_host_ops", run_id=rank, name=name, start=start, end=end)
    [finding], _ = examined(work, job=job)
    assert (
        "from step 12 on; the device sat idle 50.0 ms longer in a step, waiting for launches, "
        "and the host spent 70.0 ms more in load; "
    ) in finding.summary
    assert finding.operators == [Operator("load", 80 * MS, 10 * MS)]


@pytest.mark.parametrize(
    ("usual", "excess", "expected"),
    [
        pytest.param(39, 10, [[1]], id="peers idle for under 3%"),
        pytest.param(41, 10, [], id="peers idle and it costs under 1%"),
        pytest.param(41, 14, [[1]], id="peers idle but it costs 1%"),
    ],
)
def test_where_peers_idle_too_a_slow_host_must_cost_one_percent(usual, excess, expected):
    host = np.tile([0.0, usual, usual, usual], (4, 1))
    host[1, 1:] += excess
    assert named(lockstep(even(), host=host, transfer=872)) == expected


def test_a_slow_device_is_named_from_half_a_percent_even_where_its_peers_idle():
    assert named(lockstep(slowed({1: 1.1}), host=60, transfer=850)) == [[1]]


def test_a_node_of_two_ranks_is_a_slow_node_beside_a_slow_rank_of_another():
    findings, _ = examined(lockstep(slowed({0: 2, 1: 2, 2: 1.5}, ranks=8)), per_node=2)
    assert [(finding.kind, finding.ranks) for finding in findings] == [
        ("slow_node", [0, 1]),
        ("slow_rank", [2]),
    ]


def test_only_the_idle_time_beyond_that_of_the_peers_is_stated():
    [finding], _ = examined(waiting([0, 55, 55, 55], usual=[0, 10, 10, 10]))
    assert "the device sat idle 45.0 ms longer in a step" in finding.summary


def test_earlier_notes_are_kept():
    case = case_of(lockstep(slowed({1: 2})))
    case.notes.append("earlier")
    find_slow_ranks(case)
    assert case.notes == ["earlier"]
