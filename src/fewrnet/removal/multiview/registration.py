"""Register a mark to a page that was scanned with a small shift or rotation."""

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, compute_channel_max, dilate_mask, downsample_by_factor, erode_mask
from fewrnet.removal.background import PageBackground

WORKING_SIZE_PX = 900
MIN_CORRELATION_PEAK = 0.04
MAX_RELATIVE_SIZE_DIFFERENCE = 0.03


def estimate_transform(strength: np.ndarray, image: ImageArray, background: PageBackground) -> np.ndarray | None:
    """Estimate the Euclidean transform from a mark to its position in `image`.

    Args:
        strength: How much the mark changes each pixel of its page, as a uint8 map.
        image: A uint8 page of about the same size.
        background: The background of `image`.

    Returns:
        A 2 x 3 matrix, or None if the sizes differ or the optimization does not converge.
    """
    sizes = zip(strength.shape, image.shape[:2], strict=True)
    if max(abs(expected - actual) / expected for expected, actual in sizes) > MAX_RELATIVE_SIZE_DIFFERENCE:
        return None
    factor = max(1, round(strength.size**0.5 / WORKING_SIZE_PX))
    mark = downsample_by_factor(strength, factor).astype(np.float32)
    if not mark.any():
        return None
    mark_contrast = float(np.percentile(mark[mark > 0], 90))
    background_color = 255 * background.color.ravel()[: np.atleast_3d(image).shape[2]].astype(np.float32)
    contrast = compute_channel_max(np.atleast_3d(downsample_by_factor(image, factor)) - background_color)
    contrast = cv2.warpAffine(contrast, np.eye(2, 3), mark.shape[::-1])
    page = np.minimum(contrast, mark_contrast)  # Text has more contrast than most marks, and would dominate.
    (x, y), peak = cv2.phaseCorrelate(*(cv2.GaussianBlur(plane, (0, 0), 1) for plane in (mark, page)))
    if peak < MIN_CORRELATION_PEAK:
        x, y = 0, 0
    matrix = np.array([[1, 0, x], [0, 1, y]], np.float32)
    near_mark = cv2.warpAffine(
        dilate_mask(mark > 0, 25).view(np.uint8), matrix, mark.shape[::-1], flags=cv2.INTER_NEAREST
    )
    valid_mask = cv2.min(near_mark, erode_mask(contrast < 1.4 * mark_contrast + 8, 3).view(np.uint8))
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-4
    try:
        for blur_size in (9, 1):
            _, refined = cv2.findTransformECC(mark, page, matrix, cv2.MOTION_EUCLIDEAN, criteria, valid_mask, blur_size)
            matrix = np.asarray(refined, np.float32)
    except cv2.error:  # ECC did not converge.
        return None
    center = np.full(2, (factor - 1) / 2)
    matrix[:, 2] = factor * matrix[:, 2] + center - matrix[:, :2] @ center
    return matrix
