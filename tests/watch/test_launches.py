"""Telling jobs, and the launches of one job, apart."""

import pytest

from msprof_agent.watch.launches import Process, find_launches
from tests.support.watched import report


def seen(launch, ranks, node, **fields):
    return [Process(report(number, launch=launch, **fields), node, heard_at=5000) for number in ranks]


def launches_of(*processes):
    return sorted(" ".join(sorted(launch.ids.values())) for launch in find_launches(processes))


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
    processes = [*seen("a", range(4), "n0"), *seen("b", range(4), "n1")]
    assert launches_of(*processes) == BOTH
    assert not any(launch.mixed for launch in find_launches(processes))


def across_two_nodes(launch, **fields):
    return [*seen(launch, [0, 1], "n0", **fields), *seen(launch, [2, 3], "n1", **fields)]


def test_jobs_that_share_nodes_are_told_apart_by_their_folders():
    assert launches_of(*across_two_nodes("a", folder="a"), *across_two_nodes("b", folder="b")) == BOTH


def test_jobs_in_one_folder_are_told_apart_by_their_schedulers_ids():
    first = across_two_nodes("a", scheduler_ids={"SLURM_JOB_ID": "1"})
    second = across_two_nodes("b", scheduler_ids={"SLURM_JOB_ID": "2"})
    assert launches_of(*first[:2], *second, *first[2:]) == BOTH


def test_jobs_in_one_folder_are_told_apart_by_when_they_started():
    processes = [*across_two_nodes("a"), *across_two_nodes("b", age_seconds=900)]
    assert launches_of(*processes) == BOTH
    assert not any(launch.mixed for launch in find_launches(processes))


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


@pytest.mark.parametrize(
    ("later_by", "wrote_for", "is_one"),
    [
        (1799, 1800, True),
        (1800, 1800, False),
        (104, 100, True),
        (105, 100, False),
        (4, 0, True),
        (5, 0, False),
    ],
)
def test_halves_are_joined_if_they_started_within_half_an_hour_and_ran_together(later_by, wrote_for, is_one):
    earlier = seen("a", [0, 1], "n0", age_seconds=2000, quiet_seconds=2000 - wrote_for)
    later = seen("a", [2, 3], "n1", age_seconds=2000 - later_by)
    assert (launches_of(*earlier, *later) == BOTH[:1]) is is_one


def test_a_launch_spans_the_starts_and_the_writes_of_its_processes_and_has_all_their_ids():
    [launch] = find_launches(
        [
            *seen("a", [0], "n0", age_seconds=300, quiet_seconds=1, scheduler_ids={"A": "1"}),
            *seen("a", [1], "n0", age_seconds=100, quiet_seconds=9, scheduler_ids={"B": "2"}),
        ]
    )
    assert (launch.first_start, launch.last_start, launch.last_write) == (4700, 4900, 4999)
    assert launch.scheduler_ids == {"A": "1", "B": "2"}


def test_launches_are_listed_oldest_first():
    launches = find_launches(
        [*seen("b", range(4), "n0", age_seconds=10), *seen("a", [0], "n0", age_seconds=90)]
    )
    assert [launch.ids[0] for launch in launches] == ["a0", "b0"]


def test_a_dead_launch_is_left_over_whole_when_its_relaunch_lacks_a_rank():
    dead = seen("a", [0, 1], "n0", age_seconds=100, quiet_seconds=90)
    older = seen("b", [0, 1, 2], "n0", age_seconds=200)
    assert launches_of(*dead, *older, *seen("b", [3], "n0", age_seconds=201)) == ["a0 a1", BOTH[1]]


@pytest.mark.parametrize(
    ("second", "mixed"),
    [
        ({"age_seconds": 996}, True),
        ({"age_seconds": 995}, False),
        ({"age_seconds": 1001, "quiet_seconds": 999}, True),
        ({"age_seconds": 1001, "quiet_seconds": 1000}, False),
        ({"scheduler_ids": {"SLURM_JOB_ID": "2"}}, False),
    ],
)
def test_jobs_in_one_folder_are_mixed_only_if_they_started_and_ran_together(second, mixed):
    first = seen("a", [0, 1], "n0", scheduler_ids={"SLURM_JOB_ID": "1"})
    launches = find_launches([*first, *seen("b", [0, 1], "n0", **second)])
    assert [launch.mixed for launch in launches] == [mixed] * 2


@pytest.mark.parametrize("age_of_the_rest", [900, 1100])
def test_a_launch_is_mixed_if_any_of_its_parts_is(age_of_the_rest):
    doubled = [*seen("a", [0, 1], "n0"), *seen("b", [0, 1], "n0")]
    rest = [*seen("a", [2, 3], "n1", age_seconds=age_of_the_rest), *seen("b", [2, 3], "n2", age_seconds=1200)]
    assert [launch.mixed for launch in find_launches(doubled + rest)] == [True, True]


def test_halves_of_jobs_that_started_hours_apart_are_not_joined():
    assert launches_of(*seen("a", [0, 1], "n0", age_seconds=9000), *seen("b", [2, 3], "n1")) == [
        "a0 a1",
        "b2 b3",
    ]
