"""`jobs` lists the watched jobs."""

import click

from msprof_agent.cli import options
from msprof_agent.cli.output import show
from msprof_agent.remote import Remote
from msprof_agent.reports.watch_text import job_lines


@click.command("jobs")
@options.as_json
@options.with_server
def command(remote: Remote, as_json: bool) -> None:
    """List the watched jobs: where each runs, and how fast against its own past.

    \b
    Example:
      msprof-agent jobs --server http://head:7879
    """
    jobs = remote.jobs()
    show(as_json, jobs, job_lines(jobs))
