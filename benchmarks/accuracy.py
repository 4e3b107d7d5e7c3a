"""Scores the report on seeded simulated jobs of every shape, and msprof-analyze on a sample of them.

Each job is written as files, imported and reported on, as a user would. The simulator knows each fault's
true cost, from playing the job again without it.
"""

import argparse
import csv
import json
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.trials import Trial, draw
from msprof_agent.simulate.costs import Fault, true_costs
from msprof_agent.simulate.job import SHAPES
from tests.support.needs import find_program
from tests.support.stores import simulated

JOB_WIDE = ("stage_imbalance", "uneven_work", "pauses")
SLOW = ("slow_rank", "slow_node")
HARMLESS = 0.01
"""A slow rank or link that truly costs less than this held nobody up, so it need not be named."""
CLEAR_COST = 0.04
"""A job-wide cause is named from a cost of 3%. Below this it may fall on either side."""
PRICE_TOLERANCE = 0.03
PEER_QUORUM = 0.1
"""msprof-analyze gives votes, not a verdict. It is taken to name a rank that has this share of them."""

_PEER = """
import json, sys, pandas
from msprof_analyze.cluster_analyse.recipes.slow_rank.slow_rank import SlowRankVoteAnalysis
votes, _ = SlowRankVoteAnalysis(pandas.read_csv(sys.argv[1])).run()
print(json.dumps({int(rank): int(n) for rank, n in votes["slowAffectCount"].items()}))
"""
_DURATIONS = """
    SELECT rank AS "rankId", 'g' || group_id AS "groupName", op_name || seq AS "opName",
           end_ns - start_ns AS communication_time, start_ns AS "startNs"
    FROM collectives WHERE end_ns NOT NULL AND NOT p2p
    QUALIFY count(*) OVER (PARTITION BY group_id, seq) = count(DISTINCT rank) OVER (PARTITION BY group_id)"""


@dataclass
class Outcome:
    """A trial's faults beside what was said of it."""

    trial: Trial
    faults: list[Fault]
    findings: list[dict]
    peer_ranks: set[int] | None = None
    """The ranks that msprof-analyze names, if it was asked."""
    tally: Counter = field(default_factory=Counter)
    mistakes: list[str] = field(default_factory=list)

    def count(self, measure, success, mistake):
        self.tally[measure, "tried"] += 1
        self.tally[measure, "right"] += bool(success)
        if not success:
            self.mistakes.append(mistake)


def faults_of(job):
    faults = true_costs(job)
    if job.hung_rank is not None:
        faults.append(Fault("hang", [job.hung_rank], 1))
    if job.missing_ranks:
        faults.append(Fault("missing_rank", sorted(job.missing_ranks), 1))
    return faults


def is_true(finding, fault):
    """Return whether a finding names nothing but this fault, or a part of it."""
    same_kind = finding["kind"] == fault.kind or {finding["kind"], fault.kind} == set(SLOW)
    return same_kind and set(finding["ranks"]) <= set(fault.ranks)


def names(finding, fault):
    return finding["kind"] == fault.kind and finding["ranks"] == fault.ranks


def score(outcome):
    """Fill in an outcome's tally and its mistakes."""
    if outcome.trial.scenario == "healthy":
        outcome.count("healthy", not outcome.findings, "a healthy job has a finding")
    for finding in outcome.findings:
        right = any(is_true(finding, fault) for fault in outcome.faults)
        outcome.count("precision", right, f"wrong: {finding['summary']}")
    for fault in outcome.faults:
        found = next((finding for finding in outcome.findings if names(finding, fault)), None)
        if fault.kind in JOB_WIDE and fault.cost_share >= CLEAR_COST:
            outcome.count("job-wide", found, f"missed {fault}")
        elif fault.kind not in JOB_WIDE and fault.cost_share >= HARMLESS:
            outcome.count(
                "recall at 5%" if "5%" in outcome.trial.scenario else "recall", found, f"missed {fault}"
            )
        if found and fault.kind not in ("hang", "missing_rank"):
            price = found["cost_share"]
            close = price is not None and abs(price - fault.cost_share) <= PRICE_TOLERANCE
            outcome.count("prices", close, f"priced {fault} at {price}")
    if outcome.peer_ranks is not None:
        _score_peer(outcome)
    return outcome


def _score_peer(outcome):
    """Both tools are scored on ranks alone here, since msprof-analyze names nothing else."""
    slow = {rank for fault in outcome.faults if fault.kind in SLOW for rank in fault.ranks}
    ours = {rank for finding in outcome.findings if finding["kind"] in SLOW for rank in finding["ranks"]}
    for tool, named in (("ours", ours), ("peer", outcome.peer_ranks)):
        for measure, tried in (("precision", named), ("recall", slow)):
            outcome.tally[f"{tool} {measure}", "tried"] += len(tried)
            outcome.tally[f"{tool} {measure}", "right"] += len(named & slow)


def run_trial(seed, peer_seeds, python):
    trial = draw(seed)
    with tempfile.TemporaryDirectory() as folder:
        store = simulated(Path(folder), trial.job)
        outcome = Outcome(trial, faults_of(trial.job), store.report()["findings"])
        if python and seed in peer_seeds:
            outcome.peer_ranks = peer_ranks(store, python)
    return score(outcome)


def peer_ranks(store, python):
    """Return the ranks that msprof-analyze's slow-rank test votes for, given the same collectives."""
    rows = store.rows(_DURATIONS)
    path = store.root / "durations.csv"
    with path.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    printed = subprocess.run([python, "-c", _PEER, path], capture_output=True, check=True, text=True).stdout
    votes = json.loads(printed.splitlines()[-1])
    collectives = Counter(row["rankId"] for row in rows)
    return {int(rank) for rank, number in votes.items() if number >= PEER_QUORUM * collectives[int(rank)]}


def print_table(outcomes, columns):
    """Print a row for each shape and one for all. `columns` gives each measure's heading."""
    print(f"\n| Shape | {' | '.join(columns.values())} |")
    print("| --- " * (len(columns) + 1) + "|")
    for shape in (*SHAPES, "all"):
        chosen = (outcome.tally for outcome in outcomes if shape in (outcome.trial.job.shape, "all"))
        tally = sum(chosen, Counter())
        cells = (_ratio(tally[measure, "right"], tally[measure, "tried"]) for measure in columns)
        print(f"| {shape} | {' | '.join(cells)} |")


def _ratio(right, tried):
    return f"{right / tried:.1%} of {tried}" if tried else "-"


def print_results(outcomes):
    for outcome in outcomes:
        for mistake in outcome.mistakes:
            print(
                f"seed {outcome.trial.seed}, {outcome.trial.job.shape}, {outcome.trial.scenario}: {mistake}"
            )
    print_table(
        outcomes,
        {
            "healthy": "Healthy jobs with no finding",
            "precision": "Precision",
            "recall": "Recall from 10%",
            "recall at 5%": "Recall at 5%",
            "job-wide": "Job-wide causes named",
            "prices": "Prices within 3 points",
        },
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=600)
    parser.add_argument("--peer-jobs", type=int, default=100, help="how many of them msprof-analyze is given")
    parser.add_argument("--first-seed", type=int, default=100_000, help="thresholds were set below this")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--workers", type=int, help="by default, one for each core")
    given = parser.parse_args()
    peer = None if given.no_peer else find_program("msprof-analyze")
    python = peer and Path(peer).resolve().with_name("python")
    seeds = range(given.first_seed, given.first_seed + given.jobs)
    with ProcessPoolExecutor(given.workers) as pool:
        outcomes = list(
            pool.map(partial(run_trial, peer_seeds=seeds[: given.peer_jobs], python=python), seeds)
        )
    print_results(outcomes)
    if not python:
        print("\nmsprof-analyze was not scored: it is not on the PATH, or --no-peer was given")
        return
    print_table(
        outcomes,
        {
            "ours precision": "Our precision",
            "ours recall": "Our recall",
            "peer precision": "msprof-analyze's precision",
            "peer recall": "Its recall",
        },
    )


if __name__ == "__main__":
    main()
