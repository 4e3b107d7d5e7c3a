"""Delivering each change of an alert, in order and at least once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus

import aiohttp
import msgspec
import structlog

from msprof_agent.mqtt import Broker, Message
from msprof_agent.protocol.alerts import Alert
from msprof_agent.protocol.job_status import WatchTopics
from msprof_agent.service import Wakeup

log = structlog.get_logger()

MAX_UNDELIVERED = 1000
FIRST_PAUSE_SECONDS = 0.5
MAX_PAUSE_SECONDS = 30.0
GIVE_UP_SECONDS = 3600.0
"""A change that fails for this long is dropped, since it would hold up all that follow it."""

WEBHOOK_SECONDS = 10.0
_TRY_AGAIN = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

Send = Callable[[Alert], Awaitable[None]]


class NotDelivered(Exception):
    """A later attempt may succeed."""


class Undeliverable(Exception):
    """The receiver will never take this change."""


class AlertQueue:
    """The changes that one channel has yet to deliver. Past its limit, the oldest are dropped."""

    def __init__(self, channel: str, send: Send, undelivered: Iterable[Alert]) -> None:
        self.channel = channel
        self.queue = deque(undelivered)
        self.dropped = 0
        self._send = send
        self._wakeup = Wakeup()

    def add(self, changes: Iterable[Alert]) -> None:
        for change in changes:
            self.queue.append(change)
            self._wakeup.ring()
        while len(self.queue) > MAX_UNDELIVERED:
            # The first in the queue is being sent, so the one after it makes room.
            self._count_drop(self.queue[1], f"{MAX_UNDELIVERED} changes are waiting")
            del self.queue[1]

    async def run(self, on_empty: Callable[[], Awaitable[None]]) -> None:
        while True:
            while not self.queue:
                await self._wakeup.wait()
            await self.deliver_first()
            if not self.queue:
                await on_empty()

    async def deliver_first(self, sleep: Callable[[float], Awaitable[None]] = asyncio.sleep) -> None:
        """Take the oldest change off the queue, once it is delivered or given up."""
        change = self.queue[0]
        pause = FIRST_PAUSE_SECONDS
        waited = 0.0
        while True:
            try:
                await self._send(change)
                break
            except (NotDelivered, Undeliverable) as error:
                if isinstance(error, Undeliverable) or waited >= GIVE_UP_SECONDS:
                    self._count_drop(change, str(error))
                    break
                if not waited:
                    log.warning(
                        "an alert is delayed", channel=self.channel, alert=change.id, reason=str(error)
                    )
            await sleep(pause)
            waited += pause
            pause = min(2 * pause, MAX_PAUSE_SECONDS)
        self.queue.popleft()

    def _count_drop(self, change: Alert, reason: str) -> None:
        self.dropped += 1
        log.error("an alert was not delivered", channel=self.channel, alert=change.id, reason=reason)


def to_broker(broker: Broker, topics: WatchTopics) -> Send:
    async def send(alert: Alert) -> None:
        if not await broker.publish(Message(topics.alert(alert.id), msgspec.json.encode(alert))):
            raise NotDelivered("there is no connection to the broker")

    return send


def to_webhook(url: str, token: str | None) -> Send:
    """A webhook's address often holds a secret, so no message repeats it, and no redirect is followed."""
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = f"Bearer {token}"

    async def send(alert: Alert) -> None:
        body = msgspec.json.encode(alert)
        timeout = aiohttp.ClientTimeout(total=WEBHOOK_SECONDS)
        try:
            async with aiohttp.request(
                "POST", url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                status = response.status
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise NotDelivered(f"{type(error).__name__}; check alert_webhook") from None
        except ValueError:
            raise Undeliverable("the request cannot be made; check alert_webhook and its token") from None
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRY_AGAIN:
            raise NotDelivered(f"the webhook answered {status}")
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise Undeliverable(f"the webhook answered {status}; check alert_webhook and its token")

    return send
