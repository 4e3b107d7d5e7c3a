"""A start on many agents until the last reply, against bare MQTT round trips to as many clients; and how
the aggregator's work for a status and for a stop grows with the number of agents.

Run as a module, it is one of the processes that hold them: `KIND BROKER DATA FOLDER FIRST LAST`.
"""

import asyncio
import resource
import signal
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median

import msgspec
import uvloop

from benchmarks.measure import cluster, cpu_seconds, row
from msprof_agent.agent.daemon import run_agent
from msprof_agent.agent.uplink import connect
from msprof_agent.logs import configure_logs
from msprof_agent.mqtt import Broker, Message
from msprof_agent.net import Address
from msprof_agent.protocol.commands import parse_command, read_payload
from msprof_agent.protocol.entries import Close, Hello, Open, Ping, encode
from msprof_agent.protocol.node_lists import as_passed_on
from msprof_agent.protocol.status import HEARTBEAT_SECONDS, CaptureState, NodeStatus, Reply
from msprof_agent.settings import AgentSettings
from msprof_agent.simulate.rig import wait_for
from tests.support.cluster import Operator

PROCESSES = 2
REPEATS = 9
FEW = 125
MANY = 1250
STATUSES = 20


async def echo(settings):
    async with (broker := Broker(settings.broker, settings, settings.node)).session(
        ["msprof/cmd/all"]
    ) as messages:
        async for _ in messages:
            await broker.publish(Message(f"msprof/reply/{settings.node}", b"{}"))


async def stand_in(settings):
    """It sends what an agent with no runs would, and keeps no state, so that two cores can hold 1,250."""
    node = settings.node
    broker = Broker(settings.broker, settings, node)
    status = NodeStatus(node, online=True)

    async def announce():
        await broker.publish(Message(f"msprof/status/{node}", msgspec.json.encode(status), retained=True))

    async def stay_alive(channel):
        while True:
            channel.writer.write(encode(Ping()))
            await announce()
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def obey(channel, messages):
        async for message in messages:
            command = parse_command(read_payload(message.payload), "2020")
            name = command.capture
            await broker.publish(
                Message(f"msprof/reply/{node}", msgspec.json.encode(Reply(command.id, node, name)))
            )
            if command.type.begins:
                opening = Open(name, node, as_passed_on(command, node), drain_seconds=float(settings.drain))
            channel.writer.write(encode(opening))
            if command.type.ends:
                channel.writer.write(encode(Close(name, node, 0, 0, 0)))
            status.captures[name] = CaptureState("running" if command.type.begins else "ended")
            await announce()

    async with (
        connect(settings.aggregator[0], settings, Hello(node, node)) as (channel, _),
        broker.session(["msprof/cmd/all"]) as messages,
    ):
        await asyncio.gather(stay_alive(channel), obey(channel, messages))


async def hold(kind, broker, data, folder, first, last):
    configure_logs()
    common, jobs = (
        {"broker": Address(broker), "aggregator": (Address(data),), "devices": frozenset(range(8))},
        [],
    )
    for number in range(int(first), int(last)):
        settings = AgentSettings(node=f"n{number}", state=Path(folder, f"n{number}"), **common)
        jobs.append(
            asyncio.ensure_future(
                {"agents": run_agent, "stand-ins": stand_in, "echoes": echo}[kind](settings)
            )
        )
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


@contextmanager
def starter(agents):
    """Gives a function that times one start."""
    with cluster() as rig:
        launch(rig.up(), "agents", agents)
        rig.await_nodes(*(f"n{n}" for n in range(agents)))
        names = (f"c{number}" for number in count())

        def start():
            name, began = next(names), time.perf_counter()
            assert len(rig.start(name).nodes) == agents
            seconds = time.perf_counter() - began
            rig.stop(name)
            time.sleep(2)
            return seconds

        yield rig, start


@contextmanager
def echoer(clients):
    """Gives a function that times one round trip to every client."""
    with cluster() as rig:
        rig.start_broker()
        launch(rig, "echoes", clients)
        with Operator(rig.broker) as operator:

            def round_trip():
                began = time.perf_counter()
                operator.publish("all", {})
                for _ in range(clients):
                    operator.replies.get(timeout=30)
                return time.perf_counter() - began

            yield round_trip


@contextmanager
def paused(rig, *names):
    """Stop these processes, or all, so that the agents' heartbeats do not count in a measurement."""
    processes = [rig.processes[name] for name in names or rig.processes]
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)
        time.sleep(0.5)


def costs_on(agents):
    """The aggregator's CPU seconds for a start, for one status and from a stop to its verdict."""
    with cluster() as rig:
        launch(rig.up(), "stand-ins", agents)
        wait_for(lambda: sum(node.online for node in rig.remote.nodes()) == agents, "the agents", 300)

        def cost_of(work):
            before = cpu_seconds(rig, "aggregator")
            work()
            return cpu_seconds(rig, "aggregator") - before

        def start():
            rig.remote.command(type="start", capture="c")

        def ask_for_statuses():
            for _ in range(STATUSES):
                rig.remote.status("c")

        starting = cost_of(start)
        wait_for(
            lambda: {node.state for node in rig.remote.status("c").nodes} == {"collecting"}, "openings", 300
        )
        stopping = cost_of(lambda: rig.stop("c"))
        states = Counter(node.state for node in rig.remote.status("c").nodes)
        assert states == {"idle": agents}, states
        with paused(rig, *(f"stand-ins{n}" for n in range(PROCESSES))):
            time.sleep(3)
            return starting, cost_of(ask_for_statuses) / STATUSES, stopping


def growth():
    for work, few, many in zip(
        ("start", "one status", "stop to verdict"), costs_on(FEW), costs_on(MANY), strict=True
    ):
        row(
            f"{work} on {MANY:,} simulated agents, the aggregator's CPU",
            f"{many * 1000:,.0f} ms",
            f"on {FEW}: {few * 1000:,.0f} ms",
            f"{many / few:.1f}x",
            "12x at most",
            many <= 12 * few,
        )


def run(_options):
    growth()
    with starter(64) as (_, start):
        few = median(start() for _ in range(REPEATS))
    row("start on 64 agents", f"{few * 1000:.0f} ms", target="1 s", met=few <= 1)
    starts, trips = [], []
    with echoer(512) as round_trip, starter(512) as (rig, start):
        for _ in range(REPEATS):
            with paused(rig):
                trips.append(round_trip())
            starts.append(start())
    ours, bare = median(starts), median(trips)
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
