"""The slowdown rule, on a job that runs ten collectives in its pair and one in the world for each step."""

import random

import pytest

from msprof_agent.watch.budget import CaptureBudget
from msprof_agent.watch.slowdowns import Pace
from tests.support.watched import LEFT, SLOW_AFTER, WORLD, after


class Training:
    def __init__(self):
        self.pace = Pace(SLOW_AFTER)
        self.now = 0
        self.in_pair = 0.0
        self.in_world = 0.0
        self.slowdowns = []

    def run(self, seconds, steps_per_second=1.0, *, gradients=1.0):
        for _ in range(seconds // 3):
            self.now += 3
            self.in_pair += 30 * steps_per_second
            self.in_world += 3 * steps_per_second * gradients
            operations = [after(LEFT, int(self.in_pair)), after(WORLD, int(self.in_world))]
            if self.pace.record(self.now, operations) and (slowdown := self.pace.slowdown()):
                self.slowdowns.append(slowdown)
        return self


def test_a_job_that_stays_slow_is_noticed_within_slow_after():
    training = Training().run(1800).run(420, 0.7)
    assert not training.slowdowns
    slowdown = training.run(180, 0.7).slowdowns[0]
    assert (slowdown.rate, slowdown.usual_rate) == pytest.approx((7.7, 11), rel=0.01)


@pytest.mark.parametrize(("speed", "is_slow"), [(0.8, True), (0.9, False), (1.5, False)])
def test_only_a_fall_below_85_percent_counts(speed, is_slow):
    assert bool(Training().run(1800).run(900, speed).slowdowns) == is_slow


def test_a_job_needs_a_past_before_it_can_be_slow():
    training = Training().run(540).run(600, 0.5)
    assert (training.pace.usual_rate, training.slowdowns) == (None, [])


def test_a_job_that_gives_up_a_group_for_good_is_judged_by_its_new_work():
    training = Training().run(1800).run(9000, 0.5, gradients=0)
    assert not training.slowdowns
    assert training.run(700, 0.25, gradients=0).slowdowns[0].usual_rate == 5


def test_an_evaluation_that_uses_every_group_but_one_of_them_barely_is_no_slowdown():
    assert not Training().run(1800).run(1500, 0.5, gradients=0.2).slowdowns


@pytest.mark.parametrize("seconds", [90, 600, 3000])
def test_a_checkpoint_of_any_length_is_no_slowdown(seconds):
    assert not Training().run(1800).run(seconds, 0).run(1800).slowdowns


def test_a_short_evaluation_is_no_slowdown():
    assert not Training().run(1800).run(400, 0.3).run(1800).slowdowns


@pytest.mark.parametrize("speed", [0.1, 0.5, 0.8])
def test_a_long_evaluation_that_reduces_no_gradients_is_no_slowdown(speed):
    assert not Training().run(3630).run(1500, speed, gradients=0).run(1800).slowdowns


def test_training_after_a_long_and_fast_evaluation_is_no_slowdown():
    assert not Training().run(900).run(3000, 3, gradients=0).run(1800).slowdowns


def test_a_day_of_bursts_noise_checkpoints_and_evaluations_is_no_slowdown():
    chance = random.Random(1)
    training = Training()
    while training.now < 86_400:
        for _ in range(40):
            training.run(3, 10).run(chance.randint(36, 48), 0)
        training.run(chance.randint(30, 900), 0).run(chance.randint(0, 900), 0.1, gradients=0)
    assert not training.slowdowns


def test_recovery_takes_nearly_the_usual_rate_and_the_usual_work():
    training = Training().run(1800)
    assert not training.run(600, 0.88).pace.has_recovered(11)
    assert not training.run(600, 2, gradients=0).pace.has_recovered(11)
    assert training.run(360, 0.95).pace.has_recovered(11)


def test_counters_that_start_again_are_no_slowdown():
    training = Training().run(1800)
    training.in_pair = 0
    training.in_world = 0
    assert training.run(360).pace.rate == pytest.approx(11)
    assert not training.slowdowns


def test_a_budget_has_a_cool_down_for_each_job_and_a_daily_number_for_all():
    budget = CaptureBudget(cooldown_seconds=3600, per_day=2, started=[])
    budget.spend("a", now=0)
    assert "cool-down" in budget.objection("a", now=3599)
    assert budget.objection("a", now=3600) is None
    assert budget.objection("b", now=10) is None
    budget.spend("b", now=10)
    assert "budget" in budget.objection("c", now=86_399)
    assert budget.objection("c", now=86_400) is None
    budget.spend("c", now=86_405)
    assert [started.job for started in budget.started] == ["b", "c"]
