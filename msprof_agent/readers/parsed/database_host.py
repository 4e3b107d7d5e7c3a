"""What a process's database says of the framework: its operators, steps and memory."""

from msprof_agent.model import tables
from msprof_agent.readers.parsed.database_columns import SPAN, THREAD
from msprof_agent.readers.parsed.host import offer_framework_spans, offer_memory_events
from msprof_agent.readers.parsed.sqlite import SqliteFile, WantedColumn
from msprof_agent.readers.parsed.workspace import Workspace

_OPERATOR = 50001
_QUEUE = 50002
_USER_RANGE = 50004
"""These are three of the types in `PYTORCH_API`. The fourth is for Python's own calls."""


def load_framework(file: SqliteFile, workspace: Workspace) -> None:
    """Load and offer the operators, the job's own ranges, garbage collections, steps and handovers."""
    file.copy(
        "PYTORCH_API",
        "torch_calls",
        **SPAN,
        thread=WantedColumn("globalTid"),
        link_id=WantedColumn("connectionId"),
        name_id=WantedColumn("name"),
        type=WantedColumn("type"),
        shapes_id=WantedColumn("inputShapes"),
        types_id=WantedColumn("inputDtypes"),
    )
    file.copy(
        "CONNECTION_IDS", "torch_links", link_id=WantedColumn("id"), correlation=WantedColumn("connectionId")
    )
    file.copy("GC_RECORD", "collections", **SPAN, thread=WantedColumn("globalTid"))
    file.copy(
        "MSTX_EVENTS", "ranges", **SPAN, thread=WantedColumn("globalTid"), name_id=WantedColumn("message")
    )
    file.copy("STEP_TIME", "steps", step=WantedColumn("id"), **SPAN)
    workspace.offer(tables.STEP_MARKS, "SELECT *, false AS on_device FROM steps")
    # Some releases write the shapes and the data types in each other's column. Only types hold letters.
    workspace.execute(
        f"""CREATE VIEW framework_spans AS
            SELECT {THREAD} AS thread_id, name.value AS name, start_ns, end_ns, correlation,
                   CASE WHEN type = {_QUEUE} THEN 'queue' ELSE 'operator' END AS kind,
                   CASE WHEN regexp_matches(shapes.value, '[A-Za-z]') THEN types.value
                        ELSE shapes.value END AS input_shapes
            FROM torch_calls t
            LEFT JOIN (SELECT link_id, min(correlation) AS correlation FROM torch_links GROUP BY link_id)
                USING (link_id)
            LEFT JOIN strings name ON name.id = name_id
            LEFT JOIN strings shapes ON shapes.id = shapes_id
            LEFT JOIN strings types ON types.id = types_id
            WHERE coalesce(type, {_OPERATOR}) IN ({_OPERATOR}, {_QUEUE}, {_USER_RANGE})
            UNION ALL
            SELECT {THREAD}, value, start_ns, end_ns, NULL, 'operator', NULL
            FROM ranges LEFT JOIN strings ON id = name_id WHERE end_ns > start_ns
            UNION ALL
            SELECT {THREAD}, 'GC', start_ns, end_ns, NULL, 'gc', NULL FROM collections"""
    )
    offer_framework_spans(workspace)


def load_memory(file: SqliteFile, workspace: Workspace) -> None:
    """Load and offer the allocator's totals and its blocks."""
    totals = {
        "device_id": WantedColumn("deviceId"),
        "time_ns": WantedColumn("timestamp timestampNs"),
        "allocated_bytes": WantedColumn("totalAllocated totalAllocate"),
        "reserved_bytes": WantedColumn("totalReserved totalReserve"),
    }
    file.copy("MEMORY_RECORD", "torch_memory", component=WantedColumn("component"), **totals)
    file.copy("NPU_OP_MEM", "cann_memory", **totals)
    columns = """coalesce(stated_id(device_id), this_device()) AS device_id, time_ns, allocated_bytes,
                 reserved_bytes"""
    # PTA is torch_npu's allocator. A job without torch has only that of CANN's graph engine.
    workspace.offer(
        tables.MEMORY, f"SELECT {columns} FROM torch_memory JOIN strings ON id = component AND value = 'PTA'"
    )
    workspace.offer(tables.MEMORY, f"SELECT {columns} FROM cann_memory")
    file.copy(
        "OP_MEMORY",
        "stated_blocks",
        device_id=WantedColumn("deviceId"),
        name_id=WantedColumn("name"),
        bytes=WantedColumn("size"),
        allocated_ns=WantedColumn("allocationTime"),
        released_ns=WantedColumn("releaseTime"),
    )
    workspace.execute(
        """CREATE VIEW blocks AS
           SELECT b.rowid AS address, b.*, value AS name
           FROM stated_blocks b LEFT JOIN strings ON id = name_id"""
    )
    offer_memory_events(workspace)
