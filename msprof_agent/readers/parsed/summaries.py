"""Huawei's lists of collectives and links, in JSON files and in `analysis.db` and `cluster_analysis.db`.

They give each collective's window, group and bytes. Their transit and wait times are those of one plane,
and some releases write 0 there, so these are not read. The matrix gives, for each kind of collective in a
step, each link's total and up to seven single collectives: the fastest, the median and the slowest.
"""

import re
from pathlib import Path
from typing import TypeVar

import msgspec
import pyarrow as pa

from msprof_agent.model import tables
from msprof_agent.model.runs import RunInfo
from msprof_agent.protocol.producer import MAX_RANK
from msprof_agent.readers.folder import run_id_of
from msprof_agent.readers.parsed.sqlite import SqliteFile, WantedColumn
from msprof_agent.readers.parsed.workspace import Unreadable, Workspace
from msprof_agent.text import show_size

MAX_JSON_BYTES = 200_000_000
"""A list is decoded whole. This many bytes hold about 170,000 collectives."""

_TIME_TABLES = "ClusterCommunicationTime ClusterCommAnalyzerTime CommAnalyzerTime"
_BANDWIDTH_TABLES = "ClusterCommunicationBandwidth ClusterCommAnalyzerBandwidth CommAnalyzerBandwidth"
_MATRIX_TABLES = "ClusterCommunicationMatrix ClusterCommAnalyzerMatrix CommAnalyzerMatrix"
_STEP_TABLES = "ClusterStepTraceTime StepTraceTime"
_TRANSPORTS = ("SDMA", "RDMA")
"""Every byte goes by one of these. The lists repeat the bytes of SDMA under HCCS, PCIE and SIO."""

_OP_COLUMNS = """
    digits_in(step) AS step, label, signed(TRY_CAST("group" AS UBIGINT)) AS group_hash,
    microseconds_to_ns(start_us::VARCHAR) AS start_ns, start_ns + (elapsed_ms * 1e6)::BIGINT AS end_ns,
    (megabytes * 1e6)::BIGINT AS bytes"""
_MATRIX_COLUMNS = """
    digits_in(step) AS step, signed(TRY_CAST("group" AS UBIGINT)) AS group_hash, entry,
    nullif(label, '') AS label, stated_id(place) AS place, stated_id(peer) AS peer,
    CASE transport WHEN 'RDMA' THEN 'ROCE' ELSE transport END AS link,
    (megabytes * 1e6)::BIGINT AS bytes, (transit_ms * 1e6)::BIGINT AS transit_ns"""


class _Times(msgspec.Struct):
    start_us: float | None = msgspec.field(default=None, name="Start Timestamp(us)")
    elapsed_ms: float | None = msgspec.field(default=None, name="Elapse Time(ms)")


class _Traffic(msgspec.Struct):
    megabytes: float = msgspec.field(default=0, name="Transit Size(MB)")
    transit_ms: float = msgspec.field(default=0, name="Transit Time(ms)")
    transport: str = msgspec.field(default="", name="Transport Type")
    label: str = msgspec.field(default="", name="Op Name")


class _Collective(msgspec.Struct):
    times: _Times = msgspec.field(name="Communication Time Info")
    traffic: dict[str, _Traffic] = msgspec.field(default={}, name="Communication Bandwidth Info")

    @property
    def megabytes(self) -> float:
        return float(sum(self.traffic[name].megabytes for name in _TRANSPORTS if name in self.traffic))


Entry = TypeVar("Entry")


def _entries(path: Path, model: type[Entry]) -> list[tuple[str, str, str, Entry]]:
    """Return the step, name and group of each entry. Totals over all groups have no group, and are left."""
    size = path.stat().st_size
    if size > MAX_JSON_BYTES:
        raise Unreadable(
            f"it has {show_size(size)}, and at most {show_size(MAX_JSON_BYTES)} are read; "
            "export the run as a database, or profile fewer steps"
        )
    try:
        steps = msgspec.json.decode(
            path.read_text(encoding="utf-8-sig"),
            type=dict[str, dict[str, dict[str, model]]],  # type: ignore[valid-type]
            strict=False,
        )
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is cut or damaged ({error}); copy or export it again") from None
    entries = []
    for step, parts in steps.items():
        for part in parts.values():
            for key, entry in part.items():
                name, _, group = key.partition("@")
                if group:
                    entries.append((step, name, group, entry))
    return entries


def load_communication_json(path: Path, workspace: Workspace) -> None:
    """Load each collective's window, group and bytes into `listed_ops`."""
    rows = [
        {
            "step": step,
            "label": label,
            "group": group,
            "start_us": op.times.start_us,
            "elapsed_ms": op.times.elapsed_ms,
            "megabytes": op.megabytes,
        }
        for step, label, group, op in _entries(path, _Collective)
        if op.times.start_us
    ]
    if rows:
        workspace.insert("listed_ops", pa.Table.from_pylist(rows), _OP_COLUMNS)


def load_matrix_json(path: Path, workspace: Workspace) -> None:
    """Load each link's traffic into `matrix`. A link is named by its two ends, as in `0-1`."""
    rows = []
    for step, entry, group, links in _entries(path, dict[str, _Traffic]):
        for ends, traffic in links.items():
            if match := re.fullmatch(r"(\d{1,10})-(\d{1,10})", ends):
                where = {"step": step, "entry": entry, "group": group}
                places = {"place": int(match[1]), "peer": int(match[2])}
                rows.append(where | places | msgspec.structs.asdict(traffic))
    if rows:
        workspace.insert("matrix", pa.Table.from_pylist(rows), _MATRIX_COLUMNS)


def load_worker_analysis(file: SqliteFile, workspace: Workspace) -> None:
    """Load `analysis.db`, as far as the worker's other files have not said the same."""
    _copy_lists(file, workspace)
    workspace.offer(tables.STEP_SUMS, "SELECT * EXCLUDE (rank) FROM analysed_steps")
    if not workspace.has_rows("listed_ops"):
        workspace.execute(f"INSERT INTO listed_ops BY NAME SELECT {_OP_COLUMNS} FROM analysed_ops")
    if not workspace.has_rows("matrix"):
        workspace.execute(f"INSERT INTO matrix BY NAME SELECT {_MATRIX_COLUMNS} FROM analysed_links")


def is_cluster_analysis(file: SqliteFile) -> bool:
    return any(name.startswith("Cluster") for name in file.tables)


def load_cluster_analysis(file: SqliteFile, workspace: Workspace, whole: RunInfo) -> list[RunInfo]:
    """Load msprof-analyze's summary of a cluster, and describe each of its ranks as a run."""
    _copy_lists(file, workspace)
    infos = _describe_ranks(file, workspace, whole)
    if not infos:
        raise Unreadable(
            "its schema is unknown, or it lists no rank: it has no rows in ClusterStepTraceTime or "
            "ClusterCommunicationTime; run `msprof-analyze cluster -m all` again"
        )
    runs = {
        "rank": [info.rank for info in infos],
        "run_id": [info.id for info in infos],
        "device_id": [info.devices[0] for info in infos],
    }
    workspace.execute("CREATE TABLE cluster_ranks (rank BIGINT, run_id BIGINT, device_id BIGINT)")
    workspace.insert("cluster_ranks", pa.table(runs))
    # This matrix counts by global rank. A place is a rank's position among those that the group lists.
    workspace.execute(
        f"""INSERT INTO listed_ops BY NAME
            SELECT run_id, {_OP_COLUMNS} FROM analysed_ops JOIN cluster_ranks USING (rank);
            INSERT INTO ops BY NAME
            SELECT l.rowid AS op, l.* EXCLUDE (step), device_id
            FROM listed_ops l JOIN cluster_ranks USING (run_id);
            CREATE TABLE cluster_groups AS
            SELECT group_hash, list_sort(list(DISTINCT rank)) AS ranks
            FROM (SELECT signed(TRY_CAST("group" AS UBIGINT)) AS group_hash, rank
                  FROM (SELECT "group", rank FROM analysed_ops
                        UNION SELECT "group", unnest([place, peer]) FROM analysed_links))
            WHERE group_hash IS NOT NULL AND rank >= 0 AND rank < {MAX_RANK} GROUP BY group_hash;
            INSERT INTO matrix BY NAME
            SELECT m.* REPLACE (list_position(ranks, place) - 1 AS place,
                                list_position(ranks, peer) - 1 AS peer), run_id
            FROM (SELECT {_MATRIX_COLUMNS} FROM analysed_links) m
            JOIN cluster_groups USING (group_hash) JOIN cluster_ranks ON rank = place"""
    )
    by_rank = {info.rank: info for info in infos}
    for group, ranks in workspace.rows("FROM cluster_groups"):
        for rank in by_rank.keys() & ranks:
            by_rank[rank].groups[group] = ranks
    workspace.offer(
        tables.STEP_SUMS,
        "SELECT run_id, s.* EXCLUDE (rank) FROM analysed_steps s JOIN cluster_ranks USING (rank)",
    )
    workspace.offer(
        tables.STEP_MARKS,
        """SELECT run_id, step, min(start_ns) AS start_ns, max(end_ns) AS end_ns, true AS on_device
           FROM listed_ops WHERE step IS NOT NULL GROUP BY run_id, step""",
    )
    return infos


def _describe_ranks(file: SqliteFile, workspace: Workspace, whole: RunInfo) -> list[RunInfo]:
    host = WantedColumn("hostUid", "VARCHAR")
    file.copy(
        "RankDeviceMap", "seats", rank=WantedColumn("rankId"), device_id=WantedColumn("deviceId"), host=host
    )
    file.copy("HostInfo", "hosts", host=host, name=WantedColumn("hostName", "VARCHAR"))
    seats = workspace.rows(
        f"""SELECT rank, coalesce(min(stated_id(device_id)), rank), min(name)
            FROM (SELECT rank FROM analysed_ops UNION SELECT rank FROM analysed_steps)
            LEFT JOIN seats USING (rank) LEFT JOIN hosts USING (host)
            WHERE rank >= 0 AND rank < {MAX_RANK} GROUP BY rank ORDER BY rank"""
    )
    return [
        RunInfo(
            id=run_id_of(str(whole.id), str(rank)),
            name=f"{whole.name}, rank {rank}",
            size=whole.size // len(seats),
            devices=[device],
            host=host_name,
            node=host_name,
            rank=rank,
        )
        for rank, device, host_name in seats
    ]


def _copy_lists(file: SqliteFile, workspace: Workspace) -> None:
    """Make `analysed_ops`, `analysed_links` and `analysed_steps` from a database of either kind."""
    keys = {
        "step": WantedColumn("step", "VARCHAR"),
        "group": WantedColumn("group_name", "VARCHAR", required=True),
    }
    op_keys = {
        **keys,
        "rank": WantedColumn("rank_id"),
        "label": WantedColumn("hccl_op_name", "VARCHAR", required=True),
    }
    transport = WantedColumn("band_type transport_type", "VARCHAR")
    megabytes = WantedColumn("transit_size", "DOUBLE")
    file.copy(
        _TIME_TABLES,
        "analysed_times",
        **op_keys,
        start_us=WantedColumn("start_timestamp", "DOUBLE", required=True),
        elapsed_ms=WantedColumn("elapsed_time elapse_time", "DOUBLE", required=True),
    )
    file.copy(_BANDWIDTH_TABLES, "analysed_traffic", **op_keys, transport=transport, megabytes=megabytes)
    file.copy(
        _MATRIX_TABLES,
        "analysed_links",
        **keys,
        entry=WantedColumn("hccl_op_name", "VARCHAR"),
        label=WantedColumn("op_name", "VARCHAR"),
        place=WantedColumn("src_rank"),
        peer=WantedColumn("dst_rank"),
        transport=transport,
        megabytes=megabytes,
        transit_ms=WantedColumn("transit_time", "DOUBLE"),
    )
    file.copy(
        _STEP_TABLES,
        "analysed_sums",
        step=WantedColumn("step"),
        type=WantedColumn("type", "VARCHAR"),
        rank=WantedColumn("index"),
        compute_us=WantedColumn("computing", "DOUBLE", required=True),
        exposed_us=WantedColumn("communication_not_overlapped", "DOUBLE", required=True),
        overlapped_us=WantedColumn("overlapped", "DOUBLE"),
        idle_us=WantedColumn("free", "DOUBLE"),
    )
    # A transport's bytes are repeated in a row for each size of packet.
    workspace.execute(
        f"""CREATE OR REPLACE VIEW analysed_ops AS
            SELECT t.*, megabytes FROM analysed_times t
            LEFT JOIN (SELECT step, "group", rank, label, sum(megabytes) AS megabytes
                       FROM (SELECT DISTINCT * FROM analysed_traffic WHERE transport IN {_TRANSPORTS})
                       GROUP BY ALL) b
              ON t.label = b.label AND t."group" = b."group" AND t.step IS NOT DISTINCT FROM b.step
             AND t.rank IS NOT DISTINCT FROM b.rank
            WHERE start_us > 0 AND NOT prefix(t.label, 'Total');
            CREATE OR REPLACE VIEW analysed_steps AS
            SELECT rank, coalesce(step, 0) AS step, (compute_us * 1000)::BIGINT AS compute_ns,
                   (exposed_us * 1000)::BIGINT AS exposed_comm_ns,
                   (overlapped_us * 1000)::BIGINT AS overlapped_ns, (idle_us * 1000)::BIGINT AS idle_ns
            FROM analysed_sums WHERE coalesce(type, 'rank') = 'rank'"""
    )
