"""A job that stands still, and the rank that it waits for.

All the waits of a job are one hang, however many groups they have spread to. Data that merely ends inside an
operation gives a note.
"""

from collections.abc import Iterator
from functools import partial

from msprof_agent.analysis.findings import MAX_EVIDENCE, Evidence, Finding, who
from msprof_agent.analysis.hang_causes import (
    Arrival,
    Meeting,
    Standstill,
    awaited_peers,
    find_causes,
    is_seen,
    waits_by_rank,
)
from msprof_agent.analysis.standstill import read_standstill
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables
from msprof_agent.text import count, show_time

_WAITERS_SHOWN = 7
"""A timeline opens with the cause and this many of the ranks that wait for it."""
_CLEARLY_EARLIER_NS = 1_000_000
"""Hosts that are killed together stop within about this time of each other, by their own clocks."""
_HISTORY = 64
"""So many of a rank's last operations of one kind show whether it works on while they are open."""

_LAST_LAUNCHES = """
    SELECT rank, max(launch_ns - clock_offset_ns)
    FROM (SELECT run_id, start_ns AS launch_ns FROM stored_launches
          UNION ALL SELECT run_id, launch_ns FROM stored_rank_ops JOIN members USING (member))
    JOIN ranks USING (run_id) WHERE job = ? AND launch_ns IS NOT NULL GROUP BY rank"""
_OPEN_PLANES = """
    SELECT DISTINCT plane_id FROM stored_rank_tasks
    JOIN (SELECT unnest(?) AS member, unnest(?) AS own_seq) USING (member, own_seq)
    WHERE start_ns IS NOT NULL AND end_ns IS NULL AND plane_id IS NOT NULL ORDER BY plane_id"""
_OVERLAP_SHARE = f"""
    WITH ops AS MATERIALIZED (FROM aligned_ops WHERE job = $1 AND rank = $2 AND end_ns IS NOT NULL),
    held AS (FROM ops WHERE member = $3 AND op_name = $4 ORDER BY own_seq DESC LIMIT {_HISTORY})
    SELECT avg((EXISTS (
        FROM ops WHERE ops.group_id = $5 AND ops.p2p = $6 AND ops.op_id != held.op_id
                   AND ops.start_ns > held.start_ns AND ops.end_ns < held.end_ns
    ))::INT) FROM held"""


def find_hangs(
    tables: CaptureTables, job: JobInfo, threshold_seconds: float, now: float
) -> tuple[list[Finding], list[str]]:
    """Return the job's hang if it has one, and otherwise a note on where its data ends."""
    if not job.judged:
        return [], []
    threshold_ns = threshold_seconds * 10**9
    standstill = read_standstill(tables, job, now)
    meetings = [meeting for meeting in standstill.meetings if meeting.absent or is_seen(meeting, standstill)]
    if not meetings:
        return [], list(_silence(standstill, threshold_ns))
    stalled = [meeting for meeting in meetings if _stalled_ns(meeting, standstill) > threshold_ns]
    if not stalled:
        return [], [_note(meetings, standstill)]

    causes = find_causes(stalled, standstill, partial(_overlaps, tables, job))
    proven = any(is_seen(meeting, standstill) for meeting in stalled)
    if not proven and not _launches_single_out(causes, stalled, job, _last_launches(tables, job)):
        return [], [_note(stalled, standstill)]
    return [_finding(tables, job, causes, stalled, standstill)], []


def _watched_ns(meeting: Meeting, standstill: Standstill) -> int:
    """Return until when the data of the ranks inside would have shown the meeting's end."""
    return max(standstill.watched_ns.get(rank, 0) for rank in meeting.inside)


def _stalled_ns(meeting: Meeting, standstill: Standstill) -> int:
    """Return for how long none of the meeting's ranks was seen to launch, begin or end any operation."""
    ranks = meeting.inside.keys() | meeting.absent
    return _watched_ns(meeting, standstill) - max(standstill.active_ns.get(rank, 0) for rank in ranks)


def _overlaps(tables: CaptureTables, job: JobInfo, wait: Arrival, missed: Meeting) -> bool:
    """Say whether the rank has mostly gone on to the missed meeting's group while such a wait was open."""
    parameters = (job.name, wait.rank, wait.member, wait.op_name, missed.first.group_id, missed.first.p2p)
    [(share,)] = tables.execute(_OVERLAP_SHARE, *parameters).fetchall()
    return share is not None and share >= 1 / 2


def _last_launches(tables: CaptureTables, job: JobInfo) -> dict[int, int]:
    return dict(tables.execute(_LAST_LAUNCHES, job.name).fetchall())


def _launches_single_out(
    causes: set[int], stalled: list[Meeting], job: JobInfo, last_launch_ns: dict[int, int]
) -> bool:
    """Say whether launches alone are enough to name the causes.

    A job that is killed, or whose data is cut off, also leaves some ranks behind the others. But those are
    scattered and launch to the last, while in a hang a few ranks of one node fall silent first, and the
    others go on until they all wait alike.
    """
    if len({job.workers[rank].node for rank in causes}) != 1:
        return False
    if len(job.workers) > 2 and 2 * len(causes) >= len(job.workers):
        return False
    missed = [meeting for meeting in stalled if meeting.absent & causes]
    waiters_ns = max(last_launch_ns.get(rank, 0) for meeting in missed for rank in meeting.inside)
    head_start_ns = waiters_ns - max(last_launch_ns.get(rank, 0) for rank in causes)
    if head_start_ns <= 0 or (len(missed) == 1 and head_start_ns < _CLEARLY_EARLIER_NS):
        return False
    # The meetings stand in the order of their starts, so each group keeps its latest.
    furthest = {meeting.first.group_id: meeting for meeting in missed if not meeting.first.p2p}
    return all(len(meeting.inside) > len(meeting.absent - causes) for meeting in furthest.values())


def _label(meeting: Meeting) -> str:
    first = meeting.first
    return f"{first.op_name} #{first.seq} of group {first.group_id}"


def _silence(standstill: Standstill, threshold_ns: float) -> Iterator[str]:
    """Yield a note if all have launched the same operations and then fell silent, with no log to say why."""
    if not standstill.meetings:
        return
    silent_ns = min(_stalled_ns(meeting, standstill) for meeting in standstill.meetings)
    if silent_ns > threshold_ns:
        yield (
            f"no rank has launched a collective for {show_time(silent_ns)}, and none is behind the others; "
            "whether a device is stuck cannot be judged until the profile is stopped and its log is written"
        )


def _note(meetings: list[Meeting], standstill: Standstill) -> str:
    """Describe the meeting that is nearest to the cause, if the data were to show a hang."""
    waiting = waits_by_rank(standstill).keys()

    def nearness(meeting: Meeting) -> tuple[bool, bool]:
        lacks_a_free_rank = bool(meeting.absent - waiting)
        return lacks_a_free_rank, bool(meeting.absent)

    meeting = max(meetings, key=nearness)
    inside = who(sorted(meeting.inside))
    if not is_seen(meeting, standstill):
        return (
            f"the data ends with {_label(meeting)} launched by {inside} but not by "
            f"{who(sorted(meeting.absent))}; a run that is live, or was killed, can end so without a hang"
        )
    awaited = meeting.absent or meeting.unseen.intersection(awaited_peers(meeting, standstill))
    if ranks := sorted(rank for rank in awaited if rank is not None):
        return f"the data ends inside {_label(meeting)}, where {inside} waited for {who(ranks)}"
    return f"the data ends inside {_label(meeting)}, which {inside} had entered"


def _finding(
    tables: CaptureTables, job: JobInfo, causes: set[int], stalled: list[Meeting], standstill: Standstill
) -> Finding:
    """Return the hang. Its evidence is the meetings at which the causes are missed."""

    def shows_cause(meeting: Meeting) -> bool:
        if not causes:
            return not meeting.absent
        return not causes.isdisjoint([*meeting.absent, *awaited_peers(meeting, standstill)])

    shown = [meeting for meeting in stalled if shows_cause(meeting)] or stalled
    # Collectives come first: a receive may have been posted long before anything went wrong.
    shown.sort(key=lambda meeting: meeting.first.p2p)
    finding = Finding.about("hang", sorted(causes), job)
    finding.evidence = [_evidence(tables, meeting, causes, standstill) for meeting in shown[:MAX_EVIDENCE]]
    finding.cost_ns = finding.evidence[0].cost_ns
    finding.occurrences = len(shown)
    finding.out_of = len(stalled)
    waiting = count(len(waits_by_rank(standstill).keys() - causes), "rank")
    finding.summary = f"{_describe(shown[0], finding, job, standstill)}; {waiting} waiting"
    return finding


def _describe(meeting: Meeting, finding: Finding, job: JobInfo, standstill: Standstill) -> str:
    """Return a clause on who failed to do what at this meeting, or on what to suspect if nobody is named."""
    state = f"{_label(meeting)}, open for {show_time(finding.cost_ns)}"
    if not finding.ranks:
        if meeting.absent:
            absent = who(sorted(meeting.absent))
            return f"{state}, lacks {absent}, which may be waiting in another: suspect a deadlock"
        return f"every captured member entered {state}; suspect a link, or a rank not captured"
    culprit = who(finding.ranks, job)
    if not is_seen(meeting, standstill):
        return (
            f"{culprit} never launched {_label(meeting)}, which its peers launched "
            f"{show_time(finding.cost_ns)} before the data ends (judged from launches, as a live or killed "
            "run lacks the end of its device log)"
        )
    if meeting.first.p2p or not meeting.absent:
        return f"{culprit} never answered {state}"
    return f"{culprit} never entered {state}, and waits for nobody"


def _evidence(tables: CaptureTables, meeting: Meeting, causes: set[int], standstill: Standstill) -> Evidence:
    first = meeting.first
    arrivals = meeting.inside.values()
    members = [arrival.member for arrival in arrivals]
    own_seqs = [arrival.own_seq for arrival in arrivals]
    planes = [plane for (plane,) in tables.execute(_OPEN_PLANES, members, own_seqs).fetchall()]
    end_ns = _watched_ns(meeting, standstill)
    waiters = sorted(meeting.inside.keys() - causes)[:_WAITERS_SHOWN]
    return Evidence(
        group_id=first.group_id,
        op_name=first.op_name,
        seq=first.seq,
        cost_ns=end_ns - first.since_ns,
        planes=planes,
        ranks=sorted(causes or meeting.absent) + waiters,
        start_ns=first.since_ns,
        end_ns=end_ns,
    )
