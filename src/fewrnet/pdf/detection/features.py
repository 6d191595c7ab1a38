"""Measures a candidate by rendering its page with and without it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import pikepdf
from pikepdf import Array, Dictionary, Object

from fewrnet.imageops import ImageArray, Mask, compute_channel_max
from fewrnet.pdf.detection.candidate import Candidate
from fewrnet.pdf.editing.content import ContentEditor
from fewrnet.pdf.rendering import open_page_variants
from fewrnet.removal.detection import detect_marks
from fewrnet.removal.model import DetectorOutput, OnnxModel
from fewrnet.report import Kind

logger = logging.getLogger(__name__)

RENDER_SIZE_PX = 600
MIN_CHANGE_LEVELS = 3  # Of 255.
MIN_VISIBLE_AREA_PX = 50
MAX_FAINT_CHANGE_LEVELS = 0.55 * 255  # For the 95th percentile of the change in luminance.
MIN_EDGE_LEVELS = 70
MIN_CROSSING_EDGE_FRACTION = 0.015  # Of the candidate's pixels.
MIN_CLASSIFIED_PROBABILITY = 0.05  # The class is trained only on marks, so it is arbitrary where none is detected.
MIN_STAMP_PROBABILITY = 0.5
RENDERED_ANNOTATION_KEYS = ("/Subtype", "/Rect", "/AP", "/AS", "/CA")


@dataclass
class PageRendering:
    """A page without its annotations, and the detector's output for it. The candidates of a page share both."""

    image: ImageArray | None = None
    detector_output: DetectorOutput | None = None


class RenderedFeatures:
    """The rendered features of one candidate. Each is computed on first use, so most need no model."""

    def __init__(
        self,
        pdf: pikepdf.Pdf,
        page: Object,
        candidate: Candidate,
        load_model: Callable[[], OnnxModel],
        shared: PageRendering,
    ) -> None:
        self._shared = shared if candidate.annotation_index is None else PageRendering()
        self._pdf, self._page, self._candidate, self._load_model = pdf, page, candidate, load_model

    @property
    def is_visible(self) -> bool:
        """Whether the candidate changes the rendered page."""
        return bool(self._change_mask.sum() > MIN_VISIBLE_AREA_PX)

    @cached_property
    def is_faint(self) -> bool:
        """Whether the candidate has low contrast. It must be visible."""
        change = cv2.absdiff(*(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in self._renderings))
        return bool(np.percentile(change[self._change_mask], 95) <= MAX_FAINT_CHANGE_LEVELS)

    @cached_property
    def crosses_content(self) -> bool:
        """Whether the rest of the page has edges under the candidate. It must be visible."""
        gray_page = cv2.cvtColor(self._renderings[1], cv2.COLOR_RGB2GRAY)
        edge_mask = cv2.morphologyEx(gray_page, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > MIN_EDGE_LEVELS
        footprint = cv2.morphologyEx(self._change_mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)) > 0
        return bool(edge_mask[footprint].mean() > MIN_CROSSING_EDGE_FRACTION)

    @property
    def network_score(self) -> float:
        """The detector's mean mark probability over the candidate's pixels."""
        return self._probabilities[0]

    @property
    def kind(self) -> Kind:
        """The kind that the detector predicts."""
        mark_probability, stamp_probability = self._probabilities
        is_stamp = mark_probability > MIN_CLASSIFIED_PROBABILITY and stamp_probability > MIN_STAMP_PROBABILITY
        return "stamp" if is_stamp else "watermark"

    @cached_property
    def _renderings(self) -> tuple[ImageArray, ImageArray]:
        """The page with the candidate, and the page without it."""
        if (index := self._candidate.annotation_index) is None:
            variants = [{}, ContentEditor(self._pdf).create_page_entries(self._candidate.elements, {})]
        else:
            annotation = self._page.Annots[index]
            entries = {key: annotation[key] for key in RENDERED_ANNOTATION_KEYS if key in annotation}
            variants = [{"/Annots": Array([Dictionary(entries)])}, {}]
        shared = self._shared
        with open_page_variants(self._pdf, self._page, *variants[shared.image is not None :]) as renderer:
            if shared.image is None:
                shared.image = renderer.render_page(1, RENDER_SIZE_PX)
            return shared.image, renderer.render_page(renderer.page_count, RENDER_SIZE_PX)

    @cached_property
    def _change(self) -> ImageArray:
        return compute_channel_max(cv2.absdiff(*self._renderings))

    @cached_property
    def _change_mask(self) -> Mask:
        return self._change >= MIN_CHANGE_LEVELS

    @cached_property
    def _probabilities(self) -> tuple[float, float]:
        """The mark probability and the stamp probability, averaged with the change as the weight."""
        output = self._shared.detector_output or detect_marks(self._load_model(), self._renderings[0]).detector_output
        self._shared.detector_output = output
        change = self._change.astype(np.float32)
        mark_probability, stamp_probability = (
            float(np.average(plane, weights=cv2.resize(change, plane.shape[::-1], interpolation=cv2.INTER_AREA)))
            for plane in (output.mask[0], output.class_probabilities[0])
        )
        candidate = self._candidate
        logger.info("page %d: %s has network score %.3f", candidate.page_number, candidate.identity, mark_probability)
        return mark_probability, stamp_probability
