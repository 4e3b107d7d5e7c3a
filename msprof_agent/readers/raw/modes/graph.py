"""Graph replay: tasks that the host queued once, on a graph's own streams, run again in each replay.

The records of the capture describe the graph, and are joined once as if they were work. Each replay leaves
one `MODEL_EXECUTE` track, which stands for the launch of all that the replay runs. A graph is known by a
number of our own, because the ids of models and streams are used again once a graph is destroyed.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, Timeline, at, groups_of, mix, reduce_by
from msprof_agent.readers.raw.meanings import REPLAY, Meanings, means
from msprof_agent.readers.raw.task_ids import context_of, device_in, stream_key, whole_task

EAGER = 0
"""The `graph` of a track that was not captured."""

LONGEST_CALL_NS = 1_000_000_000
"""No call of a capture is taken to have lasted longer than this."""


def mark_captured(tracks: Rows, streams: Rows) -> None:
    """Give each track its `graph`, its `model`, and the `original_stream` that it was captured from.

    The last record of the track's stream says so, or else the first that comes after the track.
    """
    record = np.full(tracks.size, NONE)
    if streams.size:
        own_stream = stream_key(device_in(tracks["key"]), tracks["stream"])
        timeline = Timeline(streams["stream_key"], streams["time"])
        record = timeline.last_until(own_stream, tracks["time"])
        record = np.where(record == NONE, timeline.first_from(own_stream, tracks["time"]), record)
        record[at(streams["destroyed"], record, False)] = NONE
    captured = np.flatnonzero(record != NONE)
    tracks["model"] = at(streams["model_id"], record)
    tracks["original_stream"] = np.where(
        record == NONE, tracks["stream"], at(streams["original_stream"], record)
    )
    tracks["graph"] = np.full(tracks.size, EAGER)
    tracks["graph"][captured] = _graph_at(tracks.take(captured), tracks["model"][captured], streams)


def _graph_at(tracks: Rows, model: Array, streams: Rows) -> Array:
    """Return the graph that each model's id stood for at the time of a track.

    A graph's number is made from its model, and from when the previous graph with that id was destroyed.
    """
    destroyed = streams.where(streams["destroyed"])
    models = mix(device_in(tracks["key"]), model)
    destructions = Timeline(mix(destroyed["device"], destroyed["model_id"]), destroyed["time"])
    last_destroyed = at(destroyed["time"], destructions.last_until(models, tracks["time"]))
    return mix(models, last_destroyed) | 1  # An odd number is never EAGER.


def replays_of(tracks: Rows, spans: Rows, streams: Rows, meanings: Meanings) -> Rows:
    """Return each replay's `track` and `graph`, and its `start` on the device or NEVER."""
    has_graphs = streams.size > 0
    track = np.flatnonzero(means(tracks["type_number"], REPLAY, meanings.task_types) & has_graphs)
    executes = tracks.take(track)
    start = executes["time"]
    if len(track):
        span = Index(spans["track"]).nth(track)
        # A log that leaves these tasks out is read as if the device began each replay at once.
        if (span != NONE).any():
            start = at(spans["start"], span, NEVER)
    return Rows(track=track, graph=_graph_at(executes, executes["executed_model"], streams), start=start)


def match_replays(spans: Rows, tracks: Rows, replays: Rows) -> None:
    """Give each span of a captured task its `track`, and the `replay` of that graph that began last."""
    if not replays.size:
        return
    captured = np.flatnonzero(tracks["graph"] != EAGER)
    span, place = Index(tracks["key"][captured]).matches(whole_task(spans["key"]))
    track = captured[place]
    timeline = Timeline(replays["graph"], replays["start"])
    replay = timeline.last_until(tracks["graph"][track], spans["start"][span])
    # Graphs and eager work may have used this id in turn. The latest to be queued is the one that ran.
    queued = at(tracks["time"], at(replays["track"], replay))
    latest_replay = reduce_by(np.maximum, span, queued, spans.size, NONE)[span]
    queued_eagerly = at(tracks["time"], spans["track"][span])
    ran = (replay != NONE) & (queued == latest_replay) & (queued >= queued_eagerly)
    spans["track"][span[ran]] = track[ran]
    spans["replay"][span[ran]] = replay[ran]
    spans["is_rerun"][span[ran]] = False


def executions(graphs: Array, replays: Rows, wanted: Array) -> tuple[Array, Array]:
    """Return the row and the replay of each execution, given the graph of each row.

    An eager row runs once, in no replay. A captured one runs in each wanted replay of its graph.
    """
    eager = np.flatnonzero(graphs == EAGER)
    chosen = np.flatnonzero(wanted)
    replay, row = Index(graphs).matches(replays["graph"][chosen])
    return np.append(eager, row), np.append(np.full(len(eager), NONE), chosen[replay])


def unfinished_replays(replays: Rows, tracks: Rows, spans: Rows, now: int) -> Array:
    """Return the tracks of replays of which some task had not begun, unless a later one followed them."""
    if not replays.size:
        return replays["track"]
    begun = (spans["replay"] != NONE) & (spans["start"] < now) & (context_of(spans["key"]) == NONE)
    tasks_begun = np.bincount(spans["replay"][begun], minlength=replays.size)
    _, tasks_in_all = Index(tracks["graph"]).bounds(replays["graph"])
    executes = tracks.take(replays["track"])
    stream = stream_key(device_in(executes["key"]), executes["stream"])
    following = Timeline(stream, executes["time"]).first_from(stream, executes["time"] + 1)
    followed = at(replays["start"], following, NEVER) < now
    return np.asarray(replays["track"][(tasks_begun < tasks_in_all) & ~followed])


def capture_periods(tracks: Rows) -> list[tuple[int, int]]:
    """Return when each graph was captured. The records of those periods are needed for as long as it runs."""
    captured = tracks.where(tracks["graph"] != EAGER)
    times = (captured["time"][rows] for _, rows in groups_of(captured["graph"]))
    return [(int(own.min()) - LONGEST_CALL_NS, int(own.max()) + LONGEST_CALL_NS) for own in times]
