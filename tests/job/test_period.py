"""Steps from the order of operations. Each letter is a kind: f and b pass through a layer, r reduces."""

from itertools import pairwise

import numpy as np
import pytest

from msprof_agent.job.period import PeriodFinder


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
