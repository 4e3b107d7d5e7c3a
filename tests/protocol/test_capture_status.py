"""What a capture's status says beside its verdict."""

import pytest

from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.problems import Problem
from msprof_agent.protocol.progress import SilencePolicy
from msprof_agent.protocol.status import CaptureState, Counts, NodeStatus
from msprof_agent.protocol.verdict import Reason, add_live_state, judge
from tests.support.summaries import opening, summary

LOST = Problem("", "lost", "capture again")
REQUEST = {
    "type": "start",
    "profSwitch": "hccl",
    "durationSeconds": 60,
    "labels": {"try": "2"},
    "operator": "ops",
}


def status_of(plan, *summaries, now=1000, **more):
    return judge("c", plan, {one.node: one for one in summaries}, SilencePolicy(now), **more)


def test_a_status_adds_up_its_nodes():
    nodes = [summary("b", total=Counts(100, 7, 3)), summary("a", total=Counts(20, 2, 1))]
    status = status_of(Plan(5, ["a", "b"]), *nodes)
    assert (status.capture, status.created_at, status.stopped, status.phase) == ("c", 5, True, "ended")
    assert (status.bytes, status.records, status.bad_bytes, status.nodes_with_data) == (120, 9, 4, 2)
    assert [(row.node, row.activity) for row in status.nodes] == [("a", "closed"), ("b", "closed")]
    assert status.headline == "complete, 9 records in 120 B from 2 nodes, 4 B of it not records"


def test_a_node_is_expected_if_the_plan_the_start_or_any_opening_names_it():
    status = status_of(Plan(0, ["b"]), summary("a", opening=opening(nodes=("c",))), addressed=["d"])
    assert [(row.node, row.state) for row in status.nodes] == [
        ("a", "closed"),
        *((node, "silent") for node in "bcd"),
    ]
    assert status.command.nodes == ("b", "c", "d")


@pytest.mark.parametrize(("drains", "due_at"), [([], 70), ([2, 20], 80)])
def test_an_absent_node_gets_the_longest_drain_that_any_other_has_stated(drains, due_at):
    others = [summary(f"n{drain}", opening=opening(drain)) for drain in drains]
    plan = Plan(0, ["absent"], duration=60)
    assert [status_of(plan, *others, now=due_at + late).verdict for late in (30, 31)] == [
        "collecting",
        "unknown",
    ]


def test_with_no_plan_a_capture_lasts_from_its_first_opening_for_the_duration_that_was_asked():
    nodes = [summary("a", opened_at=110, closed=False), summary("b", opened_at=100, opening=None)]
    status = status_of(None, *nodes, now=120)
    assert (status.created_at, status.seconds_left, status.command.nodes) == (100, 40, None)


def test_a_capture_of_which_nothing_is_known_yet_has_just_begun():
    status = status_of(None, now=120)
    assert (status.verdict, status.created_at, status.stopped, status.command) == (
        "collecting",
        120,
        False,
        None,
    )


@pytest.mark.parametrize(
    ("stopped_at", "damage", "verdict"), [(5, [], "empty"), (None, [LOST], "incomplete")]
)
def test_a_capture_with_no_nodes_is_over_once_it_is_stopped_or_damaged(stopped_at, damage, verdict):
    assert status_of(Plan(0, stopped_at=stopped_at), damage=damage).verdict == verdict


@pytest.mark.parametrize(
    ("now", "stopped_at", "phase", "headline"),
    [
        (59.5, None, "running", "collecting, 0 records in 0 B from 0 of 1 node"),
        (60, None, "stopping", "collecting (stopping), 0 records in 0 B from 0 of 1 node"),
        (20, 25, "stopping", "collecting (stopping), 0 records in 0 B from 0 of 1 node"),
    ],
)
def test_a_capture_runs_until_its_duration_is_over_or_it_is_stopped(now, stopped_at, phase, headline):
    status = status_of(Plan(0, ["a"], duration=60, stopped_at=stopped_at), now=now)
    assert (status.phase, status.stopped, status.headline) == (phase, stopped_at is not None, headline)
    assert status.nodes[0].activity == "waiting"


def test_a_loss_is_shown_while_the_capture_runs_but_an_unfinished_producer_is_not():
    status = status_of(Plan(0, ["a"]), summary("a", closed=False, problems=[LOST], unfinished=["x"]), now=1)
    assert (status.verdict, status.problems) == ("collecting", [LOST])


def test_problems_are_grouped_by_cause_with_the_gravest_first():
    lost = [Problem("a", "lost", "capture again", f"file{number}") for number in range(6)]
    status = status_of(Plan(0, ["a"]), summary("a", problems=[*lost, LOST], unfinished=["x"]))
    assert status.reasons[0] == Reason("incomplete", "lost", "capture again", 7, "a", lost[:5])
    assert ([reason.verdict for reason in status.reasons], len(status.problems)) == (["incomplete", "cut"], 8)


@pytest.mark.parametrize("summaries", [[], [summary("a")]])
def test_the_labels_and_the_operator_come_from_the_plan(summaries):
    status = status_of(Plan(0, ["a"], request=REQUEST), *summaries)
    assert (status.labels, status.operator) == ({"try": "2"}, "ops")
    assert status.asked.startswith("all devices, switches hccl")


def test_an_import_was_asked_for_nothing():
    assert status_of(Plan(0, ["a"], imported=True), summary("a")).asked == ""


def test_every_option_of_a_start_is_said():
    options = {"job": "llama", "steps": 3, "level": 0, "memory": True, "shapes": True, "existing": True}
    asked = opening(devices=frozenset({2}), switches=frozenset({"task", "hccl"}), **options)
    assert status_of(Plan(0), summary("a", opening=asked)).asked == (
        "job llama, devices 2, switches hccl,task, for 3 steps, level 0,"
        " with memory, with shapes, with existing runs"
    )


def test_only_open_nodes_are_shown_as_online_or_offline():
    nodes = [summary("a"), *(summary(node, closed=False) for node in "bcd")]
    status = status_of(Plan(0, list("abcd")), *nodes, now=1)
    add_live_state(status, {"b": NodeStatus("b", True)}.get, connected={"a", "c"})
    assert [(row.online, row.activity) for row in status.nodes] == [
        (None, "closed"),
        (True, "collecting"),
        (True, "collecting"),
        (False, "offline"),
    ]


def test_a_devices_lag_is_what_was_written_and_is_not_stored_yet():
    status = status_of(
        Plan(0, ["a"]), summary("a", closed=False, devices={0: Counts(10), 1: Counts(10)}), now=1
    )
    live = NodeStatus("a", True, captures={"c": CaptureState("running", written={0: 25, 1: 4, 2: 7})})
    add_live_state(status, {"a": live}.get, connected=())
    assert {device: row.lag_bytes for device, row in status.nodes[0].devices.items()} == {0: 15, 1: 0, 2: 7}
