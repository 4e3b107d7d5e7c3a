import pytest

from tests.support.held_clock import HeldClock


@pytest.fixture
async def clock():
    with HeldClock() as held:
        yield held
