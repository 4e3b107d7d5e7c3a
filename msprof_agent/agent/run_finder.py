"""Which runs belong to a capture: those that appear or grow while it is active."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msprof_agent.agent.entry_builder import Batch, EntryBuilder
from msprof_agent.agent.state import Before, Claim
from msprof_agent.disk.runs import files_below, find_runs, run_files
from msprof_agent.records.sidecars import has_ended
from msprof_agent.records.streams import first_slices
from msprof_agent.text import printable


def key_of(root: Path, path: str) -> str:
    return printable(f"{root.name}/{path}".rstrip("/"))


def take_stock(watched: Iterable[Path], dumps: Iterable[Path], *, existing: bool) -> dict[str, Before]:
    """What is there at a start. With `existing`, nothing counts as old, but aged-out slices still do."""
    stock = {}
    for root in watched:
        for run in find_runs(root, _ignore):
            paths = run_files(root, run, _ignore)
            if has_ended(paths) and not existing:
                stock[key_of(root, run)] = Before(ended=True)
            else:
                firsts = first_slices(map(printable, paths))
                stock[key_of(root, run)] = Before(False, -1 if existing else signature(root, paths), firsts)
    for root in () if existing else dumps:
        stock |= {
            key_of(root, path): Before(signature=signature(root, [path]))
            for path in files_below(root, _ignore)
        }
    return stock


def signature(root: Path, paths: Iterable[str]) -> int:
    total = 0
    for path in paths:
        with suppress(OSError):
            status = os.lstat(f"{root}/{path}")
            total += status.st_size + status.st_mtime_ns
    return total % 2**63


class RunFinder:
    def __init__(self, watched: Mapping[str, Path], entry_builder: EntryBuilder) -> None:
        self._watched, self._entry_builder, self._saved = watched, entry_builder, entry_builder.saved

    def claim_runs(self, *, thorough: bool) -> Batch:
        """Claim the new runs and, if `thorough`, the old ones that have grown."""
        batch: Batch = []
        unreadable: list[OSError] = []
        for root in self._watched.values():
            for run in find_runs(root, unreadable.append):
                key = key_of(root, run)
                before = self._saved.before.get(key)
                if key in self._saved.claims or (before and (before.ended or not thorough)):
                    continue
                if before and before.signature == signature(root, run_files(root, run, unreadable.append)):
                    continue
                if os.fsencode(run).decode(errors="replace") != run:
                    batch += self._entry_builder.gap(key, "its name is not UTF-8")
                    continue
                eligible = set(self._saved.devices - self._saved.stopped.keys())
                firsts = before.first_slices if before else {}
                self._saved.claims[key] = Claim(root.name, run, eligible, first_slices=firsts)
        for error in unreadable:
            batch += self._entry_builder.note(f"cannot look in {error.filename}: {error.strerror}")
        return batch


def _ignore(_: OSError) -> None:
    """Unreadable folders are reported by the surveys that follow."""
