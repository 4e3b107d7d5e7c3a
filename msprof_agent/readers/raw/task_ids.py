"""Which task a record means, in each of the three ways in which devices write ids.

The joins know a task by its *key*, which is one number of three parts. From the high bits down, they are:

- the device, in 12 bits;
- the 32 bits of id that a device's record has room for, which are a stream and a task except on a 950;
- the context of a sub-task plus one, in 17 bits. They are 0 for a whole task.

The rules for the ids in a device's record are those of Huawei's parser, in `stars_common.py`.
"""

from enum import Enum

import numpy as np

from msprof_agent.arrays import NONE, Array

CONTEXT_BITS = 17
_CONTEXT = (1 << CONTEXT_BITS) - 1
_WORD_BITS = 16
_WORD = 0xFFFF
_ID_BITS = 32
_ID = 0xFFFFFFFF
_DEVICE = 0xFFF

# A record has a stream word and a task word. With flagged ids, one of two flags says how they are mixed.
_FLAGGED_STREAM = 0x7FF
_TASK_SPILLS = 0x1000
"""This flag says that the task's highest bits stand in the stream word."""
_SPILLED_BITS = 0xE000
_WORDS_SWAPPED = 0x2000
"""This flag says that the two words have traded their low bits."""
_SWAPPED_BITS = 0xFFF

# With expanded ids there is one flag, and the words trade all the bits below it.
_EXPANDED_STREAM = 0x7FFF
_EXPANDED_WORDS_SWAPPED = 0x8000
_ENTRY_KIND_SHIFT = 10
_NEVER_SWAPPED_KINDS = (3, 4)
"""The kinds of queue entry for a placeholder and for an event record."""


class IdFormat(str, Enum):
    """How a run's devices write the ids of tasks. Nothing in the device log itself tells."""

    FLAGGED = "flagged"
    """A stream's id has 11 bits, and flags above them say how the two words are mixed."""
    EXPANDED = "expanded"
    """A stream's id has 15 bits. CANN 8.5 and later write this, and say so in `expand_stream_spec`."""
    UNIQUE = "950"
    """A task has one id of 32 bits, and its record names no stream."""

    def key(self, device: Array | int, stream: Array, task: Array) -> Array:
        """Return the key of a task whose stream and id a record states apart."""
        if self is IdFormat.UNIQUE:
            return unique_key(device, task)
        return task_key(device, stream, task)

    def key_of_words(self, device: int, stream_word: Array, task_word: Array) -> Array:
        """Return the key of a task from two words that hold no flags. On a 950 they are one number."""
        if self is IdFormat.UNIQUE:
            return task_key(device, task_word, stream_word)
        return task_key(device, stream_word, task_word)

    def logged_key(self, device: int, header: Array | int, stream_word: Array, task_word: Array) -> Array:
        """Return the key of a task from the first word and the two words of ids in a 64-byte record."""
        if self is IdFormat.EXPANDED:
            return task_key(device, *_expanded_ids(header, stream_word, task_word))
        return task_key(device, *_flagged_ids(stream_word, task_word))

    def ids_of(self, key: Array) -> tuple[Array, Array]:
        """Return the stream and the task that a key stands for."""
        both = (key >> CONTEXT_BITS) & _ID
        if self is IdFormat.UNIQUE:
            return np.full(len(key), NONE), both
        return both >> _WORD_BITS, both & _WORD


def _flagged_ids(stream_word: Array, task_word: Array) -> tuple[Array, Array]:
    spills = (stream_word & _TASK_SPILLS) != 0
    swapped = ~spills & ((stream_word & _WORDS_SWAPPED) != 0)
    stream = np.where(swapped, task_word, stream_word) & _FLAGGED_STREAM
    task = np.where(spills, _with_bits_from(task_word, stream_word, _SPILLED_BITS), task_word)
    task = np.where(swapped, _with_bits_from(task_word, stream_word, _SWAPPED_BITS), task)
    return stream, task


def _expanded_ids(header: Array | int, stream_word: Array, task_word: Array) -> tuple[Array, Array]:
    swapped = (stream_word & _EXPANDED_WORDS_SWAPPED) != 0
    swapped &= ~np.isin(header >> _ENTRY_KIND_SHIFT, _NEVER_SWAPPED_KINDS)
    stream = np.where(swapped, task_word, stream_word) & _EXPANDED_STREAM
    task = np.where(swapped, _with_bits_from(task_word, stream_word, _EXPANDED_STREAM), task_word)
    return stream, task


def _with_bits_from(word: Array, donor: Array, bits: int) -> Array:
    """Return a word in which these bits are replaced by the donor's."""
    return (word & (_WORD - bits)) | (donor & bits)


def unique_key(device: Array | int, task: Array) -> Array:
    """Return the key of a task whose id is one number of 32 bits."""
    device_part = (np.asarray(device, np.int64) & _DEVICE) << _ID_BITS
    key: Array = device_part | (task.astype(np.int64) & _ID)
    return key << CONTEXT_BITS


def task_key(device: Array | int, stream: Array, task: Array) -> Array:
    """Return the key of a task from its stream and its id, of which a device logs only the low word."""
    stream_part = stream.astype(np.uint32) << _WORD_BITS
    return unique_key(device, stream_part | (task.astype(np.uint32) & _WORD))


def with_context(key: Array, context: Array) -> Array:
    """Return the key of a sub-task. A context of NONE leaves the whole task."""
    return np.asarray(key + context.astype(np.int64).clip(NONE, _WORD) + 1)


def context_of(key: Array) -> Array:
    """Return the context of a sub-task, or NONE for a whole task."""
    return (key & _CONTEXT) - 1


def whole_task(key: Array) -> Array:
    """Return the key of the task that a sub-task belongs to. A whole task keeps its key."""
    return key & ~_CONTEXT


def device_in(key: Array) -> Array:
    return key >> (CONTEXT_BITS + _ID_BITS)


def stream_key(device: Array, stream: Array) -> Array:
    """Return one number for a device and a stream of it."""
    return np.asarray((device.astype(np.int64) << _ID_BITS) | (stream.astype(np.int64) & _ID))


def id_range_of(key: Array) -> Array:
    """Return a key less its low word. Except on a 950, that tells its device and its stream."""
    return key >> (CONTEXT_BITS + _WORD_BITS)
