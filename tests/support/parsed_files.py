"""One small worker as Huawei's parser would write it, as a database and as a text export.

Times are microseconds after `EPOCH_NS`. In step 7 on device 3:

    MatMul      100 to 400, on stream 2, launched at 50 for `aten::mm`
    all-reduce  300 to 700: it waits 250 for place 1, and then pulls 4 MB from it in 150
    Relu        800 to 900
"""

import json
import sqlite3
from contextlib import closing

EPOCH_NS = 1_760_000_000_000_000_123
GROUP = "group_name_5"
GROUP_ID = "5862276114690318097"
"""Huawei's parser gave this hash for that name, in a real job."""
THREAD = 4000 << 32 | 4007
UNSET = 4294967295


def at(microseconds):
    return EPOCH_NS + microseconds * 1000


def as_text(microseconds):
    return f"{at(microseconds) // 1000}.{at(microseconds) % 1000:03}"


def database_tables():
    """Return each table's columns and rows. Text in a row stands for its id in `STRING_IDS`."""
    return {
        "TASK": (
            "startNs, endNs, deviceId, connectionId, globalTaskId, taskType, streamId, taskId, modelId",
            [
                (at(100), at(400), 3, 10, 0, "KERNEL_AICORE", 2, 1, UNSET),
                (at(300), at(550), 3, 11, 1, "Notify Wait", 4, 9, UNSET),
                (at(550), at(700), 3, 11, 2, "SDMA", 4, 9, UNSET),
                (at(400), at(700), 3, -1, 3, "EVENT_WAIT", 2, 2, UNSET),
                (at(800), at(900), 3, 12, 4, "KERNEL_AIVEC", 2, 3, UNSET),
            ],
        ),
        "COMPUTE_TASK_INFO": (
            "name, globalTaskId, blockDim, taskType, opType, inputShapes",
            [("MatMul1", 0, 20, "AI_CORE", "MatMul", '"2,3;3,4"'), ("Relu1", 4, 0, "N/A", "N/A", "N/A")],
        ),
        "COMMUNICATION_OP": (
            "opName, startNs, endNs, connectionId, groupName, opId, dataType, count",
            [("hcom_allReduce__097_5_1", at(300), at(700), 11, GROUP, 1, 4, 1_000_000)],
        ),
        "COMMUNICATION_TASK_INFO": (
            "globalTaskId, taskType, planeId, srcRank, dstRank, transportType, size, linkType, opId",
            [(1, "Notify_Wait", 1, 0, 1, 2, 0, 65535, 1), (2, "Memcpy", 1, 0, 1, 0, 4_000_000, 1, 1)],
        ),
        "CANN_API": (
            "startNs, endNs, type, globalTid, connectionId, name",
            [(at(50 + 10 * n), at(55 + 10 * n), 10000, THREAD, 10 + n, "launch") for n in range(3)],
        ),
        "PYTORCH_API": (
            "startNs TEXT, endNs TEXT, globalTid, connectionId, name, type",
            [
                (at(10), at(30), 4000, None, "aten::mm", 50001),
                (at(20), at(22), 4000, 0, "Enqueue", 50002),
                (at(48), at(57), THREAD, 1, "Dequeue@aclnnMm", 50002),
                (at(5), at(35), 4000, None, "train.py(3): forward", 50003),
            ],
        ),
        "CONNECTION_IDS": ("id, connectionId", [(0, 77), (1, 77)]),
        "STEP_TIME": ("id, startNs, endNs", [(7, at(0), at(90))]),
        "TASK_PMU_INFO": (
            "globalTaskId, name, value",
            [(0, "aic_mac_ratio", 0.75), (0, "aic_mac_time", 1500)],
        ),
        "MEMORY_RECORD": (
            "component, time_stamp, total_allocated, total_reserved, device_id",
            [("PTA", at(15), 2**20, 2**21, 3), ("PTA+GE", at(15), 2**22, 2**22, 3)],
        ),
        "RANK_DEVICE_MAP": ("rankId, deviceId", [(2, 3)]),
    }


def write_database(path, tables=None, *statements):
    """Write a database from `database_tables`, and then run these statements on it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    ids = {}
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, (columns, rows) in (tables or database_tables()).items():
            connection.execute(f"CREATE TABLE {name} ({columns})")
            for row in rows:
                values = [
                    ids.setdefault(value, len(ids)) if isinstance(value, str) else value for value in row
                ]
                connection.execute(f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", values)
        connection.execute("CREATE TABLE STRING_IDS (value, id)")
        connection.executemany("INSERT INTO STRING_IDS VALUES (?, ?)", ids.items())
        for statement in statements:
            connection.execute(statement)
    return path


KERNEL_DETAILS = [
    "Step Id|Device_id|Task ID|Stream ID|Name|Type|Accelerator Core|Start Time(us)|Duration(us)"
    "|aic_mac_ratio",
    f"7|3|1|2|MatMul1|MatMul|AI_CORE|{as_text(100)}\t|300.0|0.75",
    f"7|3|N/A|N/A|hcom_allReduce__097_5_1|hcom_allReduce_|HCCL|{as_text(300)}\t|400.0|N/A",
    f"7|3|3|2|Relu1|Relu|AI_VECTOR_CORE|{as_text(800)}\t|100.5|N/A",
]


def kernel_details(delimiter=","):
    return "".join(line.replace("|", delimiter) + "\n" for line in KERNEL_DETAILS)


def communication():
    times = {"Start Timestamp(us)": at(300) / 1000, "Elapse Time(ms)": 0.4, "Transit Time(ms)": 0}
    traffic = {"HCCS": {"Transit Size(MB)": 4}, "SDMA": {"Transit Size(MB)": 4}}
    op = {"Communication Time Info": times, "Communication Bandwidth Info": traffic}
    total = {"Communication Time Info": {"Elapse Time(ms)": 0.4}}
    listed = {f"hcom_allReduce__097_5_1@{GROUP_ID}": op, "Total Op Info": total}
    return json.dumps({"step7": {"p2p": {}, "collective": listed}})


def communication_matrix(total_megabytes=4):
    def link(megabytes, label):
        amounts = {"Transit Size(MB)": megabytes, "Transit Time(ms)": megabytes * 0.05}
        return {"0-1": {"Transport Type": "HCCS", **amounts, "Op Name": label}}

    entries = {
        f"allreduce-top1@{GROUP_ID}": link(4, "hcom_allReduce__097_5_1"),
        f"allreduce-bottom1@{GROUP_ID}": link(4, "hcom_allReduce__097_5_1"),
        f"allreduce-total@{GROUP_ID}": link(total_megabytes, ""),
    }
    return json.dumps({"step7": {"p2p": {}, "collective": entries}})


def write_text_export(worker, **files):
    """Write `kernel_details_csv="..."` as `kernel_details.csv`, and so on."""
    output = worker / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        stem, _, suffix = name.rpartition("_")
        (output / f"{stem}.{suffix}").write_bytes(text.encode())
    return worker
