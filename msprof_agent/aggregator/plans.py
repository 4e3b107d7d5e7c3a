"""Whom each active capture expects: for our own starts, and for other clients' that the broker shows us."""

import time
from collections.abc import Callable

from msprof_agent.protocol.codes import Code
from msprof_agent.protocol.commands import Resend, read_payload
from msprof_agent.protocol.names import EVERY_NODE, check_name
from msprof_agent.protocol.plan import Plan, parse_leniently
from msprof_agent.protocol.status import Reply
from msprof_agent.store.layout import Store

_MAX_OVERHEARD = 256


class Plans:
    def __init__(self, store: Store, online: Callable[[], list[str]]) -> None:
        self._store, self._online = store, online
        stored = ((name, store.own_plan(name)) for name in store.captures())
        self.active = {name: plan for name, plan in stored if plan and not plan.imported}
        self._overheard: dict[str, Plan] = {}
        """Other clients' starts that no node has accepted yet. They are not stored."""
        self._start_ids: dict[str, set[object]] = {}
        self._unsaved: set[str] = set()
        self.changed: set[str] = set()
        """Those saved since the caller last cleared this."""

    def save(self, name: str, plan: Plan) -> None:
        self.active[name] = plan
        self._unsaved.add(name)
        self.flush()

    def flush(self) -> None:
        for name in self._unsaved & self.active.keys():
            self._store.save_plan(name, self.active[name])
            self.changed.add(name)
        self._unsaved.clear()

    def forget(self, name: str) -> None:
        for known in (self.active, self._overheard, self._start_ids):
            known.pop(name, None)

    def on_command(self, node: str, capture: str | None, payload: bytes) -> None:
        command = parse_leniently(read_payload(payload), capture)
        if isinstance(command, Resend) or not (name := command.capture):
            return
        plan = self.active.get(name) or self._overheard.get(name)
        addressed = command.nodes if node == EVERY_NODE else (check_name(node, "node"),)
        if command.type.ends and plan and command.devices is None:
            if addressed is None or set(addressed) >= set(plan.nodes) - plan.refused.keys():
                plan.stopped_at = plan.stopped_at or time.time()
                self._unsaved.add(name)
        elif command.type.begins and not (plan.request if plan else self._store.own_plan(name)):
            plan = plan or self._overhear(
                name, Plan(time.time(), named=bool(addressed), duration=command.duration)
            )
            plan.nodes = sorted({*plan.nodes, *(command.nodes or addressed or self._online())})
            self._start_ids.setdefault(name, set()).add(command.id)
            if name in self.active:
                self.save(name, plan)  # At once: the nodes known so far may be about to close.

    def on_reply(self, reply: Reply) -> None:
        name = reply.capture or ""
        plan = self.active.get(name) or self._overheard.get(name)
        if plan is None or reply.id not in self._start_ids.get(name, {plan.request and plan.request["id"]}):
            return
        if reply.code not in (Code.NONE, Code.NOT_STARTED):
            plan.refused[reply.node] = f"{reply.error}: {reply.message}"
            self._unsaved.add(name)
        elif not reply.code and name in self._overheard:
            self.save(name, self._overheard.pop(name))

    def _overhear(self, name: str, plan: Plan) -> Plan:
        self._overheard[name] = plan
        for oldest in list(self._overheard)[:-_MAX_OVERHEARD]:
            self.forget(oldest)
        return plan
