"""SQL views that tie launches and allocations to the framework's operators.

They are built on the model's tables, so they serve `FRAMEWORK/` and parsed output alike.
"""

# A thread's operators nest. After each start or end, the innermost one that still runs is the last that
# began at the present depth. torch_npu's own helpers for allocating are passed over, as in its reports.
_RUNNING_OPERATORS = """
    WITH operators AS (
        SELECT run_id, thread_id, n.name, start_ns, end_ns
        FROM stored_host_ops JOIN names n ON n.hash = name_hash
        WHERE kind = 'operator' AND end_ns > start_ns AND NOT prefix(n.name, 'ProfilerStep#')
          AND n.name NOT IN ('empty_tensor', 'malloc_workspace')
    ), edges AS (
        SELECT *, sum(change) OVER in_order AS depth, row_number() OVER in_order AS place,
               lead(time_ns) OVER in_order AS next_ns
        FROM (SELECT run_id, thread_id, start_ns AS time_ns, 1 AS change, name, end_ns FROM operators
              UNION ALL SELECT run_id, thread_id, end_ns, -1, NULL, NULL FROM operators)
        WINDOW in_order AS (PARTITION BY run_id, thread_id ORDER BY time_ns, change, end_ns DESC
                            ROWS UNBOUNDED PRECEDING)
    )
    SELECT run_id, thread_id, time_ns,
           last_value(name IGNORE NULLS) OVER (PARTITION BY run_id, thread_id, depth ORDER BY place)
               AS operator
    FROM edges QUALIFY next_ns IS DISTINCT FROM time_ns"""

# A launch inside a handover was asked for when that work was queued. Any other was asked for as it was made.
_LAUNCHES = """
    WITH asked AS (
        SELECT l.*, coalesce(l.start_ns <= h.end_ns, false) AS queued,
               CASE WHEN queued THEN h.requested_ns ELSE l.start_ns END AS requested_ns,
               CASE WHEN queued THEN h.requester_id ELSE l.thread_id END AS requester_id
        FROM stored_launches l
        ASOF LEFT JOIN stored_handovers h ON l.run_id = h.run_id AND l.start_ns >= h.start_ns
    )
    SELECT node, run, launch_id, a.thread_id, n.name, a.start_ns, a.end_ns, requested_ns, requester_id,
           operator, CASE WHEN requested_ns <= s.end_ns THEN s.step END AS step, a.run_id
    FROM asked a
    ASOF LEFT JOIN running_operators o
      ON a.run_id = o.run_id AND requester_id = o.thread_id AND requested_ns >= o.time_ns
    ASOF LEFT JOIN (SELECT * FROM stored_step_marks WHERE NOT on_device) s
      ON a.run_id = s.run_id AND requested_ns >= s.start_ns
    LEFT JOIN names n ON n.hash = a.name_hash
    LEFT JOIN (SELECT DISTINCT run_id, node, run FROM stored_tasks) r ON r.run_id = a.run_id"""

_ALLOCATIONS = """
    WITH blocks AS (
        SELECT *, CASE WHEN lead(bytes) OVER at_address < 0 THEN lead(time_ns) OVER at_address END
                      AS released_ns
        FROM stored_memory_events
        WINDOW at_address AS (PARTITION BY run_id, device_id, address ORDER BY time_ns, bytes)
        QUALIFY bytes > 0
    )
    SELECT node, run, device_id, coalesce(n.name, o.operator) AS operator, bytes,
           b.time_ns AS allocated_ns, released_ns, b.run_id
    FROM blocks b
    ASOF LEFT JOIN running_operators o
      ON b.run_id = o.run_id AND b.thread_id = o.thread_id AND b.time_ns >= o.time_ns
    LEFT JOIN names n ON n.hash = name_hash
    LEFT JOIN (SELECT DISTINCT run_id, node, run FROM stored_memory) r ON r.run_id = b.run_id"""

_MEMORY_PEAKS = """
    SELECT node, run, device_id, max(allocated_bytes) AS allocated_bytes,
           max(reserved_bytes) AS reserved_bytes,
           arg_max(m.time_ns, (m.allocated_bytes, -m.time_ns)) AS time_ns, run_id
    FROM stored_memory m GROUP BY node, run, device_id, run_id"""

_MEMORY_HOLDERS = """
    SELECT p.node, p.run, device_id, operator, sum(bytes)::BIGINT AS bytes, count(*) AS blocks, run_id
    FROM allocations JOIN memory_peaks p USING (run_id, device_id)
    WHERE allocated_ns <= time_ns AND coalesce(released_ns > time_ns, true)
    GROUP BY ALL"""

HELPER_VIEWS = {"running_operators": _RUNNING_OPERATORS}
PUBLIC_VIEWS = {
    "launches": _LAUNCHES,
    "allocations": _ALLOCATIONS,
    "memory_peaks": _MEMORY_PEAKS,
    "memory_holders": _MEMORY_HOLDERS,
}
