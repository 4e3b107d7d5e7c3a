"""torch_npu's status file. The samples follow what its source prints, in releases 7.0.0 and 26.1.0."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from msprof_agent.protocol.job_status import WatchedGroup, fold_members
from msprof_agent.watch.status_file import MAX_FILE_BYTES, FileName, MalformedStatus, parse_name, parse_status
from tests.support.watched import after, group, inside

NAME = FileName(rank=2, master_addr="head", device=0, world_size=4, pid=77, first_write_ms=1000)
TODAY = (
    b'{"exception_message":"","global_pg_end_time":1000,"is_master":false,"last_comm_op":['
    b'{"comm_ids":"all","op_type":"ALLREDUCE","pg_id":"0","seq":7,"status":"end"},'
    b'{"comm_ids":"2 3 ","op_type":"BROADCAST","pg_id":"group_name_2","seq":9,"status":"start"}]}'
)
FIRST_RELEASE = (
    b'{"last_comm_op":[{"seq":7, "op_type":"ALLREDUCE", "pg_id":0, "comm_ids":"all", "status":"end"}, '
    b'{"seq":9, "op_type":"BROADCAST", "pg_id":group_name_2, "comm_ids":"2 3 ", "status":"start"}], '
    b'"is_master":false, "exception_message":"", "global_pg_end_time":1000}\n'
)


@pytest.mark.parametrize("master", ["10.0.0.5", "my_job_master_0", "fe80::1"])
def test_a_name_gives_the_process_whatever_the_masters_address(master):
    assert parse_name(f"torch_hccl_status-13_{master}_5_16_4242_1700.log") == FileName(
        13, master, 5, 16, 4242, 1700
    )


@pytest.mark.parametrize("rest", ["1_h_0_4_7_1.log.tmp", "4_h_0_4_7_1.log", "1_h_0_999999_7_1.log", "x.log"])
def test_drafts_and_impossible_ranks_are_no_status_files(rest):
    assert parse_name(f"torch_hccl_status-{rest}") is None


@pytest.mark.parametrize(
    "content", [TODAY, FIRST_RELEASE, FIRST_RELEASE.replace(b"group_name_2", b'"group_name_2"')]
)
def test_every_release_gives_the_same_operations(content):
    status = parse_status(NAME, content)
    assert status.operations == (
        after(group("0", 0, 1, 2, 3), 7),
        inside(group("group_name_2", 2, 3), 9, "BROADCAST"),
    )
    assert (status.ended, status.error) == (False, "")


def test_the_first_releases_unescaped_message_is_read_as_it_stands():
    message = 'timeout in "all_reduce"\n\tat C:\\x "pg_id":y, z'
    content = FIRST_RELEASE.replace(b'message":""', b'message":"%s"' % message.encode())
    assert parse_status(NAME, content).error == message


def test_an_end_time_after_the_first_write_marks_the_end():
    assert parse_status(NAME, TODAY.replace(b":1000", b":1001")).ended


@pytest.mark.parametrize("content", [TODAY, FIRST_RELEASE.rstrip()])
def test_no_torn_read_passes_for_a_status(content):
    for length in range(len(content)):
        with pytest.raises(MalformedStatus):
            parse_status(NAME, content[:length])


@pytest.mark.parametrize(
    "content",
    [
        TODAY.replace(b"2 3 ", b"2 4 "),
        TODAY.replace(b"2 3 ", b""),
        TODAY.replace(b'"seq":7', b'"seq":-1'),
        TODAY.replace(b'"end"', b'"paused"'),
        TODAY + b" " * MAX_FILE_BYTES,
        b'{"x":' + b"[" * 100_000,
        b"\xff\x00",
    ],
    ids=range(7),
)
def test_malformed_content_is_refused(content):
    with pytest.raises(MalformedStatus):
        parse_status(NAME, content)


def test_the_largest_job_and_the_largest_file_are_still_read():
    assert parse_name("torch_hccl_status-1_h_0_131072_7_1.log").world_size == 131_072
    assert len(parse_status(NAME, TODAY.ljust(MAX_FILE_BYTES)).operations) == 2


def test_a_refusal_says_why():
    with pytest.raises(MalformedStatus, match="it is past the limit of 1048576 bytes"):
        parse_status(NAME, TODAY.ljust(MAX_FILE_BYTES + 1))
    with pytest.raises(MalformedStatus, match="not ranks of a job of 4"):
        parse_status(NAME, TODAY.replace(b"2 3 ", b"2 4 "))


def test_evenly_spaced_members_fold_into_one_range():
    assert fold_members(range(3, 10_000, 8)) == ((3, 9996, 8),)


@given(st.sets(st.integers(0, 40)))
def test_folded_members_unfold_to_the_same_ranks(ranks):
    folded = WatchedGroup("g", fold_members(ranks))
    assert (folded.ranks(), folded.size) == (sorted(ranks), len(ranks))
