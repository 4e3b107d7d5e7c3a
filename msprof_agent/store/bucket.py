"""The place that aggregators share, on S3 or a file system, and the names of what lies there.

format.json
captures/<capture>/<node>/<aggregator>/{raw,tables}/...
index/<capture>/<node>/<aggregator>@<serial>     what is there; written last. Node `all` is the plan.
deleted/<capture>@<serial>
"""

from contextlib import suppress
from pathlib import Path

from pyarrow import fs

from msprof_agent.errors import UsageError


def folder_of(capture: str, node: str, aggregator: str) -> str:
    """Return where one aggregator puts one node's files."""
    return f"captures/{capture}/{node}/{aggregator}"


class Bucket:
    """Whole files, by their paths below the root of a URL."""

    def __init__(self, url: str) -> None:
        try:
            self._files, self.root = fs.FileSystem.from_uri(url)
        except ValueError as error:
            raise UsageError(f"shared_store: {error}; give an absolute path or an s3:// URL") from None
        self._local = fs.LocalFileSystem()

    def has(self, path: str) -> bool:
        return bool(self._files.get_file_info(self._whole(path)).type != fs.FileType.NotFound)

    def files_below(self, folder: str) -> list[str]:
        """Return the sorted paths of a folder's files, at any depth."""
        selector = fs.FileSelector(self._whole(folder), allow_not_found=True, recursive=True)
        found = self._files.get_file_info(selector)
        return sorted(info.path.removeprefix(f"{self.root}/") for info in found if info.is_file)

    def read(self, path: str) -> bytes:
        with self._files.open_input_stream(self._whole(path), compression=None) as stream:
            return bytes(stream.read())

    def write(self, path: str, content: bytes) -> None:
        self._make_parent(path)
        with self._files.open_output_stream(self._whole(path), compression=None) as stream:
            stream.write(content)

    def upload(self, file: Path, path: str) -> None:
        self._make_parent(path)
        fs.copy_files(
            str(file), self._whole(path), source_filesystem=self._local, destination_filesystem=self._files
        )

    def download(self, path: str, file: Path) -> None:
        fs.copy_files(
            self._whole(path), str(file), source_filesystem=self._files, destination_filesystem=self._local
        )

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self._whole(path))

    def remove_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_dir(self._whole(folder))

    def _whole(self, path: str) -> str:
        return f"{self.root}/{path}"

    def _make_parent(self, path: str) -> None:
        """A file system needs the folder first. S3 has no folders."""
        if self._files.type_name == "local":
            self._files.create_dir(self._whole(path).rpartition("/")[0])
