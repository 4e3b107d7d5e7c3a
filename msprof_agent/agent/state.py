"""What the agent remembers across a restart.

A capture is `Saved`. It has a `Claim` for each of its runs, and a claim has a `Cursor` for each of its files.
The names of these structs' fields are a stored format.
"""

import os
from pathlib import Path

import msgspec
import structlog

from msprof_agent import clock
from msprof_agent.disk.files import Damaged, Disk
from msprof_agent.disk.identity import Origin
from msprof_agent.errors import UsageError
from msprof_agent.protocol.commands import Command
from msprof_agent.protocol.entries import Gap, Seal
from msprof_agent.protocol.names import is_name
from msprof_agent.protocol.status import Phase, Reply
from msprof_agent.text import printable

log = structlog.get_logger()

MAX_ENDED = 200
"""This many ended captures are remembered, for `resend` and to refuse their names."""
THIS_NODE = ""
"""The `collector` of a claim that this agent reads."""
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def key_of(root: str, path: str) -> str:
    """Return the name of a run or file among all watched folders. `root` is its watched folder's name."""
    return printable(f"{root}/{path}".rstrip("/"))


class Cursor(msgspec.Struct, omit_defaults=True, gc=False):
    """How far one file has been spooled."""

    offset: int = 0
    crc: int = 0
    """The CRC of all bytes before `offset`."""
    head: int = 0
    """The CRC of the file's first bytes."""
    guard: int = 0
    """The CRC of the bytes just before `offset`, by which a replaced file is noticed at once."""
    generation: int = 0
    """How often the file has been replaced."""
    records: int = 0
    bad_bytes: int = 0
    size: int = 0
    """The file's size when it was last read."""
    stamp: int = 0
    """The file's change time when it was last read to its end."""
    confirmed: int = 0
    """A change time at which the file was known to begin with exactly what has been spooled."""
    vouched: int | None = None
    """The size in its `.done`."""
    settled: bool = False
    """Whether it is sealed, and so looked at only now and then."""
    finished: bool = False
    """Whether its seal says that its producer finished it."""


class FramerState(msgspec.Struct):
    """Where the counting of records stands in a stream."""

    path: str
    """The slice that was last read."""
    rest: bytes = b""
    lost: bool = False
    """This and `rest` are the `Framer`'s."""


class Before(msgspec.Struct, omit_defaults=True):
    """A run, or a dump file, as it was when the capture started."""

    ended: bool = False
    signature: int = 0
    first_slices: dict[str, int] = {}
    """Each stream's lowest slice. Earlier ones had aged out, and are no loss."""
    progress: int | None = None
    """This and `signature` are those of a `RunState`. Release 1.0 kept no progress."""
    marks: tuple[str, ...] = ()


class Claim(msgspec.Struct):
    """A run that belongs to the capture. Its files keep the names that they had when it was found."""

    root: str
    """The name of the watched folder in which it was found."""
    run: str
    """Its path in that folder."""
    eligible: set[int]
    """The devices that were running when it was claimed."""
    dump: bool = False
    """Whether it is a whole dump folder rather than a run."""
    first_slices: dict[str, int] = {}
    files: dict[str, Cursor] = {}
    streams: dict[str, FramerState] = {}
    left: set[int] = set()
    """The devices whose files are no longer read. 64 stands for the host's."""
    closed: bool = False
    """Whether nothing more of it will be read."""
    is_parsed: bool = False
    is_launcher: bool = False
    """Whether its process used no device."""
    began_before: bool = False
    marks: tuple[str, ...] = ()
    """Its identity, as `disk/identity.py` explains."""
    inode: int = 0
    """The folder's inode, by which a run with no marks is known when it is renamed."""
    is_lookalike: bool = False
    """Whether it states the same as another run, but holds other records."""
    is_repeat: bool = False
    """Whether it turned out to be a copy, after it had been claimed."""
    moved_to: tuple[str, str] | None = None
    """Its present `root` and `run`, if those are others."""
    displaced: bool = False
    """Whether another run has taken its place."""
    origin: Origin | None = None
    """What its bid says. It is kept until the aggregator has answered."""
    collector: str | None = THIS_NODE
    """The node that collects it, or None while that is undecided."""
    host: str | None = None
    """The node on which it was written, if that is another."""
    revision: int = 0
    """It rises each time that the store is told of the run."""

    @property
    def place(self) -> tuple[str, str]:
        """The name of the watched folder in which it lies now, and its path there."""
        return self.moved_to or (self.root, self.run)

    @property
    def place_key(self) -> str:
        """The name under which a search finds it now."""
        return key_of(*self.place)

    def move_to(self, root: str, run: str) -> None:
        self.moved_to = None
        if root != self.root or run != self.run:
            self.moved_to = (root, run)
        self.displaced = False

    def locate(self, path: str, run: str | None = None) -> str:
        """Return the path of one of its files now, or if the run lay at `run`."""
        if run is None:
            _, run = self.place
        return _translate(path, self.run, run)

    def name_of(self, path: str) -> str:
        """Return the name under which the file at a present path is kept."""
        _, run = self.place
        return _translate(path, run, self.run)


def _translate(path: str, run: str, other: str) -> str:
    """Return where a file of `run` lies if that run lies at `other`. A worker's files are one folder up."""
    if run == other:
        return path
    moved = os.path.normpath(os.path.join(other, os.path.relpath(path, run or ".")))
    if moved.startswith("../"):
        return path  # The run is now the watched folder itself, and has no worker.
    return moved


class Saved(msgspec.Struct):
    """One capture. Its times are those of the steady clock."""

    command: Command
    devices: frozenset[int]
    started_at: float
    phase: Phase = "starting"
    deadline: float | None = None
    released: set[int] = set()
    """The devices that a stop has freed."""
    stopped: dict[int, float] = {}
    """When each released device's profiler had been told, and its runs looked for a last time."""
    before: dict[str, Before] = {}
    old_orphans: set[str] = set()
    """The workers that had no run at the start, and so are no problem at the stop."""
    claims: dict[str, Claim] = {}
    connections: set[str] = set()
    """The sources of open socket connections."""
    seals: list[Seal] = []
    """The seals of sources that cannot be read again: sockets, and replaced files."""
    gaps: list[Gap] = []
    notes: list[str] = []
    unfinished: list[str] = []
    """The runs that were not seen to end."""
    records: int = 0
    written: dict[int, int] = {}
    """How many bytes each device's producers have written."""
    round: int = 0
    asking: bool = False
    """This and `round` are those of the next `Close`."""
    boot: str = ""
    clock_offset: float = 0.0
    """With `boot`, it says how the clock of the process that saved this was set."""

    @property
    def has_stopped(self) -> bool:
        """Whether every device has stopped, so that no run is added any more."""
        return self.stopped.keys() == self.devices

    def set_clock(self, steady: clock.SteadyClock, boot: str) -> None:
        """Carry the times over to a new process's clock, though the time of day may have stepped since."""
        shift = 0.0
        if boot and boot == self.boot:
            shift = steady.offset - self.clock_offset
        now = steady()
        if self.deadline is not None:
            self.deadline = min(self.deadline + shift, now + self.command.duration)
        self.stopped = {device: min(moment + shift, now) for device, moment in self.stopped.items()}
        self.boot = boot
        self.clock_offset = steady.offset


def boot_id() -> str:
    """Return a name for this boot of the machine, within which the monotonic clock runs on."""
    try:
        return _BOOT_ID.read_text().strip()
    except OSError:
        return ""


class Memory(msgspec.Struct):
    """What the agent remembers apart from its captures."""

    node: str
    inited: bool = False
    replies: list[Reply] = []


class StateFolder:
    """The agent's own files. Whatever else lies among them is ignored."""

    def __init__(self, disk: Disk, node: str) -> None:
        self.disk = disk
        self._active = disk.root / "captures"
        self._ended = disk.root / "ended"
        self.memory = disk.load(disk.root / "agent.json", Memory) or Memory(node)
        if self.memory.node != node:
            raise UsageError(
                f"{disk.root} belongs to node {self.memory.node}, not {node}; "
                "keep that name, choose another state folder, or delete its agent.json"
            )
        self.ended = [path.stem for path in sorted(self._saved_in(self._ended), key=disk.modified)]
        """The names of the ended captures, oldest first."""

    def active(self) -> list[Saved]:
        """Return the captures to resume, oldest first. One whose file is damaged is logged and left."""
        found = []
        for path in self._saved_in(self._active):
            try:
                found.append(self._load(path))
            except Damaged as damaged:
                fix = "stop that capture, delete this file, and capture again with --existing"
                log.error("a capture's state is damaged", file=str(path), reason=damaged.cause, fix=fix)
        return sorted(filter(None, found), key=lambda saved: saved.started_at)

    def load_ended(self, name: str) -> Saved | None:
        return self._load(self._ended / f"{name}.json")

    def save_memory(self, content: bytes) -> None:
        self.disk.replace(self.disk.root / "agent.json", content)

    def save(self, name: str, content: bytes) -> None:
        self.disk.replace(self._path(name), content)

    def retire(self, name: str, content: bytes) -> None:
        """Move a capture to the ended ones, and forget the oldest of those."""
        self.disk.replace(self._ended / f"{name}.json", content)
        self.forget(name)
        names = [*(other for other in self.ended if other != name), name]
        for oldest in names[:-MAX_ENDED]:
            self.disk.remove(self._ended / f"{oldest}.json")
        self.ended = names[-MAX_ENDED:]

    def forget(self, name: str) -> None:
        self.disk.remove(self._path(name))

    def _load(self, path: Path) -> Saved | None:
        saved = self.disk.load(path, Saved)
        if saved and saved.command.capture != path.stem:
            raise Damaged(path, "it names another capture")
        return saved

    def _saved_in(self, folder: Path) -> list[Path]:
        paths = (folder / name for name in self.disk.names(folder))
        return [path for path in paths if path.suffix == ".json" and is_name(path.stem)]

    def _path(self, name: str) -> Path:
        return self._active / f"{name}.json"
