"""Discovery, tracking and removal of moving marks, on arrays. These tests need no model."""

import cv2
import numpy as np
import pages
import pytest
import videos
from PIL import Image, ImageDraw

from fewrnet.removal.video.moving_discovery import find_moving_templates
from fewrnet.removal.video.moving_template import to_luma
from fewrnet.removal.video.moving_track import MovingTrack

SIZE = 640, 360
SLIDE = np.asarray(videos.create_slide(0, SIZE))
TEXT = Image.new("L", SIZE)
ImageDraw.Draw(TEXT).text((0, 0), "viewer 4821-77", 255, pages.load_font(26))
HIGHLIGHT = Image.new("L", SIZE)
ImageDraw.Draw(HIGHLIGHT).ellipse((0, 0, 40, 40), outline=255, width=6)
PATH = [(30 + 21.3 * step, 90 + 13.6 * step) for step in range(9)]


def draw_frames(positions, background=SLIDE, shape=TEXT, color=(90, 90, 90), opacity=0.4):
    frames, rng = [], np.random.default_rng(0)
    for x, y in positions:
        alpha = cv2.warpAffine(np.float32(shape) / 255, np.float32([[1, 0, x], [0, 1, y]]), SIZE)[..., None] * opacity
        frame = background * (1 - alpha) + alpha * color + rng.integers(-2, 3, (*alpha.shape[:2], 1))
        frames.append(np.clip(np.rint(frame), 0, 255).astype(np.uint8))
    return frames


def follow_mark(template, frames):
    track = MovingTrack(template)
    for index, frame in enumerate(frames):
        track.add_frame(to_luma(frame), index, index / 10, is_changed=True)
    return track


@pytest.mark.parametrize(
    ("background", "color", "opacity"),
    [(SLIDE, (90, 90, 90), 0.4), (SLIDE, (200, 30, 30), 0.25), (255 - SLIDE, (255, 255, 255), 0.5)],
)
def test_mark_is_removed_as_it_enters_crosses_and_jumps(background, color, opacity):
    (template,) = find_moving_templates(draw_frames(PATH, background, color=color, opacity=opacity))
    assert template.peak_alpha == pytest.approx(opacity, abs=0.08)
    positions = [(-100 + 15.2 * step, 200.4) for step in range(10)] + [(400, 100 + 3.3 * step) for step in range(4)]
    frames, previous = draw_frames(positions, background, color=color, opacity=opacity), None
    track = follow_mark(template, frames)
    assert track.confidence > 0.8
    for index, frame in enumerate(frames):
        previous = track.remove_from_frame(frame, index, previous)
        is_marked = cv2.absdiff(frame, background).max(2) > 12
        error_after, error_before = (cv2.absdiff(image, background)[is_marked].mean() for image in (previous, frame))
        assert error_after < 0.25 * error_before, index


def test_frame_without_the_mark_is_unchanged():
    frames = draw_frames(PATH)
    (template,) = find_moving_templates(frames)
    unmarked = np.asarray(videos.create_slide(1, SIZE))
    track = follow_mark(template, [unmarked, *frames, unmarked])
    assert track.frame_indices == list(range(1, 10))
    assert track.remove_from_frame(unmarked, 0, None) is unmarked is track.remove_from_frame(unmarked, 10, None)


@pytest.mark.parametrize("content", ["opaque text", "scrolling", "presenter", "highlight"])
def test_moving_content_is_not_a_confident_mark(content):
    frames = {
        "opaque text": lambda: draw_frames(PATH, opacity=1),
        "scrolling": lambda: [np.roll(SLIDE, -11 * step, 0) for step in range(9)],
        "presenter": lambda: [np.asarray(videos.add_presenter(Image.fromarray(SLIDE), step / 6)) for step in range(9)],
        "highlight": lambda: draw_frames(PATH, shape=HIGHLIGHT, color=(255, 0, 0)),
    }[content]()
    assert all(follow_mark(template, frames).confidence < 0.8 for template in find_moving_templates(frames))
