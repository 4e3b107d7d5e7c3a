"""The parts of a report that describe a job without judging it."""

import msgspec


class Breakdown(msgspec.Struct):
    """Where a mean step goes. Compute, exposed communication and idle time add up to the step."""

    step_ns: int
    compute_ns: int
    exposed_comm_ns: int
    idle_ns: int
    overlapped_ns: int
    """The part of `compute_ns` in which a collective ran too."""


class StageSummary(msgspec.Struct):
    """One stage of a pipeline."""

    stage: int
    ranks: list[int]
    step: Breakdown


class StepSummary(msgspec.Struct):
    """One step of a job, as the mean of its ranks."""

    step: int
    start_ns: int
    """When the first rank began it, on the job's aligned clock."""
    end_ns: int
    mean: Breakdown
    busiest_rank: int
    """The rank that spent the least time in exposed communication, and so waited least for others."""


class GroupSummary(msgspec.Struct):
    """The groups of one role and size, taken together."""

    role: str | None
    """The role, such as `tp`, `dp` or `pp`, or null where it is unknown."""
    size: int
    group_ids: list[str]
    operations: list[str]
    calls: int
    """How many collectives, sends and receives a member makes over the capture, on average."""
    total_ns: int
    """How long a member spends inside them over the capture, on average."""
    bytes: int | None
    """How many bytes a member moves over the capture, on average."""


class JobSummary(msgspec.Struct):
    """What a job's steps look like."""

    job: str
    rank_count: int
    step: Breakdown | None
    """The mean over all ranks and steps, or null where nothing was measured."""
    steps_from: str | None
    """How the steps were found: by `marks`, by `period`, or as the `whole` capture."""
    stages: list[StageSummary]
    """The stages of the pipeline. A job without one has none."""
    steps: list[StepSummary]
    groups: list[GroupSummary]
    replay_error: float | None
    """By what share the unchanged replay misses the measured time, or null where there is no replay."""


class RankSummary(msgspec.Struct):
    """One rank of a job. The times outside `step` are sums over the capture."""

    job: str
    rank: int
    node: str
    device_id: int | None
    run: str
    stage: int | None
    collectives: int
    own_ns: int | None
    """The time between its collectives."""
    transit_ns: int | None
    wait_ns: int | None
    late_ns: int | None
    step: Breakdown | None


class OperatorSummary(msgspec.Struct):
    """All calls of one type of operator."""

    name: str
    calls: int
    total_ns: int | None
    longest_ns: int | None
    bound_by: str | None = None
    """By the hardware counters, if any: `compute`, `memory`, `scalar`, or `latency` if no pipe is busy."""
    bound_pipe: str | None = None
    """The core's busiest pipe, by Huawei's name for it."""
    bound_ratio: float | None = None
    """The share of its time in which that pipe is busy."""


class MemoryPeak(msgspec.Struct):
    """The most memory that one rank held."""

    job: str
    rank: int
    allocated_bytes: int | None
    reserved_bytes: int | None
    time_ns: int
    """When the allocated memory peaked, on the job's aligned clock."""


class MemoryHolder(msgspec.Struct):
    """An operator whose tensors were alive at the highest peak of any rank."""

    name: str
    bytes: int
    tensors: int


class MemoryUse(msgspec.Struct):
    """The peak of each rank, highest first, and the operators that hold the most at the highest."""

    peaks: list[MemoryPeak]
    holders: list[MemoryHolder]


class PlaneSummary(msgspec.Struct):
    """One plane of the collectives, summed over all ranks."""

    plane_id: int | None
    ranks: int
    tasks: int | None
    bytes: int | None
    transit_ns: int | None
    wait_ns: int | None


class MarkedStep(msgspec.Struct):
    """One step as the runs' own marks state it."""

    step: str
    runs: int
    mean_ns: int
    longest_ns: int
