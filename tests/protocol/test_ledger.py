"""What a node's ledger knows to be stored, and what it names as missing."""

import pytest

from msprof_agent.protocol.commands import Command, Type
from msprof_agent.protocol.entries import Close, Gap, HeldRun, Open, Seal, digest_of
from msprof_agent.protocol.ledger import Ledger, Source
from msprof_agent.protocol.status import Counts

FILE = "run/device_1/f"


def source_with(*ranges):
    source = Source(0)
    for start, end in ranges:
        source.cover(start, end)
    return source


def seal(length, crc=7, finished=True, superseded=False, name=FILE):
    return Seal("c", "n0", name, length, crc, finished, superseded)


def close(names=(FILE,), gaps=0, **fields):
    return Close("c", "n0", len(names), digest_of(names), gaps, **fields)


@pytest.fixture
def ledger():
    """A ledger of one file of ten bytes, with nothing amiss."""
    whole = Ledger("c", "n0", 0.0, opening=Open("c", "n0", Command(Type.START)), close=close())
    whole.source(FILE).cover(0, 10)
    whole.seal(seal(10))
    whole.source(FILE).intact = True
    return whole


def problems(ledger):
    return [(problem.cause, problem.start, problem.end) for problem in ledger.summary().problems]


@pytest.mark.parametrize(
    ("covered", "merged"),
    [
        ([(0, 2), (2, 5)], [(0, 5)]),
        ([(6, 8), (0, 2)], [(0, 2), (6, 8)]),
        ([(0, 2), (3, 4), (6, 8), (1, 6)], [(0, 8)]),
        ([(0, 8), (2, 3)], [(0, 8)]),
    ],
)
def test_ranges_that_touch_are_merged(covered, merged):
    assert source_with(*covered).ranges == merged


@pytest.mark.parametrize(
    ("asked", "holes"),
    [
        ((0, 10), [(0, 2), (4, 6), (8, 10)]),
        ((2, 4), []),
        ((3, 7), [(4, 6)]),
        ((4, 5), [(4, 5)]),
        ((9, 9), []),
    ],
)
def test_what_a_source_lacks(asked, holes):
    source = source_with((2, 4), (6, 8))
    assert (source.lacking(*asked), source.size, source.extent) == (holes, 4, 8)


def test_only_a_longer_or_different_seal_has_a_source_read_back_again():
    source = Source(0, length=10, crc=7, intact=True)
    source.seal(seal(5, crc=1))
    source.seal(seal(10))
    assert (source.length, source.intact) == (10, True)
    source.seal(seal(12))
    assert (source.length, source.intact) == (12, None)


@pytest.mark.parametrize(("intact", "wanted"), [(None, [(4, 10)]), (False, [(0, 10)])])
def test_a_resend_brings_the_holes_or_all_of_a_source_that_failed_its_checksum(intact, wanted):
    assert Source(0, [(0, 4)], length=10, intact=intact).wanted() == wanted


def test_a_whole_ledger_has_no_problem_and_counts_by_device(ledger):
    summary = ledger.summary()
    assert (summary.closed, summary.problems, summary.unfinished) == (True, [], [])
    assert (summary.total, summary.devices) == (Counts(10), {1: Counts(10)})


def test_bytes_that_never_arrived_are_named_only_once_the_node_has_closed(ledger):
    ledger.seal(seal(15))
    assert problems(ledger) == [("these bytes never arrived", 10, 15)]
    ledger.accept(close(round=1, asking=True))
    assert (problems(ledger), ledger.closed) == ([], False)


def test_bytes_that_fail_their_seal_are_named(ledger):
    ledger.source(FILE).intact = False
    assert problems(ledger) == [("the stored bytes fail their checksum", 0, 10)]


def test_bytes_past_the_seal_are_named_unless_a_gap_explains_them(ledger):
    ledger.source(FILE).cover(10, 12)
    assert problems(ledger) == [("no seal covers its end", 10, None)]
    ledger.gaps.add(Gap("c", "n0", FILE, "it was cut", 12))
    assert problems(ledger) == [("it was cut", 12, None)]


@pytest.mark.parametrize(
    ("closing", "cause"),
    [
        (close([FILE, "other"]), "the node sealed 2 files, and the store has seals of 1"),
        (close(["other"]), "the node sealed 1 files, and the store has seals of 1"),
        (close(gaps=1), "some of the node's entries never arrived"),
    ],
)
def test_the_close_exposes_a_lost_seal_or_gap(ledger, closing, cause):
    ledger.accept(closing)
    assert problems(ledger) == [(cause, None, None)]


def test_a_close_that_comes_late_does_not_replace_a_later_one(ledger):
    asking = close(round=1, asking=True)
    order = [asking, close(round=0), close(round=1), asking]
    assert [ledger.accept(closing) for closing in order] == [True, False, True, False]


def test_an_unfinished_run_speaks_for_its_files(ledger):
    ledger.seal(seal(10, finished=False))
    assert ledger.summary().unfinished == [FILE]
    ledger.accept(close(unfinished=["run"]))
    assert ledger.summary().unfinished == ["run"]


def test_a_superseded_source_stops_counting_and_outdates_the_tables_once(ledger):
    ledger.seal(seal(10, superseded=True))
    ledger.seal(seal(10, superseded=True))
    summary = ledger.summary()
    assert (summary.total, summary.superseded, summary.repairs) == (Counts(), [FILE], 1)


def test_a_run_that_turns_out_a_repeat_counts_for_nothing_and_neither_do_its_problems(ledger):
    ledger.source(FILE).intact = False
    ledger.hold(HeldRun("run", ("m",), is_repeat=True, revision=2))
    ledger.hold(HeldRun("run", ("m",), revision=1))
    assert (ledger.summary().total, problems(ledger), ledger.repairs) == (Counts(), [], 1)


def test_of_two_names_for_one_run_the_later_counts(ledger):
    ledger.hold(HeldRun("run", ("m",), revision=1))
    ledger.hold(HeldRun("renamed", ("m", "n"), revision=2))
    assert {run.path: run.is_repeat for run in ledger.runs.values()} == {"run": True, "renamed": False}
    assert problems(ledger) == [("the node took this run, and none of it arrived", None, None)]


@pytest.mark.parametrize("order", [1, -1])
def test_the_aggregators_word_on_a_runs_host_outranks_the_nodes(ledger, order):
    for run in [HeldRun("run", ("m",), host="guessed"), HeldRun("run", host="known")][::order]:
        ledger.hold(run)
    assert ledger.runs["run"] == HeldRun("run", ("m",), host="known")
