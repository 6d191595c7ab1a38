"""Reads PDF objects as viewers do: an entry of the wrong type counts as absent.

Scalars are read with pikepdf's typed accessors. `get_dict` and `get_list` are not used, because their results have no
object number, and because PDF often allows a single value instead of an array.
"""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

import imagecodecs
import pikepdf
from pikepdf import Array, Dictionary, Name, Object, Stream, as_float

from fewrnet.errors import LimitError
from fewrnet.limits import MAX_CONTENT_BYTES

ObjectId = tuple[int, int]  # The object number and the generation.
DIRECT_OBJECT_ID: ObjectId = (0, 0)

FLATE_FILTERS = ("/FlateDecode", "/Fl")
COMPRESSION_FILTERS = (*FLATE_FILTERS, "/LZWDecode", "/LZW", "/RunLengthDecode", "/RL")
ENCODING_FILTERS = ("/ASCII85Decode", "/A85", "/ASCIIHexDecode", "/AHx", "/Crypt")
MAX_ASCII85_FLATE_RATIO = 4 * 1032  # Of the decoded size to the encoded size.
ZLIB_HEADER_BYTES = 2
INFLATE_CHUNK_BYTES = 1 << 14


def get_entry(container: object, *keys: str) -> Object | None:
    """Return the value at a path of dictionary keys, or None if the path does not exist."""
    for key in keys:
        if not isinstance(container, Dictionary | Stream):
            return None
        container = container.get(key)
    return container  # type: ignore[return-value]


def get_dictionary(container: object, *keys: str) -> Object:
    """Return the dictionary at a path of keys, or a new empty one."""
    value = get_entry(container, *keys)
    return value if isinstance(value, Dictionary) else Dictionary()


def create_dictionary(entries: Mapping[str, object]) -> Object:
    """Return a dictionary with `entries`. Unlike pikepdf's constructor, this accepts keys that are not UTF-8."""
    dictionary = Dictionary()
    for key, value in entries.items():
        if value is not None:
            dictionary[key] = value
    return dictionary


def get_items(container: object, *keys: str) -> list[Object]:
    """Return the items of the array at a path of keys. Any other value counts as an array of length 1."""
    value = get_entry(container, *keys)
    return list(value) if isinstance(value, Array) else [] if value is None else [value]


def get_name(container: object, *keys: str) -> str:
    """Return the name at a path of keys, with its slash, or an empty string."""
    value = get_entry(container, *keys)
    return value.unparse(resolved=True).decode("latin-1") if isinstance(value, Name) else ""


def get_numbers(array: object, count: int) -> list[float] | None:
    """Return the first `count` items of `array`, or None unless there are that many and all are numbers."""
    numbers = [number for item in get_items(array)[:count] if (number := as_float(item)) is not None]
    return numbers if len(numbers) == count else None


def get_filters(stream: Object) -> list[str]:
    """Return the names of the filters of `stream`, in decoding order."""
    return [get_name(item) for item in get_items(stream, "/Filter") if isinstance(item, Name)]


def decode_stream(stream: Object, max_bytes: int = MAX_CONTENT_BYTES) -> bytes:
    """Apply the filters of `stream`, up to the first image codec.

    Raises:
        LimitError: The data expands past `max_bytes`. This is detected before the data fills the memory.
    """
    data, filter_names = stream.read_raw_bytes(), get_filters(stream)
    if filter_names == ["/ASCII85Decode", "/FlateDecode"] and len(data) * MAX_ASCII85_FLATE_RATIO <= max_bytes:
        with suppress(pikepdf.PdfError):  # This is faster than the two steps below.
            return stream.read_bytes()
    parameter_list = get_items(stream, "/DecodeParms") if "/DecodeParms" in stream else []
    for index, filter_name in enumerate(filter_names):
        if filter_name not in COMPRESSION_FILTERS + ENCODING_FILTERS:
            break
        parameters = parameter_list[index] if index < len(parameter_list) else None
        if filter_name in FLATE_FILTERS:
            inflated = b"".join(_inflate_chunks(data, max_bytes))
            if as_float(get_entry(parameters, "/Predictor"), 1) == 1:
                data = inflated
                continue
        elif filter_name in COMPRESSION_FILTERS:
            _check_expansion(data, filter_name, max_bytes)
        if filter_name != "/Crypt":
            data = _apply_filter(data, filter_name, parameters)
        _check_length(len(data), max_bytes)
    return data


def _apply_filter(data: bytes, filter_name: str, parameters: Object | None) -> bytes:
    with pikepdf.new() as temp_pdf:
        stream = temp_pdf.make_stream(data, Filter=Name(filter_name))
        if isinstance(parameters, Dictionary):
            stream.DecodeParms = create_dictionary(
                {key: value for key, value in parameters.items() if isinstance(value, int)}
            )
        return stream.read_bytes(pikepdf.StreamDecodeLevel.specialized)


def _inflate_chunks(data: bytes, max_bytes: int) -> Iterator[bytes]:
    """Yield the decodable prefix. Viewers also accept a stream that is truncated or has a wrong checksum."""
    decompressor, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
    for start in range(ZLIB_HEADER_BYTES, len(data), INFLATE_CHUNK_BYTES):
        try:
            chunk = decompressor.decompress(data[start : start + INFLATE_CHUNK_BYTES])
        except zlib.error:
            return
        byte_count += len(chunk)
        _check_length(byte_count, max_bytes)
        yield chunk
        if decompressor.eof:
            return


def _check_expansion(data: bytes, filter_name: str, max_bytes: int) -> None:
    decode = imagecodecs.lzw_decode if "LZW" in filter_name else imagecodecs.packbits_decode
    try:
        _check_length(len(decode(data, out=max_bytes + 1)), max_bytes)
    except RuntimeError as error:
        if "TOO_SMALL" in str(error):
            _check_length(max_bytes + 1, max_bytes)


def _check_length(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise LimitError(f"a PDF stream expands past the limit of {max_bytes / 1e6:.0f} MB")
