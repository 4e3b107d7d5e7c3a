"""From files to queryable tables: `msprof-agent import`, as a whole process."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from statistics import median

from benchmarks.measure import absent, cost_of, row, scratch
from msprof_agent.job.tables import CaptureTables
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.rig import PROGRAM
from msprof_agent.simulate.run import simulate
from msprof_agent.store.layout import Store
from msprof_agent.store.status import read_status
from tests.support.needs import PROJECT

RECORDS_PER_STEP = 8 * 460
RELEASE_1_0 = "4873c7f"
COMPARED_RECORDS = 3_000_000
A3_MODE = "expanded+aicpu"
"""An A3 records so by default."""
HUAWEI_RECORDS = 2_000_000
TURNS = 3
"""Each of our imports in a comparison runs this often."""
MODES = (
    *("expanded", "solo", "aicpu", "aiv", "graph", "mc2", "950", "level0"),
    *("expanded+solo+aicpu", "expanded+graph+aiv", "expanded+graph+aicpu"),
)


def import_cost(folder, **options):
    shutil.rmtree(folder / "store", ignore_errors=True)
    return cost_of(*PROGRAM, "import", "c", folder / "prof", "--store", folder / "store", **options)


def stored_records(folder):
    status = read_status(Store.open(folder / "store"), "c")
    assert (status.verdict, status.queryable, status.undecoded) == ("complete", True, [])
    return status.records


def imported(folder, job):
    simulate(job, folder / "prof")
    cost = import_cost(folder)
    return stored_records(folder), cost


def simulate_records(folder, mode, records):
    """Write a job of eight ranks with about this many records."""
    few_steps = 20
    few_records, _ = imported(folder / "trial", Job(nodes=1, mode=mode, steps=few_steps))
    simulate(Job(nodes=1, mode=mode, steps=few_steps * records // few_records), folder / "prof")


def against_release_1_0():
    """That release comes from this repository's history, and runs on the same libraries."""
    command = ["git", "archive", RELEASE_1_0, "msprof_agent"]
    archive = subprocess.run(command, cwd=PROJECT, capture_output=True)
    if archive.returncode:
        absent("import against release 1.0", "this checkout lacks its commit")
        return
    with scratch() as folder, scratch() as release:
        subprocess.run(["tar", "x"], cwd=release, input=archive.stdout, check=True)
        simulate_records(folder, "host", COMPARED_RECORDS)
        turns = [(import_cost(folder, cwd=release), import_cost(folder)) for _ in range(TURNS)]
        records = stored_records(folder)
    theirs, ours = (min(cost.cpu_seconds for cost in costs) for costs in zip(*turns, strict=True))
    row(
        f"import of {records / 1e6:.1f} M records with HCCL run from the host, CPU time",
        f"{ours:.2f} s",
        f"release 1.0 {theirs:.2f} s",
        f"{ours / theirs:.2f}x",
        "1.1x at most",
        ours <= 1.1 * theirs,
    )


def nanoseconds_per_record(mode):
    with scratch() as folder:
        simulate_records(folder, mode, COMPARED_RECORDS)
        seconds = min(import_cost(folder).cpu_seconds for _ in range(TURNS))
        return 1e9 * seconds / stored_records(folder)


def by_mode():
    host = nanoseconds_per_record("host")
    for mode in MODES:
        own = nanoseconds_per_record(mode)
        row(
            f"import in the mode `{mode}`, CPU time for a record",
            f"{own:.0f} ns",
            f"`host` {host:.0f} ns",
            f"{own / host:.2f}x",
            "2x at most",
            own <= 2 * host,
        )


def tasks_by_huawei(run):
    """Return how many tasks their parser found in a run, and their total time."""
    logs = "".join(path.read_text() for path in run.glob("mindstudio_profiler_log/collection_*.log"))
    engine_starts = logs.count("Data will be parsed by msprof_analysis.so")
    assert engine_starts == 2, "the C++ engine must parse both the host and the device; is it built?"
    [path] = run.glob("device_*/sqlite/ascend_task.db")
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*), sum(duration) FROM AscendTask").fetchone()


def against_huawei(parser):
    """Their `import` is given all runs in one call, and must find the tasks and times that we do."""
    with scratch() as folder:
        simulate_records(folder, A3_MODE, HUAWEI_RECORDS)
        turns = [import_cost(folder) for _ in range(TURNS)]
        records = stored_records(folder)
        (folder / "runs").mkdir()
        runs = [run.rename(folder / "runs" / run.name) for run in list(folder.glob("prof/*/*/PROF_*"))]
        theirs = cost_of(sys.executable, parser, "import", "-dir", folder / "runs")
        tables = CaptureTables(Store.open(folder / "store"), "c")
        for run in runs:
            own = tables.execute("SELECT count(*), sum(end_ns - start_ns) FROM tasks WHERE run = ?", run.name)
            assert tasks_by_huawei(run) == own.fetchone()
    seconds = median(cost.seconds for cost in turns)
    cpu_seconds = median(cost.cpu_seconds for cost in turns)
    row(
        f"import of an HCCL job in the mode `{A3_MODE}`, {records / 1e6:.1f} M records",
        f"{seconds:.2f} s",
        f"Huawei's parser {theirs.seconds:.1f} s",
        f"{theirs.seconds / seconds:.1f}x",
        "20x",
        theirs.seconds >= 20 * seconds,
    )
    row(
        "the same, CPU time",
        f"{cpu_seconds:.2f} s",
        f"Huawei's parser {theirs.cpu_seconds:.1f} s",
        f"{theirs.cpu_seconds / cpu_seconds:.1f}x",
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
    against_release_1_0()
    by_mode()
    if options.huawei_parser:
        against_huawei(options.huawei_parser)
    else:
        absent("import of an HCCL job", "--huawei-parser was not given")


if __name__ == "__main__":
    # This one comparison takes a minute, and the others ten: python -m benchmarks.decoding PARSER
    against_huawei(sys.argv[1])
