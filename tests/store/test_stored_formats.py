"""What a release wrote must always open. Never regenerate a `data/release-*`; add a folder beside it.

Each holds a store with an imported capture `old` and a live one, `halfway`, whose aggregator was killed
with entries still in its journal; and the state of the agent `n0`, with the rest of `halfway` in its spool.
The run of release 2.0 states who it is, and a later release must still know it by that.
"""

import json
import shutil

import pytest

from msprof_agent.disk.files import Disk
from msprof_agent.disk.log import Log
from msprof_agent.protocol.entries import Hello, encode
from msprof_agent.protocol.frames import HEADER_BYTES, NewerFrame
from tests.support.cluster import cli, plant, tree
from tests.support.needs import PROJECT
from tests.support.stores import finished_run, steps
from tests.support.wire import header

RELEASE = PROJECT / "tests/data/release-1.0"
IDENTITY = {
    "PROF_1/device_0/info.json.0": b'{"hostname": "n0", "pid": "1000"}',
    "PROF_1/device_0/start_info.0": b'{"collectionTimeBegin": "1700000000000000"}',
}


@pytest.mark.parametrize(("release", "sidecars"), [("1.0", {}), ("2.0", IDENTITY)])
def test_a_store_a_journal_a_spool_and_agent_state_of_a_release_open_whole(rig, release, sidecars):
    shutil.copytree(PROJECT / f"tests/data/release-{release}", rig.folder, dirs_exist_ok=True)
    files = finished_run({"Framework.step_info.0.slice_0": steps(30)}) | sidecars
    plant(files, rig.watched("n0"))
    rig.up("n0")
    status = rig.stop("halfway")
    assert (status.verdict, status.records, rig.stored("halfway", "n0")) == ("complete", 30, files)
    assert rig.rows("halfway", "SELECT count(DISTINCT cur_iter_num) AS n FROM ge_step") == [{"n": 30}]
    assert rig.remote.status("old").verdict == "complete"
    assert rig.rows("old", "SELECT sum(cur_iter_num) AS n FROM ge_step") == [{"n": 45}]


@pytest.mark.parametrize("folder", ["store", "store/journal", "state/n0", "state/n0/spool"])
def test_a_newer_format_is_refused_untouched(rig, folder):
    shutil.copytree(RELEASE, rig.folder, dirs_exist_ok=True)
    marker = rig.folder / folder / "format.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"version": 2}))
    before = tree(rig.folder / folder.split("/")[0])
    name = "aggregator" if "store" in folder else "n0"
    rig.start_aggregator() if name == "aggregator" else rig.start_agent(name)
    assert rig.processes[name].wait(60) == 1
    assert "format 2, and this release reads up to 1; upgrade" in rig.log(name)
    if folder == "store":
        assert "upgrade" in cli("import", "c", rig.folder, "--store", rig.folder / "store", status=1).stderr
    assert tree(rig.folder / folder.split("/")[0]) == before


def test_a_newer_frame_in_a_spool_is_not_skipped_as_damage(tmp_path):
    (tmp_path / f"{0:020}.log").write_bytes(header(version=2) + encode(Hello("n0", ""))[HEADER_BYTES:])
    with pytest.raises(NewerFrame):
        list(Log(Disk(tmp_path), tmp_path).read(0))
