"""Which files a capture's switches and `profiling` mask select. The table of streams says it for each."""

from collections.abc import Set

from msprof_agent.protocol.switches import ALL, PROFILING
from msprof_agent.records.catalog import ALWAYS, stream_type_of
from msprof_agent.records.streams import DONE, base_name, is_record_file


def selects(path: str, switches: Set[str], profiling: Set[str]) -> bool:
    """Say whether a capture takes a file. A `.done` goes with its slice.

    A file that is no slice always goes: the sidecar files, and torch_npu's, which give each launch its step.
    """
    name = base_name(path).removesuffix(DONE)
    stream = stream_type_of(name)
    if not is_record_file(name) or stream.switches == ALWAYS:
        return True
    if stream.parts:
        parts = set(stream.parts.split())
    elif "device_" in path:
        parts = {"device"}
    else:
        parts = set(PROFILING) - {"device"}
    return bool(switches & {ALL, *stream.switches.split()} and profiling & parts)
