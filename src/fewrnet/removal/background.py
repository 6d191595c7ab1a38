"""Map a page to dark content on a white background, which the network expects, and map changes back."""

from dataclasses import dataclass

import numpy as np

from fewrnet.imageops import Mask, PlanarImage

MIN_CHANNEL_RANGE = 0.4  # Dividing by a smaller range would mostly amplify noise.
MIN_UNMARKED_FRACTION = 0.1
# The background is the mean between these lightness percentiles: above content and most marks, below glare and margins.
BACKGROUND_PERCENTILES = 82, 94


@dataclass(frozen=True)
class PageBackground:
    """The color of a page's paper."""

    color: np.ndarray  # RGB in [0, 1], with shape (3, 1, 1).
    is_dark: bool = False  # The content is lighter than the background.
    is_flat: bool = False  # The background has no noise or shading.

    @classmethod
    def from_image(cls, image: PlanarImage) -> PageBackground:
        """Estimate the background of a whole page."""
        pixels = image[:, ::3, ::3].reshape(3, -1)
        darkest, median, lightest = np.quantile(pixels.mean(0), (0.01, 0.5, 0.99), method="higher")
        return cls._from_pixels(pixels, is_dark=bool(median < 0.5 and lightest - median > median - darkest))

    def exclude_marks(self, image: PlanarImage, mark_mask: Mask) -> PageBackground:
        """Estimate the background again outside `mark_mask`, which has half the size of `image`.

        A large or light mark biases the first estimate.
        """
        pixels = image[:, ::2, ::2][:, ~mark_mask]
        if pixels.shape[1] <= MIN_UNMARKED_FRACTION * mark_mask.size:
            return self
        return self._from_pixels(pixels[:, ::2], self.is_dark)

    @classmethod
    def _from_pixels(cls, pixels: np.ndarray, is_dark: bool) -> PageBackground:
        lightness = pixels.mean(0)
        order = np.argsort(lightness, kind="stable")
        start, end = (len(order) * percentile // 100 for percentile in BACKGROUND_PERCENTILES)
        indices = (order[::-1] if is_dark else order)[start : end + 1]
        return cls(pixels[:, indices].mean(1).reshape(3, 1, 1), is_dark, bool(np.ptp(lightness[indices]) < 1e-3))

    @property
    def _signed_range(self) -> np.ndarray:
        if self.is_dark:
            return np.asarray(-np.maximum(1 - self.color, MIN_CHANNEL_RANGE), np.float32)
        return np.asarray(np.maximum(self.color, MIN_CHANNEL_RANGE), np.float32)

    def normalize(self, image: PlanarImage) -> PlanarImage:
        """Map `image` so that the background is 1 and the content is darker. Values are not clipped."""
        return np.asarray(image * (1 / self._signed_range) + (1 - self.color / self._signed_range), np.float32)

    def denormalize_change(self, normalized_change: np.ndarray) -> np.ndarray:
        """Map a difference of normalized images, of shape (3, height, width), back to the page's scale."""
        return np.asarray(normalized_change * self._signed_range, np.float32)


WHITE_BACKGROUND = PageBackground(np.ones((3, 1, 1), np.float32))
