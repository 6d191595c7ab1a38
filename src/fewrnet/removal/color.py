"""Remove ink of a given color without detection, and keep the print under it and beside it.

Divided by the local background, a pixel is neutral print multiplied by the ink. Its chroma along the ink's hue
therefore measures the amount of ink, and the darkness that this amount does not explain is print.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask, compute_channel_max, dilate_mask, reduce_channels, to_planar
from fewrnet.removal.background import PageBackground
from fewrnet.removal.tiling import Region, iterate_tiles, pad_region

logger = logging.getLogger(__name__)

SAMPLE_SIZE_PX = 640  # Statistics and the local background use a copy with about this many pixels on a side.
BACKGROUND_WINDOW_FRACTION = 0.02  # Of the image's size. Narrower strokes are not background.
MIN_BACKGROUND_LEVEL = 0.2
MIN_BACKGROUND_RATIO = 0.6  # To the paper, in every channel. A darker or more saturated area is content.
MIN_INK_CHROMA = 0.06  # The norm of a color's difference from gray, below which it is treated as gray.
MIN_PIXEL_CHROMA = 0.015
MIN_HUE_COSINE = math.cos(math.radians(28))
MIN_CALIBRATED_HUE_COSINE = math.cos(math.radians(22))
MAX_DARKNESS_RATIOS = 1.6, 3.5  # How much darker, for its chroma, than the given color the ink may be: preferred, most.
MIN_SAMPLE_COUNT = 12
MAX_UNEXPLAINED_FRACTION = 0.4  # Of the nearby ink's darkness. More unexplained darkness than this is print.
LEVEL_TOLERANCE = 0.07
MAX_LINE_HEIGHT_PX = 31
NEIGHBORHOOD_PX = 5  # Covers antialiased edges and the chroma subsampling of JPEG.


@dataclass(frozen=True)
class InkColor:
    """An ink, relative to a white background."""

    hue: np.ndarray  # A unit RGB vector that sums to 0.
    chroma: float  # The distance from gray along `hue`, where the ink is solid.
    darkness: float  # 1 minus the mean of the channels, where the ink is solid.

    @classmethod
    def from_rgb(cls, rgb: np.ndarray) -> InkColor:
        """Create an ink from RGB in [0, 1]."""
        offset = (rgb - rgb.mean()).astype(np.float32)
        chroma = float(np.linalg.norm(offset))
        return cls(offset / max(chroma, 1e-6), chroma, 1 - float(rgb.mean()))

    @property
    def is_gray(self) -> bool:
        """Whether only its level distinguishes the ink from print."""
        return self.chroma < MIN_INK_CHROMA

    def measure_chroma(self, pixels: np.ndarray, min_cosine: float) -> np.ndarray:
        """Return the chroma of interleaved RGB `pixels` where their hue matches, and 0 elsewhere."""
        chroma = pixels @ self.hue
        cross_chroma = pixels @ np.cross(self.hue, np.full(3, 3**-0.5)).astype(np.float32)
        return np.asarray(chroma * (chroma > np.maximum(min_cosine * np.hypot(chroma, cross_chroma), MIN_PIXEL_CHROMA)))


def remove_color(image: ImageArray, rgb: Sequence[float]) -> ImageArray:
    """Return a copy of `image` without the ink of one color.

    Args:
        image: The page or a crop of it. It is not modified.
        rgb: The color of the ink as it appears on the page, from 0 to 255. An approximation is sufficient.
    """
    max_value, color = np.iinfo(image.dtype).max, np.asarray(rgb, np.float32) / 255
    stride = max(1, round(math.sqrt(math.prod(image.shape[:2])) / SAMPLE_SIZE_PX))
    sample = to_rgb(image[::stride, ::stride])
    page = PageBackground.from_image(to_planar(np.ascontiguousarray(image[::stride, ::stride])))
    if page.is_dark:
        return max_value - _remove_dark_ink(max_value - image, 1 - color, 1 - sample, 1 - page.color.ravel())
    return _remove_dark_ink(image, color, sample, page.color.ravel())


def to_rgb(image: ImageArray) -> np.ndarray:
    """Return `image` as interleaved float32 RGB in [0, 1]."""
    pixels = np.multiply(image, 1 / np.iinfo(image.dtype).max, dtype=np.float32)
    return pixels if pixels.ndim == 3 else cv2.merge([pixels] * 3)


def _compute_lightness(pixels: np.ndarray) -> np.ndarray:
    lightness: np.ndarray = reduce_channels(np.add, pixels) / 3
    return lightness


def _compute_channel_range(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(reduce_channels(np.maximum, pixels) - reduce_channels(np.minimum, pixels))


def _estimate_background(pixels: np.ndarray, excluded: Mask) -> np.ndarray:
    """Return the light background of interleaved RGB `pixels`, interpolated across strokes and `excluded`."""
    window = max(7, round(BACKGROUND_WINDOW_FRACTION * math.sqrt(excluded.size))) | 1
    lightness = _compute_lightness(pixels)
    smoothed = cv2.blur(lightness, (3, 3))
    envelope = cv2.morphologyEx(smoothed, cv2.MORPH_CLOSE, np.ones((window, window), np.uint8))
    weight = (~excluded & (np.minimum(lightness, smoothed) > envelope - LEVEL_TOLERANCE)).astype(np.float32)
    if not weight.any():
        return np.ones_like(pixels)
    return np.maximum(_interpolate_gaps(pixels * weight[..., None], weight), MIN_BACKGROUND_LEVEL)


def _interpolate_gaps(weighted: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the local weighted mean, taken from coarser scales where the weight is low (push-pull interpolation)."""
    if max(weight.shape) <= 2:
        return np.broadcast_to(weighted.sum((0, 1)) / weight.sum(), weighted.shape).copy()
    coarse = cv2.resize(_interpolate_gaps(cv2.pyrDown(weighted), cv2.pyrDown(weight)), weight.shape[::-1])
    weighted, weight = cv2.blur(weighted, (5, 5)), cv2.blur(weight, (5, 5))[..., None]
    return np.asarray((weighted + 0.1 * coarse) / (weight + 0.1))


def _remove_dark_ink(image: ImageArray, color: np.ndarray, sample: np.ndarray, paper: np.ndarray) -> ImageArray:
    paper = np.maximum(paper, MIN_BACKGROUND_LEVEL)
    is_solid = compute_channel_max(sample - color) < LEVEL_TOLERANCE
    ink = InkColor.from_rgb(np.minimum(color / paper, 1))
    if ink.is_gray:
        excluded = is_solid & (_compute_lightness(sample) < paper.mean() - ink.darkness / 2)
    else:
        excluded = is_solid | (ink.measure_chroma(sample / paper, MIN_HUE_COSINE) > min(MIN_INK_CHROMA, ink.chroma / 2))
    is_content = reduce_channels(np.minimum, sample / paper) < MIN_BACKGROUND_RATIO
    background = _estimate_background(sample, dilate_mask(excluded | is_content, 3))
    result = image.copy()
    if not ink.is_gray and (ink := _calibrate_ink(ink, sample / background) or ink).is_gray:
        return result
    logger.info("Removing ink with chroma %.2f and darkness %.2f", ink.chroma, ink.darkness)
    for tile in iterate_tiles(np.ones(image.shape[:2], bool)):
        padded, inner = pad_region(tile, MAX_LINE_HEIGHT_PX + NEIGHBORHOOD_PX)
        pixels = to_rgb(image[padded])
        local_background = _upsample_region(background, image.shape, padded, pixels.shape)
        normalized = pixels / local_background
        restored = (_subtract_gray_ink if ink.is_gray else _subtract_colored_ink)(normalized, ink)
        if restored is normalized:
            continue
        change = ((restored - normalized) * local_background)[inner] * np.iinfo(image.dtype).max
        change = change if image.ndim == 3 else _compute_lightness(change)
        result[tile] = np.clip(np.rint(image[tile] + change), 0, np.iinfo(image.dtype).max)
    return result


def _upsample_region(sample: np.ndarray, shape: tuple[int, ...], region: Region, size: tuple[int, ...]) -> np.ndarray:
    """Return `region`, whose shape is `size`, of `sample` resized to `shape`."""
    y_scale, x_scale = sample.shape[0] / shape[0], sample.shape[1] / shape[1]
    matrix = np.array([[x_scale, 0, region[1].start * x_scale], [0, y_scale, region[0].start * y_scale]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(sample, matrix, size[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _calibrate_ink(ink: InkColor, normalized: np.ndarray) -> InkColor | None:
    """Return the ink on the page that is nearest to the approximate `ink`, if there is one."""
    chroma = ink.measure_chroma(normalized, MIN_HUE_COSINE)
    is_colored = chroma > max(MIN_INK_CHROMA, ink.chroma / 5)
    pixels, chroma = normalized[is_colored], chroma[is_colored]
    ratios = (1 - pixels.mean(1)) / chroma / (max(ink.darkness, 0.01) / ink.chroma)
    for max_ratio in MAX_DARKNESS_RATIOS:
        if (is_match := ratios < max_ratio).sum() >= max(MIN_SAMPLE_COUNT, 0.1 * len(ratios)):
            is_solid = is_match & (chroma >= np.median(chroma[is_match]))
            return InkColor.from_rgb(np.median(pixels[is_solid], 0))
    return None


def _compute_local_max(values: np.ndarray, size: int = NEIGHBORHOOD_PX) -> np.ndarray:
    return cv2.dilate(values, np.ones((size, size), np.uint8))


def _subtract_colored_ink(normalized: np.ndarray, ink: InkColor) -> np.ndarray:
    darkness_per_chroma = ink.darkness / ink.chroma
    chroma, darkness = ink.measure_chroma(normalized, MIN_CALIBRATED_HUE_COSINE), 1 - _compute_lightness(normalized)
    ink_darkness = chroma * darkness_per_chroma
    is_bare_ink = darkness < (1 + MAX_UNEXPLAINED_FRACTION) * ink_darkness + LEVEL_TOLERANCE / 2
    # Print of the same hue is darker for its chroma. It changes only where ink on bare background is next to it.
    bare_chroma = chroma * is_bare_ink
    is_near_ink = _compute_local_max(bare_chroma, 3 * NEIGHBORHOOD_PX) > min(MIN_INK_CHROMA, ink.chroma / 2)
    if not is_near_ink.any():
        return normalized
    nearby_chroma = _compute_local_max(bare_chroma) * is_near_ink
    amount = np.minimum(chroma, nearby_chroma)
    restored = normalized + amount[..., None] * (darkness_per_chroma - ink.hue)
    tolerance = MAX_UNEXPLAINED_FRACTION * darkness_per_chroma * nearby_chroma
    remainder = np.maximum(1 - _compute_lightness(restored), _compute_channel_range(restored) / 2)
    print_weight = np.where(tolerance > 0, np.clip(2 * remainder / np.maximum(tolerance, 1e-6) - 2, 0, 1), 1)
    return np.asarray(restored + (1 - print_weight[..., None]) * (1 - restored))


def _subtract_gray_ink(normalized: np.ndarray, ink: InkColor) -> np.ndarray:
    darkness, is_neutral = 1 - _compute_lightness(normalized), _compute_channel_range(normalized) < 2 * LEVEL_TOLERANCE
    # The antialiased edge of darker print has the same level as the ink.
    is_near_print = dilate_mask(darkness > ink.darkness + 2 * LEVEL_TOLERANCE, NEIGHBORHOOD_PX)
    is_solid = is_neutral & ~is_near_print & (darkness > max(ink.darkness - LEVEL_TOLERANCE, ink.darkness / 2))
    # The closing carries the ink's level across a line of text.
    line_kernel = np.ones((MAX_LINE_HEIGHT_PX, MAX_LINE_HEIGHT_PX), np.uint8)
    nearby_darkness = _compute_local_max(
        cv2.morphologyEx(darkness * is_solid, cv2.MORPH_CLOSE, line_kernel), 2 * NEIGHBORHOOD_PX - 1
    )
    is_bare_ink = is_neutral & ~is_near_print & (nearby_darkness > 0)
    transmittance = np.maximum(1 - np.minimum(nearby_darkness, darkness), MIN_BACKGROUND_LEVEL)
    return np.where(is_bare_ink[..., None], np.float32(1), normalized / transmittance[..., None])
