"""Describes documents in the terms of the HTTP API."""

import shlex
from typing import cast

from fewrnet.errors import FewrnetError
from fewrnet.options import OPTION_SPECS, Options
from fewrnet.report import Report
from fewrnet.server.documents import Document, ProcessingJob
from fewrnet.server.page_images import has_page_images
from fewrnet.server.schemas import (
    DocumentState,
    DoneState,
    Result,
    Summary,
    UnfinishedState,
    summarize_error,
    summarize_report,
)


def get_job(document: Document) -> ProcessingJob:
    """Return the latest job of a document whose upload is complete."""
    return cast(ProcessingJob, document.job)


def build_summary(document: Document, job: ProcessingJob) -> Summary:
    """Return the summary of `document` as of `job`."""
    if not job.future.done():
        summary = Summary(id=document.id, name=document.name, state="working", progress=round(job.progress, 3))
    elif isinstance(error := job.future.exception(), FewrnetError):
        summary = summarize_error(document.id, document.name, error)
    else:
        summary = summarize_report(document.id, document.name, job.future.result(), is_reviewed=document.is_reviewed)
    summary.job_id = job.id
    return summary


def build_state(document: Document, job: ProcessingJob, model_id: str) -> DocumentState:
    """Return the full state of `document` as of `job`. `model_id` is the server's model."""
    summary = build_summary(document, job)
    choices = {name: value for name, value in job.options.to_json().items() if "http" in OPTION_SPECS[name].interfaces}
    if summary.state == "done":
        result = _build_result(document, job.future.result(), model_id)
        return DoneState(**dict(summary), **dict(result), choices=choices)
    previous_result = _build_result(document, document.report, model_id) if document.report else None
    return UnfinishedState(**dict(summary), choices=choices, previous_result=previous_result)


def _build_result(document: Document, report: Report, model_id: str) -> Result:
    arguments = Options(**report.options).to_arguments()
    return Result(
        status=report.status,
        pages=report.pages,
        marks=report.marks,
        left=report.left,
        notes=report.notes,
        command=shlex.join(["fewrnet", "remove", *arguments, "--", document.get_command_input()]),
        revision=report.output_sha256,
        manual_ids=document.find_manual_ids(report),
        # A batch's input may be gone. Requesting an image then gives the error that says so.
        has_page_images=not document.input_path.is_file() or has_page_images(document.input_path),
        is_other_model=report.model != model_id,
    )
