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
from msprof_agent.readers.raw.modes import graph, graph_calls
from msprof_agent.readers.raw.task_ids import (
    CONTEXT_BITS,
    context_of,
    device_in,
    stream_key,
    whole_task,
    with_context,
)

CLOCK_SLACK_NS = 20_000_000
"""How far a device's clock may seem to run behind the host's. Ids cannot wrap this fast."""


class Timetable:
    """The launches, tracks, replays and spans of a run, each pointing to the one that caused it.

    A track has the row of its `launch`, that launch's `launch_id`, and the time at which it was `launched`.
    A span has the rows of its `track` and its `replay`. It `is_rerun` if other spans took all the tracks of
    its id. A row that does not exist is NONE.
    """

    def __init__(self, facts: FactSet, traits: Traits, meanings: Meanings) -> None:
        self.tracks = _without_twins(facts["track"], facts["wide_track"])
        graph.mark_captured(self.tracks, facts["graph_stream"])
        launches = facts["launch"]
        hccl_calls = facts["hccl_call"]
        if "graph_stream" in facts:
            launches, hccl_calls = graph_calls.with_missing_calls(facts, self.tracks, meanings)
        self.launches = Calls(launches)
        self.hccl_calls = Calls(hccl_calls)

        launch = self.launches.around(self.tracks)
        self.tracks.update(
            launch=launch,
            launch_id=at(self.launches.rows["id"], launch),
            launched=np.where(launch == NONE, self.tracks["time"], at(self.launches.rows["time"], launch)),
        )
        self.spans = spans_of(facts["event"])
        self._match_eager_tracks(traits.aligned)
        self.replays = graph.replays_of(self.tracks, self.spans, facts["graph_stream"], meanings)
        graph.match_replays(self.spans, self.tracks, self.replays)
        contexts = context_of(self.spans["key"])
        self._spans_by_execution = Index(self._execution(self.spans["track"], self.spans["replay"], contexts))

    def span_of(self, track: Array, replay: Array, context: Array | None = None) -> Array:
        """Return the span of each track, or of one of its sub-tasks. Outside a graph `replay` is NONE."""
        if context is None:
            context = np.full(len(track), NONE)
        span = self._spans_by_execution.nth(self._execution(track, replay, context))
        return np.where(track == NONE, NONE, span)

    def launch_of(self, track: Array, replay: Array) -> tuple[Array, Array]:
        """Return the id and the time of the launch behind each execution. In a graph it is the replay's."""
        if self.replays.size:
            track = np.where(replay == NONE, track, at(self.replays["track"], replay))
        return at(self.tracks["launch_id"], track), at(self.tracks["launched"], track)

    def waiting_since(self, now: int) -> Array:
        """Return the launch times of tracks that had neither begun nor been overtaken on their stream."""
        tracks = self.tracks
        begun = self.spans["track"][(self.spans["track"] != NONE) & (self.spans["start"] < now)]
        streams, stream = np.unique(
            stream_key(device_in(tracks["key"]), tracks["stream"]), return_inverse=True
        )
        last_begun = reduce_by(np.maximum, stream[begun], tracks["time"][begun], len(streams), NONE)
        waiting = (tracks["time"] >= last_begun[stream]) & (tracks["graph"] == graph.EAGER)
        waiting[begun] = False
        waiting[graph.unfinished_replays(self.replays, tracks, self.spans, now)] = True
        return np.asarray(tracks["launched"][waiting])

    def _execution(self, track: Array, replay: Array, context: Array) -> Array:
        """Return one number for a track, the replay that ran it, and a sub-task of it."""
        track_in_replay = (replay + 1) * self.tracks.size + track
        return with_context(track_in_replay << CONTEXT_BITS, context)

    def _match_eager_tracks(self, aligned: bool) -> None:
        """Give each span the track of its id that lies outside any graph."""
        spans = self.spans
        eager = np.flatnonzero(self.tracks["graph"] == graph.EAGER)
        timeline = Timeline(self.tracks["key"][eager], self.tracks["time"][eager])
        # If the clocks cannot be compared, the last span of an id takes the last track, and so on backwards.
        queued_by = spans["start"] + CLOCK_SLACK_NS if aligned else np.full(spans.size, NEVER)
        first, latest = timeline.places(whole_task(spans["key"]), queued_by)
        own = _without_sharing(latest, spans["key"], self.tracks.size)
        spans["track"] = at(eager[timeline.order], np.where(own >= first, own, NONE))
        spans["replay"] = np.full(spans.size, NONE)
        spans["is_rerun"] = (own < first) & (latest >= first)


def _without_sharing(places: Array, keys: Array, tracks: int) -> Array:
    """Lower the places of tracks until each span's lies below that of the next span with the same key.

    So the places 0, 2, 2 of one key become 0, 1, 2. With each span's own number subtracted, that is a running
    minimum from the end. Each key is lifted far above the one before, so that no minimum reaches across keys.
    """
    key_distance = 2 * (len(places) + tracks)
    lift = np.cumsum(starts_of(keys)) * key_distance - np.arange(len(places))
    backwards = (places + lift)[::-1]
    return np.asarray(np.minimum.accumulate(backwards)[::-1] - lift)


def _without_twins(narrow: Rows, wide: Rows) -> Rows:
    """Return the tracks of both layouts, with one row for a track that was written in both, as a graph's are.

    That row has the ids of the wide record and the time of the narrow one.
    """
    if not wide.size:
        return narrow
    twin = Timeline(narrow["key"], narrow["time"]).last_until(wide["key"], wide["time"] + CLOCK_SLACK_NS)
    twin[wide["time"] - at(narrow["time"], twin) > CLOCK_SLACK_NS] = NONE
    for column in ("time", "executed_model"):
        wide[column] = np.where(twin == NONE, wide[column], at(narrow[column], twin))
    only_narrow = narrow.take(np.setdiff1d(np.arange(narrow.size), twin))
    tracks = Rows.concat([only_narrow, wide])
    return tracks.take(np.argsort(tracks["time"], kind="stable"))
