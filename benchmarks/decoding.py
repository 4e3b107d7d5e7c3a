"""From files to queryable tables: `msprof-agent import`, as a whole process."""

import sqlite3
import sys
from contextlib import closing

from benchmarks.measure import absent, cost_of, row, scratch
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.rig import PROGRAM
from msprof_agent.simulate.run import simulate
from msprof_agent.store.layout import Store
from tests.support.stores import Imported

RECORDS_PER_STEP = 8 * 460


def imported(folder, job):
    simulate(job, folder / "prof")
    cost = cost_of(*PROGRAM, "import", "c", folder / "prof", "--store", folder / "store")
    status = Store.open(folder / "store").status("c")
    assert (status.verdict, status.queryable, status.undecoded) == ("complete", True, [])
    return status.records, cost


def against_huawei(parser):
    """Their `import` is given each run in turn, and must find the HCCL tasks and times that we do."""
    with scratch() as folder:
        records, ours = imported(folder, Job(nodes=1, steps=1_000_000 // RECORDS_PER_STEP * 2))
        runs = sorted(folder.glob("prof/*/*/PROF_*"))
        seconds = sum(cost_of(sys.executable, parser, "import", "-dir", run).seconds for run in runs)
        with closing(sqlite3.connect(next(runs[0].rglob("hccl_single_device.db")))) as database:
            [(tasks, total)] = database.execute("SELECT count(*), sum(duration) FROM HCCLTaskSingleDevice")
        [own] = Imported(folder, folder / "prof").rows(
            "SELECT count(*) AS n, sum(end_ns - start_ns) AS ns FROM hccl_tasks WHERE rank = 0"
        )
        assert (tasks, round(total / own["ns"], 4)) == (own["n"], 1), (tasks, total, own)
    ratio = seconds / ours.seconds
    row(
        f"import of an HCCL job, {records / 1e6:.1f} M records",
        f"{ours.seconds:.1f} s",
        f"Huawei's parser {seconds:.1f} s",
        f"{ratio:.1f}x",
        "10x",
        ratio >= 10,
    )


def run(options):
    costs = []
    for millions in (1, 10):
        with scratch() as folder:
            records, cost = imported(folder, Job(nodes=1, steps=millions * 10**6 // RECORDS_PER_STEP + 1))
            again = cost_of(*PROGRAM, "rebuild", "c", "--store", folder / "store")
        for work, spent in (
            ("files to tables (`rebuild`)", again),
            ("with the copy into the store (`import`)", cost),
        ):
            rate = records / spent.cpu_seconds
            row(
                f"{work}, {records / 1e6:.1f} M records, per CPU-second",
                f"{rate / 1e6:.2f} M",
                target="1 M",
                met=rate >= 1e6,
            )
        row("the same, peak memory", f"{cost.memory / 1e6:.0f} MB", target="1 GB", met=cost.memory < 1e9)
        costs.append(cost.seconds)
    row(
        "import of ten times the records",
        f"{costs[1]:.1f} s",
        f"{costs[0]:.1f} s",
        f"{costs[1] / costs[0]:.1f}x",
        "10x at most",
        costs[1] <= 10 * costs[0],
    )
    if options.huawei_parser:
        against_huawei(options.huawei_parser)
    else:
        absent("import of an HCCL job", "--huawei-parser was not given")
