"""Removal of the previews inside EXIF blocks and Photoshop resources, which would still show the mark."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from fewrnet.formats.xmp import sanitize_xmp

C2PA_NOTE = "the C2PA manifest (Content Credentials) was dropped, because it does not match the changed pixels"
LAYER_NOTE = "the editor's layer data was dropped, because it still holds the mark"
TRAILER_NOTE = "the image or video appended to the file was dropped, because it may show the mark"

EXIF_PREFIX = b"Exif\0\0"
IFD_ENTRY_BYTES = 12
SHORT_TYPE = 3
THUMBNAIL_TAG_PAIRS = ((513, 514), (273, 279))  # The offsets and lengths of a JPEG, and of uncompressed strips.
JPEG_START_PATTERN = re.compile(rb"\xff\xd8\xff[\xc0\xc4\xdb\xe0-\xef\xfe]")
JPEG_MARKER_PATTERN = re.compile(rb"\xff[\xd8\xd9]")
MEDIA_PATTERN = re.compile(JPEG_START_PATTERN.pattern + rb"|\x89PNG\r\n|IDAT|ftyp(?:mp4|iso|qt  |hei|avi)")
RESOURCE_SIGNATURE = b"8BIM"
THUMBNAIL_RESOURCE_IDS = (1033, 1036)
EXIF_RESOURCE_IDS = (1058, 1059)
XMP_RESOURCE_ID = 1060


def contains_media(data: bytes) -> bool:
    """Return whether opaque data contains the start of an image or a video."""
    return MEDIA_PATTERN.search(data) is not None


def sanitize_exif(block: bytes) -> bytes:
    """Remove the thumbnail, and any preview in the maker note, from an EXIF block with or without `EXIF_PREFIX`.

    The previews are overwritten in place, so that every offset in the block, including a maker note's, stays valid.
    """
    prefix = EXIF_PREFIX if block.startswith(EXIF_PREFIX) else b""
    structure = bytearray(block.removeprefix(prefix))
    with suppress(struct.error):  # A malformed block has no thumbnail that a reader could find through it.
        _remove_thumbnail(structure)
    return prefix + blank_jpeg_streams(bytes(structure))


def blank_jpeg_streams(data: bytes) -> bytes:
    """Overwrite each JPEG stream in opaque data with zeros. A stream without an end extends to the end of `data`."""
    blanked, position = bytearray(data), 0
    while start := JPEG_START_PATTERN.search(data, position):
        depth, position = 0, len(data)
        for marker in JPEG_MARKER_PATTERN.finditer(data, start.start()):  # A preview may have its own thumbnail.
            depth += 1 if marker[0] == b"\xff\xd8" else -1
            if not depth:
                position = marker.end()
                break
        blanked[start.start() : position] = bytes(position - start.start())
    return bytes(blanked)


def sanitize_photoshop_resources(data: bytes) -> bytes:
    """Remove the thumbnails from a sequence of Photoshop image resources."""
    parts, position = list[bytes](), 0
    while data.startswith(RESOURCE_SIGNATURE, position) and position + 12 <= len(data):
        resource_id = int.from_bytes(data[position + 4 : position + 6])
        size_offset = position + 6 + (data[position + 6] + 2) // 2 * 2  # After a name that is padded to an even size.
        size = int.from_bytes(data[size_offset : size_offset + 4])
        payload = data[size_offset + 4 : size_offset + 4 + size]
        if resource_id in EXIF_RESOURCE_IDS:
            payload = sanitize_exif(payload)
        elif resource_id == XMP_RESOURCE_ID:
            payload = sanitize_xmp(payload)
        if resource_id not in THUMBNAIL_RESOURCE_IDS:
            parts += data[position:size_offset], len(payload).to_bytes(4), payload, bytes(len(payload) % 2)
        position = size_offset + 4 + size + size % 2
    return b"".join([*parts, blank_jpeg_streams(data[position:])])


def iterate_ifd_entries(structure: bytes | bytearray, ifd_offset: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield the tag, type, count and value position of each entry of an image file directory (IFD).

    Args:
        structure: Data that starts with a TIFF header, to which offsets are relative.
        ifd_offset: Where the IFD starts.
    """
    byte_order = get_byte_order(structure)
    for index in range(struct.unpack_from(byte_order + "H", structure, ifd_offset)[0]):
        position = ifd_offset + 2 + IFD_ENTRY_BYTES * index
        tag, value_type, count = struct.unpack_from(byte_order + "HHI", structure, position)
        yield tag, value_type, count, position + 8


def get_byte_order(structure: bytes | bytearray) -> str:
    """Return the `struct` prefix for data that starts with a TIFF header."""
    return "<" if structure.startswith(b"II") else ">"


def _remove_thumbnail(structure: bytearray) -> None:
    """Unlink the second IFD, which describes the thumbnail, and overwrite the thumbnail's data."""
    byte_order = get_byte_order(structure)
    (ifd_offset,) = struct.unpack_from(byte_order + "I", structure, 4)
    link_position = ifd_offset + 2 + IFD_ENTRY_BYTES * struct.unpack_from(byte_order + "H", structure, ifd_offset)[0]
    (thumbnail_ifd_offset,) = struct.unpack_from(byte_order + "I", structure, link_position)
    if not thumbnail_ifd_offset:
        return
    values_by_tag = {}
    for tag, value_type, count, position in iterate_ifd_entries(structure, thumbnail_ifd_offset):
        if any(tag in pair for pair in THUMBNAIL_TAG_PAIRS):
            value_format = f"{byte_order}{count}{'H' if value_type == SHORT_TYPE else 'I'}"
            if struct.calcsize(value_format) > 4:
                (position,) = struct.unpack_from(byte_order + "I", structure, position)
            values_by_tag[tag] = struct.unpack_from(value_format, structure, position)
    structure[link_position : link_position + 4] = bytes(4)
    for offsets_tag, lengths_tag in THUMBNAIL_TAG_PAIRS:
        for offset, length in zip(values_by_tag.get(offsets_tag, ()), values_by_tag.get(lengths_tag, ()), strict=False):
            if offset > link_position:
                structure[offset : offset + length] = bytes(len(structure[offset : offset + length]))
