"""Conversion of Pillow images and NumPy arrays to a `Raster`, and back to their original type."""

import numpy as np
from PIL import ExifTags, Image

from fewrnet.errors import UnsupportedError
from fewrnet.formats.orientation import DEFAULT_ORIENTATION
from fewrnet.formats.raster import Raster
from fewrnet.limits import check_image_size

MODES_PROCESSED_AS_RGB = ("YCbCr", "HSV", "LAB")
MAX_PALETTE_SIZE = 256


def create_raster(image: Image.Image | np.ndarray) -> Raster:
    """Copy an image into a new raster.

    Args:
        image: A Pillow image of any mode, or a numeric array of shape (height, width) or (height, width, 1 to 4).

    Raises:
        TypeError: `image` has another type.
        UnsupportedError: The array has another shape or dtype.
        LimitError: The image exceeds the pixel limit.
    """
    if isinstance(image, Image.Image):
        check_image_size(*image.size)
        raster = _from_pillow_image(image)
        raster.orientation = image.getexif().get(ExifTags.Base.Orientation, DEFAULT_ORIENTATION)
        return raster
    if not isinstance(image, np.ndarray):
        raise TypeError(f"image must be a Pillow image or a NumPy array, got {type(image).__name__}")
    if image.dtype.kind not in "buif" or not (image.ndim == 2 or (image.ndim == 3 and 1 <= image.shape[2] <= 4)):
        raise UnsupportedError(
            "image must be a numeric array of height x width, with up to 4 channels last, "
            f"got dtype {image.dtype} and shape {image.shape}"
        )
    check_image_size(image.shape[1], image.shape[0])
    if image.dtype == bool:
        return Raster.from_samples((image != 0).astype(np.uint8), 1)
    return Raster.from_samples(image.astype(image.dtype.newbyteorder("="), order="C"))


def to_array(raster: Raster, original: np.ndarray) -> np.ndarray:
    """Return the raster's samples with the shape and dtype of `original`, from which it was created."""
    return raster.samples.astype(original.dtype, copy=False).reshape(original.shape)


def to_pillow_image(raster: Raster, original: Image.Image) -> Image.Image:
    """Return a copy of `original`, from which the raster was created, with the raster's changed pixels."""
    if original.mode in MODES_PROCESSED_AS_RGB:
        restored = Image.fromarray(raster.samples).convert(original.mode)
    else:
        samples = to_array(raster, np.asarray(original))
        rows = np.packbits(samples, 1) if samples.dtype == bool else samples
        restored = Image.frombytes(original.mode, original.size, rows.tobytes())
    result = original.copy()
    result.paste(restored, mask=Image.fromarray(raster.change_mask))
    return result


def _from_pillow_image(image: Image.Image) -> Raster:
    if image.mode in MODES_PROCESSED_AS_RGB:
        return Raster.from_samples(np.array(image.convert("RGB")))
    if image.mode in ("P", "PA"):
        # Converting one pixel of each index applies the palette and every form of transparency.
        swatch = image.convert("P").crop((0, 0, MAX_PALETTE_SIZE, 1))
        swatch.putdata(range(MAX_PALETTE_SIZE))
        entry_count = len(image.getpalette() or ()) // 3 or MAX_PALETTE_SIZE
        palette = np.asarray(swatch.convert("RGBA"))[0, :entry_count]
        return Raster(np.array(image), "palette", alpha="straight" if image.mode == "PA" else None, palette=palette)
    if image.mode in ("CMYK", "RGBX"):
        return Raster(np.array(image), "cmyk" if image.mode == "CMYK" else "rgb")
    raster = create_raster(np.asarray(image))
    if raster.alpha and image.mode in ("La", "RGBa"):
        raster.alpha = "premultiplied"
    return raster
