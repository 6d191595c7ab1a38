"""A finished batch under review. Choices replace its outputs, and are appended to its journal."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from fewrnet.batch.journal import JOURNAL_FILE_NAME, Journal, JournalEntry, open_journal
from fewrnet.batch.planner import FileTask, assign_groups
from fewrnet.errors import InputError, OutputError
from fewrnet.options import OPTION_SPECS, Options
from fewrnet.paths import compute_sha256
from fewrnet.pipeline.commit import FileResult, commit_output
from fewrnet.report import Report
from fewrnet.selection import check_mark_ids
from fewrnet.server.documents import Document, ProcessingJob, create_recorded_error
from fewrnet.server.schemas import CONCERNS, Summary, summarize_error, summarize_report


@dataclass
class BatchFile:
    """What stays in memory for each file. The report of a file that has an output is read when the file is opened."""

    summary: Summary
    input_path: Path
    output_path: Path | None
    batch_options: dict[str, Any]
    failed_report: Report | None


class BatchReview:
    """The files of the batch in `directory`, by ID, without those that the batch skipped."""

    def __init__(self, directory: Path, journal: Journal) -> None:
        self.directory = directory
        self._journal, self._journal_lock = journal, threading.Lock()
        entries = (entry for entry in journal.read_latest_entries() if entry.report.status != "skipped")
        self.files = {file.summary.id: file for file in map(self._index_entry, entries)}

    def list_summaries(self) -> list[Summary]:
        """Return the summaries, with the unreviewed files that have a concern first, in the order of `CONCERNS`."""

        def rank_summary(summary: Summary) -> tuple[int, str]:
            concerns = () if summary.is_reviewed else summary.concerns
            return min(map(CONCERNS.index, concerns), default=len(CONCERNS)), summary.name

        return sorted((file.summary for file in self.files.values()), key=rank_summary)

    def open_document(self, document_id: str, temp_directory: Path) -> BatchDocument:
        """Return a document whose finished job is the journal's latest entry for the file."""
        file = self.files[document_id]
        document = BatchDocument(document_id, file.summary.name, temp_directory, file.input_path, batch=self, file=file)
        if file.failed_report:
            document.job = ProcessingJob(Options(**file.batch_options), file.summary.job_id)
            document.job.future.set_exception(create_recorded_error(file.failed_report))
            return document
        reports = self.find_reports(file)
        for report in reports:
            if report.status != "failed" and (report.input_sha256, report.model) == (
                reports[-1].input_sha256,
                reports[-1].model,
            ):
                document.set_report(replace(report, input=file.input_path))
        document.job = ProcessingJob(Options(**reports[-1].options), file.summary.job_id)
        document.job.future.set_result(reports[-1])
        return document

    def find_reports(self, file: BatchFile) -> list[Report]:
        """Return the reports of the runs and the reviews that wrote the output of `file`, oldest first."""
        with self._journal_lock:
            return [entry.report for entry in self._journal.find_entries(file.output_path)] if file.output_path else []

    def record_review(self, file: BatchFile, report: Report) -> None:
        """Append `report` to the journal, so that a rerun of the batch keeps its choices."""
        with self._journal_lock:
            self._journal.append(report, batch_options=file.batch_options)
        file.summary = summarize_report(file.summary.id, file.summary.name, report, is_reviewed=True)
        file.failed_report = None

    @cached_property
    def group_paths(self) -> dict[Path, tuple[Path, ...]]:
        """For a batch that used `same_mark`, the files across which each input's mark was solved."""
        tasks = [FileTask(path) for path in sorted(file.input_path for file in self.files.values())]
        return {task.input_path: task.group_paths for task in assign_groups(tasks)}

    def _index_entry(self, entry: JournalEntry) -> BatchFile:
        report, is_failed = entry.report, entry.report.status == "failed"
        output_path = entry.output_path
        if output_path and (not output_path.is_relative_to(self.directory) or ".." in output_path.parts):
            raise InputError(
                f"names an output outside its directory: {output_path}", self.directory / JOURNAL_FILE_NAME
            )
        path_name = output_path.relative_to(self.directory).as_posix() if output_path else str(report.input)
        document_id = hashlib.sha256(os.fsencode(path_name)).hexdigest()[:32]
        name = os.fsencode(path_name).decode(errors="replace")
        if is_failed:
            summary = summarize_error(document_id, name, create_recorded_error(report))
        else:
            summary = summarize_report(document_id, name, report, is_reviewed=entry.batch_options is not None)
        input_path = Path(os.path.normpath(entry.input_path or self._find_input(report.input)))
        batch_options = report.options if entry.batch_options is None else entry.batch_options
        return BatchFile(summary, input_path, output_path, batch_options, report if is_failed else None)

    def _find_input(self, recorded_path: Path) -> Path:
        """Resolve a path from a journal older than version 0.6, which is relative to an unknown working directory."""
        candidates = (directory / recorded_path for directory in (Path.cwd(), *self.directory.parents))
        return next((path for path in candidates if os.path.lexists(path)), recorded_path)


@dataclass(eq=False, kw_only=True)
class BatchDocument(Document):
    """A file of a batch. Its input and output are the batch's own files."""

    batch: BatchReview
    file: BatchFile

    @property
    def is_reviewed(self) -> bool:
        """Whether the journal has a review of this file."""
        return self.file.summary.is_reviewed

    def get_command_input(self) -> str:
        """Return the input's path, or its directory if the mark was solved across the files there."""
        path = self.input_path.parent if self.file.batch_options.get("same_mark") else self.input_path
        return os.fsencode(path).decode(errors="replace")

    def complete_options(self, options: Options) -> Options:
        """Add the batch's options that HTTP requests cannot set, such as `compare`."""
        values = self.file.batch_options.items()
        return replace(
            options, **{name: value for name, value in values if "http" not in OPTION_SPECS[name].interfaces}
        )

    def plan_task(self, job: ProcessingJob) -> FileTask:
        """Return the batch's paths, or raise the `FewrnetError` that prevents a job."""
        if self.file.output_path is None:
            raise OutputError("the batch recorded no output path for this file; run the batch again")
        group_paths = self.batch.group_paths[self.input_path] if job.options.same_mark else ()
        return FileTask(self.input_path, self.file.output_path, group_paths=group_paths)

    def commit_result(self, result: FileResult) -> None:
        """Record `result` in the journal and replace the output, unless the output holds someone else's changes."""
        if self.report and result.report.input_sha256 != self.report.input_sha256:
            raise InputError("the input has changed since the batch ran; run the batch again with --overwrite")
        self._check_output_unchanged()
        # The batch's own IDs may belong to its other files.
        batch_ids = {*self.file.batch_options.get("keep", ()), *self.file.batch_options.get("only", ())}
        mark_ids = {*result.options.keep, *result.options.only} - batch_ids
        check_mark_ids(Options(keep=sorted(mark_ids)), [result.report])
        record_review = partial(self.batch.record_review, self.file)
        self.set_report(commit_output(result, check_ids=False, before_commit=record_review))

    def accept_report(self) -> None:
        """Record the current result as reviewed."""
        with self.commit_lock:
            if self.report:
                self.batch.record_review(self.file, self.report)

    def _check_output_unchanged(self) -> None:
        path, recorded_hashes = (
            self.file.output_path,
            {item.output_sha256 for item in self.batch.find_reports(self.file)},
        )
        if path and os.path.lexists(path) and compute_sha256(path) not in recorded_hashes:
            raise OutputError(f"{self.name} was changed after the batch wrote it; move it away to clean it again")


@contextmanager
def open_batch(directory: Path) -> Iterator[BatchReview]:
    """Lock a batch's output directory against other runs, and yield its files.

    Raises:
        InputError: `directory` has no journal, or the journal is invalid.
        OutputError: `directory` cannot be written, or a batch is still running in it.
    """
    if not (directory / JOURNAL_FILE_NAME).is_file():
        raise InputError(f"expected the output directory of a batch, which has a {JOURNAL_FILE_NAME}", directory)
    directory = directory.resolve()
    with open_journal(directory) as journal:
        yield BatchReview(directory, journal)
