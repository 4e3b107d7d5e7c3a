"""The reader of parsed output, as the list of readers sees it."""

import re

from msprof_agent.disk.runs import MSPROF_OUTPUT, TORCH_OUTPUT
from msprof_agent.readers.interface import Reading

_CSV_FILES = (
    *("kernel_details", "op_summary", "step_trace", "memory_record", "operator_memory"),
    *("op_statistic", "api_statistic", "communication_statistic", "operator_details", "task_time"),
    *("npu_mem", "npu_module_mem", "static_op_mem", "l2_cache", "data_preprocess", "aicpu", "fusion_op"),
    *("msprof_tx", "hbm", "ddr", "hccs", "pcie", "nic", "roce", "llc", "soc_pmu"),
)
"""Outside the parser's own folders, its CSV files are known by these beginnings of their names."""
_PARSED_FILE = re.compile(
    rf"""(.*/)?(
          ({TORCH_OUTPUT}|{MSPROF_OUTPUT})/.*
        | summary/[^/]*\.csv
        | ({"|".join(_CSV_FILES)})[^/]*\.csv
        | [^/]*\.db(-\w+)?
        | (communication(_matrix)?|trace_view|msprof_\w+)\.json
    )""",
    re.VERBOSE,
)


class ParsedReader:
    """Claims all that Huawei's parser wrote. The files that it does not read repeat the others."""

    name = "parsed"
    stands_in = True

    def claims(self, path: str) -> bool:
        return bool(_PARSED_FILE.fullmatch(path))

    def read(self, reading: Reading) -> None:
        # DuckDB and the SQLite driver are slow to load, and a raw run needs neither.
        from msprof_agent.readers.parsed.run import read_parsed_run

        read_parsed_run(reading)
