"""Holds the server's documents, and processes and renders them in worker processes."""

import logging
import secrets
import shutil
import time
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path

from fewrnet.atomic_write import OutputTransaction
from fewrnet.batch.worker import RuntimeConfig, TaskRequest, get_model, run_task
from fewrnet.errors import FewrnetError, wrap_internal_error
from fewrnet.isolation import WorkerProcess
from fewrnet.options import Options
from fewrnet.report import Report
from fewrnet.server.batch_review import BatchDocument, BatchReview
from fewrnet.server.documents import Document, ProcessingJob, create_recorded_error
from fewrnet.server.page_images import ImageRequest, render_png
from fewrnet.server.workers import WorkerPool

logger = logging.getLogger(__name__)

WORKER_COUNT = 2  # For processing, and as many for rendering. This bounds memory, however many jobs are queued.
MAX_DOCUMENT_COUNT = 100
IDLE_TIMEOUT_SECONDS = 3600
CANCEL_GRACE_SECONDS = 2  # Stopping a job kills its worker, and a new one takes about this long to start.
MAX_THUMBNAIL_SIZE_PX = 400


class JobCancelledError(FewrnetError):
    """The document was deleted, or a job with other options replaced this one."""

    def __init__(self) -> None:
        super().__init__("the document was deleted, or its choices were replaced, while this request was waiting")


class DocumentStore:
    """The uploads, and those files of a batch that have been opened.

    Args:
        runtime: The model and the device.
        directory: A private temporary directory. Each document gets a subdirectory.
        batch: The finished batch to review, if any.

    Raises:
        SetupError: The model or the device cannot be used.
    """

    def __init__(self, runtime: RuntimeConfig, directory: Path, batch: BatchReview | None = None) -> None:
        self.batch, self.model_id = batch, get_model(runtime).id
        self._runtime, self._directory = runtime, directory
        self._documents: dict[str, Document] = {}
        self._processors, self._renderers = WorkerPool(WORKER_COUNT), WorkerPool(WORKER_COUNT)

    @property
    def is_full(self) -> bool:
        """Whether the store has `MAX_DOCUMENT_COUNT` uploads."""
        return sum(not isinstance(item, BatchDocument) for item in self._documents.values()) >= MAX_DOCUMENT_COUNT

    def add_document(self, name: str) -> Document:
        """Create an upload with a random ID and an empty directory."""
        directory = self._directory / secrets.token_hex(16)
        directory.mkdir()
        document = self._documents[directory.name] = Document(directory.name, name, directory, directory / "upload")
        return document

    def get_document(self, document_id: str) -> Document | None:
        """Return a document and restart its idle timeout, or return None if the ID is unknown."""
        if document_id not in self._documents and self.batch and document_id in self.batch.files:
            (directory := self._directory / secrets.token_hex(16)).mkdir()
            self._documents[document_id] = self.batch.open_document(document_id, directory)
        if document := self._documents.get(document_id):
            document.last_access_time = time.monotonic()
        return document

    def delete_document(self, document: Document) -> None:
        """Cancel the document's job, and delete its temporary files. A batch's own files are never deleted."""
        self._documents.pop(document.id, None)
        if document.job:
            document.job.cancel()
        shutil.rmtree(document.directory, ignore_errors=True)

    def delete_idle_documents(self) -> None:
        """Delete the documents that have no work in progress and no request for `IDLE_TIMEOUT_SECONDS`."""
        for document in list(self._documents.values()):
            if document.job and not document.job.future.done():
                document.last_access_time = time.monotonic()
            elif time.monotonic() - document.last_access_time >= IDLE_TIMEOUT_SECONDS:
                self.delete_document(document)

    def close(self) -> None:
        """Stop all work, and delete the temporary files."""
        self._processors.close()
        self._renderers.close()
        shutil.rmtree(self._directory, ignore_errors=True)

    def start_job(self, document: Document, options: Options) -> ProcessingJob:
        """Cancel the document's current job, and queue one with `options` and, if they have none, its password."""
        if previous_job := document.job:
            previous_job.cancel()
            options = replace(options, password=options.password or previous_job.options.password)
        job = ProcessingJob(document.complete_options(options))
        # A changed choice has a person waiting for it, so it goes before the uploads that are still queued.
        job.future = self._processors.submit_task(partial(self._run_job, document, job), is_urgent=bool(previous_job))
        document.job = job
        return job

    def render_image(self, request: ImageRequest) -> Future[bytes | None]:
        """Queue `render_png`. A full page goes before thumbnails."""
        is_thumbnail = request.size_px is not None and request.size_px <= MAX_THUMBNAIL_SIZE_PX
        return self._renderers.submit_task(
            lambda worker: worker.call(render_png, request, self._runtime), is_urgent=not is_thumbnail
        )

    def _run_job(self, document: Document, job: ProcessingJob, worker: WorkerProcess) -> Report:
        try:
            return self._process_document(document, job, worker)
        except FewrnetError:
            raise
        except Exception as error:
            logger.debug("%s: internal error", document.name, exc_info=True)
            raise wrap_internal_error(error) from error
        finally:
            if self._documents.get(document.id) is not document:  # The worker may have created the directory again.
                shutil.rmtree(document.directory, ignore_errors=True)

    def _process_document(self, document: Document, job: ProcessingJob, worker: WorkerProcess) -> Report:
        def update_progress(completed_count: int, total_count: int) -> None:
            if job.cancel_time and time.monotonic() - job.cancel_time > CANCEL_GRACE_SECONDS:
                raise JobCancelledError
            job.progress = completed_count / total_count

        if job.cancel_time:
            raise JobCancelledError
        task, transaction = document.plan_task(job), OutputTransaction()
        request = TaskRequest(task, job.options, self._runtime, transaction, page_cache=document.page_cache)
        try:
            result = worker.call(run_task, request, on_progress=update_progress, log_context=document.name).file_result
            if result.report.status == "failed":
                raise create_recorded_error(result.report)
            with document.commit_lock:
                if job.cancel_time:
                    raise JobCancelledError
                document.commit_result(result)
            return result.report
        except BaseException:
            if task.output_path:
                transaction.discard(task.output_path.parent)
            raise
