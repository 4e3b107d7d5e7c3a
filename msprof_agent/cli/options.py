"""The options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from msprof_agent.cli.location import Location, Server, default_location
from msprof_agent.errors import UsageError
from msprof_agent.settings import DEFAULT_SERVER, ENVIRONMENT_PREFIX
from msprof_agent.text import parse_duration, parse_size

Function = Callable[..., Any]

PATH = click.Path(path_type=Path)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
config = click.option(
    "--config", type=PATH, metavar="FILE", envvar=f"{ENVIRONMENT_PREFIX}CONFIG", help="A TOML settings file."
)


class Parsed(click.ParamType[Any]):
    """The type of an option whose text a function of ours reads."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value  # A default is already parsed.
        try:
            return self._parse(value)
        except (UsageError, ValueError) as error:
            self.fail(str(error), param, ctx)


DURATION = Parsed("duration", parse_duration)
SIZE = Parsed("size", parse_size)


def with_server(command: Function) -> Function:
    """Add the options that name an aggregator. The command gets a `Remote` as its first argument."""

    @wraps(command)
    def call(server: str | None, token_file: Path | None, tls_ca: Path | None, **rest: Any) -> Any:
        return command(Server(server, token_file, tls_ca).remote(), **rest)

    return _add_server_options(call)


def with_location(command: Function) -> Function:
    """Add the options that name an aggregator or a store. The command's first argument is a `Location`."""

    @wraps(command)
    def call(
        server: str | None, token_file: Path | None, tls_ca: Path | None, store: Path | None, **rest: Any
    ) -> Any:
        return command(_location(Server(server, token_file, tls_ca), store), **rest)

    store = _option_or_variable("store", type=PATH, metavar="DIR", help="Use a store with no daemon.")
    return _add_server_options(store(call))


def _location(server: Server, store: Path | None) -> Location:
    """Choose the server or the store. A flag overrides a variable, and of two variables the server wins."""
    if _is_typed("server") and _is_typed("store"):
        raise UsageError("give --server or --store, not both")
    if server.url and not _is_typed("store"):
        return Location(server, None)
    if store is not None:
        return Location(None, store)
    return default_location(server, may_create_store=click.get_current_context().info_name == "import")


def _is_typed(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE


def _add_server_options(command: Function) -> Function:
    server = _option_or_variable(
        "server", metavar="URL", help=f"The aggregator.  [default: {DEFAULT_SERVER}]"
    )
    token_file = _option_or_variable("token-file", type=PATH, metavar="FILE", help="Holds the HTTP token.")
    tls_ca = _option_or_variable("tls-ca", type=PATH, metavar="FILE", help="The CA certificate, for https.")
    return server(token_file(tls_ca(command)))


def _option_or_variable(flag: str, **attributes: Any) -> Callable[[Function], Function]:
    variable = ENVIRONMENT_PREFIX + flag.upper().replace("-", "_")
    return click.option(f"--{flag}", envvar=variable, **attributes)
