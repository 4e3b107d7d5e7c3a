import click

from msprof_agent.cli import options
from msprof_agent.cli.output import show
from msprof_agent.reports import text


@click.command("rebuild")
@click.argument("name")
@options.as_json
@options.with_backend
def command(backend: options.Backend, name: str, as_json: bool) -> None:
    """Make a capture's tables again from its raw files.

    \b
    Example:
      msprof-agent rebuild run1
    """
    backend.rebuild(name)
    status = backend.status(name)
    show(as_json, status, ["Rebuilt the tables.", *text.verdict(status)])
