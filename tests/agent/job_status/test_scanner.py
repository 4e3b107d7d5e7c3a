"""The agent's reading of status files, on a clock that the test holds."""

import json
import os
import pickle

import msgspec
import pytest
from structlog.testing import capture_logs

from msprof_agent.agent.job_status import listing
from msprof_agent.agent.job_status.files import MAX_TORN_WRITES, Moment
from msprof_agent.agent.job_status.processes import find_processes
from msprof_agent.agent.job_status.publisher import encode_report
from msprof_agent.agent.job_status.scanner import MAX_LISTING_PAUSE_SECONDS, Scanner
from msprof_agent.agent.job_status.stacks import MAX_STACK_CHARACTERS, main_stack
from msprof_agent.protocol.job_status import FORGET_SECONDS, MAX_RANKS_PER_NODE, MAX_REPORT_BYTES, NodeReport
from msprof_agent.watch.status_file import MAX_FILE_BYTES, FileName
from tests.support.watched import LAUNCHED_AT, WORLD, after, group, report

PID = 4_200_000
DUMP = f"""pid: {PID}
thread <Thread(loader, started daemon 2)>:
  File "queue.py", line 1, in get
thread <_MainThread(MainThread, started 1)>:
  File "train.py", line 41, in load
    time.sleep(9)
"""


def status(seq):
    item = {"seq": seq, "op_type": "ALLREDUCE", "pg_id": "0", "comm_ids": "all", "status": "end"}
    return json.dumps({"last_comm_op": [item], "global_pg_end_time": LAUNCHED_AT * 1000})


class Node:
    def __init__(self, root):
        self.root = root
        self.scanner = Scanner([root])
        self.now = LAUNCHED_AT + 10

    def write(self, text, rank=0, *, folder="", pid=PID, ago=0):
        path = self.root / folder / f"torch_hccl_status-{rank}_head_0_4_{pid}_{LAUNCHED_AT * 1000}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (self.now - ago, self.now - ago))
        return path

    def scan(self, seconds=1, wanted=()):
        self.now += seconds
        return self.scanner.scan(Moment(self.now - LAUNCHED_AT, self.now), wanted).ranks


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_a_file_at_any_depth_gives_its_ranks_progress_standstill_and_silence(node):
    seen = []
    for seq in (5, 6, 6, 6):
        node.write(status(seq), folder="team/llama")
        seen += node.scan(2)
    seen += node.scan(30)
    assert [(one.operations[0].seq, one.still_seconds, one.quiet_seconds) for one in seen] == [
        (5, 0, 2),
        (6, 0, 2),
        (6, 2, 2),
        (6, 4, 2),
        (6, 4, 32),
    ]
    assert [one.heartbeat_seconds for one in seen[:2]] == [None, 2]
    assert (seen[0].folder, seen[0].age_seconds, seen[0].host_pid) == ("team/llama", 12, None)


def test_a_file_servers_slow_clock_does_not_make_a_rank_silent(node):
    for seq in (5, 6):
        node.write(status(seq), ago=600)
        [seen] = node.scan()
    assert seen.quiet_seconds == 1


def test_a_torn_read_keeps_the_last_good_copy_and_vouches_for_no_standstill(node):
    node.write(status(5))
    node.scan()
    for _ in range(MAX_TORN_WRITES - 1):
        node.write(status(6)[:20])
        [seen] = node.scan()
        assert (seen.operations[0].seq, seen.problem, seen.still_seconds, seen.quiet_seconds) == (5, "", 0, 1)
    node.write("junk")
    assert "no status file" in node.scan()[0].problem
    node.write(status(7))
    assert node.scan()[0].problem == ""


def test_a_rank_that_dies_in_the_middle_of_a_write_is_silent_rather_than_unreadable(node):
    node.write(status(5))
    node.scan()
    node.write("")
    seen = [node.scan(10)[0] for _ in range(10)][-1]
    assert (seen.problem, seen.quiet_seconds) == ("", 100)


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "no status file"), (" " * (MAX_FILE_BYTES + 1), "limit")], ids="ab"
)
def test_a_malformed_or_huge_file_is_skipped_with_one_note(node, text, cause):
    path = node.write(text, rank=1)
    node.write(status(5))
    with capture_logs() as logs:
        node.scan()
        problems = {one.rank: one.problem for one in node.scan()}
    assert (problems[0], cause in problems[1]) == ("", True)
    assert [entry["note"] for entry in logs] == [f"{path} is skipped: {problems[1]}"]


def test_junk_that_claims_a_healthy_ranks_place_is_left_out(node):
    node.write(status(5))
    node.write("junk", pid=7)
    assert [one.pid for one in node.scan()] == [PID]


def test_a_pipe_or_a_link_in_a_status_files_place_is_not_read(node):
    pipe = node.write("", rank=1)
    pipe.unlink()
    os.mkfifo(pipe)
    link = node.write("", rank=2)
    link.unlink()
    link.symlink_to(node.write(status(5)))
    assert {one.rank for one in node.scan() if not one.problem} == {0}


def test_jobs_that_ended_long_ago_are_not_reported_but_a_live_jobs_silent_rank_is(node):
    node.write(status(1), folder="old", ago=FORGET_SECONDS + 1)
    node.write(status(1), rank=0, pid=7, ago=FORGET_SECONDS + 1)
    node.write(status(5), rank=0)
    node.write(status(4), rank=1, ago=FORGET_SECONDS + 1)
    assert [(one.rank, one.operations[0].seq) for one in node.scan()] == [(0, 5), (1, 4)]
    assert not node.scan(FORGET_SECONDS)


def test_files_that_come_later_are_found_and_those_that_go_are_dropped(tmp_path):
    node = Node(tmp_path / "not yet")
    assert not node.scan()
    path = node.write(status(5))
    assert node.scan(MAX_LISTING_PAUSE_SECONDS)
    path.unlink()
    assert not node.scan()


def test_only_the_newest_files_are_followed(node):
    for pid in range(MAX_RANKS_PER_NODE + 5):
        node.write(status(5), pid=PID + pid, ago=pid)
    assert {one.pid - PID for one in node.scan()} == set(range(MAX_RANKS_PER_NODE))


def test_a_huge_tree_is_cut_short_and_does_not_hide_the_files_beside_it(node, monkeypatch):
    monkeypatch.setattr(listing, "MAX_ENTRIES", 5)
    for number in range(10):
        node.write("", folder=f"checkpoints/deep/{number}")
    path = node.write(status(5))
    found = listing.list_status_folder(node.root)
    assert (found.status_files, "over 5 entries" in found.problems[0]) == ([path.name], True)


def test_a_report_that_the_broker_would_refuse_loses_its_largest_ranks():
    scattered = group("g", *(n for n in range(99_999) if n % 3))
    large = [report(number, after(scattered, 1)) for number in range(3)]
    payload = encode_report(NodeReport([*large, report(3, after(WORLD, 1))]))
    assert len(payload) <= MAX_REPORT_BYTES
    assert [bool(one.problem) for one in msgspec.json.decode(payload, type=NodeReport).ranks] == [
        True
    ] * 3 + [False]


@pytest.fixture
def pipes(node):
    """The reading ends of the dump pipes of ranks 2 and 12."""
    opened = {}
    for rank in (2, 12):
        os.mkfifo(node.root / f"dump_{rank}.pipe")
        opened[rank] = os.open(node.root / f"dump_{rank}.pipe", os.O_RDONLY | os.O_NONBLOCK)
    yield opened
    for descriptor in opened.values():
        os.close(descriptor)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_wanted_stack_is_asked_for_once_and_read_from_the_new_text_alone(node, pipes):
    node.write(status(5), rank=2)
    dump = node.root / "trace_2_py_traceback"
    dump.write_text(DUMP.replace("load", "earlier"))
    os.utime(dump, (1, 1))
    [seen] = node.scan()
    assert os.read(pipes[2], 9) == b""
    assert [node.scan(wanted=[seen.id])[0].stack for _ in range(2)] == ["", ""]
    assert (os.read(pipes[2], 9), os.read(pipes[12], 9)) == (b"1\n", b"")
    dump.write_text(DUMP.replace(str(PID), "1"))
    assert node.scan(wanted=[seen.id])[0].stack == ""
    dump.write_text(DUMP)
    (node.root / "trace_2").write_bytes(pickle.dumps(Trap(node.root / "sprung")))
    assert node.scan(wanted=[seen.id])[0].stack == '  File "train.py", line 41, in load\n    time.sleep(9)'
    assert (node.scan()[0].stack, (node.root / "sprung").exists()) == ("", False)


def test_a_plain_file_with_a_pipes_name_is_not_written_to(node):
    node.write(status(5), rank=2)
    (node.root / "dump_2.pipe").write_text("mine")
    node.scan(wanted=[node.scan()[0].id])
    assert (node.root / "dump_2.pipe").read_text() == "mine"


def test_a_long_stack_keeps_its_innermost_whole_lines():
    stack = main_stack("thread <MainThread>:\n" + "".join(f"  call {n}\n" for n in range(1000)))
    assert len(stack) <= MAX_STACK_CHARACTERS
    assert (stack.startswith("  call "), stack.endswith("call 999")) == (True, True)


def test_a_worker_in_a_container_is_found_by_its_inner_pid_and_its_rank(tmp_path):
    for pid, nspid, environment in [
        (7, "7", "PATH=/bin"),
        (900, "900\t7", "RANK=1\0MASTER_ADDR=head\0SLURM_JOB_ID=80"),
        (901, "901\t7", "RANK=2\0MASTER_ADDR=head\0SLURM_JOB_ID=81\0TORCHELASTIC_RUN_ID=none\0KEY=secret"),
    ]:
        (tmp_path / str(pid)).mkdir()
        (tmp_path / f"{pid}/status").write_text(f"Name:\tpython\nNSpid:\t{nspid}\nNSpgid:\t1\n")
        (tmp_path / f"{pid}/environ").write_text(environment)
    visible = FileName(2, "head", 0, 4, 7, 0)
    hidden = FileName(3, "head", 0, 4, 7, 0)
    found = find_processes([visible, hidden], tmp_path)
    assert (list(found), found[visible].pid, found[visible].scheduler_ids) == (
        [visible],
        901,
        {"SLURM_JOB_ID": "81"},
    )
