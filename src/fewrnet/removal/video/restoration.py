"""The second pass over a video: removal of the selected marks from each frame."""

from collections.abc import Sequence

import numpy as np

from fewrnet.geometry import compute_box_area, intersect_boxes
from fewrnet.imageops import ImageArray
from fewrnet.removal.detection import detect_marks
from fewrnet.removal.model import OnnxModel
from fewrnet.removal.multiview.estimation import Observation, are_coincident, isolate_detection
from fewrnet.removal.multiview.template import MarkTemplate
from fewrnet.removal.video.moving_track import MovingTrack
from fewrnet.removal.video.sampling import compute_changed_fraction
from fewrnet.removal.video.tracking import MarkTrack


class FrameRestorer:
    """Removes tracked marks from frames, which must be given in order.

    A solved mark is removed with its template. For any other, the network estimates a provisional template in each
    frame where the mark was detected, which is reused for as long as it matches.
    """

    def __init__(self, model: OnnxModel, tracks: Sequence[MarkTrack], moving_tracks: Sequence[MovingTrack]) -> None:
        self._moving_tracks = moving_tracks
        self._previous_frame: ImageArray | None = None
        self._model = model
        self._tracks = tracks
        self._provisional_templates: dict[MarkTrack, MarkTemplate | None] = {}
        self._restored_thumbnail: np.ndarray | None = None

    def should_restore_frame(self, thumbnail: np.ndarray, frame_index: int) -> bool:
        """Return False if the previous restoration still applies. Reusing it keeps a static image from flickering."""
        is_detection_frame = any(frame_index in track.frame_indices for track in self._tracks)
        if not (is_detection_frame or self._has_moving_mark(frame_index)) and not compute_changed_fraction(
            thumbnail, self._restored_thumbnail
        ):
            return False
        self._restored_thumbnail = thumbnail
        return True

    def find_sufficient_templates(self, pixels: ImageArray, frame_index: int) -> list[MarkTemplate] | None:
        """Return the solved marks in a frame, or None if inverting them is not all that `restore_frame` would do."""
        if self._provisional_templates or self._has_moving_mark(frame_index):
            return None
        templates = [
            track.template for track in self._tracks if track.template and track.template.matches_image(pixels)
        ]
        for track in self._tracks:
            boxes = (intersect_boxes(track.detection.box, template.detection.box) for template in templates)
            if track.template not in templates and (
                frame_index in track.frame_indices or (track.template and any(map(compute_box_area, boxes)))
            ):
                return None  # A solved mark may match only after another that overlaps it is removed.
        return templates

    def restore_frame(self, pixels: ImageArray, frame_index: int) -> ImageArray:
        """Return a copy of `pixels` without the marks, or `pixels` itself if none of them is visible."""
        restored, unmatched_tracks = pixels, []
        for moving_track in self._moving_tracks:
            restored = moving_track.remove_from_frame(restored, frame_index, self._previous_frame)
        self._previous_frame = restored if self._moving_tracks else None
        for track in self._tracks:
            if track.template and track.template.matches_image(restored):
                restored = track.template.remove_from_image(restored)
            else:
                unmatched_tracks.append(track)
        if detected_tracks := [track for track in unmatched_tracks if frame_index in track.frame_indices]:
            self._estimate_provisional_templates(restored, detected_tracks)
        self._provisional_templates = {
            track: template
            for track, template in self._provisional_templates.items()
            if template and track in unmatched_tracks and (track in detected_tracks or template.matches_image(restored))
        }
        for template in filter(None, self._provisional_templates.values()):
            restored = template.remove_from_image(restored)
        return restored

    def _has_moving_mark(self, frame_index: int) -> bool:
        return any(track.predict_position(frame_index) is not None for track in self._moving_tracks)

    def _estimate_provisional_templates(self, pixels: ImageArray, tracks: list[MarkTrack]) -> None:
        page_detections = detect_marks(self._model, pixels)
        for track in tracks:
            matches = (
                detection for detection in page_detections.detections if are_coincident(detection, track.detection)
            )
            if detection := next(matches, None):
                observation = Observation(pixels, page_detections, detection)
                self._provisional_templates[track] = isolate_detection(self._model, observation)
