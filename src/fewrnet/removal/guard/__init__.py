"""The content guard: undo each erasure that the removed mark's own ink does not explain.

The network decides what looks like a mark. The guard then checks its change against physical constraints, which hold
for any weights. Where the constraints cannot separate mark from content, the input pixels are kept.
"""

import logging
from collections.abc import Sequence

from fewrnet.imageops import ImageArray, Mask
from fewrnet.removal.background import PageBackground
from fewrnet.removal.detection import Detection
from fewrnet.removal.guard.erasure import Erasure
from fewrnet.removal.guard.inks import Ink, estimate_mark_inks, match_erased_pixels
from fewrnet.removal.guard.strokes import restore_strokes
from fewrnet.removal.guard.support import revert_unsupported
from fewrnet.removal.guard.unmixing import restore_blocked_channels, restore_unexplained
from fewrnet.removal.tiling import Region, find_bounding_region, pad_region

logger = logging.getLogger(__name__)

CONTEXT_MARGIN_FRACTION = 0.3  # Of a compact mark's size: how far around it the guard samples content.
MIN_CONTEXT_MARGIN_PX = 8


def guard_content(
    marked: ImageArray, restored: ImageArray, marks: Sequence[tuple[Detection, Mask]], background: PageBackground
) -> ImageArray:
    """Put back the content that was erased together with the marks.

    Args:
        marked: The page with the marks.
        restored: The page after their removal.
        marks: Each removed mark, with the page-sized mask of the pixels that may belong to it.
        background: The page's background.

    Returns:
        A copy of `restored` with the content put back.
    """
    if background.is_dark:
        marked, restored = ~marked, ~restored
    estimates: list[tuple[Detection, Mask, Region, Erasure, list[Ink]]] = []
    for detection, mask in marks:
        rows, columns = find_bounding_region(mask)
        size = max(rows.stop - rows.start, columns.stop - columns.start)
        margin = round(CONTEXT_MARGIN_FRACTION * size) if detection.is_compact else 0
        window, _ = pad_region((rows, columns), max(margin, MIN_CONTEXT_MARGIN_PX))
        erasure = Erasure.from_images(marked[window], restored[window], mask[window], detection.kind == "stamp")
        if inks := estimate_mark_inks(erasure, detection.is_compact):
            estimates.append((detection, mask, window, erasure, inks))
        logger.debug("The erased %s has %d inks", detection.kind, len(inks))
    result = restored.copy()
    for detection, mask, window, erasure, inks in estimates:
        # Where two marks cross, the ink of either one may have been erased.
        crossing_inks = [
            ink
            for _, other_mask, *_, other_inks in estimates
            if other_mask is not mask and (other_mask[window] & erasure.mask).any()
            for ink in other_inks
        ]
        all_inks = [*inks, *crossing_inks]
        is_explained, is_fully_covered = match_erased_pixels(erasure, all_inks)
        crop = restore_unexplained(erasure, is_explained, all_inks, result[window])
        if not erasure.is_stamp:
            crop = revert_unsupported(erasure, is_fully_covered, crop)
        crop = restore_blocked_channels(erasure, inks[0], crop)
        result[window] = restore_strokes(erasure, inks[0], crop) if detection.is_compact else crop
    return ~result if background.is_dark else result
