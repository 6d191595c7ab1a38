"""Access to input files, and the naming of output files."""

import hashlib
import os
import re
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from fewrnet.errors import InputError, OutputError, UsageError

HEADER_SIZE_BYTES = 1024
# A scheme has two or more characters, unlike a drive letter. `Path` reduces the two slashes to one.
URL_PATTERN = re.compile(r"([a-z][a-z0-9+.-]+:)[/\\]", re.IGNORECASE)

type FileId = tuple[int, int] | str


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` raised in the block to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from error


def read_header(path: Path) -> bytes:
    """Return the first `HEADER_SIZE_BYTES` bytes of a file.

    Raises:
        InputError: `path` cannot be read, or is not a regular file.
    """
    with translate_read_errors(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError("is a directory" if path.is_dir() else "is not a regular file", path)
        with path.open("rb") as file:
            return file.read(HEADER_SIZE_BYTES)


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of a file's content."""
    with translate_read_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_id(path: Path) -> FileId | None:
    """Return a value that is equal for all names and links of one file, or None if `path` does not exist."""
    try:
        file_status = path.stat()
    except OSError:
        return None
    if not file_status.st_ino:  # Some network and cloud drives report 0 for every file.
        return os.path.normcase(os.path.realpath(path))
    return file_status.st_dev, file_status.st_ino


def check_not_url(path: str | os.PathLike[str]) -> None:
    """Raise `UsageError` if `path` is a URL, which would otherwise be used as a relative path."""
    if (match := URL_PATTERN.match(os.fspath(path))) and not Path(match[1]).is_dir():
        raise UsageError(f"expected a local path, got the URL '{os.fspath(path)}'; mount the storage, or use a pipe")


def resolve_output_path(input_path: Path, output: str | os.PathLike[str] | None) -> Path:
    """Return the path of the output file for one input file.

    Args:
        input_path: The input file.
        output: A file, or a directory that exists or ends with a separator. With None, `scan.pdf` gives
            `scan.clean.pdf`.

    Raises:
        UsageError: `output` is a URL.
    """
    if output is None:
        return input_path.parent / f"{input_path.stem}.clean{input_path.suffix}"
    check_not_url(output)
    is_directory = os.path.isdir(output) or os.fspath(output).endswith(("/", os.sep))  # noqa: PTH112
    return Path(output, input_path.name) if is_directory else Path(output)


def check_not_input(input_ids: Container[FileId | None], output_path: Path) -> None:
    """Raise `OutputError` if `output_path` is one of the files in `input_ids`."""
    if (file_id := get_file_id(output_path)) and file_id in input_ids:
        raise OutputError("is an input, and an input is never replaced", output_path)
