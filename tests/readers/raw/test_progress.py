"""What the raw reader remembers of a run."""

import msgspec

from msprof_agent.model.runs import Undecoded
from msprof_agent.readers.clocks import Clock
from msprof_agent.readers.raw.joined import Tally
from msprof_agent.readers.raw.progress import MAX_LISTED, Cut, RawProgress, StreamProgress, Stretch


def reported(*entries):
    progress = RawProgress()
    for entry in entries:
        progress.report(entry)
    return progress


def test_bad_bytes_that_touch_are_one_entry_if_file_and_cause_are_the_same():
    apart = [Undecoded("a", "torn", 9, 1), Undecoded("b", "torn", 5, 1), Undecoded("a", "garbage", 5, 1)]
    progress = reported(Undecoded("a", "torn", 0, 2), Undecoded("a", "torn", 2, 3), *apart)
    assert progress.undecoded == [Undecoded("a", "torn", 0, 5), *apart]


def test_a_remark_is_made_once_for_each_file():
    assert len(reported(Undecoded("a", "odd", 0), Undecoded("a", "odd", 64)).undecoded) == 1


def test_the_list_is_bounded_and_the_count_of_bytes_is_not():
    progress = reported(*(Undecoded("a", "torn", 2 * n, 1) for n in range(MAX_LISTED + 5)))
    assert (len(progress.undecoded), progress.undecoded_bytes) == (MAX_LISTED, MAX_LISTED + 5)


def test_progress_reads_back_equal_or_every_pass_would_start_over():
    stream = StreamProgress(
        (Clock(1, 2, (3, 4)), Clock()), 5, place=("a", 4), buffered=[Stretch(0, 5, False)]
    )
    cut = Cut(9, 8, counts={-(2**63): 1}, sightings={Tally.TIMED_TASK: 2}, captures=[(1, 2)], id_ranges={3})
    progress = RawProgress(streams={"a": stream}, cut=cut)
    assert msgspec.json.decode(msgspec.json.encode(progress), type=RawProgress) == progress
