"""Decoding: any split gives the same rows, no input crashes it, and the formats' quirks."""

import json
import struct
import tempfile
from collections import Counter, defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_agent.disk.inspection import inspect_path
from msprof_agent.disk.runs import find_runs
from msprof_agent.readers.catalog import RunProgress, read_run
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.raw import run, stream
from msprof_agent.records.framing import Framer
from msprof_agent.records.kernel_marks import kernel_marks
from msprof_agent.records.kinds_2021 import BY_TAG
from msprof_agent.records.sidecars import name_hash
from msprof_agent.records.streams import grammar_of
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.run import simulate
from tests.support.cluster import plant, tree
from tests.support.stores import Imported, finished_run, hccl_records, simulated, steps

pytestmark = pytest.mark.whole_job

FORMATS = st.sampled_from(["host", "2021", "expanded+graph+aicpu", "950+aiv+solo", "graph+mc2"])


@cache
def one_run(format, steps=2):
    with tempfile.TemporaryDirectory() as folder:
        recording = {"format": format} if format == "2021" else {"mode": format}
        simulate(Job(devices=2, steps=steps, layers=2, layer_ns=20_000_000, **recording), Path(folder))
        return tree(min(Path(folder, "node0").iterdir()))


def decoded(files):
    """Each table's rows, as a bag."""
    rows = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        plant(files, Path(folder))
        for name in find_runs(Path(folder)):
            sink = lambda table, found, _: rows[table].update(map(str, found.to_pylist()))  # noqa: E731
            read_run(Folder(Path(folder), name), "n", RunProgress(), sink, final=True)
        assert all(found.records >= 0 for found in inspect_path(Path(folder), 3))
    return {table: bag for table, bag in rows.items() if table != "names"}


def pieces(data, cuts):
    return [
        data[start:end]
        for start, end in pairwise([0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)])
    ]


def tagged(shape, body):
    return struct.pack("<HH", 0x5A5A, shape[0]) + (body * shape[1])[: shape[1] - 4]


RECORD = st.builds(tagged, st.sampled_from(sorted(BY_TAG)), st.binary(min_size=1, max_size=9))
JUNK = st.binary(max_size=20) | st.builds(lambda record, n: record[:n], RECORD, st.integers(1, 60))
CUTS = st.lists(st.integers(0, 10**6), max_size=8)


@given(
    st.lists(RECORD | RECORD | JUNK, max_size=25),
    CUTS,
    st.sampled_from(["records", "aging.compact.x", "aging.variable.x", "stars_soc", "ts_track"]),
)
@settings(max_examples=400)
def test_any_split_into_reads_frames_alike(parts, cuts, name):
    def framed(reads):
        framer, origin, found = Framer(grammar_of(name)), 0, []
        for number, read in enumerate(reads, 1):
            data, scan = framer.feed(read, final=number == len(reads))
            found += (origin + start for span in scan.good for start, _ in framer.grammar.walk(data, span))
            origin += len(data)
        return found, origin

    whole = b"".join(parts)
    assert framed(pieces(whole, cuts)) == framed([whole])
    assert framed([whole])[1] == len(whole)


@given(FORMATS, CUTS, st.integers(300, 5000))
@settings(max_examples=20)
def test_any_split_into_slices_and_chunks_gives_the_same_rows(format, cuts, chunk_bytes):
    whole, split = one_run(format), {}
    for name, data in whole.items():
        parts = pieces(data, cuts) if name.endswith("slice_0") else []
        split |= {f"{name[:-1]}{n}": part for n, part in enumerate(parts)} or {name: data}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
        found = decoded(split)
    assert found == decoded(whole)
    assert found["rank_tasks"]


@given(
    FORMATS,
    st.lists(
        st.tuples(
            st.integers(0, 10**6), st.integers(0, 10**6), st.integers(0, 9), JUNK | st.just(b"\xff" * 8)
        ),
        min_size=1,
        max_size=12,
    ),
)
@settings(max_examples=60)
def test_no_damage_to_any_file_crashes_the_decoder(format, damage):
    files = dict(one_run(format))
    names = sorted(name for name in files if not name.endswith(".done"))
    for choice, place, mode, junk in damage:
        name = names[choice % len(names)]
        at = place % (len(files[name]) + 1)
        files[name] = files[name][:at] + junk + (files[name][at + len(junk) * (mode > 2) :] if mode else b"")
    assert decoded(files)


@given(st.lists(RECORD, min_size=1, max_size=20))
@settings(max_examples=80)
def test_any_content_behind_a_valid_header_decodes(records):
    assert decoded({"JOB1/Framework.any.0.slice_0": b"".join(records) + steps(3)})["ge_step"]


def test_the_size_of_an_acl_record_is_not_guessed_before_the_next_header_can_tell():
    looks_short = struct.pack("<HHIQQ104x", 0x5A5A, 0, 1, 9, 5)
    data = looks_short + looks_short[:64] + steps(3)
    for cut in range(len(data)):
        framer, sizes = Framer(grammar_of("records")), []
        for read, final in ((data[:cut], False), (data[cut:], True)):
            whole, scan = framer.feed(read, final=final)
            sizes += (end - start for span in scan.good for start, end in framer.grammar.walk(whole, span))
        assert sizes == [128, 64, 64, 64, 64]


def test_a_record_between_garbage_and_a_last_few_bytes_counts_however_the_end_is_learnt():
    data, framer = b"junk" + steps(1) + bytes(3), Framer(grammar_of("records"))
    in_two_reads = framer.feed(data)[1].records + framer.feed(b"", final=True)[1].records
    assert in_two_reads == framer.grammar.scan(data, final=True).records == 1


@pytest.mark.parametrize("mode", ["host", "expanded+graph+aicpu"])
def test_a_long_run_joined_in_windows_gives_the_rows_of_one_joined_whole(monkeypatch, mode):
    files = one_run(mode, steps=100)
    whole = decoded(files)
    monkeypatch.setattr(run, "WINDOW_ROWS", 500)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 8000)
    found = decoded(files)
    assert {table: found[table] for table in ("tasks", "rank_ops", "rank_tasks")} == {
        table: whole[table] for table in ("tasks", "rank_ops", "rank_tasks")
    }


def test_task_ids_that_wrap_keep_their_own_names(tmp_path):
    store = simulated(tmp_path, Job(nodes=1, devices=1, steps=500, layers=1, kernels=141))
    assert store.column("SELECT max(batch_id) FROM tasks") == [1]
    names = store.column("SELECT name FROM tasks ORDER BY start_ns")
    assert names == (["MatMul", "FlashAttention", "LayerNorm", "Add"] * 36)[:141] * 500


def stored(tmp_path, streams, **sidecars):
    files = finished_run(streams) | {f"PROF_1/device_0/{n}.0": text.encode() for n, text in sidecars.items()}
    plant(files, tmp_path / "prof")
    return Imported(tmp_path, tmp_path / "prof")


CLOCKS = {
    "info.json": '{"DeviceInfo": [{"hwts_frequency": "50"}]}',
    "host_start.log": "clock_monotonic_raw: 1000\n",
    "dev_start.log": "cntvct: 0\n",
}


@pytest.mark.parametrize(
    ("stream_word", "task_word", "stream_id", "task_id"),
    [(0x0805, 0x1234, 5, 0x1234), (0x5005, 0xF234, 5, 0x5234), (0x2123, 0x7005, 5, 0x7123)],
)
def test_the_device_logs_stream_flags(tmp_path, stream_word, task_word, stream_id, task_id):
    log = b"".join(
        struct.pack("<HHHHQ48x", event, 0x6BD3, stream_word, task_word, 10 + event) for event in (0, 1, 20)
    )
    tasks = stored(tmp_path, {"stars_soc.data.0.slice_0": log}, **CLOCKS).rows(
        "SELECT stream_id, task_id, start_ns, end_ns FROM tasks"
    )
    assert [tuple(task.values()) for task in tasks] == [(stream_id, task_id, 1200, 1220)]


def test_a_950s_device_records_have_32_bytes_and_one_wide_id(tmp_path):
    log = b"".join(struct.pack("<HHIQ16x", event, 0x6BD3, 70_000, 10 + event) for event in (0, 1, 20))
    info = '{"platform_version": "15", "DeviceInfo": [{"hwts_frequency": "50"}]}'
    store = stored(tmp_path, {"stars_soc.data.0.slice_0": log}, **CLOCKS | {"info.json": info})
    assert store.rows("SELECT stream_id, task_id, start_ns, end_ns FROM tasks") == [
        {"stream_id": None, "task_id": 70_000, "start_ns": 1200, "end_ns": 1220}
    ]
    assert (store.status.records, store.status.undecoded_bytes) == (3, 0)


def test_garbage_and_torn_records_are_listed_with_file_and_offset(tmp_path):
    store = stored(
        tmp_path,
        {"Framework.step_info.0.slice_0": steps(4) + b"junk" * 5 + steps(4, 4) + steps(1)[:30] + steps(4, 8)},
    )
    assert store.column("SELECT cur_iter_num FROM ge_step ORDER BY 1") == list(range(12))
    listed = [(u.source.split("/")[-1], u.start, u.end, u.cause) for u in store.status.undecoded if u.end]
    assert listed == [
        ("Framework.step_info.0.slice_0", 256, 276, "not records"),
        ("Framework.step_info.0.slice_0", 532, 562, "a torn record"),
    ]
    assert (store.status.verdict, store.status.bad_bytes) == ("complete", 50)


def ge_task(type_byte, name, task_id=1):
    return struct.pack(
        "<HHIB7x120sB7x56sQQIIIIII16x",
        0x5A5A,
        23,
        0,
        type_byte,
        name,
        1,
        b"Add",
        0,
        0,
        0,
        1,
        0,
        1,
        task_id,
        1,
    )


def test_mixed_names_go_by_content_whatever_their_type_byte_says(tmp_path):
    key = struct.pack("<q", name_hash("hashed"))
    records = [
        ge_task(1, key),
        ge_task(0, key),
        ge_task(0, b"plain"),
        ge_task(1, b"\x01\x02" * 4),
        ge_task(1, b"bad \xff utf-8 name"),
    ]
    dictionary = f"\ufeff{name_hash('hashed') % 2**64}:hashed\r\n".encode()
    store = stored(
        tmp_path,
        {"Framework.task_desc_info.0.slice_0": b"".join(records), "Framework.hash_dic.0.slice_0": dictionary},
    )
    assert sorted(store.column("SELECT op_name FROM ge_task")) == [
        str(0x0201020102010201),
        "bad \ufffd utf-8 name",
        "hashed",
        "hashed",
        "plain",
    ]
    assert [u.start for u in store.status.undecoded if "UTF-8" in u.cause] == [4 * 256]


def test_tensors_and_fusions_continue_over_records_and_counts_are_clamped(tmp_path):
    def tensors(count, first):
        body = b"".join(struct.pack("<III8i", n > 5, 2, 1, n, -1, *[0] * 6) for n in range(first, first + 5))
        return struct.pack("<HHIQIII220s8x", 0x5A5A, 24, 0, 0, 1, 1, count, body)

    def fusion(first):
        return struct.pack(
            "<HHIB7x120s6Q8Q8x", 0x5A5A, 21, 0, 1, b"fused", 1, 2, 3, 4, 10, 11, *range(first, first + 8)
        )

    store = stored(
        tmp_path,
        {
            "Framework.task_desc_info.0.slice_0": ge_task(1, b"op"),
            "Framework.tensor_data_info.0.slice_0": tensors(99, 1) + tensors(1, 6),
            "Framework.fusion_op_info_1.0.slice_0": fusion(1) + fusion(9)[:208] + bytes(48),
        },
    )
    [task] = store.rows("SELECT input_shapes, output_shapes, output_data_types FROM tasks")
    assert tuple(task.values()) == ("1,-1;2,-1;3,-1;4,-1;5,-1", "6,-1", "FLOAT16")
    assert store.rows("SELECT fusion_op, total_mem_size FROM fusions") == [
        {"fusion_op": [str(n) for n in range(1, 12)], "total_mem_size": 10}
    ]
    assert any("tensor_num is past" in found.cause for found in store.status.undecoded)


def test_both_acl_sizes_and_tag_61_share_a_stream(tmp_path):
    short = struct.pack("<HHIqQQII24x", 0x5A5A, 0, 1, name_hash("aclrtFree"), 5, 9, 1, 2)
    long = struct.pack("<HHIQQII64s32x", 0x5A5A, 0, 1, 0, 20, 1, 2, b"aclrtMalloc")
    model = struct.pack("<HH4xQQIH2xQ24x", 0x5A5A, 61, 1, 2, 3, 4, 5)
    dictionary = f"{name_hash('aclrtFree') % 2**64}:aclrtFree\n".encode()
    store = stored(
        tmp_path,
        {
            "AclModule.acl_rts.0.slice_0": short + long + model + short,
            "AclModule.hash_dic.0.slice_0": dictionary,
        },
    )
    calls = store.rows("SELECT name, start_ns, end_ns FROM api_calls ORDER BY 1")
    assert [tuple(call.values()) for call in calls] == [("aclrtFree", 5, 9)] * 2 + [("aclrtMalloc", None, 20)]
    assert store.column("SELECT [time_stamp, index_id, model_id, tag_id, event_id] FROM aicpu_model") == [
        [1, 2, 3, 4, 5]
    ]


def test_todays_streams_that_no_real_run_here_has(tmp_path):
    """Packed from the documented offsets, with no help from the layout table."""

    def record(size, level, payload_format, *values):
        return struct.pack(f"<HHIIIQ{payload_format}", 0x5A5A, level, 0, 7, 0, 100, *values).ljust(
            size, b"\0"
        )

    name = name_hash("named")
    streams = {
        "aging.api_event.data": struct.pack("<HHIIIQqQ", 0x5A5A, 15000, 1, 7, 0, 100, -1, 0),
        "aging.compact.task_track_v2": record(64, 5000, "H2xIIIq", 3, 70_000, 80_000, 9, name),
        "aging.compact.memcpy_info": record(64, 5000, "QH", 4096, 2),
        "aging.additional.fusion_op_info": record(256, 10000, "qI5Qq", name, 1, 1, 2, 3, 4, 10, name),
        "aging.additional.graph_id_map": record(256, 15000, "qII", name, 5, 6),
        "aging.additional.msproftx": record(
            256, 20500, "12x4I4xQQQQq4x5s", 1, 2, 3, 1, 8, 200, 300, 4, name, b"range"
        ),
        "aging.variable.novel": struct.pack("<HHIIIQ3s", 0x5A5A, 5000, 0, 7, 3, 100, b"abc"),
        "unaging.additional.hash_dic": f"{name % 2**64}:named\n".encode(),
    }
    store = stored(tmp_path, {f"{stream}.slice_0": data for stream, data in streams.items()})
    expected = {
        "level, start_ns, end_ns FROM api_calls": ["model", 100, None],
        "device_id, stream_id, task_id, task_type, kernel_name FROM task_track": [
            3,
            70_000,
            80_000,
            "5000_9",
            "named",
        ],
        "device_id, stream_id, task_id FROM tasks": [3, 70_000, 80_000],
        "bytes, kind, thread_id, time_ns FROM memcpy_info": [4096, 2, 7, 100],
        "fusion_name, fusion_op, workspace_mem_size FROM fusions": ["named", ["named"], 4],
        "model_name, graph_id, model_id FROM graph_id_map": ["named", 5, 6],
        "thread_id, event_type, end_ns, domain, message FROM msproftx": [
            2,
            "PUSH_POP",
            300,
            "named",
            "range",
        ],
    }
    assert {sql: list(store.rows(f"SELECT {sql}")[0].values()) for sql in expected} == expected
    assert (store.status.records, store.status.undecoded_bytes) == (7, 27)


def test_in_graph_mode_one_set_of_hccl_records_serves_every_iteration(tmp_path):
    log = b"".join(
        struct.pack("<B5xHQI44x", end, task, 1000 * iteration + 10 * task + 5 * end + 1, 5 + task // 2)
        for iteration in range(3)
        for task in range(4)
        for end in (0, 1)
    )
    store = stored(
        tmp_path, {"HCCL.hcom_allReduce_1_1.0.slice_0": hccl_records(0, 1, 0), "hwts.data.0.slice_0": log}
    )
    found = store.rows("SELECT op_name, seq, start_ns, transit_ns, wait_ns FROM collectives ORDER BY seq")
    assert [tuple(row.values()) for row in found] == [
        ("hcom_allReduce_", n, 10 + 10_000 * n, 100, 100) for n in range(3)
    ]


def test_kernel_marks_nest_and_are_named():
    def mark(tick, value):
        line = b"[info] [%d] (PC: 0x1) SCALAR : (Binary: 0x2) (ID: 7) MOV_SPR_XN  SPR:COND, XN:X6=%#x,"
        return line % (tick, value)

    lines = [
        mark(10, 0x80008002),
        mark(20, 0x80008002),
        mark(30, 0xC0008002),
        mark(40, 0xC0008002),
        mark(50, 0x80008301),
    ]
    found = [(m.name, m.depth, m.start_tick, m.end_tick) for m in kernel_marks(lines)]
    assert found == [("MatMul_CALC", 0, 10, 40), ("MatMul_CALC", 1, 20, 30), ("SoftMax", 0, 50, None)]


def test_torch_npus_list_of_groups_maps_a_peer_that_was_not_captured(tmp_path):
    simulate(Job(devices=2, steps=2, missing_ranks=frozenset({2})), tmp_path / "prof")
    [worker] = (tmp_path / "prof/node0").glob("*_1000_*")
    (worker / "profiler_metadata.json").write_text(
        json.dumps({"parallel_group_info": {"dp_0": {"global_ranks": [0, 2]}}})
    )
    links = Imported(tmp_path, tmp_path / "prof").rows(
        "SELECT src_rank, dst_rank, link FROM links WHERE src_rank = 0 OR src_rank IS NULL ORDER BY ALL"
    )
    assert [tuple(link.values()) for link in links] == [(0, 1, "HCCS"), (0, 2, "ROCE"), (None, 3, "HCCS")]
