"""What the joins of both formats produce, and the steps that they share."""

from dataclasses import dataclass, field

import numpy as np

from msprof_agent.arrays import NONE, Array, Index, Rows, at, mix, ordinals, reduce_by
from msprof_agent.records.fields import read_tensor
from msprof_agent.records.layout import Names

SHAPE_COLUMNS = tuple(
    f"{side}_{part}" for side in ("input", "output") for part in ("shapes", "data_types", "formats")
)


@dataclass
class Joined:
    tasks: Rows
    """key, batch, name, op_type, type, shape, block_dims, model_id, is_hccl, start, end"""
    ops: Rows
    """One rank's part in a collective: device, group, name, local_rank, global_rank, rank_size, done"""
    hccl: Rows
    """Their tasks in launch order: op, the fields of `hccl_info`, key, start, end"""
    shapes: dict[int, tuple[str, ...]]
    oddities: dict[str, Array] = field(default_factory=dict)
    """The times of records that did not join as they should, by cause."""


def spans_of(events: Rows) -> Rows:
    """Each start with the end that follows it, if there is one; in order of key, then of time."""
    by_time = np.argsort(events["time"] * 2 + events["is_end"], kind="stable")
    order = by_time[np.argsort(events["key"][by_time], kind="stable")]
    key, time, is_end = events["key"][order], events["time"][order], events["is_end"][order]
    starts = np.flatnonzero(~is_end)
    ended = np.append((key[1:] == key[:-1]) & is_end[1:], False)[starts]
    return Rows(key=key[starts], start=time[starts], end=at(time, np.where(ended, starts + 1, NONE)))


def shapes_of(
    owners: Array, tensors: Rows, wanted: Array, data_types: Names
) -> tuple[Array, dict[int, tuple[str, ...]]]:
    """A hash of all the tensor records of each wanted owner, or 0, and what each hash stands for."""
    known, group = np.unique(owners, return_inverse=True)
    hashes = reduce_by(np.add, group, mix(tensors["hash"], ordinals(group)), len(known), 0)
    records, descriptions = Index(group), {}
    distinct_hashes, examples = np.unique(hashes, return_index=True)
    for shape, first, rows in zip(distinct_hashes.tolist(), *records.bounds(examples), strict=True):
        parts = tensors["tensors"][records.order[first : first + rows]]
        descriptions[shape] = _describe([words for part in parts for words in part], data_types)
    return at(hashes, Index(known).nth(wanted), 0), descriptions


def _describe(tensors: list[list[int]], data_types: Names) -> tuple[str, ...]:
    """As Huawei's summaries write them: commas between dimensions, semicolons between tensors."""
    described = [read_tensor(words, data_types) for words in tensors]
    for tensor in described:
        tensor["shape"] = ",".join(map(str, tensor["shape"]))
    return tuple(
        ";".join(tensor[part] for tensor in described if tensor["tensor_type"] == side)
        for side in ("INPUT", "OUTPUT")
        for part in ("shape", "data_type", "format")
    )
