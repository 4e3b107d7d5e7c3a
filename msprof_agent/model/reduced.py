"""The tables that a node's other tables are reduced to, once the node has closed.

A report reads these few rows in place of every task. They are not public, and a node that lacks them is
reduced when a report asks.
"""

import pyarrow as pa

from msprof_agent.model.schema import FLAG, INTEGER, REAL, TEXT, Column, Table
from msprof_agent.model.tables import (
    DEVICE_COLUMN,
    PEER_COLUMN,
    PLANE_COLUMN,
    RUN_ID_COLUMN,
    TRANSIT_COLUMN,
    WAIT_COLUMN,
)

_MEMBER = Column("member", INTEGER, "the row of `rank_members` that took part")
_OPERATOR = Column("operator", INTEGER, "the hash of the operator's type, or else of its name")
_BYTES = Column("bytes", INTEGER, "how many bytes were moved")

REDUCTIONS = Table(
    "reductions",
    "Each device's steps and work, on its own clock. The values are structs of `rank/`, in msgpack.",
    (
        RUN_ID_COLUMN,
        DEVICE_COLUMN,
        Column("steps", pa.binary(), "its `MeasuredSteps`"),
        Column("work", pa.binary(), "its `Reduction` over those steps, if it has kernels"),
    ),
)

OPERATOR_SUMS = Table(
    "operator_sums",
    "All kernels of one operator in one run.",
    (
        RUN_ID_COLUMN,
        _OPERATOR,
        Column("calls", INTEGER, "how many there were"),
        Column("total_ns", INTEGER, "how long they took together"),
        Column("longest_ns", INTEGER, "how long the longest took"),
        Column("on_ai_cpu", FLAG, "whether any ran on the AI CPU"),
    ),
)

PIPE_SUMS = Table(
    "pipe_sums",
    "How long one pipe of the cores was busy, over all kernels of one operator in one run.",
    (
        RUN_ID_COLUMN,
        _OPERATOR,
        Column("counter", TEXT, "the counter that gives the pipe's time"),
        Column("value", REAL, "the counter's sum"),
        Column("duration_ns", INTEGER, "how long the kernels that have the counter took together"),
    ),
)

MEMORY_SUMS = Table(
    "memory_sums",
    "The most memory that one device held.",
    (
        RUN_ID_COLUMN,
        DEVICE_COLUMN,
        Column("allocated_bytes", INTEGER, "the most that was in use by tensors"),
        Column("reserved_bytes", INTEGER, "the most that the allocator held"),
        Column("time_ns", INTEGER, "when the first of the two was reached"),
    ),
)

MEMBER_SUMS = Table(
    "member_sums",
    "All operations of one member.",
    (
        _MEMBER,
        Column("calls", INTEGER, "how many there were"),
        Column("timed", INTEGER, "how many of them have a measured start"),
        Column("op_name_hashes", pa.list_(INTEGER), "their kinds"),
        Column("total_ns", INTEGER, "how long they took together"),
        Column("own_ns", INTEGER, "the time just before them in which their device was in no operation"),
        _BYTES,
        TRANSIT_COLUMN,
        WAIT_COLUMN,
    ),
)

PLANE_SUMS = Table(
    "plane_sums",
    "One plane, over all operations of one member.",
    (
        _MEMBER,
        PLANE_COLUMN,
        Column("tasks", INTEGER, "how many tasks ran on the plane"),
        _BYTES,
        TRANSIT_COLUMN,
        WAIT_COLUMN,
    ),
)

LINK_SUMS = Table(
    "link_sums",
    "All that one member moved to one peer, or from it, over one kind of link.",
    (
        _MEMBER,
        PEER_COLUMN,
        Column("link", TEXT, "the kind of link"),
        Column("pulled", FLAG, "whether the data came from the peer"),
        _BYTES,
        Column("timed_bytes", INTEGER, "how many of them have a measured time"),
        TRANSIT_COLUMN,
    ),
)

P2P_PEERS = Table(
    "p2p_peers",
    "The sends and receives in which one member dealt with one peer.",
    (_MEMBER, PEER_COLUMN, Column("own_seqs", pa.list_(INTEGER), "the `own_seq` of each")),
)

TABLES = {
    table.name: table
    for table in (
        REDUCTIONS,
        OPERATOR_SUMS,
        PIPE_SUMS,
        MEMORY_SUMS,
        MEMBER_SUMS,
        PLANE_SUMS,
        LINK_SUMS,
        P2P_PEERS,
    )
}

READ_ACROSS_RANKS = frozenset(
    (*TABLES, "names", "rank_members", "rank_ops", "rank_planes", "rank_links", "step_sums", "frequencies")
)
"""The tables that a report reads of every node. Aggregators that share a store copy these at once."""
