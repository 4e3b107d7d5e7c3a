"""A link is slow if it takes longer for a byte than others of its kind. A usual one moves 10 MB in 1 ms."""

import pytest
from pytest import approx

from msprof_agent.analysis.findings import Evidence
from msprof_agent.analysis.slow_links import find_slow_links
from tests.support.handmade_tables import MS, MergedJob, op

USUAL = [1, 1, 1, 1]


def ring(*links, entries=None, measured=True, link="HCCS", size=10**7, back=None, **job):
    """Rank n sends to the next rank in each collective, and takes the milliseconds that `links[n]` lists.

    The collectives begin every 100 ms and last for 10. `entries` has how late some ranks enter them.
    """
    ranks = max(len(links), 3)
    job = MergedJob(range(ranks), **job)
    count = max(map(len, links))
    for rank in range(ranks):
        late = (entries or {}).get(rank, 0)
        spans = [op(100 * seq + late, 100 * seq + 10) if measured else op() for seq in range(count)]
        job.member(rank, *spans)
    transfers = [(rank, (rank + 1) % ranks, times, False) for rank, times in enumerate(links)]
    for rank, peer, times, pulled in transfers + (back or []):
        for seq, transit in enumerate(times):
            start = 100 * seq + (entries or {}).get(rank, 0)
            columns = {"link": link, "bytes": size, "pulled": pulled, "plane_id": seq or None}
            keys = {"member": rank, "own_seq": seq, "op_name": "allReduce", "peer": peer}
            job.add("stored_rank_links", **keys, start=start, transit=transit, **columns)
    return find_slow_links(job.tables, job.info)


def ends(*links, **options):
    return [finding.ranks for finding in ring(*links, **options)]


def test_a_slow_link_is_named_with_its_cost_and_its_three_worst_transfers():
    [finding] = ring(USUAL, USUAL, USUAL, [4, 2, 3, 2, 1], per_node=2)
    assert finding.summary == (
        "the HCCS link between rank 0 (n0, device 0) and rank 3 (n1, device 1) "
        "moves 5.0 GB/s where others move 10.0, in 4 of 5 transfers"
    )
    assert (finding.kind, finding.ranks, finding.nodes) == ("slow_link", [0, 3], ["n0", "n1"])
    assert (finding.slowdown, finding.occurrences, finding.out_of) == (approx(1), 4, 5)
    assert (finding.cost_ns, finding.cost_share) == (approx(7 * MS), approx(7 / 410))
    assert finding.evidence[:2] == [
        Evidence("g", "allReduce", 0, approx(3 * MS), [], [3, 0], 0, 4 * MS),
        Evidence("g", "allReduce", 2, approx(2 * MS), [2], [3, 0], 200 * MS, 203 * MS),
    ]
    assert len(finding.evidence) == 3


def test_the_share_is_at_most_all_and_is_unknown_where_no_collective_was_timed():
    assert ring(USUAL, USUAL, [900] * 4)[0].cost_share == 1
    assert ring(USUAL, USUAL, [2] * 4, measured=False)[0].cost_share is None


@pytest.mark.parametrize(
    ("slow", "expected"),
    [
        pytest.param([1.131] * 4, [[2, 3]], id="13% slower"),
        pytest.param([1.129] * 4, [], id="less"),
        pytest.param([2] * 3, [[2, 3]], id="three transfers"),
        pytest.param([2] * 2, [], id="two transfers"),
        pytest.param([1, 2, 2, 2], [], id="a healthy quarter"),
    ],
)
def test_a_link_must_be_slower_by_13_percent_in_most_of_three_transfers_or_more(slow, expected):
    assert ends(USUAL, USUAL, slow, USUAL) == expected


@pytest.mark.parametrize(("slow", "expected"), [(2.01, [[1, 2]]), (1.99, [])])
def test_of_two_links_the_slower_must_take_twice_as_long(slow, expected):
    assert ends(USUAL, [slow] * 4) == expected


@pytest.mark.parametrize(("slow", "expected"), [(1.67, [[0, 4]]), (1.66, [])])
def test_a_link_must_be_past_four_and_a_half_deviations_of_the_others(slow, expected):
    # The median deviation is a tenth, which stands for a standard deviation of 0.148.
    assert ends([0.9] * 4, [0.9] * 4, USUAL, USUAL, [slow] * 4) == expected


@pytest.mark.parametrize(("size", "expected"), [(256 * 1024, [[0, 2]]), (256 * 1024 - 1, [])])
def test_small_transfers_do_not_count(size, expected):
    assert ends(USUAL, USUAL, [2] * 4, size=size) == expected


def test_the_costliest_link_comes_first_and_its_two_directions_are_one():
    findings = ring(USUAL, [2] * 4, USUAL, [3] * 4, USUAL, USUAL, USUAL, back=[(1, 2, [5] * 4, True)])
    assert [(finding.ranks, finding.slowdown) for finding in findings] == [
        ([1, 2], approx(4)),
        ([3, 4], approx(2)),
    ]


def test_time_that_an_rdma_transfer_waited_for_its_peer_is_taken_off():
    links = [USUAL, USUAL, [6] * 4, USUAL, USUAL]
    assert ends(*links, link="ROCE") == [[2, 3]]
    assert ends(*links, link="ROCE", entries={3: 5}) == []
    assert ends(*links, link="HCCS", entries={3: 5}) == [[2, 3]]


def test_an_rdma_transfer_that_ends_a_usual_time_after_a_straggler_came_is_left_out():
    assert ends(USUAL, USUAL, [6] * 4, USUAL, USUAL, link="ROCE", entries={0: 5}) == []


def test_no_link_is_blamed_in_a_job_that_is_not_judged_or_has_no_transfers():
    assert ends(USUAL, USUAL, [2] * 4, judged=False) == []
    assert ends([]) == []
