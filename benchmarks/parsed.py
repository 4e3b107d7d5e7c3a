"""From a database of Huawei's parser to queryable tables: `msprof-agent import`, as a whole process."""

import sqlite3
from contextlib import closing

from benchmarks.measure import cost_of, row, scratch
from msprof_agent.job.tables import CaptureTables
from msprof_agent.simulate.rig import PROGRAM
from msprof_agent.store.layout import Store

TASKS = 1_000_000
NAMES = 2000

# Nine tasks in ten are kernels, each with its description and its launch. The rest are the tasks of
# collectives, a hundred to each. Strings 0 to 5 are fixed, and the others serve as names and shapes.
_DATABASE = f"""
    CREATE TEMP TABLE n AS
    WITH RECURSIVE counted(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM counted WHERE i + 1 < {TASKS})
    SELECT i, 1760000000000000000 + i * 20000 AS time, i % 1000 >= 900 AS is_hccl, 6 + i % {NAMES} AS text
    FROM counted;
    CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
    INSERT INTO STRING_IDS VALUES (0, 'KERNEL_AICORE'), (1, 'AI_CORE'), (2, 'launch'), (3, 'Memcpy'),
                                  (4, 'hcom_allReduce__097_0_1'), (5, 'group_name_5');
    INSERT INTO STRING_IDS SELECT text, 'aclnnMatmul_MatMulV2_' || i FROM n WHERE i < {NAMES};
    CREATE TABLE TASK AS
    SELECT time AS startNs, time + 15000 AS endNs, 0 AS deviceId,
           CASE WHEN is_hccl THEN i / 100 * 100 ELSE i END AS connectionId, i AS globalTaskId,
           4000 AS globalPid, 0 AS taskType, 4294967295 AS contextId, 2 + is_hccl AS streamId,
           i % 65536 AS taskId, 4294967295 AS modelId
    FROM n;
    CREATE TABLE COMPUTE_TASK_INFO AS
    SELECT text AS name, i AS globalTaskId, 20 AS blockDim, 0 AS mixBlockDim, 1 AS taskType, text AS opType,
           text AS inputFormats, text AS inputDataTypes, text AS inputShapes, text AS outputFormats,
           text AS outputDataTypes, text AS outputShapes
    FROM n WHERE NOT is_hccl;
    CREATE TABLE CANN_API AS
    SELECT time - 9000 AS startNs, time - 1000 AS endNs, 10000 AS type, 17179869188007 AS globalTid,
           i AS connectionId, 2 AS name
    FROM n WHERE NOT is_hccl OR i % 100 = 0;
    CREATE TABLE COMMUNICATION_TASK_INFO AS
    SELECT 4 AS name, i AS globalTaskId, 3 AS taskType, i % 8 AS planeId, 5 AS groupName, 0 AS notifyId,
           65535 AS rdmaType, 0 AS srcRank, i % 8 AS dstRank, 0 AS transportType, 300000 AS size,
           1 AS linkType, i / 1000 AS opId
    FROM n WHERE is_hccl;
    CREATE TABLE COMMUNICATION_OP AS
    SELECT 4 AS opName, time AS startNs, time + 1995000 AS endNs, i AS connectionId, 5 AS groupName,
           i / 1000 AS opId
    FROM n WHERE i % 1000 = 900"""
_TABLES = ("TASK", "COMPUTE_TASK_INFO", "CANN_API", "COMMUNICATION_TASK_INFO", "COMMUNICATION_OP")


def write_database(path):
    """Write the database, and return how many rows it has."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(_DATABASE)
        return sum(database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in _TABLES)


def run(options):
    with scratch() as folder:
        path = folder / "ascend_pytorch_profiler_0.db"
        rows = write_database(path)
        cost = cost_of(*PROGRAM, "import", "c", path, "--store", folder / "store")
        tables = CaptureTables(Store.open(folder / "store"), "c")
        assert tables.execute("SELECT count(launch_ns) FROM tasks").fetchall() == [(TASKS,)]
    rate = rows / cost.cpu_seconds
    row(
        f"import of a database of {TASKS / 1e6:.0f} M tasks, {rows / 1e6:.1f} M rows, rows per CPU-second",
        f"{rate / 1e6:.2f} M",
        target="0.5 M",
        met=rate >= 0.5e6,
    )
    row("the same, tasks per CPU-second", f"{TASKS / cost.cpu_seconds / 1e6:.2f} M")
    row("the same, peak memory", f"{cost.memory / 1e6:.0f} MB", target="1 GB", met=cost.memory < 1e9)
