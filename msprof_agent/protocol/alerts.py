"""What `jobs` and `alerts` answer. Times are seconds since the epoch."""

from typing import Literal

import msgspec

RankState = Literal["live", "silent", "ended", "failed", "unknown"]
"""A live rank rewrites its status file, and a silent one has stopped without marking its end.

A rank is unknown when its agent is away, or when its file cannot be read or believed.
"""

JobState = Literal["running", "slow", "hung", "ended", "failed", "unknown"]
AlertKind = Literal["hang", "slowdown"]
HangCause = Literal["silent", "never_entered", "exited", "other_group", "cycle", "other_operation", "unknown"]
CaptureStage = Literal["running", "analysed", "failed"]


class WatchedWorker(msgspec.Struct):
    """One process of a watched job."""

    rank: int
    node: str | None
    """None if several agents see its file, and none of them its process."""
    device: int
    pid: int
    """The pid as the job knows it, which in a container is the inner one."""
    host_pid: int | None
    """The pid as the agent knows it, where the agent can see the process."""
    state: RankState


class WatchedJob(msgspec.Struct, kw_only=True):
    """One launch of a job, as its status files show it."""

    job: str
    state: JobState
    master_addr: str
    world_size: int
    nodes: list[str]
    scheduler_ids: dict[str, str]
    """The values of variables such as `SLURM_JOB_ID`, where an agent can see a process."""
    started_at: float
    still_seconds: float
    """How long ago a rank last began or finished an operation."""
    rate: float | None
    """The collectives that one rank has lately run in a second."""
    usual_rate: float | None
    """The same over the job's past, once there is enough of it."""
    speed: float | None
    """The rate as a share of the usual rate."""
    workers: list[WatchedWorker]
    notes: list[str]

    def answers_to(self, name: str) -> bool:
        """Return whether `name` is this job's name, its folder's, or an id that its scheduler gave it."""
        folder = self.job.rpartition("@")[0]
        return name in (self.job, folder, *self.scheduler_ids.values())


class Stack(msgspec.Struct):
    """The Python stack of a rank's main thread, with the innermost call last."""

    rank: int
    text: str


class CaptureFinding(msgspec.Struct):
    """A finding from the report of the capture that an alert started."""

    kind: str
    ranks: list[int]
    nodes: list[str]
    summary: str
    cause: str | None = None
    cost_share: float | None = None


class Alert(msgspec.Struct, kw_only=True):
    """A hang or a slowdown of one job, from when it is noticed until it is over."""

    id: str
    kind: AlertKind
    state: Literal["firing", "resolved"] = "firing"
    job: str
    ranks: list[int] = []
    """The cause alone, never those that wait for it. It is empty if the data cannot tell."""
    nodes: list[str] = []
    summary: str
    fired_at: float
    resolved_at: float | None = None
    resolution: str | None = None
    """Why the alert is over."""
    revision: int = 0
    """It rises with each change, so that a receiver can drop a repeated delivery."""

    cause: HangCause | None = None
    waiting_ranks: list[int] = []
    stacks: list[Stack] = []

    rate: float | None = None
    usual_rate: float | None = None
    capture: str | None = None
    capture_stage: CaptureStage | None = None
    findings: list[CaptureFinding] = []
    cost_share: float | None = None
    """The share of the job's time that mending the costliest cause would save."""
