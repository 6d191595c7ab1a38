"""Finds the candidates in a page's content. This step is fast and favors recall; `rules` provides the precision."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from fewrnet.geometry import Box, compute_box_area, compute_fraction_inside, intersect_boxes, union_boxes
from fewrnet.pdf.content.elements import FIRST_CLIPPING_RENDER_MODE, ContentElement, ContentScope, filter_text
from fewrnet.pdf.content.images import is_opaque
from fewrnet.pdf.content.lines import group_lines
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.detection.candidate import (
    MIN_LARGE_TEXT_HEIGHT,
    MIN_SLANT_DEGREES,
    Candidate,
    create_graphic_candidate,
    create_labeled_candidate,
    create_text_candidate,
    merge_identical_groups,
)
from fewrnet.pdf.detection.graphics import find_graphics
from fewrnet.pdf.geometry import PageGeometry, compute_slant

MIN_TEXT_HEIGHT = 0.011  # Of `PageGeometry.min_size`.
MAX_MARK_CHARACTER_COUNT = 160
MAX_TEXT_STYLE_COUNT = 12  # A page with more styles of prominent text is a word cloud, a texture or a map.
MIN_PALE_LUMINANCE = 0.45
MAX_PALE_LUMINANCE = 0.995
MIN_LABELED_SCAN_FRACTION = 0.7  # Of the page area.
MIN_SHADOW_OVERLAP = 0.8  # Of a text run's box.
MIN_BORDER_COVERAGE = 0.8  # Of the area of the text that it surrounds.
MAX_BORDER_AREA_RATIO = 8


def find_content_candidates(page: PageContent) -> list[Candidate]:
    """Return the labeled content, the unusual text and the graphics of `page` that may be marks."""
    candidates = [create_labeled_candidate(page, elements) for elements in _find_labeled_groups(page)]
    assigned = {element for candidate in candidates for element in candidate.elements}
    unassigned = [
        element
        for element in page.visible_elements
        if element not in assigned and (element.label is None or element.label.is_watermark)
    ]
    texts = [create_text_candidate(page, runs, runs) for runs in _find_unusual_text(page, unassigned)]
    texts = [
        text
        for text in texts
        if text.is_large or text.is_tiled or (text.is_slanted and text.is_outside_body and text.has_keyword)
    ]
    if len(texts) > MAX_TEXT_STYLE_COUNT:
        texts = [text for text in texts if text.has_keyword]
    for text in texts:
        if (runs := text.elements)[0] not in assigned and (text.is_slanted or not _is_text_shadow(page, runs)):
            elements = [element for element in _add_decorations(page, runs) if element not in assigned]
            candidates.append(text if elements == runs else create_text_candidate(page, elements, runs))
            assigned.update(elements)
    graphics = find_graphics(page, [element for element in unassigned if element not in assigned])
    candidates += [create_graphic_candidate(page, elements) for elements in graphics]
    return [
        candidate
        for candidate in candidates
        if compute_box_area(candidate.box) and not page.is_possible_redaction(candidate.elements, candidate.is_labeled)
    ]


def _group_by_key(pairs: Iterable[tuple[Hashable, ContentElement]]) -> list[list[ContentElement]]:
    groups = defaultdict(list)
    for key, element in pairs:
        groups[key].append(element)
    return list(groups.values())


def _find_labeled_groups(page: PageContent) -> list[list[ContentElement]]:
    groups = _group_by_key(
        (element.label, element) for element in page.visible_elements if element.label and element.label.is_watermark
    )
    return merge_identical_groups(elements for elements in groups if not _is_page_body(page, elements))


def _is_page_body(page: PageContent, elements: list[ContentElement]) -> bool:
    """Return whether labeled `elements` are in fact the page's text or its scan."""
    runs = filter_text(elements)
    body_lines = {line.text for line in group_lines([run for run in runs if _is_body_text(run, page.geometry)])}
    if sum(map(len, body_lines)) > MAX_MARK_CHARACTER_COUNT:
        return True
    if len(page.visible_text) > len(runs):
        return False
    return bool(body_lines and len(elements) == len(page.visible_elements)) or any(
        element.kind == "image"
        and not element.is_translucent
        and page.compute_area_fraction(element) > MIN_LABELED_SCAN_FRACTION
        and is_opaque(element.resource)
        for element in elements
    )


def has_unusual_style(run: ContentElement) -> bool:
    """Return whether a text run is slanted, translucent or pale."""
    red, green, blue = run.rgb
    is_pale = MIN_PALE_LUMINANCE <= (red + 2 * green + blue) / 4 < MAX_PALE_LUMINANCE
    return is_pale or run.is_translucent or compute_slant(run.display_matrix) >= MIN_SLANT_DEGREES


def _is_body_text(run: ContentElement, geometry: PageGeometry) -> bool:
    return run.text_height < MIN_LARGE_TEXT_HEIGHT * geometry.min_size and not has_unusual_style(run)


def _compute_style_key(run: ContentElement, geometry: PageGeometry) -> Hashable:
    """Return a key that is equal for runs that look alike, or None if `run` is ordinary or too small."""
    is_legible = run.text_height >= MIN_TEXT_HEIGHT * geometry.min_size
    if not (is_legible and run.state.render_mode < FIRST_CLIPPING_RENDER_MODE and has_unusual_style(run)):
        return None
    angle = round(math.degrees(math.atan2(run.display_matrix[1], run.display_matrix[0])), 0)
    return angle, round(run.text_height, 0), run.color, round(run.alpha, 2)


def _find_unusual_text(page: PageContent, elements: list[ContentElement]) -> Iterator[list[ContentElement]]:
    """Yield groups of text runs in one unusual style."""
    style_keys: dict[Hashable, Hashable] = {}  # A page has thousands of runs, but few distinct states.
    runs_by_style = defaultdict(list)
    state, linear_part, style_key = None, None, None
    for run in filter_text(elements):
        if run.state is not state or (run.line_matrix or ())[:4] != linear_part:
            state, linear_part = run.state, (run.line_matrix or ())[:4]
            cache_key = (
                state.matrix[:4], linear_part, state.font_size, state.font,
                state.fill_color, state.stroke_color, state.render_mode,
                state.fill_alpha, state.stroke_alpha, state.group_alpha, state.has_blend_mode, state.soft_mask,
            )  # fmt: skip
            if cache_key not in style_keys:
                style_keys[cache_key] = _compute_style_key(run, page.geometry)
            style_key = style_keys[cache_key]
        if style_key:
            runs_by_style[style_key].append(run)
    for runs in runs_by_style.values():
        is_slanted = compute_slant(runs[0].display_matrix) >= MIN_SLANT_DEGREES
        if is_slanted or page.is_outside_body(runs) or runs[0].scope.is_in_pattern:
            yield runs


def _is_text_shadow(page: PageContent, runs: list[ContentElement]) -> bool:
    """Return whether dark, upright text repeats one of `runs` in the same position, as with a drop shadow."""
    runs_by_operands = {run.operator.operands.strip(): run for run in runs}
    return any(
        (run := runs_by_operands.get(other.operator.operands.strip()))
        and not has_unusual_style(other)
        and compute_fraction_inside(run.box, other.box) > MIN_SHADOW_OVERLAP
        for other in page.visible_text
    )


def _add_decorations(page: PageContent, runs: list[ContentElement]) -> list[ContentElement]:
    """Return `runs` with the border, the shadow and the pattern fill that are painted with them."""
    members, first_run = set(runs), runs[0]
    if first_run.is_translucent:
        for scope in dict.fromkeys(scope for run in runs for scope in run.scope.chain[1:]):
            members.update(_get_translucent_form_elements(page, scope, first_run.alpha))
    cell = first_run.scope
    if cell.category == "/Pattern" and cell.element_count == sum(run.scope is cell for run in runs):
        members.add(page.elements[cell.first_index - 1])  # The filled path, which paints nothing else.
    for line in group_lines(runs):
        line_box = union_boxes(run.box for run in line.runs)
        for index, step in ((line.runs[0].index - 1, -1), (line.runs[-1].index + 1, 1)):
            while 0 <= index < len(page.elements) and _is_border(page.elements[index], line_box, first_run):
                members.add(page.elements[index])
                index += step
    return sorted(members, key=lambda element: element.index)


def _get_translucent_form_elements(page: PageContent, scope: ContentScope, alpha: float) -> list[ContentElement]:
    """Return the elements of `scope` if it is a form with little text and no images, painted entirely with `alpha`."""
    elements = page.elements[scope.first_index : scope.first_index + scope.element_count]
    if scope.category != "/XObject" or any(element.alpha != alpha or element.kind == "image" for element in elements):
        return []
    character_count = sum(map(len, {line.text for line in group_lines(filter_text(elements))}))
    return elements if character_count < MAX_MARK_CHARACTER_COUNT and len(elements) < len(page.elements) else []


def _is_border(element: ContentElement, text_box: Box, run: ContentElement) -> bool:
    if element.kind != "path" or (element.rgb, element.alpha) != (run.rgb, run.alpha):
        return False
    text_area = compute_box_area(text_box)
    is_surrounding = compute_box_area(intersect_boxes(element.box, text_box)) > MIN_BORDER_COVERAGE * text_area
    return is_surrounding and compute_box_area(element.box) < MAX_BORDER_AREA_RATIO * text_area
