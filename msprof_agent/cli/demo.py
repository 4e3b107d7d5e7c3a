"""`demo` runs a whole cluster on this machine, and captures a simulated job on it."""

import click

from msprof_agent.cli import options


@click.command("demo")
@click.option("--keep", is_flag=True, help="Leave it running until Ctrl-C, and print the web page's address.")
@options.as_json
def command(keep: bool, as_json: bool) -> None:
    """Capture a simulated job of two A3 nodes on this machine, find its slow rank, and see a hang named.

    A broker, an aggregator and two agents run as real processes on loopback, in a temporary folder.

    \b
    Example:
      msprof-agent demo --keep
    """
    # This needs the aggregator's libraries, and `msprof-agent --help` must work without them.
    from msprof_agent.cli.demo_run import run_demo

    run_demo(keep=keep, as_json=as_json)
