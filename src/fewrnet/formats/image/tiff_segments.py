"""Encoding of a TIFF page's segments, which are its strips or tiles, as its tags specify."""

from itertools import product

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, PLANARCONFIG, PREDICTOR, TIFF, TiffPage
from tifftools import Tag

from fewrnet.errors import UnsupportedError
from fewrnet.formats.codecs import dct
from fewrnet.formats.codecs.dct_patch import patch_jpeg
from fewrnet.formats.codecs.fax import encode_fax
from fewrnet.formats.raster import Raster, pack_samples

type TagChanges = dict[int, list[int] | None]  # New values by tag code. None deletes the tag.

FAX_SCHEMES = {COMPRESSION.CCITTRLE: "tiff_ccitt", COMPRESSION.CCITTFAX3: "group3", COMPRESSION.CCITTFAX4: "group4"}
OLD_JPEG_TAGS = range(512, 522)
TILE_TAGS = range(322, 326)


def has_obsolete_encoding(page: TiffPage) -> bool:
    """Return whether the page is old-style JPEG or raw YCbCr, which only libtiff reads and no library writes."""
    is_raw_ycc = page.photometric == PHOTOMETRIC.YCBCR and page.compression not in TIFF.IMAGE_COMPRESSIONS
    return page.compression == COMPRESSION.OJPEG or is_raw_ycc


def encode_segments(page: TiffPage, raster: Raster) -> tuple[list[bytes], TagChanges]:
    """Encode the segments that have a changed pixel, and copy the others.

    Returns:
        All of the page's segments, and the tags that must change apart from the segments' offsets and lengths.

    Raises:
        UnsupportedError: There is no encoder for the page's compression or bit depth.
    """
    if has_obsolete_encoding(page):
        return _convert_obsolete_page(page, raster)
    height, width = raster.change_mask.shape
    segment_height, segment_width = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (min(page.rowsperstrip, height), width)
    )
    channel_slices = [slice(None)]
    if page.planarconfig == PLANARCONFIG.SEPARATE:
        channel_slices = [slice(channel, channel + 1) for channel in range(page.samplesperpixel)]
    positions = product(channel_slices, range(0, height, segment_height), range(0, width, segment_width))
    segments = []
    for (channels, top, left), offset, length in zip(positions, page.dataoffsets, page.databytecounts, strict=False):
        segment = _read_segment(page, offset, length)
        window = slice(top, top + segment_height), slice(left, left + segment_width)
        samples, change_mask = raster.samples[*window, channels], raster.change_mask[window]
        if change_mask.any() and page.compression == COMPRESSION.JPEG:
            image_segments = patch_jpeg(segment, samples, change_mask, page.photometric == PHOTOMETRIC.YCBCR)
            segment = b"".join([dct.SOI_MARKER, *image_segments, dct.EOI_MARKER])
        elif change_mask.any():
            row_padding = segment_height - len(samples) if page.is_tiled else 0
            padding = (0, row_padding), (0, segment_width - samples.shape[1]), (0, 0)
            segment = _compress_segment(page, np.ascontiguousarray(np.pad(samples, padding)))
        segments.append(segment)
    return segments, {Tag.JPEGTables.value: None}


def _read_segment(page: TiffPage, offset: int, length: int) -> bytes:
    """Read a segment. Shared JPEG tables are inlined, because a patched segment's tables would override them."""
    if not (offset and length):  # A sparse file omits its blank segments.
        return b""
    page.parent.filehandle.seek(offset)
    segment = page.parent.filehandle.read(length)
    if page.compression == COMPRESSION.JPEG and page.jpegtables:
        return page.jpegtables[: -len(dct.EOI_MARKER)] + segment[len(dct.SOI_MARKER) :]
    return segment


def _compress_segment(page: TiffPage, samples: np.ndarray) -> bytes:
    if page.compression in FAX_SCHEMES:
        scheme = FAX_SCHEMES[COMPRESSION(page.compression)]
        segment = encode_fax(samples[..., 0], scheme, page.tags.valueof("T4Options", 0))
    elif page.compression not in TIFF.COMPRESSORS:
        raise UnsupportedError(f"cannot write TIFF compression {COMPRESSION(page.compression).name}")
    elif page.compression in TIFF.IMAGE_COMPRESSIONS:
        segment = TIFF.COMPRESSORS[page.compression](samples)
    else:
        segment = TIFF.COMPRESSORS[page.compression](_serialize_rows(page, samples))
    return bytes(imagecodecs.bitorder_encode(bytes(segment)) if page.fillorder == FILLORDER.LSB2MSB else segment)


def _serialize_rows(page: TiffPage, samples: np.ndarray) -> np.ndarray:
    """Apply the page's predictor, bit packing and byte order, and return uint8 rows."""
    if page.predictor > PREDICTOR.NONE:
        samples = TIFF.PREDICTORS[page.predictor](samples, axis=1)
    if page.bitspersample < 8:
        samples = pack_samples(samples, page.bitspersample)
    elif page.bitspersample != 8 * samples.itemsize:
        raise UnsupportedError(f"cannot write TIFF samples of {page.bitspersample} bits")
    elif page.predictor <= PREDICTOR.HORIZONTAL:  # The floating-point predictors define their own byte order.
        samples = samples.astype(samples.dtype.newbyteorder(page.parent.byteorder), copy=False)
    return samples.reshape(len(samples), -1).view(np.uint8)


def _convert_obsolete_page(page: TiffPage, raster: Raster) -> tuple[list[bytes], TagChanges]:
    """Encode the page as one strip of Deflate, which keeps each decoded pixel."""
    photometric = PHOTOMETRIC.MINISBLACK if raster.color_model == "gray" else PHOTOMETRIC.RGB
    deleted_tags: TagChanges = dict.fromkeys(
        [*OLD_JPEG_TAGS, *TILE_TAGS, Tag.Predictor.value, Tag.ReferenceBlackWhite.value]
    )
    return [bytes(imagecodecs.deflate_encode(raster.samples.tobytes()))], deleted_tags | {
        Tag.Compression.value: [COMPRESSION.ADOBE_DEFLATE],
        Tag.Photometric.value: [photometric],
        Tag.PlanarConfig.value: [PLANARCONFIG.CONTIG],
        Tag.RowsPerStrip.value: [page.imagelength],
        Tag.YCbCrSubsampling.value: None,
    }
