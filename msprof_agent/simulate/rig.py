"""A small cluster of real processes on loopback, for the demo, the tests and the benchmarks."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msprof_agent.errors import Error
from msprof_agent.http_client import Unreachable
from msprof_agent.remote import Remote
from msprof_agent.settings import ENVIRONMENT_PREFIX

T = TypeVar("T")

PROGRAM = (sys.executable, "-m", "msprof_agent")
_SET_PARENT_DEATH_SIGNAL = 1
"""This is PR_SET_PDEATHSIG of prctl(2)."""
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 10
"""A process that has not ended this long after its signal is killed."""
_LIBC = ctypes.CDLL(None)


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = 60) -> T:
    """Ask until the answer is true, and return it. An aggregator that cannot be reached is asked again."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Unreachable):
            if result := condition():
                return result
        time.sleep(_POLL_SECONDS)
    raise Error(f"waited {seconds:g} s in vain for {what}")


class Rig:
    """Runs named processes. Each logs to `<folder>/<name>.log`, and dies with its starting thread."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._launches: dict[str, tuple[Sequence[str], dict[str, str]]] = {}
        self._reserved: list[socket.socket] = []
        self.broker = f"127.0.0.1:{self.free_port()}"
        self.data = f"127.0.0.1:{self.free_port()}"
        self.http = f"127.0.0.1:{self.free_port()}"
        self.remote = Remote(f"http://{self.http}")

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(self.processes):
            self.end(name, signal.SIGTERM)
        for held in self._reserved:
            held.close()

    def free_port(self) -> int:
        """Reserve a port. It stays bound, so that nothing else is given it while a server restarts."""
        held = socket.socket()
        self._reserved.append(held)
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        return int(held.getsockname()[1])

    def start_aggregator(self, label: str = "aggregator", **settings: object) -> None:
        usual = {
            "store": self.folder / "store",
            "embedded_broker": self.broker,
            "listen": self.data,
            "http": self.http,
        }
        self.launch(label, [*PROGRAM, "aggregator"], _variables(usual | settings))

    def start_agent(self, node: str, /, **settings: object) -> None:
        self.watched(node).mkdir(parents=True, exist_ok=True)
        usual = {
            "node": node,
            "state": self.folder / "state" / node,
            "watch": self.watched(node),
            "broker": f"mqtt://{self.broker}",
            "aggregator": self.data,
        }
        self.launch(node, [*PROGRAM, "agent"], _variables(usual | settings))

    def watched(self, node: str) -> Path:
        """Return the folder in which a node's agent looks for runs."""
        return self.folder / "prof" / node

    def await_nodes(self, *nodes: str) -> None:
        """Wait until the aggregator has its broker and sees these nodes online."""

        def ready() -> bool:
            for name, process in self.processes.items():
                if process.poll() is not None and name in ("aggregator", *nodes):
                    raise Error(f"{name} has exited: {self.log(name).strip()}")
            up = {node.node for node in self.remote.nodes() if node.online}
            return up >= set(nodes) and bool(self.remote.health()["broker_connected"])

        wait_for(ready, f"the aggregator and {', '.join(nodes) or 'its broker'}")

    def launch(self, name: str, command: Sequence[str], variables: dict[str, str] | None = None) -> None:
        """Start a process with these variables, and with none of the caller's own settings."""
        self._launches[name] = (command, variables or {})
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(ENVIRONMENT_PREFIX)
        }
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=inherited | (variables or {}),
                start_new_session=True,
                preexec_fn=lambda: _LIBC.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),
            )

    def end(self, name: str, how: signal.Signals = signal.SIGKILL) -> int:
        """End a process, and return its exit status."""
        process = self.processes[name]
        process.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        process.kill()
        return process.wait()

    def restart(self, name: str) -> None:
        """Kill a process, and launch it again as before."""
        self.end(name)
        self.launch(name, *self._launches[name])

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")


def _variables(settings: dict[str, object]) -> dict[str, str]:
    """Return the environment variables that make these settings."""
    return {ENVIRONMENT_PREFIX + key.upper(): str(value) for key, value in settings.items()}
