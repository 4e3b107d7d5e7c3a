"""One aggregator's exchange with the others, through the store that they share.

Each keeps its own disk, and uploads its own nodes. No two write one object. Of the others' nodes it copies
the manifests and the tables that every report reads; `fetching.py` brings the rest when they are asked for.
"""

import re
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from msprof_agent.disk.files import Damaged
from msprof_agent.disk.folders import FORMAT_FILE, VERSIONS, Format
from msprof_agent.errors import Error, UsageError
from msprof_agent.model.reduced import READ_ACROSS_RANKS
from msprof_agent.protocol.ledger import Ledger, Summary
from msprof_agent.protocol.names import EVERY_NODE, is_name, is_source_name
from msprof_agent.protocol.plan import Plan
from msprof_agent.store.bucket import Bucket, folder_of
from msprof_agent.store.checking import has_damaged_tables
from msprof_agent.store.fetching import copy_tables, remember_url
from msprof_agent.store.layout import PLAN_FILE, NodeFolder, Store
from msprof_agent.store.manifest import DecoderState, Manifest
from msprof_agent.store.node_tables import NodeTables
from msprof_agent.store.tables import RETIRED_SECONDS, sweep

_ANNOUNCEMENT = re.compile(r"index/(?P<capture>[^/]+)/(?P<node>[^/]+)/(?P<aggregator>[^/]+)@[0-9]{1,20}")
_DELETION = re.compile(r"deleted/(?P<capture>[^/]+)@(?P<time_ns>[0-9]{1,20})")
_UNSEALED = -1
"""It stands for the checksum of a file that was uploaded without matching a seal."""


class Published(msgspec.Struct):
    """The content of one file in the index: either a plan, or all about one node."""

    plan: Plan | None = None
    summary: Summary | None = None
    manifest: Manifest | None = None
    raw: dict[str, tuple[int, int]] = {}
    """The length and checksum of each uploaded file."""
    retired: dict[str, float] = {}
    """The uploaded tables that are no longer listed, and since when. Another's query may still fetch them."""
    addressed: list[str] = []
    """The nodes that the start named. They are passed on only where no aggregator saw the start."""

    @property
    def table_files(self) -> set[str]:
        return self.manifest.files if self.manifest else set()


class SharedStore:
    """One aggregator's dealings with the shared store. Files there that it does not know are ignored."""

    def __init__(self, store: Store, url: str, name: str) -> None:
        self.bucket = Bucket(url)
        self._store = store
        self._url = url
        self._name = name
        self._copied: dict[str, Path] = {}
        """The files of the index that have been acted on, each with a local file that resulted."""

    def claim(self) -> None:
        """Mark an empty shared store with its format, and refuse one that a later release wrote."""
        if not self.bucket.has(FORMAT_FILE):
            self.bucket.write(FORMAT_FILE, msgspec.json.encode(Format("shared", VERSIONS["shared"])))
        try:
            found = msgspec.json.decode(self.bucket.read(FORMAT_FILE), type=Format)
        except ValueError as error:
            raise Damaged(Path(self.bucket.root, FORMAT_FILE), str(error)) from None
        if found.kind != "shared" or found.version > VERSIONS["shared"]:
            raise Error(
                f"{self.bucket.root} has {found.kind} format {found.version}; upgrade, or choose another"
            )
        remember_url(self._store.disk, self._url)

    def push_plan(self, capture: str) -> None:
        if plan := self._store.own_plan(capture):
            self._announce(capture, EVERY_NODE, Published(plan=plan))

    def push_node(self, capture: str, node: str) -> bool:
        """Upload what is new of a node, and return whether retired tables remain for a later push to delete.

        The announcement is written last, so a node shows as closed only when all its files are there.
        """
        folder = self._store.node(capture, node)
        old = self._published(capture, node, self._name)
        new = Published(summary=folder.summary(), manifest=folder.manifest(), raw=dict(old.raw))
        now = time.time()
        retired = old.retired | dict.fromkeys(old.table_files - new.table_files, now)
        new.retired = {file: since for file, since in retired.items() if now - since < RETIRED_SECONDS}
        is_unchanged = (old.summary, old.manifest, old.retired) == (new.summary, new.manifest, new.retired)
        if new.summary is None or is_unchanged:
            return bool(old.retired)

        remote = folder_of(capture, node, self._name)
        self._upload_raw(folder, remote, new.raw, is_closed=new.summary.closed)
        if has_damaged_tables(folder):
            return False  # The next query makes them again.
        for file in new.table_files - old.table_files:
            self.bucket.upload(folder.tables / file, f"{remote}/tables/{file}")
        if self._store.own_plan(capture) is None:
            new.addressed = self._store.addressed(capture)
        self._announce(capture, node, new)
        for file in retired.keys() - new.retired.keys():
            self.bucket.remove(f"{remote}/tables/{file}")
        return bool(new.retired)

    def pull(self) -> set[str]:
        """Copy what the others have announced since the last time, and return the captures that changed."""
        listed = filter(None, map(_ANNOUNCEMENT.fullmatch, self.bucket.files_below("index")))
        latest = {match.groups(): match.string for match in listed if all(map(is_name, match.groups()))}
        self._copied = {path: self._copied[path] for path in latest.values() if path in self._copied}
        changed = set()
        for (capture, node, peer), path in latest.items():
            is_copied = path in self._copied and self._copied[path].exists()
            if peer == self._name or is_copied:
                continue
            # One that is being written, or was replaced just now, is read the next time.
            with suppress(FileNotFoundError, ValueError, UsageError, Damaged):
                published = msgspec.json.decode(self.bucket.read(path), type=Published)
                if published.plan:
                    self._copied[path] = self._copy_plan(capture, peer, published.plan)
                elif published.summary:
                    self._copied[path] = self._copy_node(capture, node, peer, published, published.summary)
                changed.add(capture)
        return changed

    def raw_files(self, capture: str, node: str, peer: str) -> dict[str, str]:
        """Return the path in the bucket of each raw file that a peer has uploaded for a node, by its name."""
        names = filter(is_source_name, self._published(capture, node, peer).raw)
        return {name: f"{folder_of(capture, node, peer)}/raw/{name}" for name in names}

    def delete(self, capture: str) -> None:
        """Delete a capture's files, and leave word for the others to delete theirs."""
        self.bucket.write(f"deleted/{capture}@{time.time_ns()}", b"{}")
        self.bucket.remove_folder(f"index/{capture}")
        self.bucket.remove_folder(f"captures/{capture}")

    def deleted(self) -> dict[str, float]:
        """Return when each capture was last deleted."""
        matches = filter(None, map(_DELETION.fullmatch, self.bucket.files_below("deleted")))
        return {match["capture"]: int(match["time_ns"]) / 1e9 for match in matches}

    def _upload_raw(
        self, folder: NodeFolder, remote: str, uploaded: dict[str, tuple[int, int]], *, is_closed: bool
    ) -> None:
        """Upload the files that will not change any more, and note them in `uploaded`."""
        ledger = folder.disk.load(folder.ledger_file, Ledger, disposable=True)
        if ledger is None:
            return
        for name, source in ledger.sources.items():
            state = source.size, source.crc if source.intact else _UNSEALED
            is_due = (source.intact or is_closed) and uploaded.get(name) != state
            if is_due and (folder.raw / name).exists():
                self.bucket.upload(folder.raw / name, f"{remote}/raw/{name}")
                uploaded[name] = state

    def _copy_plan(self, capture: str, peer: str, plan: Plan) -> Path:
        """Save a peer's plan, and return the file whose loss means copying it again."""
        self._store.save_plan(capture, plan, peer)
        return self._store.folder(capture, peer) / PLAN_FILE

    def _copy_node(self, capture: str, node: str, peer: str, published: Published, summary: Summary) -> Path:
        """Save what a peer says of a node, and return the file whose loss means copying it again."""
        if published.addressed:
            self._store.save_addressed(capture, published.addressed, peer)
        folder = self._store.node(capture, node, peer)
        manifest = published.manifest
        if manifest:
            folder.tables.mkdir(parents=True, exist_ok=True)
            copy_tables(self.bucket, NodeTables(capture, folder, summary, manifest), READ_ACROSS_RANKS)
            old = folder.disk.load(folder.manifest_file, DecoderState, disposable=True) or DecoderState()
            retired = sweep(folder, manifest.files, old.retired)
            state = DecoderState(**msgspec.structs.asdict(manifest), retired=retired)
            folder.disk.save(folder.manifest_file, state)
        folder.disk.save(folder.summary_file, summary)
        return folder.manifest_file if manifest else folder.summary_file

    def _announcements(self, capture: str, node: str, aggregator: str) -> list[str]:
        """Return the paths of what one aggregator has announced of one node, the latest last."""
        matches = map(_ANNOUNCEMENT.fullmatch, self.bucket.files_below(f"index/{capture}/{node}"))
        return [match.string for match in matches if match and match["aggregator"] == aggregator]

    def _published(self, capture: str, node: str, aggregator: str) -> Published:
        for path in reversed(self._announcements(capture, node, aggregator)):
            with suppress(ValueError):
                return msgspec.json.decode(self.bucket.read(path), type=Published)
        return Published()

    def _announce(self, capture: str, node: str, published: Published) -> None:
        older = self._announcements(capture, node, self._name)
        # The serial is the time, unless the clock was set back.
        serial = max([time.time_ns(), *(int(path.rpartition("@")[2]) + 1 for path in older)])
        self.bucket.write(f"index/{capture}/{node}/{self._name}@{serial}", msgspec.json.encode(published))
        for path in older:
            self.bucket.remove(path)
