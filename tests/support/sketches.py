"""Workers and their operations written out by hand, with times in milliseconds."""

import numpy as np

from msprof_agent.job.merge import merge_workers
from msprof_agent.job.tracks import Track, collective_families
from msprof_agent.job.workers import Member, Operations, OpKind, Worker, natural_order
from msprof_agent.model.runs import RunInfo

MS = 1_000_000
ENDS = [10, 21, 35, 42, 58, 63, 77, 90, 99, 112, 120, 135]
"""These ends are so irregular that they fit themselves under one shift only."""
OTHER_ENDS = [10, 27, 33, 49, 54, 70, 79, 85, 103, 109, 127, 131]


def later(times, milliseconds):
    return [time + milliseconds for time in times]


def track_of(member, role=None, length=0):
    """A track with no known times, for a test that states the fit itself."""
    unknown = np.full(length, np.nan)
    return Track(member, role, np.arange(length), unknown, unknown, unknown, np.zeros(length, np.int64))


class Sketch:
    """A capture that grows by one worker and one member at a time."""

    def __init__(self):
        self.workers = []
        self._rows = []

    def worker(self, node="a", device=None, rank=None, **run):
        number = len(self.workers)
        device = number if device is None else device
        worker = Worker(node, RunInfo(number, f"run{number}", 0, **run), device, stated_rank=rank)
        self.workers.append(worker)
        return worker

    def join(
        self,
        worker,
        ends=ENDS,
        *,
        group=1,
        place=None,
        size=None,
        lasting=1,
        kinds=None,
        names=None,
        peer=None,
    ):
        """Give a worker operations with these ends; None is an operation that was only launched."""
        kinds = kinds or [OpKind.COLLECTIVE] * len(ends)
        first = len(self._rows)
        for number, end in enumerate(ends):
            end = np.nan if end is None else end * MS
            self._rows.append(
                (end - lasting * MS, end, number * MS, names[number] if names else 7, kinds[number])
            )
        member = Member(first, worker, group, kinds[0] >= OpKind.SEND, place=place, size=size)
        member.op_ids = range(first, len(self._rows))
        if peer is not None:
            member.peers[peer] = np.array(member.op_ids)
        worker.members.append(member)
        return member

    def rank(self, rank, ends=ENDS, node="a", **member):
        """Add a worker that states its rank and has that place in one group."""
        return self.join(self.worker(node, rank=rank), ends, place=rank, **member)

    @property
    def operations(self):
        types = (float, float, float, np.int64, np.int8)
        columns = zip(*self._rows, strict=True) if self._rows else [()] * len(types)
        return Operations(*(np.array(column, type) for column, type in zip(columns, types, strict=True)))

    def tracks(self):
        """The tracks of the first group's collectives."""
        members = [member for worker in self.workers for member in worker.members]
        return next(iter(collective_families(members, self.operations).values()))

    def merge(self):
        return merge_workers(sorted(self.workers, key=natural_order), self.operations)

    def jobs(self):
        """The workers of each job, by the order in which they were added."""
        return sorted(sorted(worker.run.id for worker in job.workers) for job in self.merge())
