"""Writing Parquet files, taking a run's rows out of one, and merging small ones."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Set
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from msprof_agent.disk.files import checksum_of
from msprof_agent.readers.catalog import stored_schemas
from msprof_agent.store.manifest import Part

ROW_GROUP_ROWS = 128 * 1024
"""Rows wait in memory until they are this many. DuckDB reads groups of about this size best."""
MERGE_PARTS = 8
"""This many small files of one level become one of the next."""
BIG_ROWS = 50_000
"""A file this large is not merged. A pass stops merging after this many rows, since new rows wait for it."""


class PartWriter:
    """Writes one file, and notes which rows are which run's."""

    def __init__(self, folder: Path, table: str, *, provisional: bool = False, level: int = 0) -> None:
        file = f"{table}.{secrets.token_hex(8)}.parquet"
        self.part = Part(table, file, level=level, provisional=provisional)
        self._path = folder / file
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        schema = stored_schemas()[table]
        # Of the encodings that every engine reads, these cost the least time to write.
        times = [name for name in schema.names if name.endswith("_ns")]
        self._writer = pq.ParquetWriter(
            self._path,
            schema,
            compression="snappy",
            write_batch_size=ROW_GROUP_ROWS,
            use_dictionary=[field.name for field in schema if pa.types.is_dictionary(field.type)],
            column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
            write_statistics=[name for name in ("member", "run_id", "start_ns") if name in schema.names],
        )

    def add(self, run: int, rows: pa.Table) -> None:
        shares = self.part.shares
        earlier_rows = 0
        if shares and shares[-1][0] == run:
            _, earlier_rows = shares.pop()
        shares.append((run, earlier_rows + len(rows)))
        self._waiting.append(rows)
        self._waiting_rows += len(rows)
        if self._waiting_rows >= ROW_GROUP_ROWS:
            self._flush()

    def close(self) -> Part:
        self._flush()
        self._writer.close()
        self.part.size = self._path.stat().st_size
        self.part.crc = checksum_of(self._path)
        return self.part

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting).unify_dictionaries())
        self.part.rows += self._waiting_rows
        self._waiting = []
        self._waiting_rows = 0


class NewParts:
    """The files that a pass writes. Each table gets one for its settled rows, and one for the others."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writers: dict[tuple[str, bool], PartWriter] = {}
        self._is_cancelled = False

    def cancel(self) -> None:
        """Have the thread that is adding rows fail at its next ones."""
        self._is_cancelled = True

    def add(self, run: int, table: str, rows: pa.Table, settled: bool) -> None:
        if self._is_cancelled:
            raise InterruptedError("the pass was cancelled")
        if not len(rows):
            return
        if (table, settled) not in self._writers:
            self._writers[table, settled] = PartWriter(self._folder, table, provisional=not settled)
        self._writers[table, settled].add(run, rows)

    def close(self) -> list[Part]:
        return [writer.close() for writer in self._writers.values()]


def without_runs(folder: Path, parts: list[Part], runs: Set[int]) -> Iterator[Part]:
    """Yield the same parts, less the rows of some runs. Only a file that they share is written again."""
    for part in parts:
        owners = {run for run, _ in part.shares}
        if owners.isdisjoint(runs):
            yield part
        elif not owners <= runs:
            writer = PartWriter(folder, part.table, provisional=part.provisional, level=part.level)
            for run, rows in _rows_by_run(folder, part):
                if run not in runs:
                    writer.add(run, rows)
            yield writer.close()


def merge_some(folder: Path, parts: list[Part]) -> list[Part]:
    """Return the same rows in fewer files. Like merges with like, so a row is seldom rewritten."""
    small: dict[tuple[str, int], list[Part]] = defaultdict(list)
    for part in parts:
        if not part.provisional and part.rows < BIG_ROWS:
            small[part.table, part.level].append(part)
    by_file = {part.file: part for part in parts}
    merged_rows = 0
    for alike in sorted(small.values(), key=len, reverse=True):
        if len(alike) < MERGE_PARTS or merged_rows >= BIG_ROWS:
            break
        oldest = alike[:MERGE_PARTS]
        merged = _merge(folder, oldest)
        merged_rows += merged.rows
        # The new file takes the first one's place in the list, so the rows keep their order.
        by_file[oldest[0].file] = merged
        for part in oldest[1:]:
            del by_file[part.file]
    return list(by_file.values())


def _merge(folder: Path, parts: list[Part]) -> Part:
    writer = PartWriter(folder, parts[0].table, level=parts[0].level + 1)
    pieces = [piece for part in parts for piece in _rows_by_run(folder, part)]
    for run, rows in sorted(pieces, key=lambda piece: piece[0]):
        writer.add(run, rows)
    return writer.close()


def _rows_by_run(folder: Path, part: Part) -> Iterator[tuple[int, pa.Table]]:
    """Yield a file's rows with the run of each piece. Only one row group is in memory at a time."""
    file = pq.ParquetFile(folder / part.file)
    schema = stored_schemas()[part.table]
    groups = (file.read_row_group(n, use_threads=False).cast(schema) for n in range(file.num_row_groups))
    unread = schema.empty_table()
    for run, wanted in part.shares:
        while wanted:
            if not len(unread):
                unread = next(groups)
            rows = unread.slice(0, wanted)
            unread = unread.slice(len(rows))
            wanted -= len(rows)
            yield run, rows
