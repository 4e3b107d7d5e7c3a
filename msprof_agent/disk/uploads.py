"""An import through an aggregator is one zip file, so that it is stored whole or not at all.

It holds a numbered folder for each root of runs and for each archive, and a manifest. The manifest passes
on what only the sender could see: the paths that were given, and what could not be read there.
"""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import msgspec

from msprof_agent.disk.inputs import Inputs
from msprof_agent.errors import Error
from msprof_agent.protocol.problems import Problem, unreadable
from msprof_agent.text import printable

MANIFEST = ".msprof-agent-upload.json"


class UploadHeader(msgspec.Struct):
    """What an upload says about itself."""

    given: list[str]
    parts: list[str] = []
    """The sender's path for each numbered folder."""
    archives: list[int] = []
    """The numbers of the folders that hold one archive each."""
    left_out: list[Problem] = []
    skipped: list[str] = []


def pack_upload(paths: Sequence[Path], target: IO[bytes]) -> None:
    """Write all that these paths hold as one upload."""
    inputs = Inputs()
    inputs.add_all(paths)
    manifest = UploadHeader([printable(str(path.resolve())) for path in paths], skipped=inputs.skipped)
    members: dict[str, Path] = {}
    roots = dict.fromkeys(run.root for run in inputs.runs)
    numbers = {root: str(number) for number, root in enumerate(roots)}
    manifest.parts += map(str, roots)
    for run in inputs.runs:
        for path in run.files.kept:
            in_upload = Path(numbers[run.root], run.shelf, run.name_of(path))
            members[str(in_upload)] = run.root / path
    for archive in inputs.archives:
        members[f"{len(manifest.parts)}/archive"] = archive
        manifest.archives.append(len(manifest.parts))
        manifest.parts.append(str(archive))
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as packed:
        for name, file in members.items():
            try:
                file.open("rb").close()
            except OSError as error:
                inputs.left_out.append(unreadable(str(file), error))
            else:
                packed.write(file, name)
        manifest.left_out = inputs.left_out
        manifest.parts = list(map(printable, manifest.parts))
        manifest.skipped = list(map(printable, manifest.skipped))
        packed.writestr(MANIFEST, msgspec.json.encode(manifest))


def read_manifest(folder: Path) -> UploadHeader | None:
    """Return the manifest of an unpacked archive, if it is an upload."""
    if not (folder / MANIFEST).is_file():
        return None
    try:
        return msgspec.json.decode((folder / MANIFEST).read_bytes(), type=UploadHeader)
    except ValueError as error:
        raise Error(f"the upload's manifest cannot be read ({error}); upgrade the aggregator") from None
