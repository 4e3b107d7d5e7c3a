"""A rank is missing if its job must have it and the operator asked for it."""

import pytest
from msgspec.structs import replace

from msprof_agent.analysis.missing import find_missing_ranks
from msprof_agent.job.catalog import select_job
from msprof_agent.protocol.verdict import Plan
from msprof_agent.simulate.job import Job
from tests.support.stores import simulated

pytestmark = pytest.mark.whole_job

JOB = Job(nodes=3, devices=4, steps=2, layers=1, kernels=1, missing_ranks=frozenset({2, 7, 8, 9, 10, 11}))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("missing"), JOB)


def missing(store, plan, *, devices=None, verdict="complete"):
    status = replace(store.status, verdict=verdict, command=replace(store.status.command, devices=devices))
    tables = store.tables()
    return [
        rank for found in find_missing_ranks(tables, select_job(tables), status, plan) for rank in found.ranks
    ]


def test_an_import_and_a_capture_of_all_nodes_expect_every_rank(store):
    assert missing(store, Plan(0, imported=True)) == [2, 7, 8, 9, 10, 11]
    assert missing(store, Plan(0, named=False)) == [2, 7, 8, 9, 10, 11]


def test_devices_that_were_left_out_are_not_missing(store):
    assert missing(store, Plan(0, named=False), devices=[0, 1, 2]) == [2]


def test_nodes_that_were_left_out_are_not_missing(tmp_path):
    store = simulated(tmp_path, replace(JOB, missing_ranks=frozenset({7, 8, 9, 10, 11})))
    assert missing(store, Plan(0, named=True)) == [7]


def test_nothing_is_missing_while_it_may_yet_arrive(store):
    assert missing(store, Plan(0, named=False), verdict="collecting") == []


def test_at_level0_a_gap_in_the_ranks_shows_it(tmp_path):
    store = simulated(tmp_path, replace(JOB, nodes=1, mode="level0", missing_ranks=frozenset({2})))
    assert missing(store, Plan(0, imported=True)) == [2]
