"""`fewrnet material`: fetch the source packages, and render the pages and artwork."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache, partial
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
from rich.console import Console
from rich.progress import track

from fewrnet.ml.assets import artwork, office_artwork, packages, rubber_stamps
from fewrnet.ml.assets.library import AssetLibrary
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.assets.typesetting import PAGE_RENDERERS
from fewrnet.ml.assets.user_pages import import_pages
from fewrnet.ml.image_files import render_pdf_page
from fewrnet.ml.random_source import RandomSource

logger = logging.getLogger(__name__)

TRAINING_COUNTS = {
    "typeset": 2000,
    "text": 400,
    "lettering": 1800,
    "logo": 2200,
    "paragraph": 300,
    "seal": 1200,
    "stamp": 1000,
    "pen": 300,
    "picture": 900,
    "cutout": 900,
    "photo": 700,
    "address": 900,
    "label": 400,
    "figures": 300,
    "distorted lettering": 900,
    "full photo": 300,
    "registry stamp": 700,
    "ornate seal": 700,
    "triangular stamp": 80,
    "signature": 1000,
}
ARTWORK_RENDERERS = artwork.ARTWORK_RENDERERS | office_artwork.ARTWORK_RENDERERS | rubber_stamps.ARTWORK_RENDERERS
MAX_PDFS_PER_DIRECTORY = 3


def prepare_assets(root: Path, console: Console, page_directories: Sequence[Path] = ()) -> None:
    """Fetch and render all assets that are missing from `root`.

    Args:
        root: The material directory.
        console: The console that displays progress.
        page_directories: Directory trees of real pages without marks. See `import_pages`.

    Raises:
        SetupError: A package cannot be fetched.
        FewrnetError: A page directory is empty, or one of its files is unreadable.
    """
    is_quiet = not console.is_terminal
    for directory in page_directories:
        import_pages(root, directory)
    for name in track(
        [*packages.DEBIAN_PACKAGES, *packages.NPM_PACKAGES], "Fetching", console=console, disable=is_quiet
    ):
        packages.fetch_package(name, root / "packages")
    packages.write_versions(root / "packages", root / "package_versions.json")
    tasks: list[Callable[[], None]] = [
        partial(_render_document, root, pdf_path) for pdf_path in _list_documents(root / "packages")
    ]
    for split, fraction in (("training", 1), ("validation", 0.1)):
        for category, count in TRAINING_COUNTS.items():
            tasks += [
                partial(_run_asset_task, root, split, category, index) for index in range(round(count * fraction))
            ]
    logger.info("%s: running %d rendering tasks", root, len(tasks))
    with ProcessPoolExecutor() as executor:
        completed_futures = as_completed([executor.submit(task) for task in tasks])
        for future in track(completed_futures, "Rendering", len(tasks), console=console, disable=is_quiet):
            future.result()


def _list_documents(package_directory: Path) -> list[Path]:
    """Sample a few PDFs from each directory, so that no single layout dominates."""
    pdfs_by_directory = defaultdict(list)
    for pdf_path in packages.find_files(package_directory, packages.DOCUMENTS + packages.VALIDATION_DOCUMENTS, ".pdf"):
        if not packages.POSSIBLE_MARK_PATTERN.search(str(pdf_path.relative_to(package_directory))):
            pdfs_by_directory[pdf_path.parent].append(pdf_path)
    return [
        pdf_path
        for pdf_paths in pdfs_by_directory.values()
        for pdf_path in RandomSource(pdf_paths[0].name).sample(pdf_paths, min(len(pdf_paths), MAX_PDFS_PER_DIRECTORY))
    ]


def _render_document(root: Path, pdf_path: Path) -> None:
    relative_path = pdf_path.relative_to(root / "packages")
    is_held_out = relative_path.parts[0] in packages.VALIDATION_DOCUMENTS
    store = AssetStore(
        root, "validation" if is_held_out else packages.get_split("/".join(relative_path.parts[:-1][:7]))
    )
    name = hashlib.sha256(relative_path.as_posix().encode()).hexdigest()[:12]
    if store.has_asset("document", name) or pdf_path.as_posix().endswith(packages.MARKED_DOCUMENT_PATHS):
        return
    rng = RandomSource(name)
    try:
        with pdfium.PdfDocument(pdf_path) as document:
            pages = [document[index] for index in rng.sample(range(len(document)), min(len(document), 4))]
            probability, page = max(
                ((_compute_selection_probability(page), page) for page in pages), key=lambda pair: pair[0]
            )
            if rng.bernoulli(probability * (3 if is_held_out else 1)):
                store.write_asset("document", name, render_pdf_page(page))
    except pdfium.PdfiumError as error:  # The packages contain a few deliberately corrupt or encrypted examples.
        logger.debug("%s: skipped: %s", pdf_path, error)


def _compute_selection_probability(page: pdfium.PdfPage) -> float:
    """Favor dense and colored pages, because most pages of manuals are sparse black text."""
    width, height = page.get_size()
    if min(width, height) < 200 or not 0.5 < width / height < 2:
        return 0
    if packages.POSSIBLE_MARK_PATTERN.search(page.get_textpage().get_text_bounded()):
        return 0
    pixels = np.asarray(render_pdf_page(page, 120 * 120), np.float32) / 255
    is_colored = np.abs(pixels[..., 0] - pixels[..., 2]) + np.abs(pixels[..., 0] - pixels[..., 1]) > 0.08
    return float(8 * (1 - pixels.mean()) + 15 * is_colored.mean())


@cache
def _load_library(root: Path, split: str) -> AssetLibrary:
    return AssetLibrary.from_packages(root / "packages", split)


def _run_asset_task(root: Path, split: str, category: str, index: int) -> None:
    generate_asset(AssetStore(root, split), _load_library(root, split), category, index)


def generate_asset(store: AssetStore, library: AssetLibrary, category: str, index: int) -> None:
    """Render and store asset `index` of `category`, unless it exists. The split, category and index seed it."""
    name, rng = f"{index:05}", RandomSource(f"{store.split} {category} {index}")
    if store.has_asset(category, name):
        return
    if category in PAGE_RENDERERS:
        store.write_asset(category, name, PAGE_RENDERERS[category](rng, library))
    elif category == "full photo":
        size = rng.choice(((1200, 800), (1200, 675), (800, 1100)))
        store.write_asset(category, name, library.sample_photo(rng, size))
    elif category == "photo":
        store.write_asset(category, name, ARTWORK_RENDERERS[category](rng, library).convert("RGBA"))
    else:
        store.write_artwork(category, name, ARTWORK_RENDERERS[category](rng, library))
