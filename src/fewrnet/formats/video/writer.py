"""Muxing of a video with re-encoded frames, and with the input's other streams and metadata."""

from collections.abc import Iterator, Mapping, Set
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream
from av.video.frame import VideoFrame

from fewrnet.errors import UnsupportedError
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.metadata import C2PA_NOTE
from fewrnet.formats.video.encoder import StreamEncoder
from fewrnet.formats.video.frame_metadata import FrameMetadataCopier
from fewrnet.formats.video.mp4 import Mp4Layout, add_xmp_packet, append_tracks, move_movie_to_start
from fewrnet.formats.video.reader import VideoReader, read_cover_packet
from fewrnet.formats.xmp import NOTE, add_history_event

DOCTYPE_SEARCH_BYTES = 64
UNOFFICIAL_SIDE_DATA = {"spherical", "stereo_3d", "dovi_conf"}  # The MP4 muxer omits their boxes by default.


class VideoWriter:
    """An output with the streams of a `VideoReader`. Write to it everything that `read_interleaved` yields.

    Attributes:
        notes: What could not be preserved, for the report. It is complete once the file is closed.
        unmuxed_streams: The input's streams that FFmpeg cannot copy.
    """

    def __init__(
        self,
        reader: VideoReader,
        container: OutputContainer,
        encoders: dict[int, StreamEncoder],
        dropped_indices: Set[int],
    ) -> None:
        self.notes: list[str] = []
        self.unmuxed_streams: list[Stream] = []
        self._reader = reader
        self._container = container
        self._encoders = encoders
        self._metadata_copiers = {
            stream.index: FrameMetadataCopier(reader.input_path, stream)
            for stream in reader.streams
            if stream.index in encoders and stream.codec_context.codec.canonical_name in FrameMetadataCopier.CODEC_NAMES
        }
        self._streams: dict[int, Any] = {}  # By the index of the input stream, as are the encoders.
        for stream in reader.container.streams:
            if stream.index not in dropped_indices:
                self._add_stream(stream)
        _copy_metadata(reader.container, container)

    @translate_codec_errors()
    def write_frame(self, stream_index: int, frame: VideoFrame | None) -> None:
        """Encode a frame of an edited stream. None writes the frames that the encoder still buffers."""
        for packet in self._encoders[stream_index].encode_frame(frame):
            if copier := self._metadata_copiers.get(stream_index):
                packet = copier.add_metadata(packet)
            packet.stream = self._streams[stream_index]
            self._container.mux(packet)

    @translate_codec_errors()
    def copy_packet(self, packet: av.Packet[Any]) -> None:
        """Copy a packet of another stream, unless that stream is dropped."""
        if packet.stream_index in self._streams:
            packet.stream = self._streams[packet.stream_index]
            self._container.mux(packet)

    def close(self) -> None:
        """Close the files from which the frames' metadata is read."""
        for copier in self._metadata_copiers.values():
            copier.close()

    def get_track_ids(self) -> dict[int, int]:
        """Return the MP4 muxer's track ID for the ID of each input track that it writes."""
        input_streams = (self._reader.container.streams[index] for index in self._streams)
        tracks = (stream for stream in input_streams if not stream.disposition & Disposition.attached_pic)
        return {stream.id: track_id for track_id, stream in enumerate(tracks, 1)}

    def _add_stream(self, stream: Stream) -> None:
        if self._reader.is_matroska and stream.disposition & Disposition.attached_pic:
            # FFmpeg reads an image attachment as a video stream, and would write that back as a track.
            data = bytes(read_cover_packet(self._reader.input_path, stream.index) or b"")
            name, media_type = stream.metadata.get("filename", "cover"), stream.metadata.get("mimetype", "image/jpeg")
            self._container.add_attachment(name, media_type, data).metadata.update(stream.metadata)
            return
        is_opaque_track = not self._reader.is_matroska and stream.codec_context is None
        if (
            is_opaque_track
            or stream.type in ("data", "unknown")
            or (output_stream := self._copy_stream(stream)) is None
        ):
            self.unmuxed_streams.append(stream)
            return
        output_stream.metadata.update(stream.metadata)
        output_stream.disposition = stream.disposition
        if stream.index in self._encoders:
            self._encoders[stream.index].describe_stream(output_stream)
        self._streams[stream.index] = output_stream

    def _copy_stream(self, stream: Stream) -> Any:
        """Add a stream with the same parameters and side data, such as crop, rotation and HDR levels, if possible."""
        try:
            return self._container.add_stream_from_template(stream, opaque=True)
        except ValueError as error:
            if stream.index in self._encoders:
                raise UnsupportedError(f"cannot write the video codec {stream.name} to this container") from error
            return None


@contextmanager
def create_video(
    output_path: Path, reader: VideoReader, frame_sizes: Mapping[int, tuple[int, int]], dropped_indices: Set[int]
) -> Iterator[VideoWriter]:
    """Create a video in the container format and codecs of `reader`, and finish it on exit.

    Args:
        output_path: The file to write.
        reader: The input.
        frame_sizes: The largest width and height of each video stream that gets new frames, by its index.
        dropped_indices: The streams to omit.

    Raises:
        UnsupportedError: An edited stream cannot be encoded, or another stream cannot be copied.
    """
    encoders = {index: StreamEncoder(reader, index, size) for index, size in frame_sizes.items()}
    layout = None if reader.is_matroska else Mp4Layout.from_path(reader.input_path)
    options = _select_mp4_options(reader, layout) if layout else {}
    with (
        output_path.open("wb") as file,
        av.open(file, "w", _select_muxer(reader), container_options=options) as container,
        ExitStack() as resources,
    ):
        with translate_codec_errors():
            writer = resources.enter_context(closing(VideoWriter(reader, container, encoders, dropped_indices)))
        if layout is None and writer.unmuxed_streams:
            raise UnsupportedError(f"cannot copy stream {writer.unmuxed_streams[0].index}: its codec is unknown")
        opaque_tracks = layout.find_tracks({stream.id for stream in writer.unmuxed_streams}) if layout else []
        track_ids = writer.get_track_ids()
        yield writer
        for index, encoder in encoders.items():
            writer.write_frame(index, None)
            writer.notes += encoder.notes
        with translate_codec_errors():
            container.close()
    if opaque_tracks:
        append_tracks(output_path, reader.input_path, opaque_tracks, track_ids)
    if layout and layout.xmp_packet:
        add_xmp_packet(output_path, add_history_event(layout.xmp_packet), is_quicktime=_select_muxer(reader) == "mov")
    if layout and layout.is_fast_start:
        move_movie_to_start(output_path)
    if layout and layout.has_manifest:
        writer.notes.append(C2PA_NOTE)


def _select_muxer(reader: VideoReader) -> str:
    if not reader.is_matroska:
        return "mov" if reader.container.metadata.get("major_brand", "qt").startswith("qt") else "mp4"
    with reader.input_path.open("rb") as file:
        return "webm" if b"webm" in file.read(DOCTYPE_SEARCH_BYTES) else "matroska"


def _select_mp4_options(reader: VideoReader, layout: Mp4Layout) -> dict[str, str]:
    options = {"movie_timescale": str(layout.timescale)} if 0 < layout.timescale < 2**31 else {}
    if any("." in key for key in reader.container.metadata):
        # Keys such as `com.apple.quicktime.make` need the `mdta` metadata format, which some players ignore.
        options["movflags"] = "use_metadata_tags"
    side_data = {
        name for stream in reader.streams if stream.codec_context for name in stream.codec_context.coded_side_data
    }
    if side_data & UNOFFICIAL_SIDE_DATA:
        options["strict"] = "unofficial"
    return options


def _copy_metadata(input_container: InputContainer, output: OutputContainer) -> None:
    """Copy the container's tags and chapters, and append `NOTE` to its comment."""
    output.metadata.update(input_container.metadata)
    comment_key = next((key for key in input_container.metadata if key.lower() == "comment"), "comment")
    output.metadata[comment_key] = "\n".join(filter(None, (input_container.metadata.get(comment_key), NOTE)))
    output.set_chapters(input_container.chapters())
