"""What a job's data cannot tell gets one line each."""

import pytest

from msprof_agent.analysis.blind_spots import blind_spots
from msprof_agent.model.runs import Limitation
from tests.support.handmade_tables import MergedJob, hashed, op


def timed(ranks=range(2), **options):
    job = MergedJob(ranks, **options)
    for rank in ranks:
        job.member(rank, op(0, 1))
    return job


def notes(job):
    return blind_spots(job.tables, job.info)


def test_a_whole_and_timed_job_has_no_note():
    assert notes(timed()) == []


def test_doubts_about_the_job_its_ranks_and_its_clocks_come_in_order():
    assert notes(timed(judged=False, reason="it has a twin", ranks_assumed=True, clocks={0: -1, 1: 2})) == [
        "nobody is blamed, because it has a twin",
        "no file states the ranks, so they were assumed: numbered by node and device",
        "the nodes' clocks are up to 3.0 ms apart; late_ns and timelines allow for it",
    ]


def test_clocks_within_a_millisecond_are_synchronised():
    assert notes(timed(clocks={0: 5, 1: 6})) == []


@pytest.mark.parametrize(("wait_ms", "noted"), [(1, True), (0.999, False)])
def test_a_wait_of_a_millisecond_for_a_rank_that_was_not_captured_is_noted(wait_ms, noted):
    job = MergedJob(range(2), world_size=3, ranks_assumed=True)
    for rank in range(2):
        job.member(
            rank, op(0, 9, waited_for=1, longest_wait=5), op(10, 19, waited_for=2, longest_wait=wait_ms)
        )
    note = "ranks 0-1 waited up to 1.0 ms for rank 2, which was not captured, in allReduce #1"
    assert notes(job)[:-1] == [note] * noted


def test_a_job_with_no_collectives_cannot_be_compared():
    note = "there are no HCCL records, so ranks cannot be compared; capture with the switch hccl"
    assert notes(MergedJob(range(2))) == [note]


def test_ranks_with_no_collectives_or_no_times_are_listed():
    job = MergedJob(range(4), ranks_assumed=True)
    job.member(0, op(0, 1))
    job.member(1, op(launch=0))
    assert notes(job)[1:] == [
        "ranks 2-3 recorded no collective, and cannot be compared with the others",
        "times of rank 1 are not measured (no usable device log), so nobody is blamed for them",
    ]


def test_a_limitation_is_stated_once_and_names_its_ranks_unless_it_holds_for_all():
    job = timed(ranks_assumed=True)
    of_all = Limitation("links", "AIV records none", "use another mode")
    job.info.workers[0].run.limitations = [of_all, of_all]
    job.info.workers[1].run.limitations = [of_all, Limitation("kernels", "no log")]
    assert notes(job)[1:] == [
        "links could not be judged: AIV records none; use another mode",
        "kernels could not be judged on rank 1: no log",
    ]


def test_unpaired_ranks_are_listed_by_the_cause():
    job = timed(range(3), ranks_assumed=True)
    job.info.workers[0].run.doubtful_groups = {hashed("x"), hashed("y")}
    for rank, group in ((0, "x"), (0, "y"), (1, "x"), (2, "x")):
        job.member(rank, op(0, 1), group=group, judged=False)
    assert notes(job)[1:] == [
        "the collectives of rank 0 in 2 groups are not paired or judged, as records were lost or damaged; "
        "the rest are",
        "the collectives of ranks 1-2 in 1 group are not paired or judged, "
        "as the times fit those of no peer; "
        "the rest are",
    ]


def lone_link(gbps, link="HCCS", ranks=range(2), **options):
    job = timed(ranks, per_node=1, ranks_assumed=True, **options)
    job.add("stored_rank_links", member=0, own_seq=0, peer=1, link=link, bytes=round(gbps * 10**6), transit=1)
    return [note for note in notes(job) if " link " in note]


def test_a_link_that_is_alone_of_its_kind_is_noted_below_half_its_nominal_bandwidth():
    assert lone_link(8.9) == [
        "the HCCS link between rank 0 (n0, device 0) and rank 1 (n1, device 0) moves 8.9 GB/s at best, "
        "where 18 or more is nominal; it has no other link to be compared with, "
        "so check it with a bandwidth test"
    ]
    assert lone_link(9) == []


def test_it_is_not_noted_if_its_type_is_unknown_or_the_job_is_large_or_not_judged():
    assert lone_link(5, link="NEW") == []
    assert lone_link(5, ranks=range(3)) == []
    assert lone_link(5, judged=False) == []
