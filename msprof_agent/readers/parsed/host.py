"""The framework's tables, which a database and a text export state in the same terms."""

from msprof_agent.model import tables
from msprof_agent.readers.parsed.workspace import Workspace


def offer_framework_spans(workspace: Workspace) -> None:
    """Offer operators, steps and handovers from the view `framework_spans`.

    The view's `kind` is a `HostOpKind`, or `queue` for the two ends of a handover, which share their
    `correlation`.
    """
    if not workspace.has_rows("framework_spans"):
        return
    workspace.offer(
        tables.HOST_OPS,
        """SELECT thread_id, name, kind, start_ns, end_ns, dimensions(input_shapes) AS input_shapes
           FROM framework_spans WHERE kind <> 'queue'""",
    )
    workspace.offer(
        tables.STEP_MARKS,
        """SELECT digits_in(name) AS step, start_ns, end_ns, false AS on_device
           FROM framework_spans WHERE regexp_full_match(name, 'ProfilerStep#\\d+')""",
    )
    workspace.offer(
        tables.HANDOVERS,
        """SELECT taken.start_ns, taken.end_ns, put.start_ns AS requested_ns, put.thread_id AS requester_id
           FROM framework_spans taken JOIN framework_spans put USING (correlation)
           WHERE taken.kind = 'queue' AND prefix(taken.name, 'Dequeue')
             AND put.kind = 'queue' AND prefix(put.name, 'Enqueue')""",
    )


def offer_memory_events(workspace: Workspace) -> None:
    """Offer allocations and releases from `blocks`. No address is stated, so a row's number serves as one."""
    workspace.offer(
        tables.MEMORY_EVENTS,
        """SELECT coalesce(stated_id(device_id), this_device()) AS device_id, address, time_ns, bytes, name
           FROM (SELECT device_id, address, allocated_ns AS time_ns, bytes, name FROM blocks
                 UNION ALL
                 SELECT device_id, address, released_ns, -bytes, NULL FROM blocks)
           WHERE time_ns IS NOT NULL AND bytes IS NOT NULL""",
    )
