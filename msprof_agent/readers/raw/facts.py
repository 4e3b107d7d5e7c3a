"""Facts: the part of each record that the joins need, as plain columns.

Every sort of fact has a name, such as `track`, and a column `time`. A record of 2021 has no time that can
be trusted, so its time is NEVER, and such facts are always joined whole.
"""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from msprof_agent.arrays import Rows, dtype_of
from msprof_agent.readers.raw import facts_2021, facts_cann8
from msprof_agent.readers.raw.chunks import Records
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.records.catalog import all_kinds

Facts = list[tuple[str, Rows]]

_PROJECTIONS = facts_cann8.PROJECTIONS | facts_2021.PROJECTIONS


def facts_of(records: Records, context: RunContext, path: str) -> Facts:
    """Return the facts in some records of the stream at this path. Most kinds of record have none."""
    if records.kind.table == "hccl":
        return [("hccl_2021", facts_2021.hccl_facts(records, context, path))]
    if project := _PROJECTIONS.get(records.kind.table):
        return list(project(records.values, context).items())
    return []


class FactSet:
    """The facts that one join is given. A sort of which there are none reads as empty columns."""

    def __init__(self, parts: Iterable[tuple[str, Rows]]) -> None:
        self._parts: dict[str, list[Rows]] = {}
        for name, rows in parts:
            self._parts.setdefault(name, []).append(rows)

    def __contains__(self, name: str) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __getitem__(self, name: str) -> Rows:
        if name not in self._parts:
            return Rows(_no_facts()[name])
        whole = Rows.concat(self._parts[name])
        self._parts[name] = [whole]
        # The caller gets columns to which it may add its own.
        return Rows(whole)


@cache
def _no_facts() -> dict[str, Rows]:
    """Return the empty columns of each sort of fact, as one blank record of each kind shows them."""
    empty = {}
    for kind in all_kinds():
        blank = Records(kind, np.zeros(1, dtype_of(kind.fields, kind.row_size)), np.zeros(1))
        for name, rows in facts_of(blank, RunContext(), ""):
            empty[name] = rows.take(np.arange(0))
    return empty
