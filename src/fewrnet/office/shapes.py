"""The format-independent description of an office document and its shapes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import ImageColor

from fewrnet.geometry import UNIT_BOX, Box
from fewrnet.office.package import Element, Package

type Size = tuple[float, float]  # Width and height, in points.

DEFAULT_PAGE_SIZE: Size = (595, 842)
MAX_GRAY_CHANNEL_SPREAD = 24


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """What a shape shows.

    Attributes:
        text: Its text, with single spaces.
        image_part: The part that holds its image.
        opacity: Of the text or image, from 0 to 1.
        gray_level: The text's lightness from 0 to 1, if its color is a known gray.
        font_size: In points. Infinite for text that is stretched to fill the shape.
        is_washed_out: Whether the image has an effect that makes it pale.
    """

    text: str = ""
    image_part: str | None = None
    opacity: float = 1
    gray_level: float | None = None
    font_size: float = 0
    is_washed_out: bool = False

    @classmethod
    def from_runs(cls, text: str, run_styles: Sequence[Appearance]) -> Appearance:
        """Combine the styles of a shape's text runs, so that one ordinary run makes the whole shape ordinary."""
        gray_levels = {style.gray_level for style in run_styles}
        return cls(
            text=text,
            opacity=max((style.opacity for style in run_styles), default=1),
            gray_level=gray_levels.pop() if len(gray_levels) == 1 else None,
            font_size=max((style.font_size for style in run_styles), default=0),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Shape:
    """A text box, WordArt or picture.

    Attributes:
        part_name: The part that contains `element`.
        element: The element to delete.
        page_numbers: The slides or sheets that show it; none for an unused layout. A text document is one page.
        box: Its bounds after rotation, in fractions of the page.
        appearance: What it shows.
        name: The name that the producer or the author gave it.
        rotation: In degrees.
        is_in_template: Whether it is in a header, a master, a layout or a sheet's page setup.
        is_sheet_setup: Whether it is the header picture or background of a sheet, which Excel uses as watermarks.
        is_floating: False for a picture in the text flow or in a placeholder, which is never a mark itself.
        image_frame: The box that a scan's marks are reported in: the uncropped image, in fractions of the page.
    """

    part_name: str
    element: Element
    page_numbers: Sequence[int]
    box: Box
    appearance: Appearance
    name: str = ""
    rotation: float = 0
    is_in_template: bool = False
    is_sheet_setup: bool = False
    is_floating: bool = True
    image_frame: Box = UNIT_BOX


class OfficeDocument(ABC):
    """A document in a package. It lists and deletes shapes, and makes no decisions."""

    page_count = 1

    def __init__(self, package: Package) -> None:
        self.package = package
        self.deleted_texts: set[str] = set()

    def is_mark_property(self, name: str, value: str) -> bool:
        """Return whether a custom property holds one of `deleted_texts`, as classification labels store their mark."""
        return "watermark" in name.lower() and " ".join(value.split()) in self.deleted_texts - {""}

    @property
    @abstractmethod
    def is_signed(self) -> bool:
        """Whether the package has a digital signature."""

    @abstractmethod
    def list_shapes(self) -> list[Shape]:
        """Return the shapes that have text or an embedded image."""

    @abstractmethod
    def delete_shape(self, shape: Shape) -> None:
        """Delete a shape from `list_shapes`."""

    @abstractmethod
    def replace_image(self, shape: Shape, content: bytes) -> None:
        """Replace the file of a picture from `list_shapes` with one of the same format and size."""

    @abstractmethod
    def finalize_package(self) -> list[str]:
        """Delete the other copies of the marks, record the change in the metadata, and return notes for the report."""


def compute_page_box(center: tuple[float, float], size: Size, rotation: float, page_size: Size) -> Box:
    """Return the bounds of a rotated rectangle in fractions of the page. All lengths are in the same unit."""
    cos, sin = abs(math.cos(math.radians(rotation))), abs(math.sin(math.radians(rotation)))
    half_width, half_height = (size[0] * cos + size[1] * sin) / 2, (size[0] * sin + size[1] * cos) / 2
    (x, y), page_width, page_height = center, max(page_size[0], 1), max(page_size[1], 1)
    left, right = (x - half_width) / page_width, (x + half_width) / page_width
    return left, (y - half_height) / page_height, right, (y + half_height) / page_height


def parse_gray_level(color: str) -> float | None:
    """Return the lightness of a CSS color from 0 to 1, or None if it is invalid or not a gray."""
    try:
        channels = ImageColor.getrgb(color)[:3]
    except ValueError:
        return None
    return sum(channels) / (3 * 255) if max(channels) - min(channels) <= MAX_GRAY_CHANNEL_SPREAD else None
