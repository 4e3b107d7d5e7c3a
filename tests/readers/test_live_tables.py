"""Tables that follow a growing mirror end as an import's do, in whatever order the streams arrive."""

from collections import Counter

import pytest
from structlog.testing import capture_logs

from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.entries import Close, Data, compress
from msprof_agent.readers.raw import run
from msprof_agent.simulate.job import Job
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Mirror
from msprof_agent.store.tables import decode_node
from tests.support.cluster import tree
from tests.support.stores import simulated

TURNS = 20


@pytest.fixture(autouse=True)
def small_runs_are_windowed(monkeypatch):
    monkeypatch.setattr(run, "SMALL_ROWS", 100)


@pytest.fixture
def logs():
    with capture_logs() as events:
        yield events


def follow(folder, job, arrived):
    """`arrived` says how many twentieths of a file are there at a turn. Gives each pass's settled tasks."""
    whole = simulated(folder, job)
    files, store = tree(folder / "prof-c"), Store.open(whole.root)
    mirror, sent, settled_tasks = Mirror(store, lambda: 0), Counter(), []
    for turn in range(1, TURNS + 2):
        for name, data in files.items():
            start, sent[name] = sent[name], len(data) * min(arrived(name, turn), TURNS) // TURNS
            mirror.apply(Data("live", "node0", name, start, compress(data[start : sent[name]])))
        if turn > TURNS:
            mirror.apply(Close("live", "node0", 0, 0, 0))
        mirror.checkpoint()
        decode_node(whole.root, "live", "node0")
        parts = store.node("live", "node0").manifest().parts
        settled_tasks.append(sum(p.rows for p in parts if p.table == "tasks" and not p.provisional))
        assert max(Counter(part.table for part in parts).values(), default=0) <= 12
    for table in ("tasks", "api_calls", "hccl_tasks", "planes", "collectives", "links"):
        sql = f"SELECT * FROM {table} ORDER BY ALL"
        assert CaptureTables(store, "live").rows(sql) == whole.rows(sql), table
    return settled_tasks


def stalling(stream):
    """All else arrives on time, and this stream stands still from turn 6 to turn 16."""

    def arrived(name, turn):
        if "_dic" in name or ".slice_" not in name:
            return TURNS
        return 6 if stream in name and 6 < turn <= 16 else turn

    return arrived


@pytest.mark.parametrize("format", ["today", "2021"])
def test_clock_files_may_come_late_and_dictionaries_last(tmp_path, format):
    def arrived(name, turn):
        if "_dic" in name or "end_info" in name:
            return TURNS * (turn > TURNS)
        return turn if ".slice_" in name else TURNS * (turn >= 3)

    settled_tasks = follow(tmp_path, Job(nodes=1, devices=2, steps=300, format=format), arrived)
    assert format == "2021" or settled_tasks[19] > settled_tasks[12] > 0


@pytest.mark.parametrize("stream", ["task_track", "hccl_op_info"])
def test_a_steady_stream_that_falls_seconds_behind_is_waited_for(tmp_path, logs, stream):
    job = Job(nodes=1, devices=2, steps=200, layer_ns=20_000_000)
    settled_tasks = follow(tmp_path, job, stalling(stream))
    assert not logs
    assert settled_tasks[19] > settled_tasks[15] > 0


def test_a_stream_that_stays_away_too_long_costs_a_new_start_and_no_rows(tmp_path, logs):
    follow(tmp_path, Job(nodes=1, devices=1, steps=800, layer_ns=50_000_000), stalling("task_track"))
    assert "task_track.slice_0' came late" in logs[0]["reason"]
