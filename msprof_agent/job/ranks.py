"""Gives the step across ranks what each rank was reduced to, on its job's clock.

A closed node's ranks were reduced when it was decoded. The others, and those whose steps or waits the job
overrules, are reduced here by the same functions, from the tables of their own nodes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msprof_agent.arrays import NONE, Array, Index
from msprof_agent.rank.packing import unpack
from msprof_agent.rank.period import PeriodFinder
from msprof_agent.rank.reading import RankSource, operator_roles, read_traces
from msprof_agent.rank.steps import MeasuredSteps, find_steps, measure
from msprof_agent.rank.traces import CommOps, OperatorRoles, RankTrace
from msprof_agent.rank.work import Reduction
from msprof_agent.store.database import Database

_RANKS_AT_ONCE = 64
"""Reductions are read in batches, or DuckDB would hold a second copy of them all."""

_SOURCES = "SELECT rank, run_id, device_id, clock_offset_ns FROM ranks WHERE job = ? ORDER BY rank"
_STORED = """
    SELECT run_id, device_id, {column} FROM stored_reductions
    WHERE run_id IN (SELECT run_id FROM ranks WHERE job = ?)"""
# As in the view `aligned_ops`, an operation that is paired with none has its own id for a pair's.
_MEMBERS = """
    SELECT member, first_op_id, coalesce(first_pair_id + shift, first_op_id) AS first_pair_id, judged
    FROM members WHERE job = ? ORDER BY member"""
_P2P_PAIR_IDS = "SELECT op_id, pair_id FROM p2p_partners WHERE pair_id NOT NULL"
_P2P_PAIRS = "SELECT op_id, peer_op_id FROM p2p_pairs WHERE job = ?"


@dataclass(frozen=True)
class PairedOps(CommOps):
    """Operations with what the merge across ranks found out about them."""

    op_id: Array
    pair_id: Array
    judged: Array
    """Whether its pairing can be trusted. It cannot where records were lost."""


class JobRanks:
    """The ranks of one job. A trace that had to be read is kept until `forget_traces`."""

    def __init__(self, tables: Database, job: str) -> None:
        self._tables = tables
        self._job = job
        device_counts = {run.id: len(run.devices) for _, run in tables.runs}
        self._sources = {
            rank: RankSource(rank, run_id, device, device_counts[run_id] == 1, offset_ns)
            for rank, run_id, device, offset_ns in tables.execute(_SOURCES, job).fetchall()
        }
        self._traces: dict[int, RankTrace] = {}

    @cached_property
    def roles(self) -> OperatorRoles:
        return operator_roles(self._tables)

    def own_steps(self) -> dict[int, MeasuredSteps]:
        """Return the steps that each rank shows by itself. One that has no trace has none."""
        found = {}
        unreduced = set(self._sources)
        for source, content in self._stored("steps"):
            unreduced.discard(source.rank)
            if content:
                found[source.rank] = unpack(content, MeasuredSteps).earlier_by(source.clock_offset_ns)
        if unreduced:
            finder = PeriodFinder(self.roles.optimizer)
            for rank, trace in self.traces(unreduced).items():
                found[rank] = measure(trace, find_steps(trace, finder))
        return dict(sorted(found.items()))

    def stored_reductions(self) -> Iterator[Reduction]:
        """Yield each reduction that was made when its node was decoded."""
        for source, content in self._stored("work"):
            if content:
                yield unpack(content, Reduction).as_rank(source.rank, source.clock_offset_ns)

    def traces(self, ranks: Iterable[int]) -> dict[int, RankTrace]:
        """Return the traces of those of these ranks that have one."""
        ranks = sorted(ranks)
        if unread := [self._sources[rank] for rank in ranks if rank not in self._traces]:
            with self._tables.of_runs([source.run_id for source in unread]) as their_nodes:
                self._traces |= read_traces(their_nodes, unread)
        return {rank: self._traces[rank] for rank in ranks if rank in self._traces}

    def forget_traces(self) -> None:
        self._traces.clear()

    def paired(self, comm: CommOps) -> PairedOps:
        """Return these operations of the job with their ids and their pairs."""
        members = self._tables.execute(_MEMBERS, self._job).fetchnumpy()
        owner = np.searchsorted(members["member"], comm.member)
        op_ids = np.asarray(members["first_op_id"])[owner] + comm.own_seq
        pair_ids = np.asarray(members["first_pair_id"])[owner] + comm.own_seq
        p2p_rows = np.flatnonzero(comm.p2p)
        if len(p2p_rows):
            # A send and its receive share one pair's id, where each is the other's only partner.
            partners = self._tables.execute(_P2P_PAIR_IDS).fetchnumpy()
            found = Index(np.asarray(partners["op_id"])).nth(op_ids[p2p_rows])
            has_partner = found != NONE
            pair_ids[p2p_rows[has_partner]] = partners["pair_id"][found[has_partner]]
        judged = np.asarray(members["judged"])[owner]
        return PairedOps(**vars(comm), op_id=op_ids, pair_id=pair_ids, judged=judged)

    def p2p_pairs(self) -> Array:
        """Return the `op_id`s of each send and its receive, in both directions."""
        pairs = self._tables.execute(_P2P_PAIRS, self._job).fetchnumpy()
        return np.column_stack([pairs["op_id"], pairs["peer_op_id"]]).astype(np.int64)

    def _stored(self, column: str) -> Iterator[tuple[RankSource, bytes | None]]:
        by_device = {(source.run_id, source.device_id): source for source in self._sources.values()}
        for batch in self._tables.batches(_STORED.format(column=column), self._job, rows=_RANKS_AT_ONCE):
            for run_id, device, content in zip(*batch.to_pydict().values(), strict=True):
                if source := by_device.get((run_id, device)):
                    yield source, content
