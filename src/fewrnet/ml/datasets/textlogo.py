"""The TextLogo protocol (section 3.1): a crop of a page, with one mark blended over it by equation 8."""

import math
from typing import NamedTuple

import numpy as np

from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.datasets.pairs import Pair
from fewrnet.ml.random_source import Color, RandomSource
from fewrnet.ml.synthesis.composition import select_detailed_center
from fewrnet.ml.synthesis.degradation import Degradation
from fewrnet.ml.synthesis.layers import AffineLayer, Viewport, create_scaling, create_translation
from fewrnet.ml.synthesis.overlay import Overlay, SceneContext, sample_red
from fewrnet.ml.synthesis.scene import Scene

WHITE = 255, 255, 255
DEFAULT_SIZE_PX = 512
MIN_SCENE_SIZE_PX = 256
OPACITY_RANGE = 0.2, 0.8
DEGRADATION_PROBABILITY = 0.25
STYLE_CATEGORIES = "logo", "lettering", "seal", "logo", "lettering", "stamp", "logo", "seal"


class MarkStyle(NamedTuple):
    """The artwork and color of a mark."""

    artwork: np.ndarray
    color: Color  # Applies only to artwork that is a coverage image.


def sample_style(assets: AssetStore, category: str, rng: RandomSource) -> MarkStyle:
    """Sample a style whose artwork is of `category`."""
    color = (
        sample_red(rng)
        if category == "seal" and rng.bernoulli(0.7)
        else SceneContext(1, 1, WHITE, assets, rng).sample_mark_color()
    )
    return MarkStyle(assets.sample_asset(category, rng), color)


def create_pair(assets: AssetStore, category: str, style: MarkStyle, size: int, rng: RandomSource) -> Pair:
    """Blend `style` over a random page of `category`, and return a square pair of `size` pixels."""
    scene_size = max(size, MIN_SCENE_SIZE_PX)
    page, context = assets.sample_asset(category, rng), SceneContext(scene_size, scene_size, WHITE, assets, rng)
    page = np.ascontiguousarray(page[..., :3]) if page.ndim == 3 else page
    crop_fraction = (
        rng.uniform(0.6, 1)
        if category == "photo"
        else min(1, rng.uniform(0.35, 0.7) * math.sqrt(scene_size / DEFAULT_SIZE_PX))
    )
    scale = scene_size / (crop_fraction * min(page.shape[:2]))
    x, y = select_detailed_center(page, context, scale)
    page_layer = AffineLayer(
        page,
        create_translation(scene_size / 2, scene_size / 2) @ create_scaling(scale) @ create_translation(-x, -y),
        border_color=WHITE,
    )
    degradation = (
        Degradation.from_scanner(rng, scene_size)
        if category != "photo" and rng.bernoulli(DEGRADATION_PROBABILITY)
        else Degradation()
    )
    layer = AffineLayer.from_center(
        style.artwork, context.sample_position(0.3), scene_size * rng.uniform(0.35, 0.85), rng.uniform(-60, 60)
    )
    scene = Scene(
        context,
        1,
        page_layer,
        degradation,
        [Overlay(layer, style.color, rng.uniform(*OPACITY_RANGE))],
        export_degradation=Degradation(),
    )
    rendering = scene.render(_sample_viewport(layer, scene_size, size, rng), is_native=True)
    clean, opacity = _quantize_image(rendering.clean), _quantize_image(1 - rendering.gain)
    watermark = _quantize_image(rendering.offset / np.maximum(1 - rendering.gain, 1e-6)) * (opacity > 0)
    # Blend again from the quantized values, so that the stored pair satisfies equation 8 exactly.
    marked = np.rint(clean + opacity / 255 * (watermark.astype(np.float32) - clean)).astype(np.uint8)
    return Pair(marked, clean, (opacity[..., 0] > 0).astype(np.uint8) * 255, opacity[..., 0].copy(), watermark)


def _sample_viewport(layer: AffineLayer, scene_size: int, size: int, rng: RandomSource) -> Viewport:
    """Crop around a point of the mark, because downscaling would make the text and the mark illegible."""
    coverage = layer.render(Viewport(0, 0, 32 / scene_size, 32))[-1].ravel()
    cell = rng.choices(range(coverage.size), (coverage + 1e-6).tolist())[0]
    top, left = (
        min(max(round((cell_index + 0.5) * scene_size / 32 - size / 2), 0), scene_size - size)
        for cell_index in divmod(cell, 32)
    )
    return Viewport(left, top, 1, size)


def _quantize_image(planar_image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.rint(255 * planar_image.clip(0, 1)).astype(np.uint8).transpose(1, 2, 0))
