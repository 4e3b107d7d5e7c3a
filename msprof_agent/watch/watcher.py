"""From the agents' reports to alerts: when one is raised, when it changes and when it is over."""

from collections import defaultdict
from collections.abc import Iterable

from msprof_agent.protocol.alerts import AlertKind, JobState, Stack, WatchedJob
from msprof_agent.protocol.job_status import FORGET_SECONDS, NodeReport
from msprof_agent.watch.alerts import AlertBook, TrackedAlert, innermost_call
from msprof_agent.watch.jobs import TrackedJob
from msprof_agent.watch.ranks import AWAY_SECONDS
from msprof_agent.watch.roster import Roster
from msprof_agent.watch.slowdowns import PAST_LAPS, RECENT_LAPS

MAX_STACKS = 4
"""Ranks that hang a job together mostly stand in the same place."""

STACK_SECONDS = 660.0
"""How long a stack is asked for. torch_npu may look at its dump pipe only every 600 s."""


class Watcher:
    """It is given reports as they come, and is asked to `judge` them about once a second."""

    def __init__(
        self, stall_after: float, slow_after: float, now: float, earlier: Iterable[TrackedAlert] = ()
    ) -> None:
        self.book = AlertBook(earlier)
        self.roster = Roster(stall_after, slow_after)
        self._began_at = now
        self._settling_seconds = min(stall_after, AWAY_SECONDS)
        self._new_normal_seconds = slow_after * PAST_LAPS / RECENT_LAPS

    def take(self, node: str, report: NodeReport, now: float) -> None:
        self.roster.take(node, report, now)

    def judge(self, now: float) -> None:
        firing = self._firing()
        self.roster.look(now, {name: tracked.process_ids for (name, _), tracked in firing.items()})
        for tracked in firing.values():
            self._resolve_if_job_is_over(tracked, now)
        for job in self.roster.jobs.values():
            # The nodes of a job that has just come into view may not all have reported yet.
            if job.state == "running" and now - job.first_seen_at >= self._settling_seconds:
                self._judge_hang(job, firing.get((job.name, "hang")), now)
            self._judge_pace(job, firing.get((job.name, "slowdown")), now)

    def jobs(self) -> list[WatchedJob]:
        """Return the jobs, newest first."""
        firing = self._firing()
        described = []
        for job in reversed(self.roster.jobs.values()):
            state: JobState = job.state
            if state == "running" and (job.name, "hang") in firing:
                state = "hung"
            elif state == "running" and (job.name, "slowdown") in firing:
                state = "slow"
            described.append(job.describe(state))
        return described

    def wanted_stacks(self, now: float) -> dict[str, list[str]]:
        """Return, by node, the ids of the culprits' processes whose stacks the alerts still lack."""
        wanted = defaultdict(list)
        for tracked in self.book.firing():
            job = self.roster.jobs.get(tracked.alert.job)
            if job and tracked.alert.kind == "hang" and now - tracked.alert.fired_at < STACK_SECONDS:
                for number in _lacking_stacks(tracked, job):
                    process = job.processes[number]
                    if process.node:
                        wanted[process.node].append(process.report.id)
        return wanted

    def _firing(self) -> dict[tuple[str, AlertKind], TrackedAlert]:
        return {(tracked.alert.job, tracked.alert.kind): tracked for tracked in self.book.firing()}

    def _resolve_if_job_is_over(self, tracked: TrackedAlert, now: float) -> None:
        job = self.roster.jobs.get(tracked.alert.job)
        all_heard = all(map(self.roster.has_heard, tracked.job_nodes))
        if not all_heard and now - self._began_at < FORGET_SECONDS:
            return  # After a restart, the ranks that are still running may be the last to be reported.
        if job is None and tracked.job_nodes and all_heard:
            self.book.resolve(tracked, "the job's status files are gone", now)
        elif job is None and now - self._began_at >= FORGET_SECONDS:
            self.book.resolve(tracked, "no agent has reported the job for an hour", now)
        elif job and job.state in ("ended", "failed"):
            self.book.resolve(tracked, f"the job has {job.state}", now)

    def _judge_hang(self, job: TrackedJob, tracked: TrackedAlert | None, now: float) -> None:
        hang = job.hang()
        if tracked is None:
            if hang:
                self.book.raise_hang(job, hang, now)
        elif not tracked.is_held_up(job):
            self.book.resolve(tracked, "the job moves again", now)
        elif (
            hang
            and hang.culprits
            and (hang.cause, hang.culprits) != (tracked.alert.cause, tracked.alert.ranks)
        ):
            # A cause that was once shown stays when an agent goes away; only another cause replaces it.
            self.book.explain_hang(tracked, job, hang)
        else:
            self._add_stacks(tracked, job)

    def _add_stacks(self, tracked: TrackedAlert, job: TrackedJob) -> None:
        for number in _lacking_stacks(tracked, job):
            if text := job.processes[number].report.stack:
                summary = tracked.alert.summary
                if not tracked.alert.stacks and (place := innermost_call(text)):
                    summary += f"; rank {number} stands at {place}"
                self.book.change(
                    tracked, stacks=[*tracked.alert.stacks, Stack(number, text)], summary=summary
                )

    def _judge_pace(self, job: TrackedJob, tracked: TrackedAlert | None, now: float) -> None:
        if not job.record_pace(learn=tracked is None):
            return
        if tracked is None:
            if slowdown := job.pace.slowdown():
                self.book.raise_slowdown(job, slowdown, now)
        elif job.pace.has_recovered(tracked.alert.usual_rate or 0):
            self.book.resolve(tracked, "the job is back at its usual rate", now)
            job.pace.forget_recent()
        elif now - tracked.alert.fired_at > self._new_normal_seconds:
            self.book.resolve(
                tracked, "the job has been slow for so long that this is now its usual rate", now
            )
            job.pace.forget_past()


def _lacking_stacks(tracked: TrackedAlert, job: TrackedJob) -> list[int]:
    have = {stack.rank for stack in tracked.alert.stacks}
    return [
        number
        for number in tracked.alert.ranks[:MAX_STACKS]
        if number not in have and number in job.processes
    ]
