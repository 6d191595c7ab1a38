"""Remove the mark in a box that the user gives, including one that detection on the whole page misses.

The detector is sensitive to a mark's size relative to the page, so it runs on views in which the box has the sizes that
stamps usually have. The restorer may then change the whole box, not only the detector's mask.
"""

import logging
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, intersect_boxes, to_absolute, to_relative
from fewrnet.imageops import (
    ImageArray,
    Mask,
    composite_in_box,
    compute_channel_max,
    compute_difference,
    create_box_mask,
    downsample_mask,
    get_box_region,
    resize_image,
    resize_mask,
    to_interleaved,
    to_planar,
)
from fewrnet.removal.background import PageBackground
from fewrnet.removal.detection import (
    MASK_THRESHOLD,
    MAX_COMPACT_AREA_FRACTION,
    Detection,
    PageDetections,
    detect_marks,
    extract_detections,
)
from fewrnet.removal.model import DetectorOutput, OnnxModel
from fewrnet.removal.region_ink import remove_distinct_ink
from fewrnet.removal.resampling import downsample_page, upsample_change
from fewrnet.removal.residual import has_strong_ink
from fewrnet.removal.restoration import Restoration, restore_marks
from fewrnet.removal.tiling import pad_region
from fewrnet.removal.verification import RemovalOutcome, verify_removal
from fewrnet.report import Kind

logger = logging.getLogger(__name__)

BOX_SIZE_FRACTIONS = 0.3, 0.2, 0.14, 0.55  # The size of the box relative to each view, in order of preference.
SUFFICIENT_RESPONSE = 0.6  # The mean mark probability in the box at which no further view is tried.
MIN_RESPONSE = 0.05
MAX_PAGE_VIEW_AREA = 0.5  # Of the image. A larger box may be a crop around the mark, and not a part of a page.
MIN_PAGE_RESPONSE_RATIO = 0.7  # To the best response. The restorer preserves print best at the page's own scale.
MIN_BOX_SIZE_PX = 6
MIN_RESOLUTION_SCALE = 1.25  # The restorer is not trained on pages smaller than the detector's input.
MAX_VIEW_RESOLUTION_SCALE = 12  # Twice the limit for a whole page: it removes more, and a box has few pixels.
MAX_UPSAMPLING_FACTOR = 3
SAMPLE_SIZE_PX = 192
CROP_MARGIN_PX = 24
CROP_MAP_SIZE_PX = 128
MIN_VISIBLE_CHANGE = 0.06
MIN_CHANGED_FRACTION = 0.003  # Of the box. A smaller change is noise, not a mark.
UNDETECTED_CONFIDENCE = 0.5


@dataclass(frozen=True, eq=False)
class RegionRestoration:
    """A mark that was removed from a box.

    Attributes:
        detection: The mark. Its mask covers the box, not the page.
        pixels: The whole page, which differs from the input only inside the box.
        outcome: The result of verifying `pixels`.
    """

    detection: Detection
    pixels: ImageArray
    outcome: RemovalOutcome


@dataclass(frozen=True, eq=False)
class _View:
    frame: Box  # In fractions of the image. It can extend past the image.
    page: PageDetections
    response: float


def restore_region(model: OnnxModel, image: ImageArray, box: Box) -> RegionRestoration | None:
    """Remove the mark inside `box`, in fractions of `image`. Return None if there is no evidence of one."""
    if min(image[get_box_region(box, image.shape)].shape[:2]) < MIN_BOX_SIZE_PX:
        return None
    view = _find_best_view(model, image, box)
    max_view_size = MAX_VIEW_RESOLUTION_SCALE * model.detector_input_size
    reduced, factor = downsample_page(image, max_view_size / math.sqrt(compute_box_area(view.frame)))
    restoration = _restore_in_view(model, reduced, box, view)
    if restoration is None or factor == 1:
        return restoration
    pixels = upsample_change(image, reduced, restoration.pixels, factor)
    return replace(restoration, pixels=composite_in_box(pixels, image, box))


def _restore_in_view(model: OnnxModel, image: ImageArray, box: Box, view: _View) -> RegionRestoration | None:
    region = get_box_region(box, image.shape)
    if min(image[region].shape[:2]) < MIN_BOX_SIZE_PX:
        return None
    restoration = Restoration(image, np.zeros(image.shape[:2], bool))
    if view.response >= MIN_RESPONSE:
        restoration = _restore_box(model, image, box, view)
    restored = remove_distinct_ink(image, restoration, box)
    change = np.atleast_3d(restored[region] / np.float32(np.iinfo(image.dtype).max)) - np.atleast_3d(
        image[region] / np.float32(np.iinfo(image.dtype).max)
    )
    mask = compute_channel_max(change) > MIN_VISIBLE_CHANGE / (1 if view.response < SUFFICIENT_RESPONSE / 3 else 4)
    logger.info("Region: detector response %.2f, %.1f%% of the pixels changed", view.response, 100 * mask.mean())
    if mask.mean() < MIN_CHANGED_FRACTION:
        return None
    detection = _describe_mark(view, box, mask, np.broadcast_to(change[mask].mean(0), 3))
    return RegionRestoration(detection, restored, _verify_box(model, image, restored, box, view, detection))


def _find_best_view(model: OnnxModel, image: ImageArray, box: Box) -> _View:
    height, width = image.shape[:2]
    box_width, box_height = (box[2] - box[0]) * width, (box[3] - box[1]) * height
    views = [_detect_in_view(model, image, box, UNIT_BOX)]
    for fraction in BOX_SIZE_FRACTIONS:
        size = math.sqrt(box_width * box_height) / fraction
        x_margin, y_margin = (max(size / length - 1, 0.3) / 2 for length in (box_width, box_height))
        frame = to_absolute((-x_margin, -y_margin, 1 + x_margin, 1 + y_margin), box)
        views.append(_detect_in_view(model, image, box, frame))
        if views[-1].response >= SUFFICIENT_RESPONSE:
            break
    best_view = max(views, key=lambda view: view.response)
    is_page_sufficient = views[0].response >= MIN_PAGE_RESPONSE_RATIO * best_view.response
    return views[0] if is_page_sufficient and compute_box_area(box) <= MAX_PAGE_VIEW_AREA else best_view


def _verify_box(
    model: OnnxModel, image: ImageArray, result: ImageArray, box: Box, view: _View, detection: Detection
) -> RemovalOutcome:
    """Verify the removal in `view`, on the detected part of `box`, or on all of it if the mark was barely detected."""
    probabilities = view.page.detector_output.mask[0]
    mask = create_box_mask(to_relative(box, view.frame), probabilities.shape)
    if not detection.doubtful:
        mask &= probabilities > MASK_THRESHOLD
    if not mask.any():
        return RemovalOutcome(is_changed=True, remains=True, content_may_be_missing=detection.opaque)
    detection = replace(detection, mask=mask)
    before, after = (_render_view(model, pixels, view.frame) for pixels in (image, result))
    outcome = verify_removal(model, before, after, view.page, [detection])[detection]
    # The detector underestimates the opacity of the marks that need a box, so strong ink counts as opaque.
    region = get_box_region(box, image.shape)
    may_be_missing = outcome.content_may_be_missing or has_strong_ink(image[region], result[region])
    return RemovalOutcome(is_changed=True, remains=outcome.remains, content_may_be_missing=may_be_missing)


def _render_view(model: OnnxModel, image: ImageArray, frame: Box) -> ImageArray:
    """Resample `frame` of `image`. Where that extends past the image, it is filled with the background color."""
    width, height = (frame[2] - frame[0]) * image.shape[1], (frame[3] - frame[1]) * image.shape[0]
    scale = 2 * model.detector_input_size / math.sqrt(width * height)
    visible_box = intersect_boxes(frame, UNIT_BOX)
    visible = image[get_box_region(visible_box, image.shape)]
    canvas = np.empty((math.ceil(height * scale), math.ceil(width * scale), *image.shape[2:]), image.dtype)
    # Averaging would mix the mark's ink into the background color, so the sample takes single pixels.
    sample = to_planar(cv2.resize(visible, (SAMPLE_SIZE_PX, SAMPLE_SIZE_PX), interpolation=cv2.INTER_NEAREST))
    canvas[:] = np.rint(to_interleaved(PageBackground.from_image(sample).color, image) * np.iinfo(image.dtype).max)
    target = canvas[get_box_region(to_relative(visible_box, frame), canvas.shape)]
    if target.size:
        target[:] = resize_image(visible, *target.shape[1::-1])
    return canvas


def _detect_in_view(model: OnnxModel, image: ImageArray, box: Box, frame: Box) -> _View:
    page = detect_marks(model, _render_view(model, image, frame))
    probabilities = page.detector_output.mask[0][
        get_box_region(to_relative(box, frame), page.detector_output.mask.shape[1:])
    ]
    return _View(frame, page, float(probabilities.mean()) if probabilities.size else 0)


def _restore_box(model: OnnxModel, image: ImageArray, box: Box, view: _View) -> Restoration:
    """Run the restorer on a crop around `box`, conditioned on the detector's output for `view`."""
    height, width = image.shape[:2]
    (rows, columns), _ = pad_region(get_box_region(box, image.shape), CROP_MARGIN_PX)
    crop = np.ascontiguousarray(image[rows, columns])
    crop_box = to_relative(
        (columns.start, rows.start, columns.start + crop.shape[1], rows.start + len(crop)), (0, 0, width, height)
    )
    output = DetectorOutput(
        *(_crop_planes(planes, to_relative(crop_box, view.frame), crop.shape) for planes in view.page.detector_output)
    )
    mask = create_box_mask(to_relative(box, crop_box), output.mask.shape[1:])
    kind: Kind = "stamp"
    if compute_box_area(box) >= MAX_COMPACT_AREA_FRACTION:  # A smaller mark is restored and guarded as a stamp.
        kind = _describe_mark(view, box, mask, np.zeros(3)).kind
    detection = Detection(mask, kind, 1, False, np.zeros(3))
    page = replace(view.page, detector_output=output, detections=[detection])
    view_size = math.sqrt(compute_box_area(view.frame) * height * width)
    factor = min(math.ceil(MIN_RESOLUTION_SCALE * model.detector_input_size / view_size), MAX_UPSAMPLING_FACTOR)
    enlarged = cv2.resize(crop, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
    restoration = restore_marks(model, enlarged, page, [detection])
    before, after = (
        cv2.resize(pixels, crop.shape[1::-1], interpolation=cv2.INTER_AREA) for pixels in (enlarged, restoration.image)
    )
    # Resampling must not blur the pixels that the restorer leaves as they are.
    is_changed = compute_difference(before, after) > (factor > 1) * 0.01 * np.iinfo(image.dtype).max
    result = image.copy()
    is_changed &= create_box_mask(box, image.shape)[rows, columns]
    result[rows, columns][is_changed] = after[is_changed]
    protected_mask = np.zeros(image.shape[:2], bool)
    enlarged_mask = resize_mask(restoration.protected_mask, enlarged.shape)
    protected_mask[rows, columns] = downsample_mask(enlarged_mask, factor, factor)
    return Restoration(result, protected_mask)


def _crop_planes(planes: np.ndarray, box: Box, crop_shape: tuple[int, ...]) -> np.ndarray:
    """Resample `box` of planar maps to a grid with the aspect ratio of `crop_shape`."""
    height, width = (max(4, round(CROP_MAP_SIZE_PX * size / max(crop_shape[:2]))) for size in crop_shape[:2])
    left, top, right, bottom = to_absolute(box, (0, 0, planes.shape[2], planes.shape[1]))
    x_scale, y_scale = (right - left) / width, (bottom - top) / height
    matrix = np.array([[x_scale, 0, left + (x_scale - 1) / 2], [0, y_scale, top + (y_scale - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.stack(
        [
            cv2.warpAffine(plane, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for plane in planes
        ]
    )


def _describe_mark(view: _View, box: Box, mask: Mask, color_delta: np.ndarray) -> Detection:
    """Return a detection with `mask`, and with the kind and confidence that the detector gives inside `box`."""
    output = view.page.detector_output
    probabilities = output.mask * create_box_mask(to_relative(box, view.frame), output.mask.shape[1:])
    if candidates := extract_detections(output._replace(mask=probabilities), view.page.calibration, min_confidence=0):
        return replace(max(candidates, key=lambda candidate: candidate.confidence), mask=mask, color_delta=color_delta)
    return Detection(mask, "stamp", UNDETECTED_CONFIDENCE, False, color_delta)
