"""What `doctor` examines for each daemon, in the order in which it is printed.

A check is a function with no arguments. It returns what it saw, or raises an error that names the fix.
"""

from collections.abc import Callable
from functools import partial

from msprof_agent.cli.checks import aggregator, broker, choices, folders
from msprof_agent.cli.checks.results import CheckResult, Unadvisable
from msprof_agent.errors import Error
from msprof_agent.logs import configure_logs
from msprof_agent.settings import AgentSettings, AggregatorSettings

Check = Callable[[], str]

_LEAST_FREE_BYTES = 10**9
"""A store with no `store_limit` should have this much room."""


def examine(settings: AgentSettings | AggregatorSettings, *, only_alive: bool) -> list[CheckResult]:
    """Run a daemon's checks. With `only_alive`, an aggregator is only asked whether it answers."""
    configure_logs(settings.log_level, settings.log_format)
    if isinstance(settings, AgentSettings):
        checks = _agent_checks(settings)
    elif only_alive:
        checks = {"aggregator": partial(aggregator.answers_http, settings)}
    else:
        checks = _aggregator_checks(settings)
    results = [_run(name, check) for name, check in checks.items()]
    return [CheckResult("settings", "ok", "they are valid"), *results]


def _run(name: str, check: Check) -> CheckResult:
    try:
        return CheckResult(name, "ok", check())
    except Unadvisable as warning:
        return CheckResult(name, "warning", str(warning))
    except (Error, OSError) as error:
        return CheckResult(name, "failed", str(error))


def _agent_checks(settings: AgentSettings) -> dict[str, Check]:
    checks: dict[str, Check] = {
        "state folder": partial(folders.is_ours, settings.state, "state"),
        "disk space": partial(folders.has_room, settings.state, settings.spool_limit, "spool_limit"),
    }
    for root in (*settings.watch, *settings.dumps.values()):
        checks[f"watch {root}"] = partial(folders.has_readable_runs, root)
    if settings.socket:
        checks["record socket"] = partial(folders.is_writable, settings.socket.parent)
    checks["broker"] = partial(broker.admits_agent, settings)
    for address in settings.aggregator:
        checks[f"aggregator {address}"] = partial(aggregator.admits_agent, settings, address)
        checks[f"clock against {address}"] = partial(aggregator.has_our_time, settings, address)
    checks["TLS"] = partial(choices.uses_tls, settings)
    checks["hook"] = partial(choices.has_hook, settings)
    return checks


def _aggregator_checks(settings: AggregatorSettings) -> dict[str, Check]:
    wanted_bytes = settings.store_limit or _LEAST_FREE_BYTES
    return {
        "store": partial(folders.is_ours, settings.store, "store"),
        "disk space": partial(folders.has_room, settings.store, wanted_bytes, "store_limit"),
        "TLS and tokens": partial(choices.guards_its_ports, settings),
        "broker": partial(broker.admits_aggregator, settings),
        "aggregator": partial(aggregator.answers_http, settings),
    }
