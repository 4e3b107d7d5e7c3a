"""Results across ranks, kept beside a capture's tables so that they are worked out once.

Each file's name holds a digest of all that the result was made from, so a file is never changed and never
stale. A file appears by a rename and is read whole, so readers need no lock. Any file may be deleted, and
a store that cannot be written to merely costs the work again.
"""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa
import zstandard

from msprof_agent import __version__
from msprof_agent.store.database import Database

FOLDER = "merged"
MERGE_VERSION = 3
"""Raise it when the same tables of single runs would give another result."""


class Cache:
    """The kept results for one state of one capture."""

    def __init__(self, capture_folder: Path, database: Database) -> None:
        self._folder = capture_folder / FOLDER
        # A Parquet file's name is random, and its content never changes.
        files = [os.path.basename(file) for files in database.files.values() for file in files]
        runs = [(node, run.id, run.size, run.rank, run.ended_ns) for node, run in database.runs]
        state = msgspec.json.encode([__version__, MERGE_VERSION, files, runs])
        self._digest = hashlib.sha256(state).hexdigest()[:32]

    def load(self, name: str) -> bytes | None:
        """Return what was saved under this name, or None if it is absent or damaged."""
        try:
            return zstandard.decompress(self._path(name).read_bytes())
        except (OSError, zstandard.ZstdError, MemoryError):
            return None

    def save(self, name: str, content: bytes) -> None:
        """Keep a result if the store allows it, and remove those of the capture's other states."""
        draft = self._path(f"{name}.{secrets.token_hex(8)}")
        with suppress(OSError):
            # The parent is not made, so that a capture that was deleted meanwhile stays deleted.
            self._folder.mkdir(exist_ok=True)
            try:
                draft.write_bytes(zstandard.ZstdCompressor(level=1, write_checksum=True).compress(content))
                draft.replace(self._path(name))
            finally:
                draft.unlink(missing_ok=True)
            for path in self._folder.iterdir():
                if not path.name.startswith(self._digest):
                    path.unlink(missing_ok=True)

    def load_table(self, name: str) -> pa.Table | None:
        content = self.load(name)
        if content is None:
            return None
        return pa.ipc.open_stream(content).read_all()

    def save_table(self, name: str, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        self.save(name, sink.getvalue().to_pybytes())

    def _path(self, name: str) -> Path:
        return self._folder / f"{self._digest}.{name}"
