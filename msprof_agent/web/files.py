"""The page's own files."""

from importlib.resources import files
from pathlib import PurePath

_FOLDER = files("msprof_agent.web") / "page"
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def page_files() -> dict[str, str]:
    """Return the content type of each file, by its name. Nothing else may be served."""
    suffixes = {file.name: PurePath(file.name).suffix for file in _FOLDER.iterdir()}
    return {name: _CONTENT_TYPES[suffix] for name, suffix in suffixes.items() if suffix in _CONTENT_TYPES}


def read_page_file(name: str) -> str:
    return (_FOLDER / name).read_text("utf-8")
