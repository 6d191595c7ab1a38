"""JPEG patching: only the changed blocks are re-encoded, so the others lose no quality.

With a restart marker after each minimum coded unit (MCU) and the standard Huffman tables, each MCU is a run of bytes
that can be replaced by another. libjpeg sets restart intervals only in whole rows, so the affected rows are relabeled
as an image one MCU wide, which has the same sequence of MCUs. Every conversion is a lossless transcode in memory.
"""

import io
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched, cycle

import cv2
import imagecodecs
import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.codecs import dct
from fewrnet.imageops import Mask, downsample_mask

HUFFMAN_MARKER = 0xC4
HUFFMAN_HEADER_BYTES = 17  # The class and ID, and the number of codes of each length.
MAX_DC_BITS = 11
MAX_AC_BITS = 10
RESTART_INTERVAL_MARKER = 0xDD
RESTART_MARKERS = [bytes([0xFF, 0xD0 + index]) for index in range(8)]
RESTART_PATTERN = re.compile(rb"\xff[\xd0-\xd7]")
BLOCK_SIZE_PX = 8
MAX_HEIGHT_PX = 65500  # libjpeg's limit.
MAX_SIZE_RATIO = 1.03  # Of the output to the input. Above it, a further pass optimizes the Huffman tables.
RGB_TO_YCC = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32)


@dataclass(frozen=True)
class _Component:
    id: int
    width_blocks: int  # In one MCU, as is the height.
    height_blocks: int
    quantization_table: list[int]


@dataclass(frozen=True)
class _Layout:
    """The headers that a stream has once it is transcoded to one sequential scan with the standard Huffman tables."""

    height: int
    width: int
    is_ycc: bool
    tables: list[bytes]
    frame_header: bytes
    scan_header: bytes
    components: list[_Component]

    @classmethod
    def from_stream(cls, stream: bytes) -> _Layout:
        frame_header = next(segment for segment in dct.iterate_segments(stream)[0] if segment[1] in dct.FRAME_MARKERS)
        height, width = struct.unpack_from(">HH", frame_header, 5)
        # Relabeled as one pixel, the stream is transcoded at once, and gives the same headers.
        stream = _transcode_stream(stream.replace(frame_header, _set_frame_size(frame_header, 1, 1), 1))
        *segments, scan = dct.iterate_segments(stream)[0]
        frame_header = next(segment for segment in segments if segment[1] in dct.FRAME_MARKERS)
        tables = [segment for segment in segments if segment[1] != frame_header[1]]
        if len(frame_header) == 13:  # A single component has one block in an MCU, whatever its sampling factors.
            frame_header = frame_header[:11] + b"\x11" + frame_header[12:]
        quantization = JpegImageFile(io.BytesIO(stream)).quantization
        components = [
            _Component(component_id, factors >> 4, factors & 15, quantization[table_index])
            for component_id, factors, table_index in struct.iter_unpack("BBB", frame_header[10:])
        ]
        if not all(all(component.quantization_table) for component in components):
            raise ValueError("a JPEG quantization step is zero")
        is_ycc = imagecodecs.jpeg_info(stream)["colorspace"] in ("YCbCr", "YCCK")
        return cls(height, width, is_ycc, tables, frame_header, scan[: 2 + int.from_bytes(scan[2:4])], components)

    @property
    def mcu_height(self) -> int:
        return BLOCK_SIZE_PX * max(component.height_blocks for component in self.components)

    @property
    def mcu_width(self) -> int:
        return BLOCK_SIZE_PX * max(component.width_blocks for component in self.components)

    @property
    def mcus_per_row(self) -> int:
        return -(-self.width // self.mcu_width)

    def batch_rows(self, mcu_mask: Mask) -> Iterator[tuple[int, ...]]:
        """Yield the indices of the rows that have a set element, as many at a time as fit in one column of MCUs."""
        row_count = max(1, MAX_HEIGHT_PX // (self.mcu_height * self.mcus_per_row))
        return batched(np.flatnonzero(mcu_mask.any(1)).tolist(), row_count, strict=False)

    def create_stream(self, size: tuple[int, int], intervals: Sequence[bytes], mcus_per_interval: int) -> bytes:
        frame_header = _set_frame_size(self.frame_header, *size)
        restart_interval = dct.create_segment(RESTART_INTERVAL_MARKER, mcus_per_interval.to_bytes(2))
        scan = b"".join(map(bytes.__add__, intervals, cycle(RESTART_MARKERS)))[:-2]
        segments = [*self.tables, frame_header, restart_interval, self.scan_header, scan]
        return b"".join([dct.SOI_MARKER, *segments, dct.EOI_MARKER])


@dataclass(frozen=True)
class JpegPatch:
    """A stream and its re-encoded MCUs. It needs no samples, so the caller can release those before `apply_patch`."""

    stream: bytes
    layout: _Layout
    mcu_mask: Mask
    new_mcus: list[bytes]  # One for each set element of `mcu_mask`, in row-major order.

    @classmethod
    def from_samples(
        cls, stream: bytes, samples: np.ndarray, change_mask: Mask, is_ycc: bool | None = None
    ) -> JpegPatch:
        """Encode the MCUs that contain a changed pixel. The arguments are those of `patch_jpeg`."""
        stream = dct.join_image_segments(dct.iterate_segments(stream)[0])
        with translate_codec_errors():
            layout = _Layout.from_stream(stream)
        is_ycc = layout.is_ycc if is_ycc is None else is_ycc
        mcu_mask = downsample_mask(change_mask[: layout.height, : layout.width], layout.mcu_height, layout.mcu_width)
        new_mcus = []
        for row_indices in layout.batch_rows(mcu_mask):
            pixels = np.concatenate([_gather_mcus(samples, layout, index, mcu_mask[index]) for index in row_indices])
            new_mcus += _encode_mcus(pixels, layout, is_ycc)
        return cls(stream, layout, mcu_mask, new_mcus)

    def apply_patch(self) -> list[bytes]:
        """Return the segments of the patched stream, as `patch_jpeg` does."""
        layout, mcus_per_row, new_mcus = self.layout, self.layout.mcus_per_row, iter(self.new_mcus)
        row_stream = _transcode_stream(self.stream, restart_rows=1)
        with translate_codec_errors():
            # libjpeg silently garbles a coefficient for which the standard tables have no code.
            if _has_oversized_symbols(self.stream) and not np.array_equal(
                dct.decode_jpeg(self.stream), dct.decode_jpeg(row_stream)
            ):
                raise ValueError("a JPEG coefficient is out of range")
        rows = _split_intervals(row_stream)
        for row_indices in layout.batch_rows(self.mcu_mask):
            column_size = len(row_indices) * mcus_per_row * layout.mcu_height, layout.mcu_width
            column = layout.create_stream(column_size, [rows[index] for index in row_indices], mcus_per_row)
            mcus = _split_intervals(_transcode_stream(column, restart_rows=1))
            row_offsets, columns = np.nonzero(self.mcu_mask[list(row_indices)])
            for index in (row_offsets * mcus_per_row + columns).tolist():
                mcus[index] = next(new_mcus)
            column = _transcode_stream(layout.create_stream(column_size, mcus, 1), restart_rows=mcus_per_row)
            for index, row in zip(row_indices, _split_intervals(column), strict=True):
                rows[index] = row
        patched = layout.create_stream((layout.height, layout.width), rows, mcus_per_row)
        if len(patched) > MAX_SIZE_RATIO * len(self.stream):
            patched = _transcode_stream(patched, optimize=True)
        return [segment for segment in dct.iterate_segments(patched)[0] if not dct.is_metadata(segment)]


def patch_jpeg(stream: bytes, samples: np.ndarray, change_mask: Mask, is_ycc: bool | None = None) -> list[bytes]:
    """Re-encode the MCUs that contain a changed pixel, and keep the coefficients of all others.

    Args:
        stream: The original JPEG stream.
        samples: (height, width, channels) uint8, as from `decode_jpeg`, with the changes.
        change_mask: (height, width). True at each changed pixel.
        is_ycc: Whether the stream holds YCbCr or YCCK, for a container that overrides the stream's own markers.

    Returns:
        The new table, frame and scan segments, without metadata, SOI and EOI.

    Raises:
        DamagedError: The stream's coefficients or tables are invalid.
    """
    return JpegPatch.from_samples(stream, samples, change_mask, is_ycc).apply_patch()


def _set_frame_size(frame_header: bytes, height: int, width: int) -> bytes:
    return frame_header[:5] + struct.pack(">HH", height, width) + frame_header[9:]


@translate_codec_errors()
def _transcode_stream(stream: bytes, restart_rows: int = 0, optimize: bool = False) -> bytes:
    return bytes(imagecodecs.jpeg_transcode(stream, restart=restart_rows, optimize=optimize, copy="none"))


def _has_oversized_symbols(stream: bytes) -> bool:
    """Return whether a Huffman table can encode a coefficient that no 8-bit image has."""
    for segment in dct.iterate_segments(stream)[0]:
        tables = segment[4:] if segment[1] == HUFFMAN_MARKER else b""
        while tables:
            end = HUFFMAN_HEADER_BYTES + sum(tables[1:HUFFMAN_HEADER_BYTES])
            max_bits = MAX_AC_BITS if tables[0] >> 4 else MAX_DC_BITS
            if any(symbol & 15 > max_bits for symbol in tables[HUFFMAN_HEADER_BYTES:end]):
                return True
            tables = tables[end:]
    return False


def _split_intervals(stream: bytes) -> list[bytes]:
    """Return the entropy-coded data between the restart markers of a stream with one scan."""
    scan = dct.iterate_segments(stream)[0][-1]
    return RESTART_PATTERN.split(scan[2 + int.from_bytes(scan[2:4]) :])


def _gather_mcus(samples: np.ndarray, layout: _Layout, row_index: int, row_mask: Mask) -> np.ndarray:
    """Stack the selected MCUs of one row into a column of shape (count * MCU height, MCU width, channels)."""
    height, width = layout.mcu_height, layout.mcu_width
    band = samples[row_index * height : (row_index + 1) * height, : len(row_mask) * width]
    band = cv2.copyMakeBorder(band, 0, height - len(band), 0, -band.shape[1] % width, cv2.BORDER_REPLICATE)
    return np.asarray(
        band.reshape(height, len(row_mask), -1).swapaxes(0, 1)[row_mask].reshape(-1, width, samples.shape[2])
    )


def _encode_mcus(pixels: np.ndarray, layout: _Layout, is_ycc: bool) -> list[bytes]:
    """Encode a column of MCUs. Each component is a gray scan of its own, which allows any sampling factors."""
    mcu_count = len(pixels) // layout.mcu_height
    channels = cv2.split(cv2.transform(pixels, _create_ycc_matrix(pixels.shape[2])) if is_ycc else pixels)
    segments = [dct.SOI_MARKER, *layout.tables, _set_frame_size(layout.frame_header, len(pixels), layout.mcu_width)]
    for channel, component in zip(channels, layout.components, strict=True):
        size = BLOCK_SIZE_PX * component.width_blocks, BLOCK_SIZE_PX * component.height_blocks * mcu_count
        plane, buffer = cv2.resize(channel, size, interpolation=cv2.INTER_AREA), io.BytesIO()
        Image.fromarray(plane).save(buffer, "JPEG", qtables=[component.quantization_table])
        *tables, scan = dct.iterate_segments(buffer.getvalue())[0]
        segments += [table for table in tables if table[1] == HUFFMAN_MARKER]
        segments.append(scan[:5] + bytes([component.id]) + scan[6:])
    return _split_intervals(_transcode_stream(b"".join([*segments, dct.EOI_MARKER]), restart_rows=1))


@cache
def _create_ycc_matrix(channel_count: int) -> np.ndarray:
    """Return the affine transform from RGB to YCbCr, or from CMYK to YCCK."""
    matrix = np.eye(channel_count, channel_count + 1)
    matrix[:3, :3] = RGB_TO_YCC if channel_count == 3 else -RGB_TO_YCC
    matrix[:3, -1] = 0 if channel_count == 3 else 255, 128, 128
    return matrix
