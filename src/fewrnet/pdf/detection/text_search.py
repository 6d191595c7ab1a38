"""Finds lines of text that the user can select by their content, although no rule classifies them as marks."""

import math
import re
from collections.abc import Iterator, Sequence

from fewrnet.geometry import Box, compute_fraction_inside
from fewrnet.pdf.content.elements import FIRST_CLIPPING_RENDER_MODE, ContentElement
from fewrnet.pdf.content.lines import group_lines
from fewrnet.pdf.content.page import PageContent
from fewrnet.pdf.detection.candidate import Candidate, create_plain_candidate
from fewrnet.selection import matches_text

MIN_BODY_BOX: Box = (0.07, 0.15, 0.93, 0.85)  # Text in this part of the page is never in a margin.
MAX_BODY_BOX: Box = (0.07, 0.075, 0.93, 0.925)  # Text outside this part of the page is always in a margin.
MIN_MARGIN_GAP_LINES = 1.5  # Between a header or footer and the body.
MIN_PAGE_NUMBER_GAP_EM = 0.7
PAGE_NUMBER = re.compile(r"\W*(page|p\.)?\s*\d{1,4}\s*((/|of)\s*\d{1,4})?\W*", re.IGNORECASE)


def find_text_candidates(page: PageContent, patterns: Sequence[str]) -> Iterator[Candidate]:
    """Yield the lines that equal one of `patterns`, and the lines in the margins that contain one.

    A page number at either end of a line is not part of the candidate.
    """
    runs = [run for run in page.visible_text if run.state.render_mode < FIRST_CLIPPING_RENDER_MODE]
    lines = group_lines([fragment for run in runs for fragment in run.split_at_gaps()])
    if not (matching_lines := [line for line in lines if matches_text(patterns, line.text)]):
        return
    body_box = find_body_box(page)
    for line in matching_lines:
        candidate = create_plain_candidate(page, _strip_page_number(line.runs))
        if not matches_text(patterns, candidate.text):  # The pattern includes the number.
            candidate = create_plain_candidate(page, line.runs)
        if compute_fraction_inside(candidate.box, body_box) < 0.5 or matches_text(patterns, candidate.text, exact=True):
            yield candidate


def find_body_box(page: PageContent) -> Box:
    """Return the page without its margins, in page fractions. A gap separates a header or footer from the body."""
    boxes = [page.geometry.to_fractions(run.box) for run in page.visible_text]
    left, min_top, right, max_bottom = MAX_BODY_BOX
    top = _find_margin_end([(box[1], box[3]) for box in boxes], MIN_BODY_BOX[1])
    bottom = 1 - _find_margin_end([(1 - box[3], 1 - box[1]) for box in boxes], 1 - MIN_BODY_BOX[3])
    return left, max(top, min_top), right, min(bottom, max_bottom)


def _find_margin_end(intervals: list[tuple[float, float]], max_end: float) -> float:
    """Return where the first wide gap between the text `intervals` starts, or 0 if that is past `max_end`."""
    end, line_height = 0.0, math.inf
    for start, stop in sorted(intervals):
        if start - end >= MIN_MARGIN_GAP_LINES * line_height:
            return end
        end, line_height = max(end, stop), stop - start
        if end > max_end:
            break
    return 0


def _strip_page_number(runs: list[ContentElement]) -> list[ContentElement]:
    def is_page_number(run: ContentElement, pair: list[ContentElement]) -> bool:
        (first,), (second,) = (group_lines([member]) for member in pair)
        gap = math.dist(first.end, second.start)
        return gap >= MIN_PAGE_NUMBER_GAP_EM * run.text_height and bool(PAGE_NUMBER.fullmatch(run.text))

    if len(runs) > 1 and is_page_number(runs[-1], runs[-2:]):
        runs = runs[:-1]
    return runs[1:] if len(runs) > 1 and is_page_number(runs[0], runs[:2]) else runs
