"""What the store holds of a node, stated directly, for the tests of the verdict."""

from msgspec.structs import replace

from msprof_agent.protocol.commands import Command, Type
from msprof_agent.protocol.entries import Open
from msprof_agent.protocol.ledger import Summary
from msprof_agent.protocol.status import Counts


def opening(drain_seconds=10, watched=(), **command):
    """Return an agent's opening of a capture, which by default lasts a minute."""
    start = Command(Type.START, **{"duration": 60, "switches": frozenset({"hccl"})} | command)
    return Open("c", "node", start, list(watched), drain_seconds)


def summary(node, size=10, **changes):
    """Return a node that has sent so many bytes in one file, and has closed the capture."""
    usual = Summary(
        node=node,
        opening=opening(),
        opened_at=0,
        progress_at=0,
        closed=True,
        round=0,
        repairs=0,
        sources=1,
        total=Counts(size),
        devices={},
        gaps=0,
        problems=[],
        unfinished=[],
        notes=[],
    )
    return replace(usual, **changes)
