"""A capture's jobs are read from its tables, and chosen by name."""

import pytest

from msprof_agent.errors import UsageError
from msprof_agent.job.catalog import select_job, select_jobs
from tests.support.handmade_tables import MergedJob, Rows


def with_jobs(*names):
    """The tables have the job `job` of three ranks on two nodes, and then these, of one rank each."""
    job = MergedJob([0, 1, 2], per_node=2)
    for name in names:
        job.add("jobs", job=name)
        job.add("ranks", job=name, rank=0, run_id=0, node="x")
    return job.tables


def refusal(choose, *arguments):
    with pytest.raises(UsageError) as error:
        choose(*arguments)
    return str(error.value)


def test_a_job_has_all_that_its_rows_say():
    info = {
        "world_size": 9,
        "start_ns": 1,
        "end_ns": 2,
        "judged": False,
        "reason": "why",
        "ranks_assumed": True,
    }
    job = MergedJob([5, 2], per_node=4, stages={2: 0, 5: 1}, clocks={5: 7}, **info)
    found = select_job(job.tables)
    assert vars(found) == vars(job.info) | {"workers": found.workers}
    assert [(rank, vars(worker)) for rank, worker in found.workers.items()] == [
        (rank, vars(job.info.workers[rank])) for rank in (2, 5)
    ]
    assert found.nodes == ["n0", "n1"]


def test_with_no_name_all_jobs_are_given_in_their_order_and_none_is_chosen():
    tables = with_jobs("a")
    assert [job.name for job in select_jobs(tables)] == ["job", "a"]
    assert refusal(select_job, tables) == (
        "the capture c has 2 jobs; give --job with job (3 ranks on n0,n1) or a (1 rank on x)"
    )


def test_letter_case_and_spaces_do_not_count_unless_two_names_differ_by_them():
    tables = with_jobs("ab", "AB")
    assert [select_job(tables, name).name for name in (" JOB ", "AB")] == ["job", "AB"]
    assert refusal(select_jobs, tables, "Ab").startswith(
        "the capture c has no job named 'Ab'; give --job with job"
    )


def test_ten_jobs_are_listed_at_most():
    assert refusal(select_job, with_jobs(*"123456789")).endswith(" or 9 (1 rank on x)")
    assert refusal(select_job, with_jobs(*"123456789a")).endswith(
        "9 (1 rank on x) or another in the table `jobs`"
    )


def test_a_capture_with_no_job_says_why():
    assert refusal(select_job, Rows().tables) == "the capture c has 0 jobs; no run in it has a device"
