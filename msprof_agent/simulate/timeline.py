"""When each rank's kernels and HCCL tasks run. Times are float nanoseconds from the job's start."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from msprof_agent.arrays import NONE, Array, mix
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of
from msprof_agent.simulate.job import Job

FOR_EVER = 1e15
KERNELS = {"MatMul": 0.45, "FlashAttention": 0.3, "LayerNorm": 0.15, "Add": 0.1}
_GB_PER_S = {"HCCS": 20.0, "ROCE": 22.0}
_MESH_BYTES, _RING_BYTES, _STAGE_BYTES = 4 << 20, 32 << 20, 8 << 20
_TICK, _GAP = 1_000.0, 20_000.0


@dataclass
class Task:
    """One HCCL task of every rank in a stage."""

    name: str
    plane: int
    start: Array
    end: Array
    peer: Array | int = NONE
    size: int = 0
    link: int = NONE
    transport: int = number_of(enums.TRANSPORT, "LOCAL")
    role: int = NONE
    rdma_type: int = NONE


@dataclass
class Launch:
    """A kernel or a collective, on every rank of a stage."""

    name: str
    start: Array
    end: Array
    tasks: list[Task] = field(default_factory=list)
    family: str = ""
    group: Array | int = 0
    """Which group of the family each rank is in."""
    place: Array | int = 0
    size: int = 0


def _over(link: str) -> dict[str, int]:
    transport = "RDMA" if link == "ROCE" else "SDMA"
    return {"link": number_of(enums.LINK, link), "transport": number_of(enums.TRANSPORT, transport)}


class Timeline:
    def __init__(self, job: Job) -> None:
        self._job, self._random = job, np.random.default_rng(job.seed)
        self._pace = 1 + self._random.normal(0, job.noise / 3, job.ranks)
        self._now = np.full(job.ranks, 1e6)

    def step(self, number: int) -> list[list[Launch]]:
        """Each stage's launches."""
        job, stages = self._job, np.arange(self._job.ranks).reshape(self._job.stages, -1)
        if job.hung_rank is not None and number == job.steps - 1:
            self._now[job.hung_rank] = FOR_EVER
        launches: list[list[Launch]] = [[] for _ in stages]
        for stage, ranks in enumerate(stages):
            for _ in range(job.layers):
                launches[stage] += self._compute(ranks, number, weight=1 + 0.3 * (stage % 2))
                launches[stage] += [self._mesh(ranks)] if job.group_size > 1 else []
            if stage + 1 < job.stages:
                send, receive = self._hand_over(ranks, stages[stage + 1])
                launches[stage].append(send)
                launches[stage + 1].append(receive)
            launches[stage] += [self._ring(ranks)] if job.stage_size > job.group_size else []
        return launches

    def _compute(self, ranks: Array, step: int, weight: float) -> Iterator[Launch]:
        job = self._job
        layer = job.layer_ns * weight * self._pace[ranks] * self._jitter(len(ranks))
        layer *= 1 + (self._random.random(len(ranks)) < job.hiccups)
        for slow in job.slow_ranks:
            if step % slow.every == slow.every // 2:
                extra = (ranks == slow.rank) * layer * (slow.factor - 1)
                self._now[ranks] += extra * slow.host
                layer += extra * (not slow.host)
        names = [list(KERNELS)[n % len(KERNELS)] for n in range(job.kernels)]
        for name in names:
            start = self._now[ranks] + 2 * _TICK
            self._now[ranks] = start + np.maximum(
                layer * KERNELS[name] / sum(map(KERNELS.__getitem__, names)), _GAP
            )
            yield Launch(name, start, self._now[ranks])

    def _mesh(self, ranks: Array) -> Launch:
        """Inside a node each rank pulls from every peer at once, a plane for each."""
        size, start = self._job.group_size, self._now[ranks] + 2 * _TICK
        place = ranks % size
        tasks, pulled = [self._local_copy(start)], []
        for plane in range(1, size):
            peer = (place + plane) % size
            other = np.arange(len(ranks)) - place + peer
            ready = np.maximum(start, start[other]) + 2 * _TICK
            pulled.append(ready + self._transit(ranks, ranks[other], _MESH_BYTES, "HCCS"))
            tasks += [
                Task("Notify_Record", plane, start, start + _TICK, peer),
                Task("Notify_Wait", plane, start + _TICK, ready, peer),
                Task("Reduce_Inline", plane, ready, pulled[-1], peer, _MESH_BYTES, **_over("HCCS"), role=0),
            ]
        end = self._leave(ranks, np.max(pulled, axis=0).reshape(-1, size).max(axis=1).repeat(size))
        tasks += (Task("Notify_Wait", n, done, end, (place + n) % size) for n, done in enumerate(pulled, 1))
        return Launch("hcom_allReduce_", start, end, tasks, "tp", ranks // size, place, size)

    def _ring(self, ranks: Array) -> Launch:
        """Across nodes each rank pushes to the next, and the handshake waits for that one to be there."""
        width, start = self._job.group_size, self._now[ranks] + 2 * _TICK
        size, place = len(ranks) // width, np.arange(len(ranks)) // width
        before, after = (place - 1) % size, (place + 1) % size
        ready = np.maximum(start, np.roll(start, width)) + _TICK
        posted = np.maximum(ready, np.roll(start, -width))
        sent = posted + self._transit(ranks, np.roll(ranks, -width), _RING_BYTES, "ROCE")
        end = self._leave(ranks, np.tile(sent.reshape(size, width).max(axis=0), size) + 2 * _TICK)
        tasks = [
            self._local_copy(start),
            Task("Notify_Wait", 1, start, ready, before),
            *self._rdma(ready, sent, after, _RING_BYTES),
            Task("Notify_Record", 1, sent, sent + _TICK, before),
            Task("Notify_Wait", 1, sent + _TICK, sent + 2 * _TICK, after),
            Task("Notify_Wait", 1, sent + 2 * _TICK, end, before),
        ]
        return Launch("hcom_allReduce_", start, end, tasks, "dp", ranks[0] + ranks % width, place, size)

    def _hand_over(self, senders: Array, receivers: Array) -> tuple[Launch, Launch]:
        job, stage = self._job, int(senders[0]) // self._job.stage_size
        offered, asked = self._now[senders] + 2 * _TICK, self._now[receivers] + 2 * _TICK
        ready = np.maximum(offered, asked) + 2 * _TICK
        sent = ready + self._transit(senders, receivers, _STAGE_BYTES, "ROCE")
        self._now[senders] = self._now[receivers] = sent + _GAP
        sending = [
            Task("Notify_Wait", 1, offered, ready, stage + 1),
            *self._rdma(ready, sent, stage + 1, _STAGE_BYTES),
        ]
        receiving = [
            Task("Notify_Record", 1, asked, asked + _TICK, stage),
            Task("Notify_Wait", 1, asked + _TICK, sent, stage),
        ]
        group = senders % job.stage_size
        return (
            Launch("hcom_send_", offered, sent, sending, "pp", group, stage, job.stages),
            Launch("hcom_receive_", asked, sent, receiving, "pp", group, stage + 1, job.stages),
        )

    def _rdma(self, start: Array, end: Array, peer: Array | int, size: int) -> list[Task]:
        return [
            Task("RDMASend", 1, start, start + _TICK, peer, size, **_over("ROCE"), role=1, rdma_type=1),
            Task("RDMASend", 1, start + _TICK, start + 2 * _TICK, peer, **_over("ROCE"), role=1, rdma_type=0),
            Task("Notify_Wait", 1, start + 2 * _TICK, end, peer),
        ]

    def _local_copy(self, start: Array) -> Task:
        return Task("Memcpy", 0, start, start + 10 * _TICK, NONE, _MESH_BYTES, **_over("ON_CHIP"), role=0)

    def _transit(self, ranks: Array, peers: Array, size: int, link: str) -> Array:
        low, high = np.minimum(ranks, peers), np.maximum(ranks, peers)
        quirk = (mix(self._job.seed, low, high) % 2001 - 1000) / 1000 * self._job.noise / 2
        rate = _GB_PER_S[link] * (1 + quirk)
        for slow in self._job.slow_links:
            rate *= np.where((low == min(slow.ends)) & (high == max(slow.ends)), slow.factor, 1)
        return np.asarray(size / rate * self._jitter(len(ranks)))

    def _leave(self, ranks: Array, last: Array) -> Array:
        self._now[ranks] = last + self._random.uniform(2 * _TICK, _GAP, len(ranks))
        return np.asarray(self._now[ranks])

    def _jitter(self, size: int) -> Array:
        return self._random.lognormal(0, self._job.noise, size)
