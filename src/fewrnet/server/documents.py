"""A document under review, its jobs and its results."""

import secrets
import threading
import time
from collections.abc import Set
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fewrnet.atomic_write import delete_paths
from fewrnet.batch.planner import FileTask
from fewrnet.errors import FewrnetError, UnsupportedError
from fewrnet.formats.registry import detect_format
from fewrnet.options import Options
from fewrnet.paths import read_header
from fewrnet.pipeline.commit import FileResult, commit_output
from fewrnet.report import Report
from fewrnet.server.encrypted_cache import EncryptedCache


@dataclass(eq=False)
class ProcessingJob:
    """One run of the pipeline on a document. If it fails, `future` holds a `FewrnetError`."""

    options: Options
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    future: Future[Report] = field(default_factory=Future)
    progress: float = 0
    cancel_time: float | None = None

    def cancel(self) -> None:
        """Prevent the job from committing its output."""
        self.cancel_time = self.cancel_time or time.monotonic()


def create_recorded_error(report: Report) -> FewrnetError:
    """Return the error in a failed `report`, without the input's path."""
    error = FewrnetError((report.error or report.status).removeprefix(f"{report.input}: "))
    error.exit_code = report.exit_code
    return error


@dataclass(eq=False)
class Document:
    """An uploaded file.

    Attributes:
        id: The ID in the document's URL.
        name: The name that the user knows it by.
        directory: A private temporary directory, which is deleted with the document.
        input_path: The original file. The client's `name` is never part of a path.
        job: The latest job. None until the upload is complete.
        report: The report of the latest job that succeeded. Its output exists until another succeeds.
        detected_ids: The IDs of the marks that are found without any box or color. None until that is known.
        last_access_time: The `time.monotonic` of the latest request.
        commit_lock: Held while a job checks that it is not cancelled and commits its output.
    """

    id: str
    name: str
    directory: Path
    input_path: Path
    job: ProcessingJob | None = None
    report: Report | None = None
    detected_ids: Set[str] | None = None
    last_access_time: float = field(default_factory=time.monotonic)
    commit_lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def page_cache(self) -> EncryptedCache:
        """The results of single pages, which a job with other choices reuses."""
        return EncryptedCache(self.directory)

    @property
    def is_reviewed(self) -> bool:
        """Whether a batch's journal has a review of this file."""
        return False

    def find_manual_ids(self, report: Report) -> list[str]:
        """Return the IDs of the marks in `report` that exist only because of a box or a color."""
        if self.detected_ids is None:
            return [mark.id for mark in report.all_marks if mark.method in ("erase", "color") and mark.kind != "banner"]
        return [mark.id for mark in report.all_marks if mark.id not in self.detected_ids]

    def get_command_input(self) -> str:
        """Return the input argument of the command that writes the same result."""
        return self.name

    def complete_options(self, options: Options) -> Options:
        """Return the options to run with, given those of an HTTP request."""
        return options

    def plan_task(self, job: ProcessingJob) -> FileTask:
        """Return the paths for `job`, or raise the `FewrnetError` that prevents it."""
        if detect_format(read_header(self.input_path)) == "video":
            raise UnsupportedError("the review server does not accept video; use `fewrnet remove`")
        return FileTask(self.input_path, self.directory / f"result-{job.id}")

    def commit_result(self, result: FileResult) -> None:
        """Make `result` the document's output. The caller holds `commit_lock`."""
        previous_report = self.report
        self.set_report(commit_output(result))
        if previous_report and previous_report.output:
            delete_paths([previous_report.output])

    def set_report(self, report: Report) -> None:
        """Set `report`, and `detected_ids` if no box or color has added marks to it."""
        if not report.options.keys() & {"also", "erase", "color"}:
            self.detected_ids = {*(self.detected_ids or ()), *(mark.id for mark in report.all_marks)}
        self.report = report
