"""Expansion of a command's input paths into one task for each file."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from fewrnet.atomic_write import TEMP_FILE_PATTERN
from fewrnet.batch.journal import JOURNAL_FILE_NAME
from fewrnet.errors import FewrnetError, InputError, OutputError, UsageError
from fewrnet.paths import FileId, check_not_url, get_file_id, resolve_output_path


@dataclass(frozen=True)
class FileTask:
    """One file of a run.

    Attributes:
        input_path: The file to read.
        output_path: The file to write, or None to inspect only.
        journal_directory: The output directory whose journal records this file.
        input_root: The directory argument under which the file was found, or None if the user named the file.
        skip_reason: If set, the file is skipped without being read, with this note.
        planning_error: An error that fails this task before the file is read.
        group_paths: With `--same-mark`, the files across which the shared mark is solved, this one included.
    """

    input_path: Path
    output_path: Path | None = None
    journal_directory: Path | None = None
    input_root: Path | None = None
    skip_reason: str | None = None
    planning_error: FewrnetError | None = None
    group_paths: tuple[Path, ...] = ()

    @property
    def is_discovered(self) -> bool:
        """Whether the file was found in a directory, where unsupported files are skipped and do not fail."""
        return self.input_root is not None


def is_single_file(tasks: Sequence[FileTask]) -> bool:
    """Return whether the run consists of one file that the user named."""
    return len(tasks) == 1 and not tasks[0].is_discovered


def plan_inspections(input_paths: Sequence[Path]) -> list[FileTask]:
    """Return a task without an output for each file in `input_paths`, and in the directories among them."""
    tasks: list[FileTask] = []
    for path in input_paths:
        tasks += _walk_directory(FileTask(path, input_root=path)) if path.is_dir() else [FileTask(path)]
    return tasks


def plan_removals(input_paths: Sequence[Path], output: str | None) -> list[FileTask]:
    """Return a task for each file in `input_paths`, and in the directories among them.

    Args:
        input_paths: Files and directories.
        output: The output file for a single input file, or else the output directory. With None, each output is
            written beside its input.

    Raises:
        UsageError: `output` is a file where a directory is expected, is an input directory, or is a URL.
    """
    check_not_url(output or "")
    input_directories = {path for path in input_paths if path.is_dir()}
    if len(input_paths) == 1 and not input_directories:
        return [FileTask(input_paths[0], resolve_output_path(input_paths[0], output))]
    if output is not None and Path(output).is_file():
        raise UsageError(
            "is a file, but the output of several files or of a directory must be a directory", Path(output)
        )
    tasks: list[FileTask] = []
    for path in dict.fromkeys(input_paths):
        if path in input_directories:
            output_directory = Path(output or f"{os.path.abspath(path)}.clean")  # noqa: PTH100
            if get_file_id(output_directory) == get_file_id(path):
                raise UsageError("is both the input and the output, and an input is never replaced", path)
            tasks += _walk_directory(FileTask(path, output_directory, output_directory, input_root=path))
        elif output is None:
            tasks.append(FileTask(path, resolve_output_path(path, None)))
        else:
            tasks.append(FileTask(path, Path(output, path.name), Path(output) if input_directories else None))
    return list(_reject_duplicate_outputs(tasks))


def assign_groups(tasks: list[FileTask]) -> list[FileTask]:
    """Return `tasks` with `group_paths` set. A group is a range of consecutive documents in one directory."""
    from fewrnet.formats.registry import SUFFIXES
    from fewrnet.removal.multiview.page_group import get_group_range

    def get_directory(task: FileTask) -> Path:
        return task.input_path.parent

    documents = [
        task
        for task in tasks
        if not task.skip_reason and (not task.is_discovered or task.input_path.suffix.lower() in SUFFIXES)
    ]
    groups: dict[Path, tuple[Path, ...]] = {}
    for _, directory_tasks in groupby(sorted(documents, key=get_directory), get_directory):
        paths = [task.input_path for task in directory_tasks]
        for index, path in enumerate(paths):
            groups[path] = tuple(paths[member_index] for member_index in get_group_range(index, len(paths)))
    return [replace(task, group_paths=groups.get(task.input_path, ())) for task in tasks]


def _walk_directory(directory: FileTask, ancestor_ids: frozenset[FileId | None] = frozenset()) -> Iterator[FileTask]:
    """Yield a task for each file under `directory.input_path`, whose output mirrors it under `directory.output_path`.

    Links are followed, except to an ancestor directory, to the output directory, or out of `directory.input_root`.
    """
    assert directory.input_root
    directory_id = get_file_id(directory.input_path)
    output_id = directory.journal_directory and get_file_id(directory.journal_directory)
    if directory_id and (directory_id in ancestor_ids or directory_id == output_id):
        return
    try:
        paths = sorted(directory.input_path.iterdir())
    except OSError as error:
        read_error = InputError(f"cannot be read: {error.strerror}", directory.input_path)
        yield replace(directory, output_path=None, planning_error=read_error)
        return
    for path in paths:
        task = replace(
            directory, input_path=path, output_path=directory.output_path and directory.output_path / path.name
        )
        if _is_external_link(path, directory.input_root):
            yield replace(task, output_path=None, skip_reason="skipped, because it links out of the input directory")
        elif path.is_dir():
            yield from _walk_directory(task, ancestor_ids | {directory_id})
        elif path.name != JOURNAL_FILE_NAME and not path.match(TEMP_FILE_PATTERN):
            yield task


def _is_external_link(path: Path, root: Path) -> bool:
    return (path.is_symlink() or path.is_junction()) and not path.resolve().is_relative_to(root.resolve())


def _reject_duplicate_outputs(tasks: list[FileTask]) -> Iterator[FileTask]:
    """Fail each task whose output path belongs to an earlier task with another input."""
    inputs_by_output: dict[Path | None, Path] = {}
    for task in tasks:
        first_input_path = inputs_by_output.setdefault(task.output_path, task.input_path)
        if task.output_path is None or first_input_path == task.input_path:
            yield task
        else:
            error = OutputError(f"its output, {task.output_path}, is also that of {first_input_path}", task.input_path)
            yield replace(task, output_path=None, planning_error=error)
