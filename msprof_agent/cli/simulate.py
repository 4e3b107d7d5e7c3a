"""`simulate` writes the records of a made-up job. Its flags set the fields of `Job`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from msprof_agent.cli import fault_flags, options
from msprof_agent.cli.fault_flags import ONE_OR_MORE, SHARE, ZERO_OR_MORE
from msprof_agent.cli.output import progress, show
from msprof_agent.errors import UsageError
from msprof_agent.simulate.job import MAX_DEVICES, SHAPES, Job, SlowLoader, SlowRank
from msprof_agent.simulate.modes import MODES, parse_mode
from msprof_agent.text import count, show_size

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_HIGHEST_PID = 2**22
"""Linux gives no process a higher id."""


def _fault_option(
    *names: str, form: str, parse: Callable[[str], object], help: str, multiple: bool = False
) -> Decorator:
    return click.option(*names, type=options.Parsed(form, parse), help=help, multiple=multiple)


def _milliseconds_option(flag: str, field: str, help: str) -> Decorator:
    """Return an option that is typed in milliseconds, for a field in nanoseconds."""
    return click.option(flag, field, type=options.Parsed("MS", fault_flags.milliseconds_as_ns), help=help)


@click.command("simulate")
@click.option(
    "--out", type=options.PATH, metavar="DIR", help="Write each node's runs below DIR/node0, DIR/node1, ..."
)
@click.option(
    "--socket",
    "sockets",
    type=options.PATH,
    multiple=True,
    help="Or to an agent's socket; one for each node.",
)
@click.option("--live", is_flag=True, help="Write in real time, at about 50 steps a second.")
@click.option("--mode", default="host", show_default=True, help=f"Any of {', '.join(MODES)}, joined by +.")
@click.option("--format", type=click.Choice(["today", "2021"]), default="today", show_default=True)
@click.option("--shape", type=click.Choice(SHAPES, case_sensitive=False), default="tensor", show_default=True)
@click.option("--nodes", type=ONE_OR_MORE, default=2, show_default=True)
@click.option(
    "--devices",
    type=click.IntRange(1, MAX_DEVICES),
    help="The devices on each node.  [default: 8; aicpu: 16]",
)
@click.option(
    "--tensor-parallel", type=ONE_OR_MORE, help="The size of groups inside a node.  [default: the node]"
)
@click.option(
    "--stages",
    type=ONE_OR_MORE,
    help="The stages of a pipeline.  [default: 1; the shape pipeline: one on each node]",
)
@click.option(
    "--micro-batches", type=ONE_OR_MORE, help="The micro-batches in a pipeline's step.  [default: 4]"
)
@click.option("--steps", type=ONE_OR_MORE, default=20, show_default=True)
@click.option("--layers", type=ONE_OR_MORE, help="The layers in each stage.  [default: 4]")
@click.option("--kernels", type=ONE_OR_MORE, help="The kernels in each layer.  [default: 4]")
@_milliseconds_option("--layer-ms", "layer_ns", "A layer's time.  [default: 4]")
@_milliseconds_option(
    "--launch-ms", "launch_ns", "The host's time for a launch; try 1 for a host-bound job.  [default: 0.015]"
)
@_milliseconds_option("--loader-ms", "loader_ns", "Every rank's wait for a step's data.")
@_milliseconds_option("--ai-cpu-ms", "ai_cpu_ns", "An operator on the AI CPU in each layer.")
@click.option("--message-size", "message_bytes", type=options.SIZE, help="Scales transfers.  [default: 4MiB]")
@click.option("--noise", type=SHARE, help="The spread of a layer's time.  [default: 0.02]")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
@_fault_option(
    "--slow-rank",
    form="RANKS[:FACTOR[:EVERY]][@STEP]",
    parse=fault_flags.slow_ranks,
    help="These ranks compute slowly. Write 13, or 8-15:1.2 for a node, "
    "13:2:5 for one step in five, or 13:2@10 from step 10.",
    multiple=True,
)
@_fault_option(
    "--slow-host",
    form="RANKS[:FACTOR[:EVERY]][@STEP]",
    parse=fault_flags.slow_hosts,
    help="Like --slow-rank, but the host is slow and not the device.",
    multiple=True,
)
@_fault_option(
    "--slow-loader",
    form="RANKS[:MS][@STEP]",
    parse=fault_flags.slow_loaders,
    help="These ranks wait MS longer for each step's data.",
    multiple=True,
)
@_fault_option(
    "--slow-link",
    "slow_links",
    form="A-B[:FACTOR][@STEP]",
    parse=fault_flags.slow_link,
    help="The link between two ranks has less bandwidth, such as 2-3:0.5.",
    multiple=True,
)
@_fault_option(
    "--pauses",
    form="CHANCE[:MS]",
    parse=fault_flags.pauses,
    help="Garbage collection on each rank and step, such as 0.05:20.",
)
@_fault_option(
    "--heavy-stage",
    form="STAGE[:FACTOR]",
    parse=fault_flags.heavy_stage,
    help="This stage has more work, such as 1:1.3.",
)
@_fault_option(
    "--hot-experts",
    form="RANKS[:FACTOR]",
    parse=fault_flags.hot_experts,
    help="They get more tokens, in the shape moe.",
)
@click.option("--sequence-spread", type=SHARE, help="Sequence lengths vary by about this share.")
@click.option("--packed/--padded", default=True, help="With packed sequences only attention varies.")
@click.option("--hang", "hung_rank", type=ZERO_OR_MORE, metavar="RANK", help="It stops before the last step.")
@click.option("--hangs-on-device", is_flag=True, help="The hung rank's device is stuck, and not its host.")
@click.option("--killed", is_flag=True, help="The profile is never stopped, so its end is lost.")
@click.option("--missing-rank", type=ZERO_OR_MORE, metavar="RANK", multiple=True, help="It leaves no run.")
@click.option(
    "--clock-skew", type=options.DURATION, default="0", help="Between neighbouring nodes, such as 11s."
)
@click.option("--warmup-steps", type=ZERO_OR_MORE, help="Slow steps from before the profile's start.")
@click.option("--framework", is_flag=True, help="Also write torch_npu's steps, operators and memory.")
@click.option("--rank-files", type=click.Choice(["rank", "groups", "none"]), help="[default: rank]")
@click.option("--host-prefix", help="What host names begin with.  [default: node]")
@click.option("--group-prefix", help="Number the groups after this, such as torch_npu's group_name_.")
@click.option("--first-node", type=ZERO_OR_MORE, help="For a second job on the cluster.  [default: 0]")
@click.option("--first-device", type=ZERO_OR_MORE, help="For a second job on a node.  [default: 0]")
@click.option("--first-pid", type=click.IntRange(1, _HIGHEST_PID), help="[default: 1000]")
@click.option("--costs", is_flag=True, help="Play the job again without each fault, and print what it costs.")
@options.as_json
def command(
    out: Path | None, sockets: tuple[Path, ...], live: bool, costs: bool, as_json: bool, **flags: Any
) -> None:
    """Write the records of a made-up training job, with faults if you like.

    \b
    Examples:
      msprof-agent simulate --out ./prof --nodes 4 --slow-rank 13 --slow-link 2-3
      msprof-agent simulate --out ./a3 --mode expanded+aicpu --shape fsdp --slow-loader 5 --costs
    """
    from msprof_agent.simulate.costs import true_costs
    from msprof_agent.simulate.run import simulate

    job = _job(**flags)
    if bool(out) == bool(sockets) or len(sockets) not in (0, job.nodes):
        raise UsageError("give --out, or else one --socket for each node")
    size = simulate(job, out or sockets, live=live, progress=progress)
    result: dict[str, object] = {"ranks": job.ranks, "steps": job.steps, "bytes": size}
    lines = [f"Wrote {show_size(size)}: {count(job.steps, 'step')} of {count(job.ranks, 'rank')}"]
    if costs:
        faults = true_costs(job)
        result["faults"] = msgspec.to_builtins(faults)
        lines += [f"{fault.kind} {fault.ranks} costs {fault.cost_share:.1%} of the time" for fault in faults]
    show(as_json, result, lines)


def _job(
    slow_rank: tuple[list[SlowRank], ...],
    slow_host: tuple[list[SlowRank], ...],
    slow_loader: tuple[list[SlowLoader], ...],
    missing_rank: tuple[int, ...],
    clock_skew: float,
    **fields: Any,
) -> Job:
    """Return the job of these flags. Those that are not named here are fields of `Job` as they stand."""
    defaults: dict[str, Any] = {"devices": parse_mode(fields["mode"]).devices}
    if fields["shape"] == "pipeline":
        defaults["stages"] = fields["nodes"]
    given = {name: value for name, value in fields.items() if value is not None}
    return Job(
        slow_ranks=tuple(fault for faults in slow_rank + slow_host for fault in faults),
        slow_loaders=tuple(fault for faults in slow_loader for fault in faults),
        missing_ranks=frozenset(missing_rank),
        clock_skew_ns=int(clock_skew * 1e9),
        **(defaults | given),
    )
