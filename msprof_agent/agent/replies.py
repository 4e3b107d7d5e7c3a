"""Remembering replies, so that a command which is delivered again answers as it did the first time."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
import structlog

from msprof_agent.agent.state import StateFolder
from msprof_agent.protocol.status import Reply

log = structlog.get_logger()

REMEMBERED_REPLIES = 256
"""A command is delivered again within seconds, so only the last few need remembering."""


class Replies:
    """The agent's last replies, by their commands' ids."""

    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._pending: dict[tuple[str | int, str | None], asyncio.Future[Reply]] = {}
        self._saving = asyncio.Lock()

    async def once(
        self, id: str | int | None, capture: str | None, obey: Callable[[], Awaitable[Reply]]
    ) -> Reply:
        """Return a command's reply. `obey` is called unless this id has been, or is being, answered."""
        if id is None:
            return await obey()
        memory = self._state.memory
        for reply in memory.replies:
            if reply.id == id and capture in (None, reply.capture):
                return reply
        if (id, capture) in self._pending:
            return await asyncio.shield(self._pending[id, capture])
        answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._pending[id, capture] = answered
        try:
            reply = await obey()
        finally:
            del self._pending[id, capture]
        memory.replies = [*memory.replies, reply][-REMEMBERED_REPLIES:]
        answered.set_result(reply)
        return reply

    async def save(self) -> None:
        """Write the replies down, so that a command is obeyed once even across a restart."""
        async with self._saving:
            try:
                await asyncio.to_thread(self._state.save_memory, msgspec.json.encode(self._state.memory))
            except OSError as error:
                log.warning("cannot save the agent's state", reason=error.strerror)
