"""What one rank's device did, as columns of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np

from msprof_agent.arrays import Array


@dataclass(frozen=True)
class Spans:
    """Things with a start and an end, as columns in the order of their starts."""

    start: Array
    end: Array

    def __len__(self) -> int:
        return len(self.start)


@dataclass(frozen=True)
class Kernels(Spans):
    """A rank's kernels."""

    operator: Array
    """The hash of the operator's type, or else of its name."""
    launch: Array
    """When the host queued it. Where that is unknown, this is its start."""


@dataclass(frozen=True)
class CommOps(Spans):
    """A rank's parts in collectives, and its sends and receives."""

    launch: Array
    member: Array
    own_seq: Array
    """With `member`, it names the operation's row of `rank_ops`."""
    label: Array
    """A number that is equal for operations of one kind in one group."""
    lane: Array
    """A number that is equal for operations which queue behind each other: the stream, or else the group."""
    p2p: Array
    needs_all: Array
    """Whether no member can finish before the last has come. In a broadcast, for one, some can."""
    bytes: Array
    """How many bytes the rank moved, or 0 where that is unknown."""


@dataclass(frozen=True)
class Marks(Spans):
    """The steps that a run states."""

    step: Array
    on_device: Array


@dataclass(frozen=True)
class Handovers(Spans):
    """The spans in which the framework's queue launched work, with the moment at which each was asked for."""

    requested: Array


@dataclass(frozen=True)
class RankTrace:
    """One rank's operations, with what its run says about its steps."""

    rank: int
    kernels: Kernels
    comm: CommOps
    marks: Marks | None = None
    handovers: Handovers | None = None


@dataclass(frozen=True)
class OperatorRoles:
    """The hashes of the operators whose names say what their work depends on."""

    optimizer: Array
    """Their work is the same whatever the batch holds."""
    attention: Array
    """Their work grows faster than the length of the sequences, and no expert does it."""


SomeSpans = TypeVar("SomeSpans", bound=Spans)


def take(spans: SomeSpans, rows: Array | slice) -> SomeSpans:
    """Return some rows of these spans."""
    return type(spans)(*(column[rows] for column in vars(spans).values()))


def concatenate(parts: Sequence[SomeSpans]) -> SomeSpans:
    """Return the rows of all these parts, one part after the other."""
    if len(parts) == 1:
        return parts[0]
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return type(parts[0])(*map(np.concatenate, columns))


def starting_within(spans: SomeSpans, since: int, until: int) -> SomeSpans:
    """Return the spans that start in this time."""
    return take(spans, slice(*np.searchsorted(spans.start, [since, until])))


def empty(kind: type[SomeSpans]) -> SomeSpans:
    """Return no spans of this kind."""
    return kind(*(np.zeros(0, np.int64) for _ in fields(kind)))
