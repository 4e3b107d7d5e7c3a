"""What PyTorch's flight recorder says about this process's groups, as the items of a status file.

The recorder's counters cost microseconds to read, but they know a group only by a local number, and count
sends and receives along with collectives. Its entries say all that is needed, but take up to 50 ms, during
which the job cannot run. So the entries are read only for a new group, or when the counters stand still.

PyTorch has no public way to the recorder. This module holds every use of its private names, and marks each.
`sys._current_frames` is not one of them: Python documents it.
"""

import json
import linecache
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

ENTRIES_SHARE = 0.01
"""The share of the job's time that reading the entries may take."""

_DUMPS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
_UNKNOWN = "UNKNOWN"

Item = dict[str, object]
_Counters = tuple[int, int]
"""The numbers of a group's last enqueued and last completed collective."""


@dataclass
class _LastEntry:
    """What the entries said about a group when its counters were `counters`."""

    counters: _Counters
    name: str
    seq: int
    op_type: str
    finished: bool


class FlightRecorder:
    """The recorder of this process, for a job that has made its default group."""

    def __init__(self, torch: Any) -> None:
        self._distributed = torch.distributed
        bindings = torch._C._distributed_c10d  # Private: the recorder's dumps are offered nowhere else.
        self._dumps = [getattr(bindings, name) for name in _DUMPS if hasattr(bindings, name)]
        if not self._dumps:
            raise RuntimeError("this PyTorch does not show its flight recorder; upgrade it")
        self._counters: dict[int, _Counters] = {}
        self._explained: dict[int, _Counters] = {}
        self._last_entries: dict[int, _LastEntry] = {}
        self._read_entries_at = 0.0

    def items(self) -> list[Item]:
        """Return one item for each group that has been used."""
        before = self._counters
        self._counters = self._read_counters(self._dump(entries=False))
        has_new_group = self._counters.keys() != self._explained.keys()
        stands_unexplained = self._counters == before and self._counters != self._explained
        if (has_new_group or stands_unexplained) and time.monotonic() >= self._read_entries_at:
            self._read_entries()
        local_numbers = {entry.name: number for number, entry in self._last_entries.items()}
        # Private: no public call lists a process's groups.
        groups = list(self._distributed.distributed_c10d._world.pg_map)
        items = {group: self._item(group, local_numbers.get(group.group_name)) for group in groups}
        if all(item["status"] == "end" for item in items.values()) and _main_thread_waits():
            for group, item in items.items():
                if self._ends_in_point_to_point(group, local_numbers.get(group.group_name)):
                    item.update(op_type="RECV", status="start")
        return [item for item in items.values() if item["seq"] or item["status"] == "start"]

    def _dump(self, *, entries: bool) -> dict[str, Any]:
        """Return the dump of the first recorder that the job's back end uses."""
        dumps = (json.loads(dump(entries, False)) for dump in self._dumps)
        return next((dump for dump in dumps if dump.get("pg_status")), {})

    def _read_counters(self, dump: dict[str, Any]) -> dict[int, _Counters]:
        return {
            int(number): (int(status["last_enqueued_collective"]), int(status["last_completed_collective"]))
            for number, status in dump.get("pg_status", {}).items()
        }

    def _read_entries(self) -> None:
        began = time.thread_time()
        dump = self._dump(entries=True)
        self._counters = self._read_counters(dump)
        self._explained = self._counters
        entries = [entry for entry in dump.get("entries", []) if entry["pg_id"] in self._counters]
        unfinished = {entry["pg_id"] for entry in entries if not entry["retired"]}
        for number, entry in {entry["pg_id"]: entry for entry in entries}.items():
            self._last_entries[number] = _LastEntry(
                self._counters[number],
                entry["process_group"][0],
                entry["collective_seq_id"],
                _op_type(entry),
                finished=number not in unfinished,
            )
        self._read_entries_at = time.monotonic() + (time.thread_time() - began) / ENTRIES_SHARE

    def _item(self, group: Any, number: int | None) -> Item:
        members = "all"
        if group is not self._distributed.group.WORLD:
            members = "".join(f"{rank} " for rank in self._distributed.get_process_group_ranks(group))
        seq = 0
        op_type = _UNKNOWN
        finished = True
        if number is not None and number in self._counters:
            entry = self._last_entries[number]
            enqueued, completed = self._counters[number]
            seq = entry.seq + enqueued - entry.counters[0]
            finished = completed >= enqueued
            if (enqueued, completed) == entry.counters:
                op_type = entry.op_type
                finished = entry.finished
        status = "end" if finished else "start"
        return {
            "seq": seq,
            "op_type": op_type,
            "pg_id": group.group_name,
            "comm_ids": members,
            "status": status,
        }

    def _ends_in_point_to_point(self, group: Any, number: int | None) -> bool:
        """Say whether a group's last operation is a send or a receive, which Gloo does not record."""
        recorded = 0
        if number is not None and number in self._counters:
            recorded = self._counters[number][0]
        # Private: this is the only count that includes Gloo's sends and receives.
        return bool(group._get_sequence_number_for_group() > recorded)


def _op_type(entry: dict[str, Any]) -> str:
    """Return torch_npu's kind of name, such as `ALLREDUCE` for `gloo:all_reduce`."""
    name: str = entry["profiling_name"].partition(":")[2].partition(" ")[0]
    if entry["is_p2p"] and name != "send":
        return "RECV"
    return name.replace("_", "").upper() or _UNKNOWN


def _main_thread_waits() -> bool:
    """Return whether the main thread stands in a call of `wait`, as it does in an unfinished receive."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return frame is not None and "wait(" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
