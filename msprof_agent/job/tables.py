"""One capture's tables in SQL: those of single runs, and those across ranks that build on them."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from msprof_agent.arrays import NONE, Index, Rows, starts_of
from msprof_agent.job import schemas
from msprof_agent.job.align import align
from msprof_agent.job.cache import Cache
from msprof_agent.job.merge import merge
from msprof_agent.job.ranks import Topology
from msprof_agent.job.steps import step_times
from msprof_agent.job.views import VIEWS
from msprof_agent.store import database
from msprof_agent.store.database import Database, name_sql
from msprof_agent.store.layout import Store

COMMON = ("ranks", "api_calls", "tasks", "hccl_tasks", "planes", "collectives", "links", "kernel_marks")
"""The tables that an export always writes, and that a message about an unknown table lists."""
TABLES = tuple(dict.fromkeys((*COMMON, "jobs", "groups", "step_times", *database.PUBLIC)))
"""The public tables."""


class CaptureTables(Database):
    """A connection to one state of a capture. A table is worked out when a statement first names it."""

    def __init__(self, store: Store, capture: str, **config: Any) -> None:
        super().__init__(store, capture, **config)
        self.undefined.update(VIEWS, step_times=partial(self.kept, "step_times", step_times))
        for name in schemas.TABLES:
            self.undefined[name] = partial(self._merged_table, name)

    @cached_property
    def cache(self) -> Cache:
        """The results that are kept for this state of the capture."""
        return Cache(self)

    def kept(self, name: str, make: Callable[["CaptureTables"], pa.Table]) -> pa.Table:
        """Return the table that is kept under this name. If there is none, make it and keep it."""
        table = self.cache.load_table(name)
        if table is None:
            table = make(self)
            self.cache.save_table(name, table)
        return table

    def _merged_table(self, name: str) -> pa.Table:
        table = self.cache.load_table(name)
        return self._merged[name] if table is None else table

    @cached_property
    def _merged(self) -> dict[str, pa.Table]:
        """One merge gives all its tables, so all are kept at once."""
        tables = merge(self)
        for name, table in tables.items():
            self.cache.save_table(name, table)
        return tables

    @cached_property
    def topology(self) -> Topology:
        return Topology(self)

    @cached_property
    def ops(self) -> Rows:
        """Every rank's part in every collective, by member and in its own order."""
        nullable = ("start_ns", "end_ns", "transit_ns", "wait_ns", "waited_for", "longest_wait_ns")
        columns = ", ".join(f"coalesce({name}, {NONE}) AS {name.removesuffix('_ns')}" for name in nullable)
        found = self.execute(f"SELECT member, own_seq, op_name_hash AS name, {columns} FROM stored_rank_ops")
        ops = Rows({name: np.asarray(column, np.int64) for name, column in found.fetchnumpy().items()})
        ids = np.array([member.id for member in self.topology.members], np.int64)
        ops["member"] = Index(ids).nth(ops["member"])
        return ops.take(np.lexsort((ops["own_seq"], ops["member"])))

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each member's rows lie in `ops`."""
        edges = [*np.flatnonzero(starts_of(self.ops["member"])).tolist(), self.ops.size]
        return {member.id: slice(*edges[n : n + 2]) for n, member in enumerate(self.topology.members)}

    @cached_property
    def offsets(self) -> dict[str, int]:
        """How far each node's clock is ahead. Reading it also sets every member's shift."""
        return align(
            self.topology.groups, {member: self.ops["end"][rows] for member, rows in self.spans.items()}
        )

    @cached_property
    def names(self) -> dict[int, str]:
        """Of the collectives."""
        return dict(
            self.execute(
                f"""SELECT op_name_hash, coalesce({name_sql("op_name_hash", "n")}, '')
                    FROM (SELECT DISTINCT op_name_hash FROM stored_rank_ops)
                    LEFT JOIN names n ON hash = op_name_hash"""
            ).fetchall()
        )
