"""Discovery of marks that move across a static background, and estimation of their templates.

The median of a few frames is the background. A mark is a pattern in the residuals that moves rigidly and lets the
background show through. Scrolling text, a pointer and a person are opaque, so they fail the last test.
"""

import logging
from collections.abc import Sequence

import cv2
import numpy as np

from fewrnet.imageops import LUMA_WEIGHTS, ImageArray, Mask, dilate_mask
from fewrnet.removal.video.moving_template import MovingTemplate, Position, to_luma

logger = logging.getLogger(__name__)

type PixelRect = tuple[int, int, int, int]  # Left, top, width and height.

WINDOW_FRAME_COUNT = 9
# The time between a window's frames, for successive attempts. The long one suits slow marks.
SAMPLE_INTERVALS_SECONDS = (0.15, 0.15, 0.7)
MAX_SAMPLE_GAP_SECONDS = 1.0  # Beyond the interval. After a longer time without change, the window starts again.
MIN_BACKOFF_SECONDS = 2.0
MAX_BACKOFF_SECONDS = 16.0
MIN_RESIDUAL_LEVELS = 9
MAX_RESIDUAL_LEVELS = 30  # Residuals are clipped to it for matching, so that the background matters less.
GAP_FRACTION = 0.035  # Of the frame's shorter side. Strokes that are closer belong to one candidate.
MIN_CANDIDATE_AREA_PX = 80
MAX_CANDIDATE_BOX_FRACTION = 0.3
MAX_STROKE_RADIUS_FRACTION = 0.025  # Of the frame's shorter side.
MAX_CANDIDATE_COUNT = 3
MATCHING_SIZE_PX = 360  # The shorter side at which candidates are first matched.
MIN_MATCH_CORRELATION = 0.5
MIN_MATCH_COUNT = 5
MIN_TRAVEL_RATIO = 1.5  # Of the distance traveled to the candidate's shorter side.
MIN_BACKGROUND_CHANGE_LEVELS = 30
MIN_OPACITY_SAMPLE_COUNT = 25
MIN_OPACITY = 0.08
MAX_OPACITY = 0.8
MAX_COLOR_OVERSHOOT_LEVELS = 60
MAX_UNEXPLAINED_FRACTION = 0.3  # Of the residual inside the strokes.
MARGIN_PX = 6


class MovingMarkFinder:
    """Collects windows of changing frames until one reveals a moving mark, and backs off while none does.

    Attributes:
        templates: The marks that were found.
    """

    def __init__(self) -> None:
        self.templates: list[MovingTemplate] = []
        self._frames: list[ImageArray] = []
        self._attempt_count = 0
        self._next_time = -np.inf
        self._backoff_seconds = MIN_BACKOFF_SECONDS

    def should_sample_frame(self, time: float) -> bool:
        """Return whether `add_frame` needs the frame at `time`, in seconds, provided that its image has changed."""
        return not self.templates and time >= self._next_time

    def add_frame(self, pixels: ImageArray, time: float) -> None:
        """Add a frame to the window, and examine the window once it is full."""
        if self._frames and (time > self._next_time + MAX_SAMPLE_GAP_SECONDS or pixels.shape != self._frames[0].shape):
            self._frames = []
        self._frames.append(pixels)
        self._next_time = time + SAMPLE_INTERVALS_SECONDS[self._attempt_count % len(SAMPLE_INTERVALS_SECONDS)]
        if len(self._frames) < WINDOW_FRAME_COUNT:
            return
        self.templates, self._frames = find_moving_templates(self._frames), []
        self._attempt_count += 1
        if self._attempt_count >= len(SAMPLE_INTERVALS_SECONDS):
            self._next_time += self._backoff_seconds
            self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)


def find_moving_templates(frames: Sequence[ImageArray]) -> list[MovingTemplate]:
    """Return the translucent marks that move across an odd number of uint8 RGB frames of one shape."""
    grays = [to_luma(frame) for frame in frames]
    background = _compute_median(grays)
    residuals = [np.minimum(cv2.absdiff(gray, background), MAX_RESIDUAL_LEVELS) for gray in grays]
    reference_index, templates = len(frames) // 2, list[MovingTemplate]()
    covered = np.zeros(background.shape, bool)
    for rect in _find_candidates(residuals[reference_index] > MIN_RESIDUAL_LEVELS):
        if covered[rect[1] + rect[3] // 2, rect[0] + rect[2] // 2]:
            continue
        positions = _match_candidate(residuals, reference_index, rect)
        if positions and (template := _estimate_template(frames, positions, rect)):
            templates.append(template)
            covered[template.get_window(template.search_frame(grays[reference_index])[0], covered.shape)] = True
            logger.info("moving mark solved: opacity %.2f, color %s", template.peak_alpha, template.color.round())
    return templates


def _compute_median(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the per-pixel median. A sorting network is many times faster than `np.median` here."""
    ordered = list(images)
    for round_index in range(len(ordered)):
        for index in range(round_index % 2, len(ordered) - 1, 2):
            first, second = ordered[index : index + 2]
            ordered[index : index + 2] = np.minimum(first, second), np.maximum(first, second)
    return ordered[len(ordered) // 2]


def _label_clusters(mask: Mask, frame_size: int) -> tuple[int, np.ndarray]:
    count, labels = cv2.connectedComponents(dilate_mask(mask, round(GAP_FRACTION * frame_size) | 1).view(np.uint8))
    return count, labels * mask


def _find_candidates(mask: Mask) -> list[PixelRect]:
    """Return the boxes of the largest clusters of thin strokes."""
    mask = cv2.medianBlur(mask.view(np.uint8), 3).view(bool) | cv2.erode(mask.view(np.uint8), np.ones((2, 2))).view(
        bool
    )
    count, labels = _label_clusters(mask, min(mask.shape))
    areas = np.bincount(labels[mask], minlength=count)
    areas[
        labels[
            cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L1, 3) > MAX_STROKE_RADIUS_FRACTION * min(mask.shape)
        ]
    ] = 0
    labels_by_area = [
        label for label in np.argsort(-areas)[:MAX_CANDIDATE_COUNT] if areas[label] >= MIN_CANDIDATE_AREA_PX
    ]
    rects = (cv2.boundingRect((labels == label).view(np.uint8)) for label in labels_by_area)
    return [
        (x, y, width, height)
        for x, y, width, height in rects
        if width * height <= MAX_CANDIDATE_BOX_FRACTION * mask.size
    ]


def _crop_patch(image: np.ndarray, position: Position, size: tuple[int, int]) -> np.ndarray:
    """Return the patch of this width and height at a subpixel position. It is zero outside the image."""
    matrix = np.array([[1, 0, position[0]], [0, 1, position[1]]], np.float64)
    return cv2.warpAffine(image, matrix, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP).astype(np.float32)


def _find_peak(image: np.ndarray, pattern: np.ndarray) -> tuple[Position, float]:
    """Return the subpixel position of the best match, and its correlation."""
    scores = np.pad(cv2.matchTemplate(image, pattern, cv2.TM_CCOEFF_NORMED), 1, "reflect")
    x, y = np.add(cv2.minMaxLoc(scores[1:-1, 1:-1])[3], 1)
    lines = scores[y, x - 1 : x + 2], scores[y - 1 : y + 2, x]
    offsets = [(after - before) / (2 * (2 * peak - before - after) + 1e-6) for before, peak, after in lines]
    return np.add((x - 1, y - 1), offsets), float(scores[y, x])


def _match_candidate(residuals: list[np.ndarray], reference_index: int, rect: PixelRect) -> dict[int, Position]:
    """Return the candidate's position by frame index, or nothing unless it recurs and moves."""
    left, top, width, height = rect
    factor = max(1, min(min(residuals[0].shape) // MATCHING_SIZE_PX, min(width, height) // 6))
    pattern, positions = residuals[reference_index][top : top + height, left : left + width], {}
    for index, residual in enumerate(residuals):
        reduced = (
            cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            for image in (residual, pattern)
        )
        position, correlation = _find_peak(*reduced)
        if correlation >= MIN_MATCH_CORRELATION:
            origin, margin = np.rint(position * factor) - factor - 1, 2 * factor + 2
            patch = _crop_patch(residual, origin, (width + margin, height + margin))
            positions[index] = origin + _find_peak(patch, pattern.astype(np.float32))[0]
        elif index + 1 - len(positions) > len(residuals) - MIN_MATCH_COUNT:
            return {}
    travel = np.linalg.norm(np.ptp(list(positions.values()), axis=0))
    return positions if travel >= MIN_TRAVEL_RATIO * min(width, height) else {}


def _estimate_template(
    frames: Sequence[ImageArray], positions: dict[int, Position], rect: PixelRect
) -> MovingTemplate | None:
    """Fit a template, then fit it again with the positions and the background that the first fit gives."""
    padding = max(MARGIN_PX, max(rect[2:]) // 2)  # Part of the mark may have had no contrast in the reference frame.
    size = rect[2] + 2 * padding, rect[3] + 2 * padding
    positions = {index: position - padding for index, position in positions.items()}
    if not (template := _fit_template(frames, _compute_median(frames), positions, size)):
        return None
    restored_frames, refined_positions = list(frames), {}
    for index, position in positions.items():
        refined_positions[index] = template.refine_position(to_luma(frames[index]), position)
        restored_frames[index] = template.remove_from_image(frames[index], refined_positions[index])
    if not (template := _fit_template(frames, _compute_median(restored_frames), refined_positions, size)):
        return None
    left, top, width, height = cv2.boundingRect((template.alpha > 0).view(np.uint8))
    return MovingTemplate(np.pad(template.alpha[top : top + height, left : left + width], MARGIN_PX), template.color)


def _fit_template(
    frames: Sequence[ImageArray], background: ImageArray, positions: dict[int, Position], size: tuple[int, int]
) -> MovingTemplate | None:
    """Solve `marked - under = alpha * (color - under)` in the mark's coordinates."""
    marked = np.stack([_crop_patch(frames[index], position, size) for index, position in positions.items()])
    under = np.stack([_crop_patch(background, position, size) for position in positions.values()])
    residuals, under_luma = (marked - under) @ LUMA_WEIGHTS, under @ LUMA_WEIGHTS
    strength = np.median(np.abs(residuals), 0)
    if not (is_stroke := strength > MIN_RESIDUAL_LEVELS).any():
        return None
    core = is_stroke & (strength >= 0.85 * np.percentile(strength[is_stroke], 85))
    if (opacity := _measure_opacity(residuals[:, core], under_luma[:, core])) is None:
        return None
    color = np.median((under + (marked - under) / opacity)[:, core].reshape(-1, 3), 0)
    contrast = np.float32(color @ LUMA_WEIGHTS) - under_luma
    alpha = np.median(residuals * contrast / (np.square(contrast) + 1), 0)
    for _ in range(2):  # Least squares, with little weight on frames whose background is wrong at a pixel.
        weights = contrast / (np.square(residuals - alpha * contrast) + MIN_RESIDUAL_LEVELS**2)
        alpha = (weights * residuals).sum(0) / ((weights * contrast).sum(0) + 1)
    unexplained = np.abs(residuals - alpha * contrast)[:, core].mean() / np.abs(residuals[:, core]).mean()
    if (
        unexplained > MAX_UNEXPLAINED_FRACTION
        or np.abs(color - np.clip(color, 0, 255)).max() > MAX_COLOR_OVERSHOOT_LEVELS
    ):
        return None
    labels = _label_clusters(alpha > opacity / 2, min(background.shape[:2]))[1]
    support = dilate_mask(np.isin(labels, labels[core]) & (labels > 0), 5) & (alpha > opacity / 25)
    return MovingTemplate((alpha * support).astype(np.float32), color.astype(np.float32)) if support.any() else None


def _measure_opacity(residuals: np.ndarray, under: np.ndarray) -> float | None:
    """Return how much the strokes attenuate changes of the background, from (frames, pixels) arrays.

    The result is None if the background never changes under the mark, or if the mark is opaque.
    """
    residual_changes, background_changes = (values - np.median(values, 0) for values in (residuals, under))
    is_informative = np.abs(background_changes) >= MIN_BACKGROUND_CHANGE_LEVELS
    if is_informative.sum() < MIN_OPACITY_SAMPLE_COUNT:
        return None
    opacity = float(np.median(-residual_changes[is_informative] / background_changes[is_informative]))
    logger.debug("moving candidate: opacity %.2f from %d samples", opacity, is_informative.sum())
    return opacity if MIN_OPACITY <= opacity <= MAX_OPACITY else None
