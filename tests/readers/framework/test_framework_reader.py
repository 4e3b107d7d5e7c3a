"""`FRAMEWORK/` becomes operators, steps, handovers and memory, however its bytes arrive."""

import json

import pytest

from msprof_agent.model.runs import Capability
from msprof_agent.readers.framework.queue import MAX_WAITING, QueuePairing
from msprof_agent.readers.framework.records import QueueMark
from tests.support import framework_files as torch
from tests.support.framework_files import EPOCH_NS, worker_files, write_files
from tests.support.readings import ReadRun
from tests.support.stores import Imported

# Step 7 asks for a matmul whose launch is made only during step 8.
FRAMEWORK = {
    "op_range": torch.operator("empty_tensor", 2110, 2130)
    + torch.operator("aten::mm", 2100, 2200, shapes="2,3;3,4")
    + torch.operator("aten::linear", 2050, 2400)
    + torch.operator("ProfilerStep#7", 2000, 3000)
    + torch.operator("aten::relu", 3100, 3200)
    + torch.operator("ProfilerStep#8", 3000, 4000),
    "op_mark": torch.handover(41, put=(2150, 2160), taken=(3300, 3400)),
    "memory_usage": torch.memory(2120, 0xA0, 100, 100)
    + torch.memory(2300, 0xB0, 50, 150)
    + torch.memory(2350, 0xC0, 999, 999, component=1)
    + torch.memory(2360, 0xD0, 999, 999, device_type=0)
    + torch.memory(2500, 0xA0, -100, 50)
    + torch.memory(3150, 0xA0, 70, 120, old_layout=True),
    "gc_record": torch.collection(3500, 3900),
}
TABLES = {
    "host_ops": ("name", "kind", "start_ns", "end_ns", "thread_id", "input_shapes"),
    "step_marks": ("step", "start_ns", "end_ns", "on_device"),
    "handovers": ("start_ns", "end_ns", "requested_ns", "requester_id"),
    "memory": ("time_ns", "device_id", "allocated_bytes", "reserved_bytes"),
    "memory_events": ("time_ns", "address", "bytes"),
}


def read(tmp_path, framework=FRAMEWORK, **options):
    return ReadRun(write_files(tmp_path, worker_files(framework, **options)))


def all_rows(run):
    return {table: run.rows(table, *columns) for table, columns in TABLES.items()}


def test_each_file_gives_its_table(tmp_path):
    run = read(tmp_path)
    rows = all_rows(run)
    assert ("aten::mm", "operator", EPOCH_NS + 2100, EPOCH_NS + 2200, 4000, "2,3;3,4") in rows["host_ops"]
    assert ("GC", "gc", EPOCH_NS + 3500, EPOCH_NS + 3900, 4000, None) in rows["host_ops"]
    assert rows["step_marks"] == [
        (7, EPOCH_NS + 2000, EPOCH_NS + 3000, False),
        (8, EPOCH_NS + 3000, EPOCH_NS + 4000, False),
    ]
    assert rows["handovers"] == [(EPOCH_NS + 3300, EPOCH_NS + 3400, EPOCH_NS + 2150, 4000)]
    assert [row[1:] for row in rows["memory"]] == [(3, 100, 200), (3, 150, 300), (3, 50, 100), (3, 120, 240)]
    assert [row[1:] for row in rows["memory_events"]] == [(0xA0, 100), (0xB0, 50), (0xA0, -100), (0xA0, 70)]
    assert Capability.HOST_OPS in run.info.provides
    assert not run.problems


def test_ticks_are_counted_from_the_hosts_start_log(tmp_path):
    run = read(tmp_path, {"op_range": torch.operator("aten::mm", 1010, 1030)}, megahertz=50)
    assert run.rows("host_ops", "start_ns", "end_ns") == [(EPOCH_NS + 5200, EPOCH_NS + 5600)]


def test_rows_are_made_again_when_the_last_file_says_that_stamps_are_not_ticks(tmp_path):
    files = worker_files({"op_range": torch.operator("aten::mm", 1010, 1030)}, megahertz=50)
    del files["profiler_info_0.json"]
    run = ReadRun(write_files(tmp_path, files), final=False)
    (tmp_path / "profiler_info_0.json").write_text(json.dumps({"start_info": {"syscnt_enable": False}}))
    run.read(final=True)
    assert run.rows("host_ops", "start_ns") == [(EPOCH_NS + 1010,)]


def test_files_that_grow_by_odd_amounts_give_the_same_rows(tmp_path):
    live = tmp_path / "live"
    run = ReadRun(write_files(live, worker_files({})), final=False)
    for size in range(0, len(FRAMEWORK["op_range"]) + 37, 37):
        write_files(live, {f"FRAMEWORK/torch.{name}": data[:size] for name, data in FRAMEWORK.items()})
        run.read(final=False)
        assert not run.problems
    run.read(final=True)
    assert all_rows(run) == all_rows(read(tmp_path / "whole"))
    assert run.restarts == 0


@pytest.mark.parametrize(
    ("tail", "cause"),
    [(torch.operator("cut", 5, 6)[:-2], "the last record is cut"), (b"\xff" * 90, "no record begins here")],
    ids=["cut", "overwritten"],
)
def test_damage_is_listed_with_its_place_and_the_records_before_it_are_kept(tmp_path, tail, cause):
    sound = torch.operator("aten::mm", 2100, 2200)
    run = read(tmp_path, {"op_range": sound + tail})
    assert run.rows("host_ops", "name") == [("aten::mm",)]
    [entry] = run.info.undecoded
    assert (entry.cause, entry.offset, entry.size) == (cause, len(sound), len(tail))


def test_a_file_that_is_left_on_purpose_is_listed(tmp_path):
    assert (
        "on purpose" in read(tmp_path, {"python_tracer_func": b"x" * 33}).problems["torch.python_tracer_func"]
    )


def test_two_runs_of_one_worker_each_take_their_own_time(tmp_path):
    files = worker_files(FRAMEWORK)
    later_start = {"collectionTimeBegin": str(EPOCH_NS // 1000 + 3), "clockMonotonicRaw": "3000"}
    for path, data in list(files.items()):
        files[path.replace("_1_A", "_2_B")] = data
    files["PROF_000001_2_B/host/start_info"] = json.dumps(later_start).encode()
    write_files(tmp_path / "worker", files)
    assert ReadRun(tmp_path, run="worker/PROF_000001_1_A").rows("step_marks", "step") == [(7,)]
    assert ReadRun(tmp_path, run="worker/PROF_000001_2_B").rows("step_marks", "step") == [(8,)]


def test_a_dequeue_may_end_before_its_enqueue_does():
    pairing = QueuePairing()
    marks = [
        QueueMark(10, is_end=False, is_dequeue=False, correlation=0, thread=1, name="add"),
        QueueMark(11, is_end=False, is_dequeue=True, correlation=5, thread=2, name="add"),
        QueueMark(12, is_end=True, is_dequeue=True, correlation=5, thread=2, name="add"),
        QueueMark(13, is_end=True, is_dequeue=False, correlation=5, thread=1, name="add"),
    ]
    assert [pairing.add(mark) for mark in marks] == [None, None, None, (11, 12, 10, 1)]
    assert pairing == QueuePairing()


def test_halves_that_lost_their_partner_do_not_pile_up():
    pairing = QueuePairing()
    for number in range(MAX_WAITING + 5):
        pairing.add(QueueMark(1, is_end=False, is_dequeue=False, correlation=0, thread=1, name="add"))
        pairing.add(QueueMark(2, is_end=True, is_dequeue=False, correlation=number, thread=1, name="add"))
    assert list(pairing.enqueues) == list(range(5, MAX_WAITING + 5))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("framework")
    launches = torch.launch(3310, 3320) + torch.launch(3600, 3610)
    return Imported(folder, write_files(folder / "worker", worker_files(FRAMEWORK, launches=launches)))


def test_a_launch_belongs_to_the_operator_and_step_that_queued_it(store):
    assert store.rows("SELECT operator, step, requester_id FROM launches ORDER BY start_ns") == [
        {"operator": "aten::mm", "step": 7, "requester_id": torch.MAIN_THREAD},
        {"operator": None, "step": 8, "requester_id": torch.QUEUE_THREAD},
    ]


def test_an_allocation_belongs_to_the_innermost_operator_that_still_runs(store):
    assert store.rows("SELECT operator, bytes, released_ns FROM allocations ORDER BY allocated_ns") == [
        {"operator": "aten::mm", "bytes": 100, "released_ns": EPOCH_NS + 2500},
        {"operator": "aten::linear", "bytes": 50, "released_ns": None},
        {"operator": "aten::relu", "bytes": 70, "released_ns": None},
    ]


def test_the_holders_are_the_operators_whose_blocks_are_live_at_the_peak(store):
    assert store.rows("SELECT allocated_bytes, time_ns FROM memory_peaks") == [
        {"allocated_bytes": 150, "time_ns": EPOCH_NS + 2300}
    ]
    assert store.rows("SELECT operator, bytes FROM memory_holders ORDER BY bytes") == [
        {"operator": "aten::linear", "bytes": 50},
        {"operator": "aten::mm", "bytes": 100},
    ]
