"""Ties what the host queued to what the device ran.

A *track* is the host's record of a task that it queued, and a *span* is one execution in the device log.
Task ids wrap, so one id has many tracks. A span belongs to the latest track of its id before it began. That
needs no count of wraps, which ageing would throw off on one side or the other.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, Timeline, at, reduce_by, starts_of
from msprof_agent.readers.raw.calls import Calls
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.joined import Traits, spans_of
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.readers.raw.modes import graph
from msprof_agent.readers.raw.task_ids import context_of, device_in, stream_key, whole_task, with_context

CLOCK_SLACK_NS = 20_000_000
"""How far a device's clock may seem to run behind the host's. Ids cannot wrap this fast."""

_SLOT_SHIFT = 17
"""Room below a track's number for the context of a sub-task."""


class Timetable:
    """The launches, tracks, replays and spans of a run, each pointing to the one that caused it."""

    def __init__(self, facts: FactSet, traits: Traits, meanings: Meanings) -> None:
        self.tracks = _one_of_each(facts["track"], facts["wide_track"])
        graph.mark_captured(self.tracks, facts["graph_stream"])
        launches = facts["launch"]
        hccl_calls = facts["hccl_call"]
        if "graph_stream" in facts:
            launches, hccl_calls = graph.with_missing_calls(facts, self.tracks, meanings)
        self.launches = Calls(launches)
        self.hccl_calls = Calls(hccl_calls)

        launch = self.launches.around(self.tracks)
        self.tracks.update(
            launch=launch,
            launch_id=at(self.launches.rows["id"], launch),
            launched=np.where(launch == NONE, self.tracks["time"], at(self.launches.rows["time"], launch)),
        )
        self.spans = spans_of(facts["event"])
        self._match_tracks(traits.aligned)
        self.replays = graph.replays_of(self.tracks, self.spans, facts["graph_stream"], meanings)
        graph.match_replays(self.spans, self.tracks, self.replays)
        slots = self._slot(self.spans["track"], self.spans["replay"], context_of(self.spans["key"]))
        self._spans_by_slot = Index(slots)

    def span_of(self, track: Array, replay: Array, context: Array | None = None) -> Array:
        """Return the span of each track, or of one of its sub-tasks. Outside a graph `replay` is NONE."""
        if context is None:
            context = np.full(len(track), NONE)
        return np.where(track == NONE, NONE, self._spans_by_slot.nth(self._slot(track, replay, context)))

    def launch_of(self, track: Array, replay: Array) -> tuple[Array, Array]:
        """Return the id and the time of the launch behind each execution. In a graph it is the replay's."""
        if self.replays.size:
            track = np.where(replay == NONE, track, at(self.replays["track"], replay))
        return at(self.tracks["launch_id"], track), at(self.tracks["launched"], track)

    def waiting_since(self, now: int) -> Array:
        """Return the launch times of tracks that had neither begun nor been overtaken on their stream."""
        tracks = self.tracks
        begun = self.spans["track"][(self.spans["track"] != NONE) & (self.spans["start"] < now)]
        streams, lane = np.unique(stream_key(device_in(tracks["key"]), tracks["stream"]), return_inverse=True)
        reached = reduce_by(np.maximum, lane[begun], tracks["time"][begun], len(streams), NONE)
        waiting = (tracks["time"] >= reached[lane]) & (tracks["graph"] == 0)
        waiting[begun] = False
        waiting[graph.unfinished_replays(self.replays, tracks, self.spans, now)] = True
        return np.asarray(tracks["launched"][waiting])

    def _slot(self, track: Array, replay: Array, context: Array) -> Array:
        return with_context((replay + 1) * self.tracks.size + track << _SLOT_SHIFT, context)

    def _match_tracks(self, aligned: bool) -> None:
        spans = self.spans
        eager = np.flatnonzero(self.tracks["graph"] == 0)
        timeline = Timeline(self.tracks["key"][eager], self.tracks["time"][eager])
        begun = spans["start"] + CLOCK_SLACK_NS if aligned else np.full(spans.size, NEVER)
        first, latest = timeline.places(whole_task(spans["key"]), begun)
        # No two spans of an id share a track: where they would, the earlier span takes the track before.
        stride = 2 * (spans.size + self.tracks.size)
        lift = np.cumsum(starts_of(spans["key"])) * stride - np.arange(spans.size)
        own = np.minimum.accumulate((latest + lift)[::-1])[::-1] - lift
        spans["track"] = at(eager[timeline.order], np.where(own >= first, own, NONE))
        spans["replay"] = np.full(spans.size, NONE)
        spans["is_rerun"] = (own < first) & (latest >= first)


def _one_of_each(narrow: Rows, wide: Rows) -> Rows:
    """A graph's tracks are written in both layouts. Keep the wide ids, and the narrow record's time."""
    if not wide.size:
        return narrow
    twin = Timeline(narrow["key"], narrow["time"]).last_until(wide["key"], wide["time"] + CLOCK_SLACK_NS)
    twin[wide["time"] - at(narrow["time"], twin) > CLOCK_SLACK_NS] = NONE
    for column in ("time", "executed_model"):
        wide[column] = np.where(twin == NONE, wide[column], at(narrow[column], twin))
    tracks = Rows.concat([narrow.take(np.setdiff1d(np.arange(narrow.size), twin)), wide])
    return tracks.take(np.argsort(tracks["time"], kind="stable"))
