"""The sidecar files tie a run's clocks to the epoch, or say what had to be assumed."""

import json

import numpy as np

from msprof_agent.readers.folder import Folder
from tests.support.cluster import plant

START = json.dumps({"collectionTimeBegin": "9", "clockMonotonicRaw": "1000"})
"""The wall clock read 9,000 ns when the monotonic one read 1,000."""
HOST_FILE = "run/host/data/api.slice_0"
DEVICE_FILE = "run/device_2/data/stars_soc.data.2.slice_0"
DEVICE = {
    "device_2/start_info.2": START,
    "device_2/info.json.2": json.dumps({"DeviceInfo": [{"hwts_frequency": "50"}]}),
    "device_2/host_start.log.2": "clock_monotonic_raw:2000\n",
    "device_2/dev_start.log.2": "cntvct:70\n",
}
COUNTING_HOST = {"host/start_info": START, "host/info.json": json.dumps({"CPU": [{"Frequency": "100"}]})}


def folder_of(root, files):
    plant({path: text.encode() for path, text in files.items()}, root / "run")
    return Folder(root, "run")


def time_of(clock, stamp):
    return clock.to_ns(np.array([stamp]))[0]


def test_a_host_with_no_rate_stamps_monotonic_time(tmp_path):
    folder = folder_of(tmp_path, {"host/start_info": START})
    assert time_of(folder.clocks.of_host(HOST_FILE), 1500) == 9500
    assert (folder.clocks.work_starts_ns, folder.sidecars.doubts) == (9000, set())


def test_a_host_with_a_rate_counts_ticks_from_its_log(tmp_path):
    log = {"host/host_start.log": "clock_monotonic_raw:2000\ncntvct:50\ncntvct_diff:10\n"}
    folder = folder_of(tmp_path, COUNTING_HOST | log)
    assert time_of(folder.clocks.of_host(HOST_FILE), 43) == 10_030


def test_ticks_with_no_log_cannot_be_set_against_the_start(tmp_path):
    folder = folder_of(tmp_path, COUNTING_HOST)
    assert not folder.clocks.of_host(HOST_FILE).anchored
    assert folder.clocks.work_starts_ns is None
    assert folder.sidecars.doubts == {"no host_start.log, so host times count from the host's boot"}


def test_a_devices_ticks_count_from_the_moment_of_its_two_logs(tmp_path):
    assert time_of(folder_of(tmp_path, DEVICE).clocks.of_device(DEVICE_FILE), 73) == 10_060


def test_another_devices_files_do_not_stand_in_for_a_rate(tmp_path):
    folder = folder_of(tmp_path, DEVICE)
    assert not folder.clocks.of_device("run/device_3/data/stars_soc.data.3.slice_0").known


def test_a_damaged_file_is_named_and_the_rest_is_read(tmp_path):
    folder = folder_of(tmp_path, {"host/start_info": START, "host/info.json": "[1"})
    info = folder.describe("node")
    assert (info.started_ns, info.host) == (9000, None)
    assert [doubt.partition(":")[0] for doubt in folder.sidecars.doubts] == ["info.json is not a JSON object"]
