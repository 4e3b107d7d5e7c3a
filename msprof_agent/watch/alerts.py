"""The alerts that fire or have fired, with what it takes to carry on with them after a restart."""

import re
import zlib
from collections.abc import Iterable

import msgspec

from msprof_agent.protocol.alerts import Alert, AlertKind, CaptureFinding
from msprof_agent.protocol.job_status import position_of
from msprof_agent.watch.hangs import Hang
from msprof_agent.watch.jobs import TrackedJob
from msprof_agent.watch.ranks import nodes_of
from msprof_agent.watch.slowdowns import Slowdown

MAX_RESOLVED = 500
MAX_WITNESSES = 64
MAX_FINDINGS = 10
MAX_SUMMARY_CHARACTERS = 1000

_CULPRIT_FINDINGS = ("slow_rank", "slow_node", "slow_link")
"""The other kinds describe how a job is built, which does not explain why it has become slower."""

_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_LIBRARY = re.compile(r"/(site-packages|dist-packages|lib(64)?/python3\.\d+)/")


class TrackedAlert(msgspec.Struct):
    """An alert, and what ties it to its job while it fires."""

    alert: Alert
    process_ids: list[str] = []
    job_nodes: list[str] = []
    witnesses: dict[int, int] = {}
    """The positions of some ranks that a hang holds up. The hang is over when they have moved."""

    def is_held_up(self, job: TrackedJob) -> bool:
        """Return whether a witness is where it was, or none can be seen to have moved or gone."""
        moved = False
        unknown = False
        for number, position in self.witnesses.items():
            rank = job.ranks.get(number)
            if rank is None or rank.state == "unknown":
                unknown = True
            elif position_of(rank.operations) != position:
                moved = True
            elif rank.state == "live":
                return True
        return unknown and not moved


class AlertBook:
    """Every change to an alert goes through here, and is noted for delivery."""

    def __init__(self, earlier: Iterable[TrackedAlert] = ()) -> None:
        self.by_id = {tracked.alert.id: tracked for tracked in earlier}
        self._changes: list[Alert] = []

    def newest_first(self) -> list[Alert]:
        return [tracked.alert for tracked in reversed(self.by_id.values())]

    def firing(self) -> list[TrackedAlert]:
        return [tracked for tracked in self.by_id.values() if tracked.alert.state == "firing"]

    def take_changes(self) -> list[Alert]:
        """Return each state that an alert has had since the last call, in order."""
        changes = self._changes
        self._changes = []
        return changes

    def raise_hang(self, job: TrackedJob, hang: Hang, now: float) -> None:
        self.explain_hang(self._open("hang", job, now), job, hang)

    def explain_hang(self, tracked: TrackedAlert, job: TrackedJob, hang: Hang) -> None:
        witnesses = (hang.waiting or hang.culprits)[:MAX_WITNESSES]
        tracked.witnesses = {number: position_of(job.ranks[number].operations) for number in witnesses}
        self.change(
            tracked,
            cause=hang.cause,
            ranks=hang.culprits,
            nodes=nodes_of(hang.culprits, job.ranks),
            waiting_ranks=hang.waiting,
            stacks=[],
            summary=f"{job.name} hangs: {hang.explanation}"[:MAX_SUMMARY_CHARACTERS],
        )

    def raise_slowdown(self, job: TrackedJob, slowdown: Slowdown, now: float) -> None:
        summary = f"{job.name} runs at {slowdown.rate / slowdown.usual_rate:.0%} of its usual rate"
        tracked = self._open("slowdown", job, now)
        self.change(tracked, summary=summary, rate=slowdown.rate, usual_rate=slowdown.usual_rate)

    def add_findings(self, tracked: TrackedAlert, findings: list[CaptureFinding]) -> None:
        """Give a slowdown the findings of its capture, and name the ranks that those blame."""
        findings = sorted(findings, key=lambda finding: finding.cost_share or 0, reverse=True)
        blaming = [finding for finding in findings if finding.kind in _CULPRIT_FINDINGS]
        outcome = "its capture blames no rank or link"
        cost_share = None
        if blaming:
            outcome = blaming[0].summary
            cost_share = blaming[0].cost_share
        self.change(
            tracked,
            capture_stage="analysed",
            findings=findings[:MAX_FINDINGS],
            ranks=sorted({rank for finding in blaming for rank in finding.ranks}),
            nodes=sorted({node for finding in blaming for node in finding.nodes}),
            cost_share=cost_share,
            summary=f"{tracked.alert.summary}; {outcome}",
        )

    def resolve(self, tracked: TrackedAlert, resolution: str, now: float) -> None:
        self.change(tracked, state="resolved", resolved_at=now, resolution=resolution)
        tracked.process_ids = []
        tracked.witnesses = {}
        resolved = [key for key, other in self.by_id.items() if other.alert.state == "resolved"]
        for key in resolved[:-MAX_RESOLVED]:
            del self.by_id[key]

    def change(self, tracked: TrackedAlert, **fields: object) -> None:
        tracked.alert = msgspec.structs.replace(tracked.alert, revision=tracked.alert.revision + 1, **fields)
        self._changes.append(tracked.alert)

    def _open(self, kind: AlertKind, job: TrackedJob, now: float) -> TrackedAlert:
        """Open an alert. Its id also serves as a level of a topic and as the name of a capture."""
        key = f"{kind}-{int(now)}-{zlib.crc32(job.name.encode()):08x}"
        alert = Alert(id=key, kind=kind, job=job.name, summary="", fired_at=now)
        self.by_id[key] = TrackedAlert(alert, list(job.launch.ids.values()), job.nodes)
        return self.by_id[key]


def innermost_call(stack: str) -> str | None:
    """Return the last place in the job's own code on a stack, such as `train.py:41 in load_batch`."""
    frames = _FRAME.findall(stack)
    if not frames:
        return None
    own_frames = [frame for frame in frames if not _LIBRARY.search(frame[0])]
    path, line, function = (own_frames or frames)[-1]
    return f"{path.rpartition('/')[2]}:{line} in {function}"
