"""The one entry point for a file. The API, the batch and the server call `process_file`, then `commit_output`."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from fewrnet.atomic_write import OutputTransaction, translate_write_errors
from fewrnet.errors import FewrnetError, LimitError, wrap_internal_error
from fewrnet.formats.registry import identify_format
from fewrnet.imageops import ImageArray
from fewrnet.option_values import format_box, includes_page
from fewrnet.options import Options
from fewrnet.paths import check_not_input, compute_sha256, get_file_id, read_header, translate_read_errors
from fewrnet.pipeline.commit import FileResult, discard_on_error
from fewrnet.pipeline.context import (
    DocumentResult,
    LazyModel,
    PageCache,
    PageGroup,
    PipelineContext,
    ProgressCallback,
    ignore_progress,
)
from fewrnet.previews import save_previews
from fewrnet.report import UNEXAMINED_PAGE_EXIT_CODE, Mark, Report, Status
from fewrnet.selection import region_intersects_mark

logger = logging.getLogger(__name__)

# Receives the input path and the path to write, which is None on inspection. It writes only if it removes a mark.
DocumentProcessor = Callable[[Path, Path | None, PipelineContext], DocumentResult]


@dataclass(frozen=True)
class FileRequest:
    """One file to process.

    Attributes:
        input_path: The file to read. It is never modified.
        output_path: The final path of the output. None inspects the file.
        options: The user's options.
        model: The model, usually `Remover.model`.
        transaction: Collects the temporary outputs. Its `overwrite` decides whether existing files may be replaced.
        report_progress: Called after each page or frame.
        page_group: Other files that share a mark with this one.
        page_cache: Holds the results of pages from earlier runs on the same file.
    """

    input_path: Path
    output_path: Path | None
    options: Options
    model: LazyModel
    transaction: OutputTransaction = field(default_factory=lambda: OutputTransaction(overwrite=False))
    report_progress: ProgressCallback = ignore_progress
    page_group: PageGroup | None = None
    page_cache: PageCache | None = None


def process_file(request: FileRequest) -> FileResult:
    """Inspect a file, or write its outputs to temporary files for `commit_output`.

    Raises:
        FewrnetError: The file cannot be processed. The error names a path, and the temporary files are deleted.
    """
    start_time = time.perf_counter()
    with discard_on_error(request.transaction, request.output_path), _attribute_errors(request.input_path):
        process_document = _load_processor(request.input_path)
        context = PipelineContext(
            request.options,
            request.model,
            input_sha256=compute_sha256(request.input_path),
            detect_only=request.output_path is None,
            report_progress=request.report_progress,
            page_group=request.page_group,
            page_cache=request.page_cache,
        )
        if request.output_path is None:
            with translate_read_errors(request.input_path):
                report = _create_report(request, context, process_document(request.input_path, None, context))
        else:
            report = _write_outputs(request, request.output_path, process_document, context)
    logger.info("%s: %s in %.2f s", request.input_path, report.status, time.perf_counter() - start_time)
    return FileResult(report, request.transaction, request.options)


def read_first_page(input_path: Path, options: Options, model: LazyModel) -> ImageArray | None:
    """Return the first raster page that `options` select, as displayed.

    Returns None for a video, an office file, an unreadable file, or a PDF without a scanned page.
    """
    context = PipelineContext(options, model, detect_only=True)
    try:
        match identify_format(read_header(input_path)):
            case "video" | "office":
                return None
            case "pdf":
                from fewrnet.pipeline.pdf import read_first_scan

                return read_first_scan(input_path, context)
            case _:
                from fewrnet.pipeline.image import read_first_image

                return read_first_image(input_path, context)
    except (FewrnetError, OSError) as error:
        logger.debug("%s: cannot read the first page: %s", input_path, error)
        return None


def _load_processor(input_path: Path) -> DocumentProcessor:
    """Import only the sequence for this file's format, because each imports large libraries."""
    format_name = identify_format(read_header(input_path))
    logger.info("%s: format %s", input_path, format_name)
    match format_name:
        case "pdf":
            from fewrnet.pipeline.pdf import process_pdf

            return process_pdf
        case "video":
            from fewrnet.pipeline.video import process_video

            return process_video
        case "office":
            from fewrnet.pipeline.office import process_office

            return process_office
        case _:
            from fewrnet.pipeline.image import process_image

            return process_image


def _write_outputs(
    request: FileRequest, output_path: Path, process_document: DocumentProcessor, context: PipelineContext
) -> Report:
    input_path, options, transaction = request.input_path, request.options, request.transaction
    check_not_input({get_file_id(input_path)}, output_path)
    # The output is no more accessible than the input, but its owner can always replace it.
    transaction.input_path = input_path
    temp_path = transaction.add(output_path)
    if options.save_mask or options.compare:
        context = replace(context, save_preview=partial(save_previews, output_path, options, transaction))
    with translate_write_errors(output_path):
        report = _create_report(request, context, process_document(input_path, temp_path, context))
        if report.marks:
            return replace(report, output_sha256=compute_sha256(temp_path))
        shutil.copyfile(input_path, temp_path)
        if context.save_preview and (pixels := read_first_page(input_path, options, request.model)) is not None:
            context.save_preview(1, pixels, pixels)
    return replace(report, output_sha256=report.input_sha256)


def _get_status(request: FileRequest, document: DocumentResult) -> Status:
    selected_marks = [decision.mark for decision in document.decisions if decision.is_selected]
    if request.output_path is None:
        return "inspected"
    if document.unexamined_pages or (selected_marks and any(item.mark.remains for item in document.decisions)):
        return "partial"
    return "cleaned" if selected_marks else "unchanged"


def _create_report(request: FileRequest, context: PipelineContext, document: DocumentResult) -> Report:
    selected_marks = [decision.mark for decision in document.decisions if decision.is_selected]
    page_notes = [
        f"page {number} was not examined: {cause}" for number, cause in sorted(document.unexamined_pages.items())
    ]
    return Report(
        request.input_path,
        request.output_path,
        status=_get_status(request, document),
        exit_code=UNEXAMINED_PAGE_EXIT_CODE if document.unexamined_pages else 0,
        pages=document.page_count,
        marks=sorted(selected_marks, key=lambda mark: mark.page),
        left=[decision.mark for decision in document.decisions if not decision.is_selected],
        notes=list(dict.fromkeys([*document.notes, *page_notes, *_describe_empty_regions(request, selected_marks)])),
        input_sha256=context.input_sha256,
        model=request.model.id,
        options=request.options.to_json(),
    )


def _describe_empty_regions(request: FileRequest, selected_marks: list[Mark]) -> list[str]:
    """Return a note for each `region` or `also` box in which no mark is selected on any of its pages."""
    options = request.options
    page_boxes = [*options.also, *([("1-", options.region)] if options.region else [])]
    return [
        f"no mark was removed in the box {format_box(box)}; --erase removes everything inside a box"
        for pages, box in page_boxes
        if not any(includes_page(pages, mark.page) and region_intersects_mark(box, mark) for mark in selected_marks)
    ]


@contextmanager
def _attribute_errors(input_path: Path) -> Iterator[None]:
    """Add `input_path` to errors that name no file, and convert every other exception to a FewrnetError."""
    try:
        yield
    except MemoryError as error:
        raise LimitError("not enough memory to process the file", input_path) from error
    except FewrnetError as error:
        error.path = error.path or input_path
        raise
    except Exception as error:
        raise wrap_internal_error(error, input_path) from error
