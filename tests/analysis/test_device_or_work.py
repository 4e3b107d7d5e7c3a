"""Which kernels take longer tells a slow device from one that is given more work."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from msprof_agent.analysis.cohorts import KernelGrid
from msprof_agent.analysis.device_or_work import Lengthening, grid_of_stages
from msprof_agent.analysis.outliers import Outlier
from msprof_agent.rank.traces import OperatorRoles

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


def lengthening(*slots, size=0.3, steps=4, onset=0, lasting=True):
    """Each slot is its operator, its share in percent, its ratio, and its jitter if it has any.

    Ratios and the size are logarithms. With two peers and six slow steps, a ratio's error is half the jitter.
    """
    operators, shares, ratios, jitters = np.array([(*slot, 0)[:4] for slot in slots]).T
    slow = np.arange(steps) >= onset
    grid = KernelGrid(None, None, operators.astype(int), OperatorRoles([OPTIMIZER], [ATTENTION]))
    grid.shares = shares / 100
    grid.jitter = jitters
    grid.deviation = np.zeros((3, steps, len(slots)))
    grid.deviation[0, slow] = ratios
    return Lengthening(grid, 0, [1, 2], Outlier(0, slow, math.expm1(size), lasting))


def is_device(*slots, steps=6, **options):
    return lengthening(*slots, steps=steps, **options).is_the_device()


@pytest.mark.parametrize(("spared", "expected"), [(14.9, True), (15, False)])
def test_a_slow_device_spares_less_than_15_percent_of_the_time(spared, expected):
    assert is_device((PRODUCT, 100 - spared, 0.3), (NORM, spared, 0)) is expected


@pytest.mark.parametrize(("ratio", "expected"), [(0.101, True), (0.099, False)])
def test_a_kernel_is_spared_below_a_third_of_the_slowdown(ratio, expected):
    assert is_device((PRODUCT, 50, 0.5), (NORM, 50, ratio)) is expected


@pytest.mark.parametrize(("jitter", "expected"), [(0.081, True), (0.079, False)])
def test_a_steady_kernel_must_fall_short_by_two_errors(jitter, expected):
    assert is_device((PRODUCT, 50, 0.2, jitter), (NORM, 50, 0.01, jitter), size=0.09) is expected


@pytest.mark.parametrize(("jitter", "expected"), [(0.21, True), (0.19, False)])
def test_a_kernel_whose_work_varies_must_fall_short_by_three_and_a_half(jitter, expected):
    assert is_device((PRODUCT, 50, 0.6, jitter), (NORM, 50, 0, jitter), size=0.35) is expected


def test_the_steady_calls_of_one_operator_are_also_judged_together():
    def with_small_kernels(*operators):
        small = [(operator, 10, 0.01, 0.085) for operator in operators]
        return is_device((PRODUCT, 80, 0.2, 0.085), *small, size=0.09)

    assert with_small_kernels(7, 8)
    assert not with_small_kernels(7, 7)


def test_a_spared_optimizer_means_more_work_unless_the_model_is_steady_and_alike():
    slots = [(PRODUCT, 95, 0.3), (OPTIMIZER, 5, 0)]
    assert is_device(*slots, steps=3)
    assert not is_device(*slots, steps=2)
    assert not is_device((PRODUCT, 95, 0.3, 0.1), (OPTIMIZER, 5, 0, 0.1))


@pytest.mark.parametrize(("ratio", "expected"), [(0.101, True), (0.099, False)])
def test_the_optimizer_is_spared_below_a_third_of_the_slowdown(ratio, expected):
    assert is_device((PRODUCT, 95, 0.3), (OPTIMIZER, 5, ratio), steps=2) is expected


@pytest.mark.parametrize(("jitter", "expected"), [(0.43, True), (0.42, False)])
def test_two_kernels_of_the_optimizer_have_less_error_than_one(jitter, expected):
    optimizer = [(OPTIMIZER, 2.5, 0, jitter)] * 2
    assert is_device((PRODUCT, 95, 0.3, jitter), *optimizer) is expected


@pytest.mark.parametrize(("jitter", "expected"), [(0.096, True), (0.091, False)])
def test_spared_kernels_that_are_three_times_as_steady_as_the_rest_mean_more_work(jitter, expected):
    assert is_device((PRODUCT, 90, 0.3, 0.3), (NORM, 10, 0, jitter)) is expected


@pytest.mark.parametrize(("ratio", "expected"), [(0.101, True), (0.099, False)])
def test_the_kernels_as_a_whole_must_show_a_third_of_the_slowdown(ratio, expected):
    assert is_device((PRODUCT, 100, ratio, 0.5)) is expected


@pytest.mark.parametrize(("unlike", "expected"), [(3.9, True), (4.1, False)])
def test_a_model_is_alike_if_under_a_twentieth_of_it_is_not(unlike, expected):
    assert is_device((PRODUCT, 80 - unlike, 0.3), (NORM, unlike, 0.6), (OPTIMIZER, 20, 0)) is expected


@pytest.mark.parametrize(
    ("apart", "jitter", "expected"),
    [(0.09, 0, True), (0.11, 0, False), (0.14, 0.05, True), (0.16, 0.05, False)],
)
def test_kernels_are_alike_within_a_third_and_two_errors(apart, jitter, expected):
    model = [(PRODUCT, 40, 0.3 + apart, jitter), (NORM, 40, 0.3 - apart, jitter)]
    assert is_device(*model, (OPTIMIZER, 20, 0)) is expected


@pytest.mark.parametrize(("products", "expected"), [(41, True), (40, False)])
def test_attention_and_most_of_the_rest_at_one_factor_are_a_lower_frequency(products, expected):
    assert is_device((ATTENTION, 20, 0.3), (PRODUCT, products, 0.3), (NORM, 80 - products, 0)) is expected


@pytest.mark.parametrize(("ratio", "expected"), [(0.151, True), (0.149, False)])
def test_that_factor_must_be_half_the_slowdown(ratio, expected):
    assert is_device((ATTENTION, 20, ratio), (PRODUCT, 60, ratio), (NORM, 20, 0)) is expected


@pytest.mark.parametrize(("ratio", "expected"), [(0.21, True), (0.19, False), (0.39, True), (0.41, False)])
def test_the_rest_must_be_within_a_third_of_attention_however_noisy_it_is(ratio, expected):
    assert is_device((ATTENTION, 20, 0.3), (PRODUCT, 60, ratio, 0.08), (NORM, 20, 0)) is expected


@pytest.mark.parametrize(("ratio", "expected"), [(0.16, True), (0.14, False)])
def test_a_noisy_kernel_counts_with_attention_only_from_half_its_ratio(ratio, expected):
    rest = [(PRODUCT, 30, 0.33), (7, 30, ratio, 0.08), (NORM, 20, 0)]
    assert is_device((ATTENTION, 20, 0.3), *rest) is expected


def is_node(*slots, **options):
    return lengthening(*slots, **options).is_the_node()


@pytest.mark.parametrize(("ratio", "expected"), [(0.21, True), (0.19, False), (0.39, True), (0.41, False)])
def test_a_stage_is_on_a_slow_node_if_its_optimizer_is_about_as_much_slower(ratio, expected):
    assert is_node((PRODUCT, 95, 0.3), (OPTIMIZER, 5, ratio)) is expected


@pytest.mark.parametrize(("alike", "expected"), [(5.1, True), (5, False)])
def test_most_of_the_optimizer_must_be(alike, expected):
    assert is_node((PRODUCT, 90, 0.3), (OPTIMIZER, alike, 0.3), (OPTIMIZER, 10 - alike, 0)) is expected


@pytest.mark.parametrize(("unlike", "expected"), [(14.9, True), (15, False)])
def test_under_15_percent_of_a_slow_nodes_time_is_unlike_the_rest(unlike, expected):
    assert is_node((OPTIMIZER, 100 - unlike, 0.3), (NORM, unlike, 0)) is expected


def test_a_stage_that_slows_down_for_good_in_mid_run_needs_no_optimizer_unless_its_work_varies():
    assert is_node((PRODUCT, 100, 0.3), onset=1)
    assert not is_node((PRODUCT, 100, 0.3))
    assert not is_node((PRODUCT, 100, 0.3), onset=1, lasting=False)
    assert not is_node((PRODUCT, 100, 0.3, 0.1), onset=1)


def test_stages_are_compared_by_a_usual_ranks_sums_of_the_operators_that_all_have():
    def stage(operators, *ranks):
        times = np.array(ranks)[:, None, :]
        return SimpleNamespace(grid=KernelGrid(times, np.ones_like(times), np.array(operators), "roles"))

    grid = grid_of_stages(
        [stage([1, 2, 2, 3], [9, 1, 2, 4], [9, 5, 5, 5]), stage([2, 3, 3, 4], [6, 7, 8, 9])]
    )
    assert (grid.operators.tolist(), grid.roles) == ([2, 3], "roles")
    assert grid.times.tolist() == [[[3, 4]], [[6, 15]]]
    assert grid.calls.tolist() == [[[2, 1]], [[1, 2]]]


def test_a_single_stage_keeps_its_own_operators():
    times = np.ones((1, 1, 2))
    stage = SimpleNamespace(grid=KernelGrid(times, times, np.array([1, 2]), "roles"))
    assert grid_of_stages([stage]).operators.tolist() == [1, 2]


def test_each_kernel_is_held_against_the_median_peer_in_the_same_step():
    found = lengthening((PRODUCT, 50, 0.3), (NORM, 50, 0.3))
    found.grid.deviation[:, :, 1] -= [1, 2, 3, 4]
    assert found.is_the_device()
