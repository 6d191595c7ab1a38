"""Copies the per-frame metadata that the encoders drop: Dolby Vision, HDR10+ and other ITU-T T.35 messages.

The metadata is opaque, and describes the frame with the same timestamp, so it moves from packet to packet unparsed.
"""

import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import av
from av.video.stream import VideoStream

from fewrnet.formats.video.reader import open_video

START_CODE = b"\0\0\0\1"
SEI_HEADER = b"\x4e\1"  # Of an HEVC prefix SEI unit.
RPU_HEADER = b"\x7c\1"  # Of a Dolby Vision reference processing unit.
HEVC_SLICE_PATTERN = re.compile(rb"\0?\0\0\x01[\x00-\x3f]")
HEVC_LENGTH_SIZE_OFFSET = 21  # In the `hvcC` record.
T35_TYPE = 4  # Both as an SEI payload type and as an AV1 metadata type.
AV1_METADATA_OBU = 5
AV1_FRAME_OBUS = (3, 6)  # A frame header, and a whole frame.


class FrameMetadataCopier:
    """Reads the packets of an HEVC or AV1 stream alongside its encoder. Call `close` to close the file."""

    CODEC_NAMES = ("hevc", "av1")

    def __init__(self, input_path: Path, stream: VideoStream) -> None:
        is_hevc = stream.codec_context.codec.canonical_name == "hevc"
        self._insert_units = _insert_hevc_units if is_hevc else _insert_av1_units
        length_byte = (stream.codec_context.extradata or b"")[HEVC_LENGTH_SIZE_OFFSET:][:1] or b"\3"
        length_size = length_byte[0] % 4 + 1
        self._units = _read_units(
            input_path, stream.index, (lambda data: _find_hevc_units(data, length_size)) if is_hevc else _find_av1_units
        )
        self.close = self._units.close
        self._units_by_pts: dict[int | None, list[bytes]] = {}

    def add_metadata(self, packet: av.Packet[Any]) -> av.Packet[Any]:
        """Return an encoded packet with the metadata of the input's packet that has the same timestamp."""
        while packet.pts not in self._units_by_pts and (item := next(self._units, None)):
            self._units_by_pts[item[0]] = item[1]
        if not (units := self._units_by_pts.pop(packet.pts, None)):
            return packet
        result: av.Packet[Any] = av.Packet(self._insert_units(bytes(packet), units))
        for name in ("time_base", "pts", "dts", "duration", "is_keyframe"):
            setattr(result, name, getattr(packet, name))
        return result


def _read_units(
    input_path: Path, stream_index: int, find_units: Callable[[bytes], Iterator[bytes]]
) -> Generator[tuple[int | None, list[bytes]]]:
    with open_video(input_path) as reader:
        for packet in reader.container.demux(reader.container.streams[stream_index]):
            if packet.size:
                yield packet.pts, list(find_units(bytes(packet)))


def _find_hevc_units(data: bytes, length_size: int) -> Iterator[bytes]:
    """Yield each RPU, and an SEI unit for each T.35 message, from NAL units that are prefixed with their lengths."""
    end = 0
    while (start := end + length_size) < len(data):
        end = start + int.from_bytes(data[end:start])
        if data[start] == RPU_HEADER[0]:
            yield RPU_HEADER + data[start + 2 : end]
        elif data[start] == SEI_HEADER[0]:
            for message in _find_t35_messages(data[start + 2 : end].replace(b"\0\0\3", b"\0\0")):
                yield SEI_HEADER + re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", message + b"\x80")


def _find_t35_messages(payload: bytes) -> Iterator[bytes]:
    """Yield the T.35 messages of an unescaped SEI unit. Others, such as timing, describe only the old encoding."""
    header_pattern, position = re.compile(rb"(\xff*+.)(\xff*+.)", re.DOTALL), 0
    while header := header_pattern.match(payload, position):
        position = header.end() + sum(header[2])
        if sum(header[1]) == T35_TYPE:
            yield payload[header.start() : position]


def _insert_hevc_units(data: bytes, units: list[bytes]) -> bytes:
    """Put the SEI units before the first slice of an Annex B packet, and the RPU at its end."""
    offset = match.start() if (match := HEVC_SLICE_PATTERN.search(data)) else len(data)
    prefix, suffix = (
        b"".join(START_CODE + unit for unit in units if unit.startswith(header)) for header in (SEI_HEADER, RPU_HEADER)
    )
    return data[:offset] + prefix + data[offset:] + suffix


def _iterate_obus(data: bytes) -> Iterator[tuple[int, int, int, int]]:
    """Yield the type, start, payload start and end of each open bitstream unit (OBU)."""
    size_pattern, end = re.compile(rb"[\x80-\xff]{0,7}[\0-\x7f]"), 0
    while (start := end) < len(data):
        has_extension, has_size = data[start] >> 2 & 1, data[start] & 2
        if not (has_size and (size := size_pattern.match(data, start + 1 + has_extension))):
            yield data[start] >> 3 & 15, start, len(data), len(data)
            return
        end = size.end() + sum((byte & 0x7F) << 7 * index for index, byte in enumerate(size[0]))
        yield data[start] >> 3 & 15, start, size.end(), end


def _find_av1_units(data: bytes) -> Iterator[bytes]:
    for obu_type, start, payload_start, end in _iterate_obus(data):
        if obu_type == AV1_METADATA_OBU and data.startswith(bytes([T35_TYPE]), payload_start):
            yield data[start:end]


def _insert_av1_units(data: bytes, units: list[bytes]) -> bytes:
    """Put the units before the last frame of a temporal unit, which is the one that is shown."""
    offset = max((start for obu_type, start, _, _ in _iterate_obus(data) if obu_type in AV1_FRAME_OBUS), default=0)
    return b"".join([data[:offset], *units, data[offset:]])
