"""Ranks and reports of watched jobs, written briefly enough to check by eye."""

from msprof_agent.protocol.job_status import (
    LatestOperation,
    NodeReport,
    RankReport,
    WatchedGroup,
    fold_members,
)
from msprof_agent.watch.jobs import TrackedJob
from msprof_agent.watch.launches import Process, find_launches
from msprof_agent.watch.ranks import Rank
from msprof_agent.watch.watcher import Watcher

STALL_AFTER = 60
SLOW_AFTER = 600
LONG = 100
"""Seconds of standstill that are well past `STALL_AFTER`."""

LAUNCHED_AT = 1_700_000_000


def group(name, *ranks):
    return WatchedGroup(name, fold_members(ranks))


WORLD = group("world", 0, 1, 2, 3)
LEFT = group("left", 0, 1)
RIGHT = group("right", 2, 3)


def inside(group, seq, op_type="ALLREDUCE"):
    return LatestOperation(group, seq, op_type, finished=False)


def after(group, seq, op_type="ALLREDUCE"):
    return LatestOperation(group, seq, op_type, finished=True)


def rank(number, *operations, state="live", still=LONG, **fields):
    """A rank of a job that has two ranks on each node."""
    return Rank(number, f"n{number // 2}", state, operations, still, **fields)


def report(number, *operations, launch="a", **fields):
    usual = {
        "id": f"{launch}{number}",
        "master_addr": "head",
        "world_size": 4,
        "device": number % 2,
        "pid": 100 + number,
        "age_seconds": 1000,
        "quiet_seconds": 0,
        "heartbeat_seconds": 2,
    }
    return RankReport(rank=number, operations=operations, **usual | fields)


def hung_by_rank_2(seconds=LONG, seq=7, **fields):
    waiting = [report(number, inside(WORLD, seq + 1), still_seconds=seconds) for number in (0, 1, 3)]
    return [*waiting, report(2, after(WORLD, seq), still_seconds=seconds, **fields)]


def moving(seq, **fields):
    return [report(number, after(WORLD, seq), **fields) for number in range(4)]


def tracked(*reports, now=0):
    """Return the one job that these reports make up, under the name `job`."""
    [launch] = find_launches(_processes(reports, now).values())
    job = TrackedJob("job", launch, now, STALL_AFTER, SLOW_AFTER)
    look(job, *reports, now=now)
    return job


def look(job, *reports, now=0):
    job.look(_processes(reports, now), now)


def _processes(reports, now):
    return {one.id: Process(one, f"n{one.rank // 2}", now) for one in reports}


def by_node(reports, per_node=2):
    nodes = {}
    for one in reports:
        nodes.setdefault(f"n{one.rank // per_node}", NodeReport([])).ranks.append(one)
    return nodes


class Watched:
    """A watcher, and the clock that the test holds for it."""

    def __init__(self, cases=(), now=LAUNCHED_AT):
        self.now = now
        self.watcher = Watcher(STALL_AFTER, SLOW_AFTER, now, cases)

    def show(self, reports, *, away=(), per_node=2, looks=2, seconds=6):
        """Have the agents report, by default for as long as a new job takes to settle."""
        for _ in range(looks):
            self.now += seconds
            for node, node_report in by_node(reports, per_node).items():
                if node not in away:
                    self.watcher.take(node, node_report, self.now)
            self.watcher.judge(self.now)
        return self.alerts

    @property
    def alerts(self):
        return self.watcher.book.newest_first()

    @property
    def jobs(self):
        return self.watcher.jobs()
