"""Remove halftoned and dithered marks from bilevel images, by deleting whole dots.

A gray mark on a bilevel scan is a dense field of dots of about one size. Only dots of that size inside such a field
are deleted. If the dots are periodic, the lattice also predicts the dots that touch a glyph, and it distinguishes
punctuation from dots of the same size.
"""

import logging
import math

import cv2
import numpy as np

from fewrnet.imageops import ImageArray, Mask, dilate_mask, label_components

logger = logging.getLogger(__name__)

MIN_DOT_COUNT = 200
MIN_DOT_FRACTION = 0.7  # Of the components under the mark. In text, under a fifth are punctuation.
MIN_DOT_AREA_FRACTION = 0.15  # Of the foreground under the mark. Specks around a solid stamp have less.
MAX_DOT_AREA_RATIO = 4  # To the median component, for a component to count toward the dot size.
MAX_DOT_AREA_PAGE_FRACTION = 2e-5  # About 170 pixels on A4 at 300 dpi.
FIELD_WINDOW_SPACINGS = 4  # The size of the window in which dots are counted, in mean distances between dots.
MIN_FIELD_DENSITY = 0.25  # Relative to the median dot's window, so that a field's corners are included.
MIN_FIELD_OVERLAP = 0.5  # A field that is mostly outside the mark is content: a photo or a shaded cell.
LATTICE_RADIUS_PX = 24  # The largest offset at which a periodic screen is matched with itself.
LATTICE_SAMPLE_SIZE_PX = 160
MIN_STROKE_NEIGHBOR_COUNT = 2  # A dot pixel with this many neighbors in a stroke may be part of the stroke.
MIN_LATTICE_CORRELATION = 0.65


def is_bilevel(image: ImageArray) -> bool:
    """Return whether every pixel of `image` is black or white."""
    white = np.iinfo(image.dtype).max

    def has_two_levels(pixels: ImageArray) -> bool:
        is_gray = pixels.ndim == 2 or (pixels == pixels[..., :1]).all()
        return bool(is_gray and ((pixels == 0) | (pixels == white)).all())

    return has_two_levels(image[::37, ::37]) and has_two_levels(image)


def find_screen_dots(foreground: Mask, mark_mask: Mask) -> Mask | None:
    """Find the dots that form a halftoned or dithered mark.

    Args:
        foreground: The pixels of a bilevel image that are not background.
        mark_mask: The approximate area of the mark, with the same shape.

    Returns:
        The foreground pixels to delete, or None if the mark does not consist of dots.
    """
    # Diagonal connectivity keeps hairlines whole, but it joins the dots of dense error diffusion into chains.
    connected, separated = (_find_dots(foreground, mark_mask, connectivity) for connectivity in (8, 4))
    if connected is not None and (kernel := _find_screen_lattice(connected)) is not None:
        return _subtract_periodic_screen(foreground, connected, kernel)
    if connected is None or (separated is not None and connected.sum() < 0.9 * separated.sum()):
        return separated
    return connected


def _find_screen_lattice(dots: Mask) -> np.ndarray | None:
    """Return a kernel that is 1 at each offset by which `dots` repeats, or None if the dots are not periodic."""
    radius, size = LATTICE_RADIUS_PX, LATTICE_SAMPLE_SIZE_PX
    padded = np.pad(dots, size).view(np.uint8)
    column, row = cv2.minMaxLoc(cv2.boxFilter(padded, cv2.CV_16U, (size, size), normalize=False, anchor=(0, 0)))[3]
    sample = np.pad(padded[row : row + size, column : column + size], radius).astype(np.float32)
    correlation = cv2.matchTemplate(sample, sample[radius:-radius, radius:-radius], cv2.TM_CCORR) / sample.sum()
    is_peak = correlation == cv2.dilate(correlation, np.ones((3, 3), np.uint8))
    is_peak[radius, radius] = False
    best_correlation = correlation[is_peak].max(initial=0)
    if best_correlation < MIN_LATTICE_CORRELATION:
        return None
    return np.asarray(is_peak & (correlation > 0.6 * best_correlation), np.float32)


def _subtract_periodic_screen(foreground: Mask, dots: Mask, lattice_kernel: np.ndarray) -> Mask:
    """Predict the screen from its free-standing `dots`, and return the predicted pixels that no stroke needs."""
    left, top, width, height = cv2.boundingRect(dots.view(np.uint8))
    region = slice(top, top + height), slice(left, left + width)
    result, foreground, dots = np.zeros_like(dots), foreground[region], dots[region]
    dot_size = math.ceil(math.sqrt(dots.sum() / cv2.connectedComponents(dots.view(np.uint8))[0]))
    field = _close_mask(dots, np.ones((2 * dot_size + 5,) * 2, np.uint8))
    dot_votes, gap_votes = (
        cv2.filter2D(mask.astype(np.float32), -1, lattice_kernel) for mask in (dots, field & ~foreground)
    )
    predicted = (dot_votes > 1.5) & (dot_votes > gap_votes)
    # Past the edge of the mark, a predicted dot is absent. Text there is excluded, as it seldom fills a whole dot.
    labels = label_components(predicted)
    is_complete = np.bincount(labels[~foreground], minlength=labels.max() + 1) == 0
    field = _close_mask(dots, np.ones((2 * LATTICE_RADIUS_PX + 1,) * 2, np.uint8))
    screen = predicted & field & is_complete[labels]
    # A free-standing dot that is mostly off the lattice is punctuation.
    labels = label_components(dots)
    is_on_lattice = np.bincount(labels[predicted], minlength=labels.max() + 1) >= 0.75 * np.bincount(labels.ravel())
    screen = np.where(dots, is_on_lattice[labels], screen)
    strokes, length = foreground & ~screen, (dot_size + 2) | 1
    screen &= cv2.boxFilter(strokes.view(np.uint8), -1, (3, 3), normalize=False) < MIN_STROKE_NEIGHBOR_COUNT
    diagonal = np.eye(length, dtype=np.uint8)
    for line in (np.ones((1, length), np.uint8), np.ones((length, 1), np.uint8), diagonal, diagonal[::-1].copy()):
        screen &= ~_close_mask(strokes, line)  # Keep the pixels that connect a stroke across a dot.
    result[region] = screen
    return result


def _close_mask(mask: Mask, kernel: np.ndarray) -> Mask:
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, kernel), bool)


def _find_dots(foreground: Mask, mark_mask: Mask, connectivity: int) -> Mask | None:
    _, labels, stats, centroids = cv2.connectedComponentsWithStats(
        foreground.view(np.uint8), None, None, None, connectivity
    )
    areas, (columns, rows) = stats[1:, cv2.CC_STAT_AREA], centroids[1:].round().astype(int).T
    is_inside = mark_mask[rows, columns]
    if is_inside.sum() < MIN_DOT_COUNT:
        return None
    inside_areas = areas[is_inside]
    max_area = math.ceil(np.percentile(inside_areas[inside_areas <= MAX_DOT_AREA_RATIO * np.median(inside_areas)], 95))
    is_dot = areas <= max_area + 1
    if (
        max_area > max(MAX_DOT_AREA_PAGE_FRACTION * foreground.size, 12)
        or is_dot[is_inside].mean() < MIN_DOT_FRACTION
        or areas[is_dot & is_inside].sum() < MIN_DOT_AREA_FRACTION * np.count_nonzero(foreground & mark_mask)
    ):
        return None
    is_dot[is_dot] = _select_field_dots(rows[is_dot], columns[is_dot], mark_mask)
    logger.debug("%d-connected: %d dots of at most %d pixels", connectivity, is_dot.sum(), max_area + 1)
    return np.concatenate([[False], is_dot])[np.asarray(labels, np.int32)] if is_dot.sum() >= MIN_DOT_COUNT else None


def _select_field_dots(rows: np.ndarray, columns: np.ndarray, mark_mask: Mask) -> np.ndarray:
    """Return, for each dot center, whether it is in a dense field of dots that belongs to the mark."""
    is_inside = mark_mask[rows, columns]
    centers = np.zeros(mark_mask.shape, np.uint8)
    centers[rows, columns] = 1

    def count_neighbors(size: int) -> np.ndarray:
        return np.asarray(cv2.boxFilter(centers, cv2.CV_16U, (size, size), normalize=False)[rows, columns])

    initial_size = 31
    spacing = initial_size / math.sqrt(np.median(count_neighbors(initial_size)[is_inside]))
    window_size = round(FIELD_WINDOW_SPACINGS * spacing) | 1
    neighbor_counts = count_neighbors(window_size)
    is_dense = neighbor_counts > max(2, MIN_FIELD_DENSITY * np.median(neighbor_counts[is_inside]))
    centers[rows[~is_dense], columns[~is_dense]] = 0
    fields = label_components(dilate_mask(centers.view(bool), window_size // 2 | 1))[rows, columns]
    overlaps = np.bincount(fields, is_inside) / np.maximum(np.bincount(fields), 1)
    return np.asarray(is_dense & (overlaps[fields] > MIN_FIELD_OVERLAP))
