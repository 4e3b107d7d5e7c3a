"""The tensors of tasks. Few differ, so a task holds only a hash, and each hash is described once."""

import numpy as np

from msprof_agent.arrays import Array, Index, Rows, at, mix, ordinals, reduce_by, row_hashes
from msprof_agent.records.fields import read_tensor
from msprof_agent.records.layout import Names

SHAPE_COLUMNS = tuple(
    f"{side}_{part}" for side in ("input", "output") for part in ("shapes", "data_types", "formats")
)

Shapes = dict[int, tuple[str, ...]]
"""The values of `SHAPE_COLUMNS`, by the hash that stands for them."""


def tensor_facts(values: Array) -> dict[str, Array]:
    """Return for each record a hash of its tensors, and a reference to them that equal records share."""
    room = values["tensor_data"].shape[1]
    counts = np.minimum(values["tensor_num"], room)
    in_use = np.arange(room) < counts[:, None]
    words = values["tensor_data"] * in_use[:, :, None]
    hashes = mix(row_hashes(words.reshape(len(values), -1)), counts)
    _, first, index = np.unique(hashes, return_index=True, return_inverse=True)
    shared = np.fromiter((words[row, : counts[row]].tolist() for row in first), object, len(first))
    return {"hash": hashes, "tensors": shared[index]}


def shapes_of(owners: Array, tensors: Rows, wanted: Array, data_types: Names) -> tuple[Array, Shapes]:
    """Return a hash of all the tensor records of each wanted owner, or 0, and what each hash stands for."""
    if not tensors.size:
        return np.zeros(len(wanted), np.int64), {}
    different_owners, owner = np.unique(owners, return_inverse=True)
    # A sum would not depend on the order of an owner's records, so each is first mixed with its place.
    placed_hashes = mix(tensors["hash"], ordinals(owner))
    hashes = reduce_by(np.add, owner, placed_hashes, len(different_owners), 0)
    records = Index(owner)
    different_hashes, examples = np.unique(hashes, return_index=True)
    shapes = {}
    for shape, first, count in zip(different_hashes, *records.bounds(examples), strict=True):
        rows = records.order[first : first + count]
        words = [tensor for record in tensors["tensors"][rows] for tensor in record]
        shapes[int(shape)] = _describe(words, data_types)
    return at(hashes, Index(different_owners).nth(wanted), 0), shapes


def _describe(tensors: list[list[int]], data_types: Names) -> tuple[str, ...]:
    """Write them as Huawei's summaries do, with commas between dimensions and semicolons between tensors."""
    described = [read_tensor(words, data_types) for words in tensors]
    for tensor in described:
        tensor["shape"] = ",".join(map(str, tensor["shape"]))
    return tuple(
        ";".join(tensor[part] for tensor in described if tensor["tensor_type"] == side)
        for side in ("INPUT", "OUTPUT")
        for part in ("shape", "data_type", "format")
    )
