"""The interpreted content of a page, with the queries on painting order and overlap that several rules share."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import cv2
from pikepdf import Object

from fewrnet.geometry import compute_box_area, intersect_boxes, union_boxes
from fewrnet.pdf.content import images
from fewrnet.pdf.content.elements import ContentElement, filter_text
from fewrnet.pdf.content.interpreter import interpret_content
from fewrnet.pdf.content.streams import ContentReader, decode_content_streams, get_content_streams
from fewrnet.pdf.geometry import PageGeometry, pad_box, to_contour

MAX_TEMPLATE_ELEMENT_COUNT = 25  # Of a header, a footer or a background, which may be painted before or after a mark.
MIN_OUTLINED_GLYPH_COUNT = 3
MIN_BACKGROUND_FRACTION = 0.5  # Of the page area.
OVERLAP_MARGIN_PT = 0.5  # Gives horizontal and vertical lines a nonzero area.


@dataclass(eq=False)
class PageContent:
    """A page and its elements. The methods take a nonempty subset of the elements, in painting order."""

    number: int
    dictionary: Object
    geometry: PageGeometry
    elements: list[ContentElement]

    @classmethod
    def read(cls, dictionary: Object, page_number: int, reader: ContentReader) -> PageContent:
        """Interpret a page dictionary.

        Raises:
            LimitError: The page, its content or one of its images exceeds a limit.
        """
        geometry = PageGeometry.from_page(dictionary)
        return cls(page_number, dictionary, geometry, interpret_content(dictionary, geometry, reader))

    @cached_property
    def visible_elements(self) -> list[ContentElement]:
        """The elements, without invisible text and fully transparent elements."""
        return [element for element in self.elements if element.is_visible]

    @cached_property
    def visible_text(self) -> list[ContentElement]:
        """The visible text runs."""
        return filter_text(self.visible_elements)

    def compute_area_fraction(self, element: ContentElement) -> float:
        """Return the area of the element's box as a fraction of the page area."""
        return compute_box_area(self.geometry.to_fractions(element.box))

    def is_outside_body(self, elements: list[ContentElement]) -> bool:
        """Return whether `elements` are painted before or after the body of the page."""
        other_count = len(self.elements) - len(elements)
        count_before = elements[-1].index + 1 - len(elements)
        count_after = other_count - elements[0].index
        return min(count_before, count_after) <= max(MAX_TEMPLATE_ELEMENT_COUNT, other_count // 10)

    def is_outermost(self, elements: list[ContentElement]) -> bool:
        """Return whether `elements` are painted last, or first after any background."""
        return elements[-1] is self.elements[-1] or all(map(self._is_background, self.elements[: elements[0].index]))

    def is_isolated(self, elements: list[ContentElement]) -> bool:
        """Return whether `elements` are whole forms or are painted last, so that nothing inherits their state."""
        if any(element.scope.is_in_pattern or element.fragment for element in elements):
            return False
        if elements[0].index + len(elements) == len(self.elements):
            return True
        forms = {element.scope.chain[:2][-1] for element in elements}
        return all(form.parent for form in forms) and sum(form.element_count for form in forms) == len(elements)

    def has_own_stream(self, elements: list[ContentElement]) -> bool:
        """Return whether `elements` have content streams to themselves, as is usual when added to a finished page."""
        if len(get_content_streams(self.dictionary)) < 2 or len(elements) == len(self.elements):
            return False
        stream_indices = {self.stream_indices[element.index] for element in elements}
        return sum(index in stream_indices for index in self.stream_indices) == len(elements)

    def count_overlaps(self, elements: list[ContentElement]) -> int:
        """Count the other elements whose boxes intersect the bounding box of `elements`."""
        members, box = set(elements), union_boxes(element.box for element in elements)
        others = (other for other in self.visible_elements if other not in members and not self._is_background(other))
        return sum(
            compute_box_area(intersect_boxes(box, pad_box(other.box, OVERLAP_MARGIN_PT))) > 0 for other in others
        )

    def is_possible_redaction(self, elements: list[ContentElement], is_labeled: bool) -> bool:
        """Return whether one of `elements` is an opaque shape or image that covers other content."""
        members = set(elements)
        opaque_elements = [
            element
            for element in elements
            if element.kind != "text" and not element.is_translucent and not element.is_stroke_only
        ]

        def is_covering(cover: ContentElement) -> bool:
            earlier_elements = (element for element in self.elements[: cover.index] if element not in members)
            return any(not self._is_background(other) and _is_overlapping(cover, other) for other in earlier_elements)

        shadings = [element for element in opaque_elements if element.kind == "shading"]
        return any(map(is_covering, _find_filled_shapes(opaque_elements) + shadings)) or any(
            element.kind == "image"
            and is_covering(element)
            and images.is_opaque(element.resource)
            and (not is_labeled or images.is_uniform(element.resource))
            for element in opaque_elements
        )

    def is_covering_text(self, element: ContentElement, runs: list[ContentElement]) -> bool:
        """Return whether `element` is an opaque shape or image that is painted over one of `runs`."""
        if element.kind == "text" or element.is_translucent or element.is_stroke_only:
            return False
        is_over_text = any(run.index < element.index and _is_overlapping(element, run) for run in runs)
        return is_over_text and (images.is_opaque(element.resource) if element.kind == "image" else element.is_convex)

    def _is_background(self, element: ContentElement) -> bool:
        return (
            element.kind == "path"
            and len(element.outlines) == 1
            and self.compute_area_fraction(element) > MIN_BACKGROUND_FRACTION
        )

    @cached_property
    def stream_indices(self) -> list[int]:
        """For each element, the index of the page's content stream that paints it."""
        end_offsets = list(accumulate(len(data) + 1 for data in decode_content_streams(self.dictionary)))
        page_operators = (
            next((scope.call for scope in element.scope.chain if scope.call), element.operator)
            for element in self.elements
        )
        return [bisect(end_offsets, operator.end - 1) for operator in page_operators]


def _find_filled_shapes(elements: list[ContentElement]) -> list[ContentElement]:
    """Return the convex paths, except those that belong to outlined text, such as the letter I."""
    paths = [element for element in elements if element.kind == "path" and element.resource is None]
    shapes = {path for path in paths if path.is_convex}
    is_outlined_text = len(paths) >= max(MIN_OUTLINED_GLYPH_COUNT, 2 * len(shapes))
    text_colors = {path.color for path in paths if path not in shapes} if is_outlined_text else ()
    return [shape for shape in shapes if shape.color not in text_colors]


def _is_overlapping(cover: ContentElement, other: ContentElement) -> bool:
    if not compute_box_area(intersect_boxes(cover.box, pad_box(other.box, OVERLAP_MARGIN_PT))):
        return False
    if other.kind != "text" or cover.scope.is_in_pattern:
        return True
    text_hull = cv2.convexHull(to_contour(other.outlines[0]))
    cover_hulls = (cv2.convexHull(to_contour(outline)) for outline in cover.outlines)
    return any(cv2.intersectConvexConvex(hull, text_hull)[0] > 0 for hull in cover_hulls)
