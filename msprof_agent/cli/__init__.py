"""The command line: a file for each command, and one place where errors become exit statuses."""

import atexit
import gc
import os
import sys
from importlib import import_module

import click

from msprof_agent import __version__
from msprof_agent.cli.output import progress
from msprof_agent.errors import Error
from msprof_agent.text import printable

_STEERING = ("demo", "start", "stop", "status", "nodes", "captures", "jobs", "alerts")
_ANALYSING = ("import", "report", "whatif", "diff", "query", "export", "inspect")
_MAINTAINING = ("resend", "rebuild", "delete", "agent", "aggregator", "doctor", "simulate")
COMMANDS = [*_STEERING, *_ANALYSING, *_MAINTAINING]

_EXTRA_OF_LIBRARY = {
    "adbc_driver_sqlite": "aggregator",
    "aiohttp": "aggregator",
    "amqtt": "aggregator",
    "duckdb": "aggregator",
    "numpy": "aggregator",
    "prometheus_client": "aggregator",
    "pyarrow": "aggregator",
    "distributed": "cluster",
}
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 500_000
"""At Python's own 700, a large cluster's many lasting objects are searched for cycles again and again."""


class _Commands(click.Group):
    """A command's module is imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = cmd_name.replace("import", "import_runs")  # A module cannot be named after a keyword.
        command: click.Command = import_module(f"{__name__}.{module}").command
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__)
def program() -> None:
    """Collect Ascend profiler records across a cluster, prove them whole, and name the slow rank.

    \b
    Example:
      msprof-agent start run1 --duration 30s --wait
    """


def main() -> None:
    # numpy's BLAS would start a thread for each core, and nothing here uses it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Collecting the libraries' objects on the way out would only take time.
    try:
        sys.exit(program.main(prog_name="msprof-agent", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "msprof-agent"
        _fail(f"{' '.join(error.format_message().split()).rstrip('.')}; see `{path} --help`", 2)
    except click.Abort:
        _fail("interrupted", _INTERRUPTED)
    except RuntimeError as error:
        if str(error) != "Query interrupted":
            raise
        # DuckDB reports Ctrl-C so. Its threads go on with the query, and an orderly exit would wait for them.
        progress("")
        click.echo("error: interrupted", err=True)
        os._exit(_INTERRUPTED)
    except Error as error:
        _fail(str(error), error.exit_status)
    except ModuleNotFoundError as error:
        if (extra := _EXTRA_OF_LIBRARY.get(str(error.name))) is None:
            raise
        _fail(f"this needs the extra '{extra}'; in the project's folder, run: pip install '.[{extra}]'", 1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}; check the path, its permissions and the free space", 1)


def _fail(message: str, status: int) -> None:
    progress("")
    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(status)
