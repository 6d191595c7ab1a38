"""Parsing and decoding of JPEG streams."""

import io
import re
import struct

import imagecodecs
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.limits import check_image_size

SOI_MARKER = b"\xff\xd8"
EOI_MARKER = b"\xff\xd9"
# The markers below are the byte that follows 0xFF.
JFIF_MARKER = 0xE0
ADOBE_MARKER = 0xEE
COMMENT_MARKER = 0xFE
SCAN_MARKER = 0xDA
APPLICATION_MARKERS = range(0xE0, 0xF0)
STANDALONE_MARKERS = (0x01, 0xD8)
FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
DCT_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
MAX_MCU_SIZE_PX = 32  # Of a minimum coded unit. Chroma upsampling reaches one pixel further.
MAX_PAYLOAD_BYTES = 65533
MARKER_PATTERN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


def iterate_segments(stream: bytes) -> tuple[list[bytes], bytes | None]:
    """Split a JPEG stream at its markers.

    Returns:
        The segments between SOI and EOI, each with its marker and each scan with its entropy-coded data; and the
        bytes after EOI, or None if the stream has no EOI.
    """
    segments: list[bytes] = []
    position = len(SOI_MARKER)
    while match := MARKER_PATTERN.search(stream, position):
        start = match.start()
        if match.group() == EOI_MARKER:
            return segments, stream[match.end() :]
        length = int.from_bytes(stream[start + 2 : start + 4])
        if length < 2 or stream[start + 1] in STANDALONE_MARKERS:  # Decoders skip these.
            position = match.end()
            continue
        position = start + 2 + length
        if stream[start + 1] == SCAN_MARKER:
            next_marker = MARKER_PATTERN.search(stream, position)
            position = next_marker.start() if next_marker else len(stream)
        segments.append(stream[start:position])
    return segments, None


def is_metadata(segment: bytes) -> bool:
    """Return whether `segment` is an application segment or a comment."""
    return segment[1] in APPLICATION_MARKERS or segment[1] == COMMENT_MARKER


def decode_jpeg(stream: bytes) -> np.ndarray:
    """Decode a JPEG stream to uint8 gray (height, width), RGB, or CMYK with the stream's own polarity.

    Raises:
        DamagedError: The stream is truncated.
        UnsupportedError: It is 12-bit or lossless.
        LimitError: The image exceeds the pixel limit.
    """
    segments, trailer = iterate_segments(stream)
    if (frame_header := next((segment for segment in segments if segment[1] in FRAME_MARKERS), None)) is None:
        raise DamagedError("the JPEG data is truncated before its frame header")
    bit_depth, height, width, channel_count = struct.unpack_from(">BHHB", frame_header, 4)
    check_image_size(width, height)
    if bit_depth != 8 or frame_header[1] not in DCT_FRAME_MARKERS:
        raise UnsupportedError("12-bit and lossless JPEG are not supported; expected 8-bit DCT data")
    if len(segments[-1]) < 2 + int.from_bytes(segments[-1][2:4]):
        raise DamagedError("the JPEG data is truncated or corrupt: its last segment extends past the end")
    if trailer is None:
        JpegImageFile(io.BytesIO(stream)).load()  # libjpeg pads a truncated image with gray, but Pillow raises.
    color_space = {1: "GRAYSCALE", 4: "CMYK"}.get(channel_count, "RGB")
    return np.asarray(imagecodecs.jpeg8_decode(join_image_segments(segments), outcolorspace=color_space))


def join_image_segments(segments: list[bytes]) -> bytes:
    """Build a stream whose only metadata is that which defines the color space."""
    kept = [segment for segment in segments if not is_metadata(segment) or segment[1] in (JFIF_MARKER, ADOBE_MARKER)]
    return b"".join([SOI_MARKER, *kept, EOI_MARKER])


def create_segment(marker: int, payload: bytes) -> bytes:
    """Return a segment with its marker and length. `payload` has at most `MAX_PAYLOAD_BYTES`."""
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload
