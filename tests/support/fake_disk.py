"""A disk in memory that fails as real ones do."""

import errno
from pathlib import Path

from msprof_agent.disk.files import Disk, SyncFailed


class Crash(BaseException):
    """The process dies here."""


class FakeDisk(Disk):
    """`files` is what a reader sees, and `durable` what is sure to survive a power cut."""

    def __init__(self, random):
        super().__init__(Path("/fake"))
        self.random = random
        self.files = {}
        self.durable = {}
        self.dirty = {}
        """Each file's writes since its last sync."""
        self.fuse = None
        """Changes left before the process dies in one."""
        self.full = False
        self.sync_fails = False
        self.skips_sync_of = None
        """A part of the paths whose syncs do nothing, to show that the tests would notice."""

    def names(self, folder):
        prefix = f"{folder}/"
        return sorted(
            {path[len(prefix) :].partition("/")[0] for path in list(self.files) if path.startswith(prefix)}
        )

    def folders(self, parent):
        return [name for name in self.names(parent) if f"{parent}/{name}" not in self.files]

    def size(self, path):
        return len(self.files[str(path)]) if str(path) in self.files else None

    def modified(self, path):
        return 0

    def content(self, path):
        return self.files.get(str(path))

    def read(self, path, offset, size):
        if str(path) not in self.files:
            raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
        return self.files[str(path)][offset : offset + size]

    def write(self, path, offset, data):
        dies = self._burn()
        if dies or self.full:
            data = data[: self.random.randint(0, len(data))]
        self.files[str(path)] = _patched(self.files.get(str(path), b""), offset, data)
        self.dirty.setdefault(str(path), []).append((offset, data))
        self._fail(dies, self.full)

    def sync(self, paths, *, names=True):
        for path in sorted(map(str, paths)):
            self._fail(self._burn())
            if self.skips_sync_of and self.skips_sync_of in path:
                continue
            writes = self.dirty.pop(path, [])
            if self.sync_fails:
                # As in Linux, the pages stay readable and count as clean, but never reach the disk.
                self.sync_fails = False
                raise SyncFailed(path)
            if path not in self.durable and not names:
                self.dirty[path] = writes
                continue
            self.durable.setdefault(path, b"")
            for offset, data in writes:
                self.durable[path] = _patched(self.durable[path], offset, data)

    def replace(self, path, data, *, durable=True):
        self._fail(self._burn(), self.full)
        self.files[str(path)] = data
        if durable:
            self._fail(self._burn())
            self.durable[str(path)] = data
            self._forget_removed(path.parent)
        self.dirty[str(path)] = [] if durable else [(0, data)]

    def replace_all(self, contents):
        for path, data in contents.items():
            self.replace(path, data)

    def remove(self, path):
        self._fail(self._burn())
        self.files.pop(str(path), None)
        self.dirty.pop(str(path), None)
        # A name that is used again is a new file, so what matters is whether the old one can come back.
        if self.random.random() < 0.7 or path.suffix == ".log":
            self.durable.pop(str(path), None)

    def mend(self):
        self.fuse = None
        self.full = False
        self.sync_fails = False

    def cut_power(self):
        """Each unsynced write is kept, torn or lost, whatever became of the ones before it."""
        survivors = dict(self.durable)
        for path, writes in sorted(self.dirty.items()):
            for offset, data in writes:
                if kept := self.random.choice([0, 0, len(data), self.random.randint(0, len(data))]):
                    survivors[path] = _patched(survivors.get(path, b""), offset, data[:kept])
        self.restore(survivors)

    def restore(self, image):
        self.files = dict(image)
        self.durable = dict(image)
        self.dirty = {}

    def _forget_removed(self, folder):
        for path in [
            path for path in list(self.durable) if path.startswith(f"{folder}/") and path not in self.files
        ]:
            del self.durable[path]

    def _burn(self):
        """Count one change, and say whether the process dies in it."""
        if self.fuse is not None:
            self.fuse -= 1
        return self.fuse == 0

    def _fail(self, dies, full=False):
        if dies:
            raise Crash
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")


def _patched(content, offset, data):
    if not data:
        return content
    return content[:offset].ljust(offset, b"\0") + data + content[offset + len(data) :]
