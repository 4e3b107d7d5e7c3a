"""What a file's name says about it: its stream, its slice, its device and its generation."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from msprof_agent.records.catalog import stream_type_of
from msprof_agent.records.framing import Grammar

HOST_DEVICE = 64
"""The number under which the profiler files what the host itself writes."""
DONE = ".done"
"""The profiler writes a file with this ending when it has finished a slice. It states the size."""
KERNEL_LOG = ".instr_log.dump"
"""The ending of an instruction log of the operator simulator."""
SOCKET_STREAM = "records"
"""The stream of a socket connection that names none."""
PRODUCER_FILE = "producer.json"
"""The file in which the store keeps a socket connection's greeting."""

_SLICE = re.compile(r"(.+)\.slice_(\d{1,9})")
_DICTIONARY = re.compile(r"\b(hash|type_info|data_format)_dic\b")
_DEVICE_FOLDER = re.compile(r"(?:^|/)device_(\d{1,3})/")
_DEVICE_SUFFIX = re.compile(r"\.(\d{1,3})(?:\.slice_\d+)?(?:\.done)?$")
_GENERATION = re.compile(r"(.+)\.~(\d+)~")
_remembered = lru_cache(maxsize=1024)
"""The same few names are asked about at every poll."""


class Slice(NamedTuple):
    """One numbered file of a stream."""

    stream: str
    number: int

    def __str__(self) -> str:
        return f"{self.stream}.slice_{self.number}"


@_remembered
def slice_of(path: str) -> Slice | None:
    """Return the stream and number of a slice, or None for any other file."""
    if match := _SLICE.fullmatch(path):
        return Slice(match[1], int(match[2]))
    return None


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


@_remembered
def dictionary_of(path: str) -> str | None:
    """Return `hash`, `type_info` or `data_format`, if this is a dictionary."""
    if match := _DICTIONARY.search(base_name(path)):
        return match[1]
    return None


def grammar_of(path: str, head: bytes = b"") -> Grammar:
    """Return how to frame a stream: by its name or, for a name that does not tell, by its first bytes."""
    return stream_type_of(path, head).grammar


@_remembered
def device_of(path: str) -> int | None:
    """Return the device that a path inside a run belongs to, or None for the host's files."""
    match = _DEVICE_FOLDER.search(path)
    if match is None and not path.startswith("host/"):
        match = _DEVICE_SUFFIX.search(path)
    if match and int(match[1]) < HOST_DEVICE:
        return int(match[1])
    return None


def is_record_file(name: str) -> bool:
    return bool(_SLICE.fullmatch(name)) or name.endswith(KERNEL_LOG)


def first_slices(paths: Iterable[str]) -> dict[str, int]:
    """Return each stream's lowest slice number."""
    slices = sorted(filter(None, map(slice_of, paths)), reverse=True)
    return {piece.stream: piece.number for piece in slices}


def missing_slices(paths: Iterable[str], first: Mapping[str, int]) -> Iterator[tuple[Slice, int]]:
    """Yield the start and length of each hole in the numbering, counted from `first` or else from 0."""
    following = dict(first)
    for stream, number in sorted(filter(None, map(slice_of, paths))):
        expected = following.get(stream, 0)
        if number > expected:
            yield Slice(stream, expected), number - expected
        following[stream] = number + 1


def with_generation(path: str, generation: int) -> str:
    """Return the name under which a file is kept after it has been replaced this many times."""
    if generation:
        return f"{path}.~{generation}~"
    return path


def split_generation(name: str) -> tuple[str, int]:
    """Return the path and the generation from which `with_generation` made this name."""
    if name.endswith("~") and (match := _GENERATION.fullmatch(name)):
        return match[1], int(match[2])
    return name, 0


def latest_first(names: Iterable[str]) -> dict[str, str]:
    """Map shown names to kept ones. A file's last generation is shown plainly, and the others as `.~n~`."""
    shown = {name: name for name in names}
    replacements = sorted((name for name in shown if name.endswith("~")), key=split_generation)
    for name in replacements:
        path, _ = split_generation(name)
        del shown[name]
        if older := shown.get(path):
            _, generation = split_generation(older)
            shown[f"{path}.~{generation}~"] = older
        shown[path] = name
    return shown
