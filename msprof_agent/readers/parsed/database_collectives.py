"""What a process's database says of its collectives and their tasks."""

from msprof_agent.readers.parsed.database_columns import SPAN, TASK_KEY, enum_sql
from msprof_agent.readers.parsed.sqlite import SqliteFile, WantedColumn
from msprof_agent.readers.parsed.workspace import Workspace
from msprof_agent.records import enums
from msprof_agent.records.sidecars import name_hash, signed

_NO_NOTIFY_ID = 2**63 - 1
"""Huawei's parser writes this for a task that has no notify id."""
_RDMA_PAYLOAD = enums.number_of(enums.RDMA_TYPE, "PAYLOAD")


def load_collectives(file: SqliteFile, workspace: Workspace) -> None:
    """Fill the workspace's `ops` and `op_tasks`. The calls and the device's tasks must be loaded first."""
    _copy_collectives(file)
    _fill_op_tasks(workspace)
    _fill_ops(workspace)


def _copy_collectives(file: SqliteFile) -> None:
    file.copy(
        "COMMUNICATION_OP",
        "stated_ops",
        **SPAN,
        op=WantedColumn("opId", required=True),
        label_id=WantedColumn("opName", required=True),
        group_id=WantedColumn("groupName"),
        connection=WantedColumn("connectionId"),
        device_id=WantedColumn("deviceId"),
        data_type=WantedColumn("dataType"),
        algorithm_id=WantedColumn("algType"),
        count=WantedColumn("count"),
        rank_size=WantedColumn("rankSize"),
    )
    file.copy(
        "COMMUNICATION_TASK_INFO",
        "stated_op_tasks",
        task=TASK_KEY,
        op=WantedColumn("opId", required=True),
        name_id=WantedColumn("taskType"),
        plane_id=WantedColumn("planeId"),
        place=WantedColumn("srcRank"),
        peer=WantedColumn("dstRank"),
        bytes=WantedColumn("size"),
        link=WantedColumn("linkType"),
        transport=WantedColumn("transportType"),
        rdma_type=WantedColumn("rdmaType"),
        notify_id=WantedColumn("notifyId"),
    )


def _fill_op_tasks(workspace: Workspace) -> None:
    # Each replay of a graph runs the same task again, so the collective's window picks the execution.
    workspace.execute(
        f"""INSERT INTO op_tasks BY NAME
            SELECT op, value AS name, stated_id(plane_id) AS plane_id, stated_id(place) AS place,
                   stated_id(peer) AS peer, CASE WHEN bytes >= 0 THEN bytes END AS bytes,
                   t.start_ns, t.end_ns, {enum_sql("link", enums.LINK)} AS link,
                   {enum_sql("transport", enums.TRANSPORT)} AS transport,
                   rdma_type = {_RDMA_PAYLOAD} AS is_payload, stream_id, task_id,
                   nullif(notify_id, {_NO_NOTIFY_ID}) AS notify_id
            FROM stated_op_tasks s JOIN stated_ops o USING (op) JOIN device_tasks t USING (task)
            LEFT JOIN strings ON id = s.name_id
            WHERE t.end_ns >= o.start_ns AND t.start_ns <= o.end_ns"""
    )


def _fill_ops(workspace: Workspace) -> None:
    workspace.execute("CREATE TABLE group_hashes (group_id BIGINT, group_hash BIGINT)")
    groups = workspace.rows("SELECT id, value FROM strings WHERE id IN (SELECT group_id FROM stated_ops)")
    for group_id, name in groups:
        workspace.execute("INSERT INTO group_hashes VALUES (?, ?)", group_id, group_hash(name))
    workspace.execute(
        f"""INSERT INTO ops BY NAME
            SELECT op, coalesce(stated_id(o.device_id), t.device_id) AS device_id, label.value AS label,
                   group_hash, o.start_ns, o.end_ns, c.connection AS launch_id, c.start_ns AS launch_ns,
                   count, {enum_sql("data_type", enums.HCCL_DATA_TYPE)} AS data_type,
                   algorithm.value AS algorithm, nullif(stated_id(rank_size), 0) AS rank_size
            FROM stated_ops o
            LEFT JOIN (SELECT op, min(device_id) AS device_id
                       FROM stated_op_tasks JOIN device_tasks USING (task) GROUP BY op) t USING (op)
            LEFT JOIN group_hashes USING (group_id)
            LEFT JOIN calls c ON c.connection = o.connection
            LEFT JOIN strings label ON label.id = label_id
            LEFT JOIN strings algorithm ON algorithm.id = algorithm_id"""
    )


def group_hash(name: str) -> int:
    """Return a group's hash. Where Huawei's parser did not find the name, it wrote the hash in its place."""
    if name.isascii() and name.isdigit() and int(name) < 2**64:
        return signed(int(name))
    return name_hash(name)
