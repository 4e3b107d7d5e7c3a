"""The capture that a slowdown starts. To `report` and `delete` it is a capture like any other."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import msgspec

from msprof_agent.aggregator.controller import Controller
from msprof_agent.aggregator.decoding import Decoding
from msprof_agent.errors import Error
from msprof_agent.protocol.alerts import CaptureFinding, WatchedJob
from msprof_agent.protocol.requests import HANG_SECONDS
from msprof_agent.reports.capture_service import CaptureService
from msprof_agent.store.processes import Limits, isolated

_LOOK_SECONDS = 1.0


class _Report(msgspec.Struct):
    findings: list[CaptureFinding]


@dataclass
class SlowdownCaptures:
    """Starts a capture of a watched job, and reads its report."""

    controller: Controller
    service: CaptureService
    decoding: Decoding

    async def start(self, name: str, job: WatchedJob, others: Collection[WatchedJob], seconds: float) -> None:
        """Start the capture on the job's nodes, or raise `Error` with the reason why none took it."""
        if not job.nodes:
            raise Error("it is not known on which nodes the job runs")
        fields = {"type": "start", "capture": name, "nodes": job.nodes, "durationSeconds": float(seconds)}
        # A container may number its devices anew, so the start names the job only to spare a neighbour.
        if any(not set(other.nodes).isdisjoint(job.nodes) for other in others):
            fields["job"] = job.job
        receipts = await self.controller.obey(fields)
        if not receipts.running:
            raise Error(f"{receipts.nodes[0].node}: {receipts.nodes[0].message}")

    async def findings(self, name: str) -> list[CaptureFinding]:
        """Wait for the capture's end, and return the findings of its report."""
        while (status := await asyncio.to_thread(self.service.status, name)).verdict == "collecting":
            await asyncio.sleep(_LOOK_SECONDS)
        if not status.bytes:
            raise Error("no node gave data; check the agents' hook setting")
        self.decoding.request_all(name)
        await self.decoding.settled(name)
        work = partial(self.service.report, name, HANG_SECONDS)
        report = await asyncio.to_thread(isolated, work, Limits.of_report(self.service.settings))
        return msgspec.json.decode(report, type=_Report).findings
