"""One capture's tables in SQL: those of single runs, and those across ranks that build on them."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from msprof_agent.job import schemas
from msprof_agent.job.cache import Cache
from msprof_agent.job.merged_tables import merge
from msprof_agent.job.steps import step_times
from msprof_agent.job.views import VIEWS
from msprof_agent.store import database
from msprof_agent.store.database import Database
from msprof_agent.store.layout import Store

COMMON = ("ranks", "api_calls", "tasks", "hccl_tasks", "planes", "collectives", "links", "kernel_marks")
"""The tables that an export always writes, and that a message about an unknown table lists."""
TABLES = tuple(dict.fromkeys((*COMMON, "jobs", "groups", "step_times", *database.PUBLIC)))
"""The public tables."""


def _names(tables: Database) -> pa.Table:
    tables.need("all_names")
    return tables.connection.table("all_names").to_arrow_table()


class CaptureTables(Database):
    """A connection to one state of a capture. A table is worked out when a statement first names it."""

    def __init__(self, store: Store, capture: str, **config: Any) -> None:
        super().__init__(store, capture, **config)
        self.undefined.update(VIEWS, step_times=partial(self.kept, "step_times", step_times))
        # Many statements read the same files, and most of them look names up.
        self.connection.execute("SET parquet_metadata_cache = true")
        self.undefined["all_names"] = self.undefined["names"]
        self.undefined["names"] = partial(self.kept, "names", _names)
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
