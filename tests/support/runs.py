"""The files of small runs that state who wrote them, made with no help from the simulator."""

import json
import sqlite3
from contextlib import closing

from tests.support.stores import steps

STREAM = "Framework.step_info.0.slice_"


def stated_run(name="PROF_1", host="n0", pid=1, records=10, first=0, *, slices=None, start=None, ended=True):
    """A run of device 0. `slices` holds the bytes of each slice, and by default there is one."""
    start = start or {"collectionTimeBegin": "1700000000000000", "clockMonotonicRaw": "5000"}
    files = {
        "info.json.0": json.dumps({"hostname": host, "pid": str(pid)}).encode(),
        "start_info.0": json.dumps(start).encode(),
    }
    for number, data in enumerate([steps(records, first)] if slices is None else slices):
        files[f"data/{STREAM}{number}"] = data
        if ended:
            files[f"data/{STREAM}{number}.done"] = b"filesize:%d\n" % len(data)
    if ended:
        files["end_info.0"] = b"{}"
    return {f"{name}/device_0/{path}": data for path, data in files.items()}


def launcher_run(name="PROF_launcher", host="n0"):
    """The run of a process that used no device."""
    files = stated_run(name, host, pid=99, slices=[])
    moved = {path.replace("device_0", "host").removesuffix(".0"): data for path, data in files.items()}
    stream = f"{name}/host/data/aging.api_event.data.slice_0"
    return moved | {stream: b"", f"{stream}.done": b"filesize:0"}


def database(folder, host="n0", rows=2000):
    """The bytes of a database that states its host, and that takes several pages."""
    path = folder / f"{host}-{rows}.sqlite"
    with closing(sqlite3.connect(path)) as made, made:
        made.execute("CREATE TABLE HOST_INFO (hostUid, hostName)")
        made.execute("INSERT INTO HOST_INFO VALUES (1, ?)", [host])
        made.execute("CREATE TABLE FILLER (number)")
        made.executemany("INSERT INTO FILLER VALUES (?)", [[number] for number in range(rows)])
    return path.read_bytes()
