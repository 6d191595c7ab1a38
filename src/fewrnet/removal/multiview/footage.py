"""Estimate a single-color mark over camera footage, where no frame shows it on a plain background.

The content under the mark is inpainted in each frame. Each inpainting is inaccurate, but the errors average out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask, dilate_mask
from fewrnet.removal.detection import Detection
from fewrnet.removal.multiview.template import MarkTemplate, flatten_pixels

MIN_COVERAGE = 0.06
MIN_OPACITY = 0.05
MAX_OPACITY = 0.85
MIN_CONTENT_STD_LEVELS = 6  # If the content varies less, only a lower bound of the opacity is known.
CODEC_BLUR_PX = 3  # How far a codec spreads a mark beyond its edge.


class _MarkFit(NamedTuple):
    opacity: float
    color: np.ndarray
    coverage: np.ndarray
    contrast: np.ndarray  # Of the footage against `color`.


def estimate_footage_template(detection: Detection, frames: Sequence[ImageArray]) -> MarkTemplate | None:
    """Estimate the template of `detection` from uint8 `frames`, or return None if no translucent color fits."""
    height, width = frames[0].shape[:2]
    hole = cv2.resize(dilate_mask(detection.mask, 3).view(np.uint8) * 255, (width, height)) > 127
    # The detector's mask is coarse. The first fit gives a tighter one, with much less to inpaint.
    if not (first_fit := _fit_mark(frames, hole)):
        return None
    hole &= dilate_mask(first_fit.coverage > 0.4, 2 * CODEC_BLUR_PX + 1)
    opacity, color, coverage, contrast = _fit_mark(frames, hole) or first_fit
    # Away from the mark's edges the coverage is 0 or 1, and any other value is inpainting error.
    interior = (coverage > 0.5).view(np.uint8)
    is_edge = cv2.morphologyEx(interior, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
    alpha = np.float32(opacity) * np.where(is_edge, coverage * (coverage > MIN_COVERAGE), interior)[..., None]
    scale = np.broadcast_to(1 / (1 - alpha), (height, width, len(color)))
    return MarkTemplate.from_dense(detection, scale, -alpha * color * scale, alpha * contrast)


def _fit_mark(frames: Sequence[ImageArray], hole: Mask) -> _MarkFit | None:
    if not len(indices := np.flatnonzero(hole)):
        return None
    marked = np.stack([flatten_pixels(frame)[indices] for frame in frames]).astype(np.float32)
    content = np.stack([flatten_pixels(_inpaint_hole(frame, hole))[indices] for frame in frames])
    strength = np.linalg.norm(np.median(marked - content, 0), axis=1)
    is_core = strength > 0.6 * np.percentile(strength, 90)
    for _ in range(2):
        if is_core.sum() < 50 or (blend := _fit_blend(marked[:, is_core], content[:, is_core])) is None:
            return None
        opacity, color = blend
        pixel_coverage = _fit_alpha(marked, content, color) / opacity
        is_core = pixel_coverage > 0.7
    coverage = np.zeros(hole.shape, np.float32)
    coverage.ravel()[indices] = np.clip(pixel_coverage, 0, 1.1)
    differences = content[:, is_core] - color
    contrast = np.sign(differences.mean((0, 1))) * np.sqrt(np.square(differences).mean((0, 1)))
    return _MarkFit(opacity, color, coverage, contrast)


def _inpaint_hole(image: ImageArray, hole: Mask) -> np.ndarray:
    """Fill `hole` with local means of the known pixels, by push-pull interpolation on an image pyramid."""
    known = (~hole).astype(np.float32)
    pyramid: list[tuple[np.ndarray, np.ndarray]] = [(np.atleast_3d(image) * known[..., None], known)]
    while min(pyramid[-1][1].shape) > 4:
        pyramid.append((np.atleast_3d(cv2.pyrDown(pyramid[-1][0])), cv2.pyrDown(pyramid[-1][1])))
    estimate = pyramid[-1][0] / (pyramid[-1][1][..., None] + 1e-6)
    for weighted_sum, weight in reversed(pyramid[:-1]):
        coarse = np.atleast_3d(cv2.resize(estimate, weight.shape[::-1]))
        estimate = (weighted_sum + 0.05 * coarse) / (weight[..., None] + 0.05)
    return np.asarray(estimate, np.float32)


def _fit_blend(marked: np.ndarray, content: np.ndarray) -> tuple[float, np.ndarray] | None:
    """Fit marked = (1 - opacity) * content + opacity * color with outlier rejection, and return opacity and color."""
    marked, content = (
        values.reshape(-1, values.shape[2])[:: values.size // 60_000 + 1] for values in (marked, content)
    )
    opacity, premultiplied_color = 0.0, np.zeros(marked.shape[1])
    is_inlier = np.ones(len(marked), bool)
    for _ in range(4):
        before, after = content[is_inlier].mean(0), marked[is_inlier].mean(0)
        opacity = float(np.max(np.abs(after - before) / (np.where(after > before, 255 - before, before) + 1)))
        if (content_std := (content[is_inlier] - before).std()) >= MIN_CONTENT_STD_LEVELS:
            # Both variables have errors, which would bias a least-squares slope toward zero.
            opacity = max(opacity, 1 - float((marked[is_inlier] - after).std() / content_std))
        offsets = marked - (1 - opacity) * content
        premultiplied_color = np.median(offsets[is_inlier], 0)
        deviations = offsets - premultiplied_color
        errors = np.linalg.norm(deviations, axis=1)
        is_inlier = errors <= np.percentile(errors, 60)
    if not MIN_OPACITY < opacity < MAX_OPACITY:
        return None
    return opacity, (premultiplied_color / opacity).astype(np.float32)


def _fit_alpha(marked: np.ndarray, content: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Fit each pixel's alpha over the frames, by iteratively reweighted least squares."""
    direction, change = color - content, marked - content
    products, squares = (direction * change).sum(2), np.square(direction).sum(2) + 1
    alpha = np.median(products / squares, 0)
    for _ in range(2):
        weights = 1 / (np.square(change - alpha[:, None] * direction).sum(2) + 30)
        alpha = (weights * products).sum(0) / (weights * squares).sum(0)
    return np.asarray(alpha)
