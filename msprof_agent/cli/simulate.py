from pathlib import Path
from typing import Any

import click

from msprof_agent.cli import options
from msprof_agent.cli.output import progress, show
from msprof_agent.errors import UsageError
from msprof_agent.simulate.job import Job, SlowLink, SlowRank
from msprof_agent.text import count, parse_numbers, show_size

_SOME = click.IntRange(1)


def _factor(text: str) -> float:
    return float(click.FloatRange(0.01, 100)(text))


def _slow_rank(text: str) -> list[SlowRank]:
    ranks, _, rest = text.partition(":")
    factor, _, every = rest.partition(":")
    return [SlowRank(rank, _factor(factor or "1.5"), _SOME(every or "1")) for rank in parse_numbers(ranks)]


def _slow_link(text: str) -> SlowLink:
    ends, _, factor = text.partition(":")
    if len(ranks := parse_numbers(ends.replace("-", ","))) != 2:
        raise UsageError("name two ranks, such as 2-3")
    return SlowLink((ranks[0], ranks[1]), _factor(factor or "0.5"))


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
@click.option("--nodes", type=_SOME, default=2, show_default=True)
@click.option("--devices", type=click.IntRange(1, 64), default=8, show_default=True, help="On each node.")
@click.option("--tensor-parallel", type=_SOME, help="The size of groups inside a node.  [default: the node]")
@click.option("--stages", type=_SOME, default=1, show_default=True, help="Of a pipeline.")
@click.option("--steps", type=_SOME, default=20, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
@click.option("--format", type=click.Choice(["today", "2021"]), default="today", show_default=True)
@click.option("--live", is_flag=True, help="Write in real time, at about 50 steps a second.")
@click.option(
    "--slow-rank",
    "slow",
    type=options.Parsed("RANKS[:FACTOR[:EVERY]]", _slow_rank),
    multiple=True,
    help="Such as 13, or 8-15:1.2 for a node, or 13:2:5 for one step in five.",
)
@click.option(
    "--slow-link",
    "slow_links",
    type=options.Parsed("A-B[:FACTOR]", _slow_link),
    multiple=True,
    help="Such as 2-3:0.5.",
)
@click.option(
    "--hang", "hung_rank", type=click.IntRange(0), metavar="RANK", help="It stops before the last step."
)
@click.option(
    "--missing-rank",
    "missing",
    type=click.IntRange(0),
    metavar="RANK",
    multiple=True,
    help="It leaves no run.",
)
@click.option(
    "--clock-skew", type=options.DURATION, default=0.0, help="Between neighbouring nodes, such as 11s."
)
@options.as_json
def command(
    out: Path | None,
    sockets: tuple[Path, ...],
    live: bool,
    slow: tuple[list[SlowRank], ...],
    missing: tuple[int, ...],
    clock_skew: float,
    as_json: bool,
    **given: Any,
) -> None:
    """Write the records of a made-up training job, with faults if you like.

    \b
    Example:
      msprof-agent simulate --out ./prof --nodes 4 --slow-rank 13 --slow-link 2-3
    """
    from msprof_agent.simulate.run import simulate

    job = Job(
        slow_ranks=tuple(rank for ranks in slow for rank in ranks),
        missing_ranks=frozenset(missing),
        clock_skew_ns=int(clock_skew * 1e9),
        **{key: value for key, value in given.items() if value is not None},
    )
    if bool(out) == bool(sockets) or len(sockets) not in (0, job.nodes):
        raise UsageError("give --out, or else one --socket for each node")
    size = simulate(job, out or sockets, live=live, progress=progress)
    summary = f"Wrote {show_size(size)}: {count(job.steps, 'step')} of {count(job.ranks, 'rank')}"
    show(as_json, {"ranks": job.ranks, "steps": job.steps, "bytes": size}, [summary])
