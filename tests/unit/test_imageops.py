import numpy as np
import pytest

from fewrnet.imageops import compute_difference, downsample_mask, halve_image


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1), (700, 301), (700, 301, 3), (2, 200_000, 3)])
def test_difference_is_largest_over_channels(dtype, shape):
    first, second = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (2, *shape), dtype, endpoint=True)
    assert np.array_equal(compute_difference(first, second), np.atleast_3d(abs(first.astype(int) - second)).max(2))


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (32, 48), (37, 50)])
def test_downsampled_mask_includes_incomplete_blocks(shape):
    mask = np.random.default_rng(0).random(shape) < 0.01
    mask[-1, -1] = True
    expected = [[mask[y : y + 8, x : x + 16].any() for x in range(0, shape[1], 16)] for y in range(0, shape[0], 8)]
    assert downsample_mask(mask, 8, 16).tolist() == expected


@pytest.mark.parametrize(
    ("min_size", "expected_shape"), [((25, 10), (20, 25)), ((26, 10), (40, 50)), ((1, 41), (80, 101))]
)
def test_halved_image_keeps_minimum_size(min_size, expected_shape):
    assert halve_image(np.zeros((80, 101), np.uint8), *min_size).shape == expected_shape
