"""The interface between the pipeline and a file whose pages are raster images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from fewrnet.geometry import UNIT_BOX, Box
from fewrnet.imageops import ImageArray


@dataclass(frozen=True, eq=False)
class RasterPage[Source]:
    """One decoded page.

    Attributes:
        number: The page number, from 1.
        pixels: The page as displayed: (height, width) or (height, width, 3), uint8 or uint16.
        source: The state that the backend needs to encode this page again.
        frame: The box that `pixels` covers, in fractions of the page.
        codec_margin_px: How far from a changed pixel a lossy codec can change others when the page is written.
    """

    number: int
    pixels: ImageArray
    source: Source
    frame: Box = UNIT_BOX
    codec_margin_px: int = 0


class PageBackend[Source](Protocol):
    """An open image file or scanned PDF. It decodes and encodes, and makes no decisions.

    The pipeline never calls its methods concurrently, but may call them from a worker thread.
    """

    @property
    def page_count(self) -> int:
        """The number of pages in the file."""

    def read_page(self, page_number: int) -> RasterPage[Source] | None:
        """Decode a page, or return None if it has no raster image."""

    def encode_page(self, page: RasterPage[Source], pixels: ImageArray) -> Any:
        """Encode new `pixels` for a page from `read_page`, which have the shape and dtype of `page.pixels`.

        The result can be pickled, and is valid for every backend that is opened on the same file.
        """

    def store_page(self, page_number: int, encoded: Any, /) -> None:
        """Replace a page with a result of `encode_page`."""

    def save(self, output_path: Path) -> None:
        """Write the file, with the replaced pages, to `output_path`."""
