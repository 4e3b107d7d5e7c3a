"""Commands: what they hold, and how they are read.

A command arrives as JSON, or as the raw `MsprofCommandHandle` of the vendor's header. It is read in steps:

1. `read_payload` gives the same JSON fields for both forms.
2. `envelope_of` takes from them what is needed to address a reply, even if the rest is wrong.
3. `parse_command` checks them all, and gives a `Command` or a `Resend`.

Whatever is wrong raises a `Refusal`, with the profiler's own error code.
"""

import struct
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timezone
from enum import IntEnum
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from msprof_agent.errors import UsageError
from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.config_json import config_fields
from msprof_agent.protocol.names import check_name, check_nodes
from msprof_agent.protocol.switches import (
    ALL,
    DUMP,
    PROFILING,
    Given,
    Layout,
    parse_mask,
    parse_metrics,
    parse_switches,
    switch_bits,
)
from msprof_agent.records.layout import UNSET
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.text import parse_numbers

MAX_COMMAND_BYTES = 256 * 1024
"""This holds a start that names some thousands of nodes."""
MAX_BRACKETS = 256
"""Counting brackets bounds the nesting before anything is parsed."""
MAX_DEVICES = 64
"""The device list of a `MsprofCommandHandle` has this many places."""
DEFAULT_DURATION = 600.0
"""A capture that nobody stops ends after this many seconds."""
DURATION_WITH_STEPS = 3600.0
"""A capture by steps ends by itself, so its duration only guards against a job that has died."""
MAX_DURATION = 30 * 86_400
MAX_STEPS = 10_000
MAX_LABELS = 32

HANDLE = struct.Struct(f"<QQI{MAX_DEVICES}III4x")
"""The fields of a `MsprofCommandHandle`: profSwitch, profSwitchHi, devNums, devIdList, modelId and type."""
_LONG_HANDLE_BYTES = 5424
"""Later releases of the header add parameters after those fields. They are not read."""
_LAYOUTS: dict[str, Layout] = {"2020": "2020", "2021": "2021"}


class Type(IntEnum):
    """What a command does. The numbers are those of `MsprofCommandHandleType`."""

    INIT = 0
    START = 1
    STOP = 2
    FINALIZE = 3
    SUBSCRIBE = 4
    UNSUBSCRIBE = 5

    @property
    def begins(self) -> bool:
        """Whether it begins a capture."""
        return self in (Type.START, Type.SUBSCRIBE)

    @property
    def ends(self) -> bool:
        """Whether it ends a capture."""
        return self in (Type.STOP, Type.UNSUBSCRIBE)


class JobProcess(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One process of a watched job, on the node that a command is for."""

    rank: Annotated[int, Meta(ge=0, le=UNSET)]
    device: Annotated[int, Meta(ge=0, le=UNSET)]
    pid: Annotated[int, Meta(gt=0, le=UNSET)]
    """The pid as the job knows it, which in a container is the inner one."""


class Command(msgspec.Struct, frozen=True):
    """A checked command. None stands for "left out"."""

    type: Type
    id: str | int | None = None
    """The reply repeats it, and a command that comes again with the same one is obeyed only once."""
    capture: str | None = None
    nodes: tuple[str, ...] | None = None
    """The nodes that it is meant for. The others do not answer."""
    devices: frozenset[int] | None = None
    switches: frozenset[str] | None = None
    model_id: int | None = None
    """The model of a subscription."""
    metrics: str | None = None
    """The set of AI Core counters."""
    profiling: frozenset[str] = frozenset(PROFILING)
    """The parts whose streams are taken."""
    dump: frozenset[str] = frozenset()
    """The kinds of dump whose folders are taken too."""
    duration: float = DEFAULT_DURATION
    max_records: int | None = None
    existing: bool = False
    """Whether the runs that were there before the start are taken too."""
    expires_at: float | None = None
    """The time of day after which it is refused."""
    steps: int | None = None
    """With a number of steps, the capture ends by itself once its runs have ended."""
    level: int | None = None
    memory: bool = False
    shapes: bool = False
    job: str | None = None
    workers: tuple[JobProcess, ...] = ()
    """The processes of `job` on this node."""
    bystanders: tuple[JobProcess, ...] = ()
    """The processes of other jobs on this node, which must not be profiled."""
    labels: dict[str, str] = {}
    operator: str | None = None
    """Who says that they sent it. Nothing checks this."""


class Resend(msgspec.Struct, frozen=True):
    """A request for a capture's data again. It touches no device, so it has no `Type`."""

    capture: str
    id: str | int | None = None


_Text = Annotated[str, Meta(max_length=256)]
_Id = _Text | int | None


class Envelope(msgspec.Struct):
    """What can be said of a command before it is checked: enough to address a refusal."""

    id: _Id = None
    capture: _Text | None = None
    nodes: list[str] | None = None


class _Fields(Envelope, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A command's JSON, with its types checked and nothing else yet."""

    type: str | int
    dev_id_list: list[int] | str | None = None
    dev_nums: int | None = None
    prof_switch: Given | None = None
    prof_switch_hi: int = 0
    switch_layout: str | int | None = None
    model_id: Annotated[int, Meta(ge=0, le=UNSET)] = UNSET
    aicore_metrics: str | int | None = None
    profiling: Given = ALL
    dump: Given = 0
    duration_seconds: Annotated[float, Meta(gt=0, le=MAX_DURATION)] | None = None
    max_records: Annotated[int, Meta(gt=0, lt=2**63 - 1)] | None = None
    existing: bool = False
    expires_at: float | datetime | None = None
    steps: Annotated[int, Meta(gt=0, le=MAX_STEPS)] | None = None
    level: Annotated[int, Meta(ge=0, le=2)] | None = None
    memory: bool = False
    shapes: bool = False
    job: _Text | None = None
    workers: tuple[JobProcess, ...] = ()
    bystanders: tuple[JobProcess, ...] = ()
    labels: Annotated[dict[_Text, _Text], Meta(max_length=MAX_LABELS)] = {}
    operator: _Text | None = None


def read_payload(payload: bytes) -> dict[str, Any]:
    """Return a command's JSON fields, whichever way it was sent."""
    if len(payload) > MAX_COMMAND_BYTES:
        raise _invalid(f"the command has {len(payload)} bytes; the limit is {MAX_COMMAND_BYTES}")
    # JSON can happen to have a handle's size, but it never holds a zero byte.
    if len(payload) in (HANDLE.size, _LONG_HANDLE_BYTES) and b"\0" in payload:
        return _read_handle(payload)
    if payload.count(b"[") + payload.count(b"{") > MAX_BRACKETS:
        raise _invalid(f"the command has more than {MAX_BRACKETS} lists and objects")
    try:
        return msgspec.json.decode(payload.decode("utf-8-sig"), type=dict[str, Any])
    except ValueError as error:
        raise _invalid(f"send a JSON object or a {HANDLE.size}-byte MsprofCommandHandle: {error}") from None


def envelope_of(fields: dict[str, Any]) -> Envelope:
    """Return the envelope's fields, each as far as it is valid."""
    envelope = Envelope()
    with suppress(msgspec.ValidationError):
        envelope.id = msgspec.convert(fields.get("id"), _Id)
    with suppress(msgspec.ValidationError):
        envelope.capture = msgspec.convert(fields.get("capture"), _Text)
    with suppress(msgspec.ValidationError):
        envelope.nodes = msgspec.convert(fields.get("nodes"), list[str])
    return envelope


def parse_command(fields: dict[str, Any], layout: Layout, capture: str | None = None) -> Command | Resend:
    """Check the fields. `layout` is the node's own, and `capture` the name in the topic, if it has one."""
    given = _typed(fields)
    name = _capture_name(given, capture)
    if str(given.type).strip().lower() == "resend":
        if name is None:
            raise _invalid("resend needs a capture")
        return Resend(name, given.id)
    kind = _type(given.type)
    if not (kind.begins or kind.ends):
        return Command(kind, given.id, expires_at=_timestamp(given.expires_at))
    model_id = _model_id(given, kind)
    return Command(
        type=kind,
        id=given.id,
        capture=name,
        nodes=_nodes(given),
        devices=_devices(given),
        switches=_switches(given, kind, layout),
        model_id=model_id,
        metrics=_metrics(given),
        profiling=parse_mask(given.profiling, PROFILING, "profiling"),
        dump=parse_mask(given.dump, DUMP, "dump"),
        duration=_duration(given),
        max_records=given.max_records,
        existing=given.existing,
        expires_at=_timestamp(given.expires_at),
        steps=given.steps,
        level=given.level,
        memory=given.memory,
        shapes=given.shapes,
        job=given.job,
        workers=given.workers,
        bystanders=given.bystanders,
        labels=given.labels,
        operator=given.operator,
    )


def pack_handle(kind: Type, devices: Collection[int], command: Command, layout: Layout) -> bytes:
    """Return the `MsprofCommandHandle` that tells a producer of a capture's start or end."""
    ids = sorted(devices)[:MAX_DEVICES]
    unused = [0] * (MAX_DEVICES - len(ids))
    switch = switch_bits(command.switches or {ALL}, layout)
    model = UNSET if command.model_id is None else command.model_id
    return HANDLE.pack(switch, 0, len(ids), *ids, *unused, model, kind)


def _read_handle(payload: bytes) -> dict[str, Any]:
    switch, switch_hi, device_count, *ids, model, kind = HANDLE.unpack_from(payload)
    return {
        "type": kind,
        "profSwitch": switch,
        "profSwitchHi": switch_hi,
        "devNums": device_count,
        "devIdList": ids[:device_count],
        "modelId": model,
    }


def _typed(fields: dict[str, Any]) -> _Fields:
    """Check the fields' types. A null counts as left out, and a `config` fills in what is."""
    stated = {key: value for key, value in fields.items() if value is not None}
    if "config" in stated:
        stated = config_fields(stated.pop("config")) | stated
    try:
        return msgspec.convert(stated, _Fields)
    except msgspec.ValidationError as error:
        raise _invalid(str(error)[:300]) from None


def _capture_name(given: _Fields, in_topic: str | None) -> str | None:
    if in_topic and given.capture not in (None, in_topic):
        raise _invalid("the topic and the command name different captures; name it once")
    name = in_topic or given.capture
    if name is not None:
        check_name(name)
    return name


def _nodes(given: _Fields) -> tuple[str, ...] | None:
    if given.nodes is None:
        return None
    return check_nodes(given.nodes)


def _model_id(given: _Fields, kind: Type) -> int | None:
    """Only a subscription has a model. A handle for a start or a stop holds any number there."""
    if kind is Type.SUBSCRIBE and given.model_id == UNSET:
        raise _invalid("subscribe needs a modelId")
    if kind in (Type.START, Type.STOP) or given.model_id == UNSET:
        return None
    return given.model_id


def _metrics(given: _Fields) -> str | None:
    if given.aicore_metrics is None:
        return None
    return parse_metrics(given.aicore_metrics)


def _invalid(message: str) -> Refusal:
    return Refusal(Code.PARAM_INVALID, message)


def _type(given: str | int) -> Type:
    for kind in Type:
        if str(given).strip().upper() in (kind.name, str(kind.value)):
            return kind
    known = ", ".join(kind.name.lower() for kind in Type)
    raise _invalid(f"unknown type {str(given)[:40]!r}; use one of {known}")


def _devices(given: _Fields) -> frozenset[int] | None:
    """Return the devices that are named, or None for all."""
    ids = given.dev_id_list
    if ids is None or (isinstance(ids, str) and ids.strip().lower() == ALL):
        return None
    if isinstance(ids, str):
        try:
            ids = parse_numbers(ids)
        except UsageError as error:
            raise _invalid(f"devIdList: {str(error)[-200:]}") from None
    if not 0 < len(ids) <= MAX_DEVICES or len(set(ids)) < len(ids):
        raise _invalid(f'devIdList needs 1 to {MAX_DEVICES} different devices, or "all"')
    if given.dev_nums not in (None, len(ids)):
        raise _invalid(f"devNums must equal the length of devIdList, which is {len(ids)}")
    if not all(0 <= device <= HOST_DEVICE for device in ids):
        raise Refusal(Code.DEVICE_INVALID, f"device ids run from 0 to {HOST_DEVICE}, which is the host")
    return frozenset(ids)


def _duration(given: _Fields) -> float:
    if given.duration_seconds is not None:
        return given.duration_seconds
    if given.steps is not None:
        return DURATION_WITH_STEPS
    return DEFAULT_DURATION


def _switches(given: _Fields, kind: Type, default: Layout) -> frozenset[str] | None:
    layout = _LAYOUTS.get(str(given.switch_layout or default))
    if layout is None:
        raise _invalid("switchLayout is 2020 or 2021")
    if given.prof_switch_hi and layout == "2020":
        raise Refusal(Code.UNSUPPORTED, "layout 2020 has no profSwitchHi bits; use switchLayout 2021")
    if kind.ends and given.prof_switch in (None, 0):
        return None  # A handle cannot leave a field out, so its stop says 0.
    if given.prof_switch is None:
        return frozenset({ALL})
    return parse_switches(given.prof_switch, layout)


def _timestamp(moment: float | datetime | None) -> float | None:
    """Return seconds since the epoch. A time with no zone is in UTC."""
    if isinstance(moment, datetime):
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return moment
