"""The facts of a run, written down one record at a time, and ways to compare the rows that they give.

Names are given and shown as text, though the joins see only their hashes. Unless a test says otherwise, a
record is of thread 1, and a task is on stream 2 of device 3.
"""

from collections import defaultdict

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Rows
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.join_cann8 import join_cann8
from msprof_agent.readers.raw.joined import Traits
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.readers.raw.task_ids import stream_key, task_key, with_context
from msprof_agent.readers.raw.timetable import Timetable
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of
from msprof_agent.records.sidecars import name_hash

MS = 10**6
SECOND = 10**9
DEVICE = 3
STREAM = 2
GRAPH_STREAM = 9
MODEL = 7

TASK_TYPES = {
    "KERNEL_AICORE": 0,
    "KERNEL_AICPU": 1,
    "EVENT_RECORD": 2,
    "EVENT_WAIT": 3,
    "MEMCPY_ASYNC": 5,
    "MODEL_EXECUTE": 13,
    "NOTIFY_WAIT": 14,
    "FFTS_PLUS": 52,
    "KERNEL_AIVEC": 66,
    "NEW_TYPE": 99,
}
ABSENT_BY_DEFAULT = ("context_id", "remote_rank", "local_rank", "rank_size")

_names_by_hash = {}
_SORTS = (
    *("launch", "hccl_call", "track", "wide_track", "operator", "tensors", "collective", "hccl", "event"),
    *("graph_stream", "graph_operator", "group_streams", "marker", "aicpu_task"),
    *("hwts_event", "ge_task", "ge_tensor", "runtime_track", "hccl_2021"),
)
_NO_FACTS = {sort: FactSet([])[sort] for sort in _SORTS}
"""The empty columns that the decoder gives to each sort of fact."""


def hashed(value):
    if not isinstance(value, str):
        return value
    _names_by_hash[name_hash(value)] = value
    return name_hash(value)


def rows(**columns):
    """Return rows from lists. A single value fills its whole column."""
    size = max(len(column) for column in columns.values() if isinstance(column, list))
    lists = {
        name: column if isinstance(column, list) else [column] * size for name, column in columns.items()
    }
    return Rows({name: np.array(list(map(hashed, column))) for name, column in lists.items()})


def column(found, name):
    return [_names_by_hash.get(value, value) for value in found[name].tolist()]


def table(found, *names):
    """Return these columns as a tuple for each row."""
    return list(zip(*(column(found, name) for name in names), strict=True))


def assert_row(found, place=0, **expected):
    assert {name: column(found, name)[place] for name in expected} == expected


def key(task, stream=STREAM, device=DEVICE, context=NONE):
    return int(with_context(task_key(device, np.array(stream), np.array(task)), np.array(context)))


def core(name):
    return number_of(enums.CORE, name)


def tensor(*shape):
    """Return the columns of a record with one input of this shape, in FLOAT16 and the format ND."""
    return {"hash": hash(shape), "tensors": [[0, 2, 1, *shape]]}


class Recording:
    """What the host and the device have recorded so far."""

    def __init__(self):
        self._records = defaultdict(list)

    def add(self, sort, time, **values):
        """Add one fact. A column that is not given is 0, or NONE if a record can leave it unset."""
        assert values.keys() <= _NO_FACTS[sort].keys()
        defaults = {"thread": 1, **dict.fromkeys(ABSENT_BY_DEFAULT, NONE)}
        self._records[sort].append(defaults | values | {"time": time})

    def launch(self, time, end, name="Launch", **values):
        """Add a launch, whose id is its time plus 1000."""
        self.add("launch", time, end=end, name=name, id=time + 1000, **values)

    def track(self, time, task, stream=STREAM, type="KERNEL_AICORE", device=DEVICE, sort="track", **values):
        ids = {"key": key(task, stream, device), "stream": stream, "task": task}
        self.add(sort, time, type=type, type_number=TASK_TYPES[type], **ids, **values)

    def ran(self, start, end, task, stream=STREAM, sort="event", **ids):
        """Add an execution to the device log. With an `end` of NONE it is still running."""
        self.add(sort, start, key=key(task, stream, **ids))
        if end != NONE:
            self.add(sort, end, key=key(task, stream, **ids), is_end=True)

    def hccl_task(self, time, task, name="Memcpy", stream=STREAM, *, is_slave=False, call=0, **values):
        """Add an HCCL call that lasts 2 ns, with a track and the record that describes it."""
        self.add("hccl_call", time, end=time + 2, is_slave=is_slave, name=call)
        self.track(time + 1, task, stream, "MEMCPY_ASYNC")
        self.add("hccl", time + 2, name=name, **{"group_name": "world"} | values)

    def capture(self, time, stream=GRAPH_STREAM, model=MODEL, *, destroyed=False, device=DEVICE):
        """Say that a stream belongs to a graph that is captured from `STREAM`, or that it no longer does."""
        both = int(stream_key(np.array(device), np.array(stream)))
        described = {"model_id": model, "device": device, "original_stream": STREAM, "destroyed": destroyed}
        self.add("graph_stream", time, stream_key=both, **described)

    def replay(self, time, task, model=MODEL, **values):
        self.track(time, task, type="MODEL_EXECUTE", executed_model=model, **values)

    def group_streams(self, time, group, *streams, **values):
        unused = [NONE] * (_NO_FACTS["group_streams"]["streams"].shape[1] - len(streams))
        self.add("group_streams", time, group_name=group, streams=[*streams, *unused], **values)

    @property
    def facts(self):
        return FactSet((sort, _typed_rows(sort, records)) for sort, records in self._records.items())

    def traits(self, **changes):
        seen = {"has_device_log": "event" in self._records, "has_graphs": "graph_stream" in self._records}
        return Traits(**seen | changes)

    def timetable(self, **traits):
        return Timetable(self.facts, self.traits(**traits), Meanings())

    def join(self, period=(NONE, NEVER), **traits):
        return join_cann8(self.timetable(**traits), self.facts, self.traits(**traits), Meanings(), period)

    def sightings(self, **traits):
        """Return the times of everything that the join has sighted at all."""
        return {seen: times.tolist() for seen, times in self.join(**traits).sightings.items() if len(times)}


def _typed_rows(sort, records):
    """Return the records in the columns and the types that the decoder gives to this sort of fact."""
    typed = Rows()
    for name, empty in _NO_FACTS[sort].items():
        typed[name] = np.zeros((len(records), *empty.shape[1:]), empty.dtype)
        for place, record in enumerate(records):
            typed[name][place] = hashed(record.get(name, 0))
    return typed
