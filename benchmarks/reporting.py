"""How the report grows with the ranks, and how it compares with msprof-analyze on our export of one job.

The job runs in the default mode of an A3, with 16 devices on a node and 200 collectives on each rank.
Its largest size needs about 50 GB of scratch space.
"""

import shutil
from dataclasses import dataclass

from benchmarks.measure import Cost, absent, cost_of, row, scratch
from msprof_agent.job.cache import FOLDER
from msprof_agent.protocol.requests import Export
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.rig import PROGRAM
from tests.support.needs import find_program
from tests.support.stores import simulated

DEVICES = 16
REPEATS = 3


@dataclass
class Costs:
    """What the commands cost on one store. Each figure is the median of the repeats."""

    first_report: Cost
    second_report: Cost
    status: Cost


def store_of(folder, ranks):
    job = Job(
        nodes=ranks // DEVICES,
        devices=DEVICES,
        tensor_parallel=4,
        mode="expanded+aicpu",
        steps=40,
        kernels=1,
        slow_ranks=(SlowRank(13),),
        clock_skew_ns=3_000_000,
    )
    store = simulated(folder, job)
    shutil.rmtree(folder / "prof-c")
    return store


def median(costs):
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def costs_on(store):
    first_reports = []
    for _ in range(REPEATS):
        shutil.rmtree(store.root / "captures/c" / FOLDER, ignore_errors=True)
        first_reports.append(cost_of(*PROGRAM, "report", "c", "--store", store.root))
    assert store.causes() == [("slow_rank", [13])]
    second_reports = [cost_of(*PROGRAM, "report", "c", "--store", store.root) for _ in range(REPEATS)]
    statuses = [cost_of(*PROGRAM, "status", "c", "--store", store.root) for _ in range(REPEATS)]
    return Costs(median(first_reports), median(second_reports), median(statuses))


def costs_of(ranks):
    with scratch() as folder:
        return costs_on(store_of(folder, ranks))


def show(cost):
    return f"{cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU)"


def growth(work, large, small, most):
    ratio = large.cpu_seconds / small.cpu_seconds
    row(work, show(large), show(small), f"{ratio:.1f}x", f"{most}x at most", ratio <= most)


def first_report():
    small = costs_of(1_024).first_report
    large = costs_of(10_240).first_report
    row("first report on 10,240 ranks", show(large), target="20 s", met=large.seconds <= 20)
    row("the same, peak memory", f"{large.memory / 1e9:.1f} GB", target="2 GB", met=large.memory <= 2e9)
    growth("the same, against 1,024 ranks", large, small, most=12)


def second_report():
    small = costs_of(256)
    large = costs_of(2_048)
    growth("second report on 2,048 ranks, against 256", large.second_report, small.second_report, most=2)
    growth("status on 2,048 ranks, against 256", large.status, small.status, most=2)


def against_msprof_analyze():
    peer = find_program("msprof-analyze")
    if not peer:
        absent("report on 512 ranks", "msprof-analyze is not on the PATH")
        return
    with scratch() as folder:
        store = store_of(folder, 512)
        costs = costs_on(store)
        store.service.export("c", Export("ascend"), folder / "ascend")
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


def run(_options):
    first_report()
    second_report()
    against_msprof_analyze()
