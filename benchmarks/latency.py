"""From a record's write until a query sees it, while a job writes beside it; and until a finding shows."""

import time
from statistics import median

from benchmarks import passes
from benchmarks.measure import POLL, cluster, row
from msprof_agent.simulate.rig import PROGRAM, wait_for
from tests.support.cluster import plant
from tests.support.stores import step_record

SAMPLES = 20
PAUSE_SECONDS = 0.37
"""The pause between two samples is no multiple of the agent's poll, so they meet it at every phase."""
FIRST_SAMPLE_SECONDS = 10
"""The samples of a minute begin this far into it."""
PROBE_FILE = "PROF_probe/device_0/data/Framework.step_info.0.slice_0"
SLOW_RANK = 3
JOB = ("--nodes=1", "--devices=8", "--mode=expanded+aicpu", "--steps=1000000", f"--slow-rank={SLOW_RANK}")


def delay_of(rig, number):
    """Write the record with this number, and return the seconds until a query finds it."""
    began = time.monotonic()
    plant({PROBE_FILE: step_record(number)}, rig.watched("node0"))
    wait_for(lambda: rig.rows("c", f"SELECT 1 FROM ge_step WHERE cur_iter_num = {number}"), "the record")
    return time.monotonic() - began


def delays_in(rig, minute, began):
    time.sleep(max(began + 60 * (minute - 1) + FIRST_SAMPLE_SECONDS - time.monotonic(), 0))
    delays = []
    for number in range(minute * SAMPLES, (minute + 1) * SAMPLES):
        delays.append(delay_of(rig, number))
        time.sleep(PAUSE_SECONDS)
    millions = rig.remote.status("c").records / 1e6
    row(
        f"write until queried, minute {minute}, {millions:.0f} M records stored",
        f"median {median(delays):.2f} s, worst {max(delays):.2f} s",
        target="2 s",
        met=max(delays) <= 2,
    )
    return delays


def first_finding(rig):
    wait_for(lambda: any(rig.watched("node0").rglob("stars_soc*")), "the job's first records")
    written = time.monotonic()
    wait_for(lambda: rig.report("c")["findings"], "the finding")
    seconds = time.monotonic() - written
    row("first records until their finding shows", f"{seconds:.1f} s", target="10 s", met=seconds <= 10)


def live_report(rig, minute):
    asked = time.monotonic()
    findings = rig.report("c")["findings"]
    assert [(found["kind"], found["ranks"]) for found in findings] == [("slow_rank", [SLOW_RANK])], findings
    seconds = time.monotonic() - asked
    row(f"a live report in minute {minute}", f"{seconds:.1f} s", target="10 s", met=seconds <= 10)


def run(options):
    with cluster() as rig:
        rig.up("node0", poll=POLL).start("c", durationSeconds=86_400)
        began = time.monotonic()
        rig.launch("job", [*PROGRAM, "simulate", "--live", *JOB, f"--out={rig.folder}/prof"])
        first_finding(rig)
        # The agent must first find the probe's run, which would make minute 1 look slower than it is.
        row("write until queried, the first record of a new run", f"{delay_of(rig, 0):.2f} s")
        early = median(delays_in(rig, 1, began))
        late = median(delays_in(rig, options.minutes, began))
        row(
            f"the median in minute {options.minutes}",
            f"{late:.2f} s",
            f"minute 1: {early:.2f} s",
            f"{late / early:.2f}x",
            "1.5x at most",
            late <= 1.5 * early,
        )
        live_report(rig, options.minutes)
    passes.run(options)
