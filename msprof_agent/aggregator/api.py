"""The HTTP API and the web page's files. Heavy work runs in other processes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from msprof_agent import __version__
from msprof_agent.aggregator.controller import Controller
from msprof_agent.aggregator.decoding import Decoding
from msprof_agent.aggregator.fleet import Fleet
from msprof_agent.aggregator.guard import add_headers, guard, reply
from msprof_agent.aggregator.housekeeping import Housekeeping
from msprof_agent.aggregator.journal_writer import JournalWriter
from msprof_agent.aggregator.metrics import Metrics
from msprof_agent.aggregator.receiver import Receiver
from msprof_agent.aggregator.watching.service import Watching
from msprof_agent.disk.archives import MAX_UNPACKED_BYTES, pack
from msprof_agent.disk.runs import files_below
from msprof_agent.errors import Error
from msprof_agent.protocol.commands import MAX_COMMAND_BYTES, read_payload
from msprof_agent.protocol.ledger import Problem
from msprof_agent.protocol.requests import DIFF_THRESHOLD, HANG_SECONDS, Export, NotNegative, Query
from msprof_agent.protocol.status import NodeStatus
from msprof_agent.protocol.verdict import CaptureStatus, DeviceProgress
from msprof_agent.reports.capture_service import CaptureService
from msprof_agent.reports.html import ASSETS
from msprof_agent.settings import AggregatorSettings
from msprof_agent.store.layout import Store
from msprof_agent.store.workers import isolated
from msprof_agent.text import show_size

T = TypeVar("T")

MAX_AT_ONCE = 4
"""Queries, reports and exports. More wait their turn."""
_CHUNK_BYTES = 1024 * 1024
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_RESULT_TYPES = {"csv": "text/csv", "arrow": "application/vnd.apache.arrow.stream"}
_FULL = Problem("", "the store is full, so agents are held back", "delete a capture, or raise store_limit")


class _Options(msgspec.Struct, forbid_unknown_fields=True):
    hang_seconds: NotNegative = HANG_SECONDS
    threshold: NotNegative = DIFF_THRESHOLD
    heat: bool = False
    group: str = ""
    seq: Annotated[int, msgspec.Meta(ge=0, lt=2**40)] = 0


@dataclass
class Api:
    settings: AggregatorSettings
    store: Store
    service: CaptureService
    fleet: Fleet
    controller: Controller
    receiver: Receiver
    journal_writer: JournalWriter
    decoding: Decoding
    housekeeping: Housekeeping
    watching: Watching
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_AT_ONCE))

    def application(self) -> web.Application:
        app = web.Application(middlewares=[guard(self.settings)], client_max_size=MAX_COMMAND_BYTES)
        app.on_response_prepare.append(add_headers)
        one = "/api/captures/{capture}"
        app.add_routes([
            web.get("/", self.page),
            web.get("/static/{file}", self.page),
            web.get("/healthz", self.health),
            web.get("/metrics", self.metrics),
            web.get("/api/nodes", self.nodes),
            web.post("/api/commands", self.command),
            web.get("/api/captures", self.captures),
            web.get(one, self.status),
            web.delete(one, self.delete),
            web.get(f"{one}/report", self.report),
            web.get(f"{one}/report.html", self.html),
            web.get(f"{one}/timeline", self.timeline),
            web.get(f"{one}/diff/{{after}}", self.diff),
            web.get(f"{one}/export", self.export),
            web.post(f"{one}/query", self.query),
            web.post(f"{one}/import", self.import_runs),
            web.post(f"{one}/rebuild", self.rebuild),
        ])  # fmt: skip
        app.add_routes(self.watching.routes())
        return app

    async def page(self, request: web.Request) -> web.Response:
        name = request.match_info.get("file", "index.html")
        for file in (*(files("msprof_agent.aggregator") / "page").iterdir(), *ASSETS.iterdir()):
            if file.name == name:
                return web.Response(
                    body=file.read_bytes(), content_type=_TYPES[name.partition(".")[2]], charset="utf-8"
                )
        raise web.HTTPNotFound

    async def health(self, _: web.Request) -> web.Response:
        broker, full = self.fleet.broker.connected, self.journal_writer.full
        return reply({"version": __version__, "broker_connected": broker, "store_full": full})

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
        body = await asyncio.to_thread(
            lambda: Metrics(nodes, {n.node: self._lag(n) for n in nodes}, own, watching).render()
        )
        return web.Response(body=body, content_type="text/plain", charset="utf-8")

    async def nodes(self, _: web.Request) -> web.Response:
        return reply(self.fleet.nodes())

    async def command(self, request: web.Request) -> web.Response:
        return reply(await asyncio.shield(self.controller.obey(read_payload(await request.read()))))

    async def captures(self, _: web.Request) -> web.Response:
        return reply(await asyncio.to_thread(self.service.captures))

    async def status(self, request: web.Request) -> web.Response:
        return reply(await self._status(request.match_info["capture"]))

    async def delete(self, request: web.Request) -> web.Response:
        await self.housekeeping.delete(request.match_info["capture"])
        return reply({})

    async def report(self, request: web.Request) -> web.Response:
        name, options = await self._ready(request), _parameters(request, _Options)
        return reply(
            await self._apart(partial(self.service.report, name, options.hang_seconds, heat=options.heat))
        )

    async def html(self, request: web.Request) -> web.Response:
        name, options = await self._ready(request), _parameters(request, _Options)
        body = await self._apart(partial(self.service.html, name, options.hang_seconds))
        return web.Response(
            body=body, content_type="text/html", headers={"Content-Disposition": "attachment"}
        )

    async def timeline(self, request: web.Request) -> web.Response:
        name, options = await self._ready(request), _parameters(request, _Options)
        return reply(await self._apart(partial(self.service.timeline, name, options.group, options.seq)))

    async def diff(self, request: web.Request) -> web.Response:
        names = await self._ready(request), await self._ready(request, "after")
        return reply(
            await self._apart(partial(self.service.diff, *names, _parameters(request, _Options).threshold))
        )

    async def query(self, request: web.Request) -> web.Response:
        name, query = await self._ready(request), msgspec.json.decode(await request.read(), type=Query)
        async with self._turns:
            body = await asyncio.to_thread(self.service.query, name, query)
        return web.Response(body=body, content_type=_RESULT_TYPES.get(query.format, "application/json"))

    async def export(self, request: web.Request) -> web.StreamResponse:
        """A trace is one file; any other format is a zip of its folder."""
        name, wanted = await self._ready(request), _parameters(request, Export)
        with self.store.scratch() as scratch:
            out = scratch / "out"
            exported = await self._apart(partial(self.service.export, name, wanted, out))
            if out.is_dir():
                out = await asyncio.to_thread(_zipped, out)
            response = web.StreamResponse(headers={"Msprof-Export": msgspec.json.encode(exported).decode()})
            response.content_length = out.stat().st_size
            await response.prepare(request)
            with out.open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                    await response.write(chunk)
        return response

    async def import_runs(self, request: web.Request) -> web.Response:
        name, limit = request.match_info["capture"], self.settings.store_limit
        room = MAX_UNPACKED_BYTES if limit is None else max(limit - self.journal_writer.used, 0)
        if request.content_length is None or request.content_length > room:
            raise Error(
                f"an upload must state its size, and there is room for {show_size(room)}; delete a capture"
            )
        with self.store.scratch() as scratch:
            with (scratch / "upload").open("wb") as file:
                async for chunk in request.content.iter_chunked(_CHUNK_BYTES):
                    file.write(chunk)
            imported = await self._apart(partial(self.service.import_runs, name, [scratch / "upload"]))
        self.decoding.request_all(name)
        self.housekeeping.outdate(name)
        return reply(imported)

    async def rebuild(self, request: web.Request) -> web.Response:
        self.store.require(name := request.match_info["capture"])
        self.decoding.request_all(name, rebuild=True)
        await self.decoding.settled(name)
        return reply({})

    async def _apart(self, work: Callable[[], T]) -> T:
        async with self._turns:
            return await asyncio.to_thread(isolated, work)

    async def _ready(self, request: web.Request, key: str = "capture") -> str:
        """A capture that has ended is answered from whole tables; a live one, from those at hand."""
        status = await asyncio.to_thread(self.service.status, request.match_info[key])
        if status.verdict != "collecting" and not status.queryable:
            self.decoding.request_all(status.capture)
            await self.decoding.settled(status.capture)
        return status.capture

    async def _status(self, name: str) -> CaptureStatus:
        status = await asyncio.to_thread(self.service.status, name)
        for node in status.nodes:
            live = self.fleet.status(node.node)
            written = live.captures[name].written if live and name in live.captures else {}
            for device, size in sorted(written.items()) if node.state != "closed" else ():
                progress = node.devices.setdefault(device, DeviceProgress())
                progress.lag_bytes = max(size - progress.bytes, 0)
        if self.journal_writer.full and status.verdict in ("collecting", "unknown"):
            status.problems.insert(0, _FULL)
        return status

    def _lag(self, node: NodeStatus) -> int:
        lag = 0
        for name, state in node.captures.items():
            summary = self.store.node(name, node.node).summary() if state.written else None
            lag += max(sum(state.written.values()) - (summary.total.bytes if summary else 0), 0)
        return lag


def _parameters(request: web.Request, model: type[T]) -> T:
    given: dict[str, Any] = dict(request.query)
    return msgspec.convert(given, model, strict=False)


def _zipped(folder: Path) -> Path:
    with folder.with_suffix(".zip").open("wb") as file:
        pack(folder, files_below(folder, depth=64), file)
    return folder.with_suffix(".zip")
