"""Ranks, places and the size of the world follow from whatever the runs state."""

from msprof_agent.job.numbering import assign_ranks, find_groups, world_size
from tests.support.sketches import Sketch


def ranks_of(sketch):
    assumed = assign_ranks(sketch.workers)
    return [worker.rank for worker in sketch.workers], assumed


def test_a_place_in_the_largest_group_is_a_rank():
    sketch = Sketch()
    for place in (5, 2):
        worker = sketch.worker(rank_variable=0)
        sketch.join(worker, group=1, place=place % 2, size=2)
        sketch.join(worker, group=2, place=place, size=8)
    assert ranks_of(sketch) == ([5, 2], False)


def test_a_run_with_no_collective_does_not_move_the_ranks_of_the_others():
    sketch = Sketch()
    sketch.worker()
    for place in (0, 1):
        sketch.join(sketch.worker(), group=1, place=place, size=2)
    assert ranks_of(sketch) == ([2, 0, 1], False)


def test_the_rank_variable_counts_only_if_it_differs():
    for variables, expected in (((7, 4), ([7, 4], False)), ((0, 0), ([0, 1], True))):
        sketch = Sketch()
        for variable in variables:
            sketch.worker(rank_variable=variable)
        assert ranks_of(sketch) == expected


def test_assumed_ranks_avoid_the_stated_ones():
    sketch = Sketch()
    for rank in (None, 0, None, 2):
        sketch.worker(rank=rank)
    assert ranks_of(sketch) == ([1, 0, 3, 2], True)


def test_assumed_ranks_put_the_nodes_in_the_order_of_their_places():
    sketch = Sketch()
    for node, place in (("a", 1), ("b", 0)):
        for device in (0, 1):
            sketch.join(sketch.worker(node, device), group=device, place=place, size=2)
    assert ranks_of(sketch) == ([2, 3, 0, 1], True)


def places_and_world(sketch):
    assign_ranks(sketch.workers)
    groups = find_groups(sketch.workers)
    return [group.ranks for group in groups], world_size(sketch.workers, groups)


def test_in_the_whole_worlds_group_the_absent_have_ranks_too():
    sketch = Sketch()
    sketch.rank(0, size=3)
    sketch.rank(2, size=3)
    assert places_and_world(sketch) == ([{0: 0, 1: 1, 2: 2}], 3)


def test_in_another_group_they_have_none_unless_a_run_lists_them():
    for listed, expected in (({}, ([{0: 4}], 5)), ({1: [4, 6]}, ([{0: 4, 1: 6}], 7))):
        sketch = Sketch()
        sketch.join(sketch.worker(rank=4, groups=listed), place=0, size=2)
        assert places_and_world(sketch) == expected


def test_members_with_no_places_stand_in_rising_order():
    sketch = Sketch()
    members = [sketch.join(sketch.worker(rank=rank), size=2) for rank in (3, 1)]
    assert places_and_world(sketch) == ([{0: 1, 1: 3}], 4)
    assert [member.place for member in members] == [1, 0]


def test_groups_of_one_size_that_share_no_member_add_up():
    sketch = Sketch()
    for rank in (0, 1):
        sketch.join(sketch.worker(rank=rank), group=rank, place=0, size=3)
    assert places_and_world(sketch)[1] == 6
