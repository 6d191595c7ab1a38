"""Put back what was erased in another hue than the mark's inks, or in a greater density than they reach."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from fewrnet.imageops import LUMA_WEIGHTS, ImageArray, gather_pixels, scatter_pixels
from fewrnet.removal.guard.erasure import MIN_STROKE_CONTRAST_LEVELS, Erasure
from fewrnet.removal.guard.inks import Ink, compute_unexplained_luma
from fewrnet.removal.refinement.blend import LEVEL, MAX_ALPHA

HUE_NOISE = 5 * LEVEL
HUE_RAMP_FRACTION = 0.15  # Of the erased luma: unexplained luma beyond the tolerance that is certainly content.
DENSITY_NOISE = 12 * LEVEL
MAX_STROKE_WIDTH_PX = 7  # In a watermark, a wider area of higher density is a second layer of its ink.
SPECK_WINDOW_PX = 11
MAX_SPECK_LEVELS = 6  # The mean contrast in that window, below which put-back pixels are blots of the ink.
TEXT_ZONE_SIZE_PX = 25, 11  # Width and height.
MIN_TEXT_ZONE_STROKE_COUNT = 8  # Of pixels. Fewer can be a remnant of the stamp.
TEXT_ZONE_TOLERANCE_FACTOR = 0.2
MIN_BLOCKED_ALPHA = 0.85
MAX_OPEN_ALPHA = 0.6
MAX_BLOCKED_TRANSMISSION = 0.6  # Includes the partly covered pixels at the edge of the ink.


class _ErasedPixels(NamedTuple):
    """Lists of pixels with shape (3, count)."""

    marked: np.ndarray
    restored: np.ndarray
    blurred_marked: np.ndarray
    blurred_restored: np.ndarray


def restore_unexplained(
    erasure: Erasure, is_explained: np.ndarray, inks: Sequence[Ink], image: ImageArray
) -> ImageArray:
    """Return `image`, a crop like `erasure.restored`, with the erased content that no ink explains.

    A period or a minus sign is too small to shift the blurred hue by much. Under a stamp, pixels next to text therefore
    have a narrower hue tolerance, and are examined even if their flag in `is_explained` is set.
    """
    is_near_text = _find_pixels_near_text(erasure) if erasure.is_stamp else np.zeros(len(erasure.indices), bool)
    is_examined = is_near_text | ~is_explained
    indices, is_near_text = erasure.indices[is_examined], is_near_text[is_examined]
    sources = erasure.marked, erasure.restored, erasure.blurred_marked, erasure.blurred_restored
    pixels = _ErasedPixels(*(gather_pixels(source, indices) for source in sources))
    # The network often errs in hue on a tinted background. Gray content on that background is a second hypothesis.
    gray_pixels = pixels._replace(
        restored=erasure.tint_with_background(pixels.restored, indices),
        blurred_restored=erasure.tint_with_background(pixels.blurred_restored, indices),
    )
    broad_luma = np.zeros(len(indices), np.float32)
    if not erasure.is_stamp:
        kernel = np.ones((MAX_STROKE_WIDTH_PX, MAX_STROKE_WIDTH_PX), np.uint8)
        broad_luma += cv2.morphologyEx(erasure.erased_luma, cv2.MORPH_OPEN, kernel).take(indices) * LEVEL
    tolerance_factors = np.where(is_near_text, np.float32(TEXT_ZONE_TOLERANCE_FACTOR), np.float32(1))
    change, darkening = np.zeros_like(pixels.restored), np.full(len(indices), np.inf, np.float32)
    for ink in inks:
        ink_change = _compute_content_change(pixels, gray_pixels, ink, broad_luma, tolerance_factors)
        ink_darkening = -(LUMA_WEIGHTS @ ink_change)
        change, darkening = (
            np.where(ink_darkening < darkening, ink_change, change),
            np.minimum(ink_darkening, darkening),
        )
    contrast = erasure.kept_contrast.copy()
    contrast.ravel()[indices] = np.clip(contrast.take(indices) + 255 * darkening, 0, 255)
    is_speck = cv2.blur(contrast, (SPECK_WINDOW_PX, SPECK_WINDOW_PX)).take(indices) < MAX_SPECK_LEVELS
    is_content = (darkening > LEVEL) & (is_near_text | ~is_speck)
    return scatter_pixels((pixels.restored + change)[:, is_content], indices[is_content], image)


def _find_pixels_near_text(erasure: Erasure) -> np.ndarray:
    """Flag each of `erasure.indices` that has kept strokes beside it on its text line."""
    is_kept = (erasure.kept_contrast > MIN_STROKE_CONTRAST_LEVELS).view(np.uint8)
    kept_counts = cv2.boxFilter(is_kept, -1, TEXT_ZONE_SIZE_PX, normalize=False)
    counts: np.ndarray = kept_counts.take(erasure.indices)
    return counts >= MIN_TEXT_ZONE_STROKE_COUNT


def _compute_content_change(
    pixels: _ErasedPixels, gray_pixels: _ErasedPixels, ink: Ink, broad_luma: np.ndarray, tolerance_factors: np.ndarray
) -> np.ndarray:
    """Return what to add to the restored pixels so that no more is erased than `ink` explains."""
    evidence, gray_evidence = (
        compute_unexplained_luma(blurred - pixels.blurred_marked, ink.blend.compute_color_delta(blurred))
        for blurred in (pixels.blurred_restored, gray_pixels.blurred_restored)
    )
    prior = np.where(gray_evidence < evidence, gray_pixels.restored, pixels.restored)
    blurred_luma = np.maximum(LUMA_WEIGHTS @ (pixels.blurred_restored - pixels.blurred_marked), LEVEL)
    tolerated_luma = tolerance_factors * (ink.hue_tolerance * blurred_luma + HUE_NOISE)
    excess = np.minimum(evidence, gray_evidence) - tolerated_luma
    hue_weight = np.clip(excess / (HUE_RAMP_FRACTION * blurred_luma), 0, 1)

    removed, ink_delta = prior - pixels.marked, ink.blend.compute_color_delta(prior)
    luma, ink_luma = LUMA_WEIGHTS @ removed, np.maximum(LUMA_WEIGHTS @ ink_delta, LEVEL)
    max_luma = np.maximum(ink.max_coverage * ink_luma, broad_luma)
    density_weight = np.clip((luma - max_luma) / DENSITY_NOISE - 1, 0, 1)

    explained_luma = np.clip(luma - hue_weight * compute_unexplained_luma(removed, ink_delta), 0, max_luma)
    coverage = np.minimum(explained_luma / ink_luma, MAX_ALPHA / max(float(ink.blend.alpha.max()), LEVEL))
    content = np.clip(ink.blend.invert_blend(pixels.marked, coverage), 0, 1)
    return np.asarray(np.maximum(hue_weight, density_weight) * (content - pixels.restored))


def restore_blocked_channels(erasure: Erasure, ink: Ink, image: ImageArray) -> ImageArray:
    """Assume gray content in the channels that a saturated `ink` absorbs completely, and return the new `image`.

    Pure red leaves no information in green and blue. Restoring those to white would turn black text cyan.
    """
    background = np.maximum(ink.background, LEVEL)
    absorption = (ink.color_delta / background)[:, 0]
    if absorption.max() < MIN_BLOCKED_ALPHA or absorption.min() > MAX_OPEN_ALPHA:
        return image
    marked, restored = (gather_pixels(source, erasure.indices) for source in (erasure.marked, image))
    gray = background * (restored / background)[absorption.argmin()]
    is_blocked = (absorption[:, None] >= MIN_BLOCKED_ALPHA) & (marked < MAX_BLOCKED_TRANSMISSION * background)
    return scatter_pixels(np.where(is_blocked, np.minimum(restored, gray), restored), erasure.indices, image)
