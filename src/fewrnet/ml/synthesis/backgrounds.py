"""Colored backgrounds behind text. Removing a mark from one must restore that color, not the page color."""

from dataclasses import replace

import numpy as np

from fewrnet.ml.synthesis.layers import SOLID_COVERAGE, AffineLayer
from fewrnet.ml.synthesis.overlay import Overlay, SceneContext


def sample_strip(
    context: SceneContext, min_height_fraction: float, max_height_fraction: float, pixels: np.ndarray = SOLID_COVERAGE
) -> AffineLayer:
    """Sample a rectangle that spans the page or one column, filled with `pixels`."""
    rng = context.rng
    width, height = (
        context.width * rng.choice((1.1, rng.uniform(0.3, 0.9))),
        context.height * rng.log_uniform(min_height_fraction, max_height_fraction),
    )
    left, top = rng.uniform(0, context.width - width), rng.uniform(0, context.height - height)
    return AffineLayer.from_rectangle(left, top, width, height, pixels)


def create_blank_band(context: SceneContext, top: float = 0, height: float = 1) -> Overlay:
    """Create a full-width band of background color. `top` and `height` are fractions of the page height."""
    return Overlay(
        AffineLayer.from_rectangle(-20, top * context.height, context.width + 40, height * context.height),
        context.background_color,
        1,
    )


def create_blank_page(context: SceneContext) -> Overlay:
    """Cover the whole page with the background color."""
    return create_blank_band(context, -0.1, 1.2)


def create_blank_area(context: SceneContext) -> list[Overlay]:
    """Cover most of the page with the background color, as on a title page or around a figure."""
    return [create_blank_band(context, context.rng.uniform(-0.05, 0.35), context.rng.uniform(0.6, 1.2))]


def _create_gradient(context: SceneContext, start_level: int) -> np.ndarray:
    gradient = np.tile(np.linspace(start_level, 255, 400).astype(np.uint8), (400, 1))
    return np.ascontiguousarray(np.rot90(gradient, context.rng.randrange(4)))


def create_shading(context: SceneContext) -> list[Overlay]:
    """Create solid or gradient bands and boxes."""
    rng = context.rng
    gradient, color = (
        _create_gradient(context, rng.choice((0, 255, 255))),
        rng.choice((rng.sample_color(), rng.sample_gray(60, 160))),
    )
    return [
        Overlay(sample_strip(context, 0.03, 0.9 / count, gradient), color, rng.log_uniform(0.12, 0.85), "multiply")
        for count in range(1, rng.randint(2, 4))
    ]


def create_tinted_box(context: SceneContext) -> list[Overlay]:
    """Create a large pale box, such as a magazine's sidebar."""
    rng = context.rng
    return [
        Overlay(
            sample_strip(context, 0.3, 0.8),
            rng.sample_color((0.2, 1), (0.35, 1)),
            rng.log_uniform(0.08, 0.45),
            "multiply",
        )
    ]


def create_gradients(context: SceneContext) -> list[Overlay]:
    """Create the large gradients of a slide template."""
    rng = context.rng
    colors = [rng.choice((rng.sample_color(), rng.sample_gray(40, 140))) for _ in range(rng.randint(1, 3))]
    return [
        Overlay(
            sample_strip(context, 0.2, 1.1, _create_gradient(context, rng.choice((0, 0, 120)))),
            color,
            rng.uniform(0.2, 0.7),
            "multiply",
        )
        for color in colors
    ]


def create_stripes(context: SceneContext) -> list[Overlay]:
    """Create the shaded rows or columns of a table."""
    rng = context.rng
    rows = np.arange(600) * rng.log_uniform(3, 22) / 600 % 1 < rng.choice((0.5, 0.5, 0.92))
    pixels = np.tile(255 * rows.astype(np.uint8)[:, None], (1, 600))
    pixels = np.ascontiguousarray(pixels.T) if rng.bernoulli(0.2) else pixels
    color = rng.choice((rng.sample_color(), rng.sample_gray(0, 60)))
    return [Overlay(sample_strip(context, 0.35, 1, pixels), color, rng.log_uniform(0.05, 0.35), "multiply")]


def create_panels(context: SceneContext) -> list[Overlay]:
    """Create solid boxes and shapes with their own text, which is often white."""
    rng, overlays = context.rng, []
    for _ in range(rng.randint(1, 3)):
        center, size, color = (
            context.sample_position(0.2),
            context.min_size * rng.uniform(0.3, 0.85),
            rng.sample_color((0.15, 1), (0.35, 1)),
        )
        shape = (
            SOLID_COVERAGE[: rng.randint(16, 64)]
            if rng.bernoulli(0.6)
            else context.sample_artwork(picture=1, cutout=1)[..., -1].copy()
        )
        panel = Overlay(AffineLayer.from_center(shape, center, size), color, 1)
        text_color = (255, 255, 255) if sum(color) < 520 and rng.bernoulli(0.8) else rng.sample_gray(0, 50)
        text_layer = AffineLayer.from_center(
            context.sample_artwork(paragraph=3, lettering=1), center, size * rng.uniform(0.3, 0.6)
        )
        overlays += [panel, *[replace(panel, layer=text_layer, color=text_color)] * rng.bernoulli(0.7)]
    return overlays
