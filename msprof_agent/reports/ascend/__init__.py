"""The folders that msprof-analyze and MindStudio Insight read: torch_npu's text export for each rank."""

from pathlib import Path

import msgspec

from msprof_agent.errors import Error
from msprof_agent.job.catalog import JobInfo, Worker, select_jobs
from msprof_agent.job.tables import CaptureTables
from msprof_agent.model.runs import Capability
from msprof_agent.reports.ascend.communication import communication_documents
from msprof_agent.reports.ascend.csv_files import write_csv_files
from msprof_agent.reports.ascend.rank_tables import prepare_export, select_rank
from msprof_agent.reports.ascend.timeline import write_timeline

__all__ = ["export_ascend"]

_NO_TIME = "19700101000000000"
"""This stands where torch_npu puts the time, to the millisecond, in the name of a worker's folder."""


def export_ascend(tables: CaptureTables, job_name: str | None, out: Path) -> None:
    """Write a folder for each rank. The tools take a folder for one job, so several jobs get one each."""
    jobs = [job for job in select_jobs(tables, job_name) if _is_measured(job)]
    if not jobs:
        raise Error(
            f"{tables.capture} has no measured kernels or collectives; "
            "capture with the switches task-time and hccl"
        )
    prepare_export(tables)
    for job in jobs:
        root = out / _file_name(job.name) if len(jobs) > 1 else out
        for rank, worker in job.workers.items():
            select_rank(tables, job.name, worker)
            _write_worker(tables, worker, root / f"{_file_name(worker.node)}_{rank}_{_NO_TIME}_ascend_pt")


def _is_measured(job: JobInfo) -> bool:
    measured = {Capability.KERNELS, Capability.COLLECTIVES}
    return any(worker.run.provides & measured for worker in job.workers.values())


def _file_name(text: str) -> str:
    """Return a name from the data as one harmless part of a path."""
    harmless = "".join(letter if letter.isalnum() or letter in "-." else "-" for letter in text)
    return harmless.lstrip(".") or "-"


def _write_worker(tables: CaptureTables, worker: Worker, folder: Path) -> None:
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True, exist_ok=True)
    times, matrix = communication_documents(tables)
    settings = {
        "common_config": {"activities": ["ProfilerActivity.CPU", "ProfilerActivity.NPU"]},
        "experimental_config": {"_profiler_level": "Level1", "_export_type": "text"},
    }
    documents = {
        folder / f"profiler_info_{worker.rank}.json": {"config": settings, "rank_id": worker.rank},
        output / "communication.json": times,
        output / "communication_matrix.json": matrix,
    }
    for path, document in documents.items():
        path.write_bytes(msgspec.json.encode(document))
    write_csv_files(tables, output)
    write_timeline(tables, worker, output / "trace_view.json")
