"""Per-pixel affine maps applied directly to the YUV samples of a frame, with no conversion of the whole frame."""

import re

import numpy as np
from av.video.frame import VideoFrame

from fewrnet.formats.orientation import undo_orientation
from fewrnet.formats.video.frames import get_orientation
from fewrnet.imageops import downsample_mask

PLANAR_YUV_PATTERN = re.compile(r"yuv[aj]?4\d\dp(\d+le)?")
FULL_RANGE = 2
BT601_WEIGHTS = (0.299, 0.114)  # Of red and blue in luma.
WEIGHTS_BY_COLORSPACE = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
LINEAR_COLORSPACES = (1, 2, 4, 5, 6, 7, 9)


def is_planar_yuv(frame: VideoFrame) -> bool:
    """Return whether `YuvAffineMap` supports the frame's pixel format and color space."""
    return bool(PLANAR_YUV_PATTERN.fullmatch(frame.format.name)) and frame.colorspace in LINEAR_COLORSPACES


def get_layout_key(frame: VideoFrame) -> tuple[object, ...]:
    """Return a value that is equal for all the frames to which one `YuvAffineMap` applies."""
    strides = (plane.line_size for plane in frame.planes)
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range, frame.rotation, *strides


class YuvAffineMap:
    """Computes `rgb * scale + offset` at the pixels where that is not the identity, at the frame's own bit depth."""

    def __init__(self, frame: VideoFrame, scale: np.ndarray, offset: np.ndarray) -> None:
        """Prepare the map for frames like `frame`. The arrays are (height, width, 3) as displayed, for 8-bit RGB."""
        scale, offset = (undo_orientation(array, get_orientation(frame)) for array in (scale, offset))
        luma, chroma = frame.planes[:2]
        cell_height, cell_width = -(-luma.height // chroma.height), -(-luma.width // chroma.width)
        cell_rows, cell_columns = np.nonzero(
            downsample_mask(((scale != 1) | (offset != 0)).any(2), cell_height, cell_width)
        )
        row_offsets, column_offsets = np.mgrid[:cell_height, :cell_width].reshape(2, -1, 1)
        rows = np.minimum(cell_rows * cell_height + row_offsets, luma.height - 1)  # (pixels in a cell, cells)
        columns = np.minimum(cell_columns * cell_width + column_offsets, luma.width - 1)
        bit_depth = frame.format.components[0].bits
        self._dtype = np.dtype(np.uint8 if bit_depth == 8 else "<u2")
        self._indices = [
            y * (plane.line_size // self._dtype.itemsize) + x
            for plane, (y, x) in zip(frame.planes, [(rows, columns), *[(cell_rows, cell_columns)] * 2], strict=False)
        ]
        self._to_yuv, self._black = _create_yuv_transform(frame, bit_depth)
        self._to_rgb = np.linalg.inv(self._to_yuv).astype(np.float32)
        self._scale, offset = (
            np.ascontiguousarray(array[rows, columns].reshape(-1, 3).T, np.float32) for array in (scale, offset)
        )
        self._offset = offset - self._scale * (self._to_rgb @ self._black)
        self._max_value = 2**bit_depth - 1
        self._values: list[np.ndarray] = []

    def update_frame(self, frame: VideoFrame) -> None:
        """Apply the map to `frame` in place."""
        samples = np.empty((3, *self._indices[0].shape), np.float32)
        for index, (plane, indices) in enumerate(zip(frame.planes, self._indices, strict=False)):
            samples[index] = np.frombuffer(plane, self._dtype).take(indices)
        rgb = self._to_rgb @ samples.reshape(3, -1)
        rgb *= self._scale
        rgb += self._offset
        yuv = (self._to_yuv @ np.clip(rgb, 0, 255, out=rgb) + (self._black + 0.5)).reshape(samples.shape)
        self._values = [
            np.minimum(values, self._max_value).astype(self._dtype) for values in (yuv[0], *yuv[1:].mean(1))
        ]
        self.apply_to_frame(frame)

    def apply_to_frame(self, frame: VideoFrame) -> None:
        """Write the samples that the last `update_frame` computed into `frame`."""
        frame.make_writable()  # The decoder predicts later frames from the original buffer.
        for plane, indices, values in zip(frame.planes, self._indices, self._values, strict=False):
            np.frombuffer(plane, self._dtype)[indices] = values


def _create_yuv_transform(frame: VideoFrame, bit_depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3, 3) matrix from 8-bit RGB to the frame's samples, and the (3, 1) samples of black."""
    red, blue = WEIGHTS_BY_COLORSPACE.get(frame.colorspace, BT601_WEIGHTS)
    luma = np.array([red, 1 - red - blue, blue])
    matrix = np.array([luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)])
    unit = 2 ** (bit_depth - 8)
    if frame.color_range == FULL_RANGE or frame.format.name.startswith("yuvj"):
        ranges, black_level = np.full((3, 1), 2**bit_depth - 1), 0
    else:
        ranges, black_level = unit * np.array([[219], [224], [224]]), 16
    return (matrix * ranges / 255).astype(np.float32), unit * np.array([[black_level], [128], [128]], np.float32)
