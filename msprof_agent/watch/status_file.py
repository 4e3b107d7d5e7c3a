"""torch_npu's status file: what its name says, and its content in the form of each release.

The facts come from `recordHcclStatus` in torch_npu's `ProcessGroupHCCL.cpp`, releases 7.0.0 to 26.1.0.
"""

import re
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from msprof_agent.protocol.job_status import (
    MAX_GROUPS,
    MAX_WORLD_SIZE,
    Count,
    LatestOperation,
    Members,
    WatchedGroup,
    fold_members,
)

NAME_PREFIX = "torch_hccl_status-"
MAX_FILE_BYTES = 1024 * 1024
MAX_ERROR_CHARACTERS = 300

# The master's address may itself hold underscores, so the numbers are matched from both ends.
_NAME = re.compile(NAME_PREFIX + r"(\d{1,9})_(.*)_(-?\d{1,9})_(\d{1,9})_(\d{1,10})_(\d{1,15})\.log", re.ASCII)
_BARE_GROUP_NAME = re.compile(r'"pg_id":\s*([^",\s][^",]{0,255}),')
_RAW_MESSAGE = re.compile(r'"exception_message":\s*"(.*)",\s*"global_pg_end_time"', re.DOTALL)

_Label = Annotated[str, Meta(max_length=256)]


class MalformedStatus(ValueError):
    """The content is no status, perhaps only because it was read in the middle of a write."""


class FileName(msgspec.Struct, frozen=True):
    """What the name of a status file says about the process that writes it."""

    rank: int
    master_addr: str
    device: int
    world_size: int
    pid: int
    first_write_ms: int


class Status(msgspec.Struct, frozen=True):
    """What the content of a status file says."""

    operations: tuple[LatestOperation, ...]
    ended: bool
    error: str


class _Item(msgspec.Struct):
    seq: Count
    op_type: _Label
    pg_id: _Label | int
    comm_ids: str
    status: Literal["start", "end"]


class _Content(msgspec.Struct):
    global_pg_end_time: int
    last_comm_op: Annotated[list[_Item], Meta(max_length=MAX_GROUPS)] = []
    exception_message: str = ""


_DECODER = msgspec.json.Decoder(_Content)


def parse_name(name: str) -> FileName | None:
    """Return what a file's name says, or None if it is not the name of a status file."""
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    parsed = FileName(int(match[1]), match[2], int(match[3]), int(match[4]), int(match[5]), int(match[6]))
    if not parsed.rank < parsed.world_size <= MAX_WORLD_SIZE:
        return None
    return parsed


def parse_status(name: FileName, data: bytes) -> Status:
    """Return what a file's content says, or raise `MalformedStatus`."""
    if len(data) > MAX_FILE_BYTES:
        raise MalformedStatus(f"it is past the limit of {MAX_FILE_BYTES} bytes")
    try:
        content = _decode(data.decode(errors="replace"))
        operations = tuple(_operation(item, name.world_size) for item in content.last_comm_op)
    except (ValueError, RecursionError) as error:
        raise MalformedStatus(str(error)[:MAX_ERROR_CHARACTERS]) from None
    # Until the process group is destroyed, the end time repeats the time in the file's name.
    ended = content.global_pg_end_time > name.first_write_ms
    return Status(operations, ended, content.exception_message.strip()[:MAX_ERROR_CHARACTERS])


def _decode(text: str) -> _Content:
    try:
        return _DECODER.decode(text)
    except msgspec.DecodeError:
        return _DECODER.decode(_quote_first_release(text))


def _quote_first_release(text: str) -> str:
    """Return JSON for the text of release 7.0.0, which quotes no group's name and escapes no message."""
    start = text.find('"exception_message"')
    message = _RAW_MESSAGE.match(text, max(start, 0))
    if message is None:
        return text
    items = _BARE_GROUP_NAME.sub(r'"pg_id":"\1",', text[: message.start(1) - 1])
    return items + msgspec.json.encode(message[1]).decode() + text[message.end(1) + 1 :]


def _operation(item: _Item, world_size: int) -> LatestOperation:
    group = WatchedGroup(str(item.pg_id), _members(item.comm_ids, world_size))
    return LatestOperation(group, item.seq, item.op_type, finished=item.status == "end")


@lru_cache(maxsize=MAX_GROUPS)
def _members(comm_ids: str, world_size: int) -> Members:
    if comm_ids.strip() == "all":
        return ((0, world_size, 1),)
    ranks = [int(word) for word in comm_ids.split()]
    if not ranks or min(ranks) < 0 or max(ranks) >= world_size:
        raise ValueError(f"a group's members are not ranks of a job of {world_size}")
    return fold_members(ranks)
