"""Jobs and alerts as text for a terminal."""

from collections.abc import Iterator

from msprof_agent.protocol.alerts import Alert, WatchedJob
from msprof_agent.reports.status_text import show_moment
from msprof_agent.text import fold_hosts, table

MAX_ALERTS = 20
STACK_LINES = 8
"""This many of the last lines of a hung rank's stack are shown."""


def job_lines(jobs: list[WatchedJob]) -> Iterator[str]:
    if not jobs:
        yield "No job is watched. See docs/watching.md; an agent's log names the files that it has to skip."
        return
    header = ["job", "state", "nodes", "scheduler id", "ranks", "collectives/s", "of usual", "last moved"]
    yield from table(header, map(_job_row, jobs), left=range(4))
    for job in jobs:
        for note in job.notes:
            yield f"Note on {job.job}: {note}."


def alert_lines(alerts: list[Alert]) -> Iterator[str]:
    """Yield every alert that fires, and the newest of the others."""
    if not alerts:
        yield "No alerts."
    shown = [alert for index, alert in enumerate(alerts) if index < MAX_ALERTS or alert.state == "firing"]
    for alert in shown:
        yield f"{show_moment(alert.fired_at)}  {alert.state}  {alert.id}"
        yield from (f"    {line}" for line in _details(alert))
    if len(shown) < len(alerts):
        yield f"and {len(alerts) - len(shown)} earlier alerts, which --json lists"


def _job_row(job: WatchedJob) -> list[object]:
    live = sum(worker.state == "live" for worker in job.workers)
    return [
        job.job,
        job.state,
        fold_hosts(job.nodes) or None,
        next(iter(job.scheduler_ids.values()), None),
        f"{live} of {job.world_size}",
        _formatted(job.rate, ".1f"),
        _formatted(job.speed, ".0%"),
        f"{job.still_seconds:.0f} s ago",
    ]


def _details(alert: Alert) -> Iterator[str]:
    yield f"{alert.summary}."
    for stack in alert.stacks[:1]:
        yield from stack.text.splitlines()[-STACK_LINES:]
    if alert.cost_share is not None:
        yield f"Mending it would save {alert.cost_share:.0%} of the job's time."
    if alert.capture:
        yield f"For its capture: msprof-agent report {alert.capture}"
    if alert.resolved_at is not None:
        yield f"Resolved at {show_moment(alert.resolved_at)}: {alert.resolution}."


def _formatted(value: float | None, form: str) -> str | None:
    if value is None:
        return None
    return format(value, form)
