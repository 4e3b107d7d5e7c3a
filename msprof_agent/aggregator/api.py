"""The HTTP application, and its routes about the aggregator, its nodes and what it stores.

The routes that compute results, and those that serve the page, stand in modules of their own.
"""

import asyncio
from dataclasses import dataclass
from functools import cached_property, partial

from aiohttp import web

from msprof_agent import __version__
from msprof_agent.aggregator.computing import Computing
from msprof_agent.aggregator.controller import Controller
from msprof_agent.aggregator.decoding import Decoding
from msprof_agent.aggregator.fleet import Fleet
from msprof_agent.aggregator.guard import CAPTURE_ROUTE, add_headers, guard, reply
from msprof_agent.aggregator.housekeeping import Housekeeping
from msprof_agent.aggregator.journal_writer import JournalWriter
from msprof_agent.aggregator.metrics import Metrics
from msprof_agent.aggregator.page_routes import PageRoutes
from msprof_agent.aggregator.receiver import Receiver
from msprof_agent.aggregator.result_routes import CHUNK_BYTES, ResultRoutes
from msprof_agent.aggregator.view_routes import ViewRoutes
from msprof_agent.aggregator.watching.service import Watching
from msprof_agent.disk.archives import MAX_UNPACKED_BYTES
from msprof_agent.errors import Error
from msprof_agent.protocol.commands import MAX_COMMAND_BYTES, read_payload
from msprof_agent.protocol.problems import Problem
from msprof_agent.protocol.status import NodeStatus
from msprof_agent.protocol.verdict import CaptureStatus, Reason, add_live_state
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from msprof_agent.text import show_size
from msprof_agent.web.capture_list import CaptureList
from msprof_agent.web.service import PageService

_FULL = Problem("", "the store is full, so agents are held back", "delete a capture, or raise store_limit")


@dataclass
class Api:
    """Joins the aggregator's parts to their routes."""

    settings: AggregatorSettings
    store: Store
    service: PageService
    fleet: Fleet
    controller: Controller
    receiver: Receiver
    journal_writer: JournalWriter
    decoding: Decoding
    housekeeping: Housekeeping
    watching: Watching

    def application(self) -> web.Application:
        app = web.Application(middlewares=[guard(self.settings)], client_max_size=MAX_COMMAND_BYTES)
        app.on_response_prepare.append(add_headers)
        captures = CaptureList(self.store, self.service)
        parts = (
            self,
            self.watching,
            ResultRoutes(self.store, self.service, self._computing),
            ViewRoutes(self.store, self.service, self._computing),
            PageRoutes(captures, self.fleet, self.controller, self.journal_writer, self.watching),
        )
        for part in parts:
            app.add_routes(part.routes())
        return app

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self.health),
            web.get("/metrics", self.metrics),
            web.get("/api/nodes", self.nodes),
            web.post("/api/commands", self.command),
            web.get("/api/captures", self.captures),
            web.get(CAPTURE_ROUTE, self.status),
            web.delete(CAPTURE_ROUTE, self.delete),
            web.post(f"{CAPTURE_ROUTE}/import", self.import_runs),
            web.post(f"{CAPTURE_ROUTE}/rebuild", self.rebuild),
        ]

    async def health(self, _: web.Request) -> web.Response:
        health = {
            "version": __version__,
            "broker_connected": self.fleet.broker.connected,
            "store_full": self.journal_writer.full,
        }
        return reply(health)

    async def metrics(self, _: web.Request) -> web.Response:
        nodes = self.fleet.nodes()
        own = {
            "broker_connected": self.fleet.broker.connected,
            "connections": len(self.receiver.peers),
            "store_bytes": self.journal_writer.used,
            "store_full": self.journal_writer.full,
            "journal_backlog_bytes": self.journal_writer.backlog,
            "decode_queue": len(self.decoding),
        }
        watching = list(self.watching.series())

        def render() -> bytes:
            return Metrics(nodes, {node.node: self._lag(node) for node in nodes}, own, watching).render()

        return web.Response(body=await asyncio.to_thread(render), content_type="text/plain", charset="utf-8")

    async def nodes(self, _: web.Request) -> web.Response:
        return reply(self.fleet.nodes())

    async def command(self, request: web.Request) -> web.Response:
        fields = read_payload(await request.read())
        return reply(await asyncio.shield(self.controller.obey(fields)))

    async def captures(self, _: web.Request) -> web.Response:
        return reply([self._live(status) for status in await asyncio.to_thread(self.service.captures)])

    async def status(self, request: web.Request) -> web.Response:
        return reply(self._live(await asyncio.to_thread(self.service.status, request.match_info["capture"])))

    async def delete(self, request: web.Request) -> web.Response:
        await self.housekeeping.delete(request.match_info["capture"])
        return reply({})

    async def import_runs(self, request: web.Request) -> web.Response:
        name = request.match_info["capture"]
        room = MAX_UNPACKED_BYTES
        if self.settings.store_limit is not None:
            room = max(self.settings.store_limit - self.journal_writer.used, 0)
        if request.content_length is None or request.content_length > room:
            raise Error(
                f"an upload must state its size, and there is room for {show_size(room)}; delete a capture"
            )
        with self.store.scratch() as scratch:
            upload = scratch / "upload"
            with upload.open("wb") as file:
                async for chunk in request.content.iter_chunked(CHUNK_BYTES):
                    file.write(chunk)
            imported = await self._computing.importing(partial(self.service.import_runs, name, [upload]))
        self.decoding.request_all(name)
        self.housekeeping.outdate(name)
        return reply(imported)

    async def rebuild(self, request: web.Request) -> web.Response:
        name = request.match_info["capture"]
        self.store.require(name)
        self.decoding.request_all(name, rebuild=True)
        await self.decoding.settled(name)
        return reply({})

    @cached_property
    def _computing(self) -> Computing:
        return Computing(self.service, self.decoding)

    def _live(self, status: CaptureStatus) -> CaptureStatus:
        """Add to a stored status what only the running aggregator knows."""
        status_of = self.fleet.status if self.fleet.broker.connected else None
        add_live_state(status, status_of, self.receiver.peers)
        if self.journal_writer.full and status.verdict in ("collecting", "unknown"):
            status.problems.insert(0, _FULL)
            status.reasons.insert(0, Reason(status.verdict, _FULL.cause, _FULL.fix, 1, "", [_FULL]))
        return status

    def _lag(self, node: NodeStatus) -> int:
        """Return how many bytes the node's producers have written that are not stored yet."""
        lag = 0
        for name, state in node.captures.items():
            if state.written:
                summary = self.store.node(name, node.node).summary()
                stored = summary.total.bytes if summary else 0
                lag += max(sum(state.written.values()) - stored, 0)
        return lag
