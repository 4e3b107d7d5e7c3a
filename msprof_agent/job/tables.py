"""One capture's tables in SQL: those of single runs, and those across ranks that build on them."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from msprof_agent.job import schemas
from msprof_agent.job.cache import Cache
from msprof_agent.job.merged_tables import merge
from msprof_agent.job.ranks import JobRanks
from msprof_agent.job.steps import STEP_TIMES, step_times
from msprof_agent.job.views import VIEWS
from msprof_agent.rank.sums import SUMS, Sum
from msprof_agent.store import database
from msprof_agent.store.database import Database
from msprof_agent.store.layout import Store
from msprof_agent.store.node_tables import read_node_tables

COMMON = ("ranks", "api_calls", "tasks", "hccl_tasks", "planes", "collectives", "links", "kernel_marks")
"""The tables that an export always writes, and that a message about an unknown table lists."""
TABLES = tuple(dict.fromkeys((*COMMON, "jobs", "groups", "step_times", *database.PUBLIC)))
"""The public tables."""


class CaptureTables(Database):
    """A connection to one state of a capture. A table is worked out when a statement first names it."""

    def __init__(self, store: Store, capture: str, **config: Any) -> None:
        self.read_at = time.time()
        """The moment of this state. Whatever arrives while a report is worked out is not in it."""
        super().__init__(read_node_tables(store, capture), **config)
        self.store = store
        self.capture = capture
        self._job_ranks: dict[str, JobRanks] = {}
        for name, view in VIEWS.items():
            self.declare(name, view)
        self.declare("step_times", partial(self.kept, "step_times", self._step_times))
        # Most statements look names up, so these are gathered from all nodes only once.
        self.declare("all_names", self._undefined["names"])
        self.declare("names", partial(self.kept, "names", partial(self.arrow, "FROM all_names")))
        for name in schemas.TABLES:
            self.declare(name, partial(self._merged_table, name))
        for one in SUMS:
            self.declare(one.table.name, partial(self._sum_of_all_nodes, one))

    @cached_property
    def cache(self) -> Cache:
        """The results that are kept for this state of the capture."""
        return Cache(self.store.folder(self.capture), self)

    def kept(self, name: str, make: Callable[[], pa.Table]) -> pa.Table:
        """Return the table that is kept under this name. If there is none, make it and keep it."""
        table = self.cache.load_table(name)
        if table is None:
            table = make()
            self.cache.save_table(name, table)
        return table

    def ranks_of(self, job: str) -> JobRanks:
        """Return a job's ranks. They are shared, so that a first report reads a live rank's trace once."""
        if job not in self._job_ranks:
            self._job_ranks[job] = JobRanks(self, job)
        return self._job_ranks[job]

    def _step_times(self) -> pa.Table:
        jobs = self.execute("SELECT job FROM jobs ORDER BY job").fetchall()
        rows = [step_times(self, job, self.ranks_of(job)) for (job,) in jobs]
        return pa.concat_tables([STEP_TIMES.schema.empty_table(), *rows])

    def _sum_of_all_nodes(self, one: Sum) -> pa.Table:
        """Return a reduced table: its stored rows, and those of the nodes that have none."""
        stored = self.arrow(f"FROM stored_{one.table.name}").cast(one.table.schema)
        if not self.files[one.source] or all(node.is_reduced for node in self.nodes):
            return stored
        return pa.concat_tables([stored, self.kept(one.table.name, partial(self._sum_of_unreduced, one))])

    def _sum_of_unreduced(self, one: Sum) -> pa.Table:
        with self.of_nodes([node for node in self.nodes if not node.is_reduced]) as unreduced:
            return one.of(unreduced)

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
