"""The table of streams."""

import struct
import sys

import pytest

from msprof_agent.disk.inspection import inspect_path
from msprof_agent.protocol.selection import selects
from msprof_agent.protocol.switches import BITS, PROFILING
from msprof_agent.records import catalog
from msprof_agent.records.catalog import ALWAYS, StreamType
from msprof_agent.records.framing import Framer
from msprof_agent.records.grammars import Unmarked
from msprof_agent.records.layout import Kind, u16, u32
from msprof_agent.records.streams import grammar_of
from tests.support.cluster import plant
from tests.support.stores import Imported, finished_run

EVERY_PART = set(PROFILING)


def clear_caches():
    """Make the product forget all that it has derived from the table, perhaps during an earlier test."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("msprof_agent.")]
    for module in modules:
        for value in vars(module).values():
            if hasattr(type(value), "cache_clear"):
                value.cache_clear()


@pytest.fixture
def one_more_row():
    fans = Kind("fans", 8, "the speed of each fan", (u16("fan", 0), u32("rpm", 4)))
    row = StreamType(r"^fan_speed\.", Unmarked(fans.size), (fans,), switches="l2cache", parts="device")

    catalog.STREAMS.insert(1, row)
    clear_caches()
    yield
    catalog.STREAMS.remove(row)
    clear_caches()


def test_one_more_row_has_a_stream_selected_counted_inspected_and_decoded(tmp_path, one_more_row):
    name = "fan_speed.data.0.slice_0"
    plant(finished_run({name: struct.pack("<H2xIH2xI", 1, 900, 2, 1200)}), tmp_path / "prof")
    assert [selects(name, {switch}, EVERY_PART) for switch in ("l2cache", "hccl")] == [True, False]
    [inspected] = inspect_path(tmp_path / "prof", limit=1)
    assert inspected.shown == [{"offset": 0, "table": "fans", "fan": 1, "rpm": 900}]
    store = Imported(tmp_path, tmp_path / "prof")
    assert (store.status.records, store.status.undecoded) == (2, [])
    assert store.column("SELECT [device_id, fan, rpm] FROM fans") == [[0, 1, 900], [0, 2, 1200]]


def test_every_row_names_switches_and_parts_that_exist():
    assert {switch for row in catalog.STREAMS for switch in row.switches.split()} <= {ALWAYS, *BITS["2021"]}
    assert {part for row in catalog.STREAMS for part in row.parts.split()} == EVERY_PART


@pytest.mark.parametrize(
    "path",
    [
        "host/data/unaging.additional.mc2_comm_info.slice_0",
        "host/data/unaging.variable.capture_op_info.slice_0.done",
        "device_0/data/aicpu.data.0.slice_3",
        "device_0/data/ccu1.instr.0.slice_0",
        "FRAMEWORK/torch.op_mark",
    ],
)
def test_the_switch_hccl_selects(path):
    assert selects(path, {"hccl"}, EVERY_PART)


def test_a_stream_with_no_row_goes_only_with_all_switches_and_its_own_part():
    path = "device_0/data/novel.data.0.slice_0"
    assert not selects(path, {"hccl"}, EVERY_PART)
    assert [selects(path, {"all"}, {part}) for part in ("device", "cann-host")] == [True, False]


@pytest.mark.parametrize("size", [32, 64])
def test_a_device_logs_records_are_counted_at_their_own_size_however_it_is_cut(size):
    log = struct.pack("<HHI", 0, 0x6BD3, 5).ljust(size, b"\0") * 5
    for cut in range(len(log)):
        framer = Framer(grammar_of("stars_soc.data.0.slice_0"))
        scans = [framer.feed(log[:cut])[1], framer.feed(log[cut:], final=True)[1]]
        assert (sum(scan.records for scan in scans), sum(scan.bad_bytes for scan in scans)) == (5, 0)
