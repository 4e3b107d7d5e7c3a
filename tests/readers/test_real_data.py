"""Real runs, against what Huawei's and MindSpore's own parsers made of them."""

import csv
import json
import shutil
from decimal import Decimal

import pytest

from tests.support.cluster import cli
from tests.support.needs import shared
from tests.support.stores import Imported


def expected(path):
    return list(csv.DictReader(shared(f"data/{path}").read_text().splitlines()))


def nanoseconds(microseconds):
    return int(Decimal(microseconds.strip()) * 1000)


def test_mindspore_operator_names(tmp_path):
    store = Imported(tmp_path, shared("data/cann5-mindspore/runs"))
    names = json.loads(shared("data/cann5-mindspore/expected/task_id_full_op_name.json").read_text())
    assert len(names) == 120
    assert {f"{t['stream_id']}_{t['task_id']}": t["name"] for t in store.rows("SELECT * FROM tasks")} == names
    assert store.column("SELECT count(*) FROM ge_tensor UNION ALL SELECT count(*) FROM ge_step") == [226, 5]


def test_mindspore_aicpu_numbers(tmp_path):
    store = Imported(tmp_path, shared("data/cann5-mindspore/runs"))
    lines = (
        shared("data/cann5-mindspore/expected/output_data_preprocess_aicpu_0.txt").read_text().splitlines()
    )
    theirs = [[float(number) for number in line.split()[2:]] for line in lines[1:] if line[0].isdigit()]
    ours = store.rows(
        """SELECT total_time / 1000, dispatch_time / 1000, (run_end_time - run_start_time) / 1000,
                  run_start_tick / 100, run_end_tick / 100 FROM aicpu ORDER BY run_start_tick"""
    )
    assert len(theirs) == 40
    assert [list(row.values()) for row in ours] == [
        pytest.approx(row, abs=1e-4) for row in sorted(theirs, key=lambda r: r[3])
    ]
    assert store.rows("SELECT DISTINCT device_id, file_device_id FROM aicpu") == [
        {"device_id": 1, "file_device_id": 0}
    ]


@pytest.mark.parametrize(("chip", "start_within_ns"), [("910b", 100), ("310b", 5000)])
def test_tasks_agree_with_huaweis_parser(tmp_path, chip, start_within_ns):
    store = Imported(tmp_path, shared(f"data/cann8/{chip}"))
    tasks = {
        (str(task["stream_id"]), str(task["task_id"])): task for task in store.rows("SELECT * FROM tasks")
    }
    timed = expected(f"cann8/{chip}/expected/task_time.csv")
    assert (store.status.verdict, len(tasks)) == ("complete", len(timed))
    for theirs in timed:
        ours = tasks[theirs["stream_id"], theirs["task_id"]]
        assert abs(ours["end_ns"] - ours["start_ns"] - nanoseconds(theirs["task_time(us)"])) <= 25
        assert abs(ours["start_ns"] - nanoseconds(theirs["task_start(us)"])) <= start_within_ns
    [theirs] = expected(f"cann8/{chip}/expected/op_summary.csv")
    ours = tasks[theirs["Stream ID"], theirs["Task ID"]]
    assert (ours["name"], ours["op_type"], ours["block_dims"]) == (
        theirs["Op Name"],
        theirs["OP Type"],
        int(theirs["Block Dim"]),
    )
    for column in ("Input Shapes", "Input Data Types", "Output Shapes", "Output Data Types"):
        assert (ours[column.lower().replace(" ", "_")] or "N/A") == theirs[column].strip('"')
    assert store.report()["operators"][0]["name"] == theirs["OP Type"]


@pytest.mark.parametrize("chip", ["910b", "310b"])
def test_api_counts_and_totals_agree_with_huaweis_parser(tmp_path, chip):
    rows = Imported(tmp_path, shared(f"data/cann8/{chip}")).rows(
        """SELECT level, name, count(*) AS n, sum(end_ns - start_ns) AS ns FROM api_calls
           WHERE start_ns NOT NULL GROUP BY ALL"""
    )
    ours = {(row["level"], row["name"]): row for row in rows}
    theirs = [
        row
        for row in expected(f"cann8/{chip}/expected/api_statistic.csv")
        if row["API Name"] != "aclrtSetDevice"
    ]
    assert len(ours) == len(theirs)
    for row in theirs:
        assert ours[row["Level"], row["API Name"]]["n"] == int(row["Count"])
        assert abs(ours[row["Level"], row["API Name"]]["ns"] - nanoseconds(row["Time(us)"])) <= 25


def test_a_run_that_died_decodes_and_is_cut(tmp_path):
    store = Imported(tmp_path, shared("data/cann8/310b-unfinished"))
    assert (store.status.verdict, store.column("SELECT count(*) FROM api_calls")) == ("cut", [1440 // 40])
    assert any("no type_info_dic" in found.cause for found in store.status.undecoded)


def test_the_older_text_format_is_named_and_stops_no_other_run(tmp_path):
    store = Imported(tmp_path, shared("data/cann5-mindspore"))
    [found] = [found for found in store.status.undecoded if "text format" in found.cause]
    assert (found.source.endswith("AICPU.0.slice_0"), found.start, found.end) == (True, 0, 968)
    assert store.column("SELECT count(*) FROM aicpu") == [40]


def test_kernel_marks_of_a_real_simulator_log(tmp_path):
    marks = Imported(tmp_path, shared("data/kernel-simulator")).rows(
        "SELECT core, trace_id, start_tick, end_tick FROM kernel_marks"
    )
    assert [tuple(mark.values()) for mark in marks] == [("core0.veccore0", 1, 11746, 14010)]


def test_two_real_ranks_are_not_blamed_and_both_waited_for_rank_4(tmp_path):
    store = Imported(tmp_path, shared("data/hccl-2rank/runs"))
    assert store.causes() == [("missing_rank", [2, 3, 4, 5, 6, 7])]
    assert store.report()["notes"][0].startswith("ranks 0-1 waited up to 86.4 ms for rank 4")
    assert store.column("SELECT waited_for FROM collectives WHERE seq = 0") == [4, 4]
    late = store.column("SELECT late_ns FROM collectives WHERE seq = 0 ORDER BY rank")
    assert late == [pytest.approx(1736414119678212551 - 1736414119671979926, abs=500), 0]


def test_ranks_come_from_the_largest_group_when_no_file_states_them(tmp_path):
    shutil.copytree(
        shared("data/hccl-2rank/runs"), tmp_path / "runs", ignore=shutil.ignore_patterns("profiler_info*")
    )
    store = Imported(tmp_path, tmp_path / "runs")
    assert store.column("SELECT rank FROM ranks ORDER BY device_id") == [0, 1]
    assert not [note for note in store.report()["notes"] if "assumed" in note]


def test_inspect_prints_real_records_of_both_formats():
    [track] = shared("data/cann8/910b").rglob("*task_track.slice_0")
    [found] = json.loads(cli("inspect", track, "--json", "--limit", 2).stdout)
    assert (found["records"], found["bad"], len(found["shown"])) == (512 // 64, [], 2)
    shown = cli("inspect", shared("data/cann5-mindspore")).stdout
    assert "loss_scaling_manager-DynamicLossScaleUpdateCell/Add-op123" in shown
    assert "text format that came before" in shown
    assert "end_tick=14010" in cli("inspect", shared("data/kernel-simulator")).stdout
