"""The jobs that the nodes' reports add up to, and their names."""

import pytest

from msprof_agent.protocol.job_status import FORGET_SECONDS, NodeReport
from msprof_agent.watch import roster as roster_module
from msprof_agent.watch.roster import Roster
from tests.support.watched import SLOW_AFTER, STALL_AFTER, moving, report


@pytest.fixture
def roster():
    return Roster(STALL_AFTER, SLOW_AFTER)


def jobs_after(roster, reports, now=0, names_in_use=()):
    """Have one node report, and return the ids of each job's processes."""
    roster.take("n0", NodeReport(reports), now)
    roster.look(now, dict(names_in_use))
    return {name: " ".join(sorted(job.launch.ids.values())) for name, job in roster.jobs.items()}


def test_a_job_keeps_its_name_and_its_memory_as_processes_come(roster):
    jobs_after(roster, [report(0, folder="a")])
    assert jobs_after(roster, [report(0, folder="a"), report(1, folder="b")], now=1) == {"a@head": "a0 a1"}
    assert roster.jobs["a@head"].first_seen_at == 0


def test_a_relaunch_may_take_the_name_but_is_a_new_job(roster):
    jobs_after(roster, moving(1))
    assert jobs_after(roster, moving(1, launch="b"), now=1) == {"4-ranks@head": "b0 b1 b2 b3"}
    assert roster.jobs["4-ranks@head"].first_seen_at == 1


def test_a_name_with_an_alert_goes_to_the_job_with_most_of_its_processes_and_to_no_other(roster):
    reports = [report(0, master_addr="x"), report(1), report(2), report(0, launch="b", world_size=1)]
    in_use = {"old": ["a0", "a1", "a2"], "1-ranks@head": ["gone"]}
    assert jobs_after(roster, reports, names_in_use=in_use) == {
        "4-ranks@x": "a0",
        "old": "a1 a2",
        "1-ranks.2@head": "b0",
    }


def test_processes_are_sorted_anew_every_ten_seconds(roster):
    def reports(first_wrote_ago):
        return [report(0, age_seconds=500, quiet_seconds=first_wrote_ago), report(1, age_seconds=100)]

    assert len(jobs_after(roster, reports(400), now=100)) == 2
    assert len(jobs_after(roster, reports(0), now=109)) == 2
    assert len(jobs_after(roster, reports(0), now=110)) == 1


def test_files_of_which_none_can_be_read_are_no_job(roster):
    assert jobs_after(roster, moving(1, problem="it is torn")) == {}


@pytest.mark.parametrize(("seconds", "is_known"), [(FORGET_SECONDS - 1, True), (FORGET_SECONDS, False)])
def test_a_node_is_forgotten_after_an_hour(roster, seconds, is_known):
    jobs_after(roster, moving(1), now=100)
    roster.look(100 + seconds, {})
    assert (roster.has_heard("n0"), bool(roster.jobs)) == (is_known, is_known)


def test_past_the_limit_new_nodes_are_ignored_and_known_ones_still_heard(roster, monkeypatch):
    monkeypatch.setattr(roster_module, "MAX_NODES", 2)
    for node in ("n0", "n1", "n2"):
        roster.take(node, NodeReport([]), 0)
    assert [roster.has_heard(node) for node in ("n0", "n1", "n2")] == [True, True, False]
    assert jobs_after(roster, moving(1))


@pytest.mark.parametrize("order", [("host", "other"), ("other", "host")])
@pytest.mark.parametrize(("host_heard_at", "believed_at"), [(95, 95), (94, 100)])
def test_of_two_agents_the_one_that_sees_the_process_is_believed_while_it_is_heard(
    roster, order, host_heard_at, believed_at
):
    heard = {
        "host": (NodeReport([report(0, host_pid=7)]), host_heard_at),
        "other": (NodeReport([report(0)]), 100),
    }
    for node in order:
        roster.take(node, *heard[node])
    roster.look(100, {})
    process = roster.jobs["4-ranks@head"].processes[0]
    assert (process.node, process.heard_at) == ("host", believed_at)


def test_a_process_that_two_agents_claim_to_see_is_on_no_known_node(roster):
    for node in ("n0", "n1"):
        roster.take(node, NodeReport([report(0, host_pid=7)]), 0)
    roster.look(100, {})
    assert roster.jobs["4-ranks@head"].processes[0].node is None
