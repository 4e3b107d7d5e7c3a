"""One capture on this node, from its `Open` to its `Close`.

Nothing here waits or writes. `step` yields batches of entries, and between any two of them the saved
state describes exactly what has been yielded: spool that, sync, and the state may be written.
"""

from collections.abc import Iterator

from msprof_agent.agent.entry_builder import Batch, EntryBuilder
from msprof_agent.agent.run_finder import RunFinder
from msprof_agent.agent.state import Claim, Saved
from msprof_agent.agent.steps import StepsEnd
from msprof_agent.agent.tail import Tail
from msprof_agent.agent.throttle import Throttle
from msprof_agent.protocol.entries import Close, Note, Open, Range, Want, digest_of
from msprof_agent.protocol.ledger import MAX_LISTED
from msprof_agent.protocol.status import CaptureState, Counters
from msprof_agent.records.streams import with_generation
from msprof_agent.settings import AgentSettings

_SEARCH_SHARE, _LISTING_SHARE, _RECHECK_SHARE = 0.003, 0.004, 0.002


class Capture:
    def __init__(self, saved: Saved, settings: AgentSettings, counters: Counters) -> None:
        self.saved, self._settings = saved, settings
        self.entry_builder = EntryBuilder(saved, settings.node, counters)
        self.name = self.entry_builder.capture
        self.armed = False
        """Whether the start has been saved. Until then it can be refused, and nothing of it is spooled."""
        self.must_save = False
        """Set when the state has to be written before the next step."""
        self.hurry = False
        """Set when the next step has work waiting."""
        self._watched = {root.name: root for root in settings.watch}
        self._dumps = {root.name: root for kind, root in settings.dumps.items() if kind in saved.command.dump}
        self._run_finder = RunFinder(self._watched, self.entry_builder)
        self._search, self._listing = Throttle(_SEARCH_SHARE), Throttle(_LISTING_SHARE)
        self._recheck = Throttle(_RECHECK_SHARE)
        self.steps_end = StepsEnd(settings.drain)
        self._tails: dict[str, Tail] = {}
        self._halted: set[int] = set()
        self._outgoing: Batch = []
        self._wanted: dict[str, list[Range]] = {}
        self._asked = self._answered = False

    @property
    def running(self) -> frozenset[int]:
        return self.saved.devices - self.saved.released

    def state(self) -> CaptureState:
        switches = sorted(self.saved.command.switches or ())
        return CaptureState(self.saved.phase, sorted(self.running), switches, dict(self.saved.written))

    def begin(self, now: float, receipt: str = "") -> None:
        """The profiler is on. After a restart, carry on with the old deadline."""
        if self.saved.phase == "starting":
            self.saved.phase, self.saved.deadline = "running", now + self.saved.command.duration
            for name in self._dumps:
                self.saved.claims[name] = Claim(name, "", set(self.saved.devices), dump=True)
        self._outgoing.append(self._opening())
        if receipt:
            self.note(receipt)

    def resume(self, now: float) -> None:
        self.begin(now)
        self.armed = True
        for source in sorted(self.saved.connections):
            self._outgoing += self.entry_builder.gap(
                source, "the agent stopped while this connection was open"
            )
        self.saved.connections.clear()

    def note(self, text: str) -> None:
        self._outgoing += self.entry_builder.note(text)

    def halt(self, devices: frozenset[int]) -> None:
        """These released devices' profilers have been told to stop."""
        self._halted |= devices

    def ask_again(self, now: float) -> None:
        """Start a resend. The round is a time, so it rises even after a restore from an image."""
        self.saved.phase, self.saved.asking = "closing", True
        self.saved.round = max(self.saved.round + 1, int(now))
        self._asked = self._answered = False
        self.armed = self.must_save = True

    def want(self, want: Want) -> None:
        if self.saved.asking and want.round == self.saved.round:
            self._wanted |= want.ranges
            self._answered |= want.last

    def step(self, now: float) -> Iterator[Batch]:
        self.hurry = False
        outgoing, self._outgoing = self._outgoing, []
        yield outgoing
        if self.saved.phase in ("running", "draining"):
            yield from self._collect(now)
        elif self.saved.phase == "closing" and self.saved.asking:
            yield from self._resend(now)
        elif self.saved.phase == "closing":
            # The state was saved as closing first, so after any crash the same `Close` goes out.
            self.saved.phase, self.must_save = "ended", True
            yield self._inventory()

    def _collect(self, now: float) -> Iterator[Batch]:
        saved = self.saved
        halted, claims = self._halted - saved.stopped.keys(), len(saved.claims)
        yield self._look_around(now, halted)
        saved.stopped |= dict.fromkeys(halted, now)
        if len(saved.claims) > claims:
            self.must_save = self.hurry = True
            return
        for tail in self._open_tails(now):
            yield from tail.read(now)
            self.hurry |= tail.behind and not self.entry_builder.exhausted
            if saved.stopped:
                yield tail.drain(now)
        if saved.stopped.keys() == saved.devices:
            drained = not self._open_tails(now) and not saved.connections
            saved.phase = "closing" if drained else "draining"
            self.must_save |= drained
            self.hurry |= drained

    def _look_around(self, now: float, halted: set[int]) -> Batch:
        """Find new runs and files: seldom if that is costly, but always before a device is left."""
        batch: Batch = []
        searching = self.saved.stopped.keys() != self.saved.devices
        urgent = bool(halted) or any(tail.draining for tail in self._open_tails(now))
        if urgent or self._recheck.due:
            with self._recheck.running():
                for tail in self._open_tails(now):
                    tail.recheck_settled()
                batch += self._run_finder.claim_runs(thorough=True) if searching else []
        if searching and (urgent or self._search.due):
            with self._search.running():
                batch += self._run_finder.claim_runs(thorough=False)
        if urgent or self._listing.due:
            with self._listing.running():
                batch += (entry for tail in self._open_tails(now) for entry in tail.list_files())
        else:
            young = (tail for tail in self._open_tails(now) if tail.young(now))
            batch += (entry for tail in young for entry in tail.list_files())
        return batch

    def _open_tails(self, now: float) -> list[Tail]:
        return [self._tail(key, now) for key, claim in self.saved.claims.items() if not claim.closed]

    def _tail(self, key: str, now: float) -> Tail:
        if key not in self._tails:
            claim = self.saved.claims[key]
            # A folder that was taken out of the settings reads as one whose files are gone.
            root = (self._watched | self._dumps).get(
                claim.root, self._settings.state / "unwatched" / claim.root
            )
            self._tails[key] = Tail(root, claim, self.entry_builder, self._settings, now)
        return self._tails[key]

    def _resend(self, now: float) -> Iterator[Batch]:
        if not self._asked:
            self._asked = True
            yield self._inventory()
        if not self._answered:
            return
        for key, claim in self.saved.claims.items():
            follower = self._tail(key, now).follower
            for path in claim.files:
                if ranges := self._wanted.get(source := follower.source(path)):
                    yield from follower.read_again(path, ranges)
                    del self._wanted[source]
        self.saved.asking, self.hurry = False, True
        batch = [
            e for source in self._wanted for e in self.entry_builder.note(f"{source} is not kept on the node")
        ]
        self._wanted.clear()
        yield batch

    def _opening(self) -> Open:
        sockets = (str(socket) for socket in (self._settings.socket, self._settings.socket_tcp) if socket)
        watched = [*map(str, (self._watched | self._dumps).values()), *sockets]
        return Open(
            self.name, self.entry_builder.node, self.saved.command, watched, float(self._settings.drain)
        )

    def _inventory(self) -> Batch:
        """All that the store should hold but the bytes themselves."""
        saved, node = self.saved, self.entry_builder.node
        seals = saved.seals + [
            self.entry_builder.seal(with_generation(f"{claim.root}/{path}", cursor.generation), cursor)
            for claim in saved.claims.values()
            for path, cursor in claim.files.items()
        ]
        unfinished = saved.unfinished + (
            ["the records past maxRecords"] if self.entry_builder.exhausted else []
        )
        digest = digest_of(seal.source for seal in seals)
        close = Close(
            self.name,
            node,
            len(seals),
            digest,
            len(saved.gaps),
            unfinished[:MAX_LISTED],
            saved.round,
            saved.asking,
        )
        return [
            self._opening(),
            *seals,
            *saved.gaps,
            *(Note(self.name, node, text) for text in saved.notes),
            close,
        ]
