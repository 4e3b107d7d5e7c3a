"""What an agent publishes: replies, and its retained status."""

from typing import Literal

import msgspec

from msprof_agent.protocol.codes import Code

HEARTBEAT_SECONDS = 5.0
Phase = Literal["starting", "running", "draining", "closing", "ended"]


class Reply(msgspec.Struct):
    """A node's answer to one command."""

    id: str | int | None
    node: str
    capture: str | None
    code: int = 0
    error: str = Code.NONE.label
    message: str = ""


class Counts(msgspec.Struct, gc=False):
    """A status holds tens of thousands of these, which the garbage collector need not visit."""

    bytes: int = 0
    records: int = 0
    bad_bytes: int = 0

    def add(self, size: int, records: int, bad_bytes: int) -> None:
        self.bytes += size
        self.records += records
        self.bad_bytes += bad_bytes


class CaptureState(msgspec.Struct):
    """Where one capture stands on a node."""

    phase: Phase
    devices: list[int] = []
    """Those still running."""
    switches: list[str] = []
    written: dict[int, int] = {}
    """Bytes that producers have written, by device; 64 is the host."""


class DeviceState(msgspec.Struct):
    """What one device of a node is doing."""

    state: str
    capture: str | None = None
    switches: list[str] = []
    metrics: str | None = None


class Counters(msgspec.Struct):
    """Since the agent's start, but for the spool's figures."""

    read_bytes: int = 0
    records: int = 0
    bad_bytes: int = 0
    gaps: int = 0
    discarded_records: int = 0
    spool_bytes: int = 0
    spool_limit: int = 0


class NodeStatus(msgspec.Struct):
    """All that a node says of itself, again at each heartbeat."""

    node: str
    online: bool
    version: str = ""
    instance: str = ""
    """Tells two agents with one name apart."""
    started_at: float = 0.0
    time: float = 0.0
    inited: bool = False
    uplink: str = ""
    """`connected`, or why not."""
    devices: dict[int, DeviceState] = {}
    captures: dict[str, CaptureState] = {}
    counters: Counters = msgspec.field(default_factory=Counters)


class Topics(msgspec.Struct, frozen=True):
    """The names of the MQTT topics."""

    prefix: str

    def command(self, node: str) -> str:
        return f"{self.prefix}/cmd/{node}"

    def reply(self, node: str) -> str:
        return f"{self.prefix}/reply/{node}"

    def status(self, node: str) -> str:
        return f"{self.prefix}/status/{node}"

    def split(self, topic: str) -> tuple[str, str, str | None]:
        """`cmd`, `reply` or `status`; the node; and the capture, if the topic names one."""
        rest = topic[len(self.prefix) + 1 :] if topic.startswith(f"{self.prefix}/") else ""
        kind, _, rest = rest.partition("/")
        node, _, capture = rest.partition("/")
        return kind, node, capture or None
