"""A capture by steps ends once its runs have."""

from types import SimpleNamespace

from msprof_agent.agent.steps import StepsEnd

RUNNING = SimpleNamespace(dump=False, files={"host/start_info"})
ENDED = SimpleNamespace(dump=False, files={"host/start_info", "host/end_info"})


def test_it_never_ends_before_the_first_run():
    end = StepsEnd(10)
    assert [end.is_reached([], now) for now in (0, 100)] == [False, False]


def test_a_run_that_appears_during_the_wait_begins_the_wait_anew():
    end = StepsEnd(10)
    moments = [
        (0, [ENDED]),
        (9, [ENDED, RUNNING]),
        (12, [ENDED, ENDED]),
        (21, [ENDED, ENDED]),
        (22, [ENDED, ENDED]),
    ]
    assert [end.is_reached(runs, now) for now, runs in moments] == [False, False, False, False, True]
