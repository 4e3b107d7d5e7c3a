"""Which readers take a run, and what is said of the files that none takes."""

import pytest

from msprof_agent.protocol.commands import Command, Type
from msprof_agent.protocol.entries import Open
from msprof_agent.simulate.job import Job
from msprof_agent.store.layout import Store
from msprof_agent.store.mirror import Mirror
from tests.support.cluster import plant
from tests.support.needs import shared
from tests.support.stores import Imported, finished_run, simulated, steps


@pytest.mark.parametrize("path", ["device_0/data/novel.bin", "novel.csv"])
def test_a_file_that_no_reader_claims_is_listed(tmp_path, path):
    files = finished_run({"Framework.step_info.0.slice_0": steps(2)})
    plant(files | {f"PROF_1/{path}": b"12345"}, tmp_path / "prof")
    status = Imported(tmp_path, tmp_path / "prof").status
    assert [found.cause for found in status.undecoded if "novel" in found.source] == [
        "no reader knows this file"
    ]
    assert status.undecoded_bytes == 5


def test_raw_records_are_kept_when_the_parsed_output_beside_them_gives_nothing(tmp_path):
    files = finished_run({"Framework.step_info.0.slice_0": steps(2)})
    plant(files | {"PROF_1/msprof_20250101000000.db": b"not a database"}, tmp_path / "prof")
    store = Imported(tmp_path, tmp_path / "prof")
    assert store.column("SELECT count(*) FROM ge_step") == [2]
    assert any("neither the raw run nor" in found.cause for found in store.status.undecoded)


def subscribed(store, model_id):
    mirror = Mirror(Store.open(store.root), lambda: 0)
    for node in Store.open(store.root).own_nodes(store.name):
        mirror.apply(Open(store.name, node, Command(Type.SUBSCRIBE, capture=store.name, model_id=model_id)))
    mirror.checkpoint()
    return store


def test_a_subscription_shows_one_graph_but_all_of_an_eager_run(tmp_path):
    eager = simulated(tmp_path, Job(nodes=1, devices=2, steps=2))
    tasks = eager.column("SELECT count(*) FROM tasks")
    assert subscribed(eager, 7).column("SELECT count(*) FROM tasks") == tasks != [0]
    graph = Imported(tmp_path, shared("data/modes/graph/runs"), name="graph")
    assert subscribed(graph, 7).column("SELECT DISTINCT model_id FROM tasks") == [7]
