"""`doctor` checks a daemon's set-up. The checks themselves are in `checks/`."""

from pathlib import Path
from typing import Any

import click

from msprof_agent.cli import options
from msprof_agent.cli.output import DONE, FAILED, show
from msprof_agent.errors import UsageError
from msprof_agent.settings import AgentSettings, AggregatorSettings, load

_OPERATORS_KEYS = ("token_file", "tls_ca", "store")
"""An operator's shell sets these variables for the command line, and the daemon does not see them."""


@click.command("doctor")
@options.config
@click.option(
    "--role",
    type=click.Choice(["agent", "aggregator"]),
    help="[default: aggregator if --config's name has that word, else agent]",
)
@click.option("--node", metavar="NAME")
@click.option("--state", metavar="DIR")
@click.option("--watch", metavar="DIR", multiple=True)
@click.option("--store", metavar="DIR")
@click.option("--broker", metavar="URL")
@click.option("--aggregator", metavar="H:P")
@click.option("--alive", is_flag=True, help="Only ask whether the aggregator of these settings answers.")
@options.as_json
def command(config: Path | None, role: str | None, alive: bool, as_json: bool, **flags: Any) -> int:
    """Check a daemon's settings and all that it depends on, and print each fix.

    It takes the daemon's own flags. Run it as the daemon's user.

    \b
    Example:
      msprof-agent doctor --config /etc/msprof-agent/agent.toml
    """
    from msprof_agent.cli.checks import examine
    from msprof_agent.cli.checks.results import CheckResult

    settings: AgentSettings | AggregatorSettings
    try:
        if (role or _guess_role(config, alive)) == "aggregator":
            settings = load(AggregatorSettings, config, flags, file_prevails_for=_OPERATORS_KEYS)
        else:
            settings = load(AgentSettings, config, flags, file_prevails_for=_OPERATORS_KEYS)
    except UsageError as error:
        failure = CheckResult("settings", "failed", str(error))
        show(as_json, [failure], [failure.line])
        return error.exit_status
    results = examine(settings, only_alive=alive)
    show(as_json, results, (result.line for result in results))
    if any(result.outcome == "failed" for result in results):
        return FAILED
    return DONE


def _guess_role(config: Path | None, alive: bool) -> str:
    if alive or (config and "aggregator" in config.name):
        return "aggregator"
    return "agent"
