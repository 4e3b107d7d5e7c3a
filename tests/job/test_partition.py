"""Workers are one job if their collectives pair, whatever their ranks and their groups are called."""

from msprof_agent.job.merge import name_jobs
from msprof_agent.job.partition import HOMELESS, INSEPARABLE
from msprof_agent.job.workers import OpKind
from tests.support.sketches import ENDS, OTHER_ENDS, Sketch, later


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


def test_names_come_from_the_first_node_and_never_repeat():
    assert name_jobs(["a", "b", "a", "a.2", "a"]) == ["job-a", "job-b", "job-a.2", "job-a.2.2", "job-a.3"]
