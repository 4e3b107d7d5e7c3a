"""How HCCL moves data: the tasks of a collective or a transfer, from the times at which ranks enter it."""

import numpy as np

from msprof_agent.arrays import Array, mix
from msprof_agent.simulate.events import (
    PULLS,
    PUSHES,
    RDMA_NOTIFY,
    RDMA_PAYLOAD,
    LinkKind,
    PerRank,
    Task,
    Transport,
)
from msprof_agent.simulate.groups import Groups
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.program import Collect

MESH_GB_PER_S = 20.0
ROCE_GB_PER_S = 22.0
SIGNAL_NS = 1_000.0
"""The time of a task that only signals."""
LATENCY_NS = 3 * SIGNAL_NS
"""Even an empty transfer takes this long."""
LOCAL_COPY_NS = 3_000.0
LEAVING_NS = (2_000.0, 20_000.0)
"""Members leave a collective between so long after its last transfer."""
_DEVIATION_STEPS = 1000
_DEVICES_ON_AN_A3_CHIP = 2


class Network:
    """The links of a job in one step."""

    def __init__(self, job: Job, step: int, random: np.random.Generator) -> None:
        self._job = job
        self._slow_links = [link for link in job.slow_links if step >= link.since]
        self._random = random

    def collective(self, collect: Collect, entered: Array) -> tuple[list[Task], Array]:
        """Return the tasks, and when each rank leaves. Data moves inside each node, and then across."""
        groups = collect.groups
        copy = Task(
            "Memcpy",
            plane=0,
            start=entered,
            end=entered + LOCAL_COPY_NS,
            bytes=collect.bytes,
            link=LinkKind.ON_CHIP,
            transport=Transport.SDMA,
            role=PULLS,
        )
        planes = [self._pull(collect, hop, entered) for hop in range(1, groups.columns)]
        if groups.rows > 1:
            in_node = np.max([entered, *(plane[-1].end for plane in planes)], axis=0)
            planes.append(self._push(groups, collect.bytes, groups.latest_in_row(in_node)))
        moved = groups.latest(np.max([plane[-1].end for plane in planes], axis=0))
        left = moved + self._random.uniform(*LEAVING_NS, len(entered))
        for plane in planes:
            last = plane[-1]
            # A plane ends by waiting for the peer that it first waited for.
            plane.append(Task("Notify_Wait", last.plane, last.end, left, plane[0].peer))
        return [copy, *(task for plane in planes for task in plane)], left

    def transfer(
        self, stages: tuple[int, int], size: int, offered: Array, asked: Array
    ) -> tuple[list[Task], list[Task]]:
        """Return the sender's tasks and the receiver's. Nothing moves until both are there."""
        sender, receiver = stages
        places = np.arange(self._job.stage_size)
        ready = np.maximum(offered, asked) + 2 * SIGNAL_NS
        ends = (sender * len(places) + places, receiver * len(places) + places)
        sent = ready + self._transit(*ends, size, ROCE_GB_PER_S)
        sending = [Task("Notify_Wait", 1, offered, ready, receiver), *_rdma(1, ready, sent, receiver, size)]
        receiving = [
            Task("Notify_Record", 1, asked, asked + SIGNAL_NS, sender),
            Task("Notify_Wait", 1, asked + SIGNAL_NS, sent, sender),
        ]
        return sending, receiving

    def _pull(self, collect: Collect, plane: int, entered: Array) -> list[Task]:
        """Return one plane's tasks inside a node, where a rank pulls from each peer on a plane of its own."""
        groups = collect.groups
        other = groups.neighbour(columns=plane)
        peer = groups.place[other]
        ready = np.maximum(entered, entered[other]) + 2 * SIGNAL_NS
        pulled = ready + self._transit(groups.ranks, groups.ranks[other], collect.bytes, MESH_GB_PER_S)
        name = "Reduce_Inline" if "reduce" in collect.name.lower() else "Memcpy"
        link = self._link_in_node(groups.ranks, groups.ranks[other])
        return [
            Task("Notify_Record", plane, entered, entered + SIGNAL_NS, peer),
            Task("Notify_Wait", plane, entered + SIGNAL_NS, ready, peer),
            Task(name, plane, ready, pulled, peer, collect.bytes, link, Transport.SDMA, PULLS),
        ]

    def _push(self, groups: Groups, size: PerRank, entered: Array) -> list[Task]:
        """Return the tasks across nodes, where each rank pushes to the next once that one is there."""
        plane = groups.columns
        before = groups.neighbour(rows=-1)
        after = groups.neighbour(rows=1)
        ready = np.maximum(entered, entered[before]) + SIGNAL_NS
        transit = self._transit(groups.ranks, groups.ranks[after], size, ROCE_GB_PER_S)
        sent = np.maximum(ready, entered[after]) + transit
        return [
            Task("Notify_Wait", plane, entered, ready, groups.place[before]),
            *_rdma(plane, ready, sent, groups.place[after], size),
            Task("Notify_Record", plane, sent, sent + SIGNAL_NS, groups.place[before]),
            Task("Notify_Wait", plane, sent + SIGNAL_NS, sent + 2 * SIGNAL_NS, groups.place[after]),
        ]

    def _link_in_node(self, ranks: Array, peers: Array) -> PerRank:
        """Return the kind of each link. An A3 joins a chip's two devices by SIO, and chips by a switch."""
        job = self._job
        if not job.modes.aicpu:
            return LinkKind.HCCS
        chip = (job.first_device + ranks % job.devices) // _DEVICES_ON_AN_A3_CHIP
        peer_chip = (job.first_device + peers % job.devices) // _DEVICES_ON_AN_A3_CHIP
        return np.where(chip == peer_chip, LinkKind.SIO, LinkKind.HCCS_SW)

    def _transit(self, ranks: Array, peers: Array, size: PerRank, gb_per_s: float) -> Array:
        """Return how long each rank's transfer with its peer takes."""
        job = self._job
        low = np.minimum(ranks, peers)
        high = np.maximum(ranks, peers)
        # Each link has a pace of its own in all steps: a number from -1 to 1 that follows from its ends.
        deviation = mix(job.seed, low, high) % (2 * _DEVIATION_STEPS + 1) / _DEVIATION_STEPS - 1
        rate = gb_per_s * (1 + deviation * job.noise / 2)
        for slow in self._slow_links:
            rate[(low == min(slow.ends)) & (high == max(slow.ends))] *= slow.factor
        return np.asarray(LATENCY_NS + size / rate * self._random.lognormal(0, job.noise, len(ranks)))


def _rdma(plane: int, start: Array, end: Array, peer: PerRank, size: PerRank) -> list[Task]:
    """Return the tasks of one send over RDMA.

    The payload and a signal are only posted. The wait for the peer's answer is the transit.
    """
    posted = start + SIGNAL_NS
    signalled = posted + SIGNAL_NS
    return [
        Task(
            "RDMASend", plane, start, posted, peer, size, LinkKind.ROCE, Transport.RDMA, PUSHES, RDMA_PAYLOAD
        ),
        Task(
            "RDMASend", plane, posted, signalled, peer, 0, LinkKind.ROCE, Transport.RDMA, PUSHES, RDMA_NOTIFY
        ),
        Task("Notify_Wait", plane, signalled, end, peer),
    ]
