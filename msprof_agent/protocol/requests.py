"""What the command line and the client ask of an aggregator, or of a store."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MAX_SQL_CHARACTERS = 100_000
HANG_SECONDS = 10.0
DIFF_THRESHOLD = 0.1
TRACE_BYTES = 200 * 10**6

ExportFormat = Literal["raw", "parquet", "trace", "ascend"]
Rank = Annotated[int, Meta(ge=0, le=2**32)]
NotNegative = Annotated[float, Meta(ge=0, le=1e9)]


class Query(msgspec.Struct, forbid_unknown_fields=True):
    sql: Annotated[str, Meta(max_length=MAX_SQL_CHARACTERS)]
    format: Literal["table", "json", "csv", "arrow"] = "table"


class WhatIf(msgspec.Struct, forbid_unknown_fields=True):
    """What to mend in a job before it is replayed."""

    job: str | None = None
    fix_ranks: list[int] = []
    fix_links: list[tuple[Rank, Rank]] = []
    even: bool = False


class Export(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """All but the format and the job are for a trace."""

    format: ExportFormat
    ranks: str | None = None
    since: NotNegative = 0.0
    """Seconds from the trace's first event."""
    until: NotNegative | None = None
    max_bytes: Annotated[int, Meta(gt=0)] = TRACE_BYTES
    job: str | None = None


class Exported(msgspec.Struct):
    files: int
    bytes: int
    note: str = ""


class Imported(msgspec.Struct):
    runs: int = 0
    known_runs: int = 0
    """Those that the capture already held."""
    skipped: list[str] = []


class Receipt(msgspec.Struct):
    """One node's answer to a command. A silent node has no code."""

    node: str
    outcome: Literal["accepted", "refused", "silent"]
    code: int | None
    error: str | None
    message: str


class Receipts(msgspec.Struct):
    capture: str | None
    nodes: list[Receipt]
    running: bool = False
    """Whether the capture still has devices."""

    @property
    def all_accepted(self) -> bool:
        return all(receipt.outcome == "accepted" for receipt in self.nodes)
