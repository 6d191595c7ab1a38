"""Run the detector on a page, and group its mask into detections that are each removed or kept whole."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from fewrnet.geometry import Box, compute_box_area, intersect_boxes
from fewrnet.imageops import ImageArray, Mask, PlanarImage, dilate_mask, halve_image, resize_image, to_planar
from fewrnet.removal.background import PageBackground
from fewrnet.removal.bilevel import is_bilevel
from fewrnet.removal.model import DEFAULT_CALIBRATION, DETECTOR_SIZE_MULTIPLE, Calibration, DetectorOutput, OnnxModel
from fewrnet.removal.overlay_evidence import ODDS_DIVISORS, PageStrokes
from fewrnet.report import Kind

logger = logging.getLogger(__name__)

MIN_REPORT_CONFIDENCE = 0.5
MIN_OPAQUE_OPACITY = 0.67  # The detector estimates about 0.75 for a fully opaque mark.
MASK_THRESHOLD = 0.25
MIN_NEAR_MERGE_SCORE = 0.35  # To merge a component within MERGE_DISTANCE_PX of the seed component.
MIN_FAR_MERGE_SCORE = 0.65
MIN_STRONG_SCORE = 0.8  # Two components with at least this score are merged only if they are of one kind.
MAX_HUE_DISTANCE = 0.3  # Between the normalized color deltas of two components of one mark.
MAX_STRENGTH_RATIO = 1.8  # Between the norms of the color deltas of two components of one watermark.
MIN_TILE_COUNT = 10  # A watermark with this many components is treated as tiled.
MAX_COMPACT_AREA_FRACTION = 0.15  # Of the page.
MAX_DETECTOR_STRETCH = 4  # In sides of a square input, so that a long receipt costs no more than a page.
STROKE_ANALYSIS_SIZE_PX = 768
# Lengths and areas are in pixels of the detector's mask, which is about 192 pixels wide.
MAX_COMPONENT_GAP_PX = 7
MERGE_DISTANCE_PX = 24
MIN_COMPONENT_AREA_PX = 6
SMALL_COMPONENT_AREA_PX = 60


@dataclass(frozen=True, eq=False)
class Detection:
    """One mark that the detector found."""

    mask: Mask  # At the size of `DetectorOutput.mask`.
    kind: Kind
    confidence: float  # While components are being merged, the uncalibrated score.
    opaque: bool
    color_delta: np.ndarray  # Shape (3,): how much the mark darkens a white background.
    may_cover_content: bool = True  # False if the page is blank around a mark that is too thin to hide a word.
    threshold: float = DEFAULT_CALIBRATION.threshold  # The model's minimum confidence for removal by default.

    @cached_property
    def box(self) -> Box:
        """The bounding box of `mask`, in fractions of the image."""
        left, top, width, height = cv2.boundingRect(self.mask.view(np.uint8))
        rows, columns = self.mask.shape
        return left / columns, top / rows, (left + width) / columns, (top + height) / rows

    @property
    def is_compact(self) -> bool:
        """Whether this is a stamp or is as small as one. The detector often classifies a stamp as a watermark."""
        return self.kind == "stamp" or compute_box_area(self.box) < MAX_COMPACT_AREA_FRACTION

    def is_inside(self, other: Detection) -> bool:
        """Return whether most of this detection lies on or next to `other`."""
        neighborhood = dilate_mask(other.mask, MAX_COMPONENT_GAP_PX)
        return self.mask.shape == other.mask.shape and bool(neighborhood[self.mask].mean() > 0.8)

    @property
    def is_widespread(self) -> bool:
        """Whether the mask is spread over most of the page, as a tiled mark is and one diagonal word is not."""
        cell_coverage = cv2.resize(self.mask.astype(np.float32), (4, 4), interpolation=cv2.INTER_AREA)
        return bool((cell_coverage > cell_coverage.mean() / 5).mean() > 0.6)

    @property
    def doubtful(self) -> bool:
        """Whether the confidence is below the model's threshold for removal."""
        return self.confidence < self.threshold


@dataclass(frozen=True)
class PageDetections:
    """The detections on one page, with the data that restoring them requires."""

    background: PageBackground
    detector_output: DetectorOutput
    detections: list[Detection]
    calibration: Calibration = DEFAULT_CALIBRATION


def _compute_input_size(shape: tuple[int, ...], size: int) -> tuple[int, int]:
    stretch = min(max(math.sqrt(shape[1] / shape[0]), 1 / MAX_DETECTOR_STRETCH), MAX_DETECTOR_STRETCH)
    width, height = (
        round(length / DETECTOR_SIZE_MULTIPLE) * DETECTOR_SIZE_MULTIPLE for length in (size * stretch, size / stretch)
    )
    return width, height


def create_detector_input(image: ImageArray, size: int) -> PlanarImage:
    """Resize `image` to about `size` x `size` pixels in area, keeping its aspect ratio where possible."""
    return to_planar(resize_image(image, *_compute_input_size(image.shape, size)))


def detect_marks(model: OnnxModel, image: ImageArray) -> PageDetections:
    """Detect the marks on a page.

    Args:
        model: The model to run.
        image: The whole page.

    Returns:
        The detections with at least `MIN_REPORT_CONFIDENCE`, sorted from top to bottom.
    """
    width, height = _compute_input_size(image.shape, model.detector_input_size)
    reduced = halve_image(image, 2 * width, 2 * height)
    detector_input = to_planar(resize_image(reduced, width, height))
    background = PageBackground.from_image(detector_input)
    output = model.run_detector(background.normalize(detector_input))
    detections = extract_detections(output, model.calibration)
    if detections:
        strokes = PageStrokes(background.normalize(create_detector_input(reduced, STROKE_ANALYSIS_SIZE_PX)))
        detections = [_apply_overlay_evidence(detection, strokes) for detection in detections]
    if detections and is_bilevel(image):  # On a bilevel scan, no content shows through a mark.
        detections = [replace(detection, opaque=True) for detection in detections]
    for detection in detections:
        logger.info(
            "Detected a %s with confidence %.3f at (%.3f, %.3f, %.3f, %.3f), opaque=%s",
            detection.kind,
            detection.confidence,
            *detection.box,
            detection.opaque,
        )
    return PageDetections(
        background.exclude_marks(detector_input, output.mask[0] > 0.5), output, detections, model.calibration
    )


def _apply_overlay_evidence(detection: Detection, strokes: PageStrokes) -> Detection:
    """Lower the confidence of a detection that resembles content, but not below `MIN_REPORT_CONFIDENCE`."""
    evidence, confidence = strokes.collect_evidence(detection.mask, detection.color_delta), detection.confidence
    if rule_name := evidence.find_content_rule(detection.kind == "stamp", detection.color_delta):
        confidence /= confidence + (1 - confidence) * ODDS_DIVISORS[rule_name]
        confidence = max(confidence, min(detection.confidence, MIN_REPORT_CONFIDENCE))
        logger.info("Rule %s lowers a confidence from %.3f to %.3f", rule_name, detection.confidence, confidence)
    return replace(detection, confidence=confidence, may_cover_content=evidence.may_cover_content)


def extract_detections(
    output: DetectorOutput, calibration: Calibration, min_confidence: float = MIN_REPORT_CONFIDENCE
) -> list[Detection]:
    """Split the detector's mask into components, and merge the components that belong to one mark.

    Returns:
        The detections with at least `min_confidence`, sorted from top to bottom.
    """
    probability = output.mask[0]
    planes = *output.class_probabilities, output.opacity, *output.color_delta
    stamp_probability, opaque_probability, opacity, *delta_planes = (
        cv2.resize(plane, probability.shape[::-1]) for plane in planes
    )
    color_deltas = np.stack(delta_planes, 2)

    def create_detection(mask: Mask) -> Detection:
        probabilities = probability[mask]
        core = probabilities >= np.median(probabilities)
        # A small component is more likely a bullet or a blot than a mark, even with a high probability.
        score = float(probabilities[core].mean()) * min(1, len(probabilities) / SMALL_COMPONENT_AREA_PX) ** 0.25
        kind: Kind = "stamp" if stamp_probability[mask][core].mean() > 0.5 else "watermark"
        is_opaque = opaque_probability[mask][core].mean() > 0.5 or np.percentile(opacity[mask], 75) > MIN_OPAQUE_OPACITY
        return Detection(mask, kind, score, bool(is_opaque), color_deltas[mask][core].mean(0))

    components = [
        create_detection(part)
        for mask in _find_components(probability > MASK_THRESHOLD)
        for part in _split_by_kind(mask, stamp_probability)
    ]
    components.sort(key=lambda component: -component.confidence)
    detections = []
    while components:
        seed, component_count = components.pop(0), 1
        while merged := _find_merge_candidates(seed, components):
            seed = create_detection(np.logical_or.reduce([seed.mask, *(component.mask for component in merged)]))
            components = [component for component in components if component not in merged]
            component_count += len(merged)
        if component_count >= MIN_TILE_COUNT and seed.kind == "watermark" and compute_box_area(seed.box) > 0.5:
            # Many tiles of one color are additional evidence.
            seed = replace(seed, confidence=1 - (1 - seed.confidence) ** 1.5)
        confidence = calibration.compute_confidence(seed.confidence)
        detections.append(replace(seed, confidence=confidence, threshold=calibration.threshold))
        logger.debug("Candidate %s: %d components, raw score %.3f", seed.kind, component_count, seed.confidence)
    return sorted((item for item in detections if item.confidence >= min_confidence), key=lambda item: item.box[1::-1])


def _find_components(mask: Mask) -> list[Mask]:
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MAX_COMPONENT_GAP_PX, MAX_COMPONENT_GAP_PX))
    labels = cv2.connectedComponents(cv2.dilate(mask.view(np.uint8), kernel))[1] * mask
    areas = np.bincount(labels.ravel())
    return [labels == label for label, area in enumerate(areas) if label and area >= MIN_COMPONENT_AREA_PX]


def _split_by_kind(mask: Mask, stamp_probability: np.ndarray) -> list[Mask]:
    """Separate a stamp from a watermark that it touches."""
    probabilities = stamp_probability[mask]
    if min((probabilities > 0.9).sum(), (probabilities < 0.1).sum()) < 2 * SMALL_COMPONENT_AREA_PX:
        return [mask]
    return [mask & (stamp_probability <= 0.5), *_find_components(mask & (stamp_probability > 0.5))]


def _find_merge_candidates(seed: Detection, components: list[Detection]) -> set[Detection]:
    compatible = [component for component in components if _is_same_mark(component, seed)]
    if not compatible:
        return set()
    is_near = cv2.distanceTransform((~seed.mask).view(np.uint8), cv2.DIST_L2, 3) < MERGE_DISTANCE_PX
    return {
        component
        for component in compatible
        if component.confidence >= (MIN_NEAR_MERGE_SCORE if is_near[component.mask].any() else MIN_FAR_MERGE_SCORE)
    }


def _compute_strength(detection: Detection) -> float:
    return float(np.linalg.norm(detection.color_delta)) + 0.02


def has_same_hue(first: Detection, second: Detection) -> bool:
    """Return whether two detections have the same color, apart from its strength."""
    difference = first.color_delta / _compute_strength(first) - second.color_delta / _compute_strength(second)
    return bool(np.linalg.norm(difference) <= MAX_HUE_DISTANCE)


def _is_same_mark(component: Detection, seed: Detection) -> bool:
    """Check that two components share a color and, if either is a stamp, that their boxes are nested."""
    strengths = _compute_strength(component), _compute_strength(seed)
    if not has_same_hue(component, seed):
        return False
    if "stamp" not in (component.kind, seed.kind):
        return max(strengths) < MAX_STRENGTH_RATIO * min(strengths)
    smaller, larger = sorted((component.box, seed.box), key=compute_box_area)
    is_nested = compute_box_area(intersect_boxes(smaller, larger)) > 0.7 * compute_box_area(smaller)
    is_either_weak = min(component.confidence, seed.confidence) < MIN_STRONG_SCORE
    return is_nested and (component.kind == seed.kind or is_either_weak)
