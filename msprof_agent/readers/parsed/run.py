"""Choosing which of a run's parsed files to read, and describing the run from what they gave."""

import re
from collections.abc import Callable
from pathlib import Path

from msprof_agent.model import tables
from msprof_agent.model.runs import Capability, Limitation, Undecoded
from msprof_agent.readers.interface import Reading
from msprof_agent.readers.parsed import summaries, text_export
from msprof_agent.readers.parsed.collectives import complete_groups, write_collectives
from msprof_agent.readers.parsed.profile_database import load_profile_database
from msprof_agent.readers.parsed.sqlite import open_sqlite
from msprof_agent.readers.parsed.timeline import load_timeline
from msprof_agent.readers.parsed.workspace import Unreadable, Workspace, open_workspace
from msprof_agent.readers.rows import RowWriter
from msprof_agent.records.streams import base_name

Loader = Callable[[Path, Workspace], None]

_TORCH_DATABASE = r".*ascend_pytorch_profiler.*\.db"
_OTHER_DATABASE = r".*(msprof_|cluster_analysis).*\.db"
_EXPORT_TIME = re.compile(r"_(\d{14,})\.")
"""msprof puts the time of each export into its files' names, and keeps earlier exports."""

_NO_LINKS = Limitation(
    "links and waits", "the parsed output has no tasks of collectives", "profile at Level1 or above"
)
_NO_WAITS = Limitation(
    "waits and planes",
    "the parsed output has only Huawei's sums for each collective",
    "import the workers' databases, or their trace_view.json",
)
_NO_KERNELS = Limitation(
    "operators",
    "the parsed output has no kernels, only Huawei's sums for each step",
    "import the workers' databases, or their kernel_details.csv",
)
_SHORT_GROUPS = Limitation(
    "the identity of groups",
    "the parsed output names a group only by the last three digits of its hash, so two could pass for one",
    "import communication.json too",
)
_RAW_RUN = Limitation("the raw run", "it could not be decoded, so its parsed output was read instead")


def read_parsed_run(reading: Reading) -> None:
    """Read a run's parsed output whole. A database is preferred to a text export, which says less."""
    with open_workspace(reading.info.id) as workspace:
        _ParsedRun(reading, workspace).read()


class _ParsedRun:
    """One pass over the parsed files of one run."""

    def __init__(self, reading: Reading, workspace: Workspace) -> None:
        self._reading = reading
        self._workspace = workspace
        self._info = reading.info
        self._files = reading.current_files

    def read(self) -> None:
        workspace = self._workspace
        text_export.begin_text_export(workspace)
        databases = [*self._matching(_TORCH_DATABASE), *self._matching(_OTHER_DATABASE)]
        has_database = any(self._load(path, self._load_database) for path in databases)
        if not has_database:
            self._load_text_export()
        self._load_all(r"step_trace_time\.csv", text_export.load_step_sums)
        self._load_all(r"analysis\.db", self._load_worker_analysis)
        self._choose_device()
        if not has_database:
            text_export.combine_text_export(workspace)

        infos = self._reading.infos
        knows_groups = complete_groups(workspace, infos)
        writer = RowWriter(self._reading, settled=False)
        write_collectives(workspace, writer, infos, self._reading.node)
        for offer in workspace.offers.values():
            for rows in workspace.batches(offer.sql):
                writer.write(offer.table, rows)
        self._describe(has_database=has_database, knows_groups=knows_groups)

    def _matching(self, pattern: str) -> list[str]:
        """Return the files of this name, the latest export first."""
        return sorted((path for path in self._files if re.fullmatch(pattern, base_name(path))), reverse=True)

    def _load(self, path: str, loader: Loader) -> bool:
        """Load one file and say whether that worked. A file that cannot be used is listed with the cause."""
        folder = self._reading.folder
        stored = self._files[path]
        try:
            with self._workspace.loading():
                loader(folder.root / stored, self._workspace)
        except Unreadable as cause:
            self._info.undecoded.append(Undecoded(path, str(cause)))
            self._info.undecoded_bytes += folder.sizes[stored]
            return False
        for journal in (f"{path}-journal", f"{path}-wal"):
            if folder.sizes.get(journal):
                cause_text = (
                    f"it was locked by a writer when it was copied, and what {base_name(journal)} holds "
                    "was not read; close that program and import it again"
                )
                self._info.undecoded.append(Undecoded(path, cause_text))
        return True

    def _load_all(self, pattern: str, loader: Loader) -> None:
        """Load the latest export of a file, which msprof may have cut into slices."""
        paths = self._matching(pattern)
        latest = max(map(_export_time, paths), default="")
        names = {base_name(path): path for path in paths if _export_time(path) == latest}
        for path in sorted(names.values()):
            self._load(path, loader)

    def _load_database(self, path: Path, workspace: Workspace) -> None:
        with open_sqlite(path, workspace) as file:
            if summaries.is_cluster_analysis(file):
                self._reading.infos = summaries.load_cluster_analysis(file, workspace, self._info)
                self._info = self._reading.info
            else:
                load_profile_database(file, workspace, self._info)
        numbered = re.search(r"ascend_pytorch_profiler_(\d{1,6})\.db", path.name)
        if numbered and self._info.rank is None:
            self._info.rank = int(numbered[1])

    def _load_worker_analysis(self, path: Path, workspace: Workspace) -> None:
        with open_sqlite(path, workspace) as file:
            summaries.load_worker_analysis(file, workspace)

    def _load_text_export(self) -> None:
        self._load_first_kind(text_export.load_kernel_list, r"kernel_details\.csv", r"op_summary.*\.csv")
        self._load_first_kind(load_timeline, r"trace_view\.json", r"msprof_(slice_)?[\d_]+\.json")
        self._load_all(r"communication\.json", summaries.load_communication_json)
        self._load_all(r"communication_matrix\.json", summaries.load_matrix_json)
        self._load_all(r"memory_record\.csv", text_export.load_memory_record)
        self._load_all(r"operator_memory\.csv", text_export.load_operator_memory)

    def _load_first_kind(self, loader: Loader, torch_name: str, msprof_name: str) -> None:
        """torch_npu's file repeats msprof's and adds to it."""
        if self._matching(torch_name):
            self._load_all(torch_name, loader)
        else:
            self._load_all(msprof_name, loader)

    def _choose_device(self) -> None:
        """Older text exports name no device. The rank then stands for it, so that workers stay apart."""
        info = self._info
        stated = self._workspace.rows("SELECT DISTINCT device_id FROM stated_devices WHERE device_id >= 0")
        info.devices = info.devices or sorted(device for (device,) in stated) or [info.rank or 0]
        self._workspace.execute(f"SET VARIABLE device_id = {info.devices[0]}")

    def _describe(self, *, has_database: bool, knows_groups: bool) -> None:
        """Add to each rank's description what the parsed output provides and lacks, and when it ran."""
        provides = self._capabilities()
        offers = self._workspace.offers
        limitations = []
        if Capability.COLLECTIVES in provides and Capability.LINKS not in provides:
            has_sums_of_links = tables.RANK_LINKS.name in offers
            limitations.append(_NO_WAITS if has_sums_of_links else _NO_LINKS)
        if Capability.KERNELS not in provides and tables.STEP_SUMS.name in offers:
            limitations.append(_NO_KERNELS)
        if not knows_groups:
            limitations.append(_SHORT_GROUPS)
        if self._reading.folder.streams:
            limitations.append(_RAW_RUN)
        spans = self._spans()
        for info in self._reading.infos:
            info.modes.append("database" if has_database else "text export")
            info.provides |= provides
            info.limitations += limitations
            if info.id in spans:
                first_ns, info.last_ns = spans[info.id]
                info.device_last_ns = info.last_ns
                info.started_ns = info.started_ns or first_ns
                info.ended_ns = info.ended_ns or info.last_ns
            elif not offers:
                info.devices = []  # Files that gave no rows must not add a rank to a job.

    def _capabilities(self) -> set[Capability]:
        workspace = self._workspace
        found = {
            Capability.KERNELS: workspace.has_rows("kernel_spans"),
            Capability.LAUNCHES: tables.LAUNCHES.name in workspace.offers,
            Capability.COLLECTIVES: tables.RANK_OPS.name in workspace.offers,
            Capability.LINKS: workspace.has_rows("described_tasks"),
            Capability.HOST_OPS: tables.HOST_OPS.name in workspace.offers,
        }
        return {capability for capability, present in found.items() if present}

    def _spans(self) -> dict[int, tuple[int, int]]:
        """Return the first and the last time of each run's device work."""
        rows = self._workspace.rows(
            """SELECT run_id, min(start_ns), max(end_ns)
               FROM (SELECT run_id, start_ns, end_ns FROM ops
                     UNION ALL SELECT this_run(), start_ns, end_ns FROM kernel_spans)
               GROUP BY run_id"""
        )
        return {run_id: (start_ns, end_ns) for run_id, start_ns, end_ns in rows}


def _export_time(path: str) -> str:
    """Return the time in a file's name as text that sorts, or the empty string if it has none."""
    if match := _EXPORT_TIME.search(base_name(path)):
        return match[1]
    return ""
