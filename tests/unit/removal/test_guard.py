"""The content guard, against a simulated network that erases content together with the mark."""

import cv2
import numpy as np
import pages
import pytest
from content_loss import measure_content_loss
from PIL import Image, ImageChops, ImageDraw
from stamped_pages import create_sample

from fewrnet.imageops import compute_change_mask, dilate_mask
from fewrnet.removal.background import WHITE_BACKGROUND, PageBackground
from fewrnet.removal.detection import Detection
from fewrnet.removal.guard import guard_content
from fewrnet.removal.guard.erasure import Erasure, compute_chromaticity
from fewrnet.removal.guard.pen import find_pen_pixels
from fewrnet.removal.tiling import find_bounding_region


def run_guard(marked, restored, mark_mask, kind="stamp", background=WHITE_BACKGROUND):
    mask = dilate_mask(np.asarray(mark_mask) > 0, 15)
    detection = Detection(mask, kind, 1, False, np.zeros(3))
    return guard_content(np.asarray(marked), np.asarray(restored), [(detection, mask)], background)


def erase_covered_content(sample, erased_fraction=0.8):
    """Return the target with the content near the mark faded into its background."""
    background = cv2.morphologyEx(sample.target, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    faded = cv2.addWeighted(background, erased_fraction, sample.target, 1 - erased_fraction, 0)
    is_content = cv2.subtract(background, sample.target).max(2) > 20
    return np.where((dilate_mask(sample.mark_mask, 5) & is_content)[..., None], faded, sample.target)


@pytest.mark.parametrize(
    ("mark_ink", "figure_ink"),
    [("red", "gray"), ("red", "blue"), ("blue", "red"), ("green", "black"), ("red", "red"), ("blue", "blue")],
)
def test_erased_glyphs_are_restored(mark_ink, figure_ink):
    lost_before = lost_after = 0
    for seed in range(3):
        sample = create_sample(seed, "address", mark_ink, figure_ink, "black")
        restored = erase_covered_content(sample, 0.65)
        lost_before += measure_content_loss(sample, restored)[0]
        lost_after += measure_content_loss(sample, run_guard(sample.marked, restored, sample.mark_mask))[0]
    assert lost_before >= 30 and lost_after <= 0.03 * lost_before


@pytest.mark.parametrize("seed", range(6))
def test_exact_removal_stays_nearly_exact(seed):
    sample = create_sample(seed, mark_ink=("red", "green")[seed % 2], figure_ink="black", pen_ink="black")
    result = run_guard(sample.marked, sample.target, sample.mark_mask)
    assert pages.compute_fraction_removed(sample.marked, result, sample.target) > 0.85


def create_signed_seal(pen_color, seal_color):
    """Return a page with a pen stroke, the page under a seal, and the seal's coverage."""
    page = Image.new("RGB", (1000, 1000), "white")
    ImageDraw.Draw(page).line([(x, 500 + 45 * np.sin(x / 22)) for x in range(330, 670)], pen_color, 3)
    seal = pages.create_seal_mask(page.size, (0.5, 0.5))
    return np.asarray(page), np.asarray(pages.multiply_mark(page, seal, seal_color)), np.asarray(seal)


@pytest.mark.parametrize("seal_color", [(225, 45, 50), (90, 120, 220)], ids=["other_hue", "same_hue"])
def test_erased_pen_stroke_is_restored_in_its_color(seal_color):
    target, marked, seal = create_signed_seal((20, 45, 160), seal_color)
    restored, is_pen = target.copy(), target[..., 0] < 100
    restored[find_bounding_region(seal > 0)] = 255 - (255 - target[find_bounding_region(seal > 0)]) // 4
    result = run_guard(marked, restored, dilate_mask(seal > 0, 41))
    red, _, blue = np.median(result[is_pen], 0)
    assert (result[is_pen][:, 1] < 130).mean() > 0.95 and blue - red > 100
    assert result[(seal > 128) & ~dilate_mask(is_pen, 61)].mean() > 250


@pytest.mark.parametrize("kind", ["stamp", "watermark"])
def test_wholly_erased_signature_is_not_taken_for_second_ink(kind):
    target, marked, seal = create_signed_seal((20, 45, 160), (40, 150, 95))
    is_pen, blank_page = target[..., 0] < 100, np.full_like(target, 255)
    result = run_guard(marked, blank_page, (seal > 0) | is_pen, kind)
    assert (result[is_pen][:, 1] < 150).mean() > 0.9
    assert result[(seal > 128) & ~dilate_mask(is_pen, 61)].mean() > 250


@pytest.mark.parametrize("variant", ["gray", "uint16", "dark"])
def test_other_pixel_formats_are_guarded(variant):
    target, marked, seal = create_signed_seal((20, 20, 20), (230, 130, 130))
    convert = {
        "gray": lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY),
        "uint16": lambda image: image * np.uint16(257),
        "dark": np.invert,
    }[variant]
    background = PageBackground(np.zeros((3, 1, 1)), is_dark=True) if variant == "dark" else WHITE_BACKGROUND
    blank, is_pen = convert(np.full_like(target, 255)), (target[..., 0] < 100) & dilate_mask(seal > 0, 15)
    result = run_guard(convert(marked), blank, seal, background=background)
    assert (result.shape, result.dtype) == (blank.shape, blank.dtype)
    assert compute_change_mask(result, blank)[is_pen].mean() > 0.9


def test_pen_stroke_in_the_stamps_own_ink_is_kept_where_it_crosses_the_outline():
    seal, pen = pages.create_seal_mask((1000, 1000), (0.5, 0.5)), Image.new("L", (1000, 1000))
    ImageDraw.Draw(pen).line([(x, 615 + 40 * np.sin(x / 4)) for x in range(460, 540)], 255, 3)
    blank, ink = Image.new("RGB", seal.size, "white"), ImageChops.lighter(seal, pen)
    result = run_guard(pages.multiply_mark(blank, ink, (40, 70, 190)), blank, ink)
    assert (result[np.asarray(pen) > 0][:, 0] < 128).all() and (result[:460] == 255).all()


def test_shading_away_from_uniform_watermark_is_restored():
    page = Image.new("RGB", (600, 800), "white")
    page.paste((228, 228, 228), (60, 120, 160, 150))
    marked, blank = pages.blend_mark(page, pages.create_diagonal_mask(page.size)), Image.new("RGB", page.size, "white")
    assert np.array_equal(run_guard(marked, blank, np.ones((800, 600)), "watermark"), page)


def test_black_text_under_saturated_red_stays_gray():
    page = pages.create_page(70).convert("L").convert("RGB")
    coverage = pages.create_diagonal_mask(page.size, "SAMPLE").point(lambda level: 255 * (level > 127))
    marked = ImageChops.multiply(
        page, Image.composite(Image.new("RGB", page.size, "red"), Image.new("RGB", page.size, "white"), coverage)
    )
    cyan_text = np.array(page)
    cyan_text[np.asarray(coverage) > 0, 1:] = 255
    result = run_guard(marked, cyan_text, coverage, "watermark")
    assert (np.ptp(result, axis=2) > 30).sum() < 0.02 * (np.ptp(cyan_text, axis=2) > 30).sum()


def test_second_ink_of_logo_stays_removed():
    page, disc = pages.create_page(70), Image.new("L", pages.create_page(70).size)
    ImageDraw.Draw(disc).circle((150, 250), 70, 255)
    letters = pages.create_diagonal_mask(page.size, "LETTERING")
    marked = pages.blend_mark(pages.blend_mark(page, disc, (240, 120, 30), 0.5), letters, (80, 80, 80), 0.5)
    result = run_guard(marked, page, ImageChops.lighter(disc, letters), "watermark")
    assert pages.compute_fraction_removed(marked, result, page) > 0.95


@pytest.mark.parametrize("seed", range(20))
def test_guard_changes_only_masked_pixels_of_any_image(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = (*rng.integers(1, 90, 2), *[3] * (seed % 2)), (np.uint8, np.uint16)[seed % 3 == 0]
    marked = rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    restored, mark_mask = np.full_like(marked, np.iinfo(dtype).max), rng.random(shape[:2]) < rng.choice([0, 0.002, 0.5])
    with np.errstate(all="raise"):
        result = run_guard(marked, restored, mark_mask, ("stamp", "watermark")[seed // 10])
    assert not compute_change_mask(result, restored)[~dilate_mask(mark_mask, 15)].any()


@pytest.mark.parametrize(
    ("pen_color", "is_kept"),
    [((60, 70, 130), True), ((90, 70, 150), True), ((70, 70, 70), False), ((150, 50, 50), False)],
    ids=["navy", "violet", "black", "red"],
)
def test_pen_rule_follows_only_a_stroke_of_similar_hue_into_a_blue_stamp(pen_color, is_kept):
    page = Image.new("RGB", (700, 700), "white")
    ImageDraw.Draw(page).line([(x, 350 + 30 * np.sin(x / 25)) for x in range(180, 520)], pen_color, 2)
    seal, ink = pages.create_seal_mask(page.size, (0.5, 0.5)), np.array([130, 170, 240])
    marked, region = np.asarray(pages.multiply_mark(page, seal, tuple(ink))), find_bounding_region(np.asarray(seal) > 0)
    restored = marked.copy()
    restored[region] = 255
    erasure = Erasure.from_images(marked, restored, np.ones((700, 700), bool), is_stamp=True)
    chromaticity = compute_chromaticity(1 - ink[:, None] / 255)
    kept = find_pen_pixels(erasure, erasure.erased_luma > 20, chromaticity)
    is_pen = np.asarray(page).min(2) < 200
    assert kept[region][is_pen[region]].mean() == pytest.approx(float(is_kept), abs=0.02)
    assert not kept[~dilate_mask(is_pen, 3)].any()
