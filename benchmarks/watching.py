"""What watching costs a node, and the aggregator of a large job."""

import time
from contextlib import contextmanager

import msgspec
import paho.mqtt.client as paho

from benchmarks.measure import POLL, cluster, cpu_seconds, row
from msprof_agent.protocol.job_status import NodeReport
from msprof_agent.simulate.rig import wait_for
from msprof_agent.simulate.status_files import StatusFiles
from tests.support.watched import after, group, inside, report

SECONDS = 30
WRITE_SECONDS = 2
"""torch_npu's default interval."""

RANKS_PER_NODE = 16
RANKS = 10_000
TENSOR_PARALLEL = 8
HUNG_RANK = 7777


@contextmanager
def metered(rig, name, shares):
    """Append to `shares` the part of a core that a process takes during the block."""
    cpu = cpu_seconds(rig, name)
    began = time.monotonic()
    yield
    shares.append((cpu_seconds(rig, name) - cpu) / (time.monotonic() - began))


def agent_shares():
    """Return the share of an agent that watches a node's ranks, and of one beside it that watches nothing."""
    with cluster() as rig:
        files = StatusFiles([rig.folder / "status"], RANKS_PER_NODE)
        files.write(1)
        rig.up("idle", poll=POLL)
        rig.start_agent("n0", poll=POLL, job_status=rig.folder / "status")
        wait_for(rig.remote.jobs, "the job")
        shares = []
        with metered(rig, "idle", shares), metered(rig, "n0", shares):
            for step in range(2, 2 + 2 * SECONDS // WRITE_SECONDS):
                time.sleep(WRITE_SECONDS)
                files.write(step)
        assert rig.remote.jobs()[0].still_seconds < 3 * WRITE_SECONDS
    return shares


class LargeJob:
    """The reports of all agents of one job with tensor, data and world groups."""

    def __init__(self):
        self._world = group("0", *range(RANKS))
        self._data = [group(f"d{n}", *range(n, RANKS, TENSOR_PARALLEL)) for n in range(TENSOR_PARALLEL)]
        firsts = range(0, RANKS, TENSOR_PARALLEL)
        self._tensor = [group(f"t{first}", *range(first, first + TENSOR_PARALLEL)) for first in firsts]

    def payloads(self, step, is_hung):
        for first in range(0, RANKS, RANKS_PER_NODE):
            ranks = [self._report(rank, step, is_hung) for rank in range(first, first + RANKS_PER_NODE)]
            yield f"n{first // RANKS_PER_NODE}", msgspec.json.encode(NodeReport(ranks))

    def _report(self, rank, step, is_hung):
        tensor = self._tensor[rank // TENSOR_PARALLEL]
        data = self._data[rank % TENSOR_PARALLEL]
        operations = [after(tensor, 100 * step), after(data, step), after(self._world, step)]
        if is_hung and rank // TENSOR_PARALLEL != HUNG_RANK // TENSOR_PARALLEL:
            operations[1] = inside(data, step + 1)
        elif is_hung and rank != HUNG_RANK:
            operations[0] = inside(tensor, 100 * step + 1)
        fields = {"world_size": RANKS, "device": rank % RANKS_PER_NODE, "still_seconds": 100 * is_hung}
        return report(rank, *operations, **fields)


def aggregator_shares():
    """Return the aggregator's share while the job runs, and while it hangs."""
    job = LargeJob()
    shares = []
    with cluster() as rig:
        rig.up()
        agents = paho.Client(paho.CallbackAPIVersion.VERSION2)
        agents.connect("127.0.0.1", int(rig.broker.partition(":")[2]))

        def report_for(seconds, is_hung):
            began = time.monotonic()
            for second in range(1, seconds + 1):
                for node, payload in job.payloads(SECONDS if is_hung else second, is_hung):
                    agents.publish(f"msprof/jobs/{node}", payload)
                    while agents.want_write():
                        agents.loop(0.01)
                time.sleep(max(began + second - time.monotonic(), 0))

        report_for(3, is_hung=False)
        for is_hung in (False, True):
            with metered(rig, "aggregator", shares):
                report_for(SECONDS, is_hung)
        assert [len(watched.workers) for watched in rig.remote.jobs()] == [RANKS]
        assert [alert.ranks for alert in rig.remote.alerts()] == [[HUNG_RANK]]
        agents.disconnect()
    return shares


def run(_options):
    watching, idle = agent_shares()
    row(
        f"agent, watching {RANKS_PER_NODE} ranks",
        f"{watching:.2%} of a core",
        f"watching none: {idle:.2%}",
        target="0.5%",
        met=watching < 0.005,
    )
    for state, share in zip(("running", "hung"), aggregator_shares(), strict=True):
        row(
            f"aggregator, watching {RANKS:,} ranks, {state}",
            f"{share:.0%} of a core",
            target="50%",
            met=share < 0.5,
        )
