"""The state table against a plain model of who holds which device."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from msprof_agent.protocol.codes import Refusal
from msprof_agent.protocol.commands import parse_command
from msprof_agent.protocol.names import check_name, check_nodes
from msprof_agent.protocol.states import ProfilingState, Rules, transition

DEVICES = frozenset(range(4))


class Node(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.table, self.used, self.owners = ProfilingState(), set(), {}

    @rule(
        kind=st.sampled_from(
            ["init", "start", "start", "stop", "stop", "finalize", "subscribe", "unsubscribe"]
        ),
        name=st.sampled_from("abcdefg"),
        devices=st.none() | st.lists(st.integers(0, 4), min_size=1, max_size=3, unique=True),
        switch=st.sampled_from([None, "hccl", "aicpu"]),
    )
    def send(self, kind, name, devices, switch):
        fields = {"type": kind, "capture": name, "devIdList": devices, "profSwitch": switch, "modelId": 1}
        before, named = copy.deepcopy((self.table, self.used)), set(devices or DEVICES)
        try:
            self.table = transition(self.table, parse_command(fields, "2020"), Rules(DEVICES), self.used)
        except Refusal:
            assert (self.table, self.used) == before
            free = named <= DEVICES - self.owners.keys()
            assert not (kind in ("start", "subscribe") and free and name not in self.used)
            return
        if kind in ("start", "subscribe") and name not in self.used:
            assert named <= DEVICES - self.owners.keys()
            self.owners |= dict.fromkeys(named, name)
            self.used.add(name)
        elif kind in ("stop", "unsubscribe"):
            self.owners = {
                d: owner for d, owner in self.owners.items() if (owner, d in named) != (name, True)
            }
        elif kind == "finalize":
            self.owners = {}

    @invariant()
    def the_table_agrees(self):
        assert {device: start.capture for device, start in self.table.holders.items()} == self.owners


TestNode = Node.TestCase
TestNode.settings = settings(max_examples=100, stateful_step_count=25)


@given(
    st.lists(st.text("al.-,é/\n", max_size=4) | st.sampled_from(["all", "a" * 128, "a" * 129]), max_size=3)
)
def test_a_list_of_nodes_passes_just_when_each_name_does(nodes):
    def outcome(check):
        try:
            return check()
        except Refusal as refusal:
            return str(refusal)

    assert outcome(lambda: check_nodes(nodes)) == outcome(lambda: tuple(check_name(n, "node") for n in nodes))
