"""From the workspace's collectives, their tasks and the link matrix to the model's `rank_*` tables."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msprof_agent.arrays import NONE, Array, Rows
from msprof_agent.model import tables
from msprof_agent.model.runs import RunInfo
from msprof_agent.readers.parsed.workspace import Workspace
from msprof_agent.readers.raw import model_rows
from msprof_agent.readers.raw.hccl import Sums, add_up
from msprof_agent.readers.raw.meanings import meaning_of
from msprof_agent.readers.rows import RowWriter, name_hashes
from msprof_agent.records import enums
from msprof_agent.records.layout import Names

_TASKS_AT_ONCE = 200_000
"""About this many tasks are added up together, which bounds the memory that it takes."""

# Where only the last digits of a group's hash are known, and no known group ends so, they stand for it.
_FIND_GROUPS = """
    UPDATE ops SET group_hash = whole
    FROM (SELECT group_hash::BIT::UBIGINT % 1000 AS digits, min(group_hash) AS whole
          FROM known_groups GROUP BY digits HAVING count(DISTINCT group_hash) = 1)
    WHERE group_hash IS NULL AND digits = group_digits(label)"""

# When HCCL runs from the AI CPU, its kernel is listed as a collective beside the one that it serves.
# A task without a name says nothing of transit and wait, nor does one kernel that does both.
_NUMBER_OPS = """
    CREATE TABLE numbered_ops AS
    SELECT *, signed(hash(run_id, device_id, group_hash, p2p, fused)) AS member,
           row_number() OVER (PARTITION BY member ORDER BY start_ns, op) - 1 AS own_seq
    FROM (SELECT * REPLACE (coalesce(group_hash, group_digits(label), 0) AS group_hash,
                            coalesce(device_id, this_device()) AS device_id),
                 collective_kind(label) AS op_name,
                 coalesce(regexp_matches(label, '^hcom_?(send|receive|recv|batch_?send)', 'i'), false) AS p2p,
                 coalesce(regexp_matches(label, 'mc2|matmul', 'i'), false) AS fused
          FROM ops)
    WHERE fused OR NOT coalesce(contains(label, 'AicpuKernel'), false);
    CREATE VIEW described_tasks AS FROM op_tasks WHERE NOT regexp_matches(name, 'AivKernel$|^Ccu$');
    CREATE TABLE op_sums (
        op BIGINT, bytes BIGINT, transit_ns BIGINT, wait_ns BIGINT, sync_ns BIGINT, waited_for BIGINT,
        longest_wait_ns BIGINT)"""

# Unless the size is stated, it is the least that the peers which were seen imply.
_MEMBERS = """
    WITH places AS (
        SELECT run_id, device_id, group_hash, place, peer FROM described_tasks JOIN numbered_ops USING (op)
        UNION SELECT run_id, device_id, group_hash, place, peer
        FROM matrix JOIN (SELECT DISTINCT run_id, device_id, group_hash FROM numbered_ops)
            USING (run_id, group_hash)
    ), seen AS (
        SELECT run_id, device_id, group_hash, min(place) AS place, max(greatest(place, peer)) + 1 AS size
        FROM places GROUP BY ALL
    )
    SELECT node, run, run_id, device_id, member, group_hash, p2p, fused,
           coalesce(min(listed.place), min(seen.place)) AS local_rank,
           coalesce(max(rank_size), max(listed.size), max(seen.size)) AS rank_size
    FROM numbered_ops JOIN runs USING (run_id)
    LEFT JOIN seen USING (run_id, device_id, group_hash)
    LEFT JOIN listed_groups listed USING (run_id, group_hash)
    GROUP BY node, run, run_id, device_id, member, group_hash, p2p, fused"""

_OPS = """
    SELECT member, own_seq, op_name, start_ns, end_ns, launch_id, launch_ns, count, data_type, algorithm,
           first_stream AS stream_id, coalesce(s.bytes, o.bytes) AS bytes, s.* EXCLUDE (op, bytes)
    FROM numbered_ops o LEFT JOIN op_sums s USING (op)
    LEFT JOIN (SELECT op, arg_min(stream_id, start_ns) AS first_stream FROM op_tasks GROUP BY op)
        USING (op)"""

# The single collectives that the matrix names become rows of their own. The rest of a link's total is one
# more row, which belongs to no one collective. A send gets only that row: the matrix shows one of its
# two directions, and a batch would seem to have only that peer.
_MATRIX_LINKS = """
    WITH entries AS (
        SELECT * REPLACE (coalesce(step, 0) AS step), split_part(entry, '-', 1) AS kind
        FROM matrix WHERE link <> 'LOCAL' AND place <> peer
    ), singles AS (
        SELECT DISTINCT run_id, group_hash, step, kind, peer, member, own_seq, op_name, start_ns, link,
               e.bytes, transit_ns
        FROM entries e JOIN numbered_ops USING (run_id, group_hash, label) WHERE NOT p2p
    ), counted AS (
        SELECT run_id, group_hash, step, kind, peer, sum(bytes) AS bytes, sum(transit_ns) AS transit_ns
        FROM singles GROUP BY ALL
    ), first_ops AS (
        SELECT DISTINCT ON (run_id, group_hash, step, kind) run_id, group_hash, step, kind, member, op_name,
               o.start_ns
        FROM (SELECT run_id, group_hash, coalesce(step, 0) AS step, label FROM listed_ops)
        JOIN numbered_ops o USING (run_id, group_hash, label)
        JOIN (SELECT DISTINCT run_id, group_hash, step, kind FROM entries) USING (run_id, group_hash, step)
        WHERE contains(lower(op_name), kind) ORDER BY length(op_name), o.start_ns
    )
    SELECT member, own_seq, op_name, peer, link, false AS pulled, bytes, start_ns, transit_ns FROM singles
    UNION ALL
    SELECT member, NULL, op_name, peer, link, false, (e.bytes - coalesce(c.bytes, 0))::BIGINT AS rest_bytes,
           start_ns, (e.transit_ns - coalesce(c.transit_ns, 0))::BIGINT AS rest_ns
    FROM entries e JOIN first_ops USING (run_id, group_hash, step, kind)
    LEFT JOIN counted c USING (run_id, group_hash, step, kind, peer)
    WHERE suffix(entry, '-total') AND rest_bytes > 0 AND rest_ns > 0"""


def write_collectives(workspace: Workspace, writer: RowWriter, infos: list[RunInfo], node: str) -> None:
    """Write the tables that are added up from tasks, and offer the others."""
    _list_runs(workspace, infos, node)
    workspace.execute(_NUMBER_OPS)
    if workspace.has_rows("described_tasks"):
        _write_tasks(workspace, writer)
    else:
        workspace.offer(tables.RANK_LINKS, _MATRIX_LINKS, "matrix")
    workspace.offer(tables.RANK_MEMBERS, _MEMBERS, "numbered_ops")
    workspace.offer(tables.RANK_OPS, _OPS, "numbered_ops")


def complete_groups(workspace: Workspace, infos: list[RunInfo]) -> bool:
    """Find the group of each collective that states only its last digits. Return whether all were found."""
    listed = {group for info in infos for group in info.groups}
    workspace.execute("INSERT INTO known_groups SELECT unnest(?::BIGINT[])", list(listed))
    workspace.execute(_FIND_GROUPS)
    return not workspace.has_rows("ops WHERE group_hash IS NULL")


def _list_runs(workspace: Workspace, infos: list[RunInfo], node: str) -> None:
    workspace.execute(
        """CREATE TABLE runs (run_id BIGINT, node VARCHAR, run VARCHAR);
           CREATE TABLE listed_groups (run_id BIGINT, group_hash BIGINT, place BIGINT, size BIGINT)"""
    )
    runs = [{"run_id": info.id, "node": info.node or node, "run": info.name} for info in infos]
    workspace.insert("runs", pa.Table.from_pylist(runs))
    groups = [
        {"run_id": info.id, "group_hash": group, "place": ranks.index(info.rank), "size": len(ranks)}
        for info in infos
        for group, ranks in info.groups.items()
        if info.rank is not None and info.rank in ranks
    ]
    if groups:
        workspace.insert("listed_groups", pa.Table.from_pylist(groups))


def _write_tasks(workspace: Workspace, writer: RowWriter) -> None:
    """Add up transit and wait as for a raw run, a few whole collectives at a time."""
    workspace.execute(
        f"""CREATE TABLE chunks AS
            SELECT op, (sum(count(*)) OVER (ORDER BY op) // {_TASKS_AT_ONCE})::BIGINT AS chunk
            FROM described_tasks JOIN numbered_ops USING (op) GROUP BY op"""
    )
    for (chunk,) in workspace.rows("SELECT DISTINCT chunk FROM chunks ORDER BY chunk"):
        ops = workspace.table(
            """SELECT op, member, own_seq, op_name, p2p, start_ns FROM numbered_ops JOIN chunks USING (op)
               WHERE chunk = ? ORDER BY op""",
            chunk,
        )
        tasks = workspace.table(
            "SELECT t.* FROM described_tasks t JOIN chunks USING (op) WHERE chunk = ? ORDER BY op, start_ns",
            chunk,
        )
        _write_chunk(ops, tasks, workspace, writer)


def _write_chunk(ops: pa.Table, tasks: pa.Table, workspace: Workspace, writer: RowWriter) -> None:
    op_of_task = np.searchsorted(_numbers(ops["op"]), _numbers(tasks["op"]))
    sums = _add_up(ops, tasks, op_of_task)

    def keys(op: Array) -> dict[str, pa.Array]:
        return {name: ops[name].take(op) for name in ("member", "own_seq", "op_name")}

    stated = {name: tasks[name] for name in tasks.column_names if name not in ("op", "place", "is_payload")}
    workspace.insert("op_sums", pa.table({"op": ops["op"], **model_rows.total_columns(sums)}))
    writer.write(tables.RANK_PLANES, keys(sums.planes["op"]) | model_rows.plane_columns(sums))
    writer.write(tables.RANK_LINKS, keys(sums.links["op"]) | model_rows.link_columns(sums))
    writer.write(tables.RANK_TASKS, keys(op_of_task) | stated | model_rows.counts_as_column(sums))


def _add_up(ops: pa.Table, tasks: pa.Table, op_of_task: Array) -> Sums:
    """Parsed output does not say who pulled, so every copy counts as going to the peer, as for Huawei."""
    names = pc.dictionary_encode(tasks["name"].combine_chunks())
    hashes = name_hashes(names.dictionary)
    meanings = {
        key: meaning
        for key, name in zip(hashes.tolist(), names.dictionary.to_pylist(), strict=True)
        if (meaning := meaning_of(name))
    }
    as_records = Rows(
        op=op_of_task,
        plane_id=np.maximum(_numbers(tasks["plane_id"]), 0),
        name=hashes[names.indices.to_numpy()],
        remote_rank=_numbers(tasks["peer"]),
        role=np.full(len(tasks), NONE),
        link_type=_enum_numbers(tasks["link"], enums.LINK),
        transport_type=_enum_numbers(tasks["transport"], enums.TRANSPORT),
        type=_numbers(tasks["is_payload"]),
        size=np.maximum(_numbers(tasks["bytes"]), 0),
        start=_numbers(tasks["start_ns"]),
        end=_numbers(tasks["end_ns"]),
    )
    return add_up(Rows(p2p=_numbers(ops["p2p"]) == 1, start=_numbers(ops["start_ns"])), as_records, meanings)


def _numbers(column: pa.ChunkedArray) -> Array:
    values: Array = column.cast(pa.int64()).fill_null(NONE).to_numpy()
    return values


def _enum_numbers(column: pa.ChunkedArray, names: Names) -> Array:
    """Return the number of each of an enum's names, or NONE for one that it does not have."""
    places = pc.index_in(column, pa.array(list(names.values())))
    return _numbers(pa.array(list(names)).take(places))
