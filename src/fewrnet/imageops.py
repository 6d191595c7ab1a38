"""Array types and basic operations for images and masks."""

import math
from functools import reduce

import cv2
import numpy as np

from fewrnet.geometry import UNIT_BOX, Box, intersect_boxes, to_absolute

type ImageArray = np.ndarray  # uint8 or uint16; (height, width) for gray, (height, width, 3) for RGB.
type PlanarImage = np.ndarray  # float32 in [0, 1]; (3, height, width).
type Mask = np.ndarray  # bool; (height, width).

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
BAND_PIXEL_COUNT = 1 << 17  # The temporary arrays of one band fit in the CPU cache.


def to_planar(image: ImageArray) -> PlanarImage:
    """Convert an image to planar RGB in [0, 1]. A gray image gives three equal planes."""
    planes = [image] * 3 if image.ndim == 2 else cv2.split(image)
    return np.multiply(np.stack(planes), 1 / np.iinfo(image.dtype).max, dtype=np.float32)


def to_interleaved(planar_image: PlanarImage, like: ImageArray) -> np.ndarray:
    """Convert a planar image to the channel layout of `like`, keeping its float32 values."""
    return np.asarray(planar_image.mean(0) if like.ndim == 2 else cv2.merge(list(planar_image)))


def gather_pixels(image: ImageArray, indices: np.ndarray) -> np.ndarray:
    """Return the pixels at flat `indices`, as float32 RGB in [0, 1] with shape (3, *indices.shape)."""
    pixels = image.reshape(-1, *image.shape[2:]).take(indices.ravel(), 0)
    planes = np.broadcast_to(pixels, (3, len(pixels))) if image.ndim == 2 else pixels.T
    planes = np.multiply(planes, 1 / np.iinfo(image.dtype).max, dtype=np.float32, order="C")
    return np.asarray(planes.reshape(3, *indices.shape))


def scatter_pixels(pixels: np.ndarray, indices: np.ndarray, image: ImageArray) -> ImageArray:
    """Return a copy of `image` with `pixels`, of shape (3, count) in [0, 1], written at flat `indices`."""
    result = image.copy()
    values = pixels.mean(0) if image.ndim == 2 else pixels.T
    result.reshape(-1, *image.shape[2:])[indices] = np.rint(np.clip(values, 0, 1) * np.iinfo(image.dtype).max)
    return result


def subsample_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` rows of `values`, taken at a constant stride."""
    return values[:: len(values) // max_count + 1]


def halve_image(image: np.ndarray, min_width: int, min_height: int) -> np.ndarray:
    """Halve `image` as often as it stays at least this large. That is many times faster than any other factor."""
    while image.shape[1] >= 2 * min_width and image.shape[0] >= 2 * min_height:
        image = downsample_by_factor(image, 2)
    return image


def resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize an image, with cubic interpolation for upsampling and area averaging otherwise."""
    image = halve_image(image, 2 * width, 2 * height)
    is_upsampling = width > image.shape[1] and height > image.shape[0]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC if is_upsampling else cv2.INTER_AREA)


def downsample_by_factor(image: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of `factor` x `factor` pixels. Incomplete blocks at the right and bottom are dropped."""
    height, width = image.shape[0] // factor, image.shape[1] // factor
    return cv2.resize(image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)


def get_box_region(box: Box, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the rows and columns that are wholly inside `box`, in fractions of an image with this shape."""
    left, top, right, bottom = (
        round(edge, 6) for edge in to_absolute(intersect_boxes(box, UNIT_BOX), (0, 0, shape[1], shape[0]))
    )
    return slice(math.ceil(top), max(0, math.floor(bottom))), slice(math.ceil(left), max(0, math.floor(right)))


def create_box_mask(box: Box, shape: tuple[int, ...]) -> Mask:
    """Return the mask of the pixels that are wholly inside `box`, in fractions of an image with this shape."""
    mask = np.zeros(shape[:2], bool)
    mask[get_box_region(box, shape)] = True
    return mask


def composite_in_box(cleaned: np.ndarray, original: np.ndarray, box: Box) -> np.ndarray:
    """Return `cleaned` at pixels wholly inside `box` (in fractions of the image) and `original` elsewhere."""
    if box == UNIT_BOX:
        return cleaned
    region = get_box_region(box, original.shape)
    result = original.copy()
    result[region] = cleaned[region]
    return result


def compute_difference(first: ImageArray, second: ImageArray) -> np.ndarray:
    """Return each pixel's largest absolute difference over its channels, with shape (height, width)."""
    difference, row_count = np.empty(first.shape[:2], first.dtype), BAND_PIXEL_COUNT // max(first.shape[1], 1) + 1
    for rows in (slice(top, top + row_count) for top in range(0, len(first), row_count)):
        difference[rows] = compute_channel_max(cv2.absdiff(first[rows], second[rows]))
    return difference


def compute_change_mask(first: ImageArray, second: ImageArray) -> Mask:
    """Return the pixels at which two images differ in any channel."""
    return compute_difference(first, second) > 0


def downsample_mask(mask: Mask, block_height: int, block_width: int) -> Mask:
    """Return, for each block of `mask`, whether any pixel is set. Incomplete blocks are included."""
    full_height = len(mask) // block_height * block_height
    bands = np.asarray(mask[:full_height].reshape(-1, block_height, mask.shape[1]).any(1))
    if full_height < len(mask):
        bands = np.vstack([bands, mask[full_height:].any(0)])
    bands = np.pad(bands, ((0, 0), (0, -mask.shape[1] % block_width)))
    return np.asarray(reduce(np.logical_or, (bands[:, column::block_width] for column in range(block_width))))


def dilate_mask(mask: Mask, size: int) -> Mask:
    """Dilate `mask` with a square kernel of `size` x `size` pixels."""
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((size, size), np.uint8)).view(bool))


def erode_mask(mask: Mask, size: int) -> Mask:
    """Erode `mask` with a square kernel of `size` x `size` pixels."""
    return np.asarray(cv2.erode(mask.view(np.uint8), np.ones((size, size), np.uint8)).view(bool))


def resize_mask(mask: Mask, shape: tuple[int, ...]) -> Mask:
    """Resize `mask` to the height and width in `shape`, with nearest-neighbor interpolation."""
    return np.asarray(cv2.resize(mask.view(np.uint8), shape[1::-1], interpolation=cv2.INTER_NEAREST).view(bool))


def label_components(mask: Mask) -> np.ndarray:
    """Return an int32 map that numbers the 8-connected components of `mask` from 1, and is 0 elsewhere."""
    return np.asarray(cv2.connectedComponents(mask.view(np.uint8))[1], np.int32)


def reduce_channels(operation: np.ufunc, image: np.ndarray) -> np.ndarray:
    """Reduce the last axis with a binary `operation`. NumPy's own reduction is many times slower on a short axis."""
    return np.asarray(reduce(operation, np.moveaxis(image, -1, 0)))


def compute_channel_max(image: np.ndarray) -> np.ndarray:
    """Return each pixel's largest absolute value over its channels, with shape (height, width)."""
    if image.dtype in (np.uint8, np.uint16):
        return image if image.ndim == 2 else np.asarray(reduce(np.maximum, cv2.split(image)))
    return reduce_channels(np.maximum, np.abs(np.atleast_3d(image)))
