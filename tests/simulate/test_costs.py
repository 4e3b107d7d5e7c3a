"""True costs, on jobs so plain that they can be worked out by hand."""

import pytest
from msgspec.structs import replace

from msprof_agent.simulate.costs import true_costs
from msprof_agent.simulate.job import HeavyStage, HotExperts, Job, Pauses, SlowLink, SlowLoader, SlowRank

# A step is one layer of 100 ms, and everything else is below a thousandth of that.
PLAIN = Job(devices=2, steps=4, layers=1, layer_ns=100_000_000, message_bytes=8, noise=0)
MS = 10**6

CASES = {
    "twice as slow": ({"slow_ranks": (SlowRank(1, 2),)}, [("slow_rank", [1], 1 / 2)]),
    "by its host": ({"slow_ranks": (SlowRank(1, 2, host=True),)}, [("slow_rank", [1], 1 / 2)]),
    "for half the steps": ({"slow_ranks": (SlowRank(1, 2, since=2),)}, [("slow_rank", [1], 1 / 3)]),
    "hidden by a slower one": (
        {"slow_ranks": (SlowRank(0, 2), SlowRank(3, 4))},
        [("slow_rank", [0], 0), ("slow_rank", [3], 1 / 2)],
    ),
    "a node": ({"slow_ranks": (SlowRank(2, 2), SlowRank(3, 2))}, [("slow_node", [2, 3], 1 / 2)]),
    "a loader": ({"slow_loaders": (SlowLoader(2, 25 * MS),)}, [("slow_rank", [2], 1 / 5)]),
    "not in the warm-up": (
        {"slow_loaders": (SlowLoader(2, 25 * MS),), "warmup_steps": 2},
        [("slow_rank", [2], 1 / 5)],
    ),
    "a link that moves 2 GB at 10 GB/s, and not at 20": (
        {"nodes": 1, "message_bytes": 2 * 10**9, "slow_links": (SlowLink((1, 0), 0.5),)},
        [("slow_link", [0, 1], 1 / 3)],
    ),
    "stages of 150 and 50 ms, and not of 100": (
        {"stages": 2, "heavy_stage": HeavyStage(0, 3)},
        [("stage_imbalance", [0, 1], 1 - 500 / 650)],
    ),
    "experts with 75 and 25 ms, and not 50, beside 50 ms of layer and 30 of the rest": (
        {"shape": "moe", "nodes": 1, "hot_experts": HotExperts((1,), 3)},
        [("uneven_work", [1], 1 - 130 / 155)],
    ),
    "nothing": ({"hung_rank": 1}, []),
}


@pytest.mark.parametrize("case", CASES)
def test_a_fault_costs_what_its_mending_saves(case):
    changes, expected = CASES[case]
    found = [(fault.kind, fault.ranks, fault.cost_share) for fault in true_costs(replace(PLAIN, **changes))]
    assert found == [(kind, ranks, pytest.approx(share, abs=0.01)) for kind, ranks, share in expected]


def test_a_pause_costs_only_as_far_as_it_outlasts_the_hosts_lead():
    def cost(ns):
        [fault] = true_costs(replace(PLAIN, nodes=1, devices=1, layers=10, steps=20, pauses=Pauses(1, ns)))
        return fault.cost_share

    assert cost(10 * MS) < 0.002
    # On average the host is half a step of 1 s ahead.
    assert cost(10_000 * MS) == pytest.approx(9.5 / 10.5, abs=0.02)
