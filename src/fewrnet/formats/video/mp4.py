"""Edits to a muxed MP4 or MOV file: the input's tracks that FFmpeg cannot copy, its XMP and its fast-start layout."""

import io
import struct
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.boxes import (
    C2PA_UUID,
    MAX_HEADER_BYTES,
    UUID_BYTES,
    XMP_UUID,
    FileBox,
    find_payload,
    iterate_boxes,
    join_boxes,
    parse_box_header,
)
from fewrnet.formats.codec_errors import translate_codec_errors

COPY_BLOCK_BYTES = 1 << 22
MAX_32_BIT_OFFSET = 2**32 - 1
SAMPLE_TABLE_PATH = (b"mdia", b"minf", b"stbl")
CHUNK_OFFSET_DTYPES = {b"stco": ">u4", b"co64": ">u8"}


@dataclass(frozen=True)
class Mp4Layout:
    """What the muxer does not preserve of an MP4 or MOV file.

    Attributes:
        movie: The payload of its `moov` box.
        is_fast_start: Whether `moov` precedes the media data, so that playback can start during a download.
        has_manifest: Whether it has a C2PA manifest.
        xmp_packet: Its XMP metadata, or no bytes.
    """

    movie: bytes
    is_fast_start: bool
    has_manifest: bool
    xmp_packet: bytes

    @classmethod
    def from_path(cls, path: Path) -> Mp4Layout:
        """Read the layout of a file that FFmpeg has accepted."""
        movie, is_fast_start, has_manifest, xmp_packet = b"", False, False, b""
        with path.open("rb") as file:
            for box_type, _, payload_size in _iterate_file_boxes(file):
                if box_type == b"moov" and not movie:
                    movie = file.read(payload_size)
                is_fast_start |= box_type == b"mdat" and bool(movie)
                uuid = file.read(UUID_BYTES) if box_type == b"uuid" and payload_size >= UUID_BYTES else b""
                has_manifest |= uuid == C2PA_UUID
                if uuid == XMP_UUID:
                    xmp_packet = file.read(payload_size - UUID_BYTES)
        return cls(movie, is_fast_start, has_manifest, xmp_packet or find_payload(movie, b"udta", b"XMP_"))

    @property
    def timescale(self) -> int:
        """The units per second of the tracks' durations and edit lists."""
        return _read_header_field(find_payload(self.movie, b"mvhd"))

    def find_tracks(self, track_ids: Set[int]) -> list[bytes]:
        """Return the `trak` payloads with these IDs, except timecode and chapter tracks, which the muxer recreates.

        Raises:
            UnsupportedError: There is such a track, and the file is fragmented.
        """
        tracks = [box.payload for box in iterate_boxes(self.movie) if box.type == b"trak"]
        chapter_ids = {key for track in tracks for key in _parse_ids(find_payload(track, b"tref", b"chap"))}
        tracks = [
            track
            for track in tracks
            if _get_track_id(track) in track_ids - chapter_ids
            and find_payload(track, b"mdia", b"hdlr")[8:12] != b"tmcd"
        ]
        if tracks and find_payload(self.movie, b"mvex"):
            raise UnsupportedError(f"cannot copy track {_get_track_id(tracks[0])} of a fragmented file: unknown codec")
        return tracks


def append_tracks(output_path: Path, input_path: Path, tracks: list[bytes], new_ids: Mapping[int, int]) -> None:
    """Copy tracks and their samples into a file that ends with its `moov` box.

    Args:
        output_path: The muxed file, whose timescale is the input's.
        input_path: The file that holds the tracks' samples.
        tracks: Payloads from `Mp4Layout.find_tracks`.
        new_ids: The output's track ID for each input track that the muxer copied.
    """
    with output_path.open("r+b") as output, input_path.open("rb") as file:
        data_offset, boxes = _remove_movie(output)
        first_id = 1 + max(_get_track_id(box.payload) for box in boxes if box.type == b"trak")
        new_ids = {**new_ids, **{_get_track_id(track): key for key, track in enumerate(tracks, first_id)}}
        output.write(bytes(MAX_HEADER_BYTES))
        for track in tracks:
            offsets = _copy_chunks(track, file, output)
            track = _renumber_track(_replace_chunk_offsets(track, offsets, output.tell()), new_ids)
            boxes.insert(
                1 + max(index for index, box in enumerate(boxes) if box.type == b"trak"), FileBox(b"trak", track)
            )
        data_size, next_id = output.tell() - data_offset, (first_id + len(tracks)).to_bytes(4)
        output.write(
            join_boxes([(b"moov", _transform_box(join_boxes(boxes), (b"mvhd",), lambda header: header[:-4] + next_id))])
        )
        output.seek(data_offset)
        output.write(struct.pack(">I4sQ", 1, b"mdat", data_size))


def add_xmp_packet(output_path: Path, packet: bytes, *, is_quicktime: bool) -> None:
    """Add XMP metadata to a file that has a `udta` box in its final `moov` box, and keep `moov` last."""
    with output_path.open("r+b") as output:
        movie = join_boxes(_remove_movie(output)[1])
        if is_quicktime:
            movie = _transform_box(movie, (b"udta",), lambda user_data: user_data + join_boxes([(b"XMP_", packet)]))
        else:
            output.write(join_boxes([(b"uuid", XMP_UUID + packet)]))
        output.write(join_boxes([(b"moov", movie)]))


def move_movie_to_start(output_path: Path) -> None:
    """Move the final `moov` box of a file to just after its `ftyp` box."""
    with output_path.open("r+b") as output:
        end, boxes = _remove_movie(output)
        start = next(offset for box_type, offset, _ in _iterate_file_boxes(output) if box_type != b"ftyp")
        max_offset = end + 2 * len(join_boxes(boxes))

        def serialize_movie(shift: int) -> bytes:
            def shift_track(track: bytes) -> bytes:
                return _replace_chunk_offsets(track, _read_chunk_offsets(track) + shift, max_offset)

            return join_boxes([(b"moov", _transform_box(join_boxes(boxes), (b"trak",), shift_track))])

        movie = serialize_movie(len(serialize_movie(0)))
        for offset in reversed(range(start, end, COPY_BLOCK_BYTES)):
            output.seek(offset)
            block = output.read(min(COPY_BLOCK_BYTES, end - offset))
            output.seek(offset + len(movie))
            output.write(block)
        output.seek(start)
        output.write(movie)


def _iterate_file_boxes(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, offset and payload size of each top-level box, with `file` at the start of its payload."""
    offset, file_size = 0, file.seek(0, io.SEEK_END)
    while offset + 8 <= file_size:
        file.seek(offset)
        box_type, header_size, size = parse_box_header(file.read(MAX_HEADER_BYTES), file_size - offset)
        file.seek(offset + header_size)
        yield box_type, offset, max(0, min(size, file_size - offset) - header_size)
        offset += size


def _remove_movie(file: BinaryIO) -> tuple[int, list[FileBox]]:
    """Truncate a file at its `moov` box, and return the new size and the box's children."""
    offset, size = next((offset, size) for box_type, offset, size in _iterate_file_boxes(file) if box_type == b"moov")
    boxes = list(iterate_boxes(file.read(size)))
    file.truncate(file.seek(offset))
    return offset, boxes


def _transform_box(content: bytes, path: tuple[bytes, ...], transform: Callable[[bytes], bytes]) -> bytes:
    """Apply `transform` to the payload of each box at a path of nested types."""
    if not path:
        return transform(content)
    return join_boxes(
        (box_type, _transform_box(payload, path[1:], transform) if box_type == path[0] else payload)
        for box_type, payload in iterate_boxes(content)
    )


def _get_header_field_offset(header: bytes) -> int:
    """Return the offset after the creation and modification times: of the timescale in `mvhd`, or the ID in `tkhd`."""
    return 20 if header.startswith(b"\1") else 12


def _read_header_field(header: bytes) -> int:
    return int.from_bytes(header[_get_header_field_offset(header) :][:4])


def _get_track_id(track: bytes) -> int:
    return _read_header_field(find_payload(track, b"tkhd"))


def _parse_ids(payload: bytes) -> list[int]:
    return [int.from_bytes(payload[offset : offset + 4]) for offset in range(0, len(payload), 4)]


def _renumber_track(track: bytes, new_ids: Mapping[int, int]) -> bytes:
    def renumber_header(header: bytes) -> bytes:
        offset = _get_header_field_offset(header)
        return header[:offset] + new_ids[_read_header_field(header)].to_bytes(4) + header[offset + 4 :]

    def renumber_references(references: bytes) -> bytes:
        return join_boxes(
            (reference_type, b"".join(new_ids[key].to_bytes(4) for key in _parse_ids(payload) if key in new_ids))
            for reference_type, payload in iterate_boxes(references)
        )

    return _transform_box(_transform_box(track, (b"tkhd",), renumber_header), (b"tref",), renumber_references)


def _read_chunk_offsets(track: bytes) -> np.ndarray:
    box_type, payload = next(
        box for box in iterate_boxes(find_payload(track, *SAMPLE_TABLE_PATH)) if box.type in CHUNK_OFFSET_DTYPES
    )
    return np.frombuffer(payload, CHUNK_OFFSET_DTYPES[box_type], int.from_bytes(payload[4:8]), 8).astype(np.int64)


def _replace_chunk_offsets(track: bytes, offsets: np.ndarray, max_offset: int) -> bytes:
    box_type = b"co64" if max_offset > MAX_32_BIT_OFFSET else b"stco"
    new_box = FileBox(box_type, len(offsets).to_bytes(8) + offsets.astype(CHUNK_OFFSET_DTYPES[box_type]).tobytes())
    return _transform_box(
        track,
        SAMPLE_TABLE_PATH,
        lambda table: join_boxes(new_box if box.type in CHUNK_OFFSET_DTYPES else box for box in iterate_boxes(table)),
    )


@translate_codec_errors()
def _locate_chunks(track: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and size of each of a track's chunks."""
    table, offsets = find_payload(track, *SAMPLE_TABLE_PATH), _read_chunk_offsets(track)
    runs, sizes = find_payload(table, b"stsc"), find_payload(table, b"stsz")
    first_chunks, run_sample_counts, _ = np.frombuffer(runs, ">u4", 3 * int.from_bytes(runs[4:8]), 8).reshape(-1, 3).T
    run_indices = np.searchsorted(first_chunks, np.arange(len(offsets)) + 1, "right") - 1
    sample_counts = run_sample_counts[run_indices].astype(np.int64)
    constant_size, sample_count = struct.unpack_from(">II", sizes, 4)
    if constant_size:
        return offsets, sample_counts * constant_size
    ends = np.cumsum(np.pad(np.frombuffer(sizes, ">u4", sample_count, 12), (1, 0)), dtype=np.int64)
    return offsets, np.diff(ends[np.minimum(np.cumsum(sample_counts), sample_count)], prepend=0)


def _copy_chunks(track: bytes, file: BinaryIO, output: BinaryIO) -> np.ndarray:
    """Append a track's chunks to `output`, and return their new offsets."""
    (offsets, sizes), file_size = _locate_chunks(track), file.seek(0, io.SEEK_END)
    if sizes.sum(dtype=float) > file_size or ((offsets < 0) | (sizes < 0) | (offsets > file_size - sizes)).any():
        raise DamagedError(f"the file is truncated or corrupt: track {_get_track_id(track)} extends past its end")
    new_offsets = output.tell() + np.cumsum(sizes) - sizes
    for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
        file.seek(offset)
        output.writelines(
            file.read(min(COPY_BLOCK_BYTES, remaining)) for remaining in range(size, 0, -COPY_BLOCK_BYTES)
        )
    return np.asarray(new_offsets)
