"""Finds the objects that the user selects with a box or a color. All boxes are in fractions of the page."""

from collections.abc import Sequence
from dataclasses import replace

import cv2

from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, intersect_boxes, to_absolute
from fewrnet.pdf.content.elements import FIRST_CLIPPING_RENDER_MODE, ContentElement
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.detection.candidate import Candidate, create_plain_candidate
from fewrnet.pdf.detection.content import has_unusual_style
from fewrnet.pdf.detection.graphics import is_simple_shape
from fewrnet.pdf.detection.text_search import PAGE_NUMBER, find_body_box
from fewrnet.pdf.geometry import IDENTITY, pad_box, parse_box, to_contour, transform_box, transform_corners
from fewrnet.pdf.objects import get_entry, get_items, get_name
from fewrnet.pdf.scans.layout import MIN_SCAN_FRACTION

POINTING_MARGIN = 0.01
ERASE_MARGIN = 0.004  # A text box includes the ascent and the descent, which the glyphs may not reach.
MAX_LOOSE_BOX_AREA = 0.15
MIN_OUTLINE_FILL = 0.3
MAX_COLOR_DIFFERENCE = 0.1  # In each channel, on a scale of 0 to 1.


def is_box_inside(box: Box, outer_box: Box) -> bool:
    """Return whether the part of `box` that is on the page is nonempty and inside `outer_box`."""
    left, top, right, bottom = box = intersect_boxes(box, UNIT_BOX)
    return left <= right and top <= bottom and intersect_boxes(box, outer_box) == box


def is_pointed_at(box: Box, region: Box) -> bool:
    """Return whether `region` was drawn around `box`, and not around a large area that happens to contain it."""
    region_area = compute_box_area(region)
    is_specific = region_area < MAX_LOOSE_BOX_AREA or compute_box_area(box) >= MIN_OUTLINE_FILL * region_area
    return is_specific and is_box_inside(box, pad_box(region, POINTING_MARGIN))


def overlaps_any_box(element: ContentElement, boxes: Sequence[Box], page_box: Box) -> bool:
    """Return whether an outline of `element` intersects one of `boxes`. `page_box` is the page in display space."""
    for box in (to_absolute(box, page_box) for box in boxes):
        if compute_box_area(intersect_boxes(pad_box(element.box, 0.5), box)):
            if element.kind != "text" or element.scope.is_in_pattern:
                return True
            polygons = element.outlines[0], transform_corners(box, IDENTITY)
            first, second = (cv2.convexHull(to_contour(polygon)) for polygon in polygons)
            if cv2.intersectConvexConvex(first, second)[0] > 0:
                return True
    return False


def find_pointed_objects(page: PageContent, region: Box) -> Candidate | None:
    """Return the objects inside `region`, in which the user says that there is a mark, except the page's content.

    In the body of the page, content is text in a style that also occurs outside the region, and any opaque graphic
    that the region does not outline. In the margins, it is the page number.
    """
    elements = _find_elements_inside(page, page.visible_elements, pad_box(region, POINTING_MARGIN))
    if not elements:
        return None
    inside_indices, body_box = {element.index for element in elements}, find_body_box(page)
    body_styles = {(run.state.font, run.color) for run in page.visible_text if run.index not in inside_indices}

    def is_content(element: ContentElement) -> bool:
        box = page.geometry.to_fractions(pad_box(element.box, 0.5))
        is_in_body = compute_box_area(intersect_boxes(box, body_box)) > compute_box_area(box) / 2
        if element.kind == "text":
            if not is_in_body:
                return bool(PAGE_NUMBER.fullmatch(element.text))
            is_body_style = not body_styles or (element.state.font, element.color) in body_styles
            return not has_unusual_style(element) and (is_body_style or compute_box_area(region) > MAX_LOOSE_BOX_AREA)
        if element.is_translucent or not is_in_body:
            return False
        is_outlined = compute_box_area(box) >= MIN_OUTLINE_FILL * compute_box_area(region)
        return is_simple_shape(element) or not is_outlined or compute_box_area(box) >= MIN_SCAN_FRACTION

    elements = _exclude_redactions(page, [element for element in elements if not is_content(element)])
    if all(map(is_simple_shape, elements)):
        return None
    candidate = replace(create_plain_candidate(page, elements), explicit_identity=f"region objects {region}")
    return candidate if is_pointed_at(candidate.box, region) else None


def find_erased_objects(page: PageContent, box: Box, protected_boxes: Sequence[Box]) -> Candidate | None:
    """Return the elements and annotations that are entirely inside `box` and clear of `protected_boxes`."""
    padded_box, page_box = pad_box(box, ERASE_MARGIN), page.geometry.box
    elements = _find_elements_inside(page, page.elements, padded_box)
    elements = [element for element in elements if not overlaps_any_box(element, protected_boxes, page_box)]
    elements = _exclude_redactions(page, elements)
    annotation_indices = []
    for index, annotation in enumerate(get_items(page.dictionary, "/Annots")):
        rectangle = parse_box(get_entry(annotation, "/Rect"))
        if rectangle and get_name(annotation, "/Subtype") not in ("/Widget", "/Popup", "/Redact"):
            annotation_box = page.geometry.to_fractions(transform_box(rectangle, page.geometry.matrix))
            is_protected = any(compute_box_area(intersect_boxes(annotation_box, other)) for other in protected_boxes)
            if is_box_inside(annotation_box, padded_box) and not is_protected:
                annotation_indices.append(index)
    if not (elements or annotation_indices):
        return None
    candidate = create_plain_candidate(page, elements) if elements else Candidate(page.number, page.geometry, box)
    identity, link_indices = f"erase objects {box}", sorted({*candidate.link_indices, *annotation_indices})
    return replace(candidate, box=box, link_indices=link_indices, explicit_identity=identity)


def find_colored_objects(
    page: PageContent, rgb: Sequence[int], region: Box, protected_boxes: Sequence[Box]
) -> Candidate | None:
    """Return the text and paths inside `region`, and clear of `protected_boxes`, whose color is `rgb` (0 to 255)."""
    elements = [
        element
        for element in page.visible_elements
        if element.kind in ("text", "path")
        and not element.state.pattern
        and all(abs(level / 255 - value) <= MAX_COLOR_DIFFERENCE for level, value in zip(rgb, element.rgb, strict=True))
        and not overlaps_any_box(element, protected_boxes, page.geometry.box)
    ]
    elements = _exclude_redactions(page, _find_elements_inside(page, elements, pad_box(region, POINTING_MARGIN)))
    identity = f"color objects {bytes(rgb).hex()}"
    if not elements:
        return None
    return replace(create_plain_candidate(page, elements), explicit_identity=identity)


def _find_elements_inside(page: PageContent, elements: list[ContentElement], box: Box) -> list[ContentElement]:
    def is_inside(element: ContentElement) -> bool:
        return is_box_inside(page.geometry.to_fractions(element.box), box)

    inside_elements = []
    for element in elements:
        if element.kind == "text" and element.state.render_mode >= FIRST_CLIPPING_RENDER_MODE:
            continue
        if is_inside(element):
            inside_elements.append(element)
        elif element.kind == "text":
            inside_elements += filter(is_inside, element.split_at_gaps())
    return inside_elements


def _exclude_redactions(page: PageContent, elements: list[ContentElement]) -> list[ContentElement]:
    """Return `elements` without the opaque shapes and images that cover text which is not among them."""
    indices = {element.index for element in elements}
    kept_runs = [run for run in page.visible_text if run.index not in indices]
    return [element for element in elements if not page.is_covering_text(element, kept_runs)]
