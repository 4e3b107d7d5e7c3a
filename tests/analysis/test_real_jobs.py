"""The report on real jobs, against the causes that their authors published and Huawei's own figures."""

import csv
import json

import pytest

from msprof_agent.protocol.requests import WhatIf
from tests.support.needs import shared
from tests.support.stores import Imported
from tests.support.traces import facts_of, write_trace

pytestmark = pytest.mark.whole_job

CAUSES = {"AR": ("slow_rank", [0]), "SE": ("uneven_work", []), "ST": ("stage_imbalance", [6, 7])}


def imported_trace(folder, name, steps=slice(None)):
    write_trace(name, folder / "runs", steps)
    return Imported(folder, folder / "runs")


@pytest.mark.parametrize(
    "name", ["ST", *(pytest.param(name, marks=pytest.mark.slow) for name in ("AR", "SE"))]
)
def test_a_real_trace_gives_its_published_cause_and_slowdown(tmp_path, name):
    store = imported_trace(tmp_path, name)
    assert store.causes() == [CAUSES[name]]
    prediction = json.loads(store.service.whatif(store.name, WhatIf(even=True)))
    assert prediction["speedup"] == pytest.approx(facts_of(name)["published"]["blocking_slowdown"], rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "first"), [("ST", 0), ("SE", 3), ("SE", 14)])
def test_four_steps_of_uneven_work_accuse_no_rank(tmp_path, name, first):
    causes = imported_trace(tmp_path, name, slice(first, first + 4)).causes()
    assert CAUSES[name] in causes
    assert {kind for kind, _ in causes} <= {"uneven_work", "stage_imbalance"}


def test_the_stragglers_are_held_up_by_their_hosts(tmp_path):
    report = Imported(tmp_path, shared("data/parsed/stragglers")).report()
    assert [(finding["ranks"], finding["cause"]) for finding in report["findings"]] == [
        ([5], "host"),
        ([0], "host"),
    ]
    assert report["opportunities"][0]["kind"] == "host_bound"
    assert any("capture 8 steps" in note for note in report["notes"])


def test_the_second_stage_of_the_real_pipeline_is_heavy(tmp_path):
    assert Imported(tmp_path, shared("data/parsed/pipeline-text")).causes() == [("stage_imbalance", [2, 3])]


def test_the_top_operator_of_a_real_run_is_bound_by_its_busiest_pipe(tmp_path):
    [summary] = shared("data/cann8/910b/expected").glob("op_summary*.csv")
    with summary.open() as file:
        rows = list(csv.DictReader(file))
    top = Imported(tmp_path, shared("data/cann8/910b")).report()["operators"][0]
    pipes = {
        pipe: sum(float(row[f"aiv_{pipe}_time(us)"]) for row in rows if row["OP Type"] == top["name"])
        for pipe in ("vec", "scalar", "mte2", "mte3")
    }
    assert top["bound_pipe"] == max(pipes, key=pipes.get)
