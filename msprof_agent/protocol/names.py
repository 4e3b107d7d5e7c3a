"""Names that become folders and topics. Checking them here is what keeps them inside the store."""

import re
from collections.abc import Sequence

from msprof_agent.protocol.codes import Code, Refusal

EVERY_NODE = "all"
MAX_NAME_BYTES = 128
MAX_PATH_BYTES = 2048
MAX_PATH_PART_BYTES = 255
_NAME = re.compile(r"\w[\w.-]*")
_USUAL_NAMES = re.compile(r"{0}(?:,{0})*".format(r"\w[\w.-]{0,63}"), re.ASCII)


def check_name(name: str, what: str = "capture") -> str:
    if not _NAME.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
        raise Refusal(
            Code.PARAM_INVALID,
            f"{name[:80]!r} cannot name a {what}: use up to {MAX_NAME_BYTES} bytes of letters, digits, "
            "'_', '.' and '-', not beginning with '.' or '-'",
        )
    if what == "node" and name == EVERY_NODE:
        raise Refusal(Code.PARAM_INVALID, "'all' addresses every node, so give this node another name")
    return name


def check_nodes(nodes: Sequence[str]) -> tuple[str, ...]:
    """Every agent checks a start's whole list, so the usual names are passed in one match."""
    joined = ",".join(nodes)
    usual = _USUAL_NAMES.fullmatch(joined) and joined.count(",") < len(nodes) and EVERY_NODE not in nodes
    return tuple(nodes if usual else (check_name(node, "node") for node in nodes))


def as_node_name(text: str) -> str:
    """The nearest legal node name to a host name found in a file."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", text).lstrip(".-")[:MAX_NAME_BYTES]
    return name if name and name != EVERY_NODE else "unknown"


def is_source_name(source: str) -> bool:
    """Whether this is a relative UTF-8 path that stays below its folder."""
    encoded = source.encode(errors="replace")
    parts = encoded.split(b"/")
    return (
        encoded.decode() == source
        and len(encoded) <= MAX_PATH_BYTES
        and b"\0" not in encoded
        and all(part not in (b"", b".", b"..") and len(part) <= MAX_PATH_PART_BYTES for part in parts)
    )
