"""The routes that give a capture's results: reports, comparisons, queries and exports."""

import asyncio
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web

from msprof_agent.aggregator.computing import Computing
from msprof_agent.aggregator.guard import CAPTURE_ROUTE, parameters, reply
from msprof_agent.disk.archives import pack
from msprof_agent.disk.listing import files_below
from msprof_agent.protocol.requests import DIFF_THRESHOLD, HANG_SECONDS, Export, NotNegative, Query, WhatIf
from msprof_agent.store.layout import Store
from msprof_agent.web.service import PageService

CHUNK_BYTES = 1024 * 1024
_DEEPEST_EXPORT = 64
_QUERY_TYPES = {"csv": "text/csv", "arrow": "application/vnd.apache.arrow.stream"}


class _Options(msgspec.Struct, forbid_unknown_fields=True):
    hang_seconds: NotNegative = HANG_SECONDS
    threshold: NotNegative = DIFF_THRESHOLD
    job: str | None = None
    after_job: str | None = None
    heat: bool = False
    """The page of release 1.0 sends this. It has no effect."""


@dataclass
class ResultRoutes:
    """Each answers as the command line does on a store, through the same service."""

    store: Store
    service: PageService
    computing: Computing

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(f"{CAPTURE_ROUTE}/report", self.report),
            web.get(f"{CAPTURE_ROUTE}/report.html", self.html),
            web.get(f"{CAPTURE_ROUTE}/diff/{{after}}", self.diff),
            web.get(f"{CAPTURE_ROUTE}/export", self.export),
            web.post(f"{CAPTURE_ROUTE}/query", self.query),
            web.post(f"{CAPTURE_ROUTE}/whatif", self.whatif),
        ]

    async def report(self, request: web.Request) -> web.Response:
        name = await self.computing.ready(request.match_info["capture"])
        options = parameters(request, _Options)
        work = partial(self.service.report, name, options.hang_seconds, job=options.job)
        return reply(await self.computing.apart(work))

    async def html(self, request: web.Request) -> web.Response:
        name = await self.computing.ready(request.match_info["capture"])
        options = parameters(request, _Options)
        body = await self.computing.apart(partial(self.service.html, name, options.hang_seconds, options.job))
        return web.Response(
            body=body, content_type="text/html", headers={"Content-Disposition": "attachment"}
        )

    async def diff(self, request: web.Request) -> web.Response:
        before = await self.computing.ready(request.match_info["capture"])
        after = await self.computing.ready(request.match_info["after"])
        options = parameters(request, _Options)
        work = partial(self.service.diff, before, after, options.threshold, options.job, options.after_job)
        return reply(await self.computing.apart(work))

    async def whatif(self, request: web.Request) -> web.Response:
        name = await self.computing.ready(request.match_info["capture"])
        question = msgspec.json.decode(await request.read(), type=WhatIf)
        return reply(await self.computing.apart(partial(self.service.whatif, name, question)))

    async def query(self, request: web.Request) -> web.Response:
        name = await self.computing.ready(request.match_info["capture"])
        query = msgspec.json.decode(await request.read(), type=Query)
        body = await self.computing.query(partial(self.service.query, name, query))
        return web.Response(body=body, content_type=_QUERY_TYPES.get(query.format, "application/json"))

    async def export(self, request: web.Request) -> web.StreamResponse:
        """A trace is sent as one file, and any other format as a zip of its folder."""
        name = await self.computing.ready(request.match_info["capture"])
        wanted = parameters(request, Export)
        with self.store.scratch() as scratch:
            out = scratch / "out"
            exported = await self.computing.apart(partial(self.service.export, name, wanted, out))
            if out.is_dir():
                out = await asyncio.to_thread(_zipped, out)
            response = web.StreamResponse(headers={"Msprof-Export": msgspec.json.encode(exported).decode()})
            response.content_length = out.stat().st_size
            await response.prepare(request)
            with out.open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                    await response.write(chunk)
        return response


def _zipped(folder: Path) -> Path:
    archive = folder.with_suffix(".zip")
    with archive.open("wb") as file:
        pack(folder, files_below(folder, depth=_DEEPEST_EXPORT), file)
    return archive
