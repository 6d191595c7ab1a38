"""Measure a removal from its pixels alone, for the failures that the detector does not respond to."""

import math

import cv2
import numpy as np

from fewrnet.imageops import LUMA_WEIGHTS, ImageArray, Mask, dilate_mask, resize_image, to_planar
from fewrnet.removal.background import PageBackground

MAX_STRONG_INK_LUMA = 0.42
MIN_STRONG_INK_FRACTION = 0.2  # Of the removed pixels.
MAX_ANALYSIS_AREA_PX = 700**2
MIN_REMOVED_PIXEL_COUNT = 30
MIN_INK_CHANGE = 0.15  # A fainter mark's remnants resemble the paper's texture.
MIN_COLOR_COSINE = 0.985  # Between a pixel's absorption and the removed ink's, for the two to be one ink.
INK_STRENGTH_RANGE = 0.35, 1.4  # Relative to the removed ink's 90th percentile.


def measure_remaining_ink(image: ImageArray, result: ImageArray, mask: Mask, background: PageBackground) -> float:
    """Return the fraction of a mark's area that still has the removed ink's color in `result`.

    The amount of that color in the surrounding page is subtracted, so that text of the same color does not count.

    Args:
        image: The page before the removal.
        result: The page after it.
        mask: The mark's area. It covers the whole page, at any resolution.
        background: The page's background.

    Returns:
        A value from 0 to 1. It is 0 if too few pixels changed to estimate the ink's color.
    """
    surroundings = dilate_mask(mask, round(0.08 * mask.size**0.5) | 1)
    left, top, width, height = cv2.boundingRect(surroundings.view(np.uint8))
    y_scale, x_scale = image.shape[0] / mask.shape[0], image.shape[1] / mask.shape[1]
    rows = slice(int(top * y_scale), math.ceil((top + height) * y_scale))
    columns = slice(int(left * x_scale), math.ceil((left + width) * x_scale))
    scale = min(1, math.sqrt(MAX_ANALYSIS_AREA_PX / (width * x_scale * height * y_scale)))
    size = math.ceil(width * x_scale * scale), math.ceil(height * y_scale * scale)
    before, after = (
        1 - background.normalize(to_planar(resize_image(np.ascontiguousarray(pixels[rows, columns]), *size)))
        for pixels in (image, result)
    )
    inside, ring = (
        cv2.resize(area[top : top + height, left : left + width].astype(np.uint8), size) > 0
        for area in (mask, surroundings & ~mask)
    )
    change = (before - after).max(0)
    removed = inside & (change > MIN_INK_CHANGE)
    if removed.sum() < MIN_REMOVED_PIXEL_COUNT:
        return 0
    return _compute_ink_ratio(before, after, removed, inside, ring)


def has_strong_ink(image: ImageArray, result: ImageArray) -> bool:
    """Return whether much of the ink that was removed from `image` is dark enough to hide gray or thin text."""
    before, after = (np.einsum("c,chw->hw", LUMA_WEIGHTS, to_planar(pixels)) for pixels in (image, result))
    removed_luma = before[after - before > MIN_INK_CHANGE]
    return bool((removed_luma < MAX_STRONG_INK_LUMA).sum() > MIN_STRONG_INK_FRACTION * len(removed_luma))


def _compute_ink_ratio(before: np.ndarray, after: np.ndarray, removed: Mask, inside: Mask, ring: Mask) -> float:
    ink = before[:, removed] - after[:, removed]
    direction = ink.mean(1) / np.linalg.norm(ink.mean(1))
    min_strength, max_strength = np.multiply(INK_STRENGTH_RANGE, np.percentile(direction @ ink, 90))

    def find_ink(absorption: np.ndarray) -> Mask:
        strength = np.einsum("c,chw->hw", direction, absorption)
        has_color = strength > MIN_COLOR_COSINE * np.sqrt(np.square(absorption).sum(0))
        return np.asarray(has_color & (strength > min_strength) & (strength < max_strength))

    remaining_ink = find_ink(after)
    page_density = remaining_ink[ring].sum() / max(ring.sum(), 1)
    excess_after = max(remaining_ink[inside].mean() - page_density, 0)
    return float(excess_after / (excess_after + removed[inside].mean()))
