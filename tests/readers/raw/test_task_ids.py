"""The keys of tasks, from the words in which devices write ids."""

import numpy as np
import pytest

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.task_ids import (
    IdFormat,
    context_of,
    device_in,
    id_range_of,
    stream_key,
    task_key,
    unique_key,
    whole_task,
    with_context,
)


def words(*values):
    return [np.array([value], np.uint16) for value in values]


def parts(key, id_format=IdFormat.FLAGGED):
    """Return the device, the stream and the task in a key."""
    return tuple(part.item() for part in (device_in(key), *id_format.ids_of(key)))


@pytest.mark.parametrize(
    ("stream_word", "task_word", "stream", "task"),
    [
        pytest.param(0x0805, 0xF234, 0x005, 0xF234, id="with no flag the stream has 11 bits"),
        pytest.param(0x5005, 0xB234, 0x005, 0x5234, id="bit 12 moves the task's top three bits"),
        pytest.param(0x2ABC, 0x9D05, 0x505, 0x9ABC, id="bit 13 swaps the low twelve bits"),
        pytest.param(0x3005, 0x1234, 0x005, 0x3234, id="under bit 12, bit 13 is a bit of the task"),
    ],
)
def test_flagged_ids(stream_word, task_word, stream, task):
    assert parts(IdFormat.FLAGGED.logged_key(5, 0, *words(stream_word, task_word))) == (5, stream, task)


@pytest.mark.parametrize(
    ("entry_kind", "stream_word", "task_word", "stream", "task"),
    [
        pytest.param(0, 0x1005, 0x9234, 0x1005, 0x9234, id="with no flag the stream has 15 bits"),
        pytest.param(0, 0x9234, 0x9005, 0x1005, 0x9234, id="bit 15 swaps the bits below it"),
        pytest.param(0, 0x9234, 0x1005, 0x1005, 0x1234, id="the flag is no bit of the task"),
        pytest.param(3, 0x9005, 7, 0x1005, 7, id="a placeholder is never swapped"),
        pytest.param(4, 0x9005, 7, 0x1005, 7, id="an event record is never swapped"),
    ],
)
def test_expanded_ids(entry_kind, stream_word, task_word, stream, task):
    key = IdFormat.EXPANDED.logged_key(5, *words(entry_kind << 10, stream_word, task_word))
    assert parts(key) == (5, stream, task)


def test_a_key_keeps_only_the_low_word_of_a_tasks_id():
    assert parts(IdFormat.FLAGGED.key(5, np.array([0xFFFE]), np.array([0x3_0007]))) == (5, 0xFFFE, 7)


def test_on_a_950_a_key_has_the_whole_id_and_no_stream():
    key = IdFormat.UNIQUE.key(5, np.array([4]), np.array([0xF003_0007], np.uint32))
    assert parts(key, IdFormat.UNIQUE) == (5, NONE, 0xF003_0007)


@pytest.mark.parametrize(
    ("id_format", "ids"), [(IdFormat.EXPANDED, (5, 0x8004, 7)), (IdFormat.UNIQUE, (5, NONE, 0x7_8004))]
)
def test_two_plain_words_are_a_stream_and_a_task_or_on_a_950_one_number(id_format, ids):
    assert parts(id_format.key_of_words(5, *words(0x8004, 7)), id_format) == ids


def test_narrow_or_negative_fields_do_not_spill_into_other_parts():
    key = unique_key(np.array([0x1005], np.uint16), np.array([-1], np.int32))
    assert parts(key, IdFormat.UNIQUE) == (5, NONE, 0xFFFF_FFFF)


@pytest.mark.parametrize(("context", "kept"), [(NONE, NONE), (0, 0), (9, 9), (-5, NONE), (2**31 - 1, 0xFFFF)])
def test_a_context_lies_below_the_task_and_never_changes_it(context, kept):
    task = task_key(5, *words(4, 7))
    subtask = with_context(task, np.array([context], np.int32))
    assert (context_of(subtask).item(), whole_task(subtask).item()) == (kept, task.item())


def test_a_range_of_ids_is_one_stream_of_one_device():
    keys = task_key(np.array([5, 5, 5, 6]), np.array([4, 4, 5, 4]), np.array([0, 0xFFFF, 0, 0]))
    assert id_range_of(keys).tolist() == [0x5_0004, 0x5_0004, 0x5_0005, 0x6_0004]


def test_a_streams_key_has_the_device_above_32_bits_of_stream():
    keys = stream_key(np.array([5, 5], np.uint8), np.array([4, NONE], np.int32))
    assert keys.tolist() == [0x5_0000_0004, 0x5_FFFF_FFFF]
