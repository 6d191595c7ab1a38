import json

import cv2
import numpy as np
import pages
import pytest
from PIL import Image

from fewrnet.imageops import dilate_mask
from fewrnet.removal.bilevel import find_screen_dots, is_bilevel


def dither(coverage, method):
    if method == "error_diffusion":
        return ~np.asarray(Image.fromarray(np.uint8(255 - 255 * coverage)).convert("1"))
    y, x = np.indices(coverage.shape)
    if method == "bayer":
        return (
            coverage
            > (np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])[y % 4, x % 4] + 0.5) / 16
        )
    # A period that is not a whole number of pixels, as in a scan of a printed screen.
    period = {"screen": 8, "scanned_screen": 7.3}[method]
    levels = np.cos(2 * np.pi * x / period + 0.1) * np.cos(2 * np.pi * y / period + 0.2)
    return (coverage > 0) & (levels > np.quantile(levels, 1 - coverage.max()))


@pytest.fixture(scope="module")
def text():
    return np.asarray(pages.create_page(300).convert("L"))[400:1600, 300:1500] < 128


@pytest.fixture(scope="module")
def word():
    return np.asarray(pages.create_diagonal_mask((1200, 1200))) > 127


@pytest.mark.parametrize("method", ["screen", "scanned_screen", "bayer", "error_diffusion"])
def test_dots_are_removed_and_every_glyph_is_kept(text, word, method):
    dots = dither(0.22 * word, method)
    result = (text | dots) & ~find_screen_dots(text | dots, dilate_mask(word, 41))
    assert (result & ~text).sum() < 0.2 * (dots & ~text).sum()
    glyph_labels = cv2.connectedComponents(text.view(np.uint8))[1][text] - 1
    assert (np.bincount(glyph_labels, result[text]) / np.bincount(glyph_labels)).min() > 0.6


def test_solid_mark_and_plain_text_have_no_dots(text, word):
    assert find_screen_dots(text | word, dilate_mask(word, 41)) is None
    assert find_screen_dots(text, np.ones_like(text)) is None


def test_shading_that_extends_past_mark_is_kept(word):
    assert find_screen_dots(dither(np.full(word.shape, 0.2), "screen"), word) is None


def test_is_bilevel_rejects_gray_and_saturated_pixels():
    image = np.full((20, 20, 3), 255, np.uint8)
    assert is_bilevel(image) and is_bilevel(image[..., 0] * np.uint16(257))
    for color in ((128, 128, 128), (255, 0, 0)):
        image[1, 1] = color
        assert not is_bilevel(image)


def test_dithered_tiff_is_cleaned_and_stays_bilevel(remover, tmp_path):
    text = np.asarray(pages.create_page(200).convert("L")) < 128
    dots = dither(0.22 * (np.asarray(pages.create_diagonal_mask(text.shape[::-1])) > 127), "error_diffusion")
    Image.fromarray(~(text | dots)).save(tmp_path / "input.tif", compression="group4")
    report = json.loads(json.dumps(remover.remove(tmp_path / "input.tif", tmp_path / "output.tif").to_json()))
    assert (report["status"], report["marks"][0]["content_may_be_missing"]) == ("cleaned", False)
    with Image.open(tmp_path / "output.tif") as output:
        assert output.mode == "1"
        foreground = ~np.asarray(output)
    assert foreground[text].mean() > 0.995 and (foreground & ~text).sum() < 0.2 * dots.sum()
