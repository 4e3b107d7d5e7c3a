"""How one command for some nodes is put on the broker."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msprof_agent.protocol.names import EVERY_NODE
from msprof_agent.protocol.plan import Plan

Fields = dict[str, Any]


@dataclass(frozen=True)
class Order:
    """A command, and the nodes that must obey it.

    Every agent of a start is sent the whole list. By it, an agent tells its own runs and logs from those that
    other nodes write to shared storage.
    """

    fields: Fields
    nodes: list[str]
    """They are sorted."""
    is_for_everyone: bool = False
    """Whether any node that hears it may obey, so that it needs no list."""
    fields_by_node: Mapping[str, Fields] = field(default_factory=dict)
    """What single nodes are told besides."""

    @classmethod
    def to_start(cls, plan: Plan) -> "Order":
        return cls(plan.sent_request(), plan.nodes, fields_by_node=plan.fields_by_node)

    def fields_for(self, node: str) -> Fields:
        """Return the command as it is sent to one node alone."""
        return self.fields_by_node.get(node, {}) | self.fields | {"nodes": self.nodes}

    def messages(self) -> Iterator[tuple[str, Fields]]:
        """Yield what to publish, each with the last level of its topic. One message serves all if it can."""
        if self.fields_by_node or len(self.nodes) == 1:
            yield from ((node, self.fields_for(node)) for node in self.nodes)
        elif self.is_for_everyone:
            yield EVERY_NODE, self.fields
        else:
            yield EVERY_NODE, self.fields | {"nodes": self.nodes}
