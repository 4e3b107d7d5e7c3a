"""A run counts once, however it is renamed, copied, rewritten or shared."""

import shutil
import time

import pytest

from msprof_agent.protocol.entries import Data
from tests.support.cluster import plant
from tests.support.runs import STREAM, stated_run
from tests.support.stores import finished_run, steps
from tests.support.world import NAME, World

SLICE = f"PROF_1/device_0/data/{STREAM}0"


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as made:
        yield made


@pytest.fixture
def shared(tmp_path):
    with World(tmp_path, nodes=("n0", "n1")) as made:
        yield made


def outcome(world):
    status = world.finish()
    return status.verdict, status.records


def held(world):
    """The collector and the host of each run that counts."""
    summaries = world.store.nodes(NAME).items()
    return {run.path: (node, run.host) for node, (_, s) in summaries for run in s.runs if not run.is_repeat}


def move_to_another_disk(source, target):
    shutil.copytree(source, target)
    shutil.rmtree(source)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree, move_to_another_disk])
@pytest.mark.parametrize("turns", [0, 1, 5])
def test_a_finished_run_that_is_moved_or_copied_counts_once(world, move, turns):
    world.start()
    plant(stated_run(), world.watched)
    world.flow(turns)
    move(world.watched / "PROF_1", world.watched / "kept/good")
    assert outcome(world) == ("complete", 10)


@pytest.mark.parametrize("files", [stated_run(), finished_run({f"{STREAM}0": steps(10)})])
def test_a_run_is_followed_when_it_is_renamed_while_it_is_written(world, files):
    world.start()
    plant(
        {path: data[:320] for path, data in files.items() if "done" not in path and "end" not in path},
        world.watched,
    )
    world.flow()
    (world.watched / "PROF_1").rename(world.watched / "renamed")
    for path, data in files.items():
        (world.watched / path.replace("PROF_1", "renamed")).write_bytes(data)
    assert outcome(world) == ("complete", 10)
    assert world.stored() == files


@pytest.mark.parametrize(("first", "records"), [(0, 10), (50, 20)])
def test_a_run_that_states_who_it_is_only_at_its_end_is_taken_back_if_it_is_a_copy(world, first, records):
    world.start()
    plant(stated_run(), world.watched)
    copy = stated_run("slow-copy", first=first)
    plant({path: data for path, data in copy.items() if "/data/" in path}, world.watched)
    world.flow()
    assert world.status().records == 20
    plant({path: data for path, data in copy.items() if "/data/" not in path}, world.watched)
    assert outcome(world) == ("complete", records)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree, move_to_another_disk])
@pytest.mark.parametrize("ended", [True, False])
def test_what_was_there_before_the_start_stays_out_wherever_it_is_moved(world, move, ended):
    plant(stated_run(ended=ended), world.watched)
    world.start()
    move(world.watched / "PROF_1", world.watched / "archive/PROF_1")
    plant(stated_run("PROF_2", pid=2, records=3), world.watched)
    assert outcome(world) == ("complete", 3)


def test_an_old_run_that_states_nothing_stays_out_when_it_is_renamed(world):
    plant(finished_run({f"{STREAM}0": steps(10)}), world.watched)
    world.start()
    (world.watched / "PROF_1").rename(world.watched / "old")
    assert outcome(world) == ("empty", 0)


@pytest.mark.parametrize("is_first_old", [False, True])
def test_another_run_in_the_same_place_is_a_run_of_its_own(world, is_first_old):
    plant(stated_run() if is_first_old else {}, world.watched)
    world.start()
    plant({} if is_first_old else stated_run(), world.watched)
    world.flow()
    shutil.rmtree(world.watched / "PROF_1")
    plant(stated_run(pid=2, records=3, first=50), world.watched)
    assert outcome(world) == ("complete", 3 if is_first_old else 13)


def test_runs_that_state_the_same_but_hold_other_records_both_count(world):
    world.start()
    plant(stated_run() | stated_run("PROF_2", first=50), world.watched)
    assert outcome(world) == ("complete", 20)


def test_a_file_that_is_written_again_from_its_start_counts_once(world):
    world.start()
    plant(files := stated_run(records=200), world.watched)
    world.flow()
    for length in (0, 30, 5000, 12800):
        (world.watched / SLICE).write_bytes(files[SLICE][:length])
        world.flow(2)
    assert outcome(world) == ("complete", 200)
    assert world.stored() == files


@pytest.mark.parametrize("ended", [True, False])
@pytest.mark.parametrize("at", [40, 1000, 12799])
def test_a_change_behind_the_cursor_is_named_and_the_last_content_counts(world, ended, at):
    world.start()
    plant(stated_run(records=200, ended=ended), world.watched)
    world.flow()
    with (world.watched / SLICE).open("r+b") as file:
        file.seek(at)
        file.write(b"!")
    status = world.finish()
    assert (status.verdict, status.records) == ("incomplete", 200)
    assert status.problems[0].cause == "it changed after it was read"
    assert world.stored()[f"{SLICE}.~1~"] == (world.watched / SLICE).read_bytes()


def test_on_shared_storage_each_run_crosses_the_network_once_from_the_node_that_wrote_it(shared):
    shared.start()
    files = stated_run("a", "n0") | stated_run("b", "n1.example") | stated_run("c", "a-pod")
    plant(files, shared.watched)
    assert outcome(shared) == ("complete", 30)
    assert held(shared) == {"prof/a": ("n0", None), "prof/b": ("n1", None), "prof/c": ("n0", "a-pod")}
    sent = [entry.source for entry in shared.delivered if isinstance(entry, Data)]
    assert sorted(sent) == sorted(f"prof/{path}" for path in files)


def test_a_pods_run_on_network_storage_is_traced_to_this_machine_by_its_boot(world, monkeypatch):
    monkeypatch.setattr("msprof_agent.agent.bidding._is_on_network", lambda _: True)
    world.start()
    here = {
        "collectionTimeBegin": str(time.time_ns() // 1000),
        "clockMonotonicRaw": str(time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)),
    }
    plant(stated_run("a", "our-pod", start=here) | stated_run("b", "far-pod"), world.watched)
    world.finish()
    assert held(world) == {"prof/a": ("n0", None), "prof/b": ("n0", "far-pod")}


def test_the_runs_of_a_node_that_was_not_asked_stay_out(shared):
    shared.start(nodes=["n0"])
    plant(stated_run("a", "n0") | stated_run("b", "n1"), shared.watched)
    assert outcome(shared) == ("complete", 10)


def test_with_the_aggregator_away_both_agents_spool_a_pods_run_and_it_still_counts_once(shared):
    shared.start()
    plant(stated_run("a", "n0") | stated_run("b", "n1") | stated_run("c", "a-pod"), shared.watched)
    for _ in range(7):
        for node in shared.nodes.values():
            node.collector.bid_line.send = None
            node.collect()
    assert [node.capture.saved.records for node in shared.nodes.values()] == [20, 20]
    shared.restart_aggregator()
    assert outcome(shared) == ("complete", 30)


def test_a_late_bid_corrects_the_node_of_a_run_that_is_already_being_collected(shared, monkeypatch):
    shared.start()
    plant(stated_run("a", "machine-one"), shared.watched)
    late = shared.nodes.pop("n1")
    shared.flow()
    assert held(shared) == {"prof/a": ("n0", None)}
    shared.nodes["n1"] = late
    monkeypatch.setattr("socket.gethostname", lambda: "machine-one")
    status = shared.finish()
    assert (status.problems, held(shared)) == ([], {"prof/a": ("n0", "n1")})
