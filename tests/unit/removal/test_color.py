import numpy as np
import pages
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageDraw, ImageOps

from fewrnet.removal.color import remove_color

CLEAN = pages.create_page(100).convert("L").convert("RGB")
COVERAGE = pages.create_diagonal_mask(CLEAN.size)


@pytest.mark.parametrize(
    ("ink", "requested"),
    [
        ((225, 45, 50), (225, 45, 50)),
        ((200, 50, 60), (255, 0, 0)),
        ((60, 90, 200), (50, 90, 220)),
        ((90, 200, 120), (0, 200, 60)),
    ],
)
@pytest.mark.parametrize("is_scan", [False, True])
def test_color_removes_ink_and_keeps_print_under_it(ink, requested, is_scan):
    marked, clean = (
        np.asarray(pages.simulate_scan(page) if is_scan else page)
        for page in (pages.multiply_mark(CLEAN, COVERAGE, ink), CLEAN)
    )
    result = remove_color(marked, requested)
    assert pages.compute_fraction_removed(marked, result, clean) > 0.85
    assert (result[(clean[..., 1] < 100) & (np.asarray(COVERAGE) > 128)] < 160).mean() > 0.98


def test_color_removes_gray_ink_by_level():
    marked = np.asarray(pages.blend_mark(CLEAN, COVERAGE, (0, 0, 0), 0.35).convert("L"))
    clean = np.asarray(CLEAN.convert("L"))
    result = remove_color(marked, (166, 166, 166))
    assert (result[(clean == 255) & (np.asarray(COVERAGE) > 0)] > 245).mean() > 0.95
    assert (result[clean < 80] < 128).all()


def test_color_removes_light_ink_from_dark_page():
    marked = ImageOps.invert(pages.multiply_mark(CLEAN, COVERAGE))
    result = remove_color(np.asarray(marked), (26, 178, 174))
    assert pages.compute_fraction_removed(marked, result, ImageOps.invert(CLEAN)) > 0.85


def test_color_keeps_other_hues_and_darker_print_of_same_hue():
    page = pages.multiply_mark(CLEAN, COVERAGE, (150, 190, 255))
    draw = ImageDraw.Draw(page)
    draw.text((40, 10), "1,250.00", (200, 20, 20), pages.load_font(24))
    draw.text((300, 10), "1,250.00", (10, 30, 70), pages.load_font(24))
    assert np.array_equal(remove_color(np.asarray(page), (166, 200, 255))[:45], np.asarray(page)[:45])


@given(st.integers(1, 30), st.integers(1, 30), st.tuples(*[st.integers(0, 255)] * 3), st.sampled_from([(), (3,)]))
def test_color_accepts_any_size_and_color(height, width, rgb, channels):
    image = np.random.default_rng(width).integers(0, 65536, (height, width, *channels), np.uint16)
    result = remove_color(image, rgb)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
