"""Maps a font's character codes to Unicode text and to glyph widths.

pdfminer.six is not used: its CMap parser is several times slower, and does not limit the expansion of ranges.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property

from fontTools import agl
from pikepdf import Array, Name, Object, Stream, as_float

from fewrnet.pdf.objects import decode_stream, get_entry, get_items, get_name, get_numbers
from fewrnet.pdf.rendering import get_standard_glyph_widths

UNITS_PER_EM = 1000  # The unit of all glyph widths.
DEFAULT_GLYPH_WIDTH = 560
CODECS_BY_CMAP_SUBSTRING = {
    "UCS2": "utf-16-be",
    "UTF16": "utf-16-be",
    "UTF8": "utf-8",
    "GB": "gb18030",
    "B5": "big5",
    "RKSJ": "cp932",
    "KSC": "cp949",
}
FIRST_FULL_WIDTH_CODE_POINT = 0x2E80
MAX_CHARACTER_CODE = 0xFFFF
MAX_RANGE_EXPANSION = 4 * MAX_CHARACTER_CODE  # The total number of codes in the ranges of one CMap or width array.
MAX_CMAP_BYTES = 10_000_000
_HEX_STRING = rb"<([0-9A-Fa-f\s]*)>\s*"
_CMAP_RANGE = _HEX_STRING * 2 + rb"(?:" + _HEX_STRING + rb"|\[([^\[\]]*)\])"


class Font:
    """The encoding and the metrics of a font dictionary, parsed on first use."""

    def __init__(self, dictionary: Object | None) -> None:
        self._dictionary = dictionary
        self._is_composite = get_name(dictionary, "/Subtype") == "/Type0"
        encoding = get_name(dictionary, "/Encoding")
        codecs = (codec for substring, codec in CODECS_BY_CMAP_SUBSTRING.items() if substring in encoding)
        self._cmap_codec = next(codecs, None) if self._is_composite else None
        self._single_byte_codec = "mac_roman" if encoding == "/MacRomanEncoding" else "cp1252"

    def split_codes(self, string: bytes) -> list[int]:
        """Return the character codes of a PDF string."""
        if self._cmap_codec:
            return [ord(character) for character in string.decode(self._cmap_codec, "ignore")]
        if self._is_composite:
            return [int.from_bytes(string[index : index + 2]) for index in range(0, len(string), 2)]
        return list(string)

    def decode_text(self, string: bytes) -> str:
        """Return the Unicode text of a PDF string. Codes without a mapping are omitted."""
        if self._cmap_codec:
            return string.decode(self._cmap_codec, "ignore")
        mapping = self._unicode_map
        return "".join([mapping.get(code, "") for code in self.split_codes(string)])

    def compute_advance(self, string: bytes) -> float:
        """Return the width of a PDF string, in ems."""
        if self._cmap_codec:
            return sum(0.5 if code < FIRST_FULL_WIDTH_CODE_POINT else 1 for code in self.split_codes(string))
        widths, default_width = self._widths
        return sum(widths.get(code, default_width) for code in self.split_codes(string)) / UNITS_PER_EM

    @cached_property
    def glyph_scale(self) -> float:
        """The glyph size as a fraction of the font size. It differs from 1 only for Type 3 fonts."""
        if get_name(self._dictionary, "/Subtype") != "/Type3":
            return 1
        widths = sorted(width for width in self._widths[0].values() if width)
        return widths[len(widths) // 2] / DEFAULT_GLYPH_WIDTH if widths else 1

    @cached_property
    def _unicode_map(self) -> dict[int, str]:
        mapping, code = {} if self._is_composite else dict(_create_codec_map(self._single_byte_codec)), 0
        for item in get_items(self._dictionary, "/Encoding", "/Differences"):
            if isinstance(item, Name):
                if text := agl.toUnicode(get_name(item)[1:]):
                    mapping[code] = text
                code += 1
            else:
                code = int(as_float(item, code))
        if isinstance(cmap := get_entry(self._dictionary, "/ToUnicode"), Stream):
            mapping.update(_parse_cmap(decode_stream(cmap, MAX_CMAP_BYTES)))
        return mapping

    @cached_property
    def _widths(self) -> tuple[dict[int, float], float]:
        """The glyph widths by character code, and the default width."""
        font = self._dictionary
        if self._is_composite:
            return _parse_cid_widths(next(iter(get_items(font, "/DescendantFonts")), None))
        if font is None or get_entry(font, "/Widths") is None:
            return get_standard_glyph_widths(
                get_name(font, "/BaseFont")[1:], self._single_byte_codec
            ), DEFAULT_GLYPH_WIDTH
        matrix = get_numbers(font.get("/FontMatrix"), 6)
        scale = UNITS_PER_EM * abs(matrix[0]) if matrix else 1.0
        widths = enumerate(get_items(font, "/Widths"), int(font.get_float("/FirstChar", 0)))
        return {code: scale * as_float(width, 0) for code, width in widths}, DEFAULT_GLYPH_WIDTH


@cache
def _create_codec_map(codec: str) -> dict[int, str]:
    return {code: bytes([code]).decode(codec, "ignore") for code in range(ord(" "), 256)}


def _parse_cid_widths(cid_font: Object | None) -> tuple[dict[int, float], float]:
    widths: dict[int, float] = {}
    items, remaining_count = iter(get_items(cid_font, "/W")), MAX_RANGE_EXPANSION
    for first_item, second_item in zip(items, items, strict=False):
        first_code = int(as_float(first_item, 0))
        if isinstance(second_item, Array):
            widths.update(enumerate((as_float(width, 0) for width in get_items(second_item)), first_code))
        else:
            last_code = min(int(as_float(second_item, 0)), MAX_CHARACTER_CODE)
            codes = range(max(first_code, 0), last_code + 1)[:remaining_count]
            widths.update(dict.fromkeys(codes, as_float(next(items, 0), 0)))
            remaining_count -= len(codes)
    return widths, as_float(get_entry(cid_font, "/DW"), UNITS_PER_EM)


def _parse_cmap(cmap: bytes) -> Iterator[tuple[int, str]]:
    """Yield the character codes of a ToUnicode CMap with their text."""
    remaining_count = MAX_RANGE_EXPANSION
    for section in cmap.split(b"beginbf")[1:]:
        section = section.partition(b"endbf")[0]
        if section.startswith(b"char"):
            yield from ((_parse_hex(code), _decode_utf16(text)) for code, text in re.findall(_HEX_STRING * 2, section))
            continue
        for first_code, last_code, first_text, text_array in re.findall(_CMAP_RANGE, section):
            codes = range(_parse_hex(first_code), min(_parse_hex(last_code), MAX_CHARACTER_CODE) + 1)[:remaining_count]
            remaining_count -= len(codes)
            if text_array:
                yield from zip(codes, map(_decode_utf16, re.findall(_HEX_STRING, text_array)), strict=False)
            else:
                yield from ((code, _decode_utf16(first_text, offset)) for offset, code in enumerate(codes))


def _parse_hex(hex_digits: bytes) -> int:
    return int(b"0" + b"".join(hex_digits.split()), 16)


def _decode_utf16(hex_digits: bytes, offset: int = 0) -> str:
    data = (_parse_hex(hex_digits) + offset).to_bytes(len(hex_digits) // 4 * 2 + 4)
    return data.decode("utf-16-be", "ignore").lstrip("\0")
