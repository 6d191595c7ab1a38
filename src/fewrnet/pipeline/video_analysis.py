"""The read-only passes over one video stream, which find its marks and decide on each."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from av.video.frame import VideoFrame

from fewrnet.errors import DamagedError
from fewrnet.formats.base import RasterPage
from fewrnet.formats.video.frames import FrameConverter, create_thumbnail
from fewrnet.formats.video.reader import open_video
from fewrnet.geometry import Box, compute_box_area, compute_fraction_inside, union_boxes
from fewrnet.imageops import ImageArray
from fewrnet.pipeline.context import CONFIDENCE_DECIMALS, MarkDecision, PipelineContext
from fewrnet.pipeline.requests import remove_marks_in_regions, remove_requested_color
from fewrnet.removal.video.moving_discovery import MovingMarkFinder
from fewrnet.removal.video.moving_template import to_luma
from fewrnet.removal.video.moving_track import MovingTrack
from fewrnet.removal.video.sampling import FrameSampler, compute_changed_fraction, compute_fingerprint
from fewrnet.removal.video.tracking import MarkTrack, MarkTracker
from fewrnet.report import Mark
from fewrnet.selection import get_page_boxes, get_search_regions, region_contains_mark

logger = logging.getLogger(__name__)

MIN_MARK_SECONDS = 1.0  # A shorter track is more likely a transition than a mark, so it is doubtful.
MIN_MOVING_MARK_SECONDS = 2.0  # A shorter one may be a slide's animation.
MIN_MOVING_CONFIDENCE = 0.8
MIN_DUPLICATE_FRACTION = 0.5  # Of a fixed track's box that lies in a moving mark's, for it to be that mark.
MAX_REGION_FRAME_COUNT = 8
TIME_DECIMALS = 2


@dataclass
class StreamPlan:
    """The marks of one video stream, and what to remove from it.

    Attributes:
        page_number: The stream's number among the video streams, from 1.
        frame_count: Its number of frames.
        frame_size: The largest width and the largest height of its frames.
        decisions: All of its marks. The next five attributes hold the selected ones.
        tracks: The fixed marks.
        moving_tracks: The moving marks.
        regions: The user's boxes in which a mark was found.
        has_color: Whether to remove `options.color`.
        erase_boxes: The boxes to erase.
        fingerprints: `compute_fingerprint` of each sampled frame.
        decision_indices: The index in `decisions` of each of `tracks` and `regions`.
    """

    page_number: int
    frame_count: int = 0
    frame_size: tuple[int, int] = 0, 0
    decisions: list[MarkDecision] = field(default_factory=list)
    tracks: list[MarkTrack] = field(default_factory=list)
    moving_tracks: list[MovingTrack] = field(default_factory=list)
    regions: list[Box] = field(default_factory=list)
    has_color: bool = False
    erase_boxes: list[Box] = field(default_factory=list)
    fingerprints: list[np.ndarray] = field(default_factory=list)
    decision_indices: dict[MarkTrack | Box, int] = field(default_factory=dict)

    def report_remnant(self, key: MarkTrack | Box) -> None:
        """Set `remains` on the mark of a track or a region."""
        decision = self.decisions[index := self.decision_indices[key]]
        self.decisions[index] = replace(decision, mark=replace(decision.mark, remains=True))


class StreamAnalyzer:
    """Builds the `StreamPlan` of one stream. `advance_progress` is called for each frame that it reads."""

    def __init__(
        self, input_path: Path, page_number: int, context: PipelineContext, advance_progress: Callable[[], None]
    ) -> None:
        self._input_path = input_path
        self._context = replace(context, detect_only=True)
        self._advance_progress = advance_progress
        self._plan = StreamPlan(page_number)
        self._converter = FrameConverter()
        self._time_range = 0.0, 0.0
        self._region_frames: list[ImageArray] = []
        self._color_decisions: list[MarkDecision] = []

    def create_plan(self) -> StreamPlan:
        """Read the stream, twice if it has a moving mark, and decide on every mark."""
        tracks, moving_tracks = self._sample_frames()
        moving_tracks = self._follow_moving_marks(moving_tracks) if moving_tracks else []
        tracks = [track for track in tracks if not any(_is_duplicate(track, moving) for moving in moving_tracks)]
        plan = self._plan
        logger.info("%d fixed and %d moving marks in %d frames", len(tracks), len(moving_tracks), plan.frame_count)
        plan.decision_indices = {track: index for index, track in enumerate(tracks)}
        plan.tracks = [track for track in tracks if self._decide_mark(self._create_fixed_mark(track))]
        plan.moving_tracks = [track for track in moving_tracks if self._decide_mark(self._create_moving_mark(track))]
        self._decide_regions()
        if self._color_decisions:
            box = union_boxes(decision.mark.box for decision in self._color_decisions)
            mark = _set_times(replace(self._color_decisions[0].mark, box=box), *self._time_range)
            plan.has_color = self._decide_mark(mark, is_requested=True)
        for box in get_page_boxes(self._context.options.erase, plan.page_number):
            # The box is erased even if it is blank in every sampled frame, because it may not be in between.
            mark = self._context.create_mark(plan.page_number, box, "watermark", "erase", 1, is_opaque=True)
            plan.erase_boxes += (
                [box] if self._decide_mark(_set_times(mark, *self._time_range), is_requested=True) else []
            )
        return plan

    def _read_frames(self) -> Iterator[tuple[int, VideoFrame, float]]:
        with open_video(self._input_path) as reader:
            for frame_index, frame in enumerate(reader.decode_frames(reader.streams[self._plan.page_number - 1])):
                yield frame_index, frame, frame.time or 0
                self._advance_progress()

    def _sample_frames(self) -> tuple[list[MarkTrack], list[MovingTrack]]:
        options = self._context.options
        is_detection_needed = not options.color or bool(options.only)
        sampler, tracker, finder = FrameSampler(), MarkTracker(self._context.model.load()), MovingMarkFinder()
        finder_thumbnail = None
        for frame_index, frame, time in self._read_frames():
            self._plan.frame_count = frame_index + 1
            width, height = self._plan.frame_size
            self._plan.frame_size = max(width, frame.width), max(height, frame.height)
            self._time_range = self._time_range[0] if frame_index else time, time
            thumbnail = create_thumbnail(frame)
            if sampler.should_sample_frame(thumbnail, time):
                self._record_sample(pixels := self._converter.render_frame(frame))
                if is_detection_needed:
                    tracker.add_frame(pixels, frame_index, time)
            if (
                is_detection_needed
                and finder.should_sample_frame(time)
                and compute_changed_fraction(thumbnail, finder_thumbnail)
            ):
                finder.add_frame(self._converter.render_frame(frame), time)
                finder_thumbnail = thumbnail
        if not self._plan.frame_count:
            raise DamagedError("the file is truncated or corrupt: no frame can be decoded")
        return tracker.finish_tracks(self._time_range[1]), [MovingTrack(template) for template in finder.templates]

    def _record_sample(self, pixels: ImageArray) -> None:
        plan = self._plan
        plan.fingerprints.append(compute_fingerprint(pixels))
        self._color_decisions += remove_requested_color(
            RasterPage(plan.page_number, pixels, None), pixels, self._context
        )[0]
        # Keeping every 2^n-th sample spreads a bounded number of frames over a video of unknown length.
        sample_index = len(plan.fingerprints) - 1
        stride = 1 << (sample_index // MAX_REGION_FRAME_COUNT).bit_length()
        if get_search_regions(self._context.options, plan.page_number) and sample_index % stride == 0:
            is_full = len(self._region_frames) == MAX_REGION_FRAME_COUNT
            self._region_frames = [*self._region_frames[:: 2 if is_full else 1], pixels]

    def _follow_moving_marks(self, tracks: list[MovingTrack]) -> list[MovingTrack]:
        searched_thumbnail = None
        for frame_index, frame, time in self._read_frames():
            thumbnail, pixels = create_thumbnail(frame), self._converter.render_frame(frame)
            if is_changed := bool(compute_changed_fraction(thumbnail, searched_thumbnail)):
                searched_thumbnail = thumbnail
            for track in tracks:
                track.add_frame(to_luma(pixels), frame_index, time, is_changed)
                if track is not tracks[-1]:  # Two copies of one mark must not lock on to the same one.
                    pixels = track.remove_from_frame(pixels, frame_index, None)
        return [track for track in tracks if track.frame_indices]

    def _decide_mark(self, mark: Mark, is_requested: bool = False) -> bool:
        self._plan.decisions.append(self._context.decide_mark(mark, is_requested=is_requested))
        return self._plan.decisions[-1].is_selected

    def _decide_regions(self) -> None:
        """Search the sampled frames for a mark in each `region` and `also` box that no track accounts for."""
        plan, regions = self._plan, get_search_regions(self._context.options, self._plan.page_number)
        for pixels in self._region_frames:
            page = RasterPage(plan.page_number, pixels, None)
            for decision in remove_marks_in_regions(page, pixels, plan.decisions, self._context)[0]:
                plan.decisions.append(replace(decision, mark=_set_times(decision.mark, *self._time_range)))
                if decision.is_selected:
                    enclosing_regions = (box for box in regions if region_contains_mark(box, decision.mark))
                    plan.regions.append(min(enclosing_regions, key=compute_box_area, default=decision.mark.box))
                    plan.decision_indices[plan.regions[-1]] = len(plan.decisions) - 1

    def _create_fixed_mark(self, track: MarkTrack) -> Mark:
        identity = f"({', '.join(map(repr, track.detection.box))}) {track.start_time}"  # Part of the mark's ID.
        mark = self._context.create_pixel_mark(
            track.detection, self._plan.page_number, "solved" if track.template else "network", identity=identity
        )
        return self._apply_track(mark, track, MIN_MARK_SECONDS, track.detection.threshold)

    def _create_moving_mark(self, track: MovingTrack) -> Mark:
        mark = self._context.create_mark(self._plan.page_number, track.box, "watermark", "solved", track.confidence)
        return self._apply_track(mark, track, MIN_MOVING_MARK_SECONDS, MIN_MOVING_CONFIDENCE)

    def _apply_track(
        self, mark: Mark, track: MarkTrack | MovingTrack, min_seconds: float, default_threshold: float
    ) -> Mark:
        """Give a mark the confidence and times of its whole track."""
        start_time, end_time = self._time_range
        is_brief = track.end_time - track.start_time < min(min_seconds, (end_time - start_time) / 2)
        if (threshold := self._context.options.min_confidence) is None:
            threshold = max(default_threshold, self._context.min_confidence)
        is_doubtful = is_brief or track.confidence < threshold
        mark = replace(mark, confidence=round(track.confidence, CONFIDENCE_DECIMALS), doubtful=is_doubtful)
        return _set_times(mark, track.start_time, track.end_time)


def _set_times(mark: Mark, start_time: float, end_time: float) -> Mark:
    return replace(mark, seconds=(round(start_time, TIME_DECIMALS), round(end_time, TIME_DECIMALS)))


def _is_duplicate(track: MarkTrack, moving_track: MovingTrack) -> bool:
    """Return whether the detector found the moving mark itself, in every frame of `track`."""
    boxes = map(moving_track.get_frame_box, track.frame_indices)
    return all(box and compute_fraction_inside(track.detection.box, box) >= MIN_DUPLICATE_FRACTION for box in boxes)
