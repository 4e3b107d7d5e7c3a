"""What a command for many nodes puts on the broker."""

from msprof_agent.aggregator.orders import Order
from msprof_agent.protocol.plan import Plan

START = {"type": "start", "id": "1"}
STOP = {"type": "stop", "id": "2"}


def test_one_node_is_addressed_alone():
    assert list(Order(START, ["a"]).messages()) == [("a", START | {"nodes": ["a"]})]


def test_a_start_goes_to_all_in_one_message_with_its_list_even_if_it_is_for_all_that_are_online():
    order = Order.to_start(Plan(0, ["a", "b"], named=False, request=START))
    assert list(order.messages()) == [("all", START | {"nodes": ["a", "b"]})]
    assert order.fields_for("b") == START | {"nodes": ["a", "b"]}


def test_a_stop_for_everyone_needs_no_list():
    assert list(Order(STOP, ["a", "b"], is_for_everyone=True).messages()) == [("all", STOP)]
    assert list(Order(STOP, ["a", "b"]).messages()) == [("all", STOP | {"nodes": ["a", "b"]})]


def test_a_start_for_a_job_tells_each_node_its_own_devices_and_no_labels():
    request = START | {"labels": {"team": "x"}}
    plan = Plan(
        0, ["a", "b"], request=request, fields_by_node={"a": {"devIdList": [0]}, "b": {"devIdList": [3]}}
    )
    assert list(Order.to_start(plan).messages()) == [
        ("a", START | {"devIdList": [0], "nodes": ["a", "b"]}),
        ("b", START | {"devIdList": [3], "nodes": ["a", "b"]}),
    ]
