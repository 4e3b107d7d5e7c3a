"""Keeps the timeline's sheets open between requests, so that a zoom starts no process and runs no query.

A sheet's file is mapped and then deleted. It costs disk while it is kept and memory only as the kernel can
spare it, and nothing is left behind when the aggregator ends.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from msprof_agent.aggregator.computing import Computing
from msprof_agent.store.layout import Store
from msprof_agent.web.service import PageService
from msprof_agent.web.timeline.sheets import Sheet, SheetKey

MOST_BYTES = 2 * 10**9
"""A span takes 48 bytes, so this holds 40 million."""
MOST_SHEETS = 1024
"""Each keeps a file open."""
IDLE_SECONDS = 900.0


class SheetCache:
    """The sheets that were used last. All are dropped when nobody has looked at a timeline for a while."""

    def __init__(self, store: Store, service: PageService, computing: Computing) -> None:
        self._store = store
        self._service = service
        self._computing = computing
        self._sheets: dict[SheetKey, Sheet] = {}
        """The one used longest ago comes first."""
        self._expiry: asyncio.TimerHandle | None = None

    async def sheets(self, capture: str, keys: Sequence[SheetKey]) -> dict[SheetKey, Sheet]:
        """Return these sheets of a capture. Those that are not kept are made first, in one process."""
        self._store.require(capture)
        found = {key: self._sheets[key] for key in keys if key in self._sheets}
        if missing := [key for key in keys if key not in found]:
            found |= await self._make(capture, missing)
        self._keep(found)
        return found

    async def _make(self, capture: str, keys: Sequence[SheetKey]) -> dict[SheetKey, Sheet]:
        with self._store.scratch() as folder:
            files = {key: folder / f"{number}.npy" for number, key in enumerate(keys)}
            indexes = await self._computing.apart(partial(self._service.write_sheets, capture, files))
            return {key: Sheet(indexes[key], files[key]) for key in keys}

    def _keep(self, used: dict[SheetKey, Sheet]) -> None:
        kept = {key: sheet for key, sheet in self._sheets.items() if key not in used} | used
        size = sum(sheet.size for sheet in kept.values())
        while size > MOST_BYTES or len(kept) > MOST_SHEETS:
            size -= kept.pop(next(iter(kept))).size
        self._sheets = kept
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, kept.clear)
