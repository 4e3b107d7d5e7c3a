"""Random `kill -9`s of agents, aggregator and broker under load, then a byte-for-byte comparison."""

import argparse
import filecmp
import signal
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random

from msprof_agent.remote import Unreachable
from tests.support.cluster import Cluster, plant, write_in_pieces
from tests.support.stores import finished_run, steps

NODES = ("n0", "n1")
STREAM = "PROF_1/device_0/data/Framework.step_info.0.slice_"
SLICE_RECORDS = 8000


def produce(folder, enough, written):
    plant({"PROF_1/device_0/start_info.0": b"{}"}, folder)
    while not enough.is_set():
        number, data = written[folder] // SLICE_RECORDS, steps(SLICE_RECORDS, written[folder])
        files = {f"{STREAM}{number}": data, f"{STREAM}{number}.done": b"filesize:%d" % len(data)}
        for _ in write_in_pieces(files, folder, 20_011):
            time.sleep(0.02)
        written[folder] += SLICE_RECORDS
    plant({name: data for name, data in finished_run({}).items() if "end_info" in name}, folder)


def soak(rig, kills, seed):
    random, enough, written, killed, verdicts = (
        Random(seed),
        threading.Event(),
        Counter(),
        Counter(),
        Counter(),
    )
    rig.up(*NODES, drain=10).start("soak", durationSeconds=86_400)
    producers = [
        threading.Thread(target=produce, args=(rig.watched(n), enough, written), daemon=True) for n in NODES
    ]
    for producer in producers:
        producer.start()
    for _ in range(kills):
        time.sleep(random.uniform(0, 2))
        victim = random.choice([*NODES, "aggregator", "broker"])
        assert rig.end(victim) == -signal.SIGKILL, (
            f"{victim} had exited by itself:\n{rig.log(victim)[-2000:]}"
        )
        rig.restart(victim)
        killed[victim] += 1
        try:
            verdicts[rig.remote.status("soak").verdict] += 1
        except Unreachable:
            verdicts["no answer"] += 1
    enough.set()
    for producer in producers:
        producer.join()
    rig.await_nodes(*NODES)
    status = rig.stop("soak")
    print(f"kills: {dict(killed)}; verdicts on the way: {dict(verdicts)}; at the end: {status.verdict}")
    assert status.verdict == "complete", status.problems
    assert verdicts.keys() <= {"collecting", "no answer"}
    rig.cli("export", "soak", "--format", "raw", "--out", rig.folder / "raw")
    for node in NODES:
        ours, theirs = rig.folder / "raw" / node / node, rig.watched(node)
        names = [
            {path.relative_to(root) for path in root.rglob("*") if path.is_file()} for root in (ours, theirs)
        ]
        assert names[0] == names[1]
        assert all(filecmp.cmp(ours / name, theirs / name, shallow=False) for name in names[0])
    [rows] = rig.rows(
        "soak", "SELECT count(*) AS n, count(DISTINCT (node, cur_iter_num)) AS different FROM ge_step"
    )
    assert rows["n"] == rows["different"] == status.records == written.total()
    assert not [name for name in rig.processes if "Traceback" in rig.log(name)]
    print(f"{status.bytes:,} bytes and {status.records:,} records stored once, in files and in tables")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory(prefix="msprof-") as folder, Cluster(Path(folder)) as cluster:
        try:
            soak(cluster, **vars(parser.parse_args()))
        except BaseException:
            print(*(f"--- {name}\n{cluster.log(name)[-3000:]}" for name in cluster.processes), sep="\n")
            raise
