"""Cover a mask with rectangular tiles, so that the restorer processes few pixels outside it."""

from collections.abc import Iterator

import cv2
import numpy as np

from fewrnet.imageops import Mask, downsample_mask

type Region = tuple[slice, slice]  # Rows and columns.

TILE_MARGIN_PX = 16  # The context that the restorer receives around a tile.
CELL_SIZE_PX = 16
CALL_COST_CELLS = 30  # The overhead of one restorer call, as an area.
MAX_TILE_AREA_CELLS = 1500
BAND_HEIGHT_PX = 32


def iterate_tiles(mask: Mask) -> Iterator[Region]:
    """Yield disjoint regions that together cover every set pixel of `mask`."""
    height, width = mask.shape
    for top, left, row_count, column_count in _cover_cells(downsample_mask(mask, CELL_SIZE_PX, CELL_SIZE_PX), 0, 0):
        yield (
            slice(top * CELL_SIZE_PX, min(height, (top + row_count) * CELL_SIZE_PX)),
            slice(left * CELL_SIZE_PX, min(width, (left + column_count) * CELL_SIZE_PX)),
        )


def iterate_bands(mask: Mask) -> Iterator[Region]:
    """Yield disjoint bands of a few rows that cover every set pixel of `mask`. Each fits in the CPU cache."""
    for top in range(0, len(mask), BAND_HEIGHT_PX):
        rows, columns = find_bounding_region(mask[top : top + BAND_HEIGHT_PX])
        if rows.stop > rows.start:
            yield slice(top + rows.start, top + rows.stop), columns


def find_bounding_region(mask: Mask) -> Region:
    """Return the smallest region that contains every set pixel of `mask`."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def pad_region(region: Region, margin: int) -> tuple[Region, Region]:
    """Return `region` extended by `margin` pixels within the image, and its position inside that padded region."""
    rows, columns = region
    top, left = max(0, rows.start - margin), max(0, columns.start - margin)
    return (
        (slice(top, rows.stop + margin), slice(left, columns.stop + margin)),
        (slice(rows.start - top, rows.stop - top), slice(columns.start - left, columns.stop - left)),
    )


def _cover_cells(cells: Mask, top: int, left: int) -> Iterator[tuple[int, int, int, int]]:
    """Trim `cells`, and split them recursively while that lowers the cost or they exceed the maximum area."""
    rows, columns = np.flatnonzero(cells.any(1)).tolist(), np.flatnonzero(cells.any(0)).tolist()
    if not rows:
        return
    cells, top, left = cells[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], top + rows[0], left + columns[0]
    (cost, split_index), axis = min((_find_best_split(cells), 0), (_find_best_split(cells.T), 1))
    if cost >= _compute_tile_cost(*cells.shape):
        if cells.size <= MAX_TILE_AREA_CELLS:
            yield top, left, cells.shape[0], cells.shape[1]
            return
        axis = int(np.argmax(cells.shape))
        split_index = cells.shape[axis] // 2
    first, second = np.split(cells, [split_index], axis)
    yield from _cover_cells(first, top, left)
    yield from _cover_cells(second, top + split_index * (1 - axis), left + split_index * axis)


def _compute_tile_cost(row_count: np.ndarray | int, column_count: np.ndarray | int) -> np.ndarray:
    margin_cells = 2 * TILE_MARGIN_PX / CELL_SIZE_PX
    return np.asarray((row_count + margin_cells) * (column_count + margin_cells) + CALL_COST_CELLS)


def _find_best_split(cells: Mask) -> tuple[float, int]:
    """Return the minimum cost of a horizontal split into two trimmed tiles, and the upper tile's row count."""
    costs = _compute_prefix_costs(cells)[:-1] + _compute_prefix_costs(cells[::-1])[-2::-1]
    return (float(costs.min()), int(costs.argmin()) + 1) if len(costs) else (np.inf, 0)


def _compute_prefix_costs(cells: Mask) -> np.ndarray:
    """Return, for each N, the cost of one trimmed tile over the first N rows."""
    is_column_used = np.logical_or.accumulate(cells)
    column_counts = cells.shape[1] - is_column_used.argmax(1) - is_column_used[:, ::-1].argmax(1)
    return _compute_tile_cost(np.maximum.accumulate(cells.any(1) * np.arange(1, len(cells) + 1)), column_counts)
