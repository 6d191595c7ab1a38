"""The chunks of a changed PNG file, without those that describe or repeat its old pixels."""

import zlib

from fewrnet.formats.metadata import (
    C2PA_NOTE,
    EXIF_PREFIX,
    LAYER_NOTE,
    contains_media,
    sanitize_exif,
    sanitize_photoshop_resources,
)
from fewrnet.formats.xmp import sanitize_xmp

type Chunk = tuple[bytes, bytes]  # The chunk type and its payload.

# These are marked as unsafe to copy, but depend only on the color space and geometry, which do not change.
VALID_CHUNK_TYPES = (
    b"PLTE", b"IEND", b"tRNS", b"cHRM", b"gAMA", b"iCCP", b"sBIT", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"bKGD",
    b"sPLT", b"tIME", b"sCAL", b"pCAL", b"sTER",
)  # fmt: skip
TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
CHUNK_NOTES = {b"caBX": C2PA_NOTE, b"mkTS": LAYER_NOTE}
EDITOR_KEYWORDS = (b"mxfile\0", b"mxGraphModel\0", b"application/vnd.excalidraw+json\0")  # draw.io and Excalidraw.
XMP_KEYWORD = b"XML:com.adobe.xmp"
PROFILE_KEYWORD_PREFIX = b"raw profile type "  # ImageMagick stores a JPEG's metadata in hexadecimal under it.
PROFILE_SANITIZERS = {b"exif": sanitize_exif, b"xmp": sanitize_xmp, b"8bim": sanitize_photoshop_resources}
MAX_TEXT_BYTES = 64_000_000


def get_chunk_note(chunk: Chunk) -> str | None:
    """Return the note for a chunk whose removal the report mentions."""
    chunk_type, payload = chunk
    is_scene = chunk_type in TEXT_CHUNK_TYPES and payload.startswith(EDITOR_KEYWORDS)
    return LAYER_NOTE if is_scene else CHUNK_NOTES.get(chunk_type)


def sanitize_chunk(chunk: Chunk) -> Chunk | None:
    """Return the chunk to write with changed pixels, or None if it must be dropped. IDAT is dropped."""
    chunk_type, payload = chunk
    if get_chunk_note(chunk):
        return None
    if chunk_type == b"eXIf":
        return chunk_type, sanitize_exif(payload)
    if chunk_type in TEXT_CHUNK_TYPES:
        try:
            return _sanitize_text(chunk_type, payload)
        except ValueError, IndexError, zlib.error:  # It cannot be checked for a preview, and no reader can use it.
            return None
    is_safe_to_copy = chunk_type[3:].islower() and not contains_media(payload)
    return chunk if chunk_type in VALID_CHUNK_TYPES or is_safe_to_copy else None


def _sanitize_text(chunk_type: bytes, payload: bytes) -> Chunk:
    keyword, _, body = payload.partition(b"\0")
    if keyword != XMP_KEYWORD and not keyword.lower().startswith(PROFILE_KEYWORD_PREFIX):
        return chunk_type, payload
    text, is_compressed = body, chunk_type == b"zTXt"
    if chunk_type == b"iTXt":
        text, is_compressed = body[2:].split(b"\0", 2)[2], bool(body[0])
    elif is_compressed:
        text = body[1:]
    if is_compressed:
        text = (decompressor := zlib.decompressobj()).decompress(text, MAX_TEXT_BYTES)
        if not decompressor.eof:
            raise ValueError(f"the text is truncated or exceeds {MAX_TEXT_BYTES} bytes")
    if keyword == XMP_KEYWORD:
        sanitized, new_type, header = sanitize_xmp(text), b"iTXt", keyword + bytes(5)
    else:
        sanitized, new_type, header = _sanitize_profile(text), b"tEXt", keyword + bytes(1)
    return (chunk_type, payload) if sanitized == text else (new_type, header + sanitized)


def _sanitize_profile(text: bytes) -> bytes:
    """Sanitize a raw profile, which holds its name, its length and its data in hexadecimal, on separate lines."""
    _, name, _, digits = text.split(b"\n", 3)
    data = bytes.fromhex(digits.decode("ascii"))
    sanitize = sanitize_exif if data.startswith(EXIF_PREFIX) else PROFILE_SANITIZERS.get(name.lower(), bytes)
    if (sanitized := sanitize(data)) == data:
        return text
    return b"\n%s\n%8d\n%s\n" % (name, len(sanitized), sanitized.hex("\n", -36).encode())
