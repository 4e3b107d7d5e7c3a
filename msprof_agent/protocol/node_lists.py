"""Which agents pass on the list of nodes that their start named.

The list tells the verdict whom to expect, even if the store is lost. But for every agent of a large cluster
to send it would cost the aggregator the square of the cluster's size.
"""

from msgspec.structs import replace

from msprof_agent.protocol.commands import Command

MOST_PASSING_ON = 32
"""At most this many agents pass the list on. They are spread over it, so that few share a rack."""


def as_passed_on(start: Command, node: str) -> Command:
    """Return a start as this node sends it with its data: with the list of nodes, or without."""
    nodes = start.nodes or ()
    stride = len(nodes) // MOST_PASSING_ON + 1
    if len(nodes) <= MOST_PASSING_ON or node in nodes[::stride]:
        return start
    return replace(start, nodes=None)
