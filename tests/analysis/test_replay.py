"""What mending a rank saves, on jobs that can be worked out by hand."""

import numpy as np
import pytest

from msprof_agent.analysis.scenario import Scenario
from tests.support.handmade import MS, milliseconds, one_step, trace


def saved_ms(work, row, factor):
    scenario = Scenario(work)
    scenario.scale_kernels(row, factor)
    return pytest.approx(scenario.saving() * work.elapsed_ns / MS, abs=0.01)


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


def test_each_activity_has_its_lag_its_work_and_its_gaps():
    first = trace(0, [(101, 105), (107, 110), (123, 124)], [(111, 122)])
    replay = one_step(first, trace(1, [(100, 120)], [(120, 123)])).replay
    assert milliseconds(replay.start) == [101, 123, 111, 100, 120]
    measured = replay.measured
    assert milliseconds(measured.lag) == [0, 1, 1, 0, 0]
    assert milliseconds(measured.work) == [7, 1, 2, 20, 3]
    assert milliseconds(measured.gaps) == [2, 0, 0, 0, 0]
    assert (milliseconds(replay.transfers), replay.unchanged_ns, replay.miss_ns) == ([2, 3], 24 * MS, 0)
    assert (replay.roots.tolist(), replay.operations.tolist(), replay.comm_rows.tolist()) == (
        [0, 3],
        [2, 4],
        [0, 1],
    )
    assert [replay.activities_of(row) for row in (0, 1)] == [slice(0, 3), slice(3, 5)]
    assert [replay.pieces_of(row) for row in (0, 1)] == [slice(0, 2), slice(3, 4)]
    assert replay.rows_of(np.arange(5)).tolist() == [0, 0, 0, 1, 1]


def test_a_copy_of_the_durations_can_be_changed_and_played_without_touching_the_measured_ones():
    replay = one_step(trace(0, [(0, 4), (6, 10)], [(11, 20)])).replay
    durations = replay.measured.copy()
    durations.lag[:] = [0.5, 0.25]
    durations.work[:] = [1, 2]
    durations.gaps[0] = 4
    assert (replay.play(durations), replay.play(replay.measured)) == (7.75, 20 * MS)


def transfers_ms(*ranks, **options):
    return milliseconds(one_step(*ranks, **options).replay.transfers)


def test_a_transfer_counts_from_the_last_arrival_and_ends_at_most_100_microseconds_before_it():
    assert transfers_ms(trace(0, [], [(10, 15)]), trace(1, [], [(20, 22)])) == [-0.1, 2]


def test_a_send_and_its_receive_keep_their_own_transfers():
    ranks = trace(0, [], [(0, 9)], p2p=True), trace(1, [], [(5, 11)], p2p=True)
    assert transfers_ms(*ranks, p2p_pairs=[(0, 100)]) == [4, 6]


def test_an_operation_that_has_lost_its_peers_gets_the_shortest_transfer_of_its_kind():
    spans = [(0, 9), (10, 13), (20, 28), (30, 31)]
    assert transfers_ms(trace(0, [], spans, judged=[False, True, True, True], label=[5, 5, 5, 6])) == [
        3,
        3,
        8,
        1,
    ]
    assert transfers_ms(trace(0, [], spans[:2], p2p=True)) == [3, 3]


def test_the_rank_that_starts_later_keeps_its_lateness():
    replay = one_step(trace(0, [(0, 10)]), trace(1, [(7, 12)])).replay
    assert (replay.roots.tolist(), replay.unchanged_ns, len(replay.comm)) == ([0, 1], 12 * MS, 0)


def test_a_paired_send_of_a_rank_that_lost_records_has_lost_its_peer_too():
    ranks = trace(0, [], [(0, 9)], p2p=True, judged=False), trace(1, [], [(5, 6)], p2p=True)
    assert transfers_ms(*ranks, p2p_pairs=[(0, 100)]) == [1, 1]
