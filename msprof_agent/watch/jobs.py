"""One launch of a job over time: its name, its ranks and its pace."""

from collections import Counter
from collections.abc import Collection, Mapping

from msprof_agent.protocol.alerts import JobState, WatchedJob, WatchedWorker
from msprof_agent.protocol.job_status import WatchedGroup
from msprof_agent.watch.hangs import CANNOT_TELL, Hang, find_hang
from msprof_agent.watch.launches import Launch, Process
from msprof_agent.watch.ranks import AWAY_SECONDS, Rank, assess, name_ranks, nodes_of, ranks_yet_to_begin
from msprof_agent.watch.slowdowns import Pace

MAX_NOTES = 10
_MIXED = "another job with the same master and size started with it; give each job a folder of its own"


class TrackedJob:
    """What is remembered of one job between one look and the next."""

    def __init__(self, name: str, launch: Launch, now: float, stall_after: float, slow_after: float) -> None:
        self.name = name
        self.launch = launch
        self.first_seen_at = now
        self.processes: dict[int, Process] = {}
        self.ranks: dict[int, Rank] = {}
        self.pace = Pace(slow_after)
        self.is_partly_away = False
        self._stall_after = stall_after
        self._slow_after = slow_after
        self._pace_setter: int | None = None
        self._counts_at_silence: dict[int, Counter[WatchedGroup]] = {}

    @property
    def world_size(self) -> int:
        return self.launch.first.report.world_size

    @property
    def nodes(self) -> list[str]:
        return nodes_of(self.ranks, self.ranks)

    @property
    def state(self) -> JobState:
        """The state as the ranks show it. Alerts make a running job slow or hung."""
        states = {rank.state for rank in self.ranks.values()}
        if "live" in states:
            return "running"
        if self.is_partly_away:
            return "unknown"
        if "failed" in states:
            return "failed"
        return "ended"

    def look(self, processes: Mapping[str, Process], now: float) -> None:
        """Bring the ranks up to date with the latest reports, which are given by process id."""
        self.processes = {rank: processes[process_id] for rank, process_id in self.launch.ids.items()}
        own = self.processes.values()
        self.is_partly_away = any(now - process.heard_at > AWAY_SECONDS for process in own)
        self.ranks = assess(own, now, self._stall_after)
        self._doubt_mute_ranks()

    def hang(self) -> Hang | None:
        self.ranks |= ranks_yet_to_begin(self.processes.values(), self.ranks, self.world_size)
        hang = find_hang(self.ranks, self._stall_after)
        if hang and self.launch.mixed:
            return Hang("unknown", [], f"it stands still, but {CANNOT_TELL}: {_MIXED}", hang.waiting)
        return hang

    def record_pace(self, *, learn: bool) -> bool:
        """Return whether a lap has ended. One rank sets the pace, since stages differ in their counts."""
        setter = self.ranks.get(self._pace_setter) if self._pace_setter is not None else None
        if setter is None or setter.state in ("ended", "failed"):
            live = [number for number in self.processes if self.ranks[number].state == "live"]
            if not live:
                return False
            setter = self.ranks[min(live)]
            self._pace_setter = setter.number
            self.pace = Pace(self._slow_after)
        if setter.state != "live" or setter.number not in self.processes:
            return False
        return self.pace.record(self.processes[setter.number].written_at, setter.operations, learn=learn)

    def describe(self, state: JobState) -> WatchedJob:
        job = WatchedJob(
            job=self.name,
            state=state,
            master_addr=self.launch.first.report.master_addr,
            world_size=self.world_size,
            nodes=self.nodes,
            scheduler_ids=self.launch.scheduler_ids,
            started_at=self.launch.first_start,
            still_seconds=self.still_seconds(),
            rate=None,
            usual_rate=self.pace.usual_rate,
            speed=None,
            workers=[self._worker(number) for number in sorted(self.processes)],
            notes=self._notes(),
        )
        if state == "hung":
            job.rate = 0.0
        elif state in ("running", "slow"):
            job.rate = self.pace.rate
        if job.rate is not None and job.usual_rate:
            job.speed = job.rate / job.usual_rate
        return job

    def still_seconds(self) -> float:
        reports = (process.report for process in self.processes.values())
        return min(report.still_seconds + report.quiet_seconds for report in reports)

    def _doubt_mute_ranks(self) -> None:
        """Count a silent rank as unknown once its groups have gone on: then only its file has stopped."""
        silent = [rank for rank in self.ranks.values() if rank.state == "silent"]
        if not silent:
            self._counts_at_silence = {}
            return
        counts = _highest_counts(self.ranks.values())
        self._counts_at_silence = {
            rank.number: self._counts_at_silence.get(rank.number, counts) for rank in silent
        }
        for rank in silent:
            then = self._counts_at_silence[rank.number]
            # The peers can enter one more collective without the rank, but they cannot get past it.
            if any(counts[operation.group] > then[operation.group] + 1 for operation in rank.operations):
                rank.state = "unknown"

    def _worker(self, number: int) -> WatchedWorker:
        report = self.processes[number].report
        rank = self.ranks[number]
        return WatchedWorker(number, rank.node, report.device, report.pid, report.host_pid, rank.state)

    def _notes(self) -> list[str]:
        notes = []
        if self.launch.mixed:
            notes.append(_MIXED)
        if unseen := set(range(self.world_size)).difference(self.processes):
            notes.append(f"no agent has a status file of {name_ranks(unseen, {})}")
        if self.is_partly_away:
            notes.append("the agent of one of its nodes is away")
        if any(process.node is None for process in self.processes.values()):
            notes.append("several agents see the same files; give each node a folder of its own")
        for number, process in sorted(self.processes.items()):
            if process.report.problem:
                notes.append(f"the file of rank {number} is skipped: {process.report.problem}")
            elif process.report.error:
                notes.append(f"rank {number} failed: {process.report.error}")
        return notes[:MAX_NOTES]


def name_for(launch: Launch, folders: Collection[str], taken: Collection[str]) -> str:
    """Return a name such as `llama@10.0.0.5` after the job's folder, or `16-ranks@10.0.0.5` without one."""
    report = launch.first.report
    label = f"{report.world_size}-ranks"
    if len(folders) == 1 and report.folder:
        label = report.folder
    name = f"{label}@{report.master_addr}"
    copies = 1
    while name in taken:
        copies += 1
        name = f"{label}.{copies}@{report.master_addr}"
    return name


def _highest_counts(ranks: Collection[Rank]) -> Counter[WatchedGroup]:
    counts: Counter[WatchedGroup] = Counter()
    for rank in ranks:
        for operation in rank.operations:
            counts[operation.group] = max(counts[operation.group], operation.seq)
    return counts
