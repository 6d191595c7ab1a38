"""Remove a tiled mark from text and images, using the coverage that its tiles show on the plain background."""

import logging

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask, compute_change_mask, gather_pixels, scatter_pixels, subsample_evenly
from fewrnet.removal.refinement.blend import LEVEL, BlendModel, compute_distance, dot_pixels
from fewrnet.removal.refinement.estimation import (
    MAX_BACKGROUND_DISTANCE,
    MAX_SAMPLE_COUNT,
    MIN_FOREGROUND_DISTANCE,
    MIN_SAMPLE_COUNT,
    InkEstimate,
)
from fewrnet.removal.refinement.lattice import average_tiles, find_lattice

logger = logging.getLogger(__name__)

MAX_RELATIVE_TILE_ERROR = 0.18  # Between the tiles and their mean, as a fraction of the sum of both.
# Coverage maps are uint8.
MIN_COVERAGE_LEVEL = 5
MIN_EDGE_COVERAGE_STEP = 100
EDGE_VOTE_SIGMA = 6 * LEVEL
CELL_SIZE_PX = 8
CELL_WINDOW_SIZE = 7
MIN_EDGE_REMOVAL_SCORE = 0.03
MIN_AGREEMENT_FRACTION = 0.6
MAX_OTHER_MARK_PX_PER_CELL = 0.8


def refine_tiled_mark(marked: ImageArray, prediction: ImageArray, restored: ImageArray, ink: InkEstimate) -> ImageArray:
    """Improve `restored` where the network's `prediction` shows that the mark repeats on a lattice.

    All three images are whole pages. `restored` itself is returned if no lattice fits.
    """
    is_changed = compute_change_mask(marked, prediction)
    predicted_coverage = _compute_predicted_coverage(marked, prediction, is_changed, ink.blend)
    background_weight = _compute_background_weight(prediction, ink.local_background)
    if (lattice := find_lattice(predicted_coverage)) is None:
        return restored
    coverage = average_tiles(predicted_coverage, background_weight, lattice)
    indices = np.flatnonzero(coverage > MIN_COVERAGE_LEVEL)
    sample = subsample_evenly(indices[background_weight.take(indices) > 0], MAX_SAMPLE_COUNT)
    if not _is_prediction_explained(ink.blend, marked, prediction, coverage, sample):
        return restored
    logger.debug("The mark repeats on the lattice %s", lattice.round(2).tolist())
    inner, outer = _find_edge_pairs(coverage, subsample_evenly(indices, 20 * MAX_SAMPLE_COUNT))
    blend = _refit_blend(ink, marked, coverage, inner, outer)

    # An image can hide a mark that lies under the content. Inverting the mark there would add its negative.
    grid = _CellGrid(coverage.shape)
    expected, removed = _gather_coverage(coverage, indices), _gather_coverage(predicted_coverage, indices)
    agreement = grid.average_sums(indices, np.minimum(removed, expected)) / (
        grid.average_sums(indices, expected) + 1e-6
    )
    edge_score = _score_edge_removal(blend, marked, coverage, inner, outer, grid)
    is_present = (agreement > MIN_AGREEMENT_FRACTION) | (edge_score > MIN_EDGE_REMOVAL_SCORE)
    # A change between the tiles belongs to a second mark, so the prediction is kept there.
    is_between_tiles = cv2.dilate(coverage, np.ones((5, 5))) <= MIN_COVERAGE_LEVEL
    others = np.flatnonzero(is_changed & (background_weight > 0) & is_between_tiles)
    others = others[compute_distance(gather_pixels(marked, others), gather_pixels(prediction, others)) > 8 * LEVEL]
    is_cell_reliable = is_present & (grid.average_sums(others) < MAX_OTHER_MARK_PX_PER_CELL)

    indices = np.flatnonzero(((coverage > MIN_COVERAGE_LEVEL) | is_changed) & (background_weight == 0))
    is_foreground = compute_distance(gather_pixels(prediction, indices), ink.local_background) > MAX_BACKGROUND_DISTANCE
    indices = indices[is_cell_reliable.take(grid.get_cell_indices(indices)) & is_foreground]
    content = blend.invert_blend(gather_pixels(marked, indices), _gather_coverage(coverage, indices))
    return scatter_pixels(content, indices, restored)


def _gather_coverage(coverage: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.asarray(coverage.take(indices) * np.float32(LEVEL))


class _CellGrid:
    """A coarse grid over the page, for local averages of sparse pixels."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._image_width, self._shape = shape[1], (shape[0] // CELL_SIZE_PX + 1, shape[1] // CELL_SIZE_PX + 1)

    def get_cell_indices(self, indices: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(indices, self._image_width)
        return np.asarray(rows // CELL_SIZE_PX * self._shape[1] + columns // CELL_SIZE_PX)

    def average_sums(self, indices: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Sum `values` in each cell, and average the sums over a window of cells."""
        sums = np.bincount(self.get_cell_indices(indices), values, self._shape[0] * self._shape[1])
        return cv2.blur(sums.reshape(self._shape).astype(np.float32), (CELL_WINDOW_SIZE, CELL_WINDOW_SIZE))


def _compute_predicted_coverage(
    marked: ImageArray, prediction: ImageArray, is_changed: Mask, blend: BlendModel
) -> np.ndarray:
    """Return the coverage that the network removed from each pixel, as uint8."""
    coverage_map, indices = np.zeros(marked.shape[:2], np.uint8), np.flatnonzero(is_changed)
    content = gather_pixels(prediction, indices)
    delta = blend.compute_color_delta(content)
    coverage = dot_pixels(content - gather_pixels(marked, indices), delta) / (dot_pixels(delta, delta) + 1e-4)
    coverage_map.ravel()[indices] = np.clip(255 * coverage + 0.5, 0, 255)
    return coverage_map


def _compute_background_weight(image: ImageArray, background: np.ndarray) -> np.ndarray:
    """Return a uint8 map that is 255 where a pixel and its neighbors have the `background` color, and 0 elsewhere."""
    color = background[: np.atleast_3d(image).shape[2], 0].astype(float)
    lower, upper = (
        np.iinfo(image.dtype).max * np.clip(color + offset, 0, 1)
        for offset in (-MAX_BACKGROUND_DISTANCE, MAX_BACKGROUND_DISTANCE)
    )
    return cv2.erode(cv2.inRange(image, lower, upper), np.ones((3, 3), np.uint8))


def _is_prediction_explained(
    blend: BlendModel, marked: ImageArray, prediction: ImageArray, coverage: np.ndarray, indices: np.ndarray
) -> bool:
    """Check that the mean tile in this one ink matches what the network removed at `indices`."""
    content = gather_pixels(prediction, indices)
    expected = _gather_coverage(coverage, indices) * blend.compute_color_delta(content)
    removed = content - gather_pixels(marked, indices)
    return bool(np.abs(expected - removed).sum() < MAX_RELATIVE_TILE_ERROR * (np.abs(expected) + np.abs(removed)).sum())


def _find_edge_pairs(coverage: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of flat indices, two pixels apart, of which the first has much higher coverage."""
    inner = np.tile(indices, (4, 1))
    outer = np.clip(inner + 2 * np.array([[1], [-1], [coverage.shape[1]], [-coverage.shape[1]]]), 0, coverage.size - 1)
    is_edge = coverage.take(indices).astype(np.int16) - coverage.take(outer) > MIN_EDGE_COVERAGE_STEP
    return inner[is_edge], outer[is_edge]


def _refit_blend(
    ink: InkEstimate, marked: ImageArray, coverage: np.ndarray, inner: np.ndarray, outer: np.ndarray
) -> BlendModel:
    """Return the blend model that most often leaves no step where the mark's edge crosses content."""
    background, outer_pixels = ink.local_background, gather_pixels(marked, outer)
    next_pixels = gather_pixels(marked, np.clip(2 * outer - inner, 0, coverage.size - 1))
    is_usable = (
        (compute_distance(outer_pixels, background) > MIN_FOREGROUND_DISTANCE)
        & (compute_distance(outer_pixels, next_pixels) < MAX_BACKGROUND_DISTANCE)
        & (coverage.take(outer) < MIN_EDGE_COVERAGE_STEP / 3)
    )
    inner, outer = (subsample_evenly(indices[is_usable], MAX_SAMPLE_COUNT // 3) for indices in (inner, outer))
    if len(inner) < MIN_SAMPLE_COUNT:
        return ink.blend
    candidates = BlendModel.from_color_delta(ink.blend.compute_color_delta(background), background)
    outer_content = ink.blend.invert_blend(gather_pixels(marked, outer), _gather_coverage(coverage, outer))
    inner_content = candidates.invert_blend(gather_pixels(marked, inner), _gather_coverage(coverage, inner))
    votes = np.exp(-np.square(inner_content - outer_content).mean(1) / (2 * EDGE_VOTE_SIGMA**2)).sum(1)
    return candidates.get_candidate(votes.argmax()) if votes.max() > MIN_SAMPLE_COUNT else ink.blend


def _score_edge_removal(
    blend: BlendModel, marked: ImageArray, coverage: np.ndarray, inner: np.ndarray, outer: np.ndarray, grid: _CellGrid
) -> np.ndarray:
    """Score each cell, from 1 where inverting the mark removes edges to -1 where it adds them."""
    pairs = [(gather_pixels(marked, indices), _gather_coverage(coverage, indices)) for indices in (inner, outer)]
    before, after = pairs[0][0] - pairs[1][0], blend.invert_blend(*pairs[0]) - blend.invert_blend(*pairs[1])
    mark_step = np.abs(before - after).sum(0) + 3 * LEVEL
    step_before, step_after = np.abs(before).sum(0) / mark_step, np.abs(after).sum(0) / mark_step
    votes = (step_before - step_after) / (1 + np.minimum(step_before, step_after) ** 2)  # Discounts content edges.
    return cv2.erode(grid.average_sums(inner, votes) / (grid.average_sums(inner) + 0.02), np.ones((3, 3), np.uint8))
