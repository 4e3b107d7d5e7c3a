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
from functools import lru_cache
from pathlib import Path

import structlog

from msprof_agent.disk.files import Disk
from msprof_agent.protocol import frames
from msprof_agent.protocol.frames import BadFrame, NewerFrame

log = structlog.get_logger()

SEGMENT_BYTES = 16 * 1024 * 1024
_SEARCH_BYTES = 64 * 1024
_SEGMENT = re.compile(r"[0-9]{20}\.log")


@lru_cache(maxsize=16)
def _segment_path(folder: Path, start: int) -> Path:
    return folder / f"{start:020}.log"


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
        self._writable = False
        self.start = 0
        """Everything before this position has been trimmed."""
        self.end = 0
        if self._starts:
            self.start = self._starts[0]
            self.end = self._starts[-1] + (disk.size(self._path(self._starts[-1])) or 0)
        # A killed process leaves pages that can be read but are not yet on the disk.
        self.synced = self.start
        self.sync()

    def append(self, frame: bytes) -> None:
        """If this fails, the log is as it was."""
        with self._lock:
            fresh = not self._writable or self.end - self._starts[-1] >= self._segment_bytes
            start = self.end if fresh else self._starts[-1]
            self._disk.write(self._path(start), self.end - start, frame)
            if start not in self._starts[-1:]:
                self._starts.append(start)
            self._writable = True
            self.end += len(frame)

    def sync(self) -> None:
        with self._lock:
            end = self.end
            unsynced = [start for start, stop in self._segments() if stop > self.synced]
        self._disk.sync(map(self._path, unsynced), names=any(start >= self.synced for start in unsynced))
        self.synced = end

    def read(self, position: int) -> Iterator[tuple[bytes | None, int]]:
        """Each frame from `position` on, or None for damage, with the position that follows it."""
        with self._lock:
            segments = [(start, min(stop, self.synced)) for start, stop in self._segments()]
        for start, stop in segments:
            position = max(position, start)
            while position < stop:
                frame, size = self._read_frame(self._path(start), position - start, stop - position)
                position += size
                yield frame, position

    def trim(self, position: int) -> None:
        with self._lock:
            self.start = max(self.start, position)
            spent = [start for start, stop in self._segments() if stop <= position]
            del self._starts[: len(spent)]
            self._writable &= bool(self._starts)
            for start in spent:
                self._disk.remove(self._path(start))

    def _segments(self) -> Iterator[tuple[int, int]]:
        return zip(self._starts, [*self._starts[1:], self.end], strict=False)

    def _path(self, start: int) -> Path:
        return _segment_path(self._folder, start)

    def _read_frame(self, path: Path, offset: int, available: int) -> tuple[bytes | None, int]:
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
        return 1 + (_SEARCH_BYTES if found < 0 else found)
