"""Where settings come from: defaults, then a TOML file, then `MSPROF_AGENT_*` variables, then flags."""

import difflib
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from msprof_agent.errors import UsageError
from msprof_agent.net import Address
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.settings.daemons import Devices, Seconds, Settings, Size
from msprof_agent.settings.files import read_text
from msprof_agent.text import parse_duration, parse_numbers, parse_size

ENVIRONMENT_PREFIX = "MSPROF_AGENT_"

S = TypeVar("S", bound=Settings)


class _Entry(NamedTuple):
    """One value as it was given, before it is checked."""

    origin: str
    """Where it was given, for an error to name."""
    key: str
    value: Any


def load(
    model: type[S],
    file: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    file_prevails_for: Collection[str] = (),
) -> S:
    """Return the settings from all sources, where a later source overrules an earlier one.

    For the keys in `file_prevails_for`, a variable counts only if the file is silent.
    """
    types = {field.name: field.type for field in msgspec.structs.fields(model)}
    entries = _from_file(file)
    settled = {entry.key for entry in entries if entry.key in file_prevails_for}
    entries += _from_variables(key for key in types if key not in settled)
    entries += _from_flags(flags or {})
    return model(**{entry.key: _checked(entry, types) for entry in entries})


def _from_file(file: Path | None) -> list[_Entry]:
    if file is None:
        return []
    try:
        document = msgspec.toml.decode(read_text(file), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    return [
        _Entry(f"{file}: {key}", key.strip().lower().replace("-", "_"), value)
        for key, value in document.items()
    ]


def _from_variables(keys: Iterable[str]) -> list[_Entry]:
    variables = {key: ENVIRONMENT_PREFIX + key.upper() for key in keys}
    return [_Entry(name, key, os.environ[name]) for key, name in variables.items() if os.environ.get(name)]


def _from_flags(flags: Mapping[str, Any]) -> list[_Entry]:
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    return [_Entry(f"--{key.replace('_', '-')}", key, value) for key, value in given.items()]


def _checked(entry: _Entry, types: Mapping[str, Any]) -> Any:
    """Return the value as its setting's type, or raise an error that says where it was given."""
    if entry.key not in types:
        guesses = difflib.get_close_matches(entry.key, types, n=1)
        advice = f"did you mean {guesses[0]}?" if guesses else "see docs/settings.md"
        raise UsageError(f"{entry.origin} is not a setting; {advice}")
    wanted = types[entry.key]
    try:
        value = _normalised(entry.key, entry.value, wanted)
        return msgspec.convert(value, wanted, strict=False, dec_hook=_parse_own_type)
    except (ValueError, UsageError) as error:
        raise UsageError(f"{entry.origin}: {error}; see docs/settings.md") from None


def _normalised(key: str, value: Any, wanted: Any) -> Any:
    """Return a value in the form that its type takes, from the looser forms that people may write."""
    if get_origin(wanted) is Annotated:
        wanted = get_args(wanted)[0]
    if get_origin(wanted) is Literal:
        choice = str(value).strip().lower()
        if choice not in get_args(wanted):
            raise ValueError(f"{choice!r} is not one of {', '.join(get_args(wanted))}")
        return choice
    if not isinstance(value, str):
        return value
    if key.endswith("_command"):
        # A program's arguments may hold commas, so a variable gives them as a JSON list.
        return msgspec.json.decode(value) if value.startswith("[") else value
    if get_origin(wanted) is tuple:
        return value.split(",")
    if key.endswith("_file"):
        # systemd hands a service its secrets in this folder. An absolute path stays as it is.
        return os.path.join(os.environ.get("CREDENTIALS_DIRECTORY", ""), os.path.expanduser(value.strip()))
    return value


def _parse_own_type(wanted: type, value: Any) -> Any:
    """Make a value of one of the types that msgspec does not know."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value).strip()
    if wanted is Devices:
        devices = Devices(parse_numbers(text))
        if max(devices) >= HOST_DEVICE:
            raise ValueError(f"device ids run from 0 to {HOST_DEVICE - 1}")
        return devices
    if wanted is Seconds:
        return Seconds(_positive(parse_duration(text)))
    if wanted is Size:
        return Size(_positive(parse_size(text)))
    if not isinstance(value, str | Path) or not text:
        raise ValueError("it must be text in quotes")
    if wanted is Address:
        return Address(text)
    return Path(os.path.abspath(os.path.expanduser(text)))


def _positive(amount: float) -> float:
    if amount <= 0:
        raise ValueError("it must be more than 0")
    return amount
