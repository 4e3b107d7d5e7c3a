"""Graph replay: tasks that the host queued once, on a graph's own streams, run again in each replay.

The records of the capture describe the graph, and are joined once as if they were work. Each replay leaves
one `MODEL_EXECUTE` track, which stands for the launch of all that the replay runs. A graph is known by a
number that is never 0, because the ids of models and streams are used again once a graph is destroyed.
"""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, Timeline, at, groups_of, mix, reduce_by
from msprof_agent.readers.raw.calls import Calls
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.meanings import (
    AICPU_KERNEL,
    AICPU_SETUP,
    OPAQUE_KERNEL,
    REPLAY,
    SUBTASKS,
    Meanings,
    means,
)
from msprof_agent.readers.raw.task_ids import context_of, device_in, stream_key, whole_task
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of

LONGEST_CALL_NS = 1_000_000_000
"""No call of a capture is taken to have lasted longer than this."""

_HCCL_CORE = number_of(enums.TASK_TYPE, "HCCL")


def mark_captured(tracks: Rows, streams: Rows) -> None:
    """Give each track its `graph` or 0, its `model`, and the `original_stream` that it was captured from."""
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
    tracks["graph"] = np.zeros(tracks.size, np.int64)
    tracks["graph"][captured] = _graph_at(tracks.take(captured), tracks["model"][captured], streams)


def _graph_at(tracks: Rows, model: Array, streams: Rows) -> Array:
    """Return the graph that each model's id stood for at the time of a track."""
    destroyed = streams.where(streams["destroyed"])
    models = mix(device_in(tracks["key"]), model)
    lives = Timeline(mix(destroyed["device"], destroyed["model_id"]), destroyed["time"])
    return mix(models, at(destroyed["time"], lives.last_until(models, tracks["time"]))) | 1


def replays_of(tracks: Rows, spans: Rows, streams: Rows, meanings: Meanings) -> Rows:
    """Return each replay's `track` and `graph`, and its `start` on the device or NEVER."""
    track = np.flatnonzero(means(tracks["type_number"], REPLAY, meanings.task_types) & bool(streams.size))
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
    captured = np.flatnonzero(tracks["graph"] != 0)
    span, place = Index(tracks["key"][captured]).matches(whole_task(spans["key"]))
    track = captured[place]
    replay = Timeline(replays["graph"], replays["start"]).last_until(
        tracks["graph"][track], spans["start"][span]
    )
    # Graphs and eager work may have used this id in turn. The latest to be queued is the one that ran.
    queued = at(tracks["time"], at(replays["track"], replay))
    latest = reduce_by(np.maximum, span, queued, spans.size, NONE)
    ran = (replay != NONE) & (queued == latest[span]) & (queued >= at(tracks["time"], spans["track"][span]))
    spans["track"][span[ran]] = track[ran]
    spans["replay"][span[ran]] = replay[ran]
    spans["is_rerun"][span[ran]] = False


def executions(graphs: Array, replays: Rows, wanted: Array) -> tuple[Array, Array]:
    """Return a row and a replay for each execution: one for an eager row, and else one a wanted replay."""
    eager = np.flatnonzero(graphs == 0)
    chosen = np.flatnonzero(wanted)
    replay, row = Index(graphs).matches(replays["graph"][chosen])
    return np.append(eager, row), np.append(np.full(len(eager), NONE), chosen[replay])


def unfinished_replays(replays: Rows, tracks: Rows, spans: Rows, now: int) -> Array:
    """Return the tracks of replays of which some task had not begun, unless a later one followed them."""
    if not replays.size:
        return replays["track"]
    begun = (spans["replay"] != NONE) & (spans["start"] < now) & (context_of(spans["key"]) == NONE)
    tasks_begun = np.bincount(spans["replay"][begun], minlength=replays.size)
    tasks_in_all = Index(tracks["graph"]).bounds(replays["graph"])[1]
    executes = tracks.take(replays["track"])
    lane = stream_key(device_in(executes["key"]), executes["stream"])
    following = Timeline(lane, executes["time"]).first_from(lane, executes["time"] + 1)
    followed = at(replays["start"], following, NEVER) < now
    return np.asarray(replays["track"][(tasks_begun < tasks_in_all) & ~followed])


def capture_periods(tracks: Rows) -> list[tuple[int, int]]:
    """Return when each graph was captured. The records of those periods are needed for as long as it runs."""
    captured = tracks.where(tracks["graph"] != 0)
    times = (captured["time"][rows] for _, rows in groups_of(captured["graph"]))
    return [(int(own.min()) - LONGEST_CALL_NS, int(own.max()) + LONGEST_CALL_NS) for own in times]


def with_missing_calls(facts: FactSet, tracks: Rows, meanings: Meanings) -> tuple[Rows, Rows]:
    """Return the launches and the HCCL calls, with those of captured collectives made up where they lack.

    They are written only when the profile stops, so a live or killed run has none. But a collective's
    operator record is stamped at the end of its launch, and an HCCL record is written beside its track.
    """
    launches = facts["launch"]
    calls = Calls(launches)
    closers = _closers(facts["operator"], meanings)
    hccl = _closed_by(closers, facts["hccl"])
    hccl = hccl.where(calls.around(hccl) == NONE)
    if not hccl.size:
        return launches, facts["hccl_call"]
    candidates = _closed_by(closers, _could_be_hccl(tracks, facts["graph_operator"], meanings))
    track = _nearest_track(hccl, candidates, meanings)
    hccl = hccl.where(track != NONE)
    used, call = np.unique(track[track != NONE], return_inverse=True)
    made_calls = Rows(
        time=reduce_by(np.minimum, call, hccl["time"], len(used), NEVER).clip(max=candidates["time"][used]),
        end=reduce_by(np.maximum, call, hccl["time"], len(used), 0).clip(min=candidates["time"][used]),
        thread=candidates["thread"][used],
        name=np.zeros(len(used), np.int64),
        is_slave=np.zeros(len(used), bool),
    )
    start = reduce_by(np.minimum, candidates["closer"][used], made_calls["time"], closers.size, NEVER)
    closed = np.flatnonzero(start < NEVER)
    collectives = _closed_by(closers, facts["collective"])
    np.minimum.at(start, collectives["closer"], collectives["time"])
    made_launches = Rows(
        time=start[closed],
        end=closers["time"][closed],
        thread=closers["thread"][closed],
        name=closers["op_name"][closed],
        id=np.full(len(closed), NONE),
    )
    return Rows.concat([launches, made_launches]), Rows.concat([facts["hccl_call"], made_calls])


def _closers(operators: Rows, meanings: Meanings) -> Rows:
    """Return the operator records of collectives, less those of the launches inside them."""
    inner = means(operators["op_name"], AICPU_KERNEL, meanings.names)
    inner |= means(operators["op_name"], AICPU_SETUP, meanings.names)
    return operators.where((operators["core"] == _HCCL_CORE) & ~inner)


def _closed_by(closers: Rows, records: Rows) -> Rows:
    """Return the records that one of these follows closely on their thread, each with that `closer`."""
    closer = Timeline(closers["thread"], closers["time"]).first_from(records["thread"], records["time"])
    is_close = at(closers["time"], closer, NEVER) - records["time"] < LONGEST_CALL_NS
    return Rows(records, closer=closer).where(is_close)


def _could_be_hccl(tracks: Rows, operators: Rows, meanings: Meanings) -> Rows:
    kernels = operators.where(operators["core"] != _HCCL_CORE)
    computes = np.isin(mix(tracks["key"], tracks["model"]), mix(kernels["key"], kernels["model_id"]))
    on_aicpu = means(tracks["type_number"], AICPU_KERNEL, meanings.task_types)
    is_opaque = means(kernels["op_name"], OPAQUE_KERNEL, meanings.names)
    computes &= ~np.isin(tracks["key"], kernels["key"][is_opaque])
    return tracks.where((tracks["graph"] != 0) & ~computes & ~on_aicpu)


def _nearest_track(hccl: Rows, tracks: Rows, meanings: Meanings) -> Array:
    """Return for each HCCL record the nearest track of its launch. A sub-task needs a task that has such."""
    is_subtask = (hccl["context_id"] != NONE) & ~means(hccl["name"], OPAQUE_KERNEL, meanings.names)
    has_subtasks = means(tracks["type_number"], SUBTASKS, meanings.task_types)
    timeline = Timeline(tracks["closer"] * 2 + has_subtasks, tracks["time"])
    return timeline.nearest(hccl["closer"] * 2 + is_subtask, hccl["time"])
