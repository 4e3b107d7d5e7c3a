"""A chore is kept to its share of a core."""

import pytest

from msprof_agent.agent.throttle import Throttle, pause_after


@pytest.mark.parametrize(
    ("cost", "pause"),
    [
        pytest.param(0.005, 0.5, id="a cheap chore gets its share"),
        pytest.param(0.1, 2.0, id="a costly one is still done every two seconds"),
        pytest.param(1.0, 5.0, id="none takes more than a fifth of a core"),
    ],
)
def test_the_pause_after_a_chore_with_a_share_of_one_percent(cost, pause):
    assert pause_after(cost, 0.01) == pytest.approx(pause)


async def test_a_chore_is_due_at_first_and_again_after_its_pause(clock):
    throttle = Throttle(0.01)
    assert throttle.due
    throttle.charge(0.01)
    await clock.advance(0.99)
    assert not throttle.due
    await clock.advance(0.02)
    assert throttle.due


async def test_a_block_is_charged_its_cpu_time_and_not_its_waiting(clock, monkeypatch):
    throttle = Throttle(0.01)
    monkeypatch.setattr("time.process_time", iter([7.0, 7.01]).__next__)
    with throttle.running():
        await clock.advance(100)
    await clock.advance(0.99)
    assert not throttle.due
    await clock.advance(0.02)
    assert throttle.due
