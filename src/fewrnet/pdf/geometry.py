"""PDF matrices, and the transformation from a page's user space to display space.

Display space is in points, with its origin at the top left corner of the cropped and rotated page.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pikepdf

from fewrnet.errors import LimitError
from fewrnet.geometry import Box, compute_box_area, intersect_boxes, to_relative
from fewrnet.limits import MAX_PAGE_POINTS
from fewrnet.pdf.objects import get_numbers

Matrix = tuple[float, float, float, float, float, float]
Point = tuple[float, float]
IDENTITY: Matrix = (1, 0, 0, 1, 0, 0)
US_LETTER_BOX: Box = (0, 0, 612, 792)
MAX_COORDINATE = 1e9


def multiply_matrices(first: Matrix, second: Matrix) -> Matrix:
    """Return the matrix that applies `first` and then `second`."""
    a, b, c, d, e, f = first
    g, h, i, j, k, m = second
    return a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j, e * g + f * i + k, e * h + f * j + m


def translate_matrix(x: float, y: float, matrix: Matrix) -> Matrix:
    """Return the matrix that translates by (`x`, `y`) and then applies `matrix`."""
    a, b, c, d, e, f = matrix
    return a, b, c, d, x * a + y * c + e, x * b + y * d + f


def parse_matrix(array: object) -> Matrix:
    """Return the matrix in a PDF array, or the identity if the array is invalid."""
    a, b, c, d, e, f = get_numbers(array, 6) or IDENTITY
    return a, b, c, d, e, f


def parse_box(array: object) -> Box | None:
    """Return the normalized rectangle in a PDF array, or None if the array is invalid."""
    if not (numbers := get_numbers(array, 4)):
        return None
    return compute_bounds([(numbers[0], numbers[1]), (numbers[2], numbers[3])])


def transform_corners(box: Box, matrix: Matrix) -> list[Point]:
    """Return the four corners of `box`, transformed by `matrix`."""
    left, top, right, bottom = box
    a, b, c, d, e, f = matrix
    corners = (left, top), (right, top), (right, bottom), (left, bottom)
    return [(x * a + y * c + e, x * b + y * d + f) for x, y in corners]


def transform_box(box: Box, matrix: Matrix) -> Box:
    """Return the bounding box of `box` transformed by `matrix`."""
    return compute_bounds(transform_corners(box, matrix))


def compute_bounds(points: Iterable[Point]) -> Box:
    """Return the bounding box of one or more points."""
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def pad_box(box: Box, margin: float) -> Box:
    """Return `box` extended by `margin` on all sides."""
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def compute_slant(matrix: Matrix) -> float:
    """Return the angle between the transformed x axis and the nearest axis, from 0 to 45 degrees."""
    return abs((math.degrees(math.atan2(matrix[1], matrix[0])) + 45) % 90 - 45)


def to_contour(points: list[Point]) -> np.ndarray:
    """Return `points` as a finite float32 array of shape (N, 2), as OpenCV requires."""
    return np.asarray(np.clip(np.nan_to_num(points), -MAX_COORDINATE, MAX_COORDINATE), np.float32)


@dataclass(frozen=True)
class PageGeometry:
    """The size of a displayed page in points, and the matrix from user space to display space."""

    width: float
    height: float
    matrix: Matrix

    @classmethod
    def from_page(cls, page: pikepdf.Object) -> PageGeometry:
        """Read the media box, the crop box and the rotation of a page dictionary.

        Raises:
            LimitError: The width or the height exceeds `MAX_PAGE_POINTS`.
        """
        media_box = parse_box(page.get("/MediaBox")) or US_LETTER_BOX
        media_box = media_box if compute_box_area(media_box) else US_LETTER_BOX
        crop_box = intersect_boxes(parse_box(page.get("/CropBox")) or media_box, media_box)
        left, bottom, right, top = crop_box if compute_box_area(crop_box) else media_box
        width, height = right - left, top - bottom
        if max(width, height) > MAX_PAGE_POINTS:
            raise LimitError(
                f"a page of {width:.0f} x {height:.0f} points exceeds the limit of {MAX_PAGE_POINTS:,} points per side"
            )
        quarter_turns = int(page.get_float("/Rotate", 0)) // 90 % 4
        matrices: list[Matrix] = [
            (1, 0, 0, -1, -left, top),
            (0, 1, 1, 0, -bottom, -left),
            (-1, 0, 0, 1, right, -bottom),
            (0, -1, -1, 0, top, right),
        ]
        return cls(*((height, width) if quarter_turns % 2 else (width, height)), matrices[quarter_turns])

    @property
    def min_size(self) -> float:
        """The smaller of the width and the height."""
        return min(self.width, self.height)

    @property
    def box(self) -> Box:
        """The page in display space."""
        return 0, 0, self.width, self.height

    def to_fractions(self, box: Box) -> Box:
        """Convert `box` from display space to fractions of the page."""
        return to_relative(box, self.box)
