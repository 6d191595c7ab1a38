"""Fill a box from the background around it: a flat color, a gradient, straight bands and paper grain."""

import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewrnet.geometry import Box
from fewrnet.imageops import ImageArray, get_box_region
from fewrnet.removal.tiling import Region, iterate_tiles

MIN_STRIP_THICKNESS_PX = 6
STRIP_THICKNESS_FRACTION = 0.012  # Of the image's size. A strip is thicker than two strokes of body text.
MEDIAN_WINDOW_THICKNESSES = 3
MAX_SHADING_LEVELS = 12  # Of 255. A larger deviation from the fitted gradient is content, or a band of another color.
MIN_GRAIN_LEVELS = 0.75  # Less noise than this is only quantization.
MAX_GRAIN_SIZE_PX = 2.0
FIT_ITERATION_COUNT = 6


def erase_box(image: ImageArray, box: Box) -> ImageArray:
    """Return a copy of `image` in which the pixels wholly inside `box` show the surrounding background.

    Print beside the box is never continued into it. The result is deterministic, so it does not flicker in a video.

    Args:
        image: The whole page. It is not modified.
        box: The box to fill, in fractions of the image.
    """
    result = image.copy()
    rows, columns = region = get_box_region(box, image.shape)
    height, width = rows.stop - rows.start, columns.stop - columns.start
    if height < 1 or width < 1:
        return result
    level = np.iinfo(image.dtype).max / 255
    thickness = max(MIN_STRIP_THICKNESS_PX, round(STRIP_THICKNESS_FRACTION * math.sqrt(math.prod(image.shape[:2]))))
    strips = {side: strip / np.float32(level) for side, strip in _get_strips(image, region, thickness).items()}
    window = MEDIAN_WINDOW_THICKNESSES * thickness | 1
    profiles = {side: _smooth_profile(np.median(strip, 0), window) for side, strip in strips.items()}
    ys, xs = ((np.arange(size, dtype=np.float32) + 0.5) / size for size in (height, width))
    coordinates = {side: _get_coordinates(side, len(strip), ys, xs) for side, strip in strips.items()}
    plane = _fit_plane(np.concatenate(list(coordinates.values())), np.concatenate(list(profiles.values())))
    residuals = {side: profiles[side] - coordinates[side] @ plane for side in strips}
    column_bands, row_bands = (
        _find_bands(residuals, "top", "bottom", width),
        _find_bands(residuals, "left", "right", height),
    )
    grain, rng = _measure_grain(strips, profiles), np.random.default_rng(0)
    target = np.atleast_3d(result)[region]
    for tile in iterate_tiles(np.ones((height, width), bool)):
        y, x = ys[tile[0], None, None], xs[None, tile[1], None]
        fill = (
            plane[0]
            + x * plane[1]
            + y * plane[2]
            + _interpolate_shading(residuals, tile, y * height, x * width, (height, width))
        )
        row_band = row_bands[tile[0], None]
        fill += np.where(row_band.any(2, keepdims=True), row_band, column_bands[None, tile[1]])
        fill += _synthesize_grain(rng, fill.shape[:2], *grain)
        target[tile] = np.rint(np.clip(fill, 0, 255) * level)
    return result


def _get_strips(image: ImageArray, region: Region, thickness: int) -> dict[str, np.ndarray]:
    """Return the pixels beside each side of `region`, with shape (thickness, length, channels)."""
    pixels, (rows, columns) = np.atleast_3d(image), region
    strips = {
        "top": pixels[max(0, rows.start - thickness) : rows.start, columns],
        "bottom": pixels[rows.stop : rows.stop + thickness, columns],
        "left": pixels[rows, max(0, columns.start - thickness) : columns.start].swapaxes(0, 1),
        "right": pixels[rows, columns.stop : columns.stop + thickness].swapaxes(0, 1),
    }
    # A box that covers the image has no surroundings, so its own margins are used.
    return {side: strip for side, strip in strips.items() if strip.size} or {
        "top": pixels[:thickness],
        "bottom": pixels[-thickness:],
    }


def _smooth_profile(profile: np.ndarray, window: int) -> np.ndarray:
    """Apply a running median, which removes strokes and keeps steps between background colors."""
    padded = np.pad(profile, ((window // 2, window // 2), (0, 0)), "symmetric")
    return np.asarray(np.median(sliding_window_view(padded, window, 0), -1))


def _get_coordinates(side: str, thickness: int, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """Return rows of (1, x, y), in fractions of the box, along the center line of a strip."""
    is_horizontal = side in ("top", "bottom")
    offset = thickness / 2 / len(ys if is_horizontal else xs)
    position = -offset if side in ("top", "left") else 1 + offset
    return np.stack(np.broadcast_arrays(1.0, *((xs, position) if is_horizontal else (position, ys))), 1)


def _fit_plane(coordinates: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Fit a linear gradient to the dominant background. Returns coefficients of shape (3, channels)."""
    plane = np.zeros((3, colors.shape[1]))
    plane[0] = colors[np.abs(colors - np.median(colors, 0)).sum(1).argmin()]
    for _ in range(FIT_ITERATION_COUNT):
        errors = np.abs(colors - coordinates @ plane).max(1)
        inliers = errors <= max(MAX_SHADING_LEVELS, errors.min())
        center, mean_color = coordinates[inliers].mean(0), colors[inliers].mean(0)
        # The cutoff leaves the slope 0 along an axis on which the samples do not vary.
        plane = np.linalg.lstsq(coordinates[inliers] - center, colors[inliers] - mean_color, rcond=1e-4)[0]
        plane[0] = mean_color - center @ plane
    return plane.astype(np.float32)


def _is_shading(residual: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(residual).max(1, keepdims=True) <= MAX_SHADING_LEVELS)


def _find_bands(residuals: dict[str, np.ndarray], side: str, opposite_side: str, length: int) -> np.ndarray:
    """Return the color offset where both sides show the same band of another background color, and 0 elsewhere."""
    if side not in residuals or opposite_side not in residuals:
        return np.zeros((length, 1), np.float32)
    first, second = residuals[side], residuals[opposite_side]
    return np.asarray(np.where(_is_shading(first - second) & ~_is_shading(first), (first + second) / 2, 0), np.float32)


def _interpolate_shading(
    residuals: dict[str, np.ndarray], tile: Region, y: np.ndarray, x: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Blend the sides' small deviations from the gradient by inverse distance, so that the fill has no seam."""
    distances = {"top": y, "bottom": shape[0] - y, "left": x, "right": shape[1] - x}
    total, total_weight = np.zeros(1, np.float32), np.zeros(1, np.float32)
    for side, residual in residuals.items():
        shading = np.where(_is_shading(residual), residual, 0).astype(np.float32)
        total = (
            total + (shading[None, tile[1]] if side in ("top", "bottom") else shading[tile[0], None]) / distances[side]
        )
        total_weight = total_weight + 1 / distances[side]
    return np.asarray(total / total_weight)


def _measure_grain(strips: dict[str, np.ndarray], profiles: dict[str, np.ndarray]) -> tuple[float, float]:
    """Return the standard deviation of the background's noise in levels, and its correlation length in pixels."""
    deviations = [(strip - profiles[side]).mean(2) for side, strip in strips.items()]
    noise_level, step_level = (
        1.48 * float(np.median(np.abs(np.concatenate([values.ravel() for values in arrays]))))
        for arrays in (deviations, [np.diff(deviation, axis=1, append=0) for deviation in deviations])
    )
    if not MIN_GRAIN_LEVELS <= noise_level <= 2 * MAX_SHADING_LEVELS or step_level < MIN_GRAIN_LEVELS:
        return 0, 0
    correlation = min(max(1 - (step_level / noise_level) ** 2 / 2, 1e-3), 0.999)
    return noise_level, min(math.sqrt(-1 / (4 * math.log(correlation))), MAX_GRAIN_SIZE_PX)


def _synthesize_grain(
    rng: np.random.Generator, shape: tuple[int, ...], noise_level: float, size_px: float
) -> np.ndarray:
    if not noise_level:
        return np.zeros(1, np.float32)
    kernel = cv2.getGaussianKernel(2 * math.ceil(3 * size_px) + 1, size_px)
    noise = cv2.sepFilter2D(rng.standard_normal(shape, np.float32), -1, kernel, kernel)
    return np.asarray(noise[..., None] * (noise_level / float(np.square(kernel).sum())))
