"""Each kind's own table, derived from its row in the layout table.

Names arrive after their records, so a name is kept as `<field>_hash`, and `names` resolves it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Array, distinct, dtype_of, mix
from msprof_agent.model.schema import HASH_SUFFIX
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.raw.reader import Records
from msprof_agent.records import enums
from msprof_agent.records.kinds import KINDS, kind_of
from msprof_agent.records.layout import Field, Kind, Meaning, Names
from msprof_agent.records.sidecars import fixed_text, mixed_text, name_hash

_SMALL_ENUM = 64
"""Numbers below this serve as their own places in a column's dictionary."""


@dataclass
class Context:
    """What a stream's records need around them to become rows."""

    node: str = ""
    run: str = ""
    run_id: int = 0
    device: int | None = None
    host_clock: Clock = field(default_factory=Clock)
    device_clock: Clock = field(default_factory=Clock)
    guesses: dict[int, str] = field(default_factory=dict)
    """Names found in the records themselves. A dictionary overrules them."""
    complain: Callable[[Array, str], None] = lambda offsets, cause: None

    def type_hashes(self, levels: Array | int, types: Array) -> Array:
        """A type's name holds for one run only, so its hash includes the run."""
        keys = numbers(
            np.asarray(levels, np.int64) << 32 | types.astype(np.int64) & 0xFFFFFFFF
        ).dictionary_encode()
        known = keys.dictionary.to_numpy()
        guesses = (f"{key >> 32}_{key & 0xFFFFFFFF}" for key in known.tolist())
        self.guesses.update(zip((hashes := mix(self.run_id, known)).tolist(), guesses, strict=True))
        return np.asarray(hashes[keys.indices.to_numpy()])

    def text_hashes(self, texts: Sequence[str]) -> Array:
        hashes = [_hash_of(text) for text in texts]
        self.guesses.update(zip(hashes, texts, strict=True))
        return np.array(hashes, np.int64)

    def mixed_hashes(self, column: Array) -> Array:
        """A string of up to 8 bytes could also be a hash, so it keeps its bytes as its key."""
        values, index = distinct(column)
        hashes = []
        for raw in values.tolist():
            text, key = mixed_text(raw), int.from_bytes(raw[:8].ljust(8, b"\0"), "little", signed=True)
            if text:
                key = _hash_of(text) if len(raw.partition(b"\0")[0]) > 8 else key
                self.guesses[key] = text
            hashes.append(key)
        return np.array(hashes, np.int64)[index]


_hash_of = lru_cache(maxsize=65_536)(name_hash)


def numbers(values: Array, absent: Array | None = None) -> pa.Array:
    return pa.array(
        np.ascontiguousarray(values), mask=absent if absent is not None and absent.any() else None
    )


def optional(values: Array) -> pa.Array:
    return numbers(values, values == NONE)


def texts(index: Array, values: Iterable[str], absent: Array | None = None) -> pa.Array:
    return pa.DictionaryArray.from_arrays(
        numbers(index.astype(np.int32, copy=False), absent), pa.array(values, pa.string()), safe=False
    )


def constant(text: str, rows: int) -> pa.Array:
    return texts(np.zeros(rows, np.int32), [text])


def named(values: Array, names: Names, absent: Array | None = None) -> pa.Array:
    index = values if absent is None else values * ~absent
    if index.min(initial=0) >= 0 and (top := int(index.max(initial=0))) < _SMALL_ENUM:
        return texts(index, [names.get(number, str(number)) for number in range(top + 1)], absent)
    encoded = numbers(values, absent).dictionary_encode()
    labels = [names.get(number, str(number)) for number in encoded.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(labels, pa.string()), safe=False)


def table_of(records: Records, context: Context) -> pa.Table:
    kind = records.kind
    if not kind.arms:
        return conform(_table(records.values, records.offsets, kind, kind.fields, context), kind.table)
    arms = arms_of(records)
    tables, places = [], []
    for arm in (*kind.arms, None):
        rows = np.flatnonzero(arms == (arm or ""))
        values = (records.arm(arm) if arm else records.values)[rows]
        fields = kind.fields + kind.arms.get(arm or "", ())
        tables.append(conform(_table(values, records.offsets[rows], kind, fields, context), kind.table))
        places.append(rows)
    if (arms == "").any():
        context.complain(records.offsets[arms == ""], "an HCCL record's name picks no known layout")
    return pa.concat_tables(tables).take(np.argsort(np.concatenate(places)))


def arms_of(records: Records) -> Array:
    """The arm of each record's union; the empty string if its name picks none."""
    names, index = distinct(records.values["name"])
    return np.array([records.kind.arm_of(fixed_text(name)) or "" for name in names.tolist()], "U8")[index]


@cache
def kind_schemas() -> Mapping[str, pa.Schema]:
    """Kinds and arms that share a table give it all their columns."""
    found: dict[str, list[pa.Schema]] = {}
    for kind in KINDS:
        for arm in ((), *kind.arms.values()):
            nothing = np.zeros(0, dtype_of(kind.fields + arm, kind.size))
            found.setdefault(kind.table, []).append(
                _table(nothing, nothing, kind, kind.fields + arm, Context()).schema
            )
    shared = {
        table: pa.unify_schemas(schemas, promote_options="permissive") for table, schemas in found.items()
    }
    return {
        table: _narrowed(schema, table) if len(found[table]) == 1 else schema
        for table, schema in shared.items()
    }


def _narrowed(schema: pa.Schema, table: str) -> pa.Schema:
    """A column that cannot be null is written a third faster."""
    optional = {
        "device_id",
        "file_device_id",
        *(spec.name for spec in kind_of(table).fields if spec.optional),
    }
    return pa.schema(f.with_nullable(f.name in optional or f.name.endswith("_ns")) for f in schema)


def conform(columns: pa.Table, table: str) -> pa.Table:
    schema, present = kind_schemas()[table], columns.column_names
    return pa.table(
        [columns[f.name] if f.name in present else pa.nulls(len(columns), f.type) for f in schema],
        schema=schema,
    )


def _table(
    values: Array, offsets: Array, kind: Kind, fields: tuple[Field, ...], context: Context
) -> pa.Table:
    rows = len(values)
    columns = {"node": constant(context.node, rows), "run": constant(context.run, rows)}
    if not kind.level and kind.stream != "api_event":
        name = "file_device_id" if any(f.name == "device_id" for f in fields) else "device_id"
        columns[name] = optional(np.full(rows, NONE if context.device is None else context.device, np.int16))
    for spec in fields:
        hashed = spec.meaning in (Meaning.HASH, Meaning.MIXED, Meaning.TYPE)
        columns[spec.name + HASH_SUFFIX * hashed] = _column(spec, values, offsets, context)
    return pa.table(columns)


def _column(spec: Field, records: Array, offsets: Array, context: Context) -> pa.Array:
    values = records[spec.name]
    if spec.counted_by:
        return _list(spec, records, offsets, context)
    match spec.meaning:
        case Meaning.HOST_TIME | Meaning.DEVICE_TIME:
            clock = context.host_clock if spec.meaning is Meaning.HOST_TIME else context.device_clock
            return optional(clock.to_ns(values) if clock.known else np.full(len(values), NONE))
        case Meaning.TYPE:
            return numbers(context.type_hashes(records["level"], values))
        case Meaning.MIXED:
            hashes = context.mixed_hashes(values)
            _check_text(hashes, context.guesses, spec, offsets, context)
            return numbers(hashes)
        case Meaning.TEXT:
            known, index = distinct(values)
            decoded = [fixed_text(raw) for raw in known.tolist()]
            _check_text(index, dict(enumerate(decoded)), spec, offsets, context)
            return texts(index, decoded)
    values = values & spec.mask if spec.mask else np.ascontiguousarray(values)
    absent = values == np.iinfo(values.dtype).max if spec.optional else None
    return named(values, spec.names, absent) if spec.names else numbers(values, absent)


def _check_text(
    keys: Array, decoded: Mapping[int, str], spec: Field, offsets: Array, context: Context
) -> None:
    mended = [key for key, text in decoded.items() if "\ufffd" in text]
    if mended and (rows := np.isin(keys, mended)).any():
        context.complain(offsets[rows], f"{spec.name} is not valid UTF-8; its bad bytes are shown as \ufffd")


def _list(spec: Field, records: Array, offsets: Array, context: Context) -> pa.Array:
    counts = records[spec.counted_by]
    # A fusion's count is its total, and more records follow.
    if spec.name != "fusion_op" and (over := counts > spec.length).any():
        context.complain(offsets[over], f"{spec.counted_by} is past the {spec.length} that a record holds")
    counts = np.minimum(counts, spec.length).astype(np.int32)
    elements = records[spec.name][np.arange(spec.length) < counts[:, None]]
    is_tensor = spec.meaning is Meaning.TENSORS
    return _lists(counts, _tensors(elements, spec.names or {}) if is_tensor else numbers(elements))


def _lists(counts: Array, elements: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), elements)


def _tensors(words: Array, data_types: Names) -> pa.Array:
    """MindSpore numbers formats and data types its own way, so the raw numbers are kept too."""
    in_use = np.logical_and.accumulate(words[:, 3:] != 0, axis=1)
    parts: dict[str, Any] = {
        "tensor_type": named(words[:, 0], enums.TENSOR_TYPE),
        "format": named(words[:, 1] & 0xFF, enums.FORMAT),
        "data_type": named(words[:, 2], data_types),
        "format_number": numbers(words[:, 1]),
        "data_type_number": numbers(words[:, 2]),
        "shape": _lists(in_use.sum(axis=1), numbers(words[:, 3:][in_use])),
    }
    return pa.StructArray.from_arrays(list(parts.values()), list(parts))
