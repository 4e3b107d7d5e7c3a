"""Every setting of the two daemons, with its default. `docs/settings.md` says what each means."""

import os
import re
import socket
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from msprof_agent.errors import UsageError
from msprof_agent.net import Address
from msprof_agent.protocol.names import as_node_name, check_name
from msprof_agent.protocol.switches import Layout
from msprof_agent.protocol.verdict import DRAIN_SECONDS, SILENT_SECONDS
from msprof_agent.records.streams import HOST_DEVICE

DEFAULT_SERVER = "http://127.0.0.1:7879"
"""An aggregator with the default `http` setting answers here."""
RESERVED_ROOTS = ("socket", "import")
"""The store keeps records from sockets and imports under these names, beside those of watched folders."""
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
    """The settings that both daemons have."""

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
    """The settings of one node's agent."""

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
        self._check_folder_names()
        self._check_hook()
        if self.socket_tcp and not (self.socket_tcp.is_loopback or self.insecure):
            raise UsageError("socket_tcp has no TLS or token; keep it on 127.0.0.1, or set insecure = true")

    def _check_folder_names(self) -> None:
        names = [folder.name for folder in (*self.watch, *self.dumps.values())]
        for name in names:
            if names.count(name) > 1 or name in ("", *RESERVED_ROOTS):
                raise UsageError(
                    f"watch: each watched folder needs a name of its own, other than socket and import, "
                    f"and {name!r} is not one; rename it or watch it through a link"
                )

    def _check_hook(self) -> None:
        needed = {"torch_npu": "torch_config_dir", "command": "start_command"}
        if self.hook in needed and not getattr(self, needed[self.hook]):
            raise UsageError(f'hook = "{self.hook}" needs the setting {needed[self.hook]}')
        if self.hook in ("torch_npu", "msprof", "dyno") and not self.watch:
            raise UsageError(f'hook = "{self.hook}" needs a watch folder for the profiler to write to')

    @property
    def dumps(self) -> dict[str, Path]:
        """The dump folders that are set, by the kind of dump."""
        folders = {"data": self.data_dump, "exception": self.exception_dump}
        return {kind: folder for kind, folder in folders.items() if folder}


class AggregatorSettings(Settings, kw_only=True, frozen=True):
    """The settings of an aggregator. Commands on a local store use some of them too."""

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
        self._check_guarded("listen", token_setting="node_tokens_file")
        self._check_guarded("http", token_setting="http_token_file")

    def _check_guarded(self, port_setting: str, token_setting: str) -> None:
        """Refuse a port that other machines can reach, unless it has TLS and tokens."""
        address = getattr(self, port_setting)
        is_guarded = self.tls_cert and getattr(self, token_setting)
        if not (address.is_loopback or is_guarded or self.insecure):
            raise UsageError(
                f"{port_setting} = {address} is open to other machines; "
                f"set tls_cert, tls_key_file and {token_setting}, or insecure = true"
            )
