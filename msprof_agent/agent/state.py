"""What the agent remembers across a restart."""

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

log = structlog.get_logger()

MAX_ENDED = 200
"""This many ended captures are remembered, for `resend` and to refuse their names."""
THIS_NODE = ""
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Cursor(msgspec.Struct, omit_defaults=True, gc=False):
    """How far one file has been spooled."""

    offset: int = 0
    crc: int = 0
    head: int = 0
    """The CRC of the file's first bytes."""
    guard: int = 0
    """The CRC of the bytes just before `offset`, by which a replaced file is noticed at once."""
    generation: int = 0
    records: int = 0
    bad_bytes: int = 0
    size: int = 0
    stamp: int = 0
    """The file's change time when it was last read to its end."""
    confirmed: int = 0
    """A change time at which the file was known to begin with exactly what has been spooled."""
    vouched: int | None = None
    """The size in its `.done`."""
    settled: bool = False
    """Whether it is sealed, and so looked at only now and then."""
    finished: bool = False


class FramerState(msgspec.Struct):
    """Where the counting of records stands in a stream."""

    path: str
    rest: bytes = b""
    lost: bool = False


class Before(msgspec.Struct, omit_defaults=True):
    """A run, or a dump file, as it was when the capture started."""

    ended: bool = False
    signature: int = 0
    first_slices: dict[str, int] = {}
    progress: int | None = None
    marks: tuple[str, ...] = ()


class Claim(msgspec.Struct):
    """A run that belongs to the capture. Its files keep the names that they had when it was found."""

    root: str
    run: str
    eligible: set[int]
    """The devices that were running when it was claimed."""
    dump: bool = False
    first_slices: dict[str, int] = {}
    files: dict[str, Cursor] = {}
    streams: dict[str, FramerState] = {}
    left: set[int] = set()
    """The devices whose files are no longer read. 64 stands for the host's."""
    closed: bool = False
    is_parsed: bool = False
    is_launcher: bool = False
    began_before: bool = False
    marks: tuple[str, ...] = ()
    inode: int = 0
    """The folder's inode, by which a run with no marks is known when it is renamed."""
    is_lookalike: bool = False
    """Whether it states the same as another run, but holds other records."""
    is_repeat: bool = False
    moved_to: tuple[str, str] | None = None
    displaced: bool = False
    """Whether another run has taken its place."""
    origin: Origin | None = None
    """What its bid says. It is kept until the aggregator has answered."""
    collector: str | None = THIS_NODE
    """The node that collects it, or None while that is undecided."""
    host: str | None = None
    revision: int = 0

    @property
    def place(self) -> tuple[str, str]:
        """The name of the watched folder in which it lies now, and its path there."""
        return self.moved_to or (self.root, self.run)

    def move_to(self, root: str, run: str) -> None:
        self.moved_to = None if (root, run) == (self.root, self.run) else (root, run)
        self.displaced = False

    def locate(self, path: str, run: str | None = None) -> str:
        """The path of one of its files now, or if the run lay at `run`."""
        return _translate(path, self.run, self.place[1] if run is None else run)

    def name_of(self, path: str) -> str:
        """The name under which the file at a present path is kept."""
        return _translate(path, self.place[1], self.run)


def _translate(path: str, run: str, other: str) -> str:
    """A run's file lies in the run's folder, or else in its worker's, which is the folder above."""
    if run == other:
        return path
    moved = os.path.normpath(os.path.join(other, os.path.relpath(path, run or ".")))
    return path if moved.startswith("../") else moved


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
    claims: dict[str, Claim] = {}
    connections: set[str] = set()
    """The sources of open socket connections."""
    seals: list[Seal] = []
    """The seals of sources that cannot be read again: sockets, and replaced files."""
    gaps: list[Gap] = []
    notes: list[str] = []
    unfinished: list[str] = []
    records: int = 0
    written: dict[int, int] = {}
    round: int = 0
    asking: bool = False
    boot: str = ""
    clock_offset: float = 0.0
    """With `boot`, it says how the clock of the process that saved this was set."""

    def set_clock(self, steady: clock.SteadyClock, boot: str) -> None:
        """Carry the times over to a new process's clock, though the time of day may have stepped since."""
        shift = steady.offset - self.clock_offset if boot and boot == self.boot else 0.0
        now = steady()
        if self.deadline is not None:
            self.deadline = min(self.deadline + shift, now + self.command.duration)
        self.stopped = {device: min(moment + shift, now) for device, moment in self.stopped.items()}
        self.boot = boot
        self.clock_offset = steady.offset


def boot_id() -> str:
    """A name for this boot of the machine, within which the monotonic clock runs on."""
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
        """The captures to resume, oldest first. One whose file is damaged is left, and the others go on."""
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
        return [
            folder / name for name in self.disk.names(folder) if name.endswith(".json") and is_name(name[:-5])
        ]

    def _path(self, name: str) -> Path:
        return self._active / f"{name}.json"
