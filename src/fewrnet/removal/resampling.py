"""Reduce a page to the resolution at which it is restored, and apply the result at the original resolution."""

import math

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, compute_change_mask, dilate_mask, downsample_by_factor
from fewrnet.removal.tiling import iterate_bands, pad_region

MAX_RESOLUTION_SCALE = 6.0  # The restorer is trained on pages up to this many times the detector input's size.
MIN_GUIDE_VARIANCE = 3e-5  # Of values in [0, 1]. In a flatter area, the change is upsampled as an offset.


def downsample_page(image: ImageArray, max_size: float) -> tuple[ImageArray, int]:
    """Return `image` with an area of at most about `max_size` squared, and the integer factor that reduced it."""
    height, width = image.shape[:2]
    factor = min(math.ceil(math.sqrt(height * width) / max_size), height, width)
    if factor == 1:
        return image, factor
    # The last row and column also stand for the incomplete blocks.
    padding = 0, int(height % factor > 0), 0, int(width % factor > 0)
    return cv2.copyMakeBorder(downsample_by_factor(image, factor), *padding, cv2.BORDER_REPLICATE), factor


def upsample_change(image: ImageArray, before: ImageArray, after: ImageArray, factor: int) -> ImageArray:
    """Apply to `image` the change from `before`, its copy downsampled by `factor`, to `after` (a guided filter).

    Content is never resampled: each output pixel is its own input pixel with the contrast restored.
    """
    if factor == 1:
        return after
    result, depth = image.copy(), cv2.CV_8U if image.dtype == np.uint8 else cv2.CV_16U
    for band in iterate_bands(dilate_mask(compute_change_mask(before, after), 3)):
        padded, inner = pad_region(band, 2)
        target, source = (
            tuple(slice(axis.start * factor, axis.stop * factor) for axis in area) for area in (band, inner)
        )
        height, width = image[target].shape[:2]
        gain, offset = (
            cv2.resize(values, None, fx=factor, fy=factor)[source][:height, :width]
            for values in _fit_local_affine_map(before[padded], after[padded])
        )
        result[target] = cv2.add(np.multiply(gain, image[target], out=gain), offset, dtype=depth)
    return result


def _fit_local_affine_map(before: ImageArray, after: ImageArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain and offset that map each pixel of `before` to `after`, and its neighbors nearly so."""

    def compute_local_mean(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values, (3, 3))

    guide, min_variance = before.astype(np.float32), MIN_GUIDE_VARIANCE * np.iinfo(before.dtype).max ** 2
    mean, change = compute_local_mean(guide), after - guide
    covariance = compute_local_mean(guide * change) - mean * compute_local_mean(change)
    gain = np.clip(covariance / (compute_local_mean(guide * guide) - mean * mean + min_variance), -1, 8)
    return gain + 1, change - gain * guide
