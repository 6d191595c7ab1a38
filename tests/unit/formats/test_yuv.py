import numpy as np
import pytest
from av import VideoFrame

from fewrnet.formats.video.frames import FrameConverter
from fewrnet.formats.video.yuv import YuvAffineMap, is_planar_yuv


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "yuv422p10le", "yuv444p"])
@pytest.mark.parametrize("colorspace", ["ITU601", "ITU709"])
def test_map_matches_the_rgb_result_and_keeps_other_samples(pixel_format, colorspace):
    pixels = np.full((34, 50, 3), (170, 110, 60), np.uint8)
    frame = VideoFrame.from_ndarray(pixels, "rgb24").reformat(format=pixel_format, dst_colorspace=colorspace)
    scale, offset = np.ones(pixels.shape, np.float32), np.zeros(pixels.shape, np.float32)
    scale[16:, 24:], offset[16:, 24:] = (1.5, 1.2, 2), (-120, 40, 30)
    before = FrameConverter().render_frame(frame)
    assert is_planar_yuv(frame)
    YuvAffineMap(frame, scale, offset).update_frame(frame)
    after = FrameConverter().render_frame(frame)
    assert np.abs(after - (before * scale + offset))[22:, 30:].max() < 6
    assert np.array_equal(after[:10], before[:10])
