"""Select the content that is added to a page: hard negatives, and the figures and signatures under stamps."""

from collections.abc import Callable

import cv2
import numpy as np

from fewrnet.ml.random_source import mix_colors
from fewrnet.ml.synthesis import backgrounds, hard_negatives
from fewrnet.ml.synthesis.dials import create_dials
from fewrnet.ml.synthesis.hard_negatives import add_blank_background, randomize_grayscale
from fewrnet.ml.synthesis.layers import AffineLayer
from fewrnet.ml.synthesis.overlay import Overlay, SceneContext, rotate_hue, sample_blue, sample_red

ContentGenerator = Callable[[SceneContext], list[Overlay]]


def create_labels(context: SceneContext) -> list[Overlay]:
    """Create one to three opaque labels, often rotated as a stamp is."""
    rng, overlays = context.rng, []
    for _ in range(rng.randint(1, 3)):
        degrees = rng.choice((0, rng.uniform(-12, 12), rng.uniform(-35, 35)))
        size = context.min_size * rng.log_uniform(0.12, 0.45)
        layer = AffineLayer.from_center(context.sample_artwork(label=1), context.sample_position(0.1), size, degrees)
        overlays += add_blank_background(context, Overlay(layer, context.background_color, 1))
    return overlays


def create_address_block(context: SceneContext) -> list[Overlay]:
    """Create the artwork of an office stamp as printed text, which is horizontal and uniform."""
    rng, size = context.rng, context.min_size * context.rng.log_uniform(0.18, 0.5)
    pixels = context.sample_artwork(**{"address": 3, "registry stamp": 2})
    layer = AffineLayer.from_center(pixels, context.sample_position(0.12), size)
    color = rng.weighted_choice({rng.sample_gray(0, 110): 5, sample_blue(rng): 3, rng.sample_color(): 2})
    return add_blank_background(context, Overlay(layer, rng.sample_gray(200, 255) if context.is_dark else color, 1))


def create_lone_graphic(context: SceneContext) -> list[Overlay]:
    """Replace the page with one opaque icon or drawing."""
    pixels = randomize_grayscale(context.sample_artwork(picture=3, cutout=2), context)
    size = context.min_size * context.rng.uniform(0.5, 1.05)
    layer = AffineLayer.from_center(pixels, context.sample_position(0.45), size)
    return [backgrounds.create_blank_page(context), Overlay(layer, context.background_color, 1)]


def create_lone_emblem(context: SceneContext) -> list[Overlay]:
    """Replace the page with one printed emblem. Unlike a stamp, it is upright, centered, and uniform in color."""
    rng, size = context.rng, context.min_size * context.rng.uniform(0.75, 1)
    layer = AffineLayer.from_center(context.sample_artwork(seal=3, logo=1), context.sample_position(0.5), size)
    color = rng.choice((rng.sample_gray(0, 40), sample_blue(rng), rng.sample_color((0.5, 1), (0.2, 0.8))))
    return [backgrounds.create_blank_page(context), Overlay(layer, color, 1)]


def create_pasted_image(context: SceneContext) -> list[Overlay]:
    """Paste an opaque crop of another page, so that the detector cannot flag whatever is new on a known page."""
    rng = context.rng
    page = context.assets.sample_asset(rng.weighted_choice({"scan": 3, "document": 1}), rng)
    height, width = (max(1, round(length * rng.uniform(0.2, 0.6))) for length in page.shape[:2])
    top, left = rng.randint(0, page.shape[0] - height), rng.randint(0, page.shape[1] - width)
    crop = rotate_hue(np.ascontiguousarray(page[top : top + height, left : left + width]), rng)
    crop = cv2.cvtColor(crop, cv2.COLOR_GRAY2RGBA if crop.ndim == 2 else cv2.COLOR_RGB2RGBA)
    layer = AffineLayer.from_center(crop, context.sample_position(0.15), context.min_size * rng.log_uniform(0.2, 0.8))
    return add_blank_background(context, Overlay(layer, context.background_color, 1))


def create_content_under_stamp(stamp: Overlay, context: SceneContext) -> list[Overlay]:
    """Create what `stamp` overlaps in practice: blank paper, amounts and a signature, often in the stamp's hue."""
    if context.is_dark:
        return []
    rng, (height, width) = context.rng, stamp.layer.pixels.shape[:2]
    x, y, _ = stamp.layer.to_scene @ (width / 2, height / 2, 1)
    size = max(width, height) * float(np.hypot(*stamp.layer.to_scene[0, :2]))
    similar_color = mix_colors(stamp.color, rng.choice(((0, 0, 0), rng.sample_color())), rng.uniform(0, 0.4))

    def create_nearby_layer(pixels: np.ndarray, scale: float, degrees: float = 0) -> AffineLayer:
        return AffineLayer.from_center(pixels, (rng.gauss(x, size / 5), rng.gauss(y, size / 5)), size * scale, degrees)

    overlays = []
    if rng.bernoulli(0.55):
        blank_area = AffineLayer.from_rectangle(x - 0.9 * size, y - 0.6 * size, 1.8 * size, 1.2 * size)
        overlays.append(Overlay(blank_area, context.background_color, 1))
    if overlays and rng.bernoulli(0.65):
        black, gray = rng.sample_gray(0, 60), rng.sample_gray(80, 160)
        color = rng.weighted_choice({black: 2, gray: 3, similar_color: 3, sample_red(rng): 1, sample_blue(rng): 1})
        amounts = create_nearby_layer(context.sample_artwork(figures=3, paragraph=1), rng.uniform(0.9, 1.9))
        overlays += add_blank_background(context, Overlay(amounts, color, 1))
    if rng.bernoulli(0.5):
        color = rng.weighted_choice({rng.sample_gray(0, 70): 3, sample_blue(rng): 4, similar_color: 2})
        signature = create_nearby_layer(context.sample_artwork(pen=1), rng.uniform(0.6, 1.5), rng.gauss(0, 12))
        overlays.append(Overlay(signature, color, rng.uniform(0.7, 1), "multiply"))
    return overlays


# By whether the page is marked. Most real pages are plain, and a detector that sees only clutter misses obvious marks.
PLAIN_PAGE_PROBABILITIES = {True: 0.45, False: 0.15}
# (generator, probability on a marked page, probability on a clean page), in painting order.
GENERATOR_PROBABILITIES: list[tuple[ContentGenerator, float, float]] = [
    (backgrounds.create_blank_area, 0.05, 0.07),
    (hard_negatives.create_handwritten_page, 0.035, 0.03),
    (hard_negatives.create_slide, 0.035, 0.07),
    (hard_negatives.create_title, 0.06, 0.12),
    (hard_negatives.create_colored_text, 0.12, 0.2),
    (hard_negatives.create_line_drawing, 0.06, 0.08),
    (backgrounds.create_tinted_box, 0.11, 0.07),
    (backgrounds.create_gradients, 0.03, 0.02),
    (backgrounds.create_shading, 0.12, 0.16),
    (backgrounds.create_stripes, 0.09, 0.05),
    (backgrounds.create_panels, 0.15, 0.12),
    (hard_negatives.create_gallery, 0.08, 0.06),
    (create_pasted_image, 0.08, 0.12),
    (hard_negatives.create_photo, 0.13, 0.2),
    (hard_negatives.create_illustration, 0.12, 0.33),
    (hard_negatives.create_illustration, 0.03, 0.14),
    (hard_negatives.create_letterhead, 0.02, 0.08),
    (create_dials, 0.02, 0.05),
    (create_labels, 0.04, 0.09),
    (create_address_block, 0.05, 0.12),
    (create_lone_graphic, 0.005, 0.04),
    (create_lone_emblem, 0, 0.02),
    (hard_negatives.create_highlights, 0.08, 0.06),
    (hard_negatives.create_pen_strokes, 0.15, 0.15),
]


def sample_hard_negatives(context: SceneContext, is_marked: bool) -> list[Overlay]:
    """Sample the content overlays of a page from `GENERATOR_PROBABILITIES`."""
    if context.rng.bernoulli(PLAIN_PAGE_PROBABILITIES[is_marked]):
        return backgrounds.create_blank_area(context) if context.rng.bernoulli(0.25) else []
    generators = [
        generator
        for generator, marked_probability, clean_probability in GENERATOR_PROBABILITIES
        if context.rng.bernoulli(marked_probability if is_marked else clean_probability)
    ]
    return [overlay for generator in generators for overlay in generator(context)]
