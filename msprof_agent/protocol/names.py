"""Names that become folders and topics. Checking them here is what keeps them inside the store."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence

from msprof_agent.protocol.codes import Code, Refusal

EVERY_NODE = "all"
UNKNOWN_NODE = "unknown"
"""The node of an imported run that states no host."""
MAX_NAME_BYTES = 128
MAX_PATH_BYTES = 2048
MAX_PATH_PART_BYTES = 255
_NAME = re.compile(r"\w[\w.-]*")
_USUAL_NAMES = re.compile(r"{0}(?:,{0})*".format(r"\w[\w.-]{0,63}"), re.ASCII)


def is_name(name: str) -> bool:
    """Say whether this may name a capture, a node or an aggregator."""
    letters = name
    if not name.isascii():
        # The first character stays in any case, since a name may not begin with an accent.
        letters = name[0] + "".join(char for char in name[1:] if not _is_accent(char))
    return bool(_NAME.fullmatch(letters)) and len(name.encode()) <= MAX_NAME_BYTES


def _is_accent(char: str) -> bool:
    """Scripts such as Devanagari and Thai write vowels as marks, which a regex does not count as letters."""
    return unicodedata.category(char) in ("Mn", "Mc")


def check_name(name: str, what: str = "capture") -> str:
    if not is_name(name):
        raise Refusal(
            Code.PARAM_INVALID,
            f"{name[:80]!r} cannot name a {what}: use up to {MAX_NAME_BYTES} bytes of letters, digits, "
            "'_', '.' and '-', not beginning with '.' or '-'",
        )
    if what == "node" and name == EVERY_NODE:
        raise Refusal(Code.PARAM_INVALID, "'all' addresses every node, so give this node another name")
    return name


def check_nodes(nodes: Sequence[str]) -> tuple[str, ...]:
    """Check a list of nodes. It may hold thousands, so the usual names are passed in one match."""
    joined = ",".join(nodes)
    has_no_comma_of_its_own = joined.count(",") < len(nodes)
    if _USUAL_NAMES.fullmatch(joined) and has_no_comma_of_its_own and EVERY_NODE not in nodes:
        return tuple(nodes)
    return tuple(check_name(node, "node") for node in nodes)


def as_node_name(host: str) -> str:
    """Return the node's name for a host name. One that must be altered gains a checksum, to stay unique."""
    host = host.strip()
    if not host:
        return UNKNOWN_NODE
    if is_name(host) and host != EVERY_NODE:
        return host
    checksum = f"-{zlib.crc32(host.encode(errors='surrogatepass')):08x}"
    legal = re.sub(r"^[.-]|[^\w.-]", "_", host).encode()[: MAX_NAME_BYTES - len(checksum)]
    return legal.decode(errors="ignore") + checksum


def is_same_host(first: str, second: str) -> bool:
    """Say whether two names are one host's. Case does not matter, and one may lack the domain."""
    first = first.casefold()
    second = second.casefold()
    return first == second or first.startswith(f"{second}.") or second.startswith(f"{first}.")


class HostIndex:
    """It finds the one node that bears a host name, among many."""

    def __init__(self, nodes: Iterable[str] = ()) -> None:
        self._by_first_label: dict[str, set[str]] = {}
        for node in nodes:
            self._by_first_label.setdefault(node.casefold().partition(".")[0], set()).add(node)

    def find(self, host: str) -> str | None:
        """Return the node of exactly this name, or else the only one that is the same host."""
        similar = self._by_first_label.get(host.casefold().partition(".")[0], set())
        if host in similar:
            return host
        same = [node for node in similar if is_same_host(host, node)]
        if len(same) == 1:
            return same[0]
        return None


def is_source_name(source: str) -> bool:
    """Say whether this is a relative UTF-8 path that stays below its folder."""
    encoded = source.encode(errors="replace")
    parts = encoded.split(b"/")
    return (
        encoded.decode() == source
        and len(encoded) <= MAX_PATH_BYTES
        and b"\0" not in encoded
        and all(part not in (b"", b".", b"..") and len(part) <= MAX_PATH_PART_BYTES for part in parts)
    )
