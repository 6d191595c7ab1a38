"""The steps that remove a plan's marks from each frame of one video stream."""

from statistics import median_low

from av.video.frame import VideoFrame

from fewrnet.formats.base import RasterPage
from fewrnet.formats.video.frames import FrameConverter, FramePatch, create_thumbnail
from fewrnet.formats.video.yuv import YuvAffineMap, get_layout_key, is_planar_yuv
from fewrnet.geometry import UNIT_BOX, Box
from fewrnet.imageops import ImageArray
from fewrnet.pipeline.context import PipelineContext
from fewrnet.pipeline.requests import confine_changes
from fewrnet.pipeline.video_analysis import StreamPlan
from fewrnet.removal.color import remove_color
from fewrnet.removal.detection import detect_marks
from fewrnet.removal.erase import erase_box
from fewrnet.removal.multiview.template import MarkTemplate
from fewrnet.removal.region import restore_region
from fewrnet.removal.verification import verify_removal
from fewrnet.removal.video.box_cache import CachedBoxEdit
from fewrnet.removal.video.restoration import FrameRestorer
from fewrnet.removal.video.tracking import MarkTrack

CHROMA_MARGIN_PX = 2


class StreamEditor:
    """Edits the frames of one stream in place, in order. A static frame reuses the previous frame's edit."""

    def __init__(self, plan: StreamPlan, context: PipelineContext) -> None:
        self._plan = plan
        self._context = context
        self._restorer = FrameRestorer(context.model.load(), plan.tracks, plan.moving_tracks)
        self._converter = FrameConverter()
        self._save_preview = context.save_preview
        self._box_edits = [CachedBoxEdit(box, self._restore_region) for box in plan.regions]
        if plan.has_color:
            self._box_edits.append(CachedBoxEdit(context.options.region or UNIT_BOX, self._remove_color))
        self._box_edits += [CachedBoxEdit(box, erase_box) for box in plan.erase_boxes]
        self._tracks_to_verify: dict[int, list[MarkTrack]] = {}  # By frame index.
        for track in plan.tracks:
            self._tracks_to_verify.setdefault(median_low(track.frame_indices), []).append(track)
        self._frame_index = 0
        self._layout_key: tuple[object, ...] = ()
        self._yuv_maps: dict[MarkTemplate, YuvAffineMap] = {}
        self._patches: list[FramePatch | YuvAffineMap] = []

    def edit_frame(self, frame: VideoFrame) -> None:
        """Remove the selected marks from the next frame, and verify each fixed mark in its middle frame."""
        if tracks := self._tracks_to_verify.get(self._frame_index):
            before = self._converter.render_frame(frame).copy()  # An RGB frame is rendered without a copy.
            self._remove_marks(frame)
            self._verify_tracks(tracks, before, self._converter.render_frame(frame))
        else:
            self._remove_marks(frame)
        self._frame_index += 1

    def _remove_marks(self, frame: VideoFrame) -> None:
        frame.make_writable()  # The decoder predicts later frames from the original buffer.
        should_restore = self._restorer.should_restore_frame(create_thumbnail(frame), self._frame_index)
        if (layout_key := get_layout_key(frame)) != self._layout_key:
            self._layout_key, self._yuv_maps, should_restore = layout_key, {}, True
        if not should_restore:
            for patch in self._patches:
                patch.apply_to_frame(frame)
        elif not self._invert_in_yuv(frame, pixels := self._converter.render_frame(frame)):
            self._edit_in_rgb(frame, pixels)

    def _verify_tracks(self, tracks: list[MarkTrack], before: ImageArray, after: ImageArray) -> None:
        model = self._context.model.load()
        detections = [track.detection for track in tracks]
        outcomes = verify_removal(model, before, after, detect_marks(model, before), detections)
        for track in tracks:
            if (outcome := outcomes[track.detection]).remains or not outcome.is_changed:
                self._plan.report_remnant(track)

    def _invert_in_yuv(self, frame: VideoFrame, pixels: ImageArray) -> bool:
        """Invert the solved marks on the frame's own samples, and return True, if nothing else is to be done."""
        options = self._context.options
        if self._box_edits or self._save_preview or options.region or options.protect or not is_planar_yuv(frame):
            return False
        if (templates := self._restorer.find_sufficient_templates(pixels, self._frame_index)) is None:
            return False
        for template in templates:
            if template not in self._yuv_maps:
                scale, offset = template.to_dense(template.scale - 1) + 1, template.to_dense(template.offset)
                self._yuv_maps[template] = YuvAffineMap(frame, scale, offset)
            self._yuv_maps[template].update_frame(frame)
        self._patches = [self._yuv_maps[template] for template in templates]
        return True

    def _edit_in_rgb(self, frame: VideoFrame, before: ImageArray) -> None:
        after, self._patches = self._restorer.restore_frame(before, self._frame_index), []
        for box_edit in self._box_edits:
            after = box_edit.edit_frame(after)
        if after is before:
            return
        page = RasterPage(self._plan.page_number, before, None, codec_margin_px=CHROMA_MARGIN_PX)
        after = confine_changes(page, after, self._context.options)
        self._patches = [self._converter.create_patch(frame, before, after)]
        self._patches[0].apply_to_frame(frame)
        if self._save_preview:  # Only the first changed frame has a preview.
            self._save_preview(page.number, before, after)
            self._save_preview = None

    def _restore_region(self, pixels: ImageArray, box: Box) -> ImageArray:
        restoration = restore_region(self._context.model.load(), pixels, box)
        if restoration and restoration.outcome.remains:
            self._plan.report_remnant(box)
        return restoration.pixels if restoration else pixels

    def _remove_color(self, pixels: ImageArray, box: Box) -> ImageArray:
        color = self._context.options.color_rgb
        return pixels if color is None else remove_color(pixels, color)
