"""Whom each active capture expects: for our own starts, and for other clients' that the broker shows us."""

import asyncio
import copy
from collections.abc import Callable

from msprof_agent import clock
from msprof_agent.protocol.codes import Code
from msprof_agent.protocol.commands import Command, Resend, read_payload
from msprof_agent.protocol.names import EVERY_NODE, check_name
from msprof_agent.protocol.plan import Plan, parse_leniently
from msprof_agent.protocol.status import Reply
from msprof_agent.service import Wakeup
from msprof_agent.store.layout import Store

_MAX_OVERHEARD = 256


class Plans:
    """Holds the plans of active captures. They are changed on the event loop, and saved on a thread."""

    def __init__(self, store: Store, online: Callable[[], list[str]]) -> None:
        self._store = store
        self._online = online
        stored = ((name, store.own_plan(name)) for name in store.captures())
        self.active = {name: plan for name, plan in stored if plan and not plan.imported}
        self._overheard: dict[str, Plan] = {}
        """Other clients' starts that no node has accepted yet. They are not stored."""
        self._start_ids: dict[str, set[object]] = {}
        self._unsaved: set[str] = set()
        self._saving = asyncio.Lock()
        self.wakeup = Wakeup()
        """It is rung when there is something to flush."""
        self.changed: set[str] = set()
        """The captures whose plans were saved since the caller last took them from here."""

    async def save(self, name: str, plan: Plan) -> None:
        self._keep(name, plan)
        await self.flush()

    async def flush(self) -> None:
        async with self._saving:
            while self._unsaved:
                name = self._unsaved.pop()
                if name not in self.active:
                    continue
                try:
                    await asyncio.to_thread(self._store.save_plan, name, copy.copy(self.active[name]))
                except OSError:
                    self._unsaved.add(name)
                    raise
                self.changed.add(name)

    def forget(self, name: str) -> None:
        for known in (self.active, self._overheard, self._start_ids):
            known.pop(name, None)

    async def forget_and_settle(self, name: str) -> None:
        """Forget a plan, and wait for any write of it, which would bring a deleted capture back."""
        self.forget(name)
        async with self._saving:
            pass

    def on_command(self, node: str, capture: str | None, payload: bytes) -> None:
        """Follow a command that was heard on the broker. `node` and `capture` are those of its topic."""
        command = parse_leniently(read_payload(payload), capture)
        if isinstance(command, Resend) or command.capture is None:
            return
        addressed = command.nodes
        if node != EVERY_NODE:
            addressed = (check_name(node, "node"),)
        if command.type.begins:
            self._on_start(command.capture, command, addressed)
        elif command.type.ends and command.devices is None:
            self._on_stop(command.capture, addressed)

    def on_reply(self, reply: Reply) -> None:
        """Note a refusal of a start. Another client's start becomes a capture once a node accepts it."""
        name = reply.capture or ""
        plan = self.active.get(name) or self._overheard.get(name)
        if plan is None:
            return
        own_id = plan.request["id"] if plan.request else None
        if reply.id not in self._start_ids.get(name, {own_id}):
            return
        if reply.code not in (Code.NONE, Code.NOT_STARTED):
            plan.refused[reply.node] = f"{reply.error}: {reply.message}"
            self._save_soon(name)
        elif not reply.code and name in self._overheard:
            self._keep(name, self._overheard.pop(name))

    def _on_start(self, name: str, start: Command, addressed: tuple[str, ...] | None) -> None:
        plan = self.active.get(name) or self._overheard.get(name)
        is_ours = plan is not None and plan.request is not None
        is_over = plan is None and self._store.own_plan(name) is not None
        if is_ours or is_over:
            return
        if plan is None:
            plan = self._overheard[name] = Plan(clock.now(), named=bool(addressed), duration=start.duration)
            for oldest in list(self._overheard)[:-_MAX_OVERHEARD]:
                self.forget(oldest)
        plan.nodes = sorted({*plan.nodes, *(start.nodes or addressed or self._online())})
        self._start_ids.setdefault(name, set()).add(start.id)
        self._save_soon(name)

    def _on_stop(self, name: str, addressed: tuple[str, ...] | None) -> None:
        plan = self.active.get(name) or self._overheard.get(name)
        if plan is None or plan.stopped_at:
            return
        if addressed is None or set(addressed) >= set(plan.nodes) - plan.refused.keys():
            plan.stopped_at = clock.now()
            self._save_soon(name)

    def _keep(self, name: str, plan: Plan) -> None:
        self.active[name] = plan
        self._save_soon(name)

    def _save_soon(self, name: str) -> None:
        self._unsaved.add(name)
        self.wakeup.ring()
