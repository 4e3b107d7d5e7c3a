"""How commands are obeyed and answered, and how captures begin and end."""

import asyncio

import pytest

from msprof_agent.agent.hooks.base import HookError
from msprof_agent.protocol.codes import Code
from msprof_agent.protocol.entries import Close, Entry, Note, Want
from tests.support.agent_parts import AgentParts


@pytest.fixture
async def node(clock):
    async with AgentParts(clock).running() as parts:
        yield parts


def notes(node):
    return {note.text for note in node.spooled(Note)}


async def slow_start(node, **fields):
    """Send a start whose hook has not answered yet, and return its future reply."""
    node.hook.may_answer.clear()
    reply = asyncio.ensure_future(node.ask("start", "c", **fields))
    await node.clock.until(lambda: node.hook.calls)
    return reply


async def test_a_start_holds_its_devices_and_passes_on_the_hooks_receipt(node):
    reply = await node.ask("start", "c", id=7, devIdList="0-1")
    assert (reply.id, reply.capture, reply.code) == (7, "c", Code.NONE)
    assert reply.message == "devices 0-1, switches all; it is on"
    assert node.holders == {0: "c", 1: "c"}


async def test_a_stop_frees_only_its_devices_and_the_last_one_closes_the_capture(node, clock):
    await node.ask("start", "c", devIdList=[0, 1])
    reply = await node.ask("stop", devIdList=[0])
    assert (reply.capture, reply.message, node.holders) == ("c", "c on devices 0", {1: "c"})
    await clock.advance(30)
    assert node.spooled(Close) == []
    await node.ask("stop", "c")
    await node.until_closed("c")
    assert node.hook.calls == [("start", "c", {0, 1}), ("stop", "c", {0}), ("stop", "c", {1})]


async def test_a_stop_after_the_end_is_no_error_but_the_name_stays_used(node):
    await node.ask("start", "c")
    await node.ask("stop", "c")
    await node.until_closed("c")
    assert (await node.ask("stop", "c")).message == "it had already ended"
    assert (await node.ask("start", "c")).code == Code.CONFIG_INVALID


async def test_a_finalize_stops_every_capture(node):
    await node.ask("start", "a", devIdList=[0])
    await node.ask("start", "b", devIdList=[1])
    reply = await node.ask("finalize")
    assert (reply.capture, reply.message) == (None, "a on devices 0; b on devices 1")
    assert (node.holders, node.lifecycle.table.inited) == ({}, False)


async def test_a_command_for_other_nodes_is_neither_obeyed_nor_answered(node):
    assert await node.ask("start", "c", nodes=["n1"]) is None
    assert node.holders == {}


@pytest.mark.parametrize(
    ("capture", "fields", "code"),
    [
        ("c", {"expiresAt": 1.0}, Code.FAILURE),
        ("c", {"devIdList": [9]}, Code.DEVICE_INVALID),
        ("c", {"dump": "data"}, Code.DIR_NO_ACCESS),
        ("c", {"colour": "red"}, Code.PARAM_INVALID),
        (None, {"to_all": True}, Code.PARAM_INVALID),
    ],
)
async def test_a_refused_start_is_answered_under_its_id_and_changes_nothing(node, capture, fields, code):
    reply = await node.ask("start", capture, id="x", **fields)
    assert (reply.id, reply.code) == ("x", code)
    assert (node.holders, node.hook.calls) == ({}, [])


async def test_a_start_with_no_name_is_named_for_its_node(node):
    reply = await node.ask("start")
    assert reply.capture.startswith("n0-")
    assert node.holders[0] == reply.capture


async def test_a_command_that_is_delivered_again_gets_its_first_reply(node):
    first = await node.ask("init", id=1)
    assert await node.ask("init", id=1) == first
    assert (await node.ask("init", id=2)).code == Code.REPEAT_INIT


@pytest.mark.parametrize("second_id", [1, 2])
async def test_a_start_that_comes_again_while_its_hook_runs_shares_the_receipt(node, clock, second_id):
    first = await slow_start(node, id=1)
    second = asyncio.ensure_future(node.ask("start", "c", id=second_id))
    await clock.advance(1)
    assert not second.done()
    node.hook.may_answer.set()
    assert (await second).message == (await first).message
    assert len(node.hook.calls) == 1


async def test_a_stop_waits_for_the_start_that_it_ends(node, clock):
    start = await slow_start(node)
    stop = asyncio.ensure_future(node.ask("stop"))
    await clock.advance(1)
    assert not stop.done()
    node.hook.may_answer.set()
    assert ((await start).code, (await stop).message) == (Code.NONE, "c on devices all")


async def test_a_start_whose_hook_fails_leaves_no_trace(node):
    node.hook.failure = HookError("the job said no")
    reply = await node.ask("start", "c")
    assert (reply.code, reply.message) == (Code.FAILURE, "the profiler hook failed: the job said no")
    assert (node.holders, node.spooled(Entry), node.collector.state.active()) == ({}, [], [])
    node.hook.failure = None
    assert (await node.ask("start", "c")).code == Code.NONE


async def test_a_hook_is_given_its_time_and_no_more(node, clock):
    reply = await slow_start(node)
    await clock.advance(59)
    assert node.holders[0] == "c"
    await clock.advance(2)
    assert "no receipt within 60 s" in (await reply).message
    assert node.holders == {}


async def test_a_capture_stops_by_itself_at_its_duration(node, clock):
    await node.ask("start", "c", durationSeconds=10)
    assert node.collector.captures["c"].saved.deadline == clock() + 10
    await clock.advance(9.5)
    assert node.holders[0] == "c"
    await clock.advance(0.5)
    await node.until_closed("c")
    assert "stopped by its duration limit" in notes(node)


async def test_after_a_restart_a_capture_goes_on_to_its_old_deadline_and_replies_are_remembered(clock):
    async with AgentParts(clock).running() as before:
        reply = await before.ask("start", "c", id=1, devIdList=[2], durationSeconds=10)
        deadline = clock() + 10
        await clock.until(lambda: before.disk.size(before.disk.root / "agent.json"))
    await clock.advance(5)
    async with AgentParts(clock, before.disk).running() as after:
        assert await after.ask("start", "c", id=1, devIdList=[2], durationSeconds=10) == reply
        assert after.collector.captures["c"].saved.deadline == deadline
        await after.until_closed("c")
    assert after.hook.calls == [("resume", "c", {2}), ("stop", "c", {2})]


async def test_a_resend_is_refused_until_the_capture_has_ended_and_then_asks_the_store(node, clock):
    assert (await node.ask("resend", "c")).code == Code.NOT_STARTED
    await node.ask("start", "c")
    assert (await node.ask("resend", "c")).code == Code.REPEAT_START
    await node.ask("stop", "c")
    await node.until_closed("c")
    assert (await node.ask("resend", "c")).code == Code.NONE
    [asking] = await clock.until(lambda: [close for close in node.spooled(Close) if close.asking], step=0.1)
    node.collector.hear(Want("c", asking.round, {}, last=True))
    last = await node.until_closed("c")
    assert (last.round, last.asking) == (asking.round, False)


@pytest.mark.parametrize(
    ("nodes", "seconds"), [(None, 0), (["n0", *map(str, range(99))], 0.2), (["n0", *map(str, range(999))], 1)]
)
async def test_the_replies_to_a_large_start_go_before_the_agents_other_work(node, clock, nodes, seconds):
    await node.ask("start", "c", to_all=True, nodes=nodes)
    woken_at = []
    node.lifecycle.wake = lambda: woken_at.append(clock())
    began = clock()
    await clock.advance(2)
    assert woken_at == [began + seconds]
