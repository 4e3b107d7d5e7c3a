"""Which streams the cut waits for."""

from msprof_agent.arrays import NONE
from msprof_agent.readers.raw.pace import PATIENCE_NS, StreamPace, awaited_batches, cut_time, leading_streams

NOW = 10 * PATIENCE_NS
MAIN = StreamPace(NOW, bytes_read=1_000_000, rows_held=1000, is_batched=False)


def is_awaited(time, bytes_read, rows_held):
    other = StreamPace(time, bytes_read, rows_held, is_batched=False)
    return other in leading_streams([MAIN, other])


def test_a_stream_that_seldom_writes_is_not_waited_for():
    assert not is_awaited(NOW - 1, bytes_read=900, rows_held=1)


def test_a_steady_stream_is_waited_for_until_patience_ends():
    assert is_awaited(NOW - PATIENCE_NS + 1, bytes_read=1100, rows_held=1)
    assert not is_awaited(NOW - PATIENCE_NS, bytes_read=1100, rows_held=1)


def test_a_busy_stream_is_waited_for_however_far_behind_it_is():
    assert is_awaited(1, bytes_read=1, rows_held=53)
    assert not is_awaited(1, bytes_read=1, rows_held=52)


def test_a_devices_batch_is_waited_for_unless_the_run_has_passed_it_or_too_much_is_held():
    device = StreamPace(50, bytes_read=1, rows_held=1, is_batched=True)
    assert awaited_batches([MAIN, device], reached=50, most_rows=1002) == [device]
    assert awaited_batches([MAIN, device], reached=51, most_rows=1002) == []
    assert awaited_batches([MAIN, device], reached=50, most_rows=1001) == []


def test_a_device_that_has_written_nothing_is_not_waited_for():
    assert awaited_batches([StreamPace(NONE, 0, 0, is_batched=True)], reached=NONE, most_rows=9) == []


def test_the_cut_is_a_margin_behind_the_slowest_stream():
    slow = StreamPace(50, 1, 1, is_batched=False)
    assert cut_time([MAIN, slow], margin_ns=20) == 30
    assert cut_time([MAIN, slow], margin_ns=50) == NONE
    assert cut_time([], margin_ns=20) == NONE
