"""Hard negatives: page content that resembles a mark, and that the network must keep."""

from dataclasses import replace

import cv2
import numpy as np

from fewrnet.ml.random_source import mix_colors
from fewrnet.ml.synthesis import backgrounds
from fewrnet.ml.synthesis.backgrounds import sample_strip
from fewrnet.ml.synthesis.layers import AffineLayer
from fewrnet.ml.synthesis.overlay import Overlay, SceneContext, sample_blue, sample_red


def create_colored_text(context: SceneContext) -> list[Overlay]:
    """Recolor strips of the page's own text."""
    rng = context.rng
    color = rng.weighted_choice(
        {sample_red(rng): 3, sample_blue(rng): 3, rng.sample_color(): 3, rng.sample_gray(100, 185): 2}
    )
    layers = (
        [sample_strip(context, 0.4, 1.2)]
        if rng.bernoulli(0.4)
        else [sample_strip(context, 0.02, 0.15) for _ in range(3)]
    )
    return [Overlay(layer, color, 1, "screen") for layer in layers]


def create_pen_strokes(context: SceneContext) -> list[Overlay]:
    """Create one to three signatures or annotations."""
    rng = context.rng
    color = rng.weighted_choice(
        {rng.sample_gray(0, 60): 4, sample_blue(rng): 4, sample_red(rng): 2, rng.sample_color(): 1}
    )
    placements = [
        (context.sample_position(0.1), context.min_size * rng.log_uniform(0.12, 0.6)) for _ in range(rng.randint(1, 3))
    ]
    return [
        Overlay(
            AffineLayer.from_center(context.sample_artwork(pen=1), center, size, rng.gauss(0, 10)),
            color,
            rng.uniform(0.8, 1),
            "multiply",
        )
        for center, size in placements
    ]


def create_highlights(context: SceneContext) -> list[Overlay]:
    """Create highlighter strokes."""
    rng, color = context.rng, context.rng.sample_color((0.3, 1), (0.9, 1))
    length = rng.randint(80, 500)
    stroke = cv2.line(
        np.zeros((64, length), np.uint8), (32, rng.randint(28, 36)), (length - 32, 32), (255,), 52, cv2.LINE_AA
    )
    sizes = [context.min_size * rng.log_uniform(0.025, 0.07) * length / 64 for _ in range(rng.randint(1, 4))]
    return [
        Overlay(
            AffineLayer.from_center(stroke, context.sample_position(0.15), size, rng.gauss(0, 2)),
            color,
            rng.uniform(0.5, 1),
            "multiply",
        )
        for size in sizes
    ]


def create_large_text(context: SceneContext) -> list[Overlay]:
    """Replace the page with a few lines or a drawing at the size of a close crop."""
    rng, color = context.rng, context.rng.sample_gray(200, 255) if context.is_dark else context.rng.sample_gray(0, 50)
    pixels = context.sample_artwork(paragraph=4, lettering=1, pen=2)
    layer = AffineLayer.from_center(
        pixels, context.sample_position(0.35), context.min_size * rng.log_uniform(0.8, 3), rng.gauss(0, 1.5)
    )
    return [backgrounds.create_blank_page(context), Overlay(layer, color, 1)]


def add_blank_background(context: SceneContext, overlay: Overlay) -> list[Overlay]:
    """Return `overlay` on a rectangle of background color, so that it overlaps no other content."""
    return [Overlay(overlay.layer.create_rectangle(margin=0.07), context.background_color, 1), overlay]


def randomize_grayscale(pixels: np.ndarray, context: SceneContext) -> np.ndarray:
    """Randomly convert RGBA artwork to gray, which resembles a watermark's tones."""
    if pixels.ndim == 2 or context.rng.bernoulli(0.7):
        return pixels
    return cv2.merge([*[cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY)] * 3, pixels[..., 3]])


def _crop_first_lines(paragraph: np.ndarray, count: int) -> np.ndarray:
    has_foreground = np.asarray(paragraph.any(1))
    line_ends = np.flatnonzero(has_foreground[:-1] & ~has_foreground[1:])
    line_ends = line_ends[line_ends > 20][:count]  # Ignore the lower edge of a dot or an accent.
    return paragraph[: line_ends[-1] + 3] if len(line_ends) else paragraph


def create_title(context: SceneContext) -> list[Overlay]:
    """Create large, horizontal and often gray or thin text. Unlike a watermark, it overlaps no other text."""
    rng = context.rng
    pixels = _crop_first_lines(context.sample_artwork(paragraph=1), rng.choice((1, 1, 2, 3)))
    if rng.bernoulli(0.4):
        pixels = cv2.erode(cv2.resize(pixels, None, fx=2, fy=2), np.ones((rng.randint(2, 4),) * 2, np.uint8))
    color = rng.weighted_choice(
        {
            rng.sample_gray(70, 175): 3,
            mix_colors(context.sample_mark_color(), context.background_color, rng.uniform(0, 0.4)): 2,
        }
    )
    center = context.width * rng.gauss(0.5, 0.05), context.height * rng.triangular(0.05, 0.8, 0.15)
    layer = AffineLayer.from_center(pixels, center, context.width * rng.uniform(0.45, 0.98))
    height = 1.8 * len(pixels) * layer.to_scene[1, 1] / context.height
    return [
        backgrounds.create_blank_band(context, center[1] / context.height - height / 2, height),
        Overlay(layer, color, 1),
    ]


def create_slide(context: SceneContext) -> list[Overlay]:
    """Replace the page with a slide that has a title, body text and gradients."""
    body = AffineLayer.from_center(
        context.sample_artwork(paragraph=1),
        context.sample_position(0.4),
        context.min_size * context.rng.uniform(0.4, 1),
    )
    color = context.rng.sample_gray(200, 255) if context.is_dark else context.rng.sample_gray(0, 80)
    return [
        backgrounds.create_blank_page(context),
        Overlay(body, color, 1),
        *create_title(context),
        *backgrounds.create_gradients(context),
    ]


def _extract_edges(pixels: np.ndarray, context: SceneContext) -> np.ndarray:
    return cv2.dilate(cv2.Canny(pixels, 10, 40), np.ones((context.rng.randint(1, 5),) * 2, np.uint8))


def create_line_drawing(context: SceneContext) -> list[Overlay]:
    """Create a figure in thin lines of a mark's contrast, where a mark is likely to overlap it."""
    rng = context.rng
    layer = AffineLayer.from_center(
        _extract_edges(context.sample_artwork(logo=1, picture=1), context),
        context.sample_position(0.25),
        context.min_size * rng.log_uniform(0.2, 0.7),
    )
    return add_blank_background(
        context, Overlay(layer, rng.choice((rng.sample_gray(40, 150), context.sample_mark_color())), 1)
    )


def create_text_in_mark_color(mark: Overlay, context: SceneContext) -> list[Overlay]:
    """Recolor text to match `mark`, so that the network cannot decide by color alone."""
    color = mix_colors(context.background_color, mark.color, max(mark.opacity, 0.55))
    return [replace(overlay, color=color) for overlay in create_colored_text(context)] if not context.is_dark else []


def create_illustration(context: SceneContext) -> list[Overlay]:
    """Create an upright drawing, logo or title."""
    rng, pixels = (
        context.rng,
        randomize_grayscale(context.sample_artwork(picture=5, logo=3, lettering=1.5, cutout=5), context),
    )
    is_engraving = pixels.ndim == 3 and rng.bernoulli(0.2)
    pixels = _extract_edges(pixels, context) if is_engraving else pixels
    layer = AffineLayer.from_center(
        pixels, context.sample_position(0.12), context.min_size * rng.log_uniform(0.12, 0.8)
    )
    return add_blank_background(
        context, Overlay(layer, rng.sample_gray(0, 40) if is_engraving else context.sample_mark_color(), 1)
    )


def create_photo(context: SceneContext) -> list[Overlay]:
    """Create a photo, which may be pale and may fade toward an irregular edge."""
    rng, pixels = context.rng, randomize_grayscale(context.sample_artwork(photo=1), context)
    if rng.bernoulli(0.5):
        x, y = np.meshgrid(*[np.linspace(-1, 1, 14)] * 2)
        vignette = (1 - np.hypot(x, y) + 0.25 * rng.create_numpy_rng().random((14, 14)) - 0.15) * rng.log_uniform(2, 12)
        alpha = cv2.convertScaleAbs(np.maximum(cv2.resize(vignette, pixels.shape[1::-1]), 0), alpha=255)
        pixels = cv2.multiply(pixels, cv2.merge([alpha] * 4), scale=1 / 255)
    layer = AffineLayer.from_center(pixels, context.sample_position(0.2), context.min_size * rng.log_uniform(0.25, 1.1))
    return add_blank_background(
        context, Overlay(layer, context.background_color, rng.choice((1, 1, rng.uniform(0.55, 1))))
    )


def _arrange_grid(
    images: list[np.ndarray], column_count: int, row_count: int, cell_size: tuple[int, int], context: SceneContext
) -> np.ndarray:
    """Fit a random one of `images` into each cell of a grid."""
    (width, height), rng = cell_size, context.rng
    grid = np.zeros((row_count * height, column_count * width, *images[0].shape[2:]), np.uint8)
    for row, column in np.ndindex(row_count, column_count):
        image = rng.choice(images)
        scale = rng.uniform(0.7, 0.95) * min(height / image.shape[0], width / image.shape[1])
        size = max(1, round(scale * image.shape[1])), max(1, round(scale * image.shape[0]))
        top, left = row * height + (height - size[1]) // 2, column * width + (width - size[0]) // 2
        grid[top : top + size[1], left : left + size[0]] = cv2.resize(image, size)
    return grid


def create_gallery(context: SceneContext) -> list[Overlay]:
    """Create rows of small images near the page center, where a mark is likely to overlap them."""
    rng, category = context.rng, context.rng.choice(("cutout", "cutout", "picture", "photo"))
    images = [context.sample_artwork(**{category: 1}) for _ in range(4)]
    pixels = randomize_grayscale(
        _arrange_grid(images, rng.randint(2, 5), rng.randint(1, 3), (260, 260), context), context
    )
    layer = AffineLayer.from_center(pixels, context.sample_position(0.35), context.min_size * rng.uniform(0.5, 1))
    return add_blank_background(context, Overlay(layer, context.background_color, 1))


def create_handwritten_page(context: SceneContext) -> list[Overlay]:
    """Replace the page with handwriting in one or more colors."""
    rng, overlays = context.rng, [backgrounds.create_blank_page(context)]
    kernel, color_count = np.ones((rng.choice((1, 3, 5, 9)),) * 2, np.uint8), rng.choice((1, 1, 2, 4))
    images, column_count = [cv2.dilate(context.sample_artwork(pen=1), kernel) for _ in range(6)], rng.randint(3, 6)
    for band in range(color_count):
        pixels = _arrange_grid(images, column_count, max(1, 3 * column_count // color_count), (330, 140), context)
        layer = AffineLayer.from_rectangle(
            0, context.height * band / color_count, context.width, context.height / color_count, pixels
        )
        color = (
            rng.sample_color()
            if color_count > 1 or context.is_dark
            else rng.choice((rng.sample_gray(0, 70), sample_blue(rng)))
        )
        overlays.append(Overlay(layer, color, rng.uniform(0.7, 1)))
    return overlays


def create_letterhead(context: SceneContext) -> list[Overlay]:
    """Create a printed crest, which is round like a seal but upright, uniform and at the top of the page."""
    rng, size = context.rng, context.min_size * context.rng.uniform(0.08, 0.17)
    center = context.width * rng.choice((0.13, 0.5, 0.87)), size * rng.uniform(0.65, 0.9)
    color = rng.choice((rng.sample_gray(0, 40), rng.sample_color((0.5, 1), (0.2, 0.55))))
    return add_blank_background(
        context, Overlay(AffineLayer.from_center(context.sample_artwork(seal=1, logo=1), center, size), color, 1)
    )
