"""Prints the server's payloads as TypeScript types, against which `make lint` checks the page.

A field that is renamed in Python thus fails the check wherever the page still reads it.
"""

import json

from msgspec import inspect

from msprof_agent.protocol.alerts import Alert, WatchedJob
from msprof_agent.protocol.requests import Exported, Receipts
from msprof_agent.web.comparison import Comparison
from msprof_agent.web.memory import MemoryCurve
from msprof_agent.web.overview import NodeRow, Overview
from msprof_agent.web.standalone import ReportFile
from msprof_agent.web.timeline.collective import Collective
from msprof_agent.web.timeline.outline import Outline, StepSpan
from msprof_agent.web.timeline.picture import Picture

PAYLOADS = [
    *(Overview, NodeRow, Receipts, Exported, WatchedJob, Alert, Comparison),
    *(ReportFile, MemoryCurve, Outline, StepSpan, Picture, Collective),
]


def type_of(info, interfaces):
    """Return a type's name in TypeScript, and add each struct that it holds to `interfaces`."""
    match info:
        case inspect.StructType():
            return declare(info, interfaces)
        case inspect.UnionType():
            return " | ".join(type_of(member, interfaces) for member in info.types)
        case inspect.CollectionType():
            return f"Array<{type_of(info.item_type, interfaces)}>"
        case inspect.DictType():
            return f"Record<string, {type_of(info.value_type, interfaces)}>"
        case inspect.LiteralType():
            return " | ".join(map(json.dumps, info.values))
        case inspect.EnumType():
            return " | ".join(json.dumps(member.value) for member in info.cls)
        case inspect.IntType() | inspect.FloatType():
            return "number"
        case inspect.StrType() | inspect.BytesType():
            return "string"
        case inspect.BoolType():
            return "boolean"
        case inspect.NoneType():
            return "null"
    return "unknown"


def declare(struct, interfaces):
    fields = []
    for field in struct.fields:
        may_be_absent = struct.cls.__struct_config__.omit_defaults and not field.required
        fields.append(f"{field.encode_name}{'?' * may_be_absent}: {type_of(field.type, interfaces)};")
    name = struct.cls.__name__
    body = " ".join(fields)
    if interfaces.setdefault(name, body) != body:
        raise TypeError(f"two payloads are named {name}; rename one")
    return name


def declarations():
    interfaces = {}
    for payload in PAYLOADS:
        type_of(inspect.type_info(payload), interfaces)
    lines = [f"  interface {name} {{ {body} }}" for name, body in interfaces.items()]
    return "\n".join(["declare namespace Api {", *lines, "}"])


if __name__ == "__main__":
    print(declarations())
