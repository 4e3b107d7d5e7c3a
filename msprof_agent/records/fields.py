"""Reading single records with the standard library, for `inspect`."""

import struct
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from msprof_agent.records import enums
from msprof_agent.records.layout import Field, Kind, Meaning, Names
from msprof_agent.records.sidecars import fixed_text, mixed_text

_TIMES = (Meaning.HOST_TIME, Meaning.DEVICE_TIME)


def read_record(kind: Kind, record: bytes, names: Mapping[int, str]) -> dict[str, Any]:
    """Return a record's fields, with times as the raw stamps and hashes looked up in `names`."""
    if kind.entries:
        return {"entries": _read_entries(kind, record, names)}
    record = record.ljust(kind.size, b"\0")
    values = _read_fields(kind.fields, record, names)
    if kind.arms and (arm := kind.arm_of(values["name"])):
        values |= _read_fields(kind.arms[arm], record, names)
    return values


def _read_entries(kind: Kind, record: bytes, names: Mapping[int, str]) -> list[dict[str, Any]]:
    assert kind.entries
    used = kind.entries.room
    if kind.entries.counted_at is not None:
        used = min(used, record[kind.entries.counted_at])
    starts = (kind.entries.offset + n * kind.entries.size for n in range(used))
    return [_read_fields(kind.fields, record[start:], names) for start in starts]


def _read_fields(fields: tuple[Field, ...], record: bytes, names: Mapping[int, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    plain_offsets = {field.offset for field in fields if field.meaning is Meaning.NUMBER}
    for field in fields:
        name = field.name
        if field.meaning is Meaning.BEFORE_START:
            continue
        if field.meaning in _TIMES:
            if field.offset in plain_offsets:
                continue  # Another field shows the same bytes as they were written.
            name = name.removesuffix("_ns") + "_stamp"
        used = field.length
        if field.counted_by:
            used = min(used, values[field.counted_by])
        offsets = (field.offset + n * field.size for n in range(used))
        elements = [_value(field, struct.unpack_from("<" + field.code, record, at), names) for at in offsets]
        values[name] = elements if field.length > 1 else elements[0]
    return values


def _value(field: Field, raw: tuple[Any, ...], names: Mapping[int, str]) -> Any:
    """Return one element of a field as it is shown. `raw` is what `struct` made of its bytes."""
    value = raw[0]
    if field.mask:
        value &= field.mask
    if field.meaning is Meaning.TENSORS:
        return read_tensor(raw, field.names or {})
    if field.meaning is Meaning.TEXT:
        return fixed_text(value)
    if field.meaning is Meaning.MIXED:
        key = int.from_bytes(value[:8], "little", signed=True)
        return names.get(key) or mixed_text(value) or str(key % 2**64)
    if field.meaning is Meaning.HASH:
        return names.get(value, str(value % 2**64))
    if field.optional and value == 256**field.size - 1:
        return None
    if field.names:
        return field.names.get(value, str(value))
    return value


def read_tensor(words: Sequence[int], data_types: Names) -> dict[str, Any]:
    """Name the parts of one tensor. Its shape ends at the first dimension of 0."""
    direction, layout, data_type, *dimensions = words
    return {
        "tensor_type": enums.TENSOR_TYPE.get(direction, str(direction)),
        "format": enums.FORMAT.get(layout & enums.PRIMARY_FORMAT_BITS, str(layout)),
        "data_type": data_types.get(data_type, str(data_type)),
        "shape": list(takewhile(bool, dimensions)),
    }
