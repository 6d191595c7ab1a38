"""A seeded random number generator with the distributions that data synthesis uses."""

import colorsys
import math
import random
from collections.abc import Mapping

import numpy as np

Color = tuple[int, int, int]


class RandomSource(random.Random):
    """A `random.Random` with extra distributions. The order of draws determines every seeded sample."""

    def bernoulli(self, probability: float) -> bool:
        """Return True with the given probability."""
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        """Sample from [low, high], uniformly in the logarithm."""
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def weighted_choice[T](self, weights: Mapping[T, float]) -> T:
        """Sample a key of `weights` with a probability proportional to its value."""
        return self.choices(list(weights), list(weights.values()))[0]

    def create_numpy_rng(self) -> np.random.Generator:
        """Create a NumPy generator that is seeded from this generator."""
        return np.random.default_rng(self.getrandbits(64))

    def sample_gray(self, low: int, high: int) -> Color:
        """Sample a gray whose 8-bit level is in [low, high]."""
        level = self.randint(low, high)
        return level, level, level

    def sample_color(
        self,
        saturation: tuple[float, float] = (0.5, 1),
        value: tuple[float, float] = (0.4, 1),
        hue: tuple[float, float] = (0, 1),
    ) -> Color:
        """Sample an 8-bit RGB color uniformly from HSV ranges.

        Args:
            saturation: The (min, max) saturation, in [0, 1].
            value: The (min, max) brightness, in [0, 1].
            hue: The (min, max) hue in turns. It wraps around, so a range can include red.
        """
        red, green, blue = colorsys.hsv_to_rgb(self.uniform(*hue) % 1, self.uniform(*saturation), self.uniform(*value))
        return round(255 * red), round(255 * green), round(255 * blue)


def mix_colors(start: Color, end: Color, fraction: float) -> Color:
    """Interpolate linearly from `start` (`fraction` 0) to `end` (`fraction` 1)."""
    red, green, blue = (
        round(start_level + (end_level - start_level) * fraction)
        for start_level, end_level in zip(start, end, strict=True)
    )
    return red, green, blue
