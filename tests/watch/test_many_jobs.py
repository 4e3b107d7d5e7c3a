"""A thousand jobs with nested groups, each with one fault or none, play until they end or stand still.

The player knows nothing of the rules. It runs each rank's program, and finishes a collective when all
members have begun the same kind as the same number.

Where two ranks wait for each other and no peer shows which is out of order, the cause is the cycle, and the
alert holds both.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import product
from typing import get_args

import pytest

from msprof_agent.protocol.alerts import HangCause
from msprof_agent.protocol.job_status import LatestOperation, WatchedGroup
from tests.support.watched import LONG, Watched, group, report

FAULTS = ["none", "sleeps", "dies", "dies inside", "exits", "skips", "adds", "swaps", "link"]
KINDS = ["ALLREDUCE", "ALLGATHER", "REDUCE_SCATTER", "ALLTOALL"]
STEPS = 6
RANKS_PER_NODE = 4
AWAY_CHANCE = 0.15


@dataclass(frozen=True)
class Call:
    group: WatchedGroup
    op_type: str
    peer: int | None = None


@dataclass
class Player:
    program: list[Call]
    next_call: int = 0
    current: Call | None = None
    latest: dict[WatchedGroup, LatestOperation] = field(default_factory=dict)
    history: list[tuple[LatestOperation, ...]] = field(default_factory=lambda: [()])

    def begin(self):
        self.current = self.program[self.next_call]
        self.next_call += 1
        before = self.latest.get(self.current.group)
        self.note((before.seq if before else 0) + (self.current.peer is None), finished=False)

    def finish(self):
        self.note(self.latest[self.current.group].seq, finished=True)
        self.current = None

    def note(self, seq, *, finished):
        self.latest[self.current.group] = LatestOperation(
            self.current.group, seq, self.current.op_type, finished
        )
        self.history.append(tuple(self.latest.values()))


def programs(chance):
    """Yield each rank's calls, in a job with tensor, data and pipeline groups, and unlike stages."""
    sizes = [1, 1, 1]
    while sizes == [1, 1, 1]:
        sizes = [chance.choice([1, 2, 3]), chance.choice([1, 2, 3]), chance.choice([1, 2, 4])]
    places = list(product(*map(range, sizes)))
    layers = [[chance.choice(KINDS) for _ in range(chance.randint(2, 4))] for _ in range(sizes[0])]
    world = [Call(group("world", *range(len(places))), "ALLREDUCE")] * chance.randint(0, 1)

    def along(axis, place):
        rest = place[:axis] + place[axis + 1 :]
        members = [n for n, other in enumerate(places) if other[:axis] + other[axis + 1 :] == rest]
        return group(f"{axis}{rest}", *members)

    for number, place in enumerate(places):
        stage = place[0]
        stride = sizes[1] * sizes[2]
        step = [Call(along(0, place), "RECV", number - stride)] * (stage > 0)
        step += [Call(along(2, place), kind) for kind in layers[stage]]
        step += [Call(along(0, place), "SEND", number + stride)] * (stage < sizes[0] - 1)
        step += [Call(along(1, place), "REDUCE_SCATTER"), Call(along(1, place), "ALLGATHER"), *world]
        yield step * STEPS


def play(players, broken):
    """Run until nothing can move. `broken` says whether a rank's current call can never finish."""
    moved = True
    while moved:
        moved = False
        for number, player in enumerate(players):
            if player.current is None and player.next_call < len(player.program):
                player.begin()
                moved = True
            if player.current and (party := party_of(number, players)) and not any(map(broken, party)):
                for member in party:
                    players[member].finish()
                moved = True


def party_of(number, players):
    """Return the ranks that finish a call together, once all of them are in it."""
    call = players[number].current
    if call.peer is not None:
        answer = players[call.peer].current
        return [number, call.peer] if answer and answer.peer == number else None
    members = call.group.ranks()
    return members if all(players[member].current == call for member in members) else None


def played_job(chance, fault):
    """Return the reports of a job's last state, its faulty rank, and whether any rank is left waiting."""
    players = [Player(program) for program in programs(chance)]
    faulty = chance.randrange(len(players))
    program = players[faulty].program
    half = len(program) // 2
    spot = chance.choice([n for n in range(half, len(program) - half // 3) if program[n].group.size > 1])
    collectives = [call for call in program if call.peer is None]
    if fault in ("sleeps", "dies", "exits"):
        del program[spot:]
    elif fault == "skips":
        del program[spot]
    elif fault == "adds":
        program.insert(spot, chance.choice(collectives))
    elif fault == "swaps":
        program[spot] = Call(program[spot].group, "BROADCAST")
    stops_inside = fault in ("link", "dies inside")
    play(players, lambda number: stops_inside and number == faulty and players[number].next_call > spot)

    reports = []
    for number, player in enumerate(players):
        fields = {"world_size": len(players), "device": number % RANKS_PER_NODE, "still_seconds": LONG}
        operations = player.history[-1]
        if number == faulty and fault.startswith("dies"):
            operations = chance.choice(player.history[-6:])
            fields |= {"still_seconds": 0, "quiet_seconds": LONG}
        elif player.current is None and not (number == faulty and fault == "sleeps"):
            fields["ended"] = True
        reports.append(report(number, *operations, **fields))
    is_stuck = any(
        player.current for n, player in enumerate(players) if n != faulty or fault != "dies inside"
    )
    return reports, faulty, is_stuck


@pytest.mark.whole_job
def test_no_innocent_rank_is_named():
    chance = random.Random(15)
    causes = Counter()
    for _ in range(1000):
        fault = chance.choice(FAULTS)
        reports, faulty, is_stuck = played_job(chance, fault)
        away = []
        if chance.random() < AWAY_CHANCE:
            away.append(f"n{chance.randrange(len(reports)) // RANKS_PER_NODE}")
        alerts = Watched().show(reports, away=away, per_node=RANKS_PER_NODE)
        if not (away and is_stuck):
            assert len(alerts) == is_stuck
        for alert in alerts:
            causes[alert.cause] += 1
            if alert.cause == "cycle":
                assert (faulty in alert.ranks, len(alert.ranks)) == (True, 2)
            elif fault == "link":
                assert alert.ranks == []
            elif fault in ("sleeps", "dies", "dies inside") and not away:
                assert alert.ranks == [faulty]
            else:
                assert alert.ranks in ([], [faulty])
    print(causes)
    assert min(causes[cause] for cause in set(get_args(HangCause)) - {"cycle"}) > 20
    assert 0 < causes["cycle"] <= 10
