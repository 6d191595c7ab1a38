"""Fitting of a model's confidence calibration and removal threshold, on pages that training did not use."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from fewrnet.imageops import ImageArray
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.datasets.sources import SampleSource, SyntheticSource
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis.layers import Viewport
from fewrnet.removal.detection import detect_marks, extract_detections
from fewrnet.removal.model import DEFAULT_CALIBRATION, Calibration, OnnxModel

logger = logging.getLogger(__name__)

RENDER_SCALE = 1.5  # Page pixels per pixel of the detector input.
MIN_SCENE_SIZE_PX = 64
NEWTON_STEP_COUNT = 25
PRIOR_PRECISION = 10.0, 2.0  # Of the slope and the offset: standard deviations of about 0.3 and 0.7.
MIN_SLOPE = 0.1  # Keeps confidence increasing with the score, even for an untrained model.
MAX_THRESHOLD = 0.99
# The tolerated fractions of unmarked pages with a detection above the threshold: the rates of the 0.5.0 model.
REAL_PAGE_FALSE_POSITIVE_RATE = 0.006
SYNTHETIC_PAGE_FALSE_POSITIVE_RATE = 0.03


class ScoredDetection(NamedTuple):
    """A detection and its label."""

    score: float  # Uncalibrated.
    confidence: float  # As reported: calibrated, and lowered if the detection resembles content.
    is_mark: bool
    recall: float  # The fraction of the page's marks that it covers.


class ScoredPages(NamedTuple):
    """The detections on each page of three sets."""

    real: list[list[ScoredDetection]]  # Real pages without marks.
    unmarked: list[list[ScoredDetection]]  # Synthetic pages with hard negatives.
    marked: list[list[ScoredDetection]]

    @property
    def detections(self) -> list[ScoredDetection]:
        """The detections of all pages."""
        return [detection for pages in self for page in pages for detection in page]


@dataclass(frozen=True)
class CalibrationData:
    """Held-out data to calibrate on.

    Attributes:
        source: The source of marked and unmarked pages.
        page_count: The number of pages of each kind.
        real_assets: A store with real unmarked pages. Without them, the calibration can only become stricter.
    """

    source: SampleSource
    page_count: int
    real_assets: AssetStore | None = None

    @classmethod
    def from_material(cls, assets: AssetStore, page_count: int) -> CalibrationData:
        """Use a validation split of the material for both the synthetic and the real pages."""
        return cls(SyntheticSource(assets), page_count, assets)


def score_pages(model: OnnxModel, data: CalibrationData) -> ScoredPages:
    """Run `model` on the pages of `data`, and label each detection. The pages have constant seeds."""
    unmarked, marked = (
        [_score_synthetic_page(model, data.source, index, is_marked) for index in range(data.page_count)]
        for is_marked in (False, True)
    )
    real_pages = data.real_assets.iterate_assets("document", "scan") if data.real_assets else ()
    return ScoredPages(
        [_score_page(model, page, np.zeros((1, 1), np.float32)) for page in real_pages], unmarked, marked
    )


def _score_synthetic_page(model: OnnxModel, source: SampleSource, index: int, is_marked: bool) -> list[ScoredDetection]:
    rng = RandomSource(f"acceptance {is_marked} {index}")
    scene = source.sample_scene(rng, model.detector_input_size**2, MIN_SCENE_SIZE_PX, is_marked)
    width, height = (int(RENDER_SCALE * size) for size in scene.size)
    rendering = scene.render(Viewport(0, 0, RENDER_SCALE, max(width, height)), is_native=True)
    image = np.rint(255 * rendering.marked[:, :height, :width]).astype(np.uint8).transpose(1, 2, 0).copy()
    contrast = (np.abs(rendering.marked - rendering.clean).max(0) * (rendering.coverage[0] > 0))[:height, :width]
    return _score_page(model, image, contrast)


def _score_page(model: OnnxModel, image: ImageArray, contrast: np.ndarray) -> list[ScoredDetection]:
    """Label the detections on `image` by `contrast`, a map at any scale of how much marks change the page."""
    page, scored = detect_marks(model, image), []
    unadjusted_detections = extract_detections(page.detector_output, model.calibration)
    for detection in page.detections:
        target = cv2.resize(contrast, detection.mask.shape[::-1], interpolation=cv2.INTER_AREA)
        is_near_mark = cv2.dilate(target, np.ones((5, 5), np.uint8)) > 0
        unadjusted = max(
            unadjusted_detections, key=lambda other: (other.mask & detection.mask).sum(), default=detection
        )
        scored.append(
            ScoredDetection(
                score=model.calibration.compute_score(unadjusted.confidence),
                confidence=detection.confidence,
                is_mark=bool(is_near_mark[detection.mask].mean() > 0.5),
                recall=float(target[detection.mask].sum() / (target.sum() + 1e-9)),
            )
        )
    return scored


def fit_calibration(pages: ScoredPages, prior: Calibration) -> Calibration:
    """Fit Platt scaling and a removal threshold to uncalibrated scores.

    Args:
        pages: The detections of a model that ran with the calibration `prior`.
        prior: The calibration that the fit is regularized toward, which dominates if there are few detections.

    Returns:
        A calibration whose threshold is the default one, or higher if that is needed to keep false positives within
        their tolerated rates. Without real pages, it also accepts no score that `prior` rejects.
    """
    slope, offset = _fit_logistic_regression(pages.detections, prior)
    fitted = Calibration(slope, offset, DEFAULT_CALIBRATION.threshold)
    rejected_confidence = max(
        _find_highest_rejected_confidence(pages.real, REAL_PAGE_FALSE_POSITIVE_RATE) if pages.real else prior.threshold,
        _find_highest_rejected_confidence(pages.unmarked, SYNTHETIC_PAGE_FALSE_POSITIVE_RATE),
    )
    required_threshold = math.ceil(1000 * fitted.compute_confidence(prior.compute_score(rejected_confidence))) / 1000
    fitted = fitted._replace(threshold=min(max(fitted.threshold, required_threshold), MAX_THRESHOLD))
    logger.info("%d detections give slope %.2f, offset %.2f, threshold %.3f", len(pages.detections), *fitted)
    return fitted


def _fit_logistic_regression(detections: Sequence[ScoredDetection], prior: Calibration) -> tuple[float, float]:
    """Return the maximum a posteriori slope and offset, under a Gaussian prior."""
    scores = np.clip([detection.score for detection in detections], 1e-6, 1 - 1e-6)
    labels = np.array([detection.is_mark for detection in detections], float)
    features = np.stack([np.log(scores / (1 - scores)), np.ones_like(scores)], 1)
    prior_mean, prior_precision = np.array([prior.slope, prior.offset]), np.diag(PRIOR_PRECISION)
    weights = np.zeros(2)  # Newton's method can overshoot from weights that saturate the sigmoid.
    for _ in range(NEWTON_STEP_COUNT):
        probabilities = 1 / (1 + np.exp(-features @ weights))
        gradient = features.T @ (labels - probabilities) - prior_precision @ (weights - prior_mean)
        hessian = features.T * probabilities * (1 - probabilities) @ features + prior_precision
        weights += np.linalg.solve(hessian, gradient)
    return round(max(float(weights[0]), MIN_SLOPE), 3), round(float(weights[1]), 3)


def _find_highest_rejected_confidence(pages: list[list[ScoredDetection]], false_positive_rate: float) -> float:
    """Return the confidence to reject so that false positives exceed their rate by at most 2 standard deviations."""
    expected_count = false_positive_rate * len(pages)
    tolerated_count = int(expected_count + 2 * math.sqrt(expected_count))
    maxima = sorted((max(detection.confidence for detection in page) for page in pages if page), reverse=True)
    return maxima[tolerated_count] if tolerated_count < len(maxima) else 0
