"""Which kernels take longer tells a slow device from one that is given more work."""

import numpy as np
import pytest

from msprof_agent.analysis.cohorts import KernelGrid
from msprof_agent.analysis.device_or_work import Lengthening
from msprof_agent.analysis.outliers import Outlier
from msprof_agent.job.traces import OperatorRoles

ATTENTION, PRODUCT, NORM, OPTIMIZER = range(4)
HEALTHY_NS = np.array([300, 500, 150, 50]) * 1000.0
STEPS = 6


@pytest.mark.parametrize(
    ("factors", "is_the_device"),
    [
        pytest.param([1.3, 1.3, 1.3, 1.3], True, id="everything"),
        pytest.param([1.3, 1.3, 1.3, 1.0], True, id="all but an optimizer that memory bounds"),
        pytest.param([1.3, 1.3, 1.0, 1.0], True, id="all that a lower frequency slows"),
        pytest.param([1.0, 2.0, 1.0, 1.0], False, id="popular experts"),
        pytest.param([2.0, 1.0, 1.0, 1.0], False, id="longer packed sequences"),
        pytest.param([1.69, 1.3, 1.3, 1.0], False, id="longer sequences"),
    ],
)
def test_what_takes_longer_tells_the_cause(factors, is_the_device):
    times = HEALTHY_NS * np.random.default_rng(0).normal(1, 0.01, (4, STEPS, 4))
    times[0] *= factors
    roles = OperatorRoles(optimizer=np.array([OPTIMIZER]), attention=np.array([ATTENTION]))
    grid = KernelGrid(times, np.ones_like(times), np.array([ATTENTION, PRODUCT, NORM, OPTIMIZER]), roles)
    outlier = Outlier(0, np.ones(STEPS, bool), HEALTHY_NS @ factors / HEALTHY_NS.sum() - 1, lasting=True)
    assert Lengthening(grid, 0, [1, 2, 3], outlier).is_the_device() == is_the_device
