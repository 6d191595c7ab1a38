"""WebP files."""

import io
from typing import override

import numpy as np
from PIL import Image
from PIL.WebPImagePlugin import WebPImageFile

from fewrnet.errors import UnsupportedError
from fewrnet.formats.image.backend import SingleImageBackend
from fewrnet.formats.metadata import C2PA_NOTE, sanitize_exif
from fewrnet.formats.orientation import parse_orientation
from fewrnet.formats.raster import Raster
from fewrnet.formats.xmp import add_history_event
from fewrnet.limits import check_image_size

LOSSY_QUALITY = 95
MAX_QUALITY = 100
LOSSLESS_EFFORT = 50
RIFF_HEADER_BYTES = 12


class WebpBackend(SingleImageBackend):
    """A WebP file. The output is lossless if the input is."""

    @override
    def decode_raster(self, page_number: int) -> Raster:
        with WebPImageFile(self.input_path) as image:
            check_image_size(*image.size)
            if image.n_frames > 1:
                raise UnsupportedError("animated WebP is not supported")
            raster = Raster.from_samples(np.asarray(image))
        self._metadata = image.info
        raster.orientation = parse_orientation(self._metadata.get("exif"))
        return raster

    @override
    def encode_file(self, raster: Raster) -> bytes:
        content = self.input_path.read_bytes()
        chunk_types = _list_chunk_types(content)
        if b"C2PA" in chunk_types:
            self.notes.append(C2PA_NOTE)
        if b"VP8 " not in chunk_types:
            return self._encode_samples(raster, LOSSLESS_EFFORT, is_lossless=True)
        encoded = self._encode_samples(raster, LOSSY_QUALITY, is_lossless=False)
        # A smaller result means that the input has a higher quality.
        return encoded if len(encoded) >= len(content) else self._encode_samples(raster, MAX_QUALITY, is_lossless=False)

    def _encode_samples(self, raster: Raster, quality: int, is_lossless: bool) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(raster.samples).save(
            buffer,
            "WEBP",
            lossless=is_lossless,
            quality=quality,
            method=2,
            exact=True,
            icc_profile=self._metadata.get("icc_profile"),
            exif=sanitize_exif(self._metadata.get("exif", b"")),
            xmp=add_history_event(self._metadata.get("xmp")),
        )
        return buffer.getvalue()


def _list_chunk_types(content: bytes) -> set[bytes]:
    chunk_types, position = set(), RIFF_HEADER_BYTES
    while position < len(content):
        chunk_types.add(content[position : position + 4])
        length = int.from_bytes(content[position + 4 : position + 8], "little")
        position += 8 + length + length % 2
    return chunk_types
