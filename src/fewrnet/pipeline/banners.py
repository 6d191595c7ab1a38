"""The step that lists the banners in a raster page's pixels, and erases those that the options select."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fewrnet.formats.base import RasterPage
from fewrnet.geometry import to_absolute
from fewrnet.imageops import ImageArray
from fewrnet.pipeline.context import MarkDecision, PipelineContext
from fewrnet.pipeline.requests import StepResult, is_outline
from fewrnet.removal.erase import erase_box
from fewrnet.selection import region_contains_mark

BANNER_CONFIDENCE = 0.6  # Not calibrated: repetition cannot tell a banner from a slide template's logo.


def remove_banners(
    page: RasterPage[Any], pixels: ImageArray, decisions: Sequence[MarkDecision], context: PipelineContext
) -> StepResult:
    """Decide on each banner of the page's group that none of `decisions` already describes."""
    banner_decisions = []
    for banner in context.page_group.solver.match_banners(page.pixels) if context.page_group else ():
        box = to_absolute(banner.box, page.frame)
        mark = context.create_mark(page.number, box, "banner", "erase", BANNER_CONFIDENCE)
        if any(
            is_outline(decision.mark.box, mark) or region_contains_mark(box, decision.mark) for decision in decisions
        ):
            continue
        mark = replace(mark, group=context.pixel_groups.assign_group(mark.box, np.zeros(3)))
        banner_decisions.append(context.decide_mark(mark))
        if banner_decisions[-1].is_selected and not context.detect_only:
            pixels = erase_box(pixels, banner.box)
    return banner_decisions, pixels
