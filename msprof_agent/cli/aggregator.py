"""`aggregator` runs the central daemon."""

from pathlib import Path
from typing import Any

import click

from msprof_agent.cli import options
from msprof_agent.settings import AggregatorSettings, load


@click.command("aggregator")
@options.config
@click.option("--store", metavar="DIR", help="Where captures are kept.")
@click.option("--broker", metavar="URL", help="[default: an embedded one on 127.0.0.1:1883]")
@click.option("--listen", metavar="H:P", help="The data port.  [default: 127.0.0.1:7878]")
@click.option("--http", metavar="H:P", help="The API and the web page.  [default: 127.0.0.1:7879]")
@click.option("--stall-after", metavar="DURATION", help="A standstill this long is a hang.  [default: 60s]")
def command(config: Path | None, **flags: Any) -> None:
    """Run the central daemon.

    \b
    Example:
      msprof-agent aggregator --store /data/msprof --broker mqtt://127.0.0.1:1883
    """
    settings = load(AggregatorSettings, config, flags)

    from msprof_agent.aggregator.daemon import run_aggregator
    from msprof_agent.service import run_service

    run_service(settings, run_aggregator(settings))
