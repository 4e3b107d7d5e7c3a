"""A pass over a node: what it leaves alone, and how it shares runs among threads."""

import os
from collections import Counter

import pyarrow.parquet as pq
import pytest

from msprof_agent.disk.files import Disk
from msprof_agent.protocol.ledger import Ledger
from msprof_agent.store import node_pass
from msprof_agent.store.manifest import DecoderState
from msprof_agent.store.node_folder import NodeFolder
from msprof_agent.store.node_pass import NodePass
from tests.support.cluster import plant
from tests.support.stores import steps


def slice_path(number, run="A"):
    return f"prof/{run}/device_0/data/Framework.step_info.0.slice_{number}"


def full_slice(number):
    return {slice_path(number): steps(1, first=number), slice_path(number) + ".done": b"filesize:64\n"}


class Node:
    """A node's folder, with the state that its passes keep."""

    def __init__(self, path):
        self.folder = NodeFolder(Disk(path), path)
        self.folder.tables.mkdir()
        self.state = DecoderState()

    def decode(self, new_bytes, *, closed=False, cores=1):
        plant(new_bytes, self.folder.raw)
        summary = Ledger("c", "n", 0).summary()
        summary.closed = closed
        NodePass(self.folder, summary, self.state).decode(cores)

    def steps_by_file(self):
        files = [self.folder.tables / part.file for part in self.state.parts if part.table == "ge_step"]
        return [pq.read_table(file)["cur_iter_num"].to_pylist() for file in files]


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_a_live_pass_asks_nothing_about_the_slices_that_are_full(node, monkeypatch):
    node.decode(full_slice(0) | full_slice(1) | full_slice(2))
    measured = []
    size_of = os.path.getsize
    monkeypatch.setattr(os.path, "getsize", lambda path: measured.append(path) or size_of(path))
    node.decode(full_slice(3))
    assert Counter(path.removesuffix(".done")[-1] for path in measured) == {"2": 2, "3": 2}
    assert node.steps_by_file() == [[0, 1, 2], [3]]
    assert node.state.runs["prof/A"].size == 4 * (64 + 12)


def test_a_slice_that_arrives_after_its_successors_is_still_found(node):
    node.decode(full_slice(0) | full_slice(2) | full_slice(3))
    node.decode(full_slice(1))
    assert node.steps_by_file() == [[0, 1, 2, 3]]


def test_what_a_full_slice_gains_after_all_is_decoded_at_the_close(node):
    node.decode(full_slice(0) | full_slice(1))
    node.decode({slice_path(0): steps(1, first=7)}, closed=True)
    assert node.steps_by_file() == [[0, 7, 1]]


def test_a_run_that_has_not_changed_keeps_its_files(node):
    node.decode(full_slice(0))
    files = node.state.files
    node.decode({})
    assert node.state.files == files


@pytest.mark.parametrize(("least_bytes", "expected"), [(64, [[0, 2], [1]]), (65, [[0, 1, 2]])])
def test_only_runs_with_much_that_is_new_are_dealt_out_to_threads(node, monkeypatch, least_bytes, expected):
    monkeypatch.setattr(node_pass, "THREADED_RUN_BYTES", least_bytes)
    node.decode({slice_path(0, run): steps(1, first=step) for step, run in enumerate("ABC")}, cores=8)
    assert node.steps_by_file() == expected


def test_a_disk_that_fails_under_one_thread_fails_the_pass_with_that_error(node, monkeypatch):
    def fail(*_, **__):
        raise OSError("no space")

    monkeypatch.setattr(node_pass, "THREADED_RUN_BYTES", 1)
    monkeypatch.setattr(node_pass, "read_run", fail)
    with pytest.raises(OSError, match="no space"):
        node.decode({slice_path(0, run): steps(1) for run in "AB"}, cores=2)
