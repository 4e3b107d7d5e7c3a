"""How long a step would take. A healthy one has 90 ms of kernels and a transfer of 10 ms."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from msprof_agent.analysis import case as case_module
from msprof_agent.analysis.whatif import Prediction, what_if, why_no_price
from msprof_agent.errors import Error, UsageError
from msprof_agent.protocol.requests import WhatIf
from tests.support.handmade import MS
from tests.support.lockstep import case_of, even, job_of, lockstep, with_transfers


@pytest.fixture
def ask(monkeypatch):
    def ask(work, links=None, **question):
        monkeypatch.setattr(case_module, "read_job_work", lambda *_: work)
        return what_if(with_transfers(job_of(work), links or {}).tables, WhatIf(**question))

    return ask


@pytest.fixture
def predicted_ms(ask):
    return lambda *work, **question: approx(ask(*work, **question).predicted_step_ns / MS, abs=0.001)


def slow_device():
    times = even()
    times[1] *= 2
    return times


def test_the_answer_has_the_measured_and_the_predicted_step(ask):
    work = lockstep(slow_device())
    work.replay.miss_ns = 7.6 * MS
    expected = Prediction("c", "job", 4, 190 * MS, approx(100 * MS), approx(1.9), approx(0.01))
    assert ask(work, fix_ranks=[1, 1], job="job") == expected


def test_mending_a_healthy_rank_changes_nothing(ask):
    assert ask(lockstep(slow_device()), fix_ranks=[0]) == Prediction("c", "job", 4, 190 * MS, 190 * MS, 1, 0)


def test_a_rank_that_is_no_suspect_gets_its_peers_kernels_and_host(predicted_ms):
    times = even()
    times[0, :, 0] += 20
    times[0, :, 1] -= 10
    assert predicted_ms(lockstep(times, host=[[0, 2, 2, 2], *[[0] * 4] * 3]), fix_ranks=[0]) == 100


def test_a_rank_that_is_faster_than_its_peers_is_not_slowed(predicted_ms):
    times = even()
    times[0, :, 0] = [80, 10, 10, 10]
    assert predicted_ms(lockstep(times), fix_ranks=[0]) == (130 + 3 * 100) / 4


def test_a_rank_with_no_peer_gets_the_work_of_the_other_stages_but_no_more(predicted_ms):
    times = even(ranks=4)
    times[:, :, 0] += np.array([0, 10, 20, 90])[:, None]
    work = lockstep(times, stages=[0, 1, 2, 3])
    assert predicted_ms(work, fix_ranks=[3, 2]) == 110
    assert predicted_ms(lockstep(times[::3], stages=[0, 1]), fix_ranks=[1, 0]) == 100


def test_the_only_rank_of_a_job_stays_as_it_is(predicted_ms):
    assert predicted_ms(lockstep(even(ranks=1)), fix_ranks=[0]) == 100


def test_even_work_is_the_mean_and_a_mended_rank_then_only_gains_its_host(predicted_ms):
    work = lockstep(slow_device(), host=[[0] * 4, [0, 4, 4, 4], [0] * 4, [0] * 4])
    assert predicted_ms(work, even=True) == 112.5 + 3 + 10
    assert predicted_ms(work, even=True, fix_ranks=[1]) == 112.5 + 10


def test_each_link_is_mended_once_whichever_way_it_is_given(predicted_ms):
    links = {(0, 1): [5], (1, 2): [4], (2, 3): [2], (3, 0): [2], (0, 2): [2]}
    work = lockstep(even(steps=1))
    assert predicted_ms(work, links, fix_links=[(0, 1), (1, 0), (2, 1)]) == 100 - 3 - 2


def test_an_unknown_rank_link_or_job_is_refused_with_the_choices(ask):
    work = lockstep(even())
    with pytest.raises(UsageError, match=r"^rank 9 has no measured steps; give one of 0-3$"):
        ask(work, fix_ranks=[9])
    message = "^no transfer between ranks 0 and 2 was measured; the table `links` lists those that were$"
    with pytest.raises(UsageError, match=message):
        ask(work, {(0, 1): [5]}, fix_links=[(2, 0)])
    with pytest.raises(UsageError, match="no job named 'other'"):
        ask(work, job="other")


def test_a_job_that_cannot_be_replayed_is_refused_with_the_reason(ask):
    message = "^the job job cannot be replayed: as paired, its operations wait for each other in a circle$"
    with pytest.raises(Error, match=message):
        ask(replace(lockstep(even()), replay=None))


def reason(work, fused=False, **job):
    case = case_of(lockstep(even()), **job)
    case.work_if_any = work
    case.has_fused_operators = fused
    return why_no_price(case)


def test_each_reason_for_no_price_is_put_into_words():
    work = lockstep(even())
    assert reason(work) is None
    assert reason(work, judged=False, reason="it has a twin") == "it has a twin"
    assert reason(work, judged=False) == "its ranks cannot be told apart"
    assert reason(None) == (
        "no kernel or collective of it has a measured time; capture with the switches task-time and hccl"
    )
    assert reason(work, fused=True) == (
        "its MC2 operators compute and wait in one kernel; run it without fused communication"
    )
    work.replay.miss_ns = -24 * MS
    assert reason(work) == (
        "replayed unchanged, it misses the measured time by 6%, "
        "as when peers of its sends were not captured or records were lost"
    )


def test_a_suspect_is_mended_only_in_its_slow_steps(predicted_ms):
    times = even()
    times[1, 2:] *= 2
    assert predicted_ms(lockstep(times), fix_ranks=[1]) == 100


def test_the_other_ranks_keep_their_hosts(predicted_ms):
    assert predicted_ms(lockstep(even(), host=[[0, 2, 2, 2], *[[0] * 4] * 3]), fix_ranks=[1]) == 101.5
