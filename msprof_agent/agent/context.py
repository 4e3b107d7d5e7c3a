"""What the parts of one capture share."""

from dataclasses import dataclass, field
from pathlib import Path

from msprof_agent.agent.entry_builder import EntryBuilder
from msprof_agent.agent.file_worker import FileWorker
from msprof_agent.agent.run_lister import RunLister
from msprof_agent.agent.state import Claim, Saved
from msprof_agent.settings import AgentSettings


@dataclass
class CaptureContext:
    """One capture's state, and its ways to the spool and to the watched folders."""

    saved: Saved
    settings: AgentSettings
    entries: EntryBuilder
    worker: FileWorker
    lister: RunLister = field(default_factory=RunLister)

    def root_of(self, claim: Claim) -> Path:
        """Return the folder in which a claimed run lies now.

        A run that another has displaced, or whose folder was taken out of the settings, reads as one whose
        files are gone.
        """
        for root in (*self.settings.watch, *self.settings.dumps.values()):
            if root.name == claim.place[0] and not claim.displaced:
                return root
        return self.settings.state / "unwatched"
