"""Finding the process behind a status file, for its scheduler's ids and the place of its dump pipe.

Watching works without it. Another user's process is closed to the agent, and a container's may be hidden.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msprof_agent.text import printable
from msprof_agent.watch.status_file import FileName

PROC = Path("/proc")
SCHEDULER_VARIABLES = ("SLURM_JOB_ID", "MINDX_TASK_ID", "TORCHELASTIC_RUN_ID")
PIPE_VARIABLE = "TORCH_HCCL_DEBUG_INFO_PIPE_FILE"
DUMP_VARIABLE = "TORCH_HCCL_DEBUG_INFO_TEMP_FILE"
_MAX_ID_CHARACTERS = 128
_INNERMOST_PID = re.compile(rb"^NSpid:.*?(\d+)[ \t]*$", re.MULTILINE)
"""This line of a process's status lists its pid in each namespace, from the outermost in."""


@dataclass(frozen=True)
class LocalProcess:
    """A worker as the agent sees it. Nothing else of its environment is kept, since that may hold secrets."""

    pid: int
    scheduler_ids: dict[str, str]
    pipe_prefix: str | None
    dump_prefix: str | None


def find_processes(names: Collection[FileName], proc: Path = PROC) -> dict[FileName, LocalProcess]:
    """Return the process of each file for which exactly one fits."""
    outer_pids = _outer_pids(proc)
    found = {}
    for name in names:
        environments = {pid: _environment(proc, pid) for pid in outer_pids.get(name.pid, [])}
        fitting = [pid for pid, environment in environments.items() if _fits(environment, name)]
        if len(fitting) == 1:
            found[name] = _process(fitting[0], environments[fitting[0]])
    return found


def _outer_pids(proc: Path) -> dict[int, list[int]]:
    """Return the agent's pids for each pid that a process has in its own container."""
    outer_pids = defaultdict(list)
    for folder in proc.glob("[0-9]*"):
        with suppress(OSError, ValueError):
            outer_pid = int(folder.name)
            inner_pid = outer_pid
            if match := _INNERMOST_PID.search((folder / "status").read_bytes()):
                inner_pid = int(match[1])
            outer_pids[inner_pid].append(outer_pid)
    return outer_pids


def _environment(proc: Path, pid: int) -> dict[str, str]:
    try:
        entries = os.fsdecode((proc / str(pid) / "environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return {key: value for key, _, value in (entry.partition("=") for entry in entries)}


def _fits(environment: dict[str, str], name: FileName) -> bool:
    """Pids repeat between containers and over time, so the process must also claim this place in this job."""
    expected = {"RANK": str(name.rank), "MASTER_ADDR": name.master_addr}
    agreements = [environment[key] == value for key, value in expected.items() if key in environment]
    if agreements:
        return all(agreements)
    return environment.get("SLURM_PROCID") == str(name.rank)


def _process(pid: int, environment: dict[str, str]) -> LocalProcess:
    scheduler_ids = {
        key: printable(environment[key][:_MAX_ID_CHARACTERS])
        for key in SCHEDULER_VARIABLES
        if environment.get(key, "") not in ("", "none")  # torchrun calls a run that has no id "none".
    }
    return LocalProcess(pid, scheduler_ids, environment.get(PIPE_VARIABLE), environment.get(DUMP_VARIABLE))
