"""The upsampling of a restoration, and the warping of a template. These tests need no model."""

import cv2
import numpy as np
import pytest

from fewrnet.imageops import downsample_by_factor
from fewrnet.removal.multiview.template import MarkTemplate
from fewrnet.removal.resampling import upsample_change


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, (3,)), (np.uint16, ())])
@pytest.mark.parametrize(("factor", "shape"), [(2, (200, 90)), (2, (201, 91)), (3, (301, 98))])
def test_upsampled_change_restores_contrast_up_to_the_edges(dtype, channels, factor, shape):
    max_value = np.iinfo(dtype).max
    expected = np.random.default_rng(0).integers(0, max_value, (*shape, *channels), dtype)
    marked = expected.copy()
    marked[60:] //= 2
    padding = 0, int(shape[0] % factor > 0), 0, int(shape[1] % factor > 0), cv2.BORDER_REPLICATE
    before, after = (cv2.copyMakeBorder(downsample_by_factor(image, factor), *padding) for image in (marked, expected))
    result = upsample_change(marked, before, after, factor)
    assert np.array_equal(result[:50], marked[:50])
    errors = np.abs(result.astype(int) - expected)[70:] / max_value
    assert max(errors.mean(), errors[-1].mean(), errors[:, -1].mean()) < 0.02


def test_warped_template_removes_warped_mark():
    alpha = cv2.GaussianBlur(cv2.circle(np.zeros((120, 150), np.float32), (60, 50), 30, 0.4, 9), (0, 0), 1.5)
    color, matrix = np.float32([200, 40, 40]), cv2.getRotationMatrix2D((-130, 210), 2, 1)
    scale = np.repeat(1 / (1 - alpha[..., None]), 3, 2)
    template = MarkTemplate.from_dense(None, scale, -alpha[..., None] * color * scale, alpha[..., None] * (255 - color))
    expected = np.random.default_rng(0).integers(0, 256, (123, 148, 3), np.uint8)
    warped_alpha = cv2.warpAffine(alpha, matrix, (148, 123), flags=cv2.INTER_CUBIC)[..., None]
    marked = np.rint(expected + warped_alpha * (color - expected)).astype(np.uint8)
    result = template.warp_affine(matrix, marked.shape).remove_from_image(marked)
    assert cv2.absdiff(result, expected).max() <= 2
