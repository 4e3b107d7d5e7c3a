"""One state of one node's tables, and where their files lie."""

import os
from dataclasses import dataclass

from msprof_agent.model.reduced import REDUCTIONS
from msprof_agent.protocol.ledger import Summary
from msprof_agent.store.layout import Store
from msprof_agent.store.manifest import Manifest, Part
from msprof_agent.store.node_folder import NodeFolder


@dataclass(frozen=True)
class NodeTables:
    """A node's manifest as it was read. Its files stay for a while after a later one has replaced it."""

    capture: str
    folder: NodeFolder
    summary: Summary
    manifest: Manifest

    @property
    def name(self) -> str:
        return self.summary.node

    @property
    def model_id(self) -> int | None:
        """The model that the capture's start subscribed to, if any."""
        return self.summary.opening.command.model_id if self.summary.opening else None

    @property
    def is_reduced(self) -> bool:
        return any(part.table == REDUCTIONS.name for part in self.manifest.parts)

    def paths(self) -> list[tuple[Part, str]]:
        """Return each part with the path of its file."""
        folder = os.fspath(self.folder.tables)
        return [(part, f"{folder}/{part.file}") for part in self.manifest.parts]


def read_node_tables(store: Store, capture: str) -> list[NodeTables]:
    """Return the present state of each of a capture's nodes that has tables."""
    store.require(capture)
    return [
        NodeTables(capture, folder, summary, manifest)
        for folder, summary in store.nodes(capture).values()
        if (manifest := folder.manifest())
    ]
