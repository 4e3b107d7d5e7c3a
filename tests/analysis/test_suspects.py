"""Ranks that take longer are sorted into slow devices, slow hosts, and those that have more work.

A healthy step has 90 ms of kernels and a transfer of 10 ms.
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis.scenario import Scenario
from msprof_agent.analysis.suspects import Lineup, Suspect, shown_by_launches
from tests.support.handmade import MS, milliseconds
from tests.support.lockstep import even, lockstep

MATMUL, ATTENTION, ADAM = range(3)


def lineup(work, nodes=None, **options):
    return Lineup(work, list(nodes or map(str, range(len(work.ranks)))), **options)


def verdicts(work, **options):
    """Each suspect's row, cause and slowdown, the slowest first."""
    suspects = lineup(work, **options).suspects
    return [(suspect.row, suspect.cause, round(suspect.slowdown, 3)) for suspect in suspects]


def slowed(factor, rows=1, slots=slice(None), **shape):
    times = even(**shape)
    times[rows, :, slots] *= factor
    return times


def hosts(*ranks):
    """The waits for the host of the first ranks, by step. The rest of four ranks have none."""
    return [*ranks, *[[0] * len(ranks[0])] * (4 - len(ranks))]


def changed(work, row, **fields):
    ranks = list(work.ranks)
    ranks[row] = replace(ranks[row], **fields)
    return replace(work, ranks=ranks)


def test_a_healthy_job_has_no_suspect():
    found = lineup(lockstep(even()))
    assert (found.suspects, found.unjudged, found.heavy(), found.worst_slow_step()) == ([], [], [], None)


def test_a_slow_device_is_a_suspect_from_its_onset_with_healthy_peers():
    times = even(steps=6)
    times[1, 2:] *= 1.5
    found = lineup(lockstep(times))
    [suspect] = found.suspects
    assert (suspect.row, suspect.cause, suspect.lasting, suspect.peers) == (1, "kernels", True, [0, 2, 3])
    assert suspect.steps.tolist() == [False, False, True, True, True, True]
    assert (suspect.slowdown, suspect.weight, suspect.head_start_ns) == approx((0.5, 2, 0), rel=1e-4)
    assert found.heavy() == []


def test_a_rank_with_one_longer_operator_is_heavy_unless_its_frequency_fell():
    work = lockstep(slowed(2, slots=ATTENTION))
    assert verdicts(work) == []
    assert [(outlier.row, outlier.size) for outlier in lineup(work).heavy()] == [(1, approx(30 / 90))]
    assert [verdict[:2] for verdict in verdicts(work, throttled={1})] == [(1, "kernels")]


def test_a_slow_host_can_be_heavy_too():
    found = lineup(lockstep(slowed(2, 0, ATTENTION), host=hosts([20] * 4)))
    assert [outlier.row for outlier in found.heavy()] == [suspect.row for suspect in found.suspects] == [0]


def test_a_rank_is_listed_once_with_its_weightier_cause_and_the_slowest_come_first():
    times = even(ranks=8)
    times[0] *= 1.1
    times[1] *= 1.2
    times[2] *= 1.3
    host = np.zeros((8, 4))
    host[0, 1:] = 54
    host[2, 1:] = 9
    assert verdicts(lockstep(times, host=host)) == [
        (0, "host", 0.6),
        (2, "kernels", 0.3),
        (1, "kernels", 0.2),
    ]


def test_few_slow_steps_in_a_job_whose_work_varies_could_be_luck():
    times = even(ranks=40, steps=4)
    times[:20, ::2] *= 0.9
    times[20:39, 1::2] *= 0.9
    times[39] *= 1.3
    assert verdicts(lockstep(times)) == []
    times[39] *= 2
    assert [verdict[:2] for verdict in verdicts(lockstep(times))] == [(39, "kernels")]


@pytest.mark.parametrize(
    ("factor", "steps", "expected"), [(1.101, 3, [(1, None, 0.101)]), (1.099, 3, []), (1.5, 2, [])]
)
def test_with_no_kernels_it_takes_a_tenth_in_three_steps_and_the_cause_is_unknown(factor, steps, expected):
    assert verdicts(lockstep(slowed(factor, steps=steps), gaps_only=range(4))) == expected


def test_ranks_whose_compute_may_hide_in_collectives_are_not_judged():
    times = slowed(2, rows=[0, 2], ranks=5)
    work = replace(lockstep(times, gaps_only=[0, 1]), replay=None)
    assert lineup(work).unjudged == [0, 1]
    assert verdicts(work) == [(2, "kernels", 1)]


def test_a_mended_device_idles_as_its_peers_do_but_at_most_four_times_as_long():
    times = even(steps=5)
    times[0, 2:] *= 1.5
    host = [[0, 1, 1, 4, 7], *[[0, 6, 6, 6, 6]] * 3]
    [suspect] = lineup(lockstep(times, host=host)).suspects
    assert milliseconds(suspect.healthy_host_ns) == [0, 1, 4, 6, 7]


def test_peers_are_eight_healthy_ranks_of_the_cohort_at_an_odd_stride():
    found = lineup(lockstep(slowed(2, ranks=28), stages=[0] * 27 + [1]))
    assert found.peers(0, found.devices) == [2, 5, 8, 11, 14, 17, 20, 23]


def test_a_rank_with_no_healthy_peer_is_held_against_the_others():
    found = lineup(lockstep(slowed(2, ranks=2)))
    assert found.peers(0, found.devices) == [1]


def stage_verdicts(times, nodes, **options):
    return verdicts(lockstep(times, stages=[0, 0, 1, 1, 2, 2][: len(times)], **options), nodes=nodes)


def test_a_stage_on_one_node_is_slow_if_its_optimizer_is_slower_too():
    times = slowed(1.5, rows=[0, 1], ranks=6)
    suspects = lineup(lockstep(times, stages=[0, 0, 1, 1, 2, 2]), "aabbcc").suspects
    assert sorted((suspect.row, suspect.peers) for suspect in suspects) == [(0, [2, 3]), (1, [2, 3])]
    assert stage_verdicts(times[:4], "aabb") == [(1, "kernels", 0.5), (0, "kernels", 0.5)]


def test_a_stage_is_no_slow_node_on_two_nodes_or_with_more_layers():
    assert stage_verdicts(slowed(1.5, rows=[0, 1]), "abcc") == []
    assert stage_verdicts(slowed(1.5, rows=[0, 1], slots=slice(ADAM)), "aabb") == []


def test_stages_are_not_compared_by_the_optimizer_alone_or_where_one_has_no_kernels():
    assert stage_verdicts(slowed(1.5, rows=[0, 1], slots=0)[:, :, :1], "aabb", operators=["Adam"]) == []
    assert stage_verdicts(slowed(1.5, rows=[0, 1], ranks=6), "aabbcc", gaps_only=[4, 5]) == []


def test_a_slow_host_would_idle_as_its_peers_do():
    [suspect] = lineup(lockstep(even(), host=[[0, 30, 30, 30], *[[0, 10, 10, 10]] * 3])).suspects
    assert (suspect.row, suspect.cause, suspect.lasting, suspect.peers) == (0, "host", True, [1, 2, 3])
    assert suspect.slowdown == approx(20 / 100)
    assert milliseconds(suspect.healthy_host_ns) == [0, 10, 10, 10]


def test_idle_times_may_differ_by_a_twentieth_of_their_share_of_the_step():
    found = lineup(lockstep(even(), host=[0, 40, 40, 40]))
    spread = math.hypot(0.005, 0.05 * 120 / 480)
    assert found.hosts.spread == approx(spread * math.sqrt(24 / 28))


@pytest.mark.parametrize(
    ("waits", "head_start"),
    [([5, 20, 20, 20], 5), ([50, 20, 20, 20], 20), ([0, 20, 20, 20], 0), ([5, 0, 20, 20], 0)],
)
def test_a_host_that_was_slow_from_the_start_would_have_begun_up_to_one_wait_earlier(waits, head_start):
    [suspect] = lineup(lockstep(even(), host=hosts(waits))).suspects
    assert suspect.head_start_ns == head_start * MS


def test_a_host_that_began_before_its_peers_gets_no_head_start():
    [suspect] = lineup(lockstep(even(), host=[[0, 20, 20, 20], *[[3, 0, 0, 0]] * 3])).suspects
    assert suspect.head_start_ns == 0


def test_a_host_that_stalls_now_and_then_gets_no_head_start_and_keeps_its_other_waits():
    [suspect] = lineup(lockstep(even(steps=9), host=hosts([5, 40, 1, 40, 0, 40, 0, 40, 0]))).suspects
    assert (suspect.lasting, suspect.head_start_ns) == (False, 0)
    assert milliseconds(suspect.healthy_host_ns) == [0, 0, 1, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("longest_ms", "expected"), [(12, [2]), (12.1, [])])
def test_in_a_single_step_one_long_gap_may_be_anybodys_pause(longest_ms, expected):
    work = lockstep(even(ranks=8, steps=1))
    for row, longest in enumerate([2, 90, longest_ms, 2, 2, 2, 2, 2]):
        idle = 20 if row in (1, 2) else 0
        work = changed(work, row, host=np.array([idle * MS]), longest_gap=np.array([longest * MS]))
    assert [verdict[0] for verdict in verdicts(work)] == expected


def launching(work, *paces, late_launch_share=0.5, shortest_stop_ms=1000):
    """Each pace is a rank's milliseconds before each launch of a step."""
    for row, pace in enumerate(paces):
        kernels = replace(work.ranks[row].kernels, launch_pace=np.tile(pace, len(work.steps)) * MS)
        fields = {"late_launch_share": late_launch_share, "shortest_stop_ns": shortest_stop_ms * MS}
        work = changed(work, row, kernels=kernels, **fields)
    return work


def shown_ms(own, usual=(10, 10, 10), host=0, **options):
    """What the launches of rank 0 show in the last two of three steps."""
    work = launching(lockstep(even(ranks=3, steps=3), host=host), own, usual, usual, **options)
    return approx(shown_by_launches(work, 0, [1, 2], np.array([False, True, True])) / MS)


def test_launches_say_nothing_unless_the_device_waits_for_them_in_half_its_gaps():
    assert shown_ms([10, 10, 10]) == 0
    assert shown_ms([10, 10, 10], late_launch_share=0.49) == math.inf


def test_launches_say_nothing_in_a_cohort_with_no_kernels():
    work = changed(lockstep(even(), gaps_only=range(4)), 0, late_launch_share=1)
    assert shown_by_launches(work, 0, [1], np.ones(4, bool)) == math.inf


def test_launches_show_what_each_slot_takes_longer_past_5_percent():
    assert shown_ms([10.5, 14, 5]) == 2 * 4
    assert shown_ms([10.6, 14, 5], usual=[10, 10, 11]) == 2 * 4.6


def test_launches_show_a_median_pace_that_is_slower_past_5_percent():
    assert shown_ms([20, 20, 20], usual=[10, 10, 100]) == 2 * 60 / 2
    assert shown_ms([10.5, 10.5, 10.5], usual=[10, 10, 100]) == 0


def test_launches_show_a_long_gap_only_if_it_is_a_stop():
    host = [[0, 30, 9], [0, 2, 2], [0, 4, 4]]
    assert shown_ms([10, 10, 10], host=host, shortest_stop_ms=9) == 30 - 3


def test_peers_whose_launches_take_no_time_are_not_divided_by():
    assert shown_ms([1, 1, 1], usual=[0, 0, 0]) == 6


@pytest.mark.parametrize(
    ("pace", "expected"), [(15, [(0, "host", 0.05)]), (13.6, [(0, "host", 0.036)]), (13.4, [])]
)
def test_a_host_is_blamed_only_for_what_its_launches_show_and_from_3_5_percent(pace, expected):
    work = lockstep(even(), host=[[0, 30, 30, 30], *[[0, 10, 10, 10]] * 3])
    assert verdicts(launching(work, [pace, 10, 10], *[[10, 10, 10]] * 3)) == expected


def test_only_that_part_of_its_idle_time_and_of_its_late_start_is_mended():
    work = lockstep(even(), host=hosts([20] * 4))
    [suspect] = lineup(launching(work, [15, 10, 10], *[[10, 10, 10]] * 3)).suspects
    assert milliseconds([*suspect.healthy_host_ns, suspect.head_start_ns]) == [0, 15, 15, 15, 5]


@pytest.mark.parametrize(("factor", "noted"), [(1.201, True), (1.199, False)])
def test_one_step_that_was_a_fifth_slower_is_noted_beside_a_suspect(factor, noted):
    times = slowed(2, ranks=16, steps=8)
    times[3, 5] *= factor
    outlier = lineup(lockstep(times)).worst_slow_step()
    assert (outlier is not None) is noted
    if noted:
        assert (outlier.row, outlier.size, outlier.lasting) == (3, approx(0.201, abs=1e-5), False)
        assert np.flatnonzero(outlier.steps).tolist() == [5]


def test_one_slow_step_is_not_noted_within_the_noise_with_more_work_or_with_no_kernels():
    def worst(slots=slice(None), factor=2, gaps_only=(), **shape):
        times = even(**shape)
        times[0, 1, slots] *= factor
        return lineup(lockstep(times, gaps_only=gaps_only)).worst_slow_step()

    assert worst(ranks=8, steps=8)
    assert not worst(ranks=2, steps=4)
    assert not worst(ranks=8, steps=8, slots=MATMUL, factor=9)
    assert not worst(ranks=8, steps=8, gaps_only=range(8))


@pytest.mark.parametrize(("cause", "compute"), [("kernels", [90, 60]), (None, [90, 60]), ("host", [90, 90])])
def test_mending_a_suspect_changes_its_kernels_unless_its_host_is_to_blame(cause, compute):
    work = lockstep(even(ranks=2, steps=2, slots=[90]), host=[[0, 0], [70, 70]])
    suspect = Suspect(1, cause, np.array([False, True]), 0.5, True, [0], np.array([0, 50 * MS]), 7 * MS)
    scenario = Scenario(work)
    suspect.mend(scenario)
    assert milliseconds(scenario.compute()[1]) == approx(compute)
    assert scenario.saving() * work.elapsed_ns / MS == approx(7 + 20 + 90 - compute[1])


def test_mending_one_suspect_leaves_the_other_ranks_as_they_are():
    work = lockstep(even(ranks=2, steps=2), host=[[5, 5], [20, 20]])
    scenario = Scenario(work)
    Suspect(1, "host", np.ones(2, bool), 0.2, True, [0], np.zeros(2), 20 * MS).mend(scenario)
    assert scenario.saving() * work.elapsed_ns / MS == approx(15 + 15)


def test_two_slow_nodes_that_each_hold_a_stage_are_both_found():
    work = lockstep(slowed(1.5, rows=[0, 1]), stages=[0, 1, 2, 3])
    assert sorted(verdicts(work)) == [(0, "kernels", 0.5), (1, "kernels", 0.5)]


def test_each_slots_pace_is_held_against_that_slot_on_the_peers():
    assert shown_ms([1, 10, 40], usual=[1, 10, 30]) == 2 * 10
