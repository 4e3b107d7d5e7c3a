"""A rank's results as bytes: msgpack, in which an array is its type followed by its buffer."""

from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from msprof_agent.arrays import Array

Result = TypeVar("Result")


def pack(result: object) -> bytes:
    """Return a dataclass of numbers and one-dimensional arrays as bytes."""
    return msgspec.msgpack.encode(result, enc_hook=_pack_array)


def unpack(content: bytes, kind: type[Result]) -> Result:
    """Return what `pack` was given. Its arrays cannot be written to."""
    result: Result = _decoder(kind).decode(content)  # type: ignore[arg-type]
    return result


@cache
def _decoder(kind: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_unpack_array)


def _pack_array(array: Array) -> tuple[str, bytes]:
    return array.dtype.str, array.tobytes()


def _unpack_array(_kind: type, packed: tuple[str, bytes]) -> Array:
    dtype, buffer = packed
    return np.frombuffer(buffer, dtype)
