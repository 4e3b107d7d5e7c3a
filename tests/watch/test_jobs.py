"""One job: its state, its description, and the rank that sets its pace."""

import pytest

from msprof_agent.protocol.alerts import WatchedJob, WatchedWorker
from msprof_agent.watch.jobs import name_for
from tests.support.watched import LEFT, LONG, WORLD, after, hung_by_rank_2, look, moving, report, tracked

MIXED = "another job with the same master and size started with it; give each job a folder of its own"


def test_a_job_is_described_by_its_reports():
    job = tracked(
        report(1, world_size=2, still_seconds=9, age_seconds=300, host_pid=7, scheduler_ids={"ID": "81"}),
        report(0, world_size=2, still_seconds=4, quiet_seconds=1, age_seconds=200),
        now=1000,
    )
    assert job.describe("running") == WatchedJob(
        job="job",
        state="running",
        master_addr="head",
        world_size=2,
        nodes=["n0"],
        scheduler_ids={"ID": "81"},
        started_at=700,
        still_seconds=5,
        rate=None,
        usual_rate=None,
        speed=None,
        workers=[WatchedWorker(0, "n0", 0, 100, None, "live"), WatchedWorker(1, "n0", 1, 101, 7, "live")],
        notes=[],
    )


@pytest.mark.parametrize(("heard_ago", "state"), [(5, "failed"), (6, "unknown")])
def test_a_job_with_no_live_rank_is_over_only_if_all_its_agents_are_heard(heard_ago, state):
    job = tracked(report(0, error="timeout"), report(1, ended=True))
    job.look({process.report.id: process for process in job.processes.values()}, now=heard_ago)
    assert job.state == state


def test_the_notes_say_what_is_in_doubt_and_what_has_failed():
    job = tracked(report(0, problem="it is torn", error="stale"), report(1, error="timeout"))
    job.launch.mixed = True
    job.is_partly_away = True
    job.processes[0].node = None
    assert job.describe("unknown").notes == [
        MIXED,
        "no agent has a status file of ranks 2-3",
        "the agent of one of its nodes is away",
        "several agents see the same files; give each node a folder of its own",
        "the file of rank 0 is skipped: it is torn",
        "rank 1 failed: timeout",
    ]


def test_a_mixed_job_hangs_with_no_culprit():
    job = tracked(*hung_by_rank_2())
    job.launch.mixed = True
    hang = job.hang()
    assert (hang.cause, hang.culprits, hang.waiting) == ("unknown", [], [0, 1, 3])
    assert hang.explanation == f"it stands still, but the data cannot tell who is at fault: {MIXED}"


def paced(job, now, *reports):
    look(job, *reports, now=now)
    return job.record_pace(learn=True)


@pytest.mark.parametrize(
    ("state", "rate", "speed"), [("running", 2, 0.5), ("slow", 2, 0.5), ("hung", 0, 0), ("ended", None, None)]
)
def test_a_job_shows_its_rate_while_it_runs(state, rate, speed):
    job = tracked(*moving(0))
    for minute in range(26):
        paced(job, 60 * minute, *moving(240 * minute - 120 * max(minute - 20, 0)))
    described = job.describe(state)
    assert (described.rate, described.usual_rate, described.speed) == (rate, 4, speed)


def test_the_lowest_live_rank_sets_the_pace_by_the_times_of_its_writes():
    job = tracked(*moving(0)[:3])
    ended = report(0, ended=True)
    assert not paced(job, 0, ended, report(1, after(WORLD, 0)), report(2, after(WORLD, 0)))
    assert paced(job, 101, ended, report(1, after(WORLD, 300), quiet_seconds=1), report(2, after(WORLD, 900)))
    assert job.pace.rate == 3


@pytest.mark.parametrize(("fate", "rate"), [({"ended": True}, 9), ({"error": "x"}, 9), ({"problem": "x"}, 3)])
def test_another_rank_takes_over_the_pace_afresh_only_once_the_first_is_gone_for_good(fate, rate):
    job = tracked(*moving(0)[:2])
    for lap, fields in enumerate([{}, {}, fate, fate]):
        first = report(0, after(WORLD, 300 * lap), **fields)
        ends_lap = paced(job, 100 * lap, first, report(1, after(WORLD, 900 * lap)))
    assert (ends_lap, job.pace.rate) == (rate == 9, rate)


def test_a_job_with_no_live_rank_has_no_pace():
    assert not tracked(*moving(5, ended=True)).record_pace(learn=True)


def state_of_a_silent_rank(*peers_operations):
    """Rank 0 stopped writing early. Return its state once its peer has reported these in turn."""
    stale = report(0, after(WORLD, 1), quiet_seconds=LONG)
    job = tracked(stale, report(1, after(WORLD, 7)))
    for operations in peers_operations:
        look(job, stale, report(1, *operations))
    return job.ranks[0].state


def test_a_silent_rank_is_unknown_once_its_peers_are_two_collectives_past_where_they_were():
    assert state_of_a_silent_rank([after(WORLD, 8)]) == "silent"
    assert state_of_a_silent_rank([after(WORLD, 8)], [after(WORLD, 9)]) == "unknown"


def test_work_in_a_group_that_a_silent_rank_never_used_does_not_clear_it():
    assert state_of_a_silent_rank([after(WORLD, 7), after(LEFT, 99)]) == "silent"


def test_a_rank_that_falls_silent_again_is_judged_from_then_on():
    job = tracked(report(0, after(WORLD, 1), quiet_seconds=LONG), report(1, after(WORLD, 1)))
    look(job, *moving(50)[:2])
    look(job, report(0, after(WORLD, 50), quiet_seconds=LONG), report(1, after(WORLD, 51)))
    assert job.ranks[0].state == "silent"


@pytest.mark.parametrize(
    ("folders", "taken", "name"),
    [
        (["llama"], [], "llama@head"),
        (["llama", "other"], [], "4-ranks@head"),
        (["llama"], ["llama@head", "llama.2@head"], "llama.3@head"),
    ],
)
def test_a_job_is_named_after_its_one_folder_and_numbered_if_the_name_is_taken(folders, taken, name):
    assert name_for(tracked(report(0, folder="llama")).launch, folders, taken) == name
