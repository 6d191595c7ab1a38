"""Execution of a run's tasks. Only the calling process writes journals and commits outputs."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Generator, Iterator, Set
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from fewrnet.atomic_write import OutputTransaction, reclaim_temp_files, translate_write_errors
from fewrnet.batch.journal import Journal, open_journal
from fewrnet.batch.planner import FileTask, assign_groups, is_single_file
from fewrnet.batch.process_pool import open_process_pool
from fewrnet.batch.scheduler import TaskExecutor, schedule_tasks
from fewrnet.batch.worker import RuntimeConfig, TaskRequest, TaskResult, count_cores, create_failed_result
from fewrnet.errors import CrashError, FewrnetError, InputError, OutputError, UsageError
from fewrnet.isolation import ProgressCallback
from fewrnet.options import Options
from fewrnet.paths import FileId, compute_sha256, get_file_id
from fewrnet.pipeline.commit import FileResult, commit_output
from fewrnet.report import Report
from fewrnet.selection import check_mark_ids, check_text_match, is_named_by_options

logger = logging.getLogger(__name__)

MAX_OPEN_JOURNAL_COUNT = 50  # A process may open only a limited number of files.
COPY_NOTE = "copied unchanged, with any marks that it has"


def run_tasks(
    tasks: list[FileTask],
    options: Options,
    runtime: RuntimeConfig,
    job_count: int | None = None,
    ray_address: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> Generator[Report]:
    """Process each task in a worker, and yield its report, in order of completion. A failure gives a "failed" report.

    Args:
        tasks: The files to process.
        options: The user's options.
        runtime: The model and the device.
        job_count: The number of cores to use. None uses all.
        ray_address: The Ray cluster to run on, or "local". None uses local processes.
        on_progress: Receives the progress through the pages of a single file, in another thread.

    Raises:
        UsageError: `options` has a mark ID or a text that is in none of several files. Nothing has been written.
        SetupError: The cluster cannot be used.
        OutputError: An output directory cannot be written, or another run is writing to it.
    """
    is_single = is_single_file(tasks)
    tasks = assign_groups(tasks) if options.same_mark else tasks
    input_ids = {get_file_id(task.input_path) for task in tasks}
    pending: dict[str, TaskRequest] = {}
    with ExitStack() as journal_stack, ExitStack() as stack:
        stack.callback(_discard_pending_outputs, pending)  # After the workers have stopped writing.
        executor: TaskExecutor
        if ray_address:
            from fewrnet.batch.ray_executor import open_ray_executor

            executor = stack.enter_context(open_ray_executor(ray_address, job_count or count_cores()))
            runtime = replace(runtime, thread_count=1)
        else:
            process_count, thread_count = _divide_cores(len(tasks), job_count)
            executor = stack.enter_context(open_process_pool(process_count, on_progress if is_single else None))
            runtime = replace(runtime, thread_count=thread_count)
        if not is_single and (options.keep or options.only or options.text):
            _check_selection(tasks, options, runtime, executor)
        for chunk in _split_by_journal_count(tasks):
            journal_stack.close()
            journals = _open_journals(chunk, journal_stack)
            create_request = partial(_create_request, options, runtime, journals, pending, is_single)
            for request, result in schedule_tasks(chunk, executor, create_request):
                journal = journals[request.task.journal_directory] if request.task.journal_directory else None
                report = _commit_result(request, result, journal, input_ids, check_ids=is_single)
                del pending[request.transaction.token]
                yield report


def _divide_cores(task_count: int, job_count: int | None) -> tuple[int, int]:
    """Return the number of processes, and of threads in each. For one task, the worker counts the cores itself."""
    if task_count <= 1:
        return 1, job_count or 0
    core_count = job_count or count_cores()
    process_count = min(core_count, task_count)
    logger.info("%d files, %d worker processes", task_count, process_count)
    return process_count, core_count // process_count


def _check_selection(tasks: list[FileTask], options: Options, runtime: RuntimeConfig, executor: TaskExecutor) -> None:
    """Inspect files until every ID in `keep` and `only` is found, and `text` has matched. Raise UsageError if not."""
    matching_reports: list[Report] = []
    failed_count = 0

    def find_error() -> UsageError | None:
        try:
            check_mark_ids(options, matching_reports)
            check_text_match(options, matching_reports)
        except UsageError as error:
            return error
        return None

    def create_request(task: FileTask) -> TaskRequest:
        return TaskRequest(replace(task, output_path=None), options, runtime, OutputTransaction())

    for _, result in schedule_tasks(tasks, executor, create_request, should_stop=lambda: find_error() is None):
        report = result.file_result.report
        failed_count += report.status == "failed"
        if is_named_by_options(report, options):
            matching_reports.append(report)
    if error := find_error():
        raise UsageError(error.cause + (f"; {failed_count} file(s) could not be inspected" if failed_count else ""))


def _split_by_journal_count(tasks: list[FileTask]) -> Iterator[list[FileTask]]:
    """Split `tasks` into consecutive chunks that use at most `MAX_OPEN_JOURNAL_COUNT` journals each."""
    directories = dict.fromkeys(task.journal_directory for task in tasks)
    chunk_indices = {directory: index // MAX_OPEN_JOURNAL_COUNT for index, directory in enumerate(directories)}
    return (list(chunk) for _, chunk in groupby(tasks, lambda task: chunk_indices[task.journal_directory]))


def _open_journals(tasks: list[FileTask], stack: ExitStack) -> dict[Path, Journal]:
    input_roots: dict[Path, set[Path]] = defaultdict(set)
    for task in tasks:
        if task.journal_directory:
            input_roots[task.journal_directory].update([task.input_root] if task.input_root else [])
    return {directory: stack.enter_context(open_journal(directory, roots)) for directory, roots in input_roots.items()}


def _create_request(
    options: Options,
    runtime: RuntimeConfig,
    journals: dict[Path, Journal],
    pending: dict[str, TaskRequest],
    is_single: bool,
    task: FileTask,
) -> TaskRequest:
    """Create the request for `task`, and add it to `pending` under its transaction's token."""
    transaction, previous_entries = OutputTransaction(options.overwrite), []
    if task.output_path and task.journal_directory:
        previous_entries = journals[task.journal_directory].find_entries(task.output_path)
    if task.output_path and is_single:
        transaction.token = reclaim_temp_files(task.output_path)
    request = pending[transaction.token] = TaskRequest(task, options, runtime, transaction, previous_entries)
    return request


def _commit_result(
    request: TaskRequest, result: TaskResult, journal: Journal | None, input_ids: Set[FileId | None], check_ids: bool
) -> Report:
    def append_entry(report: Report) -> None:
        if journal and report.status != "done before":
            journal.append(report, request.task.output_path, result.batch_options)

    file_result = result.file_result
    if file_result.report.exit_code == CrashError.exit_code:
        _discard_output(request)
    try:
        if _should_copy_input(request, file_result.report):
            file_result = _copy_input(request, file_result.report)
        # The journal entry precedes the rename, so that a rerun recognizes every output, whenever this run is killed.
        should_check_ids = check_ids and file_result.report.status != "failed"
        return commit_output(file_result, input_ids, check_ids=should_check_ids, before_commit=append_entry)
    except FewrnetError as error:
        logger.debug("%s: cannot commit the output", request.task.input_path, exc_info=True)
        _discard_output(request)
        report = create_failed_result(request, error).file_result.report
    append_entry(report)
    return report


def _should_copy_input(request: TaskRequest, report: Report) -> bool:
    task = request.task
    return (
        request.options.copy_others
        and report.status in ("skipped", "failed")
        and report.exit_code not in (UsageError.exit_code, InputError.exit_code, OutputError.exit_code)
        and task.output_path is not None
        and task.input_path.is_file()
    )


def _copy_input(request: TaskRequest, report: Report) -> FileResult:
    """Copy a skipped or failed input to a temporary file, unless its output is a copy already."""
    input_path, output_path = request.task.input_path, request.task.output_path
    assert output_path
    input_sha256 = compute_sha256(input_path)
    existing_sha256 = compute_sha256(output_path) if output_path.is_file() else None
    is_stale_copy = any(
        entry.report.output_sha256 == existing_sha256 and entry.report.status in ("skipped", "failed")
        for entry in request.previous_entries
    )
    transaction = OutputTransaction(
        request.options.overwrite or is_stale_copy, request.transaction.token, input_path=input_path
    )
    if existing_sha256 != input_sha256:
        with translate_write_errors(output_path):
            shutil.copyfile(input_path, transaction.add(output_path))
    notes = [*report.notes, COPY_NOTE] if report.status == "failed" else report.notes
    report = replace(report, output=output_path, input_sha256=input_sha256, output_sha256=input_sha256, notes=notes)
    return FileResult(report, transaction, request.options)


def _discard_pending_outputs(pending: dict[str, TaskRequest]) -> None:
    for request in pending.values():
        _discard_output(request)


def _discard_output(request: TaskRequest) -> None:
    if request.task.output_path:
        request.transaction.discard(request.task.output_path.parent)
