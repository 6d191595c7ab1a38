"""Axis-aligned boxes. Unless a caller states otherwise, they are in fractions of a page from its top left corner."""

from collections.abc import Iterable

Box = tuple[float, float, float, float]  # Left, top, right, bottom.
UNIT_BOX: Box = (0, 0, 1, 1)


def compute_box_area(box: Box) -> float:
    """Return the area of `box`, which is 0 if it is empty or inverted."""
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def intersect_boxes(first: Box, second: Box) -> Box:
    """Return the intersection. It is inverted, and so has no area, if the boxes are disjoint."""
    return max(first[0], second[0]), max(first[1], second[1]), min(first[2], second[2]), min(first[3], second[3])


def compute_fraction_inside(box: Box, frame: Box) -> float:
    """Return the fraction of the area of `box` that is inside `frame`, or 0 if `box` is empty."""
    area = compute_box_area(box)
    return compute_box_area(intersect_boxes(box, frame)) / area if area else 0


def union_boxes(boxes: Iterable[Box]) -> Box:
    """Return the bounding box of one or more boxes."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def to_absolute(box: Box, frame: Box) -> Box:
    """Convert `box` from fractions of `frame` to the coordinates that `frame` is in."""
    x, y, width, height = frame[0], frame[1], frame[2] - frame[0], frame[3] - frame[1]
    return x + box[0] * width, y + box[1] * height, x + box[2] * width, y + box[3] * height


def to_relative(box: Box, frame: Box) -> Box:
    """Convert `box` from the coordinates that `frame` is in to fractions of `frame`."""
    x, y, width, height = frame[0], frame[1], frame[2] - frame[0], frame[3] - frame[1]
    return (box[0] - x) / width, (box[1] - y) / height, (box[2] - x) / width, (box[3] - y) / height
