"""Atomic file output: data goes to a temporary file in the same directory, which is then renamed."""

import os
import secrets
import shutil
import stat
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from fewrnet.errors import OutputError
from fewrnet.paths import check_not_url

TEMP_FILE_PATTERN = ".fewrnet-*.part"
DEFAULT_FILE_MODE = 0o666
DEFAULT_DIRECTORY_MODE = 0o777
PRIVATE_FILE_MODE = 0o600


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` raised in the block to an `OutputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot be written: {error.strerror or error}", path) from error


def delete_paths(paths: Iterable[Path]) -> None:
    """Delete each file or directory tree in `paths`, and ignore those that cannot be deleted."""
    for path in list(paths):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def create_directory(directory: Path, input_directories: Collection[Path] = ()) -> None:
    """Create `directory` if it does not exist, with no more permissions than any of `input_directories` has.

    Where the names match, as in a mirrored tree, each new parent is restricted by the input directory's parent.
    """
    if directory.is_dir():
        return
    check_not_url(directory)
    if mirrored_parents := [path.parent for path in input_directories if path.name and path.name == directory.name]:
        create_directory(directory.parent, mirrored_parents)
    input_statuses = [path.stat() for path in input_directories]
    directory.mkdir(_intersect_modes(DEFAULT_DIRECTORY_MODE, input_statuses), parents=True, exist_ok=True)
    _restrict_other_group(directory, input_statuses)


def _intersect_modes(mode: int, input_statuses: Iterable[os.stat_result]) -> int:
    """Clear the bits of `mode` that an input lacks, except the owner's, who must be able to replace the output."""
    for input_status in input_statuses:
        mode &= input_status.st_mode | stat.S_IRWXU
    return mode


def _restrict_other_group(path: Path, input_statuses: Iterable[os.stat_result]) -> None:
    """If `path` belongs to another group than an input, give that group no more access than other users have."""
    status = path.stat()
    excess_bits = status.st_mode & stat.S_IRWXG & ~((status.st_mode & stat.S_IRWXO) << 3)
    if excess_bits and any(input_status.st_gid != status.st_gid for input_status in input_statuses):
        with suppress(OSError):  # Some file systems have one fixed mode.
            path.chmod(stat.S_IMODE(status.st_mode) & ~excess_bits)


def reclaim_temp_files(output_path: Path) -> str:
    """Delete the temporary files that a killed run left for `output_path`.

    Returns:
        A new `OutputTransaction.token`. It starts with a checksum of the output's name, by which the next call finds
        this run's temporary files.
    """
    prefix = f"{zlib.crc32(os.fsencode(output_path.name)):08x}"
    with suppress(OSError):
        delete_paths(output_path.parent.glob(TEMP_FILE_PATTERN.replace("*", f"{prefix}.*")))
    return f"{prefix}.{secrets.token_hex(4)}"


@dataclass
class OutputTransaction:
    """Temporary files that are renamed to their output paths on `commit`, in the reverse order of `add`.

    Attributes:
        overwrite: Whether an existing output may be replaced.
        token: The part of the temporary files' names that identifies this transaction.
        temp_paths: The temporary file of each output path.
        input_path: If set, new files get no more permissions than this file has, and new directories no more than
            its directory.
    """

    overwrite: bool = True
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    temp_paths: dict[Path, Path] = field(default_factory=dict)
    input_path: Path | None = None

    def add(self, output_path: Path) -> Path:
        """Create an empty temporary file beside `output_path`, and return its path.

        Raises:
            OutputError: `output_path` may not be replaced, or its directory cannot be written.
        """
        input_paths = [self.input_path] if self.input_path else []
        with translate_write_errors(output_path):
            self._check_replaceable(output_path)
            create_directory(output_path.parent, [path.parent for path in input_paths])
            temp_path = output_path.with_name(TEMP_FILE_PATTERN.replace("*", f"{self.token}-{len(self.temp_paths)}"))
            self.temp_paths[output_path] = temp_path
            input_statuses = [path.stat() for path in input_paths]
            temp_path.touch(_intersect_modes(DEFAULT_FILE_MODE, input_statuses))
            _restrict_other_group(temp_path, input_statuses)
        return temp_path

    def commit(self) -> None:
        """Flush each temporary file to disk and rename it to its output path."""
        for output_path, temp_path in reversed(self.temp_paths.items()):
            with translate_write_errors(output_path):
                with temp_path.open("rb+") as file:
                    os.fsync(file.fileno())
                self._check_replaceable(output_path)
                temp_path.replace(output_path)
        self.temp_paths.clear()

    def discard(self, directory: Path) -> None:
        """Delete the temporary files.

        Args:
            directory: Searched by `token` if `temp_paths` is empty. That finds the files that a copy of this
                transaction created in a worker process that crashed.
        """
        delete_paths(self.temp_paths.values() or directory.glob(TEMP_FILE_PATTERN.replace("*", f"{self.token}-*")))

    def _check_replaceable(self, output_path: Path) -> None:
        if output_path.exists() and not output_path.is_file():
            raise OutputError("exists, and is not a file", output_path)
        if os.path.lexists(output_path) and not self.overwrite:
            raise OutputError("exists; give --overwrite to replace it", output_path)


@contextmanager
def atomic_output(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    Raises:
        OutputError: `path` cannot be written, or it exists and `overwrite` is false.
    """
    transaction = OutputTransaction(overwrite)
    try:
        with translate_write_errors(path):
            yield transaction.add(path)
        transaction.commit()
    except BaseException:
        transaction.discard(path.parent)
        raise


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, which never holds a partial file."""
    with atomic_output(path) as temp_path:
        temp_path.write_bytes(content)
