"""BMP. The rows are rewritten in place, because Pillow would change most bit depths on saving."""

import io
import struct
from typing import override

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.image.backend import SingleImageBackend
from fewrnet.formats.orientation import DEFAULT_ORIENTATION
from fewrnet.formats.raster import Raster, create_opaque_palette, pack_samples, unpack_samples
from fewrnet.limits import check_image_size

RUN_LENGTH_COMPRESSIONS = (1, 2)
BIT_FIELDS_COMPRESSION = 3
PALETTE_BIT_DEPTHS = (1, 2, 4, 8)
DEFAULT_CHANNEL_MASKS = {16: (0x7C00, 0x3E0, 0x1F), 24: (0xFF0000, 0xFF00, 0xFF), 32: (0xFF0000, 0xFF00, 0xFF)}
FILE_HEADER_BYTES = 14
OS2_HEADER_BYTES = 12
MIN_ALPHA_HEADER_BYTES = 56
CHANNEL_MASKS_OFFSET = 54
BOTTOM_UP_ORIENTATION = 4


class BmpBackend(SingleImageBackend):
    """A BMP file. Run-length encoded rows are written uncompressed."""

    @override
    def decode_raster(self, page_number: int) -> Raster:
        content = bytearray(self.input_path.read_bytes())
        data_offset, header_size = struct.unpack_from("<II", content, 10)
        header_format = "<HHxxH" if header_size == OS2_HEADER_BYTES else "<iixxHI"
        width, signed_height, bit_depth, compression = (*struct.unpack_from(header_format, content, 18), 0)[:4]
        height, stride = abs(signed_height), (width * bit_depth + 31) // 32 * 4
        check_image_size(width, height)
        if compression > BIT_FIELDS_COMPRESSION or bit_depth not in (*PALETTE_BIT_DEPTHS, *DEFAULT_CHANNEL_MASKS):
            raise UnsupportedError(f"BMP with bit depth {bit_depth} and compression {compression} is not supported")
        if compression in RUN_LENGTH_COMPRESSIONS:
            content = _decompress_rows(content, data_offset, bit_depth, stride, is_bottom_up=signed_height > 0)
        if len(content) < (expected_size := data_offset + height * stride):
            raise DamagedError(f"the file is truncated: expected {expected_size} bytes, got {len(content)}")
        padded_rows = np.frombuffer(content, np.uint8, height * stride, data_offset).reshape(height, stride)
        rows = padded_rows[:, : (width * bit_depth + 7) // 8]
        self._content, self._rows, self._bit_depth = content, rows, bit_depth  # `rows` is a view of `content`.
        self._channel_masks = _read_channel_masks(content, header_size, bit_depth, compression)
        if bit_depth in PALETTE_BIT_DEPTHS:
            indices = unpack_samples(rows, bit_depth, width) if bit_depth < 8 else rows
            palette = _read_palette(content, header_size, data_offset, bit_depth)
            raster = Raster(indices, "palette", 2**bit_depth - 1, palette=palette)
        else:
            words = _to_words(rows, bit_depth)
            raster = Raster.from_samples(np.dstack([_extract_channel(words, mask) for mask in self._channel_masks]))
        raster.orientation = BOTTOM_UP_ORIENTATION if signed_height > 0 else DEFAULT_ORIENTATION
        return raster

    @override
    def encode_file(self, raster: Raster) -> bytes:
        rows, bit_depth, change_mask = self._rows, self._bit_depth, raster.change_mask
        if bit_depth in PALETTE_BIT_DEPTHS:
            rows[:] = pack_samples(raster.samples, bit_depth) if bit_depth < 8 else raster.samples[..., 0]
        else:
            words = _to_words(rows, bit_depth)
            words[change_mask] = _replace_channels(words[change_mask], raster.samples[change_mask], self._channel_masks)
            rows[:] = words.view(np.uint8).reshape(*words.shape, 4)[..., : bit_depth // 8].reshape(rows.shape)
        return bytes(self._content)


def _decompress_rows(
    content: bytearray, data_offset: int, bit_depth: int, stride: int, is_bottom_up: bool
) -> bytearray:
    """Return the same file without run-length encoding."""
    indices = np.asarray(BmpImageFile(io.BytesIO(content)))[:: -1 if is_bottom_up else 1]
    rows = pack_samples(indices, bit_depth) if bit_depth < 8 else indices
    uncompressed = content[:data_offset] + np.pad(rows, ((0, 0), (0, stride - rows.shape[1]))).tobytes()
    struct.pack_into("<I", uncompressed, 2, len(uncompressed))  # The file size.
    struct.pack_into("<II", uncompressed, 30, 0, len(uncompressed) - data_offset)  # The compression and data size.
    return uncompressed


def _read_palette(content: bytearray, header_size: int, data_offset: int, bit_depth: int) -> np.ndarray:
    entry_size = 3 if header_size == OS2_HEADER_BYTES else 4
    palette_offset = FILE_HEADER_BYTES + header_size
    entry_count = min(2**bit_depth, (data_offset - palette_offset) // entry_size)
    entries = np.frombuffer(content, np.uint8, entry_count * entry_size, palette_offset)
    return create_opaque_palette(entries.reshape(entry_count, entry_size)[:, 2::-1])


def _read_channel_masks(content: bytearray, header_size: int, bit_depth: int, compression: int) -> tuple[int, ...]:
    if compression != BIT_FIELDS_COMPRESSION:
        return DEFAULT_CHANNEL_MASKS.get(bit_depth, ())
    masks_format = "<4I" if header_size >= MIN_ALPHA_HEADER_BYTES else "<3I"
    return tuple(mask for mask in struct.unpack_from(masks_format, content, CHANNEL_MASKS_OFFSET) if mask)


def _to_words(rows: np.ndarray, bit_depth: int) -> np.ndarray:
    """Return each pixel as one uint32."""
    pixel_bytes = rows.reshape(len(rows), -1, bit_depth // 8)
    return np.pad(pixel_bytes, ((0, 0), (0, 0), (0, 4 - bit_depth // 8))).view("<u4")[..., 0]


def _extract_channel(words: np.ndarray, mask: int) -> np.ndarray:
    lowest_bit = mask & -mask
    return np.asarray((words & mask) // lowest_bit * 255 // (mask // lowest_bit), np.uint8)


def _replace_channels(words: np.ndarray, samples: np.ndarray, channel_masks: tuple[int, ...]) -> np.ndarray:
    for channel, mask in enumerate(channel_masks):
        lowest_bit = mask & -mask
        values = np.rint(samples[:, channel] / 255 * (mask // lowest_bit)).astype(np.uint32)
        words = words & ~np.uint32(mask) | values * lowest_bit
    return words
