"""Every detector runs where its needs are met, and the report says what the data could not tell."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from msprof_agent.analysis import case as case_module
from msprof_agent.analysis import diagnose as module
from msprof_agent.analysis.findings import Finding, Opportunity
from tests.support.handmade_tables import Rows
from tests.support.lockstep import even, job_of, lockstep

STATUS = SimpleNamespace(capture="c")
OF_THE_CASE = {
    module: ["find_slow_ranks", "find_stage_imbalance", "find_uneven_work", "find_pauses"],
    module.opportunities: [
        "host_bound",
        "ai_cpu_operators",
        "exposed_communication",
        "small_transfers",
        "pipeline_bubble",
    ],
}
ALL = {
    "find_hangs",
    "find_missing_ranks",
    "find_slow_links",
    *OF_THE_CASE[module],
    *OF_THE_CASE[module.opportunities],
}


class Bench:
    """Diagnoses a job with stand-ins for the detectors, which record their calls and give set answers."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.calls = {}
        self.answers = {"find_hangs": ([], [])}
        for owner, names in OF_THE_CASE.items():
            for name in names:
                self._stand_in(owner, name)
        for name in ("find_hangs", "find_missing_ranks", "find_slow_links", "price_links", "blind_spots"):
            self._stand_in(module, name)

    def _stand_in(self, owner, name):
        def record(*arguments):
            self.calls[name] = arguments
            return self.answers.get(name, [])

        self._monkeypatch.setattr(owner, name, record)

    def diagnose(self, work, *, fused=False, folder=None, name="job", **options):
        self.calls.clear()
        self._monkeypatch.setattr(case_module, "read_job_work", lambda *_: work)
        self._monkeypatch.setattr(case_module, "frequency_falls", lambda *_: {})
        self._monkeypatch.setattr(case_module.Case, "has_fused_operators", fused)
        self.job = replace(job_of(work or healthy(), **options).info, name=name)
        self.tables = (Rows(folder) if folder else Rows()).tables
        self.tables.store.plan = {"c": "the plan"}.get
        return module.diagnose(self.tables, self.job, STATUS, hang_seconds=7)

    def skipped(self):
        return ALL - self.calls.keys()


@pytest.fixture
def bench(monkeypatch):
    return Bench(monkeypatch)


def healthy(**options):
    return lockstep(even(), **options)


def test_on_an_ordinary_job_all_detectors_run_and_there_is_nothing_to_say(bench):
    assert bench.diagnose(healthy()) == module.Diagnosis(replay_error=0)
    assert bench.skipped() == set()


def test_each_detector_is_given_what_it_asks_for(bench):
    bench.answers["find_slow_links"] = ["a link"]
    bench.diagnose(healthy())
    subject = bench.tables, bench.job
    assert bench.calls["find_hangs"] == (*subject, 7, bench.tables.read_at)
    assert bench.calls["find_missing_ranks"] == (*subject, STATUS, "the plan")
    assert bench.calls["find_slow_links"] == bench.calls["blind_spots"] == subject
    [case] = bench.calls["find_pauses"]
    assert (case.tables, case.job) == subject
    assert bench.calls["price_links"] == (case, ["a link"])


def finding(kind, cost_ns):
    return Finding(kind, [], [], "", cost_ns=cost_ns)


def test_a_hang_comes_first_and_then_the_costliest_and_each_has_its_job(bench):
    bench.answers = {
        "find_hangs": ([finding("hang", 1)], ["on the hang"]),
        "find_missing_ranks": [finding("missing_rank", 0)],
        "price_links": [finding("slow_link", 5)],
        "find_pauses": [finding("pauses", 9)],
        "blind_spots": ["a blind spot"],
    }
    diagnosis = bench.diagnose(healthy())
    assert [one.kind for one in diagnosis.findings] == ["hang", "pauses", "slow_link", "missing_rank"]
    assert {one.job for one in diagnosis.findings} == {"job"}
    assert diagnosis.notes == ["on the hang", "a blind spot"]


def test_opportunities_are_listed_from_5_percent_and_the_largest_first(bench):
    bench.answers["host_bound"] = [Opportunity("host_bound", "", share, "") for share in (0.049, 0.05, 0.2)]
    assert [one.cost_share for one in bench.diagnose(healthy()).opportunities] == [0.2, 0.05]


def test_what_the_tables_alone_decide_is_kept_for_each_job(bench, tmp_path):
    bench.answers["find_pauses"] = [finding("pauses", 9)]
    first = bench.diagnose(healthy(), folder=tmp_path)
    assert bench.diagnose(healthy(), folder=tmp_path) == first
    assert bench.calls.keys() == {"find_hangs", "find_missing_ranks"}
    bench.diagnose(healthy(), folder=tmp_path, name="other")
    assert bench.skipped() == set()


def test_nobody_is_blamed_in_a_job_that_is_not_judged(bench):
    assert bench.diagnose(healthy(), judged=False) == module.Diagnosis()
    assert ALL - bench.skipped() == {"find_hangs", "find_missing_ranks", "host_bound", "ai_cpu_operators"}


def test_a_job_with_no_steps_is_tested_for_hangs_missing_ranks_and_links_alone(bench):
    assert bench.diagnose(None) == module.Diagnosis()
    assert ALL - bench.skipped() == {"find_hangs", "find_missing_ranks", "find_slow_links"}


def test_what_takes_kernels_is_skipped_without_them_in_one_note(bench):
    assert bench.diagnose(healthy(gaps_only=range(4))).notes == [
        "uneven work, pauses, idle time, AI CPU operators, overlap, small transfers, pipeline bubbles "
        "could not be judged: no kernel has a measured time; capture with the switch task-time"
    ]


def test_kernels_that_wait_are_not_compared(bench):
    note = (
        "slow ranks, stage imbalance, uneven work, pauses could not be judged: "
        "the time of an MC2 kernel includes its wait for other ranks"
    )
    assert bench.diagnose(healthy(), fused=True) == module.Diagnosis(notes=[note])


def test_with_no_replay_there_is_a_note_and_nothing_that_takes_one(bench):
    bench.answers["blind_spots"] = ["a blind spot"]
    assert bench.diagnose(replace(healthy(), replay=None)).notes == [
        "a blind spot",
        "no cost is given, because the job cannot be replayed: "
        "as paired, its operations wait for each other in a circle",
    ]
    assert bench.skipped() == {"exposed_communication", "small_transfers", "pipeline_bubble"}


def test_fewer_than_three_steps_get_a_note_unless_there_is_only_one_rank(bench):
    assert bench.diagnose(lockstep(even(ranks=2, steps=2))).notes == [
        "the ranks share only 2 steps, too few to tell a small slowdown from chance or from uneven work; "
        "capture 8 steps or more"
    ]
    assert bench.diagnose(lockstep(even(ranks=2, steps=3))).notes == []
    assert bench.diagnose(lockstep(even(ranks=1, steps=2))).notes == []


def test_noise_that_could_hide_a_slow_device_gets_a_note_with_the_steps_that_it_takes(bench):
    times = even(steps=3)
    times[0, 1] *= 1.4
    # The mean change is a tenth, so the noise is 0.135, and 3.09 of that is a tenth after 17.5 steps.
    assert bench.diagnose(lockstep(times)).notes == [
        "the work varies so much that 3 steps could hide a device that is 10% slow; capture 18 steps to tell"
    ]
    assert len(bench.diagnose(lockstep(times, gaps_only=range(4))).notes) == 1


def test_ranks_that_have_no_peer_or_too_few_steps_get_a_note(bench):
    work = replace(healthy(stages=[0, 1, 1, 2]), left_out=[8, 9])
    assert bench.diagnose(work).notes == [
        "no captured peer does the same work as ranks 0,3, so slowness there can pass for more work",
        "ranks 8-9 recorded too few of the job's steps to be compared with the others",
    ]


def test_ranks_whose_compute_may_hide_in_collectives_get_a_note(bench):
    assert bench.diagnose(replace(healthy(gaps_only=np.arange(2)), replay=None)).notes[1:] == [
        "ranks 0-1 cannot be called slow or not: compute seems to overlap the collectives, "
        "and no kernel was timed; capture with the switch task-time"
    ]
