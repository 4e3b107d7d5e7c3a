"""How the report grows with the ranks, and how it compares with msprof-analyze on our export of one job.

The job runs in the default mode of an A3, with 16 devices on a node and 200 collectives on each rank.
Its largest size needs about 30 GB of scratch space.
"""

import json
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from benchmarks.measure import Cost, absent, cost_of, row, scratch
from msprof_agent.job.cache import FOLDER
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.rig import PROGRAM
from msprof_agent.simulate.run import simulate
from tests.support.needs import find_program

SLOW_RANK = 13
JOB = Job(
    devices=16,
    tensor_parallel=4,
    mode="expanded+aicpu",
    steps=40,
    kernels=1,
    slow_ranks=(SlowRank(SLOW_RANK),),
    clock_skew_ns=3_000_000,
)
REPEATS = 3


@dataclass
class Costs:
    """What the commands cost on one store. Each figure is the median of the repeats."""

    first_report: Cost
    second_report: Cost
    status: Cost


@contextmanager
def store_of(ranks, kept_in):
    """Give a store of the job at this size. One that an earlier run left in `kept_in` is used again."""
    with scratch() as temporary:
        folder = Path(kept_in or temporary, f"{ranks}-ranks")
        if not (folder / "whole").exists():
            shutil.rmtree(folder, ignore_errors=True)
            simulate(replace(JOB, nodes=ranks // JOB.devices), folder / "prof")
            cost_of(*PROGRAM, "import", "c", folder / "prof", "--store", folder / "store")
            shutil.rmtree(folder / "prof")
            (folder / "whole").touch()
        yield folder / "store"


def median(costs):
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def costs_on(store):
    report = (*PROGRAM, "report", "c", "--store", store)
    first_reports = []
    for _ in range(REPEATS):
        shutil.rmtree(store / "captures/c" / FOLDER, ignore_errors=True)
        first_reports.append(cost_of(*report))
    findings = json.loads(subprocess.check_output([*report, "--json"]))["findings"]
    assert [(finding["kind"], finding["ranks"]) for finding in findings] == [("slow_rank", [SLOW_RANK])]
    second_reports = [cost_of(*report) for _ in range(REPEATS)]
    statuses = [cost_of(*PROGRAM, "status", "c", "--store", store) for _ in range(REPEATS)]
    return Costs(median(first_reports), median(second_reports), median(statuses))


def costs_of(ranks, kept_in):
    with store_of(ranks, kept_in) as store:
        return costs_on(store)


def show(cost):
    return f"{cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU)"


def growth(work, large, small, most):
    ratio = large.cpu_seconds / small.cpu_seconds
    row(work, show(large), show(small), f"{ratio:.1f}x", f"{most}x at most", ratio <= most)


def first_report(kept_in):
    small = costs_of(1_024, kept_in).first_report
    costs = costs_of(10_240, kept_in)
    large = costs.first_report
    row("first report on 10,240 ranks", show(large), target="20 s", met=large.seconds <= 20)
    row("the same, peak memory", f"{large.memory / 1e9:.1f} GB", target="2 GB", met=large.memory <= 2e9)
    growth("the same, against 1,024 ranks", large, small, most=12)
    row("second report on 10,240 ranks", show(costs.second_report))


def second_report(kept_in):
    small = costs_of(256, kept_in)
    large = costs_of(2_048, kept_in)
    growth("second report on 2,048 ranks, against 256", large.second_report, small.second_report, most=2)
    growth("status on 2,048 ranks, against 256", large.status, small.status, most=2)


def against_msprof_analyze(kept_in):
    peer = find_program("msprof-analyze")
    if not peer:
        absent("report on 512 ranks", "msprof-analyze is not on the PATH")
        return
    with scratch() as folder, store_of(512, kept_in) as store:
        costs = costs_on(store)
        cost_of(*PROGRAM, "export", "c", "--store", store, "--format", "ascend", "--out", folder / "ascend")
        theirs = cost_of(peer, "cluster", "-d", folder / "ascend", "-m", "all", "--force", cwd=folder)
        assert (folder / "ascend/cluster_analysis_output/cluster_communication.json").exists()
    for work, ours in (("first", costs.first_report), ("second", costs.second_report)):
        ratio = theirs.seconds / ours.seconds
        row(
            f"{work} report on 512 ranks",
            show(ours),
            f"msprof-analyze {show(theirs)}",
            f"{ratio:.0f}x",
            "60x",
            ratio >= 60,
        )
    row(
        "first report on 512 ranks, peak memory",
        f"{costs.first_report.memory / 1e6:.0f} MB",
        f"msprof-analyze {theirs.memory / 1e6:.0f} MB",
    )


def run(options):
    first_report(options.keep)
    second_report(options.keep)
    against_msprof_analyze(options.keep)
