"""Project the network's prediction onto the images that the estimated ink could have turned into the marked one."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask, compute_change_mask, gather_pixels, scatter_pixels
from fewrnet.removal.background import PageBackground
from fewrnet.removal.refinement.blend import LEVEL, MAX_ALPHA, compute_distance, compute_tolerance, dot_pixels
from fewrnet.removal.refinement.estimation import (
    MAX_BACKGROUND_DISTANCE,
    MIN_CHANGE,
    MIN_FOREGROUND_DISTANCE,
    NOISE_FLOOR,
    InkEstimate,
)

SUPPORT_WINDOW_PX = 15
# The interior weight rises from 0 to 1 as the minimum coverage around a pixel rises over this range.
INTERIOR_RAMP_START = 0.3
INTERIOR_RAMP_END = 0.5
MIN_FULL_COVERAGE_FRACTION = 0.55  # An ink that explains this much of a mark is assumed to cover its interior fully.
MAX_UNEVEN_COVERAGE = 1.4  # Relative to the ink's typical coverage.
OTHER_INK_CHANNEL_SPREAD = 25 * LEVEL
MAX_STROKE_WIDTH_PX = 7  # A wider gray area may be the mark's shadow or a second layer.
# Fractions of a stroke's contrast.
MAX_GRAY_SATURATION = 0.15
MIN_KEPT_CONTRAST = 0.85


@dataclass(frozen=True)
class _ChangedPixels:
    """The pixels that the network changed, as a sparse list."""

    shape: tuple[int, ...]
    indices: np.ndarray
    marked: np.ndarray
    prediction: np.ndarray

    @classmethod
    def from_images(cls, marked: ImageArray, prediction: ImageArray, mask: Mask) -> _ChangedPixels:
        indices = np.flatnonzero(compute_change_mask(marked, prediction) & mask)
        return cls(mask.shape, indices, gather_pixels(marked, indices), gather_pixels(prediction, indices))

    @cached_property
    def magnitude(self) -> np.ndarray:
        return compute_distance(self.prediction, self.marked)

    def to_dense(self, values: np.ndarray, fill_value: float = 0) -> np.ndarray:
        plane = np.full(self.shape, fill_value, np.float32)
        plane.ravel()[self.indices] = values
        return plane

    def compute_local_mean(self, values: np.ndarray, size: int, fill_value: float = 0) -> np.ndarray:
        return cv2.blur(self.to_dense(values, fill_value), (size, size))


def invert_ink(
    marked: ImageArray,
    prediction: ImageArray,
    mask: Mask,
    ink: InkEstimate,
    background: PageBackground,
    is_only_ink: bool,
) -> ImageArray:
    """Move `prediction` toward the inverse of the ink's blend, where that blend fits locally.

    Args:
        marked: A crop of the page with the mark.
        prediction: The same crop of the network's output.
        mask: The pixels to refine. Of these, only those that the network changed are changed again.
        ink: The ink to invert.
        background: The page's background.
        is_only_ink: Whether the mark has no other ink, so that a change of another hue is an error.

    Returns:
        The refined crop.
    """
    changed = _ChangedPixels.from_images(marked, prediction, mask)
    indices, predicted = changed.indices, changed.prediction
    inverted = np.clip(ink.blend.invert_blend(changed.marked), 0, 1)
    coverage, interior_weight = _estimate_coverage(changed, inverted, ink)
    if ink.has_sharp_chroma:
        projected = _project_by_hue(changed, ink, coverage)
    else:
        projected = changed.marked + coverage * (inverted - changed.marked)

    # The network is reliable on the local background. A disagreement there means a different or uneven ink.
    is_background = compute_distance(predicted, ink.local_background) < MAX_BACKGROUND_DISTANCE
    tolerance = compute_tolerance(changed.magnitude)
    is_outlier = is_background & (
        (compute_distance(projected, predicted) > tolerance)
        | ((interior_weight > 0.5) & (compute_distance(inverted, predicted) > tolerance))
    )
    support_density, outlier_density = (
        changed.compute_local_mean(flags, SUPPORT_WINDOW_PX).take(indices)
        for flags in (is_background & (changed.magnitude > MIN_CHANGE), is_outlier)
    )
    weight = np.clip(1.2 - 3 * outlier_density / (support_density + 0.02), 0, 1) * ~is_outlier

    is_fully_covered = ink.is_uniform and ink.explained_fraction > MIN_FULL_COVERAGE_FRACTION
    correction = projected + interior_weight * is_fully_covered * (inverted - projected) - predicted
    if not is_only_ink:
        weight /= 1 + (np.ptp(correction, axis=0) / OTHER_INK_CHANNEL_SPREAD) ** 4
    if ink.is_colored and not ink.has_sharp_chroma:
        weight *= interior_weight / 2
    if background.is_flat:
        weight *= compute_distance(predicted, background.color[..., 0]) > LEVEL / 2
    else:  # A scan blurs the mark's edges, and treating them as fully covered would leave a pale outline.
        deviation = compute_distance(correction, coverage * ink.residual) / (2.5 * ink.noise_level + NOISE_FLOOR)
        weight /= 1 + is_background * deviation**4
    result = predicted + weight * correction
    if ink.has_sharp_chroma:
        result += _find_erased_strokes(changed, inverted, result, ink) * interior_weight * (inverted - result)
    return scatter_pixels(result, indices, prediction)


def _find_erased_strokes(
    changed: _ChangedPixels, inverted: np.ndarray, result: np.ndarray, ink: InkEstimate
) -> np.ndarray:
    """Flag thin strokes that are gray after inverting a colored ink, but are missing from `result`."""
    darkening = ink.local_background - inverted
    contrast = np.abs(darkening.mean(0))
    kernel = np.ones((MAX_STROKE_WIDTH_PX, MAX_STROKE_WIDTH_PX), np.uint8)
    stroke_contrast = cv2.morphologyEx(changed.to_dense(contrast), cv2.MORPH_TOPHAT, kernel).take(changed.indices)
    is_gray = np.ptp(darkening, axis=0) < MAX_GRAY_SATURATION * contrast
    is_erased = compute_distance(result, ink.local_background) < MIN_KEPT_CONTRAST * contrast
    return np.asarray(is_gray & (stroke_contrast > MIN_FOREGROUND_DISTANCE / 2) & is_erased)


def find_other_inks(marked: ImageArray, prediction: ImageArray, mask: Mask, ink: InkEstimate) -> Mask:
    """Return the part of `mask` where no coverage of `ink` explains most of the network's change to the background."""
    changed = _ChangedPixels.from_images(marked, prediction, mask)
    change, color_delta = changed.prediction - changed.marked, ink.blend.compute_color_delta(changed.prediction)
    coverage = np.clip(dot_pixels(change, color_delta) / (dot_pixels(color_delta, color_delta) + 1e-5), 0, 1.1)
    is_background = compute_distance(changed.prediction, ink.local_background) < MAX_BACKGROUND_DISTANCE
    is_unexplained = compute_distance(change, coverage * color_delta) > 3 * LEVEL + 0.12 * changed.magnitude
    votes = (is_background & (changed.magnitude > NOISE_FLOOR)) * (is_unexplained - 0.5)
    return np.asarray(mask & (changed.compute_local_mean(votes, 9) > 1e-3))


def _estimate_coverage(
    changed: _ChangedPixels, inverted: np.ndarray, ink: InkEstimate
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction of the full change that the network applied to each pixel, and its interior weight."""
    full_change = inverted - changed.marked
    weight = dot_pixels(full_change, full_change) + 1e-4  # Where the ink is barely visible, the neighbors decide.
    coverage = np.clip(dot_pixels(changed.prediction - changed.marked, full_change) / weight, 0, 1)
    unchanged_weight = float(np.square(ink.blend.compute_color_delta(ink.local_background)).sum()) / 20 + 1e-4
    smoothed = changed.compute_local_mean(coverage * weight, 3) / changed.compute_local_mean(
        weight, 3, unchanged_weight
    )
    local_min = cv2.erode(smoothed, np.ones((3, 3), np.uint8)).take(changed.indices)
    return coverage, np.clip((local_min - INTERIOR_RAMP_START) / (INTERIOR_RAMP_END - INTERIOR_RAMP_START), 0, 1)


def _project_by_hue(changed: _ChangedPixels, ink: InkEstimate, change_fraction: np.ndarray) -> np.ndarray:
    blend = ink.blend
    max_coverage = 1 if ink.is_uniform else min(MAX_UNEVEN_COVERAGE, MAX_ALPHA / max(float(blend.alpha.max()), LEVEL))
    initial_coverage = change_fraction / (1 - blend.alpha.max() * (1 - change_fraction))
    coverage = blend.estimate_coverage(changed.marked, changed.prediction, initial_coverage, max_coverage)
    return np.asarray(np.clip(blend.invert_blend(changed.marked, coverage), 0, 1))
