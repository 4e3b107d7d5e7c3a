"""Taking one run through the readers, with no store."""

from collections import defaultdict

from msprof_agent.disk.runs import find_runs
from msprof_agent.readers.catalog import RunProgress, read_run
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.interface import StartOver


class ReadRun:
    """The rows and the description that the first run below a folder has given so far."""

    def __init__(self, root, *, final=True, run=None):
        self._root = root
        self._run = run
        self._progress = RunProgress()
        self._settled = defaultdict(list)
        self.restarts = 0
        self.read(final=final)

    def read(self, *, final):
        self._provisional = defaultdict(list)
        folder = Folder(self._root, self._run or next(find_runs(self._root)))
        try:
            self.infos = read_run(folder, "node", self._progress, self._keep, final=final)
        except StartOver:
            self.restarts += 1
            self._settled.clear()
            self.read(final=final)
        self.info = self.infos[0]

    def _keep(self, table, rows, settled):
        kept = self._settled if settled else self._provisional
        kept[table] += rows.to_pylist()

    def rows(self, table, *columns):
        """Return these columns as sorted tuples. A column such as `name` is looked up from `name_hash`."""
        names = {row["hash"]: row["name"] for row in self._settled["names"] + self._provisional["names"]}
        found = [
            tuple(row[name] if name in row else names.get(row[f"{name}_hash"]) for name in columns)
            for row in self._settled[table] + self._provisional[table]
        ]
        return sorted(found, key=lambda row: [(value is None, value) for value in row])

    @property
    def problems(self):
        return {entry.file.rpartition("/")[2]: entry.cause for entry in self.info.undecoded}
