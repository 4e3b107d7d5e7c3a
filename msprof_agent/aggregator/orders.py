"""How one command is put on the broker for many nodes, in bytes that grow no faster than the nodes do.

An agent passes on the list of nodes that its start named, so that the verdict knows whom to expect even if
the store is lost. To send every agent of a large cluster that list would cost the square of its size. So only
a few witnesses get it. An agent that hears a command twice knows it by its id, and obeys once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msprof_agent.protocol.names import EVERY_NODE
from msprof_agent.protocol.plan import Plan

Fields = dict[str, Any]

SHORT_LIST = 64
"""Up to this many nodes, every one is sent the list."""
WITNESSES = 8
"""Of more nodes, this many are sent it. They are spread over the list, so that few share a rack."""


@dataclass(frozen=True)
class Order:
    """A command, and the nodes that must obey it."""

    fields: Fields
    nodes: list[str]
    """They are sorted."""
    is_for_everyone: bool = False
    """Whether any other node that hears it may obey too."""
    fields_by_node: Mapping[str, Fields] = field(default_factory=dict)
    """What single nodes are told besides."""

    @classmethod
    def to_start(cls, plan: Plan) -> "Order":
        return cls(plan.sent_request(), plan.nodes, not plan.named, plan.fields_by_node)

    def fields_for(self, node: str) -> Fields:
        """Return the command as it is sent to one node alone."""
        fields = self.fields_by_node.get(node, {}) | self.fields
        if node in self._witnesses:
            fields["nodes"] = self.nodes
        return fields

    def messages(self) -> Iterator[tuple[str, Fields]]:
        """Yield what to publish, in order, each with the last level of its topic."""
        is_alike_for_many = len(self.nodes) > 1 and not self.fields_by_node
        if is_alike_for_many and self.is_for_everyone and self.fields["type"] == "stop":
            yield EVERY_NODE, self.fields
        elif is_alike_for_many and len(self.nodes) <= SHORT_LIST:
            yield EVERY_NODE, self.fields | {"nodes": self.nodes}
        elif is_alike_for_many and self.is_for_everyone:
            yield from ((node, self.fields_for(node)) for node in sorted(self._witnesses))
            yield EVERY_NODE, self.fields
        else:
            yield from ((node, self.fields_for(node)) for node in self.nodes)

    @cached_property
    def _witnesses(self) -> set[str]:
        if len(self.nodes) <= SHORT_LIST:
            return set(self.nodes)
        return {self.nodes[number * len(self.nodes) // WITNESSES] for number in range(WITNESSES)}
