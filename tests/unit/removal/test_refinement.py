import cv2
import numpy as np
import pages
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from fewrnet.imageops import compute_change_mask
from fewrnet.removal.background import WHITE_BACKGROUND, PageBackground
from fewrnet.removal.refinement.estimation import estimate_ink
from fewrnet.removal.refinement.lattice import find_lattice
from fewrnet.removal.refinement.refine import refine_prediction

PAGE = pages.create_page(70)
LETTERS = pages.create_diagonal_mask(PAGE.size, "SAMPLE")
RED, GRAY, CREAM = (210, 30, 30), (90, 90, 90), (235, 220, 180)
FULL_MASK = np.ones(PAGE.size[::-1], bool)


def compute_rmse(pixels, target):
    return float(np.sqrt(np.mean((np.asarray(pixels, float) - np.asarray(target)) ** 2)))


def create_gray_page(black_level):
    return PAGE.point(lambda level: black_level + level * (255 - black_level) // 255)


def simulate_prediction(marked, target=PAGE, darkness=1.0):
    """Return `marked` and a prediction with the target's hues and random errors in lightness."""
    marked, target = np.asarray(marked), np.asarray(target)
    background = np.median(target, (0, 1))
    noise = np.random.default_rng(0).normal(darkness, 0.12, (*target.shape[:2], 1))
    prediction = np.clip(background + (target - background) * noise, 0, 255).round().astype(np.uint8)
    return marked, np.where(compute_change_mask(marked, target)[..., None], prediction, marked)


def run_refinement(marked, prediction, background=WHITE_BACKGROUND, is_tiled=False):
    return refine_prediction(marked, prediction.copy(), np.ones(marked.shape[:2], bool), background, is_tiled)


@pytest.mark.parametrize("color, opacity", [(RED, 0.7), ((20, 60, 220), 0.45), ((0, 150, 60), 0.6), (GRAY, 0.5)])
def test_uniform_ink_corrects_content_lightness(color, opacity):
    marked, prediction = simulate_prediction(pages.blend_mark(PAGE, LETTERS, color, opacity))
    result = run_refinement(marked, prediction)
    assert compute_rmse(result, PAGE) < 0.6 * compute_rmse(prediction, PAGE)
    assert not compute_change_mask(result, marked)[~compute_change_mask(prediction, marked)].any()


@pytest.mark.parametrize("darkness", [0.88, 1, 1.1])
def test_alpha_is_estimated_from_unmarked_content(darkness):
    faded = create_gray_page(60)
    blend = estimate_ink(
        *simulate_prediction(pages.blend_mark(faded, LETTERS, RED, 0.55), faded, darkness), FULL_MASK, WHITE_BACKGROUND
    ).blend
    assert blend.alpha == pytest.approx(0.55, abs=0.03)


def test_mark_under_content_is_multiply_blend():
    marked = ImageChops.multiply(PAGE, pages.blend_mark(Image.new("RGB", PAGE.size, "white"), LETTERS, RED, 0.4))
    blend = estimate_ink(*simulate_prediction(marked), FULL_MASK, WHITE_BACKGROUND).blend
    assert np.abs(blend.premultiplied_color).max() < 1 / 255 and np.ptp(blend.alpha) > 0.2


def test_residual_on_tinted_background_is_removed():
    tinted = ImageChops.multiply(PAGE, Image.new("RGB", PAGE.size, CREAM))
    marked = np.asarray(pages.blend_mark(tinted, LETTERS, GRAY, 0.4))
    prediction = np.where(
        compute_change_mask(marked, np.asarray(tinted))[..., None], cv2.add(np.asarray(tinted), (6, 9, 14)), marked
    )
    inside = cv2.erode(np.asarray(LETTERS), np.ones((5, 5), np.uint8)) == 255
    assert np.median(np.abs(run_refinement(marked, prediction).astype(int) - np.asarray(tinted))[inside]) <= 1


def test_unexplained_pen_stroke_is_restored():
    noted = PAGE.copy()
    noted.paste((250, 140, 20), (40, 40, 140, 46))
    marked, prediction = simulate_prediction(pages.blend_mark(noted, LETTERS, GRAY, 0.3), noted)
    prediction[40:46, 40:140] = 225, 205, 200
    stroke = run_refinement(marked, prediction)[43, 90].astype(int)
    assert stroke[0] - stroke[2] > 150


@pytest.mark.parametrize("color", [(255, 0, 0), (20, 60, 220), (0, 150, 60)])
def test_erased_gray_text_is_restored(color):
    gray = create_gray_page(130)
    marked, prediction = simulate_prediction(pages.blend_mark(gray, LETTERS, color, 0.8), gray)
    target, erased = np.asarray(gray), (np.asarray(LETTERS) == 255) & (np.arange(PAGE.width) % 80 < 30)
    prediction[erased] = 255
    result = run_refinement(marked, prediction, background=PageBackground(WHITE_BACKGROUND.color, is_flat=True))
    assert (result[erased & (target[..., 1] < 190)].max(1) < 215).mean() > 0.8


def test_wide_gray_shadow_is_not_restored_as_content():
    block, shadow = Image.new("L", PAGE.size), Image.new("L", PAGE.size)
    block.paste(255, (100, 100, 400, 200))
    shadow.paste(255, (120, 120, 160, 160))
    blank = Image.new("RGB", PAGE.size, "white")
    marked, prediction = simulate_prediction(
        pages.blend_mark(pages.blend_mark(blank, shadow, GRAY, 0.4), block, RED, 0.7), blank
    )
    assert (
        run_refinement(marked, prediction, background=PageBackground(WHITE_BACKGROUND.color, is_flat=True)).min() == 255
    )


def create_ring(seed):
    """Return a ring's coverage, the coverage of its hole, a color and an opacity."""
    rng, disc, hole = np.random.default_rng(seed), Image.new("L", PAGE.size), Image.new("L", PAGE.size)
    center, radius = rng.uniform((200, 200), (380, 600)).tolist(), rng.uniform(110, 160)
    ImageDraw.Draw(disc).circle(center, radius, 255)
    ImageDraw.Draw(hole).circle(center, radius * rng.uniform(0.55, 0.85), 255)
    return ImageChops.subtract(disc, hole), hole, (RED, (20, 60, 220))[seed % 2], rng.uniform(0.35, 0.8)


def test_white_fill_is_inverted():
    error_ratios = []
    for band, hole, color, opacity in map(create_ring, range(8)):
        faded = pages.blend_mark(PAGE, hole, (255, 255, 255), opacity)
        marked, prediction = simulate_prediction(pages.blend_mark(faded, band, color, opacity), faded)
        inside, target = np.asarray(hole) > 0, np.asarray(PAGE)
        error_ratios.append(
            compute_rmse(run_refinement(marked, prediction)[inside], target[inside])
            / compute_rmse(prediction[inside], target[inside])
        )
    assert max(error_ratios) < 0.3


@pytest.mark.parametrize("seed", range(16))
def test_content_in_transparent_hole_is_unchanged(seed):
    band, hole, color, opacity = create_ring(seed)
    page = create_gray_page((0, 60, 110, 150)[seed // 4])
    marked, prediction = simulate_prediction(pages.blend_mark(page, band, color, opacity), page)
    assert not compute_change_mask(run_refinement(marked, prediction), marked)[np.asarray(hole) > 0].any()


def test_uneven_coverage_is_estimated_per_pixel():
    pressure = Image.fromarray(np.random.default_rng(0).integers(190, 256, (60, 40), np.uint8)).resize(PAGE.size)
    marked, prediction = simulate_prediction(pages.blend_mark(PAGE, ImageChops.multiply(LETTERS, pressure), RED, 0.7))
    assert compute_rmse(run_refinement(marked, prediction), PAGE) < 0.7 * compute_rmse(prediction, PAGE)


def test_jpeg_chroma_subsampling_is_detected():
    marked, prediction = simulate_prediction(pages.blend_mark(PAGE, LETTERS, RED, 0.6))
    saved = cv2.imdecode(cv2.imencode(".jpg", marked, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], cv2.IMREAD_COLOR)
    assert estimate_ink(marked, prediction, FULL_MASK, WHITE_BACKGROUND).has_sharp_chroma
    assert not estimate_ink(
        saved,
        np.where(compute_change_mask(marked, prediction)[..., None], prediction, saved),
        FULL_MASK,
        WHITE_BACKGROUND,
    ).has_sharp_chroma


def test_second_ink_stays_removed():
    block = Image.new("L", PAGE.size)
    block.paste(255, (300, 600, 420, 660))
    marked, prediction = simulate_prediction(
        pages.blend_mark(pages.blend_mark(PAGE, block, (0, 0, 0), 0.15), LETTERS, RED, 0.6)
    )
    gray_on_background = (np.asarray(block) == 255) & (np.asarray(LETTERS) == 0) & (np.asarray(PAGE).min(2) == 255)
    result = run_refinement(marked, prediction)
    assert compute_change_mask(result, prediction).any() and (result[gray_on_background].min(1) < 252).mean() < 0.002


def test_flat_background_stays_exact():
    marked, prediction = simulate_prediction(pages.blend_mark(PAGE, LETTERS, RED, 0.85))
    result = run_refinement(marked, prediction, background=PageBackground(WHITE_BACKGROUND.color, is_flat=True))
    assert (result[prediction.min(2) == 255] == 255).all()


@pytest.mark.parametrize("seed", range(24))
def test_exact_prediction_is_preserved(seed):
    rng = np.random.default_rng(seed)
    channels, depth = rng.choice((1, 3)), rng.choice((np.uint8, np.uint16))
    background, color = rng.choice((0, 0.3, 0.8, 1), (2, channels))
    target = np.where(rng.random((80, 120, 1)) < 0.1, rng.random(channels), background)
    covered = cv2.resize(rng.random((5, 6)), (120, 80))[..., None] > 0.5
    marked = target + covered * rng.choice((0.1, 0.5, 0.8)) * (color - target)
    marked, target = (np.rint(np.iinfo(depth).max * image).astype(depth).squeeze() for image in (marked, target))
    with np.errstate(all="raise"):
        result = run_refinement(marked, target, is_tiled=True)
    assert result.dtype == depth and np.abs(result / np.iinfo(depth).max - target / np.iinfo(depth).max).mean() < 0.005


def create_lattice_mask(size, steps):
    """Return the coverage of a tiled mark, supersampled four times for subpixel positions."""
    word, layer = pages.create_diagonal_mask((320, 320), "VOID"), Image.new("L", (4 * size[0], 4 * size[1]))
    for down, across in np.mgrid[-12:13, -12:13].reshape(2, -1).T @ steps:
        layer.paste(255, (round(4 * across), round(4 * down)), word)
    return layer.reduce(4)


def add_photo(page):
    blots = np.random.default_rng(1).integers(20, 230, (9, 12, 3), np.uint8)
    photo, region = page.copy(), np.s_[300:560, 120:460]
    photo.paste(Image.fromarray(blots).resize((340, 260), Image.Resampling.BICUBIC), (120, 300))
    return photo, region


@pytest.mark.parametrize("seed", range(8))
def test_find_lattice_has_subpixel_accuracy(seed):
    rng = np.random.default_rng(seed)
    steps = np.array([[0, rng.uniform(90, 140)], [rng.uniform(90, 140), rng.uniform(-40, 40)]])
    lattice = find_lattice(np.asarray(create_lattice_mask(PAGE.size, steps)))
    assert abs(np.linalg.det(lattice)) == pytest.approx(abs(np.linalg.det(steps)), rel=0.01)
    assert np.rint(lattice @ np.linalg.inv(steps)) @ steps == pytest.approx(lattice, abs=0.1)


@pytest.mark.parametrize("color", [RED, GRAY])
def test_missed_tiles_on_photo_are_removed(color):
    page, photo = add_photo(PAGE)
    marked, prediction = simulate_prediction(
        pages.blend_mark(page, create_lattice_mask(PAGE.size, [[0, 110.25], [96.5, 30]]), color, 0.4), page
    )
    prediction[photo] = marked[photo]
    result, target = run_refinement(marked, prediction, is_tiled=True), np.asarray(page)
    assert compute_rmse(result[photo], target[photo]) < 0.3 * compute_rmse(marked[photo], target[photo])


def test_photo_that_occludes_tiles_is_unchanged():
    page, photo = add_photo(PAGE)
    marked = np.array(pages.multiply_mark(page, create_lattice_mask(PAGE.size, [[0, 110], [96, 30]]), (190, 190, 190)))
    marked[photo] = np.asarray(page)[photo]
    result = run_refinement(*simulate_prediction(marked, page), is_tiled=True)
    assert (np.abs(result[photo].astype(int) - marked[photo]).max(2) > 10).mean() < 0.01


def test_second_mark_across_tiles_stays_removed():
    both = pages.blend_mark(
        pages.blend_mark(PAGE, create_lattice_mask(PAGE.size, [[0, 110], [96, 30]]), GRAY, 0.3), LETTERS, RED, 0.3
    )
    marked, prediction = simulate_prediction(both)
    assert compute_rmse(run_refinement(marked, prediction, is_tiled=True), PAGE) < compute_rmse(prediction, PAGE)


def test_stamp_border_is_not_detected_as_lattice():
    box = pages.create_diagonal_mask((400, 400), "PAID").rotate(-40)
    ImageDraw.Draw(box).rectangle((2, 130, 397, 270), outline=255, width=10)
    page = PAGE.crop((50, 120, 450, 520))
    marked, prediction = simulate_prediction(
        pages.blend_mark(page, box.rotate(50, Image.Resampling.BICUBIC), RED, 0.7), page
    )
    assert np.array_equal(run_refinement(marked, prediction, is_tiled=True), run_refinement(marked, prediction))


def test_blurred_mark_on_scan_leaves_no_outline():
    soft = pages.create_tiled_mask(PAGE.size).filter(ImageFilter.GaussianBlur(0.6))
    target = np.asarray(pages.simulate_scan(PAGE))
    marked, prediction = simulate_prediction(pages.simulate_scan(pages.blend_mark(PAGE, soft, GRAY, 0.5)), target)
    on_background = cv2.erode(np.asarray(PAGE).min(2), np.ones((3, 3), np.uint8)) == 255
    wrong = cv2.absdiff(run_refinement(marked, prediction), target).max(2) > 10
    assert wrong[on_background & (np.asarray(soft) > 0)].mean() < 0.005


def test_tiles_in_two_inks_do_not_increase_error():
    first = create_lattice_mask(PAGE.size, [[0, 150], [120, 0]])
    both = pages.blend_mark(pages.blend_mark(PAGE, first, RED, 0.4), ImageChops.offset(first, 60, 0), (0, 90, 220), 0.5)
    marked, prediction = simulate_prediction(both)
    assert compute_rmse(run_refinement(marked, prediction, is_tiled=True), PAGE) < compute_rmse(prediction, PAGE)


def test_both_inks_of_logo_are_estimated():
    right = LETTERS.copy()
    right.paste(0, (0, 0, 340, PAGE.height))
    left = ImageChops.subtract(LETTERS, right)
    marked, prediction = simulate_prediction(
        pages.blend_mark(pages.blend_mark(PAGE, left, RED, 0.5), right, (0, 90, 220), 0.5)
    )
    result, target = run_refinement(marked, prediction), np.asarray(PAGE)
    for half in (np.s_[:, :340], np.s_[:, 340:]):
        assert compute_rmse(result[half], target[half]) < 0.7 * compute_rmse(prediction[half], target[half])
