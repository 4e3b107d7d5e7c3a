"""What an alert says, and how it changes."""

import zlib

import pytest

from msprof_agent.protocol.alerts import Alert, CaptureFinding, Stack
from msprof_agent.watch import alerts
from msprof_agent.watch.alerts import AlertBook, innermost_call
from msprof_agent.watch.hangs import Hang
from msprof_agent.watch.slowdowns import Slowdown
from tests.support.watched import WORLD, after, hung_by_rank_2, inside, moving, report, tracked

HANG = Hang("never_entered", [2], "rank 2 sleeps", waiting=[0, 1])
JOB_DIGEST = f"{zlib.crc32(b'job'):08x}"


@pytest.fixture
def book():
    return AlertBook()


def hang_case(book, now=100.5):
    book.raise_hang(tracked(*hung_by_rank_2()), HANG, now)
    return book.firing()[-1]


def slowdown_case(book):
    book.raise_slowdown(tracked(*moving(1)), Slowdown(rate=3, usual_rate=12), 100.5)
    return book.firing()[-1]


def test_a_hang_names_its_cause_and_those_that_wait(book):
    case = hang_case(book)
    assert case.alert == Alert(
        id=f"hang-100-{JOB_DIGEST}",
        kind="hang",
        job="job",
        ranks=[2],
        nodes=["n1"],
        summary="job hangs: rank 2 sleeps",
        fired_at=100.5,
        revision=1,
        cause="never_entered",
        waiting_ranks=[0, 1],
    )
    assert (sorted(case.process_ids), case.job_nodes) == (["a0", "a1", "a2", "a3"], ["n0", "n1"])


def test_a_new_cause_drops_the_stacks_of_the_old_one(book):
    case = hang_case(book)
    book.change(case, stacks=[Stack(2, "text")])
    book.explain_hang(case, tracked(*hung_by_rank_2()), Hang("silent", [3], "rank 3 is dead"))
    assert (case.alert.ranks, case.alert.stacks, list(case.witnesses)) == ([3], [], [3])


def test_a_slowdown_gives_both_rates(book):
    alert = slowdown_case(book).alert
    assert (alert.id, alert.rate, alert.usual_rate) == (f"slowdown-100-{JOB_DIGEST}", 3, 12)
    assert alert.summary == "job runs at 25% of its usual rate"


def test_a_capture_that_blames_nobody_says_so(book):
    case = slowdown_case(book)
    book.add_findings(
        case, [CaptureFinding("stage_imbalance", [0], ["n0"], "stage 0 has more", cost_share=0.5)]
    )
    assert case.alert.summary.endswith("usual rate; its capture blames no rank or link")
    assert (case.alert.capture_stage, case.alert.ranks, case.alert.cost_share) == ("analysed", [], None)


def test_the_costliest_culprit_leads_and_one_with_no_price_comes_last(book):
    case = slowdown_case(book)
    unpriced = CaptureFinding("slow_link", [0, 1], ["n0"], "a link is slow")
    priced = CaptureFinding("slow_rank", [3], ["n1"], "rank 3 is slow", cost_share=0.1)
    book.add_findings(case, [unpriced, priced])
    assert (case.alert.findings, case.alert.ranks, case.alert.cost_share) == (
        [priced, unpriced],
        [0, 1, 3],
        0.1,
    )


def test_each_change_is_handed_out_once(book):
    case = hang_case(book)
    assert [change.state for change in book.take_changes()] == ["firing"]
    book.resolve(case, "it moves", 200)
    assert [(change.state, change.resolved_at) for change in book.take_changes()] == [("resolved", 200)]
    assert (book.take_changes(), case.process_ids, case.witnesses) == ([], [], {})


def test_only_the_oldest_resolved_alerts_are_dropped(book, monkeypatch):
    monkeypatch.setattr(alerts, "MAX_RESOLVED", 2)
    hang_case(book, now=1)
    for now in (2, 3, 4):
        book.resolve(hang_case(book, now), "it moves", now)
    assert [alert.fired_at for alert in book.newest_first()] == [4, 3, 1]


WITNESS = {
    "waits": {"operations": (inside(WORLD, 8),)},
    "has moved": {"operations": (after(WORLD, 8),)},
    "has ended": {"operations": (inside(WORLD, 8),), "ended": True},
    "is unknown": {"problem": "it is torn"},
}


@pytest.mark.parametrize(
    ("witnesses", "is_held_up"),
    [
        (["has moved", "waits"], True),
        (["has moved", "is unknown"], False),
        (["has ended", "is unknown"], True),
        (["has ended", "has ended"], False),
        (["has ended"], True),
    ],
)
def test_a_hang_lasts_while_a_witness_waits_or_none_is_seen_to_have_moved(book, witnesses, is_held_up):
    reports = []
    for number, fate in enumerate(witnesses):
        fields = dict(WITNESS[fate])
        reports.append(report(number, *fields.pop("operations", ()), **fields))
    assert hang_case(book).is_held_up(tracked(*reports)) is is_held_up


def frames(*paths):
    return "".join(
        f'  File "{path}", line {line}, in f{line}\n    code\n' for line, path in enumerate(paths, 1)
    )


@pytest.mark.parametrize(
    ("stack", "place"),
    [
        (frames("/src/a.py", "/src/b.py", "/src/x/c.py", "/venv/site-packages/torch/d.py"), "c.py:3 in f3"),
        (frames("/usr/lib/python3.11/runpy.py", "/usr/lib64/python3.11/queue.py"), "queue.py:2 in f2"),
        ("no frames", None),
    ],
)
def test_a_stack_is_summed_up_by_its_innermost_call_outside_libraries(stack, place):
    assert innermost_call(stack) == place
