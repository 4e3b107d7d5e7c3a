"""One capture on this node, from its `Open` to its `Close`.

Nothing here writes the state. At any `await`, the state describes exactly what has been spooled, so the
collector may sync the spool and write it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msprof_agent.agent.bidding import Bidder, BidLine
from msprof_agent.agent.context import CaptureContext
from msprof_agent.agent.entry_builder import EntryBuilder
from msprof_agent.agent.file_worker import FileWorker
from msprof_agent.agent.run_finder import RunFinder
from msprof_agent.agent.state import THIS_NODE, Claim, Saved
from msprof_agent.agent.steps import StepsEnd
from msprof_agent.agent.tail import Tail
from msprof_agent.agent.throttle import Throttle
from msprof_agent.protocol.completeness import no_device
from msprof_agent.protocol.entries import Award, Close, Entry, Note, Open, Range, Want, digest_of
from msprof_agent.protocol.node_lists import as_passed_on
from msprof_agent.protocol.problems import CAPTURE_AGAIN, MAX_LISTED, Problem
from msprof_agent.protocol.status import CaptureState, Counters
from msprof_agent.records.streams import HOST_DEVICE, with_generation
from msprof_agent.settings import AgentSettings

_LISTING_SHARE = 0.002
"""The share of a core for listing the claimed runs."""
_RECHECK_SHARE = 0.001
"""The share of a core for looking at files that are sealed or at rest."""


@dataclass
class Services:
    """What all captures of an agent use."""

    put: Callable[[Entry], None]
    """It adds an entry to the spool."""
    is_full: Callable[[], bool]
    """It says whether the spool is full."""
    counters: Counters
    worker: FileWorker
    bid_line: BidLine


class ActiveCapture:
    """It finds a capture's runs, has their files read, and closes the capture when all have drained.

    Its phases are starting, running, draining, closing and ended. A resend goes back to closing.
    """

    def __init__(self, saved: Saved, settings: AgentSettings, services: Services) -> None:
        self.saved = saved
        self.entries = EntryBuilder(saved, settings.node, services.counters, services.put, services.is_full)
        self.name = self.entries.capture
        self.armed = False
        """Whether the start has been saved. Until then it can be refused, and nothing of it is spooled."""
        self.must_save = False
        """Whether the state has to be written before the next step."""
        self.hurry = False
        """Whether the next step has work waiting."""
        self._settings = settings
        self._context = CaptureContext(saved, settings, self.entries, services.worker)
        self._dumps = [root for kind, root in settings.dumps.items() if kind in saved.command.dump]
        self._run_finder = RunFinder(self._context)
        self._bidder = Bidder(self._context, services.bid_line)
        self._listing = Throttle(_LISTING_SHARE)
        self._recheck = Throttle(_RECHECK_SHARE)
        self._steps_end = StepsEnd(settings.drain)
        self._tails: dict[str, Tail] = {}
        self._halted_at: dict[int, float] = {}
        """When each released device's profiler had been told to stop."""
        self._missing_since: dict[Tail, float] = {}
        """The runs that are no longer in their places."""
        self._wanted: dict[str, list[Range]] = {}
        """What a resend has yet to bring, by source."""
        self._has_asked = False
        self._is_answered = False

    @property
    def running(self) -> frozenset[int]:
        """The devices that no stop has freed."""
        return self.saved.devices - self.saved.released

    def state(self) -> CaptureState:
        switches = sorted(self.saved.command.switches or ())
        return CaptureState(self.saved.phase, sorted(self.running), switches, dict(self.saved.written))

    def has_all_steps(self, now: float) -> bool:
        """Say whether this is a capture by steps, and the runs that this node collects have ended."""
        if self.saved.command.steps is None or self.saved.phase != "running":
            return False
        claims = self.saved.claims.values()
        own = (claim for claim in claims if claim.collector in (THIS_NODE, None) and not claim.is_parsed)
        return self._steps_end.is_reached(own, now)

    async def take_stock(self, now: float) -> None:
        await self._run_finder.take_stock(self._dumps, now)

    def begin(self, now: float, receipt: str = "") -> None:
        """Open the capture, now that the profiler is on. After a restart, the old deadline holds."""
        if self.saved.phase == "starting":
            self.saved.phase = "running"
            self.saved.deadline = now + self.saved.command.duration
            for root in self._dumps:
                self.saved.claims[root.name] = Claim(root.name, "", set(self.saved.devices), dump=True)
        self.entries.send(self._opening())
        if receipt:
            self.note(receipt)

    def resume(self, now: float) -> None:
        """Carry on after a restart, which has cut every socket connection."""
        self.begin(now)
        self.armed = True
        for source in sorted(self.saved.connections):
            cause = "the agent stopped while this connection was open"
            self.entries.gap(Problem("", cause, CAPTURE_AGAIN, source, 0))
        self.saved.connections.clear()

    def note(self, text: str) -> None:
        self.entries.note(text)

    def halt(self, devices: Iterable[int], now: float) -> None:
        """Record that these released devices' profilers have been told to stop."""
        self._halted_at = dict.fromkeys(devices, now) | self._halted_at

    def ask_again(self, now: float) -> None:
        """Start a resend. The round is a time, so it rises even after a restore from an image."""
        self.saved.phase = "closing"
        self.saved.asking = True
        self.saved.round = max(self.saved.round + 1, int(now))
        self._has_asked = False
        self._is_answered = False
        self.armed = True
        self.must_save = True

    def hear(self, message: Want | Award) -> None:
        if isinstance(message, Award):
            self._bidder.hear(message)
        elif self.saved.asking and message.round == self.saved.round:
            self._wanted |= message.ranges
            self._is_answered |= message.last

    async def step(self, now: float) -> None:
        """Take one turn."""
        self.hurry = False
        self.entries.release()
        if self.saved.phase in ("running", "draining"):
            await self._collect(now)
        elif self.saved.phase == "closing" and self.saved.asking:
            await self._resend(now)
        elif self.saved.phase == "closing":
            # The state was saved as closing first, so after any crash the same `Close` goes out.
            self.saved.phase = "ended"
            self.must_save = True
            self._send_inventory()

    async def _collect(self, now: float) -> None:
        saved = self.saved
        claims_before = len(saved.claims)
        await self._find_runs(now)
        has_decided = self._bidder.bid(now)
        if has_decided or len(saved.claims) > claims_before:
            # That a run is this node's, and under which name, must be saved before any of it is sent.
            self.must_save = True
            self.hurry = True
            return
        tails = self._open_tails(now)
        await self._list_files(tails, now)
        may_drain = bool(saved.stopped) and not self._awaits_search()
        for tail in tails:
            await tail.read(now)
            self.hurry |= tail.behind and not self.entries.exhausted
            if may_drain:
                await tail.drain(now)
        if saved.has_stopped:
            saved.phase = "draining"
            has_drained = not saved.connections and all(claim.closed for claim in saved.claims.values())
            if has_drained and not self._bidder.awaits_awards(now):
                self._report_lone_launchers()
                saved.phase = "closing"
                self.must_save = True
                self.hurry = True

    async def _find_runs(self, now: float) -> None:
        """Search for runs. A device has stopped only after a search that began once it had been halted."""
        saved = self.saved
        halted = {device: at for device, at in self._halted_at.items() if device not in saved.stopped}
        is_urgent = bool(halted) or self._awaits_search()
        if is_urgent or not saved.has_stopped:
            await self._run_finder.look(now, urgent=is_urgent)
        if halted and self._run_finder.has_looked_since(max(halted.values()), now):
            saved.stopped |= dict.fromkeys(halted, now)
            if saved.has_stopped:
                self._run_finder.report_what_is_left_out()

    def _awaits_search(self) -> bool:
        """Say whether a run has left its place, and no search has yet looked for it elsewhere."""
        view = self._run_finder.view
        return any(view is None or view.began_at <= since for since in self._missing_since.values())

    async def _list_files(self, tails: list[Tail], now: float) -> None:
        """Look for new and changed files: seldom if that is costly, but always before a device is left."""
        is_urgent = bool(self.saved.stopped) and any(tail.draining for tail in tails)
        if is_urgent or self._recheck.due:
            with self._recheck.running():
                for tail in tails:
                    await tail.recheck_resting()
        if is_urgent or self._listing.due:
            with self._listing.running():
                for tail in tails:
                    await tail.list_files()
        else:
            for tail in tails:
                if tail.is_young(now):
                    await tail.list_files()
        self._missing_since = {tail: self._missing_since.get(tail, now) for tail in tails if tail.is_missing}

    def _report_lone_launchers(self) -> None:
        """Name the runs as a problem if none of them used a device, though the start asked for devices."""
        command = self.saved.command
        if command.devices == frozenset({HOST_DEVICE}) or "device" not in command.profiling:
            return
        taken = {key: claim for key, claim in self.saved.claims.items() if claim.files and not claim.dump}
        if all(claim.is_launcher for claim in taken.values()):
            for key in taken:
                self.entries.gap(no_device(key))

    def _open_tails(self, now: float) -> list[Tail]:
        claims = self.saved.claims.items()
        return [
            self._tail(key, now) for key, claim in claims if claim.collector == THIS_NODE and not claim.closed
        ]

    def _tail(self, key: str, now: float) -> Tail:
        if key not in self._tails:
            self._tails[key] = Tail(self._context, self.saved.claims[key], now)
        return self._tails[key]

    async def _resend(self, now: float) -> None:
        """Ask the store what it lacks, and then spool as much of that as there is room for."""
        if not self._has_asked:
            self._has_asked = True
            self._send_inventory()
        if not self._is_answered:
            return
        self.hurry = True
        for key, claim in self.saved.claims.items():
            follower = self._tail(key, now).follower
            for path in claim.files:
                if ranges := self._wanted.get(follower.source(path)):
                    await follower.read_again(path, ranges)
                    if ranges:
                        return
        self.saved.asking = False
        for source, ranges in self._wanted.items():
            if ranges:
                self.note(f"{source} is not kept on the node")
        self._wanted.clear()

    def _opening(self) -> Open:
        settings = self._settings
        places = (*settings.watch, *self._dumps, settings.socket, settings.socket_tcp)
        watched = [str(place) for place in places if place]
        start = as_passed_on(self.saved.command, self.entries.node)
        return Open(self.name, self.entries.node, start, watched, float(settings.drain))

    def _send_inventory(self) -> None:
        """Send all that the store should hold but the bytes themselves, and the `Close` that counts it."""
        saved = self.saved
        entries = self.entries
        sources = [seal.source for seal in saved.seals]
        for entry in (self._opening(), *saved.seals, *saved.gaps):
            entries.send(entry)
        for claim in saved.claims.values():
            entries.describe(claim)
            for path, cursor in claim.files.items():
                source = with_generation(f"{claim.root}/{path}", cursor.generation)
                entries.seal(source, cursor)
                sources.append(source)
        for text in saved.notes:
            entries.send(Note(self.name, entries.node, text))
        unfinished = saved.unfinished[:MAX_LISTED]
        if entries.exhausted:
            unfinished.append("the records past maxRecords")
        close = Close(
            self.name,
            entries.node,
            sources=len(sources),
            digest=digest_of(sources),
            gaps=len(saved.gaps),
            unfinished=unfinished,
            round=saved.round,
            asking=saved.asking,
        )
        entries.send(close)
