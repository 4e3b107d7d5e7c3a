"""The slowdown rule, on a job that runs ten collectives in its pair and one in the world for each step."""

import random

import pytest

from msprof_agent.watch.slowdowns import Pace, Slowdown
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


@pytest.mark.whole_job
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


class Laps:
    """A job that writes once in each lap. With a `slow_after` of 1000 s, a lap takes at least 100 s."""

    def __init__(self):
        self.pace = Pace(slow_after=1000)
        self.now = 0
        self.counts = {LEFT: 0, WORLD: 0}
        self.write(0, seconds=0)

    def write(self, in_pair, in_world=0, seconds=100, **options):
        """Run so many collectives, and return whether that ends a lap."""
        self.now += seconds
        self.counts[LEFT] += in_pair
        self.counts[WORLD] += in_world
        return self.pace.record(self.now, [after(*count) for count in self.counts.items()], **options)

    def run(self, laps, *collectives, **options):
        for _ in range(laps):
            assert self.write(*collectives, **options)
        return self


@pytest.mark.parametrize(
    ("collectives", "seconds", "ends"), [(10, 100, True), (9, 100, False), (10, 99, False)]
)
def test_a_lap_takes_a_tenth_of_slow_after_and_ten_collectives(collectives, seconds, ends):
    assert Laps().write(collectives, seconds=seconds) is ends


def test_a_lap_ends_only_with_a_move():
    laps = Laps()
    assert [laps.write(50, seconds=99), laps.write(0), laps.write(1, seconds=5)] == [False, False, True]
    assert laps.pace.rate == 51 / 204


def test_the_first_write_and_counters_that_go_back_end_no_lap():
    assert not Pace(slow_after=1000).record(500, [after(LEFT, 100)])
    assert not Laps().run(1, 100, 100).write(100, -50)


@pytest.mark.parametrize(
    ("with_world", "without", "ends"), [(9, 0, True), (10, 0, False), (6, 4, False), (5, 5, True)]
)
def test_a_lap_waits_for_the_groups_that_worked_in_most_of_ten_laps_or_more(with_world, without, ends):
    assert Laps().run(without, 100).run(with_world, 100, 1).write(100) is ends


def test_the_rate_is_that_of_the_last_five_laps():
    assert Laps().pace.rate is None
    assert Laps().run(3, 900).run(1, 600).run(4, 100).pace.rate == 2


def test_the_usual_rate_takes_ten_laps_before_the_recent_ten():
    assert Laps().run(19, 100).pace.usual_rate is None
    assert Laps().run(20, 100).pace.usual_rate == 1


def test_the_usual_rate_is_the_median_of_blocks_of_five_less_the_oldest_laps():
    laps = Laps().run(2, 10).run(4, 100).run(1, 600).run(5, 100).run(5, 900).run(10, 50)
    assert laps.pace.usual_rate == 2


def test_the_past_reaches_back_120_laps():
    assert Laps().run(200, 100).run(10 + 65, 300).pace.usual_rate == 3


def test_laps_that_are_not_learnt_leave_the_usual_rate_as_it_is():
    assert Laps().run(20, 100).run(50, 300, learn=False).pace.usual_rate == 1


@pytest.mark.parametrize(("seconds", "usual_rate"), [(12_000, 1), (12_001, None)])
def test_a_pause_as_long_as_the_past_wipes_it_out(seconds, usual_rate):
    laps = Laps().run(20, 100)
    assert not laps.write(0, seconds=seconds)
    assert (laps.pace.usual_rate, laps.pace.rate) == (usual_rate, usual_rate)


@pytest.mark.parametrize(
    ("recent", "slowdown"),
    [
        ([84] * 10, Slowdown(0.84, 1)),
        ([85] * 10, None),
        ([100] * 2 + [50] * 8, Slowdown(0.5, 1)),
        ([85] * 3 + [50] * 7, None),
        ([225] * 2 + [50] * 8, None),
    ],
)
def test_eight_of_ten_laps_must_be_slow_and_so_must_all_ten_together(recent, slowdown):
    laps = Laps().run(20, 100)
    for collectives in recent:
        laps.write(collectives)
    assert laps.pace.slowdown() == slowdown


def test_after_starting_afresh_ten_laps_must_pass_again():
    laps = Laps().run(20, 100)
    laps.pace.forget_recent()
    assert laps.run(9, 50).pace.slowdown() is None
    assert laps.run(1, 50).pace.slowdown() == Slowdown(0.5, 1)


@pytest.mark.parametrize(("in_world", "is_slow"), [(10, True), (9, False)])
def test_work_is_usual_while_each_group_has_half_of_its_share(in_world, is_slow):
    laps = Laps().run(20, 50, 50).run(10, 40 - in_world, in_world)
    assert bool(laps.pace.slowdown()) is is_slow


@pytest.mark.parametrize(
    ("count", "collectives", "recovered"), [(5, 92, True), (5, 91, False), (4, 100, False)]
)
def test_recovery_takes_five_laps_at_92_percent(count, collectives, recovered):
    assert Laps().run(count, collectives).pace.has_recovered(1) is recovered


def test_with_its_past_a_job_forgets_which_groups_it_used():
    laps = Laps().run(20, 50, 50)
    laps.pace.forget_past()
    laps.pace.forget_recent()
    assert laps.run(5, 100).pace.has_recovered(1)
