"""What each rule of the verdict tells the user: where the problem is, its cause, and what to do."""

import pytest

from msprof_agent.protocol import rules
from msprof_agent.protocol.entries import HeldRun
from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.problems import Problem
from msprof_agent.protocol.progress import NodeProgress
from tests.support.summaries import opening, summary

GAVE_DATA = NodeProgress("a", "closed", bytes=10)
IDLE = NodeProgress("b", "idle")


def problems(rule, *nodes, summaries=(), knows_its_nodes=True, **plan):
    by_node = {one.node: one for one in summaries}
    return list(rule(rules.CaptureFacts(Plan(0, **plan), by_node, list(nodes), knows_its_nodes, [])))


def test_a_silent_node_is_sent_to_the_doctor():
    fix = "check its agent with `msprof-agent doctor`; data arrives when it returns, or with `resend`"
    found = problems(rules.silent_nodes, GAVE_DATA, NodeProgress("b", "silent"))
    assert found == [Problem("b", "it has not closed the capture", fix)]


def test_a_run_that_two_nodes_sent_is_laid_to_the_second_unless_it_is_known_as_a_repeat():
    first = summary("a", runs=[HeldRun("x", ("mark",))])
    second = summary("b", runs=[HeldRun("copy", ("mark",), is_repeat=True), HeldRun("y", ("own", "mark"))])
    fix = "give all agents that watch one shared folder the same aggregator, and capture again"
    found = problems(rules.runs_stored_twice, summaries=[first, second])
    assert found == [Problem("b", "it counts twice, since a sent it too", fix, "y")]


def test_different_runs_of_two_nodes_are_no_problem():
    nodes = [summary(node, runs=[HeldRun("x", (f"mark of {node}",))]) for node in "ab"]
    assert problems(rules.runs_stored_twice, summaries=nodes) == []


def test_a_refusal_is_passed_on_with_its_reason():
    fix = "mend that and capture again, or leave the node out with --nodes"
    found = problems(rules.refusals, NodeProgress("b", "refused"), refused={"b": "busy"})
    assert found == [Problem("b", "it refused the start (busy)", fix)]


@pytest.mark.parametrize(
    ("opened", "watched"), [(opening(watched=["/x", "/y"]), "/x, /y"), (None, "nothing")]
)
def test_a_named_node_that_gave_nothing_says_where_it_looked(opened, watched):
    fix = "check that the profiler is on and writes there, or use --existing for finished runs"
    found = problems(rules.idle_named_nodes, GAVE_DATA, IDLE, summaries=[summary("b", 0, opening=opened)])
    assert found == [Problem("b", f"no run appeared or grew; it watched {watched}", fix)]


@pytest.mark.parametrize(("host", "blamed"), [(None, ["b"]), ("a", ["b"]), ("some-pod", [])])
def test_an_idle_node_is_excused_only_by_a_run_from_an_unknown_host(host, blamed):
    summaries = [summary("a", runs=[HeldRun("x", host=host)]), summary("b", 0)]
    assert [
        one.node for one in problems(rules.idle_named_nodes, GAVE_DATA, IDLE, summaries=summaries)
    ] == blamed


def test_a_capture_with_no_data_and_no_idle_node_points_to_the_replies():
    assert problems(rules.nothing_collected) == [
        Problem("", "nothing was collected", "check the nodes' replies")
    ]


def test_each_unfinished_run_is_listed():
    fix = "all that was read is stored; for the rest, stop the profiler before the capture"
    found = problems(rules.unfinished_producers, summaries=[summary("a", unfinished=["x", "y"])])
    assert found == [Problem("a", "its producer was not seen to finish", fix, run) for run in "xy"]


def test_a_capture_that_does_not_know_its_nodes_says_how_to_name_them():
    fix = 'give "nodes" in the start, or start through the aggregator'
    found = problems(rules.unknown_nodes, knows_its_nodes=False)
    assert found == [Problem("", "it is not known which nodes should have taken part", fix)]
