"""Finish a mark in a user's box by its ink, where that ink clearly differs from the page's print."""

import logging
import math

import cv2
import numpy as np

from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, intersect_boxes
from fewrnet.imageops import (
    ImageArray,
    Mask,
    compute_channel_max,
    compute_difference,
    create_box_mask,
    dilate_mask,
    get_box_region,
)
from fewrnet.removal.color import remove_color, to_rgb
from fewrnet.removal.restoration import Restoration

logger = logging.getLogger(__name__)

SURROUNDING_FRACTION = 0.3  # Of the box's size, on each side.
MAX_CROP_PIXELS = 12_000_000
MIN_INK_CONTRAST = 0.1
MIN_IMPROVEMENT = 0.015
MIN_INK_CHROMA = 0.07
MIN_INK_FRACTION = 0.01  # Of the box.
MIN_BOX_FILL = 0.6  # The mark's bounding box, as a fraction of the user's box. A looser box may contain anything.
MAX_OUTSIDE_RATIO = 0.25  # Of the ink's density around the box to its density inside. More means that it is print.
MAX_CROSSING_FRACTION = 0.02  # Of the ink in the box. With more just outside it, the box cuts through content.
MAX_OTHER_INK_RATIO = 0.5
MAX_UNDETECTED_AREA = 0.15  # Of the image. In a larger box, only the network can tell a mark from content.
MAX_FAILED_REMOVAL = 0.35  # If the network removed no more of the ink than this, it missed the mark.
MIN_FADED_FRACTION = 0.5  # Of a pixel's ink that the network must remove for the rest to count as a remnant.
CROSSING_MARGIN_FRACTION = 0.05  # Of the box's size.


def remove_distinct_ink(marked: ImageArray, restoration: Restoration, box: Box) -> ImageArray:
    """Remove what the network left of a mark that fills `box` and has an ink of its own.

    Args:
        marked: The page with the mark.
        restoration: The network's result, whose protected pixels are not changed.
        box: The user's box, in fractions of the image.

    Returns:
        The page, which differs from `restoration.image` only inside `box`.
    """
    restored = restoration.image
    size = math.sqrt((box[2] - box[0]) * marked.shape[1] * (box[3] - box[1]) * marked.shape[0])
    x_margin, y_margin = (SURROUNDING_FRACTION * size / length for length in marked.shape[1::-1])
    crop_box = intersect_boxes((box[0] - x_margin, box[1] - y_margin, box[2] + x_margin, box[3] + y_margin), UNIT_BOX)
    region = get_box_region(crop_box, marked.shape)
    before, after = np.ascontiguousarray(marked[region]), np.ascontiguousarray(restored[region])
    if math.prod(before.shape[:2]) > MAX_CROP_PIXELS:
        return restored
    inside = create_box_mask(box, marked.shape)[region].copy()
    is_protected = restoration.protected_mask[region]
    # If the guard found content in the box, the ink's color alone does not identify the mark.
    may_replace_network = compute_box_area(box) <= MAX_UNDETECTED_AREA and not is_protected.any()
    finished = _remove_colored_ink(before, after, inside, may_replace_network)
    if finished is None:
        return restored
    result = restored.copy()
    result[region][inside & ~is_protected] = finished[inside & ~is_protected]
    return result


def _fills_box(mask: Mask, inside: Mask) -> bool:
    """Return whether the box `inside` was drawn closely around the ink in `mask`."""
    _, _, width, height = cv2.boundingRect((mask & inside).view(np.uint8))
    return bool(width * height >= MIN_BOX_FILL * inside.sum() and mask[inside].mean() >= MIN_INK_FRACTION)


def _compute_distance(first: ImageArray, second: ImageArray) -> np.ndarray:
    distance: np.ndarray = compute_difference(first, second) / np.float32(np.iinfo(first.dtype).max)
    return distance


def _find_dominant_color(pixels: np.ndarray, inside: Mask) -> np.ndarray | None:
    """Return the RGB color of the most common colored ink inside the box."""
    sampled, box_pixels = pixels[::3, ::3], pixels[inside]
    paper_color = np.percentile(sampled, 85, axis=(0, 1))
    normalized = box_pixels / paper_color.clip(min=0.2)
    red, green, blue = normalized.T
    chroma = (red - (green + blue) / 2) * (2 / 3) ** 0.5 + 1j * (green - blue) / 2**0.5
    is_colored = (np.abs(chroma) > MIN_INK_CHROMA) & (normalized.mean(1) < 1)
    if is_colored.mean() < MIN_INK_FRACTION:
        return None
    counts, edges = np.histogram(np.angle(chroma[is_colored]), 24, (-np.pi, np.pi))
    peak = (np.roll(counts, 1) + 2 * counts + np.roll(counts, -1)).argmax()
    is_match = is_colored & (np.abs(np.angle(chroma * np.exp(-1j * edges[peak : peak + 2].mean()))) < np.pi / 10)
    is_solid = is_match & (np.abs(chroma) >= np.median(np.abs(chroma[is_match])))
    solid_pixels = box_pixels[is_solid]
    color: np.ndarray = np.median(solid_pixels, 0)
    return color


def _is_only_candidate(image: ImageArray, is_ink: Mask, inside: Mask, margin_px: int) -> bool:
    """Return whether the box must have been drawn around this ink, and not a black stamp under a blue signature."""
    lightness = to_rgb(image).mean(2)
    is_other_ink = (lightness < np.percentile(lightness[inside], 85) - MIN_INK_CONTRAST) & ~dilate_mask(is_ink, 5)
    is_crossing = is_ink & dilate_mask(inside, 2 * margin_px + 1) & ~dilate_mask(inside, 5)
    ink_count = is_ink[inside].sum()
    return bool(
        is_crossing.sum() <= MAX_CROSSING_FRACTION * ink_count
        and is_other_ink[inside].sum() <= MAX_OTHER_INK_RATIO * ink_count
    )


def _remove_colored_ink(
    before: ImageArray, after: ImageArray, inside: Mask, may_replace_network: bool
) -> ImageArray | None:
    if before.ndim == 2 or (color := _find_dominant_color(to_rgb(before), inside)) is None:
        return None
    without_ink = remove_color(before, (255 * color).tolist())
    ink_amount = _compute_distance(before, without_ink)
    is_ink = ink_amount > max(MIN_INK_CHROMA, 0.3 * np.percentile(ink_amount[inside], 99.5))
    outside_density = is_ink[~inside].mean() if not inside.all() else 0
    if not _fills_box(is_ink, inside) or outside_density > MAX_OUTSIDE_RATIO * is_ink[inside].mean():
        return None
    removed_amount = _compute_distance(before, after)
    removed_fractions = (removed_amount / ink_amount.clip(min=1e-3)).clip(max=1)
    removed_fraction = float(removed_fractions[is_ink & inside].mean())
    logger.info("Region: the network removed %.0f%% of the ink", 100 * removed_fraction)
    margin_px = max(5, round(CROSSING_MARGIN_FRACTION * math.sqrt(inside.sum())))
    if removed_fraction <= MAX_FAILED_REMOVAL:
        return without_ink if may_replace_network and _is_only_candidate(before, is_ink, inside, margin_px) else None
    # Pixels that the network kept may be a signature or print in the mark's color, so only faded ink is finished.
    background = np.median(to_rgb(without_ink[inside][None])[0], 0)
    network_error, color_error = (compute_channel_max(to_rgb(pixels) - background) for pixels in (after, without_ink))
    is_background = color_error < np.minimum(network_error - MIN_IMPROVEMENT, MIN_INK_CONTRAST)
    is_remnant = is_background & (ink_amount > 0) & (removed_fractions >= MIN_FADED_FRACTION)
    return np.where(is_remnant[..., None], without_ink, after)
