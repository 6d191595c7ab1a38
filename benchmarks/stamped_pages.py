"""Seeded ledger pages under stamps and watermarks, with the pixels of every glyph and of a signature as ground truth.

The fonts come from the Debian packages `fonts-liberation2` and `fonts-dejavu-core`.
"""

import math
import random
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from pages import WORDS, generate_text
from PIL import Image, ImageDraw, ImageFont

PAGE_SIZE_INCHES = 5.8, 6.4
TEXT_FONTS = (
    "LiberationSans-Regular", "LiberationSerif-Regular", "LiberationMono-Regular", "LiberationSans-Italic",
    "LiberationSerif-Bold", "DejaVuSans", "DejaVuSerif", "DejaVuSansMono",
)  # fmt: skip
MARK_FONTS = "LiberationSans-Bold", "LiberationSerif-Bold", "DejaVuSans-Bold", "DejaVuSerif-Bold", "DejaVuSans"
CONTENT_COLORS = {
    "black": (15, 15, 15), "gray": (105, 105, 105), "red": (185, 25, 30), "blue": (25, 55, 160), "green": (20, 105, 55),
}  # fmt: skip
MARK_COLORS = {
    "red": (225, 50, 55), "blue": (55, 90, 205), "violet": (125, 70, 185), "green": (40, 150, 95), "gray": (95, 95, 95),
}  # fmt: skip
STAMP_SHAPES = "round", "oval", "boxed", "address"
WATERMARK_SHAPES = "diagonal", "tiled"
MARK_WORDS = "RECEIVED", "APPROVED", "OVERDUE", "DUPLICATE", "VERIFIED", "ARCHIVED"
STAMP_CANVAS_PX = 600


class Sample(NamedTuple):
    """A page with and without its mark. Pixel sets are pairs of row and column indices."""

    description: str
    marked: np.ndarray
    target: np.ndarray
    mark_mask: np.ndarray
    glyphs: list[tuple[np.ndarray, np.ndarray]]
    signature: tuple[np.ndarray, np.ndarray]


@cache
def _load_font(name, size):
    return ImageFont.truetype(f"{name}.ttf", size)


@cache
def _render_glyph(font, character):
    """Return a glyph's coverage, and the indices of its solid pixels."""
    tile = Image.new("L", (2 * font.size, 2 * font.size))
    ImageDraw.Draw(tile).text((font.size // 2, font.size // 4), character, 255, font)
    coverage = np.asarray(tile)
    return tile, np.nonzero(coverage > 0.6 * coverage.max())


def _jitter_color(rng, color):
    offsets = [rng.randint(-15, 15)] * 3 if len(set(color)) == 1 else [rng.randint(-15, 15) for _ in color]
    return tuple(value + offset for value, offset in zip(color, offsets, strict=True))


def _draw_ledger(rng, dpi, figure_color):
    """Return a page of ruled rows with a label and two figures each, and the pixels of its glyphs."""
    image, glyphs = Image.new("RGB", [round(inches * dpi) for inches in PAGE_SIZE_INCHES], "white"), []
    font, draw = _load_font(rng.choice(TEXT_FONTS), round(rng.uniform(9, 12) * dpi / 72)), ImageDraw.Draw(image)
    band_color = rng.choice([None, None, (238, 238, 238), (226, 236, 248), (252, 244, 218)])
    rule_color = rng.choice([None, (60, 60, 60), (150, 150, 150), figure_color])
    row_height = round(font.size * rng.uniform(1.5, 2.1))
    for row, top in enumerate(range(round(0.4 * dpi), round(4.7 * dpi), row_height)):
        if band_color and row % 2:
            draw.rectangle((0.3 * dpi, top, 5.5 * dpi, top + row_height - 1), band_color)
        if rule_color:
            draw.line((0.3 * dpi, top, 5.5 * dpi, top), rule_color, max(1, dpi // 130))
        figures = [f"{rng.uniform(-1, 3) * 10 ** rng.randint(2, 4):,.2f}" for _ in range(2)]
        cells = (
            (generate_text(rng, 16)[:22], 0.35, (15, 15, 15)),
            *zip(figures, (2.9, 4.2), [figure_color] * 2, strict=True),
        )
        for text, left_inches, color in cells:
            left = left_inches * dpi
            for character in text:
                tile, (rows, columns) = _render_glyph(font, character)
                image.paste(color, (round(left), top), tile)
                if len(rows):
                    glyphs.append((rows + top, columns + round(left)))
                left += font.getlength(character)
    return np.asarray(image, np.float32), glyphs


def _draw_signature(rng, shape, dpi):
    """Return the coverage of a looping pen stroke below the ledger."""
    time = np.linspace(0, 1, 400)
    phase = math.tau * (rng.uniform(6, 10) * time + 0.3 * np.sin(rng.uniform(8, 14) * time))
    height = 0.13 + 0.09 * np.sin(rng.uniform(9, 20) * time + rng.uniform(0, math.tau))
    x = rng.uniform(2.4, 3.2) + rng.uniform(1.5, 2.1) * time + 0.09 * np.cos(phase) - 0.3 * height * np.sin(phase)
    y = rng.uniform(5.0, 5.3) + height * np.sin(phase)
    coverage = np.zeros((2 * shape[0], 2 * shape[1]), np.uint8)
    points = np.rint(2 * dpi * np.column_stack([x, y])).astype(np.int32)
    cv2.polylines(coverage, [points], False, 255, round(rng.uniform(0.016, 0.028) * dpi), cv2.LINE_AA)
    return cv2.resize(coverage, shape[::-1], interpolation=cv2.INTER_AREA) * np.float32(rng.uniform(0.8, 1) / 255)


def _draw_stamp(rng, shape):
    """Return the coverage of an upright stamp or word."""
    image, font_name = Image.new("L", (STAMP_CANVAS_PX, STAMP_CANVAS_PX)), rng.choice(MARK_FONTS)
    draw = ImageDraw.Draw(image)
    if shape in ("round", "oval"):
        draw.circle((300, 300), 290, outline=255, width=rng.randint(8, 18))
        draw.circle((300, 300), 190, outline=255, width=rng.randint(4, 7))
        text = generate_text(rng, 20).upper()[:24]
        for index, character in enumerate(text):
            letter = Image.new("L", image.size)
            ImageDraw.Draw(letter).text((300, 66), character, 255, _load_font(font_name, 62), "mm")
            image.paste(255, mask=letter.rotate(-340 * index / len(text)))
        draw.text((300, 270), rng.choice(WORDS).upper(), 255, _load_font(font_name, 58), "mm")
        draw.text((300, 340), f"No. {rng.randint(10, 9999)}", 255, _load_font(font_name, 48), "mm")
        return image.resize((600, 430)) if shape == "oval" else image
    if shape == "address":
        for row in range(4):
            draw.text((300, 210 + 60 * row), generate_text(rng, 14)[:18].title(), 255, _load_font(font_name, 46), "mm")
    else:
        draw.text((300, 300), rng.choice(MARK_WORDS), 255, _load_font(font_name, 86), "mm")
    if shape == "boxed" or (shape == "address" and rng.random() < 0.7):
        margin = 90 if shape == "boxed" else 135
        draw.rectangle((4, 300 - margin, 595, 300 + margin), outline=255, width=rng.randint(6, 14))
    return image


def _draw_mark(rng, shape, size, dpi):
    """Return the coverage of a mark on a page of `size` (width, height), with its opacity applied."""
    width_inches, angle = {
        "diagonal": (rng.uniform(5, 6.5), rng.uniform(25, 55)),
        "tiled": (rng.uniform(1.3, 1.9), rng.uniform(20, 45)),
    }.get(shape, (rng.uniform(1.3, 2.1), rng.uniform(-25, 25)))
    mark, layer = _draw_stamp(rng, shape), Image.new("L", size)
    mark = mark.resize([round(length * width_inches * dpi / STAMP_CANVAS_PX) for length in mark.size])
    mark = mark.rotate(angle, Image.Resampling.BILINEAR, expand=True)
    if shape == "tiled":
        centers = np.mgrid[0:7:width_inches, 0 : 7 : 0.8 * width_inches].reshape(2, -1).T
    else:
        centers = [(2.9, 3.0) if shape == "diagonal" else (rng.uniform(3.2, 4.5), rng.uniform(3.2, 5.0))]
    for x, y in centers:
        layer.paste(255, (round(x * dpi - mark.width / 2), round(y * dpi - mark.height / 2)), mark)
    coverage = np.asarray(layer, np.float32) / 255
    if shape in WATERMARK_SHAPES:
        return coverage * rng.uniform(0.2, 0.55)
    generator = np.random.default_rng(rng.getrandbits(32))
    pressure, grain = (
        cv2.resize(generator.standard_normal((count, count), np.float32), size, interpolation=cv2.INTER_CUBIC)
        for count in (12, 3 * dpi)
    )
    return coverage * np.clip(rng.uniform(0.55, 0.9) + 0.1 * pressure + rng.uniform(0, 0.12) * grain, 0.1, 1)


def _capture_page(page, seed):
    """Return `page` as uint8, after the scanning and the JPEG compression that `seed` selects."""
    rng = random.Random(seed)
    if rng.random() < 0.7:
        noise = np.random.default_rng(seed).standard_normal((*page.shape[:2], 1), np.float32)
        tint = np.float32([0.99, 0.98, rng.uniform(0.92, 0.99)])
        page = cv2.GaussianBlur(page, (0, 0), rng.uniform(0.4, 0.8)) * tint + rng.uniform(0.5, 3) * noise
    page = np.clip(page + 0.5, 0, 255).astype(np.uint8)
    if rng.random() < 0.7:
        _, encoded = cv2.imencode(".jpg", page[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, rng.randint(65, 95)])
        page = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
    return page


def create_sample(seed, shape=None, mark_ink=None, figure_ink=None, pen_ink=None):
    """Return the `Sample` for `seed`. The other arguments override its random choices, by name."""
    rng = random.Random(seed)
    choices = (
        rng.choice([*STAMP_SHAPES, *STAMP_SHAPES, *WATERMARK_SHAPES]),
        rng.choice([*MARK_COLORS, "red", "blue"]),
        rng.choice([*CONTENT_COLORS, "black", "black"]),
        rng.choice(["black", "blue", "blue"]),
    )
    shape, mark_ink, figure_ink, pen_ink = (
        override or choice for override, choice in zip((shape, mark_ink, figure_ink, pen_ink), choices, strict=True)
    )
    dpi = rng.choice([120, 150, 150, 200])
    page, glyphs = _draw_ledger(rng, dpi, _jitter_color(rng, CONTENT_COLORS[figure_ink]))
    pen = _draw_signature(rng, page.shape[:2], dpi)
    page *= 1 - pen[..., None] * (1 - np.float32(_jitter_color(rng, CONTENT_COLORS[pen_ink])) / 255)
    alpha = _draw_mark(rng, shape, page.shape[1::-1], dpi)
    color = np.float32(_jitter_color(rng, MARK_COLORS[mark_ink]))
    is_multiply = shape in STAMP_SHAPES or rng.random() < 0.4
    marked = page + alpha[..., None] * ((page * color / 255 if is_multiply else color) - page)
    description = f"{mark_ink}_{shape}-{figure_ink}_figures-{pen_ink}_pen"
    images = (_capture_page(image, seed + 1_000_000) for image in (marked, page))
    return Sample(description, *images, alpha > 0.08, glyphs, np.nonzero(pen > 0.5))
