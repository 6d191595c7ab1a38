"""Artwork with a color, an opacity and a blend mode. Marks and hard negatives are both overlays."""

import math
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.random_source import Color, RandomSource
from fewrnet.ml.synthesis.layers import AffineLayer, Viewport

BlendMode = Literal["over", "multiply", "under", "screen"]
MIN_OPAQUE_OPACITY = 0.95
MAX_DARK_CHANNEL_SUM = 330  # Of the background's 8-bit red, green and blue levels.
MIN_MULTIPLY_CHANNEL_SUM = 170  # A multiplied mark is invisible on a darker background.
CATEGORY_VARIANTS: dict[str, dict[str, float]] = {  # The weighted asset categories that stand for a kind of artwork.
    "lettering": {"lettering": 2, "distorted lettering": 1},
    "seal": {"seal": 2, "ornate seal": 1},
    "stamp": {"stamp": 5, "registry stamp": 5, "triangular stamp": 0.5},
    "pen": {"pen": 2, "signature": 3},
}


@dataclass
class Overlay:
    """A layer that is blended onto a page. The mode `over` is the normal blend, and `under` is behind the text."""

    layer: AffineLayer
    color: Color  # Applies only to artwork that is a coverage image.
    opacity: float
    blend: BlendMode = "over"
    is_stamp: bool = False

    @property
    def is_opaque(self) -> bool:
        """Whether the overlay hides the content below it."""
        return self.blend == "over" and self.opacity >= MIN_OPAQUE_OPACITY

    def render(self, viewport: Viewport) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Render the overlay as a per-pixel linear function: marked = gain * clean + offset.

        Returns:
            The coverage, gain and offset, as float32 arrays that broadcast to (3, viewport.size, viewport.size).
        """
        planar_image = self.layer.render(viewport)
        coverage = planar_image[-1:]
        if len(planar_image) == 1:
            if (magnification := self.layer.compute_magnification(viewport)) > 1.2 and not self.is_stamp:
                # Vector text has sharp edges at any magnification.
                coverage = np.clip((coverage - 0.5) * magnification + 0.5, 0, 1)
            color = coverage * (np.array(self.color, np.float32).reshape(3, 1, 1) * (self.opacity / 255))
        else:
            color = np.minimum(planar_image[:3], coverage) * self.opacity
        if self.blend == "screen":
            return coverage, 1 - color, color
        gain = 1 - self.opacity * coverage
        return (coverage, gain, color) if self.blend == "over" else (coverage, gain + color, np.zeros_like(gain))


@dataclass(frozen=True)
class SceneContext:
    """The page properties, assets and random source that an overlay generator uses."""

    width: float
    height: float
    background_color: Color
    assets: AssetStore
    rng: RandomSource
    has_dark_text: bool = False  # True for a dim scan, whose background is dark but whose text is darker.

    @property
    def is_dark(self) -> bool:
        """Whether the page has light text on a dark background."""
        return sum(self.background_color) < MAX_DARK_CHANNEL_SUM and not self.has_dark_text

    @property
    def min_size(self) -> float:
        """The smaller of the width and the height."""
        return min(self.width, self.height)

    def sample_position(self, margin: float) -> tuple[float, float]:
        """Sample a point that is at least `margin` times the width and height from the edges."""
        return self.width * self.rng.uniform(margin, 1 - margin), self.height * self.rng.uniform(margin, 1 - margin)

    def sample_artwork(self, **category_weights: float) -> np.ndarray:
        """Sample an asset from the weighted categories, with a random hue rotation."""
        category = self.rng.weighted_choice(category_weights)
        if category in CATEGORY_VARIANTS:
            category = self.rng.weighted_choice(CATEGORY_VARIANTS[category])
        return rotate_hue(self.assets.sample_asset(category, self.rng), self.rng)

    def sample_mark_color(self) -> Color:
        """Sample a gray, red, blue or arbitrary color."""
        rng = self.rng
        gray = rng.sample_gray(130, 255) if self.is_dark else rng.sample_gray(0, 160)
        return rng.weighted_choice(
            {gray: 3.5, sample_red(rng): 2, sample_blue(rng): 1.5, rng.sample_color((0.3, 1), (0.3, 1)): 3}
        )

    def sample_blend_mode(self, normal_probability: float) -> BlendMode:
        """Sample a blend mode, which is `over` with `normal_probability`, and on most dark pages."""
        if self.is_dark:
            can_multiply = sum(self.background_color) > MIN_MULTIPLY_CHANNEL_SUM
            return "multiply" if can_multiply and self.rng.bernoulli(0.15) else "over"
        weights: dict[BlendMode, float] = {
            "over": normal_probability,
            "multiply": (1 - normal_probability) / 2,
            "under": (1 - normal_probability) / 2,
        }
        return self.rng.weighted_choice(weights)


def sample_red(rng: RandomSource) -> Color:
    """Sample a red that is typical of stamp ink."""
    return rng.sample_color((0.6, 1), (0.65, 1), (-0.045, 0.04))


def sample_blue(rng: RandomSource) -> Color:
    """Sample a blue that is typical of stamp and pen ink."""
    return rng.sample_color((0.45, 1), (0.4, 0.95), (0.56, 0.76))


def rotate_hue(pixels: np.ndarray, rng: RandomSource) -> np.ndarray:
    """Randomly rotate the hues of `pixels`, so that the network cannot memorize an asset's colors."""
    if pixels.ndim == 2 or rng.bernoulli(0.4):
        return pixels
    rotation = cv2.Rodrigues(np.full(3, rng.uniform(0, math.tau) / math.sqrt(3)))[0]
    matrix = np.eye(pixels.shape[2])
    matrix[:3, :3] = 1 / 3 + (rotation - 1 / 3) * rng.uniform(0.6, 1.2)
    return cv2.transform(pixels, matrix)
