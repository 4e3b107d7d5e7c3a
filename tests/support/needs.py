"""Real data and outside programs. A test skips without them, and fails if CI has said that all are there."""

import os
import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
# The mutation tester runs a copy of the project in the folder `mutants`.
_CHECKOUT = PROJECT.parent if PROJECT.name == "mutants" else PROJECT
NEED_ALL = bool(os.environ.get("MSPROF_TESTS_NEED_ALL"))
_TOOLS = [PROJECT / ".tools/conda/bin", PROJECT / ".tools/peer/bin", "/usr/sbin"]


def lacking(reason):
    (pytest.fail if NEED_ALL else pytest.skip)(reason)


def shared(path):
    found = _CHECKOUT.parent / "shared" / path
    return found if found.exists() else lacking(f"the reference material {path} is not beside the project")


def find_program(name):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, _TOOLS)]))


def program(name):
    return find_program(name) or lacking(f"{name} is not installed")


def old_openssl():
    found = PROJECT / ".tools/old-openssl/bin/openssl"
    return found if found.exists() else lacking("OpenSSL 1.1.1 is not in .tools; .ci/run installs it")
