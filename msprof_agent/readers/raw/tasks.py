"""Each execution of a task, with the operator that it ran and what kind of work that is."""

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Index, Rows, Timeline, at, mix, ordinals
from msprof_agent.model.tables import TaskKind
from msprof_agent.readers.raw import meanings as words
from msprof_agent.readers.raw.facts import FactSet
from msprof_agent.readers.raw.joined import KIND_NUMBERS, Traits
from msprof_agent.readers.raw.meanings import Meanings, means
from msprof_agent.readers.raw.modes.graph import EAGER
from msprof_agent.readers.raw.shapes import Shapes, shapes_of
from msprof_agent.readers.raw.task_ids import context_of, device_in
from msprof_agent.readers.raw.timetable import Timetable
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of

_HCCL_CORE = number_of(enums.TASK_TYPE, "HCCL")
_CORES = {
    words.CUBE_KERNEL: number_of(enums.CORE, "AI_CORE"),
    words.VECTOR_KERNEL: number_of(enums.CORE, "AI_VECTOR_CORE"),
    words.AICPU_KERNEL: number_of(enums.CORE, "AI_CPU"),
}
"""Where a kernel ran, by its type of task. Level0 has no operator records to say it."""
_KINDS = {
    **dict.fromkeys((*_CORES, words.OTHER_KERNEL, words.SUBTASKS), TaskKind.KERNEL),
    words.WAIT: TaskKind.WAIT,
    words.RECORD: TaskKind.RECORD,
    words.COPY: TaskKind.COPY,
    words.REPLAY: TaskKind.OTHER,
}
_FROM_OPERATOR = {"op_name": 0, "op_type": 0, "block_dims": NONE, "mix_ratio": NONE, "core": NONE}
"""The columns that a track takes from its operator's record, each with its value where there is none."""
_FROM_TRACK = {
    "name": 0,
    "type": 0,
    "op_type": 0,
    "shape": 0,
    "batch": NONE,
    "block_dims": NONE,
    "mix_ratio": NONE,
    "core": NONE,
    "model": NONE,
    "in_collective": False,
}
"""The columns that a task takes from its track, each with its value where there is no track."""


def name_tracks(timetable: Timetable, facts: FactSet) -> Shapes:
    """Give each track the name, type, blocks and `shape` of its operator, and return the shapes.

    A track with no operator is named after its launch, or else after its type of task.
    """
    tracks = timetable.tracks
    launches = timetable.launches
    launch = tracks["launch"]
    operators = facts["operator"]
    # A launch can hold several operators, such as a memset and the kernel. Its tracks take them in order.
    operator = Index(launches.around(operators)).nth(launch, ordinals(launch))
    operator[launch == NONE] = NONE
    tracks.update({name: at(operators[name], operator, absent) for name, absent in _FROM_OPERATOR.items()})
    tracks["name"] = np.where(operator == NONE, at(launches.rows["name"], launch, 0), tracks["op_name"])
    tensors = facts["tensors"]
    owners = mix(launches.around(tensors), tensors["op_name"])
    tracks["shape"], shapes = shapes_of(owners, tensors, mix(launch, tracks["name"]), enums.DATA_TYPE)
    if "graph_stream" in facts:
        shapes |= _name_captured_tracks(tracks, facts["graph_operator"])
    tracks["name"] = np.where(tracks["name"] == 0, tracks["type"], tracks["name"])
    return shapes


def _name_captured_tracks(tracks: Rows, operators: Rows) -> Shapes:
    """Name a graph's kernels, which have no launch, by a record of their own or else by the kernel's hash."""
    unnamed = np.flatnonzero((tracks["graph"] != EAGER) & (tracks["name"] == 0))
    tracks["name"][unnamed] = tracks["kernel_name"][unnamed]
    timeline = Timeline(mix(operators["key"], operators["model_id"]), operators["time"])
    operator = timeline.nearest(mix(tracks["key"], tracks["model"])[unnamed], tracks["time"][unnamed])
    described = unnamed[operator != NONE]
    operator = operator[operator != NONE]
    for name in _FROM_OPERATOR:
        tracks[name][described] = operators[name][operator]
    tracks["name"][described] = operators["op_name"][operator]
    shape, shapes = shapes_of(np.arange(operators.size), operators, operator, enums.DATA_TYPE)
    tracks["shape"][described] = shape
    return shapes


def tasks_of(timetable: Timetable, aicpu_tasks: Rows, traits: Traits, meanings: Meanings) -> Rows:
    """Return the tasks that the device ran, or without a device log those that the host queued."""
    tracks = timetable.tracks
    kinds = _classify(tracks, meanings)
    tasks = _executions(timetable) if traits.has_device_log else _queued(tracks)
    track = tasks["track"]
    tasks.update({name: at(tracks[name], track, absent) for name, absent in _FROM_TRACK.items()})
    stream, task = traits.id_format.ids_of(tasks["key"])
    launch_id, launched = timetable.launch_of(track, tasks["replay"])
    tasks.update(
        device=device_in(tasks["key"]),
        stream=np.where(track == NONE, stream, at(tracks["stream"], track)),
        task=np.where(track == NONE, task, at(tracks["task"], track)),
        kind=at(kinds, track, KIND_NUMBERS[TaskKind.OTHER]),
        launch_id=launch_id,
        launched=launched,
        needs=np.where(track == NONE, tasks["begun"], np.minimum(launched, tasks["begun"])),
    )
    if aicpu_tasks.size and traits.has_device_log:
        _describe_aicpu_tasks(tasks, aicpu_tasks)
    return tasks


def _classify(tracks: Rows, meanings: Meanings) -> Array:
    """Return each track's kind, and complete its core. An unknown type computes if it has an operator."""
    has_operator = tracks["core"] != NONE
    kinds = np.full(tracks.size, KIND_NUMBERS[TaskKind.OTHER], np.int8)
    kinds[has_operator] = KIND_NUMBERS[TaskKind.KERNEL]
    for meaning, kind in _KINDS.items():
        of_type = means(tracks["type_number"], meaning, meanings.task_types)
        kinds[of_type] = KIND_NUMBERS[kind]
        if meaning in _CORES:
            tracks["core"][of_type & ~has_operator] = _CORES[meaning]
    communicates = tracks["in_collective"] | (tracks["core"] == _HCCL_CORE)
    for meaning in (words.COLLECTIVE, words.POINT_TO_POINT):
        communicates |= means(tracks["name"], meaning, meanings.names)
    # Until a profile at Level0 stops, nothing tells a graph's collectives from its kernels but their names.
    is_nameless = (tracks["graph"] != EAGER) & (tracks["name"] == tracks["type"])
    kinds[is_nameless & (kinds == KIND_NUMBERS[TaskKind.KERNEL])] = KIND_NUMBERS[TaskKind.OTHER]
    kinds[communicates] = KIND_NUMBERS[TaskKind.COMMUNICATION]
    return kinds


def _executions(timetable: Timetable) -> Rows:
    """Return a row for each span of a whole task."""
    whole = np.flatnonzero(context_of(timetable.spans["key"]) == NONE)
    tasks = timetable.spans.take(whole)
    tasks["span"] = whole
    tasks["begun"] = tasks["start"]
    tasks["complete"] = np.where(tasks["end"] == NONE, NEVER, tasks["end"])
    return tasks


def _queued(tracks: Rows) -> Rows:
    """Return a row with no times for each eager track. A captured one may never have run."""
    track = np.flatnonzero(tracks["graph"] == EAGER)
    absent = np.full(len(track), NONE)
    time = tracks["time"][track]
    return Rows(
        key=tracks["key"][track],
        track=track,
        replay=absent,
        start=absent,
        end=absent,
        begun=time,
        complete=time,
    )


def _describe_aicpu_tasks(tasks: Rows, aicpu_tasks: Rows) -> None:
    """Describe the tasks that the AI CPU queued. They have no track, so their records stand in for one."""
    record = Index(aicpu_tasks["span"]).nth(tasks["span"])
    own = np.flatnonzero(record != NONE)
    described = aicpu_tasks.take(record[own])
    tasks["kind"][own] = KIND_NUMBERS[TaskKind.COMMUNICATION]
    tasks["kind"][own[described["is_head"]]] = KIND_NUMBERS[TaskKind.WAIT]
    tasks["name"][own] = described["name"]
    tasks["stream"][own] = described["stream"]
    tasks["in_collective"][own] = True
    tasks["needs"][own] = np.minimum(tasks["needs"][own], described["time"])
