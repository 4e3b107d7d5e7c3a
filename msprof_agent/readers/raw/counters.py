"""What the hardware counted during each kernel, under the names of Huawei's `op_summary`.

A core counts eight events, which `sample.json` lists. The cores that lead a kernel write one record for it.
A 910B has cube cores and vector cores apart; in a kernel that uses both, those that follow write a record
for each block. A 310B has one kind of core, and its columns have no prefix.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array, Rows, Timeline, at, groups_of
from msprof_agent.model.tables import TASK_COUNTERS
from msprof_agent.readers.clocks import megahertz
from msprof_agent.readers.raw.arrow import numbers, optional, texts
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.model_rows import origin_columns
from msprof_agent.readers.sidecars import Document, Sidecars
from msprof_agent.records.kinds_device import COUNTED_EVENTS
from msprof_agent.records.metrics import FETCH_EVENT, Form, Metric, metrics_of

_PLATFORM_910B = 5
_MAX_CORES = 2**16
"""A larger count of cores is taken for damage."""
_BITS_PER_GB = 8 * 2**30
_KERNELS_AT_ONCE = 20_000
"""A kernel has about 25 rows, so they are made a part at a time."""


@dataclass(frozen=True)
class CoreType:
    """One kind of core, and the keys under which the sidecar files describe it."""

    prefix: str
    """What its columns begin with."""
    time_column: str
    settings_key: str
    """What its keys in `sample.json` begin with."""
    count_key: str
    """The key under which `info.json` says how many such cores the chip has."""
    counts_vector_records: bool | None
    """Whether its records are the vector cores', or None if all records are its own."""
    lacks: str
    """A pattern for the metrics of units that it does not have, which Huawei's summary leaves out."""


_ONLY_CORE = CoreType(
    prefix="",
    time_column="aicore_time(us)",
    settings_key="ai_core",
    count_key="ai_core_num",
    counts_vector_records=None,
    lacks=r"l2_|vec_(?!exe)|(ub_\w+|l0c_write)_bw\(",
)
_CUBE_CORE = replace(
    _ONLY_CORE,
    prefix="aic_",
    counts_vector_records=False,
    lacks=r"vec|l2_|ub_\w+_bw(\(|_vector)|l0c_\w+_bw\(",
)
_VECTOR_CORE = CoreType(
    prefix="aiv_",
    time_column="aiv_time(us)",
    settings_key="aiv",
    count_key="aiv_num",
    counts_vector_records=True,
    lacks=r"mac|mte1|cube_|l[12]_|l0[ab]_|l0c_\w+_cube",
)


class HardwareCounts:
    """The counts and frequencies of one window, each tied to its task."""

    def __init__(self, facts: FactSet, sidecars: Sidecars, context: RunContext) -> None:
        self._sidecars = sidecars
        self._context = context
        self._counts = facts["count"]
        self._frequencies = facts["frequency"]

    def assign(self, tasks: Rows) -> None:
        """Give each task a `number`, and each count the number of the task during which it ended."""
        tasks["number"] = np.arange(tasks.size)
        timed = np.flatnonzero(tasks["start"] != NONE)
        timeline = Timeline(tasks["key"][timed], tasks["start"][timed])
        self._counts["number"] = at(timed, timeline.last_until(self._counts["key"], self._counts["end"]))

    def tables(self, tasks: Rows) -> Iterator[pa.Table]:
        """Yield the rows of those of the assigned tasks that are given."""
        with_leading_record = self._counts["number"][~self._counts["of_block"]]
        kernels = tasks.where(np.isin(tasks["number"], with_leading_record))
        for device, rows in groups_of(kernels["device"]):
            for first in range(0, len(rows), _KERNELS_AT_ONCE):
                part = kernels.take(rows[first : first + _KERNELS_AT_ONCE])
                yield self._table(part, self._columns(part, device))

    def _columns(self, kernels: Rows, device: int) -> dict[str, Array]:
        """Return each counter's value for each of one device's kernels. It is NaN where it is not known."""
        counts = self._counts.where(np.isin(self._counts["number"], kernels["number"]))
        counts["kernel"] = np.searchsorted(kernels["number"], counts["number"])
        chip = self._sidecars.chip(device)
        nominal_mhz = float(megahertz(chip.get("aic_frequency")) or np.nan)
        mhz = self._mhz_at_end(kernels, nominal_mhz)
        columns: dict[str, Array] = {}
        for core in self._core_types():
            sums = _sum_by_kernel(counts, core, kernels.size)
            sums["time_us"] = _time_us(sums, kernels, _core_count(chip, core), mhz)
            columns |= _columns_of_core(core, sums, self._sidecars.sample(device), nominal_mhz)
        return columns | _derived(columns, kernels, _core_count(chip, _CUBE_CORE) * nominal_mhz)

    def _core_types(self) -> list[CoreType]:
        if self._context.platform == _PLATFORM_910B:
            return [_CUBE_CORE, _VECTOR_CORE]
        return [_ONLY_CORE]

    def _mhz_at_end(self, kernels: Rows, nominal_mhz: float) -> Array:
        changes = self._frequencies.where(self._frequencies["mhz"] > 0)
        when = np.maximum(kernels["start"], kernels["end"])
        change = Timeline(changes["device"], changes["time"]).last_until(kernels["device"], when)
        return np.where(change == NONE, nominal_mhz, at(changes["mhz"], change))

    def _table(self, kernels: Rows, columns: dict[str, Array]) -> pa.Table:
        values = np.column_stack(list(columns.values()))
        kernel, column = np.nonzero(np.isfinite(values))
        return TASK_COUNTERS.rows(
            {
                **origin_columns(self._context, len(kernel)),
                "device_id": numbers(kernels["device"][kernel]),
                "stream_id": optional(kernels["stream"][kernel]),
                "task_id": numbers(kernels["task"][kernel]),
                "start_ns": numbers(kernels["start"][kernel]),
                "counter": texts(column, list(columns)),
                "value": numbers(values[kernel, column]),
            }
        )


def _columns_of_core(core: CoreType, sums: Rows, sample: Document, nominal_mhz: float) -> dict[str, Array]:
    columns = {core.time_column: sums["time_us"], f"{core.prefix}total_cycles": sums["cycles"]}
    events = _events_in(str(sample.get(f"{core.settings_key}_profiling_events")))
    counted = dict(zip(events, sums["counts"].T, strict=False))
    for metric in metrics_of(str(sample.get(f"{core.settings_key}_metrics")), events):
        if not re.match(core.lacks, metric.name):
            for name, values in _evaluate(metric, counted, sums["cycles"], sums["time_us"], nominal_mhz):
                columns[core.prefix + name] = values
    return columns


def _events_in(text: str) -> list[int]:
    """Read a list such as `0x8,0xa`."""
    return [int(number, 16) for number in re.findall(r"0x([0-9a-fA-F]{1,8})", text)][:COUNTED_EVENTS]


def _core_count(chip: Document, core: CoreType) -> float:
    count = chip.get(core.count_key)
    if isinstance(count, int) and 0 < count < _MAX_CORES:
        return float(count)
    return np.nan


def _sum_by_kernel(counts: Rows, core: CoreType, kernels: int) -> Rows:
    """Return each kernel's `cycles` and `counts` on one kind of core, and whether that kind `leads` it."""
    own = ~counts["of_block"]
    if core.counts_vector_records is not None:
        own = counts["on_vector"] == core.counts_vector_records
    counts = counts.where(own)
    sums = Rows(
        cycles=np.zeros(kernels), counts=np.zeros((kernels, COUNTED_EVENTS)), leads=np.zeros(kernels, bool)
    )
    for name in ("cycles", "counts"):
        np.add.at(sums[name], counts["kernel"], counts[name])
    sums["leads"][counts["kernel"][~counts["of_block"]]] = True
    return sums


def _time_us(sums: Rows, kernels: Rows, cores: float, mhz: Array) -> Array:
    """Return how long the cores took: a block's mean time, times the turns that all the blocks needed."""
    blocks = np.where(sums["leads"], 1, kernels["mix_ratio"].clip(0)) * kernels["block_dims"].astype(float)
    blocks[blocks <= 0] = np.nan
    time_us = sums["cycles"] / mhz / blocks * np.ceil(blocks / cores)
    return np.where(sums["cycles"] == 0, 0, time_us)


def _evaluate(
    metric: Metric, counted: dict[int, Array], cycles: Array, time_us: Array, mhz: float
) -> Iterator[tuple[str, Array]]:
    """Yield the name and the values of each column that a metric gives."""
    total = np.sum([counted[event] * weight for event, weight in metric.weights.items()], axis=0)
    per_cycle = _share(total, cycles)
    match metric.form:
        case Form.COUNT:
            yield metric.name, total.clip(0)
        case Form.RATIO:
            yield metric.name, per_cycle
        case Form.PIPE:
            yield f"{metric.name}_time(us)", per_cycle * time_us
            yield f"{metric.name}_ratio", per_cycle
        case Form.BANDWIDTH:
            yield metric.name, per_cycle * mhz * 1e6 / _BITS_PER_GB
        case Form.MISS_RATE if FETCH_EVENT in counted:
            yield metric.name, _share(total, counted[FETCH_EVENT])


def _derived(columns: dict[str, Array], kernels: Rows, cube_cycles_per_us: float) -> dict[str, Array]:
    """Return the two columns that Huawei's summary adds to the sets of pipes."""
    derived = {}
    for suffix in ("_ratio", "_exe_ratio"):
        if {f"{pipe}{suffix}" for pipe in ("mac", "vec", "mte2")} <= columns.keys():
            computing = np.maximum(columns[f"mac{suffix}"], columns[f"vec{suffix}"])
            derived["memory_bound"] = _share(columns[f"mte2{suffix}"], computing)
    for prefix in ("", "aic_"):
        if f"{prefix}mac_ratio" in columns:
            length_us = np.where(kernels["end"] == NONE, np.nan, (kernels["end"] - kernels["start"]) / 1000)
            derived["cube_utilization(%)"] = 100 * _share(
                columns[f"{prefix}total_cycles"], cube_cycles_per_us * length_us
            )
    return derived


def _share(part: Array, whole: Array) -> Array:
    """Divide, with 0 where the whole is 0."""
    return np.asarray(np.divide(part, whole, out=np.zeros(len(part)), where=whole != 0))
