"""Steps from the order of operations. Each letter is a kind: f and b pass through a layer, r reduces."""

from itertools import pairwise

import numpy as np
import pytest

from msprof_agent.rank.period import PeriodFinder


def steps_of(program, optimizer=""):
    """A dot is an operation that takes next to no time."""
    finder = PeriodFinder(np.array([ord(kind) for kind in optimizer], np.int64))
    durations = np.array([1 if kind == "." else 10_000 for kind in program])
    edges = finder.find_steps(np.array([ord(kind) for kind in program]), durations)
    return edges if edges is None else [program[start:end] for start, end in pairwise(edges)]


@pytest.mark.parametrize(
    "step", ["fffbbbo", "fbfbfbfbro", "gfffbrbrbrog", "ffffbbbbooo", "kkkkkkkkkrkkrkkrk"], ids=str
)
def test_a_step_is_the_longest_period_and_not_a_layer_or_a_micro_batch(step):
    assert steps_of(step * 5) == [step] * 5


def test_an_unfinished_step_at_either_end_is_left_out():
    assert steps_of("bbo" + "fffbbbo" * 3 + "ff", optimizer="o") == ["fffbbbo"] * 3


def test_an_operation_that_happens_once_does_not_hide_the_period():
    assert steps_of("w" + "fffbbbo" * 3) == ["wfffbbbo", "fffbbbo", "fffbbbo"]


def test_a_log_every_third_step_is_not_taken_for_the_step():
    step = "ffffffbbbbbbo"
    assert len(steps_of((step * 3 + ".") * 4)) == 12


def test_one_step_has_no_period():
    assert steps_of("ffffffbbbbbbo") is None


def test_micro_batches_are_no_steps_where_the_optimizer_is_seen_to_run_once():
    assert steps_of("ffbb" * 4 + "o", optimizer="o") is None


def test_two_steps_are_enough():
    assert steps_of("ffbbo" * 2) == ["ffbbo"] * 2


def test_a_run_of_whole_steps_begins_with_one_wherever_the_optimizer_is():
    assert steps_of("ffobbb" * 3, optimizer="o") == ["ffobbb"] * 3


def test_the_optimizer_ends_the_step_and_otherwise_the_last_kind_to_occur():
    assert steps_of("fbor" * 3 + "f", optimizer="o") == ["rfbo"] * 2
    assert steps_of("fbor" * 3 + "f") == ["fbor"] * 3


def test_an_optimizer_that_shows_no_period_leaves_the_search_to_the_other_kinds():
    step = "f" * 10 + "b" * 9 + "r"
    assert steps_of("o" + step * 3, optimizer="o") == ["o" + step, step, step]


def test_an_optimizer_runs_once_if_it_keeps_to_the_last_half():
    step = "f" * 10 + "b" * 9 + "r"
    assert steps_of(step * 2 + "o" + step * 2, optimizer="o") is None
    assert steps_of(step + step[:-1] + "or" + step * 2, optimizer="o") is None
    assert len(steps_of(step + step[:-2] + "obr" + step * 2, optimizer="o")) == 4


@pytest.mark.parametrize(("lacking", "steps"), [(1, 3), (2, 2)])
def test_a_first_step_counts_if_it_has_95_percent_of_the_operations(lacking, steps):
    step = "f" * 19 + "o"
    assert len(steps_of((step * 3)[lacking:] + "fffff", optimizer="o")) == steps


@pytest.mark.parametrize(("extra", "found"), [("x", True), ("xx", False)])
def test_steps_may_differ_in_a_tenth_of_their_operations(extra, found):
    step = "fffffffffo"
    program = step * 3 + extra + step + step + extra.replace("x", "y") + step
    assert (steps_of(program, optimizer="o") is not None) is found


@pytest.mark.parametrize(("usual", "found"), [(3, True), (2, False)])
def test_three_quarters_of_the_steps_must_hold_the_same_operations(usual, found):
    program = "ffffo" + "xyzwo" + "ffffo" * usual
    assert (steps_of(program, optimizer="o") is not None) is found


@pytest.mark.parametrize(("warm_up", "found"), [(5, True), (6, False)])
def test_what_is_done_only_once_may_make_the_first_step_twice_as_long(warm_up, found):
    assert (steps_of("w" * warm_up + "ffffo" * 3, optimizer="o") is not None) is found
    assert (steps_of("ffffo" * 3 + "w" * (warm_up + 5), optimizer="o") is not None) is found


@pytest.mark.parametrize(("surplus", "found"), [(1, True), (2, False)])
def test_an_end_may_hold_hardly_more_than_a_step_does(surplus, found):
    step = "f" * 9 + "o"
    assert (steps_of("f" * surplus + step * 3, optimizer="o") is not None) is found
    assert (steps_of(step * 3 + "f" * (9 + surplus), optimizer="o") is not None) is found


def test_a_silence_ends_a_burst_from_70_percent_of_the_longest():
    def gaps_of_the_optimizer(*gaps):
        return "".join("f" * (gap - 1) + "o" for gap in gaps)

    assert len(steps_of(gaps_of_the_optimizer(7, 7, 7, 10, 7), optimizer="o")) == 5
    assert steps_of(gaps_of_the_optimizer(*[10, 6] * 3), optimizer="o") == [gaps_of_the_optimizer(10, 6)] * 3


@pytest.mark.parametrize(
    ("step", "times", "found"), [("aaabbb", 2, True), ("aabb", 3, False), ("aabb", 4, True)]
)
def test_bursts_need_silences_four_times_as_long_or_else_four_repetitions(step, times, found):
    assert (steps_of(step * times) == [step] * times) is found


@pytest.mark.parametrize(("log_ns", "steps"), [(40, 3), (39, 9)])
def test_a_kind_that_takes_a_thousandth_of_the_time_is_no_trifle(log_ns, steps):
    kinds = np.array([ord(kind) for kind in (("f" * 12 + "o") * 3 + "l") * 3])
    durations = np.select([kinds == ord("l"), kinds == ord("o")], [log_ns, 1320], 1000)
    assert len(PeriodFinder(np.array([])).find_steps(kinds, durations)) == steps + 1


def test_ranks_with_the_same_program_are_searched_once_whatever_their_kinds_are_called():
    finder = PeriodFinder(np.array([9]))
    durations = np.ones(7)
    first = finder.find_steps(np.array([1, 2, 3, 1, 2, 3, 1]), durations)
    assert first.tolist() == [0, 3, 6]
    assert finder.find_steps(np.array([6, 5, 4, 6, 5, 4, 6]), durations) is first
    assert finder.find_steps(np.array([9, 2, 3, 9, 2, 3, 9]), durations).tolist() == [1, 4, 7]
    assert finder.find_steps(np.arange(7), durations) is None
