"""Mark generators. Each samples the artwork, position, color and blend mode of one type of mark."""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from fewrnet.ml.random_source import mix_colors
from fewrnet.ml.synthesis.layers import AffineLayer
from fewrnet.ml.synthesis.overlay import BlendMode, Overlay, SceneContext, sample_blue, sample_red
from fewrnet.ml.synthesis.stamps import create_address_stamps, create_close_stamp, create_stamps


def _create_translucent_overlay(
    context: SceneContext, layer: AffineLayer, min_contrast: float, max_contrast: float
) -> Overlay:
    """Create an overlay whose contrast with the background is in about the given range."""
    color = context.sample_mark_color()
    contrast = max(color) / 255 if context.is_dark else 1 - min(color) / 255
    opacity = min(0.85, context.rng.log_uniform(min_contrast, max_contrast) / max(contrast, 0.3))
    # A pale color at high opacity looks the same on the background, but fades the text more.
    if opacity < 0.5 and context.rng.bernoulli(0.14):
        high_opacity = context.rng.uniform(opacity, 0.75)
        return Overlay(layer, mix_colors(context.background_color, color, opacity / high_opacity), high_opacity)
    return Overlay(layer, color, opacity, context.sample_blend_mode(0.6))


def _add_text_effect(mark: Overlay, context: SceneContext) -> Overlay:
    """Randomly add an outline, a drop shadow or a speckled fill, as word processors do."""
    rng, coverage = context.rng, mark.layer.pixels
    if coverage.ndim == 3 or rng.bernoulli(0.86):
        return mark
    fill, radius = np.full((1, 1, 3), mark.color, np.uint8), rng.randint(2, 9)
    edge_color = rng.choice(
        (rng.sample_gray(60, 200), mix_colors(mark.color, (0, 0, 0), 0.5), context.sample_mark_color())
    )
    match rng.choice(("outline", "shadow", "speckle")):
        case "outline":
            effect_coverage = cv2.dilate(coverage, np.ones((radius + 1,) * 2, np.uint8))
        case "shadow":
            effect_coverage = cv2.blur(np.roll(coverage, (radius, radius), (0, 1)), (rng.randint(1, 7),) * 2)
        case _:
            cells = *(1 + length // (radius + 2) for length in coverage.shape), 3
            effect_coverage, fill = (
                coverage,
                np.clip(rng.create_numpy_rng().normal(fill, 80, cells), 0, 255).astype(np.uint8),
            )
    edge_coverage = cv2.subtract(effect_coverage, coverage)
    color = cv2.multiply(cv2.merge([coverage] * 3), cv2.resize(fill, coverage.shape[::-1]), scale=1 / 255)
    color = cv2.add(color, cv2.merge([cv2.convertScaleAbs(edge_coverage, alpha=level / 255) for level in edge_color]))
    return replace(
        mark,
        layer=AffineLayer(np.dstack([color, cv2.add(coverage, edge_coverage)]), mark.layer.to_scene, mark.layer.tiled),
    )


def _fill_holes_with_white(pixels: np.ndarray) -> np.ndarray:
    """Fill enclosed transparent areas with white, which in many logos fades the text below."""
    alpha = pixels[..., 3]
    contours, _ = cv2.findContours((alpha > 250).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    missing_alpha = cv2.subtract(
        cv2.drawContours(np.zeros(alpha.shape, np.uint8), contours, -1, 255, cv2.FILLED), alpha
    )
    return cv2.add(pixels, cv2.merge([missing_alpha] * 4))


def create_free_mark(context: SceneContext) -> list[Overlay]:
    """Create any artwork at any position and angle, as in the paper's TextLogo dataset."""
    rng, pixels = context.rng, context.sample_artwork(logo=6, lettering=3.2, seal=1.5, stamp=0.6)
    pixels = _fill_holes_with_white(pixels) if pixels.ndim == 3 and rng.bernoulli(0.35) else pixels
    size = context.min_size * rng.uniform(0.22, 0.92)
    layer = AffineLayer.from_center(
        pixels, context.sample_position(0.25), size, rng.uniform(-65, 65) if rng.bernoulli(0.8) else 0
    )
    opacity = rng.uniform(0.55 if rng.bernoulli(0.3) else 0.15, 0.85)  # Oversample strong marks, which are hardest.
    color = rng.sample_color((0.3, 1), (0.3, 1)) if rng.bernoulli(0.3) else context.sample_mark_color()
    return [Overlay(layer, color, opacity, context.sample_blend_mode(0.9))]


def _create_text_line(context: SceneContext) -> np.ndarray:
    parts = [context.sample_artwork(lettering=1) for _ in range(context.rng.randint(2, 4))]
    parts = [
        cv2.resize(part, (max(1, 80 * part.shape[1] // len(part)), 80), interpolation=cv2.INTER_AREA) for part in parts
    ]
    return np.hstack([np.pad(part, ((0, 0), (0, 30))) for part in parts])


def create_small_print(context: SceneContext) -> list[Overlay]:
    """Create a slanted line or paragraph of small text. A line may repeat in the margins."""
    rng, is_line = context.rng, context.rng.bernoulli(0.55)
    pixels = _create_text_line(context) if is_line else context.sample_artwork(paragraph=1)
    size = context.min_size * (rng.uniform(0.6, 1.3) if is_line else rng.uniform(0.3, 0.85))
    degrees = rng.uniform(25, 60) * rng.choice((1, 1, 1, -1))
    mark = _add_text_effect(
        _create_translucent_overlay(
            context, AffineLayer.from_center(pixels, context.sample_position(0.4), size, degrees), 0.15, 0.75
        ),
        context,
    )
    return [mark, *_repeat_in_margins(mark, context, size, degrees, rng.choice((0, 0, 1, 2)) * is_line)]


def _repeat_in_margins(mark: Overlay, context: SceneContext, size: float, degrees: float, count: int) -> list[Overlay]:
    """Create `count` copies of `mark`, mostly in the margins, where they resemble a running title."""
    rng = context.rng
    footer_center, margin_center = (
        (context.width / 2, context.height * 0.93),
        (context.width * rng.choice((0.07, 0.93)), context.height / 2),
    )
    placements = rng.sample(((footer_center, 0), (margin_center, 90), (context.sample_position(0.25), degrees)), count)
    return [
        replace(mark, layer=AffineLayer.from_center(mark.layer.pixels, center, min(size, context.min_size), angle))
        for center, angle in placements
    ]


def create_diagonal_lettering(context: SceneContext) -> list[Overlay]:
    """Create large text across the page center, usually slanted."""
    rng = context.rng
    degrees = rng.weighted_choice({45: 4, rng.uniform(20, 65): 5, -rng.uniform(20, 60): 1.3, 0: 1, 90: 0.2})
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    max_length = min(context.width / max(cos, 0.01), context.height / max(sin, 0.01))
    layer = AffineLayer.from_center(
        context.sample_artwork(lettering=12, stamp=1),
        context.sample_position(0.42),
        max_length * rng.uniform(0.4, 1.05),
        degrees,
    )
    if cos * sin > 0.1 and rng.bernoulli(0.14):
        return [
            _add_text_effect(
                Overlay(
                    layer, rng.choice((sample_red(rng), context.sample_mark_color())), 1, context.sample_blend_mode(0.5)
                ),
                context,
            )
        ]
    if cos * sin > 0.1 and not context.is_dark and rng.bernoulli(0.08):
        return [Overlay(layer, rng.sample_gray(170, 232), rng.uniform(0.6, 1))]
    mark = _add_text_effect(_create_translucent_overlay(context, layer, 0.05, 0.7), context)
    return [
        mark,
        *_repeat_in_margins(mark, context, context.min_size * rng.uniform(0.3, 0.8), degrees, 2 * rng.bernoulli(0.08)),
    ]


def create_tiled_mark(context: SceneContext) -> list[Overlay]:
    """Create artwork that repeats over the whole page."""
    return [
        _create_translucent_overlay(
            context,
            _create_tiled_layer(context, context.sample_artwork(lettering=7, logo=1.5, seal=1, stamp=0.5)),
            0.07,
            0.55,
        )
    ]


def _create_tiled_layer(context: SceneContext, pixels: np.ndarray) -> AffineLayer:
    rng = context.rng
    size, row_count = context.min_size * rng.log_uniform(0.085, 0.45), rng.choice((1, 2))
    if size < 100:
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    height, width = pixels.shape[:2]
    gap_x, gap_y = round(width * rng.log_uniform(0.1, 1.5)), round(max(height, width / 3) * rng.log_uniform(0.3, 3))
    cell = cv2.copyMakeBorder(pixels, 0, gap_y, 0, gap_x, cv2.BORDER_CONSTANT)
    if row_count == 2:
        cell = np.concatenate([cell, np.roll(cell, cell.shape[1] // 2, 1)])
    degrees = rng.weighted_choice({rng.uniform(15, 50): 7, -rng.uniform(15, 50): 2, 0: 1})
    layer = AffineLayer.from_center(
        cell, context.sample_position(0), size * max(cell.shape[:2]) / max(width, height), degrees
    )
    return replace(layer, tiled=True)


def create_pale_logo(context: SceneContext) -> list[Overlay]:
    """Create a large logo or seal with low opacity near the page center."""
    rng = context.rng
    size = context.min_size * rng.uniform(0.45, 1.6 if rng.bernoulli(0.2) else 1)
    layer = AffineLayer.from_center(
        context.sample_artwork(logo=4, seal=1),
        context.sample_position(0.42),
        size,
        rng.choice((0, 0, 0, rng.uniform(-45, 45))),
    )
    return [Overlay(layer, context.sample_mark_color(), rng.log_uniform(0.07, 0.35), context.sample_blend_mode(0.45))]


def create_saturated_logo(context: SceneContext) -> list[Overlay]:
    """Create a large emblem in full-strength ink, which multiplies with the text."""
    rng, pixels = context.rng, context.sample_artwork(logo=3, seal=1.5)
    pixels = _extract_coverage(pixels) if rng.bernoulli(0.6) else pixels
    color = rng.weighted_choice({sample_red(rng): 4, sample_blue(rng): 1, rng.sample_color((0.5, 1), (0.7, 1)): 3})
    size, degrees = context.min_size * rng.uniform(0.4, 0.9), rng.choice((0, 0, rng.gauss(0, 20)))
    blend: BlendMode = "over" if context.is_dark else "multiply" if rng.bernoulli(2 / 3) else "under"
    layer = AffineLayer.from_center(pixels, context.sample_position(0.4), size, degrees)
    return [Overlay(layer, color, rng.uniform(0.5, 1), blend)]


def create_white_mark(context: SceneContext) -> list[Overlay]:
    """Create light lettering or a light logo, single or tiled, as on preview photos and video."""
    rng, coverage = context.rng, _extract_coverage(context.sample_artwork(lettering=3, logo=1))
    if rng.bernoulli(0.35):
        layer = _create_tiled_layer(context, coverage)
    else:
        size, degrees = context.min_size * rng.log_uniform(0.2, 0.9), rng.choice((0, 0, rng.uniform(-50, 50)))
        layer = AffineLayer.from_center(coverage, context.sample_position(0.2), size, degrees)
    return [Overlay(layer, rng.sample_gray(215, 255), rng.uniform(0.25, 0.7))]


def _extract_coverage(artwork: np.ndarray) -> np.ndarray:
    return artwork if artwork.ndim == 2 else np.ascontiguousarray(artwork[..., 3])


def create_close_logo(context: SceneContext) -> list[Overlay]:
    """Create a logo that is larger than the scene, as in a crop of a page-sized logo."""
    rng, logo = context.rng, context.sample_artwork(logo=3, seal=1)
    layer = AffineLayer.from_center(
        logo, context.sample_position(0.1), max(context.width, context.height) * rng.uniform(1.1, 2.6)
    )
    return [Overlay(layer, rng.sample_color(value=(0.7, 1)), rng.uniform(0.12, 0.35), context.sample_blend_mode(0.2))]


def create_corner_lettering(context: SceneContext) -> list[Overlay]:
    """Create slanted text in a corner of the page."""
    rng = context.rng
    center = context.width * rng.choice((0.18, 0.82)), context.height * rng.choice((0.1, 0.9))
    layer = AffineLayer.from_center(
        context.sample_artwork(lettering=1), center, context.min_size * rng.uniform(0.2, 0.4), rng.choice((45, -45, 30))
    )
    return [_create_translucent_overlay(context, layer, 0.15, 0.6)]


def create_level_lettering(context: SceneContext) -> list[Overlay]:
    """Create horizontal text, such as a web address, that only its translucency distinguishes from a heading."""
    rng, size = context.rng, context.min_size * context.rng.uniform(0.3, 0.8)
    center = context.width * rng.uniform(0.3, 0.7), context.height * rng.uniform(0.12, 0.88)
    layer = AffineLayer.from_center(context.sample_artwork(lettering=1), center, size)
    return [_add_text_effect(_create_translucent_overlay(context, layer, 0.12, 0.55), context)]


def create_user_mark(context: SceneContext) -> list[Overlay]:
    """Create a user's mark in its own colors, with random placement, opacity and blend mode."""
    rng, pixels = context.rng, context.assets.sample_asset("own marks", context.rng)
    degrees = rng.weighted_choice({0: 5, rng.gauss(0, 10): 2, rng.uniform(-65, 65): 3})
    layer = AffineLayer.from_center(
        pixels, context.sample_position(rng.choice((0.1, 0.35))), context.min_size * rng.log_uniform(0.18, 1), degrees
    )
    layer = _create_tiled_layer(context, pixels) if rng.bernoulli(0.12) else layer
    return [Overlay(layer, (0, 0, 0), rng.uniform(0.15, 0.9), context.sample_blend_mode(0.6))]


MarkGenerator = Callable[[SceneContext], list[Overlay]]
MARK_GENERATOR_WEIGHTS: dict[MarkGenerator, float] = {
    create_free_mark: 18,
    create_diagonal_lettering: 14,
    create_small_print: 7,
    create_tiled_mark: 14,
    create_pale_logo: 10,
    create_saturated_logo: 6,
    create_close_logo: 6,
    create_stamps: 28,
    create_address_stamps: 10,
    create_close_stamp: 6,
    create_corner_lettering: 1,
    create_level_lettering: 2,
}
STAMP_GENERATOR_WEIGHTS: dict[MarkGenerator, float] = {  # The detector also classifies some logos as stamps.
    create_stamps: 10,
    create_address_stamps: 4,
    create_close_stamp: 2.5,
    create_free_mark: 1,
    create_saturated_logo: 0.4,
}
