"""Conversion between decoded frames and the RGB pixels that a player displays."""

import cv2
import numpy as np
from av.video.frame import VideoFrame
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.orientation import DEFAULT_ORIENTATION, apply_orientation, undo_orientation
from fewrnet.imageops import ImageArray, Mask, compute_change_mask, downsample_mask

ORIENTATIONS_BY_DEGREES = {0: 1, 90: 8, 180: 3, 270: 6}  # From counterclockwise degrees to EXIF orientation.
THUMBNAIL_FACTOR = 4


class FramePatch:
    """New values for the changed samples of a frame. The other samples never pass through RGB."""

    def __init__(self, restored_frame: VideoFrame, change_mask: Mask) -> None:
        self._planes = []
        for plane in restored_frame.planes[: 3 if restored_frame.format.is_planar else 1]:
            factors = -(-restored_frame.height // plane.height), -(-restored_frame.width // plane.width)
            plane_mask = change_mask if factors == (1, 1) else downsample_mask(change_mask, *factors)
            self._planes.append((_get_plane_bytes(plane, restored_frame).copy(), plane_mask.view(np.uint8)))

    def apply_to_frame(self, frame: VideoFrame) -> None:
        """Overwrite the patch's samples in `frame`, which has the size and format of the patch's own frame."""
        frame.make_writable()  # The decoder predicts later frames from the original buffer.
        for plane, (values, plane_mask) in zip(frame.planes, self._planes, strict=False):
            cv2.copyTo(values, plane_mask, _get_plane_bytes(plane, frame))


class FrameConverter:
    """Converts frames to and from RGB, reusing its scaler contexts."""

    def __init__(self) -> None:
        self._to_rgb, self._from_rgb = VideoReformatter(), VideoReformatter()

    def render_frame(self, frame: VideoFrame) -> ImageArray:
        """Return the frame as displayed: (height, width, 3) uint8 RGB, with its rotation applied."""
        with translate_codec_errors():
            pixels = self._to_rgb.reformat(frame, format="rgb24", threads=1).to_ndarray()
            orientation = get_orientation(frame)
        return np.ascontiguousarray(apply_orientation(pixels, orientation))

    def create_patch(self, frame: VideoFrame, before: ImageArray, after: ImageArray) -> FramePatch:
        """Return the patch for the pixels in which `after` differs from `before`, the result of `render_frame`."""
        pixels, change_mask = (
            np.ascontiguousarray(undo_orientation(array, get_orientation(frame)))
            for array in (after, compute_change_mask(before, after))
        )
        with translate_codec_errors():
            restored_frame = self._from_rgb.reformat(
                VideoFrame.from_ndarray(pixels, "rgb24"),
                format=frame.format.name,
                dst_colorspace=frame.colorspace or None,
                dst_color_range=frame.color_range,
                threads=1,
            )
        return FramePatch(restored_frame, change_mask)


def create_thumbnail(frame: VideoFrame) -> np.ndarray:
    """Return the first plane, downsampled and as uint8. It reveals motion at a fraction of the cost of RGB."""
    plane = _get_plane_bytes(frame.planes[0], frame)
    if (bit_depth := frame.format.components[0].bits) > 8:
        plane = cv2.convertScaleAbs(np.ascontiguousarray(plane).view("<u2"), alpha=2.0 ** (8 - bit_depth))
    height, width = (max(1, size // THUMBNAIL_FACTOR) for size in plane.shape[:2])
    cropped = plane[: THUMBNAIL_FACTOR * height, : THUMBNAIL_FACTOR * width]
    if min(cropped.shape[:2]) >= THUMBNAIL_FACTOR:  # OpenCV halves many times faster than it quarters.
        cropped = cv2.resize(cropped, (2 * width, 2 * height), interpolation=cv2.INTER_AREA)
    return cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)


def _get_plane_bytes(plane: VideoPlane, frame: VideoFrame) -> np.ndarray:
    """Return a (height, width, bytes per pixel) uint8 view of the plane's memory."""
    if len(frame.planes) == 1:
        pixel_size = max(1, frame.format.padded_bits_per_pixel // 8)
    else:
        pixel_size = (frame.format.components[0].bits + 7) // 8
    rows = np.frombuffer(plane, np.uint8, plane.height * plane.line_size).reshape(plane.height, plane.line_size)
    return np.asarray(rows[:, : plane.width * pixel_size].reshape(plane.height, plane.width, pixel_size))


def get_orientation(frame: VideoFrame) -> int:
    """Return the EXIF orientation that is equivalent to the frame's rotation."""
    return ORIENTATIONS_BY_DEGREES.get(round(frame.rotation / 90) * 90 % 360, DEFAULT_ORIENTATION)
