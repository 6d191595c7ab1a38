"""Estimate a mark's template from several observations of it.

A rank filter over the observations cancels their content, which leaves the mark on an empty page. The network removes
the mark from that one image, and preserves anything else that repeats, such as rules, letterheads and forms.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask, compute_channel_max, compute_difference, dilate_mask, resize_image
from fewrnet.removal.background import WHITE_BACKGROUND, PageBackground
from fewrnet.removal.detection import Detection, PageDetections, create_detector_input, detect_marks, extract_detections
from fewrnet.removal.model import DetectorOutput, OnnxModel
from fewrnet.removal.multiview.footage import estimate_footage_template
from fewrnet.removal.multiview.gain import estimate_gain
from fewrnet.removal.multiview.registration import estimate_transform
from fewrnet.removal.multiview.template import MarkTemplate, flatten_pixels
from fewrnet.removal.restoration import restore_image

logger = logging.getLogger(__name__)

MIN_OBSERVATION_COUNT = 3
MIN_OVERLAP_FRACTION = 0.45
MIN_STRICT_OVERLAP_FRACTION = 0.85
MAX_BACKGROUND_DISTANCE_LEVELS = 12
# With a background fraction between these two, an image may be a document or camera footage.
MIN_DOCUMENT_BACKGROUND_FRACTION = 0.3
MAX_FOOTAGE_BACKGROUND_FRACTION = 0.65
NOISE_LEVELS = 6
# The temporary arrays of one band or chunk fit in the CPU cache.
BAND_HEIGHT_PX = 16
CHUNK_PIXEL_COUNT = 4096
MIN_DISTINCT_FRACTION = 0.01  # Of a mark's area, in which the content of two observations must differ.


@dataclass(frozen=True, eq=False)
class Observation:
    """One detection of a mark, with its uint8 page or frame."""

    pixels: ImageArray
    page: PageDetections
    detection: Detection

    @cached_property
    def _thumbnail(self) -> ImageArray:
        stride = math.ceil(len(self.pixels) / (4 * len(self.detection.mask)))
        return self.pixels[::stride, ::stride].copy()

    def has_same_content(self, other: Observation) -> bool:
        """Return whether `other` has the same content under the mark, and so adds no information."""
        if (self.pixels.shape, self._thumbnail.shape) != (other.pixels.shape, other._thumbnail.shape):
            return False
        height, width = self.detection.mask.shape
        difference = np.atleast_3d(resize_image(cv2.absdiff(self._thumbnail, other._thumbnail), width, height))
        return bool((difference[self.detection.mask].max(1) > NOISE_LEVELS).mean() < MIN_DISTINCT_FRACTION)


def are_coincident(first: Detection, second: Detection, min_overlap: float = MIN_OVERLAP_FRACTION) -> bool:
    """Return whether two detections overlap by more than the fraction `min_overlap` of the larger one."""
    if first.mask.shape != second.mask.shape:
        return False
    first_mask, second_mask = dilate_mask(first.mask, 5), dilate_mask(second.mask, 5)
    return bool((first_mask & second_mask).sum() > min_overlap * max(first_mask.sum(), second_mask.sum()))


def isolate_detection(model: OnnxModel, observation: Observation) -> MarkTemplate | None:
    """Return the network's result for one observation as a template, for reuse on nearly identical frames."""
    restored = restore_image(model, observation.pixels, observation.page, [observation.detection])
    return _create_template(observation.detection, observation.pixels, restored, [])


def estimate_template(
    model: OnnxModel, observations: Sequence[Observation], allow_registration: bool = False
) -> MarkTemplate | None:
    """Estimate the template of a mark.

    Args:
        model: The model to run.
        observations: Detections at about the same position, over different content.
        allow_registration: Whether to compensate for a scanner's shifts and rotations.

    Returns:
        The template, or None if it explains fewer than `MIN_OBSERVATION_COUNT` observations.
    """
    observations = sorted(observations, key=lambda item: -item.detection.confidence)
    reference = observations[0]
    observations = [item for item in observations if item.page.background.is_dark == reference.page.background.is_dark]
    same_size = [item for item in observations if item.pixels.shape == reference.pixels.shape]
    template, inliers = _fit_robustly(model, same_size)
    if allow_registration and len(inliers) < len(observations) / 2:
        template, inliers = _fit_robustly(model, _register_observations(model, observations))
    logger.info("The estimated template explains %d of %d observations", len(inliers), len(observations))
    return template if len(inliers) >= MIN_OBSERVATION_COUNT else None


def _fit_robustly(model: OnnxModel, observations: list[Observation]) -> tuple[MarkTemplate | None, list[Observation]]:
    template, inliers = None, list[Observation]()
    # Another mark at the same position corrupts the first fit. The second fit excludes the likely outliers.
    for _ in range(2):
        template = _fit_template(model, observations) if len(observations) >= MIN_OBSERVATION_COUNT else None
        inliers = [item for item in observations if template and template.explains_page(item.pixels, item.page)]
        nearest = [
            item
            for item in observations
            if are_coincident(item.detection, observations[0].detection, MIN_STRICT_OVERLAP_FRACTION)
        ]
        remaining = inliers if len(inliers) >= MIN_OBSERVATION_COUNT else nearest
        if len(remaining) >= 0.8 * len(observations):
            break
        observations = remaining
    return template, inliers


def _register_observations(model: OnnxModel, observations: list[Observation]) -> list[Observation]:
    reference, *others = observations
    restored = restore_image(model, reference.pixels, reference.page, [reference.detection])
    strength, size = compute_difference(restored, reference.pixels), restored.shape[1::-1]
    registered, flags = [reference], cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    for item in others:
        if item.pixels.ndim != restored.ndim:
            continue
        if (matrix := estimate_transform(strength, item.pixels, item.page.background)) is not None:
            image = cv2.warpAffine(item.pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            registered.append(replace(item, pixels=image, page=detect_marks(model, image)))
    return registered


def _fit_template(model: OnnxModel, observations: list[Observation]) -> MarkTemplate | None:
    outputs, images = [item.page.detector_output for item in observations], [item.pixels for item in observations]
    mean_output = DetectorOutput(*(np.mean(maps, 0) for maps in zip(*outputs, strict=True)))
    detections = extract_detections(mean_output, model.calibration)
    matches = [mean for mean in detections if any(are_coincident(mean, item.detection) for item in observations)]
    if not matches:
        return None
    channel_count = np.atleast_3d(images[0]).shape[2]
    colors = np.array([255 * item.page.background.color.ravel()[:channel_count] for item in observations], np.float32)
    distances = [
        compute_channel_max(np.atleast_3d(image[::9, ::9]) - color) for image, color in zip(images, colors, strict=True)
    ]
    background_fraction = float(np.mean(np.stack(distances) < MAX_BACKGROUND_DISTANCE_LEVELS))
    templates = []
    if background_fraction > MIN_DOCUMENT_BACKGROUND_FRACTION:
        page = PageDetections(WHITE_BACKGROUND, mean_output, detections, model.calibration)
        templates.append(_estimate_document_template(model, observations, colors, page, matches[0]))
    if background_fraction < MAX_FOOTAGE_BACKGROUND_FRACTION:
        templates.append(estimate_footage_template(matches[0], images))

    def score_template(template: MarkTemplate) -> tuple[int, float]:
        residuals = np.abs(np.concatenate([np.zeros(1), *map(template.measure_edge_residuals, images)]))
        return sum(map(template.matches_image, images)), -float(np.median(residuals))

    return max(filter(None, templates), key=score_template, default=None)


def _estimate_document_template(
    model: OnnxModel,
    observations: list[Observation],
    background_colors: np.ndarray,
    page: PageDetections,
    detection: Detection,
) -> MarkTemplate | None:
    common_color, is_dark = np.median(background_colors, 0), observations[0].page.background.is_dark
    pairs = [(item.pixels, color) for item, color in zip(observations, background_colors, strict=True)]

    def match_backgrounds(rows: slice) -> Iterator[ImageArray]:
        return (_match_background(image[rows], color, common_color, is_dark) for image, color in pairs)

    # Content only darkens the background, so the background is nearer to the lightest value than to the median.
    composite, rank = np.empty_like(observations[0].pixels), (len(observations) - 1) // 4
    for rows in _split_range(len(composite), BAND_HEIGHT_PX):
        composite[rows] = _select_rank(match_backgrounds(rows), rank, is_dark)
    background = PageBackground.from_image(create_detector_input(composite, model.detector_input_size))
    restored = restore_image(model, composite, replace(page, background=background), [detection])
    is_background = _snap_to_background(composite, restored, 255 * background.color.ravel()[: len(common_color)])
    if (template := _create_template(detection, composite, restored, match_backgrounds(slice(None)))) is None:
        return None
    corrections = [
        _average_background_errors(np.stack([color - template.invert_blend(image, rows) for image, color in pairs]))
        for rows in _split_range(len(template.indices), CHUNK_PIXEL_COUNT)
    ]
    correction = np.concatenate(corrections) * is_background.ravel()[template.indices, None]
    return replace(template, offset=template.offset + correction)


def _split_range(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, length, step))


def _match_background(image: ImageArray, color: np.ndarray, target_color: np.ndarray, is_dark: bool) -> ImageArray:
    """Map the background of `image` from `color` to `target_color`."""
    if np.abs(target_color - color).max() < 0.5:
        return image
    if is_dark:
        gain, offset = np.ones_like(color), target_color - color
    else:
        gain, offset = target_color / np.maximum(color, 1), 0 * color
    return cv2.transform(image, np.column_stack([np.diag(gain), offset]))


def _select_rank(images: Iterable[ImageArray], rank: int, is_ascending: bool) -> ImageArray:
    """Return, at each pixel, the value at index `rank` of the sorted values."""
    select_first, select_second = (np.minimum, np.maximum) if is_ascending else (np.maximum, np.minimum)
    ranked: list[ImageArray] = []
    for image in images:
        for index, current in enumerate(ranked):
            ranked[index], image = select_first(current, image), select_second(current, image)
        ranked = [*ranked, image][: rank + 1]
    return ranked[rank]


def _snap_to_background(marked: ImageArray, restored: ImageArray, color: np.ndarray) -> Mask:
    """In `restored`, set to the background `color` the pixels that moved most of the way to it. Return their mask."""
    levels = np.rint(color).astype(np.uint8)
    plain = np.broadcast_to(np.resize(levels, marked.shape[1:]), marked.shape)
    before, after = (compute_difference(image, plain) for image in (marked, restored))
    is_background: Mask = dilate_mask(after < before, 3) & (after <= np.maximum(5, before // 4))
    flatten_pixels(restored)[np.flatnonzero(is_background)] = levels
    return is_background


def _average_background_errors(errors: np.ndarray) -> np.ndarray:
    """Return the mean error at each pixel, over the observations that show the background there."""
    magnitudes = compute_channel_max(errors)[..., None]
    is_background = magnitudes <= np.minimum(magnitudes.min(0) + 4, MAX_BACKGROUND_DISTANCE_LEVELS)
    return np.asarray((errors * is_background).sum(0) / np.maximum(is_background.sum(0), 1), np.float32)


def _create_template(
    detection: Detection, composite: ImageArray, restored: ImageArray, images: Iterable[ImageArray]
) -> MarkTemplate | None:
    strength = compute_difference(restored, composite)
    if not len(indices := np.flatnonzero(strength)):
        return None
    marked, content = (flatten_pixels(image).take(indices, 0).astype(np.float32) for image in (composite, restored))
    scale = 1 / estimate_gain(content - marked, strength, composite, images)
    shape = np.atleast_3d(restored).shape
    return MarkTemplate(detection, shape, indices, scale, content - scale * marked, content - marked)
