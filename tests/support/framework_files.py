"""torch_npu's `FRAMEWORK/` records, packed with no help from the reader's layouts."""

import json
import struct

PID = 4000
MAIN_THREAD = 4000
QUEUE_THREAD = 4007
EPOCH_NS = 1_760_000_000_000_000_000
"""A monotonic time of 0 is this time in the workers that `worker_files` makes."""


def framed(kind, value):
    return struct.pack("<HI", kind, len(value)) + value


def operator(name, start, end, thread=MAIN_THREAD, shapes=None):
    fixed = struct.pack("<qqqQQQQB?", start, end, -1, PID, thread, thread, 0, 0, False)
    fields = framed(2, name.encode())
    if shapes:
        fields += framed(3, b"float;float") + framed(4, shapes.encode())
    return framed(1, fixed + fields)


def mark(kind, time, correlation, thread, name):
    return framed(2, struct.pack("<qQQQQ", time, kind, correlation, thread, PID) + framed(1, name.encode()))


def handover(correlation, put, taken, name="aclnnMm"):
    """The four marks of one piece of work. `put` and `taken` are each a start and an end."""
    return (
        mark(0, put[0], 0, MAIN_THREAD, name)
        + mark(1, put[1], correlation, MAIN_THREAD, name)
        + mark(2, taken[0], correlation, QUEUE_THREAD, name)
        + mark(3, taken[1], correlation, QUEUE_THREAD, name)
    )


def memory(time, address, size, allocated, *, component=0, device_type=20, old_layout=False):
    totals = struct.pack("<7q", address, time, size, allocated, 2 * allocated, allocated, 1)
    event = 0 if size > 0 else 1
    kinds = bytes([device_type, 0, component, event, 0])
    if old_layout:
        kinds = bytes([device_type, 0, event, 0])
    return framed(3, totals + kinds + struct.pack("<QQ", MAIN_THREAD, PID))


def collection(start, end):
    return struct.pack("<QQQ", PID, start, end)


def launch(start, end):
    """CANN's record of a launch on the queue's thread."""
    return struct.pack("<HHIIIQQQ", 0x5A5A, 10000, 5, QUEUE_THREAD, 0, start, end, 77)


def worker_files(framework, *, launches=b"", megahertz=None):
    """A finished worker on device 3. With `megahertz`, stamps are ticks, and tick 1000 is 5000 ns."""
    run = "PROF_000001_1_A"
    start_info = json.dumps({"collectionTimeBegin": str(EPOCH_NS // 1000 + 1), "clockMonotonicRaw": "1000"})
    files = {
        "profiler_info_0.json": json.dumps({"start_info": {"syscnt_enable": bool(megahertz)}}),
        f"{run}/host/info.json": json.dumps({"CPU": [{"Frequency": str(megahertz or "")}]}),
        f"{run}/host/host_start.log": "[Host]\nclock_monotonic_raw: 5000\ncntvct: 1000\ncntvct_diff: 0\n",
        f"{run}/host/start_info": start_info,
        f"{run}/host/end_info": "{}",
        f"{run}/host/data/aging.api_event.data.slice_0.done": f"filesize:{len(launches)}\n",
        f"{run}/host/data/unaging.additional.type_info_dic.slice_0": "10000_5:launch\n",
        f"{run}/host/data/unaging.additional.type_info_dic.slice_0.done": "filesize:15\n",
        f"{run}/device_3/start_info.3": start_info,
        f"{run}/device_3/end_info.3": "{}",
    }
    return {
        **{path: text.encode() for path, text in files.items()},
        f"{run}/host/data/aging.api_event.data.slice_0": launches,
        **{f"FRAMEWORK/torch.{name}": data for name, data in framework.items()},
    }


def write_files(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder
