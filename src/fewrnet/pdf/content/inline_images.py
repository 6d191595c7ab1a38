"""Parses inline images: finds where their data ends, and converts them to image XObjects."""

import re

import pikepdf
from pikepdf import Array, Name, Object

from fewrnet.errors import DamagedError
from fewrnet.pdf.objects import create_dictionary, get_entry, get_name

FULL_KEYS = {
    "/W": "/Width", "/H": "/Height", "/BPC": "/BitsPerComponent", "/CS": "/ColorSpace", "/D": "/Decode",
    "/DP": "/DecodeParms", "/F": "/Filter", "/IM": "/ImageMask", "/I": "/Interpolate", "/L": "/Length",
}  # fmt: skip
FULL_NAMES = {
    "/G": "/DeviceGray", "/RGB": "/DeviceRGB", "/CMYK": "/DeviceCMYK", "/I": "/Indexed", "/AHx": "/ASCIIHexDecode",
    "/A85": "/ASCII85Decode", "/LZW": "/LZWDecode", "/Fl": "/FlateDecode", "/RL": "/RunLengthDecode",
    "/CCF": "/CCITTFaxDecode", "/DCT": "/DCTDecode",
}  # fmt: skip
CHANNEL_COUNTS = {b"RGB": 3, b"DeviceRGB": 3, b"CMYK": 4, b"DeviceCMYK": 4}
_ENTRY = re.compile(rb"/(\w+)[\s\[]*/?([\w.]+)")
_END_AT_POSITION = re.compile(rb"[\s\0]*EI(?![A-Za-z])")
# Binary data can contain "EI", but is unlikely to continue with several printable characters.
_PROBABLE_END = re.compile(rb"EI(?=\s[\s -~]{10}|\s[\s -~]{0,10}\Z|\Z|\s+Q\s)")


def find_inline_image_end(content: bytes, header: bytes, data_start: int) -> int:
    """Return the offset after the EI operator of the image with the entries `header` and data at `data_start`."""
    entries = dict(_ENTRY.findall(header))

    def get_integer(key: bytes, full_key: bytes, default: int) -> int:
        value = entries.get(key) or entries.get(full_key, b"")
        return int(value) if value.isdigit() and len(value) < 10 else default

    position = data_start
    if (filter_name := entries.get(b"F") or entries.get(b"Filter")) is None:
        channel_count = CHANNEL_COUNTS.get(entries.get(b"CS") or entries.get(b"ColorSpace", b""), 1)
        row_bits = get_integer(b"W", b"Width", 0) * channel_count * get_integer(b"BPC", b"BitsPerComponent", 1)
        position += (row_bits + 7) // 8 * get_integer(b"H", b"Height", 0)
    elif filter_name in (b"AHx", b"ASCIIHexDecode", b"A85", b"ASCII85Decode"):
        terminator = b"~>" if b"85" in filter_name else b">"
        if (index := content.find(terminator, position)) >= 0:
            position = index + len(terminator)
    end = _END_AT_POSITION.match(content, position) or _PROBABLE_END.search(
        content, position if position < len(content) else data_start
    )
    return end.end() if end else len(content)


def create_image_xobject(pdf: pikepdf.Pdf, header: bytes, data: bytes, resources: Object) -> Object:
    """Return a new image XObject for the inline image with the entries `header`.

    Raises:
        DamagedError: `header` is not a valid dictionary.
    """

    def expand_names(value: Object) -> Object:
        if isinstance(value, Array):
            return Array([expand_names(item) for item in value])
        name = get_name(value)
        color_space = get_entry(resources, "/ColorSpace", name) if name[1:] else None
        return Name(FULL_NAMES[name]) if name in FULL_NAMES else value if color_space is None else color_space

    try:
        dictionary = Object.parse(b"<<%b>>" % header)
    except (pikepdf.PdfError, UnicodeDecodeError) as error:
        raise DamagedError("an inline image has an invalid dictionary") from error
    entries = {FULL_KEYS.get(key, key): expand_names(value) for key, value in dictionary.items()}
    entries.pop("/Length", None)
    return pdf.make_stream(data, create_dictionary(entries | {"/Subtype": Name.Image}))
