"""Three real training jobs, from the reference data, encoded as bare msprof runs with no step marks.

The traces hold device times only. So every launch is made up: an operation that starts right after another
one ends was queued ahead, and any other was launched just before it started. No sizes are known, so a
collective is a signal and one wait, and moves no bytes.
"""

import json

import numpy as np
import pyarrow.csv

from msprof_agent.arrays import NONE, Rows
from msprof_agent.simulate.events import LAUNCH_LATENCY_NS, Activity, RankEvents, Transport, hashed
from msprof_agent.simulate.job import SHORTEST_LAUNCH_NS, Job
from msprof_agent.simulate.recorder import Recorder
from tests.support.needs import shared

DEVICES = 8
BEGAN_NS = 1_760_000_000 * 10**9
FIRST_START_NS = 10**7
QUEUED_WITHIN_NS = 200_000
SIGNAL_NS = 1_000
ACTIVITIES = {
    "compute": Activity.KERNEL,
    "collective": Activity.COLLECTIVE,
    "send": Activity.POINT_TO_POINT,
    "recv": Activity.POINT_TO_POINT,
}


def facts_of(name):
    """The groups, stages, cause and published slowdown of the job `AR`, `SE` or `ST`."""
    return json.loads(shared(f"data/traces/whatif-{name}.json").read_text())


def rows_of(name):
    """The job's device operations, as columns."""
    table = pyarrow.csv.read_csv(shared(f"data/traces/whatif-{name}.csv.gz"))
    return Rows({column: table[column].to_numpy(zero_copy_only=False) for column in table.column_names})


def write_trace(name, out, steps=slice(None), **recording):
    """Write the runs below `out`, and give the `Job` that they were recorded as.

    `steps` is a slice of the job's steps, counted from 0. `recording` takes fields of `Job`, such as `mode`.
    """
    rows = rows_of(name)
    rows = rows.take(np.isin(rows["step"], np.unique(rows["step"])[steps]))
    shift = FIRST_START_NS - rows["start_ns"].min()
    rows.update(start_ns=rows["start_ns"] + shift, end_ns=rows["end_ns"] + shift)
    groups = facts_of(name)["groups"]
    job = Job(nodes=int(rows["rank"].max()) // DEVICES + 1, devices=DEVICES, **recording)
    for rank in set(range(job.ranks)) - job.missing_ranks:
        recorder = Recorder(job, rank, out, job.start_ns or BEGAN_NS)
        recorder.record(_events(rank, rows.take(rows["rank"] == rank), groups))
        recorder.stop(rows["end_ns"].max() + FIRST_START_NS)
    return job


def _events(rank, rows, groups):
    rows = rows.take(np.argsort(rows["start_ns"], kind="stable"))
    # Groups are named as torch_npu does, so that no name gives a role away.
    group_names = {group: f"group_name_{number}" for number, group in enumerate(groups)}
    members = [groups.get(group, [rank]) for group in rows["group"]]
    names = [
        name if kind == "compute" else f"hcom_{name}_"
        for name, kind in zip(rows["name"], rows["kind"], strict=True)
    ]
    operations = Rows(
        activity=np.array([ACTIVITIES[kind] for kind in rows["kind"]]),
        name=np.array([hashed(name) for name in names]),
        step=rows["step"],
        stream=rows["stream"],
        launch=_launches(rows["start_ns"], rows["end_ns"]),
        start=rows["start_ns"],
        end=rows["end_ns"],
        group=np.array([hashed(group_names.get(group, "")) for group in rows["group"]]),
        place=np.array([ranks.index(rank) for ranks in members]),
        members=np.array([len(ranks) for ranks in members]),
        bytes=rows["bytes"],
        fusable=np.zeros(rows.size, np.int64),
    )
    peers = [
        NONE if np.isnan(peer) else ranks.index(peer)
        for peer, ranks in zip(rows["peer"].astype(float), members, strict=True)
    ]
    texts = {*names, *group_names.values(), "Notify_Record", "Notify_Wait"}
    return RankEvents(operations, _tasks(operations, np.array(peers)), {hashed(text): text for text in texts})


def _launches(starts, ends):
    """See the module's text. Launches follow each other, and each comes in time for its operation."""
    ordered_ends = np.append(-QUEUED_WITHIN_NS, np.sort(ends))
    # In real traces an operation can seem to start a little before the one that it waited for ends.
    latest_end = ordered_ends[np.searchsorted(ordered_ends, starts + QUEUED_WITHIN_NS // 2) - 1]
    was_queued = starts - latest_end < QUEUED_WITHIN_NS
    was_queued[0] = False
    spacing = np.arange(len(starts)) * SHORTEST_LAUNCH_NS
    in_time = np.minimum.accumulate((starts - LAUNCH_LATENCY_NS - spacing)[::-1])[::-1]
    return np.maximum.accumulate(np.where(was_queued, in_time[0], in_time)) + spacing


def _tasks(operations, peers):
    """A signal, and a wait until the operation's end."""
    owners = np.flatnonzero(operations["activity"] != Activity.KERNEL)
    start = operations["start"][owners]
    end = operations["end"][owners]
    signalled = np.minimum(start + SIGNAL_NS, end)
    same = {
        "plane": 1,
        "bytes": 0,
        "transport": Transport.LOCAL,
        "link": NONE,
        "role": NONE,
        "rdma_type": NONE,
    }
    return Rows(
        {column: np.full(2 * len(owners), value, np.int64) for column, value in same.items()},
        operation=owners.repeat(2),
        name=np.tile([hashed("Notify_Record"), hashed("Notify_Wait")], len(owners)),
        peer=peers[owners].repeat(2),
        start=np.column_stack([start, signalled]).ravel(),
        end=np.column_stack([signalled, end]).ravel(),
    )
