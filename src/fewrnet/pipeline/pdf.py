"""The sequence for one PDF: plan the object removals, restore the scans, save, and verify by rendering."""

import logging
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pikepdf

from fewrnet.errors import DamagedError, LockedError
from fewrnet.imageops import ImageArray
from fewrnet.options import Options
from fewrnet.pdf import document
from fewrnet.pdf.content.streams import ContentReader
from fewrnet.pdf.editing.verification import sample_pages, verify_page
from fewrnet.pdf.rendering import open_renderer
from fewrnet.pdf.scans.backend import EncodedScan, PdfBackend
from fewrnet.pdf.scans.spool import open_spool
from fewrnet.pipeline.context import (
    MIN_BORN_DIGITAL_CONFIDENCE,
    DocumentResult,
    MarkDecision,
    PipelineContext,
    check_signature,
)
from fewrnet.pipeline.page import process_pages
from fewrnet.pipeline.pdf_plan import RemovalPlan, plan_removal
from fewrnet.selection import get_page_boxes

logger = logging.getLogger(__name__)

PREVIEW_SIZE_PX = 1200
REPAIRED_NOTE = "the PDF is damaged, and was read as far as it could be repaired"
OCR_NOTE = (
    "the OCR layer has text where a mark was removed, which may include text of the mark; to regenerate it, run "
    "`ocrmypdf --redo-ocr` on the output"
)


def process_pdf(input_path: Path, output_path: Path | None, context: PipelineContext) -> DocumentResult:
    """Detect the marks in a PDF, and remove those that the options select.

    If an edit changes a page outside its marks, the document is processed again with that page excluded.

    Args:
        input_path: The PDF to read.
        output_path: The path to write if a mark is removed. None inspects the file.
        context: The options, the model and the callbacks.

    Raises:
        LockedError: The password is missing or wrong, or the permissions forbid changes.
        SignedError: The edits would invalidate a signature, and the options do not allow that.
        DamagedError: The file cannot be parsed or rendered.
        LimitError: A page exceeds a limit.
    """
    result, failed_pages = _process_document(input_path, output_path, context)
    if not failed_pages:
        return result
    page_list = ", ".join(map(str, failed_pages))
    logger.info("verification failed on page(s) %s; retrying without them", page_list)
    reverted_ids = {item.mark.id for item in result.decisions if item.is_selected and item.mark.page in failed_pages}
    context = replace(context, excluded_pages=frozenset(failed_pages))
    result, failed_pages = _process_document(input_path, output_path, context)
    if failed_pages:
        raise DamagedError(f"page {failed_pages[0]} cannot be edited without changing its other content")
    note = f"the marks on page(s) {page_list} were left, because removing them also changed other content"
    decisions = [
        replace(item, mark=replace(item.mark, remains=True)) if item.mark.id in reverted_ids else item
        for item in result.decisions
    ]
    return replace(result, decisions=decisions, notes=[note, *result.notes])


def read_first_scan(input_path: Path, context: PipelineContext) -> ImageArray | None:
    """Return the scan of the first selected page that has one, as displayed."""
    with document.open_document(input_path, context.options.password) as pdf:
        plan, backend = _plan_document(pdf, context)
        return next((page.pixels for page in map(backend.read_page, plan.scan_page_numbers) if page), None)


def _plan_document(pdf: pikepdf.Pdf, context: PipelineContext) -> tuple[RemovalPlan, PdfBackend]:
    reader = ContentReader()
    plan = plan_removal(pdf, reader, context)
    if context.options.text:  # Marks in pixels have no text to match.
        plan.scan_page_numbers.clear()
    erased_pages = {page for page in plan.scan_page_numbers if get_page_boxes(context.options.erase, page)}
    return plan, PdfBackend(pdf, reader, plan.object_marks, plan.mark_indices, plan.is_born_digital, erased_pages)


def _process_document(
    input_path: Path, output_path: Path | None, context: PipelineContext
) -> tuple[DocumentResult, list[int]]:
    """Return the result, and the numbers of the pages that failed verification."""
    with document.open_document(input_path, context.options.password) as pdf, ExitStack() as exit_stack:
        notes = [REPAIRED_NOTE] if document.was_repaired(pdf) else []
        plan, backend = _plan_document(pdf, context)
        notes += plan.notes
        if output_path and plan.object_marks:
            notes += _check_modifiable(pdf, context.options)
        if output_path and plan.scan_page_numbers:
            backend.spool = exit_stack.enter_context(open_spool(pdf, output_path))
        decisions = plan.decisions + _process_scans(backend, plan, context, notes)
        unexamined_pages = {
            page: backend.read_errors[page] for page in plan.scan_page_numbers if page in backend.read_errors
        }
        result = DocumentResult(backend.page_count, decisions, notes, unexamined_pages)
        if output_path is None or not any(decision.is_selected for decision in decisions):
            return result, []
        backend.save(output_path)
        notes += backend.notes
        return result, _verify_output(input_path, output_path, backend, result, context)


def _process_scans(
    backend: PdfBackend, plan: RemovalPlan, context: PipelineContext, notes: list[str]
) -> list[MarkDecision]:
    """Detect and remove the marks in the pixels of the scanned pages, and append to `notes`."""

    def store_page(page_number: int, encoded: EncodedScan) -> None:
        if not (plan.object_marks or backend.editor.edited_pages):  # This is the first change to the document.
            notes.extend(_check_modifiable(backend.pdf, context.options))
        backend.store_page(page_number, encoded)

    if plan.is_born_digital:
        context = replace(context, min_confidence=MIN_BORN_DIGITAL_CONFIDENCE)
    known_marks = [decision.mark for decision in plan.decisions]
    decisions = process_pages(backend, plan.scan_page_numbers, context, known_marks=known_marks, store_page=store_page)
    if backend.has_uncertain_ocr_text:
        notes.append(OCR_NOTE)
    return decisions


def _check_modifiable(pdf: pikepdf.Pdf, options: Options) -> list[str]:
    """Raise an error if `pdf` must not be changed. Otherwise return the notes that a change requires."""
    if not document.is_modification_allowed(pdf):
        raise LockedError("the PDF has marks, but its permissions forbid changes; pass the owner's password")
    return check_signature(document.is_signed(pdf), options)


def _verify_output(
    input_path: Path, output_path: Path, backend: PdfBackend, result: DocumentResult, context: PipelineContext
) -> list[int]:
    """Return the edited pages that changed outside their marks. If there are none, save the previews."""
    pixel_boxes = defaultdict(list)
    for decision in result.decisions:
        if decision.is_selected and decision.mark.method != "object":
            pixel_boxes[decision.mark.page].append(decision.mark.box)
    edited_pages = backend.editor.edited_pages
    password = document.get_effective_password(backend.pdf, context.options.password)
    sampled_pages, failed_pages = sample_pages(edited_pages, backend.editor.scan_encodings), list[int]()
    with open_renderer(input_path, password) as before, open_renderer(output_path, password) as after:
        if before.page_count != after.page_count:
            raise DamagedError(f"corrupt: PDFium finds {before.page_count} pages, and qpdf finds {after.page_count}")
        other_pages = sorted(edited_pages.keys() - set(sampled_pages))
        for completed_count, page_number in enumerate(sampled_pages + other_pages):
            if completed_count == len(sampled_pages) and not failed_pages:
                break
            if not verify_page(before, after, page_number, edited_pages[page_number], pixel_boxes[page_number]):
                failed_pages.append(page_number)
            context.report_progress(completed_count, len(edited_pages))
        if context.save_preview and not failed_pages:
            for page_number in edited_pages:
                previews = (renderer.render_page(page_number, PREVIEW_SIZE_PX) for renderer in (before, after))
                context.save_preview(page_number, *previews)
    return sorted(failed_pages)
