"""A start on many agents until the last reply, against bare MQTT round trips to as many clients.

Run as a module, it is one of the processes that hold them: `agents|echoes BROKER DATA FOLDER FIRST LAST`.
"""

import asyncio
import resource
import sys
import time
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.measure import cluster, row
from msprof_agent.agent.daemon import run_agent
from msprof_agent.mqtt import Broker, Message
from msprof_agent.net import Address
from msprof_agent.service import configure_logs
from msprof_agent.settings import AgentSettings
from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import Operator

PROCESSES = 2
REPEATS = 5


async def echo(settings):
    async with (broker := Broker(settings.broker, settings, settings.node)).session(
        ["msprof/cmd/all"]
    ) as messages:
        async for _ in messages:
            await broker.publish(Message(f"msprof/reply/{settings.node}", b"{}"))


async def hold(kind, broker, data, folder, first, last):
    configure_logs(AgentSettings(log_level="warning"))
    common, jobs = (
        {"broker": Address(broker), "aggregator": (Address(data),), "devices": frozenset(range(8))},
        [],
    )
    for number in range(int(first), int(last)):
        settings = AgentSettings(node=f"n{number}", state=Path(folder, f"n{number}"), **common)
        jobs.append(asyncio.ensure_future(run_agent(settings) if kind == "agents" else echo(settings)))
        await asyncio.sleep(0.005)
    print("ready", flush=True)
    await asyncio.gather(*jobs)


def launch(rig, kind, clients):
    for n in range(PROCESSES):
        share = [str(clients * part // PROCESSES) for part in (n, n + 1)]
        rig.launch(
            f"{kind}{n}",
            [sys.executable, "-m", __spec__.name, kind, rig.broker, rig.data, str(rig.folder), *share],
        )
    wait_for(lambda: all("ready" in rig.log(f"{kind}{n}") for n in range(PROCESSES)), kind)
    time.sleep(2)


def start_seconds(agents):
    with cluster() as rig:
        launch(rig.up(), "agents", agents)
        rig.await_nodes(*(f"n{n}" for n in range(agents)))
        for number in range(REPEATS):
            began = time.perf_counter()
            assert len(rig.start(f"c{number}").nodes) == agents
            yield time.perf_counter() - began
            rig.stop(f"c{number}")
            time.sleep(2)


def round_trip_seconds(clients):
    with cluster() as rig:
        rig.start_broker()
        launch(rig, "echoes", clients)
        with Operator(rig.broker) as operator:
            for _ in range(REPEATS):
                began = time.perf_counter()
                operator.publish("all", {})
                for _ in range(clients):
                    operator.replies.get(timeout=30)
                yield time.perf_counter() - began


def run(_options):
    few = median(start_seconds(64))
    row("start on 64 agents", f"{few * 1000:.0f} ms", target="1 s", met=few <= 1)
    ours, bare = median(start_seconds(512)), median(round_trip_seconds(512))
    row(
        "start on 512 agents",
        f"{ours * 1000:.0f} ms",
        f"bare MQTT {bare * 1000:.0f} ms",
        f"{ours / bare:.1f}x",
        "3x at most",
        ours <= 3 * bare,
    )


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(hold(*sys.argv[1:]))
