"""Estimate the marks that the pages of one document, or the files of one directory, have in common."""

import logging
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fewrnet.imageops import ImageArray
from fewrnet.removal.detection import PageDetections, detect_marks
from fewrnet.removal.model import OnnxModel
from fewrnet.removal.multiview.banners import RepeatedBanner, compute_edge_map, find_repeated_banners
from fewrnet.removal.multiview.estimation import (
    MIN_OBSERVATION_COUNT,
    MIN_STRICT_OVERLAP_FRACTION,
    Observation,
    are_coincident,
    estimate_template,
)
from fewrnet.removal.multiview.registration import estimate_transform
from fewrnet.removal.multiview.template import MarkTemplate

logger = logging.getLogger(__name__)

MAX_GROUP_SIZE = 12  # Fixed groups bound the memory use, and make results independent of the page selection.
MAX_GROUP_BYTES = 330_000_000  # Of the pages that are held for solving.
# Once both of these are reached, further pages cost more memory than they add accuracy.
SUFFICIENT_PAGE_COUNT = 8
SUFFICIENT_GROUP_BYTES = 200_000_000


def get_group_range(index: int, page_count: int) -> range:
    """Return the zero-based indices of the pages that are solved together with page `index`."""
    group_count = math.ceil(page_count / MAX_GROUP_SIZE)
    group_index = (index * group_count + group_count - 1) // page_count
    return range(group_index * page_count // group_count, (group_index + 1) * page_count // group_count)


@dataclass
class PageGroupSolver:
    """Estimates and caches the templates of one group of pages at a time."""

    page_count: int
    load_pages: Callable[[range], Iterator[ImageArray | None]]  # Takes zero-based indices. None: no raster content.
    _group_range: range = range(0)
    _templates: list[MarkTemplate] = field(default_factory=list)
    _banners: list[RepeatedBanner] = field(default_factory=list)
    _detections_by_checksum: dict[int, PageDetections] = field(default_factory=dict)

    def detect_page(self, model: OnnxModel, index: int, image: ImageArray) -> PageDetections:
        """Return the detections on page `index`, after solving its group if that is not the cached one."""
        if self.page_count >= MIN_OBSERVATION_COUNT and index not in self._group_range:
            self._group_range = get_group_range(index, self.page_count)
            self._templates, self._detections_by_checksum = [], {}
            self._templates = list(_estimate_templates(model, self._collect_observations(model)))
            logger.info("The group of page %d has %d repeated marks", index + 1, len(self._templates))
        return self._detections_by_checksum.get(_compute_checksum(image)) or detect_marks(model, image)

    def match_templates(self, image: ImageArray, page: PageDetections) -> Iterator[MarkTemplate]:
        """Yield the cached group's templates that explain marks on `image`, each registered to it."""
        for template in self._templates if image.dtype == np.uint8 else ():
            if (registered := _register_template(template, image, page)) is not None:
                yield registered
                image = registered.remove_from_image(image) if template is not self._templates[-1] else image

    def match_banners(self, image: ImageArray) -> list[RepeatedBanner]:
        """Return the cached group's banners that `image` has."""
        if not self._banners or image.dtype != np.uint8:
            return []
        edges = compute_edge_map(image)
        return [banner for banner in self._banners if banner.matches_page(edges)]

    def _collect_observations(self, model: OnnxModel) -> list[Observation]:
        observations, edge_maps, held_sizes = list[Observation](), [], list[int]()
        for image in self.load_pages(self._group_range):
            if image is None or image.dtype != np.uint8:
                continue
            if sum(held_sizes) + image.nbytes > MAX_GROUP_BYTES:
                break
            edge_maps.append(compute_edge_map(image))
            page = self._detections_by_checksum[_compute_checksum(image)] = detect_marks(model, image)
            if translucent := [Observation(image, page, item) for item in page.detections if not item.opaque]:
                observations += translucent
                held_sizes.append(image.nbytes)
            if len(held_sizes) >= SUFFICIENT_PAGE_COUNT and sum(held_sizes) >= SUFFICIENT_GROUP_BYTES:
                break
        self._banners = find_repeated_banners(edge_maps)
        return observations


def _estimate_templates(model: OnnxModel, observations: list[Observation]) -> Iterator[MarkTemplate]:
    while observations:
        cluster = [item for item in observations if are_coincident(observations[0].detection, item.detection)]
        distinct = [item for index, item in enumerate(cluster) if not any(map(item.has_same_content, cluster[:index]))]
        is_solvable = len(distinct) >= MIN_OBSERVATION_COUNT and not all(item.detection.doubtful for item in distinct)
        template = estimate_template(model, distinct, allow_registration=True) if is_solvable else None
        if template and not template.detection.doubtful:
            yield template
            cluster = [
                item
                for item in cluster
                if are_coincident(template.detection, item.detection, MIN_STRICT_OVERLAP_FRACTION)
                or template.matches_image(item.pixels)
            ] or cluster
        observations = [item for item in observations if item not in cluster]


def _compute_checksum(image: ImageArray) -> int:
    return zlib.crc32(np.ascontiguousarray(image[::3]).data, len(image))


def _register_template(template: MarkTemplate, image: ImageArray, page: PageDetections) -> MarkTemplate | None:
    if template.explains_page(image, page):
        return template
    is_detected = any(are_coincident(template.detection, detection) for detection in page.detections)
    if not is_detected or np.atleast_3d(image).shape[2] != template.shape[2]:
        return None
    matrix = estimate_transform(template.render_strength(), image, page.background)
    registered = None if matrix is None else template.warp_affine(matrix, image.shape)
    return registered if registered and registered.explains_page(image, page) else None
