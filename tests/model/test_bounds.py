"""What bounds an operator."""

import pytest

from msprof_agent.model.bounds import bound_of


def times(**microseconds):
    return {f"{name}_time(us)": value for name, value in microseconds.items()}


@pytest.mark.parametrize(
    ("counters", "kind", "summary"),
    [
        (times(aicore=10, aic_mac=9, aic_mte2=6), "compute", "matrix arithmetic (90% busy)"),
        (times(aicore=0, aiv=10, aiv_vec=2, aiv_mte2=8), "memory", "reads from memory (80% busy)"),
        (times(aicore=10, scalar_exe=9.7), "scalar", "scalar instructions (97% busy)"),
        (times(aiv=10, aiv_vec=1, aiv_scalar=2), "latency", "latency (no pipe over 20% busy)"),
    ],
)
def test_the_busiest_pipe_sets_the_pace(counters, kind, summary):
    bound = bound_of(counters, duration_ns=12_000)
    assert (bound.kind, bound.summary) == (kind, summary)


def test_cores_that_finish_early_do_not_bound_a_kernel_that_uses_both_kinds():
    assert bound_of(times(aicore=10, aic_mac=6, aiv=1, aiv_vec=1), 10_000).pipe == "mac"


def test_a_count_of_cycles_beyond_the_kernels_length_is_not_believed():
    assert bound_of(times(aiv=1e8, aiv_scalar=5), 10_000).busy_share == 0.5


@pytest.mark.parametrize("counters", [{}, {"aic_mac_fp16_ratio": 0.9, **times(aicore=10)}, times(aiv_vec=0)])
def test_counters_that_time_no_pipe_do_not_tell(counters):
    assert bound_of(counters, 10_000) is None
