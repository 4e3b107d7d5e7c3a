"""One rank's transit and wait, by plane, by link and by collective."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from msprof_agent.arrays import NEVER, NONE, Array, Rows, at, reduce_by, starts_of
from msprof_agent.records import enums
from msprof_agent.records.enums import number_of
from msprof_agent.records.layout import plain
from msprof_agent.records.sidecars import name_hash

WAIT, COPY, SEND, POINT_TO_POINT = "wait", "copy", "send", "p2p"
TASK_COLUMNS = (
    *("op", "key", "plane_id", "name", "remote_rank", "role", "link_type", "transport_type", "type"),
    *("size", "start", "end"),
)

_ON_CHIP, _ROCE = number_of(enums.LINK, "ON_CHIP"), number_of(enums.LINK, "ROCE")
_SDMA = number_of(enums.TRANSPORT, "SDMA")
_PAYLOAD = number_of(enums.RDMA_TYPE, "PAYLOAD")
_PULLS = number_of(enums.ROLE, "DST")
_LONGEST_NS = 2**44


def meaning_of(name: str) -> str | None:
    """What a task's or a collective's name means to the arithmetic."""
    name = plain(name)
    if name.startswith(("hcomsend", "hcomreceive", "hcomrecv", "hcombatchsendrecv")):
        return POINT_TO_POINT
    return {"notifywait": WAIT, "memcpy": COPY, "reduceinline": COPY, "rdmasend": SEND}.get(name)


KNOWN_MEANINGS = {
    name_hash(name): str(meaning_of(name))
    for name in (
        *("Notify_Wait", "Memcpy", "Reduce_Inline", "RDMASend"),
        *("hcom_send_", "hcom_receive_", "hcom_recv_", "hcom_batchSendRecv_"),
    )
}
"""These need no dictionary, since the hash of a name is the same everywhere."""


def means(hashes: Array, meaning: str, meanings: Mapping[int, str]) -> Array:
    return np.isin(hashes, [key for key, value in meanings.items() if value == meaning])


@dataclass
class Sums:
    """`planes` and `links` point into the ops by their `op` column; `ops` adds columns to them."""

    ops: Rows
    planes: Rows
    links: Rows


def add_up(ops: Rows, tasks: Rows, meanings: Mapping[int, str]) -> Sums:
    tasks = tasks.take(np.argsort(tasks["op"] << 32 | tasks["plane_id"], kind="stable"))
    op, is_first = tasks["op"], starts_of(tasks["op"], tasks["plane_id"])
    tasks["plane"] = np.cumsum(is_first) - 1
    sends, inside = _rdma_transfers(tasks, ops["p2p"], meanings)
    over_a_link = (tasks["transport_type"] == _SDMA) & (tasks["link_type"] > _ON_CHIP)
    transfers = Rows.concat([sends, tasks.take(means(tasks["name"], COPY, meanings) & over_a_link & ~inside)])
    waits = Rows({name: tasks[name] for name in ("op", "plane", "remote_rank", "start", "end")})
    waits = waits.take(means(tasks["name"], WAIT, meanings) & ~inside)

    start = reduce_by(
        np.minimum, op, np.where(tasks["start"] == NONE, NEVER, tasks["start"]), ops.size, NEVER
    )
    last = reduce_by(np.maximum, op, tasks["end"], ops.size, NONE)
    measured = start < NEVER
    moving, waiting = _timed(transfers), _timed(waits)
    first_transit = reduce_by(np.minimum, moving["op"], moving["start"], ops.size, NEVER)
    early = Rows(waiting, end=np.minimum(waiting["end"], first_transit[waiting["op"]]))
    transit = _covered([moving], start, last)
    totals = Rows(
        start=np.where(measured, start, NONE),
        end=np.where(ops["done"], last, NONE),
        bytes=reduce_by(np.add, transfers["op"], transfers["size"], ops.size, 0),
        transit=np.where(measured, transit, NONE),
        wait=np.where(measured, _covered([moving, waiting], start, last) - transit, NONE),
        sync=np.where(measured, _covered([early], start, last), NONE),
        **_longest_waits(waits, ops.size),
    )
    planes = Rows(op=op[is_first], plane_id=tasks["plane_id"][is_first])
    planes["tasks"] = np.bincount(tasks["plane"], minlength=planes.size)
    planes["bytes"] = reduce_by(np.add, tasks["plane"], tasks["size"], planes.size, 0)
    for name, rows in (("transit", moving), ("wait", waiting)):
        time = reduce_by(np.add, rows["plane"], rows["end"] - rows["start"], planes.size, 0)
        planes[name] = np.where(measured[planes["op"]], time, NONE)
    # Bytes whose time is not known would inflate a measured link's bandwidth.
    return Sums(
        totals, planes, _links(transfers.take((transfers["end"] != NONE) | ~measured[transfers["op"]]))
    )


def _timed(rows: Rows) -> Rows:
    chosen = (rows["start"] != NONE) & (rows["end"] != NONE)
    return Rows({name: rows[name][chosen] for name in ("op", "plane", "start", "end")})


def _rdma_transfers(tasks: Rows, p2p: Array, meanings: Mapping[int, str]) -> tuple[Rows, Array]:
    """A transfer is a row of payload sends and the handshake after it: four tasks, or two in a send."""
    payload = means(tasks["name"], SEND, meanings) & (tasks["type"] == _PAYLOAD)
    boundary = starts_of(tasks["plane"], payload)
    first = np.flatnonzero(payload & boundary)
    last_payload = np.flatnonzero(payload & np.append(boundary[1:], True)[: tasks.size])
    sends = tasks.take(first)
    plane_end = np.searchsorted(tasks["plane"], sends["plane"], "right")
    limit = np.minimum(plane_end, np.append(first[1:], tasks.size)[: len(first)]) - 1
    last = np.minimum(last_payload + np.where(p2p[sends["op"]], 2, 4), limit)
    sent = np.cumsum(tasks["size"])
    sends.update(
        size=sent[last_payload] - sent[first] + sends["size"],
        end=np.where(sends["start"] == NONE, NONE, tasks["end"][last]),
        role=np.full(len(first), NONE),
        link_type=np.where(sends["link_type"] > _ON_CHIP, sends["link_type"], _ROCE),
    )
    edges = np.bincount(first, minlength=tasks.size + 1) - np.bincount(last + 1, minlength=tasks.size + 1)
    return sends, np.cumsum(edges)[:-1] > 0


def _covered(parts: list[Rows], start: Array, last: Array) -> Array:
    """For each op, the time that at least one of these spans covers. The ops are laid end to end for it."""
    spans = Rows.concat(parts)
    op, length = spans["op"], np.clip(last - start, 0, _LONGEST_NS)
    origin = (np.cumsum(length) - length)[op]
    begin, end = (np.clip(spans[edge] - start[op], 0, length[op]) + origin for edge in ("start", "end"))
    order = np.argsort(begin, kind="stable")
    reached = np.append(0, np.maximum.accumulate(end[order]))[:-1]
    added = np.maximum(end[order] - np.maximum(begin[order], reached), 0)
    return reduce_by(np.add, op[order], added, len(start), 0)


def _longest_waits(waits: Rows, ops: int) -> dict[str, Array]:
    """The peer of each op's longest wait. One that has not ended is the longest, and has no length."""
    begun = np.flatnonzero((waits["start"] != NONE) & (waits["remote_rank"] != NONE))
    op, end = waits["op"][begun], waits["end"][begun]
    length = np.where(end == NONE, NEVER, end) - waits["start"][begun]
    longest = length == reduce_by(np.maximum, op, length, ops, 0)[op]
    chosen = reduce_by(np.maximum, op[longest], np.flatnonzero(longest), ops, NONE)
    return {
        "waited_for": at(waits["remote_rank"][begun], chosen),
        "longest_wait": at(np.where(end == NONE, NONE, length), chosen),
    }


def _links(transfers: Rows) -> Rows:
    transfers["pulled"] = transfers["role"] == _PULLS
    keys = ("op", "plane_id", "remote_rank", "link_type", "pulled")
    transfers = transfers.take(np.lexsort([transfers[key] for key in reversed(keys)]))
    first = starts_of(*(transfers[key] for key in keys))
    links, link = Rows({key: transfers[key][first] for key in (*keys, "start")}), np.cumsum(first) - 1
    links["transfers"] = np.bincount(link, minlength=links.size)
    links["bytes"] = reduce_by(np.add, link, transfers["size"], links.size, 0)
    transit = reduce_by(np.add, link, transfers["end"] - transfers["start"], links.size, 0)
    links["transit"] = np.where(links["start"] == NONE, NONE, transit)
    return links
