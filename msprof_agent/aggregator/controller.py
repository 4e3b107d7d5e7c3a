"""Starts and stops captures, and repeats each command until the nodes' statuses agree with it."""

import asyncio
import secrets
import time
from collections.abc import Callable, Set
from contextlib import suppress
from typing import Any

import structlog

from msprof_agent.aggregator.fleet import Fleet
from msprof_agent.aggregator.job_targets import fields_by_node, find_job
from msprof_agent.aggregator.plans import Plans
from msprof_agent.errors import Error, UsageError
from msprof_agent.protocol.alerts import WatchedJob
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import Command, Resend, Type
from msprof_agent.protocol.names import check_nodes
from msprof_agent.protocol.plan import parse_leniently
from msprof_agent.protocol.requests import Receipt, Receipts
from msprof_agent.protocol.verdict import Plan
from msprof_agent.store.layout import Store
from msprof_agent.store.status import read_status
from msprof_agent.text import fold_hosts, parse_hosts

log = structlog.get_logger()

REPEAT_SECONDS = 1.0
RESEND_SECONDS = 15.0
_LINGER_SECONDS = 3600
"""A capture is watched this long past its duration, since slow hooks start its clock late."""

Fields = dict[str, Any]


class Controller:
    def __init__(self, store: Store, fleet: Fleet, plans: Plans) -> None:
        self._store, self._fleet, self._plans = store, fleet, plans
        self.watched_jobs: Callable[[], list[WatchedJob]] = list
        """Gives the jobs that a start can name. It is set once watching has been set up."""
        self._asking: set[str] = set()
        """Captures whose last command is too fresh for the statuses to show."""

    async def obey(self, fields: Fields) -> Receipts:
        """Check a command as an agent would, and send it. `nodes` may also be a host list."""
        fields = {key: value for key, value in fields.items() if value is not None}
        fields["id"] = secrets.token_hex(8)
        if isinstance(fields.get("nodes"), str):
            fields["nodes"] = parse_hosts(fields["nodes"])
        command = parse_leniently(fields)
        named = sorted({*check_nodes(fields.pop("nodes"))}) if "nodes" in fields else None
        self._fleet.require_broker()
        if isinstance(command, Resend):
            return await self._resend(command.capture, named, fields)
        if not (command.type.begins or command.type.ends):
            return Receipts(None, await self._fleet.ask(self._or_online(named), fields))
        if command.capture is None:
            raise UsageError("name the capture")
        if command.type.begins:
            return await self._start(command.capture, command, named, fields)
        return await self._stop(command.capture, command, fields)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            with suppress(OSError):  # On a full disk, they are saved once there is room.
                self._plans.flush()
            for name, plan in list(self._plans.active.items()):
                if time.time() > plan.created_at + plan.duration + _LINGER_SECONDS:
                    self._plans.forget(name)
                elif name not in self._asking:
                    owed = {node: self._owed(name, plan, node) for node in plan.nodes}
                    await asyncio.gather(*(self._fleet.send(*pair) for pair in owed.items() if pair[1]))

    def _owed(self, name: str, plan: Plan, node: str) -> Fields:
        """The command that would bring a node in line, if any."""
        if (status := self._fleet.status(node)) is None or node in plan.refused:
            return {}
        if state := status.captures.get(name):
            if not (over := [d for d in state.devices if plan.stopped_at or d in plan.stopped_devices]):
                return {}
            subscribed = over[0] in status.devices and status.devices[over[0]].state == "subscribed"
            stop: Fields = {"type": "unsubscribe" if subscribed else "stop", "capture": name}
            return stop if over == state.devices else stop | {"devIdList": over}
        left = plan.created_at + plan.duration - time.time()
        if not plan.request or plan.stopped_at or left < 1 or self._store.node(name, node).summary():
            return {}
        return plan.request_for(node) | {"nodes": plan.nodes, "durationSeconds": left}

    async def _start(self, name: str, command: Command, named: list[str] | None, fields: Fields) -> Receipts:
        if (plan := self._plans.active.get(name)) and plan.request:
            is_repeat = plan.request | {"id": fields["id"]} == fields and named in (None, plan.nodes)
            if is_repeat and not read_status(self._store, name).stopped:
                return Receipts(name, await self._send_start(name, plan), running=True)
        if self._store.disk.names(self._store.folder(name)):
            raise Refusal(Code.CONFIG_INVALID, f"the name {name} has been used; choose another")
        plan = Plan(time.time(), self._or_online(named), named is not None, command.duration, fields)
        if command.job is not None:
            self._aim_at_job(plan, command.job)
        self._plans.forget(name)
        self._plans.save(name, plan)
        receipts = await self._send_start(name, plan)
        if running := len(plan.refused) < len(plan.nodes):
            plan.duration += time.time() - plan.created_at  # It counts from the hooks' receipts.
            self._plans.save(name, plan)
            log.info("capture started", capture=name, nodes=len(plan.nodes), refused=len(plan.refused))
        else:
            self._plans.forget(name)
            self._store.delete(name)
        return Receipts(name, receipts, running)

    def _aim_at_job(self, plan: Plan, name: str) -> None:
        """Narrow a plan to the nodes of a job. Nodes that the operator named narrow it further."""
        jobs = self.watched_jobs()
        plan.fields_by_node = fields_by_node(find_job(jobs, name), jobs)
        if not plan.named:
            plan.nodes = sorted(plan.fields_by_node)
            plan.named = True
        elif strangers := set(plan.nodes) - plan.fields_by_node.keys():
            raise UsageError(f"{name} does not run on {fold_hosts(strangers)}; leave out the nodes")

    async def _send_start(self, name: str, plan: Plan) -> list[Receipt]:
        own_fields = {node: plan.request_for(node) for node in plan.fields_by_node}
        return await self._ask(name, plan.nodes, plan.request_for(), own_fields)

    async def _stop(self, name: str, command: Command, fields: Fields) -> Receipts:
        status = read_status(self._store, name)
        nodes = [node.node for node in status.nodes if node.state in ("collecting", "waiting", "silent")]
        plan = self._plans.active.get(name) or self._store.plan(name) or Plan(status.created_at)
        start = parse_leniently(plan.request) if plan.request else status.command
        if isinstance(start, Command) and start.type is Type.SUBSCRIBE:
            fields["type"] = "unsubscribe"
        if command.devices is None:
            plan.stopped_at = plan.stopped_at or time.time()
            self._plans.save(name, plan)
        receipts = await self._ask(name, nodes, fields) if nodes else []
        if command.devices is not None and any(receipt.outcome != "refused" for receipt in receipts):
            plan.stopped_devices = sorted({*plan.stopped_devices, *command.devices})
            chosen = start.devices if isinstance(start, Command) else None
            if self._none_left(name, nodes, chosen, {*plan.stopped_devices}):
                plan.stopped_at = plan.stopped_at or time.time()
            self._plans.save(name, plan)
        return Receipts(name, receipts, running=plan.stopped_at is None and bool(nodes))

    def _none_left(self, name: str, nodes: list[str], chosen: Set[int] | None, stopped: set[int]) -> bool:
        """A start for all devices has those that the statuses list, once they show it."""
        if chosen:
            return chosen <= stopped
        states = (status.captures.get(name) for status in filter(None, map(self._fleet.status, nodes)))
        return all(state and stopped.issuperset(state.devices) for state in states)

    async def _resend(self, name: str, named: list[str] | None, fields: Fields) -> Receipts:
        """With the store lost, nobody knows who took part, so everyone online is asked too."""
        before, plan = self._rounds(name), self._store.plan(name) or Plan(0)
        if plan.imported:
            raise UsageError(f"{name} was imported, so no agent has it; import it again")
        known = set(named) if named else {*before, *plan.nodes} - plan.refused.keys()
        asked = self._or_online(named or sorted({*known, *self._fleet.online()}))
        receipts = [
            r for r in await self._fleet.ask(asked, fields) if r.node in known or r.outcome == "accepted"
        ]
        if not receipts:
            raise Error(f"no node that is online remembers {name}; check the name")
        # The verdict is the old one until each node's new round has reached the store.
        sending = {receipt.node for receipt in receipts if receipt.outcome == "accepted"}
        deadline = time.monotonic() + RESEND_SECONDS
        while sending and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
            sending -= {node for node, round in self._rounds(name).items() if round > before.get(node, 0)}
        return Receipts(name, receipts)

    def _rounds(self, name: str) -> dict[str, int]:
        return {node: summary.round for node, (_, summary) in self._store.nodes(name).items()}

    async def _ask(
        self, name: str, nodes: list[str], fields: Fields, own_fields: dict[str, Fields] | None = None
    ) -> list[Receipt]:
        self._asking.add(name)
        try:
            return await self._fleet.ask(nodes, fields, own_fields)
        finally:
            asyncio.get_running_loop().call_later(REPEAT_SECONDS, self._asking.discard, name)

    def _or_online(self, named: list[str] | None) -> list[str]:
        if not (nodes := self._fleet.online() if named is None else named):
            raise Error("no node is online; start agents on this broker, and check with `msprof-agent nodes`")
        return nodes
