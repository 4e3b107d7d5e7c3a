"""Which workers form a job.

Workers whose operations pair are joined first, the best fits before the others, and never so that a rank
or a place occurs twice. That leaves teams: whole jobs, or pieces of one that share no measured operation.
A piece then goes to the one job that it does not contradict. If several would take it, they cannot be
told apart, and nobody in them may be blamed.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from msprof_agent.job.bonds import Affinities
from msprof_agent.job.workers import Worker, natural_order

INSEPARABLE = (
    "this job's ranks and group names also occur in another job, and the times do not tell the two apart; "
    "capture each job by itself"
)
HOMELESS = "no collective shows which of several jobs these ranks belong to"


@dataclass(eq=False)
class Team:
    """Workers that are known to be of one job."""

    workers: list[Worker] = field(default_factory=list)
    claims: set[Hashable] = field(default_factory=set)
    """The ranks and places that its workers hold, each of which a job has once."""
    seats: set[Hashable] = field(default_factory=set)
    """The devices of the workers that state no rank."""
    sizes: dict[int | None, int] = field(default_factory=dict)
    """The stated size of each group by its hash, and that of the world under None."""
    groups: set[int] = field(default_factory=set)
    strangers: set[Worker] = field(default_factory=set)
    """The workers whose operations cannot pair with those of its own."""
    numbered: bool = True
    """Whether all its workers have a rank from somewhere."""
    first_ns: float = float("inf")
    last_ns: float = float("-inf")
    doubt: str | None = None
    """Why it cannot be judged, if it cannot."""

    @classmethod
    def of(cls, worker: Worker) -> "Team":
        """Return the team of one worker."""
        run = worker.run
        team = cls([worker], numbered=worker.stated_rank is not None or run.rank_variable is not None)
        if worker.stated_rank is None:
            team.seats.add(worker.seat)
        else:
            team.claims.add(worker.stated_rank)
        if run.world_size:
            team.sizes[None] = run.world_size
        for member in worker.members:
            team.groups.add(member.group)
            if member.place is not None and not member.doubtful:
                team.claims.add((member.group, member.place))
            if member.size and not member.doubtful:
                team.sizes[member.group] = member.size
        if moments := [moment for moment in (run.started_ns, run.last_ns, run.ended_ns) if moment]:
            team.first_ns = min(moments)
            team.last_ns = max(moments)
        return team

    def absorb(self, other: "Team") -> None:
        """Take in another team's workers, with all that is known of them."""
        self.workers += other.workers
        self.claims |= other.claims
        self.seats |= other.seats
        self.sizes.update(other.sizes)
        self.groups |= other.groups
        self.strangers |= other.strangers
        self.numbered &= other.numbered
        self.first_ns = min(self.first_ns, other.first_ns)
        self.last_ns = max(self.last_ns, other.last_ns)


def find_jobs(workers: list[Worker], evidence: Affinities) -> list[Team]:
    """Divide the workers into jobs. Each time that a job was profiled counts as a job of its own."""
    pieces = sorted(_join_by_bonds(workers, evidence), key=lambda team: -len(team.workers))
    jobs = _rivals(pieces)
    waiting = []
    for piece in pieces:
        if piece in jobs:
            continue
        if all(_contradict(piece, job) for job in jobs):
            jobs.append(piece)
        else:
            waiting.append(piece)
    while waiting:
        unplaced = [piece for piece in waiting if not _place(piece, jobs)]
        if len(unplaced) == len(waiting):
            jobs.append(unplaced.pop(0))
        waiting = unplaced
    for job in jobs:
        job.workers.sort(key=natural_order)
    return jobs


def _join_by_bonds(workers: list[Worker], evidence: Affinities) -> list[Team]:
    """Return the teams that runs and bonds make. The surest bonds are followed first."""
    teams = {worker: Team.of(worker) for worker in workers}
    for refusal in evidence.refusals:
        teams[refusal.track.member.worker].strangers.add(refusal.anchor.member.worker)
        teams[refusal.anchor.member.worker].strangers.add(refusal.track.member.worker)

    def join(first: Worker, second: Worker) -> None:
        small, large = sorted((teams[first], teams[second]), key=lambda team: len(team.workers))
        if small is not large and small.claims.isdisjoint(large.claims):
            large.absorb(small)
            teams.update(dict.fromkeys(small.workers, large))

    first_of_run: dict[int, Worker] = {}
    for worker in workers:
        join(first_of_run.setdefault(worker.run.id, worker), worker)
    for bond in sorted(evidence.bonds, key=lambda bond: (not bond.fit.confirmed, bond.fit.misfit)):
        join(bond.track.member.worker, bond.anchor.member.worker)
    return list(dict.fromkeys(teams.values()))


def _rivals(pieces: list[Team]) -> list[Team]:
    """Return the pieces that share the most disputed rank, place or device. Each founds a job."""
    holders: dict[Hashable, list[Team]] = defaultdict(list)
    for piece in pieces:
        for claim in sorted(piece.claims | piece.seats, key=repr):
            holders[claim].append(piece)
    return max(holders.values(), key=len, default=[])


def _place(piece: Team, jobs: list[Team]) -> bool:
    """Add a piece to its job, and say whether any job would take it."""
    homes = [job for job in jobs if _are_related(piece, job) and not _contradict(piece, job)]
    if not homes:
        return False
    # A shared group speaks for a job, and after that a shared time.
    homes = [job for job in homes if not piece.groups.isdisjoint(job.groups)] or homes
    concurrent = [job for job in homes if piece.first_ns <= job.last_ns and job.first_ns <= piece.last_ns]
    homes = concurrent or homes
    if len(homes) == 1:
        homes[0].absorb(piece)
    elif piece.groups.isdisjoint(homes[0].groups):
        if concurrent:
            piece.doubt = HOMELESS
        jobs.append(piece)
    else:
        for job in homes:
            job.doubt = INSEPARABLE
        node = piece.workers[0].node
        likeliest = max(homes, key=lambda job: _workers_by_node(job)[node])
        likeliest.absorb(piece)
    return True


def _workers_by_node(team: Team) -> Counter[str]:
    return Counter(worker.node for worker in team.workers)


def _are_related(piece: Team, job: Team) -> bool:
    """Say whether anything suggests that two teams are one job, short of their operations pairing."""
    if not piece.groups or not job.groups:
        return True
    return not piece.groups.isdisjoint(job.groups) or (piece.numbered and job.numbered)


def _contradict(piece: Team, job: Team) -> bool:
    """Say whether two teams cannot be one job, by their ranks, places, devices, sizes or times."""
    if not piece.claims.isdisjoint(job.claims) or not piece.seats.isdisjoint(job.seats):
        return True
    if len(piece.workers) == 1 or len(job.workers) == 1:
        # One worker that disagrees with the rest is more likely damaged than of another job.
        return False
    if any(job.sizes.get(group, size) != size for group, size in piece.sizes.items()):
        return True
    return not job.strangers.isdisjoint(piece.workers)
