"""The table of streams: for each name, how it is framed, what it holds, and which switches select it.

Selection on the agent, framing, decoding, `inspect` and `docs/tables.md` all follow from this table. A new
stream is one new row, and its records then have a table of their own.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from msprof_agent.records import kinds_device as device
from msprof_agent.records import kinds_host as host
from msprof_agent.records.framing import Grammar
from msprof_agent.records.grammars import DeviceLog, Lines, Opaque, SelfSized, Tagged, Unmarked
from msprof_agent.records.kinds_2021 import KINDS_2021
from msprof_agent.records.layout import Kind
from msprof_agent.records.marked import Marked

ALWAYS = "always"
"""Stands in place of switches for a stream that every capture takes."""

# A level of 0x5axx would let a row of Zs pass for a header.
_LEVELLED_HEADER = (b"Z", b"Z", b".", rb"[\x0b-\x59\x5b-\xff]")
_DEVICE_HEADER = (b".", b".", rb"\xd3", rb"\x6b")

_SLICE_NUMBER = re.compile(r"\.slice_\d+")

TAGGED = Tagged()
LINES = Lines()
OPAQUE = Opaque()
_API = Marked(_LEVELLED_HEADER, host.API_BYTES)
_FAMILIES: dict[str, Grammar] = {
    "compact": Marked(_LEVELLED_HEADER, host.COMPACT_BYTES),
    "additional": Marked(_LEVELLED_HEADER, host.ADDITIONAL_BYTES),
    "variable": SelfSized(_LEVELLED_HEADER, offset=12, width=4, base=24),
}
_TS_TRACK = SelfSized((b".", rb"[\x01-\x20]", rb"[\x08-\xff]", rb"\x00"), offset=2, width=1, base=0)


@dataclass(frozen=True)
class StreamType:
    """One row of the table."""

    pattern: str
    """What is looked for in a file's name, in any letter case."""
    grammar: Grammar
    kinds: tuple[Kind, ...] = ()
    switches: str = ""
    """The switches that select it, besides `all`. A switch selects all that its join needs in any mode."""
    parts: str = ""
    """Its parts of the `profiling` mask. Where none is given, the folder of the file decides."""

    def kind_of(self, record: bytes) -> Kind | None:
        """Return the layout of one whole record, if this stream has one for it."""
        for kind in self.kinds:
            if _has_size_of(record, kind) and _has_sign_of(record, kind):
                return kind
        return None


def _has_size_of(record: bytes, kind: Kind) -> bool:
    if kind.least_size:
        return len(record) >= kind.least_size
    return len(record) == kind.size


def _has_sign_of(record: bytes, kind: Kind) -> bool:
    sign = kind.sign
    return sign is None or record[sign.offset] & sign.mask == sign.value


def _host(name: str, kind: Kind, switches: str = "", parts: str = "") -> StreamType:
    """Declare a host's stream by `family.name`. The family gives its framing."""
    family, _, rest = name.partition(".")
    return StreamType(rf"^((un)?aging\.)?{family}\.{rest}\b", _FAMILIES[family], (kind,), switches, parts)


def _tagged(pattern: str, switches: str = "", parts: str = "") -> StreamType:
    return StreamType(pattern, TAGGED, KINDS_2021, switches, parts)


def _device(pattern: str, grammar: Grammar, kinds: tuple[Kind, ...], switches: str) -> StreamType:
    return StreamType(pattern, grammar, kinds, switches, "device")


_COUNTERS = "aicore-metrics aivector-metrics"
_TASKS = f"task-time subtask-time hccl {_COUNTERS}"
"""These switches all need each task's launch, name and time."""
_TRACKS = f"runtime-trace {_TASKS}"
_SCHEDULE = f"schedule-timeline schedule-trace training-trace {_TASKS}"
_BOTH_HOSTS = "cann-host ge-host"

STREAMS = [
    StreamType(r"\.done$", OPAQUE),
    StreamType(r"\b(hash|type_info|data_format)_dic\b|\.instr_log\.dump$", LINES, switches=ALWAYS),
    # Today's hosts.
    StreamType(
        r"^((un)?aging\.)?api_event\.", _API, (host.API_EVENT,), f"acl-api runtime-api {_TASKS}", _BOTH_HOSTS
    ),
    _host("compact.task_track", host.TASK_TRACK, _TRACKS, "cann-host"),
    _host("compact.task_track_v2", host.TASK_TRACK_V2, _TRACKS, "cann-host"),
    _host("compact.memcpy_info", host.MEMCPY_INFO, _TRACKS, "cann-host"),
    _host("compact.expand_stream_spec", host.EXPAND_STREAM_SPEC, _TRACKS, "cann-host device"),
    _host("compact.capture_stream_info", host.CAPTURE_STREAM_INFO, _TRACKS, "cann-host"),
    _host("compact.capture_stream_info_v2", host.CAPTURE_STREAM_INFO_V2, _TRACKS, "cann-host"),
    _host("variable.capture_op_info", host.CAPTURE_OP_INFO_VARIABLE, _TASKS, _BOTH_HOSTS),
    _host("additional.capture_op_info", host.CAPTURE_OP_INFO, _TASKS, _BOTH_HOSTS),
    _host("compact.node_basic_info", host.NODE_BASIC_INFO, _TASKS, "ge-host"),
    _host("additional.context_id_info", host.CONTEXT_ID_INFO, _TASKS, "ge-host"),
    _host("additional.tensor_info", host.TENSOR_INFO, "op-detail", "ge-host"),
    _host("additional.fusion_op_info", host.FUSION_OP_INFO, "model-load", "ge-host"),
    _host("additional.graph_id_map", host.GRAPH_ID_MAP, "model-load", "ge-host"),
    _host("additional.msproftx", host.MSPROFTX, "msproftx", "cann-host"),
    _host("compact.hccl_op_info", host.HCCL_OP_INFO, "hccl", _BOTH_HOSTS),
    _host("additional.hccl_info", host.HCCL_INFO, "hccl", "cann-host"),
    _host("additional.mc2_comm_info", host.MC2_COMM_INFO, "hccl", _BOTH_HOSTS),
    _host("additional.ccu_task_info", host.CCU_TASK_INFO, "hccl", "cann-host"),
    _host("additional.ccu_wait_signal_info", host.CCU_WAIT_SIGNAL_INFO, "hccl", "cann-host"),
    _host("additional.ccu_group_info", host.CCU_GROUP_INFO, "hccl", "cann-host"),
    *(StreamType(rf"^((un)?aging\.)?{family}\.", grammar) for family, grammar in _FAMILIES.items()),
    # Devices.
    _device(r"^stars_soc\b", DeviceLog(_DEVICE_HEADER), (device.DEVICE_LOG, device.DEVICE_LOG_950), _TASKS),
    _device(r"^hwts\b", Unmarked(device.HWTS.size), (device.HWTS,), _TASKS),
    _device(r"^ts_track\b", _TS_TRACK, (device.TASK_FLIPS,), _SCHEDULE),
    _device(r"^aicpu\.data", Marked(_LEVELLED_HEADER, device.AICPU_BYTES), device.AICPU_KINDS, "aicpu hccl"),
    _device(r"^ccu\d\.instr", Unmarked(device.CCU_INSTRUCTIONS.size), (device.CCU_INSTRUCTIONS,), "hccl"),
    _device(
        r"^ffts_profile\b", Marked(_DEVICE_HEADER, device.COUNTER_BYTES), device.COUNTER_KINDS, _COUNTERS
    ),
    _device(r"^lpmFreqConv\b", Unmarked(device.FREQUENCY_CHANGES.size), (device.FREQUENCY_CHANGES,), _TASKS),
    _device(r"aicore\.|aiVectorCore\.", OPAQUE, (), _COUNTERS),
    _device(r"training_trace", OPAQUE, (), "training-trace"),
    _device(r"l2_cache", OPAQUE, (), "l2cache"),
    # The 2021 format. `records` is the stream of a socket connection that names none.
    _tagged(r"^records\b", ALWAYS),
    _tagged(r"AclModule\.", "acl-api", "cann-host"),
    _tagged(r"runtime\.api", "runtime-api", "cann-host"),
    _tagged(r"task_track|memcpy_info", _TRACKS, "cann-host"),
    _tagged(r"HCCL\.", "hccl", "cann-host"),
    _tagged(r"msproftx", "msproftx", "cann-host"),
    _tagged(r"model_time_info", "model-execute", "ge-host"),
    _tagged(r"tensor_(data_)?info|dynamic_op_execute", "op-detail", "ge-host"),
    _tagged(r"(model_load|fusion_op|task_desc|single_op_task|step|id_map)_info", "model-load", "ge-host"),
    _tagged(r"DATA_PREPROCESS\.(\w+\.)?AICPU", "aicpu", "device"),
    _tagged(r"DATA_PREPROCESS\.(\w+\.)?DP", "data-process", "device"),
    _tagged(r"^(AclModule|Framework|runtime|DATA_PREPROCESS|HCCL|Msprof)(\.|$)"),
    StreamType("", OPAQUE),
]
"""The first row whose pattern is found in a name is that name's."""


def stream_type_of(path: str, head: bytes = b"") -> StreamType:
    """Return a file's row. A file of no known layout is read as of 2021 if its first bytes look so."""
    name = path.rpartition("/")[2]
    # All slices of a stream have one row, so it is looked up once for them all.
    row = row_of(_SLICE_NUMBER.sub(".slice_0", name))
    if row.grammar is OPAQUE and TAGGED.begins(head) and not name.endswith(".done"):
        return replace(row, grammar=TAGGED, kinds=KINDS_2021)
    return row


@lru_cache(maxsize=1024)
def row_of(name: str) -> StreamType:
    return next(row for row in STREAMS if re.search(row.pattern, name, re.IGNORECASE))


def all_kinds() -> tuple[Kind, ...]:
    """Return every layout once, those of 2021 first."""
    return tuple(dict.fromkeys((*KINDS_2021, *(kind for row in STREAMS for kind in row.kinds))))


def kind_of(table: str) -> Kind:
    """Return the first kind that fills this table."""
    return next(kind for kind in all_kinds() if kind.table == table)
