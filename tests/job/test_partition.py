"""Workers are one job if their collectives pair, whatever their ranks and their groups are called."""

from msprof_agent.job.bonds import Affinities, Trial
from msprof_agent.job.fitting import Fit
from msprof_agent.job.partition import HOMELESS, INSEPARABLE, Team, find_jobs
from msprof_agent.job.workers import OpKind
from tests.support.sketches import ENDS, OTHER_ENDS, Sketch, later, track_of


def sketch_of(*workers, **member):
    """Each worker is its rank, its ends and its node."""
    sketch = Sketch()
    for rank, ends, node in workers:
        sketch.rank(rank, ends, node, **member)
    return sketch


def test_two_jobs_with_the_same_ranks_and_names_are_told_apart_across_nodes():
    sketch = sketch_of((0, ENDS, "a"), (0, OTHER_ENDS, "b"), (1, OTHER_ENDS, "a"), (1, later(ENDS, 900), "b"))
    assert sketch.jobs() == [[0, 3], [1, 2]]
    assert [job.doubt for job in sketch.merge()] == [None, None]


def test_a_slightly_different_job_loses_to_the_true_partner():
    similar = [end + 0.02 * n for n, end in enumerate(ENDS)]
    sketch = sketch_of((0, ENDS, "a"), (0, similar, "b"), (1, similar, "c"), (1, ENDS, "d"))
    assert sketch.jobs() == [[0, 3], [1, 2]]


def test_a_rank_does_not_fill_the_vacancy_of_a_similar_job():
    similar = [end + 0.1 * (n % 3) for n, end in enumerate(ENDS)]
    first = [(0, ENDS, "a"), (1, ENDS, "a")]
    second = [(1, similar, "b"), (2, similar, "b"), (3, similar, "b")]
    assert sketch_of(*first, *second).jobs() == [[0, 1], [2, 3, 4]]


def test_the_same_times_at_two_moments_are_two_jobs():
    again = later(ENDS, 60_000)
    assert sketch_of((0, ENDS, "a"), (0, again, "a"), (1, again, "b"), (1, ENDS, "b")).jobs() == [
        [0, 3],
        [1, 2],
    ]


def test_jobs_whose_times_are_the_same_cannot_be_told_apart():
    jobs = sketch_of((0, ENDS, "a"), (1, ENDS, "a"), (0, ENDS, "b"), (1, ENDS, "b")).merge()
    assert [job.doubt for job in jobs] == [INSEPARABLE, INSEPARABLE]
    assert [[worker.rank for worker in job.workers] for job in jobs] == [[0, 1], [0, 1]]


def test_halves_of_two_jobs_are_not_taken_for_one():
    sketch = sketch_of((0, ENDS, "a"), (1, ENDS, "a"), (2, OTHER_ENDS, "b"), (3, OTHER_ENDS, "b"))
    assert sketch.jobs() == [[0, 1], [2, 3]]


def test_workers_with_no_numbers_are_two_jobs_if_their_ends_move_apart():
    drifting = [end + 0.05 * n for n, end in enumerate(ENDS)]
    jittering = [end + 0.4 * (n % 2) for n, end in enumerate(ENDS)]
    for ends, jobs in ((drifting, [[0, 1], [2, 3]]), (jittering, [[0, 1, 2, 3]])):
        sketch = Sketch()
        for node, own_ends in (("a", ENDS), ("a", ENDS), ("b", ends), ("b", ends)):
            sketch.join(sketch.worker(node), own_ends)
        assert sketch.jobs() == jobs


def test_stages_that_name_no_peers_find_their_jobs_by_their_ends():
    sketch = Sketch()
    stages = [(0, ENDS), (0, OTHER_ENDS), (1, later(OTHER_ENDS, 300)), (1, later(ENDS, 700))]
    for number, (rank, ends) in enumerate(stages):
        kinds = [OpKind.RECEIVE if rank else OpKind.SEND] * len(ends)
        sketch.join(sketch.worker(f"n{number}", rank=rank), ends, kinds=kinds)
    assert sketch.jobs() == [[0, 3], [1, 2]]


def test_one_rank_that_fits_nobody_stays_in_its_job_unpaired():
    sketch = sketch_of((0, OTHER_ENDS, "a"), (1, ENDS, "a"), (2, ENDS, "a"))
    [job] = sketch.merge()
    assert sorted(member.worker.rank for member in job.series[0].paired) == [1, 2]


def test_a_rank_with_lost_records_goes_to_the_job_that_lacks_it():
    sketch = sketch_of((0, ENDS, "a"), (0, OTHER_ENDS, "b"), (1, OTHER_ENDS, "b"))
    sketch.join(sketch.worker("a", rank=1, doubtful_groups={1}), OTHER_ENDS[3:])
    assert sketch.jobs() == [[0, 3], [1, 2]]


def test_a_rank_that_was_profiled_twice_leaves_its_job_judged():
    jobs = sketch_of((0, ENDS, "a"), (1, ENDS, "a"), (2, ENDS[:7], "a"), (2, ENDS[7:], "a")).merge()
    assert sorted((len(job.workers), job.doubt) for job in jobs) == [(1, None), (3, None)]


def test_groups_that_share_nothing_are_one_job_only_if_their_ranks_say_so():
    for stated, jobs in ((True, [[0, 1, 2, 3]]), (False, [[0, 1], [2, 3]])):
        sketch = Sketch()
        for rank in range(4):
            sketch.join(sketch.worker(rank=rank if stated else None), group=rank // 2, place=rank % 2, size=2)
        assert sketch.jobs() == jobs


def test_workers_that_state_different_worlds_are_different_jobs():
    sketch = Sketch()
    for rank in range(4):
        sketch.join(sketch.worker(rank=rank, world_size=4 + 4 * (rank // 2)), group=rank // 2, place=rank % 2)
    assert sketch.jobs() == [[0, 1], [2, 3]]


def test_runs_with_no_collectives_go_together_by_their_times():
    sketch = Sketch()
    for device, started_ns in ((0, 100), (0, 500), (1, 505), (1, 105)):
        sketch.worker(device=device, started_ns=started_ns, ended_ns=started_ns + 50)
    assert sketch.jobs() == [[0, 3], [1, 2]]


def test_a_run_that_could_be_of_either_job_spoils_neither():
    sketch = sketch_of((0, ENDS, "a"), (0, OTHER_ENDS, "b"))
    sketch.worker("c")
    for worker in sketch.workers:
        worker.run.started_ns = 100
    assert [job.doubt for job in sketch.merge()] == [None, None, HOMELESS]


def test_a_team_of_one_knows_what_its_worker_states():
    sketch = Sketch()
    worker = sketch.worker(rank=5, world_size=8, started_ns=10, last_ns=30, ended_ns=20, doubtful_groups={2})
    sketch.join(worker, group=1, place=1, size=4)
    sketch.join(worker, group=2, place=0, size=2)
    sketch.join(worker, group=3)
    expected = Team([worker], {5, (1, 1)}, set(), {None: 8, 1: 4}, {1, 2, 3}, set(), True, 10, 30)
    assert vars(Team.of(worker)) == vars(expected)


def test_a_worker_with_no_rank_holds_its_device_and_is_numbered_only_by_the_rank_variable():
    sketch = Sketch()
    bare = Team.of(sketch.worker("a", 3, host="pod"))
    assert (bare.claims, bare.seats, bare.numbered) == (set(), {("a", "pod", 3)}, False)
    assert Team.of(sketch.worker(rank_variable=0)).numbered


def test_a_team_that_absorbs_another_knows_what_both_did():
    team = Team(["w"], {0}, {"s"}, {1: 2}, {1}, {"x"}, False, 10, 20)
    team.absorb(Team(["v"], {1}, {"t"}, {2: 4}, {2}, {"y"}, True, 15, 30))
    expected = Team(["w", "v"], {0, 1}, {"s", "t"}, {1: 2, 2: 4}, {1, 2}, {"x", "y"}, False, 10, 30)
    assert vars(team) == vars(expected)


def trial(first, second, scatter_ns=0, shared=3):
    fit = Fit(scatter_ns=scatter_ns, shared=shared, measured=True)
    return Trial(track_of(first), track_of(second), fit)


def jobs_of(sketch, bonds=(), refusals=()):
    """Each job as the numbers of its workers, with its doubt."""
    teams = find_jobs(sketch.workers, Affinities(list(bonds), list(refusals)))
    return {tuple(sorted(map(sketch.workers.index, team.workers))): team.doubt for team in teams}


def test_the_better_bond_is_followed_first_and_a_confirmed_one_before_any_other():
    sketch = Sketch()
    first, rival, partner = (sketch.rank(rank) for rank in (0, 0, 1))
    worse = trial(partner, first, scatter_ns=9)
    assert jobs_of(sketch, [worse, trial(partner, rival)]) == {(0,): None, (1, 2): None}
    assert jobs_of(sketch, [trial(partner, rival, shared=2), worse]) == {(0, 2): None, (1,): None}


def test_the_devices_of_one_run_are_one_job():
    sketch = Sketch()
    first, second, _ = (sketch.join(sketch.worker(), group=group).worker for group in range(3))
    second.run = first.run
    assert jobs_of(sketch) == {(0, 1): None, (2,): None}


def test_a_refusal_parts_two_teams_whichever_way_it_was_tried():
    sketch = Sketch()
    members = [sketch.rank(rank) for rank in range(4)]
    bonds = [trial(*members[:2]), trial(*members[2:])]
    assert jobs_of(sketch, bonds) == {(0, 1, 2, 3): None}
    for refusal in (trial(members[0], members[3]), trial(members[3], members[0])):
        assert jobs_of(sketch, bonds, [refusal]) == {(0, 1): None, (2, 3): None}


def test_teams_that_state_the_same_size_or_none_do_not_contradict_each_other():
    for sizes in ((4, 4), (4, None), (None, 4)):
        sketch = Sketch()
        members = [sketch.rank(rank, size=sizes[rank // 2]) for rank in range(4)]
        assert jobs_of(sketch, [trial(*members[:2]), trial(*members[2:])]) == {(0, 1, 2, 3): None}


def test_a_piece_that_two_jobs_would_take_goes_to_the_one_whose_group_it_shares():
    sketch = Sketch()
    for rank, group in ((0, 1), (0, 2), (1, 2)):
        sketch.rank(rank, group=group)
    assert jobs_of(sketch) == {(0,): None, (1, 2): None}


def test_a_piece_of_inseparable_jobs_goes_to_the_one_on_its_node():
    sketch = sketch_of((0, ENDS, "a"), (0, ENDS, "b"), (1, ENDS, "b"))
    assert jobs_of(sketch) == {(0,): INSEPARABLE, (1, 2): INSEPARABLE}


def test_a_run_that_merely_touches_a_job_in_time_belongs_to_it():
    for started_ns, expected in ((150, {(0, 2): None, (1,): None}), (490, {(0,): None, (1, 2): None})):
        sketch = Sketch()
        sketch.worker(device=0, started_ns=100, ended_ns=150)
        sketch.worker(device=0, started_ns=500, ended_ns=550)
        sketch.worker(device=1, started_ns=started_ns, ended_ns=started_ns + 10)
        assert jobs_of(sketch) == expected


def test_a_run_at_another_time_than_any_job_is_a_job_beyond_doubt():
    sketch = Sketch()
    for device, started_ns in ((0, 100), (0, 200), (1, 300)):
        sketch.worker(device=device, started_ns=started_ns)
    assert jobs_of(sketch) == {(0,): None, (1,): None, (2,): None}


def test_a_piece_can_join_through_one_that_joined_after_it_was_tried():
    sketch = Sketch()
    for groups in ([1], [2], [1, 2]):
        worker = sketch.worker()
        for group in groups:
            sketch.join(worker, group=group)
    assert jobs_of(sketch) == {(0, 1, 2): None}


def test_a_jobs_workers_stand_in_the_order_of_their_nodes():
    sketch = sketch_of((0, ENDS, "n10"), (1, ENDS, "n2"))
    [team] = find_jobs(sketch.workers, Affinities([], []))
    assert [worker.node for worker in team.workers] == ["n2", "n10"]


def test_no_workers_make_no_jobs():
    assert jobs_of(Sketch()) == {}


def test_teams_that_state_different_sizes_of_one_group_are_two_jobs():
    sketch = Sketch()
    members = [sketch.rank(rank, size=4 + rank // 2) for rank in range(4)]
    assert jobs_of(sketch, [trial(*members[:2]), trial(*members[2:])]) == {(0, 1): None, (2, 3): None}


def test_two_workers_on_one_device_are_two_jobs_though_neither_is_the_most_disputed():
    sketch = Sketch()
    for device, group in ((0, 1), (0, 2), (0, 3), (1, 1), (1, 1)):
        sketch.join(sketch.worker(device=device), group=group)
    assert jobs_of(sketch) == {(0, 3): None, (1,): None, (2,): None, (4,): None}


def test_groups_that_share_nothing_are_two_jobs_if_only_one_has_ranks():
    sketch = Sketch()
    sketch.rank(0)
    sketch.join(sketch.worker(), group=2)
    assert jobs_of(sketch) == {(0,): None, (1,): None}
