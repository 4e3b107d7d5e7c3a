"""How `start --wait`, `stop` and `resend` end: with the capture's verdict, and an exit status to match."""

import msgspec

from msprof_agent.cli.output import DONE, PARTLY_DONE, say, show
from msprof_agent.protocol.codes import Code
from msprof_agent.protocol.requests import Receipts
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.remote import Remote
from msprof_agent.reports import status_text


def conclude(remote: Remote, name: str, receipts: Receipts, word_for_accepted: str, as_json: bool) -> int:
    """Print what the nodes answered, wait for the verdict and print it, and return the exit status."""
    if receipts.nodes and not as_json:
        say(status_text.receipts(receipts, word_for_accepted))
    status = remote.wait(name)
    show(as_json, msgspec.to_builtins(status) | {"receipts": receipts.nodes}, status_text.verdict(status))
    if any(receipt.code not in (None, Code.NONE) for receipt in receipts.nodes):
        return PARTLY_DONE
    return exit_status_of_verdict(status)


def exit_status_of_verdict(status: CaptureStatus) -> int:
    if status.verdict in ("complete", "cut"):
        return DONE
    return PARTLY_DONE


def exit_status_of_receipts(receipts: Receipts) -> int:
    if receipts.all_accepted:
        return DONE
    return PARTLY_DONE
