"""Refine the prediction for one mark, to the extent that its blend model can be estimated."""

import logging

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask
from fewrnet.removal.background import PageBackground
from fewrnet.removal.refinement.estimation import NEIGHBOR_DISTANCES_PX, estimate_ink
from fewrnet.removal.refinement.inversion import SUPPORT_WINDOW_PX, find_other_inks, invert_ink
from fewrnet.removal.refinement.tiled import refine_tiled_mark
from fewrnet.removal.refinement.white_fill import find_white_fill, remove_white_fill
from fewrnet.removal.tiling import find_bounding_region, iterate_tiles, pad_region

logger = logging.getLogger(__name__)

# Fractions of a mark that its main ink explains.
MIN_ONLY_INK_FRACTION = 0.7
MAX_SECOND_INK_FRACTION = 0.9


def refine_prediction(
    marked: ImageArray, prediction: ImageArray, mask: Mask, background: PageBackground, is_tiled: bool
) -> ImageArray:
    """Refine the network's prediction for one mark.

    Args:
        marked: The page with the mark.
        prediction: The network's output for the whole page.
        mask: The pixels that may belong to the mark.
        background: The page's background.
        is_tiled: Whether the mark may repeat on a lattice. If it does, tiles outside `mask` are removed too.

    Returns:
        The refined page, or `prediction` itself if no blend model explains the mark.
    """
    window, _ = pad_region(find_bounding_region(mask), max(NEIGHBOR_DISTANCES_PX))
    crops = marked[window], prediction[window]
    if not (main_ink := estimate_ink(*crops, mask[window], background)):
        logger.debug("No blend model explains the mark")
        return prediction
    fill_mask = None if is_tiled else find_white_fill(*crops, mask[window], main_ink)
    if fill_mask is not None and (corrected_ink := estimate_ink(*crops, mask[window], background, fill_mask)):
        main_ink = main_ink if corrected_ink.blend.is_multiply else corrected_ink  # A multiply blend cannot be white.
    logger.debug("Main ink: alpha %.2f, explains %.2f", main_ink.blend.alpha.mean(), main_ink.explained_fraction)
    parts = [(mask, main_ink)]
    if main_ink.explained_fraction < MAX_SECOND_INK_FRACTION:  # A third ink keeps the network's prediction.
        other_mask = np.zeros_like(mask)
        for tile in iterate_tiles(mask):
            other_mask[tile] = find_other_inks(marked[tile], prediction[tile], mask[tile], main_ink)
        parts = [
            (part_mask, ink)
            for part_mask in (mask & ~other_mask, other_mask)
            if (ink := estimate_ink(*crops, part_mask[window], background, fill_mask))
        ]
    result, is_only_ink = prediction.copy(), len(parts) == 1 and main_ink.explained_fraction > MIN_ONLY_INK_FRACTION
    for part_mask, ink in parts:
        for tile in iterate_tiles(part_mask):
            padded, inner = pad_region(tile, SUPPORT_WINDOW_PX // 2 + 2)
            inverted = invert_ink(marked[padded], prediction[padded], part_mask[padded], ink, background, is_only_ink)
            cv2.copyTo(inverted[inner], part_mask[tile].view(np.uint8), result[tile])
    if fill_mask is not None:
        result[window] = remove_white_fill(marked[window], np.ascontiguousarray(result[window]), fill_mask, main_ink)
    return refine_tiled_mark(marked, prediction, result, main_ink) if is_tiled else result
