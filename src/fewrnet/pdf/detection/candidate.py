"""A group of elements, or an annotation, that may be a mark, with the features that need no rendering."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pikepdf import Object

from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, intersect_boxes, union_boxes
from fewrnet.pdf.content.elements import ContentElement, filter_text
from fewrnet.pdf.content.images import hash_image
from fewrnet.pdf.content.lines import TextLine, group_lines
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.detection.links import find_links
from fewrnet.pdf.geometry import PageGeometry, compute_slant

MIN_SLANT_DEGREES = 10
# Text heights and line lengths are fractions of `PageGeometry.min_size`.
MIN_LARGE_TEXT_HEIGHT = 0.032
MIN_LARGE_LINE_LENGTH = 0.2
MAX_CENTER_OFFSET_X = 0.07  # Of the page width.
MAX_CENTER_OFFSET_Y = 0.1  # Of the page height.
MIN_TILE_COUNT = 4
MIN_TILED_AREA_FRACTION = 0.35
MIN_CENTERED_AREA_FRACTION = 0.1  # For a centered graphic to match one of another size on another page.
POSITION_GRID_SIZE = 20  # Boxes on different pages match if their edges round to the same grid lines.
WATERMARK_KEYWORD = re.compile(
    r"draft|confidential|watermark|specimen|sample|\bcopy\b|\bvoid\b|secret|preview|preprint|evaluation|\bdemo\b|trial|"
    r"unregistered|internal|do not|not for|cancell?ed|\bpaid\b|approved|entwurf|vertraulich|muster|brouillon|borrador|"
    r"机密|草稿|样本|副本|作废|水印|内部|严禁|试用|保密",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Candidate:
    """A possible mark on one page. It has either `elements` or an `annotation_index`."""

    page_number: int
    geometry: PageGeometry
    box: Box  # In fractions of the page.
    elements: list[ContentElement] = field(default_factory=list)
    annotation_index: int | None = None
    link_indices: Sequence[int] = ()  # The link annotations that belong to it.
    group_key: Hashable = None  # Candidates with equal keys are classified together.
    explicit_identity: str = ""  # For objects that an option selects by a box or a color.
    text: str = ""
    text_height: float = 0  # 0 for a graphic.
    line_length: float = 0
    overlap_count: int = 0  # An upper bound on the number of elements that cross it.
    is_labeled: bool = False
    is_stamp: bool = False
    is_slanted: bool = False
    is_tiled: bool = False
    is_translucent: bool = False
    is_outside_body: bool = False
    is_outermost: bool = False
    is_underlay: bool = False  # Whether most of the page is painted after it.
    has_own_stream: bool = False
    is_isolated: bool = False  # See `PageContent.is_isolated`.

    @property
    def is_large(self) -> bool:
        """Whether it is a long line of large text."""
        return self.text_height >= MIN_LARGE_TEXT_HEIGHT and self.line_length >= MIN_LARGE_LINE_LENGTH

    @property
    def is_centered(self) -> bool:
        """Whether its center is near the center of the page."""
        left, top, right, bottom = self.box
        return abs(left + right - 1) < 2 * MAX_CENTER_OFFSET_X and abs(top + bottom - 1) < 2 * MAX_CENTER_OFFSET_Y

    @property
    def has_keyword(self) -> bool:
        """Whether its text contains a word that is typical of watermarks."""
        return bool(WATERMARK_KEYWORD.search(self.text))

    @property
    def annotation_indices(self) -> list[int]:
        """The annotations that are removed with it."""
        return [*self.link_indices, *([] if self.annotation_index is None else [self.annotation_index])]

    @property
    def identity(self) -> str:
        """The string that distinguishes it on its page. Mark IDs hash this string, so it must not change."""
        if self.explicit_identity or not self.elements:
            return self.explicit_identity or f"annotation {self.annotation_index}"
        first = self.elements[0]
        return f"paint {first.index}" + (f" item {first.fragment[0]}" if first.fragment else "")

    @cached_property
    def group_identity(self) -> str:
        """The string that is equal for the same mark on all pages. Group IDs hash this string.

        It ignores position, size and digits, which vary with the page's format and number.
        """
        if self.explicit_identity or not self.elements:
            return self.explicit_identity or repr((self.is_stamp, self.text or _quantize_box(self.box)))
        if text := re.sub(r"[\d\s]+", "", self.text):
            return repr((text, self.is_slanted, self.elements[0].color))
        return hash_fingerprint(
            tuple(
                dict.fromkeys(
                    (element.color, len(element.outlines))
                    if element.kind == "path"
                    else compute_content_fingerprint([element])
                    for element in self.elements
                )
            )
        )


def compute_content_fingerprint(elements: Sequence[ContentElement]) -> Hashable:
    """Return a key for what `elements` paint, independent of the transformation matrix."""
    return tuple(
        hash_image(element.resource)
        if element.kind == "image" and isinstance(element.resource, Object)
        else (element.color, *(part.operands.strip() for part in (element.operator, *element.construction_operators)))
        for element in elements
    )


def merge_identical_groups(groups: Iterable[list[ContentElement]]) -> list[list[ContentElement]]:
    """Concatenate the groups that paint the same content."""
    merged_groups: dict[Hashable, list[ContentElement]] = defaultdict(list)
    for elements in groups:
        merged_groups[compute_content_fingerprint(elements)] += elements
    return list(merged_groups.values())


def hash_fingerprint(fingerprint: Hashable) -> str:
    """Return a short digest of a fingerprint. Unlike `hash`, it is the same in every process."""
    return hashlib.sha1(repr(fingerprint).encode()).hexdigest()


def create_labeled_candidate(page: PageContent, elements: list[ContentElement]) -> Candidate:
    """Create the candidate for elements that their producer labels as a watermark."""
    candidate = _create_candidate(page, elements, group_lines(filter_text(elements)))
    candidate.is_labeled, candidate.group_key = True, hash_fingerprint(compute_content_fingerprint(elements))
    return candidate


def create_text_candidate(page: PageContent, elements: list[ContentElement], runs: list[ContentElement]) -> Candidate:
    """Create the candidate for text `runs` of one style. `elements` also includes their border and shadow."""
    lines, first_run = group_lines(runs), runs[0]
    candidate = _create_candidate(page, elements, lines)
    line_counts = Counter(line.text or line.runs[0].operator.operands.strip().hex() for line in lines)
    candidate.is_slanted = compute_slant(first_run.display_matrix) >= MIN_SLANT_DEGREES
    candidate.text_height = first_run.text_height / page.geometry.min_size
    candidate.line_length = max(line.length for line in lines) / page.geometry.min_size
    is_repeated = (
        min(line_counts.values()) >= MIN_TILE_COUNT - 1
        and max(line_counts.values()) >= MIN_TILE_COUNT
        and len(candidate.text) > 1
    )
    is_spread = compute_box_area(candidate.box) > MIN_TILED_AREA_FRACTION
    candidate.is_tiled = is_spread and (is_repeated or first_run.scope.is_in_pattern)
    style = round(candidate.text_height, 2), first_run.color, candidate.is_slanted
    candidate.group_key = tuple(line_counts), *style, _quantize_box(candidate.box)
    return candidate


def create_graphic_candidate(page: PageContent, elements: list[ContentElement]) -> Candidate:
    """Create the candidate for a form, an image or a run of paths."""
    candidate = _create_candidate(page, elements, group_lines(filter_text(elements)))
    copy_counts = Counter(compute_content_fingerprint([element]) for element in elements)
    area = compute_box_area(candidate.box)
    is_repeated = min(copy_counts.values()) >= MIN_TILE_COUNT or elements[-1].scope.is_in_pattern
    candidate.is_tiled = area > MIN_TILED_AREA_FRACTION and is_repeated
    position = "center" if candidate.is_centered and area > MIN_CENTERED_AREA_FRACTION else _quantize_box(candidate.box)
    candidate.group_key = hash_fingerprint(tuple(copy_counts)), position, elements[0].alpha
    candidate.overlap_count, candidate.has_own_stream = page.count_overlaps(elements), page.has_own_stream(elements)
    return candidate


def create_plain_candidate(page: PageContent, elements: list[ContentElement]) -> Candidate:
    """Create the candidate for a banner or a selection, which no rule classifies."""
    return _create_candidate(page, elements, group_lines(filter_text(elements)))


def _create_candidate(page: PageContent, elements: list[ContentElement], lines: list[TextLine]) -> Candidate:
    box = page.geometry.to_fractions(union_boxes(element.box for element in elements))
    return Candidate(
        page.number,
        page.geometry,
        intersect_boxes(box, UNIT_BOX),
        elements,
        text=" ".join(dict.fromkeys(line.text for line in lines)).strip(),
        overlap_count=len(page.visible_text),
        is_translucent=all(
            element.is_translucent for element in elements if element.resource is None or element.kind == "image"
        ),
        is_outside_body=page.is_outside_body(elements),
        is_outermost=page.is_outermost(elements),
        is_underlay=elements[0].index + elements[-1].index < len(page.elements) - 1,
        is_isolated=page.is_isolated(elements),
        link_indices=find_links(page, elements),
    )


def _quantize_box(box: Box) -> tuple[int, ...]:
    return tuple(round(edge * POSITION_GRID_SIZE) for edge in box)
