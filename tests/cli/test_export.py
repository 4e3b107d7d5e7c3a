"""Parquet exports, opened by the programs that they are for, and the choice of a job in every format."""

import json

import pytest
from click.testing import CliRunner

from msprof_agent.cli.export import command
from msprof_agent.errors import UsageError
from msprof_agent.protocol.requests import Export
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.run import simulate
from tests.support.needs import lacking
from tests.support.stores import Imported


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Two jobs: one of two ranks with torch_npu's own records, and one of three."""
    folder = tmp_path_factory.mktemp("exports")
    simulate(Job(nodes=1, devices=2, steps=2, framework=True), folder / "prof/a")
    simulate(Job(nodes=1, devices=3, steps=2, host_prefix="other", group_prefix="other"), folder / "prof/b")
    return Imported(folder, folder / "prof")


def export(store, *arguments):
    arguments = ["c", "--store", store.root, *arguments]
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def job_of(store, ranks):
    [name] = store.column(f"SELECT job FROM jobs WHERE ranks = {ranks}")
    return name


def test_a_jobs_parquet_opens_in_pandas_and_holds_only_that_job(store, tmp_path):
    import pandas

    export(store, "--format", "parquet", "--job", job_of(store, 2), "--out", tmp_path)
    frames = {path.stem: pandas.read_parquet(path) for path in tmp_path.iterdir()}
    assert {"step_times", "host_ops", "launches", "memory", "memory_holders"} <= frames.keys()
    assert set(frames["collectives"]["job"]) == {job_of(store, 2)}
    assert set(frames["tasks"]["run"]) == set(frames["ranks"]["run"])
    assert len(frames["step_times"]) == 2 * 2


def test_without_a_job_every_job_is_exported_apart(store, tmp_path):
    store.service.export("c", Export("ascend"), tmp_path / "out")
    assert sorted(len(list(job.iterdir())) for job in (tmp_path / "out").iterdir()) == [2, 3]
    store.service.export("c", Export("trace"), tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events}) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--format", "parquet", "--job", "nobody"], "no job named"),
        (["--format", "raw", "--job", "any"], "leave out --job"),
        (["--format", "ascend", "--ranks", "1"], "are for --format trace"),
    ],
)
def test_wrong_usage_names_the_fix(store, tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        export(store, *arguments, "--out", tmp_path)


def test_a_folder_that_holds_something_is_not_written_into(store):
    with pytest.raises(UsageError, match="not an empty folder"):
        export(store, "--format", "raw", "--out", store.root)


def test_clickhouse_reads_the_stores_own_parquet_in_place(store):
    try:
        import chdb
    except ImportError:
        lacking("chdb is not installed")
    tables = f"{store.root}/captures/c/nodes/*/tables"
    theirs = chdb.query(
        f"""SELECT name, count(), sum(end_ns - start_ns), toString(any(name_hash))
            FROM file('{tables}/rank_tasks.*.parquet') t
            JOIN (SELECT DISTINCT hash, name FROM file('{tables}/names.*.parquet')) n ON name_hash = hash
            GROUP BY name ORDER BY name
            SETTINGS output_format_json_quote_64bit_integers = 0""",
        "JSONCompact",
    )
    ours = store.rows(
        "SELECT name, count(*), sum(end_ns - start_ns) FROM hccl_tasks GROUP BY name ORDER BY name"
    )
    rows = json.loads(str(theirs))["data"]
    assert [row[:3] for row in rows] == [list(row.values()) for row in ours]
    assert rows[2][::3] == ["Notify_Wait", str(12341183500839242503 - 2**64)]
