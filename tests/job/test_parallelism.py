"""Sends show the stages of a pipeline, and the shape of a group shows what it is for."""

import pytest

from msprof_agent.job.numbering import Group
from msprof_agent.job.parallelism import infer_roles, set_stages
from msprof_agent.job.workers import Member, Worker
from msprof_agent.model.runs import RunInfo


class Layout:
    """The captured ranks of a job, four to a node, and their groups."""

    def __init__(self, ranks, **run):
        self.workers = {rank: Worker(f"n{rank // 4}", RunInfo(rank, "", 0, **run), 0, rank) for rank in ranks}
        self.groups = []

    def group(self, ranks, *, p2p=False, peers=None, sized=True, role=None):
        """`peers` has the places that each rank is seen to send to or receive from."""
        group = Group(len(self.groups), len(ranks) if sized else None, role=role)
        for place, rank in enumerate(ranks):
            if rank in self.workers:
                named = dict.fromkeys((peers or {}).get(rank, []))
                group.members.append(Member(0, self.workers[rank], group.hash, p2p, peers=named))
                group.ranks[place] = rank
        self.groups.append(group)
        return group

    def stages(self, world_size):
        set_stages(list(self.workers.values()), self.groups, world_size)
        return [worker.stage for worker in self.workers.values()]

    def roles(self, stage_size=99):
        for worker in self.workers.values():
            worker.stage = worker.rank // stage_size
        infer_roles(list(self.workers.values()), self.groups)
        return [group.role for group in self.groups]


def test_a_job_with_no_sends_has_one_stage():
    layout = Layout(range(4))
    layout.group(range(4))
    assert layout.stages(4) == [0, 0, 0, 0]


def test_pairs_that_send_chain_into_a_pipeline_in_the_order_of_their_ranks():
    layout = Layout([0, 1, 2, 7])
    layout.group([0, 1, 2, 7])
    for pair in ([2, 7], [1, 2], [0, 1]):
        layout.group(pair, p2p=True)
    assert layout.stages(8) == [0, 1, 2, 3]


def test_sends_in_the_whole_worlds_group_go_by_their_peers():
    layout = Layout(range(4))
    layout.group(range(4), p2p=True, peers={0: [1], 1: [0], 2: [3, 9], 3: [2]})
    assert layout.stages(4) == [0, 1, 0, 1]


def test_one_side_of_a_pair_is_enough_to_name_the_peer():
    layout = Layout(range(3))
    layout.group(range(3), p2p=True, peers={0: [9], 1: [0], 2: [1]})
    assert layout.stages(3) == [0, 1, 2]


def test_the_places_of_a_pipelines_own_group_are_its_stages_though_some_are_absent():
    layout = Layout([0, 1, 2, 5])
    layout.group([0, 4, 2], p2p=True)
    layout.group([5, 1, 3], p2p=True)
    assert layout.stages(6) == [0, 1, 2, 0]


def test_a_pair_goes_by_its_ranks_and_not_by_its_places():
    layout = Layout([0, 1])
    layout.group([1, 0], p2p=True)
    assert layout.stages(4) == [0, 1]


def test_a_rank_of_a_short_pipeline_takes_the_stage_of_its_collectives():
    layout = Layout([0, 1, 3])
    layout.group([0, 1], p2p=True)
    layout.group([2, 3], p2p=True)
    layout.group([0, 1, 2, 3])
    layout.group([1, 3])
    assert layout.stages(8) == [0, 1, 1]


def test_a_rank_that_nothing_places_gets_its_share_of_the_stages():
    layout = Layout([0, 3, 4, 7])
    layout.group([0, 7], p2p=True)
    assert layout.stages(8) == [0, 0, 1, 1]


def test_sends_in_a_group_with_a_stated_role_make_no_stages():
    layout = Layout(range(4))
    layout.group([0, 1], p2p=True, role="cp")
    layout.group([2, 3], p2p=True)
    assert layout.stages(4) == [0, 0, 0, 1]


def test_a_stated_pipeline_overrules_the_sends():
    layout = Layout([0, 1], groups={7: [1, 2, 0], 8: [0, 1, 3, 4]}, group_roles={7: "pp", 8: "dp"})
    layout.group([0, 1], p2p=True)
    assert layout.stages(6) == [2, 0]


def test_a_pipeline_that_is_named_but_not_listed_leaves_it_to_the_sends():
    layout = Layout([0, 1], group_roles={7: "pp"})
    layout.group([0, 1], p2p=True)
    assert layout.stages(2) == [0, 1]


@pytest.mark.parametrize(
    ("ranks", "options", "role"),
    [
        pytest.param([0, 8], {"p2p": True}, "pp", id="sends between stages"),
        pytest.param([0, 8], {}, None, id="collectives between stages"),
        pytest.param([2, 3], {}, "tp", id="ranks in a row"),
        pytest.param([2, 3], {"p2p": True}, "tp", id="sends inside a stage"),
        pytest.param([2, 3, 4], {"sized": False}, "tp", id="a row of unknown size"),
        pytest.param([2, 4], {}, "dp", id="ranks a stride apart"),
        pytest.param(range(8), {}, "dp", id="a whole stage on two nodes"),
        pytest.param([3], {}, None, id="one rank"),
    ],
)
def test_the_shape_of_a_group_gives_its_role(ranks, options, role):
    layout = Layout(range(16))
    layout.group([0])
    layout.group(ranks, **options)
    assert layout.roles(stage_size=8) == [None, role]


def test_a_whole_stage_on_one_node_could_be_anything():
    layout = Layout(range(4))
    layout.group(range(4))
    assert layout.roles() == [None]


def test_a_row_with_an_absent_rank_is_still_a_row():
    layout = Layout([0, 2, 5])
    layout.group([0, 1, 2])
    assert layout.roles() == ["tp"]


def test_no_role_is_guessed_in_a_job_that_states_any():
    layout = Layout(range(4))
    layout.group([0, 1])
    layout.group([0, 2], role="ep")
    assert layout.roles() == [None, "ep"]


def test_the_span_of_a_group_goes_from_its_first_rank_to_its_last():
    layout = Layout(range(8))
    layout.group([0, 1, 5])
    assert layout.roles() == ["dp"]
