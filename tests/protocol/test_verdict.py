"""Each rule of the verdict, on ledgers of a few bytes."""

import pytest

from msprof_agent.protocol.commands import Command, Type
from msprof_agent.protocol.entries import Close, Gap, HeldRun, Open, Seal, digest_of
from msprof_agent.protocol.ledger import Ledger, Source
from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.problems import Problem
from msprof_agent.protocol.progress import SilencePolicy
from msprof_agent.protocol.status import CaptureState, NodeStatus
from msprof_agent.protocol.verdict import add_live_state, judge
from msprof_agent.reports import status_text

START = Command(Type.START, capture="c", devices=frozenset({0, 1}), switches=frozenset({"hccl"}), duration=60)
FILE = "prof/run/x.slice_0"


def ledger(node, stored=10, *, sealed=10, intact=True, finished=True, closed=True, run=None):
    made = Ledger("c", node, opened_at=0, opening=Open("c", node, START, ["/prof"], drain_seconds=10))
    if stored:
        made.source(FILE).cover(0, stored)
        made.seal(Seal("c", node, FILE, sealed, 0, finished))
        made.sources[FILE].intact = intact
    if closed:
        made.close = Close("c", node, len(made.sources), digest_of(made.sources), 0)
    if run:
        made.hold(run)
    return made


def status_of(*ledgers, now=1000, damage=(), **plan):
    plan = Plan(0, **{"nodes": [each.node for each in ledgers], "duration": 60} | plan)
    return judge(
        "c", plan, {each.node: each.summary() for each in ledgers}, SilencePolicy(now), damage=damage
    )


def changed(made, **fields):
    for name, value in fields.items():
        setattr(made, name, value)
    return made


HELD = HeldRun("prof/run", ("mark",))
LOST = Problem("", "lost", "")


@pytest.mark.parametrize(
    ("judged", "verdict", "cause"),
    [
        (lambda: status_of(ledger("a"), ledger("b", closed=False)), "unknown", "has not closed"),
        (lambda: status_of(ledger("a"), nodes=["a", "b"]), "unknown", "has not closed"),
        (lambda: status_of(ledger("a", 5), ledger("b", closed=False)), "unknown", "has not closed"),
        (lambda: status_of(ledger("a", 9)), "incomplete", "never arrived"),
        (lambda: status_of(ledger("a", 11)), "incomplete", "no seal covers"),
        (lambda: status_of(ledger("a", intact=False)), "incomplete", "checksum"),
        (lambda: status_of(changed(ledger("a"), gaps={Gap("c", "a", FILE, "lost")})), "incomplete", "lost"),
        (
            lambda: status_of(changed(ledger("a"), close=Close("c", "a", 2, 0, 0))),
            "incomplete",
            "sealed 2 files",
        ),
        (
            lambda: status_of(changed(ledger("a"), close=Close("c", "a", 1, digest_of([FILE]), 1))),
            "incomplete",
            "entries",
        ),
        (lambda: status_of(changed(ledger("a"), opening=None)), "incomplete", "entries"),
        (
            lambda: status_of(ledger("a", run=HeldRun("prof/other", ("mark",)))),
            "incomplete",
            "none of it arrived",
        ),
        (lambda: status_of(ledger("a"), left_out=[LOST]), "incomplete", "lost"),
        (lambda: status_of(ledger("a"), damage=[LOST]), "incomplete", "lost"),
        (lambda: status_of(ledger("a", run=HELD), ledger("b", run=HELD)), "incomplete", "counts twice"),
        (
            lambda: status_of(ledger("a"), nodes=["a", "b"], refused={"b": "busy"}),
            "incomplete",
            "refused the start (busy)",
        ),
        (lambda: status_of(ledger("a"), ledger("b", 0)), "incomplete", "no run appeared"),
        (lambda: status_of(ledger("a", 0)), "empty", "it watched /prof"),
        (lambda: status_of(nodes=["a"], refused={"a": "busy"}), "empty", "nothing was collected"),
        (lambda: status_of(ledger("a", finished=False)), "cut", "not seen to finish"),
        (lambda: status_of(ledger("a"), nodes=[]), "cut", "not known which nodes"),
    ],
)
def test_the_first_rule_that_finds_a_problem_gives_the_verdict(judged, verdict, cause):
    status = judged()
    assert (status.verdict, status.reasons[0].verdict) == (verdict, verdict)
    assert cause in status.problems[0].cause


def test_a_node_that_was_merely_online_may_be_idle_but_is_not_counted():
    status = status_of(ledger("a"), ledger("b", 0), named=False)
    assert (status.headline, status.problems) == ("complete, 10 B from 1 of 2 nodes", [])


@pytest.mark.parametrize(("host", "nodes"), [("b", "2 nodes"), ("a-pod", "1 of 2 nodes")])
def test_a_named_node_is_not_faulted_when_its_run_may_have_come_through_another(host, nodes):
    status = status_of(ledger("a", run=HeldRun("prof/run", ("mark",), host)), ledger("b", 0))
    assert status.headline == f"complete, 10 B from {nodes}"


def test_a_repeat_counts_for_nothing():
    repeat = ledger("b", 5, run=HeldRun("prof/run", ("mark",), is_repeat=True))
    status = status_of(ledger("a", run=HELD), repeat, named=False)
    assert (status.verdict, status.bytes) == ("complete", 10)


@pytest.mark.parametrize(("now", "verdict"), [(100, "collecting"), (101, "unknown")])
def test_a_node_is_silent_after_the_duration_the_drain_and_thirty_seconds(now, verdict):
    assert status_of(ledger("a", closed=False), now=now).verdict == verdict


def test_a_running_capture_says_what_was_asked_and_how_long_is_left():
    status = status_of(ledger("a", closed=False), now=45)
    assert (status.phase, status.seconds_left, status.problems) == ("running", 15, [])
    assert status.asked == "devices 0-1, switches hccl, for 60 s, on a"


@pytest.mark.parametrize("when", [{"now": 61}, {"now": 20, "stopped_at": 10}])
def test_a_capture_is_stopping_from_its_stop_until_its_nodes_have_closed(when):
    status = status_of(ledger("a", closed=False), ledger("b"), **when)
    assert (status.verdict, status.phase, status.seconds_left) == ("collecting", "stopping", None)
    assert [node.activity for node in status.nodes] == ["stopping", "closed"]


def test_an_offline_node_is_shown_so_with_no_lag_unless_it_is_the_broker_that_is_away():
    online = {"a": NodeStatus("a", True, captures={"c": CaptureState("running", written={64: 25})})}
    status = status_of(*(ledger(node, closed=False) for node in "abc"), now=1)
    add_live_state(status, None, connected=())
    assert [node.online for node in status.nodes] == [None] * 3
    add_live_state(status, online.get, connected={"c"})
    rows = [line.split() for line in list(status_text.status(status))[-3:]]
    assert [(row[1], " ".join(row[8:])) for row in rows] == [
        ("collecting", "15 B"),
        ("offline", "-"),
        ("collecting", "0 B"),
    ]


def test_the_reason_stands_once_and_before_the_paths():
    cut = changed(ledger("a"), close=Close("c", "a", 1, digest_of([FILE]), 0, [f"run{n}" for n in range(50)]))
    lines = list(status_text.verdict(status_of(cut)))
    assert lines[1] == "  a: its producer was not seen to finish"
    assert lines[2].startswith("    what to do")
    assert lines[3:] == [*(f"    in a run{n}" for n in range(5)), "    and 45 more, which --json lists"]


def test_ranges_merge_where_they_touch_and_leave_their_holes():
    source = Source(0)
    for start, end in [(6, 8), (0, 2), (2, 3), (10, 12), (7, 10)]:
        source.cover(start, end)
    assert (source.ranges, source.lacking(1, 14)) == ([(0, 3), (6, 12)], [(3, 6), (12, 14)])
