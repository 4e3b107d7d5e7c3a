"""Takes run folders and archives into the mirror, as an agent would have sent them."""

import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path

from msprof_agent.disk.archives import unpack
from msprof_agent.disk.folders import locked
from msprof_agent.disk.runs import ARCHIVE_SUFFIXES, Tree, is_rank_file, runs_and_archives
from msprof_agent.errors import Error, UsageError
from msprof_agent.protocol.commands import Command, Type
from msprof_agent.protocol.entries import MAX_DATA_BYTES, Close, Gap, Open, Seal, digest_of
from msprof_agent.protocol.ledger import Ledger
from msprof_agent.protocol.names import as_node_name, is_source_name
from msprof_agent.protocol.requests import Imported
from msprof_agent.protocol.verdict import Plan
from msprof_agent.readers.folder import Folder
from msprof_agent.records.framing import Framer
from msprof_agent.records.sidecars import done_size, has_ended
from msprof_agent.records.streams import (
    DONE,
    Slice,
    dictionary_of,
    first_slices,
    grammar_of,
    missing_slices,
    slice_of,
)
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Mirror
from msprof_agent.text import printable

ROOT = "import"
Progress = Callable[[str], None]


def import_runs(store: Store, capture: str, paths: Sequence[Path], progress: Progress) -> Imported:
    home, result = store.folder(capture), Imported()
    plan = store.plan(capture)
    if store.disk.names(home) and not (plan and plan.imported):
        raise UsageError(f"{capture} was collected by agents; import under another name")
    with store.scratch() as scratch:
        runs = [run for path in paths for run in _find(path, scratch, result.skipped, progress)]
        if not runs:
            raise Error(
                "; ".join(result.skipped)
                or f"no run in {', '.join(map(str, paths))}; give PROF_* or JOB* folders, or any above them"
            )
        if plan is None:
            store.save_plan(capture, Plan(time.time(), imported=True, stopped_at=time.time()))
        with locked(home):
            importer = _Importer(store, capture, result)
            for number, run in enumerate(runs, 1):
                progress(f"copying run {number} of {len(runs)}")
                importer.take(run)
            importer.close()
    return result


def _find(path: Path, scratch: Path, skipped: list[str], progress: Progress) -> Iterator[Folder]:
    """Archives are all unpacked first, so a refused one leaves the store as it was."""
    if not path.exists():
        raise Error(f"{path} does not exist; give a run folder, a folder above it, or an archive")
    root, runs, archives = runs_and_archives(path, lambda error: skipped.append(str(error)))
    for run in runs:
        try:
            yield Folder(root, run)
        except OSError as error:
            skipped.append(str(error))
    for archive in archives:
        progress(f"unpacking {archive}")
        stem = next((archive.name[: -len(s)] for s in ARCHIVE_SUFFIXES if archive.name.endswith(s)), "")
        folder = scratch / str(len(os.listdir(scratch))) / (stem.strip(".") or "archive")
        folder.mkdir(parents=True)
        unpack(archive, folder, str(archive))
        root, runs, _ = runs_and_archives(folder, None)
        yield from (Folder(root, run) for run in runs)


class _Importer:
    def __init__(self, store: Store, capture: str, result: Imported) -> None:
        self._store, self._capture, self._result = store, capture, result
        self._mirror = Mirror(store, time.time)
        self._unfinished: dict[str, set[str]] = {}

    def take(self, run: Folder) -> None:
        node = as_node_name(str(run.info("hostname") or ""))
        ledger = self._mirror.ledger(self._capture, node)
        if node not in self._unfinished:
            self._unfinished[node] = set(ledger.close.unfinished if ledger.close else ())
            self._mirror.apply(Open(self._capture, node, Command(Type.START, capture=self._capture)))
        names = self._place(run, ledger)
        known = all(name in ledger.sources for name in names.values())
        self._result.known_runs += known
        self._result.runs += not known
        framers: dict[str, Framer] = {}
        for path in sorted(names, key=lambda path: slice_of(path) or Slice(path, 0)):
            try:
                self._copy(run, path, names[path], ledger, framers)
            except OSError as error:
                if error.filename != str(run.root / path):
                    raise
                self._gap(ledger, names[path], f"it could not be read: {error.strerror}")
        for first, length in missing_slices(names.values(), first_slices(names.values())):
            self._gap(ledger, str(first), f"{length} of the stream's slices are missing from here on")
        self._unfinished[node].discard(run.name)
        if not has_ended(run.sizes) and not Tree(run.root).files_of(run.run).is_parsed:
            self._unfinished[node].add(run.name)

    def close(self) -> None:
        for node, unfinished in self._unfinished.items():
            ledger = self._mirror.ledger(self._capture, node)
            counts = len(ledger.sources), digest_of(ledger.sources), len(ledger.gaps)
            self._mirror.apply(Close(self._capture, node, *counts, sorted(unfinished)))
        self._mirror.checkpoint()
        plan = self._store.plan(self._capture)
        assert plan
        plan.nodes = self._store.own_nodes(self._capture)
        self._store.save_plan(self._capture, plan)

    def _place(self, run: Folder, ledger: Ledger) -> dict[str, str]:
        """Each file's source name: that of a stored copy of this run, or else the first that is free."""
        above = os.path.dirname(run.run)
        own = {path: printable(path.removeprefix(f"{above}/")) for path in run.sizes}
        rank_files, marker = set(filter(is_rank_file, own.values())), f"/{printable(run.name)}/"
        stored = sorted({name.partition(marker)[0] for name in ledger.sources if marker in f"{name}/"})
        stored = [place.removesuffix(marker[:-1]) for place in stored]
        # Rank files speak for the runs beside them, so a worker's folder is always kept.
        inner = printable(above or (run.root.name if rank_files else ""))
        roots = chain([ROOT], (f"{ROOT}/copy-{n}" for n in count(2)))

        def fits(place: str) -> bool:
            others = set(filter(is_rank_file, self._store.disk.names(raw / place)))
            same_worker = not (others and rank_files) or others <= rank_files
            return same_worker and all(
                _continues(run.root / p, f"{place}/{n}", ledger) for p, n in own.items()
            )

        raw = self._store.node(self._capture, ledger.node).raw
        place = next(filter(fits, chain(stored, (f"{root}/{inner}".rstrip("/") for root in roots))))
        names = {path: f"{place}/{name}" for path, name in own.items()}
        self._result.skipped += (f"{n}: too long a name" for n in names.values() if not is_source_name(n))
        return {path: name for path, name in names.items() if is_source_name(name)}

    def _copy(self, run: Folder, path: str, name: str, ledger: Ledger, framers: dict[str, Framer]) -> None:
        piece = None if dictionary_of(path) else slice_of(path)
        is_new, offset, crc, records, bad_bytes = name not in ledger.sources, 0, 0, 0, 0
        with (run.root / path).open("rb", buffering=0) as file:
            while data := file.read(MAX_DATA_BYTES):
                self._mirror.write(ledger, name, offset, data)
                offset, crc = offset + len(data), zlib.crc32(data, crc)
                if piece:
                    framer = framers.setdefault(piece.stream, Framer(grammar_of(path, data[:4])))
                    is_last = offset >= run.sizes[path] and run.streams[piece.stream][-1][0] == path
                    _, scan = framer.feed(data, final=is_last)
                    records += scan.records
                    bad_bytes += scan.bad_bytes
        vouched = done_size(run.read(path + DONE)) if path + DONE in run.current else None
        if piece and vouched is not None and vouched > offset:
            self._gap(ledger, name, "it is shorter than its .done says", offset, vouched)
        finished = vouched == offset or not slice_of(path)
        source, seal = ledger.source(name), Seal(self._capture, ledger.node, name, offset, crc, finished)
        source.seal(seal)
        source.records, source.bad_bytes = records, bad_bytes
        source.intact = True if is_new and offset else None  # What was just written whole is not read back.
        self._mirror.apply(seal)

    def _gap(self, ledger: Ledger, name: str, reason: str, start: int = 0, end: int | None = None) -> None:
        self._mirror.apply(Gap(self._capture, ledger.node, name, reason, start, end))


def _continues(file: Path, name: str, ledger: Ledger) -> bool:
    """Whether a file begins with all that is stored under this name."""
    if (source := ledger.sources.get(name)) is None:
        return True
    crc, left = 0, source.length or 0
    with file.open("rb") as content:
        while left and (data := content.read(min(left, MAX_DATA_BYTES))):
            crc, left = zlib.crc32(data, crc), left - len(data)
    return not left and crc == source.crc
