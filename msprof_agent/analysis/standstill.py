"""Where each rank of a job stood when its data ended.

The device log says which operation a rank is in, but only a run that has ended has all of its log: a live
or killed run keeps up to 2 MiB of it in memory. Such a rank is taken to have come to every operation that
its host launched, and an operation that merely looks open in its log proves nothing.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from msprof_agent.analysis.hang_causes import Arrival, Meeting, Standstill
from msprof_agent.job.catalog import JobInfo
from msprof_agent.job.tables import CaptureTables


@dataclass(frozen=True)
class _Progress:
    """How far one member got. Each count is the `seq` of its last such operation, or -1."""

    member: int
    rank: int
    group_id: str
    fused: bool
    p2p: bool
    judged: bool
    confirmed: bool
    launched: int
    started: int
    finished: int
    unfinished: int
    first_launch_ns: int | None
    last_launch_ns: int | None
    active_ns: int | None


_PROGRESS = """
    SELECT member, rank, group_id, fused, p2p, judged, confirmed, shift + launched AS launched,
           coalesce(shift + started, -1) AS started, coalesce(shift + finished, -1) AS finished, unfinished,
           first_launch_ns - clock_offset_ns AS first_launch_ns,
           last_launch_ns - clock_offset_ns AS last_launch_ns, active_ns - clock_offset_ns AS active_ns
    FROM (SELECT member, max(own_seq) AS launched, max(own_seq) FILTER (start_ns IS NOT NULL) AS started,
                 max(own_seq) FILTER (end_ns IS NOT NULL) AS finished,
                 min(launch_ns) AS first_launch_ns, max(launch_ns) AS last_launch_ns,
                 max(greatest(launch_ns, start_ns, end_ns)) AS active_ns
          FROM stored_rank_ops GROUP BY member)
    JOIN members USING (member) WHERE job = ? ORDER BY rank, member"""
_ANY_UNFINISHED = "SELECT 1 FROM members WHERE unfinished > 0 AND job = ? LIMIT 1"
# A thread that outlives the hang, such as a watchdog, may go on calling CANN and so show how long it lasted.
_LAST_CALLS = "SELECT (node, run), max(greatest(start_ns, end_ns)) FROM api_calls GROUP BY node, run"
_ARRIVAL = """
    rank, member, own_seq, group_id, coalesce(op_name, 'a collective'), seq, p2p,
    coalesce(start_ns, launch_ns), coalesce(launch_ns, start_ns), waited_for"""
_COLLECTIVE_ARRIVALS = f"""
    SELECT {_ARRIVAL} FROM aligned_ops JOIN wanted USING (member, seq)
    WHERE coalesce(start_ns, launch_ns) IS NOT NULL"""
# An operation that a later one of its channel has overtaken lacks only its records. So does one whose
# partner has ended. One that has no partner, though a later one has, is older than its peer's profile.
_P2P_ARRIVALS = f"""
    WITH ops AS MATERIALIZED (FROM aligned_ops WHERE job = ? AND p2p AND judged),
    partners AS (
        SELECT pair.op_id, bool_and(peer.end_ns IS NOT NULL) AS ended,
               list((peer.rank, peer.start_ns IS NOT NULL)) FILTER (peer.end_ns IS NULL) AS open
        FROM p2p_pairs pair JOIN ops peer ON peer.op_id = pair.peer_op_id GROUP BY ALL
    )
    SELECT {_ARRIVAL}, start_ns IS NOT NULL, peer_rank, open
    FROM ops LEFT JOIN partners USING (op_id)
    WINDOW onwards AS (PARTITION BY member, kind, peer_rank ORDER BY own_seq DESC)
    QUALIFY count(end_ns) OVER onwards = 0 AND ended IS NOT true
        AND (open IS NOT NULL OR count(ended) OVER onwards = 0)
        AND coalesce(start_ns, launch_ns) IS NOT NULL"""


def read_standstill(tables: CaptureTables, job: JobInfo, now: float) -> Standstill:
    """Return where the job stood. It has no meetings if every operation was finished."""
    if not tables.rows(_ANY_UNFINISHED, job.name):
        return Standstill()
    members = [_Progress(**row) for row in tables.stream(_PROGRESS, job.name)]
    series = _series(members)
    standstill = Standstill(
        logged=_whole_logs(job, members, series),
        obscured={member.rank for member in members if not member.judged},
        all_captured=len(job.workers) == job.world_size,
        active_ns=_latest_by_rank((member.rank, member.active_ns) for member in members),
        queued_ns=_latest_by_rank((member.rank, member.last_launch_ns) for member in members),
        watched_ns=_watched_until(tables, job, now),
    )

    groups = {row["group_id"]: row for row in tables.stream("FROM groups WHERE job = ?", job.name)}
    rosters = {group_id: _roster(group["ranks"], group["size"], job) for group_id, group in groups.items()}
    recorded: dict[str, set[int]] = defaultdict(set)
    for member in members:
        recorded[member.group_id].add(member.rank)
    reader = _MeetingReader(tables, job, standstill, rosters, recorded)
    standstill.meetings = [*reader.collectives(series), *reader.sends(members)]
    standstill.meetings.sort(key=lambda meeting: (meeting.first.since_ns, meeting.first.member))
    return standstill


def _series(members: list[_Progress]) -> list[list[_Progress]]:
    """Return the paired members that count the same collectives. A group's fused operators count apart."""
    series: dict[tuple[str, bool], list[_Progress]] = defaultdict(list)
    for member in members:
        if member.judged and not member.p2p:
            series[member.group_id, member.fused].append(member)
    return list(series.values())


def _latest_by_rank(moments: Iterable[tuple[int, int | None]]) -> dict[int, int]:
    """Return each rank's latest moment, given ranks and moments of which some are unknown."""
    return dict(sorted((rank, moment) for rank, moment in moments if moment is not None))


def _roster(ranks: list[int], size: int | None, job: JobInfo) -> set[int | None]:
    """Return a group's ranks, with None among them if it has, or may have, further members."""
    has_more = len(ranks) < size if size else len(job.workers) < job.world_size
    if has_more:
        return {*ranks, None}
    return set(ranks)


def _watched_until(tables: CaptureTables, job: JobInfo, now: float) -> dict[int, int]:
    """Return until when each rank's data would show an operation.

    A run with no end was watched for as long as its node went on collecting after its last record.
    Where a node's tables lag, that ends with its last pass, since the bytes that wait may be of any run.
    """
    last_pass_at: dict[str, float] = {}
    for node, run in tables.runs:
        if node in tables.lagging_nodes:
            last_pass_at[node] = max(last_pass_at.get(node, 0), run.grown_at)

    closed_at = {}
    last_calls = {}
    if any(worker.run.ended_ns is None for worker in job.workers.values()):
        last_calls = dict(tables.execute(_LAST_CALLS).fetchall())
        for node, (_, summary) in tables.store.nodes(tables.capture).items():
            # After a stop an agent lingers for a run's last files, and the job may be gone by then.
            drain_seconds = summary.opening.drain_seconds if summary.opening else 0
            closed_at[node] = summary.progress_at - drain_seconds

    watched = {}
    for rank, worker in job.workers.items():
        run = worker.run
        if run.ended_ns is not None:
            watched[rank] = run.ended_ns - worker.clock_offset_ns
        elif run.last_ns is not None:
            until = now if worker.node in tables.open_nodes else closed_at.get(worker.node, 0)
            until = min(until, last_pass_at.get(worker.node, until))
            quiet_ns = int(max(until - run.grown_at, 0) * 1e9)
            last_ns = max(run.last_ns, last_calls.get((worker.node, run.name)) or 0)
            watched[rank] = last_ns - worker.clock_offset_ns + quiet_ns
    return watched


def _whole_logs(job: JobInfo, members: list[_Progress], series: list[list[_Progress]]) -> set[int]:
    """Return the ranks whose logs can be trusted to the end. One that was cut casts doubt on all."""
    timed = {member.rank for member in members if member.started >= 0}
    ended = {rank for rank in timed if job.workers[rank].run.ended_ns is not None}
    for group in series:
        finished = max(member.finished for member in group)
        if any(member.rank in ended and member.started < min(member.launched, finished) for member in group):
            return set()
    return ended


def _may_have_begun_late(member: _Progress, leader: _Progress) -> bool:
    """Say whether a later start of its profile explains why a member has counted fewer collectives.

    The question arises only where no measured ends confirm that the members count alike.
    """
    if member.confirmed or member.launched == leader.launched:
        return False
    if member.first_launch_ns is None or leader.first_launch_ns is None or leader.last_launch_ns is None:
        return True
    interval_ns = (leader.last_launch_ns - leader.first_launch_ns) / leader.launched
    lag_ns = member.first_launch_ns - leader.first_launch_ns
    return lag_ns > interval_ns * (leader.launched - member.launched) / 2


@dataclass
class _MeetingReader:
    """Turns the members' progress into meetings."""

    tables: CaptureTables
    job: JobInfo
    standstill: Standstill
    rosters: dict[str, set[int | None]]
    recorded: dict[str, set[int]]
    """The ranks that have any operation in each group."""

    def collectives(self, series: list[list[_Progress]]) -> list[Meeting]:
        """Return the meetings that matter, and mark as obscured each rank that waits outside all of them.

        They are each group's first unfinished one, each member's last, and the first that each has missed.
        """
        wanted: list[tuple[list[_Progress], int]] = []
        for group in series:
            last_finished = max(member.finished for member in group)
            reached = {self._reached(member) for member in group}
            seqs = {last_finished + 1} | reached | {seq + 1 for seq in reached}
            wanted += [(group, seq) for seq in sorted(seqs) if last_finished < seq <= max(reached)]
            # A broken link can hold one member inside a collective that the others have left.
            self.standstill.obscured.update(
                member.rank
                for member in group
                if member.rank in self.standstill.logged and member.finished < member.started <= last_finished
            )

        arrivals = self._arrivals(wanted)
        meetings = []
        for group, seq in wanted:
            present = (arrivals.get((member.member, seq)) for member in group)
            meeting = Meeting({arrival.rank: arrival for arrival in present if arrival})
            if meeting.inside:
                self._call_roll(meeting, group)
                meetings.append(meeting)
        return meetings

    def sends(self, members: list[_Progress]) -> list[Meeting]:
        """Return a meeting for each unfinished send or receive, by itself."""
        if not any(member.p2p and member.unfinished for member in members):
            return []
        logged = self.standstill.logged
        pending = []
        for *columns, started, peer, partners in self.tables.execute(_P2P_ARRIVALS, self.job.name).fetchall():
            arrival = Arrival(*columns)
            others = self.rosters[arrival.group_id] - {arrival.rank}
            if peer is None and len(others) == 1:
                [peer] = others
            if started or arrival.rank not in logged:
                pending.append((arrival, peer, partners))
        # The AI CPU writes an operation's peer on the device, so that can be as far behind as the log is.
        aimless = {(arrival.rank, arrival.group_id) for arrival, peer, _ in pending if peer is None}
        # Only a channel with a measured end shows that its two ranks count alike.
        counted = {
            (member.rank, member.group_id) for member in members if member.p2p and member.finished >= 0
        }
        seen = counted - aimless

        meetings = []
        for arrival, peer, partners in pending:
            meeting = Meeting({arrival.rank: arrival})
            if partners:
                meeting.absent = {rank for rank, began in partners if rank in logged and not began}
            elif (peer, arrival.group_id) in seen and self._would_show(peer, arrival.since_ns):
                meeting.absent = {peer}
            else:
                meeting.unseen = {peer}
            meetings.append(meeting)
        return meetings

    def _reached(self, member: _Progress) -> int:
        """Return the last collective that a member came to: by its log if that is whole, else by launches."""
        return member.started if member.rank in self.standstill.logged else member.launched

    def _arrivals(self, wanted: list[tuple[list[_Progress], int]]) -> dict[tuple[int, int], Arrival]:
        """Return the arrivals at these collectives, by member and `seq`."""
        keys = [
            {"member": member.member, "seq": seq}
            for group, seq in wanted
            for member in group
            if seq <= self._reached(member)
        ]
        if not keys:
            return {}
        self.tables.connection.register("wanted", pa.Table.from_pylist(keys))
        arrivals = (Arrival(*row) for row in self.tables.execute(_COLLECTIVE_ARRIVALS).fetchall())
        return {(arrival.member, arrival.seq): arrival for arrival in arrivals}

    def _call_roll(self, meeting: Meeting, group: list[_Progress]) -> None:
        """Divide the members that are not inside a collective into the absent and the unseen."""
        first = meeting.first
        leader = max(group, key=lambda member: member.launched)
        for member in group:
            if self._reached(member) < first.seq and not _may_have_begun_late(member, leader):
                meeting.absent.add(member.rank)
        if first.seq == 0:
            # A rank that missed the very first collective has no member in the group.
            unrecorded = self.rosters[first.group_id] - self.recorded[first.group_id]
            meeting.absent |= self.standstill.active_ns.keys() & unrecorded
        meeting.absent = {rank for rank in meeting.absent if self._would_show(rank, first.since_ns)}
        meeting.unseen = self.rosters[first.group_id] - meeting.absent - meeting.inside.keys()

    def _would_show(self, rank: int, since_ns: int) -> bool:
        """Say whether the rank's data would show it in an operation that began at this time."""
        run = self.job.workers[rank].run
        if run.doubtful_groups:
            return False
        return run.ended_ns is None or self.standstill.watched_ns[rank] >= since_ns
