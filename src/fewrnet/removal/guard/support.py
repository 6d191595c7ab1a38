"""Undo the erasures that lie away from every pixel at which a watermark's ink was removed in full.

A digital watermark covers a pixel fully or not at all, except at its edges. A fainter change far from any full one is
therefore damage to shading, a drawing or a photograph.
"""

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, dilate_mask, gather_pixels, scatter_pixels
from fewrnet.removal.guard.erasure import Erasure

MIN_SUPPORT_COUNT = 4  # Fully covered pixels in a window of 5 x 5. Fewer can be a coincidence.
SUPPORT_DIAMETER_PX = 15
MAX_UNSUPPORTED_FRACTION = 0.15  # Of the erased luma. With more, the ink is not uniform and the rule does not apply.


def revert_unsupported(erasure: Erasure, is_fully_covered: np.ndarray, image: ImageArray) -> ImageArray:
    """Return `image`, a crop like `erasure.restored`, with the input pixels away from all fully covered ones.

    `is_fully_covered` has one flag for each of `erasure.indices`.
    """
    flags = np.zeros(erasure.mask.shape, np.uint8)
    flags.ravel()[erasure.indices] = is_fully_covered
    is_support = cv2.boxFilter(flags, -1, (5, 5), normalize=False) * flags >= MIN_SUPPORT_COUNT
    indices = erasure.indices[~dilate_mask(is_support, SUPPORT_DIAMETER_PX).take(erasure.indices)]
    luma = erasure.erased_luma
    if not len(indices) or luma.take(indices).sum() > MAX_UNSUPPORTED_FRACTION * luma.take(erasure.indices).sum():
        return image
    return scatter_pixels(gather_pixels(erasure.marked, indices), indices, image)
