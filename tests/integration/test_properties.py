"""Properties that hold for any page, mark and size."""

import cv2
import numpy as np
import pages
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fewrnet
from fewrnet.removal import tiling

MARKS = pages.create_diagonal_mask, pages.create_tiled_mask, pages.create_seal_mask


@st.composite
def generate_marked_page(draw):
    """Return a marked page and its mark's coverage."""
    page = pages.create_page(draw(st.integers(60, 130)), draw(st.integers(0, 99)))
    coverage, color = draw(st.sampled_from(MARKS))(page.size), draw(st.sampled_from([(90, 90, 90), (205, 40, 40)]))
    page = pages.blend_mark(page, coverage, color, draw(st.floats(0.3, 0.6)))
    return np.asarray(pages.simulate_scan(page) if draw(st.booleans()) else page), np.asarray(coverage)


@settings(max_examples=10)
@given(generate_marked_page())
def test_pixels_away_from_the_mask_never_change(remover, case):
    marked, coverage = case
    result = remover.clean(marked)
    assert np.array_equal(result.mask, (result.image != marked).any(2))
    distance = cv2.distanceTransform((coverage == 0).view(np.uint8), cv2.DIST_L2, 3)
    assert result.mask.any() and distance[result.mask].max() < 0.06 * len(marked)


@settings(max_examples=10)
@given(generate_marked_page())
def test_second_pass_detects_no_marks(remover, case):
    assert remover.clean(remover.clean(case[0]).image).marks == []


@pytest.mark.parametrize("color", [(90, 90, 90), (205, 40, 40)])
@pytest.mark.parametrize(("create_mask", "max_tile_area"), list(zip(MARKS, (12, 72, 30), strict=True)))
def test_tile_borders_leave_no_seam(remover, create_mask, color, max_tile_area):
    page, results = pages.create_page(101), []
    marked = np.asarray(pages.blend_mark(page, create_mask(page.size), color, 0.4))
    for limit in (10**6, max_tile_area):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tiling, "MAX_TILE_AREA_CELLS", limit)
            results.append(remover.clean(marked).image)
    assert (cv2.absdiff(*results) > 10).mean() < 5e-4


@settings(max_examples=4)
@given(generate_marked_page())
def test_result_is_independent_of_thread_count(case):
    assert np.array_equal(*(fewrnet.Remover(threads=count).clean(case[0]).image for count in (1, 3)))


@given(arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 40))), st.integers(1, 50))
def test_tiles_cover_each_mask_pixel_once(pattern, zoom):
    mask = np.kron(pattern, np.ones((zoom, zoom), bool))
    covered = np.zeros(mask.shape, np.uint8)
    for tile in tiling.iterate_tiles(mask):
        covered[tile] += 1
        assert covered[tile].size <= tiling.MAX_TILE_AREA_CELLS * tiling.CELL_SIZE_PX**2
    assert covered.max() <= 1 and covered[mask].all()


def test_tiles_cover_diagonal_with_small_area():
    mask = cv2.line(np.zeros((1600, 1600), np.uint8), (0, 0), (1600, 1600), 1, 100) > 0
    assert sum(mask[tile].size for tile in tiling.iterate_tiles(mask)) < 2.5 * mask.sum()
