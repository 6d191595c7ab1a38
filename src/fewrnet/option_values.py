"""Parses, formats and validates the values of options: page ranges, boxes, colors and numbers."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fewrnet.errors import UsageError
from fewrnet.geometry import Box

PageBox = tuple[int | str, Box]  # A page number or page ranges, and a box on each of those pages.

PAGE_RANGE_PATTERN = re.compile(r"\s*(\d{1,9})\s*(?:(-)\s*(\d{1,9})?\s*)?")
COLOR_PATTERN = re.compile(r"#?[0-9a-fA-F]{6}")


@lru_cache(1024)
def parse_page_ranges(text: str, parameter_name: str = "pages") -> tuple[tuple[int, float], ...]:
    """Parse "1,4-6,9-" to inclusive (first, last) pairs. `last` is infinity in an open range."""
    ranges = []
    for part in text.split(","):
        if not (match := PAGE_RANGE_PATTERN.fullmatch(part)):
            raise UsageError(f"{parameter_name} must be numbers and ranges, as in 1,4-6,9-, got '{text}'")
        first, last = int(match[1]), float(match[3] or "inf") if match[2] else int(match[1])
        if not 1 <= first <= last:
            raise UsageError(f"{parameter_name} must be numbered from 1, with FIRST <= LAST in a range, got '{text}'")
        ranges.append((first, last))
    return tuple(ranges)


def includes_page(pages: int | str, page_number: int) -> bool:
    """Return whether `pages`, a page number or page ranges, includes `page_number`."""
    return any(first <= page_number <= last for first, last in parse_page_ranges(str(pages)))


def parse_box(text: str) -> Box:
    """Parse "X0,Y0,X1,Y1"."""
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError as error:
        raise UsageError(f"a region must be four numbers, X0,Y0,X1,Y1, got '{text}'") from error
    return left, top, right, bottom


def format_box(box: Sequence[float]) -> str:
    """Return the text that `parse_box` parses."""
    return ",".join(map(str, box))


def normalize_box(parameter_name: str, box: Sequence[float]) -> Box:
    """Return `box` as a tuple. Raise UsageError unless it is a nonempty box in fractions of the page."""
    if not (len(box) == 4 and 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1):
        raise UsageError(
            f"{parameter_name} must be X0,Y0,X1,Y1 in fractions of the page, with 0 <= X0 < X1 <= 1 and "
            f"0 <= Y0 < Y1 <= 1, got {format_box(box)}"
        )
    return float(box[0]), float(box[1]), float(box[2]), float(box[3])


def parse_page_box(text: str) -> PageBox:
    """Parse "PAGES:X0,Y0,X1,Y1". A single page becomes an int, as stored reports have it."""
    pages, separator, box = text.partition(":")
    if not separator:
        raise UsageError(f"a box on pages must have the form PAGES:X0,Y0,X1,Y1, got '{text}'")
    is_single_page = pages.isdecimal() and PAGE_RANGE_PATTERN.fullmatch(pages)
    return int(pages) if is_single_page else pages, parse_box(box)


def format_page_box(page_box: PageBox) -> str:
    """Return the text that `parse_page_box` parses."""
    return f"{page_box[0]}:{format_box(page_box[1])}"


def normalize_page_box(parameter_name: str, page_box: PageBox | str) -> PageBox:
    """Validate a (pages, box) pair or its command-line text, and return it as tuples."""
    if isinstance(page_box, str):
        page_box = parse_page_box(page_box)
    if not (isinstance(page_box, tuple | list) and len(page_box) == 2):
        raise UsageError(f"{parameter_name} must be a list of (pages, box) pairs, got the item {page_box}")
    pages, box = page_box
    parse_page_ranges(str(pages), f"the pages in {parameter_name}")
    return pages, normalize_box(f"the region in {parameter_name}", box)


def normalize_color(color: str) -> str:
    """Return a hexadecimal RGB color in upper case and without "#"."""
    if not (isinstance(color, str) and COLOR_PATTERN.fullmatch(color)):
        raise UsageError(f"color must be six hexadecimal digits, RRGGBB, got '{color}'")
    return color.removeprefix("#").upper()


def parse_confidence(value: str | float) -> float:
    """Return `value` as a float from 0 to 1."""
    try:
        if 0 <= (confidence := float(value)) <= 1:
            return confidence
    except TypeError, ValueError:
        pass
    raise UsageError(f"min_confidence must be a number from 0 to 1, got '{value}'")
