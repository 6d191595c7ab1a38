"""The steps on a raster page that the user requests: `region`, `also`, `color`, `erase` and `protect`."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np

from fewrnet.formats.base import RasterPage
from fewrnet.geometry import UNIT_BOX, Box, compute_box_area, intersect_boxes, to_absolute, to_relative
from fewrnet.imageops import ImageArray, Mask, composite_in_box, compute_difference, get_box_region
from fewrnet.options import Options
from fewrnet.pipeline.context import MarkDecision, PipelineContext
from fewrnet.removal.color import remove_color
from fewrnet.removal.erase import erase_box
from fewrnet.removal.region import restore_region
from fewrnet.report import Mark
from fewrnet.selection import (
    get_page_boxes,
    get_search_regions,
    is_vetoed,
    region_contains_mark,
    region_intersects_mark,
)

logger = logging.getLogger(__name__)

MIN_OUTLINE_FILL = 0.3  # Of a user's box that a mark's box must fill, for it to be an outline of that one mark.
MIN_INK_CHANGE_LEVELS = 12  # Of 255.
MIN_INK_PIXEL_COUNT = 12

StepResult = tuple[list[MarkDecision], ImageArray]  # The pixels are the input array itself if nothing was removed.


def to_image_box(page_box: Box, page: RasterPage[Any]) -> Box:
    """Convert a box from fractions of the page to fractions of `page.pixels`, and clip it to the image."""
    return intersect_boxes(to_relative(page_box, page.frame), UNIT_BOX)


def is_outline(region: Box, mark: Mark) -> bool:
    """Return whether `region` was drawn around `mark`, and not around a larger area that happens to contain it."""
    return region_contains_mark(region, mark) and compute_box_area(mark.box) >= MIN_OUTLINE_FILL * compute_box_area(
        region
    )


def remove_marks_in_regions(
    page: RasterPage[Any], pixels: ImageArray, decisions: Sequence[MarkDecision], context: PipelineContext
) -> StepResult:
    """Search each `region` and `also` box that no known mark accounts for, and remove the mark in it.

    Args:
        page: The page as it was read.
        pixels: The page after the earlier steps.
        decisions: The marks that are known on the page.
        context: The options and the model.
    """
    new_decisions: list[MarkDecision] = []
    for region in get_search_regions(context.options, page.number):
        box = to_image_box(region, page)
        if not compute_box_area(box) or _is_accounted_for(region, [*decisions, *new_decisions], context.options):
            continue
        if not (restoration := restore_region(context.model.load(), pixels, box)):
            logger.info("page %d: no mark in region %s", page.number, region)
            continue
        mark = context.create_pixel_mark(restoration.detection, page.number, "network", to_absolute(box, page.frame))
        new_decisions.append(context.decide_mark(mark))
        if new_decisions[-1].is_selected and not context.detect_only:
            pixels, new_decisions[-1] = restoration.pixels, new_decisions[-1].apply_outcome(restoration.outcome)
    return new_decisions, pixels


def remove_requested_color(page: RasterPage[Any], pixels: ImageArray, context: PipelineContext) -> StepResult:
    """Remove the ink of `options.color` inside `options.region`, and report it as one mark."""
    options = context.options
    if options.color_rgb is None:
        return [], pixels
    restored = composite_in_box(
        remove_color(pixels, options.color_rgb), pixels, to_image_box(options.region or page.frame, page)
    )
    ink_mask = _find_changed_pixels(pixels, restored, MIN_INK_CHANGE_LEVELS)
    if np.count_nonzero(ink_mask) < MIN_INK_PIXEL_COUNT:
        return [], pixels
    left, top, width, height = cv2.boundingRect(ink_mask.view(np.uint8))
    box = to_relative((left, top, left + width, top + height), (0, 0, pixels.shape[1], pixels.shape[0]))
    identity = f"color {options.color}"
    mark = context.create_mark(
        page.number, to_absolute(box, page.frame), "watermark", "color", 1, identity=identity, group_key=identity
    )
    decision = context.decide_mark(mark, is_requested=True)
    return [decision], restored if decision.is_selected and not context.detect_only else pixels


def erase_requested_boxes(page: RasterPage[Any], pixels: ImageArray, context: PipelineContext) -> StepResult:
    """Fill each `erase` box from its background, and report each box that had anything in it as a mark."""
    decisions = []
    for page_box in get_page_boxes(context.options.erase, page.number):
        box = to_image_box(page_box, page)
        region, erased = get_box_region(box, pixels.shape), erase_box(pixels, box)
        if not (pixels[region].size and _find_changed_pixels(pixels[region], erased[region], 1).any()):
            continue
        identity = f"erase {page_box}"
        mark = context.create_mark(
            page.number, page_box, "watermark", "erase", 1, is_opaque=True, identity=identity, group_key=identity
        )
        decisions.append(context.decide_mark(mark, is_requested=True))
        if decisions[-1].is_selected and not context.detect_only:
            pixels = erased
    return decisions, pixels


def confine_changes(page: RasterPage[Any], pixels: ImageArray, options: Options) -> ImageArray:
    """Return `pixels` with the page's own values outside `region`, and in every pixel that a `protect` box touches."""
    pixels = composite_in_box(pixels, page.pixels, to_image_box(options.region or page.frame, page))
    x_margin, y_margin = ((page.codec_margin_px + 0.999) / size for size in pixels.shape[1::-1])
    for page_box in get_page_boxes(options.protect, page.number):
        left, top, right, bottom = to_relative(page_box, page.frame)
        pixels = composite_in_box(
            page.pixels, pixels, (left - x_margin, top - y_margin, right + x_margin, bottom + y_margin)
        )
    return pixels


def intersects_preserved_mark(region: Box, decisions: Iterable[MarkDecision], options: Options) -> bool:
    """Return whether `region` intersects a mark that is left for a reason other than low confidence."""
    return any(
        region_intersects_mark(region, decision.mark)
        for decision in decisions
        if not decision.is_selected and (not decision.mark.doubtful or is_vetoed(decision.mark, options))
    )


def _is_accounted_for(region: Box, decisions: list[MarkDecision], options: Options) -> bool:
    is_mark_known = any(region_contains_mark(region, decision.mark) for decision in decisions)
    return is_mark_known or intersects_preserved_mark(region, decisions, options)


def _find_changed_pixels(before: ImageArray, after: ImageArray, max_ignored_levels: int) -> Mask:
    return compute_difference(before, after) > max_ignored_levels * (np.iinfo(before.dtype).max // 255)
