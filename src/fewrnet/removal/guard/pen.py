"""Find where a pen stroke of a similar hue enters a stamp.

JPEG takes most of the saturation from a thin stroke, so under the stamp, color no longer separates a navy or violet pen
from a blue ink. Outside the stamp, the stroke still shows its hue angle and its contrast.
"""

import cmath
import math

import cv2
import numpy as np

from fewrnet.imageops import Mask, dilate_mask
from fewrnet.removal.guard.erasure import MIN_STROKE_CONTRAST_LEVELS, Erasure

MIN_PEN_SATURATION = 0.045
MAX_HUE_ANGLE_DEGREES = 60
MAX_GAP_PX = 4  # Between a stroke and the erased area.
MIN_STROKE_AREA_PX = 25
MIN_GLYPH_COUNT = 10
MAX_GLYPH_SIZE_FRACTION = 0.3  # Of the stamp's size.
MIN_LENGTH_FRACTION = 0.12  # Of the stamp's size.
ZONE_RADIUS_RATIO = 1.2  # To the length of the stroke outside the stamp.
MAX_ZONE_RADIUS_FRACTION = 0.75  # Of the stamp's size, so that the zones of a stroke that crosses it meet.
MIN_CONTRAST_RATIO = 0.75  # To the median contrast of the stroke outside the stamp.


def find_pen_pixels(erasure: Erasure, is_erased: Mask, chromaticity: np.ndarray) -> Mask:
    """Return the pixels that may continue a pen stroke: those near its end that are as dark as it is.

    Args:
        erasure: The crop around the stamp.
        is_erased: The pixels from which the stamp's ink was removed.
        chromaticity: Of the stamp's ink, with shape (2, 1).
    """
    pen_pixels = np.zeros(is_erased.shape, bool)
    if not is_erased.any():
        return pen_pixels
    hull = cv2.convexHull(cv2.findNonZero(is_erased.view(np.uint8)))
    is_outside = cv2.fillConvexPoly(np.zeros(is_erased.shape, np.uint8), hull, (1,)) == 0
    stamp_size = math.sqrt(cv2.contourArea(hull))
    is_kept = is_outside & (erasure.kept_contrast > MIN_STROKE_CONTRAST_LEVELS)
    # Contrast is measured against the paper, because the local background is darker inside a dense stamp.
    paper_luma = float(np.median(erasure.marked_luma))
    darkest_luma = cv2.erode(erasure.marked_luma, np.ones((3, 3), np.uint8))
    peak_contrast = paper_luma - darkest_luma.astype(np.float32)
    ink_hue = complex(*chromaticity[:, 0])
    text_hue = _measure_text_hue(erasure, is_kept, MAX_GLYPH_SIZE_FRACTION * stamp_size)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dilate_mask(is_kept, 3).view(np.uint8))
    is_adjacent = is_kept & dilate_mask(is_erased, 2 * MAX_GAP_PX + 1)
    for label in set(map(int, labels[is_adjacent])):
        length = int(stats[label, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max())
        if length < MIN_LENGTH_FRACTION * stamp_size:
            continue
        stroke = is_kept & (labels == label)
        hue = _measure_hue(erasure, stroke)
        angle_degrees = math.degrees(cmath.phase(hue / ink_hue))
        if min(abs(hue), abs(hue - text_hue)) > MIN_PEN_SATURATION and abs(angle_degrees) < MAX_HUE_ANGLE_DEGREES:
            distances = cv2.distanceTransform((~stroke).view(np.uint8), cv2.DIST_L2, 3)
            radius = min(ZONE_RADIUS_RATIO * length, MAX_ZONE_RADIUS_FRACTION * stamp_size)
            stroke_contrasts = peak_contrast[stroke]
            min_contrast = MIN_CONTRAST_RATIO * float(np.median(stroke_contrasts))
            pen_pixels |= (distances < radius) & (peak_contrast >= min_contrast)
    return pen_pixels


def _measure_hue(erasure: Erasure, mask: Mask) -> complex:
    """Return the median chromaticity of the untouched strokes in `mask`, or 0 if there are too few."""
    indices = np.flatnonzero(mask & erasure.is_untouched_stroke)
    if len(indices) < MIN_STROKE_AREA_PX:
        return 0
    hues = erasure.measure_stroke_hue(erasure.blurred_marked, indices)
    return complex(*np.median(hues, 1))


def _measure_text_hue(erasure: Erasure, is_kept: Mask, max_glyph_size: float) -> complex:
    """Return the color cast of the printed text, which a scanner can make as blue as a faint pen."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_kept.view(np.uint8))
    is_glyph = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1) < max_glyph_size
    if is_glyph.sum() < MIN_GLYPH_COUNT:
        return 0
    glyph_mask = is_glyph.take(labels.astype(np.intp))
    return _measure_hue(erasure, glyph_mask)
