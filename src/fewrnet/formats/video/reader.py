"""Demuxing and decoding of a video file."""

import io
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from PIL import Image

from fewrnet.errors import DamagedError, FewrnetError, UnsupportedError
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.imageops import ImageArray
from fewrnet.limits import check_image_size

MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
COVER_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
DEFAULT_FRAME_RATE = 25
MAX_MISSING_SECONDS = 1.5  # How much shorter than its declared duration a complete file may be.
MAX_MISSING_SECONDS_WITH_MISSING_FRAMES = 0.1  # The same, when it also has fewer frames than it declares.


class DecodedFrame(NamedTuple):
    """A frame, and the index of its stream in the container."""

    stream_index: int
    frame: VideoFrame


@dataclass(frozen=True)
class VideoReader:
    """An open video file, which can be read once.

    Attributes:
        input_path: The file.
        container: Its demuxer.
        streams: Its video streams, other than cover art. The first has a decoder.
        is_matroska: Whether it is MKV or WebM, and not MP4 or MOV.
    """

    input_path: Path
    container: InputContainer
    streams: list[VideoStream]
    is_matroska: bool

    def estimate_frame_count(self, stream: VideoStream) -> int:
        """Return the stream's declared frame count, or an estimate from the duration. It is at least 1."""
        return stream.frames or round(self._duration * (stream.average_rate or DEFAULT_FRAME_RATE)) or 1

    def decode_frames(self, stream: VideoStream) -> Iterator[VideoFrame]:
        """Yield the frames of one stream, or raise `DamagedError` if the file is truncated or corrupt."""
        return (item.frame for item in self.read_interleaved({stream.index}) if isinstance(item, DecodedFrame))

    def read_interleaved(self, decoded_indices: Set[int]) -> Iterator[DecodedFrame | av.Packet[Any]]:
        """Yield the frames of the streams with these indices, and the packets of the others, in file order."""
        streams = {stream.index: stream for stream in self.streams if stream.index in decoded_indices}
        with translate_codec_errors():
            for packet in self._read_packets():
                if (index := packet.stream_index) in streams:
                    yield from (DecodedFrame(index, frame) for frame in streams[index].decode(packet))
                else:
                    yield packet
            for index, stream in streams.items():
                for frame in stream.decode(None):
                    frame.time_base = stream.time_base
                    yield DecodedFrame(index, frame)

    @property
    def _duration(self) -> float:
        return float((self.container.duration or 0) / av.time_base)

    def _read_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the nonempty packets, then check the duration, because FFmpeg reports no error for a truncated file."""
        end_time, packet_counts = 0.0, [0] * len(self.container.streams)
        for packet in self.container.demux():
            if packet.is_corrupt:
                raise DamagedError("the file is truncated or corrupt: a packet is incomplete")
            if packet.size and packet.pts is not None and packet.time_base:
                end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                packet_counts[packet.stream_index] += 1
            if packet.size:
                yield packet
        has_missing_frames = any(packet_counts[stream.index] < stream.frames for stream in self.container.streams.video)
        tolerance = MAX_MISSING_SECONDS_WITH_MISSING_FRAMES if has_missing_frames else MAX_MISSING_SECONDS
        if self._duration - end_time > tolerance:
            raise DamagedError(f"the file is truncated: expected {self._duration:.1f} seconds, got {end_time:.1f}")


@contextmanager
def open_video(input_path: Path) -> Iterator[VideoReader]:
    """Open an MP4, MOV, MKV or WebM file.

    The demuxer is named explicitly, so that no file can pose as a playlist and make FFmpeg open other files or hosts.

    Raises:
        DamagedError: The container cannot be parsed.
        UnsupportedError: It has no video stream.
        LimitError: A frame exceeds the pixel limit.
    """
    with input_path.open("rb") as file, ExitStack() as resources:
        is_matroska = file.read(4) == MATROSKA_SIGNATURE
        file.seek(0)
        with translate_codec_errors():
            container = resources.enter_context(av.open(file, "r", "matroska" if is_matroska else "mov"))
            streams = [stream for stream in container.streams.video if not _is_cover(stream)]
            if not streams or streams[0].codec_context is None:
                raise UnsupportedError("the file has no video stream in a known codec")
            for decoder in filter(None, (stream.codec_context for stream in streams)):
                check_image_size(decoder.width, decoder.height)
                decoder.thread_type = "AUTO"
        yield VideoReader(input_path, container, streams, is_matroska)


def read_cover_packet(input_path: Path, stream_index: int) -> av.Packet[Any] | None:
    """Return the encoded image of a cover art stream."""
    with open_video(input_path) as reader, translate_codec_errors():
        packets = reader.container.demux(reader.container.streams[stream_index])
        return next((packet for packet in packets if packet.size), None)


def read_cover_images(input_path: Path) -> Iterator[tuple[int, ImageArray | None]]:
    """Yield the stream index and RGB pixels of each cover image. Unreadable ones and chapter thumbnails give None."""
    with open_video(input_path) as reader:
        for stream in filter(_is_cover, reader.container.streams.video):
            image = None
            if not stream.disposition & Disposition.timed_thumbnails:
                with suppress(FewrnetError), translate_codec_errors():
                    cover = Image.open(
                        io.BytesIO(read_cover_packet(input_path, stream.index) or b""), formats=COVER_FORMATS
                    )
                    check_image_size(*cover.size)
                    image = np.asarray(cover.convert("RGB"))
            yield stream.index, image


def _is_cover(stream: VideoStream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)
