"""Finds the words of an OCR layer whose ink was removed from the scan."""

import cv2
import numpy as np

from fewrnet.geometry import to_absolute
from fewrnet.imageops import ImageArray, Mask
from fewrnet.pdf.content.elements import ContentElement
from fewrnet.pdf.geometry import compute_slant, to_contour
from fewrnet.pdf.scans.scan import Scan

MAX_ANALYSIS_SIZE_PX = 1600
PAPER_WINDOW_PX = 31
MIN_CHANGE_LEVELS = 12  # Of 255.
MIN_INK_LEVELS = 40  # Below the local paper level.
MIN_CHANGED_FRACTION = 0.05  # Of a word's outline.
MAX_CHANGED_FRACTION = 0.8  # Of a word's outline.
SECTION_COUNT = 4
MIN_SECTION_FRACTION = 0.02
MAX_INK_FRACTION = 0.02  # Of a word's outline.
MIN_UNCLAIMED_FRACTION = 0.02  # Of a word's outline.
MAX_CROSSING_HEIGHT_RATIO = 0.6
MIN_CROSSING_ANGLE_DEGREES = 10
OUTLINE_MARGIN_PX = 1
MAX_SHORT_WORD_LENGTH = 2  # A period or a dash has almost no ink.


def find_erased_words(scan: Scan, restored: ImageArray) -> tuple[list[ContentElement], bool]:
    """Compare a scan with its restored pixels under each run of its OCR layer.

    A run is erased if ink disappeared along its whole length, and no ink is left apart from that of smaller or
    differently angled runs that cross it.

    Returns:
        The erased runs, and whether any other run lies on changed pixels and so may include text of a mark.
    """
    if not scan.ocr_runs:
        return [], False
    before, after = _to_gray_thumbnail(scan.pixels), _to_gray_thumbnail(restored)
    change_mask = cv2.absdiff(before, after) >= MIN_CHANGE_LEVELS
    kernel = np.ones((PAPER_WINDOW_PX, PAPER_WINDOW_PX), np.uint8)
    ink_mask = cv2.morphologyEx(after, cv2.MORPH_BLACKHAT, kernel) >= MIN_INK_LEVELS
    left, top, right, bottom = to_absolute(scan.frame, scan.page.geometry.box)
    scale = np.array([after.shape[1] / (right - left), after.shape[0] / (bottom - top)])
    runs = [run for run in scan.ocr_runs if run.operator.operands.strip(b" \r\n[]()")]
    polygons = [
        np.clip((to_contour(run.outlines[0]) - (left, top)) * scale, -1e5, 1e5).astype(np.int32) for run in runs
    ]
    heights = np.array([run.text_height for run in runs])
    slants = np.array([compute_slant(run.display_matrix) for run in runs])
    erased_runs, has_uncertain_run = [], False
    for index, (run, polygon) in enumerate(zip(runs, polygons, strict=True)):
        x0, y0 = origin = np.maximum(polygon.min(0), 0)
        x1, y1 = np.maximum(polygon.max(0) + 1, 0)
        if not (changed := change_mask[y0:y1, x0:x1]).any():
            continue
        outline = cv2.fillConvexPoly(np.zeros(changed.shape, np.uint8), polygon - origin, (1,))
        if not (area := cv2.countNonZero(outline)) or changed[outline > 0].mean() < MIN_CHANGED_FRACTION:
            continue
        if not _is_text_shaped((outline > 0) & changed, polygon - origin, area):
            has_uncertain_run = True
            continue
        is_crossing = (heights < MAX_CROSSING_HEIGHT_RATIO * heights[index]) | (
            slants < slants[index] - MIN_CROSSING_ANGLE_DEGREES
        )
        for other_index in np.flatnonzero(is_crossing):
            other_polygon = polygons[other_index] - origin
            cv2.fillConvexPoly(outline, other_polygon, (0,))
            cv2.polylines(outline, [other_polygon], True, (0,), 2 * OUTLINE_MARGIN_PX)
        ink = ink_mask[y0:y1, x0:x1][outline > 0]
        max_ink_fraction = MAX_INK_FRACTION if len(run.text.strip()) > MAX_SHORT_WORD_LENGTH else 0
        if ink.size >= MIN_UNCLAIMED_FRACTION * area and ink.mean() <= max_ink_fraction:
            erased_runs.append(run)
        else:
            has_uncertain_run = True
    return erased_runs, has_uncertain_run


def _is_text_shaped(mask: Mask, polygon: np.ndarray, area: int) -> bool:
    """Return whether `mask` is spread along the baseline of `polygon` like glyphs, and unlike a crossing stroke."""
    baseline = (polygon[1] - polygon[0]).astype(float)
    positions = (np.argwhere(mask)[:, ::-1] - polygon[0]) @ baseline / max(baseline @ baseline, 1)
    counts, _ = np.histogram(positions, SECTION_COUNT, (0, 1))
    return bool(
        counts.min() >= MIN_SECTION_FRACTION * area / SECTION_COUNT and mask.sum() <= MAX_CHANGED_FRACTION * area
    )


def _to_gray_thumbnail(pixels: ImageArray) -> ImageArray:
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    if (scale := MAX_ANALYSIS_SIZE_PX / max(gray.shape)) < 1:
        size = [max(1, round(scale * length)) for length in gray.shape[::-1]]
        gray = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    return gray if gray.dtype == np.uint8 else (gray >> 8).astype(np.uint8)
