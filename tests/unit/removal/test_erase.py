import numpy as np
import pages
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewrnet.imageops import create_box_mask, get_box_region
from fewrnet.removal.erase import erase_box

BOX = 0.3, 0.3, 0.7, 0.6


def add_logo(image, box=BOX):
    marked = image.copy()
    marked[get_box_region(box, image.shape)] = 7
    return marked


@pytest.mark.parametrize("box", [BOX, (0, 0, 0.3, 0.2), (0.6, 0.8, 1, 1), (0, 0.4, 1, 0.5)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_erase_continues_gradient(box, dtype):
    rows, columns = np.mgrid[:300, :400]
    level = np.iinfo(dtype).max // 255
    expected = np.rint(level * np.dstack([40 + rows / 3, 200 - columns / 4, 90 + (rows + columns) / 8])).astype(dtype)
    assert np.abs(erase_box(add_logo(expected, box), box) - expected.astype(int)).max() <= 2 * level


def test_erase_continues_band_of_another_color():
    expected = np.full((300, 400, 3), 250, np.uint8)
    expected[150:] = 30, 60, 140
    assert np.array_equal(erase_box(add_logo(expected), BOX), expected)


def test_erase_matches_paper_grain():
    paper = np.random.default_rng(1).normal(220, 5, (300, 400)).round().astype(np.uint8)
    fill = erase_box(add_logo(paper), BOX)[get_box_region(BOX, paper.shape)]
    assert (fill.mean(), fill.std()) == pytest.approx((220, 5), abs=1)


@pytest.mark.parametrize("top", [0.52, 0.555, 0.6, 0.73])
def test_erase_generates_no_print_inside_paragraph(top):
    page, box = np.asarray(pages.create_page(100)), (0.3, top, 0.6, top + 0.06)
    assert erase_box(page, box)[get_box_region(box, page.shape)].min() > 215


@given(st.integers(1, 40), st.integers(1, 40), st.lists(st.floats(0, 1), min_size=4, max_size=4), st.booleans())
def test_erase_changes_only_box_for_any_size(height, width, edges, is_gray):
    image = np.random.default_rng(width).integers(0, 256, (height, width) + (3,) * (not is_gray), np.uint8)
    (left, right), (top, bottom) = sorted(edges[:2]), sorted(edges[2:])
    outside = ~create_box_mask((left, top, right, bottom), image.shape)
    assert np.array_equal(erase_box(image, (left, top, right, bottom))[outside], image[outside])
