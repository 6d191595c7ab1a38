"""Tracking of a moving mark through every frame of a video, and its removal without flicker."""

from bisect import bisect
from dataclasses import dataclass, field
from statistics import median

import cv2
import numpy as np

from fewrnet.geometry import Box, to_relative, union_boxes
from fewrnet.imageops import ImageArray, Mask, compute_channel_max, dilate_mask
from fewrnet.removal.video.moving_template import MovingTemplate, Position, to_luma

NEAR_RADIUS_PX = 2
FAR_RADIUS_PX = 14
MIN_ACQUISITION_SCORE = 0.55  # Anywhere in the frame.
MIN_TRACKING_SCORE = 0.33  # Near the predicted position.
MAX_EXTRAPOLATION_FRAMES = 30
VELOCITY_FRAME_COUNT = 4
MIN_GLYPH_COUNT = 3
MAX_CONFIDENT_ALPHA = 0.7  # Thin opaque text can measure as translucent, but not below this.
AMBIGUOUS_CONFIDENCE = 0.6
BACKGROUND_WINDOW_PX = 9
EDGE_ERROR_FRACTION = 0.5  # Of the step at an edge of the mark.
MIN_REUSED_ALPHA = 0.02
MAX_STATIC_DIFFERENCE = 14  # In 8-bit levels.
MAX_CHANGED_FRACTION = 0.05
MAX_REUSE_DIFFERENCE = 48


@dataclass(eq=False)
class MovingTrack:
    """The path of one moving mark.

    Attributes:
        template: The mark.
        frame_indices: The frames in which it was found, ascending.
        positions: Its whole-pixel position in each of them.
        scores: The score of each position.
        start_time: When it is first seen, in seconds.
        end_time: When it is last seen, in seconds.
    """

    template: MovingTemplate
    frame_indices: list[int] = field(default_factory=list)
    positions: list[Position] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    start_time: float = 0
    end_time: float = 0
    _frame_shape: tuple[int, ...] = (1, 1)

    @property
    def box(self) -> Box:
        """The box around the whole path, in fractions of the frame."""
        return union_boxes(self._to_box(corner) for corner in (np.min(self.positions, 0), np.max(self.positions, 0)))

    @property
    def confidence(self) -> float:
        """From 0 to 1. It is low for a nearly opaque mark, and for one shape, which may be a pointer's highlight."""
        template = self.template
        glyph_count = cv2.connectedComponents((template.alpha > template.peak_alpha / 2).view(np.uint8))[0] - 1
        if glyph_count < MIN_GLYPH_COUNT or template.peak_alpha > MAX_CONFIDENT_ALPHA:
            return AMBIGUOUS_CONFIDENCE
        return (2 + median(self.scores)) / 3

    def add_frame(self, gray: np.ndarray, frame_index: int, time: float, is_changed: bool) -> None:
        """Locate the mark in the next frame's luma. A lost mark is searched for only if the frame `is_changed`."""
        match = None
        if self.frame_indices and frame_index - self.frame_indices[-1] <= MAX_EXTRAPOLATION_FRAMES:
            match = self._search_near(gray, self._extrapolate_position(len(self.positions) - 1, -1, frame_index))
        if is_changed and (match is None or match[1] < MIN_ACQUISITION_SCORE):
            anywhere = self.template.search_frame(gray)
            match = anywhere if anywhere[1] >= MIN_ACQUISITION_SCORE else match
        if match is not None:
            self.start_time, self.end_time = self.start_time if self.frame_indices else time, time
            self.frame_indices.append(frame_index)
            self.positions.append(match[0].copy())
            self.scores.append(match[1])
            self._frame_shape = gray.shape

    def get_frame_box(self, frame_index: int) -> Box | None:
        """Return the mark's box in a frame, in fractions, or None if it was not found there."""
        index = bisect(self.frame_indices, frame_index) - 1
        return self._to_box(self.positions[index]) if self.frame_indices[index] == frame_index else None

    def predict_position(self, frame_index: int) -> Position | None:
        """Return where the mark may be in a frame. Before it is found, as it enters, its path is extended backward."""
        index = bisect(self.frame_indices, frame_index - 1)
        if index == len(self.frame_indices) or self.frame_indices[index] - frame_index > MAX_EXTRAPOLATION_FRAMES:
            return None
        return self._extrapolate_position(index, 1, frame_index)

    def remove_from_frame(self, pixels: ImageArray, frame_index: int, previous: ImageArray | None) -> ImageArray:
        """Return a frame without the mark, or `pixels` itself if the mark is absent.

        Args:
            pixels: The frame, as uint8 RGB.
            frame_index: Its index.
            previous: The previous restored frame. Where the background is static, its pixels replace the inverted
                ones, whose amplified compression noise would otherwise shimmer.
        """
        if (prediction := self.predict_position(frame_index)) is None:
            return pixels
        gray = to_luma(pixels)
        if (match := self._search_near(gray, prediction)) is None:
            return pixels
        position = self.template.refine_position(gray, match[0])
        restored, window = (
            self.template.remove_from_image(pixels, position),
            self.template.get_window(position, gray.shape),
        )
        if restored[window].size:
            alpha = self.template.render_alpha(position, window)
            tolerance = _suppress_outline(restored[window], alpha, self.template.color)
            if previous is not None and previous.shape == pixels.shape:
                _reuse_static_pixels(
                    restored[window], previous[window], dilate_mask(alpha > MIN_REUSED_ALPHA, 5), tolerance
                )
        return restored

    def _search_near(self, gray: np.ndarray, prediction: Position) -> tuple[Position, float] | None:
        position, score = self.template.search_near(gray, prediction, NEAR_RADIUS_PX)
        if score < MIN_ACQUISITION_SCORE:
            position, score = self.template.search_near(gray, prediction, FAR_RADIUS_PX)
        return (position, score) if score >= MIN_TRACKING_SCORE else None

    def _extrapolate_position(self, index: int, direction: int, frame_index: int) -> Position:
        """Extrapolate from the observation at `index`, at the velocity of its neighbors in `direction`."""
        other = min(max(index + direction * VELOCITY_FRAME_COUNT, 0), len(self.positions) - 1)
        frame_count = self.frame_indices[index] - self.frame_indices[other]
        velocity = (self.positions[index] - self.positions[other]) / (frame_count or 1)
        return np.asarray(self.positions[index] + velocity * (frame_index - self.frame_indices[index]))

    def _to_box(self, position: Position) -> Box:
        rows, columns = self.template.get_window(position, self._frame_shape)
        height, width = self._frame_shape
        return to_relative((columns.start, rows.start, columns.stop, rows.stop), (0, 0, width, height))


def _suppress_outline(restored: ImageArray, alpha: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Flatten the faint outline that inversion leaves, and return the error in levels that each pixel could have.

    Rasterization shifts the mark's edges by a fraction of a pixel from frame to frame. Only deviations from the local
    median that such a shift explains are removed, so print with more contrast is unchanged.
    """
    background = cv2.medianBlur(restored, BACKGROUND_WINDOW_PX)
    alpha_range = cv2.morphologyEx(alpha, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    tolerance = EDGE_ERROR_FRACTION * alpha_range * compute_channel_max(background - color) / (1 - alpha)
    is_outline = compute_channel_max(cv2.absdiff(restored, background)) < tolerance
    restored[is_outline] = background[is_outline]
    return np.asarray(tolerance)


def _reuse_static_pixels(restored: ImageArray, previous: ImageArray, is_marked: Mask, tolerance: np.ndarray) -> None:
    difference = compute_channel_max(cv2.absdiff(restored, previous))
    if np.count_nonzero(difference[~is_marked] > MAX_STATIC_DIFFERENCE) <= MAX_CHANGED_FRACTION * (~is_marked).sum():
        is_similar = (cv2.blur(difference, (7, 7)) <= MAX_STATIC_DIFFERENCE) & (
            difference <= MAX_REUSE_DIFFERENCE + tolerance
        )
        restored[is_marked & is_similar] = previous[is_marked & is_similar]
