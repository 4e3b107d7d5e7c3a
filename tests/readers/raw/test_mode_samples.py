"""A sample of each of today's modes, against what Huawei's parser made of the same bytes."""

import csv
import shutil
from collections import Counter
from decimal import Decimal

import pytest

from msprof_agent.model.runs import Capability
from tests.support.needs import shared
from tests.support.stores import Imported

pytestmark = pytest.mark.whole_job

MODES = ["expanded", "solo", "aicpu", "aiv", "graph", "mc2", "950"]
WITHIN_NS = 25
WALL_CLOCK_NS = 1_759_900_000_000_000_000
"""What the samples add to a monotonic time."""
LEVEL1_STREAMS = ("*.hccl_info.*", "*node_basic_info*", "aicpu.data*")
NO_PEER = "4294967295"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    imported = {}

    def of_mode(mode):
        if mode not in imported:
            imported[mode] = Imported(tmp_path_factory.mktemp(mode), shared(f"data/modes/{mode}/runs"))
        return imported[mode]

    return of_mode


def expected(mode, rank, table):
    return list(csv.DictReader(shared(f"data/modes/{mode}/expected/rank{rank}/{table}.csv").open()))


def summary_span(row):
    start = int(Decimal(row["Task Start Time(us)"].strip()) * 1000)
    return start, start + int(Decimal(row["Task Duration(us)"]) * 1000)


def table_span(row):
    start = int(Decimal(row["timestamp"])) + WALL_CLOCK_NS
    return start, start + int(Decimal(row["duration"]))


def assert_same_spans(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for row, (start, end) in zip(ours, theirs, strict=True):
        assert abs(row["start_ns"] - start) <= WITHIN_NS
        assert abs(row["end_ns"] - end) <= WITHIN_NS


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_each_collective_has_huaweis_window(sample, mode, rank):
    theirs = [
        summary_span(row) for row in expected(mode, rank, "op_summary") if row["Op Name"].startswith("hcom_")
    ]
    if mode == "mc2":
        theirs = [table_span(row) for row in expected(mode, rank, "KfcOP")]
    ours = sample(mode).rows(f"SELECT * FROM collectives WHERE rank = {rank} ORDER BY seq")
    assert_same_spans(ours, sorted(theirs))
    assert [row["seq"] for row in ours] == list(range(len(theirs)))


@pytest.mark.parametrize(
    ("mode", "lacking"),
    [
        *((mode, LEVEL1_STREAMS) for mode in ("expanded", "solo", "aicpu", "aiv", "graph", "950")),
        ("graph", ("unaging.api_event*", "*_dic*", "end_info*")),
    ],
)
def test_the_windows_are_the_same_at_level0_and_before_a_graphs_launches_are_written(
    sample, tmp_path, mode, lacking
):
    shutil.copytree(
        shared(f"data/modes/{mode}/runs"), tmp_path / "prof", ignore=shutil.ignore_patterns(*lacking)
    )
    windows = "SELECT group_id, seq, rank, start_ns, end_ns FROM collectives ORDER BY ALL"
    assert Imported(tmp_path, tmp_path / "prof").rows(windows) == sample(mode).rows(windows)


@pytest.mark.parametrize("mode", MODES)
def test_each_kernel_has_huaweis_name_ids_and_times(sample, mode):
    theirs = [row for row in expected(mode, 0, "op_summary") if row["Task Type"] == "AI_CORE"]
    ours = sample(mode).rows("SELECT * FROM tasks WHERE device_id = 0 AND kind = 'kernel' ORDER BY start_ns")
    assert_same_spans(ours, list(map(summary_span, theirs)))
    assert [
        (row["name"], row["core"], row["stream_id"], row["task_id"], row["input_shapes"]) for row in ours
    ] == [
        (row["Op Name"], "AI_CORE", int(row["Stream ID"]), int(row["Task ID"]), shapes(row)) for row in theirs
    ]


def shapes(row):
    return None if row["Input Shapes"] == "N/A" else row["Input Shapes"].strip('"')


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_each_hccl_task_has_huaweis_times_plane_peer_and_bytes(sample, mode, rank):
    on_aicpu = mode in ("aicpu", "950")
    theirs = expected(mode, rank, "KfcTask" if on_aicpu or mode == "mc2" else "HCCLTaskSingleDevice")
    if on_aicpu:
        # Huawei counts the head task, which is the one on the main stream that is no master.
        theirs = [row for row in theirs if (row["plane_id"], row["is_master"]) != ("1", "0")]
    theirs.sort(key=table_span)
    ours = sample(mode).rows(f"SELECT * FROM hccl_tasks WHERE rank = {rank} ORDER BY start_ns, end_ns")
    assert_same_spans(ours, list(map(table_span, theirs)))
    for our, their in zip(ours, theirs, strict=True):
        peer = None if their["remote_rank"] == NO_PEER else int(their["remote_rank"])
        assert (our["name"], our["peer_rank"], our["bytes"]) == (their["hccl_name"], peer, int(their["size"]))
        assert (our["stream_id"], our["task_id"]) == (int(their["stream_id"]), int(their["task_id"]))
        assert our["plane_id"] == int(their["plane_id"]) - on_aicpu


@pytest.mark.parametrize(
    ("mode", "modes", "has_links"),
    [
        ("expanded", {"expanded", "host"}, True),
        ("solo", {"solo", "host"}, True),
        ("aicpu", {"aicpu"}, True),
        ("aiv", {"aiv"}, False),
        ("graph", {"graph", "host"}, True),
        ("mc2", {"mc2"}, True),
        ("950", {"950", "aicpu"}, True),
    ],
)
def test_a_run_says_how_it_was_recorded_and_what_it_provides(sample, mode, modes, has_links):
    store = sample(mode)
    assert store.status.undecoded == []
    for _, run in store.tables().runs:
        assert set(run.modes) == modes
        assert run.provides >= {Capability.KERNELS, Capability.LAUNCHES, Capability.COLLECTIVES}
        assert (Capability.LINKS in run.provides) == has_links
        assert bool(run.limitations) == (mode in ("aiv", "mc2"))


def test_what_an_aiv_kernel_does_not_record_is_null(sample):
    store = sample("aiv")
    assert store.rows(
        "SELECT DISTINCT transit_ns, wait_ns FROM (FROM collectives UNION ALL BY NAME FROM planes)"
    ) == [{"transit_ns": None, "wait_ns": None}]
    assert store.rows("SELECT * FROM links") == []


def test_neither_the_head_task_nor_the_hosts_wait_counts_as_wait(sample):
    [first] = sample("aicpu").rows("SELECT wait_ns, transit_ns FROM collectives WHERE rank = 0 AND seq = 0")
    assert first == {"wait_ns": 4_171_140 + 19_080, "transit_ns": 453_180}


def test_a_replayed_task_was_launched_by_its_replay(sample):
    store = sample("graph")
    replays = store.column(
        "SELECT time_ns FROM task_track WHERE task_type = 'MODEL_EXECUTE' AND device_id = 0"
    )
    launched = store.column("SELECT launch_ns FROM tasks WHERE model_id = 7 AND device_id = 0")
    assert Counter(launched) == dict.fromkeys(replays, 6)
    assert store.rows("SELECT * FROM api_calls") == []
