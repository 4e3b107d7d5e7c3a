"""The CSV files of a text export, and how they combine with its timeline and its lists of collectives.

No one file says everything. The kernel list has shapes and counters. The timeline has launches, and the
tasks that are not kernels. Only `communication.json` names each collective's group in full.
"""

from pathlib import Path

from msprof_agent.model import tables
from msprof_agent.readers.parsed.csv_files import CsvFile, open_csv
from msprof_agent.readers.parsed.host import offer_memory_events
from msprof_agent.readers.parsed.workspace import Workspace
from msprof_agent.records.metrics import METRIC_SETS

_NAME = ("Name", "Op Name")
_START = ("Start Time(us)", "Task Start Time(us)")
_DURATION = ("Duration(us)", "Task Duration(us)")
_DEVICE = ("Device_id", "Device Type")
_SHAPE_COLUMNS = tables.SHAPES.schema.names[1:]
_FIRST_WORDS_OF_COUNTERS = {
    *("aic", "aiv", "aicore", "total", "memory"),
    *(metric.name.lower().partition("_")[0] for metrics in METRIC_SETS.values() for metric in metrics),
}
_ROUNDING_NS = 1000
"""The files of one export round the same start differently, by less than this."""

_TABLES = f"""
    CREATE TABLE listed_tasks (
        step BIGINT, device_id BIGINT, stream_id BIGINT, task_id BIGINT, model_id BIGINT, name VARCHAR,
        op_type VARCHAR, core VARCHAR, start_ns BIGINT, end_ns BIGINT, block_dims BIGINT,
        {", ".join(f"{name} VARCHAR" for name in _SHAPE_COLUMNS)},
        counters STRUCT(counter VARCHAR, value DOUBLE)[]);
    CREATE TABLE timeline_tasks (
        device_id BIGINT, stream_id BIGINT, task_id BIGINT, batch_id BIGINT, model_id BIGINT, name VARCHAR,
        task_type VARCHAR, start_ns BIGINT, end_ns BIGINT, launch_id BIGINT, launch_ns BIGINT,
        is_hccl BOOLEAN, is_kernel BOOLEAN);
    CREATE TABLE stated_devices (device_id BIGINT)"""


def begin_text_export(workspace: Workspace) -> None:
    """Make the tables that the files of a text export fill."""
    workspace.execute(_TABLES)


def load_kernel_list(path: Path, workspace: Workspace) -> None:
    """Load torch_npu's `kernel_details.csv`, or one of msprof's `op_summary` files."""
    file = open_csv(path, workspace, _NAME, _START, _DURATION)
    file.check_precision(workspace, *_START)
    shapes = ", ".join(f"dimensions({file.column(name)}) AS {name}" for name in _SHAPE_COLUMNS)
    workspace.execute(
        f"""INSERT INTO listed_tasks BY NAME
            SELECT {file.integer("Step Id")} AS step, {file.integer("Device_id")} AS device_id,
                   {file.integer("Stream ID")} AS stream_id, {file.integer("Task ID")} AS task_id,
                   {file.integer("Model ID")} AS model_id, stated({file.column(*_NAME)}) AS name,
                   stated({file.column("Type", "OP Type")}) AS op_type,
                   stated({file.column("Accelerator Core", "Task Type")}) AS core,
                   {file.nanoseconds(*_START)} AS start_ns,
                   start_ns + {file.nanoseconds(*_DURATION)} AS end_ns,
                   nullif({file.integer("Block Dim", "Block Num")}, 0) AS block_dims, {shapes},
                   [{", ".join(_counters(file))}] AS counters
            FROM {file.source} WHERE start_ns IS NOT NULL;
            INSERT INTO stated_devices SELECT DISTINCT device_id FROM listed_tasks"""
    )


def _counters(file: CsvFile) -> list[str]:
    """Return the SQL for each counter's name and value."""
    counters = []
    for place, heading in enumerate(file.header):
        if name := counter_name(heading):
            literal = name.replace("'", "''")
            counters.append(f"{{counter: '{literal}', value: TRY_CAST(number(c{place}) AS DOUBLE)}}")
    return counters


def counter_name(heading: str) -> str | None:
    """Return the counter that a column of a kernel list holds, or None if the column describes the kernel.

    Only counters have headings in snake case. If the underscores have become spaces, the first word tells.
    """
    stem, bracket, unit = heading.partition("(")
    words = stem.lower().replace("_", " ").split()
    if not words or words == ["device", "id"]:
        return None
    if "_" in stem or words[0] in _FIRST_WORDS_OF_COUNTERS:
        return "_".join(words) + bracket + unit
    return None


def load_step_sums(path: Path, workspace: Workspace) -> None:
    """Load `step_trace_time.csv`."""
    exposed = "Communication(Not Overlapped)"
    file = open_csv(path, workspace, ("Computing",), (exposed,))
    workspace.execute(
        f"""CREATE TABLE listed_sums AS
            SELECT coalesce({file.integer("Step")}, 0) AS step, {file.integer("Device_id")} AS device_id,
                   {file.nanoseconds("Computing")} AS compute_ns,
                   {file.nanoseconds(exposed)} AS exposed_comm_ns,
                   {file.nanoseconds("Overlapped")} AS overlapped_ns, {file.nanoseconds("Free")} AS idle_ns
            FROM {file.source} WHERE compute_ns IS NOT NULL;
            INSERT INTO stated_devices SELECT DISTINCT device_id FROM listed_sums"""
    )
    workspace.offer(tables.STEP_SUMS, "SELECT * EXCLUDE (device_id) FROM listed_sums")


def load_memory_record(path: Path, workspace: Workspace) -> None:
    """Load `memory_record.csv`. Of its components, PTA is torch_npu's allocator."""
    time = "Timestamp(us)"
    allocated = "Total Allocated(MB)"
    file = open_csv(path, workspace, (time,), (allocated,))
    file.check_precision(workspace, time)
    workspace.execute(
        f"""CREATE TABLE listed_memory AS
            SELECT digits_in({file.column(*_DEVICE)}) AS device_id, {file.nanoseconds(time)} AS time_ns,
                   (number({file.column(allocated)})::DOUBLE * 2 ** 20)::BIGINT AS allocated_bytes,
                   (number({file.column("Total Reserved(MB)")})::DOUBLE * 2 ** 20)::BIGINT AS reserved_bytes
            FROM {file.source} WHERE upper(stated({file.column("Component")})) = 'PTA';
            INSERT INTO stated_devices SELECT DISTINCT device_id FROM listed_memory"""
    )
    workspace.offer(
        tables.MEMORY, "SELECT * REPLACE (coalesce(device_id, this_device()) AS device_id) FROM listed_memory"
    )


def load_operator_memory(path: Path, workspace: Workspace) -> None:
    """Load `operator_memory.csv`."""
    allocated = "Allocation Time(us)"
    file = open_csv(path, workspace, ("Size(KB)",), (allocated,))
    file.check_precision(workspace, allocated)
    workspace.execute(
        f"""CREATE TABLE blocks AS
            SELECT row_number() OVER () AS address, digits_in({file.column(*_DEVICE)}) AS device_id,
                   stated({file.column("Name")}) AS name,
                   (number({file.column("Size(KB)")})::DOUBLE * 1024)::BIGINT AS bytes,
                   {file.nanoseconds(allocated)} AS allocated_ns,
                   {file.nanoseconds("Release Time(us)")} AS released_ns
            FROM {file.source}"""
    )
    offer_memory_events(workspace)


def combine_text_export(workspace: Workspace) -> None:
    """Offer the tables that draw on several of the files that were loaded."""
    _offer_tasks(workspace)
    _combine_collectives(workspace)
    for source in ("listed_tasks", "listed_ops"):
        workspace.offer(
            tables.STEP_MARKS,
            f"""SELECT step, min(start_ns) AS start_ns, max(end_ns) AS end_ns, true AS on_device
                FROM {source} WHERE step IS NOT NULL GROUP BY step""",
        )


def _offer_tasks(workspace: Workspace) -> None:
    shapes = ", ".join(_SHAPE_COLUMNS)
    # `twin` is the timeline's row for the same execution. A kernel list, where there is one, says which
    # tasks are kernels.
    workspace.execute(
        f"""CREATE VIEW listed_kernels AS
            SELECT * REPLACE (coalesce(device_id, this_device()) AS device_id),
                   CASE WHEN coalesce({shapes}) IS NOT NULL THEN signed(hash({shapes})) END AS shape_id
            FROM listed_tasks WHERE stream_id IS NOT NULL OR group_digits(name) IS NULL;
            CREATE TABLE twinned_kernels AS
            SELECT k.* EXCLUDE (counters, step, {shapes}), serves_hccl(k.name, core) AS is_hccl,
                   CASE WHEN k.start_ns - t.start_ns < {_ROUNDING_NS} THEN t.twin END AS twin
            FROM listed_kernels k
            ASOF LEFT JOIN (SELECT rowid AS twin, * FROM timeline_tasks) t
              ON k.stream_id = t.stream_id AND k.name = t.name AND k.start_ns + {_ROUNDING_NS} > t.start_ns"""
    )
    has_list = workspace.has_rows("twinned_kernels")
    workspace.offer(
        tables.TASKS,
        f"""SELECT k.* EXCLUDE (twin), task_kind(k.is_hccl, true, NULL) AS kind,
                   coalesce(task_type, core) AS task_type, batch_id, launch_id, launch_ns
            FROM twinned_kernels k LEFT JOIN timeline_tasks t ON t.rowid = twin
            UNION ALL BY NAME
            SELECT * EXCLUDE (is_kernel) REPLACE (coalesce(device_id, this_device()) AS device_id),
                   task_kind(is_hccl, is_kernel AND NOT {has_list}, name) AS kind
            FROM timeline_tasks t ANTI JOIN twinned_kernels ON t.rowid = twin""",
    )
    workspace.execute(
        """INSERT INTO kernel_spans
           SELECT start_ns, end_ns FROM twinned_kernels
           UNION ALL SELECT start_ns, end_ns FROM timeline_tasks WHERE is_kernel"""
    )
    workspace.offer(
        tables.SHAPES, f"SELECT DISTINCT shape_id, {shapes} FROM listed_kernels WHERE shape_id IS NOT NULL"
    )
    workspace.offer(
        tables.TASK_COUNTERS,
        """FROM (SELECT device_id, stream_id, task_id, start_ns, unnest(counters, recursive := true)
                 FROM listed_kernels)
           WHERE value IS NOT NULL""",
    )


def _combine_collectives(workspace: Workspace) -> None:
    """Take the collectives from the most exact file that has them, and their groups from the list."""
    if not workspace.has_rows("ops"):
        workspace.execute(
            """INSERT INTO ops BY NAME
               SELECT rowid AS op, device_id, name AS label, start_ns, end_ns
               FROM listed_tasks WHERE stream_id IS NULL AND group_digits(name) IS NOT NULL"""
        )
    if not workspace.has_rows("ops"):
        workspace.execute("INSERT INTO ops BY NAME SELECT rowid AS op, * EXCLUDE (step) FROM listed_ops")
        return
    # Two groups can end in the same digits, and then a label occurs twice.
    workspace.execute(
        """UPDATE ops SET group_hash = nearest.group_hash, bytes = nearest.bytes
           FROM (SELECT DISTINCT ON (op) op, l.group_hash, l.bytes
                 FROM ops JOIN listed_ops l USING (label)
                 ORDER BY op, abs(ops.start_ns - l.start_ns)) nearest
           WHERE ops.op = nearest.op"""
    )
