"""Synthetic page images, with or without marks, that can be rendered through any viewport."""

from dataclasses import dataclass, field

import numpy as np

from fewrnet.ml.synthesis.degradation import Degradation
from fewrnet.ml.synthesis.layers import AffineLayer, Viewport
from fewrnet.ml.synthesis.overlay import Overlay, SceneContext


@dataclass
class Rendering:
    """The float32 arrays of one viewport. Apart from blur and compression, marked = gain * clean + offset.

    Attributes:
        marked: The input image, with shape (3, size, size), as are `clean`, `gain` and `offset`.
        clean: The target image.
        gain: The multiplicative term of the marks.
        offset: The additive term of the marks.
        coverage: The coverage of all marks, with shape (1, size, size), as are `stamp` and `opaque`.
        stamp: The coverage of stamps.
        opaque: The coverage of opaque marks.
        is_blurred: Whether blur or compression spread the marks past their coverage.
        is_blend_known: False for a plain image pair, which has no gain, offset or mark kind.
    """

    marked: np.ndarray
    clean: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    coverage: np.ndarray
    stamp: np.ndarray
    opaque: np.ndarray
    is_blurred: bool = False
    is_blend_known: bool = True


@dataclass
class Scene:
    """A page with its content overlays, marks and degradations.

    Attributes:
        context: The scene's size, assets and random source.
        resolution_scale: Native image pixels per scene unit.
        page: The page image.
        degradation: The degradations of the capture.
        marks: The overlays to remove.
        export_degradation: The degradations of the final export, if the marks were added after the capture.
        background: The page's background color, with shape (3, 1, 1).
        boldness: The strength of midtone darkening, in [0, 1].
        black_level: The color that black text fades to.
        show_through: The reverse side of the sheet and its opacity.
        content: The overlays to keep.
        surface: The texture around a photographed page.
    """

    context: SceneContext
    resolution_scale: float
    page: AffineLayer
    degradation: Degradation
    marks: list[Overlay]
    export_degradation: Degradation | None
    background: np.ndarray | float = 1
    boldness: float = 0
    black_level: np.ndarray | None = None
    show_through: tuple[AffineLayer, float] | None = None
    content: list[Overlay] = field(default_factory=list)
    surface: AffineLayer | None = None

    @property
    def size(self) -> tuple[float, float]:
        """The (width, height) in scene units."""
        return self.context.width, self.context.height

    def render(self, viewport: Viewport, is_native: bool) -> Rendering:
        """Render `viewport`. Set `is_native` at the image's own resolution, where blur and compression apply."""
        clean, lighting = self._render_clean_page(viewport), self.degradation.render_lighting(viewport)
        background = self.background * lighting
        clean = clean * lighting
        noise, final_degradation = (
            self.degradation.sample_noise(viewport, self.context.rng, is_native),
            self.export_degradation or self.degradation,
        )
        if self.export_degradation:
            clean, noise = (
                self.degradation.simulate_encoding(self.degradation.apply_blur(clean, is_native) + noise, is_native),
                0,
            )
        zeros = np.zeros((1, viewport.size, viewport.size), np.float32)
        marked, gain, offset, coverage, stamp, opaque = clean, zeros + 1, zeros, zeros, zeros, zeros
        for mark in self.marks:
            mark_coverage, mark_gain, mark_offset = mark.render(viewport)
            if not self.export_degradation:
                mark_offset = mark_offset * lighting
            blended = marked * mark_gain + mark_offset
            if mark.blend == "under":  # Multiplication is exact for black text, but colored text hides the mark.
                blended += np.clip(4 * np.ptp(clean / lighting, axis=0) - 1, 0, 1) * (marked - blended)
            marked, gain, offset = blended, gain * mark_gain, offset * mark_gain + mark_offset
            coverage = np.maximum(coverage, mark_coverage)
            stamp = np.maximum(stamp, mark_coverage) if mark.is_stamp else stamp
            opaque = np.maximum(opaque, mark_coverage) if mark.is_opaque else opaque
        if opaque is not zeros:  # The target omits hidden content, so the network does not invent it.
            clean = clean + np.clip(10 * opaque - 9, 0, 1) * (background - clean)
        gain, offset, _ = np.broadcast_arrays(gain, offset, clean)
        marked, clean = (
            final_degradation.simulate_encoding(
                final_degradation.apply_blur(planar_image, is_native) + noise, is_native
            )
            for planar_image in (marked, clean)
        )
        gain, offset = (
            final_degradation.apply_grayscale(final_degradation.apply_blur(planar_image, is_native))
            for planar_image in (gain, offset)
        )
        is_blurred = bool(final_degradation.blur or final_degradation.jpeg_quality or final_degradation.sharpening)
        return Rendering(marked, clean, gain, offset, coverage, stamp, opaque, is_blurred)

    def _render_clean_page(self, viewport: Viewport) -> np.ndarray:
        page = self.page.render(viewport)
        for overlay in self.content:
            _, gain, offset = overlay.render(viewport)
            page = page * gain + offset
        if self.boldness:
            page = page - self.boldness * page * (1 - page)
        if self.black_level is not None:
            page = self.black_level + page * (1 - self.black_level)
        if self.show_through:
            page = page * (1 - self.show_through[1] * (1 - self.show_through[0].render(viewport)))
        if self.surface:
            page_coverage = self.page.create_rectangle().render(viewport)
            page = page + np.clip(8 - 16 * page_coverage, 0, 1) * (self.surface.render(viewport)[:3] - page)
        return page
