"""Mark generators for rubber stamps and seals."""

from functools import lru_cache

import cv2
import numpy as np

from fewrnet.ml.random_source import RandomSource, mix_colors
from fewrnet.ml.synthesis.layers import AffineLayer
from fewrnet.ml.synthesis.overlay import BlendMode, Overlay, SceneContext, sample_blue, sample_red


def _apply_uneven_pressure(coverage: np.ndarray, rng: RandomSource, dropout_range: tuple[float, float]) -> np.ndarray:
    """Multiply `coverage` by coarse and fine noise."""
    numpy_rng = rng.create_numpy_rng()
    for cell_count in (rng.randint(3, 8), rng.randint(50, 220)):
        dropout = rng.uniform(*dropout_range) * numpy_rng.random((cell_count, cell_count)) ** 1.5
        pressure = np.clip(300 * (1 - dropout), 0, 255).astype(np.uint8)
        coverage = cv2.multiply(coverage, cv2.resize(pressure, coverage.shape[::-1]), scale=1 / 255)
    return coverage


def _create_stamp_overlay(
    context: SceneContext, center: tuple[float, float], size: float, boxed_stamp_weight: float
) -> Overlay:
    """Create a rubber stamp impression with ink spread and uneven pressure."""
    rng = context.rng
    pixels = context.sample_artwork(seal=3, stamp=boxed_stamp_weight, lettering=boxed_stamp_weight / 4)
    degrees = rng.uniform(-180, 180) if rng.bernoulli(0.15) else rng.gauss(0, rng.choice((3, 14, 20)))
    if rng.bernoulli(0.3) and pixels.shape[0] == pixels.shape[1]:
        pixels = cv2.remap(pixels, _compute_radial_warp(len(pixels), rng.choice((0.6, 0.72))), None, cv2.INTER_LINEAR)
    if rng.bernoulli(0.4):
        pixels = cv2.dilate(pixels, np.ones((rng.randint(2, 6),) * 2, np.uint8))
    if rng.bernoulli(0.2):  # Wet ink bleeds into the paper.
        pixels = cv2.blur(pixels, (rng.randint(3, 8),) * 2)
    if rng.bernoulli(0.8):
        pixels = _apply_uneven_pressure(pixels, rng, dropout_range=(0, 0.9))
    if rng.bernoulli(0.3):
        pixels = _roughen_edges(pixels, rng)
    color = rng.weighted_choice(
        {
            sample_red(rng): 5,
            sample_blue(rng): 3,
            rng.sample_color((0.3, 0.7), (0.35, 0.7), (0.8, 1)): 0.7,
            rng.sample_gray(10, 130): 3,
            rng.sample_color(): 0.3,
        }
    )
    if rng.bernoulli(0.2):  # Age and scanning desaturate the ink.
        color = mix_colors(color, rng.sample_gray(70, 170), rng.uniform(0.3, 0.8))
    blend: BlendMode = "over" if context.is_dark or rng.bernoulli(0.2) else "multiply"
    opacity = min(1, rng.uniform(0.3, 1.25)) if blend == "multiply" else rng.uniform(0.5, 1)
    return Overlay(AffineLayer.from_center(pixels, center, size, degrees), color, opacity, blend, is_stamp=True)


@lru_cache(maxsize=4)
def _compute_radial_warp(size: int, power: float) -> np.ndarray:
    """Compute a `cv2.remap` map that makes a seal's border letters tall and narrow."""
    offsets = np.stack(np.meshgrid(*[np.linspace(-1, 1, size, dtype=np.float32)] * 2), 2)
    radii = np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-6
    return np.asarray((offsets * radii ** (power - 1) + 1) * (size - 1) / 2, np.float32)


def _roughen_edges(pixels: np.ndarray, rng: RandomSource) -> np.ndarray:
    """Threshold the coverage against noise, which gives the rough edges and holes of thick ink."""
    cells = rng.randint(70, 260)
    noise = cv2.resize(rng.create_numpy_rng().random((cells, cells), np.float32), pixels.shape[::-1])
    modulated = cv2.blur(pixels, (rng.randint(3, 9),) * 2) * (0.3 + noise)
    return np.asarray(np.clip((modulated - rng.uniform(50, 110)) * rng.uniform(4, 12), 0, 255), np.uint8)


def create_stamps(context: SceneContext) -> list[Overlay]:
    """Create one to three stamps."""
    rng = context.rng
    sizes = [context.min_size * rng.log_uniform(0.09, 0.45) for _ in range(rng.weighted_choice({1: 5, 2: 3, 3: 2}))]
    return [
        _create_stamp_overlay(context, context.sample_position(0.05), size, boxed_stamp_weight=2.5) for size in sizes
    ]


def create_close_stamp(context: SceneContext) -> list[Overlay]:
    """Create one stamp that fills the scene."""
    return [
        _create_stamp_overlay(
            context,
            context.sample_position(0.46),
            context.min_size * context.rng.triangular(0.6, 1.4, 1.1),
            boxed_stamp_weight=0.5,
        )
    ]


def _create_address_stamp(context: SceneContext) -> Overlay:
    rng = context.rng
    coverage = cv2.dilate(context.sample_artwork(address=1), np.ones((rng.randint(1, 4),) * 2, np.uint8))
    coverage = _apply_uneven_pressure(coverage, rng, dropout_range=(0.3, 0.85))
    purple = rng.sample_color((0.3, 0.8), (0.4, 0.8), (0.72, 0.85))
    color = rng.weighted_choice({sample_blue(rng): 5, rng.sample_gray(10, 90): 2.5, purple: 1.2, sample_red(rng): 1})
    degrees = rng.choice((-1, 1)) * (rng.uniform(0.8, 6) if rng.bernoulli(0.7) else rng.uniform(6, 35))
    size = context.min_size * rng.log_uniform(0.18, 0.5)
    layer = AffineLayer.from_center(coverage, context.sample_position(0.14), size, degrees)
    return Overlay(layer, color, rng.uniform(0.55, 1), "over" if context.is_dark else "multiply", is_stamp=True)


def create_address_stamps(context: SceneContext) -> list[Overlay]:
    """Create one or two company stamps. Uneven ink and a slight rotation distinguish them from a printed address."""
    return [_create_address_stamp(context) for _ in range(context.rng.weighted_choice({1: 3, 2: 1}))]
