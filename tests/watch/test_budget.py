"""How many captures slowdowns may start."""

from msprof_agent.watch.budget import CaptureBudget

DAY = 86_400


def test_a_job_is_not_captured_again_within_its_cool_down():
    budget = CaptureBudget(cooldown_seconds=3600, per_day=2, started=[])
    budget.spend("a", now=100)
    assert budget.objection("a", now=3699) == "the job was captured within the cool-down"
    assert budget.objection("a", now=3700) is None
    assert budget.objection("b", now=110) is None


def test_all_jobs_share_a_daily_number():
    budget = CaptureBudget(cooldown_seconds=3600, per_day=2, started=[])
    budget.spend("a", now=100)
    budget.spend("b", now=110)
    assert budget.objection("c", now=DAY + 99) == "the day's budget of captures is spent"
    assert budget.objection("c", now=DAY + 100) is None
    budget.spend("c", now=DAY + 100)
    assert [started.job for started in budget.started] == ["b", "c"]


def test_a_cool_down_of_more_than_a_day_is_remembered_to_its_end():
    budget = CaptureBudget(cooldown_seconds=3 * DAY, per_day=2, started=[])
    budget.spend("a", now=0)
    budget.spend("b", now=2 * DAY)
    assert budget.objection("a", now=2 * DAY) is not None
