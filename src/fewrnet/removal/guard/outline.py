"""Find the pen strokes that cross a round stamp's outline. Nothing of the stamp lies outside that outline."""

import cv2
import numpy as np

from fewrnet.imageops import Mask

ANGLE_BIN_COUNT = 120
FIT_ITERATION_COUNT = 4
MIN_DIAMETER_PX = 40
MIN_INLIER_FRACTION = 0.65  # Of the angles, at which the outermost erased pixel lies on the ellipse.
# Distances are in radii of the ellipse.
MAX_INLIER_DISTANCE = 0.02
MIN_PROTRUSION_DISTANCE = 0.06
ZONE_RADIUS = 1.2  # A signature extends well beyond the point at which it crosses the outline.
MIN_PROTRUSION_AREA_FRACTION = 0.006  # Of the erased area.


def find_crossing_zone(is_erased: Mask, is_same_hue: Mask) -> Mask | None:
    """Return the area around erased strokes that protrude from a round or oval stamp in its hue, or None."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(is_erased.view(np.uint8))
    if count < 2:
        return None
    box_sizes = stats[1:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].min(1)
    if box_sizes.max() < MIN_DIAMETER_PX:
        return None
    points = np.argwhere(labels == 1 + box_sizes.argmax())[:, ::-1].astype(np.float32)
    if (ellipse := _fit_outline(points)) is None:
        return None
    protruding = points[_compute_radii(points, ellipse) > 1 + MIN_PROTRUSION_DISTANCE].astype(int)
    protruding = protruding[is_same_hue[protruding[:, 1], protruding[:, 0]]]
    if len(protruding) < MIN_PROTRUSION_AREA_FRACTION * np.count_nonzero(is_erased):
        return None
    is_elsewhere = np.ones(is_erased.shape, np.uint8)
    is_elsewhere[protruding[:, 1], protruding[:, 0]] = 0
    return np.asarray(cv2.distanceTransform(is_elsewhere, cv2.DIST_L2, 3) < ZONE_RADIUS * min(ellipse[1]) / 2)


def _fit_outline(points: np.ndarray) -> cv2.typing.RotatedRect | None:
    """Fit an ellipse to the outermost of `points` (x, y) at each angle, by trimmed least squares."""
    x, y = (points - (points.min(0) + points.max(0)) / 2).T
    bins = ((np.arctan2(y, x) / (2 * np.pi) + 0.5) * ANGLE_BIN_COUNT).astype(int) % ANGLE_BIN_COUNT
    order = np.argsort(-np.hypot(x, y), kind="stable")
    inliers = outline = points[order[np.unique(bins[order], return_index=True)[1]]]
    inlier_count = round(MIN_INLIER_FRACTION * ANGLE_BIN_COUNT)
    if len(outline) < inlier_count:
        return None
    for _ in range(FIT_ITERATION_COUNT):
        ellipse = cv2.fitEllipse(inliers)
        if not min(ellipse[1]) >= MIN_DIAMETER_PX:
            return None
        distances = np.abs(_compute_radii(outline, ellipse) - 1)
        inliers = outline[np.argsort(distances)[:inlier_count]]
    return ellipse if np.count_nonzero(distances < MAX_INLIER_DISTANCE) >= inlier_count else None


def _compute_radii(points: np.ndarray, ellipse: cv2.typing.RotatedRect) -> np.ndarray:
    """Return each point's distance from the center of `ellipse`, which is 1 on its outline."""
    center, diameters, angle_degrees = ellipse
    cosine, sine = np.cos(np.radians(angle_degrees)), np.sin(np.radians(angle_degrees))
    aligned = (points - np.asarray(center)) @ np.array([[cosine, -sine], [sine, cosine]])
    return np.asarray(np.hypot(*(2 * aligned / np.asarray(diameters)).T))
