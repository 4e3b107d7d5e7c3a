"""What a capture takes, and the ways in which other collectors have lost files."""

import os

import pytest

from msprof_agent.agent.throttle import Throttle
from msprof_agent.records.streams import latest_first
from tests.support.cluster import plant, tree
from tests.support.stores import finished_run, steps
from tests.support.world import NAME, NODE, World

DATA = "PROF_1/device_0/data"
STREAM = "Framework.step_info.0.slice_"


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as made:
        yield made


def append(world, name, data):
    path = world.watched / DATA / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)
    return path


def end_run(world):
    for path in list((world.watched / DATA).glob("*slice_*[0-9]")):
        path.with_name(f"{path.name}.done").write_text(f"filesize:{path.stat().st_size}")
    plant(finished_run({}), world.watched)
    return world.finish()


def test_a_slice_created_after_another_was_deleted_is_read_from_its_start(world):
    world.start()
    first = append(world, f"{STREAM}0", steps(10))
    done = append(world, f"{STREAM}0.done", b"filesize:640")
    world.flow()
    first.unlink()
    done.unlink()
    append(world, f"{STREAM}1", steps(20, 10))
    assert end_run(world).verdict == "complete"
    assert world.stored()[f"{DATA}/{STREAM}0"] + world.stored()[f"{DATA}/{STREAM}1"] == steps(30)


@pytest.mark.parametrize("how", ["recreated", "truncated"])
@pytest.mark.parametrize("records", [3, 10, 30])
def test_a_file_replaced_under_its_name_keeps_both_contents(world, how, records):
    world.start()
    path = append(world, f"{STREAM}0", steps(10))
    world.flow()
    path.unlink() if how == "recreated" else os.truncate(path, 0)
    append(world, f"{STREAM}0", steps(records, 100))
    os.utime(path)
    status = end_run(world)
    assert world.stored()[f"{DATA}/{STREAM}0"] == steps(10)
    assert world.stored()[f"{DATA}/{STREAM}0.~1~"] == steps(records, 100)
    assert status.verdict == "incomplete"
    assert [(p.start, p.cause) for p in status.problems] == [
        (640, "it was truncated or replaced before its .done")
    ]


def test_slices_that_aged_out_unread_are_a_named_gap(world):
    world.start()
    append(world, f"{STREAM}2", steps(5))
    status = end_run(world)
    assert status.verdict == "incomplete"
    assert [(p.node, p.source) for p in status.problems] == [(NODE, f"prof/{DATA}/{STREAM}0")]


def test_slices_that_aged_out_before_the_start_are_no_gap(world):
    append(world, f"{STREAM}7", steps(5))
    world.start()
    append(world, f"{STREAM}7", steps(5, 5))
    status = end_run(world)
    assert (status.verdict, status.records) == ("complete", 10)
    assert "began before the capture" in status.nodes[0].notes[0]


def test_slices_written_while_the_agent_was_down_are_stored_once(world):
    world.start()
    append(world, f"{STREAM}0", steps(5))
    world.flow()
    for number in range(4):
        append(world, f"{STREAM}{number}", steps(5, 5 + 5 * number))
    world.node.restart()
    assert end_run(world).records == 25
    assert world.stored() == tree(world.watched)


@pytest.mark.parametrize("saved", [False, True])
def test_a_kill_at_each_byte_of_a_record_and_of_garbage_loses_and_doubles_nothing(world, saved):
    world.start()
    append(world, f"{STREAM}0", steps(3))
    for byte in steps(1, 3) + b"garbage" + steps(1, 4):
        append(world, f"{STREAM}0", bytes([byte]))
        world.flow(2)
        if saved:
            world.node.save()
        world.node.restart()
    append(world, f"{STREAM}0", steps(3, 5))
    status = end_run(world)
    assert (status.verdict, status.records, status.bad_bytes) == ("complete", 8, 7)
    assert world.stored() == tree(world.watched)


def test_what_was_read_but_not_acked_survives_a_kill_even_if_the_file_is_gone(world):
    world.start()
    plant(files := finished_run({f"{STREAM}0": steps(10)}), world.watched)
    for _ in range(3):
        world.node.collect()
    world.node.save()
    (world.watched / DATA / f"{STREAM}0").unlink()
    world.node.disk.cut_power()
    world.node.restart()
    assert world.finish().verdict == "complete"
    assert world.stored() == files


def test_ranks_with_identical_files_are_all_stored(world):
    world.start()
    for run in range(4):
        plant(finished_run({f"{STREAM}0": steps(10)}, f"PROF_{run}"), world.watched)
    assert world.finish().records == 40


@pytest.mark.parametrize("seed", range(30))
def test_a_damaged_spool_goes_on_and_resend_mends_the_rest(tmp_path, seed):
    with World(tmp_path, seed) as world:
        world.start()
        files = finished_run({f"{STREAM}{n}": steps(30, 30 * n) for n in range(12)})
        plant(files, world.watched)
        for _ in range(3):
            world.node.collect()
        world.node.save()
        image = dict(world.node.disk.files)
        name = world.random.choice(sorted(path for path in image if path.endswith(".log")))
        at = world.random.randrange(len(image[name]))
        flipped = image[name][:at] + bytes([image[name][at] ^ 0x40]) + image[name][at + 1 :]
        world.node.disk.restore(image | {name: flipped if seed % 2 else image[name][:at]})
        world.node.restart()
        assert (world.finish().verdict == "complete") == (world.stored() == files)
        world.node.resend()
        assert world.finish().verdict == "complete"
        assert world.stored() == files


def test_resend_replaces_bytes_that_rotted_in_the_store(world):
    world.start()
    plant(files := finished_run({f"{STREAM}0": steps(10)}), world.watched)
    world.finish()
    world.store_disk.write(world.store.node(NAME, NODE).raw / "prof" / DATA / f"{STREAM}0", 70, b"rot")
    world.node.resend()
    assert world.finish().verdict == "complete"
    assert world.stored() == files


def test_a_capture_that_took_nothing_is_empty_and_says_what_was_watched(world):
    plant(finished_run({f"{STREAM}0": steps(10)}), world.watched)
    world.start()
    status = world.finish()
    assert status.verdict == "empty"
    assert str(world.watched) in status.problems[0].cause


def test_existing_takes_finished_runs(world):
    plant(files := finished_run({f"{STREAM}0": steps(10)}), world.watched)
    world.start(existing=True)
    assert world.finish().verdict == "complete"
    assert world.stored() == files


def test_a_producer_that_did_not_finish_makes_the_capture_cut(world):
    world.start()
    append(world, f"{STREAM}0", steps(10)[:-5])
    status = world.finish()
    assert (status.verdict, status.records, status.bad_bytes, status.bytes) == ("cut", 9, 59, 635)


def test_links_and_special_files_are_not_read(world, tmp_path):
    (tmp_path / "outside/data").mkdir(parents=True)
    (secret := tmp_path / f"outside/data/{STREAM}0").write_bytes(steps(1))
    world.start()
    plant(files := finished_run({f"{STREAM}0": steps(10)}), world.watched)
    (world.watched / DATA / "runtime.api.0.slice_0").symlink_to(secret)
    (world.watched / "PROF_1/device_1").symlink_to(tmp_path / "outside")
    (world.watched / "PROF_2").symlink_to(tmp_path / "outside")
    os.mkfifo(world.watched / DATA / "hwts.data.0.slice_0")
    world.finish()
    assert world.stored() == files


def test_a_link_swapped_in_for_a_file_is_not_followed(world, tmp_path):
    (secret := tmp_path / "secret").write_bytes(steps(10) + b"secret" * 20)
    world.start()
    path = append(world, f"{STREAM}0", steps(10))
    world.flow()
    path.unlink()
    path.symlink_to(secret)
    assert world.finish().verdict == "incomplete"
    assert world.stored() == {f"{DATA}/{STREAM}0": steps(10)}


@pytest.mark.parametrize(
    ("fields", "taken"),
    [
        ({"profSwitch": "acl-api"}, {"AclModule", "Framework"}),
        ({"profSwitch": "hccl"}, {"HCCL", "hwts", "Framework"}),
        ({"profSwitch": 0x8}, {"DATA_PREPROCESS", "Framework"}),
        ({"profiling": "device"}, {"hwts", "DATA_PREPROCESS", "novel"}),
        ({}, {"AclModule", "Framework", "HCCL", "hwts", "DATA_PREPROCESS", "novel"}),
    ],
)
def test_switches_and_masks_select_streams(world, fields, taken):
    names = [
        "AclModule.acl_op",
        "Framework.step_info",
        "HCCL.hcom_a",
        "hwts.data",
        "DATA_PREPROCESS.AICPU",
        "novel",
    ]
    world.start(**fields)
    plant(finished_run({f"{name}.0.slice_0": steps(1) for name in names}), world.watched)
    assert world.finish().verdict == "complete"
    assert {name.split("/")[-1].split(".")[0] for name in world.stored() if "slice" in name} == taken


def test_max_records_holds_across_a_restart(world):
    world.start(maxRecords=15)
    append(world, f"{STREAM}0", steps(10))
    world.flow()
    world.node.save()
    world.node.restart()
    append(world, f"{STREAM}0", steps(10, 10))
    status = end_run(world)
    assert (status.verdict, status.records) == ("cut", 15)


def test_a_full_spool_pauses_reading_and_loses_nothing(tmp_path):
    with World(tmp_path, spool_limit=3000) as world:
        world.start()
        plant(files := finished_run({f"{STREAM}{n}": steps(50, n) for n in range(60)}), world.watched)
        for _ in range(10):
            world.node.collect()
        assert 3000 <= world.node.collector.spool.size < 4000
        assert world.finish().verdict == "complete"
        assert world.stored() == files


def test_a_replaced_file_is_exported_under_its_own_name_with_the_older_ones_beside_it():
    shown = latest_first(["a.~10~", "b", "a", "a.~2~", "c~"])
    assert shown == {"a": "a.~10~", "a.~2~": "a.~2~", "a.~0~": "a", "b": "b", "c~": "c~"}


def test_a_sidecar_file_that_grows_after_a_long_rest_is_read_on(world):
    world.start()
    plant(finished_run({f"{STREAM}0": steps(1)}) | {"PROF_1/device_0/sample.json": b"early"}, world.watched)
    world.flow(10)
    plant({"PROF_1/device_0/sample.json": b", late"}, world.watched)
    world.flow(1)
    assert world.stored()["PROF_1/device_0/sample.json"] == b"early, late"


def test_a_file_that_grows_in_bursts_is_read_with_no_wait_for_a_search(world, monkeypatch):
    world.start()
    plant(finished_run({"Framework.step_info.0.slice_0": steps(10)}), world.watched)
    plant({"FRAMEWORK/torch.op_range": b"a" * 100}, world.watched)
    world.flow(20)
    monkeypatch.setattr(Throttle, "due", False)
    plant({"FRAMEWORK/torch.op_range": b"b" * 900}, world.watched)
    world.flow(4)
    assert len(world.stored()["FRAMEWORK/torch.op_range"]) == 1000


def test_the_slice_after_one_that_ends_is_read_in_the_same_turn_with_no_listing(world, monkeypatch):
    world.start()
    append(world, f"{STREAM}0", steps(10))
    world.flow(10)
    monkeypatch.setattr(Throttle, "due", False)
    append(world, f"{STREAM}0.done", b"filesize:640")
    append(world, f"{STREAM}1", steps(5, 10))
    world.flow(1)
    monkeypatch.undo()
    assert (world.status().records, world.node.capture.hurry) == (15, False)
