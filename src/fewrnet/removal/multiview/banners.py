"""Find small marks that software added at the edge of every page, such as a scanner app's footer.

Such a mark has the same pixels on every page. Scanned headers and footers shift from page to page, and typeset ones are
further from the edge or share their line with a page number.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fewrnet.geometry import Box, to_relative
from fewrnet.imageops import ImageArray, Mask, dilate_mask, resize_image
from fewrnet.removal.multiview.estimation import MIN_OBSERVATION_COUNT
from fewrnet.removal.tiling import Region, pad_region

EDGE_MAP_SIZE_PX = 800  # The other lengths in pixels are at this size.
MIN_EDGE_CONTRAST = 40  # Of 255.
WORD_GAP_PX = 15
PADDING_PX = 2
MAX_EDGE_DISTANCE = 0.03  # From the top or bottom edge, in fractions of the page's height.
HEIGHT_RANGE = 0.007, 0.06
WIDTH_RANGE = 0.03, 0.5
MIN_ASPECT_RATIO = 1.5
MIN_STABLE_FRACTION = 0.75  # Of a page's edge pixels around the mark that every page has.
MAX_PAGE_SIMILARITY = 0.8  # Copies of one page share everything, which is no evidence.
MIN_RECURRING_FRACTION = 0.75  # Of the pages, for other print on the mark's line to count as a header or footer.


@dataclass(frozen=True, eq=False)
class RepeatedBanner:
    """A mark at the same position on every page of a group."""

    region: Region
    common_edges: Mask  # The edge pixels that all pages have.

    @property
    def box(self) -> Box:
        """The box to erase, in fractions of the image."""
        (rows, columns), _ = pad_region(self.region, PADDING_PX)
        height, width = self.common_edges.shape
        return to_relative(
            (columns.start, rows.start, min(columns.stop, width), min(rows.stop, height)), (0, 0, width, height)
        )

    def matches_page(self, edges: Mask) -> bool:
        """Return whether a page has this mark, with no other content in it or beside it."""
        if edges.shape != self.common_edges.shape:
            return False
        window, _ = pad_region(self.region, 2 * PADDING_PX)
        shared_count = np.count_nonzero(edges[window] & self.common_edges[window])
        return bool(shared_count >= MIN_STABLE_FRACTION * np.count_nonzero(edges[window] | self.common_edges[window]))


def compute_edge_map(image: ImageArray) -> Mask:
    """Return the high-contrast pixels of an 8-bit page, at about EDGE_MAP_SIZE_PX on a side."""
    scale = EDGE_MAP_SIZE_PX / math.sqrt(math.prod(image.shape[:2]))
    gray = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    gray = resize_image(gray, *(max(1, round(size * scale)) for size in image.shape[1::-1]))
    return np.asarray(cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > MIN_EDGE_CONTRAST)


def find_repeated_banners(edge_maps: Sequence[Mask]) -> list[RepeatedBanner]:
    """Return the banners that the pages with the most common shape share."""
    shapes = Counter(edges.shape for edges in edge_maps).most_common(1)
    edge_maps = [edges for edges in edge_maps if edges.shape == shapes[0][0]]
    if len(edge_maps) < MIN_OBSERVATION_COUNT:
        return []
    common_edges = np.logical_and.reduce(edge_maps)
    if common_edges.sum() > MAX_PAGE_SIMILARITY * np.median([np.count_nonzero(edges) for edges in edge_maps]):
        return []
    words = cv2.morphologyEx(
        common_edges.view(np.uint8), cv2.MORPH_CLOSE, np.ones((WORD_GAP_PX // 3, WORD_GAP_PX), np.uint8)
    )
    banners = [
        RepeatedBanner((slice(top, top + height), slice(left, left + width)), common_edges)
        for left, top, width, height, _ in cv2.connectedComponentsWithStats(words)[2][1:].tolist()
        if _is_small_and_at_edge(top, width, height, words.shape)
    ]
    return [
        banner
        for banner in banners
        if _is_alone_on_line(banner.region, edge_maps)
        and np.mean(list(map(banner.matches_page, edge_maps))) >= MIN_RECURRING_FRACTION
    ]


def _is_small_and_at_edge(top: int, width: int, height: int, page_shape: tuple[int, ...]) -> bool:
    page_height, page_width = page_shape
    return (
        min(top, page_height - top - height) <= MAX_EDGE_DISTANCE * page_height
        and HEIGHT_RANGE[0] <= height / page_height <= HEIGHT_RANGE[1]
        and WIDTH_RANGE[0] <= width / page_width <= WIDTH_RANGE[1]
        and width >= MIN_ASPECT_RATIO * height
    )


def _is_alone_on_line(region: Region, edge_maps: Sequence[Mask]) -> bool:
    rows, columns = region
    frequency = np.mean([dilate_mask(np.ascontiguousarray(edges[rows]), WORD_GAP_PX).any(0) for edges in edge_maps], 0)
    frequency[max(0, columns.start - WORD_GAP_PX) : columns.stop + WORD_GAP_PX] = 0
    return bool(frequency[WORD_GAP_PX:-WORD_GAP_PX].max(initial=0) < MIN_RECURRING_FRACTION)  # Scans have dark borders.
