"""Read the image files that users supply for training: pairs, clean pages and marks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
from PIL import ExifTags, Image, ImageOps, ImageSequence

from fewrnet.errors import DamagedError, FewrnetError, InputError
from fewrnet.formats import in_memory
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.imageops import ImageArray
from fewrnet.limits import check_image_size
from fewrnet.ml.assets.store import MIN_ARTWORK_SIZE_PX
from fewrnet.paths import read_header, translate_read_errors

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".jp2"}
PAGE_AREA_PX = 1240 * 1754  # A4 at 150 dpi.
MARK_SIZE_PX = 1080
BACKGROUND_NOISE_LEVEL = 0.02  # As a fraction of the background's brightness.


def list_image_files(directory: Path, suffixes: set[str] = IMAGE_SUFFIXES) -> list[Path]:
    """List the files of `directory` that have one of `suffixes`, sorted and without hidden files.

    Raises:
        InputError: The directory is unreadable or contains no such file.
    """
    with translate_read_errors(directory):
        paths = [path for path in directory.iterdir() if path.suffix.lower() in suffixes and path.name[0] != "."]
    if not paths:
        raise InputError(f"contains no image files; expected one of {', '.join(sorted(suffixes))}", directory)
    return sorted(paths)


def expand_paths(paths: Sequence[Path], suffixes: set[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Replace each directory in `paths` with its files that have one of `suffixes`."""
    return [file for path in paths for file in (list_image_files(path, suffixes) if path.is_dir() else [path])]


@contextmanager
def _translate_input_errors(path: Path) -> Iterator[None]:
    """Translate decoding errors, and attach `path` to them."""
    read_header(path)
    try:
        with translate_codec_errors():
            yield
    except FewrnetError as error:
        raise type(error)(error.cause, path) from error


def read_image_size(path: Path) -> tuple[int, int]:
    """Read (width, height) from the file's header, with the EXIF orientation applied."""
    with _translate_input_errors(path), Image.open(path) as image:
        check_image_size(*image.size)
        # The base class method reads the header only; the PNG override decodes the image.
        is_transposed = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size[::-1] if is_transposed and image.format != "TIFF" else image.size


def _convert_to_rgb(image: Image.Image) -> ImageArray:
    pixels = in_memory.create_raster(image).pixels
    pixels = pixels if pixels.dtype == np.uint8 else np.rint(pixels / 257).astype(np.uint8)
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels


def read_image(path: Path) -> ImageArray:
    """Read an image as a viewer displays it.

    Returns:
        A uint8 array of shape (height, width, 3).

    Raises:
        FewrnetError: The file is unreadable, corrupt or too large.
    """
    with _translate_input_errors(path), Image.open(path) as image:
        return _convert_to_rgb(image)


def render_pdf_page(page: pdfium.PdfPage, area: int = PAGE_AREA_PX) -> Image.Image:
    """Render `page` as an RGB image of about `area` pixels."""
    image: Image.Image = page.render(scale=math.sqrt(area / math.prod(page.get_size()))).to_pil()
    return image.convert("RGB")


def read_pages(paths: Sequence[Path]) -> Iterator[Image.Image]:
    """Read every page of the given images, PDFs and directories.

    Yields:
        RGB images, downsampled to at most about A4 at 200 dpi.

    Raises:
        FewrnetError: A file is unreadable, corrupt or too large.
    """
    for path in expand_paths(paths, IMAGE_SUFFIXES | {".pdf"}):
        with _translate_input_errors(path):
            if path.suffix.lower() == ".pdf":
                with pdfium.PdfDocument(path) as document:
                    yield from map(render_pdf_page, document)
                continue
            with Image.open(path) as image:
                for frame in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
                    page = Image.fromarray(_convert_to_rgb(frame))
                    yield page.reduce(math.ceil(math.sqrt(page.width * page.height / (2 * PAGE_AREA_PX))))


def read_mark(path: Path) -> Image.Image:
    """Read an image of a mark. An image without transparency must show the mark on a plain background.

    Returns:
        An RGBA image, cropped to the mark and resized to fit a square of `MARK_SIZE_PX`.

    Raises:
        DamagedError: The image contains no mark, or the mark is too narrow.
    """
    with _translate_input_errors(path), Image.open(path) as image:
        rgba_image = ImageOps.exif_transpose(image).convert("RGBA")
        mark = (
            rgba_image
            if rgba_image.getchannel("A").histogram()[255] < math.prod(rgba_image.size)
            else _extract_foreground(_convert_to_rgb(image))
        )
        mark = ImageOps.contain(mark.crop(mark.getbbox()), (MARK_SIZE_PX, MARK_SIZE_PX))
        if not mark.getbbox() or min(mark.size) < 2 * MIN_ARTWORK_SIZE_PX:
            raise DamagedError(
                f"contains no mark, or one whose aspect ratio exceeds {MARK_SIZE_PX // (2 * MIN_ARTWORK_SIZE_PX)}:1"
            )
        return mark


def _extract_foreground(pixels: np.ndarray) -> Image.Image:
    """Convert an RGB image to RGBA in which the background is transparent."""
    background_color = np.maximum(np.percentile(pixels, 95, (0, 1)), 1)
    absorption = np.clip(1 - pixels / background_color, 0, 1)
    max_absorption = absorption.max(2, keepdims=True)
    solid_absorption = (
        np.percentile(max_absorption[max_absorption > 2 * BACKGROUND_NOISE_LEVEL], 70)
        if max_absorption.max() > 2 * BACKGROUND_NOISE_LEVEL
        else 1
    )
    coverage = np.clip((max_absorption - BACKGROUND_NOISE_LEVEL) / (solid_absorption - BACKGROUND_NOISE_LEVEL), 0, 1)
    color = 1 - np.clip(absorption / np.maximum(coverage, 1e-3), 0, 1)
    return Image.fromarray(np.rint(255 * np.dstack([color, coverage])).astype(np.uint8))
