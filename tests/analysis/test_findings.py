"""A finding names ranks with their nodes and devices."""

import pytest

from msprof_agent.analysis.findings import Finding, who
from msprof_agent.protocol.names import UNKNOWN_NODE
from tests.support.handmade_tables import MergedJob


@pytest.fixture
def job():
    return MergedJob([0, 1, 2, 5], per_node=4).info


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([5], "rank 5 (n1, device 1)"),
        ([0], "rank 0 (n0, device 0)"),
        ([0, 1, 2], "ranks 0-2 (n0)"),
        ([2, 5], "ranks 2,5 (n0,n1)"),
        ([2, 3], "ranks 2-3 (n0)"),
        ([3], "rank 3 (not captured)"),
    ],
)
def test_ranks_are_named_with_their_places(job, ranks, expected):
    assert who(ranks, job) == expected


def test_with_no_job_only_the_numbers_are_given():
    assert (who([5]), who([1, 2])) == ("rank 5", "ranks 1-2")


def test_an_unknown_node_or_device_is_left_out(job):
    job.workers[1].node = job.workers[2].node = UNKNOWN_NODE
    job.workers[0].device = job.workers[2].device = None
    assert [who([rank], job) for rank in range(3)] == ["rank 0 (n0)", "rank 1 (device 1)", "rank 2"]


def test_a_finding_has_each_node_once_and_a_device_for_each_rank(job):
    expected = Finding("hang", [5, 3, 1, 2], ["n0", "n1"], "", devices=[1, None, 1, 2], job="job")
    assert Finding.about("hang", [5, 3, 1, 2], job) == expected
