"""Who took part in a capture and what each did, from the tables of single runs."""

import numpy as np
import pytest

from msprof_agent.job.workers import OpKind, Worker, natural_order, read_workers
from msprof_agent.model.runs import RunInfo
from tests.support.handmade_tables import Rows, hashed


def capture(*runs):
    """Each run is given by the fields of its description. Its id is its place, and its node `n`."""
    rows = Rows()
    rows.runs += [("n", RunInfo(number, "run", 0, **run)) for number, run in enumerate(runs)]
    return rows


def member(rows, number, run_id=0, **columns):
    rows.add("stored_rank_members", member=number, run_id=run_id, **{"group": "g", "p2p": False} | columns)


def test_each_device_of_each_run_is_a_worker_in_the_order_of_the_devices():
    rows = capture({"devices": [3, 1]}, {"devices": [2]}, {})
    workers, operations = read_workers(rows.tables)
    assert [(worker.node, worker.run.id, worker.device) for worker in workers] == [
        ("n", 0, 1),
        ("n", 1, 2),
        ("n", 0, 3),
    ]
    assert len(operations.end) == 0


def test_a_member_belongs_to_its_device_or_to_the_runs_only_one_or_else_to_a_worker_with_none():
    rows = capture({"devices": [1, 2]}, {"devices": [3]})
    member(rows, 10, device_id=2, p2p=True, local_rank=4, rank_size=8)
    member(rows, 11, run_id=1, fused=True)
    member(rows, 12)
    workers, _ = read_workers(rows.tables)
    found = {
        (worker.node, worker.run.id, worker.device): [
            (own.id, own.worker is worker, own.group, own.p2p, own.fused, own.place, own.size)
            for own in worker.members
        ]
        for worker in workers
    }
    assert found == {
        ("n", 0, None): [(12, True, hashed("g"), False, False, None, None)],
        ("n", 0, 1): [],
        ("n", 0, 2): [(10, True, hashed("g"), True, False, 4, 8)],
        ("n", 1, 3): [(11, True, hashed("g"), False, True, None, None)],
    }


def test_a_rank_is_stated_by_a_rank_file_of_one_device_or_a_record_or_the_list_of_a_group():
    listed = {hashed("g"): [6, 7]}
    rows = capture(
        {"devices": [0], "rank": 0},
        {"devices": [1, 2], "rank": 9, "groups": listed},
        {"devices": [3], "groups": listed},
        {"devices": [4]},
    )
    member(rows, 0, global_rank=5)
    member(rows, 1, run_id=1, device_id=1, global_rank=5, local_rank=0)
    member(rows, 2, run_id=1, device_id=2)
    member(rows, 3, run_id=1, device_id=2, local_rank=1)
    member(rows, 4, run_id=2, local_rank=2)
    member(rows, 5, run_id=3, local_rank=0)
    assert [worker.stated_rank for worker in read_workers(rows.tables)[0]] == [0, 5, 7, None, None]


def test_operations_lie_by_member_with_times_from_the_earliest_and_a_lost_one_leaves_a_hole():
    rows = capture({"devices": [0]})
    for number in (10, 11, 12):
        member(rows, number)
    rows.add("stored_rank_ops", member=12, own_seq=0, launch_ns=1000)
    rows.add("stored_rank_ops", member=10, own_seq=1, op_name="hcom_send_", start_ns=1005, end_ns=1009)
    [worker], operations = read_workers(rows.tables)
    assert [own.op_ids for own in worker.members] == [range(2), range(0), range(2, 3)]
    times = [operations.start, operations.end, operations.launch]
    np.testing.assert_equal(times, [[np.nan, 5, np.nan], [np.nan, 9, np.nan], [np.nan, np.nan, 0]])
    assert operations.name.tolist() == [0, hashed("hcom_send_"), 0]
    assert operations.kind.tolist() == [OpKind.COLLECTIVE, OpKind.SEND, OpKind.COLLECTIVE]


def test_a_name_gives_the_kind():
    kinds = {
        "hcom_allReduce_": OpKind.COLLECTIVE,
        "hcom_reduceScatter_": OpKind.COLLECTIVE,
        "hcom_reduce_": OpKind.ROOTED,
        "HcomBroadcast": OpKind.ROOTED,
        "hcom_receive_": OpKind.RECEIVE,
        "hcom_batchSendRecv_": OpKind.BATCH,
    }
    rows = capture({"devices": [0]})
    member(rows, 0)
    for own_seq, name in enumerate(kinds):
        rows.add("stored_rank_ops", member=0, own_seq=own_seq, op_name=name)
    assert read_workers(rows.tables)[1].kind.tolist() == list(kinds.values())


def test_the_peers_of_sends_come_from_waits_links_and_tasks_and_are_never_the_member_itself():
    rows = capture({"devices": [0]})
    member(rows, 0)
    member(rows, 1, p2p=True, local_rank=5)
    rows.add("stored_rank_ops", member=0, own_seq=0, waited_for=2)
    rows.add("stored_rank_ops", member=1, own_seq=2, waited_for=2)
    rows.add("stored_rank_links", member=1, own_seq=0, peer=2)
    rows.add("stored_rank_tasks", member=1, own_seq=1, peer=3)
    rows.add("stored_rank_tasks", member=1, own_seq=1, peer=5)
    [worker], _ = read_workers(rows.tables)
    assert [{peer: ids.tolist() for peer, ids in own.peers.items()} for own in worker.members] == [
        {},
        {2: [1, 3], 3: [2]},
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("node2", 1), ("node10", 0)),
        (("a100", 0), ("b", 0)),
        (("aX10", 0), ("aXX", 0)),
        (("n", None, "z"), ("n", 1, "a")),
        (("n", 0, "a"), ("n", 0, "b")),
    ],
)
def test_workers_sort_by_the_name_and_number_of_their_node_then_by_device_then_by_run(first, second):
    def key(node, device, run=""):
        return natural_order(Worker(node, RunInfo(0, run, 0), device))

    assert key(*first) < key(*second)


def test_a_member_on_a_device_that_its_run_does_not_list_makes_a_worker_for_it():
    rows = capture({})
    member(rows, 2**60, device_id=5)
    member(rows, 2**60 + 1, device_id=5)
    rows.add("stored_rank_ops", member=2**60 + 1, own_seq=0, op_name_hash=2**60 + 1)
    [worker], operations = read_workers(rows.tables)
    assert (worker.device, [len(own.op_ids) for own in worker.members]) == (5, [0, 1])
    assert operations.name.tolist() == [2**60 + 1]
