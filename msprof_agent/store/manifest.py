"""Which Parquet files make up a node's tables. It is replaced atomically, so a reader sees one state."""

import msgspec

from msprof_agent.model.runs import RunInfo
from msprof_agent.protocol.ledger import Summary
from msprof_agent.protocol.problems import Problem
from msprof_agent.readers.interface import DECODER_VERSION
from msprof_agent.readers.listed_files import FullSlices
from msprof_agent.readers.run_progress import RunProgress


class Stamp(msgspec.Struct, frozen=True):
    """The state of the mirror that tables were made from."""

    bytes: int = 0
    repairs: int = 0
    closed: bool = False

    @classmethod
    def of(cls, summary: Summary) -> "Stamp":
        return cls(summary.total.bytes, summary.repairs, summary.closed)

    def leads_to(self, later: "Stamp") -> bool:
        """Say whether the mirror has only grown since, so that decoding can resume."""
        return not self.closed and self.repairs == later.repairs


class Part(msgspec.Struct):
    """One Parquet file. It holds the rows of one run after another."""

    table: str
    file: str
    rows: int = 0
    size: int = 0
    level: int = 0
    """How many merges made it."""
    provisional: bool = False
    """Whether each run's next pass replaces that run's rows."""
    shares: list[tuple[int, int]] = []
    """In the file's order, the number of each run and how many rows are that run's."""
    crc: int | None = None


class Manifest(msgspec.Struct):
    """All that a query needs to know of one node."""

    decoder: int = DECODER_VERSION
    stamp: Stamp = Stamp()
    parts: list[Part] = []
    runs: dict[str, RunInfo] = {}
    """Each description by its run's path. A run's second and later ones have a number after the path."""
    damage: list[Problem] = []
    """The raw files that no longer matched their seals when the tables were made."""

    @property
    def files(self) -> set[str]:
        return {part.file for part in self.parts}


def is_current(manifest: Manifest | None, summary: Summary) -> bool:
    """Say whether the tables were made from all that the mirror holds."""
    if manifest is None:
        return not summary.total.bytes
    return manifest.stamp == Stamp.of(summary)


class DecodedRun(msgspec.Struct):
    """What the next pass needs to know of one run."""

    number: int
    """The number by which parts refer to it."""
    size: int | None = None
    """How many bytes its files held in its last pass."""
    keys: list[str] = []
    """Its keys in `Manifest.runs`."""
    progress: RunProgress = msgspec.field(default_factory=RunProgress)
    full_slices: FullSlices = msgspec.field(default_factory=FullSlices)


class DecoderState(Manifest):
    """The manifest, with what only the next pass needs."""

    decoded: dict[str, DecodedRun] = {}
    retired: dict[str, float] = {}
    """Files that are no longer listed, and since when. A running query may still read them."""
