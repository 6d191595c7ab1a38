"""The sequence for a video: find the marks in each video stream, then write the file without them.

Each video stream is reported as one page.
"""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from fewrnet.formats.video.reader import DecodedFrame, open_video, read_cover_images
from fewrnet.formats.video.writer import create_video
from fewrnet.pipeline.context import DocumentResult, PipelineContext
from fewrnet.pipeline.video_analysis import StreamAnalyzer, StreamPlan
from fewrnet.pipeline.video_editing import StreamEditor
from fewrnet.removal.detection import detect_marks
from fewrnet.removal.video.sampling import matches_any_fingerprint
from fewrnet.selection import select_pages

COVER_NOTE = "the cover art or chapter thumbnails were dropped, because they may show the mark"


def process_video(input_path: Path, output_path: Path | None, context: PipelineContext) -> DocumentResult:
    """Detect the marks in a video, and write it without the selected ones.

    Args:
        input_path: The video file.
        output_path: Written only if a mark is removed. None on inspection.
        context: The options, the model and the callbacks.
    """
    with open_video(input_path) as reader:
        page_count = len(reader.streams)
        streams = {number: reader.streams[number - 1] for number in select_pages(context.options, page_count)}
        unexamined_pages = {
            number: "its video codec is unknown" for number, stream in streams.items() if stream.codec_context is None
        }
        frame_counts = {number: reader.estimate_frame_count(stream) for number, stream in streams.items()}
    advance_progress = _create_progress_counter(context, (2 if output_path else 1) * sum(frame_counts.values()))
    plans = [
        StreamAnalyzer(input_path, number, context, advance_progress).create_plan()
        for number in frame_counts
        if number not in unexamined_pages
    ]
    marked_plans = [plan for plan in plans if any(decision.is_selected for decision in plan.decisions)]
    notes = []
    if marked_plans and output_path:
        notes = _remove_marks(input_path, output_path, marked_plans, context, advance_progress)
    return DocumentResult(
        page_count, [decision for plan in plans for decision in plan.decisions], notes, unexamined_pages
    )


def _create_progress_counter(context: PipelineContext, expected_count: int) -> Callable[[], None]:
    """Return a function to call for each frame. The total grows if a pass is added, or the estimate is low."""
    counter = count(1)

    def advance_progress() -> None:
        context.report_progress(completed_count := next(counter), max(expected_count, completed_count))

    return advance_progress


def _remove_marks(
    input_path: Path,
    output_path: Path,
    plans: list[StreamPlan],
    context: PipelineContext,
    advance_progress: Callable[[], None],
) -> list[str]:
    """Write the video without the marks that `plans` select, and return notes on what was not preserved."""
    dropped_indices = _find_marked_covers(input_path, plans, context)
    with open_video(input_path) as reader:
        editors = {reader.streams[plan.page_number - 1].index: StreamEditor(plan, context) for plan in plans}
        frame_sizes = {index: plan.frame_size for index, plan in zip(editors, plans, strict=True)}
        with create_video(output_path, reader, frame_sizes, dropped_indices) as writer:
            for item in reader.read_interleaved(editors.keys()):
                if isinstance(item, DecodedFrame):
                    editors[item.stream_index].edit_frame(item.frame)
                    writer.write_frame(item.stream_index, item.frame)
                    advance_progress()
                else:
                    writer.copy_packet(item)
    return writer.notes + ([COVER_NOTE] if dropped_indices else [])


def _find_marked_covers(input_path: Path, plans: list[StreamPlan], context: PipelineContext) -> set[int]:
    """Return the stream indices of the cover images that are a frame of the video, have a mark, or are unreadable."""
    fingerprints = [fingerprint for plan in plans for fingerprint in plan.fingerprints]
    return {
        stream_index
        for stream_index, image in read_cover_images(input_path)
        if image is None
        or matches_any_fingerprint(image, fingerprints)
        or any(not detection.doubtful for detection in detect_marks(context.model.load(), image).detections)
    }
