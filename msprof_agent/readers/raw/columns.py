"""Each kind's own table, which follows from its layout.

Names arrive after their records, so a name is kept as `<field>_hash`, and `names` resolves it.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array, distinct, dtype_of
from msprof_agent.model.schema import HASH_SUFFIX
from msprof_agent.readers.raw.arrow import constant, named, numbers, optional, texts
from msprof_agent.readers.raw.chunks import Records
from msprof_agent.readers.raw.context import Context
from msprof_agent.records import enums
from msprof_agent.records.catalog import all_kinds, kind_of
from msprof_agent.records.layout import Field, Kind, Meaning, Names
from msprof_agent.records.sidecars import fixed_text

_HASHED = (Meaning.HASH, Meaning.MIXED, Meaning.TYPE)
_NO_ARM = ""


def table_of(records: Records, context: Context) -> pa.Table:
    kind = records.kind
    if not kind.arms:
        return _conform(_table(records, kind.fields, context), kind.table)
    arms = arms_of(records)
    tables = []
    places = []
    for arm in (*kind.arms, _NO_ARM):
        rows = np.flatnonzero(arms == arm)
        values = records.arm(arm) if arm else records.values
        own = Records(kind, values[rows], records.offsets[rows])
        tables.append(_conform(_table(own, kind.fields + kind.arms.get(arm, ()), context), kind.table))
        places.append(rows)
    if (arms == _NO_ARM).any():
        context.complain(records.offsets[arms == _NO_ARM], "an HCCL record's name picks no known layout")
    return pa.concat_tables(tables).take(np.argsort(np.concatenate(places)))


def arms_of(records: Records) -> Array:
    """Return the arm of each record's union, or the empty string if its name picks none."""
    names, index = distinct(records.values["name"])
    arms = [records.kind.arm_of(fixed_text(name)) or _NO_ARM for name in names.tolist()]
    return np.array(arms, str)[index]


@cache
def record_schemas() -> Mapping[str, pa.Schema]:
    """Return the schema of each kind's table. Kinds and arms that share a table give it all their columns."""
    found: dict[str, list[pa.Schema]] = {}
    for kind in all_kinds():
        for arm in ((), *kind.arms.values()):
            found.setdefault(kind.table, []).append(_schema(kind, kind.fields + arm))
    schemas = {}
    for table, own in found.items():
        if len(own) == 1:
            schemas[table] = _with_few_nulls(own[0], kind_of(table))
        else:
            schemas[table] = pa.unify_schemas(own, promote_options="permissive")
    return schemas


def _schema(kind: Kind, fields: tuple[Field, ...]) -> pa.Schema:
    nothing = np.zeros(0, dtype_of(fields, kind.row_size))
    return _table(Records(kind, nothing, nothing), fields, Context()).schema


def _with_few_nulls(schema: pa.Schema, kind: Kind) -> pa.Schema:
    """A column that cannot be null is written a third faster."""
    nullable = {"device_id", "file_device_id", *(field.name for field in kind.fields if field.optional)}
    return pa.schema(f.with_nullable(f.name in nullable or f.name.endswith("_ns")) for f in schema)


def _conform(columns: pa.Table, table: str) -> pa.Table:
    schema = record_schemas()[table]
    present = columns.column_names
    arrays = [columns[f.name] if f.name in present else pa.nulls(len(columns), f.type) for f in schema]
    return pa.table(arrays, schema=schema)


def _table(records: Records, fields: tuple[Field, ...], context: Context) -> pa.Table:
    rows = len(records.values)
    columns = {"node": constant(context.node, rows), "run": constant(context.run, rows)}
    if records.kind.per_device:
        has_own = any(field.name == "device_id" for field in fields)
        device = NONE if context.device is None else context.device
        columns["file_device_id" if has_own else "device_id"] = optional(np.full(rows, device, np.int16))
    for field in fields:
        suffix = HASH_SUFFIX if field.meaning in _HASHED else ""
        columns[field.name + suffix] = _column(field, records, context)
    return pa.table(columns)


def _column(field: Field, records: Records, context: Context) -> pa.Array:
    values = records.values[field.name]
    if field.length > 1:
        return _list_column(field, records, context)
    match field.meaning:
        case Meaning.HOST_TIME | Meaning.DEVICE_TIME:
            clock = context.host_clock if field.meaning is Meaning.HOST_TIME else context.device_clock
            return optional(clock.to_ns(values) if clock.known else np.full(len(values), NONE))
        case Meaning.BEFORE_START:
            times = context.host_clock.to_ns(values)
            return numbers((times != NONE) & (times < context.started_ns))
        case Meaning.TYPE:
            return numbers(context.type_hashes(records.values["level"], values))
        case Meaning.MIXED:
            hashes = context.mixed_hashes(values)
            _check_text(hashes, context.guesses, field, records, context)
            return numbers(hashes)
        case Meaning.TEXT:
            known, index = distinct(values)
            decoded = [fixed_text(raw) for raw in known.tolist()]
            _check_text(index, dict(enumerate(decoded)), field, records, context)
            return texts(index, decoded)
    values = values & field.mask if field.mask else np.ascontiguousarray(values)
    absent = values == np.iinfo(values.dtype).max if field.optional else None
    if field.names:
        return named(values, field.names, absent)
    return numbers(values, absent)


def _check_text(
    keys: Array, decoded: Mapping[int, str], field: Field, records: Records, context: Context
) -> None:
    mended = [key for key, text in decoded.items() if "\ufffd" in text]
    if mended and (rows := np.isin(keys, mended)).any():
        cause = f"{field.name} is not valid UTF-8; its bad bytes are shown as \ufffd"
        context.complain(records.offsets[rows], cause)


def _list_column(field: Field, records: Records, context: Context) -> pa.Array:
    counts = np.full(len(records.values), field.length)
    if field.counted_by:
        counts = records.values[field.counted_by]
    if not field.continues and (over := counts > field.length).any():
        context.complain(
            records.offsets[over], f"{field.counted_by} is past the {field.length} that a record holds"
        )
    counts = np.minimum(counts, field.length).astype(np.int32)
    elements = records.values[field.name][np.arange(field.length) < counts[:, None]]
    if field.meaning is Meaning.TENSORS:
        return _lists(counts, _tensors(elements, field.names or {}))
    return _lists(counts, numbers(elements))


def _lists(counts: Array, elements: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), elements)


def _tensors(words: Array, data_types: Names) -> pa.Array:
    """MindSpore numbers formats and data types its own way, so the raw numbers are kept too."""
    direction, layout, data_type = words[:, :3].T
    dimensions = words[:, 3:]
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
