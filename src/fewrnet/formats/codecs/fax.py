"""CCITT encoding of bilevel images, through Pillow's libtiff."""

import io

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import STRIPBYTECOUNTS, STRIPOFFSETS, TiffImageFile

T4_OPTIONS_TAG = 292


def encode_fax(bits: np.ndarray, scheme: str = "group4", t4_options: int = 0) -> bytes:
    """Encode a bilevel image as one CCITT stream.

    Args:
        bits: (height, width). A nonzero value is encoded as black.
        scheme: Pillow's name for the compression: `group4`, `group3` or `tiff_ccitt`.
        t4_options: The TIFF T4Options flags, for `group3`.
    """
    buffer = io.BytesIO()
    tags = {T4_OPTIONS_TAG: t4_options} if scheme == "group3" else {}
    Image.fromarray(bits.astype(bool)).save(buffer, "TIFF", compression=scheme, strip_size=bits.size + 8, tiffinfo=tags)
    written_tags = TiffImageFile(io.BytesIO(buffer.getvalue())).tag_v2
    offset, length = written_tags[STRIPOFFSETS][0], written_tags[STRIPBYTECOUNTS][0]
    return buffer.getvalue()[offset : offset + length]
