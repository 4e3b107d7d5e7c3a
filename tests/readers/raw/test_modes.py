"""One simulated job in each mode and their combinations: whole, live, killed and damaged."""

import pytest
from msgspec.structs import replace

from msprof_agent.protocol.selection import selects
from msprof_agent.protocol.switches import ALWAYS, PROFILING
from msprof_agent.readers.raw import run
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.run import simulate
from tests.readers.following import Follower, read_whole, simulate_live
from tests.support.stores import Imported

pytestmark = pytest.mark.whole_job

COMBINED = ["expanded+solo+aicpu", "expanded+graph+aiv", "expanded+graph+aicpu", "950+graph"]
MODES = ["host", "graph", "level0", "aicpu+level0", "graph+mc2", *COMBINED]
JOB = Job(nodes=2, devices=2, steps=6, layers=2, start_ns=1_760_000_000 * 10**9, device_batch_bytes=20_000)
COLLECTIVES_IN_A_STEP = 3
JOINED_TABLES = ("tasks", "launches", "rank_ops", "rank_tasks", "rank_planes", "rank_links")
WINDOWS = ("own_seq", "op_name_hash", "start_ns", "end_ns")


def recorded(folder, **changes):
    simulate(replace(JOB, **changes), folder)
    return folder


def files_of_first_run(folder, pattern):
    return sorted(min(folder.glob("*/*/PROF_*")).rglob(pattern))


@pytest.mark.parametrize("mode", MODES)
def test_the_switch_hccl_selects_all_that_the_join_needs(tmp_path, mode):
    whole = read_whole(recorded(tmp_path, mode=mode, framework=True))
    for file in files_of_first_run(tmp_path, "*.slice_*"):
        if not selects(str(file), {"hccl", *ALWAYS}, set(PROFILING)):
            file.unlink()
    selected = read_whole(tmp_path)
    assert len(whole.table("rank_ops")) == JOB.steps * COLLECTIVES_IN_A_STEP
    assert all(selected.rows(table) == whole.rows(table) for table in JOINED_TABLES)
    assert set(mode.split("+")) <= set(selected.info.modes)
    assert selected.info.undecoded == []


@pytest.mark.parametrize("mode", ["level0", "graph+mc2", *COMBINED[:3]])
def test_a_live_run_settles_rows_as_it_goes_and_ends_as_an_import_does(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(run, "SMALL_ROWS", 100)
    live = Follower(tmp_path)
    simulate_live(
        replace(JOB, mode=mode, steps=20, layer_ns=200_000_000, device_batch_bytes=6000), tmp_path, live.read
    )
    assert sum(map(len, live.settled["rank_ops"])) > 0
    assert not [reason for reason in live.restarts if "late" in reason]
    live.read(final=True)
    whole = read_whole(tmp_path)
    assert [table for table in JOINED_TABLES if live.rows(table) != whole.rows(table)] == []


@pytest.mark.parametrize("mode", ["host", "level0", "graph", *COMBINED])
def test_a_killed_run_keeps_the_collectives_that_its_device_log_had_not_reached(tmp_path, mode):
    whole = read_whole(recorded(tmp_path / "whole", mode=mode))
    recorded(tmp_path / "killed", mode=mode, killed=True, device_batch_bytes=256)
    [log] = files_of_first_run(tmp_path / "killed", "stars_soc*")
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 128 * 64])
    killed = read_whole(tmp_path / "killed")
    launches = ("own_seq", "op_name_hash", "launch_ns")
    assert killed.rows("rank_ops", *launches) == whole.rows("rank_ops", *launches)
    ended = {row for row in killed.rows("rank_ops", *WINDOWS) if row[-1] is not None}
    assert set() < ended < set(whole.rows("rank_ops", *WINDOWS))
    assert killed.info.ended_ns is None
    assert killed.info.device_last_ns < whole.info.device_last_ns


def test_a_killed_graph_at_level0_says_what_it_lacks_and_takes_no_collective_for_a_kernel(tmp_path):
    killed = read_whole(recorded(tmp_path, mode="graph+level0", killed=True, device_batch_bytes=2000))
    assert [limitation.untested for limitation in killed.info.limitations] == ["collectives in graphs"]
    assert {core for kind, core in killed.rows("tasks", "kind", "core") if kind == "kernel"} == {"AI_CORE"}


def test_level0_gives_the_windows_of_level1_and_no_sums(tmp_path):
    level1 = read_whole(recorded(tmp_path / "1"))
    level0 = read_whole(recorded(tmp_path / "0", mode="level0"))
    assert level0.rows("rank_ops", *WINDOWS) == level1.rows("rank_ops", *WINDOWS)
    assert set(level0.rows("rank_ops", "bytes", "transit_ns", "wait_ns")) == {(None, None, None)}
    assert set(level0.rows("rank_members", "local_rank", "rank_size")) == {(None, None)}


def test_without_aicpu_data_the_windows_stay_and_the_run_says_what_it_lacks(tmp_path):
    whole = read_whole(recorded(tmp_path, mode="aicpu"))
    for file in files_of_first_run(tmp_path, "aicpu.data*"):
        file.unlink()
    bare = read_whole(tmp_path)
    assert bare.rows("rank_ops", *WINDOWS) == whole.rows("rank_ops", *WINDOWS)
    assert set(bare.rows("rank_ops", "wait_ns")) == {(None,)}
    assert ["aicpu.data" in limitation.cause for limitation in bare.info.limitations] == [True]


@pytest.mark.parametrize("mode", ["host", "expanded+graph+aicpu"])
def test_warm_up_is_not_work(tmp_path, mode):
    plain = read_whole(recorded(tmp_path / "plain", mode=mode))
    warmed = read_whole(recorded(tmp_path / "warmed", mode=mode, warmup_steps=2))
    assert warmed.rows("rank_ops", "own_seq") == plain.rows("rank_ops", "own_seq")
    assert warmed.rows("tasks", "kind") == plain.rows("tasks", "kind")
    assert min(warmed.rows("tasks", "start_ns"))[0] >= warmed.info.started_ns


def overwrite(file, start, end):
    data = file.read_bytes()
    file.write_bytes(data[:start] + b"\xff" * (end - start) + data[end:])


@pytest.mark.parametrize(
    "stream", ["hccl_info", "hccl_op_info", "api_event.data", "task_track", "stars_soc.data.0"]
)
def test_damage_puts_the_groups_in_doubt_that_were_at_work(tmp_path, stream):
    whole = read_whole(recorded(tmp_path))
    [file] = files_of_first_run(tmp_path, f"*{stream}.slice_0")
    overwrite(file, file.stat().st_size // 3, file.stat().st_size // 3 * 2)
    assert whole.info.doubtful_groups == set()
    assert read_whole(tmp_path).info.doubtful_groups == {
        row[0] for row in whole.rows("rank_members", "group_hash")
    }


def test_damage_inside_one_collective_leaves_the_other_groups_and_the_count_alone(tmp_path):
    whole = read_whole(recorded(tmp_path, launch_ns=2_000_000))
    [file] = files_of_first_run(tmp_path, "*hccl_info.slice_0")
    overwrite(file, 3 * 256, 4 * 256)
    damaged = read_whole(tmp_path)
    assert damaged.info.doubtful_groups == {whole.table("hccl_info")["group_name_hash"][3].as_py()}
    assert len(whole.rows("rank_members", "group_hash")) == 2
    assert damaged.rows("rank_ops", "member", "own_seq") == whole.rows("rank_ops", "member", "own_seq")


def test_a_rank_with_a_third_of_its_hccl_records_overwritten_is_not_made_late(tmp_path):
    [file] = files_of_first_run(recorded(tmp_path / "prof", steps=20), "*hccl_info.slice_0")
    overwrite(file, file.stat().st_size // 3, file.stat().st_size // 3 * 2)
    store = Imported(tmp_path, tmp_path / "prof")
    report = store.report()
    assert report["findings"] == []
    assert any("records were lost or damaged" in note for note in report["notes"])
    assert store.column("SELECT max(late_ns) < 1e6 FROM collectives") == [True]


def test_a_lost_slice_is_damage_and_a_torn_last_record_is_not(tmp_path):
    [file] = files_of_first_run(recorded(tmp_path), "*api_event.data.slice_0")
    data = file.read_bytes()
    file.write_bytes(data[:-7])
    assert read_whole(tmp_path).info.doubtful_groups == set()
    file.write_bytes(data[: 10 * 40])
    file.with_suffix(".slice_2").write_bytes(data[40 * 40 :])
    assert len(read_whole(tmp_path).info.doubtful_groups) == 2
