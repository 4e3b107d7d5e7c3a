"""Brings the tables of other aggregators' nodes from the shared store, when they are first needed.

A peer's manifest lists all of its files. One that is here is whole, since it appears by a rename.
"""

import os
import secrets
from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from msprof_agent.disk.files import Damaged, Disk, checksum_of
from msprof_agent.errors import Error
from msprof_agent.protocol.names import check_name
from msprof_agent.store.bucket import Bucket, folder_of
from msprof_agent.store.layout import Store
from msprof_agent.store.manifest import Part
from msprof_agent.store.node_tables import NodeTables

URL_FILE = "shared-store.json"
"""It holds the setting `shared_store`, so that a command with `--store` can fetch too."""
_DOWNLOADS_AT_ONCE = 8
_OWNER_ONLY = 0o600


def remember_url(disk: Disk, url: str) -> None:
    """Note in a store where its peers' tables can be fetched."""
    path = disk.root / URL_FILE
    # The file is made empty first, so that keys are never in one that others may read.
    disk.save(path, "")
    has_keys = "@" in url  # As in s3://key:secret@bucket.
    if has_keys:
        path.chmod(_OWNER_ONLY)
    path.write_bytes(msgspec.json.encode(url))


def fetch_tables(nodes: Iterable[NodeTables], tables: Container[str]) -> None:
    """Make sure that peers' files of these tables are here, or raise an error that says why they are not."""
    absent = _absent_parts(nodes, tables)
    if not absent:
        return
    node, part = absent[0]
    subject = f"the table {part.table} of {node.name} is with the aggregator {node.folder.peer}"
    store = Store(node.folder.disk)
    try:
        url = store.disk.load(store.root / URL_FILE, str, disposable=True)
        if not url:
            raise Error(f"{subject}; ask that one, or start this store's aggregator with shared_store set")
        _download_all(Bucket(url), store, absent)
    except (OSError, Damaged) as error:
        store.require(node.capture)  # It may have been deleted meanwhile.
        raise Error(f"{subject}, and fetching failed: {error}; try again, or ask that aggregator") from None


def copy_tables(bucket: Bucket, node: NodeTables, tables: Container[str]) -> None:
    """Download those of a peer's files of these tables that are not here yet."""
    _download_all(bucket, Store(node.folder.disk), _absent_parts([node], tables))


def _absent_parts(nodes: Iterable[NodeTables], tables: Container[str]) -> list[tuple[NodeTables, Part]]:
    return [
        (node, part)
        for node in nodes
        if node.folder.peer
        for part, path in node.paths()
        if part.table in tables and not os.path.exists(path)
    ]


def _download_all(bucket: Bucket, store: Store, parts: list[tuple[NodeTables, Part]]) -> None:
    """Download the parts side by side. The first failure ends it, since each other might take as long."""
    with store.scratch() as drafts:
        threads = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        try:
            for download in [threads.submit(_download, bucket, node, part, drafts) for node, part in parts]:
                download.result()
        finally:
            threads.shutdown(cancel_futures=True)


def _download(bucket: Bucket, node: NodeTables, part: Part, drafts: Path) -> None:
    remote = f"{folder_of(node.capture, node.name, str(node.folder.peer))}/tables/{check_name(part.file)}"
    draft = drafts / secrets.token_hex(8)
    bucket.download(remote, draft)
    if part.crc is not None and checksum_of(draft) != part.crc:
        raise Damaged(Path(bucket.root, remote), "its checksum is wrong")
    # A file that is newer than its manifest would have its checksum tried before every query.
    os.utime(draft, (0, 0))
    node.folder.disk.sync([draft], names=False)
    draft.replace(node.folder.tables / part.file)
