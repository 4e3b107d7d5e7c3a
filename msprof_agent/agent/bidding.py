"""Asking the aggregator which node collects a run, since on shared storage every agent sees them all.

Files wait meanwhile. Without an answer the agent soon collects a run all the same, and the store then
counts it once. Only a run that names another node of the capture waits for as long as it takes.
"""

import re
import socket
import time
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from msprof_agent.agent.context import CaptureContext
from msprof_agent.agent.state import THIS_NODE, Claim
from msprof_agent.disk.identity import Origin
from msprof_agent.protocol.entries import Award, Bid, Bids
from msprof_agent.protocol.names import as_node_name, is_same_host
from msprof_agent.service import Wakeup

REPEAT_SECONDS = 0.5
"""A bid is repeated this often until it is answered."""
UNCONNECTED_SECONDS = 2.0
"""How long a run waits for a connection. An agent that has just restarted needs a moment."""
UNANSWERED_SECONDS = 15.0
"""How long a run waits for an aggregator that is connected, as when its store is full."""
_BIDS_IN_A_FRAME = 200
_NETWORK_TYPES = re.compile(r"nfs\d?|cifs|smb3|lustre|ceph|gpfs|beegfs|wekafs|dpc|dtfs|fuse\..+")


class BidLine:
    """The way from the captures to the aggregator for messages that are not spooled."""

    def __init__(self) -> None:
        self.send: Callable[[Bids], None] | None = None
        """It is None while there is no connection."""
        self.is_understood = True
        """An aggregator of release 1.0 takes no bids, and is sent every run."""
        self.wanted = Wakeup()
        """It is rung when a run waits for a connection, which is then tried again at once."""


def folder_id(root: Path) -> int:
    """Return a checksum of a watched folder's path, by which the aggregator sees that agents share it."""
    return zlib.crc32(bytes(root.absolute()))


class Bidder:
    """It decides who collects each of one capture's claims."""

    def __init__(self, context: CaptureContext, line: BidLine) -> None:
        self._context = context
        self._claims = context.saved.claims
        self._line = line
        self._awards: list[Award] = []
        self._asked_at: dict[str, float] = {}
        self._first_asked_at: dict[str, float] = {}

    def bid(self, now: float) -> bool:
        """Act on the awards, and ask for those still lacking. Say whether any claim was decided."""
        undecided_before = self._undecided()
        while self._awards:
            self._accept(self._awards.pop(0))
        bids = []
        for key, claim in self._claims.items():
            if claim.origin is None:
                continue
            if key not in self._first_asked_at and self._line.send is None:
                self._line.wanted.ring()
            waited = now - self._first_asked_at.setdefault(key, now)
            if claim.collector is None and self._has_waited_enough(claim.origin, waited):
                self._take(claim)
            if self._line.send and now - self._asked_at.get(key, -REPEAT_SECONDS) >= REPEAT_SECONDS:
                self._asked_at[key] = now
                bids.append(self._bid_for(key, claim, claim.origin))
        for start in range(0, len(bids), _BIDS_IN_A_FRAME):
            assert self._line.send
            self._line.send(Bids(self._context.entries.capture, bids[start : start + _BIDS_IN_A_FRAME]))
        return self._undecided() < undecided_before

    def awaits_awards(self, now: float) -> bool:
        """Say whether a run that was taken without an answer may yet turn out to be another node's."""
        node = self._context.settings.node
        if not self._line.is_understood or self._context.saved.command.nodes == (node,):
            return False
        return any(
            now - self._first_asked_at.get(key, now) < UNANSWERED_SECONDS
            for key, claim in self._claims.items()
            if claim.origin and not is_same_host(as_node_name(claim.origin.host), node)
        )

    def hear(self, award: Award) -> None:
        """Keep an award for the next `bid`, so that no claim changes hands in the middle of a turn."""
        self._awards.append(award)

    def _undecided(self) -> int:
        return sum(claim.collector is None for claim in self._claims.values())

    def _accept(self, award: Award) -> None:
        claim = self._claims.get(award.key)
        if claim is None:
            return
        claim.origin = None
        node = self._context.settings.node
        if award.collector == node or claim.collector == THIS_NODE:
            claim.host = award.host or award.collector
            if claim.host == node:
                claim.host = None
            self._take(claim)
        elif claim.collector is None:
            claim.collector = award.collector
            claim.closed = True
            self._context.entries.note(
                "runs that other nodes wrote or collect lie here too, and are left to them"
            )

    def _take(self, claim: Claim) -> None:
        claim.collector = THIS_NODE
        self._context.entries.describe(claim)

    def _has_waited_enough(self, origin: Origin, waited: float) -> bool:
        """Say whether to collect a run with no answer. One that names another node of the capture waits."""
        if not self._line.is_understood:
            return True
        node = self._context.settings.node
        host = as_node_name(origin.host)
        nodes = self._context.saved.command.nodes or ()
        if not is_same_host(host, node) and any(is_same_host(host, other) for other in nodes):
            return False
        if self._line.send:
            return waited >= UNANSWERED_SECONDS
        return waited >= UNCONNECTED_SECONDS

    def _bid_for(self, key: str, claim: Claim, origin: Origin) -> Bid:
        root = self._context.root_of(claim)
        return Bid(
            key,
            origin.marks,
            host=origin.host and as_node_name(origin.host),
            is_own_host=is_same_host(origin.host, socket.gethostname()),
            boot_distance=_boot_distance(origin),
            on_network=_is_on_network(root),
            folder=folder_id(root),
        )


def _boot_distance(origin: Origin) -> float | None:
    """Return the seconds between the boot of a run's machine and that of this one."""
    if origin.booted_at is None:
        return None
    booted_at = time.time() - time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
    return abs(booted_at - origin.booted_at)


@cache
def _is_on_network(root: Path) -> bool:
    """Say whether the nearest mount above a folder is of a network file system."""
    try:
        mounts = Path("/proc/self/mounts").read_text(errors="replace").splitlines()
    except OSError:
        return False
    types = {Path(folder): kind for _, folder, kind, *_ in map(str.split, mounts)}
    for folder in (root.absolute(), *root.absolute().parents):
        if folder in types:
            return bool(_NETWORK_TYPES.fullmatch(types[folder]))
    return False
