"""Starts, stops and resends captures for the operator. Whatever reads the store does so on a thread."""

import asyncio
import secrets
from collections.abc import Callable, Set

import structlog

from msprof_agent import clock
from msprof_agent.aggregator.fleet import Fleet
from msprof_agent.aggregator.job_targets import fields_by_node, find_job
from msprof_agent.aggregator.orders import Fields, Order
from msprof_agent.aggregator.plans import Plans
from msprof_agent.aggregator.reminders import REPEAT_SECONDS, Reminders
from msprof_agent.errors import Error, UsageError
from msprof_agent.protocol.alerts import WatchedJob
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import Command, Resend, Type
from msprof_agent.protocol.names import check_nodes
from msprof_agent.protocol.plan import Plan, parse_leniently
from msprof_agent.protocol.requests import Receipt, Receipts
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.service import together
from msprof_agent.store.layout import Store
from msprof_agent.store.status import read_status
from msprof_agent.store.tombstones import Tombstones
from msprof_agent.text import fold_hosts, parse_hosts

log = structlog.get_logger()

RESEND_SECONDS = 15.0
_RESEND_POLL_SECONDS = 0.1


class Controller:
    """It sends each command once, and waits for the answers. `Reminders` sees to the nodes that were away."""

    def __init__(
        self,
        store: Store,
        fleet: Fleet,
        plans: Plans,
        tombstones: Tombstones,
        watched_jobs: Callable[[], list[WatchedJob]],
    ) -> None:
        self._store = store
        self._fleet = fleet
        self._plans = plans
        self._tombstones = tombstones
        self._reminders = Reminders(store, fleet, plans, tombstones)
        self._watched_jobs = watched_jobs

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
            return Receipts(None, await self._fleet.ask(Order(fields, self._or_online(named))))
        if command.capture is None:
            raise UsageError("name the capture")
        if command.type.begins:
            return await self._start(command.capture, command, named, fields)
        return await self._stop(command.capture, command, fields)

    async def run(self) -> None:
        await together(self._reminders.run(), self._reminders.keep_plans_saved())

    async def _start(self, name: str, command: Command, named: list[str] | None, fields: Fields) -> Receipts:
        plan = self._plans.active.get(name)
        if plan and _is_repeat(plan, named, fields) and not (await self._status(name)).stopped:
            return Receipts(name, await self._ask(name, Order.to_start(plan)), running=True)
        is_being_started = name in self._plans.active and name in self._reminders.fresh
        if is_being_started or self._store.has(name):
            raise Refusal(Code.CONFIG_INVALID, f"the name {name} has been used; choose another")
        plan = Plan(
            clock.now(),
            self._or_online(named),
            named=named is not None,
            duration=command.duration,
            request=fields,
        )
        if command.job is not None:
            self._aim_at_job(plan, command.job)
        self._plans.forget(name)
        self._reminders.fresh.add(name)
        try:
            await self._plans.save(name, plan)
        except OSError:
            self._plans.forget(name)
            raise
        receipts = await self._ask(name, Order.to_start(plan))
        running = len(plan.refused) < len(plan.nodes)
        if running:
            plan.duration += clock.now() - plan.created_at  # It counts from the hooks' receipts.
            await self._plans.save(name, plan)
            log.info("capture started", capture=name, nodes=len(plan.nodes), refused=len(plan.refused))
        else:
            await self._plans.forget_and_settle(name)
            await asyncio.to_thread(self._store.delete, name)
        return Receipts(name, receipts, running)

    def _aim_at_job(self, plan: Plan, name: str) -> None:
        """Narrow a plan to the nodes of a job. Nodes that the operator named narrow it further."""
        jobs = self._watched_jobs()
        plan.fields_by_node = fields_by_node(find_job(jobs, name), jobs)
        if not plan.named:
            plan.nodes = sorted(plan.fields_by_node)
            plan.named = True
        elif strangers := set(plan.nodes) - plan.fields_by_node.keys():
            raise UsageError(f"{name} does not run on {fold_hosts(strangers)}; leave out the nodes")

    async def _stop(self, name: str, command: Command, fields: Fields) -> Receipts:
        status = await self._status(name)
        nodes = [node.node for node in status.nodes if node.is_open]
        plan = self._plans.active.get(name) or self._store.plan(name) or Plan(status.created_at)
        start = plan.start or status.command
        if start and start.type is Type.SUBSCRIBE:
            fields["type"] = "unsubscribe"
        if command.devices is None:
            plan.stopped_at = plan.stopped_at or clock.now()
            await self._plans.save(name, plan)
        order = Order(fields, nodes, is_for_everyone=set(nodes).issuperset(self._fleet.online()))
        receipts = await self._ask(name, order) if nodes else []
        if command.devices is not None and any(receipt.outcome != "refused" for receipt in receipts):
            plan.stopped_devices = sorted({*plan.stopped_devices, *command.devices})
            chosen = start.devices if start else None
            if self._none_left(name, nodes, chosen, {*plan.stopped_devices}):
                plan.stopped_at = plan.stopped_at or clock.now()
            await self._plans.save(name, plan)
        return Receipts(name, receipts, running=plan.stopped_at is None and bool(nodes))

    def _none_left(self, name: str, nodes: list[str], chosen: Set[int] | None, stopped: set[int]) -> bool:
        """Say whether every device of a capture is stopped. If none was chosen, the statuses list them."""
        if chosen:
            return chosen <= stopped
        states = (status.captures.get(name) for status in filter(None, map(self._fleet.status, nodes)))
        return all(state and stopped.issuperset(state.devices) for state in states)

    async def _resend(self, name: str, named: list[str] | None, fields: Fields) -> Receipts:
        """Have a capture sent again. The store may have lost who took part, so everyone online is asked."""
        before = await asyncio.to_thread(self._rounds, name)
        plan = self._store.plan(name) or Plan(0)
        if plan.imported:
            raise UsageError(f"{name} was imported, so no agent has it; import it again")
        known = set(named) if named else {*before, *plan.nodes} - plan.refused.keys()
        asked = self._or_online(named or sorted({*known, *self._fleet.online()}))
        await asyncio.to_thread(self._tombstones.remove, name, clock.now())
        answers = await self._fleet.ask(Order(fields, asked))
        receipts = [receipt for receipt in answers if receipt.node in known or receipt.outcome == "accepted"]
        if not receipts:
            raise Error(f"no node that is online remembers {name}; check the name")
        # The verdict is the old one until each node's new round has reached the store.
        sending = {receipt.node for receipt in receipts if receipt.outcome == "accepted"}
        deadline = clock.now() + RESEND_SECONDS
        while sending and clock.now() < deadline:
            await asyncio.sleep(_RESEND_POLL_SECONDS)
            rounds = await asyncio.to_thread(self._rounds, name)
            sending -= {node for node, round in rounds.items() if round > before.get(node, 0)}
        return Receipts(name, receipts)

    async def _status(self, name: str) -> CaptureStatus:
        return await asyncio.to_thread(read_status, self._store, name)

    def _rounds(self, name: str) -> dict[str, int]:
        return {node: summary.round for node, (_, summary) in self._store.nodes(name).items()}

    async def _ask(self, name: str, order: Order) -> list[Receipt]:
        self._reminders.fresh.add(name)
        try:
            return await self._fleet.ask(order)
        finally:
            asyncio.get_running_loop().call_later(REPEAT_SECONDS, self._reminders.fresh.discard, name)

    def _or_online(self, named: list[str] | None) -> list[str]:
        """Return the nodes that were named, or else those online."""
        nodes = self._fleet.online() if named is None else named
        if not nodes:
            raise Error("no node is online; start agents on this broker, and check with `msprof-agent nodes`")
        return nodes


def _is_repeat(plan: Plan, named: list[str] | None, fields: Fields) -> bool:
    """Say whether a start asks for just what a plan's own start did, as when a client tries again."""
    if plan.request is None or named not in (None, plan.nodes):
        return False
    return plan.request | {"id": fields["id"]} == fields
