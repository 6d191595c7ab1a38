"""Regeneration of the auxiliary images, such as HDR gain maps, that repeat the main image and so repeat its mark."""

from dataclasses import dataclass

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask, resize_image

MAX_ASPECT_RATIO_ERROR = 0.03
COMPARISON_SIZE_PX = 1024  # The longer side at which the main image's change is kept.
MIN_CHANGE_LEVELS = 1.5
MASK_DILATION_PX = 7  # Covers the codec's ringing around the mark.
DETAIL_SIGMA_PX = 3
MIN_MARK_CORRELATION = 0.2
TONE_CURVE_BIN_COUNT = 32
RESIDUAL_WINDOW_FRACTION = 0.1  # Of the longer side. It is the scale of local tone mapping.


@dataclass(frozen=True)
class ImageChange:
    """A reduced copy of an image before and after removal, as float32 gray from 0 to 255 in stored orientation."""

    before: np.ndarray
    after: np.ndarray

    def is_aligned(self, shape: tuple[int, ...]) -> bool:
        """Return whether an image of this shape has the same aspect ratio."""
        height, width = self.before.shape
        return bool(abs(shape[1] / shape[0] * height / width - 1) <= MAX_ASPECT_RATIO_ERROR)

    def is_visible(self, image: ImageArray) -> bool:
        """Return whether an aligned image's detail correlates with the mark, beyond what the content explains."""
        size = min(image.shape[1::-1], self.before.shape[::-1])
        auxiliary, content, mark = (
            (gray - cv2.GaussianBlur(gray, (0, 0), DETAIL_SIGMA_PX)).ravel().astype(np.float64)
            for gray in (resize_image(array, *size) for array in (to_gray(image), self.after, self.before - self.after))
        )
        near_mark = np.abs(mark) > MIN_CHANGE_LEVELS / 10
        auxiliary, content, mark = auxiliary[near_mark], content[near_mark], mark[near_mark]
        auxiliary, mark = (
            values - content * (values @ content) / (content @ content + 1) for values in (auxiliary, mark)
        )
        return bool(
            abs(auxiliary @ mark) > MIN_MARK_CORRELATION * np.sqrt((auxiliary @ auxiliary + 1) * (mark @ mark + 1))
        )

    def regenerate_image(self, image: ImageArray, restored: ImageArray) -> tuple[ImageArray, Mask]:
        """Predict an aligned image's values under the mark from the restored main image.

        The prediction is a tone curve, plus a smooth residual that is interpolated from around the mark.

        Args:
            image: The auxiliary image, (height, width, channels).
            restored: The main image after removal, at any size, in stored orientation.

        Returns:
            The new image, and the mask of its changed pixels.
        """
        height, width, channel_count = image.shape
        is_changed = (np.abs(self.before - self.after) > MIN_CHANGE_LEVELS).astype(np.float32)
        kernel = np.ones((MASK_DILATION_PX, MASK_DILATION_PX), np.uint8)
        mask = cv2.dilate(resize_image(is_changed, width, height), kernel) > 0.01
        main = resize_image(restored, width, height)
        has_same_channels = np.atleast_3d(main).shape[2] == channel_count
        result = image.copy()
        for channel in range(channel_count):
            guide = to_gray(np.atleast_3d(main)[..., channel] if has_same_channels else main)
            prediction = _predict_channel(image[..., channel].astype(np.float32), guide, ~mask)
            result[..., channel][mask] = np.clip(np.rint(prediction[mask]), 0, np.iinfo(image.dtype).max)
        return result, mask


def reduce_image(image: ImageArray) -> np.ndarray:
    """Return an image in the form that `ImageChange` holds."""
    scale = min(1, COMPARISON_SIZE_PX / max(image.shape[:2]))
    return to_gray(resize_image(image, *(max(1, round(size * scale)) for size in image.shape[1::-1])))


def to_gray(image: ImageArray) -> np.ndarray:
    """Return the mean of the channels, as float32 from 0 to 255."""
    return np.asarray(np.atleast_3d(image).mean(2, np.float32) * np.float32(255 / np.iinfo(image.dtype).max))


def _predict_channel(values: np.ndarray, guide: np.ndarray, is_known: Mask) -> np.ndarray:
    if not is_known.any():
        return np.full_like(values, values.mean())
    bins = (guide[is_known] * (TONE_CURVE_BIN_COUNT / 256)).astype(np.intp)
    counts = np.bincount(bins)
    levels, means = (np.bincount(bins, array[is_known])[counts > 0] / counts[counts > 0] for array in (guide, values))
    prediction = np.interp(guide, levels, means).astype(np.float32)
    size = max(3, round(RESIDUAL_WINDOW_FRACTION * max(values.shape)))
    weights = is_known.astype(np.float32)
    residual, support = (cv2.blur(array, (size, size)) for array in ((values - prediction) * weights, weights))
    return np.asarray(prediction + residual / (support + 0.01))
