"""The jobs that the agents' reports add up to. A job keeps its name as its processes come and go."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msprof_agent.protocol.job_status import FORGET_SECONDS, NodeReport
from msprof_agent.watch.jobs import TrackedJob, name_for
from msprof_agent.watch.launches import Launch, Sighting, find_launches
from msprof_agent.watch.ranks import AWAY_SECONDS

MAX_NODES = 16_384
REGROUP_SECONDS = 10.0
"""Later writes can show that processes ran together, so they are sorted anew even if none came or went."""


class Roster:
    """The latest report of each node, and the jobs in them."""

    def __init__(self, stall_after: float, slow_after: float) -> None:
        self.jobs: dict[str, TrackedJob] = {}
        self._stall_after = stall_after
        self._slow_after = slow_after
        self._reports: dict[str, tuple[NodeReport, float]] = {}
        self._grouped_ids: set[str] = set()
        self._grouped_at = 0.0

    def take(self, node: str, report: NodeReport, now: float) -> None:
        if node in self._reports or len(self._reports) < MAX_NODES:
            self._reports[node] = (report, now)

    def has_heard(self, node: str) -> bool:
        return node in self._reports

    def look(self, now: float, names_in_use: Mapping[str, Iterable[str]]) -> None:
        """Bring every job up to date.

        `names_in_use` gives the process ids of the jobs that have alerts. Those jobs get their names back,
        even after a restart.
        """
        self._reports = {node: last for node, last in self._reports.items() if now - last[1] < FORGET_SECONDS}
        sightings = self._sightings(now)
        if sightings.keys() != self._grouped_ids or now - self._grouped_at >= REGROUP_SECONDS:
            self._regroup(sightings, now, names_in_use)
        for job in self.jobs.values():
            job.look(sightings, now)

    def _sightings(self, now: float) -> dict[str, Sighting]:
        sightings: dict[str, Sighting] = {}
        for node, (node_report, heard_at) in self._reports.items():
            for report in node_report.ranks:
                sighting = Sighting(report, node, heard_at)
                if other := sightings.get(report.id):
                    sighting = _reconcile(sighting, other, now)
                sightings[report.id] = sighting
        return sightings

    def _regroup(
        self, sightings: dict[str, Sighting], now: float, names_in_use: Mapping[str, Iterable[str]]
    ) -> None:
        launches = [
            launch
            for launch in find_launches(sightings.values())
            if not all(sightings[process].report.problem for process in launch.ids.values())
        ]
        known = dict(names_in_use)
        for name, job in self.jobs.items():
            known.setdefault(name, job.launch.ids.values())
        names = _inherit_names(launches, known)
        taken = {*names.values(), *names_in_use}
        jobs = {}
        for index, launch in enumerate(launches):
            folders = {sightings[process].report.folder for process in launch.ids.values()}
            name = names.get(index) or name_for(launch, folders, taken)
            taken.add(name)
            if index in names and name in self.jobs:
                jobs[name] = self.jobs[name]
                jobs[name].launch = launch
            else:
                jobs[name] = TrackedJob(name, launch, now, self._stall_after, self._slow_after)
        self.jobs = jobs
        self._grouped_ids = set(sightings)
        self._grouped_at = now


def _inherit_names(launches: list[Launch], known: Mapping[str, Iterable[str]]) -> dict[int, str]:
    """Give each known name to the launch that has most of its processes. Launches are given by index."""
    launch_of = {process: index for index, launch in enumerate(launches) for process in launch.ids.values()}
    names: dict[int, str] = {}
    for name, processes in known.items():
        shares = Counter(launch_of[process] for process in processes if process in launch_of)
        for index, _ in shares.most_common(1):
            names.setdefault(index, name)
    return names


def _reconcile(one: Sighting, other: Sighting, now: float) -> Sighting:
    """Choose between two agents' reports of one file. Only seeing the process proves whose node it is on."""
    present = [sighting for sighting in (one, other) if now - sighting.heard_at <= AWAY_SECONDS] or [one]
    hosts = {sighting.node for sighting in (one, other) if sighting.report.host_pid is not None}
    best = max(present, key=lambda sighting: sighting.report.host_pid is not None)
    node = hosts.pop() if len(hosts) == 1 else None
    return Sighting(best.report, node, best.heard_at)
