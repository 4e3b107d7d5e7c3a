"""Ranks, places and the size of the world follow from whatever the runs state."""

from msprof_agent.job.numbering import Group, assign_ranks, find_groups, world_size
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


def test_one_worker_alone_is_rank_0_and_that_is_no_assumption():
    sketch = Sketch()
    sketch.worker()
    assert ranks_of(sketch) == ([0], False)


def test_a_clue_that_gives_a_stated_rank_again_is_not_used():
    sketch = Sketch()
    sketch.worker(rank=1)
    sketch.join(sketch.worker(), place=1, size=2)
    assert ranks_of(sketch) == ([1, 0], True)


def test_a_group_of_unknown_size_is_not_the_largest():
    sketch = Sketch()
    worker = sketch.worker()
    sketch.join(worker, group=1, place=5)
    sketch.join(worker, group=2, place=0, size=1)
    assert ranks_of(sketch) == ([0], False)


def test_an_idle_run_on_a_busy_device_is_numbered_last_but_not_one_on_a_device_of_its_own():
    sketch = Sketch()
    sketch.worker("a", 0)
    sketch.join(sketch.worker("a", 0))
    sketch.worker("a", 1)
    sketch.join(sketch.worker("b", 0))
    assert ranks_of(sketch) == ([3, 0, 1, 2], True)


def assumed_order(*groups):
    """Each group is written as its members' nodes by place. A worker with no place forces an assumption."""
    sketch = Sketch()
    workers = {node: sketch.worker(node) for node in sorted(set("".join(groups)))}
    for group, nodes in enumerate(groups):
        for node in sorted(set(nodes)):
            for place in (place for place, own in enumerate(nodes) if own == node):
                sketch.join(workers[node], group=group, place=place)
    sketch.join(sketch.worker("z"), group=99)
    assert assign_ranks(sketch.workers)
    return "".join(sorted(workers, key=lambda node: workers[node].rank))


def test_nodes_are_ordered_by_all_groups_together_and_otherwise_by_name():
    assert assumed_order("cb", "ba") == "cba"
    assert assumed_order("ba", "c") == "bac"
    assert assumed_order("bbaa") == "ba"


def test_groups_that_contradict_each_other_leave_the_nodes_in_the_order_of_their_names():
    assert assumed_order("cb", "bc", "ba") == "abc"


def test_a_group_is_shown_by_its_unsigned_hash():
    assert Group(-1).id == "18446744073709551615"


def only_group(sketch):
    assign_ranks(sketch.workers)
    [group] = find_groups(sketch.workers)
    return group


def test_a_group_has_the_size_that_most_members_state_and_each_member_learns_it():
    sketch = Sketch()
    members = [sketch.rank(rank, size=size) for rank, size in enumerate([4, 999, None, 4])]
    assert only_group(sketch).size == 4
    assert [member.size for member in members] == [4] * 4


def test_a_listed_group_has_the_size_the_places_and_the_role_of_its_list():
    sketch = Sketch()
    member = sketch.join(sketch.worker(rank=1, groups={1: [2, 1, 0]}, group_roles={1: "tp"}))
    group = only_group(sketch)
    assert (group.hash, group.size, group.role, group.ranks) == (1, 3, "tp", {0: 2, 1: 1, 2: 0})
    assert member.place == 1


def test_a_group_of_which_nothing_is_stated_has_no_size():
    sketch = Sketch()
    sketch.join(sketch.worker(rank=0))
    group = only_group(sketch)
    assert (group.size, group.role, group.ranks) == (None, None, {0: 0})


def test_a_sound_member_keeps_a_place_that_one_with_lost_records_claims_too():
    sketch = Sketch()
    sound = sketch.join(sketch.worker(rank=5), place=0, size=2)
    damaged = sketch.join(sketch.worker(rank=6, doubtful_groups={1}), place=0, size=2)
    assert only_group(sketch).ranks == {0: 5}
    assert (sound.place, damaged.place) == (0, None)


def test_members_with_no_places_get_none_while_some_are_absent():
    sketch = Sketch()
    sketch.join(sketch.worker(rank=2), size=2)
    assert places_and_world(sketch) == ([{}], 3)


def test_a_group_is_not_the_world_if_a_place_is_not_its_rank():
    sketch = Sketch()
    sketch.join(sketch.worker(rank=1), place=0, size=3)
    assert only_group(sketch).ranks == {0: 1}


def test_a_group_is_not_the_world_if_another_is_larger_or_a_rank_is_outside_it():
    sketch = Sketch()
    sketch.join(sketch.rank(0, size=2).worker, group=2, place=0, size=3)
    assert places_and_world(sketch)[0] == [{0: 0}, {0: 0, 1: 1, 2: 2}]
    sketch.join(sketch.worker(rank=1), group=3, place=0, size=3)
    assert places_and_world(sketch)[0] == [{0: 0}, {0: 0}, {0: 1}]


def test_groups_of_one_size_that_share_a_member_do_not_add_up():
    sketch = Sketch()
    first = sketch.worker(rank=0)
    second = sketch.worker(rank=1)
    for group, worker in enumerate([first, second, first]):
        sketch.join(worker, group=group, place=0, size=3)
    assert places_and_world(sketch)[1] == 6


def test_the_world_is_as_large_as_a_run_states_or_its_highest_rank_needs():
    for world, expected in ((None, 1), (16, 16)):
        sketch = Sketch()
        sketch.worker(rank=0, world_size=world)
        assert places_and_world(sketch) == ([], expected)
