from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from fewrnet.ml.datasets.samples import BatchShape, create_batch
from fewrnet.ml.datasets.sources import SyntheticSource
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis import marks
from fewrnet.ml.synthesis.composition import compose_scene
from fewrnet.ml.synthesis.degradation import Degradation
from fewrnet.ml.synthesis.layers import AffineLayer, Viewport


def test_batch_depends_only_on_seed(material):
    def create_seeded_batch(seed, thread_count):
        with ThreadPoolExecutor(thread_count) as executor:
            return create_batch(SyntheticSource(material), seed, BatchShape(4, 2, 2, 64, 192), executor)

    first, repeated, other = create_seeded_batch("a", 1), create_seeded_batch("a", 3), create_seeded_batch("b", 1)
    assert all(np.array_equal(first[key], repeated[key]) and np.isfinite(first[key]).all() for key in first)
    assert not np.array_equal(first["view"], other["view"])
    assert first["view_mask"][:4].any() and not first["view_mask"][4:].any()


@pytest.mark.parametrize("generator", marks.MARK_GENERATOR_WEIGHTS)
def test_scene_blend_reproduces_marked_image(material, generator):
    for seed in range(4):
        scene = compose_scene(material, RandomSource(seed), generator, 200**2, 200)
        scene.degradation = replace(
            scene.degradation,
            jpeg_quality=None,
            blur=0,
            noise=0,
            threshold=None,
            gray=False,
            sharpening=0,
            dither_matrix=None,
        )
        scene.export_degradation = scene.export_degradation and Degradation()
        scene.marks = [replace(mark, blend="over", opacity=0.5) for mark in scene.marks]
        rendering = scene.render(Viewport(0, 0, 1.3, 260), is_native=True)
        assert np.abs(rendering.gain * rendering.clean + rendering.offset - rendering.marked).max() < 2 / 255
        assert np.array_equal(
            rendering.marked[:, rendering.coverage[0] == 0], rendering.clean[:, rendering.coverage[0] == 0]
        )


def test_tiled_layer_repeats_far_from_origin():
    tiles = AffineLayer(np.random.default_rng(0).integers(0, 256, (20, 20), np.uint8), np.eye(3), tiled=True)
    near, far = (tiles.render(Viewport(offset, offset, 2, 40)) for offset in (0, 400))
    assert np.allclose(near, far, atol=0.01)
