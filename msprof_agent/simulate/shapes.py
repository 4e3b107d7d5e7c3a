"""What each kind of training job does in one step of one stage."""

from collections.abc import Callable

from msprof_agent.simulate.job import Shape
from msprof_agent.simulate.program import (
    DATA_STREAM,
    GATHER_STREAM,
    INNER_STREAM,
    PIPELINE_STREAM,
    Await,
    Collect,
    Program,
    Synchronize,
    Transfer,
)
from msprof_agent.simulate.workload import Workload

FORWARD = {"MatMul": 0.45, "FlashAttention": 0.3, "LayerNorm": 0.15, "Add": 0.1}
BACKWARD = {"MatMulGrad": 0.45, "FlashAttentionGrad": 0.35, "LayerNormGrad": 0.12, "AddN": 0.08}
FORWARD_SHARE = 1 / 3
BACKWARD_SHARE = 2 / 3
EXPERT_SHARE = 0.5
"""The share of a layer's time that its experts take, in a mixture of experts."""
ENDS_SHARE = 0.1
"""The embedding and the loss each take this share of a layer's time, and so does the optimizer by layer."""

# Sizes in units of `Job.message_bytes`.
ACTIVATIONS = 2
PARAMETERS = 2
BUCKET = 5
GRADIENTS = 8

ALL_REDUCE = "hcom_allReduce_"


def program_for(work: Workload) -> Program:
    """Return one step of the job's shape."""
    return work.load_data() + work.with_pauses(_SHAPES[work.job.shape](work))


def _tensor(work: Workload) -> Program:
    """Nothing overlaps: each layer ends in an all-reduce inside the node, and the step in one across."""
    job = work.job
    program: Program = []
    if work.stage > 0:
        program.append(Transfer(work.stage - 1, sends=False, bytes=ACTIVATIONS * job.message_bytes))
    for _ in range(job.layers):
        program += work.layer(FORWARD, share=1)
        program.append(Collect(ALL_REDUCE, work.groups.inner, job.message_bytes))
    if work.stage < job.stages - 1:
        program.append(Transfer(work.stage + 1, sends=True, bytes=ACTIVATIONS * job.message_bytes))
    program.append(Collect(ALL_REDUCE, work.groups.data, GRADIENTS * job.message_bytes))
    return program


def _ddp(work: Workload) -> Program:
    """Each layer's gradients are all-reduced while the backward pass goes on."""
    program = _single_kernel(work, "Embedding")
    for _ in range(work.job.layers):
        program += work.layer(FORWARD, FORWARD_SHARE)
    program += _single_kernel(work, "CrossEntropyLoss")
    buckets = [_bucket(work) for _ in range(work.job.layers)]
    for bucket in buckets:
        program += [*work.layer(BACKWARD, BACKWARD_SHARE), bucket]
    return program + _optimize(work, buckets)


def _fsdp(work: Workload) -> Program:
    """Parameters are gathered one layer ahead in both passes, and gradients scattered one layer behind."""
    job = work.job
    size = PARAMETERS * job.message_bytes
    gathers = [
        Collect("hcom_allGather_", work.groups.data, size, GATHER_STREAM) for _ in range(2 * job.layers)
    ]
    scatters = [_bucket(work, "hcom_reduceScatter_") for _ in range(job.layers)]
    program: Program = [gathers[0], *_single_kernel(work, "Embedding")]
    for number, gather in enumerate(gathers):
        program += [Await(gather), *gathers[number + 1 : number + 2]]
        if number == job.layers:
            program += _single_kernel(work, "CrossEntropyLoss")
        if number < job.layers:
            program += work.layer(FORWARD, FORWARD_SHARE)
        else:
            program += [*work.layer(BACKWARD, BACKWARD_SHARE), scatters[number - job.layers]]
    return program + _optimize(work, scatters)


def _pipeline(work: Workload) -> Program:
    """The 1F1B schedule: a stage fills the pipeline, then alternates forward and backward, then drains it.

    Where two stages both send, the activations go first and the gradients second.
    """
    job = work.job
    ahead = min(job.stages - 1 - work.stage, job.micro_batches)
    program = _transfer(work, -1, sends=False)
    for turn in range(job.micro_batches + ahead):
        if turn < job.micro_batches:
            program += _pass(work, turn, forward=True) + _transfer(work, +1, sends=True)
        if turn >= ahead:
            program += _transfer(work, +1, sends=False) + _pass(work, turn - ahead, forward=False)
        if turn + 1 < job.micro_batches:
            program += _transfer(work, -1, sends=False)
        if turn >= ahead:
            program += _transfer(work, -1, sends=True)
    gradients = Collect(ALL_REDUCE, work.groups.data, GRADIENTS * job.message_bytes, DATA_STREAM)
    return [*program, gradients, *_optimize(work, [gradients])]


def _moe(work: Workload) -> Program:
    """Each layer sends tokens to their experts and back, and its gradients are all-reduced as in DDP."""
    job = work.job
    loads = [work.expert_load() for _ in range(job.layers)]
    buckets = [_bucket(work) for _ in range(job.layers)]

    def experts(layer: int, kernel: str, share: float) -> Program:
        tokens = (job.message_bytes * loads[layer]).astype(int)
        dispatch = Collect("hcom_alltoallv_", work.groups.inner, tokens, INNER_STREAM)
        combine = Collect("hcom_alltoallv_", work.groups.inner, job.message_bytes, INNER_STREAM)
        compute = work.kernel(kernel, job.layer_ns * share * EXPERT_SHARE * loads[layer])
        return [dispatch, Await(dispatch), compute, combine, Await(combine)]

    program = _single_kernel(work, "Embedding")
    for layer in range(job.layers):
        program += work.layer(FORWARD, FORWARD_SHARE * (1 - EXPERT_SHARE))
        # The host needs the router's token counts to size the all-to-all.
        program.append(Synchronize())
        program += experts(layer, "GroupedMatmul", FORWARD_SHARE)
    program += _single_kernel(work, "CrossEntropyLoss")
    for layer in reversed(range(job.layers)):
        program += experts(layer, "GroupedMatmulGrad", BACKWARD_SHARE)
        program += [*work.layer(BACKWARD, BACKWARD_SHARE * (1 - EXPERT_SHARE)), buckets[layer]]
    return program + _optimize(work, buckets)


def _pass(work: Workload, micro_batch: int, *, forward: bool) -> Program:
    """Return one micro-batch's way through a stage's layers. Each ends in a tensor-parallel all-reduce."""
    program: Program = []
    for _ in range(work.job.layers):
        if forward:
            program += work.layer(FORWARD, FORWARD_SHARE, micro_batch)
        else:
            program += work.layer(BACKWARD, BACKWARD_SHARE, micro_batch)
        reduction = Collect(ALL_REDUCE, work.groups.inner, work.job.message_bytes, INNER_STREAM)
        program += [reduction, Await(reduction)]
    return program


def _transfer(work: Workload, direction: int, *, sends: bool) -> Program:
    """Return a transfer with the next stage (+1) or the one before (-1), if there is such a stage."""
    peer = work.stage + direction
    if not 0 <= peer < work.job.stages:
        return []
    return [Transfer(peer, sends, ACTIVATIONS * work.job.message_bytes, PIPELINE_STREAM)]


def _bucket(work: Workload, name: str = ALL_REDUCE) -> Collect:
    """Return the reduction of one layer's gradients."""
    return Collect(name, work.groups.data, BUCKET * work.job.message_bytes, DATA_STREAM)


def _single_kernel(work: Workload, name: str) -> Program:
    return [work.kernel(name, work.job.layer_ns * ENDS_SHARE)]


def _optimize(work: Workload, reductions: list[Collect]) -> Program:
    optimizer = work.kernel("ApplyAdamW", work.job.layer_ns * ENDS_SHARE * work.job.layers)
    return [*map(Await, reductions), optimizer]


_SHAPES: dict[Shape, Callable[[Workload], Program]] = {
    "tensor": _tensor,
    "ddp": _ddp,
    "fsdp": _fsdp,
    "pipeline": _pipeline,
    "moe": _moe,
}
