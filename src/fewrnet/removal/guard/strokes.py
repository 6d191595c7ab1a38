"""Keep the strokes that color cannot separate from a stamp, such as a blue signature under a blue seal.

Reference strokes show that content of the stamp's hue exists, and how dark it is. Seeds are its traces under the stamp:
what the network kept of it, and double density. Every stroke near a seed is kept if it is dark enough to be content.
A pen stroke that equals the stamp in density too is found where it crosses the stamp's outline.
"""

import logging
from typing import NamedTuple

import cv2
import numpy as np

from fewrnet.imageops import LUMA_WEIGHTS, ImageArray, Mask, gather_pixels, scatter_pixels
from fewrnet.removal.guard.erasure import MIN_STROKE_CONTRAST_LEVELS, Erasure, compute_chromaticity, compute_luma
from fewrnet.removal.guard.inks import CLUSTER_RADIUS, Ink
from fewrnet.removal.guard.outline import find_crossing_zone
from fewrnet.removal.guard.pen import find_pen_pixels

logger = logging.getLogger(__name__)

MAX_GRAY_SATURATION = 0.12
# The semi-axes of the ellipse of chromaticities that have an ink's hue, as fractions of its saturation.
SATURATION_TOLERANCE = 0.45
HUE_ANGLE_TOLERANCE = 0.28
# Hue distances are in multiples of those tolerances. Gray is at 2.2 from any colored ink.
MAX_SEED_HUE_DISTANCE = 1.2
MAX_STROKE_HUE_DISTANCE = 1.5
MIN_OTHER_HUE_DISTANCE = 1.7
MIN_REFERENCE_DENSITY_RATIO = 1.15  # To the ink's maximum, for a reference stroke inside the mask.
MIN_REFERENCE_LENGTH_PX = 14
MIN_RULE_LENGTH_PX = 41
MIN_REFERENCE_AREA_PX = 40
MIN_REFERENCE_AREA_FRACTION = 0.007  # Of the erased area.
DENSITY_MARGIN_LEVELS = 12
MIN_OUTLINE_INK_RATIO = 0.3
MAX_UNGUARDED_FRACTION = 0.1  # Of the erased area.
MIN_PEAK_RATIO = 0.85  # Of a stroke's contrast to that of the fainter reference strokes, to be kept in full.
# These two are fractions of that minimum contrast.
PEAK_RAMP_START = 0.8
MIN_TRACE_RATIO = 0.25
MIN_SEED_COUNT = 5  # In a window of SEED_WINDOW_PX.
SEED_WINDOW_PX = 9
ZONE_SHAPE_GLYPHS = 1.4, 2.5  # The height and width of the zone around a seed.
MIN_GLYPH_SIZE_PX = 6
MAX_GLYPH_SIZE_PX = 40
DEFAULT_GLYPH_SIZE_PX = 14


class _StrokeMaps(NamedTuple):
    """Maps with the shape of an `Erasure`. Contrasts are in 8-bit levels."""

    peak: np.ndarray  # The contrast at the center of the stroke that a pixel belongs to.
    max_ink: np.ndarray  # The most contrast that the ink alone can have on the local background.
    hue_distance: np.ndarray  # Of the marked pixels from the ink.
    other_contrast: np.ndarray  # Of nearby content in another hue that the network kept.


def restore_strokes(erasure: Erasure, ink: Ink, image: ImageArray) -> ImageArray:
    """Return `image`, a crop like `erasure.restored`, with the input pixels wherever `ink` may hide its own hue."""
    chromaticity, kernel = compute_chromaticity(ink.color_delta), np.ones((3, 3), np.uint8)
    max_ink = 255 * ink.max_coverage * (LUMA_WEIGHTS @ ink.color_delta).item()
    background_luma = max(255 * (LUMA_WEIGHTS @ ink.background).item(), 1)
    is_other_hue = _compute_hue_distance(erasure, erasure.blurred_restored, chromaticity) > MIN_OTHER_HUE_DISTANCE
    maps = _StrokeMaps(
        cv2.dilate(erasure.contrast, kernel),
        compute_luma(erasure.local_background) * np.float32(max_ink / background_luma),
        _compute_hue_distance(erasure, erasure.blurred_marked, chromaticity),
        cv2.dilate(erasure.kept_contrast * is_other_hue, kernel, iterations=2),
    )
    is_stroke_body = erasure.contrast > 0.45 * maps.peak
    is_stroke = is_stroke_body & (maps.hue_distance < MAX_STROKE_HUE_DISTANCE)
    is_gray = bool(np.hypot(*chromaticity) < MAX_GRAY_SATURATION)
    weights = _weigh_strokes(erasure, maps, is_stroke, max_ink, is_gray)
    is_erased = erasure.mask & (erasure.erased_luma > MIN_OUTLINE_INK_RATIO * max_ink)
    if (zone := find_crossing_zone(is_erased, is_stroke)) is not None:
        weights[zone & is_stroke] = 1
    # The pen rule is coarser, so it applies only where the rules above found almost nothing to keep.
    is_unguarded = np.count_nonzero(weights) < MAX_UNGUARDED_FRACTION * np.count_nonzero(is_erased)
    if erasure.is_stamp and is_unguarded and not is_gray:
        weights[is_stroke_body & find_pen_pixels(erasure, is_erased, chromaticity)] = 1
    weights = cv2.dilate(weights, kernel)
    indices = np.flatnonzero((weights > 0) & erasure.mask)
    logger.info("Keeping %d pixels where content may have the mark's hue", len(indices))
    marked, restored = gather_pixels(erasure.marked, indices), gather_pixels(image, indices)
    return scatter_pixels(restored + weights.take(indices) * (marked - restored), indices, image)


def _weigh_strokes(erasure: Erasure, maps: _StrokeMaps, is_stroke: Mask, max_ink: float, is_gray: bool) -> np.ndarray:
    """Return a float32 weight in [0, 1] for each stroke pixel that is near a seed and dark enough to be content."""
    is_reference = _find_reference_strokes(erasure, maps, is_gray)
    if np.count_nonzero(is_reference) < max(MIN_REFERENCE_AREA_PX, MIN_REFERENCE_AREA_FRACTION * len(erasure.indices)):
        return np.zeros(is_stroke.shape, np.float32)
    faint_peak, median_peak = np.percentile(maps.peak[is_reference], (20, 50)).tolist()
    min_peak = min(MIN_PEAK_RATIO * faint_peak, max_ink)
    if is_gray and faint_peak > MIN_REFERENCE_DENSITY_RATIO * max_ink:
        # The network separates black text from a lighter gray mark well, so only evident damage counts.
        is_seed = erasure.erased_luma > maps.max_ink + DENSITY_MARGIN_LEVELS
        min_peak = max(min_peak, MIN_PEAK_RATIO * median_peak)
    else:
        is_seed = _find_seeds(erasure, maps, min_peak)
    weights = np.clip((maps.peak / np.float32(min_peak) - PEAK_RAMP_START) / (1 - PEAK_RAMP_START), 0, 1)
    return np.asarray(weights * (is_stroke & _find_text_zone(erasure, is_stroke & is_seed, is_reference)))


def _compute_hue_distance(erasure: Erasure, blurred_image: ImageArray, chromaticity: np.ndarray) -> np.ndarray:
    """Return each stroke pixel's distance from `chromaticity`, and infinity between the strokes."""
    x, y = chromaticity[:, 0]
    if (saturation := float(np.hypot(x, y))) < MAX_GRAY_SATURATION:
        scale = np.eye(2) / CLUSTER_RADIUS
    else:
        scale = np.array([[x, y], [-y, x]]) / saturation**2 / [[SATURATION_TOLERANCE], [HUE_ANGLE_TOLERANCE]]
    indices = np.flatnonzero(erasure.contrast > MIN_STROKE_CONTRAST_LEVELS)
    distance = np.full(erasure.contrast.shape, np.inf, np.float32)
    distance.ravel()[indices] = np.hypot(*(scale @ (erasure.measure_stroke_hue(blurred_image, indices) - chromaticity)))
    return distance


def _find_reference_strokes(erasure: Erasure, maps: _StrokeMaps, is_gray: bool) -> Mask:
    """Return the centers of strokes that have the ink's hue and cannot be part of the mark."""
    # Next to a colored logo, a stroke of its hue is more likely an undetected part of it than content.
    is_outside = erasure.is_untouched_stroke & ~erasure.mask & (erasure.is_stamp or is_gray)
    # Inside the mask, a kept stroke may be a remnant of the mark, unless it is darker than the ink.
    is_darker = (maps.peak > MIN_REFERENCE_DENSITY_RATIO * maps.max_ink) & (erasure.kept_contrast > 0.3 * maps.max_ink)
    is_darker &= maps.other_contrast <= 0.7 * maps.max_ink
    is_center = (maps.hue_distance < 1) & (erasure.contrast > 0.6 * maps.peak)
    # Table rules say nothing about the contrast of glyphs.
    for kernel_shape in ((1, MIN_RULE_LENGTH_PX), (MIN_RULE_LENGTH_PX, 1)):
        is_outside &= cv2.morphologyEx(is_center.view(np.uint8), cv2.MORPH_OPEN, np.ones(kernel_shape, np.uint8)) == 0
    # The mark is also darker at the short spots where it crosses a rule or a glyph of another color.
    _, labels, stats, _ = cv2.connectedComponentsWithStats((is_center & is_darker).view(np.uint8))
    is_long = np.maximum(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT]) >= MIN_REFERENCE_LENGTH_PX
    is_darker &= is_long.take(labels.astype(np.intp))
    return np.asarray(is_center & (is_outside | is_darker))


def _find_seeds(erasure: Erasure, maps: _StrokeMaps, min_peak: float) -> Mask:
    """Return the pixels that show content of the ink's hue, with a contrast of at least `min_peak`."""
    is_same_hue, max_contrast = maps.hue_distance < MAX_SEED_HUE_DISTANCE, maps.max_ink + DENSITY_MARGIN_LEVELS
    is_trace = (erasure.kept_contrast > MIN_TRACE_RATIO * min_peak) | (erasure.contrast > max_contrast)
    return np.asarray(is_same_hue & is_trace & (maps.peak >= min_peak) & (maps.other_contrast <= 1.1 * min_peak))


def _find_text_zone(erasure: Erasure, is_seed: Mask, is_reference: Mask) -> Mask:
    """Extend the seeds along their text line, and return the parts that adjacent lines link to a reference stroke."""
    seed_counts = cv2.boxFilter(is_seed.view(np.uint8), -1, (SEED_WINDOW_PX, SEED_WINDOW_PX), normalize=False)
    is_seed = is_seed & (seed_counts >= MIN_SEED_COUNT)
    stats = cv2.connectedComponentsWithStats((erasure.kept_contrast > MIN_STROKE_CONTRAST_LEVELS).view(np.uint8))[2]
    heights = stats[1:, cv2.CC_STAT_HEIGHT]
    heights = heights[(heights >= MIN_GLYPH_SIZE_PX) & (heights <= MAX_GLYPH_SIZE_PX)]
    size = int(np.percentile(heights, 60)) if len(heights) else DEFAULT_GLYPH_SIZE_PX
    kernel_shape = [int(glyph_count * size) | 1 for glyph_count in ZONE_SHAPE_GLYPHS]
    zone = cv2.dilate(is_seed.view(np.uint8), np.ones(kernel_shape, np.uint8))
    count, labels = cv2.connectedComponents(cv2.dilate(zone, np.ones((2 * size + 1, 1), np.uint8)))
    is_linked = np.bincount(labels[is_reference], minlength=count) >= MIN_REFERENCE_AREA_PX / 2
    linked_mask: Mask = is_linked.take(labels.astype(np.intp))
    linked_mask[zone == 0] = False
    return linked_mask
