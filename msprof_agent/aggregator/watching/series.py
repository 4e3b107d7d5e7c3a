"""The Prometheus series of jobs and alerts. `config/prometheus/rules.yml` builds on them."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from msprof_agent.aggregator.watching.delivery import AlertQueue
from msprof_agent.protocol.alerts import Alert, WatchedJob
from msprof_agent.text import fold_hosts, fold_numbers

_JOB_LABEL = "job_name"
"""Prometheus keeps the label `job` for the target that it scrapes."""

_JOB_GAUGES = {
    "msprof_job_still_seconds": ("still_seconds", "How long ago a rank began or finished an operation."),
    "msprof_job_collectives_per_second": ("rate", "The recent rate of one rank's collectives."),
    "msprof_job_usual_collectives_per_second": ("usual_rate", "The same over the job's past."),
}


def job_series(jobs: list[WatchedJob]) -> Iterator[Metric]:
    """Yield the series of the jobs that have not ended."""
    jobs = [job for job in jobs if job.state not in ("ended", "failed")]
    ranks = GaugeMetricFamily("msprof_job_ranks", "The ranks of a job.", labels=[_JOB_LABEL, "state"])
    for job in jobs:
        states = [worker.state for worker in job.workers]
        states += ["unknown"] * (job.world_size - len(states))
        for state in sorted(set(states)):
            ranks.add_metric([job.job, state], states.count(state))
    yield ranks
    for name, (field, about) in _JOB_GAUGES.items():
        gauge = GaugeMetricFamily(name, about, labels=[_JOB_LABEL])
        for job in jobs:
            if (value := getattr(job, field)) is not None:
                gauge.add_metric([job.job], value)
        yield gauge


def alert_series(firing: Iterable[Alert], outboxes: Iterable[AlertQueue]) -> Iterator[Metric]:
    labels = ["kind", _JOB_LABEL, "ranks", "nodes"]
    alerts = GaugeMetricFamily("msprof_alert_firing", "An alert that fires, with its cause.", labels=labels)
    for alert in firing:
        alerts.add_metric([alert.kind, alert.job, fold_numbers(alert.ranks), fold_hosts(alert.nodes)], 1)
    yield alerts
    waiting = GaugeMetricFamily(
        "msprof_alerts_undelivered", "Changes that wait to be sent.", labels=["channel"]
    )
    dropped = CounterMetricFamily("msprof_alerts_dropped", "Changes that were given up.", labels=["channel"])
    for outbox in outboxes:
        waiting.add_metric([outbox.channel], len(outbox.queue))
        dropped.add_metric([outbox.channel], outbox.dropped)
    yield waiting
    yield dropped
