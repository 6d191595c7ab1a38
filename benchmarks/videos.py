"""Seeded synthetic videos of slides, whose unmarked frames are known."""

import random
from fractions import Fraction

import av
import numpy as np
import pages
from PIL import Image, ImageDraw

FRAME_SIZE_PX = 1280, 720
TIME_BASE_SECONDS = Fraction(1, 1000)


def create_slide(seed, size=FRAME_SIZE_PX):
    """Return an RGB slide. All slides share a title band, a rule and a footer."""
    rng, (width, height) = random.Random(seed), size
    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, width, height * 0.13), (24, 78, 128))
    title = pages.generate_text(rng, 20).capitalize()
    draw.text((width * 0.04, height * 0.025), title, "white", pages.load_font(height * 0.07))
    for row in range(9):
        position = width * rng.uniform(0.05, 0.12), height * (0.18 + 0.078 * row + rng.uniform(0, 0.02))
        line = pages.generate_text(rng, rng.randint(35, 62))
        draw.text(position, line, (20, 20, 20), pages.load_font(height * 0.046))
    draw.line((0, height * 0.92, width, height * 0.92), (24, 78, 128), 2)
    draw.text((width * 0.04, height * 0.94), "Harbour survey", (110, 110, 110), pages.load_font(height * 0.03))
    return image


def add_presenter(image, time_seconds):
    """Return a copy of `image` with a figure in front, whose horizontal position oscillates with `time_seconds`."""
    image, (width, height) = image.copy(), image.size
    x = width * (0.5 + 0.3 * np.sin(time_seconds * 0.9))
    draw = ImageDraw.Draw(image)
    body_box = x - width * 0.07, height * 0.52, x + width * 0.07, height * 1.1
    draw.rounded_rectangle(body_box, height * 0.08, (60, 70, 95))
    draw.circle((x, height * 0.44), height * 0.075, (205, 160, 130))
    return image


def add_mark(image, coverage=None):
    """Return `image` with a translucent red mark. The default `coverage` is a diagonal word."""
    return pages.blend_mark(image, coverage or pages.create_diagonal_mask(image.size, "SAMPLE"), (200, 40, 40), 0.35)


def add_moving_mark(image, frame_index):
    """Return a copy of `image` with a line of translucent text, which bounces between the edges."""
    image = image.copy()
    x, y = (abs((speed * frame_index) % (2 * limit) - limit) for speed, limit in ((9, 900), (5, 640)))
    ImageDraw.Draw(image, "RGBA").text((x, y), "viewer 4821-77", (90, 90, 90, 100), pages.load_font(52))
    return image


def write_video(path, images, frame_rate=25, codec="libx264", pixel_format="yuv420p", timestamps_ms=None):
    """Encode `images` to `path` and return `path`. `timestamps_ms` gives a variable frame rate."""
    options = {"crf": "20", "preset": "veryfast"} if codec.startswith("libx") else {"cpu-used": "8", "b": "2M"}
    with av.open(str(path), "w") as container:
        stream = frame = previous_image = None
        for index, image in enumerate(images):
            if stream is None:
                stream = container.add_stream(
                    codec, frame_rate, options, width=image.width, height=image.height, pix_fmt=pixel_format
                )
                stream.codec_context.time_base = TIME_BASE_SECONDS
            if image is not previous_image:
                frame, previous_image = av.VideoFrame.from_image(image).reformat(format=pixel_format), image
            frame.pts = timestamps_ms[index] if timestamps_ms else index * 1000 // frame_rate
            frame.time_base = TIME_BASE_SECONDS
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_frames(path):
    """Yield each frame of the video at `path` as a uint8 array of shape (height, width, 3)."""
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="rgb24")
