"""Options that commands share, and the choice between an aggregator and a store."""

import pkgutil
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from click.core import ParameterSource

from msprof_agent.cli.output import progress
from msprof_agent.errors import UsageError
from msprof_agent.http_client import Unreachable
from msprof_agent.remote import DEFAULT_SERVER, Remote
from msprof_agent.settings import ENVIRONMENT_PREFIX, AggregatorSettings, load, read_secret
from msprof_agent.text import parse_duration, parse_size

if TYPE_CHECKING:
    from msprof_agent.local import LocalStore
    from msprof_agent.web.service import PageService

Holder: TypeAlias = "Remote | LocalStore"
Backend: TypeAlias = "Remote | PageService"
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
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (UsageError, ValueError) as error:
            self.fail(str(error), param, ctx)


DURATION = Parsed("duration", parse_duration)
SIZE = Parsed("size", parse_size)


def _variable(flag: str, **options: Any) -> Callable[[Function], Function]:
    return click.option(f"--{flag}", envvar=ENVIRONMENT_PREFIX + flag.upper().replace("-", "_"), **options)


def _server_options(function: Function) -> Function:
    function = _variable("tls-ca", type=PATH, metavar="FILE", help="The CA certificate, for https.")(function)
    function = _variable("token-file", type=PATH, metavar="FILE", help="Holds the HTTP token.")(function)
    return _variable("server", metavar="URL", help=f"The aggregator.  [default: {DEFAULT_SERVER}]")(function)


def _remote(server: str | None, token_file: Path | None, tls_ca: Path | None) -> Remote:
    return Remote(server or DEFAULT_SERVER, read_secret(token_file), tls_ca, progress)


def with_server(function: Function) -> Function:
    """The command gets a `Remote` as its first argument."""

    @wraps(function)
    def call(server: str | None, token_file: Path | None, tls_ca: Path | None, **rest: Any) -> Any:
        return function(_remote(server, token_file, tls_ca), **rest)

    return _server_options(call)


def with_holder(function: Function) -> Function:
    """The command gets an aggregator, or a store without the query engine, which is slow to load."""
    return _with_either(function, "msprof_agent.local:LocalStore")


def with_backend(function: Function) -> Function:
    """The command gets an aggregator, or a store that answers as one does."""
    return _with_either(function, "msprof_agent.web.service:PageService")


def _with_either(function: Function, local_class: str) -> Function:
    """Told neither `--server` nor `--store`, it tries the default of each in turn."""

    @wraps(function)
    def call(
        server: str | None, token_file: Path | None, tls_ca: Path | None, store: Path | None, **rest: Any
    ) -> Any:
        if _typed("server") and _typed("store"):
            raise UsageError("give --server or --store, not both")
        if server and not _typed("store"):
            return function(_remote(server, token_file, tls_ca), **rest)
        settings = load(AggregatorSettings, flags={"store": store})
        if store is None and _answers(remote := _remote(None, token_file, tls_ca), settings.store):
            return function(remote, **rest)
        from msprof_agent.logs import configure_logs

        configure_logs()
        return function(pkgutil.resolve_name(local_class)(settings, progress=progress), **rest)

    store_option = _variable("store", type=PATH, metavar="DIR", help="Use a store with no daemon.")
    return _server_options(store_option(call))


def _typed(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE


def _answers(remote: Remote, instead: Path) -> bool:
    try:
        remote.health()
    except Unreachable as error:
        if click.get_current_context().info_name != "import" and not instead.exists():
            raise Unreachable(f"{error}; or give --store") from None
        click.echo(f"no aggregator at {DEFAULT_SERVER}, so using the store {instead}", err=True)
        return False
    return True
