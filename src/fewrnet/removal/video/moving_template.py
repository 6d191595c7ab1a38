"""A translucent single-color mark in its own coordinates: how to find it in a frame, and how to invert it there."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fewrnet.imageops import LUMA_WEIGHTS, ImageArray, dilate_mask, subsample_evenly

type Position = np.ndarray  # (x, y) of the template's top left corner, in pixels of the frame.

PROBE_COUNT = 192
COARSE_PROBE_COUNT = 32
COARSE_CANDIDATE_COUNT = 64
MIN_INNER_ALPHA_FRACTION = 0.8  # Of the peak alpha.
MAX_OUTER_ALPHA_FRACTION = 0.25
MAX_PROBE_DISTANCE_PX = 4
MIN_STEP_LEVELS = 7  # A smaller expected step is lost in compression noise.
MIN_STEP_RATIO = 0.55  # Of the observed step to the expected one. The range allows for a subpixel offset.
MAX_STEP_RATIO = 1.35
MIN_USABLE_PROBE_FRACTION = 0.25
MAX_ALPHA = 0.85
SUBPIXEL_STEPS_PX = (0.5, 0.25, 0.125)


@dataclass(frozen=True, eq=False)
class MovingTemplate:
    """A mark that blends as `(1 - alpha) * content + alpha * color`.

    Attributes:
        alpha: (height, width) float32, with a transparent margin.
        color: RGB from 0 to 255.
    """

    alpha: np.ndarray
    color: np.ndarray

    @cached_property
    def peak_alpha(self) -> float:
        """The opacity inside the mark's strokes."""
        return float(np.percentile(self.alpha[self.alpha >= self.alpha.max() / 2], 80))

    def search_near(self, gray: np.ndarray, position: Position, radius_px: int) -> tuple[Position, float]:
        """Return the best position within `radius_px` of `position`, and its score from 0 to 1."""
        offsets = np.mgrid[-radius_px : radius_px + 1, -radius_px : radius_px + 1].reshape(2, -1).T
        return self._select_best(gray, np.rint(position).astype(int) + offsets)

    def search_frame(self, gray: np.ndarray) -> tuple[Position, float]:
        """Return the best position in a whole (height, width) uint8 frame, and its score from 0 to 1."""
        height, width = self.alpha.shape
        padded = cv2.copyMakeBorder(gray, height, height, width, width, cv2.BORDER_REPLICATE)
        lower, upper = (cv2.LUT(padded, bounds) for bounds in self._inner_bounds)
        rows, columns = len(padded) - height, padded.shape[1] - width
        votes = np.zeros((rows, columns), np.uint8)
        for x, y, outer_x, outer_y in subsample_evenly(self._probes, COARSE_PROBE_COUNT):
            outer = np.s_[outer_y : outer_y + rows, outer_x : outer_x + columns]
            votes -= cv2.inRange(padded[y : y + rows, x : x + columns], lower[outer], upper[outer])  # -255 is 1.
        indices = np.flatnonzero(votes >= max(1, 0.7 * votes.max()))
        indices = indices[np.argsort(votes.ravel()[indices])[-COARSE_CANDIDATE_COUNT:]]
        candidates = np.column_stack([indices % columns - width, indices // columns - height])
        return self.search_near(gray, self._select_best(gray, candidates)[0] if len(indices) else np.zeros(2), 1)

    def refine_position(self, gray: np.ndarray, position: Position) -> Position:
        """Return the subpixel position near `position` at which inversion leaves the fewest edges."""
        window = self.get_window(position, gray.shape)
        marked = gray[window].astype(np.float32)

        def measure_edges(candidate: Position) -> float:
            alpha = self.render_alpha(candidate, window)
            restored = (marked - alpha * self._luma) / (1 - alpha)
            return sum(float(np.sqrt(np.abs(np.diff(restored, axis=axis)) + 1).sum()) for axis in (0, 1))

        best = position.astype(float)
        best_cost = measure_edges(best) if marked.size else 0
        for step in SUBPIXEL_STEPS_PX if marked.size else ():
            for offset in step * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
                if (cost := measure_edges(best + offset)) < best_cost:
                    best, best_cost = best + offset, cost
        return best

    def get_window(self, position: Position, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Return the rows and columns that the template covers at `position`, in a frame of `shape`."""
        rows, columns = (
            slice(min(max(math.floor(start), 0), limit), min(max(math.ceil(start) + size, 0), limit))
            for start, size, limit in zip(position[::-1], self.alpha.shape, shape, strict=False)
        )
        return rows, columns

    def render_alpha(self, position: Position, window: tuple[slice, slice]) -> np.ndarray:
        """Return the alpha of the mark at `position`, for each pixel of a nonempty window."""
        rows, columns = window
        matrix = np.array([[1, 0, position[0] - columns.start], [0, 1, position[1] - rows.start]], np.float64)
        size = columns.stop - columns.start, rows.stop - rows.start
        return np.asarray(np.clip(cv2.warpAffine(self.alpha, matrix, size, flags=cv2.INTER_CUBIC), 0, MAX_ALPHA))

    def remove_from_image(self, image: ImageArray, position: Position) -> ImageArray:
        """Return a copy of a uint8 RGB image with the blend inverted at `position`."""
        result, window = image.copy(), self.get_window(position, image.shape)
        if result[window].size:
            alpha = self.render_alpha(position, window)[..., None]
            result[window] = np.clip(np.rint((image[window] - alpha * self.color) / (1 - alpha)), 0, 255)
        return result

    @property
    def _luma(self) -> float:
        return float(self.color @ LUMA_WEIGHTS)

    @cached_property
    def _probes(self) -> np.ndarray:
        """Rows of (x, y, outer x, outer y): a pixel inside a stroke, and the nearest one that is clear of the mark."""
        is_clear = ~dilate_mask(self.alpha > MAX_OUTER_ALPHA_FRACTION * self.peak_alpha, 3)
        distances, labels = cv2.distanceTransformWithLabels(
            (~is_clear).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        is_inner = self.alpha >= MIN_INNER_ALPHA_FRACTION * self.peak_alpha
        is_inner &= distances <= max(MAX_PROBE_DISTANCE_PX, distances[is_inner].min() + 1)
        columns, rows = np.nonzero(is_inner.T)  # In column order, so that a subsample spans the whole mark.
        outer_rows, outer_columns = np.argwhere(is_clear)[labels[rows, columns].astype(np.intp) - 1].T
        return subsample_evenly(np.column_stack([columns, rows, outer_columns, outer_rows]), PROBE_COUNT)

    @cached_property
    def _inner_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each outer level, the range of inner levels that the mark explains. It is empty without contrast."""
        levels = np.arange(256)
        steps = self.peak_alpha * (self._luma - levels)
        lower, upper = np.sort(np.clip(levels + np.outer((MIN_STEP_RATIO, MAX_STEP_RATIO), steps), 0, 255), 0)
        is_usable = np.abs(steps) >= MIN_STEP_LEVELS
        return np.where(is_usable, lower, 255).round().astype(np.uint8), (upper * is_usable).round().astype(np.uint8)

    def _select_best(self, gray: np.ndarray, positions: np.ndarray) -> tuple[Position, float]:
        """Score each position by the fraction of usable probes that show the mark's step."""
        height, width = gray.shape
        x, y, outer_x, outer_y = (self._probes[:, index] + positions[:, index % 2, None] for index in range(4))
        inner, outer = gray.take(y * width + x, mode="clip"), gray.take(outer_y * width + outer_x, mode="clip")
        lower, upper = (bounds[outer] for bounds in self._inner_bounds)
        is_usable = (lower <= upper) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        match_counts = (is_usable & (inner >= lower) & (inner <= upper)).sum(1)
        scores = match_counts / np.maximum(is_usable.sum(1), MIN_USABLE_PROBE_FRACTION * len(self._probes))
        return positions[scores.argmax()], float(scores.max())


def to_luma(image: ImageArray) -> np.ndarray:
    """Return the (height, width) uint8 luma of an RGB frame."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
