"""A capture's tables written out row by row, under the product's own views. Times are in milliseconds."""

import zlib
from collections import defaultdict
from contextlib import nullcontext
from functools import cache, cached_property, partial
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import duckdb
import pyarrow as pa

from msprof_agent.job import schemas
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.steps import STEP_TIMES
from msprof_agent.job.tables import CaptureTables
from msprof_agent.job.workers import Worker
from msprof_agent.model.runs import RunInfo
from msprof_agent.rank.sums import SUMS
from msprof_agent.readers.catalog import stored_schemas

MS = 1_000_000
OPS_PER_MEMBER = 100
_NOWHERE = Path(__file__)
"""No folder can be made below a file, so no result is kept."""
_DATABASES = cycle(f"tables{number}" for number in range(8))
"""No test uses more databases at once, so each new one frees the memory of the eighth before it."""


def hashed(name):
    """Hashes sort as the names' first letters do, so a test can tell the order of slots."""
    return ord(name[0]) << 32 | zlib.crc32(name.encode())


class EmptyStore:
    """Stands in for the store, which the tables ask only for files and for their place."""

    def __init__(self, folder):
        self._folder = folder
        self.summaries = {}
        """The summary of each node, for the tests that need one."""

    def require(self, capture):
        pass

    def nodes(self, capture):
        return {node: (None, summary) for node, summary in self.summaries.items()}

    def folder(self, capture):
        return self._folder

    def plan(self, capture):
        return None


class Rows:
    """Collects rows. The tables that get none are empty, or else are worked out as in the product."""

    def __init__(self, folder=_NOWHERE):
        self.store = EmptyStore(folder)
        self.runs = []
        self.on_demand = _OnDemand(self)
        """Stands for the tables, and opens DuckDB only if the code under test asks them anything."""
        self._rows = defaultdict(list)
        self._names = {}

    def add(self, table, **columns):
        """Add a row. `start=2` stands for `start_ns=2_000_000`, and `name="x"` for its `name_hash`."""
        known = _schema(table).names
        row = {}
        for column, value in columns.items():
            if value is None:
                continue
            if column in known:
                row[column] = value
            elif f"{column}_ns" in known:
                row[f"{column}_ns"] = round(value * MS)
            else:
                assert f"{column}_hash" in known, f"{table} has no column {column}"
                row[f"{column}_hash"] = self.name(value)
        self._rows[table].append(row)
        return row

    def name(self, name):
        """Return a name's hash, which the table `names` then resolves."""
        self._names[hashed(name)] = name
        return hashed(name)

    @cached_property
    def tables(self):
        summaries = self.store.summaries
        self.store.summaries = {}
        with patch("duckdb.connect", return_value=_empty_database()):
            tables = CaptureTables(self.store, "c")
        self.store.summaries = summaries
        tables.runs = self.runs
        tables.of_runs = lambda _run_ids: nullcontext(tables)
        for one in SUMS:
            tables.declare(one.table.name, partial(one.of, tables))
        names = [{"hash": key, "name": name} for key, name in self._names.items()]
        tables.declare("names", partial(pa.Table.from_pylist, names, _schema("stored_names")))
        for table, rows in self._rows.items():
            tables.declare(table, partial(pa.Table.from_pylist, rows, _schema(table)))
            if table.startswith("stored_"):
                tables.files[table.removeprefix("stored_")] = ["by hand"]
        return tables


@cache
def _duckdb():
    return duckdb.connect(config={"threads": 1, "python_enable_replacements": False})


def _empty_database():
    """Starting DuckDB takes 25 ms, and a new database in one that runs takes half of one."""
    name = next(_DATABASES)
    return (
        _duckdb()
        .cursor()
        .execute(f"DETACH DATABASE IF EXISTS {name}; ATTACH ':memory:' AS {name}; USE {name}")
    )


class _OnDemand:
    def __init__(self, rows):
        self._rows = rows

    def __getattr__(self, name):
        return getattr(self._rows.tables, name)


def _schema(table):
    if table.startswith("stored_"):
        return stored_schemas()[table.removeprefix("stored_")]
    return {**schemas.TABLES, "step_times": STEP_TIMES}[table].schema


class MergedJob(Rows):
    """A job named `job` as the merge leaves it. A run's id is its rank, and nodes are `n0`, `n1` and so on.

    Each operation's times are given on the job's clock, and are stored on that of the rank's node.
    """

    def __init__(self, ranks, *, per_node=8, stages=None, clocks=None, run=None, **info):
        super().__init__()
        self._rows.update({table: [] for table in schemas.TABLES})
        self._groups = {}
        workers = {}
        for rank in ranks:
            node = f"n{rank // per_node}"
            worker = Worker(node, RunInfo(rank, f"run{rank}", 0, **run or {}), rank % per_node, rank)
            worker.stage = stages[rank] if stages else 0
            worker.clock_offset_ns = (clocks or {}).get(rank, 0) * MS
            workers[rank] = worker
            self.runs.append((node, worker.run))
            place = {"node": node, "run": worker.run.name, "run_id": rank, "device_id": worker.device}
            clock = worker.clock_offset_ns
            self.add("ranks", job="job", rank=rank, stage=worker.stage, clock_offset_ns=clock, **place)
        self.info = JobInfo("job", workers, info.pop("world_size", max(workers) + 1), **info)
        info = self.info
        self.add(
            "jobs",
            job="job",
            ranks=len(workers),
            world_size=info.world_size,
            start_ns=info.start_ns,
            end_ns=info.end_ns,
            judged=info.judged,
            reason=info.reason,
            ranks_assumed=info.ranks_assumed,
        )

    def group(self, name, ranks, **columns):
        """Add a group whose places are these ranks. The group `g` of the whole world needs no call."""
        ranks = list(ranks)
        self._groups[name] = ranks
        captured = len(self.info.workers.keys() & ranks)
        columns = {"size": len(ranks), "captured": captured, "ranks": ranks} | columns
        self.add("groups", job="job", group_id=name, group=name, **columns)
        for place, rank in enumerate(ranks):
            self.add("places", job="job", group=name, place=place, rank=rank)

    def member(self, rank, *operations, group="g", p2p=False, **columns):
        """Give a rank these results of `op` in a group, and return the member's id."""
        if group not in self._groups:
            self.group(group, range(self.info.world_size))
        member = len(self._rows["members"])
        worker = self.info.workers[rank]
        usual = {"judged": True, "confirmed": True, "fused": False, "shift": 0}
        if not p2p and columns.get("judged", True):
            usual["first_pair_id"] = 10**6 * (1 + list(self._groups).index(group))
        self.add(
            "members",
            job="job",
            member=member,
            rank=rank,
            run_id=rank,
            group=group,
            group_id=group,
            group_size=len(self._groups[group]),
            place=self._groups[group].index(rank),
            p2p=p2p,
            clock_offset_ns=worker.clock_offset_ns,
            first_op_id=member * OPS_PER_MEMBER,
            unfinished=sum(operation.end is None for operation in operations),
            **usual | columns,
        )
        self.add(
            "stored_rank_members",
            member=member,
            run_id=rank,
            device_id=worker.device,
            group=group,
            p2p=p2p,
            fused=columns.get("fused"),
        )
        for own_seq, operation in enumerate(operations):
            row = self.add("stored_rank_ops", member=member, own_seq=own_seq, **vars(operation))
            for column in row.keys() & {"start_ns", "end_ns", "launch_ns"}:
                row[column] += worker.clock_offset_ns
        return member

    def pair(self, send, receive):
        """Make partners of two operations, each given as its member and its own count."""
        for own, peer in ((send, receive), (receive, send)):
            op_id, peer_op_id = (member * OPS_PER_MEMBER + own_seq for member, own_seq in (own, peer))
            peer_rank = self._rows["members"][peer[0]]["rank"]
            self.add("p2p_pairs", job="job", op_id=op_id, peer_op_id=peer_op_id, peer_rank=peer_rank)

    def kernel(self, rank, operator, start, end, **columns):
        worker = self.info.workers[rank]
        place = {"node": worker.node, "run": worker.run.name, "run_id": rank, "device_id": worker.device}
        usual = {"kind": "kernel", "is_hccl": False, **place}
        self.add("stored_tasks", op_type=operator, start=start, end=end, **usual | columns)

    def step(self, rank, step, start, *, compute, exposed_comm=0, idle=0, overlapped=0, found_by="marks"):
        parts = {"compute": compute, "exposed_comm": exposed_comm, "idle": idle, "overlapped": overlapped}
        end = start + (compute or 0) + exposed_comm + idle
        self.add(
            "step_times", job="job", rank=rank, step=step, start=start, end=end, found_by=found_by, **parts
        )


def op(start=None, end=None, launch=None, name="allReduce", **columns):
    """One rank's part in a collective, a send or a receive."""
    return SimpleNamespace(start=start, end=end, launch=launch, op_name=name, **columns)
