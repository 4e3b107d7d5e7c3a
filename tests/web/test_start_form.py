"""The form that starts a capture, as people type into it."""

import pytest

from msprof_agent.errors import UsageError
from msprof_agent.web.start_form import StartForm, start_command


def command(**typed):
    return start_command(
        StartForm(**{"name": "run1"} | typed), ["node0", "node1", "away"], ["node0", "node1"]
    )


def test_fields_are_read_as_the_command_line_reads_them():
    fields = command(name=" run1 ", nodes="node[0-1]", devices=" 3, 0-1 ", switches="HCCL", duration="10m")
    assert fields["capture"] == "run1"
    assert fields["nodes"] == ["node0", "node1"]
    assert fields["devIdList"] == [0, 1, 3]
    assert fields["durationSeconds"] == 600


def test_options_that_an_old_agent_refuses_are_sent_only_when_asked_for():
    optional = ("job", "steps", "level", "memory", "shapes")
    assert [command()[key] for key in optional] == [None] * 5
    asked = command(job="train", steps="5", level="0", memory=True, shapes=True, labels="a=1, b = 2")
    assert [asked[key] for key in optional] == ["train", 5, 0, True, True]
    assert asked["labels"] == {"a": "1", "b": "2"}


def test_all_and_an_empty_field_take_the_default():
    assert command(nodes="All", devices="all", switches=" ") == command()
    assert command()["nodes"] is None


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"nodes": "nod0"}, r"Nodes: no agent named nod0 has reported; did you mean node0\?"),
        ({"nodes": "away"}, "Nodes: none of them is online"),
        ({"devices": "3-1"}, "Devices: '3-1' is not a list of numbers"),
        ({"devices": "0-99"}, "Devices: list at most 64"),
        ({"switches": "hcl"}, "Switches: .*hcl"),
        ({"duration": "soon"}, "Duration: 'soon' is not a duration"),
        ({"duration": "0"}, "Duration: give more than nothing"),
        ({"duration": "all"}, "Duration: 'all' is not a duration"),
        ({"level": "3"}, "Level: give a whole number from 0 to 2"),
        ({"labels": "fast"}, "Labels: 'fast' is not a label"),
        ({"name": "a b"}, "cannot name a capture"),
    ],
)
def test_a_refusal_names_the_field_by_its_label(typed, message):
    with pytest.raises(UsageError, match=message):
        command(**typed)
