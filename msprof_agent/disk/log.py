"""The segmented log of frames behind both spool and journal.

- A position counts bytes from the log's beginning, and a segment is named for its first position.
- Readers see only what is synced.
- A segment from before a restart is never written again, so a torn end stays an end.
- Damage costs the frames that it touches and no others.

One thread may append while a second syncs and a third reads and trims.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import structlog

from msprof_agent.disk.files import Disk
from msprof_agent.protocol import frames
from msprof_agent.protocol.frames import BadFrame, NewerFrame

log = structlog.get_logger()

SEGMENT_BYTES = 16 * 1024 * 1024
"""A segment that has reached this size is not written again. Room is freed a whole segment at a time."""
_BLOCK_BYTES = 128 * 1024
"""Small frames are read together, in blocks of this size."""
_SEARCH_BYTES = 64 * 1024
"""After a damaged header, the next frame's marker is looked for in steps of this size."""
_SEGMENT = re.compile(r"[0-9]{20}\.log")


class _Segment(NamedTuple):
    """The positions at which a segment begins and ends."""

    start: int
    end: int


class Log:
    """The segments in one folder. Any other file there is ignored."""

    def __init__(self, disk: Disk, folder: Path, segment_bytes: int = SEGMENT_BYTES) -> None:
        self._disk = disk
        self._folder = folder
        self._segment_bytes = segment_bytes
        self._lock = threading.Lock()
        strays = set(disk.folders(folder))
        names = (name for name in disk.names(folder) if _SEGMENT.fullmatch(name) and name not in strays)
        self._starts = [int(name.removesuffix(".log")) for name in names]
        self._is_last_writable = False
        self.start = 0
        """Everything before this position has been trimmed."""
        self.end = 0
        """The position at which the next frame will be appended."""
        if self._starts:
            self.start = self._starts[0]
            self.end = self._starts[-1] + (disk.size(self._path(self._starts[-1])) or 0)
        self.synced = self.start
        """Everything before this position is durable."""
        # A killed process leaves pages that can be read but are not yet on the disk.
        self.sync()

    def append(self, whole_frames: bytes) -> None:
        """Add one frame or several. If this fails, the log is as it was."""
        with self._lock:
            start = self.end
            if self._is_last_writable and self.end - self._starts[-1] < self._segment_bytes:
                start = self._starts[-1]
            self._disk.write(self._path(start), self.end - start, whole_frames)
            if start not in self._starts[-1:]:
                self._starts.append(start)
            self._is_last_writable = True
            self.end += len(whole_frames)

    def sync(self) -> None:
        """Make all that was appended durable, and so visible to readers."""
        with self._lock:
            end = self.end
            unsynced = [segment.start for segment in self._segments() if segment.end > self.synced]
        has_new_segment = any(start >= self.synced for start in unsynced)
        self._disk.sync(map(self._path, unsynced), names=has_new_segment)
        self.synced = end

    def read(self, position: int) -> Iterator[tuple[bytes | None, int]]:
        """Yield each frame from `position` on, or None for damage, with the position that follows it."""
        with self._lock:
            segments = self._segments()
            synced = self.synced
        for segment in segments:
            position = max(position, segment.start)
            end = min(segment.end, synced)
            while position < end:
                for frame, size in self._read_some(segment, position, end - position):
                    position += size
                    yield frame, position

    def trim(self, position: int) -> None:
        """Give up all before `position`, and delete the segments that hold nothing else."""
        with self._lock:
            self.start = max(self.start, position)
            spent = [segment.start for segment in self._segments() if segment.end <= position]
            del self._starts[: len(spent)]
            if not self._starts:
                self._is_last_writable = False
            for start in spent:
                self._disk.remove(self._path(start))

    def _segments(self) -> list[_Segment]:
        return [_Segment(start, end) for start, end in pairwise([*self._starts, self.end])]

    def _path(self, start: int) -> Path:
        return self._folder / f"{start:020}.log"

    def _read_some(self, segment: _Segment, position: int, available: int) -> list[tuple[bytes | None, int]]:
        """Return the frames of one block with their sizes. A large or damaged one is read by itself."""
        path = self._path(segment.start)
        offset = position - segment.start
        found: list[tuple[bytes | None, int]] = []
        with suppress(FileNotFoundError, BadFrame):
            block = self._disk.read(path, offset, min(_BLOCK_BYTES, available))
            for frame in frames.whole_frames(block):
                found.append((frame, len(frame)))
        return found or [self._read_frame(path, offset, available)]

    def _read_frame(self, path: Path, offset: int, available: int) -> tuple[bytes | None, int]:
        """Return a frame and its size, or None and the number of damaged bytes to skip."""
        size = 0
        try:
            size = frames.frame_size(self._disk.read(path, offset, frames.HEADER_BYTES))
            frame = self._disk.read(path, offset, min(size, available))
            if len(frame) < size:
                raise BadFrame("the frame is cut short")
            frames.payload_of(frame)
        except NewerFrame:
            raise
        except FileNotFoundError:
            log.warning("a segment is gone", file=str(path), fix="resend the captures that are incomplete")
            return None, available
        except BadFrame:
            size = min(size or self._distance_to_marker(path, offset), available)
            log.warning("skipped damaged bytes", file=str(path), offset=offset, bytes=size)
            return None, size
        return frame, size

    def _distance_to_marker(self, path: Path, offset: int) -> int:
        found = self._disk.read(path, offset + 1, _SEARCH_BYTES + len(frames.MARKER)).find(frames.MARKER)
        if found < 0:
            return 1 + _SEARCH_BYTES
        return 1 + found
