"""EXIF orientation: the rotation or reflection between an image as stored and as displayed."""

import struct
from contextlib import suppress

import numpy as np

from fewrnet.formats.metadata import EXIF_PREFIX, SHORT_TYPE, get_byte_order, iterate_ifd_entries

ORIENTATION_TAG = 274
DEFAULT_ORIENTATION = 1
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
ROW_REVERSED_ORIENTATIONS = (3, 4, 7, 8)
COLUMN_REVERSED_ORIENTATIONS = (2, 3, 6, 7)
INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # Every other orientation is its own inverse.


def parse_orientation(exif_block: bytes | None) -> int:
    """Return the orientation in an EXIF block. As in viewers, a missing or invalid block gives the default."""
    structure = (exif_block or b"").removeprefix(EXIF_PREFIX)
    byte_order = get_byte_order(structure)
    with suppress(struct.error):  # Pillow's parser would print warnings.
        (ifd_offset,) = struct.unpack_from(byte_order + "I", structure, 4)
        for tag, value_type, _, position in iterate_ifd_entries(structure, ifd_offset):
            if tag == ORIENTATION_TAG:
                value_format = byte_order + ("H" if value_type == SHORT_TYPE else "I")
                return int(struct.unpack_from(value_format, structure, position)[0])
    return DEFAULT_ORIENTATION


def apply_orientation(stored: np.ndarray, orientation: int) -> np.ndarray:
    """Return a writable view of a (height, width, ...) array as `orientation` displays it."""
    transposed = stored.swapaxes(0, 1) if orientation in TRANSPOSED_ORIENTATIONS else stored
    row_step = -1 if orientation in ROW_REVERSED_ORIENTATIONS else 1
    column_step = -1 if orientation in COLUMN_REVERSED_ORIENTATIONS else 1
    return transposed[::row_step, ::column_step]


def undo_orientation(displayed: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of a displayed (height, width, ...) array in stored order. This inverts `apply_orientation`."""
    return apply_orientation(displayed, INVERSE_ORIENTATIONS.get(orientation, orientation))
