"""Decides which shapes are watermarks. A single sign is never enough for removal by default."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, intersect_boxes, union_boxes
from fewrnet.office.images import read_thumbnail
from fewrnet.office.package import Package
from fewrnet.office.shapes import Shape

logger = logging.getLogger(__name__)

PRODUCER_NAME = re.compile(r"PowerPlusWaterMarkObject|WordPictureWatermark", re.IGNORECASE)
DESCRIPTIVE_NAME = re.compile(r"watermark|wasserzeichen|filigran|marca de agua|水印", re.IGNORECASE)
PAGE_CENTER: Box = (0.4, 0.35, 0.6, 0.65)
DIAGONAL_DEGREES = 12, 78
PALE_GRAY_LEVELS = 0.6, 0.95
MAX_TRANSLUCENT_OPACITY = 0.75
MAX_TEXT_LENGTH = 200
MIN_LARGE_FONT_POINTS = 32
MIN_TILE_COUNT = 6
MIN_REPEATED_PAGE_FRACTION = 0.6
MIN_IMAGE_AREA_FRACTION = 0.04
MIN_BACKDROP_AREA_FRACTION = 0.85
MIN_PALE_LEVEL = 110  # Of 255, for all but DARK_OUTLIER_PERCENT of a pale image.
DARK_OUTLIER_PERCENT = 0.2
MIN_BLANK_LEVEL = 245
MIN_BLANK_FRACTION = 0.4


@dataclass(frozen=True, eq=False)
class Candidate:
    """The copies of one text or picture in a document, and how likely they are to be a watermark.

    Attributes:
        key: The same for the same candidate in every run.
        shapes: The copies, on any pages.
        confidence: From 0 to 1. It is 0 for ordinary content, which the user can still select.
        rule_name: The rule that gave `confidence`.
    """

    key: str
    shapes: Sequence[Shape]
    confidence: float
    rule_name: str


def classify_shapes(package: Package, shapes: Sequence[Shape], page_count: int) -> list[Candidate]:
    """Group the floating shapes that look the same, and classify each group."""
    groups = defaultdict(list)
    for shape in shapes:
        if shape.is_floating:
            groups[_get_group_key(shape)].append(shape)
    candidates = []
    for key, group in groups.items():
        shown_pages = {number for shape in group for number in shape.page_numbers}
        is_repeated = group[0].is_in_template or len(shown_pages) >= max(2, MIN_REPEATED_PAGE_FRACTION * page_count)
        if group[0].appearance.text:
            confidence, rule_name = _classify_text(group, is_repeated)
        else:
            confidence, rule_name = _classify_image(package, group[0], is_repeated)
        if confidence:
            logger.info("%s: rule %s gives confidence %.2f", group[0].part_name, rule_name, confidence)
        candidates.append(Candidate(key, group, confidence, rule_name))
    return candidates


def _get_group_key(shape: Shape) -> str:
    """Return a key that separates a watermark from content with the same text or image, such as a small logo."""
    appearance, (left, top, right, bottom) = shape.appearance, shape.box
    values = (
        appearance.text or appearance.image_part,
        f"{appearance.opacity:.2f} {appearance.gray_level} {appearance.font_size} {appearance.is_washed_out}",
        f"{shape.rotation:.0f} {right - left:.2f} {bottom - top:.2f} {shape.is_in_template}",
    )
    return " ".join(map(str, values))


def _classify_text(shapes: Sequence[Shape], is_repeated: bool) -> tuple[float, str]:
    shape, appearance = shapes[0], shapes[0].appearance
    is_diagonal = DIAGONAL_DEGREES[0] <= shape.rotation % 90 <= DIAGONAL_DEGREES[1]
    is_translucent = 0 < appearance.opacity <= MAX_TRANSLUCENT_OPACITY
    is_faint = is_translucent or PALE_GRAY_LEVELS[0] <= (appearance.gray_level or 0) <= PALE_GRAY_LEVELS[1]
    is_large = appearance.font_size >= MIN_LARGE_FONT_POINTS and len(appearance.text) <= MAX_TEXT_LENGTH
    is_centered = _overlaps_center(union_boxes(copy.box for copy in shapes))
    is_tiled = len({copy.box for copy in shapes if copy.part_name == shape.part_name}) >= MIN_TILE_COUNT
    is_prominent = is_centered and (is_large or is_tiled)
    is_named = bool(DESCRIPTIVE_NAME.search(shape.name))
    rules = [
        (PRODUCER_NAME.match(shape.name) and (shape.is_in_template or is_diagonal or is_faint), 0.99, "producer_name"),
        (is_diagonal and is_faint and (is_prominent or is_repeated), 0.95, "diagonal_faint_text"),
        (is_named and is_centered and (is_diagonal or is_faint), 0.95, "named_text"),
        (is_prominent and is_repeated and is_translucent, 0.9, "repeated_translucent_text"),
        (is_prominent and is_repeated and is_diagonal, 0.85, "repeated_diagonal_text"),
        (is_large and (is_diagonal or is_translucent or (is_faint and is_repeated)), 0.6, "large_text"),
        (is_named or (is_diagonal and is_faint), 0.55, "weak_text_signs"),
    ]
    return next(((confidence, name) for applies, confidence, name in rules if applies), (0, "content"))


def _classify_image(package: Package, shape: Shape, is_repeated: bool) -> tuple[float, str]:
    appearance, area = shape.appearance, compute_box_area(intersect_boxes(shape.box, UNIT_BOX))
    is_faded = appearance.is_washed_out or 0 < appearance.opacity <= MAX_TRANSLUCENT_OPACITY
    is_prominent = area >= MIN_IMAGE_AREA_FRACTION and _overlaps_center(shape.box)
    is_backdrop = area >= MIN_BACKDROP_AREA_FRACTION  # Templates often put a faded photo behind a whole slide.
    is_named = bool(DESCRIPTIVE_NAME.search(shape.name))
    # Word's picture watermark and Excel's header picture also hold letterheads, which are not pale.
    is_designated = is_named or (shape.is_sheet_setup and area >= MIN_IMAGE_AREA_FRACTION)
    is_pale = not is_faded and (is_designated or (is_prominent and is_repeated)) and _is_pale_image(package, shape)
    rules = [
        (is_designated and (is_faded or is_pale), 0.95, "designated_pale_picture"),
        (is_prominent and is_repeated and is_faded and not is_backdrop, 0.9, "repeated_faded_picture"),
        (is_prominent and (is_faded or is_pale), 0.6, "faded_picture"),
        (is_named or (is_designated and is_prominent), 0.55, "designated_picture"),
    ]
    return next(((confidence, name) for applies, confidence, name in rules if applies), (0, "content"))


def _overlaps_center(box: Box) -> bool:
    return compute_box_area(intersect_boxes(box, PAGE_CENTER)) > 0


def _is_pale_image(package: Package, shape: Shape) -> bool:
    """Return whether the image is light artwork on a blank background."""
    assert shape.appearance.image_part
    if (thumbnail := read_thumbnail(package, shape.appearance.image_part)) is None:
        return False
    levels = thumbnail.mean(2)
    is_light = np.percentile(levels, DARK_OUTLIER_PERCENT) >= MIN_PALE_LEVEL
    return bool(is_light and (levels >= MIN_BLANK_LEVEL).mean() >= MIN_BLANK_FRACTION)
