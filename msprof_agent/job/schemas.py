"""The tables that the merge across ranks makes. They are small beside the runs' own, and are stored."""

import pyarrow as pa

from msprof_agent.model.schema import FLAG, INTEGER, TEXT, Column, Table
from msprof_agent.model.tables import RUN_ID_COLUMN

_JOB = Column("job", TEXT, "the job's name; each time that a job was profiled has its own")
_RANK = Column("rank", INTEGER, "the rank in that job")
_GROUP_ID = Column("group_id", TEXT, "the hash of the group's name, as decimal text")
_GROUP_HASH = Column("group_hash", INTEGER, "the same hash, read as a signed number")
_CLOCK = Column("clock_offset_ns", INTEGER, "how far the rank's clock is ahead of the job's")

JOBS = Table(
    "jobs",
    "Each set of workers that communicated with each other while they were profiled.",
    (
        _JOB,
        Column("ranks", INTEGER, "how many of its ranks were captured"),
        Column("world_size", INTEGER, "how many ranks it has at least"),
        Column("nodes", pa.list_(TEXT), "the nodes of the captured ranks"),
        Column("start_ns", INTEGER, "when the first rank began profiling, on the job's clock"),
        Column("end_ns", INTEGER, "when the last rank's data ends, on the job's clock"),
        Column("judged", FLAG, "whether its ranks may be blamed"),
        Column("reason", TEXT, "why they may not"),
        Column("ranks_assumed", FLAG, "whether the ranks are only a numbering by node and device"),
    ),
)

RANKS = Table(
    "ranks",
    "Each device of each run. A job has each rank once.",
    (
        _RANK,
        Column("node", TEXT, "the node that the run belongs to"),
        Column("run", TEXT, "the name of the run's folder"),
        Column("device_id", INTEGER, "the device's number on its node"),
        _CLOCK,
        RUN_ID_COLUMN,
        _JOB,
        Column("stage", INTEGER, "its pipeline stage, from 0; 0 for every rank where no pipeline shows"),
    ),
)

GROUPS = Table(
    "groups",
    "Each communicator of each job.",
    (
        _JOB,
        _GROUP_ID,
        Column("name", TEXT, "the group's name, where a run gives it"),
        Column("role", TEXT, "what it is for, such as `tp`, `dp` or `pp`, where that is stated or shows"),
        Column("size", INTEGER, "how many members it has, where a run says"),
        Column("ranks", pa.list_(INTEGER), "its members' ranks, as far as they are known"),
        Column("captured", INTEGER, "how many of its members were captured"),
        _GROUP_HASH,
    ),
)

MEMBERS = Table(
    "members",
    "What joins each row of `rank_members` to its job.",
    (
        Column("member", INTEGER, "the member's id"),
        _JOB,
        _RANK,
        RUN_ID_COLUMN,
        _GROUP_HASH,
        _GROUP_ID,
        Column("group_size", INTEGER, "how many members the group has, or else how many were captured"),
        Column("p2p", FLAG, "whether the member stands for sends and receives"),
        Column("fused", FLAG, "whether it stands for MC2 operators"),
        Column("place", INTEGER, "its place in the group"),
        Column("shift", INTEGER, "what is added to its own count of collectives to get the group's"),
        _CLOCK,
        Column("judged", FLAG, "whether its operations are paired, so that blame may rest on them"),
        Column("confirmed", FLAG, "whether measured ends confirm its shift"),
        Column("unfinished", INTEGER, "how many of its operations were not seen to end"),
        Column("first_op_id", INTEGER, "the id of its first operation; the others count on"),
        Column("first_pair_id", INTEGER, "the `pair_id` of the group's first collective, if it is paired"),
    ),
)

PLACES = Table(
    "places",
    "The rank that each place in a group stands for, where that is known.",
    (_JOB, _GROUP_HASH, Column("place", INTEGER, "the place in the group"), _RANK),
)

P2P_PAIRS = Table(
    "p2p_pairs",
    "Each send with its receive, in both directions. A batch has a row for each of its partners.",
    (
        _JOB,
        Column("op_id", INTEGER, "one operation"),
        Column("peer_op_id", INTEGER, "its partner"),
        Column("peer_rank", INTEGER, "the partner's rank"),
    ),
)

TABLES = {table.name: table for table in (JOBS, RANKS, GROUPS, MEMBERS, PLACES, P2P_PAIRS)}
