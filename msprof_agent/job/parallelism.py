"""How a job is laid out: each rank's pipeline stage, and what each group is for."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msprof_agent.job.numbering import Group
from msprof_agent.job.workers import Worker

PIPELINE = "pp"
TENSOR = "tp"
DATA = "dp"


def set_stages(workers: list[Worker], groups: list[Group], world_size: int) -> None:
    """Give each worker its stage: its position among the ranks that it is joined to by sends."""
    stages: dict[int, int] = {}
    pipelines = list(_pipelines(groups, world_size))
    depth = max(map(len, pipelines), default=0)
    for pipeline in pipelines:
        if len(pipeline) == depth:
            stages.update({rank: stage for stage, rank in enumerate(pipeline) if rank is not None})
    # A pipeline is short where a rank is absent, so its ranks do better to go by their other groups.
    for group in groups:
        known = {stages[rank] for rank in group.captured if rank in stages}
        if len(known) == 1 and not _has_sends(group):
            stages.update(dict.fromkeys(group.captured, known.pop()))
    for worker in workers:
        if worker.rank in stages:
            worker.stage = stages[worker.rank]
        else:
            worker.stage = worker.rank * depth // world_size


def _has_sends(group: Group) -> bool:
    return any(member.p2p for member in group.members)


def _pipelines(groups: list[Group], world_size: int) -> Iterator[list[int | None]]:
    """Yield each pipeline's ranks by stage, with None for one that is not known."""
    stated = {
        tuple(member.worker.run.groups.get(group_hash, ()))
        for group in groups
        for member in group.members
        for group_hash, role in member.worker.run.group_roles.items()
        if role == PIPELINE
    }
    if any(stated):
        yield from map(list, sorted(stated))
        return

    neighbours: dict[int, set[int]] = defaultdict(set)
    for group in groups:
        # Context parallelism sends too, between ranks of one stage.
        if not _has_sends(group) or group.role is not None:
            continue
        # A group between a pair and the whole world is one pipeline, whose places are its stages.
        if group.size and 2 < group.size < world_size and group.ranks:
            yield [group.ranks.get(place) for place in range(group.size)]
            continue
        for first, second in _sending_pairs(group):
            neighbours[first].add(second)
            neighbours[second].add(first)
    yield from map(list, _connected(neighbours))


def _sending_pairs(group: Group) -> Iterator[tuple[int, int]]:
    """Yield the ranks that send to each other. Where no peer is recorded, all of the group's do."""
    senders = [member for member in group.members if member.p2p]
    for member in senders:
        if not member.peers:
            yield senders[0].worker.rank, member.worker.rank
        for place in member.peers.keys() & group.ranks.keys():
            yield member.worker.rank, group.ranks[place]


def _connected(neighbours: dict[int, set[int]]) -> Iterator[list[int]]:
    """Yield each set of ranks that reach each other through their neighbours, in rising order."""
    seen: set[int] = set()
    for first in neighbours:
        if first in seen:
            continue
        seen.add(first)
        reached = [first]
        for rank in reached:
            reached += neighbours[rank] - seen
            seen |= neighbours[rank]
        yield sorted(reached)


def infer_roles(workers: list[Worker], groups: list[Group]) -> None:
    """Give a role to each group whose shape shows one, unless the job states roles itself.

    Frameworks number the ranks of a tensor-parallel group in a row, and replicas a stride apart. A group
    that is a whole stage is taken for replicas only if it spans nodes.
    """
    if any(group.role for group in groups):
        return
    stage_sizes = Counter(worker.stage for worker in workers)
    for group in groups:
        ranks = sorted(group.captured)
        stages = {member.worker.stage for member in group.members}
        nodes = {member.worker.node for member in group.members}
        if _has_sends(group) and len(stages) > 1:
            group.role = PIPELINE
        elif len(ranks) < 2 or len(stages) > 1:
            continue
        elif len(ranks) == stage_sizes[stages.pop()]:
            if len(nodes) > 1:
                group.role = DATA
        elif ranks[-1] - ranks[0] < (group.size or len(ranks)):
            group.role = TENSOR
        else:
            group.role = DATA
