"""Which Parquet files make up a node's tables. It is replaced atomically, so a reader sees one state."""

import msgspec

from msprof_agent.protocol.ledger import Summary
from msprof_agent.readers.raw.progress import DECODER_VERSION, RunInfo, RunProgress


class Stamp(msgspec.Struct, frozen=True):
    """The state of the mirror that tables were made from."""

    bytes: int = 0
    repairs: int = 0
    closed: bool = False

    @classmethod
    def of(cls, summary: Summary) -> "Stamp":
        return cls(summary.total.bytes, summary.repairs, summary.closed)

    def leads_to(self, later: "Stamp") -> bool:
        """Whether the mirror has only grown since, so that decoding can resume."""
        return self == later or (not self.closed and self.repairs == later.repairs)


class Part(msgspec.Struct):
    table: str
    file: str
    rows: int = 0
    size: int = 0
    level: int = 0
    """How many merges made it."""
    provisional_for: list[str] = []
    """The runs whose next pass replaces it; none if its rows are settled."""


class Manifest(msgspec.Struct):
    decoder: int = DECODER_VERSION
    stamp: Stamp = Stamp()
    parts: list[Part] = []
    runs: dict[str, RunInfo] = {}


def is_current(manifest: Manifest | None, summary: Summary) -> bool:
    return manifest.stamp == Stamp.of(summary) if manifest else not summary.total.bytes


class DecoderState(Manifest):
    """The manifest, with what only the next pass needs."""

    progress: dict[str, RunProgress] = {}
    retired: dict[str, float] = {}
    """Files that are no longer listed, and since when. A running query may still read them."""
