"""The agent on a broker that the test plays."""

import asyncio

import msgspec
import pytest

from msprof_agent.agent import presence
from msprof_agent.agent.presence import NameTaken, Presence
from msprof_agent.mqtt import Message
from msprof_agent.protocol.status import CaptureState, NodeStatus, Reply
from tests.support.agent_parts import AgentParts

STATUS = "msprof/status/n0"


class PlayedBroker:
    """It stands in for one connection. What is put into `incoming` reaches the agent."""

    def __init__(self):
        self.incoming = asyncio.Queue()
        self.published = []

    async def stay_connected(self, topics, serve, will):
        self.topics = topics
        self.will = will
        await serve(self._messages())

    async def publish(self, message):
        self.published.append(message)

    async def _messages(self):
        while True:
            yield await self.incoming.get()

    def deliver(self, topic, content, retained=False):
        self.incoming.put_nowait(Message(topic, msgspec.json.encode(content), retained))

    def sent(self, model):
        topic = STATUS if model is NodeStatus else "msprof/reply/n0"
        payloads = (message.payload for message in self.published if message.topic == topic)
        return [msgspec.json.decode(payload, type=model) for payload in payloads]


@pytest.fixture
def broker(monkeypatch):
    played = PlayedBroker()
    monkeypatch.setattr(presence, "Broker", lambda *_: played)
    return played


@pytest.fixture
def status():
    return NodeStatus("n0", online=True, instance="ours", started_at=100.0)


@pytest.fixture
async def node(clock):
    async with AgentParts(clock).running() as parts:
        yield parts


@pytest.fixture
def present(node, broker, status):
    return Presence(node.settings, node.control, node.background, lambda: status)


@pytest.fixture
async def task(clock, present):
    async with clock.running(present.run()) as running:
        yield running


async def test_it_listens_for_its_own_and_everyones_commands_and_leaves_a_will(broker, task):
    assert broker.topics == ["msprof/cmd/n0/#", "msprof/cmd/all/#", STATUS]
    assert (broker.will.topic, broker.will.retained) == (STATUS, True)
    assert not msgspec.json.decode(broker.will.payload, type=NodeStatus).online


@pytest.mark.parametrize(("phase", "statuses"), [("ended", 3), ("running", 11)])
async def test_the_status_goes_out_every_five_seconds_or_every_second_in_a_capture(
    clock, broker, present, status, phase, statuses
):
    status.captures = {"c": CaptureState(phase)}
    async with clock.running(present.run()):
        await clock.advance(10.9)
        assert len(broker.sent(NodeStatus)) == statuses


async def test_changes_that_come_together_share_one_early_status(clock, broker, present, task):
    present.wakeup.ring()
    present.wakeup.ring()
    await clock.advance(1)
    assert len(broker.sent(NodeStatus)) == 2


async def test_an_agent_that_exits_says_that_it_is_offline(clock, broker, task):
    task.cancel()
    await clock.until(task.done)
    assert [status.online for status in broker.sent(NodeStatus)] == [True, False]
    assert all(message.retained for message in broker.published)


async def test_only_a_fresh_command_for_this_node_is_obeyed(clock, broker, node, task):
    broker.deliver("msprof/cmd/n0/kept", {"type": "start", "devIdList": [0]}, retained=True)
    broker.deliver("msprof/cmd/n1/theirs", {"type": "start", "devIdList": [1]})
    broker.deliver("msprof/cmd/all/ours", {"type": "start", "devIdList": [2]})
    [reply] = await clock.until(lambda: broker.sent(Reply))
    assert (reply.capture, node.holders) == ("ours", {2: "ours"})


async def test_a_slow_start_holds_up_no_other_command(clock, broker, node, task):
    node.hook.may_answer.clear()
    broker.deliver("msprof/cmd/n0/slow", {"type": "start", "id": 1})
    broker.deliver("msprof/cmd/n0/other", {"type": "stop", "id": 2})
    await clock.until(lambda: broker.sent(Reply))
    node.hook.may_answer.set()
    await clock.until(lambda: len(broker.sent(Reply)) == 2)
    assert [reply.id for reply in broker.sent(Reply)] == [2, 1]


async def test_commands_past_the_limit_are_dropped(clock, broker, task, monkeypatch):
    monkeypatch.setattr(presence, "MAX_PENDING_COMMANDS", 2)
    for number in range(5):
        broker.deliver("msprof/cmd/n0", {"type": "stop", "id": number})
    await clock.advance(1)
    assert [reply.id for reply in broker.sent(Reply)] == [0, 1]


async def test_of_two_agents_with_one_name_the_younger_leaves(clock, broker, task):
    broker.deliver(STATUS, NodeStatus("n0", online=True, instance="older", started_at=99.0))
    with pytest.raises(NameTaken):
        await task


@pytest.mark.parametrize(
    ("seen", "statuses"),
    [
        (NodeStatus("n0", online=True, instance="younger", started_at=101.0), 2),
        (NodeStatus("n0", online=False), 2),
        (NodeStatus("n0", online=True, instance="ours", started_at=100.0), 1),
        ("not a status", 1),
    ],
)
async def test_a_younger_twins_status_or_an_old_will_is_overwritten(clock, broker, task, seen, statuses):
    broker.deliver(STATUS, seen)
    await clock.advance(1)
    assert (len(broker.sent(NodeStatus)), task.done()) == (statuses, False)
