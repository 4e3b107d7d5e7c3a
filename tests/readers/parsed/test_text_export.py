"""A text export becomes the model's tables, also after a spreadsheet or an editor has saved it."""

import json
import re

import pytest

from msprof_agent.readers.parsed import summaries, text_export
from tests.support import parsed_files
from tests.support.parsed_files import GROUP, GROUP_ID, as_text, at, kernel_details, write_text_export
from tests.support.readings import ReadRun

KERNELS = [("MatMul1", 3, at(100), at(400)), ("Relu1", 3, at(800), at(900) + 500)]


def read(tmp_path, **files):
    return ReadRun(write_text_export(tmp_path, **files))


def kernels(run):
    return run.rows("tasks", "name", "device_id", "start_ns", "end_ns")


def test_the_files_of_an_export_complete_each_other(tmp_path):
    run = read(
        tmp_path,
        kernel_details_csv=kernel_details(),
        communication_json="\ufeff" + parsed_files.communication(),
        communication_matrix_json=parsed_files.communication_matrix(total_megabytes=10),
    )
    assert kernels(run) == KERNELS
    assert run.rows("task_counters", "start_ns", "counter", "value") == [(at(100), "aic_mac_ratio", 0.75)]
    assert run.rows("step_marks", "step", "start_ns", "on_device") == [(7, at(100), True)]
    assert run.rows("rank_members", "group_hash", "local_rank") == [(int(GROUP_ID), 0)]
    assert run.rows("rank_ops", "start_ns", "bytes", "transit_ns") == [(at(300), 4_000_000, None)]
    assert run.rows("rank_links", "own_seq", "bytes", "transit_ns") == [
        (0, 4_000_000, 200_000),
        (None, 6_000_000, 300_000),
    ]


def test_a_group_that_is_named_by_three_digits_is_found_among_the_listed_ones(tmp_path):
    run = read(tmp_path, kernel_details_csv=kernel_details())
    assert run.rows("rank_members", "group_hash") == [(97,)]
    assert "the identity of groups" in [limitation.untested for limitation in run.info.limitations]
    metadata = {"parallel_group_info": {GROUP: {"global_ranks": [0, 1]}}}
    (tmp_path / "profiler_metadata.json").write_text(json.dumps(metadata))
    assert ReadRun(tmp_path).rows("rank_members", "group_hash") == [(int(GROUP_ID),)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + kernel_details().replace("\n", "\r\n"),
        kernel_details(";").replace(".", ","),
        "Rank 2,,\n\n" + kernel_details() + ",,,,,,,,,\n\n",
        kernel_details().replace("Start Time(us)", " start time (us)").replace("\t", ""),
    ],
    ids=["windows", "decimal commas", "title and empty rows", "retyped header"],
)
def test_a_csv_that_was_saved_again_reads_the_same(tmp_path, text):
    assert kernels(read(tmp_path, kernel_details_csv=text)) == KERNELS


@pytest.mark.parametrize(
    ("heading", "counter"),
    [
        ("aic_mac_ratio", "aic_mac_ratio"),
        ("Aic Mac Ratio", "aic_mac_ratio"),
        ("mte2 exe time (us)", "mte2_exe_time(us)"),
        ("cube utilization(%)", "cube_utilization(%)"),
        ("main mem read bw(GB/s)", "main_mem_read_bw(GB/s)"),
        ("a_counter_of_a_later_release", "a_counter_of_a_later_release"),
        *((heading, None) for heading in ("Device_id", "Mix Block Dim", "Wait Time(us)", "Context ID", "")),
    ],
)
def test_a_counter_is_known_by_its_heading_even_with_spaces_for_underscores(heading, counter):
    assert text_export.counter_name(heading) == counter


def test_a_counter_whose_heading_was_retyped_keeps_its_values(tmp_path):
    run = read(tmp_path, kernel_details_csv=kernel_details().replace("aic_mac_ratio", "aic mac ratio"))
    assert run.rows("task_counters", "counter", "value") == [("aic_mac_ratio", 0.75)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (re.sub(r"\d{16}\.123\t", "1.76E+15", kernel_details()), "lost their precision"),
        (re.sub(r"\.123\t", "", kernel_details()), "lost their precision"),
        (kernel_details()[:-30], "Line: 4"),
        (kernel_details().replace("300.0", "soon"), "soon"),
        ("a,b\n1,2\n", "no header with Name"),
    ],
    ids=["exponent", "rounded", "cut", "not a number", "another file"],
)
def test_a_bad_csv_is_refused_with_its_cause_and_the_other_files_are_read(tmp_path, text, cause):
    run = read(tmp_path, kernel_details_csv=text, communication_json=parsed_files.communication())
    assert cause in run.problems["kernel_details.csv"]
    assert (kernels(run), run.rows("rank_ops", "op_name")) == ([], [("hcom_allReduce_",)])


@pytest.mark.parametrize("name", ["communication_json", "communication_matrix_json", "trace_view_json"])
def test_a_cut_json_file_is_named_and_the_kernels_are_read(tmp_path, name):
    run = read(tmp_path, kernel_details_csv=kernel_details(), **{name: '[{"name": "a", "ph": "X"}, {"na'})
    assert [cause[:20] for cause in run.problems.values()] == ["it is cut or damaged"]
    assert kernels(run) == KERNELS


def test_a_list_past_the_limit_is_left_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "MAX_JSON_BYTES", 100)
    run = read(tmp_path, communication_json=parsed_files.communication())
    assert "at most 100 B are read" in run.problems["communication.json"]


@pytest.mark.parametrize("with_list", [True, False])
def test_the_timeline_adds_launches_and_other_tasks_and_no_kernel_counts_twice(tmp_path, with_list):
    def span(pid, name, start, **args):
        return {"ph": "X", "pid": pid, "tid": 2, "name": name, "ts": as_text(start), "dur": 5, "args": args}

    events = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "CANN"}},
        {"ph": "M", "name": "process_name", "pid": 2, "args": {"name": "Ascend Hardware"}},
        span(1, "Node@launch", 50, connection_id=10, level="node", item_id="MatMul1"),
        span(2, "MatMul1", 100, connection_id=10, **{"Task Type": "AI_CORE"}),
        span(2, "EVENT_WAIT", 400, **{"Task Type": "EVENT_WAIT_SQE"}),
        span(2, "Relu1", 800, **{"Task Type": "AI_VECTOR_CORE"}),
    ]
    files = {"kernel_details_csv": kernel_details()} if with_list else {}
    run = read(tmp_path, trace_view_json=json.dumps(events), **files)
    assert run.rows("tasks", "name", "kind", "launch_ns") == [
        ("EVENT_WAIT", "wait", None),
        ("MatMul1", "kernel", at(50)),
        ("Relu1", "kernel", None),
    ]


def test_msprofs_latest_export_is_read_with_all_its_slices(tmp_path):
    header, *rows = kernel_details().replace("Start Time", "Task Start Time").splitlines(keepends=True)
    output = tmp_path / "PROF_1/mindstudio_profiler_output"
    output.mkdir(parents=True)
    (output / "op_summary_20250101000000.csv").write_text(header + rows[0])
    (output / "op_summary_slice_0_20250102000000.csv").write_text(header + rows[0])
    (output / "op_summary_slice_1_20250102000000.csv").write_text(header + rows[2])
    assert kernels(ReadRun(tmp_path)) == KERNELS
