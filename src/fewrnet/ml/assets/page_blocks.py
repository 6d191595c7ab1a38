"""The blocks of a synthetic page. Each function draws content into one RGB panel, in place."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from fewrnet.ml.assets import artwork
from fewrnet.ml.assets.library import AssetLibrary, generate_fake_text, generate_words, load_font, resize_to_fit
from fewrnet.ml.random_source import Color, RandomSource, mix_colors

WHITE = (255, 255, 255)


@dataclass(frozen=True)
class PageStyle:
    """The font and colors that all blocks of a page share. `size` is the font size in pixels."""

    library: AssetLibrary
    is_chinese: bool
    font_path: Path
    size: int
    line_spacing: float
    color: Color
    background_color: Color
    accents: list[Color]

    def sample_tint(self, rng: RandomSource) -> Color:
        """Sample a color between the background and an accent or the text color."""
        return mix_colors(self.background_color, rng.choice([*self.accents, self.color]), rng.uniform(0.06, 0.35))


def _paste_aligned(panel: Image.Image, image: Image.Image, x_alignment: float = 0.5, y_alignment: float = 0.5) -> None:
    panel.paste(
        image, (int((panel.width - image.width) * x_alignment), int((panel.height - image.height) * y_alignment)), image
    )


def draw_prose(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw lines of text, with occasional highlights, underlines and redactions."""
    draw, size, font = ImageDraw.Draw(panel), style.size, load_font(style.font_path, style.size)
    has_accents, highlight_color = (
        rng.bernoulli(0.3),
        rng.sample_color((0.25, 0.9), (0.95, 1)) if rng.bernoulli(0.12) else None,
    )
    for y in range(4, panel.height - round(size * 1.2), round(size * style.line_spacing)):
        right = (panel.width - 6) * (rng.uniform(0.2, 0.9) if rng.bernoulli(0.15) else 1)
        text = generate_words(rng, style.is_chinese, math.ceil(right / size / 2))
        text = text[: int(len(text) * min(1, right / font.getlength(text)))]
        color = rng.choice(style.accents) if has_accents and rng.bernoulli(0.25) else style.color
        start, stop = sorted((rng.uniform(0, right), rng.uniform(0, right)))
        if highlight_color and rng.bernoulli(0.3):
            draw.rounded_rectangle((start, y, stop, y + size * 1.2), rng.randint(0, 8), highlight_color)
        draw.text((4, y + size * 0.6), text, color, font, "lm")
        if has_accents and rng.bernoulli(0.1):
            draw.line((start, y + size * 1.15, stop, y + size * 1.15), rng.choice(style.accents), 2)
        elif rng.bernoulli(0.004):
            draw.rectangle((start, y, stop, y + size * 1.2), (0, 0, 0))


def draw_heading(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw a title, optionally with a colored band, a rule or a logo."""
    color = rng.choice(
        [style.color, *style.accents, mix_colors(style.color, style.background_color, rng.uniform(0.3, 0.7))]
    )
    if rng.bernoulli(0.3):
        band_color = rng.choice(style.accents) if rng.bernoulli(0.6) else style.sample_tint(rng)
        _paste_aligned(
            panel,
            artwork.colorize_coverage(
                Image.new("L", panel.size, 255), band_color, rng.choice((None, None, style.background_color))
            ),
        )
        color = WHITE if sum(band_color) < 480 else (0, 0, 0)
    elif rng.bernoulli(0.3):
        ImageDraw.Draw(panel).line((0, panel.height - 3, panel.width, panel.height - 3), color, rng.randint(2, 7))
    available_width, x_alignment = panel.width * 0.95, rng.choice((0, 0, 0.5))
    if rng.bernoulli(0.3):
        emblem = resize_to_fit(artwork.render_logo(rng, style.library), panel.width * 0.25, panel.height * 0.95)
        x_alignment = rng.choice((0, 1, 1))
        _paste_aligned(panel, emblem, 1 - x_alignment)
        available_width -= emblem.width
    text = generate_words(rng, style.is_chinese, rng.randint(1, 4))
    font_path = style.library.sample_font_path(rng, style.is_chinese, display_probability=0.2)
    title = artwork.render_text(text.upper() if rng.bernoulli(0.4) else text, font_path, min(panel.height, 200))
    _paste_aligned(
        panel,
        artwork.colorize_coverage(resize_to_fit(title, available_width, panel.height * rng.uniform(0.35, 0.8)), color),
        x_alignment,
    )


def draw_table(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw a table of labels and numbers, with random borders and shading."""
    draw, font = ImageDraw.Draw(panel), load_font(style.font_path, style.size)
    row_height = round(style.size * rng.uniform(1.25, 2.8))
    cumulative_widths = np.cumsum([0] + [rng.uniform(1, 2.5) for _ in range(max(2, panel.width // style.size // 6))])
    edges = (cumulative_widths / cumulative_widths[-1] * (panel.width - 2)).tolist()
    shading = rng.weighted_choice({"none": 4, "stripes": 3, "cells": 2, "column": 1, "all": 1})
    border_style, border_width = rng.weighted_choice({"grid": 5, "rows": 2, "none": 1}), rng.choice((1, 1, 2, 2, 3))
    border_color = rng.choice((style.color, style.color, style.sample_tint(rng), style.accents[0]))
    tints, fill_probability = [style.sample_tint(rng), style.sample_tint(rng)], rng.choice((0.3, 0.9, 1, 1))
    header_color = rng.choice((None, tints[1], style.accents[0]))
    for row, y in enumerate(range(0, panel.height - row_height, row_height)):
        for column, (left, right) in enumerate(pairwise(edges)):
            is_shaded = {"stripes": row % 2, "cells": rng.bernoulli(0.3), "column": column == 0, "all": 1}.get(shading)
            fill = header_color if row == 0 else tints[shading == "cells" and rng.bernoulli(0.5)] if is_shaded else None
            if fill:
                draw.rectangle((left, y, right, y + row_height), fill)
            if border_style != "none":
                draw.line((left, y, right, y), border_color, border_width)
            if border_style == "grid":
                draw.rectangle((left, y, right + border_width - 1, y + row_height), None, border_color, border_width)
            if column == 0 or rng.bernoulli(fill_probability):
                is_label = row == 0 or column == 0 or rng.bernoulli(0.2)
                text = generate_words(rng, style.is_chinese, 2) if is_label else f"{rng.log_uniform(1, 1e6):,.2f}"
                text = text[: int(len(text) * min(1, (right - left - 10) / font.getlength(text)))]
                color = WHITE if fill and sum(fill) < 400 else style.color
                draw.text((left + 6, y + row_height / 2), text, color, font, "lm")


def draw_form(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw labeled fields, some with handwritten values."""
    draw, size = ImageDraw.Draw(panel), style.size
    hand_font = load_font(rng.choice(style.library.fonts["hand"]), round(size * 1.5))
    fill, color = rng.choice((None, style.sample_tint(rng))), rng.choice((style.color, (20, 40, 170)))
    for y in range(0, panel.height - 2 * size, round(size * rng.uniform(2.2, 3.5))):
        left = panel.width * rng.uniform(0.3, 0.45)
        draw.text(
            (0, y + size),
            generate_words(rng, style.is_chinese, 2) + ":",
            style.color,
            load_font(style.font_path, size),
            "lm",
        )
        draw.rectangle((left, y + rng.choice((0, 2 * size - 1)), panel.width - 2, y + 2 * size), fill, style.color)
        if rng.bernoulli(0.6):
            draw.text(
                (left + 9, y + size), generate_fake_text(rng, False, "name", "date", "city"), color, hand_font, "lm"
            )


def draw_handwriting(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw handwritten lines, optionally on ruled paper."""
    size, line_color = round(style.size * rng.uniform(1.3, 3)), rng.choice((None, style.sample_tint(rng)))
    font_path = style.font_path if style.is_chinese else rng.choice(style.library.fonts["hand"])
    pen_colors = [
        style.color,
        rng.sample_color((0.7, 1), (0.4, 0.9), (0.58, 0.7)),
        rng.sample_color((0.7, 1), (0.6, 1)),
    ]
    pen_color, stroke_width, slope = rng.choice(pen_colors), rng.choice((0, 0, 1, 2)), rng.gauss(0, 0.03)
    for y in range(0, panel.height - size, round(size * 1.4)):
        if line_color:
            ImageDraw.Draw(panel).line((0, y + size, panel.width, y + size), line_color, 2)
        pen_color, x = rng.choice(pen_colors) if rng.bernoulli(0.3) else pen_color, rng.randint(0, size)
        while x < panel.width * 0.85:
            word = artwork.render_text(generate_words(rng, style.is_chinese, 1), font_path, size, stroke_width)
            word = word.rotate(rng.gauss(0, 4), Image.Resampling.BILINEAR, expand=True)
            panel.paste(pen_color, (x, round(y + slope * x)), word)
            x += word.width + size // 4


def _draw_pie_chart(panel: Image.Image, rng: RandomSource, style: PageStyle, colors: list[Color]) -> None:
    draw, (width, height) = ImageDraw.Draw(panel, "RGBA"), panel.size
    angles, size = [0, *sorted(rng.uniform(0, 360) for _ in range(4)), 360], min(width, height) - 4
    for index in range(5):
        draw.pieslice((2, 2, size, size), angles[index], angles[index + 1], colors[index % len(colors)], WHITE)
    if rng.bernoulli(0.4):
        draw.ellipse((size * 0.25, size * 0.25, size * 0.75, size * 0.75), style.background_color)


def draw_chart(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw a bar, line, area, pie or scatter chart."""
    draw, (width, height) = ImageDraw.Draw(panel, "RGBA"), panel.size
    colors = [*style.accents, style.sample_tint(rng), rng.sample_color((0.2, 0.6), (0.8, 1))]
    kind, count, axis_y = (
        rng.choice(("bars", "bars", "lines", "area", "pie", "dots")),
        rng.randint(4, 14),
        height * 0.8,
    )
    if kind == "pie":
        _draw_pie_chart(panel, rng, style, colors)
        return
    grid_color, label_degrees, step = style.sample_tint(rng), rng.choice((0, 30, 45, 45, 60, 90)), width / (count + 1)
    for y in np.linspace(4, axis_y, 6).tolist():
        draw.line((step * 0.6, y, width, y), grid_color, 2)
        draw.text((0, y), str(rng.randint(0, 900)), style.color, load_font(style.font_path, style.size))
    for series, series_color in enumerate(colors[: rng.randint(1, 3)]):
        points = [(step * (i + 1), axis_y * rng.uniform(0.05, 0.9)) for i in range(count)]
        if kind == "area":
            draw.polygon([(step, axis_y), *points, (step * count, axis_y)], (*series_color, rng.randint(90, 255)))
        if kind in ("lines", "area"):
            draw.line(points, series_color, rng.randint(2, 7))
        for x, y in points:
            if kind == "bars":
                draw.rectangle((x + series * step / 4, y, x + (series + 1) * step / 4, axis_y), series_color)
            elif kind == "dots":
                draw.circle((x, y), rng.log_uniform(4, 40), (*series_color, 190))
    for index in range(count):
        label = artwork.render_text(
            generate_words(rng, style.is_chinese, 1 + label_degrees // 45), style.font_path, style.size
        )
        label = label.rotate(label_degrees, Image.Resampling.BICUBIC, expand=True)
        panel.paste(style.color, (int(step * (index + 1.3)) - label.width, int(axis_y) + 6), label)


def draw_diagram(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw labeled nodes that are connected by lines."""
    draw, font = ImageDraw.Draw(panel), load_font(style.font_path, style.size)
    radius = min(panel.size) * rng.uniform(0.08, 0.25)
    nodes = [(rng.uniform(radius, panel.width - radius), rng.uniform(radius, panel.height - radius)) for _ in range(6)]
    color, width = rng.choice((style.color, *style.accents)), rng.randint(2, 6)
    draw.line(nodes, color, width)
    for x, y in nodes:
        fill, half_height = (
            rng.choice((style.background_color, style.sample_tint(rng), style.sample_tint(rng))),
            radius * rng.choice((0.5, 1)),
        )
        rng.choice((draw.ellipse, draw.rectangle))(
            (x - radius, y - half_height, x + radius, y + half_height), fill, color, width
        )
        draw.text((x, y), generate_words(rng, style.is_chinese, 1), style.color, font, "mm")


def draw_photo(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw a color, gray or halftone photo, optionally with a title."""
    image = style.library.sample_photo(rng, panel.size)
    color_mode = rng.weighted_choice({"colour": 6, "grey": 3, "halftone": 1})
    if color_mode == "halftone":
        image = ImageChops.screen(image, image).convert("1")
    panel.paste(image.convert("L") if color_mode == "grey" else image)
    if rng.bernoulli(0.15):
        title = artwork.render_text(generate_words(rng, style.is_chinese, 2), style.font_path, 90)
        _paste_aligned(
            panel,
            artwork.colorize_coverage(resize_to_fit(title, panel.width * 0.8, panel.height * 0.2), WHITE),
            0.3,
            0.85,
        )


def draw_illustration(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw clip art or a logo."""
    is_logo = rng.bernoulli(0.25)
    image = (
        artwork.render_logo(rng, style.library)
        if is_logo
        else style.library.sample_drawing(rng, 700, clip_art_probability=0.85)
    )
    fraction = rng.uniform(0.3, 0.7) if is_logo else rng.uniform(0.6, 1)
    _paste_aligned(
        panel, resize_to_fit(image, panel.width * fraction, panel.height * fraction), rng.random(), rng.random()
    )


def draw_barcode(panel: Image.Image, rng: RandomSource, style: PageStyle) -> None:
    """Draw a random linear or two-dimensional barcode."""
    cells = rng.create_numpy_rng().random((29, 29) if rng.bernoulli(0.5) else (1, 90)) < 0.5
    size = min(*panel.size, rng.randint(120, 320))
    code = Image.fromarray(cells).resize((size, size if len(cells) > 1 else size // 3), Image.Resampling.NEAREST)
    _paste_aligned(panel, code.convert("RGBA"), rng.random(), rng.random())


BlockRenderer = Callable[[Image.Image, RandomSource, PageStyle], None]
BLOCK_WEIGHTS_BY_GENRE: dict[str, dict[BlockRenderer, float]] = {
    "text": {draw_prose: 4, draw_table: 1},
    "book": {draw_prose: 20, draw_illustration: 1, draw_photo: 1, draw_diagram: 0.5},
    "magazine": {draw_prose: 9, draw_photo: 3, draw_illustration: 3, draw_chart: 1, draw_heading: 1},
    "report": {draw_prose: 6, draw_table: 4, draw_chart: 3, draw_diagram: 1, draw_photo: 1},
    "ledger": {draw_table: 10, draw_prose: 1},
    "form": {draw_form: 4, draw_table: 4, draw_prose: 3, draw_barcode: 1, draw_handwriting: 0.5},
    "notes": {draw_handwriting: 8, draw_diagram: 1, draw_prose: 1},
    "slide": {
        draw_prose: 4,
        draw_table: 1,
        draw_chart: 2,
        draw_diagram: 1.5,
        draw_photo: 2,
        draw_illustration: 3,
        draw_heading: 2,
    },
}
