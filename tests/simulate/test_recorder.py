"""Which files a run has, and what is in them, when it ends well and when it does not."""

import json
import struct

import pytest
from msgspec.structs import replace

from msprof_agent.simulate.job import Job
from msprof_agent.simulate.run import simulate
from tests.support.needs import shared

SMALL = Job(nodes=1, devices=2, steps=4)


def worker(folder, job, rank=0):
    simulate(job, folder)
    [found] = folder.glob(f"*/*_{job.first_pid + rank}_*_ascend_pt")
    return found


def content(folder, pattern):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob(pattern)))


def streams(folder):
    """The names of the streams that are not empty, without what says whether they age."""
    names = (path.name.removeprefix("un").removeprefix("aging.") for path in folder.rglob("*.slice_0"))
    return set(names)


@pytest.mark.parametrize("mode", ["expanded", "solo", "aicpu", "aiv", "graph", "mc2", "950"])
def test_a_mode_has_the_streams_of_its_reference_sample(tmp_path, mode):
    [sample] = shared(f"data/modes/{mode}/runs").glob("*/*_1000_*")
    assert streams(worker(tmp_path, replace(SMALL, mode=mode))) == streams(sample)


def test_level_0_describes_neither_operators_nor_tasks(tmp_path):
    level1 = streams(worker(tmp_path / "1", SMALL))
    level0 = streams(worker(tmp_path / "0", replace(SMALL, mode="level0")))
    assert level1 - level0 == {"compact.node_basic_info.slice_0", "additional.hccl_info.slice_0"}


def test_a_killed_job_loses_its_end_and_of_each_device_log_a_different_part(tmp_path):
    job = replace(SMALL, mode="graph+aicpu", device_batch_bytes=20_000)
    lost = []
    for rank in range(2):
        whole = worker(tmp_path / f"whole{rank}", job, rank)
        killed = worker(tmp_path / f"killed{rank}", replace(job, killed=True), rank)
        for name in ("end_info*", "*.done", "profiler_info*", "unaging.api_event*"):
            assert content(whole, name)
            assert not content(killed, name)
        assert b"Reduce_Inline" in content(whole, "*hash_dic.slice_0")
        assert b"Reduce_Inline" not in content(killed, "*hash_dic.slice_0")
        log = content(whole, "stars_soc*slice_0")
        kept = content(killed, "stars_soc*slice_0")
        assert log.startswith(kept)
        lost.append(len(log) - len(kept))
    assert 0 < min(lost) < max(lost) < 20_000


def test_a_live_run_ends_with_the_same_records_as_one_written_at_once(tmp_path):
    job = replace(SMALL, steps=20, mode="expanded+aicpu", device_batch_bytes=20_000)
    simulate(job, tmp_path / "live", live=True)
    simulate(job, tmp_path / "once")
    for name in ("stars_soc*slice_0", "aicpu*slice_0", "*task_track.slice_0"):
        assert content(tmp_path / "live", name) == content(tmp_path / "once", name) != b""


def test_warm_up_steps_come_before_the_start_of_the_profile(tmp_path):
    found = worker(tmp_path, replace(SMALL, devices=1, warmup_steps=2, layers=1, kernels=1))
    started = int(json.loads(content(found, "start_info"))["clockMonotonicRaw"])
    launches = [begin for (begin,) in struct.iter_unpack("<16xQ16x", content(found, "*api_event*slice_0"))]
    assert [begin < started for begin in launches] == [True] * 2 + [False] * 4


def test_a_second_job_can_have_hosts_devices_and_groups_of_its_own(tmp_path):
    job = replace(SMALL, nodes=2, host_prefix="pod", first_node=5, first_device=4, group_prefix="group_name_")
    found = worker(tmp_path, replace(job, rank_files="groups"), rank=3)
    assert json.loads(content(found, "info.json.5"))["hostname"] == "pod6"
    assert json.loads(content(found, "profiler_metadata.json"))["parallel_group_info"] == {
        "group_name_1": {"group_name": "tp", "group_rank": 1, "global_ranks": [2, 3]},
        "group_name_3": {"group_name": "dp", "group_rank": 1, "global_ranks": [1, 3]},
    }
    assert not content(worker(tmp_path / "bare", replace(job, rank_files="none")), "profiler_*")
