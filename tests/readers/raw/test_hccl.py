"""What the tasks of a collective add up to."""

import pytest

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.hccl import COUNTS_AS, add_up
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of
from tests.readers.raw.recording import assert_row, column, rows, table

HCCS, PCIE, ROCE = (number_of(enums.LINK, name) for name in ("HCCS", "PCIE", "ROCE"))


def task(
    name,
    start,
    end,
    *,
    op=0,
    plane=0,
    peer=1,
    size=0,
    link="HCCS",
    transport="SDMA",
    role="DST",
    rdma="NOTIFY",
):
    return {
        "op": op,
        "plane_id": plane,
        "name": name,
        "remote_rank": peer,
        "role": number_of(enums.ROLE, role),
        "link_type": number_of(enums.LINK, link),
        "transport_type": number_of(enums.TRANSPORT, transport),
        "type": number_of(enums.RDMA_TYPE, rdma),
        "size": size,
        "start": start,
        "end": end,
    }


def wait(start, end, **fields):
    return task("Notify_Wait", start, end, **fields)


def copy(start, end, size=100, **fields):
    return task("Memcpy", start, end, size=size, **fields)


def payload(start, end, size=100, **fields):
    return task("RDMASend", start, end, size=size, transport="RDMA", rdma="PAYLOAD", **fields)


def waits(first, count, **fields):
    """Return waits of 10 ns each, one after another."""
    return [wait(start, start + 10, **fields) for start in range(first, first + 10 * count, 10)]


def sums_of(*tasks, **ops):
    ops = {"p2p": [False] * (1 + max(one["op"] for one in tasks))} | ops
    columns = {name: [one[name] for one in tasks] for name in tasks[0]}
    return add_up(rows(**ops), rows(**columns), Meanings().names)


def counted_as(sums):
    return [COUNTS_AS.get(number) for number in sums.counts_as.tolist()]


def test_wait_is_the_time_in_which_some_plane_waits_and_none_transfers():
    sums = sums_of(wait(100, 110), copy(110, 130), wait(105, 150, plane=1, peer=2))
    assert_row(sums.ops, transit=20, wait=30, sync=10, bytes=100, waited_for=2, longest_wait=45)
    assert table(sums.planes, "op", "plane_id", "tasks", "bytes", "transit", "wait") == [
        (0, 0, 2, 100, 20, 10),
        (0, 1, 1, 0, 0, 45),
    ]


def test_time_in_which_several_planes_transfer_counts_once_and_a_gap_not_at_all():
    sums = sums_of(copy(150, 160), copy(100, 130, plane=1), copy(105, 110, plane=2), copy(120, 140, plane=3))
    assert_row(sums.ops, transit=50, wait=0, sync=0, bytes=400, waited_for=NONE, longest_wait=NONE)


def test_collectives_that_run_at_the_same_time_are_added_up_apart():
    sums = sums_of(
        copy(100, 130, op=1), wait(90, 120), copy(120, 125), wait(130, 137, op=1), wait(95, 99, op=2)
    )
    assert table(sums.ops, "transit", "wait", "sync", "bytes") == [
        (5, 30, 30, 100),
        (30, 7, 0, 100),
        (0, 4, 4, 0),
    ]
    assert counted_as(sums) == ["transit", "wait", "transit", "wait", "wait"]


def test_tasks_of_collectives_that_were_queued_in_turn_stay_on_one_plane_each():
    sums = sums_of(copy(0, 10), copy(0, 10, op=1), copy(10, 20))
    assert table(sums.planes, "op", "tasks") == [(0, 2), (1, 1)]


def test_a_copy_that_began_before_its_window_adds_nothing_to_the_collective_before():
    sums = sums_of(wait(0, 50), copy(60, 102, op=1), copy(80, 100, op=1, plane=1), start=[0, 100])
    assert column(sums.ops, "transit") == [0, 2]


def test_a_collective_that_has_not_begun_has_bytes_but_no_times_and_disturbs_no_other():
    sums = sums_of(wait(NONE, NONE), copy(NONE, NONE), copy(100, 130, op=1))
    assert table(sums.ops, "transit", "wait", "sync", "bytes") == [(NONE, NONE, NONE, 100), (30, 0, 0, 100)]
    assert table(sums.planes, "transit", "wait") == [(NONE, NONE), (30, 0)]
    assert table(sums.links, "bytes", "start", "transit") == [(100, NONE, NONE), (100, 100, 30)]


def test_a_collective_whose_tasks_are_not_detailed_has_no_sums():
    sums = sums_of(copy(100, 130), detailed=[False])
    assert_row(sums.ops, transit=NONE, wait=NONE, sync=NONE, bytes=NONE)


def test_a_copy_that_has_not_ended_does_not_inflate_its_links_bandwidth():
    sums = sums_of(copy(100, 110), copy(110, NONE), copy(NONE, NONE))
    assert table(sums.links, "transfers", "bytes", "transit") == [(1, 100, 10)]
    assert_row(sums.ops, transit=10, bytes=300)
    assert_row(sums.planes, transit=10)


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (copy(0, 10), "transit"),
        (copy(0, 10, transport="UB", link="UB"), "transit"),
        (task("Reduce_Inline", 0, 10), "transit"),
        (task("Write_With_Notify", 0, 10), "transit"),
        (copy(0, 10, link="ON_CHIP"), None),
        (copy(0, 10, transport="LOCAL"), None),
        (task("Notify_Record", 0, 10), None),
        (task("RDMASend", 0, 10, rdma="NOTIFY"), None),
        (task("Notify_Record", 0, 10, rdma="PAYLOAD"), None),
    ],
)
def test_only_what_moves_data_over_a_link_is_transit(one, expected):
    assert counted_as(sums_of(one)) == [expected]


@pytest.mark.parametrize(("p2p", "handshake"), [(False, 4), (True, 2)])
def test_the_handshake_after_an_rdma_payload_is_transit(p2p, handshake):
    sums = sums_of(wait(90, 100), payload(100, 110), *waits(110, 5), p2p=[p2p])
    assert counted_as(sums) == ["wait", *["transit"] * (1 + handshake), *["wait"] * (5 - handshake)]
    assert table(sums.links, "start", "transit") == [(100, 10 + 10 * handshake)]


def test_payloads_in_a_row_are_one_transfer_with_only_their_own_bytes():
    sums = sums_of(
        copy(0, 5, size=7, link="ON_CHIP"), payload(10, 20, 100), payload(20, 30, 30), copy(30, 40, size=4)
    )
    assert table(sums.links, "transfers", "bytes", "transit", "pulled") == [(1, 130, 30, False)]


def test_a_handshake_stops_at_the_next_transfer_and_at_the_end_of_its_plane():
    sums = sums_of(payload(0, 10), wait(10, 20), payload(50, 60), wait(60, 65), wait(0, 99, plane=1))
    assert table(sums.links, "transfers", "bytes", "transit") == [(2, 200, 35)]
    assert counted_as(sums) == ["transit"] * 4 + ["wait"]


def test_payloads_of_planes_that_were_queued_in_turn_stay_on_their_planes():
    tasks = [payload(10 * n, 10 * n + 10, plane=n % 2) for n in range(40)]
    assert table(sums_of(*tasks).links, "plane_id", "transfers", "bytes", "start", "transit") == [
        (0, 1, 2000, 0, 390),
        (1, 1, 2000, 10, 390),
    ]


def test_a_payload_with_no_times_takes_none_from_its_handshake():
    assert sums_of(payload(NONE, NONE), wait(10, 20)).links.size == 0


@pytest.mark.parametrize(("stated", "link"), [("ON_CHIP", ROCE), ("HCCS", HCCS)])
def test_an_rdma_transfer_that_states_no_link_goes_over_roce(stated, link):
    assert column(sums_of(payload(0, 10, link=stated)).links, "link_type") == [link]


def test_transfers_share_a_link_only_if_plane_peer_type_and_direction_agree():
    sums = sums_of(
        copy(0, 1, plane=1),
        copy(10, 12),
        copy(20, 23, peer=2),
        copy(30, 34, link="PCIE"),
        copy(40, 45, role="SRC"),
        copy(50, 56, size=11),
    )
    names = ("plane_id", "remote_rank", "link_type", "pulled", "transfers", "bytes", "start", "transit")
    assert table(sums.links, *names) == [
        (0, 1, HCCS, False, 1, 100, 40, 5),
        (0, 1, HCCS, True, 2, 111, 10, 8),
        (0, 1, PCIE, True, 1, 100, 30, 4),
        (0, 2, HCCS, True, 1, 100, 20, 3),
        (1, 1, HCCS, True, 1, 100, 0, 1),
    ]


def test_a_write_goes_to_the_peer_whatever_its_role():
    assert column(sums_of(task("Write_With_Notify", 0, 10, role="DST")).links, "pulled") == [False]


def test_nothing_counts_from_before_the_start_of_the_window():
    sums = sums_of(wait(0, 30, peer=2), wait(30, 50), copy(10, 42, plane=1), wait(NONE, NONE), start=[40])
    assert_row(sums.ops, transit=2, wait=8, waited_for=1, longest_wait=10)
    assert column(sums.planes, "wait") == [10, 0]


def test_waits_count_for_nothing_while_the_window_has_not_begun():
    assert_row(sums_of(wait(0, 30), start=[NONE]).ops, wait=NONE, waited_for=NONE, longest_wait=NONE)


def test_a_wait_that_has_not_ended_is_the_longest_and_has_no_length():
    sums = sums_of(wait(0, 500, peer=1), wait(500, NONE, peer=2), wait(NONE, NONE, peer=3))
    assert_row(sums.ops, waited_for=2, longest_wait=NONE, wait=500)


def test_the_longest_wait_is_one_that_names_a_peer_even_if_it_took_no_time():
    assert_row(sums_of(wait(0, 500, peer=NONE), wait(500, 500, peer=0)).ops, waited_for=0, longest_wait=0)


@pytest.mark.parametrize(
    ("p2p", "others", "peer"),
    [
        (True, [], 3),
        (True, [wait(NONE, NONE, peer=NONE), copy(NONE, NONE, peer=0, link="ON_CHIP")], 3),
        (True, [copy(NONE, NONE, peer=4)], NONE),
        (False, [], NONE),
    ],
)
def test_a_send_that_has_not_run_waits_for_its_peer_if_it_has_only_one(p2p, others, peer):
    assert_row(sums_of(wait(NONE, NONE, peer=3), *others, p2p=[p2p]).ops, waited_for=peer)


def test_a_window_is_cut_at_about_five_hours():
    assert_row(sums_of(wait(0, 2**50)).ops, wait=2**44)
