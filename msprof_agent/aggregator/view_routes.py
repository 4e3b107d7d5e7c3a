"""The private routes from which the page draws one capture. All only read, so all are GET."""

import asyncio
from collections.abc import Callable
from functools import partial

import msgspec
from aiohttp import web

from msprof_agent.aggregator.computing import Computing
from msprof_agent.aggregator.guard import CAPTURE_ROUTE, parameters, reply
from msprof_agent.aggregator.sheet_cache import SheetCache
from msprof_agent.store.layout import Store
from msprof_agent.web.comparison import BaselineChoice
from msprof_agent.web.memory import RankChoice
from msprof_agent.web.service import PageService
from msprof_agent.web.timeline.collective import CollectiveChoice
from msprof_agent.web.timeline.picture import JobView, PicturePlan, View


class _JobChoice(msgspec.Struct, forbid_unknown_fields=True):
    job: str | None = None


class ViewRoutes:
    """Hands each request to the page's service, in another process, but for the timeline's pictures."""

    def __init__(self, store: Store, service: PageService, computing: Computing) -> None:
        self._service = service
        self._computing = computing
        self._sheets = SheetCache(store, service, computing)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(f"{CAPTURE_ROUTE}/analysis", self.analysis),
            web.get(f"{CAPTURE_ROUTE}/comparison", self.comparison),
            web.get(f"{CAPTURE_ROUTE}/memory", self.memory),
            web.get(f"{CAPTURE_ROUTE}/timeline", self.outline),
            web.get(f"{CAPTURE_ROUTE}/timeline/steps", self.steps),
            web.get(f"{CAPTURE_ROUTE}/timeline/collective", self.collective),
            web.get(f"{CAPTURE_ROUTE}/timeline/picture", self.picture),
        ]

    async def analysis(self, request: web.Request) -> web.Response:
        return await self._answer(request, self._service.analysis)

    async def comparison(self, request: web.Request) -> web.Response:
        choice = parameters(request, BaselineChoice)
        await self._computing.ready(choice.baseline)
        return await self._answer(request, partial(self._service.comparison, choice=choice))

    async def memory(self, request: web.Request) -> web.Response:
        return await self._answer(
            request, partial(self._service.memory, choice=parameters(request, RankChoice))
        )

    async def outline(self, request: web.Request) -> web.Response:
        job = parameters(request, _JobChoice).job
        return await self._answer(request, partial(self._service.outline, job=job))

    async def steps(self, request: web.Request) -> web.Response:
        return await self._answer(
            request, partial(self._service.step_spans, view=parameters(request, JobView))
        )

    async def collective(self, request: web.Request) -> web.Response:
        choice = parameters(request, CollectiveChoice)
        return await self._answer(request, partial(self._service.collective, choice=choice))

    async def picture(self, request: web.Request) -> web.Response:
        capture = request.match_info["capture"]
        plan = PicturePlan(capture, parameters(request, View))
        sheets = await self._sheets.sheets(capture, plan.keys)
        return reply(await asyncio.to_thread(plan.picture, sheets))

    async def _answer(self, request: web.Request, work: Callable[[str], bytes]) -> web.Response:
        name = await self._computing.ready(request.match_info["capture"])
        return reply(await self._computing.apart(partial(work, name)))
