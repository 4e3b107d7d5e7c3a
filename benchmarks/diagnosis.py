"""The first report on a large job with many kernels, replays included.

The job is data-parallel with overlap. Each of its 512 ranks has 963 kernels and 40 collectives in a step.
"""

import shutil

from benchmarks.measure import cost_of, row, scratch
from benchmarks.reporting import show
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.rig import PROGRAM
from tests.support.stores import simulated

JOB = Job(
    shape="ddp", mode="level0", nodes=64, steps=20, layers=40, kernels=12, slow_ranks=(SlowRank(13, 1.2),)
)


def run(_options):
    with scratch() as folder:
        store = simulated(folder, JOB)
        shutil.rmtree(folder / "prof-c")
        cost = cost_of(*PROGRAM, "report", "c", "--store", store.root)
        assert store.causes() == [("slow_rank", [13])]
    work = "first report on 512 ranks, 20 steps of 1,000 operations"
    row(work, show(cost), target="10 s", met=cost.seconds <= 10)
    row("the same, peak memory", f"{cost.memory / 1e9:.1f} GB", target="2 GB", met=cost.memory <= 2e9)
