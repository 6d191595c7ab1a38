"""One image of a scan, with its mask: a whole page, a strip, or a layer of a mixed raster content (MRC) page."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import pikepdf
from pikepdf import Object

from fewrnet.geometry import to_relative
from fewrnet.imageops import ImageArray, Mask
from fewrnet.pdf.content.elements import ContentElement
from fewrnet.pdf.geometry import Matrix, compute_bounds
from fewrnet.pdf.image_codec import DecodedImage, EncodedImage, get_image_mask, is_stencil
from fewrnet.pdf.scans.spool import StreamSpool

# Keyed by whether the axes are swapped, and whether the image is then flipped horizontally and vertically.
EXIF_ORIENTATIONS = {
    (False, False, False): 1, (False, True, False): 2, (False, True, True): 3, (False, False, True): 4,
    (True, False, False): 5, (True, False, True): 6, (True, True, True): 7, (True, True, False): 8,
}  # fmt: skip
BACKGROUND_WINDOW_PX = 15
NEIGHBOR_WINDOW_PX = 5
NEIGHBOR_WEIGHT = 0.2
MIN_TOTAL_WEIGHT = 0.02


@dataclass(frozen=True)
class EncodedLayer:
    """The new data of a layer's color image and mask. None stands for one that is absent or unchanged."""

    color: EncodedImage | None
    mask: EncodedImage | None

    def create_xobject(self, image: Object, spool: StreamSpool) -> Object:
        """Return a copy of the layer's XObject `image` that has the new data."""
        mask_image = image if is_stencil(image) else get_image_mask(image)
        new_mask = None
        if self.mask and mask_image is not None:
            new_mask = spool.create_stream(self.mask.data, self.mask.create_entries(mask_image))
            if mask_image is image:
                return new_mask
        if self.color:
            data, entries = self.color.data, self.color.create_entries(image)
        else:
            data, entries = image.read_raw_bytes(), {key: value for key, value in image.items() if key != "/Length"}
        if new_mask is not None:
            entries["/SMask" if "/SMask" in image else "/Mask"] = new_mask
        return spool.create_stream(data, entries)


@dataclass
class ScanLayer:
    """A decoded image element. Its pixels are oriented as displayed."""

    element: ContentElement
    color_image: DecodedImage | None  # None for a stencil mask, which paints with the fill color.
    mask_image: DecodedImage | None
    region: tuple[slice, slice] = (slice(0), slice(0))  # The rows and columns that it covers in the composite.

    @classmethod
    def from_element(cls, pdf: pikepdf.Pdf, element: ContentElement) -> ScanLayer:
        """Decode the image XObject of `element`, and its mask."""
        image = element.resource
        xobjects = (None, image) if is_stencil(image) else (image, get_image_mask(image))
        color, mask = (None if xobject is None else DecodedImage.from_xobject(pdf, xobject) for xobject in xobjects)
        for decoded_image in filter(None, (color, mask)):
            decoded_image.raster.orientation = _get_orientation(element.state.matrix)
        return cls(element, color, mask)

    @cached_property
    def color_pixels(self) -> ImageArray:
        """The colors at the layer's own resolution. A stencil mask has one pixel."""
        if self.color_image:
            return self.color_image.raster.render()
        return np.rint(255 * np.array([[self.element.rgb]])).astype(np.uint8)

    @cached_property
    def mask_pixels(self) -> ImageArray | None:
        """The mask at its own resolution."""
        return self.mask_image.raster.render() if self.mask_image else None

    def resample_colors(self, reference: ImageArray) -> ImageArray:
        """Return the colors with the shape and dtype of `reference`."""
        return _resize_pixels(_convert_format(self.color_pixels, reference), reference.shape)

    def compute_coverage(self, shape: tuple[int, ...]) -> Mask:
        """Return where the layer paints, resampled to the height and width in `shape`."""
        coverage = np.zeros(shape[:2], bool)
        visible_box = to_relative(self.element.clipped_box, compute_bounds(self.element.outlines[0]))
        left, top, right, bottom = (
            round(edge * size) for edge, size in zip(visible_box, shape[1::-1] * 2, strict=True)
        )
        coverage[top:bottom, left:right] = True
        if self.mask_image is None or self.mask_pixels is None:
            return coverage
        is_light = _resize_pixels(self.mask_pixels, shape) > np.iinfo(self.mask_pixels.dtype).max / 2
        return np.asarray(coverage & (~is_light if is_stencil(self.mask_image.xobject) else is_light))

    def write_pixels(self, restored: ImageArray, change_mask: Mask, backdrop: ImageArray, exposed_mask: Mask) -> Mask:
        """Apply the part of a change that belongs to this layer. All arrays cover `region` of the composite.

        Args:
            restored: The restored composite.
            change_mask: Where `restored` differs from the original composite.
            backdrop: The original composite of the layers below this one.
            exposed_mask: Where no higher layer covers this one.

        Returns:
            Where the layers below this one are now exposed.
        """
        coverage = self.compute_coverage(restored.shape)
        if self.mask_image and self.mask_pixels is not None:
            background = backdrop
            if self.color_image:  # The colors under the mask may be the mark's, so the background is sampled nearby.
                kernel = np.ones((BACKGROUND_WINDOW_PX, BACKGROUND_WINDOW_PX), np.uint8)
                background = np.maximum(cv2.dilate(cv2.copyTo(restored, (~coverage).view(np.uint8)), kernel), backdrop)
            layer_distance = _compute_distance(restored, self.resample_colors(restored))
            cleared = change_mask & coverage & exposed_mask & (_compute_distance(restored, background) < layer_distance)
            new_mask = self.mask_pixels.copy()
            transparent_value = np.iinfo(new_mask.dtype).max * is_stencil(self.mask_image.xobject)
            new_mask[_resize_pixels(cleared.view(np.uint8) * 255, new_mask.shape) > 127] = transparent_value
            self.mask_image.raster.write_pixels(self.mask_pixels, new_mask)
            coverage &= ~cleared
        if self.color_image:
            new_colors = _merge_colors(self.color_pixels, restored, change_mask, coverage & exposed_mask)
            self.color_image.raster.write_pixels(self.color_pixels, new_colors)
        return np.asarray(exposed_mask & ~coverage)

    def encode_changes(self) -> EncodedLayer | None:
        """Encode the written pixels, or return None if the layer is unchanged."""
        color, mask = (
            image.encode() if image and image.raster.change_mask.any() else None
            for image in (self.color_image, self.mask_image)
        )
        return EncodedLayer(color, mask) if color or mask else None


def _get_orientation(matrix: Matrix) -> int:
    a, b, c, d, _, _ = matrix
    return EXIF_ORIENTATIONS[(True, b < 0, c > 0) if abs(b) > abs(a) else (False, a < 0, d > 0)]


def _resize_pixels(pixels: ImageArray, shape: tuple[int, ...]) -> ImageArray:
    if pixels.shape[:2] == shape[:2]:
        return pixels
    interpolation = cv2.INTER_AREA if shape[0] < len(pixels) else cv2.INTER_LINEAR
    return cv2.resize(pixels, (shape[1], shape[0]), interpolation=interpolation)


def _convert_format(pixels: ImageArray, reference: ImageArray) -> ImageArray:
    """Return `pixels` with the channel count and the dtype of `reference`."""
    if pixels.ndim != reference.ndim:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if reference.ndim == 3 else cv2.COLOR_RGB2GRAY)
    if pixels.dtype == reference.dtype:
        return pixels
    return (pixels >> 8).astype(np.uint8) if reference.dtype == np.uint8 else pixels.astype(np.uint16) * 257


def _compute_distance(first: ImageArray, second: ImageArray) -> np.ndarray:
    return np.asarray(np.atleast_3d(cv2.absdiff(first, second)).sum(2, np.uint16))


def _merge_colors(colors: ImageArray, restored: ImageArray, change_mask: Mask, visible_mask: Mask) -> ImageArray:
    """Return a layer's `colors` at their own resolution, updated where the composite changed and shows the layer."""
    result, restored = colors.copy(), _convert_format(restored, colors)
    if colors.shape[:2] == restored.shape[:2]:
        result[change_mask & visible_mask] = restored[change_mask & visible_mask]
        return result
    visible_bytes = visible_mask.view(np.uint8)
    weights = _resize_pixels(visible_bytes * 255, colors.shape).astype(np.float32) / 255
    sums = np.atleast_3d(_resize_pixels(cv2.copyTo(restored, visible_bytes), colors.shape)).astype(np.float32)
    # Neighbors fill in where text hides the layer. Otherwise the mark would remain as a fringe around the glyphs.
    window = NEIGHBOR_WINDOW_PX, NEIGHBOR_WINDOW_PX
    weights = weights + NEIGHBOR_WEIGHT * cv2.blur(weights, window)
    sums = sums + NEIGHBOR_WEIGHT * np.atleast_3d(cv2.blur(sums, window))
    update_mask = (_resize_pixels(change_mask.view(np.uint8) * 255, colors.shape) > 0) & (weights > MIN_TOTAL_WEIGHT)
    means = np.rint(sums[update_mask] / weights[update_mask, None])
    np.atleast_3d(result)[update_mask] = np.clip(means, 0, np.iinfo(colors.dtype).max)
    return result
