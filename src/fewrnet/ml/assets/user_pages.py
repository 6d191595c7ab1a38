"""Import a user's real pages into the material, as backgrounds for synthetic marks."""

import hashlib
import logging
from pathlib import Path

from fewrnet.errors import InputError
from fewrnet.ml.assets.packages import get_split
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.image_files import IMAGE_SUFFIXES, read_pages
from fewrnet.paths import translate_read_errors

logger = logging.getLogger(__name__)

MIN_PAGE_SIZE_PX = 64


def import_pages(root: Path, directory: Path) -> None:
    """Store every page of the images and PDFs below `directory` in the category `scan`.

    Each direct child of `directory` goes into one split as a whole, so that pages from one source are not in both.
    An asset is named by its file's content, so a repeated import or a copy of a file adds nothing.

    Args:
        root: The material directory.
        directory: A directory tree of pages that have no marks. Hidden files and directories are ignored.

    Raises:
        FewrnetError: `directory` contains no pages, or a file is unreadable or corrupt.
    """
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if path.suffix.lower() in IMAGE_SUFFIXES | {".pdf"}
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
    if not paths:
        raise InputError("expected a directory that contains image or PDF files", directory)
    for path in paths:
        _import_file(root, get_split(path.relative_to(directory).parts[0]), path)


def _import_file(root: Path, split: str, path: Path) -> None:
    with translate_read_errors(path), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    for index, page in enumerate(read_pages([path])):
        name = f"{digest}-{index:05}"
        if min(page.size) < MIN_PAGE_SIZE_PX:
            logger.warning("%s: skipped page %d, which is under %d pixels", path, index + 1, MIN_PAGE_SIZE_PX)
        elif not any(AssetStore(root, other).has_asset("scan", name) for other in ("training", "validation")):
            logger.debug("%s: page %d goes into the %s split", path, index + 1, split)
            AssetStore(root, split).write_asset("scan", name, page)
