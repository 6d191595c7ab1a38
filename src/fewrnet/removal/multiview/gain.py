"""Estimate a mark's gain: the fraction of the content's contrast that it transmits, or 1 - alpha."""

from collections.abc import Iterable

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, compute_channel_max, dilate_mask, reduce_channels, subsample_evenly
from fewrnet.removal.multiview.template import flatten_pixels

MAX_INK_COUNT = 6
MAX_SAME_INK_DISTANCE_LEVELS = 14
BLOCKS_PER_SIDE = 9
MIN_GAIN = 0.08
ALPHA_TOLERANCE = 0.035
MIN_SOLID_COVERAGE = 0.8
WORKING_SIZE_PX = 1400


def estimate_gain(
    color_deltas: np.ndarray, strength: np.ndarray, composite: ImageArray, images: Iterable[ImageArray]
) -> np.ndarray:
    """Estimate the gain at each pixel of a mark.

    A mark has a few inks. The gain of each is the ratio of the content's contrast under it to the contrast next to
    the mark. With too few images to measure that, a multiply blend is assumed.

    Args:
        color_deltas: How much the mark darkens `composite`, with one row for each nonzero pixel of `strength`.
        strength: The largest channel of the color delta, as a uint8 map of the page.
        composite: The marked page without its content.
        images: The marked pages with their content.

    Returns:
        Gains in [`MIN_GAIN`, 1], with the shape of `color_deltas`.
    """
    indices = np.flatnonzero(strength)
    marked = flatten_pixels(composite).take(indices, 0).astype(np.float32)
    is_core = strength.ravel()[indices] >= 0.85 * cv2.dilate(strength, np.ones((7, 7), np.uint8)).ravel()[indices]
    inks = _cluster_inks(color_deltas[is_core])
    products, squared_norms = color_deltas @ inks.T, np.square(inks).sum(1)
    coverage = np.clip(products / squared_norms, 0, 1.05)
    errors = coverage**2 * squared_norms - 2 * coverage * products  # Squared, without the term that all inks share.
    labels = np.argmin(errors + 30 * (1 - coverage), 1)
    coverage = coverage[np.arange(len(labels)), labels]
    # The lowest alpha that explains the color delta is that of black ink, or of white ink on a dark page.
    available_range = np.where(color_deltas > 0, marked + color_deltas, 255 - marked - color_deltas)
    min_alpha = np.abs(color_deltas) / np.maximum(available_range, 1)
    zones = -dilate_mask(strength > 0, 3).view(np.int8)
    zones.ravel()[indices] = np.where(coverage > MIN_SOLID_COVERAGE, labels + 1, -1)
    alpha = min_alpha.copy()
    for label, gains in enumerate(_measure_ink_gains(zones, composite, images, len(inks))):
        is_member = labels == label
        if gains is None or not (is_solid := is_member & (coverage > MIN_SOLID_COVERAGE)).any():
            continue
        ink_alpha = (1 - gains) / coverage[is_solid].mean()
        if np.abs(ink_alpha - np.median(min_alpha[is_solid] / coverage[is_solid, None], 0)).max() > ALPHA_TOLERANCE:
            ink_alpha = ink_alpha.mean() if np.ptp(ink_alpha) < 2 * ALPHA_TOLERANCE else ink_alpha
            alpha[is_member] = np.maximum(coverage[is_member, None] * ink_alpha, min_alpha[is_member])
    return np.asarray(np.clip(1 - alpha, MIN_GAIN, 1))


def _cluster_inks(color_deltas: np.ndarray) -> np.ndarray:
    """Return the most common color deltas, one in each row."""
    remaining = subsample_evenly(color_deltas, 2000)
    min_cluster_size, inks = 0.03 * len(remaining), list[np.ndarray]()
    while len(remaining) > min_cluster_size and len(inks) < MAX_INK_COUNT:
        is_near = compute_channel_max(remaining[::8, None] - remaining) < MAX_SAME_INK_DISTANCE_LEVELS
        is_member = is_near[np.argmax(is_near.sum(1))]
        if inks and is_member.sum() < min_cluster_size:
            break
        inks.append(np.median(remaining[is_member], 0))
        remaining = remaining[~is_member]
    return np.array(inks, np.float32) + 1e-3


def _subsample_image(image: np.ndarray, stride: int) -> np.ndarray:
    # OpenCV is several times faster at this than a NumPy copy.
    return cv2.resize(image, None, fx=1 / stride, fy=1 / stride, interpolation=cv2.INTER_NEAREST)


def _measure_ink_gains(
    zones: np.ndarray, composite: ImageArray, images: Iterable[ImageArray], ink_count: int
) -> list[np.ndarray | None]:
    """Return each ink's gain by channel, or None if too few blocks show it.

    In `zones`, 0 is outside the mark, N is under ink N, and -1 is ignored.
    """
    stride, zone_count = max(1, round(zones.size**0.5 / WORKING_SIZE_PX)), ink_count + 1
    zones, composite = _subsample_image(zones, stride), _subsample_image(composite, stride)
    y, x = ((np.arange(size) * BLOCKS_PER_SIDE // size).astype(np.int16) for size in zones.shape)
    bin_map = np.where(zones < 0, -1, (y[:, None] * BLOCKS_PER_SIDE + x) * zone_count + zones).ravel()
    bin_count = BLOCKS_PER_SIDE**2 * zone_count
    ratios: list[list[np.ndarray]] = [[] for _ in range(ink_count)]
    for image in images:
        contrast = flatten_pixels(cv2.absdiff(_subsample_image(image, stride), composite))
        indices = np.flatnonzero((contrast[:, 0] | contrast[:, -1] > 7) & (bin_map >= 0))
        values, bins = contrast.take(indices, 0).astype(np.float32), bin_map.take(indices).astype(np.intp)
        # This emphasizes stroke centers, at any density of content.
        weights = np.square(np.square(reduce_channels(np.add, values) / (64 * values.shape[1])))
        totals = np.bincount(bins, weights, bin_count) + 1e-9
        counts = (totals**2 / (np.bincount(bins, np.square(weights), bin_count) + 1e-9)).reshape(-1, zone_count)
        peaks = np.column_stack([np.bincount(bins, weights * channel, bin_count) / totals for channel in values.T])
        peaks = peaks.reshape(-1, zone_count, values.shape[1])
        for label in range(ink_count):
            is_valid = (counts[:, 0] > 25) & (counts[:, label + 1] > 25) & (peaks[:, 0].min(1) > 25)
            ratios[label] += list(peaks[is_valid, label + 1] / peaks[is_valid, 0])
    return [np.median(ink_ratios, 0) if len(ink_ratios) >= 5 else None for ink_ratios in ratios]
