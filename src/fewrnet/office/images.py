"""Reduced copies of embedded images, for deciding whether they are marks or scans."""

import io
import logging

import numpy as np
from PIL import Image

from fewrnet.errors import DamagedError
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.imageops import ImageArray
from fewrnet.limits import check_image_size
from fewrnet.office.package import Package

logger = logging.getLogger(__name__)

THUMBNAIL_SIZE_PX = 400
MIN_SCAN_SIZE_PX = 400
RASTER_FORMATS = "PNG", "JPEG", "TIFF", "BMP", "WEBP"


def may_be_scan(content: bytes) -> bool:
    """Return whether the header of `content` describes a raster image of at least `MIN_SCAN_SIZE_PX` on each side."""
    try:
        with translate_codec_errors(), Image.open(io.BytesIO(content), formats=RASTER_FORMATS) as image:
            return min(image.size) >= MIN_SCAN_SIZE_PX
    except DamagedError:
        return False


def read_thumbnail(package: Package, part_name: str) -> ImageArray | None:
    """Return a small RGB copy of an image on white, or None for a vector or corrupt image."""
    file = io.BytesIO(package.read_bytes(part_name))
    try:
        with translate_codec_errors(), Image.open(file, formats=RASTER_FORMATS) as image:
            check_image_size(*image.size)
            image.draft(None, (THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX))
            thumbnail = image.convert("RGBA")
    except DamagedError as error:
        logger.debug("%s is not a raster image: %s", part_name, error)
        return None
    thumbnail.thumbnail((THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX), Image.Resampling.BOX)
    return np.asarray(Image.alpha_composite(Image.new("RGBA", thumbnail.size, "white"), thumbnail).convert("RGB"))
