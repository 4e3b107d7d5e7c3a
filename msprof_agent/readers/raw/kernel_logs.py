"""The reader of the operator simulator's instruction logs."""

from msprof_agent.model.tables import KERNEL_MARKS
from msprof_agent.readers.interface import Reading
from msprof_agent.records.kernel_marks import kernel_marks
from msprof_agent.records.streams import KERNEL_LOG, base_name


class KernelLogReader:
    """Reads each log whole in every pass, since a span may end anywhere in it."""

    name = "kernel_logs"
    stands_in = False

    def claims(self, path: str) -> bool:
        return path.endswith(KERNEL_LOG)

    def read(self, reading: Reading) -> None:
        folder = reading.folder
        for path, stored_path in folder.current.items():
            if not path.endswith(KERNEL_LOG):
                continue
            with (folder.root / stored_path).open("rb") as lines:
                marks = kernel_marks(lines)
            columns: dict[str, list[object]] = {
                "node": [reading.node] * len(marks),
                "run": [folder.name] * len(marks),
                "run_id": [reading.info.id] * len(marks),
                "core": [base_name(path).removesuffix(KERNEL_LOG)] * len(marks),
            }
            for name in ("trace_id", "name", "start_tick", "end_tick", "depth"):
                columns[name] = [getattr(mark, name) for mark in marks]
            reading.sink(KERNEL_MARKS.name, KERNEL_MARKS.rows(columns), False)
