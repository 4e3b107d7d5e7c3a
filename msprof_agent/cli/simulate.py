"""`simulate` writes the records of a made-up job. Its flags set the fields of `Job`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.output import progress, show
from msprof_agent.errors import UsageError
from msprof_agent.simulate.job import (
    MAX_DEVICES,
    SHAPES,
    HeavyStage,
    HotExperts,
    Job,
    Pauses,
    SlowLink,
    SlowLoader,
    SlowRank,
)
from msprof_agent.simulate.modes import MODES, parse_mode
from msprof_agent.text import count, parse_duration, parse_numbers, show_size

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_SOME = click.IntRange(1)
_NATURAL = click.IntRange(0)
_FACTOR = click.FloatRange(0.01, 100)
_SHARE = click.FloatRange(0, 1)
_LONGEST_SECONDS = 3600
"""Longer waits would soon add up to the time that stands for never."""
_MILLISECONDS = click.FloatRange(0, _LONGEST_SECONDS * 1000)


def _ns(milliseconds: str) -> int:
    return round(_MILLISECONDS(milliseconds) * 1e6)


def _parts(text: str, *defaults: str) -> list[str]:
    """Split at colons. The first part is needed, and the others have defaults."""
    first, *given = text.split(":")
    if len(given) > len(defaults):
        raise UsageError(f"{text!r} has too many colons")
    given += [""] * (len(defaults) - len(given))
    return [first, *(part or default for part, default in zip(given, defaults, strict=True))]


def _since(text: str) -> tuple[str, int]:
    """Split off `@STEP`."""
    fault, _, step = text.partition("@")
    return fault, _NATURAL(step or "0")


def _slow_ranks(text: str, *, host: bool = False) -> list[SlowRank]:
    fault, since = _since(text)
    ranks, factor, every = _parts(fault, "1.5", "1")
    return [SlowRank(rank, _FACTOR(factor), _SOME(every), host, since) for rank in parse_numbers(ranks)]


def _slow_hosts(text: str) -> list[SlowRank]:
    return _slow_ranks(text, host=True)


def _slow_loaders(text: str) -> list[SlowLoader]:
    fault, since = _since(text)
    ranks, milliseconds = _parts(fault, "5")
    return [SlowLoader(rank, _ns(milliseconds), since) for rank in parse_numbers(ranks)]


def _slow_link(text: str) -> SlowLink:
    fault, since = _since(text)
    ends, factor = _parts(fault, "0.5")
    if len(ranks := parse_numbers(ends.replace("-", ","))) != 2:
        raise UsageError("name two ranks, such as 2-3")
    return SlowLink((ranks[0], ranks[1]), _FACTOR(factor), since)


def _pauses(text: str) -> Pauses:
    chance, milliseconds = _parts(text, "20")
    return Pauses(_SHARE(chance), _ns(milliseconds))


def _heavy_stage(text: str) -> HeavyStage:
    stage, factor = _parts(text, "1.3")
    return HeavyStage(_NATURAL(stage), _FACTOR(factor))


def _hot_experts(text: str) -> HotExperts:
    ranks, factor = _parts(text, "2")
    return HotExperts(tuple(parse_numbers(ranks)), _FACTOR(factor))


def _parsed(
    flag: str, form: str, parse: Callable[[str], object], help: str, *name: str, **more: Any
) -> Decorator:
    return click.option(flag, *name, type=options.Parsed(form, parse), help=help, **more)


def _milliseconds(what: str, help: str) -> Decorator:
    return _parsed(f"--{what.replace('_', '-')}-ms", "MS", _ns, help, f"{what}_ns")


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
@click.option("--nodes", type=_SOME, default=2, show_default=True)
@click.option("--devices", type=click.IntRange(1, MAX_DEVICES), help="On each node.  [default: 8; aicpu: 16]")
@click.option("--tensor-parallel", type=_SOME, help="The size of groups inside a node.  [default: the node]")
@click.option(
    "--stages", type=_SOME, help="Of a pipeline.  [default: 1; the shape pipeline: one on each node]"
)
@click.option("--micro-batches", type=_SOME, help="In a step of the shape pipeline.  [default: 4]")
@click.option("--steps", type=_SOME, default=20, show_default=True)
@click.option("--layers", type=_SOME, help="In each stage.  [default: 4]")
@click.option("--kernels", type=_SOME, help="In each layer.  [default: 4]")
@_milliseconds("layer", "A layer's time.  [default: 4]")
@_milliseconds("launch", "The host's time for a launch; try 1 for a host-bound job.  [default: 0.015]")
@_milliseconds("loader", "Every rank's wait for a step's data.")
@_milliseconds("ai_cpu", "An operator on the AI CPU in each layer.")
@click.option("--message-size", "message_bytes", type=options.SIZE, help="Scales transfers.  [default: 4MiB]")
@click.option("--noise", type=_SHARE, help="The spread of a layer's time.  [default: 0.02]")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
@_parsed(
    "--slow-rank",
    "RANKS[:FACTOR[:EVERY]][@STEP]",
    _slow_ranks,
    "Such as 13, or 8-15:1.2 for a node, 13:2:5 for one step in five, or 13:2@10 from step 10.",
    "slow",
    multiple=True,
)
@_parsed("--slow-host", "RANKS[:FACTOR[:EVERY]][@STEP]", _slow_hosts, "The same, by its host.", multiple=True)
@_parsed("--slow-loader", "RANKS[:MS][@STEP]", _slow_loaders, "Its data comes late.", multiple=True)
@_parsed("--slow-link", "A-B[:FACTOR][@STEP]", _slow_link, "Such as 2-3:0.5.", "slow_links", multiple=True)
@_parsed("--pauses", "CHANCE[:MS]", _pauses, "Garbage collection on each rank and step, such as 0.05:20.")
@_parsed("--heavy-stage", "STAGE[:FACTOR]", _heavy_stage, "It has more work, such as 1:1.3.")
@_parsed("--hot-experts", "RANKS[:FACTOR]", _hot_experts, "They get more tokens, in the shape moe.")
@click.option("--sequence-spread", type=_SHARE, help="Sequence lengths vary by about this share.")
@click.option("--packed/--padded", default=True, help="With packed sequences only attention varies.")
@click.option("--hang", "hung_rank", type=_NATURAL, metavar="RANK", help="It stops before the last step.")
@click.option("--hangs-on-device", is_flag=True, help="The hung rank's device is stuck, and not its host.")
@click.option("--killed", is_flag=True, help="The profile is never stopped, so its end is lost.")
@click.option("--missing-rank", type=_NATURAL, metavar="RANK", multiple=True, help="It leaves no run.")
@_parsed("--clock-skew", "duration", parse_duration, "Between neighbouring nodes, such as 11s.", default="0")
@click.option("--warmup-steps", type=_NATURAL, help="Slow steps from before the profile's start.")
@click.option("--framework", is_flag=True, help="Also write torch_npu's steps, operators and memory.")
@click.option("--rank-files", type=click.Choice(["rank", "groups", "none"]), help="[default: rank]")
@click.option("--host-prefix", help="What host names begin with.  [default: node]")
@click.option("--group-prefix", help="Number the groups after this, such as torch_npu's group_name_.")
@click.option("--first-node", type=_NATURAL, help="For a second job on the cluster.  [default: 0]")
@click.option("--first-device", type=_NATURAL, help="For a second job on a node.  [default: 0]")
@click.option("--first-pid", type=click.IntRange(1, 2**22), help="[default: 1000]")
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
    slow: tuple[list[SlowRank], ...],
    slow_host: tuple[list[SlowRank], ...],
    slow_loader: tuple[list[SlowLoader], ...],
    missing_rank: tuple[int, ...],
    clock_skew: float,
    **fields: Any,
) -> Job:
    defaults: dict[str, Any] = {"devices": parse_mode(fields["mode"]).devices}
    if fields["shape"] == "pipeline":
        defaults["stages"] = fields["nodes"]
    given = {name: value for name, value in fields.items() if value is not None}
    return Job(
        slow_ranks=tuple(fault for faults in slow + slow_host for fault in faults),
        slow_loaders=tuple(fault for faults in slow_loader for fault in faults),
        missing_ranks=frozenset(missing_rank),
        clock_skew_ns=int(clock_skew * 1e9),
        **(defaults | given),
    )
