"""Reading single records with the standard library, for `inspect`."""

import struct
from collections.abc import Mapping
from typing import Any

from msprof_agent.records import enums
from msprof_agent.records.kinds import BY_TAG
from msprof_agent.records.layout import Field, Kind, Meaning, Names
from msprof_agent.records.sidecars import fixed_text, mixed_text


def kind_of_record(record: bytes, stream_kind: Kind | None) -> Kind | None:
    if stream_kind is None:
        return BY_TAG.get((int.from_bytes(record[2:4], "little"), len(record)))
    other_tag = stream_kind.stream == "ts_track" and record[1] != stream_kind.type
    return None if other_tag or len(record) != stream_kind.size else stream_kind


def read_record(kind: Kind, record: bytes, names: Mapping[int, str]) -> dict[str, Any]:
    """A record's fields, with times as the raw stamps and hashes looked up in `names`."""
    values: dict[str, Any] = {}
    _read_fields(kind.fields, record, names, values)
    if kind.arms and (arm := kind.arm_of(values["name"])):
        _read_fields(kind.arms[arm], record, names, values)
    return values


def _read_fields(
    fields: tuple[Field, ...], record: bytes, names: Mapping[int, str], values: dict[str, Any]
) -> None:
    plain_offsets = {field.offset for field in fields if field.meaning is Meaning.NUMBER}
    for field in fields:
        is_time = field.meaning in (Meaning.HOST_TIME, Meaning.DEVICE_TIME)
        if is_time and field.offset in plain_offsets:
            continue
        used = min(values[field.counted_by], field.length) if field.counted_by else 1
        elements = [
            _value(field, struct.unpack_from("<" + field.code, record, field.offset + n * field.size), names)
            for n in range(used)
        ]
        name = field.name.removesuffix("_ns") + "_stamp" if is_time else field.name
        values[name] = elements if field.counted_by else elements[0]


def _value(field: Field, raw: tuple[Any, ...], names: Mapping[int, str]) -> Any:
    value = raw[0] & field.mask if field.mask else raw[0]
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
    return field.names.get(value, str(value)) if field.names else value


def read_tensor(words: tuple[int, ...] | list[int], data_types: Names) -> dict[str, Any]:
    direction, layout, data_type, *dimensions = words
    return {
        "tensor_type": enums.TENSOR_TYPE.get(direction, str(direction)),
        "format": enums.FORMAT.get(layout & 0xFF, str(layout)),
        "data_type": data_types.get(data_type, str(data_type)),
        "shape": dimensions[: [*dimensions, 0].index(0)],
    }
