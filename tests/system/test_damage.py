"""One file at a time is damaged or added, of each kind in a store, a spool and a state folder.

Each time a real daemon is started on the result. It must stay up and serve the capture that was spared, or
else exit with one line that names the file and the repair. The suite makes one seeded choice of damage for
each kind of file, and `MSPROF_DAMAGE_SEEDS` asks for more.
"""

import os
import shutil
import signal
import tempfile
from pathlib import Path
from random import Random

import pytest

from msprof_agent.errors import Error
from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import Cluster, plant
from tests.support.runs import stated_run

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("MSPROF_DAMAGE_SEEDS", 1)))
NODE = "store/captures/hurt/nodes/n0"
STORE_FILES = [
    "store/format.json",
    "store/journal/*.log",
    "store/captures/hurt/capture.json",
    "store/captures/hurt/addressed.json",
    f"{NODE}/ledger.json",
    f"{NODE}/summary.json",
    f"{NODE}/raw/**/*.slice_0",
    f"{NODE}/tables/manifest.json",
    f"{NODE}/tables/ge_step.*.parquet",
    "shared/format.json",
    "shared/index/hurt/n0/*",
]
AGENT_FILES = [
    "state/n0/format.json",
    "state/n0/agent.json",
    "state/n0/captures/live.json",
    "state/n0/ended/hurt.json",
    "state/n0/spool/format.json",
    "state/n0/spool/*.log",
]
STRAYS = [".DS_Store", "._live.json", "notes.json", "build.log", "Thumbs.db", "a b", "x@y", "tombstones.json"]
COUNT = "SELECT count(*) AS n FROM ge_step"


@pytest.fixture(scope="module")
def template():
    """A store with the captures `hurt` and `spared`, and an agent with `live` in its spool."""
    with tempfile.TemporaryDirectory(prefix="msprof-") as folder:
        with Cluster(Path(folder)) as rig:
            rig.up("n0", aggregator={"shared_store": rig.folder / "shared", "name": "head"})
            for pid, name in enumerate(["hurt", "spared"]):
                rig.start(name)
                plant(stated_run(name, pid=pid), rig.watched("n0"))
                rig.stop(name)
            wait_for(lambda: list(rig.folder.glob("shared/index/spared/n0/*")), "the shared store")
            rig.start("live", devIdList=[0])
            wait_for(lambda: list(rig.folder.glob("store/journal/*.log")), "an entry in the journal")
            rig.end("aggregator")
            plant(stated_run("live", pid=7), rig.watched("n0"))
            state = rig.folder / "state/n0/captures/live.json"
            wait_for(lambda: "end_info" in state.read_text(), "the spool")
            rig.end("n0", signal.SIGTERM)
        yield Path(folder)


def copy_of(template, rig):
    for part in ("store", "shared", "state", "prof"):
        shutil.copytree(template / part, rig.folder / part)


def damage(path, random):
    content = path.read_bytes()
    at = random.randrange(len(content))
    outcomes = [
        content[:at],
        b"",
        bytes(len(content)),
        random.randbytes(len(content)),
        content[:at] + bytes([content[at] ^ 1 << random.randrange(8)]) + content[at + 1 :],
        None,
    ]
    outcome = random.choice(outcomes)
    path.unlink() if outcome is None else path.write_bytes(outcome)


def start_aggregator(rig):
    rig.start_aggregator(shared_store=rig.folder / "shared", name="head")


def stays_up(rig, name, damaged):
    """Say whether a daemon comes up. If it exits, its last line must name the file and the repair."""
    try:
        rig.await_nodes(*{name} - {"aggregator"})
        wait_for(lambda: list(rig.remote.captures()), "the captures")
        return True
    except Error:
        pass
    assert rig.processes[name].poll() in (1, 2)
    line = rig.log(name).splitlines()[-1]
    assert line.startswith("error: ")
    assert str(damaged.parent) in line
    assert "; " in line
    return False


def check_the_store(rig):
    assert rig.remote.status("spared").verdict == "complete"
    assert rig.rows("spared", COUNT) == [{"n": 10}]
    rows = rig.rows("hurt", COUNT)
    status = rig.remote.status("hurt")
    assert (status.verdict, rows) == ("complete", [{"n": 10}]) or all(
        problem.fix for problem in status.problems
    )
    assert status.verdict != "complete" or rows == [{"n": 10}]
    assert rig.processes["aggregator"].poll() is None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", STORE_FILES)
def test_a_damaged_file_in_a_store_harms_only_its_capture(template, rig, kind, seed):
    copy_of(template, rig)
    damage(damaged := max(rig.folder.glob(kind)), Random(f"{kind}{seed}"))
    start_aggregator(rig)
    if stays_up(rig, "aggregator", damaged):
        check_the_store(rig)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", AGENT_FILES)
def test_a_damaged_file_in_an_agents_state_harms_only_its_capture(template, rig, kind, seed):
    copy_of(template, rig)
    damage(damaged := max(rig.folder.glob(kind)), Random(f"{kind}{seed}"))
    start_aggregator(rig)
    rig.start_agent("n0")
    if stays_up(rig, "n0", damaged):
        rig.remote.command(type="resend", capture="hurt")
        assert rig.remote.command(type="resend", capture="spared").all_accepted
        assert rig.remote.wait("spared").verdict == "complete"
        assert rig.processes["n0"].poll() is None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("as_folder", [False, True])
def test_stray_files_in_every_folder_change_nothing(template, rig, as_folder, seed):
    """A stray that changes nothing cannot hide another, so all are added at once."""
    copy_of(template, rig)
    random = Random(seed)
    for part in ("store", "shared", "state"):
        for folder, _, _ in list(os.walk(rig.folder / part)):
            for name in (STRAYS[0], *random.sample(STRAYS[1:], 4)):
                Path(folder, name).mkdir() if as_folder else Path(folder, name).write_bytes(
                    random.randbytes(20)
                )
    start_aggregator(rig)
    rig.start_agent("n0")
    rig.await_nodes("n0")
    assert rig.stop("live").verdict == "complete"
    assert [capture.capture for capture in rig.remote.captures()] == ["hurt", "spared", "live"]
    rig.remote.rebuild("hurt")
    assert [rig.rows(name, COUNT) for name in ("hurt", "spared", "live")] == [[{"n": 10}]] * 3
    rig.remote.delete("hurt")
