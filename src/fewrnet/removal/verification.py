"""Remove marks from a page, and check on the output whether each one is gone."""

import logging
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from fewrnet.imageops import (
    ImageArray,
    Mask,
    compute_channel_max,
    compute_difference,
    dilate_mask,
    halve_image,
    label_components,
    resize_image,
    resize_mask,
    to_planar,
)
from fewrnet.removal.bilevel import find_screen_dots, is_bilevel
from fewrnet.removal.detection import Detection, PageDetections, detect_marks, has_same_hue
from fewrnet.removal.model import DETECTOR_SIZE_MULTIPLE, DetectorOutput, OnnxModel
from fewrnet.removal.residual import measure_remaining_ink
from fewrnet.removal.restoration import Restoration, restore_marks

logger = logging.getLogger(__name__)

# These four are relative to the strength that the detector estimated for the mark in the input.
MIN_CHANGE_RATIO = 0.1  # With less change than this, the mark is left as it was.
MAX_DETECTED_RATIO = 0.17  # For what the detector still finds in the output.
MAX_UNCHANGED_RATIO = 0.33  # For the parts of the mark whose pixels did not change.
MIN_REMNANT_STRENGTH_RATIO = 0.3  # For a pixel outside the mark's neighborhood to be part of a remnant.
MAX_DOUBTFUL_CONTRAST_RATIO = 0.5  # Of the output's contrast to the input's, under a mark that is hard to detect.
MAX_PROTECTED_RATIO = 0.5  # Of the pixels that the content guard kept to those that were erased.
MIN_ERASED_CHANGE = 0.1
MAX_STAMP_INK_RATIO = 0.15
MIN_VISIBLE_STRENGTH = 2 / 255
MIN_MEAN_CHANGE = 0.5 / 255
NEIGHBORHOOD_SIZE_FRACTION = 0.045  # Of the page size: the diameter by which a mark's mask is dilated.
MIN_DETECTOR_CROP_SIZE_PX = 192
DETECTOR_CROP_MARGIN_PX = 48
MAX_HIDING_LEVEL = 0.3  # Black text is not visible through ink whose brightest channel is darker than this.
MIN_SAMPLE_COUNT = 30_000
MIN_HIDING_FRACTION = 0.1  # Of the pixels that the removal changed strongly.
MAX_SAFE_DOT_AREA_PX = 3  # A larger halftone dot can coincide with a period.


@dataclass(frozen=True)
class RemovalOutcome:
    """What happened to one selected mark.

    Attributes:
        is_changed: False if the removal had almost no effect.
        remains: Whether part of the mark is still visible.
        content_may_be_missing: Whether the mark may have hidden content.
    """

    is_changed: bool
    remains: bool
    content_may_be_missing: bool


def remove_marks(
    model: OnnxModel, image: ImageArray, page: PageDetections, selected: list[Detection]
) -> tuple[ImageArray, dict[Detection, RemovalOutcome]]:
    """Remove the `selected` detections, including any remnants that are detected in the output.

    Args:
        model: The model to run.
        image: The whole page. It is not modified.
        page: The result of `detect_marks` for `image`.
        selected: The detections to remove.

    Returns:
        An image with the shape and dtype of `image`, and each selected detection's outcome. The pixels of a mark
        whose outcome is not `is_changed` equal the input's.
    """
    undithered, dot_areas = _remove_dithered_marks(image, page, selected)
    solid_marks = [detection for detection in selected if detection not in dot_areas]
    result, protected_mask = _restore_marks(model, undithered, page, solid_marks)
    outcomes = verify_removal(model, image, result, page, selected)
    if unchanged := [detection for detection in selected if not outcomes[detection].is_changed]:
        changed = [detection for detection in selected if detection not in unchanged]
        result = _revert_marks(image, result, unchanged, changed)
    incomplete = [
        detection for detection in solid_marks if outcomes[detection].is_changed and outcomes[detection].remains
    ]
    if incomplete and (retried := _remove_remnants(model, result, page, incomplete)) is not None:
        result = cv2.copyTo(result, resize_mask(protected_mask, image.shape).view(np.uint8), retried)
        outcomes |= verify_removal(model, image, result, page, incomplete)
    for detection in solid_marks:
        if detection.is_compact and _is_largely_protected(image, result, protected_mask, detection):
            outcomes[detection] = replace(outcomes[detection], remains=True)
    for detection, dot_area in dot_areas.items():
        may_be_missing = dot_area > MAX_SAFE_DOT_AREA_PX and detection.may_cover_content
        outcomes[detection] = replace(outcomes[detection], content_may_be_missing=may_be_missing)
    return result, outcomes


def verify_removal(
    model: OnnxModel, image: ImageArray, result: ImageArray, page: PageDetections, detections: list[Detection]
) -> dict[Detection, RemovalOutcome]:
    """Judge the removal of each of `detections` by comparing `result` with `image`, for which `page` was detected."""
    height, width = page.detector_output.mask.shape[1:]
    before, after = (halve_image(pixels, 4 * width, 4 * height) for pixels in (image, result))
    difference = compute_difference(before, after).astype(np.float32)
    change = resize_image(difference, width, height) / np.iinfo(image.dtype).max
    strength = _compute_strength(page.detector_output)
    unchanged_strength = np.maximum(strength - 1.5 * cv2.dilate(change, np.ones((3, 3), np.uint8)), 0)
    normalized = page.background.normalize(to_planar(resize_image(after, 2 * width, 2 * height)))
    masks = {detection: resize_mask(detection.mask, strength.shape) for detection in detections}
    detected_strength = _detect_strength(model, normalized, np.logical_or.reduce(list(masks.values())))
    outcomes = {}
    for detection, mask in masks.items():
        neighborhood = _find_remnant_area(mask, detected_strength > MIN_REMNANT_STRENGTH_RATIO * strength[mask].mean())
        for other in page.detections:
            if not (other.mask & mask).any():
                neighborhood &= ~other.mask
        # A remnant is no stronger than the mark was, so a stronger response is to something else.
        remnant_strength = np.minimum(detected_strength, strength[mask].max())[neighborhood]
        visible_strength = strength[mask].clip(min=MIN_VISIBLE_STRENGTH)
        reference = float(np.linalg.norm(visible_strength))
        detected_ratio = np.linalg.norm(remnant_strength) / reference
        unchanged_ratio = np.linalg.norm(unchanged_strength[mask]) / reference
        is_changed = change[mask].mean() > max(MIN_CHANGE_RATIO * strength[mask].mean(), MIN_MEAN_CHANGE)
        remains = detected_ratio > MAX_DETECTED_RATIO or unchanged_ratio > MAX_UNCHANGED_RATIO
        if detection.is_compact and not remains:  # The detector takes a stamp's horizontal words for text.
            remains = measure_remaining_ink(image, result, mask, page.background) > MAX_STAMP_INK_RATIO
        if detection.doubtful:  # The detector barely saw this mark, so it would miss a remnant too.
            contrast = resize_image(np.abs(1 - normalized).max(0), width, height)[mask].sum()
            remains |= contrast > MAX_DOUBTFUL_CONTRAST_RATIO * (contrast + change[mask].sum())
        may_be_missing = detection.may_cover_content and (detection.opaque or _is_dark_ink(image, result, mask))
        outcomes[detection] = RemovalOutcome(bool(is_changed), bool(remains), may_be_missing)
        logger.info(
            "Verified a %s: detected ratio %.2f, unchanged ratio %.2f, %s",
            detection.kind, detected_ratio, unchanged_ratio, outcomes[detection],
        )  # fmt: skip
    return outcomes


def _sample_mark(images: tuple[np.ndarray, ...], mask: Mask) -> list[np.ndarray]:
    """Return the pixels of each of `images` on an even grid inside `mask`, with shape (count, 1, ...).

    Each array covers the whole page, at any resolution. Unlike averaging, sampling keeps the level of thin strokes.
    """
    rows, columns = np.nonzero(mask)
    samples_per_side = math.ceil(math.sqrt(MIN_SAMPLE_COUNT / max(len(rows), 1)))
    offsets = (np.arange(samples_per_side) + 0.5) / samples_per_side
    y = (rows[:, None, None] + offsets[:, None]) / mask.shape[0]
    x = (columns[:, None, None] + offsets) / mask.shape[1]
    samples = (image[(y * len(image)).astype(int), (x * image.shape[1]).astype(int)] for image in images)
    return [pixels.reshape(-1, 1, *pixels.shape[3:]) for pixels in samples]


def _is_largely_protected(image: ImageArray, result: ImageArray, protected_mask: Mask, detection: Detection) -> bool:
    """Return whether the content guard kept so much that remnants of the mark are probably among it."""
    before, after, is_protected = _sample_mark((image, result, protected_mask), detection.mask)
    is_erased = compute_difference(before, after) > MIN_ERASED_CHANGE * np.iinfo(image.dtype).max
    return bool(is_protected.sum() > MAX_PROTECTED_RATIO * is_erased.sum() > 0)


def _compute_neighborhood(mask: Mask) -> Mask:
    return dilate_mask(mask, round(NEIGHBORHOOD_SIZE_FRACTION * mask.size**0.5) | 1)


def _find_remnant_area(mask: Mask, is_detected: Mask) -> Mask:
    """Return the neighborhood of `mask`, and the detected components that touch it, such as the end of a word."""
    neighborhood = _compute_neighborhood(mask)
    labels = label_components(is_detected)
    return np.asarray(neighborhood | np.isin(labels, np.unique(labels[neighborhood & is_detected])))


def _compute_strength(output: DetectorOutput) -> np.ndarray:
    """Return the expected change in level that the marks cause, at the size of the detector's mask."""
    return np.asarray(output.mask[0] * cv2.resize(np.abs(output.color_delta).max(0), output.mask.shape[:0:-1]))


def _detect_strength(model: OnnxModel, normalized: np.ndarray, mask: Mask) -> np.ndarray:
    """Run the detector only on the part of its input around `mask`, which has half the input's size."""
    left, top, width, height = (2 * value for value in cv2.boundingRect(_compute_neighborhood(mask).view(np.uint8)))
    slices = []
    for start, length, limit in ((top, height, normalized.shape[1]), (left, width, normalized.shape[2])):
        padded_length = length + 2 * DETECTOR_CROP_MARGIN_PX
        size = min(max(padded_length + -padded_length % DETECTOR_SIZE_MULTIPLE, MIN_DETECTOR_CROP_SIZE_PX), limit)
        offset = min(max(start - (size - length) // 2, 0), limit - size) // 2 * 2
        slices.append(slice(offset, offset + size))
    strength = np.zeros(mask.shape, np.float32)
    output = model.run_detector(normalized[:, slices[0], slices[1]])
    strength[*(slice(axis.start // 2, axis.stop // 2) for axis in slices)] = _compute_strength(output)
    return strength


def _is_dark_ink(image: ImageArray, result: ImageArray, mask: Mask) -> bool:
    """Return whether much of the removed ink was as dark as text, which hides text even if it is multiplied."""
    (before, after), max_level = _sample_mark((image, result), mask), MAX_HIDING_LEVEL * np.iinfo(image.dtype).max
    levels = compute_channel_max(before)[compute_difference(before, after) > max_level]
    return bool((levels < max_level).sum() > MIN_HIDING_FRACTION * len(levels))


def _restore_marks(model: OnnxModel, image: ImageArray, page: PageDetections, selected: list[Detection]) -> Restoration:
    """Run the restorer. A bilevel page is thresholded, so that verification sees the pixels that will be stored."""
    if not selected:
        return Restoration(image, np.zeros(image.shape[:2], bool))
    (result, protected_mask), max_value = restore_marks(model, image, page, selected), np.iinfo(image.dtype).max
    if image.ndim == 2 and is_bilevel(image):
        result = cv2.threshold(result, max_value // 2, max_value, cv2.THRESH_BINARY)[1]
    return Restoration(result, protected_mask)


def _remove_dithered_marks(
    image: ImageArray, page: PageDetections, selected: list[Detection]
) -> tuple[ImageArray, dict[Detection, float]]:
    """Return the image without the marks that consist of dots, and the mean dot area of each such mark."""
    if not is_bilevel(image):
        return image, {}
    background_level = 0 if page.background.is_dark else np.iinfo(image.dtype).max
    foreground = compute_channel_max(image) != background_level
    result, dot_areas = image.copy(), {}
    for detection in selected:
        if (dots := find_screen_dots(foreground, resize_mask(detection.mask, image.shape))) is not None:
            result[dots] = background_level
            dot_areas[detection] = int(dots.sum()) / cv2.connectedComponents(dots.view(np.uint8), connectivity=4)[0]
    return result, dot_areas


def _revert_marks(image: ImageArray, result: ImageArray, marks: list[Detection], others: list[Detection]) -> ImageArray:
    """Return `result` with the pixels of `image` around `marks`, except where `others` are."""
    if not others:
        return image
    mask = _compute_neighborhood(np.logical_or.reduce([detection.mask for detection in marks]))
    mask = resize_mask(mask & ~np.logical_or.reduce([detection.mask for detection in others]), image.shape)
    return cv2.copyTo(image, mask.view(np.uint8), result.copy())


def _remove_remnants(
    model: OnnxModel, image: ImageArray, page: PageDetections, marks: list[Detection]
) -> ImageArray | None:
    """Detect again, and remove what is confidently part of one of `marks`. Return None if nothing is."""
    second_page = detect_marks(model, image)
    other_masks = [other.mask for other in page.detections if not any(other.is_inside(mark) for mark in marks)]
    remnants = [
        candidate
        for candidate in second_page.detections
        if not candidate.doubtful
        and not any((candidate.mask & mask).any() for mask in other_masks)
        and any(
            has_same_hue(candidate, mark) and (candidate.mask & _compute_neighborhood(mark.mask)).any()
            for mark in marks
        )
    ]
    logger.info("Removing %d remnants of %d marks", len(remnants), len(marks))
    return _restore_marks(model, image, second_page, remnants).image if remnants else None
