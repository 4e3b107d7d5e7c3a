"""The trace for Perfetto."""

import json

import pytest

from msprof_agent.protocol.requests import Export
from msprof_agent.simulate.job import Job
from tests.support.needs import shared
from tests.support.parsed_files import write_database
from tests.support.perfetto import loaded_in_perfetto
from tests.support.stores import Imported, simulated


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    job = Job(devices=2, steps=3, clock_skew_ns=7 * 10**9)
    return simulated(tmp_path_factory.mktemp("trace"), job)


def exported(store, path, **options):
    store.service.export("c", Export("trace", **options), path)
    return json.loads(path.read_text())["traceEvents"]


def spans(events):
    return [event for event in events if event["ph"] == "X"]


def test_a_worker_has_tracks_for_steps_the_host_and_the_device_with_arrows_between(tmp_path):
    store = Imported(tmp_path, write_database(tmp_path / "ascend_pytorch_profiler_2.db"))
    events = exported(store, tmp_path / "trace.json")
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    drawn = {(tracks[span["tid"]], span["name"]): span for span in spans(events)}
    assert {key: (span["ts"], span["dur"]) for key, span in drawn.items()} == {
        ("host thread 4000", "aten::mm"): (0, 20),
        ("launches of thread 4007", "MatMul1"): (40, 5),
        ("launches of thread 4007", "hcom_allReduce_"): (50, 5),
        ("launches of thread 4007", "Relu1"): (60, 5),
        ("steps", "step 7"): (90, 800),
        ("stream 2", "MatMul1"): (90, 300),
        ("stream 2", "EVENT_WAIT"): (390, 300),
        ("stream 2", "Relu1"): (790, 100),
        ("collectives", "hcom_allReduce_"): (290, 400),
        ("plane 1", "Notify_Wait"): (290, 250),
        ("plane 1", "Memcpy"): (540, 150),
    }
    assert drawn["stream 2", "MatMul1"]["args"]["input_shapes"] == "2,3;3,4"
    assert drawn["steps", "step 7"]["args"]["overlapped_ns"] == 100_000
    starts = {event["id"]: event["ts"] for event in events if event["ph"] == "s"}
    arrows = [(starts[event["id"]], event["ts"]) for event in events if event["ph"] == "f"]
    assert arrows == [(10, 40), (40, 90), (50, 290), (60, 790)]
    assert [event["args"]["allocated"] for event in events if event["ph"] == "C"] == [2**20]


def test_each_rank_is_a_process_and_clocks_are_aligned(store, tmp_path):
    events = exported(store, tmp_path / "trace.json")
    assert sum(event["name"] == "process_name" for event in events) == 4
    assert max(span["ts"] for span in spans(events)) < 1e6


def test_a_window_and_a_list_of_ranks_choose_what_is_drawn(store, tmp_path):
    chosen = spans(exported(store, tmp_path / "trace.json", ranks="2-3", since=0.02, until=0.04))
    assert {span["pid"] - 1 for span in chosen} == {2, 3}
    assert all(span["ts"] <= 40_000 and span["ts"] + span["dur"] >= 20_000 for span in chosen)


def test_a_trace_ends_at_its_size_limit_and_says_so(store, tmp_path):
    out = tmp_path / "trace.json"
    note = store.service.export("c", Export("trace", max_bytes=20_000), out).note
    assert "to stay under 20.0 kB" in note
    assert 18_000 < out.stat().st_size <= 20_000
    assert spans(json.loads(out.read_text())["traceEvents"])


@pytest.mark.slow
def test_perfetto_keeps_every_span_and_arrow_of_a_real_job(tmp_path):
    store = Imported(tmp_path, shared("data/parsed/ddp-db-level2"))
    events = exported(store, tmp_path / "trace.json")
    arrows = sum(event["ph"] == "s" for event in events)
    with loaded_in_perfetto(tmp_path / "trace.json") as query:
        assert query("SELECT name FROM stats WHERE severity <> 'info' AND value > 0") == []
        assert query("SELECT count(*) FROM slice") == [[len(spans(events))]]
        assert query("SELECT count(*) FROM flow") == [[arrows]]
        launched_by = query(
            """SELECT DISTINCT source.name FROM flow
               JOIN slice source ON source.id = slice_out JOIN slice target ON target.id = slice_in
               WHERE target.name = 'Conv2D1' ORDER BY 1"""
        )
    assert launched_by == [["Conv2D"], ["Conv2D1"]]
