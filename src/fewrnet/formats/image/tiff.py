"""TIFF files."""

import io
import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, override

import numpy as np
import tifffile
import tifftools
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffPage
from tifftools import Datatype, Tag

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.base import RasterPage
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.codecs import dct
from fewrnet.formats.image.backend import ImageBackend
from fewrnet.formats.image.tiff_metadata import C2PA_TAG, sanitize_structure, write_structure
from fewrnet.formats.image.tiff_segments import TagChanges, encode_segments, has_obsolete_encoding
from fewrnet.formats.orientation import DEFAULT_ORIENTATION
from fewrnet.formats.raster import (
    CHANNEL_COUNTS,
    AlphaMode,
    ColorModel,
    Raster,
    create_opaque_palette,
    infer_max_value,
)
from fewrnet.imageops import ImageArray
from fewrnet.limits import check_image_size

COLOR_MODELS: dict[int, ColorModel] = {
    PHOTOMETRIC.MINISWHITE: "gray",
    PHOTOMETRIC.MINISBLACK: "gray",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.YCBCR: "rgb",
    PHOTOMETRIC.PALETTE: "palette",
    PHOTOMETRIC.SEPARATED: "cmyk",
}
ALPHA_MODES: dict[int, AlphaMode] = {EXTRASAMPLE.ASSOCALPHA: "premultiplied", EXTRASAMPLE.UNASSALPHA: "straight"}
SHORT_TAGS = (Tag.Compression, Tag.Photometric, Tag.YCbCrSubsampling, Tag.PlanarConfig)
MAX_CHANNEL_COUNT = 8
HEADER_BYTES = 8
MIN_SEEK_LIMIT = 10_000
FILE_BYTES_PER_SEEK = 8

for library_name in ("tifffile", "tifftools"):  # They log a warning for each irregularity that they tolerate.
    logging.getLogger(library_name).addHandler(logging.NullHandler())


class TiffBackend(ImageBackend):
    """A TIFF file. Its tags, and every strip or tile without a changed pixel, are copied.

    Changed pages are spooled to a temporary file, so memory does not grow with the page count.
    """

    has_document_pages = True

    def __init__(self, input_path: Path, temp_directory: Path | None = None) -> None:
        super().__init__(input_path, temp_directory)
        with ExitStack() as resources:
            file = resources.enter_context(input_path.open("rb"))
            self._spool = resources.enter_context(tempfile.TemporaryFile(dir=temp_directory))
            with translate_codec_errors():
                self._pages = _list_pages(tifffile.TiffFile(file))
            self._resources = resources.pop_all()
        self.page_count = len(self._pages)
        self._tag_changes: dict[int, TagChanges] = {}  # By the offset of the page's image file directory (IFD).

    @override
    def decode_raster(self, page_number: int) -> Raster:
        return _decode_page(self._pages[page_number - 1])

    @override
    def get_codec_margin(self, page_number: int) -> int:
        return dct.MAX_MCU_SIZE_PX + 1 if self._pages[page_number - 1].compression == COMPRESSION.JPEG else 0

    @override
    def encode_page(self, page: RasterPage[Raster], pixels: ImageArray) -> tuple[list[bytes], TagChanges]:
        return encode_segments(self._pages[page.number - 1], super().encode_page(page, pixels))

    @override
    def store_page(self, page_number: int, encoded: tuple[list[bytes], TagChanges]) -> None:
        page, (segments, tag_changes) = self._pages[page_number - 1], encoded
        lengths = [len(segment) for segment in segments]
        offsets = self._spool.tell() + np.cumsum([HEADER_BYTES, *lengths])[:-1]
        self._spool.writelines([bytes(HEADER_BYTES), *segments])  # tifftools rejects data inside the header's range.
        if page.is_tiled and not has_obsolete_encoding(page):
            offsets_tag, lengths_tag = Tag.TileOffsets, Tag.TileByteCounts
        else:
            offsets_tag, lengths_tag = Tag.StripOffsets, Tag.StripByteCounts
        self._tag_changes[page.offset] = tag_changes | {offsets_tag.value: offsets.tolist(), lengths_tag.value: lengths}

    @override
    def save(self, output_path: Path) -> None:
        with _SeekLimitedFile(self.input_path) as file, translate_codec_errors():
            structure = tifftools.read_tiff(file)
            page_offsets = {page.offset for page in self._pages}
            self.notes += sanitize_structure(structure, page_offsets, self._tag_changes.keys())
            for ifd in structure["ifds"]:
                if ifd["offset"] in self._tag_changes:
                    ifd["path_or_fobj"], ifd["size"] = self._spool, self._spool.seek(0, io.SEEK_END)
                    _apply_tag_changes(ifd["tags"], self._tag_changes[ifd["offset"]])
            write_structure(structure, output_path)

    @override
    def close(self) -> None:
        self._resources.close()


class _SeekLimitedFile(io.FileIO):
    """A file that stops tifftools from following a circular chain of IFDs forever."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._remaining_seek_count = MIN_SEEK_LIMIT + path.stat().st_size // FILE_BYTES_PER_SEEK

    @override
    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._remaining_seek_count -= 1
        if self._remaining_seek_count < 0:
            raise DamagedError("the file is corrupt: its metadata has a circular reference")
        return super().seek(offset, whence)


def _list_pages(tiff: tifffile.TiffFile) -> list[TiffPage]:
    """Validate every top-level IFD, and return those that are neither thumbnails nor masks."""
    pages = [page.aspage() for page in tiff.pages]
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    # tifffile stops without an error at an IFD that it cannot read.
    if not pages or tiff.filehandle.read(tiff.tiff.offsetsize).strip(b"\0"):
        raise DamagedError("the file is truncated or corrupt: its chain of pages is broken")
    if pages[0].is_dng or (pages[0].is_reduced and pages[0].subifds):
        raise UnsupportedError("camera raw files are not supported")
    pages = [page for page in pages if page.imagewidth or C2PA_TAG not in page.tags]
    for page in pages:
        check_image_size(page.imagewidth, page.imagelength)
        is_interleaved = page.samplesperpixel != 1 and page.planarconfig != PLANARCONFIG.SEPARATE
        check_image_size(*(page.chunks[-3:-1] if is_interleaved else page.chunks[-2:]))
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)), default=0)
        if end > tiff.filehandle.size:
            raise DamagedError(f"the file is truncated: expected at least {end} bytes, got {tiff.filehandle.size}")
    return [page for page in pages if not (page.is_reduced or page.is_mask)] or pages


def _decode_page(page: TiffPage) -> Raster:
    if page.photometric not in COLOR_MODELS or page.imagedepth > 1 or page.samplesperpixel > MAX_CHANNEL_COUNT:
        raise UnsupportedError("TIFF with camera raw, Lab, volumetric or spectral data is not supported")
    color_model = COLOR_MODELS[page.photometric]
    orientation = int(page.tags.valueof("Orientation", DEFAULT_ORIENTATION))
    if has_obsolete_encoding(page):
        return Raster(_decode_with_libtiff(page), color_model, orientation=orientation)
    samples = page.asarray(squeeze=False)[:, 0]
    samples = samples[0] if len(samples) == 1 else np.moveaxis(samples[..., 0], 0, 2)
    samples = samples.view(np.uint8) if samples.dtype == bool else samples
    max_value = 2**page.bitspersample - 1 if samples.dtype.kind == "u" else infer_max_value(samples)
    has_extra_channel = page.extrasamples and samples.shape[2] > CHANNEL_COUNTS[color_model]
    alpha = ALPHA_MODES.get(page.extrasamples[0]) if has_extra_channel else None
    palette = None
    if color_model == "palette":
        entries = np.asarray(page.colormap).T.astype(np.int64)
        palette = create_opaque_palette(entries >> 8 if entries.max() > 255 else entries)
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    return Raster(samples, color_model, max_value, is_inverted, alpha, palette, orientation)


def _decode_with_libtiff(page: TiffPage) -> np.ndarray:
    with Image.open(page.parent.filehandle.path) as image:
        image.seek(page.index)
        image.getexif().pop(Tag.Orientation.value, None)  # Otherwise Pillow applies the orientation on loading.
        return np.asarray(image if image.mode == "L" else image.convert("RGB"))


def _apply_tag_changes(tags: dict[int, Any], tag_changes: TagChanges) -> None:
    for code, values in tag_changes.items():
        tags.pop(code, None)
        if values is not None:
            tags[code] = {"datatype": Datatype.SHORT if code in SHORT_TAGS else Datatype.LONG, "data": values}
