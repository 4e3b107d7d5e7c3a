"""What a reader is: code that turns one kind of file into the model's tables.

A run is read in passes, as its files grow. In each pass a reader writes two sorts of rows. *Settled* rows
are written once and kept. *Provisional* rows are thrown away before the run's next pass. So a reader of
whole files writes provisional rows and remembers nothing, and a reader of appended files writes settled
rows and remembers how far it came.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeVar

import msgspec

from msprof_agent.model.runs import RunInfo

if TYPE_CHECKING:
    # These are slow to load, and a status needs only the version below.
    import pyarrow as pa

    from msprof_agent.readers.folder import Folder

DECODER_VERSION = 5
"""Raise it when the same files would give other tables, or `rank/` other reduced ones. Stores rebuild."""

Sink = Callable[[str, "pa.Table", bool], None]
"""A sink takes a table's name, some of its rows, and whether those rows are settled."""

State = TypeVar("State", bound=msgspec.Struct)


class StartOver(Exception):
    """Settled rows of this run are no longer right, so it must be read again. The message says why.

    The reader that raises it resumes from `state` if it gives one, and all others start afresh.
    """

    def __init__(self, reason: str, state: msgspec.Struct | None = None) -> None:
        super().__init__(reason)
        self.state = state


@dataclass
class Reading:
    """One reader's pass over one run."""

    node: str
    folder: "Folder"
    files: list[str]
    """The files that this reader claimed. They are keys of `folder.sizes`, and lie below `folder.root`."""
    final: bool
    """Whether no more bytes will come, so that a record cut short is torn rather than on its way."""
    sink: Sink
    infos: list[RunInfo]
    """The run's description, which the sidecar files and earlier readers began and this reader adds to.

    It is made afresh for each pass. A reader of a file with several ranks puts one in for each.
    """
    saved_state: msgspec.Raw | None = None
    state: msgspec.Struct | None = field(default=None, init=False)

    @property
    def info(self) -> RunInfo:
        """The description of the run, or of the first of its ranks."""
        return self.infos[0]

    @property
    def current_files(self) -> dict[str, str]:
        """Where each claimed file is stored. Of one that was replaced, the latest content has the plain name.

        Its earlier contents are listed under that name with `.~n~` added.
        """
        claimed = set(self.files)
        return {path: stored for path, stored in self.folder.current.items() if stored in claimed}

    def resume(self, model: type[State]) -> State:
        """Return what this reader remembered in the last pass. Changes to it are kept for the next."""
        state = msgspec.json.decode(self.saved_state or b"{}", type=model)
        self.state = state
        return state


class Reader(Protocol):
    """One kind of input. `readers/catalog.py` lists them all."""

    name: str
    stands_in: bool
    """Whether its files repeat the raw run, and so are read only where that gives no device work."""

    def claims(self, path: str) -> bool:
        """Say by its path whether a file of a run is this reader's. The path never ends in `.~n~`."""

    def read(self, reading: Reading) -> None:
        """Write the rows that are new, and add to the description what the files provide and lack."""
