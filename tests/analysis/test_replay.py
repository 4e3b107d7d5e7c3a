"""What mending a rank saves, on jobs that can be worked out by hand."""

import numpy as np
import pytest

from msprof_agent.analysis.longest_path import CycleError, EventGraph
from msprof_agent.analysis.scenario import Scenario
from tests.support.handmade import MS, one_step, trace


def saved_ms(work, row, factor):
    scenario = Scenario(work)
    scenario.scale_kernels(row, factor)
    return pytest.approx(scenario.saving() * work.elapsed_ns / MS, abs=0.01)


def test_an_event_comes_after_its_latest_predecessor():
    graph = EventGraph(4, sources=np.array([3, 3, 1, 2]), targets=np.array([1, 2, 0, 0]))
    assert graph.earliest(np.array([1.0, 5, 7, 2])).tolist() == [10, 7, 9, 2]


def test_events_that_wait_for_each_other_are_refused():
    with pytest.raises(CycleError):
        EventGraph(3, sources=np.array([0, 1, 2]), targets=np.array([1, 2, 1]))


def test_only_the_rank_that_came_last_saves_time_and_only_until_another_is_last():
    work = one_step(trace(0, [(0, 10), (22, 24)], [(10, 22)]), trace(1, [(0, 20), (22, 24)], [(20, 22)]))
    assert work.replay_error == 0
    assert saved_ms(work, 0, 0.5) == 0
    assert saved_ms(work, 1, 0.75) == 5
    assert saved_ms(work, 1, 0.25) == 10


def test_under_overlap_a_lead_counts_once_and_not_for_each_bucket():
    fast = trace(0, [(0, 10), (10, 20), (20, 30), (38, 40)], [(10, 14), (20, 26), (30, 38)])
    slow = trace(1, [(0, 12), (12, 24), (24, 36), (38, 40)], [(12, 14), (24, 26), (36, 38)])
    assert saved_ms(one_step(fast, slow), 1, 10 / 12) == 6


def test_a_bucket_that_only_queued_behind_another_can_move_up_with_it():
    fast = trace(0, [(0, 10), (10, 20), (20, 30), (125, 126)], [(10, 45), (45, 85), (85, 125)])
    slow = trace(1, [(0, 40), (40, 80), (80, 120), (125, 126)], [(40, 45), (80, 85), (120, 125)])
    assert saved_ms(one_step(fast, slow), 1, 0.25) == 90


def test_with_faster_transfers_the_last_bucket_still_waits_for_the_last_gradient():
    kernels = [(0, 10), (10, 20), (20, 30), (70, 71)]
    work = one_step(*(trace(rank, kernels, [(10, 30), (30, 50), (50, 70)]) for rank in (0, 1)))
    scenario = Scenario(work)
    scenario.set_transfers(np.full(6, 2.0 * MS))
    assert scenario.saving() * work.elapsed_ns == pytest.approx(38 * MS)


def test_a_send_that_is_batched_with_a_receive_lasts_until_both_end():
    middle = trace(0, [(0, 5), (21, 31)], [(5, 21), (5, 21)], p2p=True)
    receiver = trace(1, [(0, 5)], [(5, 6)], p2p=True)
    late_sender = trace(2, [(0, 20)], [(20, 21)], p2p=True)
    work = one_step(middle, receiver, late_sender, p2p_pairs=[(0, 100), (1, 200)])
    scenario = Scenario(work)
    scenario.scale_kernels(2, 0.5)
    assert scenario.saving() * work.elapsed_ns == pytest.approx(10 * MS)


def test_a_kernel_may_seem_to_start_just_before_what_it_waited_for_ends():
    work = one_step(trace(0, [(0, 10), (21.94, 24)], [(10, 22)]), trace(1, [(0, 20), (22, 24)], [(20, 22)]))
    assert work.host[0, 0] == 0
    assert saved_ms(work, 1, 0.5) == 10


def test_a_pause_beside_an_overlapped_collective_is_the_hosts_and_no_wait():
    steady = [(0, 10), (10, 20)]
    paused = trace(2, [(0, 10), (30, 40)], [(10, 15)])
    work = one_step(trace(0, steady, [(10, 15)]), trace(1, steady, [(10, 15)]), paused)
    assert (work.host[:, 0] / MS).tolist() == [0, 0, 20]


def test_no_price_is_given_where_a_member_leaves_an_all_reduce_before_another_comes():
    work = one_step(trace(0, [(0, 10), (12, 40)], [(10, 12)]), trace(1, [(0, 30), (32, 40)], [(30, 32)]))
    assert work.replay_error == pytest.approx(0.45, abs=0.01)
    assert not work.can_price
