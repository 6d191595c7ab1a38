"""Decodes image XObjects, and encodes modified samples with the original codec."""

from dataclasses import dataclass

import numpy as np
import pikepdf
from pikepdf import Array, Dictionary, Name, Object, Stream, String, as_float

from fewrnet.errors import UnsupportedError
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.codecs import dct
from fewrnet.formats.codecs.dct_patch import patch_jpeg
from fewrnet.formats.codecs.fax import encode_fax
from fewrnet.formats.image.jpeg2000 import decode_jpeg2000, encode_jpeg2000
from fewrnet.formats.image.png import deflate_rows
from fewrnet.formats.raster import CHANNEL_COUNTS, ColorModel, Raster, unpack_samples
from fewrnet.formats.xmp import sanitize_xmp
from fewrnet.pdf.objects import decode_stream, get_entry, get_filters, get_items, get_name, get_numbers
from fewrnet.pdf.rendering import open_page_variants

COLOR_MODELS_BY_FAMILY: dict[str, ColorModel] = {
    "/DeviceGray": "gray",
    "/CalGray": "gray",
    "/Separation": "gray",
    "/DeviceRGB": "rgb",
    "/CalRGB": "rgb",
    "/DeviceCMYK": "cmyk",
}
COLOR_MODELS_BY_CHANNEL_COUNT: dict[int, ColorModel] = {1: "gray", 3: "rgb", 4: "cmyk"}
JPEG = "/DCTDecode"
JPEG_2000 = "/JPXDecode"
FAX = "/CCITTFaxDecode"
JBIG2 = "/JBIG2Decode"
CODECS_BY_FILTER = {JPEG: JPEG, "/DCT": JPEG, JPEG_2000: JPEG_2000, FAX: FAX, "/CCF": FAX, JBIG2: JBIG2}
KEYS_INVALIDATED_BY_ENCODING = ("/Length", "/Filter", "/DecodeParms", "/DL", "/Alternates", "/OPI", "/PieceInfo")
MAX_BYTES_PER_PIXEL = 9
MAX_OVERHEAD_BYTES = 10**6
MAX_PALETTE_BYTES = 10**6
TARGET_GROWTH_FACTOR = 1.06  # Slower compression is tried if a Flate image grows by more than this.


def get_image_size(image: Object) -> tuple[int, int]:
    """Return the width and the height of an image XObject, in pixels."""
    return int(image.get_float("/Width", 1)), int(image.get_float("/Height", 1))


def get_image_mask(image: Object | None) -> Object | None:
    """Return the soft mask or the explicit mask of an image XObject, if it has one."""
    return next((mask for key in ("/SMask", "/Mask") if isinstance(mask := get_entry(image, key), Stream)), None)


def is_stencil(image: Object | None) -> bool:
    """Return whether `image` is a stencil mask, which paints with the fill color."""
    return bool(get_entry(image, "/ImageMask"))


@dataclass(frozen=True)
class EncodedImage:
    """New data for an image XObject. It holds no PDF object, so it can be pickled."""

    data: bytes
    filter_name: str
    parameters: dict[str, int] | None = None

    def create_entries(self, xobject: Object) -> dict[str, Object]:
        """Return the dictionary entries of a copy of `xobject` that has this data."""
        entries = {key: value for key, value in xobject.items() if key not in KEYS_INVALIDATED_BY_ENCODING}
        if isinstance(metadata := entries.get("/Metadata"), Stream):  # It may have a thumbnail.
            with translate_codec_errors():
                metadata.write(sanitize_xmp(decode_stream(metadata)))
        entries["/Filter"] = Name(self.filter_name)
        return entries | ({"/DecodeParms": Dictionary(self.parameters)} if self.parameters else {})


@dataclass
class DecodedImage:
    """An image XObject with its samples. A stencil mask is black where it paints."""

    xobject: Object
    raster: Raster
    codec: str | None  # None for uncompressed samples and for general-purpose compression.
    codec_data: bytes

    @classmethod
    def from_xobject(cls, pdf: pikepdf.Pdf, xobject: Object) -> DecodedImage:
        """Decode an image XObject that belongs to `pdf`.

        Raises:
            UnsupportedError: The color space is not supported.
            DamagedError: The data does not match the image dictionary, or the codec rejects it.
        """
        (width, height), codec = get_image_size(xobject), CODECS_BY_FILTER.get(["", *get_filters(xobject)][-1])
        data = decode_stream(xobject, MAX_BYTES_PER_PIXEL * width * height + MAX_OVERHEAD_BYTES)
        with translate_codec_errors():
            return cls(xobject, _decode_raster(pdf, xobject, codec, data), codec, data)

    @translate_codec_errors()
    def encode(self) -> EncodedImage:
        """Encode the raster's current samples."""
        samples = self.raster.samples
        height, width, channel_count = samples.shape
        if self.codec == JPEG:
            return EncodedImage(self._encode_jpeg(), JPEG)
        if self.codec == JPEG_2000:
            return EncodedImage(encode_jpeg2000(self.codec_data, self.raster), JPEG_2000)
        if self.codec in (FAX, JBIG2):  # No lossless JBIG2 encoder can be shipped, and lossy JBIG2 substitutes glyphs.
            black_value = int(samples.mean() < 0.5)  # White runs have the shortest codes, so the majority is white.
            parameters = {"/K": -1, "/Columns": width, "/Rows": height, "/BlackIs1": bool(black_value)}
            return EncodedImage(encode_fax(samples[..., 0] == black_value), FAX, parameters)
        bit_depth = int(self.raster.max_value).bit_length()
        parameters = {"/Predictor": 15, "/Colors": channel_count, "/BitsPerComponent": bit_depth, "/Columns": width}
        data = deflate_rows(samples, bit_depth, TARGET_GROWTH_FACTOR * self.xobject.get_float("/Length", 0))
        return EncodedImage(data, "/FlateDecode", parameters)

    def _encode_jpeg(self) -> bytes:
        segments = dct.iterate_segments(self.codec_data)[0]
        color_segments = [segment for segment in segments if segment[1] in (dct.JFIF_MARKER, dct.ADOBE_MARKER)]
        image_segments = patch_jpeg(self.codec_data, self.raster.samples, self.raster.change_mask)
        return b"".join([dct.SOI_MARKER, *color_segments, *image_segments, dct.EOI_MARKER])


def _decode_raster(pdf: pikepdf.Pdf, image: Object, codec: str | None, data: bytes) -> Raster:
    color_space = get_items(image, "/ColorSpace")
    if codec == JPEG_2000:
        raster = decode_jpeg2000(data)
        if not color_space:
            return raster
        samples, max_value = raster.samples, raster.max_value
    color_model = "gray" if is_stencil(image) else _get_color_model(color_space)
    if codec == JPEG:
        samples, max_value = dct.decode_jpeg(data), 255
    elif codec in (FAX, JBIG2):
        samples, max_value = _decode_bilevel(pdf, image), 1
    elif codec is None:
        bit_depth = 1 if is_stencil(image) else int(image.get_float("/BitsPerComponent", 8))
        samples = _unpack_rows(data, *get_image_size(image), CHANNEL_COUNTS[color_model], bit_depth)
        max_value = 2**bit_depth - 1
    decode_range = get_numbers(image.get("/Decode"), 2) or [0, 1]
    is_separation = bool(color_space) and get_name(color_space[0]) == "/Separation"
    is_inverted = (decode_range[0] > decode_range[1]) != is_separation
    palette = _read_palette(color_space)[:: -1 if is_inverted else 1] if color_model == "palette" else None
    return Raster(samples, color_model, max_value, is_inverted, palette=palette)


def _get_color_model(color_space: list[Object]) -> ColorModel:
    family = get_name(color_space[0]) if color_space else ""
    if family == "/Indexed" and len(color_space) == 4:
        return "palette"
    channel_count = int(as_float(get_entry(color_space[-1], "/N"), 0)) if family == "/ICCBased" else 0
    color_model = COLOR_MODELS_BY_FAMILY.get(family) or COLOR_MODELS_BY_CHANNEL_COUNT.get(channel_count)
    if color_model is None:
        raise UnsupportedError(f"the image color space is {family or 'missing'}; expected gray, RGB, CMYK or indexed")
    return color_model


def _read_palette(color_space: list[Object]) -> np.ndarray:
    """Return the lookup table of an indexed color space as a uint8 RGBA array of shape (N, 4)."""
    base_model, lookup = _get_color_model(get_items(color_space[1])), color_space[3]
    data = bytes(lookup) if isinstance(lookup, String) else decode_stream(lookup, MAX_PALETTE_BYTES)
    channel_count = CHANNEL_COUNTS[base_model]
    entry_count = min(len(data) // channel_count, int(as_float(color_space[2], 255)) + 1)
    samples = np.frombuffer(data, np.uint8, entry_count * channel_count).reshape(1, entry_count, -1)
    colors = Raster(samples, base_model).render().reshape(entry_count, -1)
    return np.column_stack([np.broadcast_to(colors, (entry_count, 3)), np.full(entry_count, 255, np.uint8)])


def _unpack_rows(data: bytes, width: int, height: int, channel_count: int, bit_depth: int) -> np.ndarray:
    stride = (width * channel_count * bit_depth + 7) // 8
    samples = np.frombuffer(data, np.uint8, stride * height).reshape(height, stride)
    if bit_depth < 8:
        samples = unpack_samples(samples, bit_depth, width * channel_count)
    elif bit_depth == 16:
        return samples.view(">u2").astype(np.uint16).reshape(height, width, channel_count)
    return samples.reshape(height, width, channel_count)


def _decode_bilevel(pdf: pikepdf.Pdf, image: Object) -> np.ndarray:
    """Decode CCITT or JBIG2 data with PDFium, to a uint8 array of zeros and ones of shape (H, W)."""
    entries = {key: image[key] for key in ("/Width", "/Height", "/Filter", "/DecodeParms") if key in image}
    gray_entries = {"/Subtype": Name.Image, "/ColorSpace": Name.DeviceGray, "/BitsPerComponent": 1}
    gray_image = pdf.make_stream(image.read_raw_bytes(), entries | gray_entries)
    page = Dictionary(
        MediaBox=Array([0, 0, 9, 9]),
        Contents=pdf.make_stream(b"/I Do"),
        Resources=Dictionary(XObject=Dictionary(I=gray_image)),
    )
    with open_page_variants(pdf, page, {}) as renderer:
        levels = np.atleast_3d(renderer.decode_first_image())[..., 0]
    gray_image.write(b"")  # Frees the copy, which stays in the object table of `pdf`.
    return np.asarray(levels >> 7, np.uint8)
