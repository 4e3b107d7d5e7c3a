"""Leaving the broker at an awkward moment."""

import asyncio
import gc

import pytest

from msprof_agent.mqtt import Broker
from msprof_agent.net import Address
from msprof_agent.settings import AgentSettings
from tests.support.held_clock import HeldClock

CONNACK = b"\x20\x02\x00\x00"
DISCONNECT = b"\xe0\x00"


@pytest.fixture
async def reported(monkeypatch):
    """All that the event loop would print with a traceback."""
    contexts = []
    monkeypatch.setattr(asyncio.get_running_loop(), "default_exception_handler", contexts.append)
    return contexts


@pytest.fixture
async def cancelled_while_connecting():
    """The client's task, and the broker's end of a connection whose CONNECT has not been answered."""
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), "127.0.0.1", 0)
    broker = Broker(Address(f"127.0.0.1:{server.sockets[0].getsockname()[1]}"), AgentSettings(), "n0")
    with HeldClock() as clock:
        task = asyncio.ensure_future(broker.stay_connected(["topic"], serve=None))
        reader, writer = await accepted.get()
        await reader.read(1000)
        task.cancel()
        await clock.advance(1)
        yield clock, task, reader, writer
    writer.close()
    server.close()


async def test_a_client_that_is_cancelled_while_it_connects_disconnects_once_it_is_answered(
    reported, cancelled_while_connecting
):
    clock, task, reader, writer = cancelled_while_connecting
    assert not task.done()
    writer.write(CONNACK)
    assert await reader.read() == DISCONNECT
    await clock.until(task.done)
    assert (task.cancelled(), reported) == (True, [])


async def test_it_does_not_wait_long_for_a_mute_broker_nor_complain_when_that_hangs_up(
    reported, cancelled_while_connecting
):
    clock, task, reader, writer = cancelled_while_connecting
    await clock.advance(1.1)
    await clock.until(task.done)
    writer.write_eof()
    await reader.read()
    gc.collect()
    assert (task.cancelled(), reported) == (True, [])
