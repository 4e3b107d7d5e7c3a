"""Writing Parquet files, and merging small ones."""

import secrets
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from msprof_agent.readers.raw.derived import stored_schemas
from msprof_agent.store.manifest import Part

ROW_GROUP_ROWS = 128 * 1024
MERGE_PARTS = 8
BIG_ROWS = 50_000
"""A file this large is left as it is, and a pass merges no more once it has made one: new rows wait."""


class PartWriter:
    def __init__(self, folder: Path, table: str) -> None:
        self.part = Part(table, f"{table}.{secrets.token_hex(8)}.parquet")
        self._path, schema = folder / self.part.file, stored_schemas()[table]
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        # Of the encodings that every engine reads, these cost the least time to write.
        times = [name for name in schema.names if name.endswith("_ns")]
        self._writer = pq.ParquetWriter(
            self._path,
            schema,
            compression="snappy",
            use_dictionary=[field.name for field in schema if pa.types.is_dictionary(field.type)],
            column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
            write_statistics=[name for name in ("member", "run_id", "start_ns") if name in schema.names],
        )

    def add(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        self._waiting_rows += len(rows)
        if self._waiting_rows >= ROW_GROUP_ROWS:
            self._flush()

    def close(self) -> Part:
        self._flush()
        self._writer.close()
        self.part.size = self._path.stat().st_size
        return self.part

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting).unify_dictionaries())
        self.part.rows += self._waiting_rows
        self._waiting, self._waiting_rows = [], 0


def merge_some(folder: Path, parts: list[Part]) -> list[Part]:
    """The same rows in fewer files. Like merges with like, so a row is rewritten a few times at most."""
    tiers: dict[tuple[str, int], list[Part]] = defaultdict(list)
    for part in parts:
        if not part.provisional_for and part.rows < BIG_ROWS:
            tiers[part.table, part.level].append(part)
    by_file, rewritten = {part.file: part for part in parts}, 0
    for alike in sorted(tiers.values(), key=len, reverse=True):
        if len(alike) >= MERGE_PARTS and rewritten < BIG_ROWS:
            first, *rest = alike[:MERGE_PARTS]
            by_file[first.file] = _merge(folder, [first, *rest])
            rewritten += by_file[first.file].rows
            for part in rest:
                del by_file[part.file]
    return list(by_file.values())


def _merge(folder: Path, parts: list[Part]) -> Part:
    writer = PartWriter(folder, parts[0].table)
    writer.part.level = parts[0].level + 1
    for part in parts:
        rows = pq.ParquetFile(folder / part.file).read(use_threads=False)
        writer.add(rows.cast(stored_schemas()[part.table]))
    return writer.close()
