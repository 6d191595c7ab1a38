"""The OCRmyPDF plug-in. OCRmyPDF loads it on every run, so large modules are imported only if an option is set."""

import logging
import re
import shutil
import sys
import weakref
from argparse import ArgumentParser
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pikepdf
from ocrmypdf import hookimpl
from ocrmypdf.exceptions import BadArgsError, DigitalSignatureError, EncryptedPdfError, InputFileError
from PIL import Image

import fewrnet
from fewrnet.batch.summary import find_review_reasons, format_page_ranges
from fewrnet.errors import CrashError, LockedError, SignedError, UsageError
from fewrnet.formats.xmp import CONTRIBUTOR
from fewrnet.report import Report

if TYPE_CHECKING:
    from fewrnet.api import Remover

logger = logging.getLogger(__name__)

OCRMYPDF_ERRORS_BY_EXIT_CODE = {LockedError.exit_code: EncryptedPdfError, SignedError.exit_code: DigitalSignatureError}
# Keys in `options.extra_attrs`.
DEFERRED_ERROR_KEY = "fewrnet_error"
IS_CHANGED_KEY = "fewrnet_changed"


@hookimpl
def add_options(parser: ArgumentParser) -> None:
    """Add the plug-in's options to OCRmyPDF's command line."""
    group = parser.add_argument_group("Watermarks", "Remove watermarks and stamps with fewrnet")
    group.add_argument(
        "--remove-watermarks",
        action="store_true",
        help="Run OCR on each page without its marks. The visible page keeps them.",
    )
    group.add_argument(
        "--remove-visible-watermarks", action="store_true", help="Remove the marks from the visible page too."
    )


@hookimpl
def check_options(options: Any) -> None:
    """Replace the input with a cleaned copy. Cleaning it before OCRmyPDF reads it avoids rasterizing its pages."""
    if not getattr(options, "remove_visible_watermarks", False):
        return
    from fewrnet.temp_directory import create_temp_directory

    resources = ExitStack()
    temp_directory = resources.enter_context(create_temp_directory())
    weakref.finalize(options, resources.close)
    input_file = options.input_file
    if input_file == "-" or hasattr(input_file, "read"):
        with (temp_directory / "input").open("wb") as input_copy:
            shutil.copyfileobj(sys.stdin.buffer if input_file == "-" else input_file, input_copy)
        input_file = temp_directory / "input"
    report = _clean_file(Path(input_file), temp_directory / "cleaned" / Path(input_file).name, options)
    options.input_file = str(report.output or input_file)
    if report.error:
        # OCRmyPDF's command prints a traceback for an error from this hook, but not for one from `validate`.
        options.extra_attrs[DEFERRED_ERROR_KEY] = [report.exit_code, report.error]
        if report.exit_code == CrashError.exit_code:  # OCRmyPDF reads the file with the same libraries.
            raise InputFileError(report.error)
        return
    options.extra_attrs[IS_CHANGED_KEY] = bool(report.marks)
    logger.info("fewrnet removed %d mark(s)", sum(not mark.remains for mark in report.marks))
    _log_warnings(report)


@hookimpl
def validate(pdfinfo: Any, options: Any) -> None:
    """Raise the error that `check_options` deferred, or record in OCRmyPDF's working copy that marks were removed."""
    if deferred_error := options.extra_attrs.get(DEFERRED_ERROR_KEY):
        exit_code, message = deferred_error
        if error_type := OCRMYPDF_ERRORS_BY_EXIT_CODE.get(exit_code):
            raise error_type()
        raise BadArgsError(message) if exit_code == UsageError.exit_code else InputFileError(message)
    if options.extra_attrs.get(IS_CHANGED_KEY):
        _add_contributor(Path(pdfinfo.filename))


@hookimpl(wrapper=True)
def filter_ocr_image(page: Any, image: Image.Image) -> Generator[None, Image.Image | None, Image.Image | None]:
    """Remove the marks from the image that the OCR engine reads.

    This is a wrapper because only one plain implementation may return a value, and the OCR engine has one that
    downsamples large pages.
    """
    filtered_image = yield
    is_requested = getattr(page.options, "remove_watermarks", False)
    if not is_requested or getattr(page.options, "remove_visible_watermarks", False):
        return filtered_image
    result = _get_remover().clean(filtered_image or image)
    marks, left = ([replace(mark, page=page.pageno + 1) for mark in marks] for marks in (result.marks, result.left))
    _log_warnings(Report(Path(), marks=marks, left=left))
    return result.image


def _clean_file(input_path: Path, output_path: Path, options: Any) -> Report:
    """Clean the pages that OCRmyPDF's `options` select, in a worker process with a timeout."""
    from fewrnet.batch.planner import FileTask
    from fewrnet.batch.runner import run_tasks
    from fewrnet.batch.worker import RuntimeConfig

    try:
        removal_options = fewrnet.Options(
            pages=_convert_pages(options.pages, input_path), invalidate_signatures=options.invalidate_digital_signatures
        )
    except UsageError as error:
        return Report(input_path, status="failed", error=str(error), exit_code=error.exit_code)
    (report,) = run_tasks([FileTask(input_path, output_path)], removal_options, RuntimeConfig(), options.jobs or None)
    return report


def _convert_pages(pages: set[int] | str | None, input_path: Path) -> str | None:
    """Convert OCRmyPDF's `pages`: zero-based indices, or unparsed ranges if they contain the word "end"."""
    if not isinstance(pages, str):
        return format_page_ranges(index + 1 for index in pages) if pages else None
    try:
        with pikepdf.open(input_path) as pdf:
            page_count = len(pdf.pages)
    except pikepdf.PdfError, pikepdf.PasswordError, OSError:
        page_count = 1  # It is an image, or else the removal reports the error.
    return re.sub("end", str(page_count), pages.strip(", "), flags=re.IGNORECASE)


def _add_contributor(path: Path) -> None:
    """Name fewrnet in `dc:contributor`, which PDF/A conversion keeps. A PDF made from an image lacks the entry."""
    with pikepdf.open(path, allow_overwriting_input=True) as pdf:
        with pdf.open_metadata(set_pikepdf_as_editor=False, update_docinfo=False) as metadata:
            stored = metadata.get("dc:contributor") or set()
            contributors = {stored} if isinstance(stored, str) else set(stored)
            if CONTRIBUTOR in contributors:
                return
            metadata["dc:contributor"] = contributors | {CONTRIBUTOR}
        pdf.save(path, fix_metadata_version=False)


def _log_warnings(report: Report) -> None:
    for reason in find_review_reasons(report):
        logger.warning("fewrnet: %s%s", reason.label, reason.format_pages())
    for note in report.notes:
        logger.warning("fewrnet: %s", note)


@cache
def _get_remover() -> Remover:
    return fewrnet.Remover(threads=1)  # OCRmyPDF already processes one page on each core.
