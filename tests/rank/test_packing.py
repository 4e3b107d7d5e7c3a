"""A rank's results come back from bytes as they were."""

import numpy as np

from msprof_agent.rank.packing import pack, unpack
from msprof_agent.rank.steps import FoundBy, MeasuredSteps, StepRows


def test_every_column_keeps_its_values_and_its_type():
    columns = [np.array([2**62, -1]), np.array([1.5, 2], np.float32), np.array([True, False])]
    columns += [np.arange(4, dtype=np.int32)[::2], np.zeros(0), np.array([7, 8], np.uint8)]
    back = unpack(pack(MeasuredSteps(StepRows(*columns), FoundBy.PERIOD)), MeasuredSteps)
    assert back.found_by is FoundBy.PERIOD
    assert [(column.dtype, column.tolist()) for column in vars(back.rows).values()] == [
        (column.dtype, column.tolist()) for column in columns
    ]
