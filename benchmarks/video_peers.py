"""Compares video cleaning with ffmpeg's `delogo` filter and with cleaning each frame independently."""

import time
from itertools import islice

import numpy as np
import pages
import videos
from measurement import FEWRNET_EXECUTABLE, measure_command, print_header, print_row
from PIL import Image

import fewrnet

FRAMES_PER_SECOND = 25
ERROR_STRIDE_FRAMES = 8
INDEPENDENT_FRAME_COUNT = 17


def compute_scores(frames, input_path, target_path, mask, frames_per_slide):
    """Return the fraction of the error removed inside `mask`, and the flicker, as table cells.

    Flicker is the mean absolute change, in levels, between consecutive frames of one slide. It is omitted if
    `frames_per_slide` is 0.
    """
    error_before, error_after, changes, previous_frame = 0, 0, [], None
    frame_triples = zip(frames, videos.read_frames(input_path), videos.read_frames(target_path), strict=False)
    for index, (frame, marked, target) in enumerate(frame_triples):
        if index % ERROR_STRIDE_FRAMES == 0:
            error_before += np.square(marked[mask].astype(np.float32) - target[mask]).sum()
            error_after += np.square(frame[mask].astype(np.float32) - target[mask]).sum()
        if frames_per_slide and index % frames_per_slide:
            changes.append(np.abs(frame[::3, ::3].astype(np.int16) - previous_frame[::3, ::3]).mean())
        previous_frame = frame
    return f"{1 - (error_after / error_before) ** 0.5:.2f}", f"{np.mean(changes):.4f}" if changes else ""


def benchmark_video(directory):
    """Print the quality, output size and speed of each method, on static slides and with a moving presenter."""
    print_header(
        "H.264, 720p, 25 frames a second",
        "Method",
        "Error removed",
        "Flicker",
        "Size",
        "× real time",
        "Time ÷ delogo's",
    )
    slides = [videos.create_slide(seed) for seed in range(6)]
    coverage = pages.create_diagonal_mask(videos.FRAME_SIZE_PX, "SAMPLE")
    mask, (left, top, right, bottom) = np.asarray(coverage) > 10, coverage.getbbox()
    input_path, target_path, output_path = directory / "a.mp4", directory / "target.mp4", directory / "a.clean.mp4"
    delogo_filter = f"delogo=x={left}:y={top}:w={right - left}:h={bottom - top}"
    encoder_options = ["-preset", "veryfast", "-crf", "20"]
    commands = {
        "fewrnet": [FEWRNET_EXECUTABLE, "remove", input_path, "--overwrite"],
        "ffmpeg's delogo": ["ffmpeg", "-y", "-i", input_path, "-vf", delogo_filter, *encoder_options, output_path],
    }

    def generate_static_frames(transform):
        return (image for slide in slides for image in [transform(slide)] * 125)

    def generate_presenter_frames(transform):
        return (transform(videos.add_presenter(slides[index // 50], index / FRAMES_PER_SECOND)) for index in range(300))

    for name, frames_per_slide, duration_seconds, generate_frames in (
        ("Six slides, 30 s", 125, 30, generate_static_frames),
        ("With a presenter, 12 s", 0, 12, generate_presenter_frames),
    ):
        videos.write_video(input_path, generate_frames(lambda image: videos.add_mark(image, coverage)))
        videos.write_video(target_path, generate_frames(Image.Image.copy))
        reference = input_path, target_path, mask, frames_per_slide
        print_row(name, "the input", *compute_scores(videos.read_frames(input_path), *reference), "1.00", "", "")
        rows = []
        for method, command in commands.items():
            speed = duration_seconds / measure_command(command).seconds
            size_ratio = output_path.stat().st_size / input_path.stat().st_size
            scores = compute_scores(videos.read_frames(output_path), *reference)
            rows.append((speed, method, *scores, f"{size_ratio:.2f}"))
        for speed, *cells in rows:
            print_row("", *cells, f"{speed:.1f}", f"{rows[-1][0] / speed:.1f}")
        start_time, remover = time.perf_counter(), fewrnet.Remover()
        marked_frames = islice(videos.read_frames(input_path), INDEPENDENT_FRAME_COUNT)
        frames = [remover.clean(frame).image for frame in marked_frames]
        speed = INDEPENDENT_FRAME_COUNT / FRAMES_PER_SECOND / (time.perf_counter() - start_time)
        method = f"each frame alone (first {INDEPENDENT_FRAME_COUNT}, not encoded)"
        print_row("", method, *compute_scores(frames, *reference), "", f"{speed:.2f}", "")
