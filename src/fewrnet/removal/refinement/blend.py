"""The blend model of a mark's ink, and its inverse."""

from typing import NamedTuple

import numpy as np

LEVEL = 1 / 255  # One step of an 8-bit channel.
MAX_ALPHA = 0.92
ALPHA_CANDIDATE_COUNT = 48
LIGHTNESS_WEIGHT = 0.05  # The network predicts the hue under a mark more accurately than the lightness.


class BlendModel(NamedTuple):
    """marked = (1 - alpha) * content + premultiplied_color. Both fields have shape (3, 1), or (count, 3, 1)."""

    alpha: np.ndarray
    premultiplied_color: np.ndarray

    @classmethod
    def from_color_delta(cls, color_delta: np.ndarray, background: np.ndarray) -> BlendModel:
        """Return the stacked models that darken `background` by `color_delta`.

        The first is a multiply blend, and the others are normal blends of increasing alpha.
        """
        multiply_alpha = color_delta / np.maximum(background, LEVEL)
        min_alpha = min(np.maximum(multiply_alpha, -color_delta / np.maximum(1 - background, LEVEL)).max(), MAX_ALPHA)
        normal_alphas = np.linspace(min_alpha, MAX_ALPHA, ALPHA_CANDIDATE_COUNT, dtype=np.float32)[:, None, None]
        alphas = np.stack([np.clip(multiply_alpha, 0, MAX_ALPHA), *(normal_alphas + 0 * background)])
        return cls(alphas, alphas * background - color_delta)

    @property
    def is_multiply(self) -> bool:
        """Whether this is a colored multiply blend. A gray one equals a normal blend of black, and does not count."""
        return bool(np.ptp(self.alpha))

    def get_candidate(self, index: int | np.intp) -> BlendModel:
        """Return one model of a stack."""
        return BlendModel(self.alpha[index], self.premultiplied_color[index])

    def compute_color_delta(self, content: np.ndarray) -> np.ndarray:
        """Return how much the ink darkens `content` at full coverage."""
        return np.asarray(self.alpha * content - self.premultiplied_color)

    def invert_blend(self, marked: np.ndarray, coverage: np.ndarray | float = 1) -> np.ndarray:
        """Return the content under the `marked` pixels, without clipping (equation 10 of the paper)."""
        return np.asarray((marked - coverage * self.premultiplied_color) / (1 - coverage * self.alpha))

    def estimate_coverage(
        self, marked: np.ndarray, prediction: np.ndarray, initial_coverage: np.ndarray, max_coverage: float
    ) -> np.ndarray:
        """Estimate each pixel's coverage by a colored ink from its hue, in two Gauss-Newton steps."""
        coverage = initial_coverage
        for _ in range(2):
            content = self.invert_blend(marked, coverage)
            gradient = (self.alpha * content - self.premultiplied_color) / (1 - coverage * self.alpha)
            weighted = gradient - (1 - LIGHTNESS_WEIGHT) * gradient.mean(0)
            step = dot_pixels(weighted, prediction - content) / (dot_pixels(weighted, gradient) + 1e-7)
            coverage = np.clip(coverage + step, 0, max_coverage)
        return coverage


def dot_pixels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot product of each pair of pixels."""
    return np.asarray(np.einsum("cn,cn->n", first, second))


def compute_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the largest channel difference of each pair of pixels."""
    return np.asarray(np.abs(first - second).max(0))


def compute_tolerance(change: np.ndarray) -> np.ndarray:
    """Return the network's expected maximum error on a plain background, where it changed a pixel by `change`."""
    return np.asarray(10 * LEVEL + 0.3 * change)
