"""Finds the forms, images and runs of paths that may be marks."""

from collections.abc import Hashable, Iterator
from functools import cache, partial
from itertools import groupby

from fewrnet.geometry import Box, compute_box_area, intersect_boxes, union_boxes
from fewrnet.pdf.content.elements import ContentElement, ContentScope, filter_text
from fewrnet.pdf.content.images import is_opaque, is_translucent
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.detection.candidate import compute_content_fingerprint, merge_identical_groups
from fewrnet.pdf.image_codec import get_image_mask

MIN_GRAPHIC_LENGTH = 0.12  # Of `PageGeometry.min_size`.
MIN_GRAPHIC_THICKNESS = 0.02  # Of `PageGeometry.min_size`.
MAX_GRAPHIC_COUNT = 12  # A map has thousands, and comparing each with the page would take quadratic time.
MAX_FORM_TEXT_COUNT = 12  # A form with more text runs is a page's body or a figure.
MIN_BACKGROUND_IMAGE_FRACTION = 0.85  # Of the page area.
MAX_SEAM_PT = 0.6  # Between the edges of two tiles of one image.
MIN_LAYER_OVERLAP = 0.8  # The intersection over union of the boxes of two layers of one illustration.
MAX_ILLUSTRATION_FRACTION = 0.8  # Of the page area.


def _find_enclosing_form(page: PageContent, scope: ContentScope) -> ContentScope | None:
    """Return the outermost form around `scope` that is small enough to be one mark."""
    for form in scope.chain[1:]:
        is_small = form.text_count <= MAX_FORM_TEXT_COUNT and form.element_count < len(page.elements)
        if form.category == "/XObject" and is_small:
            return form
    return None


def find_graphics(page: PageContent, elements: list[ContentElement]) -> Iterator[list[ContentElement]]:
    """Yield the forms, images and runs of paths that are painted before or after the body."""
    find_form = cache(partial(_find_enclosing_form, page))

    def get_graphic_key(element: ContentElement) -> Hashable:
        if form := find_form(element.scope):
            return form
        if element.kind == "text":
            return None
        if element.resource is not None:
            return element
        return element.scope, element.alpha, element.is_translucent or element.color

    groups = _join_image_tiles([list(group) for key, group in groupby(elements, get_graphic_key) if key is not None])
    graphics = merge_identical_groups(
        group for group in groups if page.is_outside_body(group) or group[0].is_translucent
    )
    graphics = [graphic for graphic in graphics if page.is_outside_body(graphic) and _is_large_graphic(page, graphic)]
    graphics.sort(key=lambda graphic: min(graphic[0].index, len(page.elements) - 1 - graphic[-1].index))
    for graphic in graphics[:MAX_GRAPHIC_COUNT]:
        with_cells = _add_pattern_cells(page, graphic)
        # Text in a pattern has been considered as text already, and the remainder may be the page's body.
        has_pattern_text = any(run.scope.is_in_pattern for run in filter_text(with_cells))
        if not has_pattern_text and _is_plausible_graphic(page, graphic):
            yield with_cells


def _is_large_graphic(page: PageContent, elements: list[ContentElement]) -> bool:
    left, top, right, bottom = union_boxes(element.box for element in elements)
    thickness, length = sorted((right - left, bottom - top))
    page_size = page.geometry.min_size
    return length >= MIN_GRAPHIC_LENGTH * page_size and thickness >= MIN_GRAPHIC_THICKNESS * page_size


def _is_plausible_graphic(page: PageContent, elements: list[ContentElement]) -> bool:
    if all(map(is_simple_shape, elements)):
        return False
    if _is_part_of_artwork(page, elements) or _is_repeated_icon(page, elements):
        return False
    if any(element.is_translucent for element in elements):
        return True
    images = [element for element in elements if element.kind == "image"]
    if any(
        page.compute_area_fraction(image) > MIN_BACKGROUND_IMAGE_FRACTION and is_opaque(image.resource)
        for image in images
    ):
        return False  # A background or a scan.
    has_mask = any(get_image_mask(image.resource) is not None for image in images)
    return (has_mask and page.is_outermost(elements)) or page.count_overlaps(elements) > 0


def _are_adjacent_tiles(first: ContentElement, second: ContentElement) -> bool:
    """Return whether two images share a whole edge."""
    if not (first.kind == second.kind == "image"):
        return False
    a, b = first.box, second.box
    return any(
        max(abs(a[axis] - b[axis]), abs(a[axis + 2] - b[axis + 2])) < MAX_SEAM_PT
        and min(abs(a[3 - axis] - b[1 - axis]), abs(a[1 - axis] - b[3 - axis])) < MAX_SEAM_PT
        for axis in (0, 1)
    )


def _join_image_tiles(groups: list[list[ContentElement]]) -> list[list[ContentElement]]:
    """Join the consecutive strips into which a producer has split one image."""
    joined_groups: list[list[ContentElement]] = []
    for group in groups:
        if joined_groups and len(group) == 1 and _are_adjacent_tiles(joined_groups[-1][-1], group[0]):
            joined_groups[-1] += group
        else:
            joined_groups.append(group)
    return joined_groups


def _is_part_of_artwork(page: PageContent, elements: list[ContentElement]) -> bool:
    """Return whether `elements` are some of the tiles of an image, or one layer of an illustration."""
    members, box = set(elements), union_boxes(element.box for element in elements)
    is_small = compute_box_area(page.geometry.to_fractions(box)) < MAX_ILLUSTRATION_FRACTION
    for other in page.visible_elements:
        if other.kind == "text" or other in members:
            continue
        if other.kind == "image":
            if _are_adjacent_tiles(elements[0], other) or _are_adjacent_tiles(elements[-1], other):
                return True
        elif is_small and _have_same_extent(box, other.box):
            return True
    return False


def _have_same_extent(first: Box, second: Box) -> bool:
    shared_area = compute_box_area(intersect_boxes(first, second))
    return shared_area > MIN_LAYER_OVERLAP * (compute_box_area(first) + compute_box_area(second) - shared_area)


def _is_repeated_icon(page: PageContent, elements: list[ContentElement]) -> bool:
    """Return whether `elements` are small copies of one graphic that are opaque, or are painted among the content."""
    copy_length = len({compute_content_fingerprint([element]) for element in elements})
    if copy_length == len(elements) or _is_large_graphic(page, elements[:copy_length]):
        return False
    is_contiguous = elements[-1].index - elements[0].index < len(elements)
    return not (is_contiguous and (elements[0].is_translucent or is_translucent(elements[0].resource)))


def is_simple_shape(element: ContentElement) -> bool:
    """Return whether `element` is a shading, a table rule, a highlight or a pen stroke."""
    is_plain_path = element.kind == "path" and element.resource is None
    return element.kind == "shading" or (is_plain_path and (element.is_stroke_only or element.is_convex))


def _add_pattern_cells(page: PageContent, elements: list[ContentElement]) -> list[ContentElement]:
    """Return `elements` with the elements of the tiling patterns that fill them."""
    if not (calls := {element.state.pattern.operator for element in elements if element.state.pattern}):
        return elements
    members = set(elements)
    return [
        element
        for element in page.elements
        if element in members or any(scope.call in calls for scope in element.scope.chain)
    ]
