"""Real PyTorch jobs on gloo over loopback, in each of which rank 2 may be at fault.

    python -m tests.support.gloo_jobs FOLDER FAULT...

PyTorch takes seconds to import, so one launcher imports it and forks four ranks for each fault. A job runs
until the file FOLDER/<fault>.go appears. Rank 2 then writes the time into FOLDER/<fault>.began, and commits
the fault. The ranks end with the launcher.
"""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from msprof_agent.reporter import report_status

WORLD_SIZE = 4
FAULTY = 2
LIFETIME_SECONDS = 200
_SET_PARENT_DEATH_SIGNAL = 1


def load_batch():
    time.sleep(LIFETIME_SECONDS)


def commit(fault, folder, pair):
    (folder / f"{fault}.began").write_text(str(time.time()))
    if fault in ("sleeps", "never-sends"):
        load_batch()
    elif fault == "other-group":
        dist.all_reduce(torch.ones(1), group=pair)
    elif fault == "other-operation":
        dist.broadcast(torch.ones(1), src=0)
    elif fault == "holds-gil":
        ctypes.PyDLL(None).sleep(LIFETIME_SECONDS)
    elif fault == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    while fault == "pauses" and not (folder / "pauses.over").exists():
        time.sleep(0.1)


def train(rank, fault, folder):
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "LOCAL_RANK": str(rank % 2)}
    dist.init_process_group("gloo", f"file://{folder}/{fault}.store", rank=rank, world_size=WORLD_SIZE)
    pair = [dist.new_group([0, 1]), dist.new_group([2, 3])][rank // 2]
    assert report_status(folder / f"n{rank // 2}" / fault, interval=0.5)
    go = torch.zeros(1)
    while not go.item():
        time.sleep(0.2)
        dist.all_reduce(torch.ones(1), group=pair)
        go[0] = (folder / f"{fault}.go").exists()
        dist.all_reduce(go)
    for step in range(3):
        is_at_fault = rank == FAULTY and step == 1
        if fault == "never-sends":
            if is_at_fault:
                commit(fault, folder, pair)
            (dist.recv if rank % 2 else dist.send)(torch.ones(1), rank ^ 1)
        dist.all_reduce(torch.ones(1), group=pair)
        if is_at_fault:
            commit(fault, folder, pair)
        dist.all_reduce(torch.ones(1))
    if fault == "pauses":
        time.sleep(LIFETIME_SECONDS)
    dist.destroy_process_group()


def main(folder, faults):
    for fault in faults:
        for rank in range(WORLD_SIZE):
            if os.fork() == 0:
                ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
                try:
                    train(rank, fault, folder)
                except RuntimeError:
                    # Gloo fails a collective when a peer dies. HCCL would go on waiting, so the rank stays.
                    time.sleep(LIFETIME_SECONDS)
                return
    time.sleep(LIFETIME_SECONDS)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
