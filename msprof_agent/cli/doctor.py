from pathlib import Path
from typing import Any

import click

from msprof_agent.cli import options
from msprof_agent.cli.output import show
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
    from msprof_agent.cli import checks

    is_central = role == "aggregator" if role else alive or "aggregator" in (config.name if config else "")
    try:
        settings: AgentSettings | AggregatorSettings
        if is_central:
            settings = load(AggregatorSettings, config, flags, file_prevails_for=_OPERATORS_KEYS)
        else:
            settings = load(AgentSettings, config, flags, file_prevails_for=_OPERATORS_KEYS)
    except UsageError as error:
        show(as_json, [found := checks.Check("settings", "failed", str(error))], [found.line])
        return error.exit_status
    results = checks.examine(settings, only_alive=alive)
    show(as_json, results, (result.line for result in results))
    return int(any(result.outcome == "failed" for result in results))
