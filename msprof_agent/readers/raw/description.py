"""What the raw reader says of a run: how it was recorded, what it provides, and what it cannot tell."""

from collections import Counter
from collections.abc import Iterator, Set

from msprof_agent.model.runs import Capability, Limitation, RunInfo, Undecoded
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.raw.joined import Tally, Traits
from msprof_agent.readers.raw.task_ids import IdFormat
from msprof_agent.records.sidecars import done_size
from msprof_agent.records.streams import DONE, PRODUCER_FILE, base_name, dictionary_of

_MODES = {
    Tally.HOST_COLLECTIVE: "host",
    Tally.AICPU_COLLECTIVE: "aicpu",
    Tally.AIV_COLLECTIVE: "aiv",
    Tally.CCU_COLLECTIVE: "ccu",
    Tally.MC2_OPERATOR: "mc2",
    Tally.EMPTY_COLLECTIVE: "solo",
}
_MEASURED = {
    Tally.TIMED_TASK: Capability.KERNELS,
    Tally.TIMED_COLLECTIVE: Capability.COLLECTIVES,
    Tally.DETAILED_COLLECTIVE: Capability.LINKS,
}
_ANOMALIES = {
    Tally.RERUN_TASK: "tasks ran more often than they were launched, in no graph that the run describes",
    Tally.UNLAUNCHED_HCCL: "HCCL records lie in no launch, so they are only in hccl_info",
    Tally.UNFLAGGED_HCCL: "HCCL tasks follow no Flag record, so they are only in hccl",
}
_DICTIONARY_USERS = {
    "hash": ("node_basic_info", "hccl_info", "tensor_info"),
    "type_info": ("api_event.data", "task_track"),
}

_LINKS = "links and waits"
LEVEL0 = Limitation(_LINKS, "Level0 records no tasks of collectives", "profile at Level1 (start --level 1)")
AIV = Limitation(
    _LINKS,
    "AIV collectives copy and wait inside one kernel",
    "run the job without HCCL_OP_EXPANSION_MODE=AIV",
)
CCU = Limitation(
    _LINKS, "CCU collectives copy and wait inside one task", "run the job with HCCL_OP_EXPANSION_MODE=AI_CPU"
)
NO_AICPU_TASKS = Limitation(
    _LINKS,
    "HCCL ran from the AI CPU, and no aicpu.data describes its tasks",
    "capture with the switch hccl until the profile stops",
)
MC2 = Limitation(
    "slow ranks and links in MC2 operators",
    "their windows hold compute as well as communication",
    "run the job without fused communication",
)
UNSTOPPED_GRAPHS = Limitation(
    "collectives in graphs",
    "at Level0 their launches are written only when the profile stops",
    "stop the profile, or profile at Level1 (start --level 1)",
)


def describe(info: RunInfo, traits: Traits, seen: Counter[Tally], tables: Set[str]) -> None:
    """Add the modes, capabilities and limitations. `tables` are those that the run has streams for."""
    lacks_hccl_records = "hccl_op_info" in tables and "hccl_info" not in tables
    is_level0 = bool(seen[Tally.BARE_COLLECTIVE]) and lacks_hccl_records
    modes = {
        "2021": bool(tables & {"hwts", "ge_task"}),
        traits.id_format.value: traits.id_format is not IdFormat.FLAGGED,
        "graph": traits.has_graphs,
        "level0": is_level0,
        **{mode: bool(seen[sighting]) for sighting, mode in _MODES.items()},
    }
    info.modes += (mode for mode, holds in modes.items() if holds)
    if traits.timed:
        info.provides |= {capability for sighting, capability in _MEASURED.items() if seen[sighting]}
    if seen[Tally.LAUNCHED_TASK] and traits.aligned:
        info.provides.add(Capability.LAUNCHES)
    lacks_aicpu_tasks = seen[Tally.AICPU_COLLECTIVE] and not seen[Tally.AICPU_TASKS]
    limitations = {
        LEVEL0: is_level0,
        AIV: seen[Tally.AIV_COLLECTIVE],
        CCU: seen[Tally.CCU_COLLECTIVE],
        NO_AICPU_TASKS: lacks_aicpu_tasks and not is_level0,
        UNSTOPPED_GRAPHS: traits.has_graphs and lacks_hccl_records and info.ended_ns is None,
        MC2: seen[Tally.MC2_OPERATOR],
    }
    info.limitations += (limitation for limitation, holds in limitations.items() if holds)


def closing_remarks(folder: Folder, seen: Counter[Tally]) -> Iterator[Undecoded]:
    """Yield what is amiss in a run to which no more bytes will come."""
    for sighting, cause in _ANOMALIES.items():
        if seen[sighting]:
            yield Undecoded(folder.run, f"{seen[sighting]} {cause}")
    for doubt in sorted(folder.sidecars.doubts):
        yield Undecoded(folder.run, doubt)
    if not any(base_name(path) == PRODUCER_FILE for path in folder.sizes):
        yield from _missing_files(folder)


def _missing_files(folder: Folder) -> Iterator[Undecoded]:
    dictionaries = set(map(dictionary_of, folder.streams))
    for kind, users in _DICTIONARY_USERS.items():
        if kind not in dictionaries and any(name.endswith(users) for name in folder.streams):
            yield Undecoded(folder.run, f"no {kind}_dic, so names are shown as numbers")
    for pieces in folder.streams.values():
        last_slice = pieces[-1][0]
        done = last_slice + DONE
        if done not in folder.current or done_size(folder.read(done)) is None:
            yield Undecoded(last_slice, "its .done is missing or empty, so more may have been written")
