"""The state table: what each command does to each device."""

from collections.abc import Container
from enum import Enum

import msgspec
from msgspec.structs import replace

from msprof_agent.protocol.codes import Code, Refusal
from msprof_agent.protocol.commands import Command, Type
from msprof_agent.text import fold_numbers


class State(Enum):
    """What a device is doing."""

    IDLE = "idle"
    STARTED = "started"
    SUBSCRIBED = "subscribed"


REFUSALS = {
    # A pair that is not listed is allowed.
    (State.IDLE, Type.STOP): Code.NOT_STARTED,
    (State.IDLE, Type.UNSUBSCRIBE): Code.NOT_STARTED,
    (State.STARTED, Type.START): Code.REPEAT_START,
    (State.STARTED, Type.SUBSCRIBE): Code.FAILURE,
    (State.STARTED, Type.UNSUBSCRIBE): Code.FAILURE,
    (State.SUBSCRIBED, Type.START): Code.FAILURE,
    (State.SUBSCRIBED, Type.STOP): Code.FAILURE,
    (State.SUBSCRIBED, Type.SUBSCRIBE): Code.REPEAT_START,
}


class Rules(msgspec.Struct, frozen=True):
    """What a node's settings allow."""

    devices: frozenset[int]
    require_init: bool = False


class ProfilingState(msgspec.Struct, frozen=True):
    """A node's state. It is immutable, so a refusal cannot leave half a change behind."""

    inited: bool = False
    holders: dict[int, Command] = {}
    """The start that holds each busy device."""

    def state_of(self, device: int) -> State:
        if device not in self.holders:
            return State.IDLE
        if self.holders[device].type is Type.START:
            return State.STARTED
        return State.SUBSCRIBED

    def devices_of(self, capture: str | None) -> frozenset[int]:
        return frozenset(device for device, start in self.holders.items() if start.capture == capture)

    def without(self, devices: Container[int]) -> "ProfilingState":
        holders = {device: start for device, start in self.holders.items() if device not in devices}
        return replace(self, holders=holders)


def transition(
    table: ProfilingState, command: Command, rules: Rules, used_names: Container[str]
) -> ProfilingState:
    """Return the table after `command`, or raise a `Refusal`. A start must have been given its name."""
    if command.type is Type.INIT:
        if table.inited:
            raise Refusal(Code.REPEAT_INIT, "already initialised; send finalize first")
        return replace(table, inited=True)
    if command.type is Type.FINALIZE:
        if not table.inited:
            raise Refusal(Code.NOT_INITED, "not initialised, so there is nothing to finalize")
        return ProfilingState()
    if absent := (command.devices or frozenset()) - rules.devices:
        raise Refusal(
            Code.DEVICE_INVALID,
            f"no device {fold_numbers(absent)} here; the settings list {fold_numbers(rules.devices)}",
        )
    if command.type.begins:
        return _begin(table, command, rules, used_names)
    return _end(table, command, used_names)


def _begin(
    table: ProfilingState, command: Command, rules: Rules, used_names: Container[str]
) -> ProfilingState:
    if rules.require_init and not table.inited:
        raise Refusal(Code.NOT_INITED, "this node has require_init set; send init first")
    if any(_same_request(start, command) for start in table.holders.values()):
        return table
    devices = command.devices or rules.devices
    _check_devices(table, command, devices)
    if command.capture in used_names or table.devices_of(command.capture):
        raise Refusal(Code.CONFIG_INVALID, f"the name {command.capture} has been used; choose another")
    return ProfilingState(inited=True, holders=table.holders | dict.fromkeys(devices, command))


def _end(table: ProfilingState, command: Command, used_names: Container[str]) -> ProfilingState:
    held = frozenset(table.holders)
    if command.capture:
        held = table.devices_of(command.capture)
    if not held and command.capture in used_names:
        return table  # It has ended by itself, or the stop was sent again.
    devices = command.devices or held
    if not devices:
        raise Refusal(Code.NOT_STARTED, f"{command.capture or 'a capture'} is not running here")
    _check_devices(table, command, devices)
    for device in sorted(devices):
        start = table.holders[device]
        if device not in held or command.model_id not in (None, start.model_id):
            raise Refusal(Code.NOT_STARTED, f"device {device} is running {start.capture} instead")
        if command.switches not in (None, start.switches):
            raise Refusal(
                Code.CONFIG_INVALID,
                f"{start.capture} was started with {','.join(sorted(start.switches or ()))}; "
                "give the same profSwitch, or none",
            )
    return table.without(devices)


def _check_devices(table: ProfilingState, command: Command, devices: frozenset[int]) -> None:
    for device in sorted(devices):
        state = table.state_of(device)
        if code := REFUSALS.get((state, command.type)):
            message = f"cannot {command.type.name.lower()}: device {device} is {state.value}"
            if state is not State.IDLE:
                message += f" by {table.holders[device].capture}; end that first"
            raise Refusal(code, message)


def _same_request(first: Command, second: Command) -> bool:
    return replace(first, id=None, expires_at=None) == replace(second, id=None, expires_at=None)
