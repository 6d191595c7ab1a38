"""The base classes of the image backends."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from fewrnet.formats.base import RasterPage
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.raster import Raster
from fewrnet.imageops import ImageArray


class ImageBackend(ABC):
    """A `PageBackend` for an image file. A subclass implements `decode_raster`, `store_page` and `save`.

    Attributes:
        has_document_pages: Whether its images are the pages of one document, and so may share a mark.
        notes: What saving dropped, for the report.
    """

    has_document_pages: ClassVar[bool] = False
    page_count = 1

    def __init__(self, input_path: Path, temp_directory: Path | None = None) -> None:
        self.input_path = input_path
        self.temp_directory = temp_directory
        self.notes: list[str] = []

    def read_page(self, page_number: int) -> RasterPage[Raster]:
        """Decode a page, or raise a `FewrnetError` if its data is invalid, unsupported or too large."""
        with translate_codec_errors():
            raster = self.decode_raster(page_number)
        return RasterPage(page_number, raster.render(), raster, codec_margin_px=self.get_codec_margin(page_number))

    def encode_page(self, page: RasterPage[Raster], pixels: ImageArray) -> Any:
        """Return the input of `store_page`, by default the changed `Raster`. This may also change `page.pixels`."""
        page.source.write_pixels(page.pixels, pixels)
        return page.source

    def write_page(self, page: RasterPage[Raster], pixels: ImageArray) -> None:
        """Encode and store new pixels for a page from `read_page`."""
        self.store_page(page.number, self.encode_page(page, pixels))

    def get_codec_margin(self, page_number: int) -> int:
        """Return the page's `RasterPage.codec_margin_px`."""
        return 0

    @abstractmethod
    def decode_raster(self, page_number: int) -> Raster:
        """Decode the samples of a page. Any exception is reported as a defect of the input."""

    @abstractmethod
    def store_page(self, page_number: int, encoded: Any, /) -> None:
        """Keep a result of `encode_page` for `save`."""

    @abstractmethod
    def save(self, output_path: Path) -> None:
        """Write the file with its changed pages. At least one page must have been written."""

    def close(self) -> None:  # noqa: B027
        """Release open files."""


class SingleImageBackend(ImageBackend):
    """A backend for a format with one image. A subclass implements `decode_raster` and `encode_file`."""

    def store_page(self, page_number: int, raster: Raster) -> None:
        """Keep the changed image for `save`."""
        self._changed_raster = raster

    def save(self, output_path: Path) -> None:
        """Write the file with its changed image."""
        output_path.write_bytes(self.encode_file(self._changed_raster))

    @abstractmethod
    def encode_file(self, raster: Raster) -> bytes:
        """Return the file's content with the samples of `raster`, which came from `decode_raster`."""
