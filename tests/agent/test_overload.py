"""On an overloaded node things happen late and in odd orders. None of that may be taken for a loss."""

import asyncio
import shutil
import threading
import time

import pytest

from msprof_agent.agent.file_worker import FileWorker, HangTimer
from msprof_agent.agent.tail import Tail
from msprof_agent.protocol.entries import Award, Gap
from tests.support.cluster import plant
from tests.support.runs import stated_run
from tests.support.world import NAME, NODE, World


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as made:
        made.start()
        yield made


def outcome(world):
    status = world.finish()
    return status.verdict, status.records, [problem.cause for problem in status.problems]


@pytest.mark.parametrize("calls", range(8))
def test_a_run_is_read_in_whichever_wait_after_the_stop_its_award_arrives(world, monkeypatch, calls):
    node = world.node
    plant(stated_run("early", ended=False), world.watched)
    world.flow()
    node.collector.bid_line.send = lambda bids: None
    plant(stated_run("late", pid=2), world.watched)
    node.collect()
    world.stop()
    call = FileWorker.call
    countdown = iter(range(calls, -1, -1))

    async def call_and_hear(*arguments):
        if next(countdown, None) == 0:
            node.collector.hear(Award(NAME, "prof/late", NODE))
        return await call(*arguments)

    monkeypatch.setattr(FileWorker, "call", call_and_hear)
    assert outcome(world) == ("cut", 20, ["its producer was not seen to finish"])
    assert node.collector.state.load_ended(NAME).claims["prof/late"].origin is None


def test_a_run_is_not_closed_before_it_has_been_listed(world, monkeypatch):
    async def put_off(_tail):
        pass

    plant(stated_run(), world.watched)
    world.stop()
    with monkeypatch.context() as patched:
        patched.setattr(Tail, "list_files", put_off)
        world.flow(10)
    assert outcome(world) == ("complete", 10, [])


def test_a_copy_that_is_recognised_before_any_of_it_was_read_is_no_loss(world):
    plant(stated_run(), world.watched)
    world.flow()
    copy = stated_run("slow-copy")
    plant({path: data for path, data in copy.items() if "/data/" in path}, world.watched)
    while "prof/slow-copy" not in world.node.capture.saved.claims:
        world.flow(1)
    plant({path: data for path, data in copy.items() if "/data/" not in path}, world.watched)
    assert outcome(world) == ("complete", 10, [])


def test_a_run_that_really_is_deleted_before_it_is_read_is_named(world):
    plant(stated_run(), world.watched)
    world.node.collect()
    shutil.rmtree(world.watched / "PROF_1")
    world.finish()
    lost = {(gap.source, gap.reason) for gap in world.delivered if isinstance(gap, Gap)}
    assert lost == {("prof/PROF_1", "it was deleted before it was read")}


def test_a_time_in_which_the_whole_agent_stood_still_counts_little_towards_a_hang(monkeypatch):
    monkeypatch.setattr(time, "monotonic", iter([0.0, 0.1, 0.2, 60.0]).__next__)
    timer = HangTimer()
    seconds = [timer.seconds() for _ in range(3)]
    monkeypatch.undo()
    assert seconds == pytest.approx([0.1, 0.2, 0.6])


async def test_a_read_is_not_given_up_because_the_whole_agent_stood_still(tmp_path, monkeypatch):
    may_end = threading.Event()
    reading = asyncio.ensure_future(FileWorker().call(tmp_path, lambda: may_end.wait(60)))
    await asyncio.sleep(0.02)
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 60)
    await asyncio.sleep(0.02)
    may_end.set()
    assert await reading
