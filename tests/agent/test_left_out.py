"""What an agent takes of a worker, and how all that it leaves out reaches the verdict."""

import asyncio
import errno
import os
import threading
import time

import pytest

from msprof_agent.agent import file_worker, run_finder, survey
from msprof_agent.agent.file_worker import FileWorker
from msprof_agent.agent.run_lister import RunLister
from msprof_agent.agent.survey import Survey
from tests.support.cluster import plant
from tests.support.runs import STREAM, database, launcher_run, stated_run
from tests.support.world import World

OUTPUT = "w_ascend_pt/ASCEND_PROFILER_OUTPUT"


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as made:
        made.start()
        yield made


def intercept_listings(monkeypatch, action):
    scandir = os.scandir

    def intercepted(path):
        action(str(path).rstrip("/"))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", intercepted)


def outcome(world):
    status = world.finish()
    return status.verdict, [(problem.source, problem.cause) for problem in status.problems]


@pytest.mark.parametrize("folder", ["rank1", "rank1/PROF_1", "rank1/PROF_1/device_0/data"])
def test_an_unreadable_folder_makes_the_capture_incomplete(world, monkeypatch, folder):
    def refuse(path):
        if path.endswith(folder):
            raise PermissionError(errno.EACCES, "Permission denied", path)

    plant(stated_run("rank0/PROF_1") | stated_run("rank1/PROF_1", pid=2), world.watched)
    intercept_listings(monkeypatch, refuse)
    verdict, problems = outcome(world)
    assert verdict == "incomplete"
    assert (f"prof/{folder}", "it could not be read: Permission denied") in problems


def test_nothing_depends_on_os_access_which_ignores_capabilities(world, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_, **__: False)
    plant(stated_run(), world.watched)
    assert outcome(world) == ("complete", [])


def test_a_launcher_alone_is_a_problem(world):
    plant(launcher_run(), world.watched)
    assert outcome(world) == (
        "incomplete",
        [("prof/PROF_launcher", "only a process with no device was profiled")],
    )


def test_a_launcher_beside_its_workers_is_none(world):
    plant(launcher_run() | stated_run(), world.watched)
    assert outcome(world) == ("complete", [])


@pytest.mark.parametrize(
    ("files", "source", "cause"),
    [
        (stated_run("empty", pid=2, slices=[]), "empty", "the run ended with no data files"),
        ({"w/FRAMEWORK/torch.op_range": b"x"}, "w", "it holds the framework's records but no run"),
        (
            {f"PROF_1/device_0/data/{STREAM}1.done": b"filesize:64"},
            f"PROF_1/device_0/data/{STREAM}1",
            "it is gone, though its .done is there",
        ),
    ],
)
def test_what_a_run_lacks_is_named(world, files, source, cause):
    plant(stated_run() | files, world.watched)
    assert outcome(world) == ("incomplete", [(f"prof/{source}", cause)])


def test_the_frameworks_files_are_shipped_live_and_parsed_output_is_listed_as_left(world):
    files = stated_run("w_ascend_pt/PROF_1") | {"w_ascend_pt/FRAMEWORK/torch.op_range": b"early"}
    plant(files, world.watched)
    world.flow()
    assert world.stored() == files
    late = {"w_ascend_pt/FRAMEWORK/torch.op_range": b", late", "w_ascend_pt/profiler_info_0.json": b"{}"}
    plant(late | {f"{OUTPUT}/kernel_details.csv": b"Name\n"}, world.watched)
    status = world.finish()
    assert status.verdict == "complete"
    assert world.stored() == files | late | {"w_ascend_pt/FRAMEWORK/torch.op_range": b"early, late"}
    assert status.nodes[0].notes[0].endswith("make it again: ASCEND_PROFILER_OUTPUT")


def test_parsed_output_with_no_raw_run_is_shipped_once_it_is_whole(world, tmp_path):
    content = database(tmp_path)
    name = f"{OUTPUT}/ascend_pytorch_profiler_0.db"
    plant({name: content[:8192]}, world.watched)
    world.flow(20)
    assert world.stored() == {}
    plant({name: content[8192:]}, world.watched)
    assert outcome(world) == ("complete", [])
    assert world.stored() == {name: content}


def test_parsed_output_that_never_becomes_whole_is_named(world):
    plant(stated_run() | {f"{OUTPUT}/communication.json": b'{"step": '}, world.watched)
    assert outcome(world) == ("incomplete", [("prof/w_ascend_pt", "it was not yet whole at the stop")])


def test_the_output_of_a_run_whose_records_the_parser_deleted_is_not_shipped_too(world, tmp_path):
    plant(files := stated_run("w_ascend_pt/PROF_1"), world.watched)
    world.flow()
    for path in files:
        (world.watched / path).unlink()
    plant({f"{OUTPUT}/ascend_pytorch_profiler_0.db": database(tmp_path)}, world.watched)
    assert outcome(world) == ("complete", [])
    assert world.stored() == files


def test_a_folder_that_has_not_changed_is_not_listed_again(world, monkeypatch):
    monkeypatch.setattr(survey, "_COARSEST_STAMP_SECONDS", 0)
    plant({f"checkpoints/{number}.pt": b"" for number in range(50)}, world.watched)
    world.flow(2)
    listed = []
    intercept_listings(monkeypatch, listed.append)
    plant(stated_run(), world.watched)
    assert world.finish().records == 10
    assert str(world.watched) in listed
    assert str(world.watched / "checkpoints") not in listed


def test_a_crowded_folder_above_a_run_is_not_listed_each_time_that_the_run_is(tmp_path, monkeypatch):
    monkeypatch.setattr("msprof_agent.agent.run_lister.CROWD", 2)
    plant(stated_run() | dict.fromkeys(["1.pt", "2.pt", "profiler_info_0.json"], b""), tmp_path)
    listed = []
    intercept_listings(monkeypatch, listed.append)
    lister = RunLister()
    assert [lister.files_of(tmp_path, "PROF_1").worker for _ in range(3)] == [["profiler_info_0.json"]] * 3
    assert (listed.count(str(tmp_path)), listed.count(str(tmp_path / "PROF_1"))) == (1, 3)


def test_the_status_says_when_listings_are_slow(world, monkeypatch):
    monkeypatch.setattr(run_finder, "FOUND_WITHIN_SECONDS", 0)
    world.flow()
    assert "listings are slow" in world.status().nodes[0].notes[0]


@pytest.fixture
def mount(monkeypatch):
    """An event that ends the hang. Calls that wait for it are given up after a tenth of a second."""
    monkeypatch.setattr(file_worker, "HUNG_SECONDS", 0.1)
    monkeypatch.setattr(survey, "HUNG_SECONDS", 0.1)
    answers = threading.Event()
    yield answers
    answers.set()


async def test_a_search_goes_round_a_folder_that_hangs_and_comes_back_to_it(tmp_path, monkeypatch, mount):
    plant(stated_run("a/PROF_1") | stated_run("b/PROF_1", pid=2), tmp_path)
    intercept_listings(monkeypatch, lambda path: path.endswith("/a") and mount.wait(60))
    searches = Survey([tmp_path], FileWorker(), RunLister())

    async def search_until(runs):
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            view = await searches.poll(0, urgent=True)
            if view and len(view.runs) == runs:
                return [error.strerror for error in view.unreadable.values()]
            await asyncio.sleep(0.01)
        raise AssertionError(f"no search found {runs} runs")

    assert await search_until(1) == ["its file system does not answer"]
    mount.set()
    assert await search_until(2) == []


async def test_a_read_that_hangs_takes_one_thread_and_stops_no_other_place(tmp_path, monkeypatch, mount):
    worker = FileWorker()
    calls = []

    def hang():
        calls.append("a")
        mount.wait(60)

    for _ in range(3):
        with pytest.raises(TimeoutError):
            await worker.call(tmp_path / "a", hang)
    assert (await worker.call(tmp_path / "b", lambda: "read"), calls) == ("read", ["a"])
