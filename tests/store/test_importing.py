"""Whatever an import is given is stored once or named, and a failed import leaves nothing."""

import errno
import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
import zstandard

from msprof_agent.disk.uploads import pack_upload
from msprof_agent.errors import Error
from msprof_agent.store.importing import import_runs
from msprof_agent.store.layout import Store
from msprof_agent.store.status import read_status
from tests.support.cluster import plant, tree
from tests.support.runs import STREAM, database, launcher_run, stated_run
from tests.support.stores import steps

FIRST = stated_run("PROF_1", "n0", records=10)
SECOND = stated_run("PROF_2", "n1", records=300, first=100)
SLICE = f"PROF_1/device_0/data/{STREAM}0"


def tar(files, compression=""):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 4]) + content[at:][1:]


class Importer:
    """It imports what lies in `folder`, directly or as an aggregator would from an upload."""

    def __init__(self, tmp_path, is_upload):
        self.folder = tmp_path / "given"
        self.folder.mkdir()
        self.store = Store.open(tmp_path / "store", create=True)
        self._upload = tmp_path / "upload" if is_upload else None

    def __call__(self, files=None, *paths, progress=lambda _: None):
        plant(files or {}, self.folder)
        paths = [self.folder / path for path in paths or [""]]
        if self._upload:
            with self._upload.open("wb") as file:
                pack_upload(paths, file)
            paths = [self._upload]
        self.result = import_runs(self.store, "c", paths, progress)
        self.status = read_status(self.store, "c")
        return self.status.verdict, self.status.records

    @property
    def places(self):
        return [problem.source.removeprefix(f"{self.folder}/") for problem in self.status.problems]


@pytest.fixture(params=["local", "upload"])
def imported(tmp_path, request):
    return Importer(tmp_path, request.param == "upload")


ARCHIVES = {
    "b.tar": tar(SECOND),
    "b.TGZ": tar(SECOND, "gz"),
    "b.tar.xz": tar(SECOND, "xz"),
    "b.tar.bz2": tar(SECOND, "bz2"),
    "b.tar.zst": zstandard.compress(tar(SECOND)),
    "windows.zip": zipped({name.replace("/", "\\"): data for name, data in SECOND.items()}),
    "mac.zip": zipped(SECOND | {"__MACOSX/{}/._{}".format(*name.rsplit("/", 1)): b"fork" for name in SECOND}),
    "mac.tgz": tar(SECOND | {"{}/._{}".format(*name.rsplit("/", 1)): b"fork" for name in SECOND}, "gz"),
    "bare.tgz": tar({name.replace("PROF_2", "."): data for name, data in SECOND.items()}, "gz"),
    "nested.zip": zipped({"nodes/n1.tgz": tar(SECOND, "gz")}),
    "nested.tar": tar({"n1.zip": zipped(SECOND)}),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_archives_as_people_make_them_simply_work(imported, name):
    assert imported({"a.tgz": tar(FIRST, "gz"), name: ARCHIVES[name]}) == ("complete", 310)
    assert imported.status.bytes == sum(map(len, (FIRST | SECOND).values()))


BAD_ARCHIVES = {
    "cut-in-a-header.tar": tar(SECOND)[:1100],
    "cut-between-files.tar": tar(SECOND)[:2048],
    "bad-header.tar": flipped(tar(SECOND), 1030),
    "bad-checksum.tgz": flipped(tar(SECOND, "gz"), -6),
    "flipped.tgz": flipped(tar(SECOND, "gz"), 900),
    "no-trailer.tgz": tar(SECOND, "gz")[:-4],
    "flipped.zip": flipped(zipped(SECOND), 2000),
    "cut.zip": zipped(SECOND)[:5000],
    "cut.tar.zst": zstandard.compress(tar(SECOND))[:500],
    "empty.tgz": b"",
    "escaping.zip": zipped({"../x": b""}),
    "file-and-folder.zip": zipped({"x": b"", "x/y": b""}),
    "other.7z": b"7z",
    "split.tar.gz.aa": b"",
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_a_bad_archive_is_named_and_harms_only_itself(imported, name):
    assert imported(FIRST | {name: BAD_ARCHIVES[name]}) == ("incomplete", 10)
    assert imported.places == [name]


def test_archives_nest_four_deep_and_the_fifth_is_named(imported):
    inner = zipped(SECOND)
    for level in range(4):
        inner = zipped({f"{level}.zip": inner} | (FIRST if level == 0 else {}))
    assert imported({"outer.zip": inner}) == ("incomplete", 10)
    assert imported.places == ["outer.zip/3.zip/2.zip/1.zip/0.zip"]


def test_importing_a_mended_archive_from_the_same_place_mends_the_verdict(imported):
    imported(FIRST | {"b.tar": tar(SECOND)[:1100]})
    assert imported({"b.tar": tar(SECOND)[1100:]}, "b.tar") == ("complete", 310)


def test_an_archive_with_no_run_and_a_checkpoint_do_not_spoil_the_verdict(imported):
    assert imported(FIRST | {"code.zip": zipped({"a.py": b""}), "best.pth.tar": b"pickle"}) == (
        "complete",
        10,
    )
    assert imported.result.skipped == [f"{imported.folder}/code.zip: it holds no run"]


def test_hard_links_in_a_tar_are_files_and_a_link_out_of_it_is_named(imported, tmp_path):
    plant(FIRST, tmp_path / "packed")
    os.link(tmp_path / "packed" / SLICE, tmp_path / "packed/A-first-in-the-tar")
    (tmp_path / "packed/latest").symlink_to("PROF_1")
    (tmp_path / "packed/node1").symlink_to("../elsewhere")
    shutil.make_archive(str(imported.folder / "a"), "tar", tmp_path / "packed")
    assert (imported(), imported.places) == (("incomplete", 10), ["a.tar/node1"])


def test_a_linked_folder_is_followed_once_and_a_broken_link_is_named(imported, tmp_path):
    plant(SECOND, tmp_path / "elsewhere")
    (imported.folder / "node1").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(imported.folder)
    assert imported(FIRST) == ("complete", 310)
    (imported.folder / "node2").symlink_to(tmp_path / "unmounted")
    assert (imported(), imported.places) == (("incomplete", 310), ["node2"])


def test_an_unreadable_folder_is_named(imported, monkeypatch):
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("given/PROF_2"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert (imported(FIRST | SECOND), imported.places) == (("incomplete", 10), ["PROF_2"])


@pytest.mark.parametrize("gone", [0, 1, 2])
def test_a_slice_that_is_gone_is_named_until_a_whole_copy_is_imported(imported, gone):
    files = stated_run(slices=[steps(2), steps(2, 2), steps(2, 4)])
    name = f"PROF_1/device_0/data/{STREAM}{gone}"
    assert imported({path: data for path, data in files.items() if path != name}) == ("incomplete", 4)
    assert imported.places == [f"import/{name}"]
    assert imported({name: files[name]}) == ("complete", 6)


def test_a_launcher_is_a_problem_until_a_worker_of_its_node_joins_it(imported):
    assert (imported(launcher_run()), imported.places) == (("incomplete", 0), ["import/PROF_launcher"])
    assert imported(FIRST) == ("complete", 10)


def test_a_run_with_no_data_files_is_named(imported):
    assert imported(FIRST | stated_run("PROF_2", pid=2, slices=[])) == ("incomplete", 10)
    assert imported.places == ["import/PROF_2"]


def test_copies_of_a_run_count_once_under_any_name_and_the_fullest_wins(imported):
    early = stated_run("a-early", records=4, ended=False)
    assert imported(early) == ("cut", 4)
    assert imported(stated_run("b/renamed") | stated_run("c-early", records=6, ended=False)) == (
        "complete",
        10,
    )
    assert (imported.result.runs, imported.result.known_runs) == (0, 3)


def test_a_copy_that_differs_deep_inside_is_named(imported):
    files = stated_run(records=4000)
    copy = {
        path.replace("PROF_1", "copy"): data
        for path, data in (files | {SLICE: flipped(files[SLICE], 100_000)}).items()
    }
    assert (imported(files | copy), imported.places) == (("incomplete", 4000), [f"import/{SLICE}"])


def test_any_host_name_is_a_node_of_its_own(imported):
    imported(stated_run("a", "训练一") | stated_run("b", "训练二") | stated_run("c", "узел"))
    assert [node.node for node in imported.status.nodes] == ["узел", "训练一", "训练二"]


def test_a_database_counts_once_whether_it_comes_with_its_run_its_worker_or_alone(imported, tmp_path):
    content = database(tmp_path, "n0")
    inside = "ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_0.db"
    files = {f"raw/{inside}": content, f"parsed/{inside}": content, "ascend_pytorch_profiler_0.db": content}
    assert imported(stated_run("raw/PROF_1") | files) == ("complete", 10)
    assert (imported.result.runs, imported.result.known_runs) == (1, 2)
    assert tree(imported.store.node("c", "n0").raw)[f"import/raw/{inside}"] == content


def test_a_database_of_any_name_is_taken_when_it_is_given_and_belongs_to_its_host(imported, tmp_path):
    assert imported({"rank3.db": database(tmp_path, "n7")}, "rank3.db") == ("complete", 0)
    assert [*tree(imported.store.node("c", "n7").raw)] == ["import/rank3/ASCEND_PROFILER_OUTPUT/rank3.db"]


def test_a_clusters_database_is_left_and_listed_when_it_is_given_beside_its_runs(imported):
    imported(
        FIRST | {"cluster_analysis_output/cluster_analysis.db": b"x"}, "PROF_1", "cluster_analysis_output"
    )
    assert (imported.result.runs, len(imported.result.skipped)) == (1, 1)


def interrupt(text):
    if text.startswith("copying run 2"):
        raise KeyboardInterrupt


def test_an_interrupted_import_leaves_no_capture(imported):
    with pytest.raises(KeyboardInterrupt):
        imported(FIRST | SECOND, progress=interrupt)
    assert imported.store.captures() == []


KILLED_IMPORT = """
import os, sys
from pathlib import Path
from msprof_agent.store import importing, layout, mirror
checkpoint = mirror.Mirror.checkpoint
mirror.Mirror.checkpoint = lambda self: [checkpoint(self), os._exit(9)]
importing.import_runs(layout.Store.open(Path(sys.argv[1])), "c", [Path(sys.argv[2])], print)
"""


def test_the_next_import_takes_back_one_that_was_killed(tmp_path):
    imported = Importer(tmp_path, is_upload=False)
    imported(early := stated_run(records=4, ended=False))
    plant(FIRST | SECOND, tmp_path / "killed")
    killed = subprocess.run([sys.executable, "-c", KILLED_IMPORT, imported.store.root, tmp_path / "killed"])
    assert killed.returncode == 9
    assert read_status(imported.store, "c").problems[0].cause == "an import was interrupted"
    assert imported() == ("cut", 4)
    assert imported.store.own_nodes("c") == ["n0"]
    assert tree(imported.store.node("c", "n0").raw / "import") == early


def test_an_import_of_nothing_says_why_and_makes_no_capture(imported):
    with pytest.raises(
        Error, match=r"a\.tgz: it is not a whole zip or tar archive .*; copy or pack it again"
    ):
        imported({"a.tgz": BAD_ARCHIVES["flipped.tgz"]})
    assert imported.store.captures() == []
