"""Which tracks are the communication of a fused operator."""

import pytest

from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.readers.raw.modes.mc2 import fused_tracks
from tests.readers.raw.recording import TASK_TYPES, rows, table

FUSED = {
    "time": [10],
    "type_number": TASK_TYPES["KERNEL_AICPU"],
    "name": "MatmulAllReduce",
    "in_collective": False,
    "original_stream": 6,
}


def fused(run, **changes):
    track, group = fused_tracks(rows(**FUSED | changes), run.facts["group_streams"], Meanings())
    return table({"track": track, "group": group}, "track", "group")


def test_a_track_is_of_the_group_that_last_named_its_stream_or_else_of_the_first_to_do_so(run):
    run.group_streams(20, "old", kernel_stream=6)
    run.group_streams(40, "new", kernel_stream=6)
    assert fused(run, time=[10, 30, 50]) == [(0, "old"), (1, "old"), (2, "new")]


@pytest.mark.parametrize(
    "change",
    [
        {"type_number": TASK_TYPES["KERNEL_AICORE"]},
        {"name": "hcomAicpuInit"},
        {"in_collective": True},
        {"original_stream": 5},
    ],
)
def test_only_an_ai_cpu_task_on_a_groups_stream_that_is_no_collective_or_setup_is_fused(run, change):
    run.group_streams(0, "tp", kernel_stream=6)
    assert fused(run, **change) == []


def test_nothing_is_fused_if_no_group_names_a_stream(run):
    assert fused(run) == []
