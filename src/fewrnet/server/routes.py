"""The routes of the HTTP API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, cast

from fastapi import APIRouter, Body, Depends, HTTPException, Query, Request, Response, status
from fastapi.responses import FileResponse, StreamingResponse

from fewrnet.errors import FewrnetError
from fewrnet.geometry import UNIT_BOX
from fewrnet.option_values import normalize_box, parse_box
from fewrnet.options import Options
from fewrnet.paths import resolve_output_path
from fewrnet.report import Report
from fewrnet.server.archive import stream_zip
from fewrnet.server.batch_review import BatchDocument
from fewrnet.server.documents import Document, ProcessingJob
from fewrnet.server.page_images import ImageRequest, View, has_page_images
from fewrnet.server.schemas import BatchListing, DocumentState, ErrorResponse, OptionsRequest, Summary, parse_options
from fewrnet.server.states import build_state, build_summary, get_job
from fewrnet.server.store import MAX_DOCUMENT_COUNT, DocumentStore, JobCancelledError

MAX_UPLOAD_BYTES = 500_000_000
MAX_OPTIONS_BYTES = 1_000_000
MAX_NAME_LENGTH = 200
MAX_IMAGE_SIZE_PX = 6000
MAX_SUMMARY_COUNT = 1000

router = APIRouter(prefix="/api", responses={"4XX": {"model": ErrorResponse}})


async def _get_store(request: Request) -> DocumentStore:
    return cast(DocumentStore, request.app.state.store)


StoreParameter = Annotated[DocumentStore, Depends(_get_store)]


async def _get_document(store: StoreParameter, document_id: str) -> Document:
    if (document := store.get_document(document_id)) is None or document.job is None:
        raise HTTPException(status.HTTP_404_NOT_FOUND, "no document has this ID; uploads expire after an hour unused")
    return document


DocumentParameter = Annotated[Document, Depends(_get_document)]
WaitParameter = Annotated[bool, Query(description="Respond only when processing has ended.")]


def _describe_body(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Return the OpenAPI description of a body that the route reads itself, with a size limit and any Content-Type."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


@router.post(
    "/documents", status_code=status.HTTP_201_CREATED, openapi_extra=_describe_body("application/octet-stream", {})
)
async def upload_document(
    request: Request, store: StoreParameter, name: str = "document", wait: WaitParameter = False
) -> DocumentState:
    """Store the request body as a document, and start processing it with the default options."""
    if store.is_full:
        detail = f"the server already has its limit of {MAX_DOCUMENT_COUNT} documents; delete some"
        raise HTTPException(status.HTTP_503_SERVICE_UNAVAILABLE, detail)
    if request.headers.get("content-type", "").startswith("multipart/"):
        detail = "the body must be the file itself, as sent by `curl --data-binary @FILE`, got a multipart form"
        raise HTTPException(status.HTTP_415_UNSUPPORTED_MEDIA_TYPE, detail)
    document = store.add_document(PurePosixPath(name.replace("\\", "/")).name[-MAX_NAME_LENGTH:] or "document")
    try:
        with document.input_path.open("wb") as file:
            async for chunk in _stream_body(request, MAX_UPLOAD_BYTES):
                file.write(chunk)
    except BaseException:
        store.delete_document(document)
        raise
    return await _respond_with_state(store, document, store.start_job(document, Options()), wait)


@router.get("/documents/{document_id}")
async def get_state(store: StoreParameter, document: DocumentParameter, wait: WaitParameter = False) -> DocumentState:
    """Return the state of a document."""
    return await _respond_with_state(store, document, get_job(document), wait)


@router.put(
    "/documents/{document_id}/choices",
    openapi_extra=_describe_body("application/json", OptionsRequest.model_json_schema()),
)
async def set_options(
    request: Request, store: StoreParameter, document: DocumentParameter, wait: WaitParameter = False
) -> DocumentState:
    """Process a document again with other options."""
    options = parse_options(b"".join([chunk async for chunk in _stream_body(request, MAX_OPTIONS_BYTES)]))
    return await _respond_with_state(store, document, store.start_job(document, options), wait)


@router.get("/documents/{document_id}/result", response_class=FileResponse)
async def download_result(document: DocumentParameter) -> Response:
    """Wait until processing has ended, and return the cleaned file."""
    output_path = _get_output_path(await _wait_for_success(document))
    file_status = output_path.stat()
    filename = _get_download_name(document)
    return FileResponse(output_path, media_type="application/octet-stream", filename=filename, stat_result=file_status)


@router.get("/documents/{document_id}/pages/{page_number}/{view}", response_class=Response)
async def get_page_image(
    store: StoreParameter,
    document: DocumentParameter,
    page_number: int,
    view: View,
    wait: Annotated[bool, Query(description="If false, use the latest result even while another is computed.")] = True,
    size: Annotated[int | None, Query(ge=16, le=MAX_IMAGE_SIZE_PX, description="The longer side's limit.")] = None,
    crop: Annotated[str | None, Query(description="X0,Y0,X1,Y1 in fractions of the page.")] = None,
) -> Response:
    """Return a PNG of a page of the input or of the result, or of the pixels that differ between them."""
    box = normalize_box("crop", parse_box(crop)) if crop else UNIT_BOX
    report = await _wait_for_success(document) if wait or not document.report else document.report
    png = None
    if 1 <= page_number <= report.pages and has_page_images(document.input_path):
        paths = document.input_path, _get_output_path(report)
        request = ImageRequest(*paths, page_number, view, size, box, get_job(document).options.password)
        png = await _render_latest_image(store, document, request)
    if png is None:
        raise HTTPException(status.HTTP_404_NOT_FOUND, f"there is no image of page {page_number} of {report.pages}")
    return Response(png, media_type="image/png")


@router.post("/documents/{document_id}/accept")
async def accept_result(document: DocumentParameter) -> Summary:
    """Record in a batch's journal that a file's result has been checked."""
    if not isinstance(document, BatchDocument):
        raise HTTPException(status.HTTP_409_CONFLICT, "only a file of a batch can be accepted, and this is an upload")
    await _wait_for_success(document)
    await asyncio.to_thread(document.accept_report)
    return build_summary(document, get_job(document))


@router.delete("/documents/{document_id}", status_code=status.HTTP_204_NO_CONTENT)
async def delete_document(store: StoreParameter, document: DocumentParameter) -> None:
    """Delete an upload and its result."""
    if isinstance(document, BatchDocument):
        raise HTTPException(status.HTTP_409_CONFLICT, "only an upload can be deleted, and this is a file of a batch")
    store.delete_document(document)


@router.post("/summaries")
async def list_summaries(
    store: StoreParameter, document_ids: Annotated[list[str], Body(max_length=MAX_SUMMARY_COUNT)]
) -> list[Summary]:
    """Return the summaries of those of the given documents that exist."""
    documents = map(store.get_document, document_ids)
    return [build_summary(document, document.job) for document in documents if document and document.job]


@router.get("/archive", response_class=StreamingResponse)
async def download_archive(
    store: StoreParameter, document_ids: Annotated[list[str], Query(alias="id", max_length=MAX_DOCUMENT_COUNT)]
) -> Response:
    """Wait until processing has ended, and return the cleaned files of the given documents as a ZIP archive."""
    documents = [await _get_document(store, document_id) for document_id in document_ids]
    members = [(_get_download_name(item), _get_output_path(await _wait_for_success(item))) for item in documents]
    headers = {"Content-Disposition": 'attachment; filename="cleaned.zip"'}
    return StreamingResponse(stream_zip(members), headers=headers, media_type="application/zip")


@router.get("/batch")
async def list_batch(store: StoreParameter) -> BatchListing | None:
    """List the files of the batch under review, or return null if the server was given no directory."""
    if store.batch is None:
        return None
    return BatchListing(name=store.batch.directory.name, files=store.batch.list_summaries())


async def _render_latest_image(store: DocumentStore, document: Document, request: ImageRequest) -> bytes | None:
    """Render again from the newer output if a job deleted the requested one while the request was queued."""
    while True:
        rendering = asyncio.wrap_future(store.render_image(request))
        await asyncio.wait([rendering])
        latest_path = _get_output_path(document.report) if document.report else request.output_path
        if latest_path == request.output_path or (not rendering.exception() and rendering.result()):
            return rendering.result()
        request = replace(request, output_path=latest_path)


def _get_download_name(document: Document) -> str:
    return resolve_output_path(Path(PurePosixPath(document.name).name), None).name


def _get_output_path(report: Report) -> Path:
    return cast(Path, report.output)


async def _stream_body(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    error = HTTPException(status.HTTP_413_CONTENT_TOO_LARGE, f"the body exceeds the limit of {max_bytes / 1e6:g} MB")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise error
    byte_count = 0
    async for chunk in request.stream():
        if (byte_count := byte_count + len(chunk)) > max_bytes:
            raise error
        yield chunk


async def _wait_for_job(job: ProcessingJob) -> None:
    with suppress(FewrnetError):  # The error stays in the future, for the caller to report.
        await asyncio.shield(asyncio.wrap_future(job.future))


async def _wait_for_success(document: Document) -> Report:
    await _wait_for_job(job := get_job(document))
    error = JobCancelledError() if job.cancel_time else job.future.exception()
    if isinstance(error, FewrnetError):
        raise HTTPException(status.HTTP_409_CONFLICT, error.cause)
    return job.future.result()


async def _respond_with_state(
    store: DocumentStore, document: Document, job: ProcessingJob, wait: bool
) -> DocumentState:
    if wait:
        await _wait_for_job(job)
    return build_state(document, job, store.model_id)
