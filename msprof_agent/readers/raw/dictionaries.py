"""Reading a run's dictionaries: the name of each hash, and the name of each type of call or task."""

from dataclasses import dataclass, field

import numpy as np

from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.meanings import Meanings
from msprof_agent.records import enums
from msprof_agent.records.sidecars import hash_entries, type_entries


@dataclass
class Learnt:
    """What some lines of a dictionary said."""

    names: dict[int, str] = field(default_factory=dict)
    """The rows for the table `names`."""
    meaningful: list[str] = field(default_factory=list)
    """Those of the names that changed what the joins make of a record."""


def learn(dictionary: str, lines: bytes, meanings: Meanings, run_id: int) -> Learnt:
    """Read whole lines of a dictionary of this kind, and add to the run's meanings."""
    match dictionary:
        case "hash":
            return _learn_hashes(lines, meanings)
        case "type_info":
            return _learn_types(lines, meanings, run_id)
        case _:
            return Learnt()


def _learn_hashes(lines: bytes, meanings: Meanings) -> Learnt:
    learnt = Learnt(dict(hash_entries(lines)))
    for key, name in learnt.names.items():
        if meanings.learn_name(key, name):
            learnt.meaningful.append(name)
    return learnt


def _learn_types(lines: bytes, meanings: Meanings, run_id: int) -> Learnt:
    entries = list(type_entries(lines))
    if not entries:
        return Learnt()
    levels, types, names = zip(*entries, strict=True)
    # The run's own context would take these types for ones that records had used, and guess their names.
    hashes = RunContext(run_id=run_id).type_hashes(np.array(levels), np.array(types))
    learnt = Learnt(dict(zip(hashes.tolist(), names, strict=True)))
    for level, number, name in entries:
        if level == enums.RUNTIME_LEVEL and meanings.learn_task_type(number, name):
            learnt.meaningful.append(name)
    return learnt
