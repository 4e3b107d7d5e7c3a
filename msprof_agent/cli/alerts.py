"""`alerts` lists the hangs and slowdowns of watched jobs."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.output import show
from msprof_agent.remote import Remote
from msprof_agent.reports.watch_text import alert_lines


@click.command("alerts")
@options.as_json
@options.with_server
def command(remote: Remote, as_json: bool) -> None:
    """List the hangs and slowdowns of watched jobs, newest first.

    \b
    Example:
      msprof-agent alerts --server http://head:7879
    """
    alerts = remote.alerts()
    show(as_json, alerts, alert_lines(alerts))
