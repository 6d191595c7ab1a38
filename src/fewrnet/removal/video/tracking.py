"""The first pass over a video: which marks it has, when each is visible, and their templates."""

import logging
from dataclasses import dataclass, field
from statistics import median

from fewrnet.imageops import ImageArray
from fewrnet.removal.detection import Detection, detect_marks
from fewrnet.removal.model import OnnxModel
from fewrnet.removal.multiview.estimation import MIN_OBSERVATION_COUNT, Observation, are_coincident, estimate_template
from fewrnet.removal.multiview.template import MarkTemplate

logger = logging.getLogger(__name__)

MAX_OBSERVATION_COUNT = 11  # For one track. Reaching it triggers an estimate.
MAX_OBSERVATION_BYTES = 300_000_000  # For all tracks together.
MAX_ESTIMATE_ATTEMPTS = 3
MAX_TEMPLATE_COUNT = 12


@dataclass(eq=False)
class MarkTrack:
    """One mark at one position.

    Attributes:
        detection: The template's detection, or else the most confident one.
        start_time: When the mark is first seen, in seconds.
        end_time: When it is last seen, in seconds.
        frame_indices: The frames in which the detector found it.
        confidences: The detector's confidence in each of those frames.
        observations: The distinct frames collected for the next estimate.
        template: The mark's solved template, if an estimate succeeded.
        attempt_count: The number of estimates so far.
    """

    detection: Detection
    start_time: float
    end_time: float
    frame_indices: set[int] = field(default_factory=set)
    confidences: list[float] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    template: MarkTemplate | None = None
    attempt_count: int = 0

    @property
    def confidence(self) -> float:
        """The median confidence over the frames, or the template's if that is higher."""
        return max(self.detection.confidence if self.template else 0, median(self.confidences))


class MarkTracker:
    """Groups the detections in sampled frames into tracks, and estimates a template for each."""

    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._tracks: list[MarkTrack] = []
        self._visible_tracks: list[MarkTrack] = []

    def add_frame(self, pixels: ImageArray, frame_index: int, time: float) -> None:
        """Detect the marks in a frame, after removing those that are already solved. `time` is in seconds."""
        self._extend_visible_tracks(time)
        self._visible_tracks = []
        for track in self._tracks:
            if track.template and track.template.matches_image(pixels):
                pixels = track.template.remove_from_image(pixels)
                self._visible_tracks.append(track)
        page_detections = detect_marks(self._model, pixels)
        for detection in page_detections.detections:
            track = self._assign_track(detection, time)
            track.detection = max(track.detection, detection, key=lambda candidate: candidate.confidence)
            track.frame_indices.add(frame_index)
            track.confidences.append(detection.confidence)
            self._visible_tracks.append(track)
            self._add_observation(track, Observation(pixels, page_detections, detection))

    def finish_tracks(self, end_time: float) -> list[MarkTrack]:
        """Run the outstanding estimates, and return every track. `end_time` is the last frame's, in seconds."""
        self._extend_visible_tracks(end_time)
        for track in self._tracks:
            if track.observations:
                self._solve_track(track)
        return self._tracks

    def _extend_visible_tracks(self, time: float) -> None:
        for track in self._visible_tracks:
            track.end_time = time

    def _assign_track(self, detection: Detection, time: float) -> MarkTrack:
        """Return the unsolved track at the detection's position, creating one if there is none."""
        for track in self._tracks:
            if not track.template and are_coincident(track.detection, detection):
                return track
        self._tracks.append(MarkTrack(detection, time, time))
        return self._tracks[-1]

    def _add_observation(self, track: MarkTrack, observation: Observation) -> None:
        is_solvable = track.attempt_count < MAX_ESTIMATE_ATTEMPTS and not observation.detection.opaque
        if is_solvable and not any(map(observation.has_same_content, track.observations)):
            track.observations.append(observation)
        if len(track.observations) >= MAX_OBSERVATION_COUNT:
            self._solve_track(track)
        while self._count_observation_bytes() > MAX_OBSERVATION_BYTES:
            pending_tracks = [pending for pending in self._tracks if pending.observations]
            self._solve_track(min(pending_tracks, key=lambda pending: pending.end_time))

    def _count_observation_bytes(self) -> int:
        return sum(observation.pixels.nbytes for track in self._tracks for observation in track.observations)

    def _solve_track(self, track: MarkTrack) -> None:
        """Estimate the track's template if possible, and release its observations."""
        observations, track.observations = track.observations, []
        track.attempt_count += 1
        template_count = sum(other.template is not None for other in self._tracks)
        if len(observations) < MIN_OBSERVATION_COUNT or template_count >= MAX_TEMPLATE_COUNT:
            return
        if template := estimate_template(self._model, observations):
            track.template, track.detection = template, template.detection
        outcome = "solved" if template else "not solved"
        logger.info("mark first seen at %.2f s: %s from %d frames", track.start_time, outcome, len(observations))
