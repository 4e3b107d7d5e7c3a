"""The cause of a hang is the rank that never came, in stopped, live and killed runs."""

import struct
import time

import pytest
from msgspec.structs import replace

from msprof_agent.analysis.hangs import find_hangs
from msprof_agent.job.catalog import select_job
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.run import simulate
from tests.support.stores import Imported, simulated

pytestmark = pytest.mark.whole_job

BASE = Job(nodes=2, devices=4, steps=6, layers=2, kernels=1)
KILLED = replace(BASE, killed=True, device_batch_bytes=9_000)


def hangs(store, *, live_for=None):
    """Judge an imported store, or judge it as if its nodes had been collecting for so many more seconds."""
    tables = store.tables()
    job = select_job(tables)
    if live_for:
        tables.open_nodes = set(job.nodes)
    return find_hangs(tables, job, 10, time.time() + (live_for or 0))


@pytest.mark.parametrize(
    "changes",
    [
        {"shape": "fsdp", "mode": "expanded+aicpu", "hangs_on_device": True},
        {"shape": "pipeline", "stages": 2, "micro_batches": 3, "mode": "level0"},
        {"shape": "moe", "mode": "expanded+graph+aiv"},
    ],
    ids=lambda changes: changes["shape"],
)
def test_one_hang_is_one_finding_whose_evidence_begins_with_the_cause(tmp_path, changes):
    [finding], notes = hangs(simulated(tmp_path, replace(BASE, hung_rank=6, **changes)))
    assert (finding.ranks, finding.nodes, notes) == ([6], ["node1"], [])
    assert finding.evidence[0].ranks[0] == 6
    assert finding.cost_ns == pytest.approx(12e9, rel=0.01)


def test_a_live_hang_is_judged_from_launches_once_it_has_lasted(tmp_path):
    store = simulated(tmp_path, replace(KILLED, hung_rank=6))
    findings, [note] = hangs(store)
    assert findings == []
    assert "but not by rank 6" in note
    [finding], _ = hangs(store, live_for=60)
    assert finding.ranks == [6]
    assert "rank 6 (node1, device 2) never launched" in finding.summary


def test_a_later_call_of_any_thread_shows_how_long_a_killed_run_stood_still(tmp_path):
    simulate(replace(KILLED, hung_rank=6), tmp_path / "prof")
    for calls in tmp_path.rglob("aging.api_event.data.slice_0"):
        content = calls.read_bytes()
        (last_ns,) = struct.unpack_from("<Q", content, len(content) - 16)
        later_ns = last_ns + 30 * 10**9
        query = struct.pack("<HHIIIQQQ", 0x5A5A, 20_000, 1, 77, 0, later_ns, later_ns + 5_000, 0)
        calls.write_bytes(content + query)
    [finding], _ = hangs(Imported(tmp_path, tmp_path / "prof"))
    assert finding.ranks == [6]


def test_peers_that_the_ai_cpu_has_not_written_yet_accuse_no_innocent_rank(tmp_path):
    layout = {"shape": "pipeline", "nodes": 4, "stages": 4, "micro_batches": 4, "steps": 4, "kernels": 2}
    job = replace(KILLED, **layout, mode="expanded+graph+aicpu", hung_rank=12, seed=946)
    findings, _ = hangs(simulated(tmp_path, job), live_for=60)
    assert [finding.ranks for finding in findings] in ([], [[12]])


def test_device_logs_that_are_behind_are_no_hang(tmp_path):
    findings, [note] = hangs(simulated(tmp_path, KILLED), live_for=60)
    assert findings == []
    assert "none is behind the others" in note


def test_a_late_start_is_no_hang_where_no_device_log_shows_it(tmp_path):
    job = replace(BASE, nodes=3, killed=True, late_steps=2)
    assert hangs(simulated(tmp_path, job), live_for=60)[0] == []


def test_device_logs_that_were_cut_short_accuse_no_innocent_rank(tmp_path):
    simulate(replace(BASE, hung_rank=6), tmp_path / "prof")
    for number, log in enumerate(sorted(tmp_path.rglob("stars_soc*slice_0"))):
        log.write_bytes(log.read_bytes()[: 64 * (100 + 20 * number)])
    [finding], _ = hangs(Imported(tmp_path, tmp_path / "prof"))
    assert finding.ranks == [6]
