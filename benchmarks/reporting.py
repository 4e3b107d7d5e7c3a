"""The report on a large job, against msprof-analyze on our export of the same job."""

from benchmarks.measure import absent, cost_of, row, scratch
from msprof_agent.protocol.requests import Export
from msprof_agent.simulate.job import Job, SlowRank
from msprof_agent.simulate.rig import PROGRAM
from tests.support.needs import find_program
from tests.support.stores import simulated


def reported(folder, nodes):
    """Each rank has 200 collectives."""
    store = simulated(folder, Job(nodes=nodes, steps=40, kernels=1, slow_ranks=(SlowRank(13),)))
    assert store.causes() == [("slow_rank", [13])]
    costs = [cost_of(*PROGRAM, "report", "c", "--store", store.root) for _ in range(3)]
    return store, sorted(costs, key=lambda cost: cost.seconds)[1]


def run(_options):
    with scratch() as folder:
        _, small = reported(folder, nodes=6)
    with scratch() as folder:
        store, ours = reported(folder, nodes=64)
        row(
            "report, 512 ranks against 48",
            f"{ours.seconds:.1f} s",
            f"{small.seconds:.1f} s",
            f"{ours.seconds / small.seconds:.1f}x",
            "10.7x at most",
            ours.seconds <= small.seconds * 64 / 6,
        )
        if not (peer := find_program("msprof-analyze")):
            return absent("report on 512 ranks", "msprof-analyze is not on the PATH")
        store.service.export("c", Export("ascend"), folder / "ascend")
        theirs = cost_of(peer, "cluster", "-d", folder / "ascend", "-m", "all", "--force", cwd=folder)
        assert (folder / "ascend/cluster_analysis_output/cluster_communication.json").exists()
    ratio = theirs.seconds / ours.seconds
    row(
        "report on 512 ranks, 200 collectives each",
        f"{ours.seconds:.1f} s",
        f"msprof-analyze {theirs.seconds:.1f} s",
        f"{ratio:.0f}x",
        "20x",
        ratio >= 20,
    )
    return row(
        "the same, peak memory",
        f"{ours.memory / 1e6:.0f} MB",
        f"{theirs.memory / 1e6:.0f} MB",
        target="less",
        met=ours.memory < theirs.memory,
    )
