"""Presents the scanned pages of a PDF as a `PageBackend`."""

import logging
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pikepdf
from pikepdf import Object

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.base import RasterPage
from fewrnet.geometry import Box
from fewrnet.imageops import ImageArray
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.content.streams import ContentReader
from fewrnet.pdf.detection.candidate import Candidate
from fewrnet.pdf.document import index_pages
from fewrnet.pdf.editing.document import DocumentEditor
from fewrnet.pdf.scans.layer import EncodedLayer
from fewrnet.pdf.scans.layout import find_scan_layout
from fewrnet.pdf.scans.ocr_layer import find_erased_words
from fewrnet.pdf.scans.scan import Scan
from fewrnet.pdf.scans.spool import StreamSpool
from fewrnet.removal.paper import has_paper_background

logger = logging.getLogger(__name__)

MIN_BORN_DIGITAL_SCAN_FRACTION = 0.4  # Of the page area.


@dataclass(frozen=True)
class EncodedScan:
    """The changes to a scanned page. Elements are given by their indices, so that it can be pickled."""

    layers: dict[int, EncodedLayer]
    frame: Box
    erased_run_indices: list[int]
    has_uncertain_run: bool


@dataclass
class PdfBackend:
    """Reads and writes the scans of a document, and removes its object marks in the same edits.

    Attributes:
        pdf: The open document.
        reader: The document's content reader.
        object_marks: The objects to remove, by page number.
        mark_indices: The indices of the elements that are marks and so not part of a scan, by page number.
        is_born_digital: Whether the document has typeset pages. Then only a large image of paper is a scan.
        forced_pages: The pages whose image counts as a scan even in a born-digital document.
        spool: Holds the new images. It is required only for `store_page`.
        read_errors: Why a page's scan could not be decoded, by page number.
        has_uncertain_ocr_text: Whether a kept OCR run lies on changed pixels.
        notes: What saving dropped, for the report.
    """

    pdf: pikepdf.Pdf
    reader: ContentReader
    object_marks: Mapping[int, Sequence[Candidate]]
    mark_indices: Mapping[int, Set[int]]
    is_born_digital: bool
    forced_pages: Set[int] = frozenset()
    spool: StreamSpool | None = None
    read_errors: dict[int, str] = field(default_factory=dict)
    has_uncertain_ocr_text: bool = False
    notes: list[str] = field(default_factory=list)

    @cached_property
    def editor(self) -> DocumentEditor:
        """The editor that holds the changes."""
        return DocumentEditor(self.pdf)

    @cached_property
    def _pages(self) -> dict[int, Object]:
        return index_pages(self.pdf)

    @property
    def page_count(self) -> int:
        """The number of pages in the document."""
        return len(self._pages)

    def read_page(self, page_number: int) -> RasterPage[Scan] | None:
        """Decode the scan of a page. Return None if there is none, or if the cause is added to `read_errors`."""
        page = PageContent.read(self._pages[page_number], page_number, self.reader)
        must_be_paper = self.is_born_digital and page_number not in self.forced_pages
        try:
            layout = find_scan_layout(self.pdf, page, self.mark_indices.get(page_number, frozenset()))
            if layout is None or (must_be_paper and layout.page_fraction < MIN_BORN_DIGITAL_SCAN_FRACTION):
                logger.debug("page %d: not a scan", page_number)
                return None
            scan = Scan(self.pdf, page, layout.images)
        except (UnsupportedError, DamagedError, pikepdf.PdfError) as error:
            self.read_errors[page_number] = str(error)
            return None
        if must_be_paper and not has_paper_background(scan.pixels):
            logger.debug("page %d: the image is a photo or a cover", page_number)
            return None
        logger.debug("page %d: a scan of %d image(s) with shape %s", page_number, len(layout.images), scan.pixels.shape)
        return RasterPage(page_number, scan.pixels, scan, scan.frame, codec_margin_px=scan.codec_margin_px)

    def encode_page(self, page: RasterPage[Scan], pixels: ImageArray) -> EncodedScan:
        """Encode the images of a scan with new `pixels`, and find the OCR text that those no longer show."""
        erased_runs, has_uncertain_run = find_erased_words(page.source, pixels)
        run_indices = [run.index for run in erased_runs]
        return EncodedScan(page.source.encode_layers(pixels), page.frame, run_indices, has_uncertain_run)

    def store_page(self, page_number: int, encoded: EncodedScan) -> None:
        """Replace the images of a scan, and remove the object marks of its page."""
        assert self.spool is not None
        content = PageContent.read(self._pages[page_number], page_number, self.reader)
        # This gives each inline image its `resource`.
        find_scan_layout(self.pdf, content, self.mark_indices.get(page_number, frozenset()))
        elements = content.elements
        marks = [  # The marks refer to the elements of an earlier interpretation of this page.
            replace(
                mark, elements=[elements[element.index].get_fragment(element.fragment) for element in mark.elements]
            )
            for mark in self.object_marks.get(page_number, ())
        ]
        self.has_uncertain_ocr_text |= encoded.has_uncertain_run
        if erased_runs := [elements[index] for index in encoded.erased_run_indices]:
            logger.info("page %d: removing %d run(s) from the OCR layer", page_number, len(erased_runs))
            marks.append(Candidate(page_number, content.geometry, encoded.frame, erased_runs))
        new_images = {}
        for index, layer in encoded.layers.items():
            image = elements[index].resource
            assert image is not None
            new_images[elements[index]] = layer.create_xobject(image, self.spool)
        self.editor.edit_page(page_number, marks, new_images)

    def save(self, output_path: Path) -> None:
        """Remove the object marks of the pages that were not written, and save the document."""
        for page_number in sorted(self.object_marks.keys() - self.editor.edited_pages.keys()):
            self.editor.edit_page(page_number, self.object_marks[page_number], {})
        self.notes += self.editor.save(output_path)
