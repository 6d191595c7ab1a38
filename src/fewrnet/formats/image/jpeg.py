"""JPEG files, with the images that the Multi-Picture Format (MPF) appends to them."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import override

import numpy as np
from PIL import Image, ImageOps

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.codecs import dct
from fewrnet.formats.codecs.dct_patch import JpegPatch
from fewrnet.formats.image.auxiliary import ImageChange, reduce_image
from fewrnet.formats.image.backend import ImageBackend
from fewrnet.formats.image.jpeg_metadata import MPF_PREFIX, sanitize_segments, update_container_directory
from fewrnet.formats.metadata import TRAILER_NOTE, contains_media, get_byte_order, iterate_ifd_entries
from fewrnet.formats.orientation import parse_orientation, undo_orientation
from fewrnet.formats.raster import Raster
from fewrnet.formats.xmp import NOTE
from fewrnet.imageops import ImageArray, Mask

MPF_ENTRIES_TAG = 0xB002
MPF_HEADER_BYTES = 8  # The marker, the length and MPF_PREFIX.
MPF_ENTRY_BYTES = 16
PREVIEW_CLASS = 1
MULTI_FRAME_CLASS = 2  # Stereo pairs, panoramas and views from several angles.
GAIN_MAP_SIGNATURES = (b"hdr-gain-map", b"HDRGainMap", b"urn:iso:std:iso:ts:21496")


@dataclass(eq=False)
class _JpegImage:
    entry_offset: int  # Of its MPF entry, from the start of the index.
    image_class: int
    original: bytes
    stream: bytes


class JpegBackend(ImageBackend):
    """A JPEG file. The other frames of a multi-frame file are pages, and previews and gain maps are regenerated."""

    def __init__(self, input_path: Path, temp_directory: Path | None = None) -> None:
        super().__init__(input_path, temp_directory)
        content = input_path.read_bytes()
        self._primary = _JpegImage(0, 0, content, content)
        self._appended, self._trailer = _parse_appended_images(content)
        self._pages = [self._primary, *(image for image in self._appended if image.image_class == MULTI_FRAME_CLASS)]
        self._patches: dict[_JpegImage, JpegPatch] = {}
        self.page_count = len(self._pages)

    @override
    def decode_raster(self, page_number: int) -> Raster:
        return _decode_stream(self._pages[page_number - 1].original)

    @override
    def get_codec_margin(self, page_number: int) -> int:
        return dct.MAX_MCU_SIZE_PX + 1

    @override
    def store_page(self, page_number: int, raster: Raster) -> None:
        page = self._pages[page_number - 1]
        self._patches[page] = JpegPatch.from_samples(page.original, raster.samples, raster.change_mask)
        if page is self._primary and (images := [image for image in self._appended if image not in self._pages]):
            restored = _render_stored(raster)
            change = ImageChange(reduce_image(_render_stored(_decode_stream(page.original))), reduce_image(restored))
            for image in images:
                if regenerated := _regenerate_image(image, restored, change):
                    self._patches[image] = JpegPatch.from_samples(image.original, *regenerated)

    @override
    def save(self, output_path: Path) -> None:
        for image, patch in self._patches.items():  # This takes much memory, which the decoded page no longer does.
            original_segments = dct.iterate_segments(image.original)[0]
            metadata, notes = sanitize_segments(list(filter(dct.is_metadata, original_segments)))
            self.notes += notes
            image.stream = b"".join([dct.SOI_MARKER, *metadata, *patch.apply_patch(), dct.EOI_MARKER])
        segments = dct.iterate_segments(self._primary.stream)[0]
        new_lengths = {len(image.original): len(image.stream) for image in self._appended}
        metadata = [update_container_directory(segment, new_lengths) for segment in filter(dct.is_metadata, segments)]
        metadata.append(dct.create_segment(dct.COMMENT_MARKER, NOTE.encode()))
        image_segments = [segment for segment in segments if not dct.is_metadata(segment)]
        primary = bytearray().join([dct.SOI_MARKER, *metadata, *image_segments, dct.EOI_MARKER])
        if index_segment := _find_index_segment(metadata):
            _update_index(primary, primary.index(index_segment) + MPF_HEADER_BYTES, self._appended)
        trailer = self._trailer
        if contains_media(trailer):
            trailer = b""
            self.notes.append(TRAILER_NOTE)
        output_path.write_bytes(b"".join([primary, *(image.stream for image in self._appended), trailer]))


def _regenerate_image(image: _JpegImage, restored: ImageArray, change: ImageChange) -> tuple[np.ndarray, Mask] | None:
    """Return an appended image's samples without the mark and its change mask, or None if it does not show the mark."""
    try:
        with translate_codec_errors():
            samples = np.atleast_3d(dct.decode_jpeg(image.original))
    except (DamagedError, UnsupportedError) as error:
        raise type(error)(f"cannot check an appended image for the mark: {error.cause}") from error
    height, width, channel_count = samples.shape
    if image.image_class == PREVIEW_CLASS and channel_count in (1, 3):
        preview = ImageOps.pad(Image.fromarray(restored), (width, height)).convert("L" if channel_count == 1 else "RGB")
        return np.atleast_3d(preview), np.ones((height, width), bool)
    is_gain_map = any(signature in image.original for signature in GAIN_MAP_SIGNATURES)
    if (is_gain_map and change.is_aligned(samples.shape)) or change.is_visible(samples):
        return change.regenerate_image(samples, restored)
    return None


def _decode_stream(stream: bytes) -> Raster:
    samples = np.atleast_3d(dct.decode_jpeg(stream))
    raster = Raster(samples, "cmyk", inverted=True) if samples.shape[2] == 4 else Raster.from_samples(samples)
    segments, _ = dct.iterate_segments(stream)
    raster.orientation = parse_orientation(
        next((segment[4:] for segment in segments if segment[4:9] == b"Exif\0"), None)
    )
    return raster


def _render_stored(raster: Raster) -> ImageArray:
    return np.ascontiguousarray(undo_orientation(raster.render(), raster.orientation))


def _find_index_segment(segments: list[bytes]) -> bytes | None:
    return next((segment for segment in segments if segment.startswith(MPF_PREFIX, 4)), None)


def _list_entry_offsets(index: bytes | bytearray) -> range:
    """Return the offsets of the entries in an MPF index. A malformed index has none."""
    try:
        byte_order = get_byte_order(index)
        for tag, _, length, position in iterate_ifd_entries(index, struct.unpack_from(byte_order + "I", index, 4)[0]):
            if tag == MPF_ENTRIES_TAG:
                (start,) = struct.unpack_from(byte_order + "I", index, position)
                return range(start, min(start + length, len(index)) - MPF_ENTRY_BYTES + 1, MPF_ENTRY_BYTES)
    except struct.error:
        return range(0)
    return range(0)


def _parse_appended_images(content: bytes) -> tuple[list[_JpegImage], bytes]:
    """Return the images that the MPF index locates after the primary image, and the remaining appended bytes."""
    segments, trailer = dct.iterate_segments(content)
    if not trailer or not (index_segment := _find_index_segment(segments)):
        return [], trailer or b""
    index, index_offset = index_segment[MPF_HEADER_BYTES:], content.index(index_segment) + MPF_HEADER_BYTES
    images, gaps, position = [], [], len(content) - len(trailer)
    for entry_offset in _list_entry_offsets(index):
        attributes, size, offset = struct.unpack_from(get_byte_order(index) + "III", index, entry_offset)
        start = index_offset + offset
        if offset and start >= position and content.startswith(dct.SOI_MARKER, start):
            stream = content[start : start + size]
            images.append(_JpegImage(entry_offset, attributes >> 16 & 0xFF, stream, stream))
            gaps.append(content[position:start])
            position = start + size
    return images, b"".join([*filter(contains_media, gaps), content[position:]])


def _update_index(primary: bytearray, index_offset: int, appended: list[_JpegImage]) -> None:
    """Write the sizes and offsets of the output's images into the MPF index at `index_offset` in `primary`."""
    index_size = int.from_bytes(primary[index_offset - 6 : index_offset - 4]) - 6
    index = primary[index_offset : index_offset + index_size]
    entries, position = {}, len(primary)
    for image in appended:
        entries[image.entry_offset] = len(image.stream), position - index_offset
        position += len(image.stream)
    for entry_number, entry_offset in enumerate(_list_entry_offsets(index)):
        entry = entries.get(entry_offset, (0 if entry_number else len(primary), 0))
        struct.pack_into(get_byte_order(index) + "II", primary, index_offset + entry_offset + 4, *entry)
