"""The degradations that paper, a scanner, a camera or file compression applies to a page."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from fewrnet.imageops import LUMA_WEIGHTS
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis.layers import AffineLayer, Viewport, convert_to_planar, create_scaling

NOISE_TEXTURE_SIZE_PX = 512
BAYER_MATRIX = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]]) / 15


@dataclass
class Degradation:
    """The parameters of one capture or export. The defaults change nothing but the bit depth.

    Methods take and return float32 arrays of shape (3, size, size). Blur, thresholding and JPEG compression apply only
    if `is_native` is true, which means that the viewport has the image's own resolution.

    Attributes:
        tint: The paper color, with shape (3, 1, 1).
        illumination: A multiplicative map of shadows and stains.
        blur: The Gaussian sigma in pixels.
        noise: The standard deviation of additive noise.
        noise_sigma: The Gaussian sigma that correlates the noise, in pixels.
        jpeg_quality: The JPEG quality, or None for lossless encoding.
        gray: Whether the image is converted to grayscale.
        threshold: The binarization threshold, or None for continuous tone.
        dither_matrix: Tiled per-pixel thresholds that replace `threshold`.
        sharpening: The gain of an unsharp mask.
    """

    tint: np.ndarray | None = None
    illumination: AffineLayer | None = None
    blur: float = 0
    noise: float = 0
    noise_sigma: float = 0.3
    jpeg_quality: int | None = None
    gray: bool = False
    threshold: float | None = None
    dither_matrix: np.ndarray | None = None
    sharpening: float = 0

    @classmethod
    def sample(cls, rng: RandomSource, scene_size: float) -> Degradation:
        """Sample a digital export or a scan, with equal probability."""
        if rng.bernoulli(0.5):
            return cls.from_digital_export(rng)
        # The benchmark dataset's fingerprint depends on the draws of `from_scanner`, so new ones go here.
        degradation = cls.from_scanner(rng, scene_size)
        degradation.sharpening = rng.uniform(0.3, 1.1) if rng.bernoulli(0.15) else 0
        return degradation

    @classmethod
    def from_scanner(cls, rng: RandomSource, scene_size: float) -> Degradation:
        """Sample the degradations of a scan or photo of a scene whose longer edge is `scene_size`."""
        tint = rng.weighted_choice(
            {
                (255, 255, 255): 3,
                rng.sample_gray(225, 253): 2,
                rng.sample_color((0.03, 0.35), (0.75, 1), (0.07, 0.16)): 3,
                rng.sample_color((0, 0.14), (0.38, 0.92)): 2.2,
                rng.sample_color((0.05, 0.3), (0.8, 1)): 0.7,
                rng.sample_color((0.2, 0.55), (0.55, 0.9), (0.06, 0.13)): 1,
            }
        )
        is_bilevel = rng.bernoulli(0.06)
        return cls(
            tint=None if is_bilevel else np.array(tint, np.float32).reshape(3, 1, 1) / 255,
            illumination=_sample_illumination(rng, scene_size) if not is_bilevel and rng.bernoulli(0.6) else None,
            blur=rng.uniform(0.4, 1.1) if rng.bernoulli(0.5) else 0,
            noise=rng.log_uniform(0.002, 0.022) if rng.bernoulli(0.65) else 0,
            noise_sigma=rng.choice((0.3, 0.3, 0.8, 2)),
            jpeg_quality=rng.randint(45, 95) if not is_bilevel and rng.bernoulli(0.6) else None,
            gray=is_bilevel or rng.bernoulli(0.1),
            threshold=rng.uniform(0.55, 0.75) if is_bilevel else None,
        )

    @classmethod
    def from_digital_export(cls, rng: RandomSource) -> Degradation:
        """Sample the degradations of a file that a program saved."""
        return cls(
            jpeg_quality=rng.randint(50, 95) if rng.bernoulli(0.3) else None,
            gray=rng.bernoulli(0.04),
            sharpening=rng.uniform(0.15, 0.5) if rng.bernoulli(0.1) else 0,
        )

    def render_lighting(self, viewport: Viewport) -> np.ndarray:
        """Return the product of the tint and the illumination."""
        tint = np.ones((3, 1, 1), np.float32) if self.tint is None else self.tint
        return tint if self.illumination is None else tint * self.illumination.render(viewport)

    def sample_noise(self, viewport: Viewport, rng: RandomSource, is_native: bool) -> np.ndarray | float:
        """Sample additive noise for `viewport`, or return 0 if there is no noise."""
        if not self.noise:
            return 0
        rows, columns = (
            (rng.randrange(NOISE_TEXTURE_SIZE_PX) + np.arange(viewport.size)) % NOISE_TEXTURE_SIZE_PX for _ in "yx"
        )
        planar_image = _get_noise_texture(self.noise_sigma if is_native else 0.3)[: rng.choice((1, 1, 3))]
        return np.asarray(planar_image.take(rows, 1).take(columns, 2) * (self.noise if is_native else self.noise / 2))

    def apply_blur(self, planar_image: np.ndarray, is_native: bool) -> np.ndarray:
        """Apply the Gaussian blur, followed by the unsharp mask."""
        if is_native and self.blur:
            planar_image = blur_channels(planar_image, self.blur)
        if is_native and self.sharpening:
            planar_image = planar_image + self.sharpening * (planar_image - blur_channels(planar_image, 0.9))
        return planar_image

    def apply_grayscale(self, planar_image: np.ndarray) -> np.ndarray:
        """Replace each channel with the luma if `gray` is set."""
        return np.repeat(np.einsum("c,chw->hw", LUMA_WEIGHTS, planar_image)[None], 3, 0) if self.gray else planar_image

    def simulate_encoding(self, planar_image: np.ndarray, is_native: bool) -> np.ndarray:
        """Apply grayscale conversion, followed by binarization, JPEG compression or 8-bit quantization."""
        planar_image = self.apply_grayscale(planar_image)
        if is_native and self.dither_matrix is not None:
            indices = np.arange(planar_image.shape[1]) % len(self.dither_matrix)
            return np.asarray(planar_image > self.dither_matrix[np.ix_(indices, indices)], np.float32)
        if is_native and self.threshold is not None:
            return (planar_image > self.threshold).astype(np.float32)
        if not (is_native and self.jpeg_quality):
            return np.asarray(np.rint(np.clip(planar_image, 0, 1) * 255) / 255, np.float32)
        pixels = cv2.merge([cv2.convertScaleAbs(np.maximum(channel, 0), alpha=255) for channel in planar_image[::-1]])
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
        return convert_to_planar(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)))


def blur_channels(planar_image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur of `sigma` pixels to each channel of a (channels, height, width) array."""
    return np.stack([cv2.GaussianBlur(channel, (0, 0), sigma) for channel in planar_image])


def sample_dither_matrix(rng: RandomSource) -> np.ndarray:
    """Sample a Bayer matrix, a clustered-dot screen, or high-pass noise that imitates error diffusion."""
    match rng.choice(("bayer", "screen", "noise")):
        case "bayer":
            levels = BAYER_MATRIX
        case "screen":
            y, x = np.indices((NOISE_TEXTURE_SIZE_PX,) * 2) * np.pi / rng.uniform(2, 4.5)
            levels = 0.5 + np.cos(x) * np.cos(y) / 2
        case _:
            levels = 0.5 + np.tanh(_get_noise_texture(0.3)[0] - 0.5 * _get_noise_texture(0.8)[0]) / 2
    return np.asarray(0.25 + 0.68 * levels, np.float32)


@cache
def _get_noise_texture(noise_sigma: float) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal((3, NOISE_TEXTURE_SIZE_PX, NOISE_TEXTURE_SIZE_PX), np.float32)
    texture = blur_channels(noise, noise_sigma)
    return np.asarray(texture / texture.std())


def _sample_illumination(rng: RandomSource, scene_size: float) -> AffineLayer:
    def sample_smooth_noise(cell_count: int) -> np.ndarray:
        return cv2.resize(
            rng.create_numpy_rng().random((cell_count, cell_count), np.float32),
            (192, 192),
            interpolation=cv2.INTER_CUBIC,
        )

    illumination = 1 - rng.log_uniform(0.03, 0.35) * sample_smooth_noise(rng.randint(2, 9))
    if rng.bernoulli(0.3):
        shadow = np.zeros((192, 192), np.float32)
        cv2.circle(shadow, (rng.choice((0, 192)), rng.randint(0, 192)), rng.randint(40, 110), (1,), cv2.FILLED)
        illumination = illumination * (
            1 - rng.log_uniform(0.1, 0.7) * cv2.GaussianBlur(shadow, (0, 0), rng.uniform(1, 8))
        )
    # Stains on old paper absorb more blue than red.
    stains = (sample_smooth_noise(rng.randint(3, 14)) * (0.6 + 0.4 * sample_smooth_noise(rng.randint(20, 90)))) ** 2
    stain_strength = rng.log_uniform(0.03, 0.35) if rng.bernoulli(0.4) else 0
    channels = [
        cv2.convertScaleAbs(illumination * (1 - stain_strength * absorption * stains), alpha=255)
        for absorption in (0.45, 0.7, 1)
    ]
    return AffineLayer(cv2.merge(channels), create_scaling(scene_size * 1.02 / 192), tiled=True)
