"""Finds banners: lines and badges that a program added to a finished page.

A banner is painted before or after everything else. What distinguishes it from a running header is structure: a content
stream of its own, a font or a color that the body does not use, a link, or text that runs along the edge.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, compute_fraction_inside, intersect_boxes, union_boxes
from fewrnet.pdf.content.elements import FIRST_CLIPPING_RENDER_MODE, ContentElement, filter_text
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.detection.candidate import Candidate, create_plain_candidate
from fewrnet.pdf.detection.content import has_unusual_style
from fewrnet.pdf.detection.rules import DOUBTFUL_CONFIDENCE, Classification
from fewrnet.pdf.geometry import pad_box
from fewrnet.pdf.objects import get_items

INNER_BOX: Box = (0.08, 0.1, 0.92, 0.9)  # The page without the margins in which banners usually are.
CENTRAL_BOX: Box = (0.12, 0.14, 0.88, 0.86)  # Text that starts here is not in a margin.
MAX_ELEMENT_COUNT = 300
MAX_AREA_FRACTION = 0.15
MIN_LETTER_COUNT = 8  # More than in "Page 3 of 12".
MAX_CHARACTER_COUNT = 600
MIN_BADGE_SIZE_PT = 6
MAX_CLUSTER_GAP_PT = 6
MAX_HIDDEN_TEXT_HEIGHT_PT = 2
MAX_UNDERLINE_THICKNESS_PT = 2
PAGE_AREA_WEIGHT = 100  # When choosing the body stream, a page-sized image counts as this many elements.
NOTICE_PHRASE = re.compile(
    r"download|licen[sc]ed\s*(to|for)|evaluation|\btrial\b|unregistered|\bdemo\b|watermark|free\s*(version|edition)|"
    r"(created|made|generated|produced|converted|scanned|digiti[sz]ed|printed|powered|edited|purchased)\s*(with|by|using)|"
    r"heruntergeladen|erstellt\s*mit|téléchargé|créé\s*avec|descargado|creado\s*con|下载|试用|仅供|扫描",
    re.IGNORECASE,
)


def find_banners(page: PageContent) -> Iterator[tuple[Candidate, Classification]]:
    """Yield the banners of `page`, each with its frame, underline and link."""
    examined: set[ContentElement] = set()
    for segment, has_own_stream in _find_segments(page):
        segment = [element for element in segment if element not in examined and not element.label]
        examined.update(segment)
        for elements in _cluster_elements(segment) if _may_be_banner(page, segment, has_own_stream) else ():
            banner = create_plain_candidate(page, elements)
            banner.box = intersect_boxes(page.geometry.to_fractions(_get_visible_box(banner)), UNIT_BOX)
            if _has_banner_size(banner) and (rule_name := _match_rule(page, banner, set(segment), has_own_stream)):
                covers = [element for element in elements if _get_thickness(element.box) > MAX_UNDERLINE_THICKNESS_PT]
                if not page.is_possible_redaction(covers, is_labeled=True):
                    yield banner, Classification(DOUBTFUL_CONFIDENCE, "banner", rule_name)


def _is_in_margin(page: PageContent, box: Box) -> bool:
    return compute_fraction_inside(page.geometry.to_fractions(pad_box(box, 0.5)), INNER_BOX) < 0.5


def _get_thickness(box: Box) -> float:
    return min(box[2] - box[0], box[3] - box[1])


def _is_hidden_text(element: ContentElement) -> bool:
    """Return whether `element` is too small to read. Such text is used to trace copies."""
    return element.kind == "text" and element.text_height < MAX_HIDDEN_TEXT_HEIGHT_PT


def _find_segments(page: PageContent) -> Iterator[tuple[list[ContentElement], bool]]:
    """Yield the element sequences that may have been added, and whether each is a content stream of its own."""
    elements = page.visible_elements
    for stream in _find_added_streams(page):
        yield stream, True

    def is_in_margin(element: ContentElement) -> bool:
        if element.kind == "text" and not element.previous_run:  # The origin is much cheaper than the box.
            x, y = element.display_matrix[4:]
            if (
                CENTRAL_BOX[0] < x / page.geometry.width < CENTRAL_BOX[2]
                and CENTRAL_BOX[1] < y / page.geometry.height < CENTRAL_BOX[3]
            ):
                return _is_hidden_text(element)
        return _is_in_margin(page, element.box) or _is_hidden_text(element)

    def take_margin_elements(ordered: Iterable[ContentElement]) -> list[ContentElement]:
        return list(islice(takewhile(is_in_margin, ordered), MAX_ELEMENT_COUNT))

    for step in (-1, 1) if elements else ():
        outermost, middle = elements[min(step, 0)], elements[len(elements) // 2]
        if outermost is not middle and _have_same_style(outermost, middle):
            continue
        if len(segment := take_margin_elements(elements[::step])[::step]) < len(elements):
            yield segment, False


def _find_added_streams(page: PageContent) -> Iterator[list[ContentElement]]:
    """Yield the elements of each small content stream that lies outside the page's body."""
    if len(get_items(page.dictionary, "/Contents")) <= 1:
        return
    streams = defaultdict(list)
    for element in page.visible_elements:
        streams[page.stream_indices[element.index]].append(element)
    small_streams = [stream for stream in streams.values() if len(stream) <= MAX_ELEMENT_COUNT]
    if len(small_streams) == len(streams) > 0:
        small_streams.remove(max(small_streams, key=lambda stream: _compute_weight(page, stream)))
    for stream in small_streams:
        if page.is_outside_body(stream) and sum(len(element.text) for element in stream) < MAX_CHARACTER_COUNT:
            yield stream


def _have_same_style(first: ContentElement, second: ContentElement) -> bool:
    """Return whether both are text runs of one content stream with the same font, color and direction."""
    return (
        first.kind == second.kind == "text"
        and (first.scope, first.state.font, first.color) == (second.scope, second.state.font, second.color)
        and _is_sideways(first) == _is_sideways(second)
    )


def _compute_weight(page: PageContent, elements: list[ContentElement]) -> float:
    images = (element for element in elements if element.kind == "image" and not element.is_translucent)
    return len(elements) + PAGE_AREA_WEIGHT * sum(map(page.compute_area_fraction, images))


def _may_be_banner(page: PageContent, segment: list[ContentElement], has_own_stream: bool) -> bool:
    """Reject the usual case, a running header in the style of the body, without measuring its elements."""
    if not segment or has_own_stream or any(element.kind == "image" or element.scope.parent for element in segment):
        return bool(segment)
    members = set(segment)
    body_styles = {(run.state.font, run.color) for run in page.visible_text if run not in members}
    return any((run.state.font, run.color) not in body_styles or _is_sideways(run) for run in filter_text(segment))


def _is_sideways(run: ContentElement) -> bool:
    return abs(run.display_matrix[1]) > abs(run.display_matrix[0])


def _cluster_elements(elements: list[ContentElement]) -> list[list[ContentElement]]:
    """Group the elements that are near each other. A hidden copy of a text run joins the original."""
    clusters: list[tuple[Box, list[ContentElement]]] = []
    for element in sorted(elements, key=_is_hidden_text):
        if element.kind == "text" and element.state.render_mode >= FIRST_CLIPPING_RENDER_MODE:
            continue
        search_box = pad_box(element.box, MAX_CLUSTER_GAP_PT)
        neighbors = [
            (box, members)
            for box, members in clusters
            if compute_box_area(intersect_boxes(pad_box(box, 0.5), search_box))
            or (_is_hidden_text(element) and any(member.text == element.text for member in members))
        ]
        clusters = [cluster for cluster in clusters if cluster not in neighbors]
        merged_box = union_boxes([element.box, *(box for box, _ in neighbors)])
        clusters.append((merged_box, [element, *(member for _, members in neighbors for member in members)]))
    return [sorted(members, key=lambda element: element.index) for _, members in clusters]


def _get_visible_box(banner: Candidate) -> Box:
    boxes = [element.box for element in banner.elements if not _is_hidden_text(element)]
    return union_boxes(boxes or [(0, 0, 0, 0)])


def _has_banner_size(banner: Candidate) -> bool:
    return 0 < compute_box_area(banner.box) < MAX_AREA_FRACTION and len(banner.text) < MAX_CHARACTER_COUNT


def _match_rule(page: PageContent, banner: Candidate, segment: set[ContentElement], has_own_stream: bool) -> str | None:
    """Return the name of the first rule under which a cluster of `segment` is a banner."""
    elements, box = banner.elements, _get_visible_box(banner)
    is_in_margin = _is_in_margin(page, box)
    is_on_top = elements[0].index > next((e.index for e in page.visible_elements if e not in segment), 0)
    is_object = any(element.kind == "image" for element in elements) or all(e.scope.parent for e in elements)
    is_badge = is_object and is_in_margin and is_on_top and _get_thickness(box) >= MIN_BADGE_SIZE_PT
    if is_badge and banner.link_indices:
        return "linked_badge"
    if sum(character.isalpha() for character in banner.text) < MIN_LETTER_COUNT:
        return "appended_badge" if is_badge and has_own_stream and not filter_text(elements) else None
    runs, body_runs = filter_text(elements), [run for run in page.visible_text if run not in segment]
    has_foreign_font = {run.state.font for run in runs}.isdisjoint(run.state.font for run in body_runs)
    has_foreign_color = {run.color for run in runs}.isdisjoint(run.color for run in body_runs)
    is_sideways = _is_sideways(runs[0]) and 2 * sum(map(_is_sideways, body_runs)) <= len(body_runs)
    is_tagged = any(run.marked_content for run in runs)
    if NOTICE_PHRASE.search(banner.text) and (has_own_stream or has_foreign_font or has_foreign_color or is_sideways):
        return "added_notice"
    if is_tagged or not has_foreign_font:
        return None
    if has_own_stream and (is_sideways or (is_in_margin and (is_on_top or banner.link_indices))):
        return "appended_line"
    if is_sideways and re.search(r"\d{4}", banner.text):  # A date or an identifier, unlike a sideways running title.
        return "sideways_margin_line"
    is_body_tagged = bool(body_runs) and all(run.marked_content for run in body_runs)
    return "untagged_faint_line" if is_body_tagged and is_in_margin and has_unusual_style(runs[0]) else None
