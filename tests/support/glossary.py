"""What each public table and column means, for `docs/tables.md`.

A view takes the meanings of the declared tables that it is made from. Only its own columns are listed here.
"""

from msprof_agent.job import schemas, steps
from msprof_agent.model import tables as model

_NAME = "the operator"
_COLLECTIVE = {
    "group_id": "the hash of the group's name, as decimal text",
    "op_name": "the kind of collective, such as `hcom_allReduce_`",
    "seq": "how many collectives the group had begun earlier",
    "rank": "the rank in its job",
}
_SIZES = {
    f"{part}_mem_size": f"its {part} memory, in bytes"
    for part in ("input", "output", "weight", "workspace", "total")
}
_SHARED = {
    "node": "the node that the run belongs to",
    "run": "the name of the run's folder",
    "run_id": "the run's id within the capture",
    "device_id": "the device's number on its node",
    "model_id": "the model, where the record states one",
    "job": "the job's name",
}


def _view(meaning, *made_from, **own):
    inherited = {column.name: column.meaning for table in made_from for column in table.columns}
    return meaning, _SHARED | inherited | own


def _declared(table):
    return _view(table.meaning, table)


MEANINGS = {
    "jobs": _declared(schemas.JOBS),
    "ranks": _declared(schemas.RANKS),
    "groups": _declared(schemas.GROUPS),
    "step_times": _declared(steps.STEP_TIMES),
    "task_counters": _declared(model.TASK_COUNTERS),
    "frequencies": _declared(model.FREQUENCIES),
    "memory": _declared(model.MEMORY),
    "kernel_marks": _declared(model.KERNEL_MARKS),
    "host_ops": _view(model.HOST_OPS.meaning, model.HOST_OPS, name="the operator or range"),
    "api_calls": _view(
        "Each call into CANN.",
        model.HOST_CALLS,
        name="the function",
        item="what it was called for, if stated",
    ),
    "tasks": _view(
        "Each execution of a task on a device, or without a device log each task that the host queued.",
        model.TASKS,
        model.SHAPES,
        name="the operator's name, or else the task type's",
        task_type="the runtime's name for this type of task",
        op_type="the type of operator, such as `MatMul`",
    ),
    "collectives": _view(
        "Each rank's part in a collective, send or receive, from the moment that it was launched.",
        model.RANK_OPS,
        **_COLLECTIVE,
        late_ns="how long after the first captured member this rank entered",
        waited_for="the rank of the longest wait",
        p2p="whether it is a send or a receive; each rank counts those apart, and they have no `late_ns`",
    ),
    "planes": _view("The sums of one plane of one rank in a collective.", model.RANK_PLANES, **_COLLECTIVE),
    "hccl_tasks": _view(
        "Each task of a rank in a collective.",
        model.RANK_TASKS,
        **_COLLECTIVE,
        name="the kind of task, such as `Notify_Wait`",
        peer_rank="the other end, if its rank is known",
        peer_place="the other end, by its place in the group",
        measured="whether the device log gave its times",
    ),
    "links": _view(
        "Each direction between two ranks. Data that a rank pulls has its peer as the source.",
        model.RANK_LINKS,
        src_rank="where the data came from",
        dst_rank="where it went",
        bytes="how many bytes moved",
        gbps="bytes for each nanosecond of transit, which is GB/s",
        unmapped_peer="the group and place of an end whose rank is not known",
    ),
    "launches": _view(
        model.LAUNCHES.meaning,
        model.LAUNCHES,
        name=_NAME,
        requested_ns="when the framework asked for it",
        requester_id="the thread that asked",
        operator="the framework's innermost operator at that moment",
        step="the step in which it was asked for",
    ),
    "steps": _view(
        "Each step that GE's records or an msproftx range named `step N` states.", model.STEP_MARKS
    ),
    "allocations": _view(
        "Each block of device memory that was allocated.",
        operator="the operator that asked for it",
        bytes="its size",
        allocated_ns="when it was allocated",
        released_ns="when it was released, if that was seen",
    ),
    "memory_peaks": _view(
        "Each device's peak of memory.",
        allocated_bytes="the most that tensors used",
        reserved_bytes="the most that the allocator held",
        time_ns="when tensors first used the most",
    ),
    "memory_holders": _view(
        "What each operator held at its device's peak.",
        operator=_NAME,
        bytes="how much it held",
        blocks="in how many blocks",
    ),
    "tensors": _view(
        "Each tensor of an operator, put together from the records that they span.",
        op_name="the operator, in today's format",
        time_ns="when it was recorded, in today's format",
        stream_id="the task's stream, in the format of 2021",
        task_id="the task, in the format of 2021",
        cur_iter_num="the iteration, in the format of 2021",
        tensor_type="`INPUT` or `OUTPUT`",
        format="its layout in memory",
        data_type="the type of its elements",
        format_number="the format as written, since MindSpore numbered them its own way",
        data_type_number="the data type as written",
        shape="its dimensions",
    ),
    "fusions": _view(
        "Each fused operator, put together from the records that it spans.",
        fusion_name="its name",
        fusion_op="the operators that were fused",
        **_SIZES,
    ),
}
"""Each table's meaning and those of its columns, by the table's name."""
