"""Reading a run in passes with no store, as the store would."""

from collections import Counter, defaultdict
from types import SimpleNamespace

import pyarrow as pa
import pytest

from msprof_agent.disk.runs import find_runs
from msprof_agent.readers.catalog import RunProgress, read_run, stored_schemas
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.interface import StartOver
from msprof_agent.simulate import run as simulation


class Follower:
    """Follows the first run below a folder."""

    def __init__(self, root):
        self.root = root
        self.restarts = []
        self.settled = defaultdict(list)
        self.provisional = defaultdict(list)
        self.info = None
        self._progress = RunProgress()

    def read(self, final=False):
        if not (runs := sorted(find_runs(self.root))):
            return self
        folder = Folder(self.root, runs[0])
        while True:
            self.provisional.clear()
            try:
                [self.info] = read_run(folder, "n", self._progress, self._write, final=final)
                return self
            except StartOver as reason:
                self.restarts.append(str(reason))
                self.settled.clear()

    def table(self, name):
        empty = stored_schemas()[name].empty_table()
        return pa.concat_tables([empty, *self.settled[name], *self.provisional[name]])

    def rows(self, name, *columns):
        """Return a table's rows as a bag."""
        table = self.table(name)
        return Counter(
            zip(*(table[column].to_pylist() for column in columns or table.column_names), strict=True)
        )

    def _write(self, name, rows, settled):
        (self.settled if settled else self.provisional)[name].append(rows)


def read_whole(root):
    return Follower(root).read(final=True)


def simulate_live(job, root, on_write):
    """Write a job's files in the order and with the delays of a real run, but with no waiting."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulation, "time", SimpleNamespace(time_ns=lambda: 0, sleep=lambda _: on_write()))
        simulation.simulate(job, root, live=True)
