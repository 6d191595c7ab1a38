"""The preview images that the `save_mask` and `compare` options write."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from fewrnet.atomic_write import OutputTransaction, translate_write_errors
from fewrnet.imageops import ImageArray, compute_change_mask, resize_image
from fewrnet.options import Options

MAX_COMPARISON_SIZE_PX = 1600  # The longer side of each half.
COMPARISON_GAP_PX = 12
PNG_COMPRESSION_LEVEL = 3


def create_preview(pixels: ImageArray, max_size_px: int) -> Image.Image:
    """Return `pixels` as an 8-bit image, downscaled if its longer side exceeds `max_size_px`."""
    scale = min(1, max_size_px / max(pixels.shape[:2]))
    resized = resize_image(pixels, *(max(1, round(size * scale)) for size in pixels.shape[1::-1]))
    return Image.fromarray(cv2.convertScaleAbs(resized, alpha=255 / np.iinfo(resized.dtype).max))


def create_comparison(before: ImageArray, after: ImageArray) -> Image.Image:
    """Return an RGB image with `before` on the left and `after` on the right."""
    left, right = create_preview(before, MAX_COMPARISON_SIZE_PX), create_preview(after, MAX_COMPARISON_SIZE_PX)
    comparison = Image.new("RGB", (2 * left.width + COMPARISON_GAP_PX, left.height), "gray")
    comparison.paste(left)
    comparison.paste(right, (left.width + COMPARISON_GAP_PX, 0))
    return comparison


def save_previews(
    output_path: Path,
    options: Options,
    transaction: OutputTransaction,
    page_number: int,
    before: ImageArray,
    after: ImageArray,
) -> None:
    """Add the previews of one page to `transaction`, named OUTPUT[.pN].mask.png and OUTPUT[.pN].compare.png."""
    previews = {}
    if options.save_mask:
        previews["mask"] = Image.fromarray(compute_change_mask(before, after))
    if options.compare:
        previews["compare"] = create_comparison(before, after)
    page_suffix = f".p{page_number}" if page_number > 1 else ""
    for name, preview in previews.items():
        preview_path = output_path.with_name(f"{output_path.name}{page_suffix}.{name}.png")
        with translate_write_errors(preview_path):
            preview.save(transaction.add(preview_path), "PNG", compress_level=PNG_COMPRESSION_LEVEL)
