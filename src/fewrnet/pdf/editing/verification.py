"""Compares an edited page with the original in PDFium, a parser that is independent of the one that made the edit."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import cv2
import numpy as np
from pikepdf import Object

from fewrnet.geometry import Box
from fewrnet.pdf.content.elements import ContentElement
from fewrnet.pdf.detection.candidate import Candidate
from fewrnet.pdf.geometry import IDENTITY, Point, transform_corners
from fewrnet.pdf.image_codec import get_image_mask
from fewrnet.pdf.rendering import PaintedObject, PdfRenderer

RENDER_SIZE_PX = 500
MAX_DISPLACEMENT_PT = 1
MAX_CHANGE_LEVELS = 12  # Of 255.
MARGIN_PX = 0.015 * RENDER_SIZE_PX  # For line widths, and for glyphs that exceed their font's metrics.
MIN_VERIFIED_REPEAT_COUNT = 10
MIN_VERIFIED_SCAN_COUNT = 3
REPEAT_STRIDE = 100
MAX_COORDINATE_PX = 1e5


def sample_pages(
    edited_pages: Mapping[int, Sequence[Candidate]], scan_encodings: Mapping[int, str | None]
) -> list[int]:
    """Return the edited pages to verify. If one of them fails, the caller verifies the others too.

    A page is omitted only if it repeats an edit that was verified on several pages, and that edit cannot affect the
    state of any other element.

    Args:
        edited_pages: The objects that were removed, by page number.
        scan_encodings: The result of `describe_encoding` for each page whose images were replaced.
    """
    edit_counts: Counter[tuple[str | None, ...]] = Counter()
    page_numbers = []
    for page_number, marks in edited_pages.items():
        encoding = scan_encodings.get(page_number, "")
        edit_counts[edit := (encoding, *(mark.group_identity for mark in marks))] += 1
        min_count = MIN_VERIFIED_REPEAT_COUNT if marks else MIN_VERIFIED_SCAN_COUNT
        is_sampled = edit_counts[edit] <= min_count or edit_counts[edit] % REPEAT_STRIDE == 0
        if is_sampled or encoding is None or not all(mark.is_isolated for mark in marks):
            page_numbers.append(page_number)
    return page_numbers


def describe_encoding(images: Collection[ContentElement]) -> str | None:
    """Return a string that is equal for scans that are encoded alike, or None unless `images` is one plain image."""
    image = next(iter(images)).resource
    if len(images) > 1 or image is None or get_image_mask(image) is not None:
        return None
    entries = [image.get(key) for key in ("/Filter", "/ColorSpace", "/BitsPerComponent", "/Decode", "/ImageMask")]
    return repr([entry.unparse() if isinstance(entry, Object) else entry for entry in entries])


def verify_page(
    before: PdfRenderer, after: PdfRenderer, page_number: int, marks: Sequence[Candidate], pixel_boxes: Iterable[Box]
) -> bool:
    """Return whether a page has lost no object but its marks, and renders identically outside them.

    Args:
        before: The input document.
        after: The output document.
        page_number: The page to compare.
        marks: The objects that were removed from the page.
        pixel_boxes: The boxes of the marks that were removed from its images, in fractions of the page.
    """
    if not _has_same_objects(before.list_objects(page_number), after.list_objects(page_number), marks):
        return False
    original, edited = (renderer.render_page(page_number, RENDER_SIZE_PX, True) for renderer in (before, after))
    if original.shape != edited.shape:
        return False
    height, width = original.shape
    allowed_mask = np.zeros_like(original)
    for box in pixel_boxes:
        _fill_hull(allowed_mask, transform_corners(box, IDENTITY), (width, height), MARGIN_PX)
    for mark in marks:
        scale = width / mark.geometry.width
        if mark.annotation_indices or any(element.scope.is_in_pattern for element in mark.elements):
            _fill_hull(allowed_mask, transform_corners(mark.box, IDENTITY), (width, height), 0)
        for element in mark.elements:
            if not element.is_visible:
                continue
            points = [point for outline in element.outlines for point in outline]
            _fill_hull(allowed_mask, points, (scale, scale), scale * _estimate_outline_error(element))
    return not (cv2.absdiff(original, edited)[allowed_mask == 0] > MAX_CHANGE_LEVELS).any()


def _has_same_objects(original: list[PaintedObject], edited: list[PaintedObject], marks: Sequence[Candidate]) -> bool:
    """Return whether `edited` is `original` with at most one object deleted for each element of `marks`."""
    elements = [element for mark in marks for element in mark.elements]
    shortened_count = sum(element.fragment is not None for element in elements)
    if len(original) - len(edited) > len(elements):
        return False
    position = 0
    for painted in edited:
        window = range(position, min(position + len(elements) + 1, len(original)))
        match = next((index for index in window if _is_same_object(original[index], painted)), None)
        if match is not None:
            position = match + 1
        elif (shortened_count := shortened_count - 1) < 0:
            return False
    return True


def _is_same_object(first: PaintedObject, second: PaintedObject) -> bool:
    return (first.kind, first.colors) == (second.kind, second.colors) and not any(
        abs(a - b) > MAX_DISPLACEMENT_PT for a, b in zip(first.bounds, second.bounds, strict=True)
    )


def _estimate_outline_error(element: ContentElement) -> float:
    """Return how far glyphs may extend past an outline that is based on estimated metrics, in points."""
    if element.kind != "text":
        return 0
    length = abs(element.advance * element.text_height / (element.state.font_size or 1))
    return max(element.text_height / 3, length / 6)


def _fill_hull(mask: np.ndarray, points: list[Point], scale: tuple[float, float], extra_margin_px: float) -> None:
    pixels = np.clip(np.nan_to_num(np.multiply(points, scale)), -MAX_COORDINATE_PX, MAX_COORDINATE_PX)
    hull = cv2.convexHull(pixels.astype(np.int32))
    cv2.fillConvexPoly(mask, hull, (1,))
    cv2.polylines(mask, [hull], True, (1,), 2 * int(min(extra_margin_px + MARGIN_PX, RENDER_SIZE_PX)))
