"""The template of a repeated mark: the pixels that it covers, and the scale and offset that invert it at each."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask, compute_channel_max, dilate_mask, subsample_evenly
from fewrnet.removal.detection import Detection, PageDetections

MIN_LEVEL = 0.5  # A pixel with a smaller color delta is not part of the mark.
MAP_WIDTH_PX = 4096
MAX_CANDIDATE_COUNT = 150_000
MAX_PROBE_COUNT = 3000
PROBES_PER_GROUP = 100
# Residuals are fractions of the step at the mark's edge.
MAX_MEDIAN_EDGE_RESIDUAL = 0.12
MAX_LOCAL_EDGE_RESIDUAL = 0.3  # In 90% of the groups of probes.
MAX_UNEXPLAINED_FRACTION = 0.06  # Of the detector's mask near the mark.


@dataclass(frozen=True)
class _EdgeProbes:
    """Pairs of pixels across the mark's edges. Content rarely has the same edges, so they test for the mark."""

    indices: np.ndarray  # Flat indices into the page, with shape (2, count): inside the mark, and outside it.
    # The residual is linear in the two pixels.
    weights: np.ndarray  # Shape (2, count, channels).
    bias: np.ndarray


@dataclass(frozen=True, eq=False)
class MarkTemplate:
    """A sparse per-pixel affine map that removes one mark from uint8 pages of one shape."""

    detection: Detection
    shape: tuple[int, ...]  # Height, width and channels.
    indices: np.ndarray  # Flat indices into the page, ascending.
    # These three have one row for each index and one column for each channel.
    scale: np.ndarray
    offset: np.ndarray
    color_delta: np.ndarray  # What removing the mark adds to a typical page.

    @classmethod
    def from_dense(
        cls, detection: Detection, scale: np.ndarray, offset: np.ndarray, color_delta: np.ndarray
    ) -> MarkTemplate:
        """Create a template from arrays of shape (height, width, channels)."""
        indices = np.flatnonzero(compute_channel_max(color_delta) > MIN_LEVEL)
        sparse_arrays = (flatten_pixels(values)[indices] for values in (scale, offset, color_delta))
        return cls(detection, color_delta.shape, indices, *sparse_arrays)

    def invert_blend(self, image: ImageArray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the content under the template's `rows`, without rounding or clipping."""
        return np.asarray(flatten_pixels(image).take(self.indices[rows], 0) * self.scale[rows] + self.offset[rows])

    def remove_from_image(self, image: ImageArray) -> ImageArray:
        """Return a copy of `image` without the mark."""
        result = image.copy()
        flatten_pixels(result)[self.indices] = np.clip(np.rint(self.invert_blend(image)), 0, 255)
        return result

    def matches_image(self, image: ImageArray) -> bool:
        """Return whether removing the mark from `image` removes all of its edges."""
        if np.atleast_3d(image).shape != self.shape:
            return False
        if len(residuals := self.measure_edge_residuals(image)) < PROBES_PER_GROUP:
            return False
        groups = residuals[: len(residuals) // PROBES_PER_GROUP * PROBES_PER_GROUP].reshape(-1, PROBES_PER_GROUP)
        local_residual = np.percentile(np.abs(np.median(groups, 1)), 90)
        return bool(abs(np.median(residuals)) < MAX_MEDIAN_EDGE_RESIDUAL and local_residual < MAX_LOCAL_EDGE_RESIDUAL)

    def measure_edge_residuals(self, image: ImageArray) -> np.ndarray:
        """Return the step that remains at each probe after removal, as a fraction of the mark's own step."""
        probes = self._probes
        pixels = flatten_pixels(image).take(probes.indices, 0)
        return np.asarray(np.einsum("pnc,pnc->n", pixels.astype(np.float32), probes.weights) + probes.bias)

    def explains_page(self, image: ImageArray, page: PageDetections) -> bool:
        """Return whether the template matches `image` and covers all that the detector found at its position.

        Matching alone is not enough, because two different words can share some strokes.
        """
        detected = page.detector_output.mask[0] > 0.8
        if detected.shape != self.detection.mask.shape or not self.matches_image(image):
            return False
        detected &= dilate_mask(self.detection.mask, 9)
        return bool((detected & ~self._coarse_mask).sum() <= MAX_UNEXPLAINED_FRACTION * detected.sum())

    @cached_property
    def _coarse_mask(self) -> Mask:
        y, x = np.divmod(self.indices, self.shape[1])
        height, width = self.detection.mask.shape
        mask = np.zeros((height, width), bool)
        mask[y * height // self.shape[0], x * width // self.shape[1]] = True
        return dilate_mask(mask, 5)

    def to_dense(self, values: np.ndarray) -> np.ndarray:
        """Scatter `values`, with one row for each index, into a float32 array of the page's size."""
        dense = np.zeros((*self.shape[:2], values.shape[1]), np.float32)
        flatten_pixels(dense)[self.indices] = values
        return dense

    def render_strength(self) -> np.ndarray:
        """Return the largest channel of `color_delta` as a uint8 map of the page. It is 0 only outside the mark."""
        strength, levels = np.zeros(self.shape[:2], np.uint8), compute_channel_max(self.color_delta[:, None])[:, 0]
        strength.ravel()[self.indices] = np.ceil(levels).clip(max=255)
        return strength

    def warp_affine(self, matrix: np.ndarray, shape: tuple[int, ...]) -> MarkTemplate:
        """Return the template transformed by the 2 x 3 `matrix` onto a page of `shape`."""
        support = cv2.warpAffine(self.render_strength(), matrix, (shape[1], shape[0]), flags=cv2.INTER_NEAREST) > 0
        indices = np.flatnonzero(dilate_mask(support, 3))
        # Only these pixels are interpolated. OpenCV limits the width of a map, so they are arranged in rows.
        padded_indices = np.pad(indices, (0, MAP_WIDTH_PX - len(indices) % MAP_WIDTH_PX)).reshape(-1, MAP_WIDTH_PX)
        y, x = np.divmod(padded_indices, shape[1])
        positions = cv2.transform(np.dstack([x, y]).astype(np.float32), cv2.invertAffineTransform(matrix))
        plane = np.zeros(self.shape[:2], np.float32)

        def warp_column(values: np.ndarray) -> np.ndarray:
            plane.ravel()[self.indices] = values
            return cv2.remap(plane, positions, np.empty(0), cv2.INTER_CUBIC).ravel()[: len(indices)]

        gain = 1 / self.scale  # Alpha and premultiplied color interpolate linearly; scale and offset do not.
        alpha, weighted_offset, color_delta = (
            np.column_stack([warp_column(column) for column in values.T])
            for values in (1 - gain, self.offset * gain, self.color_delta)
        )
        scale, is_marked = 1 / np.clip(1 - alpha, 0.05, 1), compute_channel_max(color_delta[:, None])[:, 0] > MIN_LEVEL
        arrays = (values.compress(is_marked, 0) for values in (indices, scale, weighted_offset * scale, color_delta))
        return MarkTemplate(self.detection, (*shape[:2], self.shape[2]), *arrays)

    @cached_property
    def _probes(self) -> _EdgeProbes:
        (height, width, _), strength = self.shape, self.render_strength()
        local_max = cv2.dilate(strength, np.ones((7, 7), np.uint8)).take(self.indices)
        candidates = np.flatnonzero(strength.take(self.indices) > np.maximum(4, 0.6 * local_max))
        candidates = subsample_evenly(candidates, MAX_CANDIDATE_COUNT)
        y, x = np.divmod(self.indices[candidates], width)
        outer = np.full(len(candidates), -1)
        for distance in (2, 3, 5):
            for dy, dx in ((0, distance), (0, -distance), (distance, 0), (-distance, 0)):
                neighbors = np.clip(y + dy, 0, height - 1) * width + np.clip(x + dx, 0, width - 1)
                outer = np.where((outer < 0) & (strength.ravel()[neighbors] == 0), neighbors, outer)
            if (outer >= 0).sum() >= MAX_PROBE_COUNT:
                break
        paired = np.flatnonzero(outer >= 0)
        # Sorting by band and then by column keeps each group of probes close together.
        order = np.argsort(y[paired] * 8 // height * width + x[paired], kind="stable")
        paired = subsample_evenly(paired[order], MAX_PROBE_COUNT)
        rows = candidates[paired]
        direction = self.color_delta[rows] / np.square(self.color_delta[rows]).sum(1, keepdims=True)
        weights = np.stack([direction * self.scale[rows], -direction]).astype(np.float32)
        bias = (direction * self.offset[rows]).sum(1)
        return _EdgeProbes(np.stack([self.indices[rows], outer[paired]]), weights, bias)


def flatten_pixels(image: np.ndarray) -> np.ndarray:
    """Return a view of `image` with one row for each pixel and one column for each channel."""
    return image.reshape(image.shape[0] * image.shape[1], -1)
