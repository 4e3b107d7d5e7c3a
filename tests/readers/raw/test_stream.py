"""One stream, read in passes: where it resumes, what it holds, and what it notes as lost."""

import struct

import pytest

from msprof_agent.arrays import NEVER
from msprof_agent.disk.slices import Slices
from msprof_agent.readers.folder import Folder
from msprof_agent.readers.interface import StartOver
from msprof_agent.readers.raw.context import RunContext
from msprof_agent.readers.raw.progress import Cut, RawProgress
from msprof_agent.readers.raw.stream import Stream
from tests.support.cluster import plant

AGING = "run/host/data/aging.compact.task_track"
UNAGING = "run/host/data/unaging.compact.task_track"
GARBAGE = b"\xff" * 64


def tracks(*times):
    """Pack a record of 64 bytes for each time: magic, level, type, thread, length and time."""
    return b"".join(struct.pack("<HHIIIQ40x", 0x5A5A, 5000, 0, 1, 40, time) for time in times)


class Passes:
    """A stream that grows, with the progress that its passes keep."""

    def __init__(self, root, name=AGING, started_ns=0):
        self._root = root
        self._name = name
        self._context = RunContext(started_ns=started_ns)
        self.progress = RawProgress()
        self.written = []

    def append(self, data, number=0):
        """Add bytes to a slice, make a pass, and return its stream."""
        plant({f"{self._name}.slice_{number}": data}, self._root)
        folder = Folder(self._root, "run")
        slices = Slices(self._root, folder.streams[self._name])
        stream = Stream(self._name, slices, folder, self._context, self.progress)
        self.news = stream.read_records(self._write, final=False)
        return stream

    def _write(self, table, rows, settled):
        self.written += rows["time_ns"].to_pylist()


def times_held(stream):
    return [time for _, rows in stream.buffer.facts for time in rows["time"].tolist()]


def test_a_record_is_written_once_and_its_fact_is_held_again_in_the_next_pass(tmp_path):
    passes = Passes(tmp_path)
    passes.append(tracks(10, 20))
    stream = passes.append(tracks(30))
    assert passes.written == times_held(stream) == [10, 20, 30]
    assert passes.news.earliest == 30


def test_what_was_let_go_is_not_read_again(tmp_path):
    passes = Passes(tmp_path)
    passes.append(tracks(10, 20)).let_go(Cut(time=25, keep_from=25))
    assert times_held(passes.append(tracks(30))) == [30]


def test_half_a_record_waits_for_its_rest_in_the_next_slice(tmp_path):
    passes = Passes(tmp_path)
    passes.append(tracks(10, 20)[:100])
    assert passes.written == [10]
    passes.append(tracks(10, 20)[100:], number=1)
    assert (passes.written, passes.progress.undecoded) == ([10, 20], [])


def test_one_wild_stamp_does_not_set_a_streams_time(tmp_path):
    assert Passes(tmp_path).append(tracks(10, 20, 10**15)).progress.time == 20


def test_an_earlier_slice_that_comes_late_has_the_run_start_over(tmp_path):
    passes = Passes(tmp_path)
    passes.append(tracks(20), number=1)
    with pytest.raises(StartOver, match="an earlier slice"):
        passes.append(tracks(10), number=0)


@pytest.mark.parametrize(("name", "descriptions"), [(AGING, 0), (UNAGING, 1)])
def test_a_fact_from_before_the_start_is_not_late_but_may_describe(tmp_path, name, descriptions):
    passes = Passes(tmp_path, name, started_ns=15)
    passes.append(tracks(10, 20))
    assert (passes.news.earliest, len(passes.news.descriptions)) == (20, descriptions)


def test_garbage_is_listed_and_is_a_loss_from_the_record_before_it_to_the_one_after(tmp_path):
    passes = Passes(tmp_path)
    stream = passes.append(tracks(10, 20) + GARBAGE + tracks(50, 60, 70))
    assert stream.progress.losses == [(20, 50)]
    assert [(found.offset, found.size) for found in passes.progress.undecoded] == [(128, 64)]


def test_a_loss_lasts_until_a_later_pass_finds_a_record(tmp_path):
    passes = Passes(tmp_path)
    assert passes.append(tracks(10, 20) + 2 * GARBAGE).progress.losses == [(20, NEVER)]
    assert passes.append(tracks(50, 60, 70)).progress.losses == [(20, 50)]


def test_a_slice_that_is_missing_is_a_loss(tmp_path):
    passes = Passes(tmp_path)
    passes.append(tracks(10))
    assert passes.append(tracks(50), number=2).progress.losses == [(10, 50)]
