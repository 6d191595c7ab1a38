"""Reads the pages of a PDF, and plans which of its objects to remove."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field, replace

import pikepdf

from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, compute_fraction_inside, intersect_boxes
from fewrnet.options import Options
from fewrnet.pdf.content.elements import ContentElement, filter_text
from fewrnet.pdf.content.lines import group_lines
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.content.streams import ContentReader
from fewrnet.pdf.detection import selections
from fewrnet.pdf.detection.annotations import find_annotation_candidates
from fewrnet.pdf.detection.banners import find_banners
from fewrnet.pdf.detection.candidate import Candidate
from fewrnet.pdf.detection.content import find_content_candidates
from fewrnet.pdf.detection.rules import CERTAIN_CONFIDENCE, DOUBTFUL_CONFIDENCE, Classification, classify_candidates
from fewrnet.pdf.detection.text_search import find_text_candidates
from fewrnet.pdf.document import index_pages
from fewrnet.pdf.geometry import pad_box
from fewrnet.pdf.scans.layout import may_be_scan
from fewrnet.pipeline.context import MarkDecision, PipelineContext
from fewrnet.report import Method
from fewrnet.selection import (
    MIN_CONTAINED_FRACTION,
    get_page_boxes,
    get_search_regions,
    matches_text,
    select_pages,
    should_remove_mark,
)

logger = logging.getLogger(__name__)

MAX_CONTEXT_PAGE_COUNT = 6  # Pages that are read in addition to the selected ones, to find recurring marks.
MAX_SCAN_TEXT_COUNT = 3  # A page with more visible text runs, apart from its candidates, is typeset.
REGION_MARGIN = 0.02  # In fractions of the page.
OUT_OF_BOUNDS_NOTE = (
    "a mark that is a PDF object was left, because it extends outside the region or into a protected box"
)

ObjectMark = tuple[Candidate, Classification]


@dataclass
class RemovalPlan:
    """The decisions on a document's objects, and the pages whose pixels remain to be examined."""

    decisions: list[MarkDecision] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    object_marks: dict[int, list[Candidate]] = field(default_factory=dict)  # The selected objects, by page number.
    mark_indices: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # Of elements, by page number.
    scan_page_numbers: list[int] = field(default_factory=list)  # The selected pages that may be scans.
    is_born_digital: bool = False


@dataclass
class _PageObjects:
    """The objects of one selected page that are marks without classification, or that an option may select."""

    banners: list[ObjectMark]
    matching_lines: list[Candidate]
    pointed_objects: dict[Box, Candidate | None]
    requested_objects: list[tuple[Candidate, Method]]


def plan_removal(pdf: pikepdf.Pdf, reader: ContentReader, context: PipelineContext) -> RemovalPlan:
    """Find and classify the object marks on the selected pages, and apply the options to them."""
    options, pages, plan = context.options, index_pages(pdf), RemovalPlan()
    selected_pages = dict.fromkeys(select_pages(options, len(pages)))
    other_pages = sorted(pages.keys() - selected_pages.keys())
    page_numbers = [*selected_pages, *other_pages[:: len(other_pages) // MAX_CONTEXT_PAGE_COUNT + 1]]
    candidates: list[Candidate] = []
    objects_by_page: dict[int, _PageObjects] = {}
    for completed_count, page_number in enumerate(page_numbers):
        page = PageContent.read(pages[page_number], page_number, reader)
        page_candidates = find_content_candidates(page)
        candidates += [*page_candidates, *find_annotation_candidates(page, reader)]
        candidate_text_count = sum(len(filter_text(candidate.elements)) for candidate in page_candidates)
        plan.is_born_digital |= len(page.visible_text) - candidate_text_count > MAX_SCAN_TEXT_COUNT
        if page_number in selected_pages:
            objects_by_page[page_number] = _find_page_objects(page, options)
            if may_be_scan(page):
                plan.scan_page_numbers.append(page_number)
        context.report_progress(completed_count, len(page_numbers))
    results = classify_candidates(pdf, candidates, len(page_numbers), context.model.load)
    marks = _collect_marks(
        [result for result in results if result[0].page_number in selected_pages], objects_by_page, options
    )
    for candidate, classification in sorted(marks, key=lambda mark: mark[0].page_number):
        _add_mark(plan, candidate, classification, "object", context)
    for candidate, method in (request for objects in objects_by_page.values() for request in objects.requested_objects):
        _add_mark(plan, candidate, Classification(CERTAIN_CONFIDENCE, "watermark", f"{method}_option"), method, context)
    return plan


def _find_page_objects(page: PageContent, options: Options) -> _PageObjects:
    protected_boxes = get_page_boxes(options.protect, page.number)
    requests: list[tuple[Candidate | None, Method]] = [
        (selections.find_erased_objects(page, box, protected_boxes), "erase")
        for box in get_page_boxes(options.erase, page.number)
    ]
    if rgb := options.color_rgb:
        requests.append(
            (selections.find_colored_objects(page, rgb, options.region or UNIT_BOX, protected_boxes), "color")
        )
    return _PageObjects(
        list(find_banners(page)),
        list(find_text_candidates(page, options.text)) if options.text else [],
        {box: selections.find_pointed_objects(page, box) for box in get_search_regions(options, page.number)},
        [(candidate, method) for candidate, method in requests if candidate],
    )


def _collect_marks(
    results: list[tuple[Candidate, Classification | None]], objects_by_page: dict[int, _PageObjects], options: Options
) -> list[ObjectMark]:
    """Return the classified candidates, the banners, and the other objects that `text` or a box selects."""
    marks = [(candidate, classification) for candidate, classification in results if classification]
    _extend_marks(marks, [banner for objects in objects_by_page.values() for banner in objects.banners])
    # A pattern that a mark contains selects that mark, and not a title or a footer with the same words.
    patterns = [pattern for pattern in options.text if not any(matches_text([pattern], mark.text) for mark, _ in marks)]
    lines = [line for objects in objects_by_page.values() for line in objects.matching_lines]
    text_match = Classification(CERTAIN_CONFIDENCE, "watermark", "text_option")
    marks += [(line, text_match) for line in lines if matches_text(patterns, line.text)]
    # Likewise, a box that contains a mark on any page selects that mark, and not other objects.
    boxes = {box for objects in objects_by_page.values() for box in objects.pointed_objects}
    open_boxes = {
        box
        for box in boxes
        if not any(compute_fraction_inside(mark.box, box) >= MIN_CONTAINED_FRACTION for mark, _ in marks)
    }
    pointed_at = Classification(DOUBTFUL_CONFIDENCE, "watermark", "box_option")
    for candidate, classification in results:
        page_boxes = open_boxes & objects_by_page[candidate.page_number].pointed_objects.keys()
        if not classification and any(selections.is_pointed_at(candidate.box, box) for box in page_boxes):
            marks.append((candidate, pointed_at))
    pointed_objects = (item for objects in objects_by_page.values() for item in objects.pointed_objects.items())
    _extend_marks(
        marks, [(candidate, pointed_at) for box, candidate in pointed_objects if candidate and box in open_boxes]
    )
    return marks


def _extend_marks(marks: list[ObjectMark], new_marks: list[ObjectMark]) -> None:
    """Append those of `new_marks` that share no element with `marks`."""
    assigned = {element for candidate, _ in marks for element in candidate.elements}
    marks += [mark for mark in new_marks if assigned.isdisjoint(mark[0].elements)]


def _add_mark(
    plan: RemovalPlan, candidate: Candidate, classification: Classification, method: Method, context: PipelineContext
) -> None:
    page_number, is_requested = candidate.page_number, method != "object"
    mark = context.create_mark(
        page_number,
        candidate.box,
        classification.kind,
        method,
        classification.confidence,
        is_doubtful=classification.is_doubtful,
        is_opaque=method == "erase",
        text=candidate.text or None,
        identity=candidate.identity,
        group_key=candidate.group_identity,
    )
    logger.info("page %d: %s is mark %s by rule %s", page_number, candidate.identity, mark.id, classification.rule_name)
    if mark.kind == "banner" or not (classification.is_doubtful or is_requested):
        plan.mark_indices[page_number].update(element.index for element in candidate.elements)
    if (part := candidate if is_requested else _restrict_to_bounds(candidate, context.options)) is None:
        plan.decisions.append(MarkDecision(mark, is_selected=False))
        if should_remove_mark(mark, context.options):
            plan.notes.append(OUT_OF_BOUNDS_NOTE)
        return
    plan.decisions.append(decision := context.decide_mark(mark, is_requested=is_requested))
    if decision.is_selected:
        plan.object_marks.setdefault(page_number, []).append(part)
        plan.mark_indices[page_number].update(element.index for element in part.elements)


def _restrict_to_bounds(candidate: Candidate, options: Options) -> Candidate | None:
    """Return `candidate` if it is inside `region` and clear of `protect`, or else such tiles of its text, or None."""
    protected_boxes = get_page_boxes(options.protect, candidate.page_number)
    if not (options.region or protected_boxes):
        return candidate
    region, geometry = pad_box(options.region or UNIT_BOX, REGION_MARGIN), candidate.geometry
    is_candidate_in_region = selections.is_box_inside(candidate.box, region)

    def is_allowed(element: ContentElement) -> bool:
        box = geometry.to_fractions(element.box)
        is_in_region = is_candidate_in_region or selections.is_box_inside(box, region)
        return is_in_region and not selections.overlaps_any_box(element, protected_boxes, geometry.box)

    if not candidate.elements:
        is_protected = any(compute_box_area(intersect_boxes(candidate.box, box)) for box in protected_boxes)
        return candidate if is_candidate_in_region and not is_protected else None
    if all(map(is_allowed, candidate.elements)):
        return candidate
    if not (candidate.is_tiled and all(element.kind == "text" for element in candidate.elements)):
        return None
    runs = [run for line in group_lines(candidate.elements) if all(map(is_allowed, line.runs)) for run in line.runs]
    return replace(candidate, elements=runs, link_indices=(), is_isolated=False) if runs else None
