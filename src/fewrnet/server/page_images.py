"""Renders the PNG images of pages. `render_png` runs in a worker process, and writes nothing to disk."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image

from fewrnet.batch.worker import RuntimeConfig, get_model
from fewrnet.formats.registry import detect_format
from fewrnet.geometry import UNIT_BOX, Box
from fewrnet.imageops import ImageArray, Mask, compute_change_mask
from fewrnet.options import Options
from fewrnet.paths import read_header
from fewrnet.pipeline.file import read_first_page
from fewrnet.previews import create_preview

View = Literal["before", "after", "changes"]

FORMATS_WITHOUT_PAGE_IMAGES = (None, "video", "office")
DEFAULT_IMAGE_SIZE_PX = 3000
DEFAULT_PDF_SIZE_PX = 1500  # The square root of the pixel count, as in `render_pdf_page`.
PDF_ASPECT_FACTOR = 1.19  # An A4 page's height over the square root of its area.
CHANGE_PALETTE_RGB = 0, 0, 0, 230, 0, 126  # The first color is transparent.


@dataclass(frozen=True)
class ImageRequest:
    """One image to render.

    Attributes:
        input_path: The original file.
        output_path: The cleaned file.
        page_number: The page, from 1.
        view: "changes" is transparent except where the page differs between the two files.
        size_px: The limit on the image's longer side, or None for the default.
        crop: The part of the page to render.
        password: The password of a PDF.
    """

    input_path: Path
    output_path: Path
    page_number: int
    view: View
    size_px: int | None = None
    crop: Box = UNIT_BOX
    password: str | None = field(default=None, repr=False)


def has_page_images(path: Path) -> bool:
    """Return whether the pages of the file at `path` can be rendered."""
    return detect_format(read_header(path)) not in FORMATS_WITHOUT_PAGE_IMAGES


def render_png(request: ImageRequest, runtime: RuntimeConfig) -> bytes | None:
    """Return the image that `request` describes, or None if the page cannot be read."""
    paths = {"before": [request.input_path], "after": [request.output_path]}.get(
        request.view, [request.input_path, request.output_path]
    )
    pages = [pixels for path in paths if (pixels := _read_page(path, request, runtime)) is not None]
    if len(pages) != len(paths):
        return None
    size_px, buffer = request.size_px or DEFAULT_IMAGE_SIZE_PX, io.BytesIO()
    if request.view == "changes":
        _create_change_image(_compare_pages(*pages), size_px).save(buffer, "PNG", compress_level=1, transparency=0)
    else:
        create_preview(pages[0], size_px).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _read_page(path: Path, request: ImageRequest, runtime: RuntimeConfig) -> ImageArray | None:
    left, top, right, bottom = request.crop
    if detect_format(read_header(path)) == "pdf":
        from fewrnet.pdf.rendering import render_pdf_page

        size_px = round(request.size_px / PDF_ASPECT_FACTOR) if request.size_px else DEFAULT_PDF_SIZE_PX
        magnified_size_px = min(round(size_px / max(right - left, bottom - top)), DEFAULT_PDF_SIZE_PX)
        pixels = render_pdf_page(path, request.page_number, max(size_px, magnified_size_px), request.password)
    elif (first_page := read_first_page(path, Options(pages=str(request.page_number)), get_model(runtime))) is None:
        return None
    else:
        pixels = first_page
    height, width = pixels.shape[:2]
    return pixels[int(top * height) : int(bottom * height) + 1, int(left * width) : int(right * width) + 1]


def _compare_pages(before: ImageArray, after: ImageArray) -> Mask:
    if before.ndim != after.ndim:  # A palette image is read as gray once its last colored pixel is gone.
        before, after = (np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels for pixels in (before, after))
    return compute_change_mask(before, after)


def _create_change_image(mask: Mask, max_size_px: int) -> Image.Image:
    """Return `mask` as a palette image. When it is downscaled, a pixel is set if any pixel that it covers is."""
    if (scale := max_size_px / max(mask.shape)) < 1:
        size = [max(1, round(length * scale)) for length in mask.shape[::-1]]
        mask = cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette(CHANGE_PALETTE_RGB)
    return image
