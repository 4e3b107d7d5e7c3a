"""One rank's transit and wait, by plane, by link and by collective.

*Transit* is the time of copies over a link and of RDMA transfers. *Wait* is the time of the other waits. A
collective's transit is the time in which any plane transfers, and its wait the rest in which any waits.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows, at, reduce_by, starts_of
from msprof_agent.readers.raw.meanings import COPY, SEND, WAIT, WRITE, means
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of

COUNTS_AS = {0: "transit", 1: "wait"}

_ON_CHIP = number_of(enums.LINK, "ON_CHIP")
_ROCE = number_of(enums.LINK, "ROCE")
_SDMA = number_of(enums.TRANSPORT, "SDMA")
_UB = number_of(enums.TRANSPORT, "UB")
_PAYLOAD = number_of(enums.RDMA_TYPE, "PAYLOAD")
_PULLS = number_of(enums.ROLE, "DST")
_HANDSHAKE_TASKS = 4
_P2P_HANDSHAKE_TASKS = 2
"""How many tasks follow the payload of an RDMA transfer, as Huawei's parser counts them."""
_PLANE_BITS = 32
_LONGEST_NS = 2**44
"""Windows are cut at about five hours, so that their sum cannot overflow."""
_USED_COLUMNS = (
    *("op", "plane_id", "name", "remote_rank", "role", "link_type", "transport_type", "type", "size"),
    *("start", "end"),
)


@dataclass
class Sums:
    """What the tasks add up to. `planes` and `links` point into the ops by their column `op`."""

    ops: Rows
    """Each op's `transit`, `wait` and `bytes`; in `sync` its wait before any transfer; and the length of its
    `longest_wait`, with the peer that it `waited_for`."""
    planes: Rows
    links: Rows
    """A link is one plane's transfers with one peer, over one type of link and in one direction."""
    counts_as: Array
    """For each task as it was given, a key of `COUNTS_AS` or NONE."""


def add_up(ops: Rows, tasks: Rows, meanings: Mapping[int, str]) -> Sums:
    """Add up each op's tasks, which are given in the order of their queue.

    An op says whether it is `p2p`. It may have a `start`, before which nothing counts, and may say that its
    tasks are not `detailed`, which leaves its sums unknown.
    """
    order = np.argsort((tasks["op"] << _PLANE_BITS) | tasks["plane_id"], kind="stable")
    tasks = tasks.select(_USED_COLUMNS).take(order)
    # A `plane_id` counts within its op, and a `plane` over all ops.
    tasks["plane"] = np.cumsum(starts_of(tasks["op"], tasks["plane_id"])) - 1
    start = _window_starts(ops, tasks)
    end = reduce_by(np.maximum, tasks["op"], tasks["end"], ops.size, NONE)
    detailed = ops.get("detailed", np.ones(ops.size, bool))
    measured = detailed & (start < NEVER)

    sends, in_send = _rdma_transfers(tasks, ops["p2p"], meanings)
    is_copy = _copies_over_links(tasks, meanings) & ~in_send
    is_wait = means(tasks["name"], WAIT, meanings) & ~in_send
    transfers = Rows.concat([sends, tasks.take(is_copy)])
    waits = _from_start(tasks.select(("op", "plane", "remote_rank", "start", "end")).take(is_wait), start)
    moving = _timed(transfers)
    waiting = _timed(waits)

    times = _op_times(moving, waiting, start, end)
    totals = Rows({name: np.where(measured, time, NONE) for name, time in times.items()})
    moved_bytes = reduce_by(np.add, transfers["op"], transfers["size"], ops.size, 0)
    totals["bytes"] = np.where(detailed, moved_bytes, NONE)
    totals.update(_longest_waits(waits, ops.size))
    only_peer = _only_peers(tasks, ops["p2p"])
    totals["waited_for"] = np.where(totals["waited_for"] == NONE, only_peer, totals["waited_for"])

    counts_as = np.empty(tasks.size, np.int8)
    counts_as[order] = np.select([in_send | is_copy, is_wait], list(COUNTS_AS), NONE)
    # Bytes whose time is not known would inflate the bandwidth of a link that was measured.
    links = _links(transfers.where((transfers["end"] != NONE) | ~measured[transfers["op"]]))
    return Sums(totals, _planes(tasks, moving, waiting, measured), links, counts_as)


def _window_starts(ops: Rows, tasks: Rows) -> Array:
    """Return when each op began, or NEVER. Unless the ops state it, that is when its first task did."""
    if "start" in ops:
        return np.where(ops["start"] == NONE, NEVER, ops["start"])
    task_starts = np.where(tasks["start"] == NONE, NEVER, tasks["start"])
    return reduce_by(np.minimum, tasks["op"], task_starts, ops.size, NEVER)


def _copies_over_links(tasks: Rows, meanings: Mapping[int, str]) -> Array:
    """Say which tasks copy over a link. A write loses its role here, so that it counts as a push."""
    is_write = means(tasks["name"], WRITE, meanings)
    tasks["role"] = np.where(is_write, NONE, tasks["role"])
    copies = means(tasks["name"], COPY, meanings) | is_write
    by_dma = (tasks["transport_type"] == _SDMA) | (tasks["transport_type"] == _UB)
    return np.asarray(copies & by_dma & (tasks["link_type"] > _ON_CHIP))


def _rdma_transfers(tasks: Rows, p2p: Array, meanings: Mapping[int, str]) -> tuple[Rows, Array]:
    """Return the transfers, and which tasks lie in one.

    A transfer is one or more payloads in a row on one plane, and the handshake that follows them. The
    handshake stops short at the end of the plane, and at the next transfer.
    """
    is_payload = means(tasks["name"], SEND, meanings) & (tasks["type"] == _PAYLOAD)
    begins_series = starts_of(tasks["plane"], is_payload)
    ends_series = np.roll(begins_series, -1)
    first = np.flatnonzero(is_payload & begins_series)
    last_payload = np.flatnonzero(is_payload & ends_series)
    sends = tasks.take(first)

    next_plane = np.searchsorted(tasks["plane"], sends["plane"], "right")
    next_transfer = np.append(first, tasks.size)[1:]
    handshake = np.where(p2p[sends["op"]], _P2P_HANDSHAKE_TASKS, _HANDSHAKE_TASKS)
    last = np.minimum(last_payload + handshake, np.minimum(next_plane, next_transfer) - 1)

    bytes_so_far = np.cumsum(tasks["size"])
    sends.update(
        size=bytes_so_far[last_payload] - bytes_so_far[first] + sends["size"],
        end=np.where(sends["start"] == NONE, NONE, tasks["end"][last]),
        role=np.full(len(first), NONE),
        link_type=np.where(sends["link_type"] > _ON_CHIP, sends["link_type"], _ROCE),
    )
    opened = np.bincount(first, minlength=tasks.size + 1)
    closed = np.bincount(last + 1, minlength=tasks.size + 1)
    return sends, np.cumsum(opened - closed)[:-1] > 0


def _from_start(waits: Rows, op_start: Array) -> Rows:
    """Cut off what precedes each window. The AI CPU's streams wait from the moment that they are filled."""
    start = op_start[waits["op"]]
    for edge in ("start", "end"):
        waits[edge] = np.where((waits[edge] == NONE) | (start == NEVER), NONE, np.maximum(waits[edge], start))
    return waits


def _timed(rows: Rows) -> Rows:
    """Return the rows that have both begun and ended."""
    return rows.select(("op", "plane", "start", "end")).where((rows["start"] != NONE) & (rows["end"] != NONE))


def _op_times(moving: Rows, waiting: Rows, start: Array, end: Array) -> dict[str, Array]:
    first_transit = reduce_by(np.minimum, moving["op"], moving["start"], len(start), NEVER)
    before_transit = Rows(waiting, end=np.minimum(waiting["end"], first_transit[waiting["op"]]))
    transit = _covered(moving, start, end)
    return {
        "transit": transit,
        "wait": _covered(Rows.concat([moving, waiting]), start, end) - transit,
        "sync": _covered(before_transit, start, end),
    }


def _covered(spans: Rows, op_start: Array, op_end: Array) -> Array:
    """Return for each op the time that any of its spans covers.

    The ops' windows are laid end to end, so that one sweep serves them all. In the order of their
    beginnings, each span adds the part that lies beyond the furthest end so far.
    """
    op = spans["op"]
    length = np.clip(op_end - op_start, 0, _LONGEST_NS)
    origin = (np.cumsum(length) - length)[op]
    begin = np.clip(spans["start"] - op_start[op], 0, length[op]) + origin
    end = np.clip(spans["end"] - op_start[op], 0, length[op]) + origin
    order = np.argsort(begin, kind="stable")
    furthest_end = np.append(0, np.maximum.accumulate(end[order]))[:-1]
    added = np.maximum(end[order] - np.maximum(begin[order], furthest_end), 0)
    return reduce_by(np.add, op[order], added, len(op_start), 0)


def _longest_waits(waits: Rows, ops: int) -> dict[str, Array]:
    """Return the peer of each op's longest wait. One that has not ended is the longest, and has no length."""
    waits = waits.where((waits["start"] != NONE) & (waits["remote_rank"] != NONE))
    op = waits["op"]
    is_open = waits["end"] == NONE
    length = np.where(is_open, NEVER, waits["end"]) - waits["start"]
    longest = np.flatnonzero(length == reduce_by(np.maximum, op, length, ops, 0)[op])
    chosen = reduce_by(np.maximum, op[longest], longest, ops, NONE)  # Of equal waits, the last is taken.
    return {
        "waited_for": at(waits["remote_rank"], chosen),
        "longest_wait": at(np.where(is_open, NONE, length), chosen),
    }


def _only_peers(tasks: Rows, p2p: Array) -> Array:
    """Return the peer of each send or receive whose tasks name just one, even if they have not run."""
    names_peer = p2p[tasks["op"]] & (tasks["remote_rank"] != NONE) & (tasks["link_type"] != _ON_CHIP)
    op = tasks["op"][names_peer]
    peers = tasks["remote_rank"][names_peer].astype(np.int64)
    highest = reduce_by(np.maximum, op, peers, len(p2p), NONE)
    lowest = reduce_by(np.minimum, op, peers, len(p2p), NEVER)
    return np.where(highest == lowest, highest, NONE)


def _planes(tasks: Rows, moving: Rows, waiting: Rows, measured: Array) -> Rows:
    """Return each plane's sums. Its tasks run one after another, so their times simply add up."""
    planes = tasks.select(("op", "plane_id")).take(starts_of(tasks["plane"]))
    planes["tasks"] = np.bincount(tasks["plane"])
    planes["bytes"] = reduce_by(np.add, tasks["plane"], tasks["size"], planes.size, 0)
    for name, rows in (("transit", moving), ("wait", waiting)):
        time = reduce_by(np.add, rows["plane"], rows["end"] - rows["start"], planes.size, 0)
        planes[name] = np.where(measured[planes["op"]], time, NONE)
    return planes


def _links(transfers: Rows) -> Rows:
    """Return each link's sums, with the `start` of its first transfer."""
    transfers["pulled"] = transfers["role"] == _PULLS
    keys = ("op", "plane_id", "remote_rank", "link_type", "pulled")
    transfers = transfers.take(np.lexsort([transfers[key] for key in reversed(keys)]))
    first = starts_of(*(transfers[key] for key in keys))
    link = np.cumsum(first) - 1
    links = transfers.select((*keys, "start")).take(first)
    links["transfers"] = np.bincount(link)
    links["bytes"] = reduce_by(np.add, link, transfers["size"], links.size, 0)
    transit = reduce_by(np.add, link, transfers["end"] - transfers["start"], links.size, 0)
    links["transit"] = np.where(links["start"] == NONE, NONE, transit)
    return links
