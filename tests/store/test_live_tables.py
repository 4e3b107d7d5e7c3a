"""Tables that follow a growing mirror end as an import's do, in whatever order the streams arrive."""

import re
from collections import Counter

import pytest
from structlog.testing import capture_logs

from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.entries import Close, Data, compress
from msprof_agent.rank.decoding import decode_and_reduce
from msprof_agent.readers.raw import run
from msprof_agent.simulate.job import Job
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Mirror
from tests.support.cluster import tree
from tests.support.stores import simulated

TURNS = 10


@pytest.fixture(autouse=True)
def small_runs_are_windowed(monkeypatch):
    monkeypatch.setattr(run, "SMALL_ROWS", 100)


@pytest.fixture
def logs():
    with capture_logs() as events:
        yield events


def follow(folder, job, arrived):
    """`arrived` says how many tenths of a file are there at a turn. Gives each pass's settled tasks."""
    whole = simulated(folder, job)
    files = tree(folder / "prof-c")
    store = Store.open(whole.root)
    mirror = Mirror(store, lambda: 0)
    sent = Counter()
    settled_tasks = []
    for turn in range(1, TURNS + 2):
        for name, data in files.items():
            start = sent[name]
            sent[name] = len(data) * min(arrived(name, turn), TURNS) // TURNS
            mirror.apply(Data("live", "node0", name, start, compress(data[start : sent[name]])))
        if turn > TURNS:
            mirror.apply(Close("live", "node0", 0, 0, 0))
        mirror.checkpoint()
        decode_and_reduce(whole.root, "live", "node0")
        parts = store.node("live", "node0").manifest().parts
        settled_tasks.append(sum(p.rows for p in parts if p.table == "tasks" and not p.provisional))
        assert max(Counter(part.table for part in parts).values(), default=0) <= 12
    for table in ("tasks", "api_calls", "hccl_tasks", "planes", "collectives", "links"):
        sql = f"SELECT * FROM {table} ORDER BY ALL"
        assert CaptureTables(store, "live").rows(sql) == whole.rows(sql), table
    return settled_tasks


def stalling(pattern):
    """All else arrives on time, and the files that match stand still from turn 3 to turn 8."""

    def arrived(name, turn):
        if "_dic" in name or ".slice_" not in name:
            return TURNS
        return 3 if re.search(pattern, name) and 3 < turn <= 8 else turn

    return arrived


def lasting(seconds, **changes):
    return Job(nodes=1, devices=2, steps=40, layer_ns=seconds * 10**9 // 160, **changes)


@pytest.mark.parametrize("format", ["today", "2021"])
def test_clock_files_may_come_late_and_dictionaries_last(tmp_path, format):
    def arrived(name, turn):
        if "_dic" in name or "end_info" in name:
            return TURNS * (turn > TURNS)
        return turn if ".slice_" in name else TURNS * (turn >= 2)

    settled_tasks = follow(tmp_path, lasting(5, format=format), arrived)
    assert format == "2021" or settled_tasks[9] > settled_tasks[6] > 0


@pytest.mark.parametrize(
    ("stream", "seconds"), [("task_track", 16), ("hccl_op_info", 16), ("stars_soc", 160)]
)
def test_a_steady_stream_that_falls_behind_is_waited_for(tmp_path, logs, stream, seconds):
    settled_tasks = follow(tmp_path, lasting(seconds), stalling(stream))
    assert not logs
    assert settled_tasks[9] > settled_tasks[7] > 0


def test_a_stream_that_stays_away_too_long_has_only_its_own_run_decoded_again(tmp_path, logs):
    follow(tmp_path, lasting(160), stalling("_1001_.*hccl_op_info"))
    [event] = logs
    assert "_1001_" in event["run"]
    assert "hccl_op_info.slice_0' came late" in event["reason"]
