"""The hooks that run a program, against stand-ins for the vendor's."""

import json
import sys

import psutil
import pytest

from msprof_agent.agent.hooks import Hooks
from msprof_agent.agent.hooks.base import HookError
from msprof_agent.protocol.commands import Command, JobProcess, Type
from msprof_agent.settings import AgentSettings
from tests.support.needs import PROJECT

STAND_IN = (sys.executable, str(PROJECT / "tests/support/stand_ins.py"))
DEVICES = frozenset({0, 1})
JOB = {"job": "llama", "workers": (JobProcess(8, 0, 101), JobProcess(9, 1, 102))}


def hooks_of(tmp_path, hook, mood, *arguments, timeout=30):
    setting = {"command": "start_command"}.get(hook, f"{hook}_command")
    program = {setting: (*STAND_IN, hook, mood, *arguments)}
    return Hooks(AgentSettings(watch=(tmp_path / "prof",), hook=hook, hook_timeout=timeout, **program))


def start_of(**fields):
    return Command(Type.START, capture="c", **fields)


async def test_dyno_asks_every_worker_for_hccl_records(tmp_path):
    assert await hooks_of(tmp_path, "dyno", "willing").start(start_of(), DEVICES) == "dyno: asked 8 workers"
    assert json.loads((tmp_path / "heard").read_text())["profiler_level"] == "Level1"


async def test_dyno_gets_the_jobs_pids_and_the_starts_options(tmp_path):
    start = start_of(steps=4, level=0, shapes=True, **JOB)
    assert await hooks_of(tmp_path, "dyno", "willing").start(start, DEVICES) == "dyno: asked 2 workers"
    heard = json.loads((tmp_path / "heard").read_text())
    assert (heard["iterations"], heard["profiler_level"]) == ("4", "Level0")
    assert (heard["record_shapes"], heard["profile_memory"]) == (True, False)


async def test_msprof_attaches_to_the_jobs_workers_and_lets_go_of_each_at_its_stop(tmp_path):
    hooks, start = hooks_of(tmp_path, "msprof", "willing"), start_of(memory=True, **JOB)
    await hooks.start(start, DEVICES)
    assert await hooks.stop(start, frozenset({1}), frozenset({0})) == "msprof: stopped in 1 worker"
    heard = (tmp_path / "heard").read_text().splitlines()
    await hooks.close()
    assert sorted(heard) == [
        "101 start --task-time=l1 --task-memory=on",
        "102 quit",
        "102 start --task-time=l1 --task-memory=on",
        "102 stop",
    ]


async def test_a_command_gets_the_starts_options(tmp_path):
    hooks = hooks_of(
        tmp_path, "command", "willing", "{output}", "{job} {pids} {ranks} {steps} {level} {memory}"
    )
    receipt = await hooks.start(start_of(steps=5, memory=True, **JOB), DEVICES)
    assert json.loads(receipt) == ["llama 101,102 8,9 5 1 1", "0,1"]


@pytest.mark.parametrize(
    ("hook", "mood", "fields", "reason"),
    [
        ("dyno", "jobless", {}, "MSMONITOR_USE_DAEMON=1"),
        ("dyno", "busy", {}, "ineffective"),
        ("msprof", "refusing", JOB, "device has not been set up"),
        ("msprof", "refusing-9", JOB, "device for pid 101 has not been set up"),
        ("msprof", "dying", JOB, "cannot connect to the process"),
        ("msprof", "slow", JOB, "no receipt within 0.5 s"),
        ("msprof", "willing", {"steps": 2}, "cannot count steps"),
        ("msprof", "willing", {}, "start with --job, or set msprof_pids_command"),
        ("command", "refusing", {}, "exited with 1: no such job"),
        ("command", "dying", {}, "killed by signal 9"),
        ("command", "slow", {}, "no receipt within 0.5 s"),
    ],
)
async def test_a_failure_gives_its_reason_and_leaves_no_process(tmp_path, hook, mood, fields, reason):
    before = set(psutil.Process().children())
    arguments = ["{output}"] * (hook == "command")
    hooks = hooks_of(tmp_path, hook, mood, *arguments, timeout=0.5 if mood == "slow" else 30)
    with pytest.raises(HookError, match=reason):
        await hooks.start(start_of(**fields), DEVICES)
    _, alive = psutil.wait_procs(set(psutil.Process().children()) - before, timeout=10)
    assert not alive
