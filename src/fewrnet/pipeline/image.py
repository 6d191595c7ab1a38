"""The sequence for an image file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from fewrnet.formats.base import RasterPage
from fewrnet.formats.image.backend import ImageBackend
from fewrnet.formats.raster import Raster
from fewrnet.formats.registry import open_image_backend
from fewrnet.imageops import ImageArray
from fewrnet.pipeline.context import DocumentResult, PipelineContext, PreviewCallback
from fewrnet.pipeline.page import process_pages
from fewrnet.selection import select_pages


def process_image(input_path: Path, output_path: Path | None, context: PipelineContext) -> DocumentResult:
    """Detect the marks on the selected pages of an image file, and write it without the selected marks.

    Args:
        input_path: The image file.
        output_path: Written only if a mark is removed. None on inspection.
        context: The options, the model and the callbacks.
    """
    with open_image_backend(input_path, output_path.parent if output_path else None) as backend:
        encode_page = None
        if context.save_preview:  # A cached page would get no preview.
            encode_page = partial(_encode_page_with_preview, backend, context.save_preview)
            context = replace(context, page_cache=None)
        page_numbers = select_pages(context.options, backend.page_count)
        decisions = process_pages(
            backend, page_numbers, context, encode_page=encode_page, solve_across_pages=backend.has_document_pages
        )
        if output_path and any(decision.is_selected for decision in decisions):
            backend.save(output_path)
        return DocumentResult(backend.page_count, decisions, backend.notes)


def read_first_image(input_path: Path, context: PipelineContext) -> ImageArray | None:
    """Return the first selected page as displayed, or None if no page is selected."""
    with open_image_backend(input_path) as backend:
        page_numbers = select_pages(context.options, backend.page_count)
        return backend.read_page(page_numbers[0]).pixels if page_numbers else None


def _encode_page_with_preview(
    backend: ImageBackend, save_preview: PreviewCallback, page: RasterPage[Raster], pixels: ImageArray
) -> object:
    """Encode a page, and preview its stored samples, which a palette or a low bit depth may have quantized."""
    before = page.pixels.copy()
    encoded = backend.encode_page(page, pixels)
    save_preview(page.number, before, page.source.render())
    return encoded
