"""What a command for many nodes puts on the broker."""

import msgspec

from msprof_agent.aggregator.orders import SHORT_LIST, WITNESSES, Order
from msprof_agent.protocol.plan import Plan

START = {"type": "start", "id": "1"}
STOP = {"type": "stop", "id": "2"}


def names(count):
    return [f"n{number:05}" for number in range(count)]


def bytes_heard(order, listeners):
    """Every listener hears what is sent to all."""
    sizes = ((node, len(msgspec.json.encode(fields))) for node, fields in order.messages())
    return sum(size * listeners if node == "all" else size for node, size in sizes)


def test_one_node_is_addressed_alone():
    assert list(Order(START, ["a"]).messages()) == [("a", START | {"nodes": ["a"]})]


def test_a_short_list_goes_to_all_in_one_message():
    nodes = names(SHORT_LIST)
    assert list(Order(START, nodes, is_for_everyone=True).messages()) == [("all", START | {"nodes": nodes})]


def test_a_stop_for_everyone_needs_no_list():
    assert list(Order(STOP, ["a", "b"], is_for_everyone=True).messages()) == [("all", STOP)]
    assert list(Order(STOP, ["a", "b"]).messages()) == [("all", STOP | {"nodes": ["a", "b"]})]


def test_a_long_list_goes_to_witnesses_before_the_start_goes_to_all():
    nodes = names(80)
    *first, last = Order(START, nodes, is_for_everyone=True).messages()
    assert first == [(node, START | {"nodes": nodes}) for node in nodes[::10]]
    assert last == ("all", START)


def test_many_chosen_nodes_are_each_addressed_alone_so_that_no_other_obeys():
    nodes = names(SHORT_LIST + 1)
    messages = list(Order(START, nodes).messages())
    assert [node for node, _ in messages] == nodes
    assert sum("nodes" in fields for _, fields in messages) == WITNESSES


def test_ten_times_the_nodes_hear_ten_times_the_bytes():
    for is_for_everyone in (True, False):
        few, many = (bytes_heard(Order(START, names(n), is_for_everyone), n) for n in (125, 1250))
        assert many <= 10 * few


def test_a_start_for_a_job_tells_each_node_its_own_devices_and_no_labels():
    request = START | {"labels": {"team": "x"}}
    plan = Plan(
        0, ["a", "b"], request=request, fields_by_node={"a": {"devIdList": [0]}, "b": {"devIdList": [3]}}
    )
    assert list(Order.to_start(plan).messages()) == [
        ("a", START | {"devIdList": [0], "nodes": ["a", "b"]}),
        ("b", START | {"devIdList": [3], "nodes": ["a", "b"]}),
    ]
