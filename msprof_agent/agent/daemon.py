"""Wires the agent's parts together."""

import asyncio
import secrets
import time

import structlog

from msprof_agent import __version__
from msprof_agent.agent.collector import Collector
from msprof_agent.agent.control import Control
from msprof_agent.agent.hooks import Hooks
from msprof_agent.agent.job_status.publisher import JobStatusPublisher
from msprof_agent.agent.lifecycle import Lifecycle
from msprof_agent.agent.presence import Presence
from msprof_agent.agent.replies import Replies
from msprof_agent.agent.sockets import RecordSocket
from msprof_agent.agent.spool import Spool
from msprof_agent.agent.state import StateFolder
from msprof_agent.agent.uplink import Uplink
from msprof_agent.disk.files import Disk
from msprof_agent.disk.folders import claim_formats, locked
from msprof_agent.disk.log import SEGMENT_BYTES, Log
from msprof_agent.protocol.status import CaptureState, DeviceState, NodeStatus
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.service import Background, notify, together
from msprof_agent.settings import AgentSettings

log = structlog.get_logger()

ENDED_IN_STATUS = 10
"""A status lists this many ended captures, so that the aggregator sees that its stops were obeyed."""
_LEAST_SPOOL_SEGMENTS = 8
"""A spool frees its room a segment at a time, so even a small one must have several."""


async def run_agent(settings: AgentSettings) -> None:
    disk = Disk(settings.state)
    claim_formats(disk, {"state": settings.state, "spool": settings.state / "spool"})
    with locked(settings.state, "another agent; stop it, or choose another state folder"):
        await Agent(settings, disk).run()


class Agent:
    """The daemon of one node. Its parts run side by side, and if one fails they all end."""

    def __init__(self, settings: AgentSettings, disk: Disk) -> None:
        self._settings = settings
        self._instance = secrets.token_hex(8)
        self._started_at = time.time()
        state = StateFolder(disk, settings.node)
        segment_bytes = min(SEGMENT_BYTES, settings.spool_limit // _LEAST_SPOOL_SEGMENTS)
        spool = Spool(Log(disk, settings.state / "spool", segment_bytes), settings.spool_limit)
        self._collector = Collector(spool, state, settings.poll)
        self._sockets = RecordSocket(settings, self._collector)
        self._hooks = Hooks(settings)
        self._background = Background()
        self._lifecycle = Lifecycle(
            settings, self._collector, self._sockets, self._hooks, self._background, self._wake
        )
        control = Control(settings, self._lifecycle, Replies(state), self._background)
        self._uplink = Uplink(settings, self._instance, self._collector)
        self._presence = Presence(settings, control, self._background, self._status)
        self._phases: dict[str, str] = {}
        """The phase of each capture at the last turn."""

    async def run(self) -> None:
        self._lifecycle.resume()
        await self._sockets.open()
        notify("READY=1")
        log.info("agent ready", node=self._settings.node, version=__version__)
        try:
            await together(
                self._collector.collect(self._each_turn),
                self._collector.keep_synced(self._uplink.wakeup.ring),
                self._uplink.run(),
                self._presence.run(),
                JobStatusPublisher(self._settings).run(),
                self._background.run(),
            )
        except asyncio.CancelledError:
            self._sockets.close()
            for capture in list(self._collector.captures.values()):
                await self._collector.try_to_save(capture)
            log.info("agent stopped", spool_bytes=self._collector.spool.size)
            raise
        finally:
            await self._hooks.close()

    def _each_turn(self) -> None:
        self._lifecycle.enforce_limits()
        self._sockets.flush()
        phases = {name: str(capture.saved.phase) for name, capture in self._collector.captures.items()}
        if phases != self._phases:
            self._phases = phases
            self._presence.wakeup.ring()

    def _wake(self) -> None:
        self._collector.wakeup.ring()
        self._presence.wakeup.ring()

    def _device_states(self) -> dict[int, DeviceState]:
        """Return the busy devices, and the idle ones too where the settings say which the node has."""
        table = self._lifecycle.table
        devices: dict[int, DeviceState] = {}
        if len(self._settings.devices) < HOST_DEVICE:
            devices = dict.fromkeys(sorted(self._settings.devices), DeviceState("idle"))
        for device, start in sorted(table.holders.items()):
            state = table.state_of(device).value
            devices[device] = DeviceState(state, start.capture, sorted(start.switches or ()), start.metrics)
        return devices

    def _status(self) -> NodeStatus:
        collector = self._collector
        collector.counters.spool_bytes = collector.spool.size
        captures = dict.fromkeys(collector.state.ended[-ENDED_IN_STATUS:], CaptureState("ended"))
        return NodeStatus(
            node=self._settings.node,
            online=True,
            version=__version__,
            instance=self._instance,
            started_at=self._started_at,
            time=time.time(),
            inited=self._lifecycle.table.inited,
            uplink=self._uplink.state,
            devices=self._device_states(),
            captures=captures | {name: capture.state() for name, capture in collector.captures.items()},
            counters=collector.counters,
        )
