"""Hard negatives that resemble a round seal: clocks, gauges and polar plots."""

import math

import cv2
import numpy as np

from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis.hard_negatives import add_blank_background, randomize_grayscale
from fewrnet.ml.synthesis.layers import AffineLayer
from fewrnet.ml.synthesis.overlay import Overlay, SceneContext

RADIUS_PX = 160
ROMAN_NUMERALS = "XII", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI"


def _compute_point(radius: float, turns: float) -> tuple[int, int]:
    """Return the pixel at `radius`, in fractions of `RADIUS_PX`, and at `turns` clockwise from the top."""
    angle = math.tau * turns
    return round(RADIUS_PX * (1 + radius * math.sin(angle))), round(RADIUS_PX * (1 - radius * math.cos(angle)))


def _draw_scale(face: np.ndarray, radius: float, rng: RandomSource) -> None:
    """Draw rings, ticks, numerals and hands on `face`, within `radius`."""
    color, center = rng.sample_gray(0, 110), _compute_point(0, 0)
    tick_count, tick_length = rng.choice((12, 36, 60, 60)), rng.uniform(0.04, 0.1)
    for ring_radius in (radius, radius - tick_length, radius * rng.uniform(0.2, 0.6))[: rng.randint(0, 3)]:
        cv2.circle(face, center, round(RADIUS_PX * ring_radius), color, 1, cv2.LINE_AA)
    for turns in np.arange(tick_count) / tick_count:
        cv2.line(face, _compute_point(radius, turns), _compute_point(radius - tick_length, turns), color, 2)
    labels = ROMAN_NUMERALS if rng.bernoulli(0.4) else [str(hour or 12) for hour in range(12)]
    font, font_scale = rng.choice((cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_TRIPLEX)), rng.uniform(0.5, 1)
    for index, label in enumerate(labels):
        (width, height), _ = cv2.getTextSize(label, font, font_scale, 2)
        x, y = _compute_point(radius - tick_length - 0.13, index / 12)
        cv2.putText(face, label, (x - width // 2, y + height // 2), font, font_scale, color, 2, cv2.LINE_AA)
    for _ in range(rng.randint(1, 3)):
        tip = _compute_point(radius * rng.uniform(0.5, 0.9), rng.random())
        cv2.line(face, center, tip, color, rng.randint(2, 6), cv2.LINE_AA)


def _render_dial(rng: RandomSource) -> np.ndarray:
    """Render a face in a shaded rim, as premultiplied RGBA."""
    size, face_radius = 2 * RADIUS_PX, rng.uniform(0.75, 0.98)
    radii = np.hypot(*(np.mgrid[:size, :size] / RADIUS_PX - 1))[..., None]
    face = np.full((size, size, 3), rng.choice(((255, 255, 255), rng.sample_color((0, 0.2), (0.85, 1)))), np.uint8)
    _draw_scale(face, face_radius - 0.04, rng)
    lighting = cv2.resize(rng.create_numpy_rng().random((4, 4)), (size, size))[..., None]
    ridges = 0.7 + 0.3 * np.sin(radii * rng.uniform(30, 110) + 4 * lighting)
    rim = ridges * (0.7 + 0.3 * lighting) * rng.sample_color((0, 0.6), (0.6, 1))
    color = np.where(radii < face_radius, face * (1 - rng.uniform(0, 0.1) * lighting), rim)
    return np.asarray(np.dstack([color, np.full((size, size), 255)]) * (radii < 1), np.uint8)


def create_dials(context: SceneContext) -> list[Overlay]:
    """Create a row of one to three dials, on blank paper or each on a photo."""
    rng, overlays = context.rng, []
    pixels = randomize_grayscale(_render_dial(rng), context)
    (x, y), size = context.sample_position(0.2), context.min_size * rng.log_uniform(0.15, 0.5)
    photo = randomize_grayscale(context.sample_artwork(photo=1), context) if rng.bernoulli(0.4) else None
    for index in range(rng.choice((1, 1, 2, 3))):
        center = x + 1.15 * size * (0, 1, -1)[index], y
        dial = Overlay(AffineLayer.from_center(pixels, center, size, rng.gauss(0, 10)), context.background_color, 1)
        if photo is None:
            overlays += add_blank_background(context, dial)
        else:
            overlays += [Overlay(AffineLayer.from_center(photo, center, 2 * size), context.background_color, 1), dial]
    return overlays
