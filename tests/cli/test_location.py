"""How a command chooses between an aggregator and a store, and what it loads for that."""

import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.errors import UsageError
from msprof_agent.simulate.job import Job
from tests.support.stores import simulated

URL = "http://head.example:7879"
BOTH_VARIABLES = {"MSPROF_AGENT_SERVER": URL, "MSPROF_AGENT_STORE": "from-variable"}

LIST_MODULES_AFTER_A_COMMAND = """
import sys
from msprof_agent.cli import program
program.main(standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


@click.command()
@options.with_location
def returns_its_location(location):
    return location


def chosen(flags, variables):
    run = CliRunner().invoke
    return run(
        returns_its_location, flags, env=variables, standalone_mode=False, catch_exceptions=False
    ).return_value


def test_of_two_variables_the_server_counts():
    assert chosen([], BOTH_VARIABLES).server.url == URL


def test_a_typed_store_counts_for_more_than_the_variables():
    assert chosen(["--store", "typed"], BOTH_VARIABLES) == Location(None, Path("typed"))


def test_two_typed_places_are_refused():
    with pytest.raises(UsageError, match="not both"):
        chosen(["--store", "typed", "--server", URL], {})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("location"), Job(nodes=1, devices=2, steps=2))


@pytest.mark.parametrize(
    ("command", "unneeded"),
    [
        ("status", {"structlog", "numpy", "duckdb", "msprof_agent.remote"}),
        ("report", {"structlog", "msprof_agent.remote", "msprof_agent.web", "msprof_agent.reports.trace"}),
    ],
)
def test_a_command_on_a_decoded_store_loads_nothing_slow_that_it_does_not_need(store, command, unneeded):
    store.service.status(store.name)
    arguments = [
        sys.executable,
        "-c",
        LIST_MODULES_AFTER_A_COMMAND,
        command,
        store.name,
        "--store",
        store.root,
    ]
    loaded = set(subprocess.run(arguments, capture_output=True, text=True, check=True).stderr.split())
    assert "msprof_agent.local" in loaded
    assert not loaded & unneeded
