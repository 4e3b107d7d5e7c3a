"""What the page shows of the whole cluster: captures, nodes, and what is wrong with the aggregator."""

from typing import Literal

import msgspec

from msprof_agent.protocol.status import CaptureState, NodeStatus
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.text import fold_numbers
from msprof_agent.web.capture_list import CaptureEntry

_NO_BROKER = (
    "The aggregator has no connection to its broker, so nothing is known of the nodes, "
    "and no capture can be started or stopped. Start the broker."
)
_STORE_FULL = "The store is full, so agents are held back. Delete a capture, or raise store_limit."


class Overview(msgspec.Struct):
    """What stands beside every view. The page asks for it steadily."""

    captures: list[CaptureEntry]
    """The newest comes first."""
    firing_alerts: int
    warnings: list[str]


class CaptureUse(msgspec.Struct):
    """What a node does for one capture."""

    capture: str
    doing: str


class NodeRow(msgspec.Struct):
    """One line in the table of nodes. Only a node that is online says what it does."""

    node: str
    state: Literal["online", "offline", "unknown"]
    version: str
    captures: list[CaptureUse] = []
    uplink: str | None = None
    spool_bytes: int | None = None


def overview_of(
    captures: list[CaptureEntry], firing_alerts: int, *, has_broker: bool, is_store_full: bool
) -> Overview:
    warnings = []
    if not has_broker:
        warnings.append(_NO_BROKER)
    if is_store_full:
        warnings.append(_STORE_FULL)
    return Overview(captures, firing_alerts, warnings)


def node_row(status: NodeStatus, *, has_broker: bool) -> NodeRow:
    if not has_broker:
        return NodeRow(status.node, "unknown", status.version)
    if not status.online:
        return NodeRow(status.node, "offline", status.version)
    uses = [
        CaptureUse(name, _doing(state)) for name, state in status.captures.items() if state.phase != "ended"
    ]
    return NodeRow(status.node, "online", status.version, uses, status.uplink, status.counters.spool_bytes)


def _doing(state: CaptureState) -> str:
    devices = set(state.devices) - {HOST_DEVICE}
    if not devices:
        return state.phase
    return f"{state.phase} on devices {fold_numbers(devices)}"
