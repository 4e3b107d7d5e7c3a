"""Import, rebuilds, queries and their limits."""

import io
import json
import resource
import shutil
import tarfile
import zipfile

import pytest
from msgspec.structs import replace

from msprof_agent.errors import Error
from msprof_agent.protocol.requests import Query
from msprof_agent.readers.raw import run
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.run import simulate
from msprof_agent.store.layout import Store
from tests.support.cluster import cli, plant
from tests.support.stores import Imported, finished_run, steps

RUN = finished_run({"Framework.step_info.0.slice_0": steps(10)})


def test_folders_and_archives_at_any_depth_store_a_run_once(tmp_path):
    plant(RUN, tmp_path / "plain/a/b")
    (tmp_path / "packed/deep").mkdir(parents=True)
    for format in ("gztar", "zip"):
        shutil.make_archive(str(tmp_path / "packed/deep/runs"), format, tmp_path / "plain")
    first = Imported(tmp_path, tmp_path / "packed")
    again = Imported(
        tmp_path, tmp_path / "plain", tmp_path / "plain/a/b/PROF_1", tmp_path / "packed/deep/runs.zip"
    )
    assert [(store.result.runs, store.result.known_runs) for store in (first, again)] == [(1, 1), (0, 3)]
    assert (again.status.verdict, again.column("SELECT count(*) FROM ge_step")) == ("complete", [10])


def test_another_run_of_the_same_name_is_kept_apart_and_a_grown_one_is_continued(tmp_path):
    plant({"JOB1/Framework.step_info.0.slice_0": steps(5)}, tmp_path / "a")
    plant({"JOB1/Framework.step_info.0.slice_0": steps(5, 50)}, tmp_path / "b")
    Imported(tmp_path, tmp_path / "a", tmp_path / "b")
    plant({"JOB1/Framework.step_info.0.slice_0": steps(2, 5)}, tmp_path / "a")
    assert Imported(tmp_path, tmp_path / "a").column("SELECT cur_iter_num FROM ge_step ORDER BY 1") == [
        *range(7),
        *range(50, 55),
    ]


@pytest.mark.parametrize("given", ["worker{}", "worker{}/PROF_1"])
def test_workers_given_one_by_one_keep_their_ranks_even_if_their_files_are_identical(tmp_path, given):
    for rank in (4, 9):
        plant(RUN | {f"profiler_info_{rank}.json": b"{}"}, tmp_path / f"worker{rank}")
    store = Imported(tmp_path, *(tmp_path / given.format(rank) for rank in (4, 9, 4)))
    assert (store.column("SELECT rank FROM ranks"), store.status.records) == ([4, 9], 20)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"data/Framework.step_info.0.slice_0.done": b""}, "cut"),
        ({"data/Framework.step_info.0.slice_0.done": b"filesize:9999"}, "incomplete"),
        ({"data/Framework.step_info.0.slice_2": steps(1)}, "incomplete"),
    ],
)
def test_an_import_has_an_honest_verdict(tmp_path, change, verdict):
    plant(RUN | {f"PROF_1/device_0/{name}": data for name, data in change.items()}, tmp_path / "prof")
    assert Imported(tmp_path, tmp_path / "prof").status.verdict == verdict


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7,) * 2)


def test_archives_that_escape_are_too_big_or_are_cut_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "escape.zip", "w") as archive:
        archive.writestr("../../PROF_1/x.slice_0", b"x")
    with tarfile.open(tmp_path / "absolute.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo(f"{tmp_path}/x.slice_0"), io.BytesIO())
    with (
        zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("PROF_1/x.slice_0", "w") as file,
    ):
        for _ in range(300):
            file.write(bytes(10**6))
    plant(finished_run({"Framework.step_info.0.slice_0": steps(9000)}), tmp_path / "prof")
    whole = shutil.make_archive(str(tmp_path / "whole"), "gztar", tmp_path / "prof")
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / whole).read_bytes()[:9000])
    causes = {
        "escape.zip": "escapes its folder",
        "absolute.tar.gz": "escapes its folder",
        "bomb.zip": "past its limit",
        "cut.tar.gz": "not a whole",
    }
    for name, cause in causes.items():
        shown = cli(
            "import", "c", tmp_path / name, "--store", tmp_path / "store", status=1, preexec_fn=capped
        ).stderr
        assert name in shown
        assert cause in shown
    assert not list(tmp_path.rglob("x.slice_0")) + Store.open(tmp_path / "store").captures()


def test_links_in_an_archive_are_left_out(tmp_path):
    plant(RUN, tmp_path / "prof")
    (tmp_path / "secret").write_bytes(steps(3))
    (tmp_path / "prof/PROF_1/device_0/data/Framework.step_info.0.slice_1").symlink_to(tmp_path / "secret")
    archive = shutil.make_archive(str(tmp_path / "linked"), "gztar", tmp_path / "prof")
    assert Imported(tmp_path, tmp_path / archive).status.records == 10


def test_tables_are_rebuilt_when_the_decoder_is_newer_or_they_are_gone(tmp_path):
    plant(RUN, tmp_path / "prof")
    store = Imported(tmp_path, tmp_path / "prof")
    [manifest] = store.root.rglob("manifest.json")
    count = Query("SELECT count(*) AS n FROM ge_step", "json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"decoder": 0, "parts": []}))
    assert store.service.query("c", count) == b'[{"n":10}]'
    for part in manifest.parent.glob("*.parquet"):
        part.unlink()
    assert store.service.query("c", count) == b'[{"n":10}]'
    cli("rebuild", "c", "--store", store.root)
    assert store.service.query("c", count) == b'[{"n":10}]'


def test_a_run_that_breaks_the_decoder_does_not_stop_the_others(tmp_path, monkeypatch):
    real = run.RunPass.decode
    monkeypatch.setattr(
        run.RunPass,
        "decode",
        lambda self: real(self) if self._folder.name == "PROF_1" else [real(self), 1 / 0],
    )
    plant(RUN | finished_run({"Framework.step_info.0.slice_0": steps(3)}, "PROF_2"), tmp_path / "prof")
    store = Imported(tmp_path, tmp_path / "prof")
    assert store.column("SELECT count(*) FROM ge_step") == [10]
    assert [found.source for found in store.status.undecoded if "decoder failed" in found.cause] == [
        "import/PROF_2"
    ]


@pytest.fixture(scope="module")
def queried(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's a [store]*")
    plant(RUN, folder / "prof")
    Imported(folder, folder / "prof", name="other")
    return Imported(folder, folder / "prof", query_memory=200 * 10**6, query_rows=1000)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM read_text('{root}/format.json')", "no files"),
        ("SELECT * FROM '{other}'", "no files"),
        ("SELECT * FROM glob('{root}/*')", "no files"),
        ("COPY ranks TO '{root}/out.csv'", "one SELECT"),
        ("ATTACH '{root}/new.db'", "one SELECT"),
        ("SET enable_external_access = true", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("", "one SELECT"),
        ("SELECT * FROM rank", "the tables are ranks, "),
        ("SELEKT 1", "syntax error"),
        ("SELECT * FROM range(10000000000)", "limit of 1,000 rows"),
        ("SELECT list(range) FROM range(1000000000)", "limit of 200.0 MB"),
        ("SELECT repeat('x', 2000000000)", "limit of 200.0 MB"),
    ],
)
def test_a_query_reads_its_tables_and_nothing_else_within_limits(queried, sql, message):
    other = next((queried.root / "captures/other").rglob("*.parquet"))
    paths = {
        name: str(path).replace("'", "''") for name, path in {"root": queried.root, "other": other}.items()
    }
    with pytest.raises(Error, match=message):
        queried.service.query("c", Query(sql.format(**paths)))


def test_a_query_is_ended_at_its_time_limit(queried, monkeypatch):
    monkeypatch.setattr(queried.service, "settings", replace(queried.service.settings, query_time=0.5))
    with pytest.raises(Error, match=r"limit of 0\.5 s"):
        queried.service.query("c", Query("SELECT count(*) FROM range(10000000000000) WHERE hash(range) = 1"))


def test_every_table_can_be_listed_and_read(queried):
    listed = {row["name"] for row in json.loads(queried.service.query("c", Query("show tables", "json")))}
    assert listed >= {
        "ranks",
        "api_calls",
        "tasks",
        "hccl_tasks",
        "planes",
        "collectives",
        "links",
        "kernel_marks",
        "aicpu",
    }
    assert (
        queried.service.query("c", Query('select COUNT(*) n from "GE_STEP" a, Ranks b', "json"))
        == b'[{"n":10}]'
    )


def test_cells_that_a_spreadsheet_would_run_stay_text(queried):
    sql = """SELECT '=1+1' AS "@head", '-x' AS b, -5 AS c, 'a,"b' AS d, NULL AS e, sum(2) AS f"""
    assert (
        queried.service.query("c", Query(sql, "csv")) == b'\'@head,b,c,d,e,f\r\n\'=1+1,\'-x,-5,"a,""b",,2\r\n'
    )


def test_a_terminal_is_sent_no_control_characters(queried):
    assert (
        cli("query", "c", "SELECT chr(27) || '[2J' AS name", "--store", queried.root).stdout
        == "name\n\\x1b[2J\n"
    )


def test_a_variable_can_name_the_store(tmp_path):
    simulate(Job(nodes=1, devices=2, steps=2), tmp_path / "prof")
    variables = {"MSPROF_AGENT_STORE": str(tmp_path / "store")}
    cli("import", "c", tmp_path / "prof", env=variables)
    assert "c  " in cli("captures", env=variables).stdout
    cli("delete", "c", env=variables)
    assert json.loads(cli("captures", "--json", env=variables).stdout) == []
