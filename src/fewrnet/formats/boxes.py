"""The box structure that JPEG 2000, HEIF, MP4 and MOV files share."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

C2PA_UUID = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
UUID_BYTES = 16
MAX_HEADER_BYTES = 16


class FileBox(NamedTuple):
    """A box's four-character type and its payload."""

    type: bytes
    payload: bytes


def parse_box_header(header: bytes, available_size: int) -> tuple[bytes, int, int]:
    """Return a box's type, header size and total size. A box without a size extends over `available_size` bytes."""
    size, box_type = struct.unpack_from(">I4s", header)
    if size == 1:  # A 64-bit size follows.
        return box_type, MAX_HEADER_BYTES, max(int.from_bytes(header[8:16]), MAX_HEADER_BYTES)
    return box_type, 8, max(size, 8) if size else available_size


def iterate_boxes(content: bytes) -> Iterator[FileBox]:
    """Yield the consecutive boxes in `content`. The last payload is short if `content` is truncated."""
    position = 0
    while position + 8 <= len(content):
        header = content[position : position + MAX_HEADER_BYTES]
        box_type, header_size, size = parse_box_header(header, len(content) - position)
        yield FileBox(box_type, content[position + header_size : position + size])
        position += size


def join_boxes(boxes: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Serialize (type, payload) pairs, each of less than 4 GB."""
    return b"".join((len(payload) + 8).to_bytes(4) + box_type + payload for box_type, payload in boxes)


def find_payload(content: bytes, *path: bytes) -> bytes:
    """Return the payload of the first box at a path of nested types, or no bytes if there is none."""
    for box_type in path:
        content = next((box.payload for box in iterate_boxes(content) if box.type == box_type), b"")
    return content
