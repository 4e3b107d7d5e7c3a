"""Few agents of a large cluster pass its list of nodes on."""

import pytest

from msprof_agent.protocol.commands import Command, Type
from msprof_agent.protocol.node_lists import as_passed_on


def passing_on(size):
    nodes = tuple(f"n{number}" for number in range(size))
    start = Command(Type.START, capture="c", nodes=nodes)
    passed = [as_passed_on(start, node) for node in nodes]
    assert {command.nodes for command in passed} <= {nodes, None}
    assert {command.capture for command in passed} == {"c"}
    return [number for number, command in enumerate(passed) if command.nodes]


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (32, 1), (33, 2), (1250, 40)])
def test_all_of_a_few_do_and_of_more_at_most_32_that_are_spread_evenly(size, stride):
    assert passing_on(size) == list(range(0, size, stride))


def test_a_start_with_no_list_is_passed_on_as_it_is():
    start = Command(Type.START, capture="c")
    assert as_passed_on(start, "n0") == start
