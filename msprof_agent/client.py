"""Drive a cluster's profilers from Python, as `ge_prof.h` drives one process's.

cluster = Cluster("http://127.0.0.1:7879")
with cluster.capture("run1", create_config(devices=[0, 1], switches=["hccl"])):
    ...  # let the job take a few steps
table = cluster.query("run1", "SELECT * FROM collectives")
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from msprof_agent.errors import Error
from msprof_agent.protocol.alerts import Alert, WatchedJob
from msprof_agent.protocol.codes import Code
from msprof_agent.protocol.commands import parse_command
from msprof_agent.protocol.requests import HANG_SECONDS, Query, Receipt, Receipts
from msprof_agent.protocol.status import NodeStatus
from msprof_agent.protocol.verdict import CaptureStatus
from msprof_agent.remote import Remote, is_final, operator_name
from msprof_agent.settings import DEFAULT_SERVER

if TYPE_CHECKING:
    import pyarrow

__all__ = [
    "Alert",
    "AsyncCluster",
    "CaptureStatus",
    "Cluster",
    "Code",
    "Config",
    "Error",
    "NodeStatus",
    "Receipt",
    "Receipts",
    "Refused",
    "WatchedJob",
    "create_config",
]

Nodes = Iterable[str] | str | None
"""Names, or a host list such as `npu[01-16]`; None for all that are online."""

_POLL_SECONDS = 0.2


class Refused(Error):
    """A node refused a start, or was silent."""

    def __init__(self, receipts: Receipts) -> None:
        failed = (receipt for receipt in receipts.nodes if receipt.outcome != "accepted")
        super().__init__("; ".join(f"{receipt.node}: {receipt.message}" for receipt in failed))
        self.receipts = receipts


@dataclass(frozen=True)
class Config:
    """What a start asks for. `create_config` makes one."""

    fields: dict[str, Any]


def create_config(
    devices: Iterable[int] | None = None,
    switches: Iterable[str] | str | int | None = None,
    *,
    aicore_metrics: str | int | None = None,
    model_id: int | None = None,
    duration: float | None = None,
    max_records: int | None = None,
    existing: bool = False,
    job: str | None = None,
    steps: int | None = None,
    level: int | None = None,
    memory: bool = False,
    shapes: bool = False,
    labels: Mapping[str, str] | None = None,
) -> Config:
    """Return what a start asks for, as `aclgrphProfCreateConfig` does.

    Devices or switches that are left out mean all. With `model_id`, the capture is a subscription.
    """
    fields = {
        "type": "start" if model_id is None else "subscribe",
        "devIdList": _device_list(devices),
        "profSwitch": switches if isinstance(switches, str | int | None) else list(switches),
        "switchLayout": "2020",
        "aicoreMetrics": aicore_metrics,
        "modelId": model_id,
        "durationSeconds": duration,
        "maxRecords": max_records,
        "existing": existing,
        "job": job,
        "steps": steps,
        "level": level,
        # An agent of release 1.0 refuses a field that it does not know, even a false one.
        "memory": memory or None,
        "shapes": shapes or None,
        "labels": dict(labels or {}),
        "operator": operator_name(),
    }
    parse_command(fields, "2020")  # A mistake is raised now, and not at the start.
    return Config(fields)


class Cluster:
    """A cluster, reached through its aggregator. Every failure raises `Error`."""

    def __init__(
        self, server: str = DEFAULT_SERVER, *, token: str | None = None, tls_ca: str | Path | None = None
    ) -> None:
        self._remote = Remote(server, token, Path(tls_ca) if tls_ca else None)

    def nodes(self) -> list[NodeStatus]:
        return self._remote.nodes()

    def jobs(self) -> list[WatchedJob]:
        return self._remote.jobs()

    def alerts(self) -> list[Alert]:
        """Return the alerts of the watched jobs, newest first."""
        return self._remote.alerts()

    def init(self, nodes: Nodes = None) -> Receipts:
        """Initialise the nodes, as `aclgrphProfInit` does."""
        return self._remote.command(type="init", nodes=_node_list(nodes))

    def finalize(self, nodes: Nodes = None) -> Receipts:
        """Stop every capture on the nodes and finalise them, as `aclgrphProfFinalize` does."""
        return self._remote.command(type="finalize", nodes=_node_list(nodes))

    def start(self, name: str, config: Config | None = None, nodes: Nodes = None) -> Receipts:
        """Start a capture, as `aclgrphProfStart` does. Each node's code is in its receipt."""
        return self._remote.command(
            **(config or create_config()).fields, capture=name, nodes=_node_list(nodes)
        )

    def stop(self, name: str, devices: Iterable[int] | None = None) -> Receipts:
        """Stop a capture, as `aclgrphProfStop` does. It does not wait for the data; `wait` does."""
        return self._remote.command(type="stop", capture=name, devIdList=_device_list(devices))

    def wait(self, name: str) -> CaptureStatus:
        """Return the status once the capture has ended, has its verdict, and can be queried."""
        return self._remote.wait(name)

    def status(self, name: str) -> CaptureStatus:
        return self._remote.status(name)

    def report(self, name: str) -> dict[str, Any]:
        """Return what `report --json` prints."""
        return msgspec.json.decode(self._remote.report(name, HANG_SECONDS), type=dict[str, Any])

    def query(self, name: str, sql: str) -> "pyarrow.Table":
        """Return the result of a SELECT statement. This one call needs pyarrow."""
        import pyarrow

        return pyarrow.ipc.open_stream(self._remote.query(name, Query(sql, "arrow"))).read_all()

    @contextmanager
    def capture(self, name: str, config: Config | None = None, nodes: Nodes = None) -> Iterator[Receipts]:
        """Start on every node or raise `Refused`; on the way out, stop and wait for the data."""
        receipts = self._start_everywhere(name, config, nodes)
        try:
            yield receipts
        finally:
            self.stop(name)
        self.wait(name)

    def _start_everywhere(self, name: str, config: Config | None, nodes: Nodes) -> Receipts:
        receipts = self.start(name, config, nodes)
        if not receipts.all_accepted:
            if receipts.running:
                self.stop(name)
            raise Refused(receipts)
        return receipts


class AsyncCluster:
    """A cluster for asyncio. It has the methods of `Cluster` as coroutines."""

    def __init__(
        self, server: str = DEFAULT_SERVER, *, token: str | None = None, tls_ca: str | Path | None = None
    ) -> None:
        self._cluster = Cluster(server, token=token, tls_ca=tls_ca)

    async def nodes(self) -> list[NodeStatus]:
        return await asyncio.to_thread(self._cluster.nodes)

    async def jobs(self) -> list[WatchedJob]:
        return await asyncio.to_thread(self._cluster.jobs)

    async def alerts(self) -> list[Alert]:
        return await asyncio.to_thread(self._cluster.alerts)

    async def init(self, nodes: Nodes = None) -> Receipts:
        return await asyncio.to_thread(self._cluster.init, nodes)

    async def finalize(self, nodes: Nodes = None) -> Receipts:
        return await asyncio.to_thread(self._cluster.finalize, nodes)

    async def start(self, name: str, config: Config | None = None, nodes: Nodes = None) -> Receipts:
        return await asyncio.to_thread(self._cluster.start, name, config, nodes)

    async def stop(self, name: str, devices: Iterable[int] | None = None) -> Receipts:
        return await asyncio.to_thread(self._cluster.stop, name, devices)

    async def wait(self, name: str) -> CaptureStatus:
        """Wait as `Cluster.wait` does. This polls from the event loop, so that it can be cancelled."""
        while not is_final(status := await self.status(name)):
            await asyncio.sleep(_POLL_SECONDS)
        return status

    async def status(self, name: str) -> CaptureStatus:
        return await asyncio.to_thread(self._cluster.status, name)

    async def report(self, name: str) -> dict[str, Any]:
        return await asyncio.to_thread(self._cluster.report, name)

    async def query(self, name: str, sql: str) -> "pyarrow.Table":
        return await asyncio.to_thread(self._cluster.query, name, sql)

    @asynccontextmanager
    async def capture(
        self, name: str, config: Config | None = None, nodes: Nodes = None
    ) -> AsyncIterator[Receipts]:
        receipts = await asyncio.to_thread(self._cluster._start_everywhere, name, config, nodes)
        try:
            yield receipts
        finally:
            await self.stop(name)
        await self.wait(name)


def _device_list(devices: Iterable[int] | None) -> list[int] | None:
    if devices is None:
        return None
    return list(devices)


def _node_list(nodes: Nodes) -> list[str] | str | None:
    return nodes if isinstance(nodes, str | None) else list(nodes)
