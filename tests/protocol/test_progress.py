"""Where one node of a capture stands."""

import pytest

from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.progress import (
    DeviceProgress,
    NodeProgress,
    SilencePolicy,
    absent_node,
    present_node,
)
from msprof_agent.protocol.status import Counts
from tests.support.summaries import opening, summary

PLAN = Plan(created_at=1000, duration=500)


def test_a_row_repeats_the_nodes_counts():
    node = summary(
        "a", total=Counts(100, 7, 3), sources=2, gaps=1, notes=["a note"], devices={5: Counts(9, 8, 6)}
    )
    assert present_node(node, PLAN, True, SilencePolicy(0)) == NodeProgress(
        "a", "closed", 2, 100, 7, 3, gaps=1, devices={5: DeviceProgress(9, 8, 6)}, notes=["a note"]
    )


def test_a_node_that_closed_with_no_data_is_idle():
    assert present_node(summary("a", 0), PLAN, False, SilencePolicy(0)).state == "idle"


@pytest.mark.parametrize(
    ("node", "stopped_at", "due_at"),
    [
        pytest.param({}, None, 1100 + 60 + 4, id="its own duration and drain"),
        pytest.param({}, 1120, 1120 + 4, id="an early stop"),
        pytest.param({"progress_at": 2000}, None, 2000 + 4, id="later progress"),
        pytest.param({"progress_at": 1110, "round": 1}, None, 1110 + 4, id="a resend"),
        pytest.param({"opening": None}, None, 1100 + 500 + 10, id="the plan's duration and the usual drain"),
    ],
)
def test_an_open_node_is_silent_thirty_seconds_after_it_was_due(node, stopped_at, due_at):
    plan = Plan(created_at=1000, duration=500, stopped_at=stopped_at)
    held = summary("a", **{"closed": False, "opened_at": 1100, "opening": opening(drain_seconds=4)} | node)
    states = [present_node(held, plan, True, SilencePolicy(due_at + late)).state for late in (30, 31)]
    assert states == ["collecting", "silent"]


@pytest.mark.parametrize(("now", "state"), [(1534, "waiting"), (1535, "silent")])
def test_a_node_from_which_nothing_came_is_due_at_the_end_of_the_plan(now, state):
    assert absent_node("a", PLAN, 4, SilencePolicy(now)) == NodeProgress("a", state)


@pytest.mark.parametrize(("now", "state"), [(9005, "waiting"), (9006, "silent")])
def test_silence_counts_only_from_when_the_aggregator_listened(now, state):
    assert (
        absent_node("a", PLAN, 4, SilencePolicy(now, listening_since=9000, silent_seconds=5)).state == state
    )


def test_a_node_that_refused_is_never_waited_for():
    plan = Plan(0, refused={"a": "busy"})
    assert absent_node("a", plan, 4, SilencePolicy(0)) == NodeProgress("a", "refused", notes=["busy"])
