"""The torch_npu hook, against workers that behave as torch_npu's source does."""

import asyncio
import os
from contextlib import ExitStack

import pytest

from msprof_agent.agent.hooks import Hooks
from msprof_agent.agent.hooks.base import HookError
from msprof_agent.protocol.commands import Command, JobProcess, Type
from msprof_agent.settings import AgentSettings
from tests.support.torch_worker import TorchWorker

DEVICES = frozenset({0})
NONE = frozenset()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config").mkdir()
    return tmp_path / "config"


def hooks_of(node, folder, timeout=20):
    watch = (folder.with_name("prof"),)
    return Hooks(
        AgentSettings(node=node, watch=watch, hook="torch_npu", torch_config_dir=folder, hook_timeout=timeout)
    )


def start_of(capture="c", **fields):
    return Command(Type.START, id="1", capture=capture, **fields)


async def test_the_request_carries_the_starts_options(folder):
    with TorchWorker(folder, "n0") as worker:
        await hooks_of("n0", folder).start(start_of(steps=3, level=2, memory=True), DEVICES)
    [asked] = worker.profiles
    assert (asked["active"], asked["profile_memory"], asked["record_shapes"]) == (3, True, False)
    assert asked["experimental_config"]["profiler_level"] == "Level2"


async def test_an_agent_that_comes_late_finds_its_own_receipt_and_starts_no_second_profile(folder):
    start = start_of(steps=1, nodes=("n0", "n1"))
    with TorchWorker(folder, "n0", rank=0) as first, TorchWorker(folder, "n1.cluster", rank=1) as second:
        assert "rank 0 on n0" in await hooks_of("n0", folder).start(start, DEVICES)
        written = (folder / "profiler_config.json").stat().st_mtime
        assert "rank 1 on n1.cluster" in await hooks_of("n1", folder).start(start, DEVICES)
    assert (folder / "profiler_config.json").stat().st_mtime == written
    assert (len(first.profiles), len(second.profiles)) == (1, 1)


async def test_another_nodes_line_is_no_receipt(folder):
    with TorchWorker(folder, "n0"), pytest.raises(HookError, match="no receipt"):
        await hooks_of("n1", folder, timeout=0.5).start(start_of(nodes=("n0", "n1")), DEVICES)


async def test_a_containers_line_is_a_receipt(folder):
    with TorchWorker(folder, "llama-worker-0"):
        assert "llama-worker-0" in await hooks_of("n0", folder).start(start_of(), DEVICES)


async def test_an_older_release_is_named_as_the_reason(folder):
    with TorchWorker(folder, "n0", release="7.1.0"), pytest.raises(HookError, match=r"up to 7\.1\.0 cannot"):
        await hooks_of("n0", folder).start(start_of(), DEVICES)


async def test_an_error_in_the_workers_log_is_the_reason(folder):
    worker = TorchWorker(folder, "n0")
    starting = asyncio.ensure_future(hooks_of("n0", folder).start(start_of(), DEVICES))
    while not (folder / ".msprof-agent.json").exists():
        await asyncio.sleep(0.01)
    worker.say("Share memory bytes to json error", "ERROR")
    with pytest.raises(HookError, match=r"says: .*Share memory bytes"):
        await starting


async def test_two_steps_are_added_to_the_time_limit(folder):
    TorchWorker(folder, "n0", step_seconds=45)
    assert await hooks_of("n0", folder).hook.expected_delay(start_of()) == 90


async def test_a_start_soon_after_a_stop_waits_for_the_earlier_steps(folder):
    earlier = start_of("earlier", steps=60)
    with TorchWorker(folder, "n0") as worker:
        await hooks_of("n0", folder).start(earlier, DEVICES)
        assert "cannot be stopped" in await hooks_of("n0", folder).stop(earlier, DEVICES, NONE)
        await hooks_of("n0", folder, timeout=0.5).start(start_of("later", steps=1), DEVICES)
    assert [asked["active"] for asked in worker.profiles] == [60, 1]


async def test_a_worker_that_died_in_mid_profile_is_not_waited_for(folder):
    TorchWorker(folder, "n0").say("Start Dynamic Profiler at 7 step.")
    os.utime(next(folder.glob("log/*")), (0, 0))
    assert await hooks_of("n0", folder).hook.expected_delay(start_of()) == 2


async def test_a_late_stop_leaves_the_next_request_alone(folder):
    with TorchWorker(folder, "n0"):
        for capture in ("earlier", "later"):
            await hooks_of("n0", folder).start(start_of(capture), DEVICES)
        await hooks_of("n1", folder).stop(start_of("earlier"), DEVICES, NONE)
    assert '"start_step":-1' in (folder / "profiler_config.json").read_text()


@pytest.mark.parametrize(("job", "profiled"), [({"workers": (JobProcess(0, 0, 11),)}, [1, 0]), ({}, [1, 1])])
async def test_of_two_jobs_with_their_own_folders_the_named_one_or_both_are_asked(folder, job, profiled):
    with ExitStack() as stack:
        workers = [
            stack.enter_context(TorchWorker(folder / name, "n0", pid=pid))
            for name, pid in (("a", 11), ("b", 22))
        ]
        await hooks_of("n0", folder).start(start_of(**job), DEVICES)
    assert [len(list(folder.glob(f"{name}/profiler_config.json"))) for name in "ab"] == profiled
    assert any(worker.profiles for worker in workers)


async def test_a_job_that_shares_its_folder_with_another_is_refused(folder):
    for pid in (11, 22):
        TorchWorker(folder, "n0", pid=pid)
    start = start_of(job="a", workers=(JobProcess(0, 0, 11),), bystanders=(JobProcess(0, 1, 22),))
    with pytest.raises(HookError, match="give each job its own PROF_CONFIG_PATH"):
        await hooks_of("n0", folder).start(start, DEVICES)
    assert not (folder / "profiler_config.json").exists()
