"""Settings: defaults, then a TOML file, then `MSPROF_AGENT_*` variables, then flags."""

import difflib
import os
import re
import socket
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_origin

import msgspec
from msgspec import Meta

from msprof_agent.errors import UsageError
from msprof_agent.net import Address
from msprof_agent.protocol.names import as_node_name, check_name
from msprof_agent.protocol.switches import Layout
from msprof_agent.protocol.verdict import DRAIN_SECONDS, SILENT_SECONDS
from msprof_agent.records.streams import HOST_DEVICE
from msprof_agent.text import parse_duration, parse_numbers, parse_size

ENVIRONMENT_PREFIX = "MSPROF_AGENT_"
MAX_FILE_BYTES = 1024 * 1024
RESERVED_ROOTS = ("socket", "import")
_HOME = Path("~/.local/state/msprof-agent")

Positive = Annotated[int, Meta(gt=0)]


class Seconds(float):
    """A duration, written as a number of seconds or like `30s`."""


class Size(int):
    """Bytes, written as a number or like `2GiB`."""


class Devices(frozenset[int]):
    """Device ids, written as a list or like `0-7`."""


def _host_name() -> str:
    return as_node_name(socket.gethostname())


class Settings(msgspec.Struct, kw_only=True, frozen=True):
    broker: Address | None = None
    broker_username: str | None = None
    broker_password_file: Path | None = None
    topic_prefix: Annotated[str, Meta(pattern=r"^[\w.-]+(/[\w.-]+)*\Z")] = "msprof"
    tls_ca: Path | None = None
    insecure: bool = False
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    heartbeat_file: Path | None = None


class AgentSettings(Settings, kw_only=True, frozen=True):
    node: str = msgspec.field(default_factory=_host_name)
    state: Path = (_HOME / "agent").expanduser()
    broker: Address = Address("mqtt://127.0.0.1:1883")
    aggregator: Annotated[tuple[Address, ...], Meta(min_length=1)] = (Address("127.0.0.1:7878"),)
    token_file: Path | None = None
    failover: Seconds = Seconds(300)
    watch: tuple[Path, ...] = ()
    job_status: tuple[Path, ...] = ()
    data_dump: Path | None = None
    exception_dump: Path | None = None
    socket: Path | None = None
    socket_tcp: Address | None = None
    devices: Devices = Devices(range(HOST_DEVICE))
    require_init: bool = False
    switch_layout: Layout = "2020"
    poll: Seconds = Seconds(0.3)
    drain: Seconds = Seconds(DRAIN_SECONDS)
    drain_limit: Seconds = Seconds(60)
    spool_limit: Size = Size(2 * 1024**3)
    hook: Literal["none", "torch_npu", "msprof", "dyno", "command"] = "none"
    hook_timeout: Seconds = Seconds(60)
    hook_output: Path | None = None
    torch_config_dir: Path | None = None
    torch_steps: Positive = 10
    msprof_command: Annotated[tuple[str, ...], Meta(min_length=1)] = ("msprof",)
    msprof_pids_command: tuple[str, ...] = ()
    dyno_command: Annotated[tuple[str, ...], Meta(min_length=1)] = ("dyno",)
    dyno_certs_dir: Path | None = None
    start_command: tuple[str, ...] = ()
    stop_command: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_name(self.node, "node")
        names = [folder.name for folder in (*self.watch, *self.dumps.values())]
        for name in names:
            if names.count(name) > 1 or name in ("", *RESERVED_ROOTS):
                raise UsageError(
                    f"watch: each watched folder needs a name of its own, other than socket and import, "
                    f"and {name!r} is not one; rename it or watch it through a link"
                )
        needed = {"torch_npu": "torch_config_dir", "command": "start_command"}
        if self.hook in needed and not getattr(self, needed[self.hook]):
            raise UsageError(f'hook = "{self.hook}" needs the setting {needed[self.hook]}')
        if self.hook in ("torch_npu", "msprof", "dyno") and not self.watch:
            raise UsageError(f'hook = "{self.hook}" needs a watch folder for the profiler to write to')
        if self.socket_tcp and not (self.socket_tcp.is_loopback or self.insecure):
            raise UsageError("socket_tcp has no TLS or token; keep it on 127.0.0.1, or set insecure = true")

    @property
    def dumps(self) -> dict[str, Path]:
        folders = {"data": self.data_dump, "exception": self.exception_dump}
        return {kind: folder for kind, folder in folders.items() if folder}


class AggregatorSettings(Settings, kw_only=True, frozen=True):
    store: Path = (_HOME / "store").expanduser()
    embedded_broker: Address = Address("127.0.0.1:1883")
    listen: Address = Address("127.0.0.1:7878")
    http: Address = Address("127.0.0.1:7879")
    tls_cert: Path | None = None
    tls_key_file: Path | None = None
    node_tokens_file: Path | None = None
    http_token_file: Path | None = None
    http_read_token_file: Path | None = None
    silent: Seconds = Seconds(SILENT_SECONDS)
    max_connections: Positive = 2048
    store_limit: Size | None = None
    keep_size: Size | None = None
    keep_age: Seconds | None = None
    query_time: Seconds = Seconds(30)
    query_memory: Size = Size(2 * 1024**3)
    query_rows: Positive = 1_000_000
    report_time: Seconds = Seconds(1800)
    report_memory: Size = Size(8 * 1024**3)
    decode_workers: Positive = min(os.cpu_count() or 1, 8)
    dask_scheduler: str | None = None
    shared_store: str | None = None
    name: str = msgspec.field(default_factory=_host_name)
    watch_jobs: bool = True
    stall_after: Seconds = Seconds(60)
    slow_after: Seconds | None = None
    slowdown_capture: bool = False
    slowdown_duration: Seconds = Seconds(60)
    slowdown_cooldown: Seconds = Seconds(3600)
    slowdown_daily_budget: Positive = 4
    alert_webhook: str | None = None
    alert_token_file: Path | None = None

    def __post_init__(self) -> None:
        check_name(self.name, "aggregator")
        if bool(self.tls_cert) != bool(self.tls_key_file):
            raise UsageError("tls_cert and tls_key_file go together; set both")
        if self.http_read_token_file and not self.http_token_file:
            raise UsageError("with no http_token_file anyone can start and delete; set it too")
        if self.alert_webhook and not re.match(r"https?://[^\s/]", self.alert_webhook, re.IGNORECASE):
            raise UsageError("alert_webhook is not a URL; begin it with http:// or https://")
        if not self.embedded_broker.is_loopback:
            raise UsageError("embedded_broker serves one machine; for a cluster, set broker to a Mosquitto")
        for key, secret in (("listen", "node_tokens_file"), ("http", "http_token_file")):
            guarded = self.tls_cert and getattr(self, secret)
            if not (getattr(self, key).is_loopback or guarded or self.insecure):
                raise UsageError(
                    f"{key} = {getattr(self, key)} is open to other machines; "
                    f"set tls_cert, tls_key_file and {secret}, or insecure = true"
                )


S = TypeVar("S", bound=Settings)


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
    given = [(f"{file}: {key}", _plain(key), value) for key, value in _read_toml(file).items()]
    settled = {key for _, key, _ in given if key in file_prevails_for}
    for key in types:
        variable = ENVIRONMENT_PREFIX + key.upper()
        if key not in settled and (value := os.environ.get(variable)):
            given.append((variable, key, value))
    for key, value in (flags or {}).items():
        if value not in (None, ()):
            given.append((f"--{key.replace('_', '-')}", key, value))
    values = {}
    for origin, key, value in given:
        if key not in types:
            guess = difflib.get_close_matches(key, types, n=1)
            advice = f"did you mean {guess[0]}?" if guess else "see docs/settings.md"
            raise UsageError(f"{origin} is not a setting; {advice}")
        try:
            values[key] = _convert(key, value, types[key])
        except (ValueError, UsageError) as error:
            raise UsageError(f"{origin}: {error}; see docs/settings.md") from None
    return model(**values)


def read_text(path: Path) -> str:
    """A small file that a person wrote."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check its path and permissions") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is past the limit of {MAX_FILE_BYTES} bytes; is it the right file?")
    return text


def read_secret(path: Path | None) -> str | None:
    if path and not (secret := read_text(path).strip()):
        raise UsageError(f"{path} is empty; write the secret into it")
    return secret if path else None


def read_tokens(path: Path) -> dict[str, str]:
    tokens = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if match := re.fullmatch(r"\s*([\w.-]+)\s*:\s*(\S+)\s*", line):
            tokens[match[1]] = match[2]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise UsageError(f"{path}, line {number}: write a node's name, a colon and its token")
    return tokens


def _read_toml(file: Path | None) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(read_text(file), type=dict[str, Any]) if file else {}
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _convert(key: str, value: Any, wanted: Any) -> Any:
    shape = get_origin(wanted.__origin__ if get_origin(wanted) is Annotated else wanted)
    if shape is Literal:
        value = str(value).strip().lower()
        if value not in wanted.__args__:
            raise ValueError(f"{value!r} is not one of {', '.join(wanted.__args__)}")
    elif shape is tuple and isinstance(value, str):
        if key.endswith("_command"):
            value = msgspec.json.decode(value) if value.startswith("[") else value
        else:
            value = value.split(",")
    elif key.endswith("_file") and isinstance(value, str):
        value = os.path.join(os.environ.get("CREDENTIALS_DIRECTORY", ""), os.path.expanduser(value.strip()))
    return msgspec.convert(value, wanted, strict=False, dec_hook=_from_text)


def _from_text(wanted: type, value: Any) -> Any:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value).strip()
    if wanted is Devices:
        if max(ids := parse_numbers(text)) >= HOST_DEVICE:
            raise ValueError(f"device ids run from 0 to {HOST_DEVICE - 1}")
        return Devices(ids)
    if wanted in (Seconds, Size):
        if not (amount := parse_duration(text) if wanted is Seconds else parse_size(text)):
            raise ValueError("it must be more than 0")
        return wanted(amount)
    if not isinstance(value, str | Path) or not text:
        raise ValueError("it must be text in quotes")
    return Address(text) if wanted is Address else Path(os.path.abspath(os.path.expanduser(text)))
