"""One collective, or a send with its receive, as each of its members went through it."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from msprof_agent.errors import NotFound
from msprof_agent.job.tables import CaptureTables
from msprof_agent.web.timeline.outline import OPEN_TAIL_NS
from msprof_agent.web.timeline.picture import JobView

MemberState = Literal["done", "open", "launched", "absent", "not_captured"]
"""An open member never left. A launched one was queued by its host, and an absent one not even that."""

# A group counts its sends apart from its collectives, so a name and a rank tell equal numbers apart.
_NAMED = """
    SELECT op_id, pair_id, op_name, p2p FROM aligned_ops WHERE job = $1 AND group_id = $2 AND seq = $3
    ORDER BY op_name = $4 DESC NULLS LAST, rank = $5 DESC NULLS LAST, op_id LIMIT 1"""
_PARTS = """
    SELECT rank, start_ns - $4 AS start_ns, end_ns - $4 AS end_ns FROM aligned_ops
    WHERE job = $1 AND (pair_id = $2 OR op_id IN (SELECT peer_op_id FROM p2p_pairs WHERE op_id = $3))
    ORDER BY rank"""
_GROUP_RANKS = """
    SELECT rank, rank IN (SELECT rank FROM ranks WHERE job = $1) AS is_captured
    FROM (SELECT unnest(ranks) AS rank FROM groups WHERE job = $1 AND group_id = $2)"""

_Number = Annotated[int, Meta(ge=0, lt=2**40)]


class CollectiveChoice(JobView):
    """Names a collective as a finding's evidence or a span does."""

    group: str
    seq: _Number
    op: str | None = None
    rank: _Number | None = None


class RankPart(msgspec.Struct):
    """One rank's part."""

    rank: int
    state: MemberState
    start_ns: int | None = None
    end_ns: int | None = None


class Collective(msgspec.Struct):
    """A collective with all its members, those that never came included."""

    group_id: str
    op_name: str
    seq: int
    members: list[RankPart]
    start_ns: int
    """With `end_ns`, the stretch of time that shows it."""
    end_ns: int
    last_rank: int | None
    """The rank that entered last, unless another captured member never entered at all."""
    spread_ns: int
    """The time from the first entry to the last."""


def collective_of(tables: CaptureTables, choice: CollectiveChoice) -> Collective:
    found = tables.rows(_NAMED, choice.job, choice.group, choice.seq, choice.op, choice.rank)
    if not found:
        raise NotFound(f"the job {choice.job} has no collective #{choice.seq} in the group {choice.group}")
    [named] = found
    parts = tables.rows(_PARTS, choice.job, named["pair_id"], named["op_id"], choice.origin_ns)
    members = {part["rank"]: RankPart(state=_state_of(part), **part) for part in parts}
    if not named["p2p"]:
        for rank, is_captured in tables.execute(_GROUP_RANKS, choice.job, choice.group).fetchall():
            members.setdefault(rank, RankPart(rank, "absent" if is_captured else "not_captured"))
    return _summed_up(choice, named["op_name"] or "unnamed", [members[rank] for rank in sorted(members)])


def _state_of(part: dict[str, Any]) -> MemberState:
    if part["start_ns"] is None:
        return "launched"
    if part["end_ns"] is None:
        return "open"
    return "done"


def _summed_up(choice: CollectiveChoice, op_name: str, members: list[RankPart]) -> Collective:
    entries = {member.rank: member.start_ns for member in members if member.start_ns is not None}
    start = min(entries.values(), default=0)
    last_entry = max(entries.values(), default=0)
    end = max([last_entry, *(member.end_ns for member in members if member.end_ns is not None)])
    states = {member.state for member in members}
    spread = last_entry - start
    if "open" in states:
        start -= OPEN_TAIL_NS
        end += OPEN_TAIL_NS
    last_rank = None
    if len(entries) > 1 and states.isdisjoint({"absent", "launched"}):
        last_rank = max(entries, key=entries.__getitem__)
    return Collective(choice.group, op_name, choice.seq, members, start, end, last_rank, spread)
