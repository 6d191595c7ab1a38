"""Detect and invert the translucent white fill inside a logo, which on white paper shows only as faded content."""

import cv2
import numpy as np

from fewrnet.imageops import (
    ImageArray,
    Mask,
    compute_change_mask,
    dilate_mask,
    erode_mask,
    gather_pixels,
    scatter_pixels,
)
from fewrnet.removal.refinement.blend import LEVEL, BlendModel, compute_distance
from fewrnet.removal.refinement.estimation import (
    MAX_BACKGROUND_DISTANCE,
    MIN_FOREGROUND_DISTANCE,
    MIN_SAMPLE_COUNT,
    InkEstimate,
)
from fewrnet.removal.refinement.inversion import MAX_STROKE_WIDTH_PX
from fewrnet.removal.refinement.opacity import find_stroke_color

MIN_FILL_ALPHA = 0.25  # A lower alpha cannot be distinguished from slightly lighter content.
MIN_VISIBLE_CHANGE = 12 * LEVEL
MAX_GRAY_CHANNEL_SPREAD = 30 * LEVEL
MIN_INVERTED_VALUE = -0.15  # Content that is darker than this after inversion was not under a fill.
MAX_OUT_OF_RANGE_FRACTION = 0.02  # Of the foreground pixels in the holes.
BOUNDARY_WINDOW_PX = 15
MAX_CONTRAST_MISMATCH = 0.3  # As a fraction of the contrast that the fill would remove.


def find_white_fill(marked: ImageArray, prediction: ImageArray, mask: Mask, ink: InkEstimate) -> Mask | None:
    """Return the holes in a mark if their content is faded as by white at the ink's alpha, and None otherwise."""
    blend, white = ink.blend, BlendModel(ink.blend.alpha, ink.blend.alpha)
    if not ink.has_sharp_chroma or blend.is_multiply or blend.alpha.max() < MIN_FILL_ALPHA:
        return None
    ink_mask = _find_visible_ink(marked, prediction, mask)
    count, labels = cv2.connectedComponents(np.pad(~ink_mask, 1, constant_values=True).view(np.uint8), connectivity=4)
    labels = np.array(labels[1:-1, 1:-1], np.int32)  # Label 0 is the mark, and label 1 is its exterior.
    indices = np.flatnonzero(labels > 1)
    content, pixel_labels = white.invert_blend(gather_pixels(marked, indices)), labels.take(indices)
    distance = compute_distance(content, ink.local_background)
    foreground_count = np.count_nonzero(distance > MIN_FOREGROUND_DISTANCE)
    if np.count_nonzero(content.max(0) < MIN_INVERTED_VALUE) >= MAX_OUT_OF_RANGE_FRACTION * foreground_count:
        return None
    background_counts = np.bincount(pixel_labels, distance < MAX_BACKGROUND_DISTANCE, count)
    holes = (background_counts > np.bincount(pixel_labels, None, count) / 5).take(labels)
    fill_contrast, ink_contrast = (
        _measure_contrast(model.invert_blend(gather_pixels(marked, np.flatnonzero(band))), ink.local_background)
        for model, band in (
            (white, holes & dilate_mask(ink_mask, BOUNDARY_WINDOW_PX)),
            (blend, dilate_mask(holes, BOUNDARY_WINDOW_PX) & erode_mask(ink_mask, 3)),
        )
    )
    if not fill_contrast or not ink_contrast:
        return None
    max_mismatch = MAX_CONTRAST_MISMATCH * -np.log(1 - blend.alpha.max())
    return holes if abs(np.log(fill_contrast / ink_contrast)) < max_mismatch else None


def remove_white_fill(marked: ImageArray, restored: ImageArray, holes: Mask, ink: InkEstimate) -> ImageArray:
    """Return `restored` with the fill inverted in `holes`, and on the content at their boundary."""
    alpha, premultiplied_color = ink.blend
    white, hole_indices, is_foreground = BlendModel(alpha, alpha), np.flatnonzero(holes), np.zeros_like(holes)
    distance = compute_distance(white.invert_blend(gather_pixels(marked, hole_indices)), ink.local_background)
    is_foreground.ravel()[hole_indices] = distance > MIN_FOREGROUND_DISTANCE
    is_interior = erode_mask(holes, 5)
    indices = np.flatnonzero(dilate_mask(is_foreground, 5) | is_interior)
    # After the fill is inverted, the colored ink is an additive tint, and a pixel's hue gives its coverage.
    tinted, tint = white.invert_blend(gather_pixels(marked, indices)), (premultiplied_color - alpha) / (1 - alpha)
    hue = tint - tint.mean()
    content = tinted - tint * np.clip((hue * (tinted - ink.local_background)).sum(0) / np.square(hue).sum(), 0, 1)
    is_explained = np.ptp(content - ink.local_background, axis=0) < MAX_GRAY_CHANNEL_SPREAD
    boundary = np.where(is_explained, content, gather_pixels(restored, indices))
    return scatter_pixels(np.where(is_interior.take(indices), tinted, boundary), indices, restored)


def _find_visible_ink(marked: ImageArray, prediction: ImageArray, mask: Mask) -> Mask:
    """Return where the network removed a color or a wide gray area. A thin gray area is faded content."""
    indices = np.flatnonzero(compute_change_mask(marked, prediction) & mask)
    is_colored, is_lightened = np.zeros_like(mask), np.zeros_like(mask)
    change = gather_pixels(prediction, indices) - gather_pixels(marked, indices)
    is_colored.ravel()[indices] = np.ptp(change, axis=0) > MIN_VISIBLE_CHANGE
    is_lightened.ravel()[indices] = change.max(0) > MIN_VISIBLE_CHANGE
    wide_gray = dilate_mask(erode_mask(is_lightened & ~is_colored, MAX_STROKE_WIDTH_PX), MAX_STROKE_WIDTH_PX)
    return np.asarray(is_colored | wide_gray)


def _measure_contrast(pixels: np.ndarray, background: np.ndarray) -> float | None:
    """Return the contrast of the darkest strokes, or None if there are too few foreground pixels."""
    foreground = pixels[:, (background - pixels).min(0) > MIN_FOREGROUND_DISTANCE]
    if foreground.shape[1] < MIN_SAMPLE_COUNT:
        return None
    return float((background - find_stroke_color(foreground, foreground - background)).mean())
