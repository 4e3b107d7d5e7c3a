"""Publishing the node's report each second, and hearing which stacks the aggregator wants."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from msprof_agent import clock
from msprof_agent.agent.job_status.files import Moment
from msprof_agent.agent.job_status.scanner import Scanner
from msprof_agent.mqtt import Broker, Message
from msprof_agent.protocol.job_status import (
    MAX_REPORT_BYTES,
    REPORT_SECONDS,
    STACK_REQUEST_SECONDS,
    NodeReport,
    StackRequest,
    WatchTopics,
)
from msprof_agent.service import together
from msprof_agent.settings import AgentSettings


class JobStatusPublisher:
    """It has a connection of its own, so that reports never stand in the way of commands."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._topics = WatchTopics(settings.topic_prefix)
        self._broker = Broker(settings.broker, settings, settings.node, "watching")
        self._scanner = Scanner(settings.job_status)
        self._wanted_stacks: frozenset[str] = frozenset()
        self._wanted_until = 0.0

    async def run(self) -> None:
        if not self._settings.job_status:
            await asyncio.Event().wait()
        requests = self._topics.stacks(self._settings.node)
        await together(self._broker.stay_connected([requests], self._listen), self._publish())

    async def _publish(self) -> None:
        """Files are followed even without a broker, so that a standstill is timed from its true start."""
        topic = self._topics.jobs(self._settings.node)
        while True:
            scanned: Future[bytes] = Future()
            # A mount that hangs must hold up neither the agent nor its exit, as a pool's thread would.
            threading.Thread(target=self._scan, args=[scanned], daemon=True).start()
            await self._broker.publish(Message(topic, await asyncio.wrap_future(scanned)), qos=0)
            await asyncio.sleep(REPORT_SECONDS)

    def _scan(self, scanned: Future[bytes]) -> None:
        if not scanned.set_running_or_notify_cancel():
            return
        now = Moment(clock.now(), time.time())
        if now.steady > self._wanted_until:
            self._wanted_stacks = frozenset()
        try:
            scanned.set_result(encode_report(self._scanner.scan(now, self._wanted_stacks)))
        except Exception as error:
            scanned.set_exception(error)

    async def _listen(self, messages: AsyncIterator[Message]) -> None:
        async for message in messages:
            if message.topic == self._topics.stacks(self._settings.node) and not message.retained:
                with suppress(ValueError, RecursionError):
                    request = msgspec.json.decode(message.payload, type=StackRequest)
                    self._wanted_until = clock.now() + STACK_REQUEST_SECONDS
                    self._wanted_stacks = frozenset(request.ids)


def encode_report(report: NodeReport) -> bytes:
    """Return the report within the size that a broker takes. The largest ranks lose their operations."""
    payload = msgspec.json.encode(report)
    if len(payload) <= MAX_REPORT_BYTES:
        return payload
    for rank in report.ranks:
        if len(msgspec.json.encode(rank)) >= MAX_REPORT_BYTES // len(report.ranks):
            rank.operations = ()
            rank.stack = ""
            rank.problem = f"its groups take the node's report past the limit of {MAX_REPORT_BYTES} bytes"
    return msgspec.json.encode(report)
