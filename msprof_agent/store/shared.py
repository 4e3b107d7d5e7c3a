"""A store that several aggregators share, on S3 or a shared file system.

Each keeps its own disk, uploads its own nodes, and copies the others' tables. No two write one object.

    format.json
    captures/<capture>/<node>/<aggregator>/{raw,tables}/...
    index/<capture>/<node>/<aggregator>@<serial>     what is there; written last. Node `all` is the plan.
    deleted/<capture>@<serial>
"""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from pyarrow import fs

from msprof_agent.disk.files import Damaged
from msprof_agent.disk.folders import FORMAT_FILE, VERSIONS, Format
from msprof_agent.errors import Error, UsageError
from msprof_agent.protocol.ledger import Ledger, Summary
from msprof_agent.protocol.names import EVERY_NODE, check_name, is_name, is_source_name
from msprof_agent.protocol.verdict import Plan
from msprof_agent.store.checking import has_damaged_tables
from msprof_agent.store.layout import PLAN_FILE, NodeFolder, Store
from msprof_agent.store.manifest import DecoderState, Manifest
from msprof_agent.store.tables import RETIRED_SECONDS, sweep

_ANNOUNCEMENT = re.compile(r"index/([^/]+)/([^/]+)/([^/]+)@[0-9]{1,20}")
_DELETION = re.compile(r"deleted/([^/]+)@([0-9]{1,20})")


class Published(msgspec.Struct):
    """The content of one file in the index: either a plan, or all about one node."""

    plan: Plan | None = None
    summary: Summary | None = None
    manifest: Manifest | None = None
    raw: dict[str, tuple[int, int]] = {}
    """The length and checksum of each uploaded file."""
    retired: dict[str, float] = {}
    addressed: list[str] = []
    """The nodes that the start named. They are passed on only where no aggregator saw the start."""


class SharedStore:
    """One aggregator's dealings with the shared store. Files there that it does not know are ignored."""

    def __init__(self, store: Store, url: str, name: str) -> None:
        self._store = store
        self._name = name
        try:
            self._files, self._root = fs.FileSystem.from_uri(url)
        except ValueError as error:
            raise UsageError(f"shared_store: {error}; give an absolute path or an s3:// URL") from None
        self._local = fs.LocalFileSystem()
        self._copied: dict[str, Path] = {}
        """The files of the index that have been acted on, each with a local file that resulted."""

    def claim(self) -> None:
        if self._files.get_file_info(f"{self._root}/{FORMAT_FILE}").type == fs.FileType.NotFound:
            self._put(FORMAT_FILE, Format("shared", VERSIONS["shared"]))
        try:
            found = msgspec.json.decode(self._get(FORMAT_FILE), type=Format)
        except ValueError as error:
            raise Damaged(Path(self._root, FORMAT_FILE), str(error)) from None
        if found.kind != "shared" or found.version > VERSIONS["shared"]:
            raise Error(f"{self._root} has {found.kind} format {found.version}; upgrade, or choose another")

    def push(self, capture: str, node: str) -> None:
        """A node shows as closed to the others only when all its files are there."""
        if node == EVERY_NODE:
            if plan := self._store.own_plan(capture):
                self._announce(capture, node, Published(plan=plan))
            return
        folder = self._store.node(capture, node)
        remote = f"captures/{capture}/{node}/{self._name}"
        summary = folder.summary()
        manifest = folder.manifest()
        ledger = folder.disk.load(folder.ledger_file, Ledger, disposable=True)
        old = self._published(capture, node, self._name)
        if summary is None or (old.summary, old.manifest) == (summary, manifest):
            return
        new = Published(None, summary, manifest, dict(old.raw))
        if self._store.own_plan(capture) is None:
            new.addressed = self._store.addressed(capture)
        for name, source in ledger.sources.items() if ledger else ():
            state = source.size, source.crc if source.intact else -1
            is_due = (source.intact or summary.closed) and new.raw.get(name) != state
            if is_due and (folder.raw / name).exists():
                self._upload(folder.raw / name, f"{remote}/raw/{name}")
                new.raw[name] = state
        if has_damaged_tables(folder):
            return  # The next query makes them again.
        before = _files_of(old.manifest)
        after = _files_of(manifest)
        for file in after - before:
            self._upload(folder.tables / file, f"{remote}/tables/{file}")
        retired = old.retired | dict.fromkeys(before - after, time.time())
        new.retired = {
            file: since
            for file, since in retired.items()
            if time.time() - since < RETIRED_SECONDS and not summary.closed
        }
        self._announce(capture, node, new)
        for file in retired.keys() - new.retired.keys():
            self._remove(f"{remote}/tables/{file}")

    def pull(self) -> set[str]:
        """Copy what the others have announced since the last time. The answer is the captures changed."""
        listed = [match for path in self._list("index") if (match := _ANNOUNCEMENT.fullmatch(path))]
        latest = {match.groups(): match[0] for match in listed if all(map(is_name, match.groups()))}
        self._copied = {path: self._copied[path] for path in latest.values() if path in self._copied}
        changed = set()
        for (capture, node, peer), path in latest.items():
            if peer == self._name or (path in self._copied and self._copied[path].exists()):
                continue
            # One that is being written, or was replaced just now, is read the next time.
            with suppress(FileNotFoundError, ValueError, UsageError):
                published = msgspec.json.decode(self._get(path), type=Published)
                if published.plan or published.summary:
                    self._copied[path] = self._copy(capture, node, peer, published)
                    changed.add(capture)
        return changed

    def fetch_raw(self, capture: str, folder: NodeFolder) -> Iterator[tuple[str, str]]:
        """The name of each raw file that a peer holds for a node, and where `download` finds it."""
        node = folder.path.name
        peer = str(folder.peer)
        for name in filter(is_source_name, self._published(capture, node, peer).raw):
            yield name, f"captures/{capture}/{node}/{peer}/raw/{name}"

    def download(self, remote: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        fs.copy_files(
            f"{self._root}/{remote}",
            str(target),
            source_filesystem=self._files,
            destination_filesystem=self._local,
        )

    def delete(self, capture: str) -> None:
        self._put(f"deleted/{capture}@{time.time_ns()}", {})
        for folder in ("index", "captures"):
            with suppress(FileNotFoundError):
                self._files.delete_dir(f"{self._root}/{folder}/{capture}")

    def deleted(self) -> dict[str, float]:
        """When each capture was last deleted."""
        matches = filter(None, map(_DELETION.fullmatch, self._list("deleted")))
        return {match[1]: int(match[2]) / 1e9 for match in matches}

    def _copy(self, capture: str, node: str, peer: str, published: Published) -> Path:
        """Copy what an announcement lists. The answer is a file whose loss means copying it again."""
        if published.addressed:
            self._store.save_addressed(capture, published.addressed, peer)
        if published.plan:
            self._store.save_plan(capture, published.plan, peer)
            return self._store.folder(capture, peer) / PLAN_FILE
        folder = self._store.node(capture, node, peer)
        old = folder.disk.load(folder.manifest_file, DecoderState, disposable=True)
        listed = _files_of(published.manifest)
        new = listed - _files_of(old)
        for file in map(check_name, new):
            self.download(f"captures/{capture}/{node}/{peer}/tables/{file}", folder.tables / file)
        folder.disk.sync(folder.tables / file for file in new)
        if published.manifest:
            retired = sweep(folder, listed, old.retired if old else {})
            state = DecoderState(**msgspec.structs.asdict(published.manifest), retired=retired)
            folder.disk.save(folder.manifest_file, state)
        folder.disk.save(folder.summary_file, published.summary)
        return folder.manifest_file if published.manifest else folder.summary_file

    def _announcements(self, capture: str, node: str, aggregator: str) -> list[str]:
        matches = filter(None, map(_ANNOUNCEMENT.fullmatch, self._list(f"index/{capture}/{node}")))
        return [match[0] for match in matches if match[3] == aggregator]

    def _published(self, capture: str, node: str, aggregator: str) -> Published:
        for path in reversed(self._announcements(capture, node, aggregator)):
            with suppress(ValueError):
                return msgspec.json.decode(self._get(path), type=Published)
        return Published()

    def _announce(self, capture: str, node: str, published: Published) -> None:
        older = self._announcements(capture, node, self._name)
        serial = max([time.time_ns(), *(int(path.rpartition("@")[2]) + 1 for path in older)])
        self._put(f"index/{capture}/{node}/{self._name}@{serial}", published)
        for path in older:
            self._remove(path)

    def _list(self, folder: str) -> list[str]:
        found = self._files.get_file_info(fs.FileSelector(f"{self._root}/{folder}", True, True))
        return sorted(info.path[len(self._root) + 1 :] for info in found if info.is_file)

    def _get(self, path: str) -> bytes:
        with self._files.open_input_stream(f"{self._root}/{path}", compression=None) as stream:
            return bytes(stream.read())

    def _put(self, path: str, value: object) -> None:
        with self._files.open_output_stream(self._prepared(path), compression=None) as stream:
            stream.write(msgspec.json.encode(value))

    def _upload(self, file: Path, path: str) -> None:
        fs.copy_files(
            str(file), self._prepared(path), source_filesystem=self._local, destination_filesystem=self._files
        )

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(f"{self._root}/{path}")

    def _prepared(self, path: str) -> str:
        if self._files.type_name == "local":
            self._files.create_dir(f"{self._root}/{path}".rpartition("/")[0])
        return f"{self._root}/{path}"


def _files_of(manifest: Manifest | None) -> set[str]:
    return {part.file for part in manifest.parts} if manifest else set()
