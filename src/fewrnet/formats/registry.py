"""The supported file formats: how each is recognized, and which module decodes it."""

import logging
import re
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from fewrnet.errors import DamagedError, SetupError, UnsupportedError
from fewrnet.paths import read_header

if TYPE_CHECKING:
    from fewrnet.formats.image.backend import ImageBackend

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileFormat:
    """One supported format.

    Attributes:
        title: The name that error messages use.
        signature: A regular expression that matches the start of the file.
        suffixes: The file name suffixes that a batch treats as this format, in lowercase.
        module_name: The module that decodes it, which is imported on first use. None for PDF and office files.
        backend_name: For an image format, the `ImageBackend` subclass in that module.
        extra: The optional dependency group that the module requires.
    """

    title: str
    signature: bytes
    suffixes: tuple[str, ...]
    module_name: str | None = None
    backend_name: str = ""
    extra: str | None = None


# The first matching signature wins.
FORMATS = {
    "image.png": FileFormat("PNG", rb"\x89PNG\r\n\x1a\n", (".png",), "image.png", "PngBackend"),
    "image.jpeg": FileFormat("JPEG", rb"\xff\xd8\xff", (".jpg", ".jpeg", ".jpe", ".jfif"), "image.jpeg", "JpegBackend"),
    "image.tiff": FileFormat("TIFF", rb"II[*+]\0|MM\0[*+]", (".tif", ".tiff"), "image.tiff", "TiffBackend"),
    "image.webp": FileFormat("WebP", rb"RIFF....WEBP", (".webp",), "image.webp", "WebpBackend"),
    "image.bmp": FileFormat(
        "BMP", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", (".bmp",), "image.bmp", "BmpBackend"
    ),
    "image.jpeg2000": FileFormat(
        "JPEG 2000",
        rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
        (".jp2", ".jpx", ".j2k"),
        "image.jpeg2000",
        "Jpeg2000Backend",
    ),
    "image.heic": FileFormat(
        "HEIC", rb"....ftyp(hei[cxms]|mif1(?!.{0,24}avif))", (".heic", ".heif"), "image.heic", "HeicBackend", "heic"
    ),
    "video": FileFormat(
        "MP4, MOV, MKV, WebM",
        rb"....(ftyp(?!avi[fs]|M4[AB]|mif1|crx )|moov|mdat)|\0...(wide|free)|\x1a\x45\xdf\xa3",
        (".mp4", ".m4v", ".mov", ".mkv", ".webm"),
        "video.reader",
        extra="video",
    ),
    # Any ZIP archive or compound file. Only its entries show whether it is a document.
    "office": FileFormat(
        "DOCX, PPTX, XLSX, ODT, ODP",
        rb"PK\x03\x04|\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        (".docx", ".docm", ".dotx", ".pptx", ".pptm", ".potx", ".ppsx", ".xlsx", ".xlsm", ".xltx", ".odt", ".odp"),
    ),
    # The PDF header may follow other text. A zero byte before it indicates an archive that contains a PDF.
    # The exception is a MacBinary header, which has 128 bytes and starts with a zero and the length of a name.
    "pdf": FileFormat("PDF", rb"(\0[\x01-\x3f].{126})?[^\0]*%PDF-[12]", (".pdf",)),
}
SUFFIXES = frozenset(suffix for file_format in FORMATS.values() for suffix in file_format.suffixes)


def detect_format(header: bytes) -> str | None:
    """Return the `FORMATS` key whose signature matches the first bytes of a file, or None."""
    return next((name for name, entry in FORMATS.items() if re.match(entry.signature, header, re.DOTALL)), None)


def identify_format(header: bytes) -> str:
    """Return the `FORMATS` key for the first bytes of a file, and check that its decoder is installed.

    Raises:
        DamagedError: `header` is empty.
        UnsupportedError: No signature matches.
        SetupError: The format requires an extra that is not installed.
    """
    if not header:
        raise DamagedError("the file is empty")
    if (name := detect_format(header)) is None:
        titles = ", ".join(file_format.title for file_format in FORMATS.values())
        raise UnsupportedError(f"unsupported file format; expected one of {titles}")
    if FORMATS[name].extra:
        _import_decoder(FORMATS[name])
    return name


def open_image_backend(input_path: Path, temp_directory: Path | None = None) -> AbstractContextManager[ImageBackend]:
    """Open an image file with the backend for its format.

    Args:
        input_path: The image file.
        temp_directory: Where a multi-page backend spools encoded pages. None uses the system's default.

    Raises:
        FewrnetError: As for `identify_format`, or the file's page index is invalid.
    """
    file_format = FORMATS[identify_format(read_header(input_path))]
    if not file_format.backend_name:
        raise UnsupportedError(f"expected an image file, got {file_format.title}")
    logger.debug("%s: opening with %s", input_path, file_format.backend_name)
    backend_class: type[ImageBackend] = getattr(_import_decoder(file_format), file_format.backend_name)
    return closing(backend_class(input_path, temp_directory))


def _import_decoder(file_format: FileFormat) -> ModuleType:
    try:
        return import_module(f"fewrnet.formats.{file_format.module_name}")
    except ModuleNotFoundError as error:
        if file_format.extra is None:
            raise
        raise SetupError(f"{file_format.title} files require fewrnet's `{file_format.extra}` extra") from error
