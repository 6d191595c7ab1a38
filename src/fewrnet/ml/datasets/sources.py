"""Sources of training samples: synthetic scenes, stored datasets, and mixtures of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.datasets import pairs, textlogo
from fewrnet.ml.datasets.pairs import Pair, PairScene, Record
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis import marks
from fewrnet.ml.synthesis.composition import compose_scene
from fewrnet.ml.synthesis.scene import Scene
from fewrnet.removal.resampling import MAX_RESOLUTION_SCALE


class SampleSource(Protocol):
    """A distribution of training examples."""

    def sample_scene(self, rng: RandomSource, area: float, min_size: int, is_marked: bool) -> Scene | PairScene:
        """Sample a whole page of about `area` square units, for a network with a detector."""

    def sample_pair(self, rng: RandomSource, size: int) -> Pair:
        """Sample a marked square of `size` pixels, for a network without a detector."""


@dataclass(frozen=True)
class SyntheticSource:
    """Examples that are composed from `assets`, with marks from the weighted `mark_generators`."""

    assets: AssetStore
    mark_generators: Mapping[marks.MarkGenerator, float] = field(default_factory=marks.MARK_GENERATOR_WEIGHTS.copy)

    def sample_scene(self, rng: RandomSource, area: float, min_size: int, is_marked: bool) -> Scene:
        """Compose a page whose width and height are at least `min_size`."""
        return compose_scene(
            self.assets, rng, rng.weighted_choice(self.mark_generators) if is_marked else None, area, min_size
        )

    def sample_pair(self, rng: RandomSource, size: int) -> Pair:
        """Create a pair by the TextLogo protocol."""
        style = textlogo.sample_style(self.assets, rng.choice(textlogo.STYLE_CATEGORIES), rng)
        return textlogo.create_pair(self.assets, rng.choice(("text", "typeset", "document")), style, size, rng)


@dataclass(frozen=True)
class DatasetSource:
    """Examples that are read from a dataset's records."""

    records: list[Record]

    def sample_scene(self, rng: RandomSource, area: float, min_size: int, is_marked: bool) -> PairScene:
        """Load a random pair, scaled to `area`."""
        pair = pairs.load_pair(rng.choice(self.records))
        resolution_scale = math.sqrt(pair.mask.size / area)
        return PairScene(
            pair, 1 / resolution_scale, resolution_scale / math.ceil(resolution_scale / MAX_RESOLUTION_SCALE), is_marked
        )

    def sample_pair(self, rng: RandomSource, size: int) -> Pair:
        """Load a random pair, resized to a square."""
        return pairs.load_pair(rng.choice(self.records)).resize_to_square(size)


@dataclass(frozen=True)
class MixedSource:
    """A uniform mixture of `sources`."""

    sources: tuple[SampleSource, ...]

    def sample_scene(self, rng: RandomSource, area: float, min_size: int, is_marked: bool) -> Scene | PairScene:
        """Sample a page from a random source."""
        return rng.choice(self.sources).sample_scene(rng, area, min_size, is_marked)

    def sample_pair(self, rng: RandomSource, size: int) -> Pair:
        """Sample a pair from a random source."""
        return rng.choice(self.sources).sample_pair(rng, size)
