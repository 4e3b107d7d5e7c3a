"""Where each rank stood when its data ended. Times are in milliseconds, and stopped runs end at 1,000."""

from types import SimpleNamespace

import pytest

from msprof_agent.analysis.hang_causes import Arrival, Standstill
from msprof_agent.analysis.standstill import read_standstill
from tests.support.handmade_tables import MS, MergedJob, op

DONE = op(10, 20, launch=5)
OPEN = op(30, launch=25)
LAUNCHED = op(launch=25)


def stopped(*ranks, world_size=None, **member):
    """Each rank has these operations in the group of all."""
    job = MergedJob(range(len(ranks)), world_size=world_size or len(ranks), run={"ended_ns": 1000 * MS})
    for rank, operations in enumerate(ranks):
        if operations:
            job.member(rank, *operations, **member)
    return job


def killed(*ranks, **options):
    job = stopped(*ranks, **options)
    for worker in job.info.workers.values():
        worker.run.ended_ns = None
        worker.run.last_ns = 1000 * MS
    return job


def read(job, now=0):
    return read_standstill(job.tables, job.info, now)


def rolls(job):
    """Each meeting's number in its group, with the ranks that are inside, absent and unseen."""
    return [(one.first.seq, set(one.inside), one.absent, one.unseen) for one in read(job).meetings]


def test_a_job_that_finished_everything_does_not_stand_still():
    assert read(stopped([DONE], [DONE])) == Standstill()


def test_a_stopped_job_is_read_from_its_logs_on_the_jobs_clock():
    job = MergedJob(range(2), per_node=1, clocks={1: 7}, run={"ended_ns": 1000 * MS})
    job.member(0, DONE, LAUNCHED)
    member = job.member(1, op(30, launch=25, waited_for=0), shift=1)
    job.member(1, op(1, 2, launch=0), group="earlier")
    standstill = read(job)
    [meeting] = standstill.meetings
    assert meeting.inside == {1: Arrival(1, member, 0, "g", "allReduce", 1, False, 30 * MS, 25 * MS, 0)}
    assert (meeting.absent, meeting.unseen) == ({0}, set())
    assert standstill == Standstill(
        [meeting],
        logged={0, 1},
        active_ns={0: 25 * MS, 1: 30 * MS},
        queued_ns={0: 25 * MS, 1: 25 * MS},
        watched_ns={0: 1000 * MS, 1: 993 * MS},
    )


def test_in_a_killed_job_a_launch_counts_as_an_arrival():
    job = killed([DONE, LAUNCHED], [DONE])
    assert rolls(job) == [(1, {0}, {1}, set())]
    assert read(job).logged == set()


def test_the_meetings_are_each_members_last_and_the_first_that_each_has_missed():
    def launches(count):
        return [DONE, *(op(launch=30 + seq) for seq in range(count))]

    assert rolls(killed(launches(9), launches(4), launches(4))) == [
        (1, {0, 1, 2}, set(), set()),
        (4, {0, 1, 2}, set(), set()),
        (5, {0}, {1, 2}, set()),
        (9, {0}, {1, 2}, set()),
    ]


def test_the_meetings_of_all_groups_stand_in_the_order_of_their_starts():
    job = stopped([DONE, op(50)], [DONE])
    job.member(1, op(40), group="other")
    job.member(1, op(45), fused=True)
    assert [meeting.first.since_ns / MS for meeting in read(job).meetings] == [40, 45, 50]


def test_a_rank_that_was_not_captured_is_unseen():
    job = stopped([DONE, OPEN], world_size=2)
    assert rolls(job) == [(1, {0}, set(), {1})]
    assert not read(job).all_captured


@pytest.mark.parametrize(
    ("size", "world_size", "unseen"), [(2, 2, {None}), (1, 2, set()), (None, 2, {None}), (None, 1, set())]
)
def test_a_group_may_have_members_of_unknown_rank(size, world_size, unseen):
    job = stopped([], world_size=world_size)
    job.group("g", [0], size=size)
    job.member(0, OPEN)
    assert rolls(job) == [(0, {0}, set(), unseen)]


def test_a_rank_is_absent_from_a_groups_first_collective_only_if_it_is_active_elsewhere():
    for operations, expected in (([OPEN], (0, {0}, {1}, {2})), ([DONE, OPEN], (1, {0}, set(), {1, 2}))):
        job = stopped(operations, [], [])
        job.member(1, DONE, group="other")
        assert rolls(job) == [expected]


@pytest.mark.parametrize(("ended_ms", "absent"), [(30, {1}), (29, set())])
def test_a_rank_whose_profile_ended_before_the_collective_is_not_absent(ended_ms, absent):
    job = stopped([DONE, OPEN], [DONE])
    job.info.workers[1].run.ended_ns = ended_ms * MS
    assert rolls(job) == [(1, {0}, absent, {1} - absent)]


def test_a_rank_that_lost_records_is_not_absent_and_an_unpaired_one_is_obscured():
    job = stopped([DONE, OPEN], [DONE], [])
    job.info.workers[1].run.doubtful_groups = {5}
    job.member(2, OPEN, judged=False)
    assert rolls(job) == [(1, {0}, set(), {1, 2})]
    assert read(job).obscured == {2}


def test_a_rank_that_is_inside_a_collective_which_others_have_left_is_obscured():
    ranks = [DONE, DONE, OPEN], [DONE, OPEN], [DONE, DONE]
    assert read(stopped(*ranks)).obscured == {1}
    assert read(killed(*ranks)).obscured == set()


def test_one_log_that_was_cut_casts_doubt_on_all():
    assert read(stopped([DONE, DONE, OPEN], [DONE, LAUNCHED])).logged == set()
    assert read(stopped([DONE, DONE, OPEN], [DONE])).logged == {0, 1}


def test_a_rank_with_no_device_times_or_no_end_has_no_whole_log_and_casts_no_doubt():
    job = stopped([DONE, DONE, OPEN], [LAUNCHED, LAUNCHED], [DONE, LAUNCHED], [DONE])
    job.info.workers[2].run.ended_ns = None
    assert read(job).logged == {0, 3}


def absent_with_launches(*launches, leader=(100, 110, 120, 130), confirmed=False):
    job = killed([op(launch=moment) for moment in leader], launches, confirmed=confirmed)
    return set().union(*(absent for _, _, absent, _ in rolls(job)))


def test_a_rank_that_counts_fewer_may_have_begun_late_unless_ends_confirm_the_count():
    # Two launches fewer are 20 ms, and it began more than half of that later.
    assert absent_with_launches(op(launch=110), op(launch=120)) == {1}
    assert absent_with_launches(op(launch=111), op(launch=120)) == set()
    assert absent_with_launches(op(launch=111), op(launch=120), confirmed=True) == {1}


def test_with_no_launch_times_a_late_start_cannot_be_ruled_out():
    assert rolls(stopped([DONE, OPEN], [op(10, 20)], confirmed=False))[0][2] == set()
    assert rolls(stopped([op(10, 20), op(30)], [DONE], confirmed=False))[0][2] == set()


def test_a_rank_that_launched_as_many_did_not_begin_late():
    assert rolls(stopped([op(10, 20), op(30)], [op(10, 20), op()], confirmed=False))[0][2] == {1}


def watched_ms(job, now=0):
    return {rank: until_ns / MS for rank, until_ns in read(job, now).watched_ns.items()}


def quiet_since(grown_at):
    job = MergedJob(range(2), per_node=1, clocks={1: 7}, run={"last_ns": 1000 * MS, "grown_at": grown_at})
    job.member(0, LAUNCHED)
    return job


def test_a_live_run_is_watched_until_now():
    job = quiet_since(50)
    job.tables.open_nodes = {"n1"}
    assert watched_ms(job, now=53) == {0: 1000, 1: 3993}


@pytest.mark.parametrize(("others_grown_at", "until_ms"), [(40, 1000), (52, 3000)])
def test_where_tables_lag_a_run_is_watched_only_until_its_nodes_last_pass(others_grown_at, until_ms):
    job = quiet_since(50)
    job.tables.open_nodes = job.tables.lagging_nodes = {"n0"}
    job.tables.runs = [*job.tables.runs, ("n0", SimpleNamespace(grown_at=others_grown_at))]
    assert watched_ms(job, now=99)[0] == until_ms


def test_a_killed_run_is_watched_until_its_node_closed_less_the_time_that_the_agent_lingered():
    job = quiet_since(50)
    job.store.summaries = {
        "n0": SimpleNamespace(progress_at=60, opening=SimpleNamespace(drain_seconds=4)),
        "n1": SimpleNamespace(progress_at=60, opening=None),
    }
    assert watched_ms(job, now=99) == {0: 7000, 1: 10_993}


def test_a_later_call_of_any_thread_shows_how_long_a_run_was_watched():
    job = quiet_since(0)
    job.add("stored_host_calls", node="n0", run="run0", start=4000, end=5000)
    job.info.workers[1].run.last_ns = None
    assert watched_ms(job) == {0: 5000}


def receive(*times, **columns):
    return op(*times, name="receive", **columns)


def send(*times, **columns):
    return op(*times, name="send", **columns)


def channel(make, receives, sends, **options):
    """Rank 0 receives from rank 1, and as many operations as both have are paired."""
    job = make(receives, sends, p2p=True, **options)
    for own_seq in range(min(len(receives), len(sends))):
        job.pair((0, own_seq), (1, own_seq))
    return job


def test_a_receive_that_has_no_send_lacks_the_other_rank_of_its_pair():
    job = channel(stopped, [receive(10, 20), receive(30, launch=25)], [send(10, 20)])
    [meeting] = read(job).meetings
    assert meeting.inside == {0: Arrival(0, 0, 1, "g", "receive", 1, True, 30 * MS, 25 * MS)}
    assert (meeting.absent, meeting.unseen) == ({1}, set())


def test_a_send_that_was_only_launched_is_absent_if_its_log_is_whole():
    sides = [receive(10, 20), receive(30)], [send(10, 20), send(launch=40)]
    assert rolls(channel(stopped, *sides)) == [(1, {0}, {1}, set())]
    assert rolls(channel(killed, *sides)) == [(1, {0}, set(), set()), (1, {1}, set(), set())]


def test_two_ends_that_have_both_begun_lack_nobody():
    job = channel(stopped, [receive(30)], [send(40)])
    assert rolls(job) == [(0, {0}, set(), set()), (0, {1}, set(), set())]


def test_a_receive_whose_send_has_ended_or_that_was_overtaken_lacks_only_its_records():
    assert rolls(channel(stopped, [receive(10)], [send(10, 20)])) == []
    assert rolls(channel(stopped, [receive(10), receive(30, 40)], [])) == []


def test_a_peer_is_unseen_if_none_of_its_sends_was_seen_to_end_or_its_profile_was_over():
    job = stopped([receive(30)], [], p2p=True)
    job.member(1, DONE)
    assert rolls(job) == [(0, {0}, set(), {1})]
    job = channel(stopped, [receive(10, 20), receive(2000)], [send(10, 20)])
    assert rolls(job) == [(1, {0}, set(), {1})]


def test_in_a_larger_group_the_peer_must_be_recorded():
    for peer, expected in ((1, ({1}, set())), (None, (set(), {None}))):
        job = channel(stopped, [receive(10, 20), receive(30, waited_for=peer)], [send(10, 20)], world_size=3)
        assert rolls(job) == [(1, {0}, *expected)]


def test_a_peer_whose_own_open_send_names_nobody_yet_may_have_come():
    job = stopped(
        [receive(10, 20), receive(30, waited_for=1)], [send(10, 20), send(40)], p2p=True, world_size=3
    )
    assert rolls(job) == [(1, {0}, set(), {1}), (1, {1}, set(), {None})]


def test_a_rank_that_has_only_launched_a_groups_first_collective_is_absent_if_its_log_is_whole():
    job = stopped([OPEN], [LAUNCHED])
    job.member(1, DONE, group="other")
    assert rolls(job) == [(0, {0}, {1}, set())]
