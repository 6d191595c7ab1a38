"""Run the restorer on the tiles that contain selected marks, then refine and guard the prediction."""

import logging
from typing import NamedTuple

import cv2
import numpy as np

from fewrnet.imageops import (
    ImageArray,
    Mask,
    compute_change_mask,
    dilate_mask,
    to_interleaved,
    to_planar,
)
from fewrnet.removal.detection import Detection, PageDetections
from fewrnet.removal.guard import guard_content
from fewrnet.removal.model import OnnxModel
from fewrnet.removal.refinement.refine import refine_prediction
from fewrnet.removal.resampling import MAX_RESOLUTION_SCALE, downsample_page, upsample_change
from fewrnet.removal.tiling import TILE_MARGIN_PX, Region, iterate_tiles, pad_region

logger = logging.getLogger(__name__)

MASK_DILATION_PX = 5  # The diameter by which a detection is dilated, in pixels of the detector's mask.
# The restorer's mask is rescaled from this range to [0, 1], so that unmarked pixels do not change at all.
MASK_RAMP_START = 0.05
MASK_RAMP_END = 0.9
MAX_BACKGROUND_RESIDUAL = 6 / 255
MAX_GRAY_CHANNEL_SPREAD = 25 / 255
PROTECTION_DIAMETER_PX = 5


class Restoration(NamedTuple):
    """A page without its marks."""

    image: ImageArray
    # On and around the content that the guard put back, which a later pass must not change. It covers the whole page,
    # at the resolution at which that was restored.
    protected_mask: Mask


def restore_image(model: OnnxModel, image: ImageArray, page: PageDetections, selected: list[Detection]) -> ImageArray:
    """Return only the image of `restore_marks`."""
    return restore_marks(model, image, page, selected).image


def restore_marks(model: OnnxModel, image: ImageArray, page: PageDetections, selected: list[Detection]) -> Restoration:
    """Remove marks from a page.

    Args:
        model: The model to run.
        image: The whole page. It is not modified.
        page: The result of `detect_marks` for `image`.
        selected: The detections to remove; at least one. The other detections of `page` are preserved.

    Returns:
        An image with the shape and dtype of `image`, which differs from it only near the selected marks, and
        the mask of protected pixels.
    """
    marked, factor = downsample_page(image, MAX_RESOLUTION_SCALE * model.detector_input_size)
    logger.debug("Restoring %d marks on shape %s, downsampled by %d", len(selected), image.shape, factor)
    result = marked.copy()
    for is_stamp, detections in _group_by_restorer(model, selected).items():
        editable_mask = _compute_editable_mask(page, detections, marked.shape)
        for tile in iterate_tiles(editable_mask):
            change = _predict_tile_change(model, marked, page, tile, is_stamp) * editable_mask[tile]
            result[tile] = _add_change(result[tile], to_interleaved(change, image))
    marks = [(item, _resize_mask(_dilate_detection_mask(item.mask), marked.shape)) for item in selected]
    for detection, mask in marks:
        result = refine_prediction(marked, result, mask, page.background, detection.is_widespread)
    guarded = guard_content(marked, result, marks, page.background)
    protected_mask = dilate_mask(compute_change_mask(guarded, result), PROTECTION_DIAMETER_PX)
    return Restoration(upsample_change(image, marked, guarded, factor), protected_mask)


def _group_by_restorer(model: OnnxModel, selected: list[Detection]) -> dict[bool, list[Detection]]:
    """Return the marks for the stamp restorer under True, and the others under False.

    A stamp that touches a watermark is restored with it, so that the two groups do not overlap.
    """
    stamps = [item for item in selected if item.kind == "stamp"]
    if not (stamps and model.stamp_tile_size_multiple):
        return {False: selected}
    masks = {detection: _dilate_detection_mask(detection.mask) for detection in selected}
    while touching := [
        stamp for stamp in stamps if any((masks[stamp] & masks[item]).any() for item in selected if item not in stamps)
    ]:
        stamps = [stamp for stamp in stamps if stamp not in touching]
    groups = {True: stamps, False: [item for item in selected if item not in stamps]}
    return {is_stamp: detections for is_stamp, detections in groups.items() if detections}


def _dilate_detection_mask(mask: Mask) -> np.ndarray:
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MASK_DILATION_PX, MASK_DILATION_PX))
    return cv2.dilate(mask.view(np.uint8), kernel)


def _resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> Mask:
    return np.asarray(cv2.resize(mask * 255, shape[1::-1]) > 127)


def _compute_editable_mask(page: PageDetections, selected: list[Detection], shape: tuple[int, ...]) -> Mask:
    mask = _dilate_detection_mask(np.logical_or.reduce([detection.mask for detection in selected]))
    for detection in page.detections:
        if detection not in selected:
            mask[detection.mask] = 0
    return _resize_mask(mask, shape)


def _add_change(image: ImageArray, change: np.ndarray) -> ImageArray:
    max_value = np.iinfo(image.dtype).max
    return cv2.add(image, change * max_value, dtype=cv2.CV_8U if max_value == 255 else cv2.CV_16U)


def _predict_tile_change(
    model: OnnxModel, image: ImageArray, page: PageDetections, tile: Region, is_stamp: bool
) -> np.ndarray:
    """Return the planar change that removes the marks from `tile` (equation 11 of the paper)."""
    height, width = image.shape[:2]
    (rows, columns), inner = pad_region(tile, TILE_MARGIN_PX)
    crop, top, left = image[rows, columns], rows.start, columns.start
    multiple = model.stamp_tile_size_multiple if is_stamp else model.tile_size_multiple
    bottom_padding, right_padding = (max(-size % multiple, 2 * multiple - size) for size in crop.shape[:2])
    marked = to_planar(cv2.copyMakeBorder(crop, 0, bottom_padding, 0, right_padding, cv2.BORDER_REFLECT))
    box = np.array([left, top, left + marked.shape[2], top + marked.shape[1]]) / (width, height, width, height)
    normalized = page.background.normalize(marked)
    restored, mask = model.restore_tile(normalized, page.detector_output.context, box, is_stamp)
    marked, normalized, restored, mask = (planes[:, *inner] for planes in (marked, normalized, restored, mask))
    weight = np.clip((mask - MASK_RAMP_START) / (MASK_RAMP_END - MASK_RAMP_START), 0, 1)
    if page.background.is_flat:  # Without scanner noise, a residual of even one level is visible.
        restored = np.where(np.abs(1 - restored).max(0) < MAX_BACKGROUND_RESIDUAL, 1, restored)
    change = np.clip(page.background.denormalize_change((restored - normalized) * weight), -marked, 1 - marked)
    is_gray = (marked[0] == marked[1]) & (marked[1] == marked[2]) & (np.ptp(change, axis=0) < MAX_GRAY_CHANNEL_SPREAD)
    return np.asarray(np.where(is_gray, change.mean(0), change))
