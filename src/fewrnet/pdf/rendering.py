"""Renders pages with PDFium. Its pypdfium2 builds have no JavaScript engine, and forms are never initialized."""

import ctypes
import io
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pikepdf
import pypdfium2 as pdfium
from pikepdf import Dictionary, Name, Object
from pypdfium2 import raw

from fewrnet.errors import DamagedError
from fewrnet.imageops import ImageArray
from fewrnet.pdf.document import get_effective_password, open_document

_PDFIUM_LOCK = threading.RLock()  # PDFium is not thread-safe, even across documents.
RENDERED_PAGE_KEYS = ("/MediaBox", "/CropBox", "/Rotate", "/Group", "/Contents", "/Resources")
MAX_LENGTH_FACTOR = 4  # Limits the longer dimension of a rendering, as a multiple of `size_px`.


class PaintedObject(NamedTuple):
    """An object as PDFium parses it. `bounds` is in the space of the enclosing page or form."""

    kind: int
    bounds: tuple[float, ...]
    colors: tuple[int, ...]  # The fill color and the stroke color, as RGBA.


class PdfRenderer:
    """A thread-safe view of an open PDFium document."""

    def __init__(self, document: pdfium.PdfDocument) -> None:
        self._document = document
        self._loaded_page: tuple[int, pdfium.PdfPage] | None = None

    def _load_page(self, page_number: int) -> pdfium.PdfPage:
        """Return a page, which stays parsed until another is loaded. The caller holds `_PDFIUM_LOCK`."""
        if self._loaded_page and self._loaded_page[0] != page_number:
            self._loaded_page[1].close()
            self._loaded_page = None
        self._loaded_page = self._loaded_page or (page_number, self._document[page_number - 1])
        return self._loaded_page[1]

    @property
    def page_count(self) -> int:
        """The number of pages that PDFium finds."""
        with _PDFIUM_LOCK:
            return len(self._document)

    def render_page(self, page_number: int, size_px: int, grayscale: bool = False) -> ImageArray:
        """Render a page with about `size_px` squared pixels.

        Returns:
            A uint8 array of shape (H, W) if `grayscale`, and otherwise of shape (H, W, 3).
        """
        with _PDFIUM_LOCK:
            page = self._load_page(page_number)
            width, height = page.get_size()
            scale = min(size_px / math.sqrt(width * height), MAX_LENGTH_FACTOR * size_px / max(width, height))
            # Without an alpha channel, text antialiasing depends on whether the page uses a blend mode.
            bitmap = page.render(scale, may_draw_forms=False, force_bitmap_format=raw.FPDFBitmap_BGRA)
            with closing(bitmap):
                conversion = cv2.COLOR_BGRA2GRAY if grayscale else cv2.COLOR_BGRA2RGB
                return np.asarray(cv2.cvtColor(bitmap.to_numpy(), conversion))

    def list_objects(self, page_number: int) -> list[PaintedObject]:
        """Return the text, path, image and shading objects of a page, including those in forms, in painting order."""
        with _PDFIUM_LOCK:
            page = self._load_page(page_number)
            return list(_iterate_objects(page.raw, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject))

    def decode_first_image(self) -> ImageArray:
        """Return the pixels of the first object on the first page, which must be an image."""
        with _PDFIUM_LOCK, closing(self._document[0]) as page, closing(next(page.get_objects()).get_bitmap()) as bitmap:
            bitmap.warn_on_close = False  # The result is a copy.
            return np.array(bitmap.to_numpy())


def _iterate_objects(
    parent: object, count_objects: Callable[[object], int], get_object: Callable[[object, int], object]
) -> Iterator[PaintedObject]:
    bounds = [ctypes.c_float() for _ in range(4)]
    for index in range(count_objects(parent)):
        handle = get_object(parent, index)
        if (kind := raw.FPDFPageObj_GetType(handle)) == raw.FPDF_PAGEOBJ_FORM:
            yield from _iterate_objects(handle, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject)
            continue
        colors = [ctypes.c_uint() for _ in range(8)]
        raw.FPDFPageObj_GetBounds(handle, *bounds)
        if kind in (raw.FPDF_PAGEOBJ_TEXT, raw.FPDF_PAGEOBJ_PATH):
            raw.FPDFPageObj_GetFillColor(handle, *colors[:4])
            raw.FPDFPageObj_GetStrokeColor(handle, *colors[4:])
        yield PaintedObject(kind, tuple(edge.value for edge in bounds), tuple(level.value for level in colors))


@contextmanager
def open_renderer(path_or_data: Path | bytes, password: str | None = None) -> Iterator[PdfRenderer]:
    """Open a PDF in PDFium for the duration of a `with` block.

    Raises:
        DamagedError: PDFium cannot load the document or one of its pages.
    """
    try:
        with _PDFIUM_LOCK:
            document = pdfium.PdfDocument(path_or_data, password)
        try:
            yield PdfRenderer(document)
        finally:
            with _PDFIUM_LOCK:
                document.close()
    except pdfium.PdfiumError as error:
        raise DamagedError(f"truncated or corrupt ({error})") from error


@contextmanager
def open_page_variants(pdf: pikepdf.Pdf, page: Object, *variants: Mapping[str, Object]) -> Iterator[PdfRenderer]:
    """Open a temporary document with one page per variant: a copy of `page` with the variant's entries replaced."""
    page_entries = {key: page[key] for key in RENDERED_PAGE_KEYS if key in page}
    with pikepdf.new() as temp_pdf:

        def copy_dictionary(dictionary: Object) -> Object:
            # `copy_foreign` accepts only indirect objects.
            return temp_pdf.copy_foreign(pdf.make_indirect(Dictionary(Value=dictionary))).Value

        for variant in variants:
            page_copy = copy_dictionary(Dictionary(page_entries | dict(variant)))
            page_copy.Type = Name.Page
            temp_pdf.pages.append(pikepdf.Page(temp_pdf.make_indirect(page_copy)))
            temp_pdf.pages[-1].remove_unreferenced_resources()  # Shared resources may list every image of the file.
        if isinstance(layer_properties := pdf.Root.get("/OCProperties"), Dictionary):  # Keeps hidden layers hidden.
            temp_pdf.Root.OCProperties = copy_dictionary(layer_properties)
        buffer = io.BytesIO()
        temp_pdf.save(buffer, compress_streams=False, stream_decode_level=pikepdf.StreamDecodeLevel.none)
    with open_renderer(buffer.getvalue()) as renderer:
        yield renderer


@lru_cache(64)
def get_standard_glyph_widths(font_name: str, codec: str) -> dict[int, float]:
    """Return the widths of one of the standard 14 fonts by character code, in thousandths of an em.

    An unknown `font_name` gets the widths of Helvetica, as in viewers. `codec` is the font's single-byte encoding.
    """
    with _PDFIUM_LOCK, closing(pdfium.PdfDocument.new()) as document:
        font = raw.FPDFText_LoadStandardFont(document, font_name.encode()) or raw.FPDFText_LoadStandardFont(
            document, b"Helvetica"
        )
        widths, width = {}, ctypes.c_float()
        for code in range(ord(" "), 256):
            raw.FPDFFont_GetGlyphWidth(font, ord(bytes([code]).decode(codec, "replace")), 1000, width)
            widths[code] = width.value
        raw.FPDFFont_Close(font)
    return {code: width for code, width in widths.items() if width}


def render_pdf_page(path: Path, page_number: int, size_px: int, password: str | None) -> ImageArray:
    """Render one page of a file as an RGB array with about `size_px` squared pixels."""
    with open_document(path, password) as pdf:
        password = get_effective_password(pdf, password)
    with open_renderer(path, password) as renderer:
        return renderer.render_page(page_number, size_px)
