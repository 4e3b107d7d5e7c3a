"""`stop` ends a capture and waits for its verdict."""

import click
import msgspec

from msprof_agent.cli import options
from msprof_agent.cli.output import PARTLY_DONE, say, show
from msprof_agent.protocol.codes import Code
from msprof_agent.protocol.requests import Receipts
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.remote import Remote
from msprof_agent.reports import status_text


@click.command("stop")
@click.argument("name")
@click.option("--devices", metavar="LIST", help="Stop only these, such as 0-3.")
@options.as_json
@options.with_server
def command(remote: Remote, name: str, devices: str | None, as_json: bool) -> int:
    """Stop a capture, wait until it can be queried, and print its verdict.

    \b
    Example:
      msprof-agent stop run1
    """
    receipts = remote.command(type="stop", capture=name, devIdList=devices)
    if receipts.running:
        show(as_json, receipts, status_text.receipts(receipts, "stopped"))
        return 0 if receipts.all_accepted else PARTLY_DONE
    return conclude(remote, name, receipts, "stopped", as_json)


def conclude(remote: Remote, name: str, receipts: Receipts, accepted: str, as_json: bool) -> int:
    """Show what the nodes said, then wait for the verdict."""
    if receipts.nodes and not as_json:
        say(status_text.receipts(receipts, accepted))
    status = remote.wait(name)
    show(as_json, msgspec.to_builtins(status) | {"receipts": receipts.nodes}, status_text.verdict(status))
    refused = any(receipt.code not in (None, Code.NONE) for receipt in receipts.nodes)
    return PARTLY_DONE if refused else exit_status(status)


def exit_status(status: CaptureStatus) -> int:
    return 0 if status.verdict in ("complete", "cut") else PARTLY_DONE
