"""Which node collects a run that several agents see, and on which node it was written.

These are two questions. The first is settled once, so that the run's bytes cross the network once. The
second is answered from all bids so far, and a later bid can correct it.
"""

from dataclasses import dataclass, field

from msprof_agent.protocol.entries import Bid
from msprof_agent.protocol.names import UNKNOWN_NODE

NAMED_NODE_SECONDS = 3.0
"""How long the node that a run names has to bid, before another that sees the run may collect it."""
RIVAL_SECONDS = 1.0
"""How long a bid with no evidence waits for one with some."""
SAME_BOOT_SECONDS = 0.25
"""The clock that counts from the boot drifts from the time of day by up to 0.1 ms each second. This allows
for a run that began over half an hour ago."""
_CLEARLY_NEARER = 4
_BOOT_NOISE_SECONDS = 0.005
"""Machines that were switched on together boot alike, so the nearest counts only if the next is this much
further: so many times, and so many seconds more."""


@dataclass
class Contest:
    """The bids for one run."""

    opened_at: float
    named: str | None
    """The node that bears the host name which the run states."""
    collector: str | None = None
    bids: dict[str, Bid] = field(default_factory=dict)
    told_host: str | None = None
    """The host that the last award named."""

    def settle(self, now: float, *, has_rivals: bool, is_left_to_named: bool) -> None:
        """Choose the collector, if it is time. `has_rivals` says whether other nodes could still bid.

        `is_left_to_named` is set for a run on shared storage whose node was not asked to capture.
        """
        if self.collector:
            return
        writer = self._writer()
        if writer in self.bids or (self.named and is_left_to_named):
            self.collector = writer
            return
        patience = NAMED_NODE_SECONDS if self.named else RIVAL_SECONDS
        if not has_rivals or now - self.opened_at >= patience:
            self.collector = next(iter(self.bids))

    def host(self) -> str | None:
        """Return the node to which the run belongs, if that is not its collector.

        A run that cannot be traced stays with the one agent that sees it on a local disk. On shared storage
        it keeps the host name that it states, since any node's name might be the wrong one.
        """
        host = self._writer()
        first = next(iter(self.bids.values()))
        if host is None and (len(self.bids) > 1 or first.on_network):
            host = first.host or UNKNOWN_NODE
        if host == self.collector:
            return None
        return host

    def _writer(self) -> str | None:
        """Return the node on which the run was written, if anything shows it."""
        if self.named:
            return self.named
        namesakes = [node for node, bid in self.bids.items() if bid.is_own_host]
        if len(namesakes) == 1:
            return namesakes[0]
        distances = sorted(
            (bid.boot_distance, node) for node, bid in self.bids.items() if bid.boot_distance is not None
        )
        if not distances:
            return None
        (nearest, node), *others = distances
        clearly_further = _CLEARLY_NEARER * nearest + _BOOT_NOISE_SECONDS
        if nearest > SAME_BOOT_SECONDS or any(distance < clearly_further for distance, _ in others):
            return None
        return node


@dataclass
class Auction:
    """The contests of one capture, by mark."""

    contests: dict[str, Contest] = field(default_factory=dict)
    holders: dict[str, str] = field(default_factory=dict)
    """The node under which the store already has each mark's run."""

    def enter(self, node: str, bid: Bid, named: str | None, now: float) -> Contest:
        """Add a bid to the contest for its run, and return that."""
        known = (self.contests[mark] for mark in bid.marks if mark in self.contests)
        contest = next(known, None) or Contest(now, named)
        contest.bids[node] = bid
        for mark in bid.marks:
            self.contests.setdefault(mark, contest)
            contest.collector = contest.collector or self.holders.get(mark)
        return contest
