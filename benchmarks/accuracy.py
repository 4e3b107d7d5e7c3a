"""Precision and recall of the findings on seeded simulated jobs, and msprof-analyze's on a sample."""

import argparse
import csv
import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

from msgspec.structs import replace

from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from tests.support.needs import find_program
from tests.support.stores import simulated

SIZES = {8: 22, 16: 28, 32: 22, 64: 15, 128: 7, 256: 4, 512: 2}
FAULTS = ("rank", "ranks", "node", "link", "link and rank", "rank, one step in five")
WEAKER = (0.05, 0.10, 0.15)
WEAKER_SEEDS = 300
"""How far past the first seed the jobs with weaker faults begin."""
PEER_EVERY = 4
PEER_QUORUM = 0.1
"""msprof-analyze gives votes, not a verdict. It is scored twice: on any vote, and on this share of them."""

_PEER = """
import json, sys, pandas
from msprof_analyze.cluster_analyse.recipes.slow_rank.slow_rank import SlowRankVoteAnalysis
votes, _ = SlowRankVoteAnalysis(pandas.read_csv(sys.argv[1])).run()
print(json.dumps({int(rank): int(n) for rank, n in votes["slowAffectCount"].items()}))
"""


def healthy_job(random, seed):
    [ranks] = random.choices(list(SIZES), list(SIZES.values()))
    devices = random.choice([4, 8, 8])
    nodes = ranks // devices
    steps = random.randint(5, 40 if ranks <= 64 else 12)
    return Job(
        nodes=nodes,
        devices=devices,
        tensor_parallel=random.choice([2, 4, devices, devices]),
        stages=random.choice([s for s in (1, 1, 2, 4) if nodes >= 2 * s or s == 1]),
        steps=steps,
        layers=random.randint(1, 4 if ranks <= 64 else 2),
        kernels=2,
        layer_ns=random.choice([2, 4, 20]) * 10**6,
        noise=random.uniform(0.005, 0.05),
        hiccups=random.choice([0, 0, 0.002, 0.01]),
        clock_skew_ns=random.choice([0, random.randrange(12 * 10**9)]),
        late_steps=random.choice([0, 0, min(2, steps - 5)]),
        ends_early=random.random() < 0.3,
        seed=seed,
    )


def with_fault(job, random, fault, size):
    """The job, and the ranks and links that should be named."""
    ranks, every = [], 5 if "five" in fault else 1
    if fault == "node" and job.nodes > 1:
        first = random.randrange(job.nodes) * job.devices
        ranks = range(first, first + job.devices)
    elif fault != "link":
        ranks = random.sample(range(job.ranks), random.randint(2, 3) if fault == "ranks" else 1)
    links = [tuple(random.choice(job.linked()))] if "link" in fault else []
    job = replace(
        job,
        steps=max(job.steps, 20) if every > 1 else job.steps,
        slow_ranks=tuple(SlowRank(rank, 1 + size, every, random.random() < 0.3) for rank in ranks),
        slow_links=tuple(SlowLink(ends, 1 - min(size, 0.8)) for ends in links),
    )
    return job, {*ranks, *links}


def trial(seed, size=None, peer=None):
    """A third of the jobs are healthy. Half of the faults are exactly 20%."""
    random = Random(seed)
    job, truth, fault = healthy_job(random, seed), set(), "healthy"
    if size or seed % 3:
        fault = random.choice(("rank", "link") if size else FAULTS)
        job, truth = with_fault(job, random, fault, size or random.choice([0.2, random.uniform(0.2, 1)]))
    with tempfile.TemporaryDirectory() as folder:
        store, named = simulated(Path(folder), job), set()
        for kind, ranks in store.causes():
            named |= (
                set(ranks)
                if kind in ("slow_rank", "slow_node")
                else {tuple(ranks) if kind == "slow_link" else kind}
            )
        votes = peer_votes(store, peer) if peer and seed % PEER_EVERY == 0 else None
    return seed, fault, job, truth, named, votes


def peer_votes(store, python):
    """Each rank's votes, as a share of its collectives."""
    rows = store.rows(
        """SELECT rank AS "rankId", 'g' || group_id AS "groupName", op_name || seq AS "opName",
                  end_ns - start_ns AS communication_time, start_ns AS "startNs"
           FROM collectives WHERE end_ns NOT NULL QUALIFY count(*) OVER (PARTITION BY group_id, seq)
               = count(DISTINCT rank) OVER (PARTITION BY group_id)"""
    )
    with (path := store.root / "durations.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    printed = subprocess.run([python, "-c", _PEER, path], capture_output=True, check=True, text=True).stdout
    collectives = Counter(row["rankId"] for row in rows)
    return {int(rank): n / collectives[int(rank)] for rank, n in json.loads(printed.splitlines()[-1]).items()}


def score(label, pairs):
    right = sum(len(truth & named) for truth, named in pairs)
    given, wanted = sum(len(named) for _, named in pairs), sum(len(truth) for truth, _ in pairs)
    precision = f"{right / given:.1%}" if given else "-"
    recall = f"{right / wanted:.1%}" if wanted else "-"
    print(f"| {label} | {len(pairs)} | {wanted} | {given - right} | {precision} | {recall} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=345)
    parser.add_argument("--weaker-jobs", type=int, default=30, help="for each size below 20%%")
    parser.add_argument(
        "--first-seed", type=int, default=100_000, help="the thresholds were set on seeds below this"
    )
    parser.add_argument("--no-peer", action="store_true")
    given = parser.parse_args()
    peer = None if given.no_peer else find_program("msprof-analyze")
    python = peer and Path(peer).resolve().with_name("python")
    with ProcessPoolExecutor() as pool:
        seeds = range(given.first_seed, given.first_seed + given.jobs)
        results, by_fault = list(pool.map(partial(trial, peer=python), seeds)), defaultdict(list)
        for seed, fault, job, truth, named, _ in results:
            by_fault[fault].append((truth, named))
            if truth != named:
                print(
                    f"seed {seed}: missed {list(truth - named)}, wrongly named {list(named - truth)}: {job}"
                )
        print(f"ranks in a job: {sorted(Counter(job.ranks for _, _, job, *_ in results).items())}")
        print("| Fault | Jobs | Culprits | Wrongly named | Precision | Recall |")
        for fault in ("healthy", *FAULTS):
            score(fault, by_fault[fault])
        score("all", [pair for pairs in by_fault.values() for pair in pairs])
        for n, size in enumerate(WEAKER):
            first = given.first_seed + WEAKER_SEEDS + n * given.weaker_jobs
            seeds = range(first, first + given.weaker_jobs)
            score(
                f"a rank or a link, {size:.0%}",
                [found[3:5] for found in pool.map(partial(trial, size=size), seeds)],
            )
    if not python:
        print("msprof-analyze is not on the PATH, so it was not scored")
        return
    sample = [
        ({r for r in truth if isinstance(r, int)}, named, votes)
        for *_, truth, named, votes in results
        if votes is not None
    ]
    score(
        "sample, ranks only: this product",
        [(truth, {r for r in named if isinstance(r, int)}) for truth, named, _ in sample],
    )
    for label, least in (("any vote", 0), (f"votes in {PEER_QUORUM:.0%} of collectives", PEER_QUORUM)):
        score(
            f"sample: msprof-analyze, {label}",
            [(truth, {r for r, share in votes.items() if share >= least}) for truth, _, votes in sample],
        )


if __name__ == "__main__":
    main()
