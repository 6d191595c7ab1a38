"""Properties of image XObjects that the detection rules use. An `image` of None is an inline image."""

import hashlib

import numpy as np
import pikepdf
from pikepdf import Array, Object

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.limits import check_image_size
from fewrnet.pdf.image_codec import DecodedImage, get_image_mask, get_image_size, is_stencil
from fewrnet.pdf.objects import get_entry

SAMPLE_SIZE_PX = 300
OPAQUE_ALPHA = 0.9
MAX_UNIFORM_DEVIATION = 0.03  # From the median color, on a scale of 0 to 1.
MIN_UNIFORM_FRACTION = 0.9


def check_xobject_size(image: Object) -> None:
    """Raise `LimitError` if `image` or its mask exceeds the pixel limit."""
    for xobject in (image, get_image_mask(image)):
        if xobject is not None:
            check_image_size(*(max(1, size) for size in get_image_size(xobject)))


def hash_image(image: Object) -> bytes:
    """Hash the data of `image` and its mask. Producers often store a copy of the same image for each page."""
    mask = get_image_mask(image)
    return hashlib.sha1(image.read_raw_bytes() + (b"" if mask is None else mask.read_raw_bytes())).digest()


def is_opaque(image: Object | None) -> bool:
    """Return whether `image` hides nearly everything under it."""
    if is_stencil(image) or isinstance(get_entry(image, "/Mask"), Array) or get_entry(image, "/SMaskInData"):
        return False
    return bool(_sample_alpha(image).mean() > OPAQUE_ALPHA)


def is_translucent(image: Object | None) -> bool:
    """Return whether even the most opaque pixels of `image` are translucent."""
    return bool(_sample_alpha(image).max() < OPAQUE_ALPHA)


def is_uniform(image: Object | None) -> bool:
    """Return whether nearly all pixels of `image` have one color. An undecodable image counts as uniform."""
    if image is None or (pixels := _sample_pixels(image)) is None:
        return True
    deviation = np.abs(np.atleast_3d(pixels - np.median(pixels, (0, 1)))).max(2)
    return bool((deviation < MAX_UNIFORM_DEVIATION).mean() > MIN_UNIFORM_FRACTION)


def _sample_pixels(image: Object) -> np.ndarray | None:
    """Return a subsample of the pixels in [0, 1], or None if `image` cannot be decoded."""
    try:
        with pikepdf.new() as temp_pdf, pikepdf.implicit_conversion():
            pixels = DecodedImage.from_xobject(temp_pdf, temp_pdf.copy_foreign(image)).raster.render()
    except UnsupportedError, DamagedError, pikepdf.PdfError:
        return None
    stride = max(1, min(pixels.shape[:2]) // SAMPLE_SIZE_PX)
    return np.asarray(pixels[::stride, ::stride] / np.iinfo(pixels.dtype).max)


def _sample_alpha(image: Object | None) -> np.ndarray:
    if (mask := get_image_mask(image)) is None or (pixels := _sample_pixels(mask)) is None:
        return np.ones(1)
    return 1 - pixels if is_stencil(mask) else pixels
