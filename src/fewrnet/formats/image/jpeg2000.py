"""JPEG 2000, as a JP2 file or a raw codestream. A lossless image stays lossless."""

import io
import struct
from typing import override

import imagecodecs
import numpy as np
from PIL import Image

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.boxes import UUID_BYTES, XMP_UUID, FileBox, iterate_boxes, join_boxes
from fewrnet.formats.image.backend import SingleImageBackend
from fewrnet.formats.metadata import C2PA_NOTE, sanitize_exif, sanitize_photoshop_resources
from fewrnet.formats.orientation import parse_orientation
from fewrnet.formats.raster import Raster, create_opaque_palette
from fewrnet.formats.xmp import NOTE, add_history_event, sanitize_xmp
from fewrnet.limits import check_image_size

CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"
CODING_STYLE_MARKER = b"\xff\x52"
COMMENT_MARKER = b"\xff\x64"
END_MARKER = b"\xff\xd9"
EXIF_UUID = b"JpgTiffExif->JP2"
PHOTOSHOP_UUID = bytes.fromhex("2c4c0100850440b9a03e562148d6dfeb")
UUID_SANITIZERS = {EXIF_UUID: sanitize_exif, PHOTOSHOP_UUID: sanitize_photoshop_resources, XMP_UUID: sanitize_xmp}
PRECISION_OFFSET = 42  # Of the first component's bit depth minus 1, whose high bit marks signed samples.
TRANSFORM_OFFSET = 13  # Of the wavelet type, from CODING_STYLE_MARKER.
CMYK_COLOR_SPACE = 12
SYCC_COLOR_BOX = b"colr\1\0\0\0\0\0\x12"
SRGB_COLOR_BOX = b"colr\1\0\0\0\0\0\x10"
HIGH_DEPTH_PSNR_DB = 60  # The target for a lossy image that is not 8-bit.
MAX_LOSSLESS_SIZE_RATIO = 1.5  # If lossless encoding exceeds the original by more, the original was lossy.


class Jpeg2000Backend(SingleImageBackend):
    """A JP2 file or a raw codestream."""

    @override
    def decode_raster(self, page_number: int) -> Raster:
        self._content = self.input_path.read_bytes()
        raster = decode_jpeg2000(self._content)
        payloads = (payload for _, payload in _parse_boxes(self._content))
        exif_block = next((payload[len(EXIF_UUID) :] for payload in payloads if payload.startswith(EXIF_UUID)), None)
        raster.orientation = parse_orientation(exif_block)
        return raster

    @override
    def encode_file(self, raster: Raster) -> bytes:
        boxes = _parse_boxes(self._content)
        if sum(box.type == b"jp2c" for box in boxes) > 1:
            raise UnsupportedError("cannot write a JPEG 2000 file with several codestreams")
        if any(map(_is_manifest, boxes)):
            self.notes.append(C2PA_NOTE)
        return _update_metadata(encode_jpeg2000(self._content, raster))


def decode_jpeg2000(content: bytes) -> Raster:
    """Decode a JP2 file or a raw codestream.

    Raises:
        DamagedError: The data is truncated.
        UnsupportedError: Its samples are signed.
        LimitError: The image exceeds the pixel limit.
    """
    codestream = _find_codestream(content)
    right, bottom, left, top = struct.unpack_from(">IIII", codestream, 8)
    check_image_size(right - left, bottom - top)
    if not codestream.rstrip(b"\0\r\n").endswith(END_MARKER):
        raise DamagedError("the JPEG 2000 data is truncated: it has no end marker")
    if codestream[PRECISION_OFFSET] & 0x80:
        raise UnsupportedError("JPEG 2000 with signed samples is not supported")
    max_value = 2 ** (codestream[PRECISION_OFFSET] + 1) - 1
    header = dict(iterate_boxes(dict(_parse_boxes(content)).get(b"jp2h", b"")))
    if _get_color_space(header) == CMYK_COLOR_SPACE:
        return Raster(imagecodecs.jpeg2k_decode(codestream), "cmyk", max_value)
    if b"pclr" in header:
        entry_count, channel_count = struct.unpack_from(">HB", header[b"pclr"])
        entries = np.frombuffer(header[b"pclr"], np.uint8, entry_count * channel_count, 3 + channel_count)
        palette = create_opaque_palette(entries.reshape(entry_count, channel_count)[:, :3])
        return Raster(imagecodecs.jpeg2k_decode(codestream), "palette", max_value, palette=palette)
    return Raster.from_samples(imagecodecs.jpeg2k_decode(content), max_value)


def encode_jpeg2000(content: bytes, raster: Raster) -> bytes:
    """Return `content` with the samples of `raster` and without thumbnails. A lossy image keeps about its size."""
    codestream = _encode_codestream(_find_codestream(content), raster)
    if content.startswith(CODESTREAM_SIGNATURE):
        return codestream
    # The decoder converts sYCC to RGB, so the header must now declare sRGB.
    return join_boxes(
        [
            (box_type, codestream if box_type == b"jp2c" else payload.replace(SYCC_COLOR_BOX, SRGB_COLOR_BOX))
            for box_type, payload in (_sanitize_box(box) for box in _parse_boxes(content) if not _is_manifest(box))
        ]
    )


def _encode_codestream(original: bytes, raster: Raster) -> bytes:
    samples = np.ascontiguousarray(raster.samples)
    samples = samples[..., 0] if samples.shape[2] == 1 else samples
    is_reversible = original[original.index(CODING_STYLE_MARKER) + TRANSFORM_OFFSET] == 1
    is_8_bit, is_rgb = raster.max_value == 255, raster.color_model == "rgb"
    codestream = b""
    if is_reversible or not is_8_bit:
        codestream = bytes(
            imagecodecs.jpeg2k_encode(
                samples,
                None if is_reversible else HIGH_DEPTH_PSNR_DB,
                codecformat="j2k",
                reversible=is_reversible,
                bitspersample=original[PRECISION_OFFSET] + 1,
                mct=is_rgb,
                planar=False,
            )
        )
    # Lossy images may also use the reversible transform, which only their size reveals.
    is_lossy = not is_reversible or len(codestream) > MAX_LOSSLESS_SIZE_RATIO * len(original)
    if not (is_lossy and is_8_bit and raster.color_model != "palette"):
        return codestream
    buffer, compression_ratio = io.BytesIO(), max(1, samples.size / len(original))
    Image.fromarray(samples).save(
        buffer, "JPEG2000", no_jp2=True, irreversible=True, quality_layers=[compression_ratio], mct=int(is_rgb)
    )
    return buffer.getvalue()


def _is_manifest(box: FileBox) -> bool:
    return box.type == b"jumb" and b"c2pa" in box.payload


def _sanitize_box(box: FileBox) -> FileBox:
    uuid = box.payload[:UUID_BYTES]
    if box.type == b"uuid" and uuid in UUID_SANITIZERS:
        return FileBox(box.type, uuid + UUID_SANITIZERS[uuid](box.payload[UUID_BYTES:]))
    return box


def _update_metadata(content: bytes) -> bytes:
    if content.startswith(CODESTREAM_SIGNATURE):
        size_segment_end = 4 + int.from_bytes(content[4:6])
        comment = COMMENT_MARKER + (len(NOTE) + 4).to_bytes(2) + b"\0\1" + NOTE.encode()
        return content[:size_segment_end] + comment + content[size_segment_end:]
    boxes = _parse_boxes(content)
    xmp_box = next((box for box in boxes if box[0] == b"uuid" and box[1].startswith(XMP_UUID)), None)
    packet = add_history_event(xmp_box[1][len(XMP_UUID) :] if xmp_box else None)
    return join_boxes([*(box for box in boxes if box is not xmp_box), (b"uuid", XMP_UUID + packet)])


def _parse_boxes(content: bytes) -> list[FileBox]:
    return [] if content.startswith(CODESTREAM_SIGNATURE) else list(iterate_boxes(content))


def _find_codestream(content: bytes) -> bytes:
    if content.startswith(CODESTREAM_SIGNATURE):
        return content
    if (codestream := dict(_parse_boxes(content)).get(b"jp2c")) is None:
        raise DamagedError("the JPEG 2000 data is truncated before its codestream")
    return codestream


def _get_color_space(header: dict[bytes, bytes]) -> int | None:
    """Return the enumerated color space, or None if an ICC profile defines it."""
    color_box = header.get(b"colr", b"")
    return int.from_bytes(color_box[3:7]) if color_box.startswith(b"\1") else None
