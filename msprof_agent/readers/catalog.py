"""The list of readers, and the pass that takes one run through them."""

from collections.abc import Mapping
from functools import cache

import msgspec
import pyarrow as pa

from msprof_agent.model.runs import Capability, RunInfo, Undecoded
from msprof_agent.model.tables import TABLES
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.framework.reader import FrameworkReader
from msprof_agent.readers.interface import Reader, Reading, Sink, StartOver
from msprof_agent.readers.parsed.reader import ParsedReader
from msprof_agent.readers.raw.columns import record_schemas
from msprof_agent.readers.raw.kernel_logs import KernelLogReader
from msprof_agent.readers.raw.run import RawReader
from msprof_agent.readers.run_progress import Choice, RunProgress
from msprof_agent.readers.sidecars import is_sidecar
from msprof_agent.records.streams import DONE, split_generation

__all__ = ["READERS", "RunProgress", "read_run", "record_schemas", "stored_schemas"]

READERS: tuple[Reader, ...] = (
    RawReader(),
    KernelLogReader(),
    FrameworkReader(),
    ParsedReader(),
)
"""Readers run in this order. Of those that stand in, none runs after one that has provided anything."""

MAX_UNDECODED_LISTED = 100
_DEVICE_WORK = {Capability.KERNELS, Capability.COLLECTIVES}
_PARSED_INSTEAD = "the raw run could not be decoded, so its parsed output was read instead"
_NO_DEVICE_WORK = "neither the raw run nor its parsed output has device work"


@cache
def stored_schemas() -> Mapping[str, pa.Schema]:
    """Return the schema of each table that a reader may write."""
    return {**record_schemas(), **{name: table.schema for name, table in TABLES.items()}}


def read_run(folder: Folder, node: str, progress: RunProgress, sink: Sink, *, final: bool) -> list[RunInfo]:
    """Read what is new in a run, and describe it.

    After `StartOver`, the caller drops all of the run's rows and calls again with the same `progress`.
    """
    claims = _claims(folder)
    stand_ins = [reader for reader in READERS if claims[reader] and reader.stands_in]
    originals = [reader for reader in READERS if claims[reader] and not reader.stands_in]
    uses_stand_ins = bool(stand_ins) and (progress.choice is Choice.STAND_INS or not originals)

    infos = [folder.describe(node)]
    for reader in stand_ins if uses_stand_ins else originals:
        reading = Reading(node, folder, claims[reader], final, sink, infos, progress.states.get(reader.name))
        _read(reader, reading, progress)
        infos = reading.infos
        if uses_stand_ins and _provided_by(infos):
            break
    if final and stand_ins and originals:
        _reconsider(progress, _provided_by(infos))

    first = infos[0]
    if folder.streams and uses_stand_ins:
        first.undecoded.append(Undecoded(folder.run, _PARSED_INSTEAD))
    if folder.streams and progress.choice is Choice.ORIGINALS_AFTER_ALL:
        first.undecoded.append(Undecoded(folder.run, _NO_DEVICE_WORK))
    _list_unclaimed(folder, claims[None], first)
    del first.undecoded[MAX_UNDECODED_LISTED:]
    return infos


def _provided_by(infos: list[RunInfo]) -> set[Capability]:
    return {capability for info in infos for capability in info.provides}


def _claims(folder: Folder) -> dict[Reader | None, list[str]]:
    """Give each file to the first reader that claims it, or to None. A `.done` is no one's."""
    claims: dict[Reader | None, list[str]] = {reader: [] for reader in (*READERS, None)}
    for path in sorted(folder.sizes):
        if not path.endswith(DONE):
            plain_path, _ = split_generation(path)
            claimants = (reader for reader in READERS if reader.claims(plain_path))
            claims[next(claimants, None)].append(path)
    return claims


def _reconsider(progress: RunProgress, provided: set[Capability]) -> None:
    """Start over with the other readers if those that were chosen gave too little."""
    if progress.choice is Choice.ORIGINALS and not provided & _DEVICE_WORK:
        progress.choice = Choice.STAND_INS
    elif progress.choice is Choice.STAND_INS and not provided:
        progress.choice = Choice.ORIGINALS_AFTER_ALL
    else:
        return
    progress.states = {}
    raise StartOver(f"too little was found, so the readers are now the {progress.choice.value}")


def _read(reader: Reader, reading: Reading, progress: RunProgress) -> None:
    try:
        reader.read(reading)
    except StartOver as restart:
        progress.states = {}
        _remember(reader, restart.state, progress)
        raise
    _remember(reader, reading.state, progress)


def _remember(reader: Reader, state: msgspec.Struct | None, progress: RunProgress) -> None:
    if state is not None:
        progress.states[reader.name] = msgspec.Raw(msgspec.json.encode(state))


def _list_unclaimed(folder: Folder, unclaimed: list[str], info: RunInfo) -> None:
    for path in unclaimed:
        size = folder.sizes[path]
        if size and not is_sidecar(path):
            info.undecoded.append(Undecoded(path, "no reader knows this file", 0, size))
            info.undecoded_bytes += size
