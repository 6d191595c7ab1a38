"""Estimate a mark's inks, and how much they vary, from the pixels where it was erased from an empty background."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fewrnet.imageops import LUMA_WEIGHTS, gather_pixels, subsample_evenly
from fewrnet.removal.guard.erasure import CHROMA_WEIGHTS, Erasure, compute_chromaticity
from fewrnet.removal.refinement.blend import LEVEL, BlendModel, dot_pixels
from fewrnet.removal.refinement.opacity import OpacityEstimator

MAX_SAMPLE_COUNT = 3000
MIN_SAMPLE_COUNT = 30
CANDIDATE_COUNT = 48
MAX_CLUSTER_COUNT = 5
MAX_EMPTY_RANGE_LEVELS = 40  # A pixel is on an empty background if its restored neighborhood varies less.
# The fraction of the sample that any ink but the main one must have.
MIN_STAMP_INK_FRACTION = 0.15
MIN_WATERMARK_INK_FRACTION = 0.03
MIN_CONTENT_AREA_RATIO = 0.1  # Of untouched strokes to erased ones, at which their common hue belongs to the content.
MIN_CONTENT_CONTRAST_RATIO = 0.6
MAX_WIDTH_DIFFERENCE = 0.1  # In the unit of `_measure_strokes`.
MAX_LINE_RADIUS_FRACTION = 0.014  # Of the square root of the mark's area.
MIN_HUE_COSINE = 0.94  # 20 degrees.
MAX_STAMP_HUE_TOLERANCE = 0.3
MAX_WATERMARK_HUE_TOLERANCE = 0.6
MAX_EXACT_RESIDUAL = 9 * LEVEL
MAX_COVERAGE_ERROR = 0.35
MIN_VISIBLE_FRACTION = 0.3  # Of an ink's color delta on the background, for its coverage over content to be measurable.
# Distances in chromaticity. Gray is at the origin, and a saturated red at about 0.55.
CLUSTER_RADIUS = 0.1
MIN_CONTENT_DISTANCE = 0.2  # The range of the assumed distance between an ink and the content under it.
MAX_CONTENT_DISTANCE = 0.45


@dataclass(frozen=True)
class Ink:
    """One ink of a mark. Coverage 1 is the typical density at the center of its strokes."""

    blend: BlendModel
    background: np.ndarray  # The color under most of the ink, with shape (3, 1).
    color_delta: np.ndarray  # How much the ink darkens `background` at coverage 1.
    max_coverage: float
    hue_tolerance: float  # The fraction of the ink's own luma that its variation in hue leaves unexplained.


def compute_unexplained_luma(removed: np.ndarray, ink_delta: np.ndarray) -> np.ndarray:
    """Return how much of the luma of `removed` belongs to something with another hue than `ink_delta`.

    Both are color deltas with shape (3, count). The result is exact for gray content under a moderately saturated ink.
    """
    ink_chromaticity = compute_chromaticity(ink_delta)
    saturation = np.maximum(np.hypot(*ink_chromaticity), MIN_CONTENT_DISTANCE)
    residual = CHROMA_WEIGHTS @ removed - ink_chromaticity * (LUMA_WEIGHTS @ removed)
    # JPEG spreads an ink's chroma beyond its strokes, so excess chroma of its own hue is no evidence of content.
    excess = np.maximum((residual * ink_chromaticity).sum(0), 0) / np.square(saturation)
    residual -= excess * ink_chromaticity
    return np.asarray(np.sqrt(np.square(residual).sum(0)) / np.minimum(saturation, MAX_CONTENT_DISTANCE))


def match_erased_pixels(erasure: Erasure, inks: Sequence[Ink]) -> tuple[np.ndarray, np.ndarray]:
    """Flag each of `erasure.indices` whose change is exactly that of an ink, and each that an ink covered fully."""
    restored = gather_pixels(erasure.restored, erasure.indices)
    removed = restored - gather_pixels(erasure.marked, erasure.indices)
    is_explained, is_fully_covered = np.zeros((2, len(erasure.indices)), bool)
    for ink in inks:
        delta = ink.blend.compute_color_delta(restored)
        squared_norm = dot_pixels(delta, delta) + 1e-6
        coverage = dot_pixels(removed, delta) / squared_norm
        squared_residual = dot_pixels(removed, removed) - coverage**2 * squared_norm
        is_explained |= (squared_residual < MAX_EXACT_RESIDUAL**2) & (coverage > 0) & (coverage < ink.max_coverage)
        is_visible = squared_norm > MIN_VISIBLE_FRACTION**2 * np.square(ink.color_delta).sum()
        is_fully_covered |= is_visible & (squared_residual / squared_norm + (coverage - 1) ** 2 < MAX_COVERAGE_ERROR**2)
    return is_explained, is_fully_covered


def estimate_mark_inks(erasure: Erasure, is_compact: bool) -> list[Ink]:
    """Cluster the erased pixels by hue, and return one ink for each cluster that belongs to the mark.

    The most common ink is first. A compact mark of thin strokes has only that hue, because strokes in a second hue
    are far more often a signature than a part of it. The list is empty if too little was erased.
    """
    indices, kernel = subsample_evenly(erasure.indices, 4 * MAX_SAMPLE_COUNT), np.ones((5, 5), np.uint8)
    is_center = erasure.erased_luma.take(indices) >= 0.8 * cv2.dilate(erasure.erased_luma, kernel).take(indices)
    restored_range = cv2.morphologyEx(erasure.marked_luma + erasure.erased_luma, cv2.MORPH_GRADIENT, kernel)
    is_empty = restored_range.take(indices) <= MAX_EMPTY_RANGE_LEVELS
    content_indices, indices = indices[~is_empty], subsample_evenly(indices[is_center & is_empty], MAX_SAMPLE_COUNT)
    if len(indices) < MIN_SAMPLE_COUNT:
        return []
    deltas = _gather_blurred_deltas(erasure, indices)
    chromaticities, strengths = compute_chromaticity(deltas), np.abs(deltas).max(0) + LEVEL
    weights, inks = np.minimum(strengths, np.percentile(strengths, 70)), list[Ink]()
    min_weight = weights.sum() * (MIN_STAMP_INK_FRACTION if erasure.is_stamp else MIN_WATERMARK_INK_FRACTION)
    for _ in range(MAX_CLUSTER_COUNT):
        if np.count_nonzero(weights) < MIN_SAMPLE_COUNT:
            break
        centers = chromaticities[:, subsample_evenly(np.flatnonzero(weights), CANDIDATE_COUNT), None]
        radii = np.maximum(CLUSTER_RADIUS, np.hypot(*centers) / 4)
        distances = np.where(weights > 0, np.hypot(*(chromaticities[:, None] - centers)) / radii, np.inf)
        scores = (distances < 1) @ weights
        if inks and scores.max() < min_weight:
            break
        center, distance = centers[:, scores.argmax()], distances[scores.argmax()]
        members = indices[distance < 1]
        erased_area = len(erasure.indices) * len(members) / len(indices)
        if not inks:
            main_chromaticity, has_one_hue = center, is_compact and _is_line_art(erasure, members)
        is_foreign = has_one_hue and not _has_same_hue_angle(center, main_chromaticity)
        if not inks or not (is_foreign or _is_content_color(erasure, members, center, erased_area)):
            inks.append(_fit_ink(erasure, members, indices[distance < 2], content_indices))
        weights = weights * (distance >= 2)
    return inks


def _is_line_art(erasure: Erasure, indices: np.ndarray) -> bool:
    """Return whether the erased strokes with centers at `indices` are thin for the mark's size, as a stamp's are."""
    is_stroke = erasure.erased_luma > np.median(erasure.erased_luma.take(indices)) / 2
    radii = cv2.distanceTransform(is_stroke.view(np.uint8), cv2.DIST_L2, 3).take(indices)
    return bool(np.median(radii) <= MAX_LINE_RADIUS_FRACTION * np.sqrt(np.count_nonzero(erasure.mask)))


def _has_same_hue_angle(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two chromaticities are both colored, and differ only in saturation."""
    saturations = float(np.linalg.norm(first)), float(np.linalg.norm(second))
    return min(saturations) > CLUSTER_RADIUS and float(np.vdot(first, second)) > MIN_HUE_COSINE * math.prod(saturations)


def _gather_blurred_deltas(erasure: Erasure, indices: np.ndarray) -> np.ndarray:
    background = erasure.tint_with_background(gather_pixels(erasure.blurred_restored, indices), indices)
    return np.asarray(background - gather_pixels(erasure.blurred_marked, indices))


def _is_content_color(erasure: Erasure, indices: np.ndarray, chromaticity: np.ndarray, erased_area: float) -> bool:
    """Check whether untouched strokes near the mark have the hue, width and contrast of the pixels at `indices`."""
    all_indices = np.flatnonzero(erasure.is_untouched_stroke)
    sample = subsample_evenly(all_indices, MAX_SAMPLE_COUNT)
    matches = sample[
        np.hypot(*(erasure.measure_stroke_hue(erasure.blurred_marked, sample) - chromaticity)) < 1.5 * CLUSTER_RADIUS
    ]
    if len(matches) * len(all_indices) <= MIN_CONTENT_AREA_RATIO * erased_area * len(sample):
        return False
    if erasure.is_stamp:  # Unlike a logo, a stamp rarely has a second ink.
        return True
    contrasts = erasure.contrast.take(matches)
    contrast, width = _measure_strokes(erasure, indices)
    content_contrast, content_width = _measure_strokes(erasure, matches[contrasts >= np.median(contrasts)])
    return contrast > MIN_CONTENT_CONTRAST_RATIO * content_contrast and width < content_width + MAX_WIDTH_DIFFERENCE


def _measure_strokes(erasure: Erasure, indices: np.ndarray) -> tuple[float, float]:
    """Return the median contrast at `indices`, and the fraction of it that survives a blur, which grows with width."""
    sources = erasure.local_background, erasure.marked, erasure.blurred_marked
    background, luma, blurred_luma = (LUMA_WEIGHTS @ gather_pixels(source, indices) for source in sources)
    contrast = np.maximum(background - luma, LEVEL)
    return float(np.median(contrast)), float(np.median((background - blurred_luma) / contrast))


def _fit_ink(erasure: Erasure, members: np.ndarray, neighbors: np.ndarray, content_indices: np.ndarray) -> Ink:
    """Fit an ink to a cluster's `members`. `neighbors` have nearly its hue, and `content_indices` lie over content."""
    min_luma = 0.4 * np.percentile(erasure.erased_luma.take(members), 70)  # Excludes the network's faint errors.
    members, neighbors = (indices[erasure.erased_luma.take(indices) > min_luma] for indices in (members, neighbors))
    low, typical, high = np.percentile(erasure.erased_luma.take(members), (35, 60, 85)) * LEVEL
    direction = _gather_blurred_deltas(erasure, members).sum(1, keepdims=True)
    color_delta = direction * np.float32(typical / max((LUMA_WEIGHTS @ direction).item(), LEVEL))
    background = np.median(gather_pixels(erasure.restored, members), 1, keepdims=True)
    if erasure.is_stamp:
        blend = BlendModel.from_color_delta(color_delta, background).get_candidate(0)
    else:
        marked, restored = (gather_pixels(image, content_indices) for image in (erasure.marked, erasure.restored))
        is_content = LUMA_WEIGHTS @ (background - restored) > MAX_EMPTY_RANGE_LEVELS * LEVEL
        blend = OpacityEstimator(
            color_delta, background, marked[:, is_content], restored[:, is_content]
        ).fit_prediction()
    deltas = _gather_blurred_deltas(erasure, neighbors)
    unexplained_fractions = compute_unexplained_luma(deltas, color_delta) / np.maximum(LUMA_WEIGHTS @ deltas, 0.01)
    max_tolerance = MAX_STAMP_HUE_TOLERANCE if erasure.is_stamp else MAX_WATERMARK_HUE_TOLERANCE
    hue_tolerance = min(1.2 * float(np.percentile(unexplained_fractions, 80)), max_tolerance)
    # Erased content inflates the upper tail, so the lower one also bounds the spread.
    max_luma = high + 0.8 * min(high - typical, typical - low)
    return Ink(blend, background, color_delta, float(max_luma / typical), hue_tolerance)
