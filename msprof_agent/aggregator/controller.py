"""Starts and stops captures, and repeats each command until the nodes' statuses agree with it."""

import asyncio
import secrets
import time
from contextlib import suppress
from typing import Any

import structlog

from msprof_agent.aggregator.fleet import Fleet
from msprof_agent.errors import Error, UsageError
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import Command, Resend, Type, envelope_of, parse_command, read_payload
from msprof_agent.protocol.names import EVERY_NODE, check_name
from msprof_agent.protocol.requests import Receipts
from msprof_agent.protocol.status import Reply
from msprof_agent.protocol.verdict import Plan
from msprof_agent.store.layout import Store
from msprof_agent.text import parse_hosts

log = structlog.get_logger()

REPEAT_SECONDS = 1.0
RESEND_SECONDS = 15.0
_LINGER_SECONDS = 3600
"""A capture is watched this long past its duration, since slow hooks start its clock late."""
_MAX_OVERHEARD = 256


class Controller:
    def __init__(self, store: Store, fleet: Fleet) -> None:
        self._store, self._fleet = store, fleet
        plans = ((name, store.own_plan(name)) for name in store.captures())
        self._active = {name: plan for name, plan in plans if plan and not plan.imported}
        self._overheard: dict[str, Plan] = {}
        """Other clients' starts that no node has accepted yet."""
        self._start_ids: dict[str, set[object]] = {}
        self._asking: set[str] = set()
        """Captures whose first command is still out, and so needs no repeating."""
        self._unsaved: set[str] = set()
        self.changed: set[str] = set()
        """Captures whose plans were saved since the caller last cleared this."""

    async def obey(self, fields: dict[str, Any]) -> Receipts:
        """Check a command as an agent would, and send it. `nodes` may also be a host list."""
        if isinstance(fields.get("nodes"), str):
            fields["nodes"] = parse_hosts(fields["nodes"])
        fields = {key: value for key, value in fields.items() if value is not None} | {
            "id": secrets.token_hex(8)
        }
        command = _parse(fields)
        named = None if "nodes" not in fields else [check_name(node, "node") for node in fields.pop("nodes")]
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

    def forget(self, capture: str) -> None:
        for known in (self._active, self._overheard, self._start_ids):
            known.pop(capture, None)

    def on_command(self, node: str, capture: str | None, payload: bytes) -> None:
        """Learn whom another client's start expects, and that its stop was given."""
        fields = read_payload(payload)
        command = _parse(fields, capture)
        if isinstance(command, Resend) or not (name := command.capture):
            return
        plan = self._active.get(name) or self._overheard.get(name)
        addressed = [n for n in envelope_of(fields).nodes or self._fleet.online() if node in (n, EVERY_NODE)]
        addressed = addressed if node == EVERY_NODE or command.nodes else [check_name(node, "node")]
        if (
            command.type.ends
            and plan
            and command.devices is None
            and {*addressed} >= {*plan.nodes} - {*plan.refused}
        ):
            plan.stopped_at = plan.stopped_at or time.time()
            self._unsaved.add(name)
        elif command.type.begins and not (plan and plan.request) and (plan or not self._store.own_plan(name)):
            if plan is None:
                named = node != EVERY_NODE or command.nodes is not None
                plan = self._overheard[name] = Plan(time.time(), named=named, duration=command.duration)
                for oldest in list(self._overheard)[:-_MAX_OVERHEARD]:
                    self.forget(oldest)
            plan.nodes = sorted({*plan.nodes, *addressed, *(command.nodes or ())})
            self._start_ids.setdefault(name, set()).add(command.id)
            self._unsaved.add(name)
            if name in self._active:
                self._save()  # At once: the nodes known so far may be about to close.

    def on_reply(self, reply: Reply) -> None:
        name = reply.capture or ""
        plan = self._active.get(name) or self._overheard.get(name)
        if plan is None or reply.id not in self._start_ids.get(name, {plan.request and plan.request["id"]}):
            return
        if reply.code not in (Code.NONE, Code.NOT_STARTED):
            plan.refused[reply.node] = f"{reply.error}: {reply.message}"
            self._unsaved.add(name)
        elif not reply.code and name in self._overheard:
            self._active[name] = self._overheard.pop(name)
            self._unsaved.add(name)
            self._save()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REPEAT_SECONDS)
            with suppress(OSError):  # On a full disk, it is saved once there is room.
                self._save()
            for name, plan in list(self._active.items()):
                if time.time() > plan.created_at + plan.duration + _LINGER_SECONDS:
                    self.forget(name)
                elif name not in self._asking:
                    repeats = (
                        (node, self._owed(name, plan, node))
                        for node in plan.nodes
                        if node not in plan.refused
                    )
                    await asyncio.gather(*(self._fleet.send(node, owed) for node, owed in repeats if owed))

    def _owed(self, name: str, plan: Plan, node: str) -> dict[str, Any] | None:
        """The command that would bring a node in line."""
        if (status := self._fleet.status(node)) is None:
            return None
        if state := status.captures.get(name):
            over = [d for d in state.devices if plan.stopped_at or d in plan.stopped_devices]
            subscribed = over and over[0] in status.devices and status.devices[over[0]].state == "subscribed"
            stop = {"type": "unsubscribe" if subscribed else "stop", "capture": name}
            return stop | ({} if over == state.devices else {"devIdList": over}) if over else None
        left = plan.created_at + plan.duration - time.time()
        if not plan.request or plan.stopped_at or left < 1 or self._store.node(name, node).summary():
            return None
        return plan.request | {"nodes": plan.nodes, "durationSeconds": left}

    async def _start(
        self, name: str, command: Command, named: list[str] | None, fields: dict[str, Any]
    ) -> Receipts:
        if (plan := self._active.get(name)) and plan.request and self._repeats(name, plan, named, fields):
            return Receipts(name, (await self._ask(name, plan.nodes, plan.request)).nodes, running=True)
        if self._store.disk.names(self._store.folder(name)):
            raise Refusal(Code.CONFIG_INVALID, f"the name {name} has been used; choose another")
        nodes = self._or_online(named)
        self.forget(name)
        plan = self._active[name] = Plan(time.time(), nodes, named is not None, command.duration, fields)
        self._unsaved.add(name)
        self._save()
        receipts = await self._ask(name, nodes, fields)
        plan.duration += time.time() - plan.created_at  # It counts from the hooks' receipts.
        self._unsaved.add(name)
        if len(plan.refused) == len(nodes):
            self.forget(name)
            self._store.delete(name)
        self._save()
        log.info("capture started", capture=name, nodes=len(nodes), refused=len(plan.refused))
        return Receipts(name, receipts.nodes, running=name in self._active)

    def _repeats(self, name: str, plan: Plan, named: list[str] | None, fields: dict[str, Any]) -> bool:
        same = (plan.request or {}) | {"id": fields["id"]} == fields and sorted(
            named or plan.nodes
        ) == plan.nodes
        return same and not self._store.status(name).stopped

    async def _stop(self, name: str, command: Command, fields: dict[str, Any]) -> Receipts:
        status = self._store.status(name)
        nodes = [node.node for node in status.nodes if node.state in ("collecting", "waiting", "silent")]
        plan = self._active.get(name) or self._store.plan(name) or Plan(status.created_at)
        start = status.command or (_parse(plan.request) if plan.request else None)
        if isinstance(start, Command) and start.type is Type.SUBSCRIBE:
            fields["type"] = "unsubscribe"
        if command.devices is None:
            self._mark_stopped(name, plan)
        receipts = await self._ask(name, nodes, fields) if nodes else Receipts(name, [])
        if command.devices is not None and any(receipt.outcome != "refused" for receipt in receipts.nodes):
            plan.stopped_devices = sorted({*plan.stopped_devices, *command.devices})
            chosen = start.devices if isinstance(start, Command) else None
            left = (chosen or {d for node in nodes for d in self._running(name, node)}) - {
                *plan.stopped_devices
            }
            self._mark_stopped(name, plan, whole=not left)
        return Receipts(name, receipts.nodes, running=plan.stopped_at is None and bool(nodes))

    def _running(self, name: str, node: str) -> list[int]:
        status = self._fleet.status(node)
        return status.captures[name].devices if status and name in status.captures else []

    def _mark_stopped(self, name: str, plan: Plan, *, whole: bool = True) -> None:
        plan.stopped_at = plan.stopped_at or (time.time() if whole else None)
        self._active[name] = plan
        self._unsaved.add(name)
        self._save()

    async def _resend(self, name: str, named: list[str] | None, fields: dict[str, Any]) -> Receipts:
        """With the store lost, nobody knows who took part, so everyone online is asked."""
        rounds = {node: summary.round for node, (_, summary) in self._store.nodes(name).items()}
        plan = self._store.plan(name)
        if plan and plan.imported:
            raise UsageError(f"{name} was imported, so no agent has it; import it again")
        known = named or sorted({*rounds, *(plan.nodes if plan else ())} - {*(plan.refused if plan else ())})
        receipts = await self._fleet.ask(
            known if named else self._or_online(sorted({*known, *self._fleet.online()}) or None), fields
        )
        receipts = [receipt for receipt in receipts if receipt.node in known or receipt.outcome == "accepted"]
        if not receipts:
            raise Error(f"no node that is online remembers {name}; check the name")
        sending, deadline = (
            {r.node for r in receipts if r.outcome == "accepted"},
            time.monotonic() + RESEND_SECONDS,
        )
        while sending and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
            sending -= {
                node for node, (_, s) in self._store.nodes(name).items() if s.round > rounds.get(node, 0)
            }
        return Receipts(name, receipts)

    async def _ask(self, name: str, nodes: list[str], fields: dict[str, Any]) -> Receipts:
        self._asking.add(name)
        try:
            return Receipts(name, await self._fleet.ask(nodes, fields))
        finally:
            self._asking.discard(name)

    def _or_online(self, named: list[str] | None) -> list[str]:
        if not (nodes := self._fleet.online() if named is None else sorted(set(named))):
            raise Error("no node is online; start agents on this broker, and check with `msprof-agent nodes`")
        return nodes

    def _save(self) -> None:
        for name in self._unsaved & self._active.keys():
            self._store.save_plan(name, self._active[name])
            self.changed.add(name)
        self._unsaved.clear()


def _parse(fields: dict[str, Any], capture: str | None = None) -> Command | Resend:
    """Each agent reads a number in the layout of its own settings, so either will do here."""
    try:
        return parse_command(fields, "2020", capture)
    except Refusal:
        return parse_command(fields, "2021", capture)
