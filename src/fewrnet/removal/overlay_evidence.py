"""Check that a detection looks like something laid over a page, independently of the detector's score.

The detector also responds to icons, gray headings, ornaments and stains. Each rule here names one way in which a
detection resembles such content, and divides its odds. A demoted detection is still listed, and can be selected.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from fewrnet.imageops import Mask, PlanarImage, dilate_mask, resize_image

STROKE_KERNEL_SIZE_PX = 7  # In the analysis image, where the strokes of text are thinner than this.
MIN_STROKE_CONTRAST = 0.12
MIN_CROSSING_CONTRAST = 0.2  # By which a stroke must be darker than the mark to count as content under it.
MIN_CROSSING_FRACTION = 0.004  # Of the mark's pixels.
MIN_ADJACENT_STROKE_FRACTION = 0.01  # Of the pixels in a ring around the mark.
MIN_PAGE_STROKE_FRACTION = 0.002  # An image with fewer stroke pixels outside the mark has no other content.
RING_SIZE_FRACTION = 0.035  # Of the page size, as are the next two.
MIN_SOLID_RADIUS_FRACTION = 0.06
EDGE_MARGIN_FRACTION = 0.005
MIN_SLANTED_ELONGATION = 2.5
MIN_SLANT_DEGREES = 12
MAX_ORNAMENT_AREA_FRACTION = 0.3  # Of the page, for the bounding box.
MAX_COLORLESS_CHANNEL_SPREAD = 0.025

# With a removal threshold of 0.8, these divisors require confidences of 0.9996, 0.98, 0.92 and 0.86.
ODDS_DIVISORS = {"whole_image_graphic": 600, "overlaps_nothing": 12, "edge_ornament": 3, "colorless_stamp": 1.5}


@dataclass(frozen=True)
class OverlayEvidence:
    """How one detection relates to the rest of the page.

    Attributes:
        is_crossed: Whether darker strokes are visible through the detection.
        is_adjacent: Whether strokes reach the detection's outline.
        is_alone: Whether the page has no strokes outside the detection.
        is_solid: Whether the detection contains a large filled area, which lettering does not.
        is_slanted: Whether the detection is a line that is neither horizontal nor vertical.
        is_at_edge: Whether the detection is small and touches the edge of the page.
    """

    is_crossed: bool
    is_adjacent: bool
    is_alone: bool
    is_solid: bool
    is_slanted: bool
    is_at_edge: bool

    @property
    def may_cover_content(self) -> bool:
        """Whether content is, or could be, under the detection."""
        return self.is_adjacent or self.is_solid

    def find_content_rule(self, is_stamp: bool, color_delta: np.ndarray) -> str | None:
        """Return the key of `ODDS_DIVISORS` that applies, or None if the detection looks like an overlay."""
        if self.is_slanted:
            return None
        if self.is_alone and self.is_solid and not self.is_crossed:
            return "whole_image_graphic"
        if is_stamp:  # Stamps are often on blank paper, but one in black can be an engraving or an initial.
            return "colorless_stamp" if np.ptp(color_delta) < MAX_COLORLESS_CHANNEL_SPREAD else None
        if not self.is_crossed:
            return "overlaps_nothing"
        return "edge_ornament" if self.is_at_edge else None


class PageStrokes:
    """The thin dark strokes of a page: text, rules and line art.

    Args:
        normalized_image: The page, normalized to a white background, at about 768 x 768 pixels in area.
    """

    def __init__(self, normalized_image: PlanarImage) -> None:
        lightness, kernel = normalized_image.mean(0), np.ones((STROKE_KERNEL_SIZE_PX,) * 2, np.uint8)
        self._darkness = 1 - lightness
        self._is_stroke = cv2.morphologyEx(lightness, cv2.MORPH_BLACKHAT, kernel) > MIN_STROKE_CONTRAST

    def collect_evidence(self, mask: Mask, color_delta: np.ndarray) -> OverlayEvidence:
        """Measure a detection with `mask`, at any resolution, that darkens the background by `color_delta`."""
        is_crossing = self._is_stroke & (self._darkness > color_delta.mean() + MIN_CROSSING_CONTRAST)
        stroke_density, crossing_density = (
            resize_image(pixels.astype(np.float32), *mask.shape[::-1]) for pixels in (self._is_stroke, is_crossing)
        )
        page_size = mask.size**0.5
        ring = dilate_mask(mask, round(RING_SIZE_FRACTION * page_size) | 1) & ~mask
        radius = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3).max()
        margin = max(1, round(EDGE_MARGIN_FRACTION * page_size))
        touches_edge = mask.sum() > mask[margin:-margin, margin:-margin].sum()
        _, _, box_width, box_height = cv2.boundingRect(mask.view(np.uint8))
        return OverlayEvidence(
            is_crossed=bool(crossing_density[mask].mean() >= MIN_CROSSING_FRACTION),
            is_adjacent=bool(stroke_density[ring].sum() >= MIN_ADJACENT_STROKE_FRACTION * ring.sum()),
            is_alone=bool(stroke_density[~mask].sum() < MIN_PAGE_STROKE_FRACTION * mask.size),
            is_solid=bool(radius > MIN_SOLID_RADIUS_FRACTION * page_size),
            is_slanted=_is_slanted(mask) or _is_slanted(_find_largest_component(mask)),
            is_at_edge=bool(touches_edge and box_width * box_height < MAX_ORNAMENT_AREA_FRACTION * mask.size),
        )


def _is_slanted(mask: Mask) -> bool:
    """Return whether `mask` is elongated along an axis that is neither horizontal nor vertical."""
    variances, axes = np.linalg.eigh(np.cov(np.nonzero(mask)))
    degrees = np.degrees(np.arctan2(*axes[:, 1])) % 90
    is_elongated = variances[1] >= MIN_SLANTED_ELONGATION**2 * variances[0]
    return bool(is_elongated and MIN_SLANT_DEGREES < degrees < 90 - MIN_SLANT_DEGREES)


def _find_largest_component(mask: Mask) -> Mask:
    """Return one tile of a tiled mark, whose whole mask has no direction."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dilate_mask(mask, 3).view(np.uint8))
    return np.asarray(labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax())
