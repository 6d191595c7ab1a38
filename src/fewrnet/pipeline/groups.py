"""Group IDs for marks in pixels, which have no exact key as PDF objects do.

Two detections are the same mark if they have about the same box and hue. A group's ID encodes the quantized box and hue
of its first mark. An ID from `inspect` therefore selects the same marks in a run that skips that first page.
"""

import colorsys
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fewrnet.geometry import Box, compute_box_area, intersect_boxes

MIN_GROUP_IOU = 0.5
HUE_COUNT = 15
GRAY_HUE = HUE_COUNT
MAX_HUE_STEPS = 2
MIN_SATURATION = 0.25  # Of the color delta. Below it, a mark is gray.
MAX_GROUP_COUNT = 256  # The least recently matched groups are dropped, so that the time per mark is bounded.
GROUP_ID_PATTERN = re.compile(r"g([0-9a-f]{9})[0-9a-f]{3}")  # Four box edges and the hue, then a checksum.


@dataclass
class PixelGroupIndex:
    """Assigns group IDs to the marks of one file, in page order.

    Attributes:
        salt: Identifies the file and the model, so that an ID is valid for no other.
        requested_ids: The IDs in the options, which may be from pages that this run skips.
    """

    salt: str = ""
    requested_ids: Iterable[str] = ()
    _group_ids: dict[str, None] = field(default_factory=dict)  # An ordered set.

    def assign_group(self, box: Box, color_delta: np.ndarray) -> str:
        """Return the group of a mark with this box, in page fractions, and this RGB color delta."""
        signature = bytes(round(255 * min(max(edge, 0), 1)) for edge in box).hex() + f"{_quantize_hue(color_delta):x}"
        valid_ids = (group_id for group_id in self.requested_ids if self._is_valid(group_id))
        matches = (group_id for group_id in (*self._group_ids, *valid_ids) if _are_similar(group_id[1:10], signature))
        group_id = next(matches, self._format_id(signature))
        self.add_group(group_id)
        return group_id

    def add_group(self, group_id: str) -> None:
        """Record a group for later marks to join. An ID that this class did not create is ignored."""
        if self._is_valid(group_id):
            self._group_ids.pop(group_id, None)
            self._group_ids[group_id] = None
            if len(self._group_ids) > MAX_GROUP_COUNT:
                del self._group_ids[next(iter(self._group_ids))]

    def _format_id(self, signature: str) -> str:
        return f"g{signature}{hashlib.sha256(f'{self.salt} {signature}'.encode()).hexdigest()[:3]}"

    def _is_valid(self, group_id: str) -> bool:
        match = GROUP_ID_PATTERN.fullmatch(group_id)
        return match is not None and self._format_id(match[1]) == group_id


def _quantize_hue(color_delta: np.ndarray) -> int:
    hue, saturation, _ = colorsys.rgb_to_hsv(*np.abs(color_delta).tolist())
    return round(hue * HUE_COUNT) % HUE_COUNT if saturation >= MIN_SATURATION else GRAY_HUE


def _decode_box(signature: str) -> Box:
    left, top, right, bottom = bytes.fromhex(signature[:8])
    return left, top, right + 1, bottom + 1


def _are_similar(first: str, second: str) -> bool:
    hues = int(first[8], 16), int(second[8], 16)
    hue_steps = min((hues[0] - hues[1]) % HUE_COUNT, (hues[1] - hues[0]) % HUE_COUNT)
    if hues[0] != hues[1] and (GRAY_HUE in hues or hue_steps > MAX_HUE_STEPS):
        return False
    boxes = _decode_box(first), _decode_box(second)
    intersection = compute_box_area(intersect_boxes(*boxes))
    return intersection >= MIN_GROUP_IOU * (sum(map(compute_box_area, boxes)) - intersection)
