"""Which runs belong to a capture: those that appear or grow while it is active, each of them once.

A run that a search finds in a new place is one of four things. It is old, if it was anywhere in the
watched folders at the start. It has moved, if it is claimed and no longer in its place. It is a copy, if
it is claimed and still there. Otherwise it is new, and is claimed.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from msprof_agent.agent.context import CaptureContext
from msprof_agent.agent.follow import holds_records
from msprof_agent.agent.reading import compare_heads
from msprof_agent.agent.state import Before, Claim, key_of
from msprof_agent.agent.stock import RunState, as_before, stock_of_dumps
from msprof_agent.agent.survey import SearchResult, Sighting, Survey
from msprof_agent.disk.identity import contents_agree
from msprof_agent.protocol.completeness import no_run
from msprof_agent.protocol.names import is_source_name
from msprof_agent.protocol.problems import problem_with, unreadable
from msprof_agent.records.streams import is_record_file, with_generation

FOUND_WITHIN_SECONDS = 5.0
"""If a new run can stay unseen for longer, the status says so."""
IDENTITY_SECONDS = 1.0
"""A run that has not yet stated who it is gets this long to do so, and is then taken all the same."""
PARSED_QUIET_SECONDS = 2.0
"""Parsed output counts as whole once every file ends properly and none has changed for this long."""
_POLL_SECONDS = 0.02
"""A start asks this often whether its first search has ended."""


@dataclass
class _Unripe:
    """A new run that cannot be claimed yet, since it has not stated who it is, or is not whole."""

    sighting: Sighting
    first_seen_at: float
    changed_at: float


class RunFinder:
    """It turns the results of searches into the capture's claims."""

    def __init__(self, context: CaptureContext) -> None:
        self._context = context
        self._saved = context.saved
        self._entries = context.entries
        self._survey = Survey(context.settings.watch, context.worker, context.lister)
        self._unripe: dict[str, _Unripe] = {}
        self._old: dict[str, Sighting] = {}
        """The runs that had ended before the start, and so need no second look."""
        self._slow_searches = 0
        """How many searches in a row have been slow."""
        self.view: SearchResult | None = None
        """The latest search."""

    async def take_stock(self, dumps: Iterable[Path], now: float) -> None:
        """Record what is there before the profiler is switched on."""
        existing = self._saved.command.existing
        while (view := await self._survey.poll(now, urgent=True)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        for key, sighting in view.runs.items():
            with suppress(OSError):  # The searches that follow will report it.
                self._saved.before[key] = as_before(sighting, await self._state(sighting), existing=existing)
        if not existing:
            self._saved.old_orphans = set(view.orphans)
            for root in dumps:
                self._saved.before |= await self._context.worker.call(root, partial(stock_of_dumps, root))

    async def look(self, now: float, *, urgent: bool) -> None:
        """Act on a search, if one has ended. After the stop, runs are still followed but none is added."""
        view = await self._survey.poll(now, urgent=urgent or self._awaits_identity())
        if view is None:
            return
        began = time.process_time()
        await self._check_claims(view)
        self._unripe = {key: unripe for key, unripe in self._unripe.items() if key in view.runs}
        places = {claim.place_key for claim in self._saved.claims.values() if not claim.displaced}
        inodes = {claim.inode for claim in self._saved.claims.values()}
        # A renamed run goes before its copies, which are known as such only once it has been found.
        for sighting in sorted(view.runs.values(), key=lambda found: found.inode not in inodes):
            key = sighting.key
            if key not in places and self._old.get(key) != sighting:
                try:
                    await self._judge(sighting, view, now)
                except OSError as error:
                    view.unreadable[key] = error
                    self._unripe.pop(key, None)
        self._survey.rest_after(view.cpu_seconds + time.process_time() - began)
        self._say_what_hinders(view)
        self.view = view

    def has_looked_since(self, moment: float, now: float) -> bool:
        """Say whether every run that was there at this moment has been found and judged, or given up."""
        if self.view is None or self.view.began_at < moment:
            return False
        settings = self._context.settings
        patience = max(settings.drain, PARSED_QUIET_SECONDS + 1)
        is_awaited = any(now - unripe.changed_at < patience for unripe in self._unripe.values())
        return not is_awaited or now - moment > settings.drain_limit

    def report_what_is_left_out(self) -> None:
        """Name, at the stop, each place that may hold a run which was not taken."""
        assert self.view
        for key, error in self.view.unreadable.items():
            self._entries.gap(unreadable(key, error))
        for key in set(self.view.orphans) - self._saved.old_orphans:
            self._entries.gap(no_run(key))
        for key in self._unripe:
            fix = "let it be written to its end, then capture it with --existing"
            self._entries.gap(problem_with(key, "it was not yet whole at the stop", fix))
        self._unripe.clear()

    def _awaits_identity(self) -> bool:
        return any(not unripe.sighting.is_parsed for unripe in self._unripe.values())

    async def _check_claims(self, view: SearchResult) -> None:
        """Notice the claimed runs that another has replaced, or that have stated more of themselves."""
        for claim in self._saved.claims.values():
            sighting = view.runs.get(claim.place_key)
            if sighting is None or claim.dump or claim.displaced or claim.is_parsed:
                continue
            if sighting.origin.conflicts_with(claim.marks):
                claim.displaced = True
            else:
                with suppress(OSError):  # It is tried again after the next search.
                    await self._learn_identity(claim, sighting, view)

    async def _learn_identity(self, claim: Claim, sighting: Sighting, view: SearchResult) -> None:
        """Add to a claim what its run now states. One that had stated nothing can turn out to be a copy."""
        marks = set(sighting.origin.marks)
        if claim.is_lookalike or marks.issubset(claim.marks):
            return
        if not claim.marks:
            place = self._place_of_run_with(marks)
            original = view.runs.get(place or "")
            if original and not await self._agree(sighting, await self._state(sighting), original):
                claim.is_lookalike = True
                return
            claim.is_repeat = place is not None
            # A repeat gives up its place, where the first claim may then follow the fuller copy.
            claim.displaced = claim.is_repeat
        claim.marks = tuple(sorted(marks.union(claim.marks)))
        self._entries.describe(claim)

    def _place_of_run_with(self, marks: set[str]) -> str | None:
        """Return where a run with any of these marks lies, if it is claimed or had ended at the start."""
        for claim in self._saved.claims.values():
            if not claim.is_repeat and marks.intersection(claim.marks):
                return claim.place_key
        for key, before in self._saved.before.items():
            if before.ended and marks.intersection(before.marks):
                return key
        return None

    async def _judge(self, sighting: Sighting, view: SearchResult, now: float) -> None:
        """Find out whether a run in an unclaimed place has moved, is a copy, is old or is new; and act."""
        state = await self._state(sighting)
        is_lookalike = False
        for claim in self._claims_like(sighting):
            original = None
            if not claim.displaced:
                original = view.runs.get(claim.place_key)
            if original is None and await self._has_moved_to(claim, sighting):
                self._unripe.pop(sighting.key, None)
                claim.move_to(sighting.root.name, sighting.run)
                await self._learn_identity(claim, sighting, view)
                return
            if original and claim.marks and await self._agree(sighting, state, original):
                await self._follow_the_fuller(claim, original, sighting, state)
                return
            is_lookalike |= bool(claim.marks)
        before = await self._before(sighting, state, view)
        if before and before.ended:
            self._unripe.pop(sighting.key, None)
            self._old[sighting.key] = sighting
        elif before is None or state.has_grown_since(before):
            may_claim = not (self._saved.has_stopped or self._is_remnant(sighting))
            if may_claim and self._is_ripe(sighting, now):
                self._claim(sighting, before, now, is_lookalike=is_lookalike)

    def _claims_like(self, sighting: Sighting) -> list[Claim]:
        """Return the claims that may be of this very run, leaving out those that were found to be copies.

        A run is known by its marks, which come from what it states about itself. One that states nothing
        can only be known by the inode of its folder.
        """
        marks = set(sighting.origin.marks)

        def may_be_the_same(claim: Claim) -> bool:
            if claim.marks:
                return not marks.isdisjoint(claim.marks)
            return claim.inode == sighting.inode

        originals = (claim for claim in self._saved.claims.values() if not claim.is_repeat)
        return list(filter(may_be_the_same, originals))

    async def _has_moved_to(self, claim: Claim, sighting: Sighting) -> bool:
        """Say whether a claim that has left its place is this run, by how the files that were read begin.

        With marks it is, unless all those files differ. Inodes are given out again, so a run with no mark
        must hold something of what was read.
        """
        heads = {
            claim.locate(path, sighting.run): (cursor.offset, cursor.head)
            for path, cursor in claim.files.items()
            if cursor.head and holds_records(path)
        }
        work = partial(compare_heads, sighting.root, heads)
        answers = await self._context.worker.call(sighting.root / sighting.run, work)
        if claim.marks:
            return answers != {False}
        return True in answers or not heads

    async def _follow_the_fuller(
        self, claim: Claim, original: Sighting, copy: Sighting, state: RunState
    ) -> None:
        """Of a claimed run and its copy, read the one that has come further."""
        self._unripe.pop(copy.key, None)
        if state.progress > (await self._state(original)).progress:
            claim.move_to(copy.root.name, copy.run)
        else:
            self._entries.note(f"{copy.key} is the same run as {original.key}, and counts once")

    async def _before(self, sighting: Sighting, state: RunState, view: SearchResult) -> Before | None:
        """Return what this run was at the start, wherever it lay then."""
        here = self._saved.before.get(sighting.key)
        if here and (sighting.is_parsed or not sighting.origin.conflicts_with(here.marks)):
            return here
        for key, before in self._saved.before.items():
            if await self._was(before, view.runs.get(key), sighting, state):
                if before.ended:
                    self._entries.note(f"{sighting.key} was there before the start, as {key}, and stays out")
                return before
        return None

    async def _was(
        self, before: Before, in_its_place: Sighting | None, sighting: Sighting, state: RunState
    ) -> bool:
        """Say whether a run is one that lay elsewhere at the start, or is a copy of it."""
        if set(before.marks).intersection(sighting.origin.marks):
            return in_its_place is None or await self._agree(sighting, state, in_its_place)
        if before.marks or in_its_place:
            return False
        # A run that states nothing is known again only by its files' sizes and times.
        return state.signature != 0 and state.signature == before.signature

    def _is_remnant(self, sighting: Sighting) -> bool:
        """Say whether this is the parsed output of a known raw run, whose records the parser has deleted."""
        if not sighting.is_parsed:
            return False
        below = f"{sighting.key}/"
        for claim in self._saved.claims.values():
            if claim.place_key.startswith(below) and any(map(is_record_file, claim.files)):
                return True
        return any(key.startswith(below) and old.ended for key, old in self._saved.before.items())

    def _is_ripe(self, sighting: Sighting, now: float) -> bool:
        """Say whether a new run can be claimed now. If not, it is remembered with its waiting time."""
        unripe = self._unripe.setdefault(sighting.key, _Unripe(sighting, now, now))
        if unripe.sighting != sighting:
            unripe.sighting = sighting
            unripe.changed_at = now
        if sighting.is_parsed:
            is_ripe = sighting.is_whole and now - unripe.changed_at >= PARSED_QUIET_SECONDS
        else:
            is_ripe = sighting.origin.has_started or now - unripe.first_seen_at >= IDENTITY_SECONDS
        if is_ripe:
            del self._unripe[sighting.key]
        return is_ripe

    def _claim(self, sighting: Sighting, before: Before | None, now: float, *, is_lookalike: bool) -> None:
        if sighting.run and not is_source_name(sighting.run):
            self._entries.gap(problem_with(sighting.key, "its name is too long or not UTF-8", "rename it"))
            return
        # A later run in the same place is stored below a root of its own, such as `prof.~1~`.
        roots = (with_generation(sighting.root.name, generation) for generation in count())
        root = next(root for root in roots if key_of(root, sighting.run) not in self._saved.claims)
        claim = Claim(root, sighting.run, set(self._saved.devices - self._saved.stopped.keys()))
        claim.move_to(sighting.root.name, sighting.run)
        claim.inode = sighting.inode
        claim.is_parsed = sighting.is_parsed
        claim.is_lookalike = is_lookalike
        if is_lookalike:
            self._entries.note(f"{sighting.key} states the same as another run but differs, so both count")
        claim.revision = int(now)  # A time rises even after a restore from an image.
        if before:
            claim.first_slices = before.first_slices
            claim.began_before = True
        if sighting.origin.marks and not is_lookalike:
            claim.marks = sighting.origin.marks
            claim.origin = sighting.origin
            claim.collector = None  # The aggregator decides that.
        self._saved.claims[key_of(root, sighting.run)] = claim

    def _say_what_hinders(self, view: SearchResult) -> None:
        for key, error in view.unreadable.items():
            self._entries.note(f"cannot look in {key}: {error.strerror}")
        for key in view.linked_folders:
            self._entries.note(f"{key} is a link, which is not followed; if runs lie there, watch it too")
        # The first searches fill the listings' cache, and say nothing of those that follow.
        if view.delay_seconds > FOUND_WITHIN_SECONDS:
            self._slow_searches += 1
        else:
            self._slow_searches = 0
        if self._slow_searches >= 2 or view.delay_seconds > 4 * FOUND_WITHIN_SECONDS:
            self._entries.note(
                f"listings are slow, so a new run can stay unseen for over {FOUND_WITHIN_SECONDS:g} s; "
                "watch a folder that holds only the profiler's output"
            )

    async def _state(self, sighting: Sighting) -> RunState:
        work = partial(RunState.read, self._context.lister, sighting.root, sighting.run)
        return await self._context.worker.call(sighting.root / sighting.run, work)

    async def _agree(self, sighting: Sighting, state: RunState, other: Sighting) -> bool:
        work = partial(contents_agree, sighting.root, sighting.run, other.root, other.run, state.files)
        return await self._context.worker.call(sighting.root / sighting.run, work)
