"""Detects, selects and removes the marks in raster pages."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from fewrnet.errors import FewrnetError
from fewrnet.formats.base import PageBackend, RasterPage
from fewrnet.geometry import compute_box_area, intersect_boxes, union_boxes
from fewrnet.imageops import ImageArray
from fewrnet.pipeline.banners import remove_banners
from fewrnet.pipeline.context import MarkDecision, PageGroup, PageResult, PipelineContext
from fewrnet.pipeline.page_cache import CachedPage, ResultCache
from fewrnet.pipeline.requests import (
    StepResult,
    confine_changes,
    erase_requested_boxes,
    intersects_preserved_mark,
    is_outline,
    remove_marks_in_regions,
    remove_requested_color,
    to_image_box,
)
from fewrnet.removal.detection import Detection, PageDetections, detect_marks
from fewrnet.removal.multiview.estimation import MIN_OBSERVATION_COUNT
from fewrnet.removal.multiview.page_group import PageGroupSolver
from fewrnet.removal.multiview.template import MarkTemplate
from fewrnet.removal.region import restore_region
from fewrnet.removal.verification import RemovalOutcome, remove_marks, verify_removal
from fewrnet.report import Mark, Method
from fewrnet.selection import get_search_regions, is_detection_needed, region_contains_mark, should_remove_mark

logger = logging.getLogger(__name__)

type PageReader = Callable[[int], RasterPage[Any] | None]

MIN_SAME_MARK_OVERLAP = 0.6  # The intersection of two boxes, as a fraction of the larger one.


def process_page(page: RasterPage[Any], context: PipelineContext, known_marks: Sequence[Mark] = ()) -> PageResult:
    """Detect the marks on a page, and remove those that the options select.

    Args:
        page: The decoded page. It is not modified.
        context: The options, the model and the page group.
        known_marks: Marks that an earlier step found on this page, such as PDF objects. A region that one of them
            accounts for is not searched again.
    """
    start_time = time.perf_counter()
    decisions, pixels = (
        _remove_detected_marks(page, context, known_marks)
        if is_detection_needed(context.options)
        else ([], page.pixels)
    )
    if is_detection_needed(context.options):
        banner_decisions, pixels = remove_banners(page, pixels, decisions, context)
        decisions += banner_decisions
    known_decisions = [*decisions, *(MarkDecision(mark, True) for mark in known_marks)]
    region_decisions, pixels = remove_marks_in_regions(page, pixels, known_decisions, context)
    color_decisions, pixels = remove_requested_color(page, pixels, context)
    erase_decisions, pixels = erase_requested_boxes(page, pixels, context)
    decisions += [*region_decisions, *color_decisions, *erase_decisions]
    logger.info("page %d: processed in %.2f s", page.number, time.perf_counter() - start_time)
    return PageResult(
        tuple(decisions), None if pixels is page.pixels else confine_changes(page, pixels, context.options)
    )


def process_pages[Source](
    backend: PageBackend[Source],
    page_numbers: Sequence[int],
    context: PipelineContext,
    *,
    known_marks: Iterable[Mark] = (),
    encode_page: Callable[[RasterPage[Source], ImageArray], object] | None = None,
    store_page: Callable[[int, Any], None] | None = None,
    solve_across_pages: bool = True,
) -> list[MarkDecision]:
    """Run `process_page` on each of `page_numbers`, and write the changed pages to `backend`. The caller saves it.

    One worker thread decodes the next page and encodes the previous one while the current page is processed. Every
    read and write runs on that thread, so the backend needs no locks.

    Args:
        backend: The open file.
        page_numbers: The pages to process.
        context: The options, the model and the progress callback.
        known_marks: Marks that an earlier step found, on any page.
        encode_page: Called instead of `backend.encode_page`, to add a step such as saving a preview.
        store_page: Called instead of `backend.store_page`.
        solve_across_pages: Whether to solve for marks that the pages share, if there are enough pages.

    Returns:
        The decisions on the marks that were detected, in page order.
    """
    known_marks_by_page = defaultdict(list)
    for mark in known_marks:
        known_marks_by_page[mark.page].append(mark)
    decisions: list[MarkDecision] = []
    read_page = _share_decoded_pages(backend.read_page)
    with ThreadPoolExecutor(1) as io_executor:
        if solve_across_pages and backend.page_count >= MIN_OBSERVATION_COUNT:
            context = replace(context, page_group=_create_page_group(backend.page_count, read_page, io_executor))
        cache = ResultCache(context, backend.page_count, known_marks_by_page)
        writer = _PageWriter(io_executor, encode_page or backend.encode_page, store_page or backend.store_page, cache)
        pages = _prefetch(io_executor, lambda page: cache.load_page(page) or read_page(page), page_numbers)
        for completed_count, page in enumerate(pages, 1):
            if isinstance(page, CachedPage):
                decisions += cache.reuse_decisions(page)
                writer.submit_cached_page(page)
            elif page is not None:
                with cache.share_solution(page.number):
                    result = process_page(page, context, known_marks_by_page[page.number])
                decisions += result.decisions
                writer.submit_result(page, result)
            context.report_progress(completed_count, len(page_numbers))
        writer.wait_for_write()
    return decisions


@dataclass
class _PageWriter:
    """Encodes, caches and stores pages on `executor`. At most one is pending, which bounds memory."""

    executor: Executor
    encode_page: Callable[[RasterPage[Any], ImageArray], object]
    store_page: Callable[[int, Any], None]
    cache: ResultCache
    _pending_write: Future[None] | None = None

    def submit_result(self, page: RasterPage[Any], result: PageResult) -> None:
        self.wait_for_write()
        self._pending_write = self.executor.submit(self._write_result, page, result)

    def submit_cached_page(self, page: CachedPage) -> None:
        self.wait_for_write()
        self._pending_write = self.executor.submit(self._store_encoded_page, page)

    def wait_for_write(self) -> None:
        if self._pending_write:
            self._pending_write.result()

    def _write_result(self, page: RasterPage[Any], result: PageResult) -> None:
        encoded = None if result.pixels is None else self.encode_page(page, result.pixels)
        self.cache.save_page(cached_page := CachedPage(page.number, result.decisions, encoded))
        self._store_encoded_page(cached_page)

    def _store_encoded_page(self, page: CachedPage) -> None:
        if page.encoded is not None:
            self.store_page(page.number, page.encoded)


def _remove_detected_marks(page: RasterPage[Any], context: PipelineContext, known_marks: Sequence[Mark]) -> StepResult:
    """Remove the selected shared marks by inverting their templates, and the other selected marks with the network."""

    def decide_detection(detection: Detection, method: Method) -> MarkDecision:
        mark = context.create_pixel_mark(detection, page.number, method, page.frame)
        if not _is_split_across_layers(mark, known_marks, context):
            return context.decide_mark(mark)
        # Such a layer has one color for a stamp and a signature across it, and removing it leaves an outline.
        decision = context.decide_mark(replace(mark, doubtful=True))
        return replace(decision, mark=replace(decision.mark, remains=decision.is_selected and not context.detect_only))

    model, templates = context.model.load(), []
    if group := context.page_group:
        initial_detections = group.solver.detect_page(model, group.get_index(page.number), page.pixels)
        templates = list(group.solver.match_templates(page.pixels, initial_detections))
    else:
        initial_detections = detect_marks(model, page.pixels)
    page_detections = initial_detections
    detections = [
        detection
        for detection in initial_detections.detections
        if not any(detection.is_inside(template.detection) for template in templates)
    ]
    if templates and detections:  # Detect again without the shared marks, which may overlap the others.
        page_detections = detect_marks(model, _remove_templates(templates, page.pixels))
        detections = page_detections.detections
    decisions = {template.detection: decide_detection(template.detection, "solved") for template in templates}
    network_decisions = {detection: decide_detection(detection, "network") for detection in detections}
    decisions |= network_decisions
    if context.detect_only:
        return list(decisions.values()), page.pixels
    templates = [template for template in templates if decisions[template.detection].is_selected]
    pixels = _remove_templates(templates, page.pixels)
    pixels, outcomes = _restore_detections(replace(page, pixels=pixels), page_detections, network_decisions, context)
    if solved := [template.detection for template in templates]:
        for detection, outcome in verify_removal(model, page.pixels, pixels, initial_detections, solved).items():
            outcomes[detection] = replace(outcome, is_changed=True)
    return [item.apply_outcome(outcomes[key]) if key in outcomes else item for key, item in decisions.items()], pixels


def _restore_detections(
    page: RasterPage[Any],
    page_detections: PageDetections,
    decisions: dict[Detection, MarkDecision],
    context: PipelineContext,
) -> tuple[ImageArray, dict[Detection, RemovalOutcome]]:
    """Restore and verify the selected detections. For one that the user outlined, the whole outline may change."""
    model, pixels = context.model.load(), page.pixels
    outcomes: dict[Detection, RemovalOutcome] = {}
    selected = [detection for detection, decision in decisions.items() if decision.is_selected]
    for region in get_search_regions(context.options, page.number):
        contained = [detection for detection in selected if region_contains_mark(region, decisions[detection].mark)]
        marks = [decisions[detection].mark for detection in contained]
        if (
            any(mark.doubtful or is_outline(region, mark) for mark in marks)
            and not any(item.is_widespread and item.kind == "watermark" and not item.doubtful for item in contained)
            and not intersects_preserved_mark(region, decisions.values(), context.options)
        ):
            box = to_image_box(union_boxes([region, *(mark.box for mark in marks)]), page)
            if restoration := restore_region(model, pixels, box):
                pixels, selected = restoration.pixels, [item for item in selected if item not in contained]
                outcomes |= dict.fromkeys(contained, restoration.outcome)
    if selected:
        pixels, network_outcomes = remove_marks(model, pixels, page_detections, selected)
        outcomes |= network_outcomes
    return pixels, outcomes


def _is_split_across_layers(mark: Mark, known_marks: Sequence[Mark], context: PipelineContext) -> bool:
    """Return whether a kept PDF object paints the same area as `mark`, as a layer of a compressed scan does."""
    return any(
        compute_box_area(intersect_boxes(mark.box, other.box))
        > MIN_SAME_MARK_OVERLAP * max(compute_box_area(mark.box), compute_box_area(other.box))
        for other in known_marks
        if other.doubtful and not should_remove_mark(other, context.options)
    )


def _remove_templates(templates: list[MarkTemplate], pixels: ImageArray) -> ImageArray:
    for template in templates:
        pixels = template.remove_from_image(pixels)
    return pixels


def _share_decoded_pages(read_page: PageReader) -> PageReader:
    """Wrap `read_page` so that it returns a page that is still in use, and does not decode a second copy."""
    pages = WeakValueDictionary[int, RasterPage[Any]]()

    def read_shared_page(page_number: int) -> RasterPage[Any] | None:
        if page := pages.get(page_number) or read_page(page_number):
            pages[page_number] = page
        return page

    return read_shared_page


def _create_page_group(page_count: int, read_page: PageReader, io_executor: Executor) -> PageGroup:
    def read_images(indices: range) -> Iterator[ImageArray | None]:
        return _prefetch(io_executor, partial(_try_read_pixels, read_page), [index + 1 for index in indices])

    return PageGroup(PageGroupSolver(page_count, read_images))


def _try_read_pixels(read_page: PageReader, page_number: int) -> ImageArray | None:
    """Return None for an unreadable page. That is an error only when the page itself is processed."""
    try:
        page = read_page(page_number)
    except FewrnetError as error:
        logger.debug("page %d: omitted from its page group: %s", page_number, error)
        return None
    return None if page is None else page.pixels


def _prefetch[Page](
    executor: Executor, read_page: Callable[[int], Page], page_numbers: Iterable[int]
) -> Iterator[Page]:
    """Yield `read_page` of each page number, reading one page ahead on `executor`."""
    futures = (executor.submit(read_page, page_number) for page_number in page_numbers)
    next_future = next(futures, None)
    while next_future:
        page, next_future = next_future.result(), next(futures, None)
        yield page
