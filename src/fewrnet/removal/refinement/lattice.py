"""Find the lattice on which a tiled mark repeats, and average its tiles."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from fewrnet.imageops import downsample_by_factor, subsample_evenly

COARSE_SIZE_PX = 400  # Of the image in which the lattice is first estimated.
MIN_AUTOCORRELATION = 0.35
MIN_TILE_COUNT = 6
MAX_TILE_COUNT = 2000
MAX_AVERAGED_TILE_COUNT = 40
MAX_POINT_COUNT = 4000
TILE_BORDER_PX = 3


def find_lattice(coverage: np.ndarray) -> np.ndarray | None:
    """Find the lattice of a uint8 `coverage` map.

    Returns:
        Two basis vectors as rows (dy, dx), with subpixel accuracy, or None if the map does not repeat.
    """
    factor = math.ceil(math.sqrt(coverage.size) / COARSE_SIZE_PX)
    if min(coverage.shape) < 16 * factor:
        return None
    if (coarse_basis := _find_shortest_basis(downsample_by_factor(coverage, factor))) is None:
        return None
    if not MIN_TILE_COUNT <= coverage.size / abs(np.linalg.det(coarse_basis * factor)) <= MAX_TILE_COUNT:
        return None
    indices = subsample_evenly(np.flatnonzero(coverage > 127), MAX_POINT_COUNT)
    points = np.stack(np.divmod(indices, coverage.shape[1]), 1)
    return np.stack([_refine_vector(vector * factor, factor, coverage, points) for vector in coarse_basis])


def _find_shortest_basis(coverage: np.ndarray) -> np.ndarray | None:
    """Return the two shortest independent offsets at which the autocorrelation peaks."""
    height, width = coverage.shape
    padded = np.zeros([cv2.getOptimalDFTSize(3 * size // 2 + 1) for size in coverage.shape], np.float32)
    padded[:height, :width] = coverage - cv2.blur(coverage.astype(np.float32), (25, 25))
    spectrum = cv2.dft(padded)
    sums = cv2.idft(cv2.mulSpectrums(spectrum, spectrum, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT)
    dy, dx = np.arange(-2, height // 2), np.arange(-(width // 2), width // 2)
    overlaps = np.outer(1 - abs(dy) / height, 1 - abs(dx) / width)
    correlation = np.asarray(sums[np.ix_(dy, dx)] / overlaps / (sums[0, 0] + 1e-6), np.float32)
    is_peak = (correlation == cv2.dilate(correlation, np.ones((5, 5)))) & (correlation > MIN_AUTOCORRELATION)
    rows, columns = np.nonzero(is_peak)
    vectors, peaks = np.stack([dy[rows], dx[columns]], 1), correlation[rows, columns]
    is_valid = (vectors[:, 0] >= 0) & vectors.any(1)
    vectors = vectors[is_valid & (peaks > 0.72 * peaks[is_valid].max(initial=0))]
    vectors = vectors[np.argsort(np.hypot(*vectors.T), kind="stable")]
    for vector in vectors[1:]:
        if abs(np.linalg.det([vectors[0], vector])) > 0.4 * np.hypot(*vectors[0]) * np.hypot(*vector):
            return np.stack([vectors[0], vector]).astype(float)
    return None


def _refine_vector(vector: np.ndarray, max_error_px: int, coverage: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Measure a basis vector over increasing multiples of itself, which divides its error."""
    max_multiple = max(1, int(0.6 / np.abs(vector / coverage.shape).max()))
    for multiple in sorted({1, min(3, max_multiple), max_multiple}):
        radius = max_error_px + 1 if multiple == 1 else 3
        center, offsets = np.rint(multiple * vector).astype(int), np.arange(-radius, radius + 1)
        shifted = points + center
        shifted = shifted[((shifted >= radius) & (shifted < np.subtract(coverage.shape, radius))).all(1)]
        grid = (offsets[:, None] * coverage.shape[1] + offsets).reshape(-1, 1)
        scores = coverage.take(grid + shifted @ (coverage.shape[1], 1)).sum(1, dtype=float).reshape(len(offsets), -1)
        row, column = np.add(np.unravel_index(scores[1:-1, 1:-1].argmax(), (2 * radius - 1,) * 2), 1)
        subpixel_offset = (
            _interpolate_peak(*scores[row - 1 : row + 2, column]),
            _interpolate_peak(*scores[row, column - 1 : column + 2]),
        )
        vector = (center + offsets[[row, column]] + subpixel_offset) / multiple
    # Most programs tile at integer offsets, and then the tiles need no resampling.
    return np.where(abs(vector - np.rint(vector)) * max_multiple < 0.2, np.rint(vector), vector)


def _interpolate_peak(before: float, peak: float, after: float) -> float:
    return float(np.clip((after - before) / (2 * max(2 * peak - before - after, 1)), -0.5, 0.5))


def average_tiles(values: np.ndarray, weights: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """Return, at each pixel, the weighted mean of `values` over its equivalent positions on `lattice`.

    `values`, `weights` and the result are uint8 maps of one shape.
    """
    size = np.ceil(np.abs(lattice).sum(0)).astype(int) + 2 * TILE_BORDER_PX + 1
    origins = list(_iterate_tile_origins(lattice, size, values.shape))
    border = (size[0], size[0], size[1], size[1], cv2.BORDER_CONSTANT)
    planes = cv2.copyMakeBorder(cv2.merge([cv2.multiply(values, weights, scale=1 / 255), weights]), *border)

    def get_region(corner: np.ndarray) -> tuple[slice, ...]:
        return tuple(slice(start, start + length) for start, length in zip(corner + size, size, strict=True))

    strongest = sorted(origins, key=lambda origin: -planes[get_region(origin[0])][::5, ::5, 0].sum(dtype=int))
    sums = np.zeros((*size, 2), np.float32)
    for corner, subpixel_offset in strongest[:MAX_AVERAGED_TILE_COUNT]:
        sums += _shift_subpixel(planes[get_region(corner)], subpixel_offset)
    tile = 255 * sums[..., 0] / np.maximum(sums[..., 1], 128)
    result, inner = np.zeros(planes.shape[:2], np.uint8), (slice(TILE_BORDER_PX, -TILE_BORDER_PX),) * 2
    for corner, subpixel_offset in origins:
        result[get_region(corner)][inner] = np.clip(_shift_subpixel(tile, -subpixel_offset)[inner] + 0.5, 0, 255)
    return np.ascontiguousarray(result[size[0] : -size[0], size[1] : -size[1]])


def _iterate_tile_origins(
    lattice: np.ndarray, size: np.ndarray, shape: tuple[int, ...]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the corner of each tile that overlaps the page, as an integer position and a subpixel offset."""
    limit = np.ceil(np.abs(np.linalg.inv(lattice)).T @ (size + shape)).astype(int)
    positions = np.mgrid[-limit[0] : limit[0] + 1, -limit[1] : limit[1] + 1].reshape(2, -1).T @ lattice
    corners = np.rint(positions).astype(int)
    is_on_page = ((corners > -size) & (corners < shape)).all(1)
    return zip(corners[is_on_page], (positions - corners)[is_on_page], strict=True)


def _shift_subpixel(image: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Resample `image` at `offset` (dy, dx) with a Lanczos kernel."""
    if not offset.any():
        return image
    distances = np.arange(-2, 3) - offset[:, None]
    kernels = np.sinc(distances) * np.sinc(distances / 2.5)
    vertical, horizontal = kernels / kernels.sum(1, keepdims=True)
    return cv2.sepFilter2D(image, cv2.CV_32F, horizontal, vertical)
