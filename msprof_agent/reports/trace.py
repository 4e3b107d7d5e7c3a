"""One timeline for Perfetto, on aligned clocks.

Each rank is a process. Its tracks hold its steps, the host's operators and launches, its collectives and
their planes, and the device's streams. Arrows lead from an operator to its launch, and on to the device.
"""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from msprof_agent.errors import Error
from msprof_agent.job.catalog import JobInfo, select_jobs
from msprof_agent.job.tables import CaptureTables
from msprof_agent.protocol.requests import Export
from msprof_agent.reports.trace_events import RankProcess, Span, TrackKind
from msprof_agent.store.database import name_sql
from msprof_agent.text import parse_numbers, show_size

_LEAST_EVENT_BYTES = 50
"""No event is shorter, so the size limit bounds how many spans need to be fetched."""
_OPENING = b'{"displayTimeUnit": "ns", "traceEvents": ['
_CLOSING = b"\n]}\n"

_SPANS = f"""
    WITH own_clock AS (
        SELECT job, rank, {TrackKind.HOST:d} AS track, thread_id AS number, n.name, start_ns, end_ns,
               input_shapes
        FROM stored_host_ops JOIN ranks USING (run_id) LEFT JOIN names n ON hash = name_hash
        UNION ALL BY NAME
        SELECT job, rank, {TrackKind.LAUNCHES:d} AS track, thread_id AS number, name, start_ns, end_ns,
               launch_id, operator, step, requested_ns - start_ns AS requested, requester_id
        FROM launches JOIN ranks USING (run_id)
        UNION ALL BY NAME
        SELECT job, rank, {TrackKind.PLANE:d} AS track, plane_id AS number, name, start_ns, end_ns, seq,
               peer_rank AS peer, bytes, link
        FROM hccl_tasks
        UNION ALL BY NAME
        SELECT job, rank, {TrackKind.STREAM:d} AS track, stream_id AS number,
               {name_sql("name_hash", "n")} AS name, start_ns, end_ns, launch_id, o.name AS op_type,
               input_shapes, input_data_types, output_shapes
        FROM stored_tasks JOIN ranks USING (run_id, device_id)
        LEFT JOIN names n ON n.hash = name_hash LEFT JOIN names o ON o.hash = op_type_hash
        LEFT JOIN (SELECT DISTINCT * FROM stored_shapes) USING (shape_id)
        WHERE NOT is_hccl
        UNION ALL BY NAME
        SELECT job, rank, {TrackKind.MEMORY:d} AS track, time_ns AS start_ns, time_ns AS end_ns,
               allocated_bytes, reserved_bytes
        FROM stored_memory JOIN ranks USING (run_id, device_id)
    )
    SELECT s.* REPLACE (start_ns - clock_offset_ns AS start_ns, end_ns - clock_offset_ns AS end_ns)
    FROM own_clock s JOIN ranks USING (job, rank)
    UNION ALL BY NAME
    SELECT job, rank, {TrackKind.COLLECTIVES:d} AS track, op_name AS name, start_ns, end_ns, launch_id,
           group_id, seq, peer_rank AS peer, bytes
    FROM aligned_ops
    UNION ALL BY NAME
    SELECT job, rank, {TrackKind.STEPS:d} AS track, 'step ' || step AS name, start_ns, end_ns, compute_ns,
           exposed_comm_ns, overlapped_ns, idle_ns
    FROM step_times"""

_EXTENT = f"""
    SELECT min(start_ns), max(coalesce(end_ns, start_ns)),
           count(start_ns) FILTER (track NOT IN ({TrackKind.LAUNCHES:d}, {TrackKind.MEMORY:d}))
    FROM trace_spans WHERE list_contains(?, job)"""

_CHOSEN = """
    SELECT * FROM trace_spans
    WHERE list_contains($1, job) AND ($2::BIGINT[] IS NULL OR list_contains($2, rank))
      AND (end_ns IS NULL OR end_ns >= $3) AND start_ns <= $4
    ORDER BY start_ns, end_ns DESC NULLS FIRST, track LIMIT $5"""


def export_trace(tables: CaptureTables, request: Export, out: Path) -> str:
    """Write the trace and return a note for the user, which is empty if nothing needs saying.

    Events are written in order of time, so the size limit cuts off the end.
    """
    jobs = select_jobs(tables, request.job)
    names = [job.name for job in jobs]
    tables.declare("trace_spans", _SPANS)
    [(origin_ns, last_ns, measured)] = tables.execute(_EXTENT, names).fetchall()
    if not measured:
        raise Error(f"{tables.capture} has no measured tasks to draw; capture with the switch task-time")
    ranks = parse_numbers(request.ranks) if request.ranks else None
    since_ns = origin_ns + int(request.since * 1e9)
    until_ns = last_ns if request.until is None else origin_ns + int(request.until * 1e9)
    most_spans = request.max_bytes // _LEAST_EVENT_BYTES + 1
    spans = tables.stream(_CHOSEN, names, ranks, since_ns, until_ns, most_spans)

    written, left_out = _write(spans, _processes(jobs, origin_ns, last_ns), out, request.max_bytes)
    if left_out:
        return (
            f"it ends at {(left_out['start_ns'] - origin_ns) / 1e9:.3f} s "
            f"of {(last_ns - origin_ns) / 1e9:.3f} s to stay under {show_size(request.max_bytes)}; "
            "choose --ranks or --since, or raise --max-size"
        )
    if not written:
        return "no task lies in that window on those ranks"
    return ""


def _write(
    spans: Iterable[Span], processes: dict[tuple[str, int], RankProcess], out: Path, max_bytes: int
) -> tuple[int, Span | None]:
    """Write spans while they fit. Return how many did, and the first that did not."""
    written = 0
    left_out = None
    separator = b"\n"
    with out.open("wb") as file:
        size = file.write(_OPENING) + len(_CLOSING)
        for span in spans:
            events = processes[span["job"], span["rank"]].events(span)
            text = separator + b",\n".join(map(msgspec.json.encode, events))
            size += len(text)
            if size > max_bytes:
                left_out = span
                break
            file.write(text)
            written += 1
            separator = b",\n"
        file.write(_CLOSING)
    return written, left_out


def _processes(jobs: list[JobInfo], origin_ns: int, last_ns: int) -> dict[tuple[str, int], RankProcess]:
    """Return a process for each job and rank."""
    processes = {}
    first_id = 1  # Perfetto takes process 0 for the kernel's idle task.
    for job in jobs:
        highest = max(job.workers)
        digits = len(str(highest))  # Perfetto sorts processes by name, so ranks get leading zeros.
        for rank, worker in job.workers.items():
            label = f"rank {rank:0{digits}} ({worker.node}, device {worker.device})"
            if len(jobs) > 1:
                label = f"{job.name}: {label}"
            processes[job.name, rank] = RankProcess(first_id + rank, label, origin_ns, last_ns)
        first_id += highest + 1
    return processes
