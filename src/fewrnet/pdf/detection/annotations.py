"""Finds the watermark and stamp annotations of a page."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pikepdf import Dictionary, Object, Stream

from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, intersect_boxes
from fewrnet.pdf.content.elements import MIN_OPAQUE_ALPHA, ContentElement, filter_text
from fewrnet.pdf.content.interpreter import interpret_content
from fewrnet.pdf.content.layers import is_watermark_layer
from fewrnet.pdf.content.lines import group_lines
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.content.streams import ContentReader
from fewrnet.pdf.detection.candidate import WATERMARK_KEYWORD, Candidate
from fewrnet.pdf.geometry import IDENTITY, multiply_matrices, parse_box, parse_matrix, transform_box
from fewrnet.pdf.objects import get_entry, get_items, get_name

# The stamps of the PDF standard, and Acrobat's business and dynamic stamps.
STANDARD_STAMP_NAME = re.compile(
    r"/(SB|#23D)?(Approved|Experimental|NotApproved|AsIs|Expired|NotForPublicRelease|Confidential|Final|Sold|"
    r"Departmental|ForComment|TopSecret|Draft|ForPublicRelease|Void|Completed|InformationOnly|PreliminaryResults|"
    r"Received|Reviewed|Revised|Rejected)$"
)
MAX_STAMP_CHARACTER_COUNT = 80


def find_annotation_candidates(page: PageContent, reader: ContentReader) -> Iterator[Candidate]:
    """Yield the annotations of `page` that may be marks.

    Viewers also store signatures and pasted images as stamp annotations. A stamp therefore counts as labeled only if
    it has a standard stamp's name or a watermark keyword.
    """
    for index, annotation in enumerate(get_items(page.dictionary, "/Annots")):
        subtype = get_name(annotation, "/Subtype")
        is_watermark = subtype == "/Watermark" or is_watermark_layer(get_entry(annotation, "/OC"))
        is_relevant = subtype in ("/Watermark", "/Stamp") or (subtype == "/FreeText" and is_watermark)
        if not is_relevant or not (rectangle := parse_box(annotation.get("/Rect"))):
            continue
        appearance = get_entry(annotation, "/AP", "/N")
        if isinstance(appearance, Dictionary):  # There is one appearance for each state.
            state = get_name(annotation, "/AS")
            appearance = next((value for key, value in appearance.items() if key == state), None)
            if appearance is None:
                continue
        elements = _interpret_appearance(appearance, rectangle, page, reader) if isinstance(appearance, Stream) else []
        has_standard_name = bool(STANDARD_STAMP_NAME.match(get_name(annotation, "/Name")))
        is_handwriting = bool(elements) and all(element.is_stroke_only for element in elements)
        if not is_watermark and (is_handwriting or not (elements or has_standard_name)):
            continue
        is_translucent = annotation.get_float("/CA", 1) < MIN_OPAQUE_ALPHA
        annotated_page = replace(page, elements=page.elements + elements)
        if not is_translucent and annotated_page.is_possible_redaction(elements, is_watermark):
            continue
        text = " ".join(line.text for line in group_lines(filter_text(elements)))
        has_keyword = bool(WATERMARK_KEYWORD.search(text)) and len(text) < MAX_STAMP_CHARACTER_COUNT
        has_image = any(element.kind == "image" for element in elements)
        yield Candidate(
            page.number,
            page.geometry,
            intersect_boxes(page.geometry.to_fractions(transform_box(rectangle, page.geometry.matrix)), UNIT_BOX),
            annotation_index=index,
            group_key=(page.number, index),
            text=text.strip(),
            is_labeled=is_watermark or has_keyword or (has_standard_name and not has_image),
            is_stamp=not is_watermark,
            is_translucent=is_translucent,
            is_isolated=True,
        )


def _interpret_appearance(
    appearance: Object, rectangle: Box, page: PageContent, reader: ContentReader
) -> list[ContentElement]:
    """Return the visible elements of an appearance stream, fitted to `rectangle` and indexed after the page's own."""
    form_matrix = parse_matrix(appearance.get("/Matrix"))
    form_box = transform_box(parse_box(appearance.get("/BBox")) or rectangle, form_matrix)
    fit_matrix = IDENTITY
    if compute_box_area(form_box):
        scale_x = (rectangle[2] - rectangle[0]) / (form_box[2] - form_box[0])
        scale_y = (rectangle[3] - rectangle[1]) / (form_box[3] - form_box[1])
        fit_matrix = scale_x, 0, 0, scale_y, rectangle[0] - scale_x * form_box[0], rectangle[1] - scale_y * form_box[1]
    matrix = multiply_matrices(multiply_matrices(form_matrix, fit_matrix), page.geometry.matrix)
    elements = interpret_content(appearance, replace(page.geometry, matrix=matrix), reader)
    visible_elements = [element for element in elements if element.is_visible]
    for index, element in enumerate(visible_elements, len(page.elements)):
        element.index = index
    return visible_elements
