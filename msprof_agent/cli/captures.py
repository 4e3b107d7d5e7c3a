import click

from msprof_agent.cli import options
from msprof_agent.cli.output import show
from msprof_agent.reports import text


@click.command("captures")
@options.as_json
@options.with_backend
def command(backend: options.Backend, as_json: bool) -> None:
    """List what is stored.

    \b
    Example:
      msprof-agent captures --store /data/msprof
    """
    captures = backend.captures()
    show(as_json, captures, text.captures(captures))
