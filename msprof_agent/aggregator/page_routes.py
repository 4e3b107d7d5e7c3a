"""The page's files, and the private routes by which it shows and steers the whole cluster."""

import asyncio
from dataclasses import dataclass

import msgspec
from aiohttp import web

from msprof_agent.aggregator.controller import Controller
from msprof_agent.aggregator.fleet import Fleet
from msprof_agent.aggregator.guard import reply
from msprof_agent.aggregator.journal_writer import JournalWriter
from msprof_agent.aggregator.watching.service import Watching
from msprof_agent.web.capture_list import CaptureList
from msprof_agent.web.files import page_files, read_page_file
from msprof_agent.web.overview import node_row, overview_of
from msprof_agent.web.start_form import StartForm, start_command


@dataclass
class PageRoutes:
    """These need the aggregator's live parts, which `web` knows nothing of."""

    captures: CaptureList
    fleet: Fleet
    controller: Controller
    journal_writer: JournalWriter
    watching: Watching

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self.file),
            web.get("/static/{file}", self.file),
            web.get("/api/overview", self.overview),
            web.get("/api/fleet", self.fleet_rows),
            web.post("/api/start", self.start),
        ]

    async def file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("file", "index.html")
        content_type = page_files().get(name)
        if content_type is None:
            raise web.HTTPNotFound
        return web.Response(text=read_page_file(name), content_type=content_type)

    async def overview(self, _: web.Request) -> web.Response:
        overview = overview_of(
            await asyncio.to_thread(self.captures.newest_first),
            len(list(self.watching.watcher.book.firing())),
            has_broker=self.fleet.broker.connected,
            is_store_full=self.journal_writer.full,
        )
        return reply(overview)

    async def fleet_rows(self, _: web.Request) -> web.Response:
        has_broker = self.fleet.broker.connected
        return reply([node_row(status, has_broker=has_broker) for status in self.fleet.nodes()])

    async def start(self, request: web.Request) -> web.Response:
        form = msgspec.convert(msgspec.json.decode(await request.read()), StartForm, strict=False)
        self.fleet.require_broker()
        known = [status.node for status in self.fleet.nodes()]
        command = start_command(form, known, self.fleet.online())
        return reply(await asyncio.shield(self.controller.obey(command)))
