"""Plays a job's programs against the clock, for all ranks of a stage at once.

A host launches ahead of its device, and waits for it only at the end of a step, where the program says so,
or when the device's queue is full. An operation starts once it is launched and its stream is free. Streams
wait for each other through events, and ranks through collectives and transfers.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from msprof_agent.arrays import NONE, Array
from msprof_agent.simulate.events import (
    COMPUTE_STREAM,
    FOR_EVER,
    HORIZON,
    LAUNCH_LATENCY_NS,
    Activity,
    Operation,
    Task,
)
from msprof_agent.simulate.groups import Topology
from msprof_agent.simulate.job import Job
from msprof_agent.simulate.network import Network
from msprof_agent.simulate.program import Await, Collect, Compute, HostWork, Program, Synchronize, Transfer
from msprof_agent.simulate.shapes import ALL_REDUCE, program_for
from msprof_agent.simulate.workload import Draw, Workload, lasting_paces

FIRST_STEP_NS = 1e6
QUEUE_DEPTH = 1024
"""A host is at most this many operations ahead of its device."""
EVENT_LAUNCH_NS = 4_000
EVENT_NS = 500
GAP_NS = 2_000
"""A stream rests this long before a kernel. A collective takes as long to set up, and again to end."""
STEP_MARGIN_NS = 10_000
"""The host spends this long at each end of a step."""


class Player:
    """Plays one step after another."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.topology = Topology(job)
        self._stages = [_Stage(job, number, self.topology.pipeline_hashes) for number in range(job.stages)]
        self._random = np.random.default_rng(job.seed)
        self.now = FIRST_STEP_NS
        """The time of the last thing that has happened."""

    def steps(self) -> Iterator[tuple[int, list[list[Operation]]]]:
        """Yield each step's number, and each stage's operations in it."""
        for step in range(-self._job.warmup_steps, self._job.steps):
            operations = self._play(step)
            for stage in operations:
                times = np.array([[operation.launch, operation.end] for operation in stage])
                self.now = float(times.max(initial=self.now, where=times < HORIZON))
            yield step, operations

    def _play(self, step: int) -> list[list[Operation]]:
        """Run each stage up to its next transfer, and then the transfers whose two sides are there."""
        network = Network(self._job, step, self._random)
        running = [
            stage.run(program_for(Workload(self._job, stage.number, groups, step)), step, network)
            for stage, groups in zip(self._stages, self.topology.stages, strict=True)
        ]
        blocked = [next(stage, None) for stage in running]
        while any(blocked):
            sender, send = next(_ready_sends(blocked))
            self._transfer(network, sender, send)
            for number in (sender, send.peer_stage):
                blocked[number] = next(running[number], None)
        return [stage.operations for stage in self._stages]

    def _transfer(self, network: Network, sender: int, send: Transfer) -> None:
        sending = self._stages[sender]
        receiving = self._stages[send.peer_stage]
        offered = sending.operations[-1].start + GAP_NS
        asked = receiving.operations[-1].start + GAP_NS
        tasks = network.transfer((sender, send.peer_stage), send.bytes, offered, asked)
        for stage, own in zip((sending, receiving), tasks, strict=True):
            stage.complete(own, own[-1].end)


def _ready_sends(blocked: list[Transfer | None]) -> Iterator[tuple[int, Transfer]]:
    """Yield each stage that waits to send to one that waits to receive from it, with that send."""
    for stage, transfer in enumerate(blocked):
        if transfer and transfer.sends:
            other = blocked[transfer.peer_stage]
            if other and not other.sends and other.peer_stage == stage:
                yield stage, transfer


class _Stage:
    """The clocks of one stage's hosts and streams."""

    def __init__(self, job: Job, number: int, pipeline_hashes: Array) -> None:
        self._job = job
        self.number = number
        self._pipeline_hashes = pipeline_hashes
        self._ranks = number * job.stage_size + np.arange(job.stage_size)
        self._host_pace = lasting_paces(job, Draw.HOSTS)[self._ranks]
        self._host: Array = np.full(job.stage_size, FIRST_STEP_NS)
        self._stream_free: dict[int, Array] = {COMPUTE_STREAM: self._host}
        self._queue: deque[Operation] = deque(maxlen=QUEUE_DEPTH)
        self._step = 0
        self.operations: list[Operation] = []

    def run(self, program: Program, step: int, network: Network) -> Iterator[Transfer]:
        """Play a step. At each transfer this pauses, until the player has called `complete`."""
        self._step = step
        self.operations = []
        self._queue.clear()
        began = self._host
        self._host = began + STEP_MARGIN_NS
        self._hang()
        if self._job.modes.graph:
            program = _as_graph(program)
        finished: dict[Collect, Array] = {}
        for instruction in program:
            match instruction:
                case Compute(name, ns, activity):
                    self._launch(activity, name, COMPUTE_STREAM, ns)
                case Collect() if instruction.groups.size > 1:
                    finished[instruction] = self._collect(instruction, network)
                case Await(collective) if collective in finished:
                    self._wait_for_event(COMPUTE_STREAM, finished[collective])
                case Transfer():
                    yield from self._transfer(instruction)
                case HostWork():
                    self._work_on_host(instruction)
                case Synchronize():
                    self._synchronize()
        self._synchronize()
        self._host = self._host + STEP_MARGIN_NS
        self._note_on_host(Activity.STEP, "ProfilerStep", began)

    def complete(self, tasks: list[Task], left: Array) -> None:
        """End the collective or transfer that was launched last."""
        operation = self.operations[-1]
        operation.tasks = tasks
        operation.end = left + GAP_NS
        self._stream_free[operation.stream] = operation.end

    def _hang(self) -> None:
        """In the last step, stop the hung rank's host or its device for ever."""
        job = self._job
        if self._step < job.steps - 1:
            return
        stuck = np.where(self._ranks == job.hung_rank, FOR_EVER, 0)
        if job.hangs_on_device:
            self._stream_free[COMPUTE_STREAM] = self._stream_free[COMPUTE_STREAM] + stuck
        else:
            self._host = self._host + stuck

    def _collect(self, collect: Collect, network: Network) -> Array:
        """Launch a collective, and say when the event behind it fires."""
        operation = self._communicate(Activity.COLLECTIVE, collect.name, collect.stream)
        operation.group = collect.groups.hashes
        operation.place = collect.groups.place
        operation.members = collect.groups.size
        operation.bytes = collect.bytes
        operation.fusable = collect.groups.role == "tp" and collect.name == ALL_REDUCE
        self.complete(*network.collective(collect, operation.start + GAP_NS))
        if collect.stream == COMPUTE_STREAM:
            return operation.end
        return self._record_event(collect.stream)

    def _transfer(self, transfer: Transfer) -> Iterator[Transfer]:
        name = "hcom_send_" if transfer.sends else "hcom_receive_"
        operation = self._communicate(Activity.POINT_TO_POINT, name, transfer.stream)
        operation.group = self._pipeline_hashes
        operation.place = self.number
        operation.members = self._job.stages
        operation.bytes = transfer.bytes
        yield transfer
        if transfer.stream != COMPUTE_STREAM:
            self._wait_for_event(COMPUTE_STREAM, self._record_event(transfer.stream))

    def _communicate(self, activity: Activity, name: str, stream: int) -> Operation:
        """Launch a collective or a transfer behind the kernels so far. `complete` gives it its end."""
        if stream != COMPUTE_STREAM:
            self._wait_for_event(stream, self._record_event(COMPUTE_STREAM))
        return self._launch(activity, name, stream, ns=0)

    def _record_event(self, stream: int) -> Array:
        return self._launch(Activity.EVENT_RECORD, "EVENT_RECORD", stream, EVENT_NS).end

    def _wait_for_event(self, stream: int, fired: Array) -> None:
        wait = self._launch(Activity.EVENT_WAIT, "EVENT_WAIT", stream, EVENT_NS)
        wait.end = np.maximum(wait.end, fired)
        self._stream_free[stream] = wait.end

    def _launch(self, activity: Activity, name: str, stream: int, ns: Array | int) -> Operation:
        """Add an operation that runs for `ns`, once the host has launched it and its stream is free."""
        launch = self._host
        if not self._job.modes.graph:
            if len(self._queue) == QUEUE_DEPTH:
                launch = np.maximum(launch, self._queue[0].end)
            is_event = activity in (Activity.EVENT_RECORD, Activity.EVENT_WAIT)
            launch_ns = EVENT_LAUNCH_NS if is_event else self._job.launch_ns
            self._host = launch + self._host_pace * launch_ns
        start = np.maximum(launch + LAUNCH_LATENCY_NS, self._stream_free.get(stream, 0) + GAP_NS)
        operation = Operation(activity, name, self._step, stream, launch, start, start + ns)
        self._stream_free[stream] = operation.end
        self._queue.append(operation)
        self.operations.append(operation)
        return operation

    def _work_on_host(self, work: HostWork) -> None:
        began = self._host
        if work.after_device:
            device_done = np.maximum(began, self._stream_free[COMPUTE_STREAM])
            self._host = np.where(work.ns > 0, device_done, began)
        self._host = self._host + work.ns
        self._note_on_host(Activity.HOST_WORK, work.name, began)

    def _synchronize(self) -> None:
        began = self._host
        self._host = np.maximum(began, self._stream_free[COMPUTE_STREAM])
        self._note_on_host(Activity.HOST_WORK, "aten::item", began)

    def _note_on_host(self, activity: Activity, name: str, began: Array) -> None:
        self.operations.append(Operation(activity, name, self._step, NONE, began, began, self._host))


def _as_graph(program: Program) -> Program:
    """Move all of the host's work to the front. A graph is launched whole, with no waits in between."""
    on_host: Program = [instruction for instruction in program if isinstance(instruction, HostWork)]
    on_device = [
        instruction for instruction in program if not isinstance(instruction, HostWork | Synchronize)
    ]
    return on_host + on_device
