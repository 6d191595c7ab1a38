"""Finds the link annotations that belong to a mark."""

from fewrnet.geometry import Box, compute_fraction_inside, union_boxes
from fewrnet.pdf.content.elements import ContentElement
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.geometry import pad_box, parse_box, transform_box
from fewrnet.pdf.objects import get_items, get_name

LINK_MARGIN_PT = 6
MIN_LINK_OVERLAP = 0.5
MIN_CONTENT_OVERLAP = 0.1  # A link in a line of text can be much taller than the text, and much narrower than its run.
MIN_COVERED_FRACTION = 0.05  # Of a mark's element. The box of slanted text is mostly empty, and holds unrelated links.
MAX_LINKED_ELEMENT_FRACTION = 0.25  # Of the page area. A larger element, such as a scan, is not what a link refers to.


def find_links(page: PageContent, elements: list[ContentElement]) -> list[int]:
    """Return the indices of the external links that lie on `elements`, and on no other text or image."""
    if not (elements and (annotations := get_items(page.dictionary, "/Annots"))):
        return []
    members, indices = set(elements), []
    extent = pad_box(union_boxes(element.box for element in elements), LINK_MARGIN_PT)
    for index, annotation in enumerate(annotations):
        if get_name(annotation, "/A", "/S") != "/URI" or get_name(annotation, "/Subtype") != "/Link":
            continue
        link_box = transform_box(parse_box(annotation.get("/Rect")) or (0, 0, 0, 0), page.geometry.matrix)
        if compute_fraction_inside(link_box, extent) < MIN_LINK_OVERLAP:
            continue
        has_member = any(
            _is_linked(page, element, link_box, MIN_LINK_OVERLAP)
            and compute_fraction_inside(element.box, link_box) >= MIN_COVERED_FRACTION
            for element in elements
        )
        others = (element for element in page.visible_elements if element not in members and element.kind != "path")
        if has_member and not any(_is_linked(page, element, link_box, MIN_CONTENT_OVERLAP) for element in others):
            indices.append(index)
    return indices


def _is_linked(page: PageContent, element: ContentElement, link_box: Box, min_overlap: float) -> bool:
    overlap = max(compute_fraction_inside(element.box, link_box), compute_fraction_inside(link_box, element.box))
    return overlap >= min_overlap and page.compute_area_fraction(element) < MAX_LINKED_ELEMENT_FRACTION
