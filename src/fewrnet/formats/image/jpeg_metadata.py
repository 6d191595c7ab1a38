"""The metadata segments of a changed JPEG image, without the previews and manifests of its old pixels."""

import hashlib
from collections import defaultdict

from fewrnet.formats.codecs import dct
from fewrnet.formats.metadata import (
    C2PA_NOTE,
    EXIF_PREFIX,
    contains_media,
    sanitize_exif,
    sanitize_photoshop_resources,
)
from fewrnet.formats.xmp import parse_graph, sanitize_xmp, serialize_graph

APP1_MARKER = 0xE1
JUMBF_MARKER = 0xEB  # C2PA manifests, and the HDR residual of JPEG XT.
PHOTOSHOP_MARKER = 0xED
JFIF_PREFIX = b"JFIF\0"
JFIF_HEADER_BYTES = 12  # Up to the size of its uncompressed thumbnail.
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
GUID_BYTES = 32
PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"
MPF_PREFIX = b"MPF\0"
PREVIEW_PREFIXES = (b"JFXX\0", b"FPXR\0")
VERBATIM_PREFIXES = (b"ICC_PROFILE\0", b"Adobe", b"urn:iso:std:iso:ts:21496", MPF_PREFIX)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
CONTAINER_ITEM = "{http://ns.google.com/photos/1.0/container/item/}"


def sanitize_segments(segments: list[bytes]) -> tuple[list[bytes], list[str]]:
    """Return the metadata segments to write with changed pixels, and notes on what was dropped."""
    sanitized: list[bytes] = []
    preview_markers = set()  # A vendor's preview continues in the following segments with the same marker.
    for segment in segments:
        marker, payload = segment[1], segment[4:]
        if (replacement := _sanitize_known_payload(payload)) is not None:
            sanitized.append(dct.create_segment(marker, replacement))
        elif contains_media(payload) or payload.startswith((*PREVIEW_PREFIXES, EXIF_PREFIX)):
            preview_markers.add(marker)
        elif marker not in (JUMBF_MARKER, *preview_markers):
            sanitized.append(segment)
    has_manifest = any(segment[1] == JUMBF_MARKER and b"c2pa" in segment for segment in segments)
    return _sanitize_extended_xmp(_sanitize_resources(sanitized)), [C2PA_NOTE] if has_manifest else []


def update_container_directory(segment: bytes, new_lengths: dict[int, int]) -> bytes:
    """Update the XMP directory of appended files that Ultra HDR and motion photos have.

    Args:
        segment: Any metadata segment.
        new_lengths: The new size of each appended image, by its old size. Appended videos are no longer listed.
    """
    if not segment.startswith(XMP_PREFIX, 4) or (graph := parse_graph(segment[4 + len(XMP_PREFIX) :])) is None:
        return segment
    items = [element for element in graph.iter() if f"{CONTAINER_ITEM}Length" in element.attrib]
    lengths = {str(old_length): str(length) for old_length, length in new_lengths.items()}
    for item in items:
        if length := lengths.get(str(item.get(f"{CONTAINER_ITEM}Length"))):
            item.set(f"{CONTAINER_ITEM}Length", length)
        elif item.get(f"{CONTAINER_ITEM}Semantic") != "Primary":
            entry = next(item.iterancestors("{*}li"), item)
            if (directory := entry.getparent()) is not None:
                directory.remove(entry)
    payload = XMP_PREFIX + serialize_graph(graph)
    return dct.create_segment(APP1_MARKER, payload) if items and len(payload) <= dct.MAX_PAYLOAD_BYTES else segment


def _sanitize_known_payload(payload: bytes) -> bytes | None:
    """Return the payload to write, or None if its format is unknown."""
    if payload.startswith(JFIF_PREFIX):
        return payload[:JFIF_HEADER_BYTES] + bytes(2)
    if payload.startswith(EXIF_PREFIX) and payload.startswith(TIFF_SIGNATURES, len(EXIF_PREFIX)):
        return sanitize_exif(payload)
    if payload.startswith(XMP_PREFIX):
        sanitized = XMP_PREFIX + sanitize_xmp(payload.removeprefix(XMP_PREFIX))
        return sanitized if len(sanitized) <= dct.MAX_PAYLOAD_BYTES else None
    return payload if payload.startswith((*VERBATIM_PREFIXES, PHOTOSHOP_PREFIX, EXTENDED_XMP_PREFIX)) else None


def _split_payload(data: bytes, header_size: int) -> list[tuple[int, bytes]]:
    size = dct.MAX_PAYLOAD_BYTES - header_size
    return [(offset, data[offset : offset + size]) for offset in range(0, len(data), size)]


def _sanitize_resources(segments: list[bytes]) -> list[bytes]:
    """Sanitize the Photoshop resources, which may span several segments."""
    indices = [index for index, segment in enumerate(segments) if segment.startswith(PHOTOSHOP_PREFIX, 4)]
    if not indices:
        return segments
    resources = sanitize_photoshop_resources(
        b"".join(segments[index][4 + len(PHOTOSHOP_PREFIX) :] for index in indices)
    )
    others = [segment for segment in segments if not segment.startswith(PHOTOSHOP_PREFIX, 4)]
    others[indices[0] : indices[0]] = [
        dct.create_segment(PHOTOSHOP_MARKER, PHOTOSHOP_PREFIX + part)
        for _, part in _split_payload(resources, len(PHOTOSHOP_PREFIX))
    ]
    return others


def _sanitize_extended_xmp(segments: list[bytes]) -> list[bytes]:
    """Sanitize XMP that is too large for one segment. The main packet refers to it by its MD5 digest."""
    header_size, parts_by_guid = len(EXTENDED_XMP_PREFIX) + GUID_BYTES + 8, defaultdict(list)
    for segment in segments:
        if segment.startswith(EXTENDED_XMP_PREFIX, 4):
            header = segment[4 : 4 + header_size]
            parts_by_guid[header[-8 - GUID_BYTES : -8]].append((header[-4:], segment[4 + header_size :]))
    for guid, parts in parts_by_guid.items():
        packet = b"".join(part for _, part in sorted(parts))
        if (sanitized := sanitize_xmp(packet)) == packet:
            continue
        new_guid = hashlib.md5(sanitized, usedforsecurity=False).hexdigest().upper().encode()
        segments = [
            segment.replace(guid, new_guid) if segment.startswith(XMP_PREFIX, 4) else segment
            for segment in segments
            if not segment.startswith(EXTENDED_XMP_PREFIX + guid, 4)
        ]
        header = EXTENDED_XMP_PREFIX + new_guid + len(sanitized).to_bytes(4)
        segments += [
            dct.create_segment(APP1_MARKER, header + offset.to_bytes(4) + part)
            for offset, part in _split_payload(sanitized, header_size)
        ]
    return segments
