"""Starts and stops in this process. The test plays the broker and the agents, and holds the clock."""

import asyncio
import json

import msgspec
import pytest

from msprof_agent.aggregator.controller import Controller
from msprof_agent.aggregator.fleet import REPLY_SECONDS, Fleet
from msprof_agent.aggregator.orders import Order
from msprof_agent.aggregator.plans import Plans
from msprof_agent.aggregator.reminders import REPEAT_SECONDS
from msprof_agent.errors import Error
from msprof_agent.mqtt import Message
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.status import HEARTBEAT_SECONDS, CaptureState, NodeStatus, Reply
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from msprof_agent.store.tombstones import Tombstones
from tests.support.held_clock import HeldClock


class Head:
    """An aggregator's steering parts. It is their broker too, and hands back whatever is published."""

    connected = True

    def __init__(self, folder, clock):
        self.clock = clock
        self.store = Store.open(folder, create=True)
        self.fleet = Fleet(AggregatorSettings(store=folder))
        self.fleet.broker = self
        self.plans = Plans(self.store, self.fleet.online)
        self.controller = Controller(self.store, self.fleet, self.plans, Tombstones(self.store), list)
        self.sent = []
        """The last level of each published command's topic, and its fields."""
        self.answers = {}
        """The code with which each node answers. The others are silent."""
        self._inbox = asyncio.Queue()

    async def stay_connected(self, _topics, serve):
        async def messages():
            while True:
                yield await self._inbox.get()

        await serve(messages())

    async def publish(self, message):
        fields = json.loads(message.payload)
        addressee = message.topic.rpartition("/")[2]
        self.sent.append((addressee, fields))
        self._inbox.put_nowait(message)
        for node, code in self.answers.items():
            if addressee in (node, "all") and node in fields.get("nodes", [node]):
                self._hear(
                    f"reply/{node}", Reply(fields.get("id"), node, fields["capture"], code.value, code.label)
                )

    async def announce(self, *nodes, answer=Code.NONE, **captures):
        for node in nodes:
            self._hear(f"status/{node}", NodeStatus(node, online=True, captures=captures))
            if answer is not None:
                self.answers[node] = answer
        await self.clock.until(self._inbox.empty)

    async def overhear(self, order):
        """Another aggregator sends a command."""
        for node, fields in order.messages():
            await self.fleet.send(node, fields)
        await self.clock.until(self._inbox.empty)

    async def obey(self, step=0.0, **fields):
        """Return each node's outcome. Time passes only in `step`s."""
        asking = asyncio.ensure_future(self.controller.obey({"capture": "c", **fields}))
        await self.clock.until(asking.done, step)
        return {receipt.node: receipt.outcome for receipt in asking.result().nodes}

    def _hear(self, topic, value):
        self._inbox.put_nowait(Message(f"msprof/{topic}", msgspec.json.encode(value)))


@pytest.fixture
async def head(tmp_path):
    with HeldClock() as clock:
        head = Head(tmp_path, clock)
        async with clock.running(
            head.fleet.run(head.plans.on_command, head.plans.on_reply), head.controller.run()
        ):
            yield head


async def test_a_start_is_over_as_soon_as_all_have_answered_and_its_plan_is_stored(head):
    await head.announce("a")
    await head.announce("b", answer=Code.CONFIG_INVALID)
    began = head.clock()
    assert await head.obey(type="start") == {"a": "accepted", "b": "refused"}
    assert head.clock() == began
    plan = head.store.plan("c")
    assert (plan.nodes, list(plan.refused), plan.named) == (["a", "b"], ["b"], False)


async def test_a_start_that_all_refuse_leaves_its_name_free(head):
    await head.announce("a", answer=Code.CONFIG_INVALID)
    assert await head.obey(type="start") == {"a": "refused"}
    assert not head.store.has("c")


async def test_a_name_can_be_started_again_only_by_the_same_command(head):
    await head.announce("a")
    await head.obey(type="start", durationSeconds=30)
    assert await head.obey(type="start", durationSeconds=30) == {"a": "accepted"}
    with pytest.raises(Refusal, match="has been used"):
        await head.obey(type="start", durationSeconds=31)


@pytest.mark.parametrize(("node", "seconds"), [("online", REPLY_SECONDS), ("offline", 1)])
async def test_a_silent_node_is_waited_for_longer_if_it_is_online(head, node, seconds):
    await head.announce("online", answer=None)
    began = head.clock()
    order = Order({"type": "start", "id": "1", "capture": "c"}, [node])
    asking = asyncio.ensure_future(head.fleet.ask(order))
    await head.clock.until(asking.done, step=0.1)
    assert [receipt.outcome for receipt in asking.result()] == ["silent"]
    assert seconds <= head.clock() - began < seconds + 0.5


async def test_a_node_that_misses_four_heartbeats_is_offline(head):
    await head.announce("a")
    await head.clock.advance(4 * HEARTBEAT_SECONDS - 0.1)
    assert head.fleet.online() == ["a"]
    await head.clock.advance(0.2)
    with pytest.raises(Error, match="no node is online"):
        await head.obey(type="start")


async def test_a_node_that_was_away_is_started_for_the_time_that_is_left(head):
    await head.announce("a", c=CaptureState("running", [0]))
    assert await head.obey(step=0.1, type="start", nodes="a,b", durationSeconds=60) == {
        "a": "accepted",
        "b": "silent",
    }
    await head.clock.advance(10)
    head.sent.clear()
    await head.announce("b")
    [(addressee, start), *_] = await head.clock.until(lambda: head.sent, step=0.1)
    assert (addressee, start["nodes"]) == ("b", ["a", "b"])
    assert 45 < start["durationSeconds"] < 50


async def test_a_stop_is_repeated_until_the_status_shows_it(head):
    await head.announce("a", c=CaptureState("running", [0]))
    await head.obey(type="start")
    await head.obey(type="stop")
    head.sent.clear()
    await head.clock.advance(3 * REPEAT_SECONDS + 0.5)
    assert head.sent[-2:] == [("a", {"type": "stop", "capture": "c"})] * 2

    await head.announce("a", c=CaptureState("ended"))
    head.sent.clear()
    await head.clock.advance(3 * REPEAT_SECONDS)
    assert head.sent == []


async def test_another_aggregators_start_is_followed_and_only_a_stop_for_all_its_nodes_ends_it(head):
    await head.announce("a", "b", "c")
    await head.overhear(Order({"type": "start", "id": "1", "capture": "c"}, ["a", "b"]))
    plan = head.plans.active["c"]
    assert plan.nodes == ["a", "b"]

    stop = Order({"type": "stop", "id": "2", "capture": "c"}, ["a", "b"])
    await head.fleet.send("a", stop.fields_for("a"))
    await head.clock.advance(0)
    assert plan.stopped_at is None
    await head.overhear(stop)
    assert plan.stopped_at == head.clock()
