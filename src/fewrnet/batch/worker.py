"""The part of a task that runs in a worker process: everything except committing the outputs.

The parent imports this module too, so NumPy, OpenCV and the pipeline are imported only inside functions.
"""

import logging
import os
import pickle
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewrnet.atomic_write import OutputTransaction, delete_paths
from fewrnet.batch.journal import JournalEntry
from fewrnet.batch.planner import FileTask
from fewrnet.errors import FewrnetError, OutputError, wrap_internal_error
from fewrnet.isolation import report_progress
from fewrnet.options import Options
from fewrnet.paths import compute_sha256, read_header
from fewrnet.pipeline.commit import FileResult
from fewrnet.report import Report

if TYPE_CHECKING:
    from fewrnet.imageops import ImageArray
    from fewrnet.pipeline.context import LazyModel, PageCache

logger = logging.getLogger(__name__)

PREVIEW_OPTION_NAMES = {"save_mask", "compare"}  # These add files, and do not affect the output itself.


@dataclass(frozen=True)
class RuntimeConfig:
    """The model and how to run it. A `thread_count` of 0 uses all cores."""

    model_path: Path | None = None
    device: str = "cpu"
    thread_count: int = 0


@dataclass(frozen=True)
class TaskRequest:
    """A task and everything that a worker needs to run it. It can be pickled.

    Attributes:
        task: The input and output paths.
        options: The user's options.
        runtime: The model and how to run it.
        transaction: An empty transaction, by whose token the parent finds the files of a worker that crashed.
        previous_entries: The journal's entries for the task's output.
        group_solution: The `TaskResult.group_solution` of another file in `task.group_paths`.
        page_cache: Holds the results of pages from earlier runs on the same file.
    """

    task: FileTask
    options: Options
    runtime: RuntimeConfig
    transaction: OutputTransaction
    previous_entries: Sequence[JournalEntry] = ()
    group_solution: bytes | None = None
    page_cache: PageCache | None = None


@dataclass(frozen=True)
class TaskResult:
    """What a worker returns.

    Attributes:
        file_result: The report and the uncommitted outputs.
        group_solution: If this task solved for its group's shared marks, the pickled solver.
        batch_options: If a reviewer's options replaced the run's, the run's.
    """

    file_result: FileResult
    group_solution: bytes | None = None
    batch_options: dict[str, Any] | None = None


def count_cores() -> int:
    """Return the number of usable cores. Unlike `os.process_cpu_count`, this respects a container's CPU quota."""
    import cv2

    return cv2.getNumberOfCPUs()


@cache
def get_model(runtime: RuntimeConfig) -> LazyModel:
    """Configure this worker's libraries, and return its model.

    Raises:
        SetupError: The model or the device cannot be used.
    """
    import cv2

    from fewrnet.pipeline.context import LazyModel

    thread_count = runtime.thread_count or count_cores()
    cv2.setNumThreads(thread_count)  # By default, each process starts a thread for every core.
    warnings.filterwarnings("ignore", category=UserWarning)  # Libraries warn about irregular files that they can read.
    model = LazyModel(runtime.model_path, runtime.device, thread_count)
    if runtime.model_path is not None or runtime.device != "cpu":
        model.load()
    return model


def run_task(request: TaskRequest) -> TaskResult:
    """Process one file. Any error gives a result with the status "failed", so that the other files continue."""
    try:
        return _process_task(request)
    except Exception as error:
        logger.debug("%s: failed", request.task.input_path, exc_info=True)
        return create_failed_result(request, error if isinstance(error, FewrnetError) else wrap_internal_error(error))


def create_failed_result(request: TaskRequest, error: FewrnetError) -> TaskResult:
    """Return a result without outputs. Its message names the input, even if `error` concerns another file."""
    delete_paths(request.transaction.temp_paths.values())
    request.transaction.temp_paths.clear()
    input_path = request.task.input_path
    message = str(error) if error.path == input_path else f"{input_path}: {error}"
    return _create_result(request, Report(input_path, status="failed", error=message, exit_code=error.exit_code))


def _create_result(request: TaskRequest, report: Report) -> TaskResult:
    return TaskResult(FileResult(report, request.transaction, request.options))


def _process_task(request: TaskRequest) -> TaskResult:
    task = request.task
    if task.planning_error:
        raise task.planning_error
    if task.skip_reason or (task.is_discovered and _should_skip_file(task.input_path)):
        logger.info("%s: %s", task.input_path, task.skip_reason or "skipped, because its format is unsupported")
        notes = [task.skip_reason] if task.skip_reason else []
        return _create_result(request, Report(task.input_path, status="skipped", notes=notes))
    if task.output_path and request.previous_entries:
        return _resume_task(request, task.output_path)
    return _process_input(request)


def _resume_task(request: TaskRequest, output_path: Path) -> TaskResult:
    """Process a file that the journal has entries for, unless its output is up to date."""
    input_path, options, entries = request.task.input_path, request.options, request.previous_entries
    expected = compute_sha256(input_path), get_model(request.runtime).id, _omit_previews(options.to_json())
    matching_entries = [entry for entry in entries if _get_run_parameters(entry) == expected]
    output_sha256 = compute_sha256(output_path) if output_path.is_file() else None
    output_entries = [entry for entry in entries if entry.report.output_sha256 == output_sha256]
    current_entries = [entry for entry in output_entries if entry in matching_entries]

    if current_entries:
        recorded_names = {name for entry in current_entries for name in _get_batch_options(entry)}
        if PREVIEW_OPTION_NAMES & options.to_json().keys() <= recorded_names:
            logger.info("%s: the journal shows that %s is up to date", input_path, output_path)
            return _create_result(request, replace(current_entries[-1].report, input=input_path, status="done before"))
    is_copy = any(entry.report.status in ("failed", "skipped") for entry in output_entries)  # From --copy-others.
    # Previews are committed before the output, so a killed run may have left some without it.
    if current_entries or is_copy or (matching_entries and not os.path.lexists(output_path)):
        request.transaction.overwrite = True
    elif output_entries and not options.overwrite:
        raise OutputError("was made from other input, options or model; give --overwrite to replace it", output_path)

    if matching_entries and matching_entries[-1].batch_options is not None:
        review_options = Options(
            **_omit_previews(matching_entries[-1].report.options),
            **{name: getattr(options, name) for name in (*PREVIEW_OPTION_NAMES, "password")},
        )
        return replace(_process_input(replace(request, options=review_options)), batch_options=options.to_json())
    return _process_input(request)


def _get_batch_options(entry: JournalEntry) -> dict[str, Any]:
    return entry.report.options if entry.batch_options is None else entry.batch_options


def _get_run_parameters(entry: JournalEntry) -> tuple[str | None, str | None, dict[str, Any]]:
    """Return what determines an output: the input's hash, the model's ID and the run's options."""
    return entry.report.input_sha256, entry.report.model, _omit_previews(_get_batch_options(entry))


def _omit_previews(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in PREVIEW_OPTION_NAMES}


@dataclass
class _GroupPageLoader:
    """Reads the first page of each file in a group. Unlike a closure, it can be pickled with its solver."""

    paths: tuple[Path, ...]
    runtime: RuntimeConfig
    password: str | None
    was_called: bool = False

    def __call__(self, indices: range) -> Iterator[ImageArray | None]:
        from fewrnet.pipeline.file import read_first_page

        self.was_called = True
        for index in indices:
            report_progress(0, 1)
            yield read_first_page(self.paths[index], Options(password=self.password), get_model(self.runtime))


def _process_input(request: TaskRequest) -> TaskResult:
    from fewrnet.pipeline.context import PageGroup
    from fewrnet.pipeline.file import FileRequest, process_file
    from fewrnet.removal.multiview.page_group import PageGroupSolver

    task, options, model = request.task, request.options, get_model(request.runtime)
    file_request = FileRequest(
        task.input_path,
        task.output_path,
        options,
        model,
        request.transaction,
        report_progress,
        page_cache=request.page_cache,
    )
    if not task.group_paths:
        return TaskResult(process_file(file_request))
    loader = _GroupPageLoader(task.group_paths, request.runtime, options.password)
    solution = request.group_solution
    solver = pickle.loads(solution) if solution else PageGroupSolver(len(task.group_paths), loader)
    result = process_file(replace(file_request, page_group=PageGroup(solver, task.group_paths.index(task.input_path))))
    return TaskResult(result, pickle.dumps(solver) if loader.was_called else None)


def _should_skip_file(path: Path) -> bool:
    """Return whether `path` is unsupported. A file with a supported suffix is not skipped, so that corruption fails."""
    from fewrnet.formats.registry import SUFFIXES, detect_format

    is_sidecar = path.name.startswith(("._", "~$"))  # The attribute files of macOS, and the lock files of Office.
    if path.suffix.lower() in SUFFIXES and not is_sidecar:
        return False
    return not path.is_file() or detect_format(read_header(path)) in (None, "office")
