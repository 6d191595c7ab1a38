"""Mark IDs, and the rules by which the options select pages and marks."""

import hashlib
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from fewrnet.errors import DamagedError, UsageError
from fewrnet.geometry import Box, compute_box_area, compute_fraction_inside, intersect_boxes
from fewrnet.option_values import PageBox, includes_page, parse_page_ranges
from fewrnet.options import PAGE_BOX_OPTION_NAMES, Options
from fewrnet.report import Kind, Mark, Method, Report

MARK_ID_LENGTH = 8  # Hexadecimal digits.
MIN_CONTAINED_FRACTION = 0.7  # Of a mark's box that must be inside an `also` box, for that box to select the mark.
MIN_REGION_OVERLAP_FRACTION = 0.5  # Of the mark's box or of `region`, for `region` to select a doubtful mark.


def compute_mark_id(input_sha256: str | None, model_id: str, page_number: int, identity: str) -> str:
    """Return the ID of the mark that `identity` distinguishes from the others on its page.

    Users store these IDs, so the hashed string must never change. It contains no option, so an ID from `inspect` is
    valid in every later run. `input_sha256` is None for an in-memory image.
    """
    key = " ".join([input_sha256 or "None", model_id, str(page_number), identity])
    return hashlib.sha256(key.encode()).hexdigest()[:MARK_ID_LENGTH]


def compute_group_id(input_sha256: str | None, model_id: str, group_key: str) -> str:
    """Return the ID that all marks with `group_key` share, whichever pages they are on."""
    return "g" + compute_mark_id(input_sha256, model_id, 0, group_key)


def format_mark_identity(box: Box, kind: Kind, method: Method) -> str:
    """Return the default `identity` for `compute_mark_id`."""
    left, top, right, bottom = map(float, box)
    return f"(({left}, {top}, {right}, {bottom}), '{kind}', '{method}')"


def select_pages(options: Options, page_count: int) -> list[int]:
    """Return the page numbers that `options.pages` selects, in ascending order.

    Raises:
        DamagedError: `page_count` is 0.
        UsageError: `options.pages` selects no page, or a box in `options` is on no page of the file.
    """
    if not page_count:
        raise DamagedError("truncated or corrupt: the file has no pages")
    for name in PAGE_BOX_OPTION_NAMES:
        for pages, _ in getattr(options, name):
            if min(parse_page_ranges(str(pages)))[0] > page_count:
                raise UsageError(f"{name} must name a page from 1 to {page_count}, got page {pages}")
    pages = "1-" if options.pages is None else options.pages
    page_numbers = [page_number for page_number in range(1, page_count + 1) if includes_page(pages, page_number)]
    if not page_numbers:
        raise UsageError(f"pages must include a page from 1 to {page_count}, got '{options.pages}'")
    return page_numbers


def get_page_boxes(page_boxes: Iterable[PageBox], page_number: int) -> list[Box]:
    """Return the distinct boxes of `options.also`, `options.erase` or `options.protect` that apply to a page."""
    return list(dict.fromkeys(box for pages, box in page_boxes if includes_page(pages, page_number)))


def get_search_regions(options: Options, page_number: int) -> list[Box]:
    """Return the boxes on a page in which the options state that there is a mark."""
    also_boxes = get_page_boxes(options.also, page_number)
    return [*also_boxes, options.region] if options.region and not options.color else also_boxes


def is_detection_needed(options: Options) -> bool:
    """Return whether to detect marks in pixels. `color` replaces detection, unless a mark ID has to be found."""
    return not options.color or bool(options.only or options.keep)


def region_contains_mark(region: Box, mark: Mark) -> bool:
    """Return whether enough of `mark` is inside `region` for the region to select it."""
    return compute_fraction_inside(mark.box, region) >= MIN_CONTAINED_FRACTION


def region_intersects_mark(region: Box, mark: Mark) -> bool:
    """Return whether any part of `mark` is inside `region`."""
    return compute_box_area(intersect_boxes(mark.box, region)) > 0


def matches_text(patterns: Iterable[str], text: str | None, *, exact: bool = False) -> bool:
    """Return whether `text` contains one of `patterns`, or with `exact`, equals one.

    The comparison ignores case and whitespace, because many PDFs store no space characters.
    """
    normalized = _normalize_text(text or "")
    return any(pattern == normalized if exact else pattern in normalized for pattern in map(_normalize_text, patterns))


def should_remove_mark(mark: Mark, options: Options, *, is_requested: bool = False) -> bool:
    """Return whether `options` select `mark` for removal. The first rule that applies decides.

    `is_requested` means that `options.erase` or `options.color` produced the mark, so that only a veto can leave it.
    """
    if is_vetoed(mark, options):
        return False
    if is_requested:
        return True
    if options.kind not in (None, mark.kind):
        return False
    if any(region_contains_mark(box, mark) for box in get_page_boxes(options.also, mark.page)):
        return True
    if options.only and not _has_id(mark, options.only):
        return False
    if options.text:
        return matches_text(options.text, mark.text)
    if options.only or options.kind == "banner":
        return True
    if options.color:
        return False
    is_in_region = options.region and _compute_overlap(options.region, mark.box) >= MIN_REGION_OVERLAP_FRACTION
    return bool(is_in_region) or not mark.doubtful


def is_vetoed(mark: Mark, options: Options) -> bool:
    """Return whether `keep`, `method`, `region` or `protect` forbids removing any part of `mark`."""
    is_kept = mark.id in options.keep or (mark.group in options.keep and mark.id not in options.only)
    protected_boxes = get_page_boxes(options.protect, mark.page)
    return bool(
        is_kept
        or (options.method and mark.method not in options.method)
        or (options.region and not region_intersects_mark(options.region, mark))
        or any(intersect_boxes(mark.box, box) == mark.box for box in protected_boxes)
    )


def is_named_by_options(report: Report, options: Options) -> bool:
    """Return whether `report` has a mark that `keep`, `only` or `text` names. The checks below need only those."""
    mark_ids = {*options.keep, *options.only}
    return any(_has_id(mark, mark_ids) or matches_text(options.text, mark.text) for mark in report.all_marks)


def check_text_match(options: Options, reports: Sequence[Report]) -> None:
    """Raise UsageError if `options.text` is set and matches no mark in `reports`."""
    if options.text and not any(
        matches_text(options.text, mark.text) for report in reports for mark in report.all_marks
    ):
        patterns = " or ".join(f"'{pattern}'" for pattern in options.text)
        raise UsageError(
            f"text {patterns} matches no mark; it applies only to text objects, so select pixels with region or erase",
            _get_single_input(reports),
        )


def check_mark_ids(options: Options, reports: Sequence[Report]) -> None:
    """Raise UsageError if `options.keep` or `options.only` has an ID that is in none of `reports`.

    Without this check, a mistyped `keep` ID would remove the mark that it was meant to keep.
    """
    known_ids = {mark_id for report in reports for mark in report.all_marks for mark_id in (mark.id, mark.group)}
    if unknown_ids := sorted({*options.keep, *options.only} - known_ids):
        raise UsageError(
            f"no mark has the ID {', '.join(unknown_ids)}; `fewrnet inspect` lists the IDs", _get_single_input(reports)
        )


def _get_single_input(reports: Sequence[Report]) -> Path | None:
    return reports[0].input if len(reports) == 1 and reports[0].input.name else None


def _has_id(mark: Mark, mark_ids: Container[str]) -> bool:
    return mark.id in mark_ids or mark.group in mark_ids


def _compute_overlap(first: Box, second: Box) -> float:
    """Return the area of the intersection as a fraction of the smaller box."""
    return max(compute_fraction_inside(first, second), compute_fraction_inside(second, first))


def _normalize_text(text: str) -> str:
    return "".join(text.split()).casefold()
