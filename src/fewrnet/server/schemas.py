"""The request and response bodies of the HTTP API."""

from dataclasses import fields
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from fewrnet.errors import FewrnetError, UsageError
from fewrnet.options import OPTION_SPECS, Options
from fewrnet.report import Mark, Report, Status

Concern = Literal["partial", "doubtful", "content_may_be_missing", "failed"]
CONCERNS: tuple[Concern, ...] = get_args(Concern)
RECORDED_JOB_ID = "recorded"  # Stands for the run that a batch's journal describes.


def _create_options_model() -> type[BaseModel]:
    definitions: dict[str, Any] = {
        option.name: (option.type, Field(option.default, description=spec.help, max_length=spec.max_http_items))
        for option in fields(Options)
        if "http" in (spec := OPTION_SPECS[option.name]).interfaces
    }
    return create_model("OptionsRequest", __config__=ConfigDict(extra="forbid"), **definitions)


OptionsRequest = _create_options_model()


def parse_options(body: bytes) -> Options:
    """Parse the JSON body of a request for other choices.

    Raises:
        UsageError: `body` is not a valid `OptionsRequest`, or its values are not valid `Options`.
    """
    try:
        request = OptionsRequest.model_validate_json(body)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the request body"
        raise UsageError(f"{location}: {first_error['msg']}") from error
    return Options(**dict(request))


class Summary(BaseModel):
    """What a list of files shows of a document. The counts are 0 unless `state` is "done"."""

    id: str
    name: str
    state: Literal["working", "failed", "done"]
    job_id: str = Field(default=RECORDED_JOB_ID, description="Changes whenever the document is processed again.")
    progress: float = Field(default=1, description="The fraction of the pages that have been processed.")
    removed_count: int = 0
    remaining_count: int = Field(default=0, description="The number of selected marks that are still visible.")
    kept_count: int = 0
    concerns: list[Concern] = Field(default=[], description="The reasons for a person to look at the result.")
    is_reviewed: bool = Field(default=False, description="Whether a batch's journal has a review of the file.")
    error: str | None = Field(default=None, exclude_if=lambda value: value is None)
    exit_code: int | None = Field(default=None, exclude_if=lambda value: value is None)


class Result(BaseModel):
    """The outcome of a job that succeeded."""

    status: Status
    pages: int
    marks: list[Mark] = Field(description="The marks that were selected for removal.")
    left: list[Mark] = Field(description="The marks that were kept.")
    notes: list[str]
    command: str = Field(description="The shell command that writes the same result.")
    revision: str | None = Field(description="The SHA-256 of the cleaned file.")
    manual_ids: list[str] = Field(description="The marks that exist only because of a box or a color.")
    has_page_images: bool
    is_other_model: bool = Field(description="Whether another model found the marks, so that their IDs are not valid.")


class _BaseState(Summary):
    choices: dict[str, Any] = Field(description="The options of the latest job, without the password.")


class UnfinishedState(_BaseState):
    """A document that is queued or being processed, or that could not be processed with its current choices."""

    state: Literal["working", "failed"]
    previous_result: Result | None = Field(description="The result of the latest job that succeeded.")


class DoneState(_BaseState, Result):
    """A document whose result can be downloaded."""

    state: Literal["done"]


DocumentState = Annotated[UnfinishedState | DoneState, Field(discriminator="state")]


class BatchListing(BaseModel):
    """The files of a batch, with those that need a look first."""

    name: str
    files: list[Summary]


class ErrorResponse(BaseModel):
    """The body of every response with a 4xx or 5xx status."""

    detail: str
    exit_code: int | None = None


def summarize_report(document_id: str, name: str, report: Report, *, is_reviewed: bool) -> Summary:
    """Return the summary of a document whose latest job gave `report`."""
    remaining_count = sum(mark.remains for mark in report.marks)
    concerns: dict[Concern, bool] = {
        "partial": report.status == "partial",
        "doubtful": any(mark.doubtful for mark in report.left),
        "content_may_be_missing": any(mark.content_may_be_missing and mark.method != "erase" for mark in report.marks),
    }
    return Summary(
        id=document_id,
        name=name,
        state="done",
        removed_count=len(report.marks) - remaining_count,
        remaining_count=remaining_count,
        kept_count=len(report.left),
        concerns=[concern for concern, is_present in concerns.items() if is_present],
        is_reviewed=is_reviewed,
    )


def summarize_error(document_id: str, name: str, error: FewrnetError) -> Summary:
    """Return the summary of a document whose latest job raised `error`."""
    return Summary(
        id=document_id, name=name, state="failed", concerns=["failed"], error=error.cause, exit_code=error.exit_code
    )
