"""The reader of parsed output, as the list of readers sees it."""

import re

from msprof_agent.disk.runs import MSPROF_OUTPUT, TORCH_OUTPUT
from msprof_agent.readers.interface import Reading
from msprof_agent.records.streams import split_generation

_PARSED_FILE = re.compile(
    rf"(.*/)?({TORCH_OUTPUT}|{MSPROF_OUTPUT})/.*|.*\.(db|db-\w+|csv)"
    r"|(.*/)?(communication(_matrix)?|trace_view|msprof_\w+)\.json"
)


class ParsedReader:
    """Claims all that Huawei's parser wrote. The files that it does not read repeat the others."""

    name = "parsed"
    stands_in = True

    def claims(self, path: str) -> bool:
        return bool(_PARSED_FILE.fullmatch(split_generation(path)[0]))

    def read(self, reading: Reading) -> None:
        # DuckDB and the SQLite driver are slow to load, and a raw run needs neither.
        from msprof_agent.readers.parsed.run import read_parsed_run

        read_parsed_run(reading)
