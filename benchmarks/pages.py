"""Seeded synthetic pages and marks for the benchmarks, the tests and the images in the docs.

The text is set in Pillow's built-in font. No code is shared with the generator of the training data.
"""

import math
import random
import re

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

WORDS = re.findall(
    r"\w+",
    "the harbour survey found that most of its older piers need new timber before winter and each crew will report "
    "on tides cargo fuel rope paint lamps charts weather repairs with costs shown below for review by council while "
    "ferries keep their usual routes across north channel during spring although some berths stay closed until May",
)
A4_SIZE_INCHES = 8.27, 11.69
MIN_MARK_CONTRAST = 0.015  # The fraction of the peak value by which a pixel must change to count as marked.


def load_font(size):
    """Return Pillow's built-in font at `size` pixels, or at 4 pixels if `size` is smaller."""
    return ImageFont.load_default(max(4, size))


def generate_text(rng, min_length):
    """Return a line of random words that has at least `min_length` characters."""
    line = rng.choice(WORDS)
    while len(line) < min_length:
        line += " " + rng.choice(WORDS)
    return line


def create_page(dpi=100, seed=0):
    """Return an RGB A4 page with a letterhead, two paragraphs, a shaded table and a bar chart."""
    rng = random.Random(seed)
    image = Image.new("RGB", [round(inches * dpi) for inches in A4_SIZE_INCHES], "white")
    draw = ImageDraw.Draw(image)

    def to_pixels(*inches):
        return [value * dpi for value in inches]

    draw.rectangle(to_pixels(0.8, 0.6, 7.5, 1.3), (24, 78, 128))
    draw.text(to_pixels(1, 0.76), f"Harbour survey, part {seed + 1}", "white", load_font(0.3 * dpi))
    y = 1.6
    for block in rng.sample(["prose", "table", "prose", "chart"], 4):
        if block == "prose":
            draw.text(to_pixels(0.8, y), generate_text(rng, 18).capitalize(), (170, 40, 30), load_font(0.21 * dpi))
            for row in range(9):
                position = to_pixels(0.8, y + 0.36 + 0.235 * row)
                draw.text(position, generate_text(rng, 78), "black", load_font(0.165 * dpi))
            y += 2.65
        elif block == "table":
            for row in range(6):
                box = to_pixels(0.8, y + 0.32 * row, 7.5, y + 0.32 * (row + 1))
                draw.rectangle(box, (222, 232, 242) if row == 0 else None, (90, 90, 90), max(1, dpi // 100))
                cells = [generate_text(rng, 10), *(str(rng.randint(100, 99999)) for _ in range(3))]
                for column, cell in enumerate(cells):
                    position = to_pixels(0.9 + 1.8 * column, y + 0.06 + 0.32 * row)
                    draw.text(position, cell, "black", load_font(0.16 * dpi))
            y += 2.2
        else:
            for bar in range(9):
                box = to_pixels(1 + 0.7 * bar, y + rng.uniform(0, 1.1), 1.4 + 0.7 * bar, y + 1.5)
                draw.rectangle(box, ((24, 78, 128), (235, 150, 40))[bar % 2])
            draw.line(to_pixels(0.8, y + 1.5, 7.5, y + 1.5), "black", max(1, dpi // 70))
            y += 1.8
    return image


def _render_rotated_text(text, font_size, angle_degrees):
    left, top, right, bottom = load_font(font_size).getbbox(text, stroke_width=font_size // 36)
    image = Image.new("L", (int(right - left), int(bottom - top)))
    ImageDraw.Draw(image).text((-left, -top), text, 255, load_font(font_size), stroke_width=font_size // 36)
    return image.rotate(angle_degrees, Image.Resampling.BICUBIC, expand=True)


def create_diagonal_mask(size, text="DRAFT"):
    """Return the 8-bit coverage of one large diagonal word at the center of an image of `size` (width, height)."""
    word, mask = _render_rotated_text(text, round(1.45 * min(size) / len(text)), 40), Image.new("L", size)
    mask.paste(word, ((size[0] - word.width) // 2, (size[1] - word.height) // 2))
    return mask


def create_tiled_mask(size, text="CONFIDENTIAL"):
    """Return the 8-bit coverage of a small diagonal word that is tiled over an image of `size` (width, height)."""
    word, mask = _render_rotated_text(text, round(min(size) / 24), 30), Image.new("L", size)
    for y in range(0, size[1], round(1.15 * word.height)):
        for x in range(0, size[0], round(1.15 * word.width)):
            mask.paste(255, (x, y), word)
    return mask


def create_seal_mask(size, center=(0.72, 0.8)):
    """Return the 8-bit coverage of a round seal. `center` is (x, y) in fractions of `size`."""
    diameter = round(0.24 * min(size))
    seal = Image.new("L", (600, 600))
    draw = ImageDraw.Draw(seal)
    draw.ellipse((4, 4, 596, 596), outline=255, width=18)
    draw.ellipse((130, 130, 470, 470), outline=255, width=7)
    for index, letter in enumerate("HARBOUR RECORDS OFFICE"):
        glyph = Image.new("L", seal.size)
        ImageDraw.Draw(glyph).text((300, 78), letter, 255, load_font(84), "mm", stroke_width=2)
        seal = ImageChops.lighter(seal, glyph.rotate(145 - 14 * index, Image.Resampling.BICUBIC))
    polar_vertices = [(math.pi * index / 5, 48 if index % 2 else 120) for index in range(10)]
    star = [(300 + radius * math.sin(angle), 300 - radius * math.cos(angle)) for angle, radius in polar_vertices]
    ImageDraw.Draw(seal).polygon(star, 255)
    mask = Image.new("L", size)
    top_left = round(center[0] * size[0] - diameter / 2), round(center[1] * size[1] - diameter / 2)
    mask.paste(seal.resize((diameter, diameter)), top_left)
    return mask


def blend_mark(image, coverage, color=(110, 110, 110), opacity=0.4):
    """Return `image` with a mark of `color` composited over it in normal blend mode."""
    return Image.composite(Image.new("RGB", image.size, color), image, coverage.point(lambda level: level * opacity))


def multiply_mark(image, coverage, color=(225, 45, 50)):
    """Return `image` with a mark of `color` composited over it in multiply blend mode, like stamp ink."""
    return ImageChops.multiply(image, blend_mark(Image.new("RGB", image.size, "white"), coverage, color, 0.85))


def simulate_scan(image, seed=0):
    """Return `image` with an off-white background, a slight blur and Gaussian noise."""
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(0.5)), np.float32) * np.float32([0.98, 0.965, 0.92])
    noise = 1.5 * np.random.default_rng(seed).standard_normal((image.height, image.width, 1), np.float32)
    return Image.fromarray((blurred + noise).clip(0, 255).astype(np.uint8))


def compute_fraction_removed(marked, result, target):
    """Return 1 - RMSE(`result`, `target`) / RMSE(`marked`, `target`), over the pixels that the mark changed."""
    marked, result, target = (np.atleast_3d(np.asarray(image, np.float64)) for image in (marked, result, target))
    mask = np.abs(marked - target).max(2) > MIN_MARK_CONTRAST * target.max()
    return 1 - math.sqrt(np.square(result - target)[mask].mean() / np.square(marked - target)[mask].mean())
