"""Classifies candidates by their labels, their graphics state and their rendered features.

The rules are tried in order, and the first that applies decides. Each evaluates its cheap conditions first.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import pikepdf

from fewrnet.geometry import compute_box_area
from fewrnet.pdf.content import images
from fewrnet.pdf.detection.candidate import Candidate
from fewrnet.pdf.detection.features import PageRendering, RenderedFeatures
from fewrnet.pdf.document import index_pages
from fewrnet.removal.model import OnnxModel
from fewrnet.report import Kind

logger = logging.getLogger(__name__)

CERTAIN_CONFIDENCE = 1.0
HIGH_CONFIDENCE = 0.95
DOUBTFUL_CONFIDENCE = 0.6
MIN_RECURRING_PAGE_FRACTION = 1 / 3
MIN_LETTERHEAD_AREA_FRACTION = 0.7
MIN_HUGE_TEXT_HEIGHT = 0.07  # Of `PageGeometry.min_size`.
MIN_HUGE_LINE_LENGTH = 0.4  # Of `PageGeometry.min_size`.
SECTION_NUMBER = re.compile(r"\d{1,3}|[IVXLC]{1,7}")  # Books print it large and pale behind a title.
# Thresholds for `RenderedFeatures.network_score`.
MIN_DOUBTFUL_SCORE = 0.3
MIN_ANNOTATION_SCORE = 0.8
MIN_UPRIGHT_TEXT_SCORE = 0.7
MIN_UNSUPPORTED_GRAPHIC_SCORE = 0.6
MIN_GRAPHIC_SCORES = (0.9, 0.75, 0.5, 0.2)  # Indexed by the number of other indicators.


@dataclass(frozen=True)
class Classification:
    """The result of the rule named `rule_name`."""

    confidence: float
    kind: Kind
    rule_name: str

    @property
    def is_doubtful(self) -> bool:
        """Whether the mark is kept by default."""
        return self.confidence < HIGH_CONFIDENCE


def classify_candidates(
    pdf: pikepdf.Pdf, candidates: list[Candidate], page_count: int, load_model: Callable[[], OnnxModel]
) -> Iterator[tuple[Candidate, Classification | None]]:
    """Yield each candidate with its classification, which is None for page content.

    A candidate that recurs is classified once, on the page where most content crosses it, so that it is removed from
    all of its pages or from none.

    Args:
        pdf: The document.
        candidates: The candidates of all pages that were read.
        page_count: The number of pages that were read.
        load_model: Returns the model. It is called only if a rule needs the network.
    """
    groups: dict[Hashable, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        groups[candidate.is_labeled, candidate.is_stamp, candidate.group_key].append(candidate)
    pages = index_pages(pdf)
    get_rendering = lru_cache(1)(lambda _page_number: PageRendering())
    for group in groups.values():
        representative = max(group, key=lambda candidate: candidate.overlap_count)
        group_page_count = len({candidate.page_number for candidate in group})
        is_recurring = group_page_count >= max(2, page_count * MIN_RECURRING_PAGE_FRACTION)
        features = RenderedFeatures(
            pdf,
            pages[representative.page_number],
            representative,
            load_model,
            get_rendering(representative.page_number),
        )
        classification = classify_candidate(representative, is_recurring, features)
        if classification is None:
            logger.debug("page %d: %s matches no rule", representative.page_number, representative.identity)
        yield from ((candidate, classification) for candidate in group)


def classify_candidate(candidate: Candidate, is_recurring: bool, features: RenderedFeatures) -> Classification | None:
    """Return the result of the first rule that applies to `candidate`, or None if it is page content."""
    if candidate.is_labeled:
        return _classify_labeled_content(candidate, features)
    if not features.is_visible:
        return None
    if candidate.annotation_index is not None:
        return _classify_annotation(candidate, features)
    if not candidate.text_height:
        return _classify_graphic(candidate, is_recurring, features)
    classify_text = _classify_slanted_text if candidate.is_slanted else _classify_upright_text
    return classify_text(candidate, is_recurring, features)


def _classify_labeled_content(candidate: Candidate, features: RenderedFeatures) -> Classification:
    # Letterheads and page templates are often applied with a program's watermark feature.
    if (
        compute_box_area(candidate.box) > MIN_LETTERHEAD_AREA_FRACTION
        and any(element.kind != "text" for element in candidate.elements)
        and not candidate.is_translucent
        and features.is_visible
        and not (features.is_faint or features.crosses_content)
    ):
        return Classification(DOUBTFUL_CONFIDENCE, "watermark", "labeled_letterhead")
    if candidate.is_stamp:
        return Classification(CERTAIN_CONFIDENCE, "stamp", "standard_stamp_annotation")
    return Classification(CERTAIN_CONFIDENCE, "watermark", "labeled_watermark")


def _classify_annotation(annotation: Candidate, features: RenderedFeatures) -> Classification | None:
    if features.network_score > MIN_ANNOTATION_SCORE:
        return Classification(HIGH_CONFIDENCE, "stamp", "stamp_annotation_detected_by_network")
    if annotation.text or features.network_score > MIN_DOUBTFUL_SCORE:
        return Classification(DOUBTFUL_CONFIDENCE, "stamp", "other_stamp_annotation")
    return None


def _classify_slanted_text(text: Candidate, is_recurring: bool, features: RenderedFeatures) -> Classification | None:
    is_faint = text.is_translucent or features.is_faint
    is_huge = text.text_height >= MIN_HUGE_TEXT_HEIGHT and text.line_length >= MIN_HUGE_LINE_LENGTH
    is_large_overlay = text.is_large and text.is_outside_body
    if text.is_tiled and (is_faint or text.has_keyword) and (text.is_outside_body or features.crosses_content):
        return Classification(HIGH_CONFIDENCE, "watermark", "tiled_slanted_text")
    is_prominent = text.is_centered or is_huge or is_recurring
    if text.is_large and is_faint and (text.has_keyword or (text.is_outside_body and is_prominent)):
        return Classification(HIGH_CONFIDENCE, "watermark", "large_faint_slanted_text")
    is_typical = text.has_keyword or is_recurring or (is_huge and text.is_centered)
    if is_large_overlay and is_typical and features.crosses_content:
        return Classification(HIGH_CONFIDENCE, "watermark", "large_slanted_text_across_content")
    if text.is_outside_body and text.has_keyword and (is_faint or is_recurring):
        return Classification(HIGH_CONFIDENCE, "watermark", "slanted_keyword")
    return Classification(DOUBTFUL_CONFIDENCE, "watermark", "large_slanted_text") if is_large_overlay else None


def _classify_upright_text(text: Candidate, is_recurring: bool, features: RenderedFeatures) -> Classification | None:
    if not (text.is_translucent or features.is_faint):
        return None
    if text.is_tiled:
        confidence = HIGH_CONFIDENCE if features.crosses_content else DOUBTFUL_CONFIDENCE
        return Classification(confidence, "watermark", "tiled_faint_text")
    if text.is_centered and text.has_keyword and (text.is_translucent or is_recurring):
        return Classification(HIGH_CONFIDENCE, "watermark", "centered_faint_keyword")
    if features.crosses_content and (
        # A label in a figure can have a keyword too, but is painted among the content.
        (text.has_keyword and (text.is_outermost or text.is_centered or text.is_translucent or is_recurring))
        or (
            text.is_centered
            and not SECTION_NUMBER.fullmatch(text.text)
            and (is_recurring or text.is_translucent or features.network_score > MIN_UPRIGHT_TEXT_SCORE)
        )
    ):
        return Classification(HIGH_CONFIDENCE, "watermark", "faint_text_across_content")
    if text.is_centered or features.crosses_content:
        return Classification(DOUBTFUL_CONFIDENCE, "watermark", "large_faint_text")
    return None


def _classify_graphic(graphic: Candidate, is_recurring: bool, features: RenderedFeatures) -> Classification | None:
    is_translucent = graphic.is_translucent or all(
        images.is_translucent(element.resource) for element in graphic.elements
    )
    has_typical_position = graphic.is_centered or graphic.is_tiled
    is_template = is_recurring or graphic.is_tiled or graphic.has_own_stream
    if is_translucent and (graphic.has_own_stream or (graphic.is_outermost and has_typical_position and is_recurring)):
        return Classification(HIGH_CONFIDENCE, features.kind, "translucent_overlay")
    is_faint = is_translucent or features.is_faint
    if not features.crosses_content:
        is_typical = has_typical_position and is_faint and graphic.is_outermost
        if is_typical and features.network_score > MIN_UNSUPPORTED_GRAPHIC_SCORE:
            confidence = HIGH_CONFIDENCE if is_template else DOUBTFUL_CONFIDENCE
            return Classification(confidence, features.kind, "faint_graphic_clear_of_content")
        return None
    # A figure at the top of a page is painted first too. A watermark under the content is centered or repeated.
    is_figure = graphic.is_underlay and not (is_template or has_typical_position or features.kind == "stamp")
    if is_figure or not (graphic.is_outermost or is_template):  # It may be a part of a drawing.
        is_detected = features.network_score > MIN_UNSUPPORTED_GRAPHIC_SCORE
        return Classification(DOUBTFUL_CONFIDENCE, features.kind, "graphic_within_content") if is_detected else None
    indicator_count = is_faint + has_typical_position + (is_recurring or graphic.has_own_stream)
    if features.network_score > MIN_GRAPHIC_SCORES[indicator_count]:
        return Classification(HIGH_CONFIDENCE, features.kind, "graphic_detected_by_network")
    if is_translucent and graphic.is_centered and graphic.is_outermost:
        return Classification(HIGH_CONFIDENCE, features.kind, "centered_translucent_graphic")
    if features.network_score > MIN_DOUBTFUL_SCORE or indicator_count == len(MIN_GRAPHIC_SCORES) - 1:
        return Classification(DOUBTFUL_CONFIDENCE, features.kind, "graphic_across_content")
    return None
