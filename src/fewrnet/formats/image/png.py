"""PNG files, and the filtered Deflate encoding that PDF shares with them."""

import struct
import zlib
from typing import override

import imagecodecs
import numpy as np

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.image.backend import SingleImageBackend
from fewrnet.formats.image.png_metadata import Chunk, get_chunk_note, sanitize_chunk
from fewrnet.formats.metadata import TRAILER_NOTE, contains_media
from fewrnet.formats.orientation import parse_orientation
from fewrnet.formats.raster import Raster, pack_samples
from fewrnet.formats.xmp import NOTE
from fewrnet.limits import check_image_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRAY_COLOR_TYPE = 0
RGB_COLOR_TYPE = 2
PALETTE_COLOR_TYPE = 3
UP_FILTER = 2
TARGET_SIZE_RATIO = 1.25  # Of the output to the input. Above it, slower compression is tried.
MIN_CONTINUOUS_TONE_FRACTION = 0.25  # Of bytes that differ from their left neighbor.
MAX_COLOR_KEY_ALPHA = 0.04  # A restored pixel with less alpha becomes the transparent color.


class PngBackend(SingleImageBackend):
    """A PNG file. Every chunk that is still valid for the changed pixels is copied."""

    @override
    def decode_raster(self, page_number: int) -> Raster:
        with self.input_path.open("rb") as file:
            width, height, self._bit_depth, color_type = struct.unpack(">16xIIBB", file.read(26))
        check_image_size(width, height)
        chunks, self._trailer = _parse_chunks(self.input_path.read_bytes())
        self._chunks, payloads = chunks, dict(chunks)
        if chunks[0][0] != b"IHDR":
            raise DamagedError("the file is corrupt: its first chunk is not IHDR")
        if b"acTL" in payloads:
            raise UnsupportedError("animated PNG is not supported")
        raster = _decode_chunks(chunks, self._bit_depth, color_type)
        has_color_key = b"tRNS" in payloads and color_type in (GRAY_COLOR_TYPE, RGB_COLOR_TYPE)
        self._color_key = np.frombuffer(payloads[b"tRNS"], ">u2") if has_color_key else None
        if self._color_key is not None:
            raster = _convert_key_to_alpha(raster, self._color_key)
        raster.orientation = parse_orientation(payloads.get(b"eXIf"))
        return raster

    @override
    def encode_file(self, raster: Raster) -> bytes:
        samples = raster.samples if self._color_key is None else _convert_alpha_to_key(raster, self._color_key)
        image_data = deflate_rows(samples, self._bit_depth, TARGET_SIZE_RATIO * self.input_path.stat().st_size)
        data_index = next(index for index, (chunk_type, _) in enumerate(self._chunks) if chunk_type == b"IDAT")
        leading_chunks, trailing_chunks = (
            list(filter(None, map(sanitize_chunk, chunks)))
            for chunks in (self._chunks[1:data_index], self._chunks[data_index:])
        )
        self.notes += filter(None, map(get_chunk_note, self._chunks))
        trailer = self._trailer
        if contains_media(trailer):
            trailer = b""
            self.notes.append(TRAILER_NOTE)
        header = (b"IHDR", self._chunks[0][1][:12] + b"\0")  # The last byte turns interlacing off.
        comment = (b"tEXt", b"Comment\0" + NOTE.encode())
        return _join_chunks([header, *leading_chunks, comment, (b"IDAT", image_data), *trailing_chunks]) + trailer


def deflate_rows(samples: np.ndarray, bit_depth: int, target_size: float) -> bytes:
    """Encode samples as a zlib stream of PNG-filtered rows.

    Args:
        samples: (height, width, channels), uint8 or uint16.
        bit_depth: The bits for each sample: 1, 2, 4, 8 or 16.
        target_size: A size in bytes. Slower methods are tried only while the result is larger.
    """
    rows = np.ascontiguousarray(pack_samples(samples, bit_depth) if bit_depth < 8 else samples)
    rows = rows.astype(rows.dtype.newbyteorder(">"), copy=False).reshape(len(rows), -1).view(np.uint8)
    # The Up filter helps on scans and photos, but not on flat artwork.
    sampled_rows, pixel_size = rows[::16], max(1, bit_depth * samples.shape[2] // 8)
    edge_count = (sampled_rows[:, pixel_size:] != sampled_rows[:, :-pixel_size]).sum()
    is_continuous_tone = bit_depth >= 8 and edge_count > MIN_CONTINUOUS_TONE_FRACTION * sampled_rows.size
    filtered_rows = np.pad(rows, ((0, 0), (1, 0)))
    if is_continuous_tone:
        filtered_rows[:, 0] = UP_FILTER
        filtered_rows[1:, 1:] -= rows[:-1]
    streams = [bytes(imagecodecs.deflate_encode(filtered_rows.tobytes(), level=1 if is_continuous_tone else 6))]
    if len(streams[0]) > target_size:
        streams.append(bytes(imagecodecs.deflate_encode(np.pad(rows, ((0, 0), (1, 0))).tobytes(), level=8)))
    if bit_depth >= 8 and min(map(len, streams)) > target_size:  # libpng selects the best filter for each row.
        chunks, _ = _parse_chunks(bytes(imagecodecs.png_encode(np.ascontiguousarray(samples), level=7)))
        streams.append(b"".join(payload for chunk_type, payload in chunks if chunk_type == b"IDAT"))
    return min(streams, key=len)


def _compute_checksum(chunk_type: bytes, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(chunk_type)).to_bytes(4)


def _parse_chunks(content: bytes) -> tuple[list[Chunk], bytes]:
    """Return the chunks up to IEND, and the bytes after it."""
    chunks: list[Chunk] = []
    position = len(SIGNATURE)
    while not chunks or chunks[-1][0] != b"IEND":
        length = int.from_bytes(content[position : position + 4])
        chunk_type, end = content[position + 4 : position + 8], position + 12 + length
        if end > len(content):
            raise DamagedError(f"the file is truncated: expected at least {end} bytes, got {len(content)}")
        chunks.append((chunk_type, content[position + 8 : end - 4]))
        if chunk_type.isupper() and _compute_checksum(*chunks[-1]) != content[end - 4 : end]:
            name = chunk_type.decode("ascii", "replace")
            raise DamagedError(f"the file is corrupt: its {name} chunk has the wrong checksum")
        position = end
    return chunks, content[position:]


def _join_chunks(chunks: list[Chunk]) -> bytes:
    parts = [SIGNATURE]
    for chunk_type, payload in chunks:
        parts += len(payload).to_bytes(4), chunk_type, payload, _compute_checksum(chunk_type, payload)
    return b"".join(parts)


def _decode_chunks(chunks: list[Chunk], bit_depth: int, color_type: int) -> Raster:
    """Decode the stored samples. The decoder gets no palette or transparency chunk, because it would expand them."""
    header, payloads = chunks[0][1], dict(chunks)
    header = header[:9] + bytes([GRAY_COLOR_TYPE if color_type == PALETTE_COLOR_TYPE else color_type]) + header[10:]
    data_chunks = [chunk for chunk in chunks if chunk[0] in (b"IDAT", b"IEND")]
    samples = imagecodecs.png_decode(_join_chunks([(b"IHDR", header), *data_chunks]))
    max_value = 2**bit_depth - 1
    if bit_depth < 8:
        samples //= 255 // max_value
    if color_type != PALETTE_COLOR_TYPE:
        return Raster.from_samples(samples, max_value)
    colors = np.frombuffer(payloads[b"PLTE"], np.uint8).reshape(-1, 3)
    alphas = np.frombuffer(payloads.get(b"tRNS", b"").ljust(len(colors), b"\xff"), np.uint8, len(colors))
    return Raster(samples, "palette", max_value, palette=np.column_stack([colors, alphas]))


def _convert_key_to_alpha(raster: Raster, color_key: np.ndarray) -> Raster:
    """Add an alpha channel that is zero where a pixel equals the transparent color."""
    alpha = (raster.samples != color_key).any(2, keepdims=True) * raster.samples.dtype.type(raster.max_value)
    return Raster.from_samples(np.concatenate([raster.samples, alpha], 2), raster.max_value)


def _convert_alpha_to_key(raster: Raster, color_key: np.ndarray) -> np.ndarray:
    """Drop the alpha channel. Each changed pixel is composited over white, or becomes the transparent color."""
    colors, change_mask = raster.samples[..., :-1], raster.change_mask
    alpha = raster.samples[..., -1:][change_mask] / raster.max_value
    composite = np.rint(colors[change_mask] * alpha + raster.max_value * (1 - alpha))
    colors[change_mask] = np.where(alpha < MAX_COLOR_KEY_ALPHA, color_key, composite)
    return colors
