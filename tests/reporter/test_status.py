"""`report_status`, in a real job of one rank. The jobs with faults are in `tests/system`."""

import importlib.util
import subprocess
import sys

import pytest

from msprof_agent.watch.status_file import parse_name, parse_status
from tests.support.needs import lacking

JOB = """
import os, pathlib, sys, time, torch, torch.distributed as dist
from msprof_agent.reporter import report_status
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=0, world_size=1)
assert not report_status(f"{sys.argv[1]}/store/below-a-file")
assert report_status(sys.argv[1], interval=0.05) and report_status(sys.argv[1])
for _ in range(3):
    dist.all_reduce(torch.ones(1))
while not any("ALLREDUCE" in file.read_text() for file in pathlib.Path(sys.argv[1]).glob("*.log")):
    time.sleep(0.05)
raise MemoryError("out of room")
"""


def test_without_a_process_group_it_says_so_and_does_not_raise():
    code = "from msprof_agent.reporter import report_status; print(report_status())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, "after torch.distributed.init_process_group" in done.stderr) == ("False\n", True)


@pytest.mark.slow
def test_a_job_that_dies_of_an_exception_leaves_its_count_its_end_and_the_reason(tmp_path):
    if importlib.util.find_spec("torch") is None:
        lacking("PyTorch is not installed")
    subprocess.run([sys.executable, "-c", JOB, tmp_path], timeout=120)
    [file] = tmp_path.glob("*.log")
    status = parse_status(parse_name(file.name), file.read_bytes())
    assert [(one.seq, one.op_type, one.finished) for one in status.operations] == [(3, "ALLREDUCE", True)]
    assert (status.ended, status.error) == (True, "MemoryError: out of room")
