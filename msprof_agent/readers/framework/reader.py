"""Reading `FRAMEWORK/` as its files grow."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE
from msprof_agent.disk.runs import FRAMEWORK
from msprof_agent.model import tables
from msprof_agent.model.runs import Capability, Undecoded
from msprof_agent.model.schema import Table
from msprof_agent.model.tables import HostOpKind
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.framework import records
from msprof_agent.readers.framework.clock import framework_clock, own_period
from msprof_agent.readers.framework.queue import QueuePairing
from msprof_agent.readers.interface import Reading, StartOver
from msprof_agent.readers.rows import RowWriter
from msprof_agent.records.streams import base_name

_CHUNK_BYTES = 2 * records.MAX_RECORD_BYTES
"""A chunk is read at a time. It always holds a whole record, if there is one."""
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")

# These are torch_npu's numbers for a device type, an allocator and its events.
_NPU = 20
_CACHING_COMPONENT = 0
_OWN_ALLOCATOR = 0
_MALLOC = 0
_FREE = 1


class FileProgress(msgspec.Struct):
    """How far one file has been read, and whether damage at that place has ended its reading."""

    position: int = 0
    damaged: bool = False


class FrameworkProgress(msgspec.Struct):
    """How far each file has been read, and under which assumptions."""

    clock: Clock | None = None
    period: tuple[int, int] | None = None
    files: dict[str, FileProgress] = {}
    pairing: QueuePairing = msgspec.field(default_factory=QueuePairing)
    has_operators: bool = False


class FrameworkReader:
    """Reads what torch_npu recorded on the host, into the run that lies beside it."""

    name = "framework"
    stands_in = False

    def claims(self, path: str) -> bool:
        return base_name(os.path.dirname(path)) == FRAMEWORK

    def read(self, reading: Reading) -> None:
        # Until the raw run has said when it began, its clock is not known.
        if reading.final or reading.folder.sidecars.started_ns:
            _FrameworkPass(reading).read()


class _FrameworkPass:
    """One pass over what is new in the folder."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._progress = reading.resume(FrameworkProgress)
        self._writer = RowWriter(reading, settled=True)
        self._clock = framework_clock(reading.folder)
        self._period = own_period(reading.folder)

    def read(self) -> None:
        reading = self._reading
        files = reading.current_files
        self._check_assumptions(set(files.values()))
        known: dict[str, tuple[records.Framing, Callable[[list[bytes]], None]]] = {
            "torch.op_range": (records.OPERATORS, self._write_operators),
            "torch.op_mark": (records.MARKS, self._write_handovers),
            "torch.memory_usage": (records.MEMORY_CHANGES, self._write_memory),
            "torch.gc_record": (records.COLLECTIONS, self._write_collections),
        }
        for path, stored_path in sorted(files.items()):
            if base_name(path) in known:
                framing, write = known[base_name(path)]
                self._read_file(stored_path, framing, write)
            elif reading.folder.sizes[stored_path]:
                cause = "it is stored, but left undecoded on purpose: no table is made from it"
                reading.info.undecoded.append(Undecoded(path, cause))
        if self._progress.has_operators:
            reading.info.provides.add(Capability.HOST_OPS)

    def _check_assumptions(self, files: set[str]) -> None:
        progress = self._progress
        if progress.files and (progress.clock, progress.period) != (self._clock, self._period):
            raise StartOver("the clock or the period of the framework's records has changed")
        if progress.files.keys() - files:
            raise StartOver("a file of the framework was replaced")
        progress.clock = self._clock
        progress.period = self._period

    def _read_file(self, path: str, framing: records.Framing, write: Callable[[list[bytes]], None]) -> None:
        reading = self._reading
        size = reading.folder.sizes[path]
        progress = self._progress.files.setdefault(path, FileProgress())
        with (reading.folder.root / path).open("rb") as file:
            while progress.position < size and not progress.damaged:
                file.seek(progress.position)
                data = file.read(min(size - progress.position, _CHUNK_BYTES))
                framed = records.split_records(data, framing)
                progress.damaged = framed.damaged
                if not framed.values:
                    break
                write(framed.values)
                progress.position += framed.end
        rest = size - progress.position
        if rest and (progress.damaged or reading.final):
            cause = "no record begins here" if progress.damaged else "the last record is cut"
            reading.info.undecoded.append(Undecoded(path, cause, progress.position, rest))
            reading.info.undecoded_bytes += rest

    def _write_operators(self, values: list[bytes]) -> None:
        operators = [records.decode_operator(value) for value in values]
        self._progress.has_operators = True
        self._write(
            tables.HOST_OPS,
            start_ns=self._times([operator.start for operator in operators]),
            end_ns=self._times([operator.end for operator in operators]),
            thread_id=[operator.thread for operator in operators],
            name=[operator.name for operator in operators],
            kind=[HostOpKind.OPERATOR.value] * len(operators),
            input_shapes=[operator.input_shapes for operator in operators],
        )
        steps = [(operator, match) for operator in operators if (match := _STEP.fullmatch(operator.name))]
        self._write(
            tables.STEP_MARKS,
            start_ns=self._times([operator.start for operator, _ in steps]),
            end_ns=self._times([operator.end for operator, _ in steps]),
            step=[int(match[1]) for _, match in steps],
            on_device=[False] * len(steps),
        )

    def _write_handovers(self, values: list[bytes]) -> None:
        marks = map(records.decode_mark, values)
        handovers = [handover for handover in map(self._progress.pairing.add, marks) if handover]
        self._write(
            tables.HANDOVERS,
            start_ns=self._times([handover.start for handover in handovers]),
            end_ns=self._times([handover.end for handover in handovers]),
            requested_ns=self._times([handover.requested for handover in handovers]),
            requester_id=[handover.requester for handover in handovers],
        )

    def _write_memory(self, values: list[bytes]) -> None:
        changes = [
            change
            for change in map(records.decode_memory_change, values)
            if change.device_type == _NPU and change.component == _CACHING_COMPONENT
        ]
        self._write(
            tables.MEMORY,
            time_ns=self._times([change.time for change in changes]),
            device_id=self._devices(changes),
            allocated_bytes=[change.allocated for change in changes],
            reserved_bytes=[change.reserved for change in changes],
        )
        signs = {_MALLOC: 1, _FREE: -1}
        events = [
            change for change in changes if change.allocator == _OWN_ALLOCATOR and change.event in signs
        ]
        self._write(
            tables.MEMORY_EVENTS,
            time_ns=self._times([event.time for event in events]),
            device_id=self._devices(events),
            address=[event.address for event in events],
            bytes=np.abs([event.size for event in events]) * [signs[event.event] for event in events],
            thread_id=[event.thread for event in events],
        )

    def _write_collections(self, values: list[bytes]) -> None:
        collections = [records.decode_collection(value) for value in values]
        self._write(
            tables.HOST_OPS,
            start_ns=self._times([collection.start for collection in collections]),
            end_ns=self._times([collection.end for collection in collections]),
            thread_id=[collection.pid for collection in collections],
            name=["GC"] * len(collections),
            kind=[HostOpKind.GARBAGE_COLLECTION.value] * len(collections),
        )

    def _devices(self, changes: list[records.MemoryChange]) -> list[int]:
        """torch numbers only the devices that it can see, so a run with one device knows better."""
        devices = self._reading.info.devices
        if len(devices) == 1:
            return devices * len(changes)
        return [change.device for change in changes]

    def _times(self, stamps: Sequence[int]) -> pa.Array:
        times = self._clock.to_ns(np.array(stamps, np.int64))
        return pa.array(times, mask=times == NONE)

    def _write(self, table: Table, **columns: Any) -> None:
        """Write the rows that lie in this run's period. The first column is their time."""
        rows = pa.table(columns)
        first, last = self._period
        times = rows.column(0).fill_null(NONE).to_numpy()
        self._writer.write(table, rows.filter((first <= times) & (times < last)))
