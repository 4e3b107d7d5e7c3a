"""Each kind of record has a table of its own, whose columns follow from the record's layout.

Names arrive after their records, so a name is kept as `<field>_hash`, and the table `names` resolves it.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array, distinct, dtype_of
from msprof_agent.model.schema import HASH_SUFFIX
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.raw.arrow import constant, named, numbers, optional, texts
from msprof_agent.readers.raw.chunks import Records
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.records import enums
from msprof_agent.records.catalog import all_kinds
from msprof_agent.records.layout import Field, Kind, Meaning, Names
from msprof_agent.records.sidecars import fixed_text

Columns = dict[str, pa.Array]

_HASHED = (Meaning.HASH, Meaning.MIXED, Meaning.TYPE)
_NO_ARM = ""
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
"""This character stands in decoded text for bytes that are not UTF-8."""


def table_of(records: Records, context: RunContext) -> pa.Table:
    """Return one row of their kind's table for each of these records."""
    kind = records.kind
    if kind.arms:
        return _table_of_union(records, context)
    return _as_table(_columns(records, kind.fields, context), kind)


def arms_of(records: Records) -> Array:
    """Return the arm of each record's union, or the empty string if its name picks none."""
    names, index = distinct(records.values["name"])
    arms = [records.kind.arm_of(fixed_text(name)) or _NO_ARM for name in names.tolist()]
    return np.array(arms, str)[index]


@cache
def record_schemas() -> Mapping[str, pa.Schema]:
    """Return the schema of each kind's table. Kinds and arms that share a table give it all their columns."""
    layouts: dict[str, list[pa.Schema]] = defaultdict(list)
    for kind in all_kinds():
        for arm in ((), *kind.arms.values()):
            layouts[kind.table].append(_schema_of(kind, kind.fields + arm))
    return {table: _shared_schema(schemas) for table, schemas in layouts.items()}


def _schema_of(kind: Kind, fields: tuple[Field, ...]) -> pa.Schema:
    """Return the columns of one layout. Those that cannot be null say so, and are written a third faster."""
    nothing = np.zeros(0, dtype_of(fields, kind.row_size))
    columns = _columns(Records(kind, nothing, nothing), fields, RunContext())
    nullable = {"device_id", "file_device_id", *(field.name for field in fields if field.optional)}
    return pa.schema(
        pa.field(name, column.type, nullable=name in nullable or name.endswith("_ns"))
        for name, column in columns.items()
    )


def _shared_schema(layouts: list[pa.Schema]) -> pa.Schema:
    if len(layouts) == 1:
        return layouts[0]
    unified = pa.unify_schemas(layouts, promote_options="permissive")
    return pa.schema(column.with_nullable(True) for column in unified)


def _table_of_union(records: Records, context: RunContext) -> pa.Table:
    """Decode the records of each arm by themselves, and then put the rows back in the records' order."""
    kind = records.kind
    arms = arms_of(records)
    tables = []
    places = []
    for arm, own_fields in {**kind.arms, _NO_ARM: ()}.items():
        chosen = np.flatnonzero(arms == arm)
        values = records.values if arm == _NO_ARM else records.arm(arm)
        of_arm = Records(kind, values[chosen], records.offsets[chosen])
        tables.append(_as_table(_columns(of_arm, kind.fields + own_fields, context), kind))
        places.append(chosen)
    has_no_arm = arms == _NO_ARM
    if has_no_arm.any():
        context.complain(records.offsets[has_no_arm], "an HCCL record's name picks no known layout")
    return pa.concat_tables(tables).take(np.argsort(np.concatenate(places)))


def _as_table(columns: Columns, kind: Kind) -> pa.Table:
    """Return the columns as rows of the kind's table. Those that only other layouts have are null."""
    schema = record_schemas()[kind.table]
    rows = len(columns["node"])
    arrays = []
    for name in schema.names:
        if name in columns:
            arrays.append(columns[name])
        else:
            arrays.append(pa.nulls(rows, schema.field(name).type))
    return pa.Table.from_arrays(arrays, schema=schema)


def _columns(records: Records, fields: tuple[Field, ...], context: RunContext) -> Columns:
    rows = len(records.values)
    columns = {"node": constant(context.node, rows), "run": constant(context.run, rows)}
    if records.kind.per_device:
        device = NONE if context.device is None else context.device
        columns[_device_column(fields)] = optional(np.full(rows, device, np.int16))
    for field in fields:
        suffix = HASH_SUFFIX if field.meaning in _HASHED else ""
        columns[field.name + suffix] = _column(field, records, context)
    return columns


def _device_column(fields: tuple[Field, ...]) -> str:
    """Return the name for the device that the file's name states. A record's own keeps the plain name."""
    if any(field.name == "device_id" for field in fields):
        return "file_device_id"
    return "device_id"


def _column(field: Field, records: Records, context: RunContext) -> pa.Array:
    if field.length > 1:
        return _list_column(field, records, context)
    values = records.values[field.name]
    match field.meaning:
        case Meaning.HOST_TIME:
            return _time_column(values, context.host_clock)
        case Meaning.DEVICE_TIME:
            return _time_column(values, context.device_clock)
        case Meaning.BEFORE_START:
            times = context.host_clock.to_ns(values)
            return numbers((times != NONE) & (times < context.started_ns))
        case Meaning.TYPE:
            return numbers(context.type_hashes(records.values["level"], values))
        case Meaning.MIXED:
            hashes = context.mixed_hashes(values)
            _complain_of_bad_text(hashes, context.guesses, field, records, context)
            return numbers(hashes)
        case Meaning.TEXT:
            different, index = distinct(values)
            decoded = [fixed_text(raw) for raw in different.tolist()]
            _complain_of_bad_text(index, dict(enumerate(decoded)), field, records, context)
            return texts(index, decoded)
        case _:
            return _number_column(field, values)


def _time_column(stamps: Array, clock: Clock) -> pa.Array:
    if not clock.known:
        return pa.nulls(len(stamps), pa.int64())
    return optional(clock.to_ns(stamps))


def _number_column(field: Field, values: Array) -> pa.Array:
    values = np.ascontiguousarray(values)
    if field.mask:
        values = values & field.mask
    absent = None
    if field.optional:
        absent = values == np.iinfo(values.dtype).max
    if field.names:
        return named(values, field.names, absent)
    return numbers(values, absent)


def _complain_of_bad_text(
    keys: Array, text_by_key: Mapping[int, str], field: Field, records: Records, context: RunContext
) -> None:
    """Report the records whose text is not UTF-8. `keys` holds each record's key in `text_by_key`."""
    bad_keys = [key for key, text in text_by_key.items() if _REPLACEMENT in text]
    if not bad_keys:
        return
    is_bad = np.isin(keys, bad_keys)
    if is_bad.any():
        cause = f"{field.name} is not valid UTF-8; its bad bytes are shown as {_REPLACEMENT}"
        context.complain(records.offsets[is_bad], cause)


def _list_column(field: Field, records: Records, context: RunContext) -> pa.Array:
    """Return for each record the elements of an array that are in use."""
    counts = np.full(len(records.values), field.length)
    if field.counted_by:
        counts = records.values[field.counted_by]
    is_too_long = counts > field.length
    if is_too_long.any() and not field.continues:
        cause = f"{field.counted_by} is past the {field.length} that a record holds"
        context.complain(records.offsets[is_too_long], cause)
    counts = np.minimum(counts, field.length).astype(np.int32)
    in_use = np.arange(field.length) < counts[:, None]
    elements = records.values[field.name][in_use]
    if field.meaning is Meaning.TENSORS:
        return _lists(counts, _tensors(elements, field.names or {}))
    return _lists(counts, numbers(elements))


def _lists(counts: Array, elements: pa.Array) -> pa.Array:
    """Cut the elements into lists of these lengths."""
    offsets = np.append(0, np.cumsum(counts)).astype(np.int32)
    return pa.ListArray.from_arrays(numbers(offsets), elements)


def _tensors(words: Array, data_types: Names) -> pa.Array:
    """Return a struct for each tensor. MindSpore numbers formats and types its own way, so numbers stay."""
    direction, layout, data_type = words[:, :3].T
    dimensions = words[:, 3:]
    # A shape ends at its first 0.
    in_use = np.logical_and.accumulate(dimensions != 0, axis=1)
    parts = {
        "tensor_type": named(direction, enums.TENSOR_TYPE),
        "format": named(layout & enums.PRIMARY_FORMAT_BITS, enums.FORMAT),
        "data_type": named(data_type, data_types),
        "format_number": numbers(layout),
        "data_type_number": numbers(data_type),
        "shape": _lists(in_use.sum(axis=1), numbers(dimensions[in_use])),
    }
    return pa.StructArray.from_arrays(list(parts.values()), list(parts))
