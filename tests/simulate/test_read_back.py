"""What the simulator writes is read back as what it played."""

import numpy as np
import pytest

from msprof_agent.simulate.job import Job, Pauses
from msprof_agent.simulate.player import GAP_NS, Player
from tests.support.stores import Imported, simulated
from tests.support.traces import rows_of, write_trace

START = 10**18


@pytest.mark.parametrize(
    ("shape", "mode", "margin_ns"),
    [
        # From the host, a window runs from the first task to the last, without setting up and ending.
        ("fsdp", "expanded+graph", GAP_NS),
        ("pipeline", "expanded+solo+aicpu", 0),
        ("moe", "950+graph", 0),
        ("ddp", "expanded+aiv", 0),
    ],
)
def test_collectives_keep_their_windows(tmp_path, shape, mode, margin_ns):
    job = Job(shape=shape, mode=mode, devices=2, stages=1 + (shape == "pipeline"), steps=2, start_ns=START)
    played = [
        time
        for _, stages in Player(job).steps()
        for operation in stages[0]
        if operation.tasks
        for time in (operation.start[1] + margin_ns, operation.end[1] - margin_ns)
    ]
    store = simulated(tmp_path, job)
    found = store.column("SELECT unnest([start_ns, end_ns]) FROM collectives WHERE rank = 1")
    assert sorted(time - START for time in found) == pytest.approx(sorted(played), abs=21)


def test_framework_files_give_each_launch_its_step_and_operator(tmp_path):
    job = Job(nodes=1, devices=1, steps=3, layers=1, kernels=2, framework=True, pauses=Pauses(chance=1))
    store = simulated(tmp_path, job)
    launches = store.rows("SELECT step, operator FROM launches ORDER BY start_ns")
    assert [tuple(row.values()) for row in launches] == [
        (step, operator) for step in range(3) for operator in ("aten::matmul", "aten::flashattention")
    ]
    assert store.column("SELECT count(*) FROM host_ops WHERE kind = 'gc'") == [3]
    assert store.column("SELECT max(allocated_bytes) FROM memory") == [(8 << 30) + 2 * (16 << 20)]


def test_a_real_trace_keeps_the_length_of_every_operation(tmp_path):
    write_trace("ST", tmp_path / "prof", steps=slice(1, 3))
    store = Imported(tmp_path, tmp_path / "prof")
    rows = rows_of("ST")
    rows = rows.take(np.isin(rows["step"], np.unique(rows["step"])[1:3]))
    lengths = rows["end_ns"] - rows["start_ns"]
    for source, chosen in {
        "tasks WHERE kind = 'kernel'": rows["kind"] == "compute",
        "collectives": rows["kind"] != "compute",
    }.items():
        found = store.column(f"SELECT end_ns - start_ns FROM {source} ORDER BY 1")
        assert found == pytest.approx(sorted(lengths[chosen]), abs=20)
