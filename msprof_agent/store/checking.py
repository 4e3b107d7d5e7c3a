"""Noticing that stored files are no longer what was written.

Reading everything for every query would be too slow. So a file's checksum is tried only if the file was
modified after the list that names it was saved, or when a rebuild asks for all of them.
"""

import os
from pathlib import Path

from msprof_agent.disk.files import Damaged, checksum_of
from msprof_agent.protocol.problems import MAX_LISTED, Problem
from msprof_agent.store.manifest import Part
from msprof_agent.store.node_folder import NodeFolder

_LONG_AGO = 0
"""Every file was modified after this time."""


def has_damaged_tables(folder: NodeFolder) -> bool:
    return bool(damaged_tables(folder))


def damaged_tables(folder: NodeFolder) -> list[Part]:
    """Return the listed files that have changed or are gone. One of a peer may not be fetched yet."""
    manifest = folder.manifest()
    if manifest is None:
        return []
    listed_at = _modified_at(folder.manifest_file)
    tables = os.fspath(folder.tables)
    expected = manifest.parts
    if folder.peer:
        expected = [part for part in expected if os.path.exists(f"{tables}/{part.file}")]
    return [
        part
        for part in expected
        if not part.file.startswith(f"{part.table}.")
        or not _is_intact(f"{tables}/{part.file}", part.size, part.crc, listed_at)
    ]


def damaged_raw_files(folder: NodeFolder, *, thorough: bool) -> list[Problem]:
    """Return the raw files that once matched their seals and no longer do. `thorough` reads them all."""
    try:
        ledger = folder.ledger()
    except Damaged:
        return []
    if ledger is None:
        return []
    listed_at = _LONG_AGO if thorough else _modified_at(folder.ledger_file)
    raw = str(folder.raw)
    fix = f"run `msprof-agent resend {ledger.capture}`; if it was imported, delete it and import it again"
    problems = []
    for name, source in ledger.sources.items():
        has_matched = source.intact and source.extent == source.length
        if has_matched and not _is_intact(f"{raw}/{name}", source.extent, source.crc, listed_at):
            problems.append(Problem(ledger.node, "the stored file is damaged or gone", fix, name))
    return problems[:MAX_LISTED]


def _modified_at(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return _LONG_AGO


def _is_intact(path: str, size: int, crc: int | None, listed_at: int) -> bool:
    try:
        status = os.stat(path)
        if status.st_size != size:
            return False
        if crc is None or status.st_mtime_ns <= listed_at:
            return True
        return checksum_of(Path(path)) == crc
    except (OSError, ValueError):
        return False
