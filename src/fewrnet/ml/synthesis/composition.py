"""Sample scenes: a page with its content, marks and degradations."""

import math
from dataclasses import replace

import cv2
import numpy as np

from fewrnet.imageops import to_planar
from fewrnet.ml.assets.store import AssetStore
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis import hard_negatives, marks, stamps
from fewrnet.ml.synthesis.content import create_content_under_stamp, sample_hard_negatives
from fewrnet.ml.synthesis.degradation import Degradation, sample_dither_matrix
from fewrnet.ml.synthesis.layers import AffineLayer, create_rotation, create_scaling, create_translation
from fewrnet.ml.synthesis.overlay import Overlay, SceneContext, rotate_hue
from fewrnet.ml.synthesis.scene import Scene
from fewrnet.removal.background import PageBackground

ZOOM_PROBABILITIES: dict[marks.MarkGenerator | None, float] = {
    marks.create_free_mark: 0.75,
    stamps.create_close_stamp: 1,
    marks.create_close_logo: 1,
    marks.create_diagonal_lettering: 0.15,
    marks.create_small_print: 0.1,
    marks.create_tiled_mark: 0.2,
    stamps.create_stamps: 0.2,
    stamps.create_address_stamps: 0.15,
    marks.create_saturated_logo: 0.1,
}
PHOTO_MARK_GENERATORS = marks.create_free_mark, marks.create_tiled_mark, marks.create_diagonal_lettering
# These marks sometimes share a page with a second type of mark.
COMBINABLE_MARK_GENERATORS = (
    marks.create_diagonal_lettering,
    marks.create_tiled_mark,
    marks.create_pale_logo,
    marks.create_close_logo,
)
CAPTURED_CATEGORIES = "scan", "full photo"  # These already have real texture, lighting and noise.
REFERENCE_DETECTOR_SIZE_PX = 384  # A larger detector input sees the same images, so its resolution scale is lower.


def compose_scene(
    assets: AssetStore, rng: RandomSource, mark_generator: marks.MarkGenerator | None, area: float, min_size: int
) -> Scene:
    """Sample a scene.

    Args:
        assets: The pages and artwork.
        rng: The random source, which the scene keeps for rendering noise.
        mark_generator: The generator of the marks, or None for a clean page.
        area: The approximate area in square scene units.
        min_size: The minimum width and height in scene units.

    Raises:
        SetupError: `assets` lacks a required category.
    """
    category = _sample_page_category(assets, rng, mark_generator)
    is_captured = category in CAPTURED_CATEGORIES
    pixels = assets.sample_asset(category, rng)
    pixels = pixels if is_captured and rng.bernoulli(0.5) else rotate_hue(pixels, rng)
    if category != "typeset" and rng.bernoulli(0.2):  # Real pages are few, so mirroring delays their memorization.
        pixels = cv2.flip(pixels, 1)
    if category == "full photo" and mark_generator and rng.bernoulli(0.5):
        mark_generator = marks.create_white_mark
    background: np.ndarray = np.broadcast_to(np.median(pixels[::40, ::40], (0, 1)), 3)
    is_zoomed = rng.bernoulli(ZOOM_PROBABILITIES.get(mark_generator, 0.3))
    is_crop = mark_generator in (stamps.create_close_stamp, marks.create_close_logo) or (
        mark_generator is None and is_zoomed and rng.bernoulli(0.25)
    )
    zoom = rng.log_uniform(2.5, 7) if is_crop else rng.log_uniform(1.5, 4.2) if is_zoomed else 1
    aspect = rng.choice((1, rng.log_uniform(0.7, 1.6))) if is_zoomed else pixels.shape[1] / pixels.shape[0]
    width, height = (max(min_size, math.sqrt(area * ratio)) for ratio in (aspect, 1 / aspect))
    has_dark_text = category == "scan" and not PageBackground.from_image(to_planar(pixels[::8, ::8].copy())).is_dark
    context = SceneContext(
        width, height, (int(background[0]), int(background[1]), int(background[2])), assets, rng, has_dark_text
    )
    degradation = Degradation.sample(rng, max(width, height))
    if is_captured and (degradation.threshold is not None or rng.bernoulli(0.6)):
        degradation = Degradation.from_digital_export(rng)
    is_scanned = degradation.tint is not None
    is_old_book = is_scanned and not context.is_dark and rng.bernoulli(0.2)  # Show-through resembles a tiled mark.
    if (is_old_book or rng.bernoulli(0.15)) and not context.is_dark:
        pixels = cv2.erode(pixels, np.ones((2, 2), np.uint8))
    is_on_surface = is_scanned and not is_zoomed and rng.bernoulli(0.15)
    page = _position_page(pixels, context, zoom * (rng.uniform(0.75, 0.95) if is_on_surface else 1), area, is_scanned)
    page.border_color = tuple(
        rng.sample_color((0, 0.5), (0.05, 0.9)) if is_scanned and rng.bernoulli(0.3) else background
    )
    black_level = _sample_black_level(rng, is_scanned, context.is_dark)
    background = background.astype(np.float32).reshape(3, 1, 1) / 255
    boldness = rng.uniform(0, 1) if rng.bernoulli(0.4) and not context.is_dark else 0
    background = background - boldness * background * (1 - background)
    content = hard_negatives.create_large_text(context) if is_crop and rng.bernoulli(0.4) else []
    if not is_captured or rng.bernoulli(0.35):
        content += sample_hard_negatives(context, is_marked=mark_generator is not None)
    overlays, content = _sample_marks(context, mark_generator, content) if mark_generator else ([], content)
    is_marked_after_capture = rng.bernoulli(0.25 if any(overlay.is_stamp for overlay in overlays) else 0.75)
    if degradation.threshold is not None and not context.is_dark and rng.bernoulli(0.5):
        degradation.dither_matrix, is_marked_after_capture = sample_dither_matrix(rng), False
    elif degradation.threshold is not None and overlays and not is_marked_after_capture:
        # Binarization makes a mark absent or solid black.
        overlays = [replace(stamp, color=(0, 0, 0), opacity=1, blend="over") for stamp in stamps.create_stamps(context)]
    return Scene(
        context=context,
        resolution_scale=_sample_resolution_scale(zoom, is_crop, rng) * min(1, REFERENCE_DETECTOR_SIZE_PX / min_size),
        page=page,
        background=black_level + background * (1 - black_level),
        boldness=boldness,
        black_level=black_level if black_level.any() else None,
        show_through=_sample_show_through(page, rng)
        if is_old_book or (is_scanned and not context.is_dark and rng.bernoulli(0.2))
        else None,
        content=content,
        surface=_sample_surface(context) if is_on_surface else None,
        degradation=degradation,
        marks=overlays,
        export_degradation=Degradation.from_digital_export(rng) if is_marked_after_capture else None,
    )


def _sample_page_category(assets: AssetStore, rng: RandomSource, mark_generator: marks.MarkGenerator | None) -> str:
    photo_weight = 0.7 if mark_generator is None or mark_generator in PHOTO_MARK_GENERATORS else 0
    weights = {"typeset": 4.2, "document": 3, "scan": 2.8, "full photo": photo_weight}
    return assets.resolve_category(rng.weighted_choice(weights))


def _sample_marks(
    context: SceneContext, mark_generator: marks.MarkGenerator, content: list[Overlay]
) -> tuple[list[Overlay], list[Overlay]]:
    """Return the marks, and `content` extended by the content that depends on them."""
    rng, overlays = context.rng, mark_generator(context)
    if mark_generator in (stamps.create_stamps, stamps.create_close_stamp) and rng.bernoulli(0.3):
        content = content + hard_negatives.create_pen_strokes(context)
    if overlays[0].is_stamp and (mark_generator is not stamps.create_close_stamp or rng.bernoulli(0.5)):
        content = content + create_content_under_stamp(overlays[0], context)
    if mark_generator in COMBINABLE_MARK_GENERATORS and rng.bernoulli(0.14):
        overlays += rng.choice((stamps.create_stamps, stamps.create_stamps, marks.create_diagonal_lettering))(context)
    if overlays[0].layer.pixels.ndim == 2 and rng.bernoulli(0.08):
        content = hard_negatives.create_text_in_mark_color(overlays[0], context) + content
    return overlays, content


def _sample_black_level(rng: RandomSource, is_scanned: bool, is_dark: bool) -> np.ndarray:
    """Sample the text color. A network that is trained only on black text erases gray text under marks."""
    gray, faded_color = rng.sample_gray(80, 150), rng.sample_color((0, 0.4), (0.05, 0.35))
    color = (
        gray
        if not is_dark and rng.bernoulli(0.14)
        else faded_color
        if rng.bernoulli(0.5 if is_scanned else 0.04)
        else (0, 0, 0)
    )
    return np.array(color, np.float32).reshape(3, 1, 1) / 255


def _sample_resolution_scale(zoom: float, is_crop: bool, rng: RandomSource) -> float:
    if is_crop:
        return rng.log_uniform(0.5, 2.6)
    return rng.log_uniform(1.05, 1.8) if zoom > 1 and rng.bernoulli(0.75) else rng.log_uniform(1.5, 7 / zoom**0.7)


def _position_page(
    pixels: np.ndarray, context: SceneContext, zoom: float, area: float, is_scanned: bool
) -> AffineLayer:
    rng, (height, width) = context.rng, pixels.shape[:2]
    scale = zoom * math.sqrt(area / (width * height)) * rng.uniform(0.94, 1.1)
    x, y = select_detailed_center(pixels, context, scale)
    degrees = rng.weighted_choice({0: 90, rng.uniform(-50, 50): 4, rng.choice((90, 180, 270)): 4})
    degrees += rng.gauss(0, 4 if zoom < 1 else 1.5) if is_scanned else 0
    return AffineLayer(
        pixels,
        create_translation(context.width / 2, context.height / 2)
        @ create_rotation(degrees)
        @ create_scaling(scale)
        @ create_translation(-x, -y),
    )


def select_detailed_center(pixels: np.ndarray, context: SceneContext, scale: float) -> tuple[float, float]:
    """Return the center, in page pixels, with the most variance among three random crops of `pixels`."""
    rng, (height, width) = context.rng, pixels.shape[:2]
    margin_x, margin_y = max(0, width - context.width / scale) / 2, max(0, height - context.height / scale) / 2
    centers = [
        (width / 2 + rng.uniform(-margin_x, margin_x), height / 2 + rng.uniform(-margin_y, margin_y)) for _ in "abc"
    ]
    radius = min(200, math.ceil(context.min_size / scale / 2))

    def measure_detail(center: tuple[float, float]) -> float:
        left, top = (max(0, round(value) - radius) for value in center)
        return float(pixels[top : top + 2 * radius : 7, left : left + 2 * radius : 7].std())

    return max(centers, key=measure_detail)


def _sample_surface(context: SceneContext) -> AffineLayer:
    surface = AffineLayer.from_center(
        context.sample_artwork(photo=1), context.sample_position(0.4), context.min_size * context.rng.log_uniform(2, 8)
    )
    return replace(surface, tiled=True)


def _sample_show_through(page: AffineLayer, rng: RandomSource) -> tuple[AffineLayer, float]:
    """Return the mirrored, blurred page and its opacity."""
    mirrored = cv2.flip(cv2.resize(page.pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 1)
    to_scene = page.to_scene @ create_translation(rng.uniform(-40, 40), rng.uniform(-90, 90)) @ create_scaling(2)
    return AffineLayer(cv2.blur(mirrored, (3, 3)), to_scene, border_color=(255,) * 4), rng.uniform(0.05, 0.42)
