"""Telling jobs, and the launches of one job, apart."""

from msprof_agent.watch.launches import Sighting, find_launches
from tests.support.watched import report


def seen(launch, ranks, node, **fields):
    return [Sighting(report(number, launch=launch, **fields), node, heard_at=5000) for number in ranks]


def launches_of(*sightings):
    return sorted(" ".join(sorted(launch.ids.values())) for launch in find_launches(sightings))


BOTH = ["a0 a1 a2 a3", "b0 b1 b2 b3"]


def test_the_ranks_of_two_nodes_are_one_job_even_if_their_folders_differ():
    assert (
        launches_of(*seen("a", [0, 1], "n0", folder="pod-0"), *seen("a", [2, 3], "n1", folder="pod-1"))
        == BOTH[:1]
    )


def test_another_master_is_another_job():
    assert launches_of(*seen("a", [0, 1], "n0"), *seen("b", [2, 3], "n1", master_addr="other")) == [
        "a0 a1",
        "b2 b3",
    ]


def test_jobs_on_one_node_each_stay_apart_though_their_files_look_the_same():
    sightings = [*seen("a", range(4), "n0"), *seen("b", range(4), "n1")]
    assert launches_of(*sightings) == BOTH
    assert not any(launch.mixed for launch in find_launches(sightings))


def across_two_nodes(launch, **fields):
    return [*seen(launch, [0, 1], "n0", **fields), *seen(launch, [2, 3], "n1", **fields)]


def test_jobs_that_share_nodes_are_told_apart_by_their_folders():
    assert launches_of(*across_two_nodes("a", folder="a"), *across_two_nodes("b", folder="b")) == BOTH


def test_jobs_in_one_folder_are_told_apart_by_their_schedulers_ids():
    first = across_two_nodes("a", scheduler_ids={"SLURM_JOB_ID": "1"})
    second = across_two_nodes("b", scheduler_ids={"SLURM_JOB_ID": "2"})
    assert launches_of(*first[:2], *second, *first[2:]) == BOTH


def test_jobs_in_one_folder_are_told_apart_by_when_they_started():
    sightings = [*across_two_nodes("a"), *across_two_nodes("b", age_seconds=900)]
    assert launches_of(*sightings) == BOTH
    assert not any(launch.mixed for launch in find_launches(sightings))


def test_jobs_that_nothing_tells_apart_are_marked_as_mixed():
    assert [launch.mixed for launch in find_launches([*across_two_nodes("a"), *across_two_nodes("b")])] == [
        True
    ] * 2


def test_a_relaunch_does_not_take_in_the_dead_ranks_of_the_launch_before():
    dead = seen("a", [2, 3], "n1", age_seconds=1000, quiet_seconds=100)
    assert launches_of(*dead, *seen("b", [0, 1], "n0", age_seconds=50)) == ["a2 a3", "b0 b1"]


def test_a_rank_that_died_after_the_others_started_stays_in_its_job():
    dead = seen("a", [2, 3], "n1", age_seconds=1000, quiet_seconds=900)
    assert launches_of(*dead, *seen("a", [0, 1], "n0", age_seconds=950)) == BOTH[:1]


def test_halves_of_jobs_that_started_hours_apart_are_not_joined():
    assert launches_of(*seen("a", [0, 1], "n0", age_seconds=9000), *seen("b", [2, 3], "n1")) == [
        "a0 a1",
        "b2 b3",
    ]
