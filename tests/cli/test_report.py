"""`report` and `whatif` as a user runs them on a store."""

import json

import pytest
from click.testing import CliRunner

from msprof_agent.cli import program
from msprof_agent.errors import Error, UsageError
from msprof_agent.simulate.costs import true_costs
from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from tests.support.stores import simulated

JOB = Job(devices=4, steps=6, layers=2, slow_ranks=(SlowRank(6),), slow_links=(SlowLink((1, 5), 0.3),))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    store = simulated(tmp_path_factory.mktemp("report"), JOB)

    def run(command, *flags):
        arguments = [command, store.name, "--store", str(store.root), *flags]
        return CliRunner().invoke(program, arguments, standalone_mode=False, catch_exceptions=False)

    return run


def test_the_report_opens_with_the_step_and_is_the_same_the_second_time(run):
    first = run("report").stdout
    assert first.splitlines()[2].startswith("Step: ")
    assert "slow_rank: rank 6 (node1, device 2) computes" in first
    assert run("report").stdout == first


def test_findings_fail_the_report_only_on_request(run):
    assert run("report").return_value == 0
    assert run("report", "--fail-on-findings").return_value == 3


@pytest.mark.parametrize(("kind", "flag"), [("slow_rank", "--fix-rank=6"), ("slow_link", "--fix-link=5-1")])
def test_whatif_predicts_the_step_of_the_mended_job(run, kind, flag):
    [fault] = (fault for fault in true_costs(JOB) if fault.kind == kind)
    prediction = json.loads(run("whatif", flag, "--json").stdout)
    assert 1 - prediction["predicted_step_ns"] / prediction["step_ns"] == pytest.approx(
        fault.cost_share, abs=0.03
    )


def test_mending_a_rank_that_only_waits_gains_nothing(run):
    assert "1.00 times as fast" in run("whatif", "--fix-rank=4").stdout


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--fix-rank=8", "give one of 0-7"),
        ("--fix-link=0-5", "no transfer between ranks 0 and 5"),
        ("--job=other", "no job named 'other'"),
    ],
)
def test_whatif_names_what_the_job_does_not_have(run, flag, message):
    with pytest.raises(UsageError, match=message):
        run("whatif", flag)


def test_whatif_gives_no_price_for_a_pipeline_of_which_only_one_stage_was_captured(tmp_path):
    job = Job(shape="pipeline", devices=2, stages=2, steps=4, layers=1, missing_ranks=frozenset({2, 3}))
    arguments = ["whatif", "c", "--even", "--store", str(simulated(tmp_path, job).root)]
    with pytest.raises(Error, match="misses the measured time"):
        CliRunner().invoke(program, arguments, standalone_mode=False, catch_exceptions=False)
