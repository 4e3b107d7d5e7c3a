"""The real disk's syncs, and opening what someone else made."""

import errno
import os

import pytest

from msprof_agent.disk.files import Disk, SyncFailed
from msprof_agent.disk.listing import Folders, open_below


def written(disk, count):
    paths = [disk.root / "a/b" / str(number) for number in range(count)]
    for path in paths:
        disk.write(path, 0, b"x")
    return paths


@pytest.mark.parametrize("count", [1, 50])
def test_a_sync_reaches_every_file_and_every_folder_up_to_the_root(tmp_path, monkeypatch, count):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    paths = written(Disk(tmp_path), count)
    Disk(tmp_path).sync(paths)
    expected = [*paths, tmp_path / "a/b", tmp_path / "a", tmp_path]
    assert sorted(synced) == sorted(path.stat().st_ino for path in expected)


@pytest.mark.parametrize("count", [1, 50])
def test_one_failed_sync_fails_the_whole(tmp_path, monkeypatch, count):
    paths = written(Disk(tmp_path), count)

    def fail_for_the_last(descriptor):
        if os.fstat(descriptor).st_ino == paths[-1].stat().st_ino:
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_for_the_last)
    with pytest.raises(SyncFailed, match=f"cannot sync {paths[-1]}"):
        Disk(tmp_path).sync(paths)


@pytest.mark.parametrize("path", ["link/file", "real/link", "real/pipe", "real"])
def test_only_a_regular_file_that_no_link_leads_to_is_opened(tmp_path, path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/file").write_bytes(b"x")
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real/link").symlink_to("file")
    os.mkfifo(tmp_path / "real/pipe")
    with open_below(tmp_path, "real/file") as descriptor:
        assert os.read(descriptor, 9) == b"x"
    with pytest.raises(OSError), open_below(tmp_path, path):
        pass


def test_any_number_of_folders_takes_few_descriptors_and_leaves_none_open(tmp_path):
    def open_here():
        links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
        return sum(link.startswith(str(tmp_path)) for link in links)

    with Folders(tmp_path) as folders:
        for number in range(200):
            (tmp_path / f"{number}/inner").mkdir(parents=True)
            folder, name = folders.locate(f"{number}/inner/file")
            assert (os.fstat(folder).st_ino, name) == ((tmp_path / f"{number}/inner").stat().st_ino, "file")
        assert 0 < open_here() < 70
    assert open_here() == 0
