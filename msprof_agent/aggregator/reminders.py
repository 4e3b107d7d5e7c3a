"""Repeats each start and stop until the nodes' statuses agree with it, since a node may have been away."""

import asyncio
from collections.abc import Container, Iterator
from contextlib import suppress

from msprof_agent import clock
from msprof_agent.aggregator.fleet import Fleet
from msprof_agent.aggregator.orders import Fields, Order
from msprof_agent.aggregator.plans import Plans
from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.status import NodeStatus
from msprof_agent.store.layout import Store
from msprof_agent.store.tombstones import Tombstones

REPEAT_SECONDS = 1.0
_LINGER_SECONDS = 3600
"""A capture is watched this long past its duration, since slow hooks start its clock late."""


class Reminders:
    """Works out each second which starts and stops the online nodes have missed, and sends them again."""

    def __init__(self, store: Store, fleet: Fleet, plans: Plans, tombstones: Tombstones) -> None:
        self._store = store
        self._fleet = fleet
        self._plans = plans
        self._tombstones = tombstones
        self.fresh: set[str] = set()
        """The captures whose last command is too fresh for the statuses to show."""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            owed = list(self._owed_for_deleted())
            for name, plan in list(self._plans.active.items()):
                if clock.now() > plan.created_at + plan.duration + _LINGER_SECONDS:
                    self._plans.forget(name)
                elif name not in self.fresh:
                    owed += self._owed_stops(name, plan)
                    owed += await self._owed_starts(name, plan)
            await asyncio.gather(*(self._fleet.send(node, fields) for node, fields in owed))

    async def keep_plans_saved(self) -> None:
        while True:
            await self._plans.wakeup.wait(REPEAT_SECONDS)
            with suppress(OSError):  # On a full disk, they are saved once there is room.
                await self._plans.flush()

    def _owed_stops(self, name: str, plan: Plan) -> Iterator[tuple[str, Fields]]:
        if plan.stopped_at or plan.stopped_devices:
            devices = None if plan.stopped_at else plan.stopped_devices
            for status in self._taking_part(plan):
                if stop := _stop_for(status, name, devices):
                    yield status.node, stop

    async def _owed_starts(self, name: str, plan: Plan) -> list[tuple[str, Fields]]:
        seconds_left = plan.created_at + plan.duration - clock.now()
        if not plan.request or plan.stopped_at or seconds_left < 1:
            return []
        unaware = {status.node for status in self._taking_part(plan) if name not in status.captures}
        if unaware:
            # A status lists only a node's last few captures, so the store is asked too.
            unaware.difference_update(await asyncio.to_thread(self._store.own_nodes, name))
        if plan.stopped_at:  # It was stopped while the store was being read.
            return []
        start = Order.to_start(plan)
        return [(node, start.fields_for(node) | {"durationSeconds": seconds_left}) for node in unaware]

    def _owed_for_deleted(self) -> Iterator[tuple[str, Fields]]:
        for name, tombstone in self._tombstones.standing.items():
            nodes = tombstone.nodes
            if successor := self._plans.active.get(name):
                nodes = nodes.difference(set(successor.nodes) - successor.refused.keys())
            for status in filter(None, map(self._fleet.status, nodes)):
                if stop := _stop_for(status, name, None):
                    yield status.node, stop

    def _taking_part(self, plan: Plan) -> Iterator[NodeStatus]:
        return filter(None, (self._fleet.status(node) for node in plan.nodes if node not in plan.refused))


def _stop_for(status: NodeStatus, capture: str, devices: Container[int] | None) -> Fields | None:
    """Return the command that would stop these devices, or all, if the node still runs any of them."""
    state = status.captures.get(capture)
    if state is None:
        return None
    overdue = [device for device in state.devices if devices is None or device in devices]
    if not overdue:
        return None
    first = status.devices.get(overdue[0])
    stop: Fields = {"type": "stop", "capture": capture}
    if first and first.state == "subscribed":
        stop["type"] = "unsubscribe"
    if overdue != state.devices:
        stop["devIdList"] = overdue
    return stop
