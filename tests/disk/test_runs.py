"""What counts as a run, and which files belong to it."""

import pytest

from msprof_agent.disk.runs import Tree
from tests.support.cluster import plant

RAW = "device_0/data/stars_soc.data.0.slice_0"
OUTPUT = "ASCEND_PROFILER_OUTPUT"


def tree_of(folder, *paths):
    plant(dict.fromkeys(paths, b"x"), folder)
    return Tree(folder)


@pytest.mark.parametrize(
    ("paths", "runs"),
    [
        ([f"JOB_4711/a/{RAW}", f"JOB_4711/b/{RAW}"], ["JOB_4711/a", "JOB_4711/b"]),
        (["PROF_notes/readme.txt", "JOB1/log/out.txt"], []),
        ([f"mindstudio_profiler_runs/sqlite/run/{RAW}"], ["mindstudio_profiler_runs/sqlite/run"]),
        ([f"host/run/{RAW}"], ["host/run"]),
        (["run/host/start_info"], ["run"]),
        (["old/data/Framework.step_info.0.slice_0"], ["old"]),
        (["stray.slice_0", f"run/{RAW}"], ["", "run"]),
        (["rank/device_1/ab12/producer.json", "rank/device_1/cd34/records.slice_0"], ["rank"]),
        ([f"run/{RAW}", f"__MACOSX/run/{RAW}", "other/._x.slice_0"], ["run"]),
        ([f"w/run/{RAW}", f"w/{OUTPUT}/kernel_details.csv"], ["w/run"]),
        (["w/run/host/start_info", f"w/{OUTPUT}/kernel_details.csv"], ["w"]),
        (["w/mindstudio_profiler_output/op_summary_1.csv", "w/msprof_1.db"], ["w"]),
        (
            ["msprof_1.db", "ascend_pytorch_profiler_1.db", "mlflow.db"],
            ["ascend_pytorch_profiler_1.db", "msprof_1.db"],
        ),
        (["cluster_analysis_output/cluster_analysis.db"], ["cluster_analysis_output/cluster_analysis.db"]),
        (["cluster_analysis_output/cluster_analysis.db", f"w/{OUTPUT}/communication.json"], ["w"]),
    ],
)
def test_a_folder_is_a_run_by_what_it_holds(tmp_path, paths, runs):
    assert tree_of(tmp_path, *paths).runs() == runs


def test_the_files_of_a_worker_belong_to_its_run(tmp_path):
    worker = ["w/profiler_info_3.json", "w/FRAMEWORK/torch.op_range"]
    parsed = ["w/run/msprof_1.db", f"w/{OUTPUT}/kernel_details.csv"]
    left = ["w/run/device_0/sqlite/a.db", f"w/{OUTPUT}/trace_view.json"]
    files = tree_of(tmp_path, f"w/run/{RAW}", "w/checkpoint.pt", *worker, *parsed, *left).files_of("w/run")
    assert (files.raw, files.worker, files.parsed) == ([f"w/run/{RAW}"], worker, parsed)
    assert files.left == ["w/run/device_0/sqlite", f"w/{OUTPUT}/trace_view.json"]
    assert not files.is_parsed


def test_a_worker_with_the_frameworks_records_alone_is_noticed(tmp_path):
    tree = tree_of(tmp_path, "w/FRAMEWORK/torch.op_range")
    assert (tree.runs(), tree.orphans) == ([], ["w"])


def test_a_folder_past_the_depth_limit_is_reported(tmp_path):
    plant({f"{'a/' * 40}{RAW}": b"x"}, tmp_path)
    errors = []
    assert Tree(tmp_path, errors.append).runs() == []
    assert [error.strerror for error in errors] == ["it lies more than 32 folders deep"]
