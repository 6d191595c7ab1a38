"""Images with an affine transform, and the square viewports that render them at any scale."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

SOLID_COVERAGE = np.full((64, 64), 255, np.uint8)


@dataclass(frozen=True)
class Viewport:
    """A square of `size` pixels whose top left corner is at (`left`, `top`) in scene coordinates."""

    left: float
    top: float
    scale: float  # Viewport pixels per scene unit.
    size: int

    @property
    def from_scene(self) -> np.ndarray:
        """The 3 x 3 matrix from scene coordinates to viewport pixels."""
        return np.asarray(create_scaling(self.scale) @ create_translation(-self.left, -self.top))


def create_translation(x: float, y: float) -> np.ndarray:
    """Create a 3 x 3 translation matrix."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def create_scaling(factor: float) -> np.ndarray:
    """Create a 3 x 3 uniform scaling matrix."""
    return np.diag([factor, factor, 1.0])


def create_rotation(degrees: float) -> np.ndarray:
    """Create a 3 x 3 counterclockwise rotation matrix."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def convert_to_planar(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 pixels to float32 in [0, 1] with shape (channels, height, width), keeping the channel count."""
    planar_image = pixels[None] if pixels.ndim == 2 else np.stack(cv2.split(pixels))
    return np.multiply(planar_image, 1 / 255, dtype=np.float32)


@dataclass
class AffineLayer:
    """An image that is positioned in a scene.

    Attributes:
        pixels: A uint8 array with 1, 3 or 4 channels.
        to_scene: The 3 x 3 matrix from image pixels to scene coordinates.
        tiled: Whether the image repeats in both directions.
        border_color: The value outside an image that is not tiled.
    """

    pixels: np.ndarray
    to_scene: np.ndarray
    tiled: bool = False
    border_color: tuple[float, ...] = (0, 0, 0, 0)
    _pyramid: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def from_center(
        cls, pixels: np.ndarray, center: tuple[float, float], size: float, degrees: float = 0
    ) -> AffineLayer:
        """Position `pixels` at `center`, rotated by `degrees`, with a longer edge of `size` scene units."""
        height, width = pixels.shape[:2]
        return cls(
            pixels,
            create_translation(*center)
            @ create_rotation(degrees)
            @ create_scaling(size / max(width, height))
            @ create_translation(-width / 2, -height / 2),
        )

    @classmethod
    def from_rectangle(
        cls, left: float, top: float, width: float, height: float, pixels: np.ndarray = SOLID_COVERAGE
    ) -> AffineLayer:
        """Stretch `pixels` over a rectangle in scene coordinates."""
        return cls(
            pixels, create_translation(left, top) @ np.diag([width / pixels.shape[1], height / pixels.shape[0], 1])
        )

    def create_rectangle(self, margin: float = 0) -> AffineLayer:
        """Create a solid layer over this layer's bounds, padded by `margin` times each dimension."""
        height, width = self.pixels.shape[:2]
        rectangle = AffineLayer.from_rectangle(
            -margin * width, -margin * height, (1 + 2 * margin) * width, (1 + 2 * margin) * height
        )
        return AffineLayer(SOLID_COVERAGE, self.to_scene @ rectangle.to_scene)

    def compute_magnification(self, viewport: Viewport) -> float:
        """Return the number of viewport pixels per image pixel."""
        return viewport.scale * math.hypot(*self.to_scene[0, :2])

    def render(self, viewport: Viewport) -> np.ndarray:
        """Render the layer as float32 in [0, 1] with shape (channels, viewport.size, viewport.size)."""
        # warpAffine does not filter, so start from the pyramid level nearest the output size.
        pixels = self._get_pyramid_level(max(0, math.ceil(math.log2(0.58 / self.compute_magnification(viewport)))))
        level_to_source = np.diag([self.pixels.shape[1] / pixels.shape[1], self.pixels.shape[0] / pixels.shape[0], 1])
        matrix = (
            create_translation(-0.5, -0.5)
            @ viewport.from_scene
            @ self.to_scene
            @ level_to_source
            @ create_translation(0.5, 0.5)
        )
        warped = cv2.warpAffine(
            pixels,
            matrix[:2],
            (viewport.size, viewport.size),
            # With cubic interpolation, OpenCV 5 does not wrap coordinates far from the image.
            flags=cv2.INTER_LINEAR if viewport.scale == 1 or self.tiled else cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_WRAP if self.tiled else cv2.BORDER_CONSTANT,
            borderValue=self.border_color,
        )
        return convert_to_planar(warped)

    def _get_pyramid_level(self, level: int) -> np.ndarray:
        while len(self._pyramid) < level:
            previous_level = self._pyramid[-1] if self._pyramid else self.pixels
            size = max(1, previous_level.shape[1] // 2), max(1, previous_level.shape[0] // 2)
            self._pyramid.append(
                cv2.resize(previous_level[: 2 * size[1], : 2 * size[0]], size, interpolation=cv2.INTER_AREA)
            )
        return self._pyramid[level - 1] if level else self.pixels
