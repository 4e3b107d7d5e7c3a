"""A job's steps, stages, groups and ranks are summed up for the report."""

from msprof_agent.analysis.describe import describe_job, describe_ranks
from msprof_agent.analysis.summaries import (
    Breakdown,
    GroupSummary,
    JobSummary,
    RankSummary,
    StageSummary,
    StepSummary,
)
from tests.support.handmade_tables import MS, MergedJob, op


def parts(compute, exposed, idle, overlapped):
    return Breakdown(
        *(round(ms * MS) for ms in (compute + exposed + idle, compute, exposed, idle, overlapped))
    )


def pipeline():
    job = MergedJob(range(2), per_node=1, stages=[0, 1])
    job.step(0, 7, start=0, compute=60, exposed_comm=30, idle=10, overlapped=4)
    job.step(1, 7, start=1, compute=80, exposed_comm=10, idle=10, overlapped=8)
    job.step(0, 8, start=100, compute=80, exposed_comm=10, idle=30, overlapped=0)
    job.step(1, 8, start=101, compute=60, exposed_comm=50, idle=10, overlapped=0)
    job.group("g", [0, 1], role="dp")
    job.member(0, op(10, 20, bytes=100, transit=1, wait=4), op(50, 60, name="allGather", transit=2))
    job.member(1, op(14, 20, bytes=300), op(47, 60, name="allGather"))
    return job


def test_a_job_is_described_by_its_means_over_ranks_steps_and_stages():
    job = pipeline()
    assert describe_job(job.tables, job.info) == JobSummary(
        job="job",
        rank_count=2,
        step=parts(70, 25, 15, 3),
        steps_from="marks",
        stages=[StageSummary(0, [0], parts(70, 20, 20, 2)), StageSummary(1, [1], parts(70, 30, 10, 4))],
        steps=[
            StepSummary(7, 0, 101 * MS, parts(70, 20, 10, 6), busiest_rank=1),
            StepSummary(8, 100 * MS, 221 * MS, parts(70, 30, 20, 0), busiest_rank=0),
        ],
        groups=[GroupSummary("dp", 2, ["g"], ["allGather", "allReduce"], 2, round(19.5 * MS), 200)],
        replay_error=None,
    )


def test_a_rank_is_described_by_its_mean_step_and_its_sums_over_the_collectives():
    job = pipeline()
    assert describe_ranks(job.tables, job.info) == [
        RankSummary("job", 0, "n0", 0, "run0", 0, 2, 30 * MS, 3 * MS, 4 * MS, 3 * MS, parts(70, 20, 20, 2)),
        RankSummary("job", 1, "n1", 0, "run1", 1, 2, 27 * MS, None, None, 4 * MS, parts(70, 30, 10, 4)),
    ]


def test_a_job_with_no_kernels_no_collectives_and_one_stage_has_nothing_to_sum():
    job = MergedJob([3])
    job.step(3, 0, start=0, compute=None, found_by="whole")
    assert describe_job(job.tables, job.info) == JobSummary("job", 1, None, "whole", [], [], [], None)
    assert describe_ranks(job.tables, job.info) == [
        RankSummary("job", 3, "n0", 3, "run3", None, 0, None, None, None, None, None)
    ]


def test_a_job_with_one_stage_lists_none():
    job = MergedJob([0])
    job.step(0, 0, start=0, compute=5)
    assert describe_job(job.tables, job.info).stages == []
