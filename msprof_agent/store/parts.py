"""Writing Parquet files, and merging small ones."""

import secrets
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from msprof_agent.decode.derived import stored_schemas
from msprof_agent.store.manifest import Part

ROW_GROUP_ROWS = 128 * 1024
MERGE_PARTS = 8
BIG_ROWS = 1_000_000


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


def merged(folder: Path, parts: list[Part]) -> Iterator[Part]:
    """The same rows in fewer files. Like merges with like, so a row is rewritten a few times at most."""

    def tier(part: Part) -> tuple[str, int]:
        return part.table, -1 if part.provisional_for or part.rows >= BIG_ROWS else part.level

    for (table, level), members in groupby(sorted(parts, key=tier), tier):
        alike = list(members)
        if level < 0 or len(alike) < MERGE_PARTS:
            yield from alike
            continue
        writer = PartWriter(folder, table)
        writer.part.level = level + 1
        for part in alike:
            writer.add(
                pq.ParquetFile(folder / part.file).read(use_threads=False).cast(stored_schemas()[table])
            )
        yield writer.close()
