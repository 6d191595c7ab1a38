"""A page's samples as its file stores them, and their conversion to and from displayed pixels."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import cv2
import numpy as np

from fewrnet.errors import DamagedError
from fewrnet.formats.orientation import DEFAULT_ORIENTATION, apply_orientation
from fewrnet.imageops import ImageArray, Mask, compute_change_mask

ColorModel = Literal["gray", "rgb", "cmyk", "palette"]
AlphaMode = Literal["straight", "premultiplied"]

CHANNEL_COUNTS: dict[ColorModel, int] = {"gray": 1, "rgb": 3, "cmyk": 4, "palette": 1}
BAND_PIXEL_COUNT = 1 << 20  # Pixels converted at a time, so that a whole page is never held as floats.
EPSILON = 1e-6
BACKDROP_SAMPLE_SIZE_PX = 300  # The side of the pixel grid from which the backdrop is estimated.
MAX_TRANSPARENT_ALPHA = 0.05
MIN_OPAQUE_ALPHA = 0.9
MIN_TRANSPARENT_BACKGROUND_FRACTION = 0.4
MAX_FOREGROUND_FRACTION = 0.25
MIN_LIGHT_FOREGROUND_LEVEL = 0.6
CUSTOMARY_MAX_VALUES = (1.0, 255.0, 65535.0)
MAX_OVERSHOOT_RATIO = 1.5  # How far float samples may exceed a customary range and still belong to it.


class _Backdrop(NamedTuple):
    level: float  # The gray level, 0 or 1, over which transparent pixels are composited.
    is_background_transparent: bool


@dataclass
class Raster:
    """The stored samples of one image, with what is needed to display them.

    Attributes:
        samples: (height, width, channels), of any numeric dtype. Channels after the color and alpha are preserved.
        color_model: The meaning of the color channels.
        max_value: The sample value of full intensity.
        inverted: Whether 0 is full intensity.
        alpha: How the channel after the colors is used, or None if the image is opaque.
        palette: (entries, 4) RGBA from 0 to 255, for the palette color model.
        orientation: The EXIF orientation.
        change_mask: (height, width) in stored order. True where `write_pixels` changed a pixel.
    """

    samples: np.ndarray
    color_model: ColorModel
    max_value: float = 255
    inverted: bool = False
    alpha: AlphaMode | None = None
    palette: np.ndarray | None = None
    orientation: int = DEFAULT_ORIENTATION
    change_mask: Mask = field(init=False)

    def __post_init__(self) -> None:
        if self.palette is not None and not len(self.palette):
            raise DamagedError("corrupt: the image has indexed colors, but its palette is empty")
        self.samples = np.require(np.atleast_3d(self.samples), requirements="W")
        self.change_mask = np.zeros(self.samples.shape[:2], bool)
        if self.samples.shape[2] < (expected_count := self._color_count + bool(self.alpha)):
            raise ValueError(f"{self.color_model} requires {expected_count} channels, got {self.samples.shape[2]}")
        if self.alpha and self.samples[..., self._color_count].min() >= self.max_value:
            self.alpha = None

    @classmethod
    def from_samples(cls, samples: np.ndarray, max_value: float | None = None) -> Raster:
        """Interpret 1 to 4 channels as gray, gray with alpha, RGB or RGBA."""
        channel_count = np.atleast_3d(samples).shape[2]
        alpha: AlphaMode | None = "straight" if channel_count in (2, 4) else None
        return cls(samples, "gray" if channel_count < 3 else "rgb", max_value or infer_max_value(samples), alpha=alpha)

    @cached_property
    def pixels(self) -> ImageArray:
        """The cached result of the first `render`. It may share memory with `samples`."""
        return self.render()

    def render(self) -> ImageArray:
        """Return the image as a viewer displays it: oriented, gray or RGB, and composited over a backdrop."""
        samples = self.samples
        if self._is_displayable:
            pixels = samples[..., 0] if self._color_count == 1 else samples[..., : self._color_count]
        elif samples.shape[2] == 1 and samples.dtype == np.uint8:
            lookup_table = self._to_pixels(np.minimum(np.arange(256), self.max_value)[:, None])
            is_gray = (lookup_table == lookup_table[:, :1]).all()
            pixels = (lookup_table[:, 0] if is_gray else lookup_table)[samples[..., 0]]
        else:
            bands = np.array_split(samples, -(-self.change_mask.size // BAND_PIXEL_COUNT))
            pixels = np.concatenate([self._to_pixels(band) for band in bands])
            pixels = pixels[..., 0] if self.color_model == "gray" else pixels
        return np.ascontiguousarray(apply_orientation(pixels, self.orientation))

    def write_pixels(self, before: ImageArray, after: ImageArray) -> None:
        """Store the pixels in which `after` differs from `before`, the result of `render`, and set `change_mask`."""
        samples = apply_orientation(self.samples, self.orientation)
        change_mask = apply_orientation(self.change_mask, self.orientation)
        row_count = max(1, BAND_PIXEL_COUNT // change_mask.shape[1])
        for band in (slice(top, top + row_count) for top in range(0, len(change_mask), row_count)):
            if not (band_mask := compute_change_mask(before[band], after[band])).any():
                continue
            change_mask[band] = band_mask  # The rows that are never written take no memory.
            if self._is_displayable:
                samples[band, :, : self._color_count] = np.atleast_3d(after[band])
            else:
                colors = np.atleast_3d(after[band])[band_mask] / np.float32(np.iinfo(after.dtype).max)
                samples[band][band_mask] = self._to_samples(colors, samples[band][band_mask])

    @property
    def _color_count(self) -> int:
        return CHANNEL_COUNTS[self.color_model]

    @property
    def _is_displayable(self) -> bool:
        """Whether the color samples are already display pixels."""
        is_full_range = (self.samples.dtype.name, self.max_value) in (("uint8", 255), ("uint16", 65535))
        return is_full_range and self.color_model in ("gray", "rgb") and not self.alpha and not self.inverted

    def _split_color_and_alpha(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return straight gray or RGB, and alpha, from 0 to 1."""
        color_count = self._color_count
        values = np.clip(np.nan_to_num(samples / np.float32(self.max_value)), 0, 1).astype(np.float32)
        alpha = values[..., color_count : color_count + 1] if self.alpha else np.ones_like(values[..., :1])
        if self.palette is not None:
            entries = self.palette.take(samples[..., 0].astype(np.intp), 0, mode="clip") / np.float32(255)
            return entries[..., :3], entries[..., 3:] * alpha
        color = values[..., :color_count]
        if self.alpha == "premultiplied":
            color = color / np.maximum(alpha, EPSILON)
        if self.inverted:
            color = 1 - color
        if self.color_model == "cmyk":
            color = (1 - color[..., :3]) * (1 - color[..., 3:])
        return color, alpha

    @cached_property
    def _backdrop(self) -> _Backdrop:
        """White, or black behind a light foreground on a transparent background."""
        stride = max(1, round(self.change_mask.size**0.5 / BACKDROP_SAMPLE_SIZE_PX))
        color, alpha = self._split_color_and_alpha(self.samples[::stride, ::stride])
        is_background_transparent = bool((alpha < MAX_TRANSPARENT_ALPHA).mean() > MIN_TRANSPARENT_BACKGROUND_FRACTION)
        opaque_colors = color[alpha[..., 0] > MIN_OPAQUE_ALPHA]
        has_light_foreground = (
            is_background_transparent
            and 0 < len(opaque_colors) < MAX_FOREGROUND_FRACTION * alpha.size
            and np.percentile(opaque_colors, 5) > MIN_LIGHT_FOREGROUND_LEVEL
        )
        return _Backdrop(0.0 if has_light_foreground else 1.0, is_background_transparent)

    def _to_pixels(self, samples: np.ndarray) -> ImageArray:
        color, alpha = self._split_color_and_alpha(samples)
        dtype = np.uint8 if self.samples.itemsize == 1 else np.uint16
        composite = color * alpha + self._backdrop.level * (1 - alpha)
        return np.asarray(np.rint(np.clip(composite, 0, 1) * np.iinfo(dtype).max), dtype)

    def _to_samples(self, displayed_colors: np.ndarray, old_samples: np.ndarray) -> np.ndarray:
        """Convert (count, 1 or 3) colors to samples that keep as much of the old alpha and black as possible."""
        new_samples = old_samples.copy()
        if self.palette is not None:
            new_samples[:, 0] = self._find_palette_indices(displayed_colors, len(self.palette))
            return new_samples
        backdrop_level, is_background_transparent = self._backdrop
        alpha = self._split_color_and_alpha(old_samples)[1]
        if self.alpha:
            min_alpha = np.abs(displayed_colors - backdrop_level).max(1, keepdims=True)
            alpha = min_alpha if is_background_transparent else np.maximum(alpha, min_alpha)
        color = np.clip(backdrop_level + (displayed_colors - backdrop_level) / np.maximum(alpha, EPSILON), 0, 1)
        if self.color_model == "cmyk":
            old_black = old_samples[:, 3:4] / np.float32(self.max_value)
            black = np.minimum(1 - old_black if self.inverted else old_black, 1 - color.max(1, keepdims=True))
            color = np.hstack([1 - (color + EPSILON) / (1 - black + EPSILON), black])
        if self.inverted:
            color = 1 - color
        if self.alpha == "premultiplied":
            color = color * alpha
        values = np.hstack([color, alpha]) * np.float64(self.max_value)
        channel_count = self._color_count + bool(self.alpha)
        new_samples[:, :channel_count] = (values if old_samples.dtype.kind == "f" else np.rint(values))[
            :, :channel_count
        ]
        return new_samples

    def _find_palette_indices(self, displayed_colors: np.ndarray, entry_count: int) -> np.ndarray:
        """Return the index of the palette entry nearest to each color."""
        indices = np.arange(min(entry_count, int(self.max_value) + 1))
        opaque_samples = np.full((len(indices), self.samples.shape[2]), int(self.max_value))
        opaque_samples[:, 0] = indices
        entries = self._to_pixels(opaque_samples)
        entries = (entries / np.iinfo(entries.dtype).max).astype(np.float32)
        queries = np.ascontiguousarray(np.broadcast_to(displayed_colors, (len(displayed_colors), 3)), np.float32)
        return np.asarray(cv2.batchDistance(queries, entries, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=1)[1][:, 0])


def infer_max_value(samples: np.ndarray) -> float:
    """Return the sample value of full intensity. Floats and wide integers get the customary range that holds them."""
    if samples.dtype.kind in "ui" and samples.itemsize <= 2:
        return float(np.iinfo(samples.dtype).max)
    highest_value = float(np.nanpercentile(samples[::4, ::4], 99.9))
    return next(
        (value for value in CUSTOMARY_MAX_VALUES if highest_value <= MAX_OVERSHOOT_RATIO * value), highest_value
    )


def create_opaque_palette(colors: np.ndarray) -> np.ndarray:
    """Convert (entries, 1 or 3) colors from 0 to 255 to the (entries, 4) form of `Raster.palette`."""
    return np.column_stack([np.broadcast_to(colors, (len(colors), 3)), np.full(len(colors), 255, np.uint8)])


def pack_samples(samples: np.ndarray, bit_depth: int) -> np.ndarray:
    """Pack (height, ...) samples of fewer than 8 bits into (height, byte count) uint8 rows."""
    rows = samples.reshape(len(samples), -1).astype(np.uint8, copy=False)
    if bit_depth > 1:
        rows = np.unpackbits(rows[..., None], 2)[..., -bit_depth:].reshape(len(rows), -1)
    return np.packbits(rows, 1)


def unpack_samples(rows: np.ndarray, bit_depth: int, sample_count: int) -> np.ndarray:
    """Unpack the first `sample_count` samples of each uint8 row. This inverts `pack_samples`."""
    bits = np.unpackbits(rows, 1)[:, : sample_count * bit_depth]
    if bit_depth == 1:
        return bits
    return np.packbits(bits.reshape(len(rows), sample_count, bit_depth), 2)[..., 0] >> (8 - bit_depth)
