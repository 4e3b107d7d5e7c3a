"""Draws seeded jobs of every shape, each healthy or with known faults, for `accuracy.py`."""

from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from msprof_agent.simulate.costs import duration_ns
from msprof_agent.simulate.job import (
    SHAPES,
    HeavyStage,
    HotExperts,
    Job,
    Pauses,
    SlowLink,
    SlowLoader,
    SlowRank,
)

LAYOUTS = {(1, 2): 1, (1, 4): 1, (2, 4): 4, (1, 8): 2, (4, 4): 3, (2, 8): 3, (4, 8): 1.5, (8, 8): 0.5}
"""How often each pair of nodes and devices on a node is drawn."""
MODES = {"host": 6, "expanded+solo+aicpu": 1, "expanded+aiv": 1, "expanded+graph": 1, "level0": 1}
SCENARIOS = {
    "healthy": 6,
    "rank, 5%": 2,
    "rank": 2,
    "rank, from a late step": 1,
    "rank, one step in five": 0.5,
    "rank, among uneven sequences": 0.5,
    "two ranks": 1,
    "node": 1,
    "host": 1,
    "data loader": 1,
    "link": 1,
    "hang": 0.5,
    "missing rank": 0.5,
    "sequences": 1,
    "pauses": 1,
    "the shape's own": 1.5,
}
"""How often each is drawn. The shape's own is a heavy stage or hot experts."""


@dataclass(frozen=True)
class Trial:
    """One job, and what was done to it."""

    seed: int
    scenario: str
    job: Job


def draw(seed):
    """Return the trial of a seed. Seeds go through the shapes in turn."""
    random = Random(seed)
    job = _healthy(random, SHAPES[seed % len(SHAPES)], seed)
    [scenario] = random.choices(list(SCENARIOS), list(SCENARIOS.values()))
    faults = _faults(job, scenario, random)
    if not faults:
        return Trial(seed, "healthy", _strained(job, random))
    return Trial(seed, scenario, replace(job, **faults))


def _healthy(random, shape, seed):
    layouts = {layout: weight for layout, weight in LAYOUTS.items() if shape != "pipeline" or layout[0] > 1}
    [(nodes, devices)] = random.choices(list(layouts), list(layouts.values()))
    stages = random.choice([2, min(nodes, 4)]) if shape == "pipeline" else 1
    steps = random.randint(6, 20)
    return Job(
        shape=shape,
        mode=random.choices(list(MODES), list(MODES.values()))[0],
        nodes=nodes,
        devices=devices,
        tensor_parallel=random.choice([2, min(devices, 4), devices]),
        stages=stages,
        micro_batches=random.choice([4, 6]),
        steps=steps,
        layers=random.randint(1, 2) if shape == "pipeline" else random.randint(2, 6),
        kernels=random.choice([2, 4]),
        layer_ns=random.choice([4, 10, 40]) * 10**6,
        noise=random.uniform(0.01, 0.04),
        hiccups=random.choice([0, 0, 0.002]),
        clock_skew_ns=random.choice([0, random.randrange(12 * 10**9)]),
        late_steps=random.choice([0, 0, 0, 1]),
        ends_early=random.random() < 0.2,
        rank_files=random.choice(["rank", "groups", "none"]),
        framework=random.random() < 0.2,
        seed=seed,
    )


def _strained(job, random):
    """Return a healthy job, which in one case of three is slow in a way that is nobody's fault."""
    strains = [{"launch_ns": job.layer_ns // job.kernels}, {"loader_ns": job.layer_ns * job.layers // 2}]
    return replace(job, **random.choice([*strains, {}, {}, {}, {}]))


def _faults(job, scenario, random):
    """Return the fields that put a scenario into a job, or none if it does not fit the job."""
    rank, other = random.sample(range(job.ranks), 2)
    factor = random.choice([1.1, 1.1, 1.2, random.uniform(1.1, 2)])
    step_ns = duration_ns(replace(job, steps=2, late_steps=0)) / 2
    match scenario:
        case "rank, 5%":
            return {"slow_ranks": (SlowRank(rank, 1.05),)}
        case "rank":
            return {"slow_ranks": (SlowRank(rank, factor),)}
        case "rank, from a late step":
            return {"steps": 15, "slow_ranks": (SlowRank(rank, factor, since=10),)}
        case "rank, one step in five":
            return {"steps": 25, "slow_ranks": (SlowRank(rank, factor + 0.1, every=5),)}
        case "rank, among uneven sequences":
            return {"slow_ranks": (SlowRank(rank, factor),), "sequence_spread": 0.3}
        case "two ranks" if job.ranks >= 8:
            return {"slow_ranks": (SlowRank(rank, factor), SlowRank(other, random.uniform(1.1, 1.5)))}
        case "node" if job.nodes > 1:
            first = rank - rank % job.devices
            return {"slow_ranks": tuple(SlowRank(first + device, factor) for device in range(job.devices))}
        case "host":
            return {"mode": "host", "slow_ranks": (SlowRank(rank, factor, host=True),)}
        case "data loader":
            return {"slow_loaders": (SlowLoader(rank, int(step_ns * (factor - 1))),)}
        case "link" if job.ranks >= 8:
            return {
                "mode": "host",
                "slow_links": (SlowLink(_used_link(job, random), random.uniform(0.2, 0.8)),),
            }
        case "hang":
            return {"hung_rank": rank, "ends_early": False}
        case "missing rank" if job.ranks >= 8:
            return {"missing_ranks": frozenset({rank}), "rank_files": "rank", "mode": "host"}
        case "sequences":
            return {"sequence_spread": random.uniform(0.15, 0.5), "packed": random.random() < 0.5}
        case "pauses":
            chance = random.uniform(0.4, 1.5) / job.ranks
            return {"steps": 16, "pauses": Pauses(min(chance, 0.4), int(step_ns * random.uniform(0.1, 0.6)))}
        case "the shape's own" if job.shape == "pipeline":
            return {"heavy_stage": HeavyStage(random.randrange(job.stages), random.uniform(1.15, 1.8))}
        case "the shape's own" if job.shape == "moe":
            return {"hot_experts": HotExperts((rank,), random.uniform(1.3, 3))}
    return {}


def _used_link(job, random):
    return tuple(random.choice(job.linked()))
