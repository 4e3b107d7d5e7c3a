"""Ranks that wait for each other, and which of them left the job's order of operations.

Ranks that follow one order cannot wait in a circle. So a single faulty rank lies on every cycle, and any
rank that some cycle avoids is innocent.
"""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from msprof_agent.protocol.job_status import LatestOperation
from msprof_agent.watch.ranks import Rank, Ranks
from msprof_agent.watch.waits import Wait

_Graph = dict[int | Wait, list[int] | list[Wait]]
"""A rank leads to the operations that it is in, and an operation to the ranks that have not entered it."""


def ranks_on_every_cycle(waits: list[Wait]) -> set[int] | None:
    """Return the ranks without which nobody would wait in a circle, or None if nobody does."""
    entered: dict[int, list[Wait]] = defaultdict(list)
    for wait in waits:
        for number in wait.waiters:
            entered[number].append(wait)
    graph: _Graph = {wait: wait.awaited for wait in waits}
    graph.update(entered.items())
    suspects = _some_cycle(graph)
    if suspects is None:
        return None
    for number in sorted(suspects):
        if number in suspects and (other := _some_cycle(graph | {number: []})):
            suspects &= other
    return suspects


def single_out(suspects: set[int], waits: list[Wait], ranks: Ranks) -> set[int]:
    """Narrow the suspects by comparing each with the innocent ranks that are in the same operation.

    A suspect that has run as many collectives as one of those came by the same road. A suspect that would
    match one only if it had entered the operation where it is awaited has left that operation out.
    """
    cleared = set()
    skippers = set()
    for wait in waits:
        present = suspects.intersection(wait.waiters)
        if not present:
            continue
        usual = {_counts(ranks[number]) for number in wait.waiters if number not in suspects}
        for number in present:
            missed = [other.operation for other in waits if number in other.awaited]
            if _counts(ranks[number]) in usual:
                cleared.add(number)
            elif any(_counts(ranks[number], operation) in usual for operation in missed):
                skippers.add(number)
    for narrowed in (skippers, suspects - cleared):
        if len(narrowed) == 1:
            return narrowed
    return suspects


def _some_cycle(graph: _Graph) -> set[int] | None:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return {node for node in error.args[1] if isinstance(node, int)}
    return None


def _counts(rank: Rank, *entered: LatestOperation) -> tuple[tuple[int, int], ...]:
    """Return each group's size with the rank's collectives in it, as if it had also `entered` these."""
    begun = {operation.group: operation.seq for operation in (*rank.operations, *entered)}
    return tuple(sorted((group.size, seq) for group, seq in begun.items()))
