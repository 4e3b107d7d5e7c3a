"""The part of `demo` in which a second job hangs, and an alert names the rank that hung it."""

import itertools
import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msprof_agent.errors import Error
from msprof_agent.reports.watch_text import alert_lines
from msprof_agent.simulate.rig import Rig, wait_for
from msprof_agent.simulate.status_files import StatusFiles

STALL_AFTER = "3s"
_DEVICES = 8
_STEPS_BEFORE_THE_HANG = 4
_WRITE_SECONDS = 0.5


def status_folder(rig: Rig, node: str) -> Path:
    return rig.folder / "status" / node


@contextmanager
def hanging_job(rig: Rig, nodes: Sequence[str]) -> Iterator[int]:
    """Run a job that soon hangs, and give the rank that hangs it."""
    hung_rank = random.randrange(len(nodes) * _DEVICES)
    files = StatusFiles([status_folder(rig, node) / "pretrain" for node in nodes], _DEVICES)
    over = threading.Event()

    def run() -> None:
        for step in itertools.count(1):
            if step < _STEPS_BEFORE_THE_HANG:
                files.write(step)
            else:
                files.write(_STEPS_BEFORE_THE_HANG, hung_rank=hung_rank)
            if over.wait(_WRITE_SECONDS):
                return

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield hung_rank
    finally:
        over.set()
        thread.join()


def hang_lines(rig: Rig, hung_rank: int) -> list[str]:
    """Wait for the alert, and return the lines that show it."""
    alerts = wait_for(lambda: [alert for alert in rig.remote.alerts() if alert.ranks], "the hang's alert")
    if any(alert.ranks != [hung_rank] for alert in alerts):
        raise Error(f"rank {hung_rank} hung the second job, and the alert does not name it alone")
    return [
        "",
        f"Meanwhile rank {hung_rank} hung another job. Nobody asked, and `alerts` says:",
        *alert_lines(alerts[:1]),
    ]
