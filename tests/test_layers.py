"""Imports run downward only, and a name has one meaning."""

import ast
import sys
from collections import Counter

from tests.support.needs import PROJECT

PACKAGE = PROJECT / "msprof_agent"
PURE = {"errors", "text", "records", "protocol", "watch"}
GROUND = PURE | {"clock", "disk", "net", "settings", "mqtt", "service", "logs", "http_client", "__version__"}
STOREYS = [
    "arrays",
    "model",
    "readers",
    "store",
    "rank",
    "local",
    "job",
    "analysis",
    "reports",
    "web",
    "aggregator",
]
MAY_IMPORT = {
    **dict.fromkeys((*GROUND, "agent", "remote", "__init__"), GROUND),
    **dict.fromkeys(PURE, PURE),
    **{name: GROUND | set(STOREYS[:n]) for n, name in enumerate(STOREYS)},
    "simulate": GROUND | {"arrays", "remote"},
    "client": GROUND | {"remote"},
    "notebook": GROUND | set(STOREYS),
    "reporter": set(),
    "cli": GROUND | {*STOREYS, "agent", "remote", "simulate"},
    "__main__": {"cli"},
}


def imports():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((part, [*node.module.split("."), alias.name]) for alias in node.names)


def outside_libraries(*parts):
    return {name[0] for part, name in imports() if part in parts and name[0] != "msprof_agent"}


def test_each_part_imports_only_those_below_it():
    upward = {
        (part, name[1])
        for part, name in imports()
        if name[0] == "msprof_agent" and name[1] not in {part, *MAY_IMPORT[part]}
    }
    assert not upward


def test_the_agent_needs_only_the_base_install():
    base = {"aiomqtt", "msgpack", "msgspec", "structlog", "uvloop", "zstandard"}
    assert outside_libraries("agent", *GROUND) - sys.stdlib_module_names == base
    assert {part for part, name in imports() if name[0] == "aiomqtt"} == {"mqtt"}
    assert outside_libraries("reporter") <= sys.stdlib_module_names


def test_pure_parts_have_no_files_sockets_or_clock():
    assert not outside_libraries(*PURE) & {"asyncio", "io", "os", "pathlib", "socket", "structlog", "time"}


def test_no_two_classes_share_a_name():
    """The reporter stands apart, since a job imports it alone."""
    paths = (path for path in PACKAGE.rglob("*.py") if path.parent.name != "reporter")
    trees = (ast.parse(path.read_text()) for path in paths)
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, uses in names.items() if uses > 1 and not name.startswith("_")] == []
