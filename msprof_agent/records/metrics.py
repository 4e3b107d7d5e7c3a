"""Each `aicoreMetrics` set of the 910B and the 310B: how its columns follow from the events that are counted.

Names and weights are those of Huawei's parser. Its two engines weigh four of the bandwidths differently,
and these are the weights of its C++ engine, which its table of formulas agrees with.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto


class Form(Enum):
    """What is done with the weighted sum of a metric's events."""

    COUNT = auto()
    """It is shown as it is."""
    RATIO = auto()
    """It is divided by the cycles."""
    PIPE = auto()
    """It gives two columns: `_ratio`, as above, and `_time(us)`, which is that share of the cores' time."""
    BANDWIDTH = auto()
    """It is a number of bits, and is divided by the cycles' time."""
    MISS_RATE = auto()
    """It is divided by the number of instructions fetched."""


@dataclass(frozen=True)
class Metric:
    """One column, or for a pipe two."""

    name: str
    form: Form
    weights: Mapping[int, float]
    """The weight of each event, by the event's number."""


FETCH_EVENT = 0x54
_KB_PER_REQUEST = 0.125


def _sums(form: Form, **events: int | tuple[int, ...]) -> tuple[Metric, ...]:
    return tuple(
        Metric(name, form, dict.fromkeys(own if isinstance(own, tuple) else (own,), 1))
        for name, own in events.items()
    )


def _bandwidths(**events_and_bits: tuple[int, int]) -> tuple[Metric, ...]:
    return tuple(
        Metric(f"{name}(GB/s)", Form.BANDWIDTH, {event: bits})
        for name, (event, bits) in events_and_bits.items()
    )


def _volume(
    name: str, added: tuple[int, ...], less: tuple[int, ...] = (), kb: float = _KB_PER_REQUEST
) -> Metric:
    return Metric(f"{name}_datas(KB)", Form.COUNT, dict.fromkeys(added, kb) | dict.fromkeys(less, -kb))


_MISSES = _sums(Form.MISS_RATE, icache_miss_rate=0x55)

# fmt: off
METRIC_SETS: dict[str, tuple[Metric, ...]] = {
    "PipeUtilization": (
        *_sums(Form.PIPE, vec=0x8, mac=0xA, scalar=0x9, mte1=0xB, mte2=0xC, mte3=0xD), *_MISSES),
    "PipeUtilizationExct": (
        *_sums(Form.PIPE, mac=(0x416, 0x417), scalar=0x9, mte1=0x302, mte2=0xC, fixpipe=0x303), *_MISSES),
    "PipelineExecuteUtilization": _sums(
        Form.PIPE, vec_exe=0x12C, mac_exe=(0x49, 0x4A), scalar_exe=0x9, mte1_exe=0x302, mte2_exe=0xC,
        mte3_exe=0xD, fixpipe_exe=0x303),
    "ArithmeticUtilization": (
        *_sums(Form.RATIO, mac_fp16_ratio=0x49, mac_int8_ratio=0x4A, vec_fp32_ratio=0x4B,
               vec_fp16_ratio=(0x4C, 0x4D), vec_int32_ratio=0x4E, vec_misc_ratio=0x4F),
        Metric("cube_fops", Form.COUNT, {0x49: 8192, 0x4A: 16384}),
        Metric("vector_fops", Form.COUNT, {0x4C: 128, 0x4D: 64, 0x4B: 64, 0x4E: 64, 0x4F: 32})),
    "ResourceConflictRatio": _sums(
        Form.RATIO, vec_bankgroup_cflt_ratio=0x64, vec_bank_cflt_ratio=0x65, vec_resc_cflt_ratio=0x66),
    "Memory": _bandwidths(
        ub_read_bw=(0x15, 1024), ub_write_bw=(0x16, 1024), l1_read_bw=(0x31, 4096), l1_write_bw=(0x32, 1024),
        l2_read_bw=(0xF, 2048), l2_write_bw=(0x10, 2048), main_mem_read_bw=(0x12, 64),
        main_mem_write_bw=(0x13, 64)),
    "MemoryL0": _bandwidths(
        l0a_read_bw=(0x1B, 4096), l0a_write_bw=(0x1C, 4096), l0b_read_bw=(0x21, 4096),
        l0b_write_bw=(0x22, 2048), l0c_read_bw=(0x27, 2048), l0c_write_bw=(0x29, 2048),
        l0c_read_bw_cube=(0x28, 8192), l0c_write_bw_cube=(0x2A, 8192)),
    "MemoryUB": (
        *_bandwidths(
            ub_read_bw_vector=(0x43, 256), ub_write_bw_vector=(0x44, 256), ub_read_bw_scalar=(0x37, 128),
            ub_write_bw_scalar=(0x38, 128)),
        # A 310B counts the vector unit's traffic in other events.
        Metric("ub_read_bw_vector(GB/s)", Form.BANDWIDTH, {0x17F: 256, 0x180: 256}),
        *_bandwidths(ub_write_bw_vector=(0x191, 256))),
    "L2Cache": _sums(
        Form.COUNT, write_cache_hit=0x500, write_cache_miss_allocate=0x502, r0_read_cache_hit=0x504,
        r0_read_cache_miss_allocate=0x506, r1_read_cache_hit=0x508, r1_read_cache_miss_allocate=0x50A),
    "MemoryAccess": (
        _volume("read_main_memory", (0x50D, 0x50E)), _volume("write_main_memory", (0x50C,)),
        _volume("GM_to_L1", (0x32,), less=(0x206,), kb=0.25), _volume("L0C_to_L1", (0x206,)),
        _volume("L0C_to_GM", (0x20C,), less=(0x206,)), _volume("GM_to_UB", (0x3E,)),
        _volume("UB_to_GM", (0x3D,))),
}
# fmt: on


def metrics_of(metric_set: str, events: list[int]) -> list[Metric]:
    """Return the set's metrics whose events were all counted. Of any other set, each event is a column."""
    if metric_set not in METRIC_SETS:
        return [Metric(f"r{event:x}", Form.COUNT, {event: 1}) for event in dict.fromkeys(events)]
    return [metric for metric in METRIC_SETS[metric_set] if metric.weights.keys() <= set(events)]
