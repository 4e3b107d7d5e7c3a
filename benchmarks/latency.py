"""From a record's write until a query sees it, while a job writes beside it; and until a finding shows."""

import time
from statistics import median

from benchmarks.measure import POLL, cluster, row
from msprof_agent.simulate.rig import PROGRAM, wait_for
from tests.support.cluster import plant
from tests.support.stores import step_record

SAMPLES = 20


def delays(rig, first):
    for number in range(first, first + SAMPLES):
        began = time.monotonic()
        plant(
            {"PROF_probe/device_0/data/Framework.step_info.0.slice_0": step_record(number)},
            rig.watched("node0"),
        )
        wait_for(
            lambda n=number: rig.rows("c", f"SELECT 1 FROM ge_step WHERE cur_iter_num = {n}"), "the record"
        )
        yield time.monotonic() - began
        time.sleep(0.37)


def run(options):
    with cluster() as rig:
        rig.up("node0", poll=POLL).start("c", durationSeconds=86_400)
        began = time.monotonic()
        rig.launch(
            "job",
            [
                *PROGRAM,
                "simulate",
                "--live",
                "--nodes=1",
                "--steps=1000000",
                "--slow-rank=3",
                f"--out={rig.folder}/prof",
            ],
        )
        wait_for(lambda: any(rig.watched("node0").rglob("stars_soc*")), "the job's first records")
        written = time.monotonic()
        wait_for(lambda: rig.report("c")["findings"], "the finding")
        shown = time.monotonic() - written
        row("first records until their finding shows", f"{shown:.1f} s", target="10 s", met=shown <= 10)
        for minute in (1, options.minutes):
            time.sleep(max(began + 60 * (minute - 1) + 10 - time.monotonic(), 0))
            found = list(delays(rig, minute * SAMPLES))
            stored = rig.remote.status("c").records / 1e6
            work = f"write until queried, minute {minute}, {stored:.0f} M records stored"
            row(
                work,
                f"median {median(found):.1f} s, worst {max(found):.1f} s",
                target="2 s",
                met=max(found) <= 2,
            )
        asked = time.monotonic()
        assert rig.report("c")["findings"][0]["ranks"] == [3]
        took = time.monotonic() - asked
        row(f"a live report in minute {options.minutes}", f"{took:.1f} s", target="10 s", met=took <= 10)
