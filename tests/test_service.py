"""Tasks that fail together, and the wake-up of a loop."""

import asyncio
from contextlib import suppress

import pytest

from msprof_agent.service import Background, Wakeup, together
from tests.support.held_clock import HeldClock


@pytest.fixture
async def clock():
    with HeldClock() as held:
        yield held


async def fail():
    raise KeyError("broken")


async def test_a_failure_cancels_the_other_work_and_is_raised():
    other = asyncio.ensure_future(asyncio.Event().wait())
    with pytest.raises(KeyError, match="broken"):
        await together(fail(), other)
    assert other.cancelled()


async def test_a_job_that_swallows_a_cancellation_is_cancelled_again(clock):
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    task = asyncio.ensure_future(together(asyncio.sleep(0), stubborn()))
    await clock.advance(2.9)
    assert not task.done()
    await clock.advance(0.2)
    assert task.done()


async def test_background_work_that_fails_ends_the_rest():
    background = Background()
    background.start(asyncio.Event().wait())
    background.start(fail())
    with pytest.raises(KeyError, match="broken"):
        await background.run()
    assert len(background) == 0


async def test_a_ring_that_came_early_ends_one_wait_and_the_next_runs_its_time(clock):
    wakeup = Wakeup()
    wakeup.ring()
    await wakeup.wait()
    waiting = asyncio.ensure_future(wakeup.wait(5))
    await clock.advance(4.9)
    assert not waiting.done()
    await clock.advance(0.2)
    assert waiting.done()
