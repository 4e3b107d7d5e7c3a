"""Hears the agents' reports, has them judged each second, and acts on the alerts that change."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress

import msgspec
import structlog
from aiohttp import web
from prometheus_client.core import Metric

from msprof_agent import clock
from msprof_agent.aggregator.guard import reply
from msprof_agent.aggregator.watching.captures import SlowdownCaptures
from msprof_agent.aggregator.watching.delivery import AlertQueue, to_broker, to_webhook
from msprof_agent.aggregator.watching.saved import FILE_NAME, VERSION, SavedAlerts, load_alerts
from msprof_agent.aggregator.watching.series import alert_series, job_series
from msprof_agent.disk.files import Disk
from msprof_agent.errors import Error
from msprof_agent.mqtt import Broker, Message
from msprof_agent.protocol.alerts import Alert
from msprof_agent.protocol.job_status import (
    MAX_REPORT_BYTES,
    REPORT_SECONDS,
    NodeReport,
    StackRequest,
    WatchTopics,
)
from msprof_agent.protocol.names import check_name
from msprof_agent.service import Background, together
from msprof_agent.settings import AggregatorSettings, read_secret
from msprof_agent.watch.alerts import TrackedAlert
from msprof_agent.watch.budget import CaptureBudget
from msprof_agent.watch.watcher import Watcher

log = structlog.get_logger()

STALLS_PER_SLOWDOWN = 10
"""Unless `slow_after` is set, a job must be slow for so many times `stall_after`."""

_REPORTS = msgspec.json.Decoder(NodeReport)


class Watching:
    """It has a connection of its own, so that reports cannot crowd out the replies to commands."""

    def __init__(
        self,
        settings: AggregatorSettings,
        disk: Disk,
        captures: SlowdownCaptures,
        now: Callable[[], float] = clock.now,
    ) -> None:
        self._settings = settings
        self._disk = disk
        self._captures = captures
        self._now = now
        self._topics = WatchTopics(settings.topic_prefix)
        self._broker = Broker(settings.broker or settings.embedded_broker, settings, "aggregator", "watching")
        self._background = Background()
        self._saving = asyncio.Lock()
        self._is_saved = True

        saved = load_alerts(disk, disk.root / FILE_NAME)
        slow_after = settings.slow_after or STALLS_PER_SLOWDOWN * settings.stall_after
        self.watcher = Watcher(settings.stall_after, slow_after, now(), saved.alerts)
        self._budget = CaptureBudget(
            settings.slowdown_cooldown, settings.slowdown_daily_budget, saved.captures
        )
        channels = {"mqtt": to_broker(self._broker, self._topics)}
        if settings.alert_webhook:
            channels["webhook"] = to_webhook(settings.alert_webhook, read_secret(settings.alert_token_file))
        self.outboxes = [
            AlertQueue(name, send, saved.undelivered.get(name, [])) for name, send in channels.items()
        ]

    def routes(self) -> list[web.RouteDef]:
        async def jobs(_: web.Request) -> web.Response:
            return reply(self.watcher.jobs())

        async def alerts(_: web.Request) -> web.Response:
            return reply(self.watcher.book.newest_first())

        return [web.get("/api/jobs", jobs), web.get("/api/alerts", alerts)]

    def series(self) -> Iterator[Metric]:
        yield from job_series(self.watcher.jobs())
        yield from alert_series((tracked.alert for tracked in self.watcher.book.firing()), self.outboxes)

    async def run(self) -> None:
        if not self._settings.watch_jobs:
            await asyncio.Event().wait()
        for tracked in self.watcher.book.by_id.values():
            if tracked.alert.capture_stage == "running":
                self._background.start(self._await_findings(tracked))
        await together(
            self._broker.stay_connected([self._topics.jobs("+")], self._listen),
            self._keep_judging(),
            self._background.run(),
            *(outbox.run(self._save) for outbox in self.outboxes),
        )

    def hear(self, message: Message) -> None:
        """Take a report. Anyone may publish junk, and the embedded broker sends other topics too."""
        node = message.topic.removeprefix(self._topics.jobs(""))
        if node == message.topic or message.retained or len(message.payload) > MAX_REPORT_BYTES:
            return
        with suppress(ValueError, RecursionError, Error):
            self.watcher.take(check_name(node, "node"), _REPORTS.decode(message.payload), self._now())

    async def judge(self) -> None:
        """Judge the jobs once. A change is saved before it is told, so that no alert is raised twice."""
        self.watcher.judge(self._now())
        for tracked in self.watcher.book.firing():
            is_new_slowdown = tracked.alert.kind == "slowdown" and tracked.alert.revision == 1
            if is_new_slowdown and self._settings.slowdown_capture:
                self._consider_capture(tracked)
        changes = self.watcher.book.take_changes()
        if changes or not self._is_saved:
            await self._save(*changes)
        for change in changes:
            log.warning(f"alert {change.state}", alert=change.id, summary=change.resolution or change.summary)

    async def _listen(self, messages: AsyncIterator[Message]) -> None:
        async for message in messages:
            self.hear(message)

    async def _keep_judging(self) -> None:
        while True:
            await self.judge()
            for node, ids in self.watcher.wanted_stacks(self._now()).items():
                request = Message(self._topics.stacks(node), msgspec.json.encode(StackRequest(ids)))
                await self._broker.publish(request, qos=0)
            await asyncio.sleep(REPORT_SECONDS)

    async def _save(self, *changes: Alert) -> None:
        """Save the alerts, and then queue these changes. A full disk does not hold them back."""
        async with self._saving:
            undelivered = {outbox.channel: [*outbox.queue, *changes] for outbox in self.outboxes}
            alerts = list(self.watcher.book.by_id.values())
            content = msgspec.json.encode(SavedAlerts(VERSION, alerts, self._budget.started, undelivered))
            try:
                await asyncio.to_thread(self._disk.replace, self._disk.root / FILE_NAME, content)
                self._is_saved = True
            except OSError as error:
                if self._is_saved:
                    log.error("cannot save the alerts", reason=error.strerror, fix="make room in the store")
                self._is_saved = False
            for outbox in self.outboxes:
                outbox.add(changes)

    def _consider_capture(self, tracked: TrackedAlert) -> None:
        """Decide on a new slowdown's capture. Either answer changes the alert, so it is decided only once."""
        alert = tracked.alert
        if objection := self._budget.objection(alert.job, self._now()):
            self.watcher.book.change(tracked, summary=f"{alert.summary}; no capture, since {objection}")
        else:
            self._budget.spend(alert.job, self._now())
            self.watcher.book.change(tracked, capture=alert.id, capture_stage="running")
            self._background.start(self._capture(tracked))

    async def _capture(self, tracked: TrackedAlert) -> None:
        active = {job.job: job for job in self.watcher.jobs() if job.state not in ("ended", "failed")}
        job = active.pop(tracked.alert.job, None)
        try:
            if job is None:
                raise Error("the job is gone")
            await self._captures.start(
                tracked.alert.id, job, active.values(), self._settings.slowdown_duration
            )
        except (Error, OSError) as error:
            summary = f"{tracked.alert.summary}; no capture could start: {error}"
            self.watcher.book.change(tracked, capture=None, capture_stage="failed", summary=summary)
        else:
            await self._await_findings(tracked)

    async def _await_findings(self, tracked: TrackedAlert) -> None:
        try:
            self.watcher.book.add_findings(tracked, await self._captures.findings(tracked.alert.id))
        except (Error, OSError) as error:
            summary = f"{tracked.alert.summary}; its capture gave no report: {error}"
            self.watcher.book.change(tracked, capture_stage="failed", summary=summary)
