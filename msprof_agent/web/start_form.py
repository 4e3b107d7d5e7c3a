"""Turns the page's form, as it was typed, into a start command. A refusal names the field by its label."""

import difflib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import msgspec

from msprof_agent.errors import UsageError
from msprof_agent.protocol.commands import MAX_DEVICES, MAX_DURATION, MAX_STEPS
from msprof_agent.protocol.names import check_name
from msprof_agent.protocol.switches import ALL, parse_switches
from msprof_agent.text import fold_hosts, parse_duration, parse_hosts, parse_label, parse_numbers

T = TypeVar("T")

_SECONDS_IN_A_DAY = 86_400
_LEVELS = range(3)


class StartForm(msgspec.Struct, forbid_unknown_fields=True):
    """The fields of the form. An empty one takes its default."""

    name: str
    nodes: str = ""
    devices: str = ""
    switches: str = ""
    duration: str = ""
    job: str = ""
    steps: str = ""
    level: str = ""
    labels: str = ""
    memory: bool = False
    shapes: bool = False
    existing: bool = False


def start_command(form: StartForm, known_nodes: Collection[str], online: Collection[str]) -> dict[str, Any]:
    """Return the command's fields. Nothing has been sent if this fails, so the name is still free."""
    return {
        "type": "start",
        "capture": check_name(form.name.strip()),
        "nodes": _read("Nodes", _unless_all(form.nodes), lambda text: _nodes(text, known_nodes, online)),
        "devIdList": _read("Devices", _unless_all(form.devices), _devices),
        "profSwitch": _read("Switches", form.switches, _switches),
        "durationSeconds": _read("Duration", form.duration, _duration),
        "job": _read("Job", form.job, str),
        "steps": _read("Steps", form.steps, lambda text: _number(text, range(1, MAX_STEPS + 1))),
        "level": _read("Level", form.level, lambda text: _number(text, _LEVELS)),
        "labels": _read("Labels", form.labels, _labels),
        "existing": form.existing,
        # An agent of release 1.0 refuses these two, so they are left out unless they are asked for.
        "memory": form.memory or None,
        "shapes": form.shapes or None,
    }


def _read(label: str, text: str, parse: Callable[[str], T]) -> T | None:
    """Return what a field says, or None if it is empty."""
    if not text.strip():
        return None
    try:
        return parse(text.strip())
    except UsageError as error:
        raise UsageError(f"{label}: {error}") from None


def _unless_all(text: str) -> str:
    """Return the text, or an empty one for `all`, which means the same."""
    return "" if text.strip().lower() == ALL else text


def _nodes(text: str, known: Collection[str], online: Collection[str]) -> list[str]:
    nodes = parse_hosts(text)
    for node in nodes:
        if node not in known:
            guesses = difflib.get_close_matches(node, known, n=1)
            advice = f"did you mean {guesses[0]}?" if guesses else "those that have are listed below"
            raise UsageError(f"no agent named {node} has reported; {advice}")
    if set(nodes).isdisjoint(online):
        raise UsageError(f"none of them is online ({fold_hosts(nodes)}); start their agents first")
    return nodes


def _devices(text: str) -> list[int]:
    devices = sorted(set(parse_numbers(text)))
    if len(devices) > MAX_DEVICES:
        raise UsageError(f"list at most {MAX_DEVICES}, or leave the field empty for all")
    return devices


def _switches(text: str) -> str:
    """Check names of switches. A number passes as it is, since each node reads it in its own layout."""
    if not text[0].isdigit():
        parse_switches(text, "2020")
    return text


def _number(text: str, allowed: range) -> int:
    if not (text.isdecimal() and int(text) in allowed):
        raise UsageError(f"give a whole number from {allowed[0]} to {allowed[-1]:,}")
    return int(text)


def _labels(text: str) -> dict[str, str]:
    return dict(parse_label(label) for label in text.split(","))


def _duration(text: str) -> float:
    seconds = parse_duration(text)
    if not 0 < seconds <= MAX_DURATION:
        raise UsageError(f"give more than nothing, and at most {MAX_DURATION // _SECONDS_IN_A_DAY} days")
    return seconds
