"""Reuse of an expensive edit inside a box, for as long as that part of the video is static."""

from collections.abc import Callable

import cv2
import numpy as np

from fewrnet.geometry import Box
from fewrnet.imageops import ImageArray, get_box_region
from fewrnet.removal.video.sampling import compute_changed_fraction

CONTEXT_MARGIN_PX = 16
NOISE_WINDOW_PX = 3


class CachedBoxEdit:
    """Runs `edit_box` only when the box or its surroundings change, which saves time and prevents flicker."""

    def __init__(self, box: Box, edit_box: Callable[[ImageArray, Box], ImageArray]) -> None:
        self._box = box
        self._edit_box = edit_box
        self._context: np.ndarray | None = None
        self._result: ImageArray | None = None

    def edit_frame(self, pixels: ImageArray) -> ImageArray:
        """Return the edited frame, or `pixels` itself if the edit changes nothing."""
        region = get_box_region(self._box, pixels.shape)
        if not pixels[region].size:
            return pixels
        rows, columns = (
            slice(max(0, span.start - CONTEXT_MARGIN_PX), span.stop + CONTEXT_MARGIN_PX) for span in region
        )
        context = cv2.blur(pixels[rows, columns], (NOISE_WINDOW_PX, NOISE_WINDOW_PX))
        if compute_changed_fraction(context, self._context):
            edited = self._edit_box(pixels, self._box)
            self._context, self._result = context, None if edited is pixels else edited[region].copy()
        if self._result is None:
            return pixels
        edited = pixels.copy()
        edited[region] = self._result
        return edited
