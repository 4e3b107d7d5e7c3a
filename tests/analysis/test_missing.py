"""A rank is missing if its job must have it and the operator asked for it."""

import pytest

from msprof_agent.analysis.findings import Finding
from msprof_agent.analysis.missing import find_missing_ranks
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.plan import Plan
from msprof_agent.protocol.verdict import CaptureStatus, NodeProgress
from tests.support.handmade_tables import MergedJob

IMPORTED = Plan(0, imported=True)
ALL_NODES = Plan(0, named=False)
NAMED_NODES = Plan(0, named=True)


def job_of(ranks, world_size, groups=None, **options):
    """The job has four devices on a node, and by default one group of all its ranks."""
    job = MergedJob(ranks, world_size=world_size, **{"per_node": 4} | options)
    for number, members in enumerate([range(world_size)] if groups is None else groups):
        job.group(f"g{number}", members)
    return job


def findings(job, plan=IMPORTED, *, devices=None, verdict="complete", node_bytes=(1,)):
    nodes = [NodeProgress("n", "complete", bytes=size) for size in node_bytes]
    command = devices and Command("start", devices=frozenset(devices))
    status = CaptureStatus("c", verdict, 0, True, 0, 0, 0, nodes, [], command)
    return find_missing_ranks(job.tables, job.info, status, plan)


def missing(*job, **options):
    return [rank for finding in findings(*job, **options) for rank in finding.ranks]


def test_all_missing_ranks_are_one_finding_that_counts_the_groups_that_are_short():
    job = job_of([0, 1], 4, groups=[[0, 1], [0, 2], [1, 3]])
    summary = "no run supplies ranks 2-3, of the 4 that the job has"
    assert findings(job) == [
        Finding("missing_rank", [2, 3], [], summary, [None, None], occurrences=2, out_of=3, job="job")
    ]


def test_assumed_ranks_may_have_other_numbers():
    [finding] = findings(job_of([0], 2, ranks_assumed=True))
    assert finding.summary == (
        "no run supplies rank 1, of the 2 that the job has (ranks were assumed, so the numbers may differ)"
    )


def test_nothing_is_missing_from_a_job_that_is_whole_or_in_doubt_or_still_collected():
    assert findings(job_of([0, 1], 2)) == []
    assert findings(job_of([0], 2, judged=False)) == []
    assert findings(job_of([0], 2), verdict="collecting") == []


def test_a_gap_in_the_ranks_counts_beside_whole_groups_only_if_the_world_is_stated():
    assert missing(job_of([0, 2], 3, groups=[[0, 2]])) == []
    assert missing(job_of([0, 2], 3, groups=[[0, 2]], run={"world_size": 3})) == [1]
    assert missing(job_of([0, 2], 3, groups=[], run={"world_size": 3})) == []


def test_a_gap_counts_where_a_group_has_no_known_size():
    job = job_of([0, 2], 3, groups=[])
    job.group("g", [0, 2], size=None)
    assert missing(job) == [1]


def test_a_rank_of_a_job_in_doubt_may_be_the_one():
    job = job_of([0], 3)
    job.add("jobs", job="other", judged=False)
    job.add("ranks", job="other", rank=1)
    assert missing(job) == [2]


@pytest.mark.parametrize(("other_start_ns", "expected"), [(0, []), (20, [1])])
def test_the_second_profile_of_one_rank_lacks_nobody(other_start_ns, expected):
    job = job_of([0], 2, start_ns=10, end_ns=30)
    job.add("jobs", job="other", ranks=2, judged=True, start_ns=other_start_ns, end_ns=40)
    job.add("ranks", job="other", rank=0, node="n0", device_id=0)
    assert missing(job) == expected


def half_captured():
    """The job's first node lacks device 2, its second is absent, and its third lacks devices 2 and 3."""
    return job_of([0, 1, 3, 8, 9], 12, groups=[range(12), [0, 1]])


def test_an_import_and_a_capture_of_all_nodes_expect_every_rank():
    job = half_captured()
    assert missing(job, IMPORTED, devices=[0]) == missing(job, ALL_NODES) == [2, 4, 5, 6, 7, 10, 11]


def test_devices_that_were_left_out_are_not_missing():
    job = half_captured()
    assert missing(job, ALL_NODES, devices=[0, 1, 2]) == [2, 10]
    assert findings(job, ALL_NODES, devices=[0, 1]) == []


def test_nodes_that_were_left_out_are_not_missing_unless_a_chosen_one_sent_nothing():
    job = half_captured()
    assert missing(job, NAMED_NODES) == missing(job, None) == [2, 10, 11]
    assert missing(job, NAMED_NODES, node_bytes=[1, 0]) == [2, 4, 5, 6, 7, 10, 11]


def test_with_no_whole_group_a_node_is_taken_to_have_eight_devices():
    assert missing(job_of([0, 1], 16), NAMED_NODES) == [2, 3, 4, 5, 6, 7]


def test_a_rank_with_no_known_device_shows_nothing_of_its_node():
    job = job_of([0, 1], 4)
    for worker in job.info.workers.values():
        worker.device = None
    assert missing(job, NAMED_NODES) == []
