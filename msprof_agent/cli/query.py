"""`query` runs SQL over a capture."""

import click
import msgspec

from msprof_agent import text
from msprof_agent.cli import options
from msprof_agent.cli.location import Location
from msprof_agent.cli.output import progress, say, say_json
from msprof_agent.errors import UsageError
from msprof_agent.protocol.requests import Query


@click.command("query")
@click.argument("name")
@click.argument("sql")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a header row.")
@options.as_json
@options.with_location
def command(location: Location, name: str, sql: str, as_csv: bool, as_json: bool) -> None:
    """Run SQL over a capture's tables; SHOW TABLES lists them.

    \b
    Example:
      msprof-agent query run1 'SELECT rank, sum(wait_ns) FROM collectives GROUP BY rank'
    """
    if as_csv and as_json:
        raise UsageError("give --csv or --json, not both")
    service = location.capture_service()
    if as_csv:
        result = service.query(name, Query(sql, "csv"))
        progress("")
        click.echo(result, nl=False)
    elif as_json:
        say_json(service.query(name, Query(sql, "json")))
    else:
        cells = msgspec.json.decode(service.query(name, Query(sql, "table")))
        text_columns = [column for column, is_numeric in enumerate(cells["numeric"]) if not is_numeric]
        say(text.table(cells["columns"], cells["rows"], left=text_columns))
