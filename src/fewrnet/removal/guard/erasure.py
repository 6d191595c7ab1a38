"""The pixels that a removal made lighter, and the measurements on them that the guard's rules share."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fewrnet.imageops import LUMA_WEIGHTS, ImageArray, Mask, gather_pixels

# Levels are those of an 8-bit channel.
MIN_ERASED_LEVELS = 4
MIN_STROKE_CONTRAST_LEVELS = 50
MAX_UNTOUCHED_CHANGE_LEVELS = 12
MAX_BACKGROUND_ERROR = 14 / 255
BACKGROUND_KERNEL_PX = 17  # A wider stroke is part of the local background.
# JPEG stores chroma at half resolution and quantizes it coarsely. After this blur, luma is about equally smooth.
HUE_BLUR_SIGMA_PX = 1.4
CHROMA_WEIGHTS = np.array([[-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32)  # Cb and Cr.


@dataclass(frozen=True)
class Erasure:
    """A crop around one mark, with dark content on a light background. Luma planes are uint8."""

    marked: ImageArray
    restored: ImageArray
    marked_luma: np.ndarray
    erased_luma: np.ndarray  # How much lighter each pixel became.
    mask: Mask  # The pixels that may belong to the mark.
    is_stamp: bool

    @classmethod
    def from_images(cls, marked: ImageArray, restored: ImageArray, mask: Mask, is_stamp: bool) -> Erasure:
        """Compare the crops before and after the removal."""
        marked, restored = np.ascontiguousarray(marked), np.ascontiguousarray(restored)
        marked_luma = compute_luma(marked)
        return cls(marked, restored, marked_luma, cv2.subtract(compute_luma(restored), marked_luma), mask, is_stamp)

    @cached_property
    def indices(self) -> np.ndarray:
        """The flat indices of the mark's pixels that became lighter."""
        return np.flatnonzero((self.erased_luma >= MIN_ERASED_LEVELS) & self.mask)

    @cached_property
    def blurred_marked(self) -> ImageArray:
        """`marked` at the resolution at which its hue is reliable."""
        return cv2.GaussianBlur(self.marked, (7, 7), HUE_BLUR_SIGMA_PX)

    @cached_property
    def blurred_restored(self) -> ImageArray:
        """`restored` at the resolution of `blurred_marked`."""
        return cv2.GaussianBlur(self.restored, (7, 7), HUE_BLUR_SIGMA_PX)

    @cached_property
    def local_background(self) -> ImageArray:
        """`marked` without its strokes, whether they are content or mark."""
        return cv2.morphologyEx(self.blurred_marked, cv2.MORPH_CLOSE, np.ones((BACKGROUND_KERNEL_PX,) * 2, np.uint8))

    @cached_property
    def contrast(self) -> np.ndarray:
        """How much darker each marked pixel is than its local background."""
        return cv2.subtract(compute_luma(self.local_background), self.marked_luma)

    @cached_property
    def kept_contrast(self) -> np.ndarray:
        """What the removal left of `contrast`."""
        return cv2.subtract(self.contrast, self.erased_luma)

    @cached_property
    def is_untouched_stroke(self) -> Mask:
        """The strokes on and around which nothing was erased."""
        is_untouched = cv2.blur(self.erased_luma, (5, 5)) < MAX_UNTOUCHED_CHANGE_LEVELS
        return np.asarray(is_untouched & (self.contrast > MIN_STROKE_CONTRAST_LEVELS))

    def tint_with_background(self, pixels: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Give restored `pixels` the hue of the local background at flat `indices`, as if their content were gray.

        A pixel that is lighter than that background keeps its hue, because the background is part of the mark there.
        """
        background = gather_pixels(self.local_background, indices)
        luma, background_luma = LUMA_WEIGHTS @ pixels, np.maximum(LUMA_WEIGHTS @ background, 0.01)
        max_error = np.minimum(self.erased_luma.take(indices) * np.float32(0.3 / 255), MAX_BACKGROUND_ERROR)
        return np.where(luma - background_luma < max_error, background * (luma / background_luma), pixels)

    def measure_stroke_hue(self, blurred_image: ImageArray, indices: np.ndarray) -> np.ndarray:
        """Return the chromaticity of `blurred_image` at flat `indices`, relative to the local background."""
        background, pixels = (gather_pixels(image, indices) for image in (self.local_background, blurred_image))
        return compute_chromaticity(background - pixels)


def compute_chromaticity(color_deltas: np.ndarray) -> np.ndarray:
    """Return chroma per unit of luma, with shape (2, count). It is the same for any amount of one ink."""
    return np.asarray(CHROMA_WEIGHTS @ color_deltas / np.maximum(LUMA_WEIGHTS @ color_deltas, 0.01))


def compute_luma(image: ImageArray) -> np.ndarray:
    """Return the luma of `image` as uint8."""
    luma = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return luma if luma.dtype == np.uint8 else (luma >> 8).astype(np.uint8)
