"""What a report says about the cause."""

from typing import Literal

import msgspec

from msprof_agent.job.ranks import Topology
from msprof_agent.text import fold_hosts, fold_numbers

Kind = Literal["slow_rank", "slow_node", "slow_link", "hang", "missing_rank"]
MAX_EVIDENCE = 3


class Evidence(msgspec.Struct):
    """A collective that shows a finding."""

    group_id: str
    op_name: str
    seq: int
    cost_ns: int
    planes: list[int] = []


class Operator(msgspec.Struct):
    name: str
    total_ns: int
    peers_ns: int


class Finding(msgspec.Struct):
    kind: Kind
    ranks: list[int]
    """The cause, never those that waited for it."""
    nodes: list[str]
    summary: str
    devices: list[int | None] = []
    cost_ns: int = 0
    cost_share: float | None = None
    """Of the time that the compared collectives span."""
    occurrences: int = 0
    out_of: int = 0
    evidence: list[Evidence] = []
    operators: list[Operator] = []

    @classmethod
    def about(cls, kind: Kind, ranks: list[int], topology: Topology) -> "Finding":
        workers = [topology.by_rank.get(rank) for rank in ranks]
        nodes = sorted({worker.node for worker in workers if worker})
        return cls(kind, ranks, nodes, "", [worker.device if worker else None for worker in workers])


def who(ranks: list[int], topology: Topology | None = None) -> str:
    """`rank 13 (node1, device 5)`, or `ranks 8-15 (node1)`."""
    workers = [topology.by_rank[rank] for rank in ranks if rank in topology.by_rank] if topology else []
    label = f"rank{'s' * (len(ranks) > 1)} {fold_numbers(ranks)}"
    if len(ranks) == len(workers) == 1 and workers[0].device is not None:
        return f"{label} ({workers[0].node}, device {workers[0].device})"
    if topology:
        return f"{label} ({fold_hosts({worker.node for worker in workers}) or 'not captured'})"
    return label
