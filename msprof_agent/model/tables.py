"""The tables that every reader fills, whatever it reads. Each holds what one run knows by itself.

Times are nanoseconds since the epoch on the clock of the run's own node. Ids keep their full width.
What a source does not record is null. Names can arrive after the records that use them, so a column
whose name ends in `_hash` holds the profiler's hash of a name, and the table `names` resolves it.
"""

from enum import Enum

from msprof_agent.model.schema import FLAG, INTEGER, LABEL, REAL, TEXT, Column, Table


class TaskKind(str, Enum):
    """What a device task does, as far as the breakdown of a step is concerned."""

    KERNEL = "kernel"
    """The task computes. The union of these tasks is what Huawei calls computing time."""
    COMMUNICATION = "communication"
    """The task is a part of a collective, a send or a receive."""
    WAIT = "wait"
    """The task holds its stream until another stream records an event."""
    RECORD = "record"
    COPY = "copy"
    OTHER = "other"


class HostOpKind(str, Enum):
    """What a span on a host thread stands for."""

    OPERATOR = "operator"
    """An operator of the framework, or a range that the job named."""
    GARBAGE_COLLECTION = "gc"


RUN_ID_COLUMN = Column("run_id", INTEGER, "the run's id within the capture")
_ORIGIN = (
    Column("node", LABEL, "the node that the run belongs to"),
    Column("run", LABEL, "the name of the run's folder"),
    RUN_ID_COLUMN,
)
DEVICE_COLUMN = Column("device_id", INTEGER, "the device's number on its node")
_THREAD = Column("thread_id", INTEGER, "the host thread")
_STREAM = Column("stream_id", INTEGER, "the device stream")
_TASK = Column("task_id", INTEGER, "the task's number; numbers recur, so a task is known by its start too")
_SPAN = (
    Column("start_ns", INTEGER, "when it began; null if that was not measured"),
    Column("end_ns", INTEGER, "when it ended; null if it was not seen to end"),
)
_LAUNCH = (
    Column("launch_id", INTEGER, "the row of `launches` that queued it"),
    Column("launch_ns", INTEGER, "when the host queued it; in a graph, when it queued the replay"),
)
_COLLECTIVE = (
    Column("member", INTEGER, "the row of `rank_members` that took part"),
    Column("own_seq", INTEGER, "how many collectives that member had begun earlier in the run"),
    Column("op_name_hash", INTEGER, "the kind of collective, such as `hcom_allReduce_`"),
)
PLANE_COLUMN = Column("plane_id", INTEGER, "the lane inside the rank")
PEER_COLUMN = Column("peer", INTEGER, "the other end, by its place in the group")
_LINK = Column("link", LABEL, "the kind of link, such as `HCCS` or `ROCE`")
TRANSIT_COLUMN = Column("transit_ns", INTEGER, "the time in which data moved")
WAIT_COLUMN = Column("wait_ns", INTEGER, "the time spent waiting for peers while no data moved")

NAMES = Table(
    "names",
    "What each hash stands for.",
    (
        Column("hash", INTEGER, "the hash, read as a signed number"),
        Column("name", TEXT, "the name"),
        Column("from_dictionary", FLAG, "whether the run stated the name; a stated name overrules a guess"),
    ),
)

LAUNCHES = Table(
    "launches",
    "Each call by which the host queued an operator on a device.",
    (
        RUN_ID_COLUMN,
        Column("launch_id", INTEGER, "the launch's id within the run"),
        _THREAD,
        Column("name_hash", INTEGER, "the operator"),
        *_SPAN,
    ),
)

TASKS = Table(
    "tasks",
    "Each execution of a task on a device.",
    (
        *_ORIGIN,
        DEVICE_COLUMN,
        _STREAM,
        _TASK,
        Column("name_hash", INTEGER, "the operator's name, or else the task type's"),
        *_SPAN,
        Column("kind", LABEL, f"one of {', '.join(f'`{kind.value}`' for kind in TaskKind)}"),
        Column("core", LABEL, "where a kernel ran, such as `AI_CORE`, `AI_VECTOR_CORE` or `AI_CPU`"),
        Column("task_type_hash", INTEGER, "the runtime's name for this type of task"),
        Column("op_type_hash", INTEGER, "the type of operator, such as `MatMul`"),
        Column("batch_id", INTEGER, "how often the stream's task numbers had started over"),
        Column("block_dims", INTEGER, "how many blocks the kernel ran on"),
        Column("model_id", INTEGER, "the model or graph that the task belongs to"),
        Column("is_hccl", FLAG, "whether the task is a part of a collective"),
        Column("shape_id", INTEGER, "the row of `shapes` that describes its tensors"),
        *_LAUNCH,
    ),
)

SHAPES = Table(
    "shapes",
    "The tensors of a task. Commas part dimensions, and semicolons part tensors.",
    (
        Column("shape_id", INTEGER, "the id that tasks refer to"),
        Column("input_shapes", TEXT, "the dimensions of the inputs"),
        Column("input_data_types", TEXT, "the data types of the inputs"),
        Column("input_formats", TEXT, "the memory layouts of the inputs"),
        Column("output_shapes", TEXT, "the dimensions of the outputs"),
        Column("output_data_types", TEXT, "the data types of the outputs"),
        Column("output_formats", TEXT, "the memory layouts of the outputs"),
    ),
)

RANK_MEMBERS = Table(
    "rank_members",
    "One device's place in one group. Its sends and receives are a member apart from its collectives.",
    (
        *_ORIGIN,
        DEVICE_COLUMN,
        Column("member", INTEGER, "the member's id within the capture; its row may be repeated"),
        Column("group_hash", INTEGER, "the group's name"),
        Column("p2p", FLAG, "whether this member stands for sends and receives"),
        Column("fused", FLAG, "whether this member stands for MC2 operators, whose windows hold compute"),
        Column("local_rank", INTEGER, "its place in the group"),
        Column("global_rank", INTEGER, "its rank in the job, where a record states it"),
        Column("rank_size", INTEGER, "how many members the group has"),
    ),
)

RANK_OPS = Table(
    "rank_ops",
    "One member's part in one collective, send or receive, from the moment that it was launched.",
    (
        *_COLLECTIVE,
        *_SPAN,
        _STREAM,
        *_LAUNCH,
        Column("count", INTEGER, "how many elements the caller passed"),
        Column("data_type", LABEL, "the type of those elements"),
        Column("algorithm_hash", INTEGER, "the algorithm that HCCL chose"),
        Column("bytes", INTEGER, "how many bytes this member moved over links"),
        TRANSIT_COLUMN,
        WAIT_COLUMN,
        Column("sync_ns", INTEGER, "the part of the wait that came before the first transit"),
        Column("waited_for", INTEGER, "the peer of the longest wait, by its place in the group"),
        Column("longest_wait_ns", INTEGER, "the length of that wait"),
    ),
)

RANK_PLANES = Table(
    "rank_planes",
    "The sums of one plane in one member's part in a collective.",
    (
        *_COLLECTIVE,
        PLANE_COLUMN,
        Column("tasks", INTEGER, "how many tasks ran on the plane"),
        Column("bytes", INTEGER, "how many bytes those tasks copied"),
        TRANSIT_COLUMN,
        WAIT_COLUMN,
    ),
)

RANK_LINKS = Table(
    "rank_links",
    "What one member moved to or from one peer in one collective.",
    (
        *_COLLECTIVE,
        PLANE_COLUMN,
        PEER_COLUMN,
        _LINK,
        Column("pulled", FLAG, "whether the data came from the peer, rather than went to it"),
        Column("transfers", INTEGER, "how many transfers there were"),
        Column("bytes", INTEGER, "how many bytes they moved"),
        Column("start_ns", INTEGER, "when the first began"),
        TRANSIT_COLUMN,
    ),
)

RANK_TASKS = Table(
    "rank_tasks",
    "Each task of one member's part in a collective.",
    (
        *_COLLECTIVE,
        Column("name_hash", INTEGER, "the kind of task, such as `Notify_Wait`"),
        PLANE_COLUMN,
        PEER_COLUMN,
        Column("bytes", INTEGER, "how many bytes it copied"),
        *_SPAN,
        _LINK,
        Column("transport", LABEL, "how the data moved, such as `SDMA` or `RDMA`"),
        _STREAM,
        _TASK,
        Column("notify_id", INTEGER, "the signal that it records or waits for, read as a signed number"),
        Column("counts_as", LABEL, "`transit` or `wait`, if its time is a part of either sum"),
    ),
)

HOST_CALLS = Table(
    "host_calls",
    "Calls into CANN, from sources that have no raw records of them.",
    (
        *_ORIGIN,
        _THREAD,
        Column("level", LABEL, "the layer of CANN, such as `acl` or `runtime`"),
        Column("name_hash", INTEGER, "the function"),
        *_SPAN,
    ),
)

HOST_OPS = Table(
    "host_ops",
    "What the framework did on the host.",
    (
        *_ORIGIN,
        _THREAD,
        Column("name_hash", INTEGER, "the operator or range"),
        Column("kind", LABEL, f"one of {', '.join(f'`{kind.value}`' for kind in HostOpKind)}"),
        *_SPAN,
        Column("input_shapes", TEXT, "the dimensions of the inputs, where they were recorded"),
    ),
)

HANDOVERS = Table(
    "handovers",
    "Each piece of work that the framework's queue passed on. A launch inside its span was made for it.",
    (
        RUN_ID_COLUMN,
        *_SPAN,
        Column("requested_ns", INTEGER, "when the framework put the work into the queue"),
        Column("requester_id", INTEGER, "the thread that put it there"),
    ),
)

STEP_MARKS = Table(
    "step_marks",
    "The steps that a run states.",
    (
        RUN_ID_COLUMN,
        Column("step", INTEGER, "the job's own number for the step"),
        *_SPAN,
        Column("on_device", FLAG, "whether the span bounds the device's work, rather than the host's"),
    ),
)

STEP_SUMS = Table(
    "step_sums",
    "Huawei's sums for each step. They are used only for a run that has no kernels.",
    (
        RUN_ID_COLUMN,
        Column("step", INTEGER, "the job's own number for the step"),
        Column("compute_ns", INTEGER, "the time in which a kernel ran"),
        Column("exposed_comm_ns", INTEGER, "the time in which a collective ran and no kernel did"),
        Column("overlapped_ns", INTEGER, "the time in which both ran"),
        Column("idle_ns", INTEGER, "the time in which neither ran"),
    ),
)

TASK_COUNTERS = Table(
    "task_counters",
    "What the hardware counted during each kernel.",
    (
        *_ORIGIN,
        DEVICE_COLUMN,
        _STREAM,
        _TASK,
        Column("start_ns", INTEGER, "when the kernel began"),
        Column("counter", LABEL, "the column's name in Huawei's `op_summary`, such as `aiv_vec_ratio`"),
        Column("value", REAL, "the value, in that column's unit"),
    ),
)

FREQUENCIES = Table(
    "frequencies",
    "Each change in the frequency of a device's AI cores.",
    (
        *_ORIGIN,
        DEVICE_COLUMN,
        Column("time_ns", INTEGER, "when it changed"),
        Column("mhz", REAL, "the frequency from then on"),
    ),
)

MEMORY = Table(
    "memory",
    "A device's memory after each change.",
    (
        *_ORIGIN,
        DEVICE_COLUMN,
        Column("time_ns", INTEGER, "when it changed"),
        Column("allocated_bytes", INTEGER, "how much was in use by tensors"),
        Column("reserved_bytes", INTEGER, "how much the allocator held"),
    ),
)

MEMORY_EVENTS = Table(
    "memory_events",
    "Each allocation and release of device memory.",
    (
        RUN_ID_COLUMN,
        DEVICE_COLUMN,
        Column("address", INTEGER, "where the block lies"),
        Column("time_ns", INTEGER, "when it was allocated or released"),
        Column("bytes", INTEGER, "its size, which is negative for a release"),
        _THREAD,
        Column("name_hash", INTEGER, "the operator that asked for it, where the source says"),
    ),
)

KERNEL_MARKS = Table(
    "kernel_marks",
    "The spans between `TRACE_START` and `TRACE_STOP` in the operator simulator's logs.",
    (
        *_ORIGIN,
        Column("core", LABEL, "the core whose log holds the span"),
        Column("trace_id", INTEGER, "the id that the kernel gave"),
        Column("name", TEXT, "the header's name for that id"),
        Column("start_tick", INTEGER, "the tick at which it began"),
        Column("end_tick", INTEGER, "the tick at which it ended"),
        Column("depth", INTEGER, "how many spans enclose it"),
    ),
)

TABLES = {
    table.name: table
    for table in (
        NAMES,
        LAUNCHES,
        TASKS,
        SHAPES,
        RANK_MEMBERS,
        RANK_OPS,
        RANK_PLANES,
        RANK_LINKS,
        RANK_TASKS,
        HOST_CALLS,
        HOST_OPS,
        HANDOVERS,
        STEP_MARKS,
        STEP_SUMS,
        TASK_COUNTERS,
        FREQUENCIES,
        MEMORY,
        MEMORY_EVENTS,
        KERNEL_MARKS,
    )
}
