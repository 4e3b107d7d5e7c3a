"""What `start --job` stands for: the nodes of a watched job, and its devices and workers on each."""

from collections import defaultdict
from collections.abc import Collection

from msprof_agent.aggregator.orders import Fields
from msprof_agent.errors import NotFound, UsageError
from msprof_agent.protocol.alerts import WatchedJob, WatchedWorker

_MAX_NAMES_SHOWN = 10


def find_job(jobs: Collection[WatchedJob], name: str) -> WatchedJob:
    """Return the one running job that has this name, or this id from its scheduler."""
    running = _running(jobs)
    matches = [job for job in running if job.answers_to(name)]
    if len(matches) > 1:
        raise UsageError(f"{name} stands for several jobs; give one of {_names(matches)}")
    if not matches and running:
        raise NotFound(f"no running job is named {name}; those watched are {_names(running)}")
    if not matches:
        raise NotFound(f"no running job is named {name}, and none is watched; see docs/watching.md")
    return matches[0]


def fields_by_node(job: WatchedJob, jobs: Collection[WatchedJob]) -> dict[str, Fields]:
    """Return, for each node of the job, the fields that aim a start at the job alone."""
    if any(worker.node is None for worker in job.workers):
        raise UsageError(
            f"it is not known on which nodes {job.job} runs, since several agents see its status files; "
            "give each node a folder of its own"
        )
    bystanders = _by_node([other for other in _running(jobs) if other.job != job.job])
    return {
        node: {
            "devIdList": sorted({worker.device for worker in workers}),
            "workers": _as_fields(workers),
            "bystanders": _as_fields(bystanders[node]),
        }
        for node, workers in _by_node([job]).items()
    }


def _running(jobs: Collection[WatchedJob]) -> list[WatchedJob]:
    return [job for job in jobs if job.state not in ("ended", "failed")]


def _by_node(jobs: Collection[WatchedJob]) -> dict[str, list[WatchedWorker]]:
    workers = defaultdict(list)
    for job in jobs:
        for worker in job.workers:
            if worker.node is not None:
                workers[worker.node].append(worker)
    return workers


def _as_fields(workers: Collection[WatchedWorker]) -> list[Fields]:
    return [{"rank": worker.rank, "device": worker.device, "pid": worker.pid} for worker in workers]


def _names(jobs: Collection[WatchedJob]) -> str:
    names = sorted(job.job for job in jobs)
    if len(names) > _MAX_NAMES_SHOWN:
        names[_MAX_NAMES_SHOWN:] = ["and others that `msprof-agent jobs` lists"]
    return ", ".join(names)
