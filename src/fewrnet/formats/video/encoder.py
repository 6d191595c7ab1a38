"""Encoding of a video stream with settings that match the input."""

import logging
import math
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import av
import av.filter
import cv2
import numpy as np
from av.video.frame import PictureType, VideoFrame
from av.video.stream import VideoStream

from fewrnet.errors import UnsupportedError
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.video.frames import create_thumbnail
from fewrnet.formats.video.hdr import add_hdr_options, check_dynamic_metadata
from fewrnet.formats.video.reader import DEFAULT_FRAME_RATE, VideoReader, open_video
from fewrnet.formats.video.scaling import FrameScaler
from fewrnet.formats.video.scheduling import preserve_scheduling_policy

logger = logging.getLogger(__name__)

TRIAL_FRAME_COUNT = 90
TRIAL_CRF_OFFSET = 3  # From the lowest constant rate factor (CRF) of the encoder's range.
TARGET_SIZE_RATIO = 1.3  # Of the output to the input. A second encoding needs more bits for the same quality.
UNLIMITED_GOP_SIZE = 100_000
PROGRESSIVE_FIELD_ORDER = 1
MAX_STATIC_DIFFERENCE = 4  # In 8-bit levels, between thumbnails.
NEW_IMAGE_QUANTIZER_OFFSET = "-1/10"
STATIC_IMAGE_QUANTIZER_OFFSET = "1/2"
RESIZE_NOTE = "the frame size changes within the video, so the smaller frames were enlarged to the largest size"
COLOR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")


@dataclass(frozen=True)
class EncoderConfig:
    """An FFmpeg encoder and its settings.

    Attributes:
        name: The encoder's name.
        options: Its private options.
        crf_range: The lowest and highest CRF to use. None selects a bit rate instead.
        crf_halving_step: The increase in CRF that halves the output size.
    """

    name: str
    options: dict[str, str] = field(default_factory=dict)
    crf_range: tuple[int, int] | None = None
    crf_halving_step: int = 6


LIBVPX_OPTIONS = {"deadline": "realtime", "cpu-used": "6", "b": "0", "row-mt": "1"}
ENCODERS_BY_CODEC = {
    "h264": EncoderConfig("libx264", {"preset": "veryfast", "bf": "0"}, (15, 23)),
    "hevc": EncoderConfig("libx265", {"preset": "ultrafast", "x265-params": "log-level=none"}, (15, 24)),
    "vp9": EncoderConfig("libvpx-vp9", LIBVPX_OPTIONS, (10, 24), 11),
    "vp8": EncoderConfig("libvpx", LIBVPX_OPTIONS | {"b": "20M"}, (6, 20), 11),
    "av1": EncoderConfig("libsvtav1", {"preset": "10"}, (16, 34), 11),
}


class StaticFrameRateControl:
    """Makes x264 spend its bits on the first frame of a static image.

    Otherwise x264 keeps refining the image for seconds, which is visible as flicker. B-frames must be off, or a
    high-quality frame could be predicted from a low-quality one.
    """

    def __init__(self, stream: VideoStream, frame_size: tuple[int, int]) -> None:
        self._new_image_filter = _create_quantizer_filter(stream, frame_size, NEW_IMAGE_QUANTIZER_OFFSET)
        self._static_image_filter = _create_quantizer_filter(stream, frame_size, STATIC_IMAGE_QUANTIZER_OFFSET)
        self._reference_thumbnail = np.empty(0, np.uint8)
        self._was_static = True

    def annotate_frame(self, frame: VideoFrame) -> VideoFrame:
        """Return `frame`, with a quantizer offset if it repeats the previous image or is the first to change it."""
        thumbnail = create_thumbnail(frame)
        is_static = bool(
            thumbnail.shape == self._reference_thumbnail.shape
            and cv2.absdiff(thumbnail, self._reference_thumbnail).max() <= MAX_STATIC_DIFFERENCE
            and not frame.key_frame
        )
        is_new_image, self._was_static = self._was_static and not is_static, is_static
        if not is_static:
            self._reference_thumbnail = thumbnail
        if not (is_static or is_new_image):
            return frame
        graph = self._static_image_filter if is_static else self._new_image_filter
        graph.vpush(frame)
        return graph.vpull()


class StreamEncoder:
    """Encodes a stream's frames in its own codec and pixel format, at a quality that gives about its size.

    Attributes:
        notes: What the encoding does not preserve.
    """

    def __init__(self, reader: VideoReader, stream_index: int, frame_size: tuple[int, int]) -> None:
        """Open an encoder for frames of `frame_size` (width, height), or raise `UnsupportedError` if there is none."""
        self.notes: list[str] = []
        self._scaler = FrameScaler(*frame_size)
        self._input_stream = stream = _get_stream(reader, stream_index)
        with open_video(reader.input_path) as trial_reader, translate_codec_errors():
            config = _find_encoder(stream)
            options = config.options | _select_quality(trial_reader, _get_stream(trial_reader, stream_index), config)
        with open_video(reader.input_path) as trial_reader, translate_codec_errors():
            first_frame = next(trial_reader.decode_frames(_get_stream(trial_reader, stream_index)))
            check_dynamic_metadata(stream, first_frame)
            self._display_matrix = bytes(first_frame.side_data.get("DISPLAYMATRIX") or b"")
            options = add_hdr_options(config.name, options, first_frame)
            self._codec_context = _create_codec_context(config.name, stream, options)
            self._codec_context.width, self._codec_context.height = frame_size
            self._codec_context.flags |= av.codec.context.Flags.global_header
            with preserve_scheduling_policy():
                self._codec_context.open()
            self._rate_control = StaticFrameRateControl(stream, frame_size) if config.name == "libx264" else None
        self._durations_by_pts: dict[int | None, int] = {}
        logger.info("%s: encoding stream %d with %s, options %s", reader.input_path, stream_index, config.name, options)

    def describe_stream(self, output_stream: Any) -> None:
        """Update a copy of the input stream's parameters with those that encoding changes."""
        decoder = self._input_stream.codec_context
        output_stream.time_base = self._input_stream.time_base
        output_stream.codec_context.width, output_stream.codec_context.height = self._scaler.size
        output_stream.codec_context.extradata = self._codec_context.extradata
        if decoder.codec_tag == "hvc1" or decoder.name == "prores":  # Apple's players select the decoder by the tag.
            output_stream.codec_context.codec_tag = decoder.codec_tag
        if self._display_matrix and "display_matrix" not in decoder.coded_side_data:
            output_stream.set_display_matrix(list(memoryview(self._display_matrix).cast("i")))

    def encode_frame(self, frame: VideoFrame | None) -> list[av.Packet[Any]]:
        """Encode a frame, keeping its timestamp, its duration and whether it is a key frame. None flushes."""
        codec_context = self._codec_context
        if frame is not None:
            if (frame.width, frame.height) != self._scaler.size:
                frame, self.notes = self._scaler.enlarge_frame(frame), [RESIZE_NOTE]
            _preserve_key_frame(frame)
            self._durations_by_pts[frame.pts] = frame.duration
            frame = self._rate_control.annotate_frame(frame) if self._rate_control else frame
        packets: list[av.Packet[Any]] = codec_context.encode(frame)
        for packet in packets:
            packet.duration = self._durations_by_pts.pop(packet.pts, 0)
        return packets


def _get_stream(reader: VideoReader, stream_index: int) -> VideoStream:
    return next(stream for stream in reader.streams if stream.index == stream_index)


def _create_codec_context(encoder_name: str, input_stream: VideoStream, options: dict[str, str]) -> Any:
    """Return an encoder with the geometry, timing and color tags of `input_stream`."""
    codec_context: Any = av.CodecContext.create(encoder_name, "w")
    decoder = input_stream.codec_context
    codec_context.width, codec_context.height = decoder.width, decoder.height
    codec_context.pix_fmt = _get_pixel_format(input_stream)
    codec_context.time_base, codec_context.options = input_stream.time_base, dict(options)
    codec_context.framerate = input_stream.average_rate or input_stream.guessed_rate or DEFAULT_FRAME_RATE
    codec_context.thread_type = "AUTO"
    if "crf" in options:
        codec_context.gop_size = UNLIMITED_GOP_SIZE  # `_preserve_key_frame` sets the key frames.
    if decoder.field_order > PROGRESSIVE_FIELD_ORDER:
        codec_context.flags |= av.codec.context.Flags.interlaced_dct
    if decoder.name == "prores":
        codec_context.profile = decoder.profile
    if input_stream.sample_aspect_ratio:
        codec_context.sample_aspect_ratio = input_stream.sample_aspect_ratio
    for tag in COLOR_TAGS:
        setattr(codec_context, tag, getattr(decoder, tag))
    return codec_context


def _preserve_key_frame(frame: VideoFrame) -> None:
    """Force a key frame where the input has one, and let the encoder choose every other frame's type."""
    frame.pict_type = PictureType.I if frame.key_frame else PictureType.NONE


def _create_quantizer_filter(stream: VideoStream, frame_size: tuple[int, int], offset: str) -> av.filter.Graph:
    graph = av.filter.Graph()
    region_filter = graph.add("addroi", f"0:0:iw:ih:{offset}")
    source = graph.add_buffer(template=stream, width=frame_size[0], height=frame_size[1])
    graph.link_nodes(source, region_filter, graph.add("buffersink")).configure()
    return graph


def _find_encoder(stream: VideoStream) -> EncoderConfig:
    codec_name, pixel_format = stream.codec_context.codec.canonical_name, _get_pixel_format(stream)
    try:
        encoder = ENCODERS_BY_CODEC.get(codec_name) or EncoderConfig(av.Codec(codec_name, "w").name)
    except ValueError as error:
        raise UnsupportedError(f"cannot write the video codec {codec_name}") from error
    supported_formats = [video_format.name for video_format in av.Codec(encoder.name, "w").video_formats or ()]
    if pixel_format == "pal8" or (supported_formats and pixel_format not in supported_formats):
        raise UnsupportedError(f"cannot write {codec_name} video with the pixel format {pixel_format}")
    if {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") == "1":
        raise UnsupportedError(f"cannot write {codec_name} video with transparency")
    if stream.disposition & av.stream.Disposition.multilayer:
        raise UnsupportedError(f"cannot write {codec_name} video with several views, such as spatial video")
    return encoder


def _get_pixel_format(stream: VideoStream) -> str:
    """Return the pixel format to encode. FFmpeg decodes ProRes 4444 to 12 bits, but encodes it from 10."""
    pixel_format = stream.codec_context.pix_fmt or ""
    return pixel_format.replace("12le", "10le") if stream.codec_context.name == "prores" else pixel_format


def _select_quality(reader: VideoReader, stream: VideoStream, encoder: EncoderConfig) -> dict[str, str]:
    """Return the rate control options that give about `TARGET_SIZE_RATIO` times the input's size."""
    if encoder.crf_range is None:
        bit_rate = stream.codec_context.bit_rate or reader.container.bit_rate or 0
        return {"b": str(round(TARGET_SIZE_RATIO * bit_rate)), "qmax": "4", "g": "250"} if bit_rate else {}
    min_crf, max_crf = encoder.crf_range
    trial_crf = min_crf + TRIAL_CRF_OFFSET
    size_ratio = _measure_size_ratio(reader, stream, encoder, trial_crf)
    crf = trial_crf + encoder.crf_halving_step * math.log2(size_ratio / TARGET_SIZE_RATIO)
    return {"crf": str(min(max(round(crf), min_crf), max_crf))}


def _measure_size_ratio(reader: VideoReader, stream: VideoStream, encoder: EncoderConfig, crf: int) -> float:
    """Encode the first frames at `crf`, and return their size relative to the input's."""
    trial_context = _create_codec_context(encoder.name, stream, encoder.options | {"crf": str(crf)})
    with preserve_scheduling_policy():
        trial_context.open()
    input_size = output_size = 1
    for packet in [*islice(reader.container.demux(stream), TRIAL_FRAME_COUNT), None]:
        input_size += packet.size if packet else 0
        for frame in stream.decode(packet) if packet is None or packet.size else ():
            _preserve_key_frame(frame)
            output_size += sum(encoded.size for encoded in trial_context.encode(frame))
    output_size += sum(encoded.size for encoded in trial_context.encode(None))
    return output_size / input_size
