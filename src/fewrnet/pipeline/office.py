"""The sequence for an office file: delete the watermark shapes, clean the embedded scans, and save the package."""

from collections import defaultdict
from collections.abc import Sequence, Set
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.registry import open_image_backend
from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, compute_fraction_inside, intersect_boxes, union_boxes
from fewrnet.office.classification import Candidate, classify_shapes
from fewrnet.office.document import load_document
from fewrnet.office.images import may_be_scan, read_thumbnail
from fewrnet.office.package import open_package
from fewrnet.office.shapes import OfficeDocument, Shape
from fewrnet.pipeline.context import (
    MIN_BORN_DIGITAL_CONFIDENCE,
    DocumentResult,
    MarkDecision,
    PipelineContext,
    check_signature,
)
from fewrnet.pipeline.page import process_page
from fewrnet.removal.paper import has_paper_background
from fewrnet.report import Mark
from fewrnet.selection import (
    get_page_boxes,
    get_search_regions,
    matches_text,
    region_contains_mark,
    region_intersects_mark,
    select_pages,
)
from fewrnet.temp_directory import create_temp_directory

MIN_OBJECT_CONFIDENCE = 0.8
MIN_ERASED_FRACTION = 0.999  # Of a shape's box, which is rounded, inside an `erase` box.
MIN_SCAN_AREA_FRACTION = 0.2  # Of the page.


def process_office(input_path: Path, output_path: Path | None, context: PipelineContext) -> DocumentResult:
    """Detect the marks in a DOCX, PPTX, XLSX, ODT or ODP file, and remove those that the options select.

    Args:
        input_path: The file to read.
        output_path: The path to write if a mark is removed. None inspects the file.
        context: The options, the model and the callbacks.

    Raises:
        SignedError: The edits would invalidate a signature, and the options do not allow that.
        UnsupportedError: The file is encrypted, has a legacy format, or is another kind of archive.
        DamagedError: The archive or one of its parts cannot be parsed.
        LimitError: The archive or one of its parts exceeds a limit.
    """
    with open_package(input_path) as package:
        document = load_document(package)
        page_numbers = set(select_pages(context.options, document.page_count))
        shapes = document.list_shapes()
        candidates = classify_shapes(package, shapes, document.page_count)
        objects, deleted_shapes = _decide_candidates(candidates, page_numbers, context)
        mark_shapes = {shape for candidate in candidates if candidate.confidence for shape in candidate.shapes}
        image_shapes = _find_large_images(shapes, mark_shapes | deleted_shapes, page_numbers)
        scans = _process_scans(document, [] if context.options.text else image_shapes, objects.decisions, context)
        decisions, notes = [*objects.decisions, *scans.decisions], [*objects.notes, *scans.notes]
        if output_path and any(decision.is_selected for decision in decisions):
            notes += check_signature(document.is_signed, context.options)
            for shape in filter(deleted_shapes.__contains__, shapes):
                document.delete_shape(shape)
                document.deleted_texts.add(shape.appearance.text)
            notes += document.finalize_package()
            package.save(output_path)
        return DocumentResult(document.page_count, decisions, notes, scans.unexamined_pages)


def _decide_candidates(
    candidates: Sequence[Candidate], page_numbers: Set[int], context: PipelineContext
) -> tuple[DocumentResult, set[Shape]]:
    """Return the decisions on the candidates, and the shapes to delete."""
    decisions: list[MarkDecision] = []
    notes, deleted_shapes = [], set[Shape]()
    marks = {candidate: _create_marks(candidate, context) for candidate in candidates}
    detected_marks = [mark for candidate in candidates if candidate.confidence for mark in marks[candidate]]
    for candidate in candidates:
        by_page = {
            mark.page: _decide_mark(mark, context)
            for mark in marks[candidate]
            if mark.page in page_numbers and (candidate.confidence or _is_named_by_user(mark, detected_marks, context))
        }
        selected_pages = {page for page, decision in by_page.items() if decision.is_selected}
        # A shape on a master is one object, so it stays on all of its slides if it stays on one.
        blocked_pages = {
            page
            for shape in candidate.shapes
            if not selected_pages.issuperset(shape.page_numbers)
            for page in selected_pages.intersection(shape.page_numbers)
        }
        if blocked_pages:
            notes.append(
                f"the mark {marks[candidate][0].group} was left, because it is one object on a master or layout; "
                "select it on every slide that shows it"
            )
            selected_pages = set()
        decisions += (replace(decision, is_selected=page in selected_pages) for page, decision in by_page.items())
        deleted_shapes |= {
            shape
            for shape in candidate.shapes
            if selected_pages.issuperset(shape.page_numbers or [mark.page for mark in marks[candidate]])
        }
    return DocumentResult(len(page_numbers), decisions, notes), deleted_shapes


def _create_marks(candidate: Candidate, context: PipelineContext) -> list[Mark]:
    """Return one mark for each page that shows the candidate. One that no page shows is listed on page 1."""
    boxes: dict[int, list[Box]] = defaultdict(list)
    for shape in candidate.shapes:
        for page_number in shape.page_numbers:
            boxes[page_number].append(shape.box)
    return [
        context.create_mark(
            page_number,
            union_boxes(page_boxes),
            "watermark",
            "object",
            candidate.confidence,
            is_doubtful=candidate.confidence < MIN_OBJECT_CONFIDENCE,
            text=candidate.shapes[0].appearance.text or None,
            identity=candidate.key,
            group_key=candidate.key,
        )
        for page_number, page_boxes in sorted(boxes.items()) or [(1, [candidate.shapes[0].box])]
    ]


def _is_erased(mark: Mark, context: PipelineContext) -> bool:
    boxes = get_page_boxes(context.options.erase, mark.page)
    return any(compute_fraction_inside(mark.box, box) >= MIN_ERASED_FRACTION for box in boxes)


def _is_named_by_user(mark: Mark, detected_marks: Sequence[Mark], context: PipelineContext) -> bool:
    """Return whether the options point at ordinary content. A box around a detected mark means only that mark."""
    return (
        _is_erased(mark, context)
        or matches_text(context.options.text, mark.text, exact=True)
        or any(
            region_contains_mark(region, mark)
            and not any(other.page == mark.page and region_contains_mark(region, other) for other in detected_marks)
            for region in get_search_regions(context.options, mark.page)
        )
    )


def _decide_mark(mark: Mark, context: PipelineContext) -> MarkDecision:
    if any(region_intersects_mark(box, mark) for box in get_page_boxes(context.options.protect, mark.page)):
        return MarkDecision(mark, False)
    return context.decide_mark(mark, is_requested=_is_erased(mark, context))


def _find_large_images(shapes: Sequence[Shape], mark_shapes: Set[Shape], page_numbers: Set[int]) -> list[Shape]:
    """Return one shape for each image that may be a scan, and that only the selected pages show."""
    shapes_by_image = defaultdict(list)
    for shape in shapes:
        if shape.appearance.image_part:
            shapes_by_image[shape.appearance.image_part].append(shape)
    largest_copies = (
        max(copies, key=lambda shape: compute_box_area(shape.box))
        for copies in shapes_by_image.values()
        if all(
            shape not in mark_shapes and not shape.is_in_template and page_numbers >= set(shape.page_numbers)
            for shape in copies
        )
    )
    return [
        shape
        for shape in largest_copies
        if compute_box_area(intersect_boxes(shape.box, UNIT_BOX)) >= MIN_SCAN_AREA_FRACTION
    ]


def _process_scans(
    document: OfficeDocument, image_shapes: Sequence[Shape], known: Sequence[MarkDecision], context: PipelineContext
) -> DocumentResult:
    """Clean each picture that shows a sheet of paper."""
    decisions: list[MarkDecision] = []
    notes: list[str] = []
    unexamined_pages = {}
    with ExitStack() as resources:
        get_directory = cache(lambda: resources.enter_context(create_temp_directory()))
        for completed_count, shape in enumerate(image_shapes, 1):
            part_name, page_number = str(shape.appearance.image_part), shape.page_numbers[0]
            content = document.package.read_bytes(part_name)
            if may_be_scan(content):
                (image_path := get_directory() / "image").write_bytes(content)
                known_marks = [decision.mark for decision in known if decision.mark.page == page_number]
                try:
                    result = _process_scan(document, shape, image_path, known_marks, context)
                except (DamagedError, UnsupportedError) as error:
                    thumbnail = read_thumbnail(document.package, part_name)  # Pillow also reads an animation.
                    if thumbnail is None or has_paper_background(thumbnail):
                        unexamined_pages[page_number] = f"{part_name}: {error.cause}"
                else:
                    decisions += result.decisions
                    notes += result.notes
            context.report_progress(completed_count, len(image_shapes))
    return DocumentResult(document.page_count, decisions, notes, unexamined_pages)


def _process_scan(
    document: OfficeDocument, shape: Shape, image_path: Path, known_marks: Sequence[Mark], context: PipelineContext
) -> DocumentResult:
    """Clean the picture of `shape`, whose file is at `image_path`, unless it is a photo."""
    # All scans of a text document are on page 1, so the part's name keeps their mark IDs distinct.
    input_key = f"{context.input_sha256} {shape.appearance.image_part}"
    context = replace(context, input_sha256=input_key, min_confidence=MIN_BORN_DIGITAL_CONFIDENCE)
    with open_image_backend(image_path) as backend:
        page = backend.read_page(1)
        if not has_paper_background(page.pixels):
            return DocumentResult(1, [])
        placed_page = replace(page, number=shape.page_numbers[0], frame=shape.image_frame)
        result = process_page(placed_page, context, known_marks)
        if result.pixels is not None:
            backend.write_page(page, result.pixels)
            backend.save(cleaned_path := image_path.with_name("cleaned"))
            document.replace_image(shape, cleaned_path.read_bytes())
    return DocumentResult(1, result.decisions, backend.notes)
