"""An alert's life, from the agents' reports on."""

import msgspec
import pytest

from msprof_agent.protocol.alerts import CaptureFinding
from msprof_agent.protocol.job_status import FORGET_SECONDS, NodeReport
from msprof_agent.watch.alerts import MAX_RESOLVED, TrackedAlert
from tests.support.watched import (
    LONG,
    SLOW_AFTER,
    WORLD,
    Watched,
    after,
    hung_by_rank_2,
    inside,
    moving,
    report,
)


@pytest.fixture
def watched():
    return Watched()


def states(watched):
    return [(alert.state, alert.ranks) for alert in watched.alerts]


def restarted(watched):
    saved = msgspec.json.encode(list(watched.watcher.book.by_id.values()))
    return Watched(msgspec.json.decode(saved, type=list[TrackedAlert]), watched.now)


def test_a_job_is_listed_with_its_workers_and_answers_to_its_schedulers_id(watched):
    watched.show(moving(5, folder="llama", scheduler_ids={"SLURM_JOB_ID": "81"}))
    [job] = watched.jobs
    assert (job.job, job.state, job.nodes, job.notes) == ("llama@head", "running", ["n0", "n1"], [])
    assert [(w.rank, w.node, w.device, w.pid) for w in job.workers][2] == (2, "n1", 0, 102)
    assert [job.answers_to(name) for name in ("llama@head", "81", "8")] == [True, True, False]


def test_a_hang_fires_once_and_resolves_on_progress(watched):
    [alert] = watched.show(hung_by_rank_2(), looks=10)
    assert (alert.kind, alert.ranks, alert.nodes, alert.waiting_ranks) == ("hang", [2], ["n1"], [0, 1, 3])
    assert watched.jobs[0].state == "hung"
    watched.show(moving(9))
    changes = watched.watcher.book.take_changes()
    assert [(change.id, change.state, change.revision) for change in changes] == [
        (alert.id, "firing", 1),
        (alert.id, "resolved", 2),
    ]
    watched.show(hung_by_rank_2(seq=20))
    assert states(watched) == [("firing", [2]), ("resolved", [2])]


def test_a_job_that_writes_seldom_does_not_seem_to_stand_still_between_writes(watched):
    reports = hung_by_rank_2(seconds=0)
    for one in reports:
        one.heartbeat_seconds = 90
        one.quiet_seconds = 89
    assert not watched.show(reports)


@pytest.mark.parametrize(
    ("ending", "state"),
    [({"ended": True}, "ended"), ({"quiet_seconds": LONG}, "ended"), ({"error": "timeout"}, "failed")],
)
def test_a_job_that_ends_is_no_hang_and_resolves_the_one_that_it_had(watched, ending, state):
    over = [msgspec.structs.replace(one, **ending) for one in hung_by_rank_2()]
    assert not Watched().show(over)
    watched.show(hung_by_rank_2())
    [alert] = watched.show(over)
    assert (alert.resolution, watched.jobs[0].state) == (f"the job has {state}", state)


def test_an_alert_resolves_when_its_jobs_files_are_removed(watched):
    watched.show(hung_by_rank_2())
    for node in ("n0", "n1"):
        watched.watcher.take(node, NodeReport([]), watched.now)
    [alert] = watched.show([], looks=1)
    assert (alert.resolution, alert.resolved_at) == ("the job's status files are gone", watched.now)


def test_a_node_whose_agent_is_away_is_unknown_until_it_is_back(watched):
    watched.show(moving(3))
    [alert] = watched.show(hung_by_rank_2(), away=["n1"])
    assert (alert.ranks, alert.nodes, "cannot tell" in alert.summary) == ([], [], True)
    watched.show(hung_by_rank_2())
    assert states(watched) == [("firing", [2])]


@pytest.mark.parametrize("away", [["n1"], ["n0", "n1"]])
def test_a_named_cause_outlasts_its_agent(watched, away):
    watched.show(hung_by_rank_2())
    watched.show(hung_by_rank_2(), away=away)
    assert states(watched) == [("firing", [2])]


def test_progress_on_the_nodes_in_sight_resolves_a_hang(watched):
    watched.show(hung_by_rank_2())
    watched.show(moving(9), away=["n1"])
    assert states(watched) == [("resolved", [2])]


def test_agents_that_restart_and_count_the_standstill_anew_resolve_nothing(watched):
    watched.show(hung_by_rank_2())
    watched.show(hung_by_rank_2(seconds=0))
    assert states(watched) == [("firing", [2])]


@pytest.mark.parametrize("late", ["n0", "n1"])
def test_a_restarted_aggregator_neither_repeats_nor_resolves_an_alert(watched, late):
    before = watched.show(hung_by_rank_2())
    again = restarted(watched)
    again.show([])
    again.show(hung_by_rank_2(), away=[late])
    assert again.show(hung_by_rank_2()) == before
    assert not again.watcher.book.take_changes()
    again.show(moving(9))
    assert states(again) == [("resolved", [2])]


def test_a_job_that_is_never_heard_of_again_is_given_up_after_an_hour(watched):
    watched.show(hung_by_rank_2())
    for lost in (restarted(watched), watched):
        assert lost.show([], looks=1, seconds=FORGET_SECONDS - 1)[0].state == "firing"
        assert (lost.show([])[0].state, lost.jobs) == ("resolved", [])


def test_a_rank_whose_file_stopped_while_its_groups_went_on_is_not_named_later(watched):
    stale = report(3, after(WORLD, 1), quiet_seconds=LONG)
    for seq in (5, 7):
        watched.show([*moving(seq)[:3], stale])
    watched.show([stale, *(one for one in hung_by_rank_2() if one.rank != 3)])
    assert states(watched) == [("firing", [2])]


@pytest.mark.parametrize(("seq", "named"), [(1, [3]), (8, [])])
def test_a_rank_with_no_file_is_named_only_if_the_job_is_in_its_first_operation(watched, seq, named):
    watched.show([report(number, inside(WORLD, seq), still_seconds=LONG) for number in range(3)])
    assert states(watched) == [("firing", named)]


def test_the_ranks_of_a_node_that_nobody_watches_are_not_named(watched):
    watched.show([report(number, inside(WORLD, 1), still_seconds=LONG) for number in (0, 1)])
    assert states(watched) == [("firing", [])]
    assert watched.jobs[0].notes == ["no agent has a status file of ranks 2-3"]


def test_a_rank_whose_file_is_skipped_is_noted_and_not_named(watched):
    watched.show(hung_by_rank_2(problem="it is too large"))
    assert states(watched) == [("firing", [])]
    assert watched.jobs[0].notes == ["the file of rank 2 is skipped: it is too large"]


def test_jobs_that_cannot_be_told_apart_name_nobody(watched):
    twin = [msgspec.structs.replace(one, id=f"b{one.rank}") for one in hung_by_rank_2()]
    watched.show(hung_by_rank_2() + twin)
    assert states(watched) == [("firing", [])] * 2
    assert [job.job for job in watched.jobs] == ["4-ranks.2@head", "4-ranks@head"]


@pytest.mark.parametrize(("host_pid", "nodes"), [(None, []), (4242, ["n1"])])
def test_in_a_shared_folder_only_the_agent_that_sees_the_process_gives_its_node(watched, host_pid, nodes):
    for _ in range(2):
        watched.now += 5
        watched.watcher.take("n0", NodeReport(hung_by_rank_2()), watched.now)
        watched.watcher.take("n1", NodeReport(hung_by_rank_2(host_pid=host_pid)), watched.now)
        watched.watcher.take("n2", NodeReport(hung_by_rank_2()), watched.now)
        watched.watcher.judge(watched.now)
    assert [(alert.ranks, alert.nodes) for alert in watched.alerts] == [([2], nodes)]


def test_the_culprits_stack_is_asked_for_until_it_is_in_the_alert(watched):
    watched.show(hung_by_rank_2())
    assert watched.watcher.wanted_stacks(watched.now) == {"n1": ["a2"]}
    assert not watched.watcher.wanted_stacks(watched.now + 700)
    stack = '  File "/src/train.py", line 9, in main\n    load()\n  File "/src/data.py", line 41, in load\n'
    stack += '  File "/usr/lib/python3.11/queue.py", line 171, in get\n'
    [alert] = watched.show(hung_by_rank_2(stack=stack))
    assert alert.summary.endswith("; rank 2 stands at data.py:41 in load")
    assert ([one.text for one in alert.stacks], watched.watcher.wanted_stacks(watched.now)) == ([stack], {})


def train(watched, minutes, rate):
    seq = watched.watcher.roster.jobs["4-ranks@head"].ranks[0].operations[0].seq if watched.jobs else 0
    for minute in range(1, minutes + 1):
        watched.show(moving(seq + 60 * rate * minute), looks=1, seconds=60)


def test_each_slowdown_fires_once_and_resolves_when_the_rate_is_back(watched):
    train(watched, 21, rate=10)
    for count in (1, 2):
        train(watched, 60, rate=5)
        assert (len(watched.alerts), watched.jobs[0].state, watched.jobs[0].speed) == (count, "slow", 0.5)
        assert watched.alerts[0].summary == "4-ranks@head runs at 50% of its usual rate"
        train(watched, 6, rate=10)
        assert watched.alerts[0].resolution == "the job is back at its usual rate"


def test_a_slowdown_that_lasts_becomes_the_usual_rate(watched):
    train(watched, 21, rate=10)
    train(watched, 200, rate=5)
    assert (states(watched), watched.jobs[0].usual_rate) == ([("resolved", [])], 5)


def test_a_slowdown_takes_its_culprit_and_price_from_the_findings_that_blame(watched):
    train(watched, 21, rate=10)
    train(watched, 10, rate=5)
    built_so = CaptureFinding("stage_imbalance", [0, 1], ["n0"], "stage 0 has more work", cost_share=0.5)
    slow = CaptureFinding("slow_rank", [3], ["n1"], "rank 3 is slow", "kernels", 0.4)
    watched.watcher.book.add_findings(watched.watcher.book.firing()[0], [slow, built_so])
    [alert] = watched.alerts
    assert (alert.ranks, alert.nodes, alert.cost_share, alert.findings) == (
        [3],
        ["n1"],
        0.4,
        [built_so, slow],
    )
    assert alert.summary.endswith("usual rate; rank 3 is slow")


def test_a_new_job_is_judged_only_once_all_agents_have_had_time_to_report(watched):
    assert not watched.show(hung_by_rank_2(), looks=5, seconds=1)
    assert watched.show(hung_by_rank_2(), looks=1, seconds=1)


def test_another_cause_replaces_the_first_in_the_same_alert(watched):
    watched.show(hung_by_rank_2())
    [alert] = watched.show(hung_by_rank_2(error="out of memory"))
    assert (alert.cause, alert.ranks, alert.revision) == ("exited", [2], 2)


@pytest.mark.parametrize(
    ("reports", "resolution"),
    [(moving(9), "the job moves again"), (moving(9, ended=True), "the job has ended")],
)
def test_an_alert_says_when_it_fired_and_when_and_why_it_resolved(watched, reports, resolution):
    watched.show(hung_by_rank_2())
    [alert] = watched.show(reports, looks=1)
    assert (alert.fired_at, alert.resolved_at, alert.resolution) == (watched.now - 6, watched.now, resolution)


def test_after_a_restart_a_job_is_given_up_after_just_an_hour(watched):
    watched.show(hung_by_rank_2())
    again = restarted(watched)
    [alert] = again.show([], looks=1, seconds=FORGET_SECONDS)
    assert (alert.resolution, alert.resolved_at) == ("no agent has reported the job for an hour", again.now)


def test_after_a_restart_a_job_has_not_ended_until_all_of_its_nodes_say_so(watched):
    watched.show(hung_by_rank_2())
    again = restarted(watched)
    assert again.show(moving(7, ended=True), away=["n1"])[0].state == "firing"


def test_a_slow_job_whose_agents_are_away_is_shown_as_unknown(watched):
    train(watched, 21, rate=10)
    train(watched, 10, rate=5)
    watched.show([], looks=1)
    assert (watched.alerts[0].state, watched.jobs[0].state) == ("firing", "unknown")


def test_stacks_are_asked_for_during_eleven_minutes(watched):
    [alert] = watched.show(hung_by_rank_2())
    assert watched.watcher.wanted_stacks(alert.fired_at + 659)
    assert not watched.watcher.wanted_stacks(alert.fired_at + 660)


def test_of_several_culprits_only_the_first_stack_is_named_in_the_summary(watched):
    stack = '  File "/src/data.py", line 41, in load\n'
    waiting = [report(number, inside(WORLD, 8), still_seconds=LONG) for number in (0, 1)]
    absent = [report(number, after(WORLD, 7), still_seconds=LONG, stack=stack) for number in (2, 3)]
    [alert] = watched.show(waiting + absent, looks=3)
    assert [(one.rank, one.text) for one in alert.stacks] == [(2, stack), (3, stack)]
    assert alert.summary == (
        "4-ranks@head hangs: ranks 2-3 (n1) never entered ALLREDUCE #8 of group world;"
        " rank 2 stands at data.py:41 in load"
    )


def test_a_slowdown_is_the_new_normal_after_twelve_times_slow_after(watched):
    train(watched, 21, rate=10)
    train(watched, 130, rate=5)
    [alert] = watched.alerts
    assert alert.resolution == "the job has been slow for so long that this is now its usual rate"
    assert alert.resolved_at - alert.fired_at == 12 * SLOW_AFTER + 60


def test_state_stays_bounded_as_jobs_come_hang_and_go(watched):
    for launch in range(MAX_RESOLVED + 20):
        watched.show([msgspec.structs.replace(one, id=f"{launch}-{one.rank}") for one in hung_by_rank_2()])
    assert (len(watched.jobs), len(watched.alerts)) == (1, MAX_RESOLVED + 1)
