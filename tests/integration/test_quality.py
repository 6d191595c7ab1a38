"""Minimum quality of the shipped weights, on seeded pages that share no code or typeface with the training data."""

import random

import numpy as np
import pages
import pytest
from PIL import Image, ImageDraw, ImageOps

from fewrnet.removal.detection import extract_detections
from fewrnet.removal.model import DEFAULT_CALIBRATION, DetectorOutput

MARKS = {
    "gray lettering": lambda page: pages.blend_mark(page, pages.create_diagonal_mask(page.size)),
    "strong red lettering": lambda page: pages.blend_mark(
        page, pages.create_diagonal_mask(page.size, "SAMPLE"), (210, 30, 30), 0.65
    ),
    "pale lettering under the print": lambda page: pages.multiply_mark(
        page, pages.create_diagonal_mask(page.size), (215, 215, 215)
    ),
    "tiles": lambda page: pages.blend_mark(page, pages.create_tiled_mask(page.size)),
    "seal": lambda page: pages.multiply_mark(page, pages.create_seal_mask(page.size)),
}
VARIANTS = {"as made": lambda page: page, "scanned": pages.simulate_scan, "dark": ImageOps.invert}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("mark", MARKS)
def test_most_of_mark_is_removed(remover, mark, variant):
    fractions_removed = []
    for seed in range(2):
        page = pages.create_page(90 + 40 * seed, seed)
        marked, target = VARIANTS[variant](MARKS[mark](page)), VARIANTS[variant](page)
        fractions_removed.append(pages.compute_fraction_removed(marked, remover.clean(marked).image, target))
    assert np.mean(fractions_removed) > 0.6


@pytest.mark.parametrize("variant", VARIANTS)
def test_clean_pages_are_unchanged(remover, variant):
    assert [seed for seed in range(8) if remover.clean(VARIANTS[variant](pages.create_page(80, seed))).mask.any()] == []


def test_calibrated_confidence_is_monotonic_and_below_one():
    confidences = [DEFAULT_CALIBRATION.compute_confidence(score) for score in np.linspace(0, 1, 21)]
    assert np.all(np.diff(confidences) > 0) and 0 < confidences[0] < 0.01 and 0.99 < confidences[-1] < 1


@pytest.mark.parametrize("left, score, is_merged", [(75, 0.45, True), (150, 0.45, False), (150, 0.75, True)])
def test_weak_component_is_merged_only_when_near(left, score, is_merged):
    mask = np.zeros((1, 192, 192), np.float32)
    mask[0, 20:60, 20:60], mask[0, 20:40, left : left + 20] = 0.99, score
    output = DetectorOutput(mask, *(np.full((count, 96, 96), 0.2, np.float32) for count in (2, 3, 24)))
    assert extract_detections(output, DEFAULT_CALIBRATION)[0].mask[30, left + 10] == is_merged


@pytest.mark.parametrize("seed", range(6))
def test_gray_title_on_gradient_slide_is_kept(remover, seed):
    rng = random.Random(seed)
    ramp = Image.linear_gradient("L").resize((1280, 900))
    slide = ImageOps.colorize(ramp, (rng.randint(150, 200),) * 3, (120, 160, 225), mid="white")
    draw, gray = ImageDraw.Draw(slide), (rng.randint(100, 150),) * 3
    draw.text((640, rng.randint(150, 300)), pages.generate_text(rng, 34).title(), gray, pages.load_font(64), "mm")
    for line in range(4):
        draw.text((640, 480 + 60 * line), pages.generate_text(rng, 40), "black", pages.load_font(36), "mm")
    assert not remover.clean(slide).marks
