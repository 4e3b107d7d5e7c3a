"""What a report says about the causes of lost time."""

from typing import Literal

import msgspec

from msprof_agent.job.catalog import JobInfo
from msprof_agent.protocol.names import UNKNOWN_NODE
from msprof_agent.text import fold_hosts, fold_numbers

Kind = Literal[
    "slow_rank", "slow_node", "slow_link", "hang", "missing_rank", "stage_imbalance", "uneven_work", "pauses"
]
Cause = Literal["kernels", "host"]
OpportunityKind = Literal[
    "host_bound", "exposed_communication", "pipeline_bubble", "small_transfers", "ai_cpu_operators"
]
MAX_EVIDENCE = 3
"""A finding shows at most this many operations."""


class Evidence(msgspec.Struct):
    """A collective, send or receive that shows a finding, and where a timeline should open to show it."""

    group_id: str
    op_name: str
    seq: int
    cost_ns: int
    """How long the others waited here."""
    planes: list[int] = []
    ranks: list[int] = []
    """The ranks worth drawing: the cause first, then a few that waited for it."""
    start_ns: int | None = None
    """The start of the time worth drawing, on the job's aligned clock."""
    end_ns: int | None = None
    step: int | None = None


class Operator(msgspec.Struct):
    """An operator that took longer on a slow rank than on its peers."""

    name: str
    total_ns: int
    peers_ns: int


class Opportunity(msgspec.Struct):
    """Something that slows all ranks of a job alike, so that nobody is to blame."""

    kind: OpportunityKind
    summary: str
    cost_share: float
    """The share of the job's time that it takes."""
    advice: str
    """One sentence on what to try."""
    job: str | None = None


class Finding(msgspec.Struct):
    """One cause that holds a job back."""

    kind: Kind
    ranks: list[int]
    """The cause, never those that waited for it."""
    nodes: list[str]
    summary: str
    devices: list[int | None] = []
    cost_ns: int = 0
    cost_share: float | None = None
    """The share of the job's time that mending this alone would save, or null where no price can be given."""
    occurrences: int = 0
    out_of: int = 0
    evidence: list[Evidence] = []
    operators: list[Operator] = []
    job: str | None = None
    cause: Cause | None = None
    """Whether a slow rank or node is held up by its kernels or by its host."""
    slowdown: float | None = None
    """How much longer the cause takes than its peers: 0.2 stands for a fifth."""
    since_step: int | None = None
    """The step at which it began, if that was after the capture's first."""

    @classmethod
    def about(cls, kind: Kind, ranks: list[int], job: JobInfo) -> "Finding":
        """Return a finding that names these ranks with their nodes and devices, and has no summary yet."""
        workers = [job.workers.get(rank) for rank in ranks]
        nodes = sorted({worker.node for worker in workers if worker})
        devices = [worker.device if worker else None for worker in workers]
        return cls(kind, ranks, nodes, summary="", devices=devices, job=job.name)


def who(ranks: list[int], job: JobInfo | None = None) -> str:
    """Return `ranks 8-15`, or with a job `ranks 8-15 (node1)` and `rank 13 (node1, device 5)`."""
    noun = "ranks" if len(ranks) > 1 else "rank"
    label = f"{noun} {fold_numbers(ranks)}"
    if job is None:
        return label
    workers = [job.workers[rank] for rank in ranks if rank in job.workers]
    if not workers:
        return f"{label} (not captured)"
    places = [fold_hosts({worker.node for worker in workers} - {UNKNOWN_NODE})]
    if len(ranks) == 1 and workers[0].device is not None:
        places.append(f"device {workers[0].device}")
    where = ", ".join(filter(None, places))
    if not where:
        return label
    return f"{label} ({where})"
