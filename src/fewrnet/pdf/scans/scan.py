"""Composites the layers of a scanned page into one raster, and distributes a change back to them."""

import math

import cv2
import numpy as np
import pikepdf

from fewrnet.geometry import Box, compute_box_area, union_boxes
from fewrnet.imageops import ImageArray, compute_change_mask
from fewrnet.limits import check_image_size
from fewrnet.pdf.content.elements import ContentElement, filter_text
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.geometry import compute_bounds
from fewrnet.pdf.image_codec import JPEG
from fewrnet.pdf.scans.layer import EncodedLayer, ScanLayer

JPEG_MARGIN_PX = 17  # The largest MCU, and one pixel for chroma interpolation.
MAX_LAYER_SCALE = 4


class Scan:
    """The decoded scan of one page.

    Attributes:
        page: The page that the scan is on.
        pixels: The composite of the layers, as displayed: (H, W) or (H, W, 3), uint8 or uint16.
        frame: The box that `pixels` covers, in fractions of the page.
        ocr_runs: The text runs that are invisible or are under the scan.
    """

    def __init__(self, pdf: pikepdf.Pdf, page: PageContent, images: list[ContentElement]) -> None:
        self.page = page
        self._layers = [ScanLayer.from_element(pdf, image) for image in images]
        self._backdrops: list[ImageArray] = []
        self._is_single_image = len(images) == 1 and self._layers[0].mask_image is None
        boxes = [compute_bounds(image.outlines[0]) for image in images]
        self.frame = page.geometry.to_fractions(union_boxes(boxes))
        self.ocr_runs = [run for run in filter_text(page.elements) if not run.is_visible or run.index < images[0].index]
        self.pixels = self._layers[0].color_pixels if self._is_single_image else self._composite_layers(boxes)

    @property
    def codec_margin_px(self) -> int:
        """How far from a changed pixel of the composite the encoders may change others."""
        lossy_images = [
            layer.color_pixels for layer in self._layers if layer.color_image and layer.color_image.codec == JPEG
        ]
        if len(self._layers) > 1 and lossy_images:  # A background layer can have a lower resolution.
            return MAX_LAYER_SCALE * JPEG_MARGIN_PX
        return JPEG_MARGIN_PX if lossy_images else 0

    def encode_layers(self, restored: ImageArray) -> dict[int, EncodedLayer]:
        """Return the new data of each image that must change for the scan to show `restored`, by element index."""
        if self._is_single_image and (image := self._layers[0].color_image):
            image.raster.write_pixels(self.pixels, restored)
        else:
            change_mask, exposed_mask = compute_change_mask(self.pixels, restored), np.ones(restored.shape[:2], bool)
            for layer, backdrop in zip(reversed(self._layers), reversed(self._backdrops), strict=True):
                if change_mask[region := layer.region].any():
                    exposed_mask[region] = layer.write_pixels(
                        restored[region], change_mask[region], backdrop, exposed_mask[region]
                    )
        return {layer.element.index: encoded for layer in self._layers if (encoded := layer.encode_changes())}

    def _composite_layers(self, boxes: list[Box]) -> ImageArray:
        """Paint the layers, whose display-space boxes are `boxes`, at the resolution of the finest one."""
        scale_x, scale_y = _find_max_resolution(self._layers, boxes)
        origin_x, origin_y, _, _ = union_boxes(boxes)
        for layer, (left, top, right, bottom) in zip(self._layers, boxes, strict=True):
            rows = _to_pixel_slice(top - origin_y, bottom - origin_y, scale_y)
            layer.region = rows, _to_pixel_slice(left - origin_x, right - origin_x, scale_x)
        height, width = (max(layer.region[axis].stop for layer in self._layers) for axis in (0, 1))
        check_image_size(width, height)
        is_gray = all(
            layer.color_pixels.ndim == 2 or not np.ptp(layer.color_pixels, axis=2).any() for layer in self._layers
        )
        composite = np.full((height, width) if is_gray else (height, width, 3), 255, np.uint8)
        for layer in self._layers:
            view = composite[layer.region]
            self._backdrops.append(view.copy() if layer.mask_image else view)
            cv2.copyTo(layer.resample_colors(view), layer.compute_coverage(view.shape).view(np.uint8), view)
        return composite


def _find_max_resolution(layers: list[ScanLayer], boxes: list[Box]) -> tuple[float, float]:
    """Return the pixels per point in x and y of the finest image. Among similar resolutions, the largest image wins."""

    def rank_image(image: tuple[tuple[int, ...], Box]) -> tuple[float, float]:
        shape, area = image[0], compute_box_area(image[1])
        return round(math.log(shape[0] * shape[1] / area), 1), area

    images = [
        (pixels.shape, box)
        for layer, box in zip(layers, boxes, strict=True)
        for pixels in (layer.color_pixels, layer.mask_pixels)
        if pixels is not None
    ]
    (height, width, *_), (left, top, right, bottom) = max(images, key=rank_image)
    return width / (right - left), height / (bottom - top)


def _to_pixel_slice(start: float, end: float, scale: float) -> slice:
    first = round(start * scale)
    return slice(first, max(round(end * scale), first + 1))
