"""One process's database: torch_npu's `ascend_pytorch_profiler_*.db`, or msprof's `msprof_*.db`.

Its text columns are ids into `STRING_IDS`. `connectionId` ties a task to the host call that queued it.
"""

import msgspec

from msprof_agent.model import tables
from msprof_agent.model.runs import RunInfo
from msprof_agent.protocol.producer import MAX_RANK
from msprof_agent.readers.parsed.database_collectives import load_collectives
from msprof_agent.readers.parsed.database_columns import SPAN, TASK_KEY, THREAD, enum_sql
from msprof_agent.readers.parsed.database_host import load_framework, load_memory
from msprof_agent.readers.parsed.sqlite import SqliteFile, WantedColumn
from msprof_agent.readers.parsed.workspace import Unreadable, Workspace
from msprof_agent.records import enums
from msprof_agent.records.sidecars import name_hash

NEWEST_SCHEMA = 1
"""The highest `SCHEMA_VERSION_MAJOR` that is read. Huawei raises it when old readers would go wrong."""

_WORK_TABLES = {"TASK", "COMMUNICATION_OP", "CANN_API", "PYTORCH_API"}
_SHAPE_COLUMNS = tables.SHAPES.schema.names[1:]


class _Group(msgspec.Struct):
    global_ranks: list[int] = []
    group_name: str | None = None


class _DistributedArguments(msgspec.Struct):
    world_size: int | None = None


def load_profile_database(file: SqliteFile, workspace: Workspace, info: RunInfo) -> None:
    """Load the database, offer its tables, and add to `info` who wrote it."""
    metadata = _check_schema(file, workspace)
    file.copy(
        "STRING_IDS",
        "strings",
        id=WantedColumn("id", required=True),
        value=WantedColumn("value", "VARCHAR", required=True),
    )
    workspace.execute("DELETE FROM strings WHERE value = 'N/A'")
    _load_calls(file, workspace)
    _load_tasks(file, workspace)
    load_collectives(file, workspace)
    _describe_tasks(workspace)
    _offer_tasks(workspace)
    _load_counters(file, workspace)
    _load_frequencies(file, workspace)
    load_framework(file, workspace)
    load_memory(file, workspace)
    _describe(file, workspace, info)
    _describe_groups(metadata, info)


def _check_schema(file: SqliteFile, workspace: Workspace) -> dict[str, str]:
    """Return the database's metadata, once it is clear that we know its schema."""
    if "STRING_IDS" not in file.tables or not _WORK_TABLES & file.tables:
        raise Unreadable(
            "its schema is unknown: it lacks the table STRING_IDS or TASK; "
            "import the raw run or the text export instead"
        )
    file.copy(
        "META_DATA", "metadata", name=WantedColumn("name", "VARCHAR"), value=WantedColumn("value", "VARCHAR")
    )
    version = workspace.value(
        "SELECT max(digits_in(value)) FROM metadata WHERE name IN ('SCHEMA_VERSION', 'SCHEMA_VERSION_MAJOR')"
    )
    if version is not None and version > NEWEST_SCHEMA:
        raise Unreadable(
            f"its schema is unknown: it has version {version}, and this release reads {NEWEST_SCHEMA}; "
            "upgrade msprof-agent, or import the text export instead"
        )
    return dict(workspace.rows("SELECT name, value FROM metadata WHERE value IS NOT NULL"))


def _load_calls(file: SqliteFile, workspace: Workspace) -> None:
    file.copy(
        "CANN_API API",
        "calls",
        **SPAN,
        level=WantedColumn("type level"),
        thread=WantedColumn("globalTid"),
        connection=WantedColumn("connectionId"),
        name_id=WantedColumn("name"),
    )
    workspace.offer(
        tables.HOST_CALLS,
        f"""SELECT {THREAD} AS thread_id, {enum_sql("level", enums.LEVEL)} AS level, value AS name,
                   nullif(start_ns, 0) AS start_ns, nullif(end_ns, 0) AS end_ns
            FROM calls LEFT JOIN strings ON id = name_id""",
    )


def _load_tasks(file: SqliteFile, workspace: Workspace) -> None:
    file.copy(
        "TASK",
        "device_tasks",
        **SPAN,
        task=TASK_KEY,
        device_id=WantedColumn("deviceId"),
        connection=WantedColumn("connectionId"),
        type_id=WantedColumn("taskType"),
        stream_id=WantedColumn("streamId"),
        task_id=WantedColumn("taskId"),
        model_id=WantedColumn("modelId"),
    )
    file.copy(
        "COMPUTE_TASK_INFO",
        "kernels",
        task=TASK_KEY,
        name_id=WantedColumn("name", required=True),
        block_dims=WantedColumn("blockDim blockNum"),
        core_id=WantedColumn("taskType"),
        op_type_id=WantedColumn("opType"),
        **{name: WantedColumn(name) for name in _SHAPE_COLUMNS},
    )
    file.copy("COMMUNICATION_SCHEDULE_TASK_INFO", "hccl_kernels", task=TASK_KEY, name_id=WantedColumn("name"))


def _describe_tasks(workspace: Workspace) -> None:
    """Few kernels differ in name, type and tensors, so their text is looked up once for each description."""
    ids = ", ".join(_SHAPE_COLUMNS)
    texts = ", ".join(
        f"(SELECT dimensions(value) FROM strings WHERE id = k.{name}) AS {name}" for name in _SHAPE_COLUMNS
    )
    description = f"hash(name_id, core_id, op_type_id, {ids})"
    workspace.execute(
        f"""CREATE TABLE descriptions AS
            SELECT *, CASE WHEN coalesce({ids}) IS NOT NULL THEN signed(hash({ids})) END AS shape_id,
                   serves_hccl(name, core) AS is_hccl
            FROM (SELECT {description} AS description, {texts},
                         (SELECT value FROM strings WHERE id = name_id) AS name,
                         (SELECT value FROM strings WHERE id = core_id) AS core,
                         (SELECT value FROM strings WHERE id = op_type_id) AS op_type
                  FROM (SELECT DISTINCT name_id, core_id, op_type_id, {ids} FROM kernels) k);
            CREATE TABLE described_kernels AS
            SELECT task, block_dims, name_id, {description} AS description FROM kernels;
            DROP TABLE kernels;
            CREATE TABLE task_types AS
            SELECT id AS type_id, value AS task_type, task_kind(false, false, value) AS kind
            FROM strings WHERE id IN (SELECT type_id FROM device_tasks);
            CREATE TABLE hccl_task_names AS
            SELECT task, min(value) AS name
            FROM (SELECT task, name_id FROM stated_op_tasks UNION ALL FROM hccl_kernels)
            LEFT JOIN strings ON id = name_id GROUP BY task;
            INSERT INTO kernel_spans
            SELECT min(start_ns), max(end_ns) FROM device_tasks
            HAVING EXISTS (FROM described_kernels) AND count(*) > 0"""
    )
    workspace.offer(
        tables.SHAPES, f"SELECT DISTINCT shape_id, {ids} FROM descriptions WHERE shape_id IS NOT NULL"
    )


def _offer_tasks(workspace: Workspace) -> None:
    # One more task encloses all those of a collective. Only its launch shows that it is HCCL's.
    workspace.offer(
        tables.TASKS,
        """SELECT coalesce(device_id, this_device()) AS device_id, stream_id, task_id,
                  coalesce(d.name, h.name, task_type) AS name, t.start_ns, t.end_ns, core, task_type, op_type,
                  nullif(block_dims, 0) AS block_dims, stated_id(model_id) AS model_id, shape_id,
                  h.task IS NOT NULL OR coalesce(d.is_hccl, o.launch_id IS NOT NULL) AS is_hccl,
                  CASE WHEN h.task IS NOT NULL OR coalesce(d.is_hccl, o.launch_id IS NOT NULL)
                       THEN 'communication'
                       WHEN k.task IS NOT NULL THEN 'kernel' ELSE coalesce(kind, 'other') END AS kind,
                  c.connection AS launch_id, c.start_ns AS launch_ns
           FROM device_tasks t
           LEFT JOIN described_kernels k ON k.task = t.task
           LEFT JOIN descriptions d USING (description)
           LEFT JOIN hccl_task_names h ON h.task = t.task
           LEFT JOIN task_types USING (type_id)
           LEFT JOIN (SELECT DISTINCT launch_id FROM ops) o ON o.launch_id = t.connection
           LEFT JOIN calls c ON c.connection = t.connection""",
        "device_tasks",
    )
    workspace.offer(
        tables.LAUNCHES,
        f"""SELECT connection AS launch_id, {THREAD} AS thread_id,
                   coalesce(o.name, value) AS name, start_ns, end_ns
            FROM calls
            LEFT JOIN (SELECT launch_id AS connection, min(collective_kind(label)) AS name
                       FROM ops GROUP BY launch_id) o USING (connection)
            JOIN (SELECT connection, min(name_id) AS kernel_id, min(type_id) AS type_id
                  FROM (SELECT connection, task, type_id FROM device_tasks
                        UNION ALL SELECT launch_id, NULL, NULL FROM ops)
                  LEFT JOIN described_kernels USING (task) GROUP BY connection) USING (connection)
            LEFT JOIN strings ON id = coalesce(kernel_id, type_id)""",
        "calls",
    )


def _load_counters(file: SqliteFile, workspace: Workspace) -> None:
    file.copy(
        "TASK_PMU_INFO",
        "counts",
        task=TASK_KEY,
        name_id=WantedColumn("name"),
        value=WantedColumn("value", "DOUBLE"),
    )
    # The database has times in ns under shorter names than `op_summary` gives them. Nothing says to which
    # execution of a replayed task a count belongs, so those are left out.
    workspace.offer(
        tables.TASK_COUNTERS,
        """SELECT device_id, stream_id, task_id, start_ns, counter, counts.value / divisor AS value
           FROM counts
           JOIN (SELECT task, min(device_id) AS device_id, min(stream_id) AS stream_id,
                        min(task_id) AS task_id, min(start_ns) AS start_ns
                 FROM device_tasks GROUP BY task HAVING count(*) = 1) USING (task)
           JOIN (SELECT id AS name_id, CASE WHEN suffix(value, '_time') THEN 1000 ELSE 1 END AS divisor,
                        CASE WHEN value IN ('total_time', 'aic_total_time') THEN 'aicore_time(us)'
                             WHEN value = 'aiv_total_time' THEN 'aiv_time(us)'
                             WHEN suffix(value, '_time') THEN value || '(us)'
                             ELSE value END AS counter
                 FROM strings) USING (name_id)
           WHERE counts.value IS NOT NULL""",
        "counts",
    )


def _load_frequencies(file: SqliteFile, workspace: Workspace) -> None:
    file.copy(
        "AICORE_FREQ",
        "frequencies",
        device_id=WantedColumn("deviceId"),
        time_ns=WantedColumn("timestampNs"),
        mhz=WantedColumn("freq", "DOUBLE"),
    )
    workspace.offer(tables.FREQUENCIES, "FROM frequencies ORDER BY time_ns")


def _describe(file: SqliteFile, workspace: Workspace, info: RunInfo) -> None:
    file.copy("HOST_INFO", "hosts", name=WantedColumn("hostName", "VARCHAR"))
    file.copy("RANK_DEVICE_MAP", "seats", rank=WantedColumn("rankId"), device_id=WantedColumn("deviceId"))
    file.copy(
        "SESSION_TIME_INFO",
        "sessions",
        start_ns=WantedColumn("startTimeNs"),
        end_ns=WantedColumn("endTimeNs"),
    )
    info.host = workspace.value("SELECT name FROM hosts") or info.host
    info.pid = workspace.value("SELECT thread >> 32 FROM calls LIMIT 1") or info.pid
    info.started_ns = workspace.value("SELECT min(start_ns) FROM sessions WHERE start_ns > 0")
    info.ended_ns = workspace.value("SELECT max(end_ns) FROM sessions WHERE end_ns > start_ns")
    ranks = workspace.rows(f"SELECT DISTINCT rank FROM seats WHERE rank >= 0 AND rank < {MAX_RANK}")
    if len(ranks) == 1:
        info.rank = ranks[0][0]
    for table in ("device_tasks", "ops", "seats"):
        found = workspace.rows(f"SELECT DISTINCT device_id FROM {table} WHERE stated_id(device_id) >= 0")
        if found:
            info.devices = sorted(device for (device,) in found)
            break


def _describe_groups(metadata: dict[str, str], info: RunInfo) -> None:
    """The database repeats `profiler_metadata.json`. Jobs write anything there, so odd values are left."""
    try:
        groups = msgspec.json.decode(metadata.get("parallel_group_info", "{}"), type=dict[str, _Group])
        arguments = msgspec.json.decode(metadata.get("distributed_args", "{}"), type=_DistributedArguments)
    except msgspec.DecodeError:
        return
    info.world_size = info.world_size or arguments.world_size
    for name, group in groups.items():
        if group.global_ranks and all(0 <= rank < MAX_RANK for rank in group.global_ranks):
            info.groups[name_hash(name)] = group.global_ranks
        if group.group_name:
            info.group_roles[name_hash(name)] = group.group_name
