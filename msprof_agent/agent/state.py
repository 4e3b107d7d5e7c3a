"""What the agent remembers across a restart."""

from pathlib import Path

import msgspec

from msprof_agent.disk.files import Disk
from msprof_agent.errors import UsageError
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.entries import Gap, Seal
from msprof_agent.protocol.status import Phase, Reply

MAX_ENDED = 200
"""Ended captures that are remembered, for `resend` and to refuse their names."""


class Cursor(msgspec.Struct, omit_defaults=True, gc=False):
    """How far one file has been spooled."""

    offset: int = 0
    crc: int = 0
    guard: int = 0
    """The CRC of the bytes just before `offset`, by which a replaced file is noticed."""
    generation: int = 0
    records: int = 0
    bad_bytes: int = 0
    size: int = 0
    stamp: int = 0
    """The file's change time when it was last read to its end."""
    vouched: int | None = None
    """The size in its `.done`."""
    settled: bool = False
    """Sealed, and looked at only now and then."""
    finished: bool = False


class FramerState(msgspec.Struct):
    """Where validation stands in a stream."""

    path: str
    rest: bytes = b""
    lost: bool = False


class Before(msgspec.Struct, omit_defaults=True):
    """A run as it was when the capture started."""

    ended: bool = False
    signature: int = 0
    first_slices: dict[str, int] = {}


class Claim(msgspec.Struct):
    """A run that belongs to the capture. Paths are relative to its watched folder."""

    root: str
    run: str
    eligible: set[int]
    """The devices that were running when it was claimed."""
    dump: bool = False
    first_slices: dict[str, int] = {}
    files: dict[str, Cursor] = {}
    streams: dict[str, FramerState] = {}
    left: set[int] = set()
    """Devices whose files are no longer read; 64 stands for the host's."""
    closed: bool = False


class Saved(msgspec.Struct):
    """One capture."""

    command: Command
    devices: frozenset[int]
    started_at: float
    phase: Phase = "starting"
    deadline: float | None = None
    released: set[int] = set()
    """Devices that a stop has freed."""
    stopped: dict[int, float] = {}
    """When each released device's profiler had been told, and its runs looked for a last time."""
    before: dict[str, Before] = {}
    claims: dict[str, Claim] = {}
    connections: set[str] = set()
    """Sources of open socket connections."""
    seals: list[Seal] = []
    """Of sources that cannot be read again: sockets, and replaced files."""
    gaps: list[Gap] = []
    notes: list[str] = []
    unfinished: list[str] = []
    records: int = 0
    written: dict[int, int] = {}
    round: int = 0
    asking: bool = False


class Memory(msgspec.Struct):
    node: str
    inited: bool = False
    replies: list[Reply] = []


class StateFolder:
    def __init__(self, disk: Disk, node: str) -> None:
        self.disk = disk
        self._active, self._ended = disk.root / "captures", disk.root / "ended"
        self.memory = disk.load(disk.root / "agent.json", Memory) or Memory(node)
        if self.memory.node != node:
            raise UsageError(
                f"{disk.root} belongs to node {self.memory.node}, not {node}; "
                "keep that name, or choose another state folder"
            )
        self.ended = [path.stem for path in sorted(self._saved_in(self._ended), key=disk.modified)]
        """Oldest first."""

    def active(self) -> list[Saved]:
        found = (self.disk.load(path, Saved) for path in self._saved_in(self._active))
        return sorted(filter(None, found), key=lambda saved: saved.started_at)

    def load_ended(self, name: str) -> Saved | None:
        return self.disk.load(self._ended / f"{name}.json", Saved)

    def save_memory(self, content: bytes) -> None:
        self.disk.replace(self.disk.root / "agent.json", content)

    def save(self, name: str, content: bytes) -> None:
        self.disk.replace(self._path(name), content)

    def retire(self, name: str, content: bytes) -> None:
        self.disk.replace(self._ended / f"{name}.json", content)
        self.forget(name)
        names = [*(other for other in self.ended if other != name), name]
        for oldest in names[:-MAX_ENDED]:
            self.disk.remove(self._ended / f"{oldest}.json")
        self.ended = names[-MAX_ENDED:]

    def forget(self, name: str) -> None:
        self.disk.remove(self._path(name))

    def _saved_in(self, folder: Path) -> list[Path]:
        return [folder / name for name in self.disk.names(folder) if name.endswith(".json")]

    def _path(self, name: str) -> Path:
        return self._active / f"{name}.json"
