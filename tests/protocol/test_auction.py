"""Who collects a run that several agents see, and to which node it belongs."""

import pytest

from msprof_agent.protocol.auction import Auction
from msprof_agent.protocol.entries import Bid
from msprof_agent.protocol.names import HostIndex, as_node_name, check_name


def bid(**evidence):
    return Bid("key", ("mark",), "pod", **evidence)


def outcome(bids, named=None, waited=10.0):
    """The collector and the host, after each node has bid in turn and some time has passed."""
    auction = Auction()
    for node, each in bids.items():
        contest = auction.enter(node, each, named, now=0)
        contest.settle(0, has_rivals=True, is_left_to_named=False)
    contest.settle(waited, has_rivals=True, is_left_to_named=False)
    return contest.collector, contest.host() if contest.collector else None


def test_the_node_that_a_run_names_wins_though_it_bids_last():
    assert outcome({"a": bid(), "b": bid()}, named="b", waited=0) == ("b", None)


def test_a_run_waits_for_the_node_that_it_names_and_then_is_collected_in_its_name():
    assert outcome({"a": bid()}, named="b", waited=2.9) == (None, None)
    assert outcome({"a": bid()}, named="b", waited=3) == ("a", "b")


def test_a_pods_run_belongs_to_the_machine_that_booted_when_it_did():
    assert outcome({"a": bid(boot_distance=40), "b": bid(boot_distance=0.01)}, waited=0) == ("b", None)


def test_a_nearer_boot_corrects_the_host_but_not_the_collector():
    assert outcome({"a": bid(boot_distance=0.2), "b": bid(boot_distance=0.001)}) == ("a", "b")


def test_an_agent_with_another_name_than_its_machine_gets_that_machines_runs():
    assert outcome({"a": bid(), "b": bid(is_own_host=True)}) == ("b", None)


@pytest.mark.parametrize(
    "bids",
    [
        {"a": bid(), "b": bid()},
        {"a": bid(boot_distance=0.010), "b": bid(boot_distance=0.012)},
        {"a": bid(boot_distance=0.3, on_network=True)},
    ],
)
def test_a_shared_run_that_cannot_be_traced_keeps_its_own_host_name(bids):
    assert outcome(bids) == ("a", "pod")


def test_a_run_on_one_agents_own_disk_is_that_agents():
    assert outcome({"a": bid(boot_distance=1e6)}) == ("a", None)


def test_a_run_that_the_store_already_holds_stays_with_its_node():
    assert Auction(holders={"mark": "a"}).enter("b", bid(), "b", now=0).collector == "a"


def test_each_host_name_is_a_node_of_its_own():
    hosts = ["训练一", "训练二", "узел", "नोड", "नाड", "a b", "a_b", "a/b", "all", "..", "x" * 200, "x" * 201]
    names = [check_name(as_node_name(host), "node") for host in hosts]
    assert len(set(names)) == len(hosts)
    assert names[:5] == hosts[:5]


@pytest.mark.parametrize(
    ("host", "node"),
    [
        ("N1", "n1"),
        ("n1.example", "n1"),
        ("n10", None),
        ("gpu", None),
        ("gpu.b", "gpu.b"),
        ("10.0.0.2", None),
    ],
)
def test_a_host_name_finds_its_node_with_or_without_a_domain(host, node):
    assert HostIndex(["n1", "gpu.a", "gpu.b", "10.0.0.1"]).find(host) == node
