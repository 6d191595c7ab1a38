"""Estimate a mark's main ink from the network's prediction and from the unmarked pixels next to the mark."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fewrnet.imageops import (
    LUMA_WEIGHTS,
    ImageArray,
    Mask,
    compute_difference,
    erode_mask,
    gather_pixels,
    subsample_evenly,
)
from fewrnet.removal.background import PageBackground
from fewrnet.removal.refinement.blend import LEVEL, BlendModel, compute_distance, compute_tolerance
from fewrnet.removal.refinement.opacity import OpacityEstimator

MIN_SAMPLE_COUNT = 80
MIN_INTERIOR_SAMPLE_COUNT = 60
MAX_SAMPLE_COUNT = 4000
MAX_BACKGROUND_SAMPLE_COUNT = 500
MODE_CANDIDATE_COUNT = 40
MIN_CHANGE = 2.4 * LEVEL
MAX_BACKGROUND_DISTANCE = 14 * LEVEL
MIN_FOREGROUND_DISTANCE = 45 * LEVEL
MAX_PLAIN_RANGE = 16 * LEVEL
NOISE_FLOOR = 4 * LEVEL
NEIGHBOR_DISTANCES_PX = 4, 8, 15  # Where unmarked pixels are sampled around a marked one.
PAGE_BACKGROUND_VOTE_WEIGHT = 3
MIN_EXPLAINED_FRACTION = 0.3
MIN_COLORED_SATURATION = 0.12  # The range of a color delta's channels, as a fraction of the largest.
MIN_CHROMA_SHARPNESS = 0.78  # Of chroma edges relative to luma edges. After JPEG it is about 0.5.


@dataclass(frozen=True)
class InkEstimate:
    """A mark's blend model, with measures of how well it fits."""

    blend: BlendModel
    local_background: np.ndarray  # The color under most of the mark, with shape (3, 1).
    residual: np.ndarray  # `local_background` minus the network's prediction of it.
    noise_level: float  # Of the local background.
    explained_fraction: float  # Of the marked background pixels, those that `blend` explains.
    is_uniform: bool
    is_colored: bool
    has_sharp_chroma: bool  # If chroma was subsampled, one pixel's hue says little about its coverage.


class _PixelSample(NamedTuple):
    """Pixels inside a mark. `neighbors` has one row for each offset, and is valid where `is_neighbor_unmarked`."""

    marked: np.ndarray
    prediction: np.ndarray
    neighbors: np.ndarray
    is_neighbor_unmarked: np.ndarray

    def select_pixels(self, selector: np.ndarray) -> _PixelSample:
        return _PixelSample(*(values[..., selector] for values in self))


def estimate_ink(
    marked: ImageArray, prediction: ImageArray, mask: Mask, background: PageBackground, fill_mask: Mask | None = None
) -> InkEstimate | None:
    """Estimate the ink that explains most of the difference between `marked` and `prediction`.

    Args:
        marked: A crop of the page with the mark.
        prediction: The same crop of the network's output.
        mask: The pixels that may belong to the mark.
        background: The page's background.
        fill_mask: Pixels under a white fill, which are excluded from the unmarked reference pixels.

    Returns:
        The estimate, or None if no single ink explains `MIN_EXPLAINED_FRACTION` of the change.
    """
    marked, prediction = np.ascontiguousarray(marked), np.ascontiguousarray(prediction)
    is_changed = compute_difference(marked, prediction) > round(MIN_CHANGE * np.iinfo(marked.dtype).max)
    mark_mask = is_changed & mask
    indices = subsample_evenly(np.flatnonzero(erode_mask(mark_mask, 3)), MAX_SAMPLE_COUNT)
    if len(indices) < MIN_SAMPLE_COUNT:
        return None
    neighbor_indices = _get_neighbor_indices(indices, NEIGHBOR_DISTANCES_PX, marked.shape)
    sample = _PixelSample(
        gather_pixels(marked, indices),
        gather_pixels(prediction, indices),
        gather_pixels(marked, neighbor_indices),
        erode_mask(~(is_changed if fill_mask is None else is_changed | fill_mask), 3).take(neighbor_indices),
    )
    distance = compute_distance(sample.prediction, _find_dominant_color(sample.prediction, background))
    is_background, is_foreground = distance < MAX_BACKGROUND_DISTANCE, distance > MIN_FOREGROUND_DISTANCE
    if np.count_nonzero(is_background) < MIN_SAMPLE_COUNT:
        return None
    # Partly covered pixels at the mark's edge would bias the alpha downward.
    is_interior = is_foreground & erode_mask(mark_mask, 5).take(indices)
    on_background = sample.select_pixels(is_background)
    foreground = sample.select_pixels(is_interior if is_interior.sum() > MIN_INTERIOR_SAMPLE_COUNT else is_foreground)
    color_delta, local_background, residual, noise_level = _measure_background(on_background)
    estimator = OpacityEstimator(color_delta, local_background, foreground.marked, foreground.prediction)
    blend = estimator.fit_prediction()

    errors = compute_distance(blend.invert_blend(on_background.marked), on_background.prediction + residual)
    is_explained = errors < compute_tolerance(np.abs(color_delta).max())
    if (explained_fraction := float(is_explained.mean())) < MIN_EXPLAINED_FRACTION:
        return None
    # A rubber stamp's ink is uneven, and inverting a high alpha amplifies noise. Both give large errors.
    is_uniform = bool(np.median(errors[is_explained]) < 1.5 * noise_level + NOISE_FLOOR)
    if is_uniform:
        is_reference = compute_distance(sample.neighbors, local_background[..., None]) > MIN_FOREGROUND_DISTANCE
        blend = estimator.fit_unmarked_foreground(sample.neighbors[:, sample.is_neighbor_unmarked & is_reference])
    is_colored = bool(np.ptp(color_delta) > MIN_COLORED_SATURATION * np.abs(color_delta).max())
    is_sharp = is_colored and _has_sharp_chroma(
        marked, prediction, mark_mask & ~erode_mask(mark_mask, 5), color_delta[:, 0]
    )
    return InkEstimate(
        blend, local_background, residual, noise_level, explained_fraction, is_uniform, is_colored, is_sharp
    )


def _measure_background(sample: _PixelSample) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return the ink's color delta, the local background, the prediction's residual and the noise level.

    The network is biased toward the page's background color. The unmarked neighbors measure that bias.
    """
    mode_indices = np.flatnonzero(_find_dominant_deltas(sample.prediction - sample.marked))
    covered = sample.select_pixels(subsample_evenly(mode_indices, MAX_BACKGROUND_SAMPLE_COUNT))
    color_delta, local_background = (
        np.median(pixels, 1, keepdims=True) for pixels in (covered.prediction - covered.marked, covered.prediction)
    )
    steps = (covered.neighbors - covered.prediction[:, None])[:, covered.is_neighbor_unmarked]
    steps = steps[:, np.abs(steps).max(0) < compute_tolerance(np.abs(color_delta).max())]
    steps = steps if steps.shape[1] > MIN_SAMPLE_COUNT else np.zeros_like(color_delta)
    residual = np.median(steps, 1, keepdims=True)
    return (
        color_delta + residual,
        local_background + residual,
        residual,
        float(np.median(compute_distance(steps, residual))),
    )


def _find_dominant_color(pixels: np.ndarray, background: PageBackground) -> np.ndarray:
    """Return the mode of `pixels`, weighted toward the page's background, where the network is most accurate."""
    candidates = pixels[:, subsample_evenly(np.arange(pixels.shape[1]), MODE_CANDIDATE_COUNT), None]
    is_near = compute_distance(pixels[:, None], candidates) < MAX_BACKGROUND_DISTANCE
    is_page_background = compute_distance(candidates, background.color)[:, 0] < MAX_BACKGROUND_DISTANCE
    votes = is_near.sum(1) * np.where(is_page_background, PAGE_BACKGROUND_VOTE_WEIGHT, 1)
    return np.asarray(np.median(pixels[:, is_near[votes.argmax()]], 1, keepdims=True))


def _find_dominant_deltas(color_deltas: np.ndarray) -> np.ndarray:
    """Flag the deltas near their mode. Large deltas get more weight, because a mark's edges are only partly covered."""
    candidates = color_deltas[:, subsample_evenly(np.arange(color_deltas.shape[1]), MODE_CANDIDATE_COUNT), None]
    norms = np.abs(candidates).sum(0)
    is_near = np.abs(color_deltas[:, None] - candidates).sum(0) < 0.08 * norms + 3 * LEVEL
    return np.asarray(is_near[(is_near.sum(1) * np.sqrt(norms[:, 0])).argmax()])


def _has_sharp_chroma(marked: ImageArray, prediction: ImageArray, edge_mask: Mask, color_delta: np.ndarray) -> bool:
    indices, hue = subsample_evenly(np.flatnonzero(edge_mask), MAX_SAMPLE_COUNT), color_delta - color_delta.mean()
    stencil = np.vstack([indices, _get_neighbor_indices(indices, (1,), marked.shape)])
    before, after = gather_pixels(marked, stencil), gather_pixels(prediction, stencil)
    is_plain = np.ptp(after[1], axis=0) < MAX_PLAIN_RANGE

    def sum_laplacian(pixels: np.ndarray, direction: np.ndarray) -> float:
        return float(np.abs(direction @ (4 * pixels[:, 0] - pixels[:, 1:].sum(1)))[is_plain].sum())

    chroma_sharpness = sum_laplacian(before, hue) * abs(color_delta @ LUMA_WEIGHTS)
    luma_sharpness = sum_laplacian(after - before, LUMA_WEIGHTS) * abs(color_delta @ hue)
    return bool(chroma_sharpness > MIN_CHROMA_SHARPNESS * luma_sharpness)


def _get_neighbor_indices(indices: np.ndarray, distances: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Return one row of flat indices for each distance in each of the four directions."""
    offsets = np.outer(distances, (1, -1, shape[1], -shape[1])).reshape(-1, 1)
    return np.asarray(np.clip(indices + offsets, 0, shape[0] * shape[1] - 1))
