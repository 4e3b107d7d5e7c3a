"""From the tables of single runs to the tables across ranks."""

import pytest

from msprof_agent.job import schemas
from msprof_agent.job.merged_tables import merge
from msprof_agent.job.partition import INSEPARABLE
from msprof_agent.model.runs import RunInfo
from tests.support.handmade_tables import MS, Rows, hashed
from tests.support.sketches import ENDS, later


class Runs(Rows):
    def run(self, node, rank, **run):
        """Add a run of device 3, and return its id."""
        number = len(self.runs)
        self.runs.append((node, RunInfo(number, f"run{number}", 0, [3], rank=rank, **run)))
        return number

    def member(self, member, run_id, ends, group="g", name="allReduce", **columns):
        self.add(
            "stored_rank_members",
            member=member,
            run_id=run_id,
            group=group,
            p2p=name != "allReduce",
            **columns,
        )
        for own_seq, end in enumerate(ends):
            self.add(
                "stored_rank_ops",
                member=member,
                own_seq=own_seq,
                op_name=name,
                start=end and end - 1,
                end=end,
            )

    def merged(self):
        return {name: table.to_pylist() for name, table in merge(self.tables).items()}


@pytest.fixture
def merged():
    """Two stages. The second is on the first node, began two collectives late, and has the job's clock."""
    runs = Runs()
    first = runs.run("b", 0, started_ns=505 * MS, last_ns=700 * MS, group_roles={hashed("g"): "dp"})
    second = runs.run("a", 2, started_ns=20 * MS, ended_ns=150 * MS)
    runs.member(1, first, [*later(ENDS[:6], 500), None], local_rank=0, rank_size=3)
    runs.member(2, second, ENDS[2:6], local_rank=2)
    runs.member(3, first, [540], "pipe", "send", local_rank=0, rank_size=2)
    runs.member(4, second, [40], "pipe", "receive", local_rank=1, rank_size=2)
    return runs.merged()


def test_a_job_has_its_times_on_its_own_clock_and_its_ranks_in_order(merged):
    assert merged["jobs"] == [
        {
            "job": "job-a",
            "ranks": 2,
            "world_size": 3,
            "nodes": ["a", "b"],
            "start_ns": 5 * MS,
            "end_ns": 200 * MS,
            "judged": True,
            "reason": None,
            "ranks_assumed": False,
        }
    ]
    both = {"job": "job-a", "device_id": 3}
    assert merged["ranks"] == [
        {"rank": 0, "node": "b", "run": "run0", "run_id": 0, "clock_offset_ns": 500 * MS, "stage": 0, **both},
        {"rank": 2, "node": "a", "run": "run1", "run_id": 1, "clock_offset_ns": 0, "stage": 1, **both},
    ]


def test_a_group_lists_its_absent_ranks_too(merged):
    group = {"job": "job-a", "group_hash": hashed("g")}
    described = {"group_id": str(hashed("g")), "name": "g", "role": "dp", "size": 3, "captured": 2}
    assert merged["groups"][0] == {**group, **described, "ranks": [0, 1, 2]}
    assert merged["places"][:3] == [{**group, "place": rank, "rank": rank} for rank in range(3)]


def test_a_member_says_how_its_operations_pair(merged):
    members = {row["member"]: row for row in merged["members"]}
    assert members[1] == {
        "member": 1,
        "job": "job-a",
        "rank": 0,
        "run_id": 0,
        "group_hash": hashed("g"),
        "group_id": str(hashed("g")),
        "group_size": 3,
        "p2p": False,
        "fused": False,
        "place": 0,
        "shift": 0,
        "clock_offset_ns": 500 * MS,
        "judged": True,
        "confirmed": True,
        "unfinished": 1,
        "first_op_id": 0,
        "first_pair_id": 13,
    }
    columns = ("shift", "judged", "confirmed", "unfinished", "first_op_id", "first_pair_id")
    assert [members[2][column] for column in columns] == [2, True, True, 0, 7, 13]
    assert [members[3][column] for column in columns] == [0, True, False, 0, 11, None]


def test_a_send_and_its_receive_are_listed_in_both_directions(merged):
    assert sorted(merged["p2p_pairs"], key=lambda row: row["op_id"]) == [
        {"job": "job-a", "op_id": 11, "peer_op_id": 12, "peer_rank": 2},
        {"job": "job-a", "op_id": 12, "peer_op_id": 11, "peer_rank": 0},
    ]


def test_each_group_has_pair_ids_of_its_own_and_a_member_with_lost_records_has_none():
    runs = Runs()
    first = runs.run("a", 0)
    second = runs.run("a", 1, doubtful_groups={hashed("g")})
    runs.member(0, first, ENDS[:3])
    runs.member(1, second, ENDS[:3])
    runs.member(2, first, [50], "h")
    runs.member(3, second, [60], name="send")
    rows = sorted(runs.merged()["members"], key=lambda row: row["member"])
    assert [(row["judged"], row["first_pair_id"], row["group_size"]) for row in rows] == [
        (True, 8, 2),
        (False, None, 2),
        (True, 11, 1),
        (False, None, 2),
    ]


def test_jobs_that_cannot_be_told_apart_are_not_judged_and_runs_with_no_times_give_none():
    runs = Runs()
    for member, node in enumerate("abcd"):
        runs.member(member, runs.run(node, member % 2), ENDS)
    jobs = runs.merged()["jobs"]
    assert [(job["judged"], job["reason"], job["start_ns"], job["end_ns"]) for job in jobs] == [
        (False, INSEPARABLE, None, None)
    ] * 2


def test_a_capture_with_no_runs_has_empty_tables():
    assert Runs().merged() == {
        name: [] for name in ("jobs", "ranks", "groups", "members", "places", "p2p_pairs")
    }


def test_ids_past_the_precision_of_a_float_stay_exact():
    runs = Runs()
    for rank in range(2):
        runs.member(2**60 + rank, runs.run("a", rank), ENDS[: 3 + rank])
    assert [row["first_op_id"] for row in runs.merged()["members"]] == [0, 3]


def test_each_table_has_its_declared_columns():
    assert {name: table.schema for name, table in merge(Runs().tables).items()} == {
        name: table.schema for name, table in schemas.TABLES.items()
    }
