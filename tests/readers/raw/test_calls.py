"""Which call a record was written in."""

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.calls import Calls
from tests.readers.raw.recording import column, rows


def calls_of(*spans, thread=1):
    return Calls(rows(time=[start for start, _ in spans], end=[end for _, end in spans], thread=thread))


def around(calls, *times, thread=1):
    return calls.around(rows(time=list(times), thread=thread)).tolist()


def test_a_record_belongs_to_the_innermost_call():
    calls = calls_of((0, 100), (10, 40), (20, 30), (50, 60))
    assert around(calls, 25, 35, 45, 55, 101) == [2, 1, 0, 3, NONE]


def test_a_call_holds_both_of_its_ends():
    calls = calls_of((10, 40), (20, 30))
    assert around(calls, 9, 10, 20, 30, 40, 41) == [NONE, 0, 1, 1, 0, NONE]


def test_a_record_lies_only_in_calls_of_its_own_thread():
    calls = calls_of((0, 100), (10, 20), thread=[1, 2])
    assert calls.parent.tolist() == [NONE, NONE]
    assert around(calls, 15, 15, 15, 50, thread=[1, 2, 3, 2]) == [0, 1, NONE, NONE]


def test_a_parent_is_found_past_any_number_of_calls_that_have_returned():
    calls = calls_of((0, 100), (10, 50), (20, 40), (25, 30), (60, 70), (200, 300), (210, 220))
    assert calls.parent.tolist() == [NONE, 0, 1, 2, 0, NONE, 5]


def test_a_call_may_end_together_with_its_parent():
    assert calls_of((0, 50), (10, 50), (20, 50)).parent.tolist() == [NONE, 0, 1]


def test_calls_are_put_in_the_order_of_their_starts_and_otherwise_keep_theirs():
    calls = Calls(rows(time=[9, 5] * 20, end=list(range(10, 50)), thread=1))
    assert column(calls.rows, "end") == [*range(11, 50, 2), *range(10, 50, 2)]
