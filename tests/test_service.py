import asyncio
from contextlib import suppress

from msprof_agent import service


def test_a_job_that_swallows_a_cancellation_is_cancelled_again(monkeypatch):
    monkeypatch.setattr(service, "_CLEAN_UP_SECONDS", 0.01)
    cancellations = []

    async def stubborn():
        while len(cancellations) < 2:
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            cancellations.append(True)

    asyncio.run(asyncio.wait_for(service.together(asyncio.sleep(0), stubborn()), 30))
    assert len(cancellations) == 2
