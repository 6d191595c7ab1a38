"""Estimate an ink's alpha and blend mode from the content under it. The background alone gives only its color delta."""

import numpy as np

from fewrnet.imageops import subsample_evenly
from fewrnet.removal.refinement.blend import LEVEL, BlendModel

MIN_SAMPLE_COUNT = 30
MAX_SAMPLE_COUNT = 500
MAX_OVERSHOOT = 0.05  # Inverted pixels are clipped this far outside [0, 1], which bounds the effect of outliers.
PREDICTION_ERROR_WEIGHT = 3  # Relative to the tint, in choosing between a multiply and a normal blend.
MAX_PREDICTION_ERROR = 0.15  # A larger error means that the prediction is wrong, as where it erased gray text.
# Differences in the logarithm of an ink's gain, 1 - alpha.
MAX_LOG_GAIN_CORRECTION = 0.22  # The unmarked content overrides the prediction up to about this.
MAX_MULTIPLY_LOG_GAIN_GAP = 0.06


class OpacityEstimator:
    """Chooses among the blend models that darken `background` by `color_delta`.

    `marked` and `prediction` are the foreground pixels under the mark, before and after the network.
    """

    def __init__(
        self, color_delta: np.ndarray, background: np.ndarray, marked: np.ndarray, prediction: np.ndarray
    ) -> None:
        self._candidates = BlendModel.from_color_delta(color_delta, background)
        self._background, self._marked, self._prediction = background, marked, prediction
        self._errors = np.zeros(len(self._candidates.alpha))
        if len(indices := subsample_evenly(np.arange(marked.shape[1]), MAX_SAMPLE_COUNT)) >= MIN_SAMPLE_COUNT / 2:
            content = np.clip(self._candidates.invert_blend(marked[:, indices]), -MAX_OVERSHOOT, 1 + MAX_OVERSHOOT)
            self._errors = np.sqrt(np.square(content - prediction[:, indices]).sum(1) + (2 * LEVEL) ** 2).mean(1)

    def fit_prediction(self) -> BlendModel:
        """Return the model whose inverse is closest to the network's prediction."""
        return self._candidates.get_candidate(self._errors.argmin())

    def fit_unmarked_foreground(self, unmarked: np.ndarray) -> BlendModel:
        """Return the model that makes the covered content as dark as the `unmarked` content next to the mark.

        The network's implied alpha is wrong by about 5%.
        """
        if min(self._marked.shape[1], unmarked.shape[1]) < MIN_SAMPLE_COUNT:
            return self.fit_prediction()
        candidates, background, predicted_index = self._candidates, self._background, 1 + int(self._errors[1:].argmin())
        content = candidates.get_candidate(predicted_index).invert_blend(self._marked)
        inner, outer = (find_stroke_color(pixels, pixels - background) for pixels in (content, unmarked))
        excess = np.log((abs((background - inner).mean()) + LEVEL) / (abs((background - outer).mean()) + LEVEL))
        log_gains = np.log(1 - candidates.alpha.mean((1, 2)))
        gaps = np.abs(log_gains - log_gains[predicted_index] - excess / (1 + (excess / MAX_LOG_GAIN_CORRECTION) ** 2))
        multiply, normal = candidates.get_candidate(0), candidates.get_candidate(1 + gaps[1:].argmin())
        # Black over the content, and any gray under it, are both multiply blends.
        if np.ptp(multiply.alpha) < MAX_MULTIPLY_LOG_GAIN_GAP / 2:
            return multiply if gaps[0] < MAX_MULTIPLY_LOG_GAIN_GAP else normal
        # A normal blend tints black content, and a multiply blend cannot.
        darkest = find_stroke_color(self._marked, self._prediction - background)
        tints = [np.ptp(blend.invert_blend(darkest) - outer) for blend in (multiply, normal)]
        costs = tints + PREDICTION_ERROR_WEIGHT * np.minimum(self._errors[[0, predicted_index]], MAX_PREDICTION_ERROR)
        return multiply if costs[0] < costs[1] else normal


def find_stroke_color(pixels: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Return the median color, with shape (3, 1), of the 20% of `pixels` that have the largest `contrasts`."""
    magnitudes = np.abs(contrasts.mean(0))
    return np.asarray(np.median(pixels[:, magnitudes >= np.percentile(magnitudes, 80)], 1, keepdims=True))
