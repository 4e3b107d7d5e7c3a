"""The jobs that the agents' reports add up to. A job keeps its name as its processes come and go."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msprof_agent.protocol.job_status import FORGET_SECONDS, NodeReport
from msprof_agent.watch.jobs import TrackedJob, name_for
from msprof_agent.watch.launches import Launch, Process, find_launches
from msprof_agent.watch.ranks import AWAY_SECONDS

MAX_NODES = 16_384
REGROUP_SECONDS = 10.0
"""Later writes can show that processes ran together, so they are sorted anew even if none came or went."""


class _Heard(NamedTuple):
    """A node's report, and when it came."""

    report: NodeReport
    heard_at: float


class Roster:
    """The latest report of each node, and the jobs in them."""

    def __init__(self, stall_after: float, slow_after: float) -> None:
        self.jobs: dict[str, TrackedJob] = {}
        self._stall_after = stall_after
        self._slow_after = slow_after
        self._reports: dict[str, _Heard] = {}
        self._grouped_ids: set[str] = set()
        self._grouped_at = 0.0

    def take(self, node: str, report: NodeReport, now: float) -> None:
        if node in self._reports or len(self._reports) < MAX_NODES:
            self._reports[node] = _Heard(report, now)

    def has_heard(self, node: str) -> bool:
        return node in self._reports

    def look(self, now: float, names_in_use: Mapping[str, Iterable[str]]) -> None:
        """Bring every job up to date.

        `names_in_use` gives the process ids of the jobs that have alerts. Those jobs get their names back,
        even after a restart.
        """
        self._reports = {
            node: last for node, last in self._reports.items() if now - last.heard_at < FORGET_SECONDS
        }
        processes = self._processes(now)
        if processes.keys() != self._grouped_ids or now - self._grouped_at >= REGROUP_SECONDS:
            self._regroup(processes, now, names_in_use)
        for job in self.jobs.values():
            job.look(processes, now)

    def _processes(self, now: float) -> dict[str, Process]:
        """Return every reported process by its id."""
        processes: dict[str, Process] = {}
        for node, (node_report, heard_at) in self._reports.items():
            for report in node_report.ranks:
                process = Process(report, node, heard_at)
                if other := processes.get(report.id):
                    process = _reconcile(process, other, now)
                processes[report.id] = process
        return processes

    def _regroup(
        self, processes: dict[str, Process], now: float, names_in_use: Mapping[str, Iterable[str]]
    ) -> None:
        """Sort the processes into jobs anew. A launch of which no file can be read is no job."""
        launches = [
            launch
            for launch in find_launches(processes.values())
            if not all(processes[process_id].report.problem for process_id in launch.ids.values())
        ]
        known = dict(names_in_use)
        for name, job in self.jobs.items():
            known.setdefault(name, job.launch.ids.values())
        names = _inherit_names(launches, known)
        taken = {*names.values(), *names_in_use}
        jobs = {}
        for index, launch in enumerate(launches):
            folders = {processes[process_id].report.folder for process_id in launch.ids.values()}
            name = names.get(index) or name_for(launch, folders, taken)
            taken.add(name)
            if index in names and name in self.jobs:
                jobs[name] = self.jobs[name]
                jobs[name].launch = launch
            else:
                jobs[name] = TrackedJob(name, launch, now, self._stall_after, self._slow_after)
        self.jobs = jobs
        self._grouped_ids = set(processes)
        self._grouped_at = now


def _inherit_names(launches: list[Launch], known: Mapping[str, Iterable[str]]) -> dict[int, str]:
    """Give each known name to the launch that has most of its processes. Launches are given by index."""
    launch_of = {
        process_id: index for index, launch in enumerate(launches) for process_id in launch.ids.values()
    }
    names: dict[int, str] = {}
    for name, process_ids in known.items():
        shares = Counter(launch_of[process_id] for process_id in process_ids if process_id in launch_of)
        for index, _ in shares.most_common(1):
            names.setdefault(index, name)
    return names


def _reconcile(one: Process, other: Process, now: float) -> Process:
    """Choose between two agents' reports of one file. Only seeing the process proves whose node it is on."""
    present = [process for process in (one, other) if now - process.heard_at <= AWAY_SECONDS] or [one]
    hosts = {process.node for process in (one, other) if process.report.host_pid is not None}
    best = max(present, key=lambda process: process.report.host_pid is not None)
    node = hosts.pop() if len(hosts) == 1 else None
    return Process(best.report, node, best.heard_at)
