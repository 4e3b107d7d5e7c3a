"""Reading the small files that people write: settings, secrets and lists of tokens."""

import re
from pathlib import Path

from msprof_agent.errors import UsageError

MAX_FILE_BYTES = 1024 * 1024
_TOKEN_LINE = re.compile(r"\s*(?P<node>[\w.-]+)\s*:\s*(?P<token>\S+)\s*")


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check its path and permissions") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is past the limit of {MAX_FILE_BYTES} bytes; is it the right file?")
    return text


def read_secret(path: Path | None) -> str | None:
    """Return the secret in a file, or None if no file is set."""
    if path is None:
        return None
    secret = read_text(path).strip()
    if not secret:
        raise UsageError(f"{path} is empty; write the secret into it")
    return secret


def read_tokens(path: Path) -> dict[str, str]:
    """Return each node's token, from lines of `node:token`."""
    tokens = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if match := _TOKEN_LINE.fullmatch(line):
            tokens[match["node"]] = match["token"]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise UsageError(f"{path}, line {number}: write a node's name, a colon and its token")
    return tokens
