"""Sends find their receives, clocks are passed from stage to stage, and the layout of a job shows."""

from msprof_agent.job.merge import name_jobs
from msprof_agent.job.partition import INSEPARABLE
from msprof_agent.job.workers import OpKind
from tests.support.sketches import ENDS, MS, OTHER_ENDS, Sketch, later

SENDS = [OpKind.SEND] * len(ENDS)
RECEIVES = [OpKind.RECEIVE] * len(ENDS)
BATCHES = [OpKind.BATCH] * len(ENDS)


def pairs_of(job):
    """Each pair as the ranks and the own counts of its two operations."""
    return sorted(
        sorted(
            (member.worker.rank, op_id - member.op_ids.start)
            for member, op_id in zip((exchange.first, exchange.second), pair, strict=True)
        )
        for exchange in job.exchanges
        for pair in exchange.pairs.tolist()
    )


def test_the_nth_send_is_the_nth_receive_after_a_late_start():
    sketch = Sketch()
    sketch.rank(0, ENDS, kinds=SENDS, size=2)
    sketch.rank(1, later(ENDS[9:], 7000), "b", kinds=RECEIVES, size=2)
    [job] = sketch.merge()
    assert pairs_of(job) == [[(0, 9), (1, 0)], [(0, 10), (1, 1)], [(0, 11), (1, 2)]]


def test_sends_and_receives_of_one_pair_are_counted_apart():
    sketch = Sketch()
    sketch.rank(0, [10, 20, 30], kinds=[OpKind.SEND, OpKind.RECEIVE, OpKind.SEND], size=2, lasting=15)
    sketch.rank(1, [20, 10, 30], kinds=[OpKind.SEND, OpKind.RECEIVE, OpKind.RECEIVE], size=2, lasting=15)
    assert pairs_of(sketch.merge()[0]) == [[(0, 0), (1, 1)], [(0, 1), (1, 0)], [(0, 2), (1, 2)]]


def three_stages(kinds):
    """The middle stage sends 2 ms after it receives. No peer is recorded, and each clock is 11 s on."""
    sketch = Sketch()
    onward = later(ENDS, 2)
    ends = [ENDS, sorted(ENDS + onward), onward]
    for rank in range(3):
        worker = sketch.worker(f"n{rank}", rank=rank)
        sketch.join(worker, later(ends[rank], 11_000 * rank), kinds=kinds[rank])
    return sketch.merge()


def test_stages_that_name_no_peers_are_paired_and_aligned_by_their_ends():
    [job] = three_stages([SENDS, [OpKind.RECEIVE, OpKind.SEND] * len(ENDS), RECEIVES])
    assert [(worker.stage, worker.clock_offset_ns) for worker in job.workers] == [
        (0, 0),
        (1, 11_000 * MS),
        (2, 22_000 * MS),
    ]
    expected = [[(0, n), (1, 2 * n)] for n in range(len(ENDS))] + [
        [(1, 2 * n + 1), (2, n)] for n in range(len(ENDS))
    ]
    assert pairs_of(job) == expected


def test_batches_pair_with_the_batches_that_end_with_them():
    sketch = Sketch()
    sketch.join(sketch.worker(rank=0), [10, 20, 30], kinds=BATCHES)
    sketch.join(sketch.worker(rank=1), [10.1, 25, 30], kinds=BATCHES)
    assert pairs_of(sketch.merge()[0]) == [[(0, 0), (1, 0)], [(0, 2), (1, 2)]]


def test_an_offset_is_passed_on_through_groups_and_is_the_same_for_a_whole_node():
    sketch = Sketch()
    first, middle, idle, last = (sketch.worker(node, rank=rank) for rank, node in enumerate("abbc"))
    sketch.join(first, ENDS, group=1)
    sketch.join(middle, later(ENDS, 5), group=1)
    sketch.join(middle, later(OTHER_ENDS, 5), group=2)
    sketch.join(last, later(OTHER_ENDS, -20), group=2)
    sketch.merge()
    assert [worker.clock_offset_ns for worker in (first, middle, idle, last)] == [0, 5 * MS, 5 * MS, -20 * MS]


def test_an_offset_within_the_jitter_is_none():
    sketch = Sketch()
    sketch.rank(0)
    sketch.rank(1, later(ENDS, 0.03), "b")
    assert sketch.merge()[0].workers[1].clock_offset_ns == 0


def test_two_machines_of_one_name_get_a_clock_each():
    sketch = Sketch()
    sketch.rank(0)
    sketch.rank(1, later(ENDS, 3000))
    assert sketch.merge()[0].workers[1].clock_offset_ns == 3000 * MS


def test_the_clocks_settle_a_group_with_too_few_ends():
    sketch = Sketch()
    first = sketch.rank(0).worker
    second = sketch.rank(1, later(ENDS, 3000), "b").worker
    sketch.join(first, [30, 60, 95], group=2)
    late = sketch.join(second, [3060], group=2)
    assert sketch.merge()[0].series[1].shifts[late] == 1


def layout(job):
    return [worker.stage for worker in job.workers], {group.hash: group.role for group in job.groups}


def pipelines(absent=(), **run):
    """Two stages of four ranks: tensor groups 10-13 of two in a row, replicas 20-23, pipelines 30-33."""
    sketch = Sketch()
    for rank in sorted(set(range(8)) - set(absent)):
        worker = sketch.worker(f"n{rank // 2}", rank=rank, **run)
        sketch.join(worker, group=10 + rank // 2)
        sketch.join(worker, group=20 + rank // 4 * 2 + rank % 2)
        sketch.join(worker, group=30 + rank % 4, kinds=RECEIVES if rank >= 4 else SENDS)
    [job] = sketch.merge()
    return layout(job)


def test_stages_and_roles_are_inferred_from_the_shapes_of_groups():
    stages, roles = pipelines()
    assert stages == [0, 0, 0, 0, 1, 1, 1, 1]
    assert [roles[group] for group in sorted(roles)] == ["tp"] * 4 + ["dp"] * 4 + ["pp"] * 4


def test_a_rank_whose_earlier_stage_is_absent_takes_the_stage_of_its_groups():
    assert pipelines(absent=[1])[0] == [0, 0, 0, 1, 1, 1, 1]


def test_sends_in_a_group_of_another_stated_role_make_no_stages():
    stages, roles = pipelines(group_roles=dict.fromkeys(range(30, 34), "cp"))
    assert (stages, roles[30], roles[10]) == ([0] * 8, "cp", None)


def test_a_stated_pipeline_gives_stages_with_no_sends():
    sketch = Sketch()
    for rank in (1, 2):
        sketch.join(sketch.worker(rank=rank, groups={9: [0, 1, 2]}, group_roles={9: "pp"}))
    assert layout(sketch.merge()[0])[0] == [1, 2]


def test_stages_on_both_sides_of_an_absent_one_are_not_taken_for_neighbours():
    sketch = Sketch()
    for rank, ends, kinds in ((0, ENDS, SENDS), (2, later(ENDS, 4), RECEIVES), (3, [500, 600], SENDS)):
        sketch.join(sketch.worker(f"n{rank}", rank=rank), ends, kinds=kinds)
    [job] = sketch.merge()
    assert pairs_of(job) == []
    assert job.workers[1].clock_offset_ns == 0


def test_names_come_from_the_first_node_and_never_repeat():
    assert name_jobs(["a", "b", "a", "a.2", "a"]) == ["job-a", "job-b", "job-a.2", "job-a.2.2", "job-a.3"]


def test_jobs_are_named_in_the_order_of_their_starts_and_keep_what_was_found_out():
    sketch = Sketch()
    for node, started_ns, ends in (("a", 20, ENDS), ("b", 10, OTHER_ENDS)):
        sketch.join(sketch.worker(node, rank=0, started_ns=started_ns), ends, size=4)
    jobs = sketch.merge()
    assert [(job.name, job.doubt, job.ranks_assumed, job.world_size) for job in jobs] == [
        ("job-b", None, False, 4),
        ("job-a", None, False, 4),
    ]


def test_stages_that_name_no_peers_find_their_jobs_beside_the_bonds_of_collectives():
    sketch = Sketch()
    for node, ends in (("a", ENDS), ("b", OTHER_ENDS)):
        first = sketch.rank(0, ends, node).worker
        sketch.rank(1, ends, node)
        sketch.join(first, ends, group=2, kinds=SENDS)
        sketch.join(sketch.worker(node, rank=2), ends, group=2, kinds=RECEIVES)
    assert sketch.jobs() == [[0, 1, 2], [3, 4, 5]]
    assert [job.doubt for job in sketch.merge()] == [None, None]


def test_a_job_in_doubt_says_why():
    sketch = Sketch()
    for rank, node in zip([0, 1, 0, 1], "aabb", strict=True):
        sketch.rank(rank, ENDS, node)
    assert [job.doubt for job in sketch.merge()] == [INSEPARABLE] * 2


def test_clocks_that_a_later_group_shows_settle_an_earlier_one():
    sketch = Sketch()
    first = sketch.rank(0, [30, 60, 95]).worker
    late = sketch.rank(1, [3060], "b")
    sketch.join(first, ENDS, group=2)
    sketch.join(late.worker, later(ENDS, 3000), group=2)
    assert sketch.merge()[0].series[0].shifts[late] == 1
