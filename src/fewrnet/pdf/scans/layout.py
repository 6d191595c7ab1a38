"""Decides whether a page is a scan, from the arrangement of its images and text."""

import math
from collections.abc import Set
from dataclasses import dataclass
from functools import cache

import pikepdf

from fewrnet.geometry import Box, compute_box_area, intersect_boxes, to_absolute, union_boxes
from fewrnet.pdf.content.elements import ContentElement, filter_text
from fewrnet.pdf.content.images import check_xobject_size, is_opaque
from fewrnet.pdf.content.inline_images import create_image_xobject
from fewrnet.pdf.content.layers import is_hidden_by_default
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.content.streams import read_content
from fewrnet.pdf.geometry import compute_slant
from fewrnet.pdf.image_codec import get_image_size

MIN_SCAN_FRACTION = 0.25  # Of the page area, if there is no visible text.
MIN_FULL_PAGE_FRACTION = 0.8
MIN_COVERED_FRACTION = 0.9  # Of the bounding box of the images.
INTERIOR_BOX: Box = (0.1, 0.1, 0.9, 0.9)  # In fractions of the scan.
MAX_OVERLAY_CHARACTER_COUNT = 300
MAX_SKEW_DEGREES = 4  # Scanners deskew a page by rotating its image.
MIN_PIXEL_COUNT = 150 * 150
MIN_FORM_PIXELS_PER_POINT = 1.3


@dataclass(frozen=True)
class ScanLayout:
    """The images that form the scan of a page, in painting order."""

    images: list[ContentElement]
    page_fraction: float


def may_be_scan(page: PageContent) -> bool:
    """Return whether the images of `page` cover enough of it for `find_scan_layout` to succeed."""
    images = (element for element in page.visible_elements if element.kind == "image")
    return sum(map(page.compute_area_fraction, images)) >= MIN_SCAN_FRACTION


def find_scan_layout(pdf: pikepdf.Pdf, page: PageContent, mark_indices: Set[int]) -> ScanLayout | None:
    """Return the layout of the page's scan, or None for a born-digital page.

    Args:
        pdf: The document.
        page: The page. A large inline image gets an equivalent XObject as its `resource`.
        mark_indices: The indices of the elements that are marks, which are ignored.
    """
    elements = [element for element in page.visible_elements if element.index not in mark_indices]
    elements = [element for element in elements if not is_hidden_by_default(pdf, element.layer_memberships)]
    images = list(filter(_may_be_scan_layer, elements))
    if sum(map(page.compute_area_fraction, images)) < MIN_SCAN_FRACTION:
        return None
    _convert_inline_images(pdf, [image for image in images if image.resource is None])
    sizes = [get_image_size(image.resource) for image in images if image.resource is not None]
    if sum(map(math.prod, sizes)) < MIN_PIXEL_COUNT:
        return None
    extent = union_boxes(image.box for image in images)
    extent_fraction = compute_box_area(page.geometry.to_fractions(extent))
    covered_fraction = min(extent_fraction, sum(map(page.compute_area_fraction, images)))
    if covered_fraction < max(MIN_SCAN_FRACTION, MIN_COVERED_FRACTION * extent_fraction):
        return None
    is_full_page = covered_fraction >= MIN_FULL_PAGE_FRACTION
    # OCR programs may paint their text under the scan, and scanner apps add a footer.
    hidden_count = images[0].index if is_opaque(images[0].resource) else 0
    overlay_runs = [
        run
        for run in filter_text(elements)
        if not (run.index < hidden_count and compute_box_area(intersect_boxes(run.box, extent)))
    ]
    if overlay_runs and (not is_full_page or sum(len(run.text) for run in overlay_runs) > MAX_OVERLAY_CHARACTER_COUNT):
        return None
    # A filled-in form is a scan with text on it. A slide with a photo behind its title is not.
    geometry, interior = page.geometry, to_absolute(INTERIOR_BOX, extent)
    may_be_form = geometry.height > geometry.width and min(sizes[0]) > MIN_FORM_PIXELS_PER_POINT * geometry.min_size
    if not may_be_form and any(compute_box_area(intersect_boxes(run.box, interior)) for run in overlay_runs):
        return None
    return ScanLayout(images, covered_fraction)


def _convert_inline_images(pdf: pikepdf.Pdf, images: list[ContentElement]) -> None:
    read_scope = cache(lambda scope: read_content(scope.owner))
    for image in images:
        _, header, start, end = image.operator
        data = read_scope(image.scope)[start + len(header) + len(b"ID ") : end - len(b"EI")]
        image.resource = create_image_xobject(pdf, header, data, image.scope.resources)
        check_xobject_size(image.resource)


def _may_be_scan_layer(element: ContentElement) -> bool:
    return (
        element.kind == "image"
        and compute_slant(element.state.matrix) < MAX_SKEW_DEGREES
        and not element.is_translucent
        and compute_box_area(element.clipped_box) > 0
        and not element.scope.is_in_pattern
    )
