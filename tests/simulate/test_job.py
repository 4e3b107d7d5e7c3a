"""Which jobs can be simulated."""

import pytest

from msprof_agent.errors import UsageError
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.modes import parse_mode


def test_modes_may_be_typed_in_any_case_and_order():
    assert parse_mode("AICPU + Expanded") == parse_mode("expanded+aicpu")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mode": "a3"}, "there is no mode 'a3'"),
        ({"mode": "host+950"}, "leave out host"),
        ({"mode": "graph", "format": "2021"}, "only the mode host"),
        ({"shape": "ddp", "stages": 2}, "choose the shape pipeline"),
        ({"stages": 3}, "must divide"),
    ],
)
def test_a_job_that_cannot_be_is_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        Job(**fields)
