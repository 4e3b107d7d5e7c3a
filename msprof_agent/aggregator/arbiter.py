"""Answers the agents' bids for runs. After a restart, the store says who has which."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from msprof_agent import clock
from msprof_agent.protocol.auction import Auction
from msprof_agent.protocol.entries import Award, Bids, HeldRun, Note
from msprof_agent.protocol.names import HostIndex
from msprof_agent.protocol.plan import Plan
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import holders_in

_REFRESH_SECONDS = 1.0
"""While bids come in, the store is read this often for what other aggregators have been sent."""
_IDLE_SECONDS = 600.0
"""A capture's auction is forgotten once no bid has come for this long."""


@dataclass
class _CaptureAuction:
    """A capture's auction, with what was last read about the capture."""

    auction: Auction = field(default_factory=Auction)
    members: set[str] = field(default_factory=set)
    """The nodes that take part. It is empty when they are not known."""
    hosts: HostIndex = field(default_factory=HostIndex)
    watchers: Counter[int] = field(default_factory=Counter)
    """How many nodes watch each path. Where several do, it may well be shared storage."""
    created_at: float | None = None
    """When the capture was started, which tells it from a later one of the same name."""
    read_at: float = float("-inf")
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Arbiter:
    """It gives each run to one node. `folders` returns the watched folders of each node on the data port."""

    def __init__(self, store: Store, folders: Callable[[], Mapping[str, Collection[int]]]) -> None:
        self._store = store
        self._folders = folders
        self._captures: dict[str, _CaptureAuction] = {}

    async def rule(self, node: str, bids: Bids) -> list[Award | Note]:
        """Return the bidder's awards, and any notes to journal for runs that others already collect."""
        known = await self._refreshed(bids.capture)
        rulings: list[Award | Note] = []
        for bid in bids.bids:
            is_shared = bid.on_network or known.watchers[bid.folder] > 1
            named = known.hosts.find(bid.host)
            contest = known.auction.enter(node, replace(bid, on_network=is_shared), named, clock.now())
            names_an_outsider = bool(known.members) and contest.named not in known.members
            contest.settle(
                clock.now(),
                has_rivals=known.members != {node},
                is_left_to_named=names_an_outsider and is_shared,
            )
            if contest.collector is None:
                continue
            host = contest.host()
            rulings.append(Award(bids.capture, bid.key, contest.collector, host))
            winning = contest.bids.get(contest.collector)
            if winning and contest.collector != node and host != contest.told_host:
                # The collector may have closed the capture by now, so the store is told directly.
                run = HeldRun(winning.key, host=host)
                rulings.append(Note(bids.capture, contest.collector, "", run))
            contest.told_host = host
        return rulings

    async def _refreshed(self, capture: str) -> _CaptureAuction:
        now = clock.now()
        known = self._captures.setdefault(capture, _CaptureAuction())
        async with known.reading:
            if now - known.read_at > _REFRESH_SECONDS:
                plan, known.members, holders = await asyncio.to_thread(self._read, capture)
                if plan and known.created_at not in (None, plan.created_at):
                    known.auction = Auction()  # The capture was deleted, and its name is in use again.
                known.created_at = plan.created_at if plan else None
                known.auction.holders = holders
                folders = self._folders()
                known.watchers = Counter(folder for watched in folders.values() for folder in watched)
                known.hosts = HostIndex([*known.members, *folders])
                known.read_at = clock.now()
        for name, other in list(self._captures.items()):
            if 0 < other.read_at < now - _IDLE_SECONDS:
                del self._captures[name]
        return known

    def _read(self, capture: str) -> tuple[Plan | None, set[str], dict[str, str]]:
        """Return a capture's plan, the nodes that take part, and the node that holds each mark's run."""
        members = set(self._store.addressed(capture))
        if plan := self._store.plan(capture):
            members = members.union(plan.nodes) - plan.refused.keys()
        return plan, members, holders_in(self._store, capture)
