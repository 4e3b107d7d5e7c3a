"""Hardware counters: real runs against Huawei's summaries, and the other sets on round numbers."""

import csv
import json
import shutil
import struct

import pytest

from msprof_agent.model.bounds import bound_of
from tests.readers.following import read_whole
from tests.support.needs import shared
from tests.support.stores import Imported

pytestmark = pytest.mark.whole_job

CYCLES = 1_650_000
"""A millisecond of the real 910B."""


@pytest.mark.parametrize(("chip", "pipe"), [("910b", "scalar"), ("310b", "scalar")])
def test_each_counter_of_a_real_kernel_is_huaweis_to_the_digits_printed(tmp_path, chip, pipe):
    [summary] = csv.DictReader(shared(f"data/cann8/{chip}/expected/op_summary.csv").open())
    names = list(summary)[list(summary).index("aicore_time(us)") :]
    rows = Imported(tmp_path, shared(f"data/cann8/{chip}")).rows(
        """SELECT counter, value, name, end_ns - start_ns AS ns
           FROM task_counters JOIN tasks USING (node, run, device_id, stream_id, task_id, start_ns)"""
    )
    ours = {row["counter"]: row["value"] for row in rows}
    assert {row["name"] for row in rows} == {summary["Op Name"]}
    assert sorted(ours) == sorted(names)
    for name in names:
        # That release rounded the cores' time to two digits before it took each pipe's share.
        digits = 0.005 if name.endswith("time(us)") else 0.0005
        assert ours[name] == pytest.approx(float(summary[name]), abs=digits), name
    assert bound_of(ours, rows[0]["ns"]).pipe == pipe


@pytest.fixture
def run(tmp_path):
    """The real 910B's run, whose one kernel has 40 blocks on 20 cube cores or 40 vector cores."""
    shutil.copytree(shared("data/cann8/910b"), tmp_path / "prof", copy_function=shutil.copyfile)
    return next(tmp_path.glob("prof/PROF*"))


def counted(run, metric_set, events, *records):
    settings = run / "device_0/sample.json"
    sample = json.loads(settings.read_text())
    for core in ("ai_core", "aiv"):
        sample |= {f"{core}_metrics": metric_set, f"{core}_profiling_events": events}
    settings.write_text(json.dumps(sample))
    file = run / "device_0/data/ffts_profile.data.0.slice_0"
    times = file.read_bytes()[112:128]
    file.write_bytes(b"".join(record + times for record in records))
    return dict(read_whole(run.parent).rows("task_counters", "counter", "value").keys())


def record(counts, function=40, subtask_word=0, core_word=0, cycles=CYCLES):
    counts = [*counts, *[0] * (8 - len(counts))]
    return struct.pack("<4H8x3H10xQ8x8Q", function, 0x6BD3, 2, 0, subtask_word, 0, core_word, cycles, *counts)


@pytest.mark.parametrize(
    ("metric_set", "events", "counts", "values"),
    [
        (
            "ArithmeticUtilization",
            "0x49,0x4a,0x4b,0x4c,0x4d,0x4e,0x4f",
            [CYCLES // 2, 1, 0, CYCLES // 4, CYCLES // 4],
            {"aic_mac_fp16_ratio": 0.5, "aiv_vec_fp16_ratio": 0.5, "aic_cube_fops": CYCLES * 4096 + 16384},
        ),
        ("ResourceConflictRatio", "0x64,0x65,0x66", [0, CYCLES // 10], {"aiv_vec_bank_cflt_ratio": 0.1}),
        ("Memory", "0x15,0x16,0x31,0x32,0xf,0x10,0x12,0x13", [2**23], {"aiv_ub_read_bw(GB/s)": 1000}),
        ("MemoryL0", "0x1b,0x1c,0x21,0x22,0x27,0x28,0x29,0x2a", [2**21], {"aic_l0a_read_bw(GB/s)": 1000}),
        (
            "MemoryUB",
            "0x10,0x13,0x37,0x38,0x3d,0x3e,0x43,0x44",
            [0, 0, 2**26],
            {"aiv_ub_read_bw_scalar(GB/s)": 1000},
        ),
        ("L2Cache", "0x500,0x502,0x504,0x506,0x508,0x50a", [7, 9], {"aic_write_cache_miss_allocate": 9}),
        (
            "MemoryAccess",
            "0x32,0x3d,0x3e,0x206,0x20c,0x50c,0x50d,0x50e",
            [48, 0, 0, 8, 0, 0, 8, 8],
            {"aic_GM_to_L1_datas(KB)": 10, "aic_read_main_memory_datas(KB)": 2, "aic_L0C_to_GM_datas(KB)": 0},
        ),
        ("Custom:0x49,0x8", "0x49,0x8", [3, 4], {"aic_r49": 3, "aiv_r8": 4}),
    ],
)
def test_each_other_set(run, metric_set, events, counts, values):
    ours = counted(run, metric_set, events, record(counts), record(counts, core_word=1 << 13))
    assert {name: ours[name] for name in values} == pytest.approx(values)


def test_a_kernel_on_both_kinds_of_core_adds_up_the_blocks_of_those_that_follow(run):
    mixed = {"subtask_word": 6, "core_word": 4 << 13}
    on_vector_core = {**mixed, "core_word": 4 << 13 | 1}
    ours = counted(
        run,
        "PipeUtilization",
        "0x8,0xa",
        record([0, CYCLES], **mixed),
        record([0, 5], function=41, **mixed),
        record([10], function=41, cycles=100, **on_vector_core),
        record([40], function=41, cycles=100, **on_vector_core),
    )
    assert (ours["aic_mac_ratio"], ours["aiv_vec_ratio"], ours["aiv_total_cycles"]) == (1, 0.25, 200)
    assert ours["aicore_time(us)"] == pytest.approx(1000 / 40 * 2)


def test_counts_that_overflowed_are_left_out(run):
    assert counted(run, "PipeUtilization", "0x8", record([1], subtask_word=0x400)) == {}


def test_the_cores_time_follows_the_frequency_of_the_moment(run):
    change = struct.pack("<IIQII", 1, 0, 1, 825, 0).ljust(888, b"\0")
    (run / "device_0/data/lpmFreqConv.data.0.slice_0").write_bytes(change)
    assert counted(run, "PipeUtilization", "0x8", record([]))["aicore_time(us)"] == pytest.approx(
        2000 / 40 * 2
    )
    assert list(read_whole(run.parent).rows("frequencies", "device_id", "mhz")) == [(0, 825)]
