"""Render the artwork of business documents: address stamps, labels, amounts and distorted lettering."""

import math

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fewrnet.ml.assets.artwork import CANVAS_SIZE_PX, colorize_coverage, render_lettering, render_text
from fewrnet.ml.assets.library import AssetLibrary, generate_fake_text, generate_words, load_font, resize_to_fit
from fewrnet.ml.random_source import RandomSource

ADDRESS_PROVIDERS = "street_address", "city", "phone_number", "domain_name", "date", "iban", "email"
ADDRESS_PREFIXES = "", "", "Tel. ", "VAT ", "No. ", "ID: "
MIN_ERODED_COVERAGE_FRACTION = 0.3  # Erosion that leaves less has destroyed a thin font.
WARP_CELL_SIZE_PX = 40
AMOUNT_COLUMN_WIDTH_PX = 320


def render_distorted_lettering(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render watermark text that is eroded or warped, to imitate thin, italic and brush fonts."""
    coverage = np.pad(np.asarray(render_lettering(rng, library)), WARP_CELL_SIZE_PX)
    eroded = cv2.erode(coverage, np.ones((rng.randint(3, 9),) * 2, np.uint8))
    if rng.bernoulli(0.4) and eroded.sum() > MIN_ERODED_COVERAGE_FRACTION * coverage.sum():
        return Image.fromarray(eroded)
    warped = _warp_strokes(coverage, rng)
    return Image.fromarray(warped if warped.sum() > MIN_ERODED_COVERAGE_FRACTION * coverage.sum() else coverage)


def _warp_strokes(coverage: np.ndarray, rng: RandomSource) -> np.ndarray:
    """Apply an elastic warp and a shear, and vary the stroke width."""
    height, width = coverage.shape
    grid_shape = height // WARP_CELL_SIZE_PX + 2, width // WARP_CELL_SIZE_PX + 2, 3
    noise = rng.create_numpy_rng().standard_normal(grid_shape, np.float32)
    x_noise, y_noise, width_noise = cv2.split(cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC))
    y, x = np.indices(coverage.shape, np.float32)
    amplitude, shear = rng.uniform(3, 11), rng.choice((0, rng.uniform(0, 0.25)))
    source_x = x + amplitude * x_noise + shear * (y - height / 2)
    warped = cv2.GaussianBlur(cv2.remap(coverage, source_x, y + amplitude * y_noise, cv2.INTER_LINEAR), (0, 0), 4)
    threshold = np.clip(115 + 45 * width_noise, 30, 170)
    return np.asarray(np.clip((warped - threshold) * 8 + 128, 0, 255), np.uint8)


def _stack_vertically(images: list[Image.Image], gap: int, alignment: float) -> Image.Image:
    width = max(image.width for image in images)
    canvas, top = Image.new("L", (width, sum(image.height + gap for image in images))), 0
    for image in images:
        canvas.paste(image, (round(alignment * (width - image.width)), top))
        top += image.height + gap
    return canvas


def _render_address_lines(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    company = generate_fake_text(rng, False, "company")
    company = company.upper() if rng.bernoulli(0.5) else company
    company_font_path = library.sample_font_path(rng, is_chinese=False, display_probability=0.2)
    lines = [library.sample_icon(rng, rng.randint(90, 170))] if rng.bernoulli(0.25) else []
    lines.append(render_text(company, company_font_path, rng.randint(56, 100), stroke_width=rng.randint(0, 2)))
    font_path = library.sample_font_path(rng, is_chinese=False)
    for _ in range(rng.randint(2, 5)):
        text = rng.choice(ADDRESS_PREFIXES) + generate_fake_text(rng, False, *ADDRESS_PROVIDERS)
        lines.append(render_text(text, font_path, rng.randint(44, 58)))
    if rng.bernoulli(0.25):
        lines.append(Image.new("L", (1, 110)))  # Space for a signature.
    return _stack_vertically(lines, gap=rng.randint(6, 22), alignment=0.5 if rng.bernoulli(0.7) else 0)


def render_address(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render a company name above lines of small text, optionally with a logo and a border."""
    image = _render_address_lines(rng, library)
    if rng.bernoulli(0.3):
        icon, text_image = library.sample_icon(rng, rng.randint(130, 220)), image
        image = Image.new("L", (icon.width + 16 + text_image.width, max(icon.height, text_image.height)))
        image.paste(icon, (0, (image.height - icon.height) // 2))
        image.paste(text_image, (icon.width + 16, 0))
    border = rng.weighted_choice({"none": 5, "rectangle": 4, "ellipse": 1})
    padding = (image.width // 5, image.height // 3) if border == "ellipse" else rng.randint(20, 40)
    image = ImageOps.expand(image, padding)
    draw, bounds = ImageDraw.Draw(image), (1, 1, image.width - 2, image.height - 2)
    if border == "rectangle":
        draw.rounded_rectangle(bounds, rng.choice((0, 0, 25)), outline=255, width=rng.randint(4, 10))
    elif border == "ellipse":
        draw.ellipse(bounds, outline=255, width=rng.randint(5, 12))
    return resize_to_fit(image, CANVAS_SIZE_PX, CANVAS_SIZE_PX)


def _render_label_shape(rng: RandomSource, width: int, height: int) -> Image.Image:
    shape = rng.weighted_choice({"rectangle": 4, "ribbon": 2, "ellipse": 1, "starburst": 1.5})
    if shape == "starburst":
        width, height = width + 120, max(height + 160, round(width * rng.uniform(0.5, 1)))
    coverage = Image.new("L", (width, height))
    draw = ImageDraw.Draw(coverage)
    if shape == "rectangle":
        draw.rounded_rectangle((0, 0, width, height), rng.choice((0, 20, height // 2)), 255)
    elif shape == "ellipse":
        draw.ellipse((0, 0, width, height), 255)
    elif shape == "ribbon":
        right, tip_x = width - 36, width - 36 + rng.choice((-35, 35))
        draw.polygon([(0, 0), (right, 0), (tip_x, height / 2), (right, height), (0, height), (30, height / 2)], 255)
    else:
        point_count = rng.randint(9, 24)
        angles, radii = np.arange(2 * point_count) * math.pi / point_count, np.tile((0.5, 0.42), point_count)
        x, y = width * (0.5 + radii * np.cos(angles)), height * (0.5 + radii * np.sin(angles))
        draw.polygon(np.column_stack([x, y]).ravel().tolist(), 255)
    return coverage


def render_label(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render an opaque RGBA banner, ribbon or starburst with text. It is content, even when it is rotated."""
    is_chinese = rng.bernoulli(0.3)
    font_path = library.sample_font_path(rng, is_chinese, display_probability=0.25)
    text = render_text(generate_words(rng, is_chinese, rng.randint(1, 2)), font_path, 110, rng.choice((0, 2)))
    shape = _render_label_shape(rng, text.width + rng.randint(70, 220), text.height + rng.randint(40, 150))
    fill_color = rng.choice((rng.sample_color(), rng.sample_color((0.6, 1), (0.55, 1), (-0.04, 0.08))))
    label = colorize_coverage(shape, fill_color, rng.sample_color() if rng.bernoulli(0.25) else None)
    light_color = rng.weighted_choice({(255, 255, 255): 5, (255, 230, 40): 1})
    text_color = light_color if sum(fill_color) < 480 else rng.sample_gray(0, 50)
    position = (label.width - text.width) // 2, (label.height - text.height) // 2
    label.alpha_composite(colorize_coverage(text, text_color), position)
    return resize_to_fit(label, 480, 480)


def render_amounts(rng: RandomSource, library: AssetLibrary) -> Image.Image:
    """Render right-aligned columns of amounts and dates, as on an invoice."""
    font = load_font(library.sample_font_path(rng, is_chinese=False), 40)
    row_height, row_count, column_count = rng.randint(48, 80), rng.randint(4, 10), rng.randint(2, 3)
    image = Image.new("L", (AMOUNT_COLUMN_WIDTH_PX * column_count, row_height * row_count))
    draw, has_rules = ImageDraw.Draw(image), rng.bernoulli(0.4)
    for row in range(row_count):
        if has_rules:
            draw.line((0, row_height * row, image.width, row_height * row), 255, 2)
        for column in range(1, column_count + 1):
            amount = f"{rng.choice((1, 1, -1)) * rng.log_uniform(1, 900_000):,.2f}"
            date, word = generate_fake_text(rng, False, "date"), generate_words(rng, False, 1)
            position = AMOUNT_COLUMN_WIDTH_PX * column - 20, row_height * (row + 0.5)
            draw.text(position, rng.weighted_choice({amount: 6, word: 2, date: 1}), 255, font, "rm")
    return image


ARTWORK_RENDERERS = {
    "address": render_address,
    "label": render_label,
    "figures": render_amounts,
    "distorted lettering": render_distorted_lettering,
}
