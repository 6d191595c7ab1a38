"""Render the finely detailed rubber stamps of offices and registries, and the signatures that cross them."""

import math

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fewrnet.ml.assets.artwork import CANVAS_SIZE_PX, draw_text_on_arc, paste_centered, render_text, sample_notice_text
from fewrnet.ml.assets.library import AssetLibrary, generate_fake_text, generate_words, resize_to_fit
from fewrnet.ml.random_source import RandomSource

CENTER_PX = CANVAS_SIZE_PX / 2
MONTH_NAMES = "JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"
SIGNATURE_POINT_COUNT = 900
SIGNATURE_SIZE_PX = 1100, 640


def _generate_date(rng: RandomSource) -> str:
    day, month, year = rng.randint(1, 28), rng.randint(1, 12), rng.randint(1950, 2030)
    month_name = MONTH_NAMES[month - 1]
    return rng.choice((f"{day:02} {month_name} {year}", f"{month_name} - {day} {year}", f"{day}. {month:02}. {year}"))


def render_registry_stamp(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render a heading above a date, lines of small text and fields to fill in, usually in a frame."""
    font_path, width = library.sample_font_path(rng, is_chinese=False), CANVAS_SIZE_PX - 60
    image, top = Image.new("L", (CANVAS_SIZE_PX, 2 * CANVAS_SIZE_PX)), 26
    draw, has_rules = ImageDraw.Draw(image), rng.bernoulli(0.35)
    row_kinds = rng.choices(("date", "text", "field", "gap"), (3, 3, 3, 1), k=rng.choice((1, 1, 2, 3, 4, 6)))
    for kind in ("heading", *row_kinds):
        text, height = {
            "heading": (sample_notice_text(rng, False).upper(), rng.randint(50, 170)),
            "date": (_generate_date(rng), rng.randint(50, 85)),
            "text": (generate_fake_text(rng, False, "company", "name", "street_address"), rng.randint(30, 55)),
            "field": (generate_words(rng, False, 1) + ":" + rng.choice("._") * 30, rng.randint(30, 45)),
            "gap": (" ", rng.randint(50, 110)),
        }[kind]
        row = resize_to_fit(render_text(text, font_path, 120, rng.choice((0, 0, 1, 3))), width, height)
        paste_centered(image, row, CENTER_PX, top + row.height / 2)
        top += row.height + 26
        if has_rules:
            draw.line((0, top - 13, CANVAS_SIZE_PX, top - 13), 255, 4)
    if has_rules or rng.bernoulli(0.7):
        draw.rounded_rectangle((0, 0, CANVAS_SIZE_PX - 1, top), rng.choice((0, 0, 30)), None, 255, rng.randint(4, 12))
    return resize_to_fit(image.crop((0, 0, CANVAS_SIZE_PX, top + 1)), CANVAS_SIZE_PX, CANVAS_SIZE_PX)


def _draw_ring(image: Image.Image, radius: float, width: int) -> None:
    bounds = CENTER_PX - radius, CENTER_PX - radius, CENTER_PX + radius, CENTER_PX + radius
    ImageDraw.Draw(image).ellipse(bounds, outline=255, width=width)


def _draw_guilloche(image: Image.Image, radius: float, band_width: float, rng: RandomSource) -> None:
    """Draw interlaced sine waves in the band inside `radius`."""
    angles, wave_count, curve_count = np.linspace(0, math.tau, 720), rng.randint(8, 40), rng.randint(2, 5)
    for index in range(curve_count):
        radii = radius - band_width / 2 * (1 + np.sin(wave_count * angles + math.tau * index / curve_count))
        points = CENTER_PX + np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
        ImageDraw.Draw(image).line(points.ravel().tolist(), 255, 3)


def _render_seal_center(rng: RandomSource, library: AssetLibrary, size: float) -> Image.Image:
    match rng.weighted_choice({"text": 4, "icon": 2, "engraving": 2, "date": 1}):
        case "icon":
            return library.sample_icon(rng, round(size))
        case "engraving":  # The edges of a drawing resemble a coat of arms.
            drawing = np.asarray(library.sample_drawing(rng, round(size), clip_art_probability=0.8).convert("RGBa"))
            return Image.fromarray(cv2.dilate(cv2.Canny(drawing, 60, 160), np.ones((3, 3), np.uint8)))
        case "date":
            text = _generate_date(rng)
        case _:
            text = "\n".join(generate_words(rng, False, rng.randint(1, 2)) for _ in range(rng.randint(1, 4)))
    text = text.upper() if rng.bernoulli(0.5) else text
    return resize_to_fit(render_text(text, library.sample_font_path(rng, False), 90, rng.choice((0, 2))), size, size)


def render_ornate_seal(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render a round or oval seal with concentric bands of small text and ornaments."""
    image, font_path = Image.new("L", (CANVAS_SIZE_PX,) * 2), library.sample_font_path(rng, is_chinese=False)
    radius = CENTER_PX - 2
    for kind in ("text", *rng.choices(("text", "guilloche", "reversed"), (3, 1, 1), k=rng.choice((0, 1, 1, 2))))[::-1]:
        ring_width, band_width = rng.randint(3, 12), rng.randint(40, 78) if kind == "text" else rng.randint(20, 36)
        _draw_ring(image, radius, ring_width)
        radius -= ring_width + 3
        if kind == "guilloche":
            _draw_guilloche(image, radius, band_width, rng)
        else:
            band, font_size = Image.new("L", image.size), round(band_width * 0.8)
            text = " * ".join(generate_fake_text(rng, False, "company", "city", "iban") for _ in range(16)).upper()
            text = text[: round(math.tau * radius / font_size * rng.uniform(1.1, 1.5))]
            draw_text_on_arc(band, text, font_path, font_size, radius - band_width / 2, 352)
            if kind == "reversed":
                _draw_ring(image, radius + 3, band_width + 3)
            image.paste(0 if kind == "reversed" else 255, mask=band)
        radius -= band_width + 3
    if rng.bernoulli(0.85):
        _draw_ring(image, radius, rng.randint(3, 8))
    paste_centered(image, _render_seal_center(rng, library, 1.45 * radius), CENTER_PX, CENTER_PX)
    return (
        image.resize((CANVAS_SIZE_PX, round(CANVAS_SIZE_PX * rng.uniform(0.55, 0.8)))) if rng.bernoulli(0.2) else image
    )


def render_triangular_stamp(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render a triangle with text along its sides and in its center."""
    size = 2 * CANVAS_SIZE_PX
    image, font_path = Image.new("L", (size, size)), library.sample_font_path(rng, is_chinese=False)
    for radius in (400, 270)[: rng.randint(1, 2)]:
        ImageDraw.Draw(image).regular_polygon((size / 2, size / 2, radius), 3, outline=255, width=rng.randint(4, 10))
    for _ in range(3):
        text = render_text(generate_fake_text(rng, False, "company").upper(), font_path, 60)
        paste_centered(image, resize_to_fit(text, 470, 42), size / 2, size / 2 + 165)
        image = image.rotate(120, Image.Resampling.BICUBIC)
    paste_centered(image, _render_seal_center(rng, library, 190), size / 2, size / 2)
    return image


def _sample_pen_path(rng: RandomSource) -> np.ndarray:
    """Sample cursive loops of varying height as (x, y) rows, in fractions of the image."""
    numpy_rng, times = rng.create_numpy_rng(), np.linspace(0, 1, SIGNATURE_POINT_COUNT)

    def sample_curve(knot_count: int) -> np.ndarray:
        knots = numpy_rng.standard_normal((1, knot_count))
        return cv2.resize(knots, (SIGNATURE_POINT_COUNT, 1), interpolation=cv2.INTER_CUBIC).ravel()

    loop_count = rng.randint(2, 12)
    phase = math.tau * loop_count * times + 1.5 * sample_curve(loop_count + 1)
    amplitude = rng.uniform(0.05, 0.16) * np.exp(0.6 * sample_curve(loop_count + 2))
    y = amplitude * np.sin(phase) + 0.05 * sample_curve(3)
    x = rng.uniform(0.2, 0.7) * times + rng.uniform(0.1, 0.8) * amplitude * np.cos(phase) - rng.uniform(0, 0.6) * y
    return np.column_stack([x - x.mean() + rng.gauss(0.5, 0.06), y + 0.5])


def render_signature(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render pen strokes of varying pressure, sometimes across a handwritten name. A signature is content."""
    image, stroke_width = Image.new("L", SIGNATURE_SIZE_PX), rng.randint(4, 12)
    if rng.bernoulli(0.35):
        name = render_text(generate_fake_text(rng, False, "last_name"), rng.choice(library.fonts["hand"]), 240)
        paste_centered(image, resize_to_fit(name, 800, 300), image.width / 2, image.height / 2)
    for _ in range(rng.randint(1, 2)):
        points = _sample_pen_path(rng) * SIGNATURE_SIZE_PX
        ImageDraw.Draw(image).line(points.ravel().tolist(), 255, stroke_width, "curve")
    if rng.bernoulli(0.5):
        bounds = rng.randint(20, 300), rng.randint(60, 300), rng.randint(700, 1080), rng.randint(340, 580)
        ImageDraw.Draw(image).arc(bounds, start := rng.uniform(0, 360), start + rng.uniform(60, 340), 255, stroke_width)
    pressure = rng.create_numpy_rng().uniform(rng.uniform(0.4, 1), 1, (9, 14))
    coverage = np.asarray(image) * cv2.resize(pressure, SIGNATURE_SIZE_PX)
    return ImageOps.scale(Image.fromarray(coverage.astype(np.uint8)), 0.5)


ARTWORK_RENDERERS = {
    "registry stamp": render_registry_stamp,
    "ornate seal": render_ornate_seal,
    "triangular stamp": render_triangular_stamp,
    "signature": render_signature,
}
